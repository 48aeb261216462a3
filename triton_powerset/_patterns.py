"""The signals that filters respond to most."""

from collections.abc import Iterable

import torch
from torch import Tensor

from triton_powerset import _checks
from triton_powerset._scaling import within_one
from triton_powerset._shifts import SHIFTS, ShiftName
from triton_powerset._subsets import subset_index
from triton_powerset.ops.memory import reusable
from triton_powerset.ops.transform import transform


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
    present = subset_index(_checks.elements(call, "subset", subset, n))
    # For one element, a tap without it takes a row of the identity, and a tap with it of the shift.
    (a, b), (c, d) = SHIFTS[shift].matrix
    absent = 2**n - 1 - present
    row = transform(h, ((1, a), (0, b)), h.ndim - 1, absent, 1.0, torch.float64)
    row = transform(row, ((0, c), (1, d)), h.ndim - 1, present, 1.0, torch.float64)
    if h.dtype == torch.float64:
        row = within_one(row, axes)
    norm = torch.linalg.vector_norm(row, dim=axes, keepdim=True)
    # The gradient of a product takes half the time of a quotient's.
    inverse = norm.masked_fill(norm == 0, 1).reciprocal()
    return torch.mul(row, inverse, out=reusable(row)).to(dtype=h.dtype)
