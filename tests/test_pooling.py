from math import comb

import pytest
import torch

import triton_powerset as tp
from tests.accuracy import FLOATS, SHIFTS, assert_matches
from triton_powerset._contract import TRANSFORM_LIMITS
from triton_powerset.ops import blocks

POOLINGS = ["merge_pool", "max_pool", "avg_pool", "spectral_pool", "cardinality_pool"]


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
@pytest.mark.parametrize("name", ["max_pool", "avg_pool"])
def test_pools_of_pairs(device, name, element):
    check(name, torch.randn(3, 256, device=device), element)


@pytest.mark.parametrize("element", [1, 5])
@pytest.mark.parametrize("shift", SHIFTS)
def test_spectral_pool(device, shift, element):
    check("spectral_pool", torch.randn(3, 128, device=device), element, shift=shift)


@pytest.mark.parametrize("n", [0, 1, 3, 6, 10, 13])
@pytest.mark.parametrize("reduce", ["mean", "sum", "amax"])
def test_cardinality_pool(device, reduce, n):
    check("cardinality_pool", torch.randn(5, 2**n, device=device) - 3, reduce)


@pytest.mark.parametrize("reduce", ["mean", "sum", "amax"])
def test_cardinality_pool_merges_blocks_in_stages(device, monkeypatch, reduce):
    monkeypatch.setattr(blocks, "_MERGED_BITS", 2)
    x = torch.randn(2, 2**13, device=device) - 9
    check("cardinality_pool", x, reduce)
    x[1, 0b1_1000_0000_0001] = torch.nan
    assert tp.cardinality_pool(x, reduce).isnan().nonzero().tolist() == [[1, 3]]


def test_cardinality_pool_counts_sets_at_a_large_size():
    n = 23
    ones = torch.ones(2, 2**n, dtype=torch.float16)
    assert tp.cardinality_pool(ones).eq(1).all()
    assert tp.cardinality_pool(ones.float(), "sum")[1].tolist() == [
        comb(n, k) for k in range(n + 1)
    ]


@pytest.mark.parametrize("n", [0, 1, 2, 5, 9, 13, 15])
def test_permute_elements(device, n):
    x = torch.randn(3, 2**n, device=device)
    for order in torch.randperm(n).tolist(), range(n), range(n)[::-1]:
        check("permute_elements", x, order)


@pytest.mark.parametrize("dtype", [torch.bool, torch.int16, torch.int64, torch.complex128, *FLOATS])
def test_permute_elements_moves_values_of_any_dtype(device, dtype):
    x = torch.randint(2, (3, 64), device=device).to(dtype)
    order = torch.randperm(6)
    exact = tp.reference.permute_elements(x, order.tolist())
    assert torch.equal(tp.permute_elements(x, order), exact.to(dtype))


@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128])
def test_permute_elements_keeps_the_parts_of_a_complex_value_together(device, dtype):
    x, order = torch.randn(3, 64, device=device, dtype=dtype), torch.randperm(6).tolist()
    for signal in x, x, x, x.conj(), x.T.contiguous().T:
        real, imaginary = (tp.permute_elements(part, order) for part in (signal.real, signal.imag))
        assert torch.equal(tp.permute_elements(signal, order), torch.complex(real, imaginary))


@pytest.mark.parametrize("name", POOLINGS)
@pytest.mark.parametrize("shape", [(4,), (5, 4), (2, 3, 5, 8), (0, 8), (3, 2**11)])
def test_any_leading_axes(device, name, shape):
    check(name, torch.randn(shape[::-1], device=device).permute(*reversed(range(len(shape)))))


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[::2],
        lambda x: x[:, 1:3],
        lambda x: x[::2, ::2],
        lambda x: x[..., 1:3],
        lambda x: x[..., 1::2],
        lambda x: x.mT.contiguous().mT,
        lambda x: x[0].expand(2, -1, -1),
        lambda x: x[..., :1].expand(-1, -1, 8),
        lambda x: x.unflatten(2, (4, 32))[::2, ::2, ::3],
    ],
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_strided_input_gives_what_its_copy_does(device, view, dtype):
    x = view(torch.randn(5, 3, 128, device=device, dtype=dtype))
    top = x.shape[-1].bit_length() - 2
    for pool, argument in (tp.max_pool, 0), (tp.avg_pool, top), (tp.merge_pool, {0, top}):
        assert torch.equal(pool(x, argument), pool(x.contiguous(), argument))


def test_threads_share_the_rows_of_a_strided_input():
    torch.set_num_threads(3)
    x = torch.randn(7, 4, 2**13)[::3, 1:]
    assert torch.equal(tp.max_pool(x), torch.maximum(*x.chunk(2, -1)))


@pytest.mark.parametrize("name", POOLINGS)
@pytest.mark.parametrize("dtype", FLOATS)
def test_every_dtype(device, name, dtype):
    check(name, torch.randn(3, 64, device=device, dtype=dtype))


@pytest.mark.parametrize(
    ("name", "argument"), [("max_pool", 0), ("max_pool", 5), ("cardinality_pool", "amax")]
)
def test_ties_and_nans_follow_amax(device, name, argument):
    values = torch.tensor([0, 1, torch.nan, torch.inf, -torch.inf], device=device)
    x = values[torch.randint(120, (8, 64)) % torch.arange(1, 9)[:, None] % 5].requires_grad_()
    results = getattr(tp, name)(x, argument), getattr(tp.reference, name)(x, argument).float()
    gradients = [torch.autograd.grad(y.sum(), x)[0] for y in results]
    for pair in results, gradients:
        torch.testing.assert_close(*pair, rtol=0, atol=0, equal_nan=True)


def test_merge_pool_drops_a_nan_with_its_set(device):
    x = torch.tensor([1, torch.nan, torch.inf, 2], device=device, requires_grad=True)
    y = tp.merge_pool(x)
    y.backward(torch.tensor([torch.inf, 3], device=device))
    assert y.tolist() == [1, 2]
    assert x.grad.tolist() == [torch.inf, 0, 0, 3]


@pytest.mark.parametrize("element", [0, 5])
def test_a_zero_weight_of_spectral_pool_drops_a_nan(device, element):
    holds_element = torch.arange(64, device=device) >> element & 1 == 1
    x = torch.where(holds_element, torch.nan, 1.0).requires_grad_()
    y = tp.spectral_pool(x, element, shift="union")
    y.backward(torch.full_like(y, torch.nan))
    assert y.eq(1).all()
    assert torch.equal(x.grad.isnan(), ~holds_element)
