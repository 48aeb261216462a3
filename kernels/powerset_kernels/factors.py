"""The 2x2 matrices that kernels apply to one element, and the forms in which they need them."""

from typing import NamedTuple

import torch

Pair = tuple[int, int]
# Entries are -1, 0 or 1. Rows are outputs, and index 0 is "element absent".
Factor = tuple[Pair, Pair]
# What a pooling multiplies the sets without and with its element by.
Weights = tuple[float, float]


def transposed(factor: Factor) -> Factor:
    (a, b), (c, d) = factor
    return (a, c), (b, d)


def compute_dtype(dtype: torch.dtype) -> torch.dtype:
    """The type in which kernels do arithmetic on values stored as `dtype`."""
    return torch.float32 if dtype in (torch.float16, torch.bfloat16) else dtype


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
