from functools import partial

import pytest
import torch

import triton_powerset as tp
from powerset_kernels.cpu import transform_tile, transforms
from powerset_kernels.plan import TileLimits
from tests.accuracy import FLOATS, SHIFTS, assert_matches, assert_within, in_two_halves
from triton_powerset._contract import TRANSFORM_LIMITS

NAMED = [
    ("hadamard", 1.0),
    ("hadamard", 0.3),
    *((name, over) for name in ("zeta", "mobius") for over in ("subsets", "supersets")),
    *(
        (name, shift)
        for name in ("fourier", "inverse_fourier", "frequency_response")
        for shift in SHIFTS
    ),
]


@pytest.mark.parametrize(("name", "argument"), NAMED)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_values_and_gradients(device, name, argument, dtype):
    fast, naive = getattr(tp, name), getattr(tp.reference, name)
    x = torch.randn(2, 3, 256, dtype=dtype, device=device)
    assert_matches(TRANSFORM_LIMITS, lambda x: fast(x, argument), lambda x: naive(x, argument), x)


@pytest.mark.parametrize("n", range(7))
@pytest.mark.parametrize("name", ["hadamard", "zeta"])
def test_the_identity_gives_the_kronecker_matrix(device, name, n):
    eye = torch.eye(2**n, device=device)
    result = getattr(tp, name)(eye)
    assert torch.equal(result, getattr(tp.reference, name)(eye).float())
    assert result.data_ptr() != eye.data_ptr()


@pytest.mark.parametrize("n", [11, 13, 15, 16, 17, 19])
@pytest.mark.parametrize(("name", "sample"), [("hadamard", torch.randn), ("zeta", torch.rand)])
def test_large_ground_sets(device, name, sample, n):
    x = sample(2**n, device=device)
    exact = in_two_halves(getattr(tp.reference, name), x)
    assert_within(TRANSFORM_LIMITS, getattr(tp, name)(x), exact)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_three_passes_on_the_cpu(monkeypatch, dtype):
    for name in "TILE_BYTE_LIMITS", "_GROWN_BYTE_LIMITS":
        monkeypatch.setattr(transforms, name, TileLimits(largest=12, preferred=12, run=7))
    monkeypatch.setattr(transforms, "CHUNK_BYTES_PER_THREAD", 2**17)
    monkeypatch.setattr(transforms, "_launches", transforms._launches.__wrapped__)
    x = torch.randn(2**18, dtype=dtype)
    assert len(transforms._passes(2**18, 18, 1, dtype, torch.get_num_threads())) == 3
    assert_within(TRANSFORM_LIMITS, tp.mobius(x), in_two_halves(tp.reference.mobius, x))


@pytest.mark.parametrize("dtype", [*FLOATS, torch.complex64])
def test_distant_rows_give_the_same_bits_a_whole_line_at_a_time(monkeypatch, dtype):
    monkeypatch.setattr(transforms, "_launches", transforms._launches.__wrapped__)
    x = torch.randn(2**10, 259, dtype=dtype)
    expected = tp.hadamard(x, 0.3, dim=0)
    monkeypatch.setattr(transform_tile, "ALIASING_BYTES", 0)
    with tp.use_backend("cpu"):  # which replays nothing
        assert torch.equal(tp.hadamard(x, 0.3, dim=0), expected)


@pytest.mark.parametrize("dtype", [*FLOATS, torch.complex64, torch.complex128])
@pytest.mark.parametrize("n", [2, 9, 17])
def test_every_inexact_dtype(device, dtype, n):
    x = torch.randn(3 if n < 17 else 1, 2**n, dtype=dtype, device=device)
    naive = partial(in_two_halves, tp.reference.hadamard)
    assert_matches(TRANSFORM_LIMITS, tp.hadamard, naive, x)


@pytest.mark.parametrize("n", [16, 18])
def test_a_scale_keeps_half_precision_in_range(device, n):
    result = tp.hadamard(torch.ones(2**n, dtype=torch.float16, device=device), 2.0 ** -(n // 2))
    assert result[0] == 2 ** (n // 2)
    assert not result[1:].any()


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int16, torch.int32, torch.int64])
def test_integers_give_int64(device, dtype):
    x = torch.randint(0, 100, (3, 1024), device=device).to(dtype)
    result = tp.zeta(x)
    assert result.dtype == torch.int64
    assert torch.equal(result, tp.reference.zeta(x).long())


def test_integers_are_exact_past_float64(device):
    x = torch.randint(-(2**44), 2**44, (2**17,), device=device) + 2**45
    assert torch.equal(tp.mobius(tp.zeta(x)), x)
    assert tp.zeta(x)[-1] == sum(x.tolist())


def test_a_result_that_is_not_integral_is_floating_point(device):
    x = torch.tensor([1, 0, 0, 0], device=device)
    for result in tp.hadamard(x, 0.25), tp.inverse_fourier(x, "symmetric_difference"):
        assert result.dtype == torch.float32
        assert result.tolist() == [0.25] * 4


@pytest.mark.parametrize("shape", [(0, 16), (4, 0, 8), (1, 4), (255, 4), (257, 4), (65537, 4)])
def test_row_counts_around_a_tile(device, shape):
    x = torch.randint(-9, 9, shape, device=device).float()
    assert torch.equal(tp.hadamard(x), tp.reference.hadamard(x).float())


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[1:1025],
        lambda x: x[:2048:2],
        lambda x: x[:2048].view(64, 32).T,
        lambda x: x[:64].expand(5, 64),
        lambda x: x[:5, None].expand(5, 64),
        lambda x: x[:2000].view(20, 100)[3:, 7:71],
        lambda x: torch.complex(x, x.flip(0))[:64].conj(),
        lambda x: torch.complex(x, x.flip(0))[:64].conj().imag,
    ],
)
def test_any_strides(device, view):
    x = view(torch.randn(2049, device=device))
    before = x.clone()
    assert torch.equal(tp.hadamard(x), tp.hadamard(before.resolve_conj().contiguous()))
    assert torch.equal(x, before)


@pytest.mark.parametrize(
    ("shape", "dim"),
    [
        ((8, 5), 0),
        ((3, 64, 2), 1),
        ((2, 32, 3, 16), -3),
        ((4, 1000), 0),
        ((1024, 67), -2),
        ((5, 1, 3), 1),
        ((16, 1), 0),
        ((2, 4096, 40), 1),
    ],
)
def test_any_dim(device, shape, dim):
    def naive(x):
        return in_two_halves(tp.reference.zeta, x.movedim(dim, -1)).movedim(-1, dim)

    x = torch.randn(shape, device=device)
    assert_matches(TRANSFORM_LIMITS, partial(tp.zeta, dim=dim), naive, x)


@pytest.mark.parametrize("shift", SHIFTS)
@pytest.mark.parametrize("elements", [[], [0], [6, 2, -1]])
def test_apply_shift(device, shift, elements):
    fast, naive = (
        partial(m.apply_shift, elements=elements, shift=shift) for m in (tp, tp.reference)
    )
    assert_matches(TRANSFORM_LIMITS, fast, naive, torch.randn(3, 512, device=device))


def test_apply_shift_across_passes(device):
    x = torch.randn(2**17, device=device)
    assert torch.equal(tp.apply_shift(x, {1, 16}), tp.reference.apply_shift(x, {1, 16}).float())


@pytest.mark.parametrize(("name", "argument"), NAMED)
def test_a_nan_reaches_only_what_depends_on_it(device, name, argument):
    eye = torch.eye(256, device=device)[[0, 37, 255]]
    result = getattr(tp, name)(torch.where(eye == 1, torch.nan, 1.0), argument)
    assert torch.equal(result.isnan(), getattr(tp.reference, name)(eye, argument) != 0)


def test_a_gradient_with_stride_zero(device):
    x = torch.zeros(32, device=device, requires_grad=True)
    tp.zeta(x).sum().backward()
    assert x.grad.tolist() == [2 ** (5 - subset.bit_count()) for subset in range(32)]


def test_heavy_cancellation_is_bounded_by_the_sizes_of_the_terms(device):
    sizes = torch.tensor([subset.bit_count() for subset in range(1024)], device=device)
    x = (sizes + 1.0).sqrt()
    error = (tp.mobius(x) - tp.reference.mobius(x)).abs()
    assert (error <= 10 * torch.finfo().eps * tp.reference.zeta(x)).all()
