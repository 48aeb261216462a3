"""Shifts and transforms as 2x2 matrices for one element. Rows are outputs; index 0 is "absent"."""

from typing import Literal

import torch

from powerset_kernels.factors import Factor, Shift, transposed
from powerset_kernels.numerics import FEW_ELEMENTS

ShiftName = Literal[
    "difference", "union", "symmetric_difference", "natural_delay", "natural_advance"
]

HADAMARD: Factor = ((1, 1), (1, -1))
ZETA: dict[str, Factor] = {"subsets": ((1, 0), (1, 1)), "supersets": ((1, 1), (0, 1))}
MOBIUS: dict[str, Factor] = {"subsets": ((1, 0), (-1, 1)), "supersets": ((1, -1), (0, 1))}
_DISJOINT: Factor = ((1, 1), (1, 0))

SHIFTS: dict[str, Shift] = {
    "difference": Shift(((1, 0), (1, 0)), ((1, 0), (1, -1)), ((1, 0), (1, -1)), _DISJOINT),
    "union": Shift(((0, 1), (0, 1)), ((0, 1), (1, -1)), ((1, 1), (1, 0)), _DISJOINT),
    "symmetric_difference": Shift(((0, 1), (1, 0)), HADAMARD, HADAMARD, HADAMARD, 0.5),
    "natural_delay": Shift(((0, 0), (1, 1)), ((1, 1), (1, 0)), ((0, 1), (1, -1)), _DISJOINT),
    "natural_advance": Shift(((1, 1), (0, 0)), ((1, 1), (0, -1)), ((1, 1), (0, -1)), _DISJOINT),
}

# The input gradient of a convolution is a convolution with this other shift.
ADJOINTS = {
    name: other
    for name, shift in SHIFTS.items()
    for other in SHIFTS
    if SHIFTS[other].matrix == transposed(shift.matrix)
}


def spectrum_dtype(shift: Shift, n: int, dtype: torch.dtype) -> torch.dtype:
    """What a convolution by way of the spectrum needs. Only Hadamard's basis is orthogonal."""
    is_stable = shift.fourier == HADAMARD or n <= FEW_ELEMENTS
    return torch.promote_types(dtype, torch.float32 if is_stable else torch.float64)
