"""The 2x2 matrices that kernels apply to one element, and the forms in which they need them."""

from typing import NamedTuple

import torch

Pair = tuple[int, int]
# Entries are -1, 0 or 1. Rows are outputs, and index 0 is "element absent".
Factor = tuple[Pair, Pair]
# What a pooling multiplies the sets without and with its element by.
Weights = tuple[float, float]
# For a sum by element: the own weights of the n + 1 sizes of sets, and then the shared ones. A set
# counts with its shared weight for all elements, and with its own too for those that it holds.
# No weights at all stand for own weights of 1.
SizeWeights = tuple[float, ...]


class Fold(NamedTuple):
    """A butterfly that is not linear. Of each pair of sets, one receives from the other.

    "amax", "amin", "logsumexp" and "xor" reduce the two values. The other rules are for data in
    which a level and a value alternate, and they leave the levels alone:

    - "decay" adds the giver's value times `exp(-|difference of the levels|)`.
    - "move" adds it and clears it, if the levels are equal or both NaN.
    - "copy" takes it in place of the receiver's own, under the same condition.
    """

    rule: str
    receiver: int  # 1 for the set with the element

    @property
    def has_levels(self) -> bool:
        return self.rule in ("decay", "move", "copy")


# What a transform does for each element. A tensor is a table with a matrix for each.
Action = Factor | Fold | torch.Tensor


def transposed(factor: Factor) -> Factor:
    (a, b), (c, d) = factor
    return (a, c), (b, d)


def compute_dtype(dtype: torch.dtype) -> torch.dtype:
    """The type in which kernels do arithmetic on values stored as `dtype`."""
    return torch.float32 if dtype in (torch.float16, torch.bfloat16) else dtype


# From this many widths away, a bump is zero even in float64.
BUMP_REACH = 28.0


class Shift(NamedTuple):
    """A one-element shift and the transform that diagonalises it."""

    matrix: Factor
    fourier: Factor
    inverse: Factor
    response: Factor
    inverse_scale: float = 1.0  # per element

    @property
    def eigenvalues(self) -> Pair:
        return transposed(self.response)[1]
