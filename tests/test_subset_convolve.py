import pytest
import torch

import triton_powerset as tp
from tests.accuracy import FLOATS, assert_matches, assert_within
from triton_powerset._contract import CONVOLUTION_LIMITS
from triton_powerset.ops.backend import kernels_for


@pytest.fixture(params=["direct", "spectra"])
def route(request, monkeypatch):
    def use(device="cpu"):
        if request.param == "spectra":
            monkeypatch.setattr(
                kernels_for(torch.ones(0, device=device)), "MOST_DIRECT_ELEMENTS", -1
            )

    return use


@pytest.mark.parametrize("dtype", [*FLOATS, torch.complex64])
@pytest.mark.parametrize("n", [0, 6])
def test_values_and_gradients(device, route, dtype, n):
    route(device)
    f, g = (torch.randn(*shape, 2**n, dtype=dtype, device=device) for shape in ((2, 1), (3,)))
    assert_matches(CONVOLUTION_LIMITS, tp.subset_convolve, tp.reference.subset_convolve, f, g)


def test_integers_are_exact_even_if_the_spectra_overflow(device, route):
    route(device)
    f, g = torch.randint(2**61, 2**62, (16,)), torch.tensor([1, -1, *[0] * 13, 1])
    a, b = f.tolist(), g.tolist()
    exact = [sum(a[s] * b[t ^ s] for s in range(16) if s & t == s) for t in range(16)]
    assert tp.subset_convolve(f.to(device), g.to(device)).tolist() == exact


def test_bools_count_the_splits():
    f = torch.ones(8, dtype=torch.bool)
    assert tp.subset_convolve(f, f).tolist() == [1, 2, 2, 4, 2, 4, 4, 8]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("shape", [(2**18,), (1000, 32)])
@pytest.mark.parametrize("low", [-1000, 0])
def test_floats_agree_with_exact_integers_on_many_blocks(route, dtype, shape, low):
    f, g = torch.randint(low, 1000, (2, *shape))
    exact = tp.subset_convolve(f, g).double()
    route()
    assert_within(CONVOLUTION_LIMITS, tp.subset_convolve(f.to(dtype), g.to(dtype)), exact)


@pytest.mark.parametrize("logs", [torch.full((16,), 3.0), torch.linspace(-20, 20, 12)])
def test_products_of_weights_add_their_weights_in_every_entry(route, logs):
    route()
    a, b = (logs + torch.rand(2, len(logs), dtype=torch.float64)).exp()
    f, g, exact = tp.subset_sums(torch.stack([a, b, a + b]).log()).exp()
    torch.testing.assert_close(tp.subset_convolve(f, g), exact, rtol=1e-10, atol=0)


def test_one_heavy_set_is_not_taken_for_heavy_elements(route):
    route()
    f, g = torch.rand(2, 256, dtype=torch.float64)
    f[0b11111] = 1e10
    assert_within(CONVOLUTION_LIMITS, tp.subset_convolve(f, g), tp.reference.subset_convolve(f, g))


def test_the_direct_sum_keeps_small_entries_and_confines_a_nan(device):
    f, g = (40 * torch.randn(2, 3, 128, dtype=torch.float64, device=device)).exp()
    exact = tp.reference.subset_convolve(f, g)
    f[:, 0b100110] = torch.nan
    exact[:, torch.arange(128) & 0b100110 == 0b100110] = torch.nan
    torch.testing.assert_close(tp.subset_convolve(f, g), exact, rtol=1e-14, atol=0, equal_nan=True)


def test_a_workspace_that_cannot_fit_is_refused(monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: type("Memory", (), {"available": 2**28}))
    with pytest.raises(ValueError, match=r"subset_convolve: .* GiB of memory"):
        tp.subset_convolve(torch.ones(2**20), torch.ones(2**20))
