"""The signals that filters respond to most."""

from collections.abc import Iterable

import torch
from torch import Tensor

from triton_powerset import _checks
from triton_powerset._shifts import SHIFTS, ShiftName
from triton_powerset._transforms import kron_transform


def matched_pattern(h: Tensor, subset: Iterable[int], *, shift: ShiftName = "difference") -> Tensor:
    """The signal `x` of norm 1 that makes `convolve(x, h)` largest at the set `subset`.

    It is zero if the filter responds to nothing there. `h` may have leading axes.

    >>> tp.matched_pattern(torch.tensor([1.0, 4.0, 2.0, 0.0]), [0])
    tensor([0.8000, 0.6000, 0.0000, 0.0000])
    """
    _checks.floating("matched_pattern", "h", h)
    _checks.choice("matched_pattern", "shift", shift, SHIFTS)
    return strongest_input("matched_pattern", h, subset, shift, (-1,))


def strongest_input(
    call: str, h: Tensor, subset: Iterable[int], shift: str, axes: tuple[int, ...]
) -> Tensor:
    """The row for `subset` of the filter's matrix, with norm 1 over `axes`."""
    n = _checks.ground_set(call, h, name="h")
    present = _checks.elements(call, "subset", subset, n)
    # For one element, a tap without it takes a row of the identity, and a tap with it of the shift.
    rows = torch.tensor([((1, 0), (0, 1)), SHIFTS[shift].matrix], device=h.device)
    factors = rows[:, [int(element in present) for element in range(n)]].permute(1, 2, 0)
    row = kron_transform(h.double(), factors)
    norm = torch.linalg.vector_norm(row, dim=axes, keepdim=True)
    return (row / norm.masked_fill(norm == 0, 1)).to(h.dtype)
