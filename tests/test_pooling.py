import pytest
import torch

import triton_powerset as tp
from tests.accuracy import FLOATS, assert_matches
from triton_powerset._contract import TRANSFORM_LIMITS


def check(name, x, *arguments, **options):
    fast, naive = getattr(tp, name), getattr(tp.reference, name)
    assert_matches(
        TRANSFORM_LIMITS,
        lambda x: fast(x, *arguments, **options),
        lambda x: naive(x, *arguments, **options),
        x,
    )


@pytest.mark.parametrize(
    "elements", [(0, 1), (3,), (2, 0), (1, 6), (5, -1), (0, 3, 7), (4, 5, 6), range(8)]
)
def test_merge_pool(device, elements):
    check("merge_pool", torch.randn(3, 256, device=device), elements)


@pytest.mark.parametrize("element", [0, 1, 3, 4, -1])
def test_max_pool(device, element):
    check("max_pool", torch.randn(3, 256, device=device), element)


@pytest.mark.parametrize("name", ["merge_pool", "max_pool"])
@pytest.mark.parametrize("shape", [(4,), (5, 4), (2, 3, 5, 8), (0, 8), (3, 2**13)])
def test_any_leading_axes(device, name, shape):
    check(name, torch.randn(shape[::-1], device=device).permute(*reversed(range(len(shape)))))


@pytest.mark.parametrize("name", ["merge_pool", "max_pool"])
@pytest.mark.parametrize("dtype", FLOATS)
def test_every_dtype(device, name, dtype):
    check(name, torch.randn(3, 64, device=device, dtype=dtype))


@pytest.mark.parametrize("element", [0, 5])
def test_ties_and_nans_follow_amax(device, element):
    values = torch.tensor([0, 1, torch.nan, torch.inf, -torch.inf], device=device)
    x = values[torch.randint(5, (8, 64))].requires_grad_()
    results = tp.max_pool(x, element), tp.reference.max_pool(x, element).float()
    gradients = [torch.autograd.grad(y.sum(), x)[0] for y in results]
    for pair in results, gradients:
        torch.testing.assert_close(*pair, rtol=0, atol=0, equal_nan=True)


def test_merge_pool_drops_a_nan_with_its_set(device):
    x = torch.tensor([1, torch.nan, torch.inf, 2], device=device, requires_grad=True)
    y = tp.merge_pool(x)
    y.backward(torch.tensor([torch.inf, 3], device=device))
    assert y.tolist() == [1, 2]
    assert x.grad.tolist() == [torch.inf, 0, 0, 3]
