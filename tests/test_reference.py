"""The reference is the oracle of all other tests, so it is checked against literal values."""

import pytest
import torch

from tests.accuracy import SHIFTS
from triton_powerset import reference

X = torch.tensor([1.0, 2.0, 4.0, 8.0])


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("zeta", (), [1, 3, 5, 15]),
        ("zeta", ("supersets",), [15, 10, 12, 8]),
        ("mobius", (), [1, 1, 3, 3]),
        ("mobius", ("supersets",), [3, -6, -4, 8]),
        ("hadamard", (2.0,), [30, -10, -18, 6]),
        ("fourier", ("difference",), [1, -1, -3, 3]),
        ("fourier", ("union",), [8, -4, -6, 3]),
        ("fourier", ("natural_delay",), [15, 5, 3, 1]),
        ("fourier", ("natural_advance",), [15, -10, -12, 8]),
        ("kron_transform", (torch.tensor([[[0, 1], [1, 0]], [[1, 0], [0, 3]]]),), [2, 1, 24, 12]),
        ("merge_pool", (), [1, 8]),
        ("max_pool", (0,), [2, 8]),
        ("avg_pool", (), [2.5, 5]),
        ("cardinality_pool", ("sum",), [1, 6, 8]),
        ("permute_elements", ([1, 0],), [1, 4, 2, 8]),
    ],
)
def test_small_cases(name, arguments, expected):
    assert getattr(reference, name)(X, *arguments).tolist() == expected


@pytest.mark.parametrize(
    ("shift", "expected"),
    [
        ("difference", [1, 1, 4, 4]),
        ("union", [2, 2, 8, 8]),
        ("symmetric_difference", [2, 1, 8, 4]),
        ("natural_delay", [0, 3, 0, 12]),
        ("natural_advance", [3, 0, 12, 0]),
    ],
)
def test_shifts(shift, expected):
    assert reference.apply_shift(X, [0], shift=shift).tolist() == expected


def test_taps_go_by_rising_bit_mask():
    x = torch.randn(1, 8)
    for tap, elements in enumerate([[], [0], [1], [0, 1], [2], [0, 2], [1, 2]]):
        weight = torch.eye(7)[tap].view(1, 1, 7)
        assert torch.equal(reference.conv(x, weight, hops=2), reference.apply_shift(x, elements))


@pytest.mark.parametrize("shift", SHIFTS)
def test_convolution_theorem(shift):
    x, h = torch.randn(2, 32)
    spectrum = reference.frequency_response(h, shift) * reference.fourier(x, shift)
    torch.testing.assert_close(
        reference.inverse_fourier(spectrum, shift), reference.convolve(x, h, shift=shift)
    )


def test_a_matrix_that_is_too_large_is_refused():
    with pytest.raises(ValueError, match="stop at n=12, but x has n=20"):
        reference.zeta(torch.zeros(2**20))
