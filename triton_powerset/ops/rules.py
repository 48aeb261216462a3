"""Pieces that the derivatives of several primitives share."""

import functools
import operator
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from powerset_kernels.factors import compute_dtype

_SUM_BLOCK = 1024


def product_rule(
    product: Callable[[Tensor, Tensor], Tensor],
    tangents: Sequence[Tensor | None],
    a: Tensor,
    b: Tensor,
) -> Tensor:
    """The tangent of a bilinear `product(a, b)`."""
    pairs = (tangents[0], b), (a, tangents[1])
    terms = [product(u, v) for u, v in pairs if u is not None and v is not None]
    return functools.reduce(operator.add, terms or [torch.zeros_like(product(a, b))])


def sum_over_subsets(x: Tensor) -> Tensor:
    """The float64 sum along the last axis, from short sums in the compute type."""
    block = min(x.shape[-1], _SUM_BLOCK)
    blocks = x.reshape(*x.shape[:-1], x.shape[-1] // block, block)
    return blocks.sum(-1, dtype=compute_dtype(x.dtype)).sum(-1, dtype=torch.float64)
