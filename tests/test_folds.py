"""`zeta` with other reductions than the sum."""

import math
from functools import partial

import numpy as np
import pytest
import torch

import triton_powerset as tp
from tests.accuracy import FLOATS, assert_matches, assert_within, in_two_halves
from triton_powerset._contract import TRANSFORM_LIMITS

DIRECTIONS = ["subsets", "supersets"]


def both(**options):
    return partial(tp.zeta, **options), partial(tp.reference.zeta, **options)


@pytest.mark.parametrize("reduce", ["amax", "amin", "logsumexp"])
@pytest.mark.parametrize(
    ("over", "dtype"), [("supersets", torch.float32), *(("subsets", dtype) for dtype in FLOATS)]
)
def test_values_and_gradients(device, reduce, over, dtype):
    x = (torch.rand(3, 128).argsort() / 16 - 4).to(device, dtype)  # no ties in any dtype
    assert_matches(TRANSFORM_LIMITS, *both(over=over, reduce=reduce), x)


@pytest.mark.parametrize("reduce", ["amax", "logsumexp"])
def test_several_passes(device, reduce):
    fast, naive = both(reduce=reduce)
    x = torch.rand(2**17, device=device).argsort() / 2**15
    assert_matches(TRANSFORM_LIMITS, fast, partial(in_two_halves, naive), x)


@pytest.mark.parametrize("reduce", ["amin", "logsumexp"])
def test_another_axis_in_place_and_on_arrays(device, reduce):
    fast, naive = both(reduce=reduce)
    x = torch.randn(2, 8, 3, device=device)
    assert_matches(TRANSFORM_LIMITS, partial(fast, dim=1), lambda x: naive(x.mT).mT, x)
    expected, strided = fast(x, dim=1), x.repeat(1, 1, 2)[..., :3]
    assert torch.equal(fast(strided, dim=1, out=strided), expected)
    if device == "cpu":
        assert np.array_equal(fast(x.numpy(), dim=1), expected.numpy())


@pytest.mark.parametrize("dtype", [np.bool_, np.int8, np.uint8, np.uint32, np.int64, np.uint64])
@pytest.mark.parametrize(
    ("reduce", "ufunc"), [("amax", np.maximum), ("amin", np.minimum), ("xor", np.bitwise_xor)]
)
def test_integers_keep_their_type_and_every_bit(device, dtype, reduce, ufunc):
    bits = np.random.default_rng(0).integers(2**64, size=(5, 16), dtype=np.uint64)
    x = bits < 2**63 if dtype is np.bool_ else bits.astype(dtype)
    subsets = ([b for b in range(16) if a & b == b] for a in range(16))
    expected = np.stack([ufunc.reduce(x[:, sets], -1) for sets in subsets], -1)
    y = tp.zeta(torch.from_numpy(x).to(device), reduce=reduce).cpu().numpy()
    np.testing.assert_array_equal(y, expected, strict=True)


@pytest.mark.parametrize("over", DIRECTIONS)
def test_mobius_undoes_xor(device, over):
    x = torch.randint(2**62, (2, 64), device=device)
    y = tp.zeta(x, over, "xor")
    assert torch.equal(y, tp.reference.zeta(x, over, "xor"))
    assert torch.equal(tp.mobius(y, over, "xor"), x)


@pytest.mark.parametrize("over", DIRECTIONS)
def test_a_tie_gives_its_gradient_to_one_maximum_in_both_modes(device, over):
    x = torch.randint(3, (32,), device=device).float()
    fast = partial(tp.zeta, over=over, reduce="amax")
    jacobian = torch.func.jacrev(fast)(x)
    assert torch.equal(jacobian, torch.func.jacfwd(fast)(x))
    assert jacobian.sort().values.tolist() == [[0] * 31 + [1]] * 32
    assert torch.equal(jacobian @ x, fast(x))
    assert (jacobian <= tp.reference.zeta(torch.eye(32, device=device), over).T).all()


def test_every_backend_and_size_picks_the_same_maximum(device):
    x = torch.ones(2**16, device=device, requires_grad=True)
    tp.zeta(x, reduce="amax").sum().backward()
    assert x.grad[0] == 2**16


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_logsumexp_with_impossible_sets(device, dtype):
    x = torch.randn(4, 32, dtype=dtype, device=device)
    x[torch.rand_like(x) < 0.6], x[0] = -math.inf, -math.inf
    gradient, tangent = torch.randn_like(x), torch.randn_like(x)
    y, pull = torch.func.vjp(partial(tp.zeta, reduce="logsumexp"), x)
    totals = tp.reference.zeta(x.double().exp())
    torch.testing.assert_close(y, totals.log().to(dtype))
    inverse = (1 / totals).nan_to_num(posinf=0)
    exact = x.double().exp() * tp.reference.zeta(gradient * inverse, "supersets")
    assert_within(TRANSFORM_LIMITS, *pull(gradient), exact)
    pushed = torch.func.jvp(partial(tp.zeta, reduce="logsumexp"), (x,), (tangent,))[1]
    assert_within(TRANSFORM_LIMITS, pushed, tp.reference.zeta(x.double().exp() * tangent) * inverse)


def test_logsumexp_far_outside_the_range_of_exp(device):
    x = torch.randn(2, 64, dtype=torch.float64, device=device) * 1e5
    assert_matches(TRANSFORM_LIMITS, *both(reduce="logsumexp"), x)
    assert_matches(TRANSFORM_LIMITS, *both(reduce="logsumexp"), (x * 1e30).float())


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_logaddexp_is_precise_at_every_distance(dtype):
    gaps = torch.linspace(0, 80 if dtype == torch.float32 else 700, 100_001, dtype=dtype)
    y = tp.zeta(torch.stack([0 * gaps, -gaps], -1), reduce="logsumexp")[:, 1]
    exact = (-gaps.double()).exp().log1p()
    assert ((y - exact) / exact).abs().max() < 4 * torch.finfo(dtype).eps


@pytest.mark.parametrize("reduce", ["amax", "logsumexp"])
@pytest.mark.parametrize("special", [math.nan, math.inf])
def test_a_special_value_reaches_only_its_supersets(device, reduce, special):
    x = torch.randn(64, device=device)
    x[0b100101] = special
    fast, naive = both(reduce=reduce)
    torch.testing.assert_close(fast(x), naive(x).float(), equal_nan=True)


def test_logsumexp_of_integers_is_floating_point():
    torch.testing.assert_close(
        tp.zeta(torch.zeros(4, dtype=torch.int8), reduce="logsumexp").exp(),
        torch.tensor([1.0, 2, 2, 4]),
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: tp.zeta(x, reduce="max"), "must be one of 'sum', 'amax'"),
        (lambda x: tp.mobius(x, reduce="amax"), "must be one of 'sum', 'xor'"),
        (lambda x: tp.zeta(x.float(), reduce="xor"), "needs integers or bools"),
        (lambda x: tp.zeta(x * 1j, reduce="amax"), "needs real numbers"),
        (lambda x: tp.zeta(x, reduce="amax", out=x.byte()), "out has dtype torch.uint8"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(torch.arange(4))
