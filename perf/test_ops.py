"""Every op beside a copy and plain PyTorch, and the convolution beside compiled PyTorch."""

import pytest

from triton_powerset._shifts import SHIFTS
from triton_powerset.profiling.case import Case
from triton_powerset.profiling.workloads import workloads


@pytest.mark.parametrize("name", ["ours", "copy", "plain"])
@pytest.mark.parametrize("size", ["small", "large"])
@pytest.mark.parametrize("mode", ["forward", "backward"])
@pytest.mark.parametrize("op", workloads())
def test_op(race, device, op, mode, size, name):
    n = 10 if size == "small" else workloads()[op].usual_sizes[-1]
    race(Case(op, n, device, backward=mode == "backward"), f"{op}, {mode}", name)


@pytest.mark.parametrize("name", ["ours", "compiled-plain"])
@pytest.mark.parametrize(("n", "batch"), [(10, 1), (10, 128), (14, 8), (20, 1)])
@pytest.mark.parametrize("shift", SHIFTS)
def test_conv_training(race, device, shift, n, batch, name):
    case = Case("conv", n, device, batch=batch, shift=shift, backward=True)
    race(case, f"conv training, {shift}", name)


@pytest.mark.parametrize("name", ["ours", "compiled-plain"])
@pytest.mark.parametrize("channels", [1, 3, 24, 40, 128])
def test_conv_channels(race, device, channels, name):
    case = Case("conv", 10, device, channels=channels, backward=True)
    race(case, f"conv training, {channels} channels", name)
