"""A small transform that comes again skips its checks. It must still notice what has changed."""

import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

import triton_powerset as tp
from triton_powerset.ops import repeats


@pytest.fixture
def x(monkeypatch):
    monkeypatch.setattr(repeats, "known", {})
    x = torch.randint(9, (4, 4)).float()
    tp.zeta(x)
    assert len(repeats.known) == 1
    return x


def exact(x):
    return tp.reference.zeta(x).to(x.dtype)


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x + 1,
        lambda x: x.T,
        lambda x: x.view(2, 8),
        lambda x: x.double(),
        lambda x: x[0].expand(4, 4),
        torch._neg_view,
    ],
)
def test_another_tensor_of_the_same_size(x, change):
    for _ in range(2):
        assert torch.equal(tp.zeta(change(x)), exact(change(x)))


def test_other_options(x):
    for _ in range(2):
        assert torch.equal(tp.zeta(x, dim=0), exact(x.T).T)
        assert torch.equal(tp.zeta(x, "supersets"), exact(x.flip(1)).flip(1))
        assert torch.equal(tp.hadamard(x, 2.0), 2 * tp.hadamard(x))
        assert torch.equal(4 * tp.inverse_fourier(x, "symmetric_difference"), tp.hadamard(x))


def test_in_place(x):
    expected, version = exact(x), x._version
    assert torch.equal(tp.zeta(x, out=x), expected)
    assert x._version > version


def test_gradients(x):
    assert tp.zeta(x.clone().requires_grad_()).requires_grad
    with forward_ad.dual_level():
        y = tp.zeta(forward_ad.make_dual(x, x + 1))
        assert torch.equal(forward_ad.unpack_dual(y).tangent, exact(x + 1))
    assert torch.equal(torch.vmap(tp.zeta)(x.expand(2, 4, 4))[1], exact(x))


def test_a_call_without_gradients_does_not_hide_a_later_one_with_them(x):
    leaf = x.double().requires_grad_()
    with torch.no_grad():
        tp.zeta(leaf)
    assert tp.zeta(leaf).requires_grad


def test_tracers_and_the_profiler_see_the_op(x):
    assert torch.equal(make_fx(lambda x: tp.zeta(x))(x)(x + 1), exact(x + 1))
    with torch.profiler.profile() as profile:
        tp.zeta(x)
    assert "triton_powerset::transform" in {event.name for event in profile.events()}


def test_bad_input(x):
    with pytest.raises(TypeError, match="must be an integer"):
        tp.zeta(x, dim=-1.0)
    with pytest.raises(TypeError, match="dense"):
        tp.zeta(x.to_sparse())
