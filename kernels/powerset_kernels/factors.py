"""The 2x2 matrices that kernels apply to one element, and the forms in which they need them."""

from typing import NamedTuple

import torch

Pair = tuple[int, int]
# Entries are -1, 0 or 1. Rows are outputs, and index 0 is "element absent".
Factor = tuple[Pair, Pair]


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


def for_elements(action: Action, low: int, high: int) -> Action:
    return action[low:high] if isinstance(action, torch.Tensor) else action


def transposed(factor: Factor) -> Factor:
    (a, b), (c, d) = factor
    return (a, c), (b, d)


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
