"""Offsets past 32 bits, and memory that must not grow."""

from itertools import accumulate

import psutil
import pytest
import torch

import triton_powerset as tp
from triton_powerset._options import default_device

needs_memory = pytest.mark.skipif(psutil.virtual_memory().available < 6 << 30, reason="needs 6 GiB")


def peak_bytes(function):
    with torch.profiler.profile(profile_memory=True) as profile:
        function()
    events = sorted(profile.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    return max(accumulate((e.nbytes() for e in events if e.name() == "[memory]"), initial=0))


@needs_memory
def test_more_than_two_to_the_31_values():
    x = torch.zeros(2**11 + 1, 2**20, dtype=torch.int8, device=default_device())
    x[-1, 5] = 3
    tp.zeta(x, out=x)
    assert torch.equal(x[-1], 3 * (torch.arange(2**20, device=x.device) & 5 == 5))
    assert not x[-2].any()


@needs_memory
def test_a_stride_of_two_to_the_30():
    x = torch.empty(3, 2**30, dtype=torch.int8, device=default_device())[:, :8].fill_(1)
    assert tp.zeta(x)[-1].tolist() == tp.zeta(x, out=x)[-1].tolist() == [1, 2, 2, 4, 2, 4, 4, 8]


@pytest.mark.parametrize("view", [lambda x: x, lambda x: x.T])
@pytest.mark.parametrize("dim", [0, 1])
def test_in_place_along_any_dim_allocates_nothing(view, dim):
    x = view(torch.ones(2**10, 2**12))
    assert peak_bytes(lambda: tp.zeta(x, dim=dim, out=x)) == 0
    assert x[-1, -1] == x.shape[dim]


def test_the_factor_gradient_keeps_few_copies_of_the_signal():
    x, factors = torch.randn(2**22), torch.randn(22, 2, 2, requires_grad=True)
    assert x.nbytes < peak_bytes(lambda: tp.kron_transform(x, factors).backward(x)) < 5 * x.nbytes


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_one_hop_layer_needs_at_most_half_more_than_its_four_tensors(dtype):
    layer = tp.nn.PowersetConv(32, 32, 16, relu=True, dtype=dtype)
    x, gradient = torch.randn(2, 2, 32, 2**16, dtype=dtype)
    peak = 2 * x.nbytes + peak_bytes(lambda: layer(x.requires_grad_()).backward(gradient))
    assert 4 * x.nbytes <= peak <= 6 * x.nbytes


@pytest.mark.parametrize("view", [lambda x: x[::2, 1:], lambda x: x.mT])
def test_pooling_a_view_allocates_only_the_result(view):
    x = view(torch.ones(6, 64, 64))
    assert peak_bytes(lambda: tp.max_pool(x)) == x.nbytes // 2
