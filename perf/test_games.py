"""Exact answers beside shapiq, and beside one transform."""

from importlib.util import find_spec

import pytest
import torch

from triton_powerset.profiling.case import Case


@pytest.mark.parametrize("name", ["ours", *(["shapiq"] if find_spec("shapiq") else [])])
def test_interactions(race, name):
    case = Case("interactions", 14, torch.device("cpu"), torch.float64, batch=1)
    race(case, "k-SII of order 2", name)


@pytest.mark.parametrize("name", ["ours", "zeta"])
@pytest.mark.parametrize("n", [22, 28])
def test_shapley_values(race, device, n, name):
    race(Case("shapley_values", n, device, batch=1), "Shapley values", name)


@pytest.mark.parametrize("name", ["ours", "zeta"])
def test_subset_convolve(race, device, name):
    race(Case("subset_convolve", 20, device, batch=1), "one subset convolution", name)
