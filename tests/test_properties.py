"""Identities of the theory, on seeded random cases. Small integers keep them exact."""

import random

import pytest
import torch

import triton_powerset as tp
from tests.accuracy import SHIFTS

pytestmark = pytest.mark.parametrize("seed", range(2))


@pytest.fixture
def n(seed):
    torch.manual_seed(seed)
    return random.Random(seed).randint(3, 8)


@pytest.fixture
def sample(device):
    return lambda *shape: torch.randint(-4, 5, shape, device=device).double()


@pytest.mark.parametrize("shift", SHIFTS)
def test_convolutions_commute_with_their_shift(sample, n, seed, shift):
    x, weight = sample(2, 3, 2**n), sample(2, 3, n + 1)
    elements = random.Random(seed).sample(range(n), 2)
    assert torch.equal(
        tp.conv(tp.apply_shift(x, elements, shift=shift), weight, shift=shift),
        tp.apply_shift(tp.conv(x, weight, shift=shift), elements, shift=shift),
    )


@pytest.mark.parametrize("shift", SHIFTS)
def test_the_convolution_theorem(sample, n, shift):
    x, weight = sample(2, 3, 2**n), sample(2, 3, n + 1)
    h = x.new_zeros(2, 3, 2**n)
    h[..., [0, *(1 << element for element in range(n))]] = weight
    spectrum = tp.diagonal_filter(tp.fourier(x, shift), tp.frequency_response(h, shift))
    assert torch.equal(tp.inverse_fourier(spectrum, shift), tp.conv(x, weight, shift=shift))


def test_inverses(sample, n):
    x = sample(3, 2**n)
    assert torch.equal(tp.hadamard(tp.hadamard(x), 2.0**-n), x)
    for over in "subsets", "supersets":
        assert torch.equal(tp.mobius(tp.zeta(x, over), over), x)
    for shift in SHIFTS:
        assert torch.equal(tp.inverse_fourier(tp.fourier(x, shift), shift), x)


def test_adjoints(sample, n):
    x, y, weight = sample(2, 3, 2**n), sample(2, 3, 2**n), sample(3, 3, n + 1)
    assert (tp.zeta(x) * y).sum() == (x * tp.zeta(y, "supersets")).sum()
    for shift, adjoint in [
        ("difference", "natural_advance"),
        ("union", "natural_delay"),
        ("symmetric_difference", "symmetric_difference"),
    ]:
        back = tp.conv(y, weight.transpose(0, 1), shift=adjoint)
        assert (tp.conv(x, weight, shift=shift) * y).sum() == (x * back).sum()
