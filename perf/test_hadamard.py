"""`hadamard` at every size, beside a copy and the peers."""

import pytest
import torch

from perf.contenders import hadamard_peers
from triton_powerset._options import default_device
from triton_powerset.profiling.case import Case

_BATCH_VALUES = 1 << 24


def cases():
    for dtype in torch.float32, torch.float64:
        for mode in "in-place", "allocating":
            for n in range(8, 29, 2):
                for batch in sorted({1, max(_BATCH_VALUES >> n, 1)}):
                    peers = hadamard_peers(default_device(), n, mode == "in-place", dtype)
                    for name in "ours", *peers, "copy":
                        label = f"{str(dtype)[6:]}-{mode}-n{n}-batch{batch}-{name}"
                        yield pytest.param(dtype, mode, n, batch, name, id=label)


@pytest.mark.parametrize(("dtype", "mode", "n", "batch", "name"), list(cases()))
def test_hadamard(race, device, dtype, mode, n, batch, name):
    case = Case("hadamard", n, device, dtype, batch, in_place=mode == "in-place")
    race(case, f"hadamard, {str(dtype)[6:]}, {mode}", name)
