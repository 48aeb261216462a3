"""Reductions over the sets of each size, and their transpose."""

import math
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from powerset_kernels.numerics import compute_dtype, set_counts
from powerset_kernels.plan import BLOCK_BITS, ceil_log2
from triton_powerset.ops.binding import Gradients, Kept, register
from triton_powerset.ops.modes import are_plain
from triton_powerset.ops.rules import AlongLastAxis


class ReduceBySize(AlongLastAxis):
    """`reduce` is "sum", "mean" or "amax". The result has the compute type."""

    schema = "reduce_by_size(Tensor x, str reduce) -> Tensor"

    @staticmethod
    def allocate(x: Tensor, reduce: str) -> Tensor:
        sizes = ceil_log2(int(x.shape[-1])) + 1
        return x.new_empty(*x.shape[:-1], sizes, dtype=compute_dtype(x.dtype))

    @staticmethod
    def fill(kernels: ModuleType, out: Tensor, x: Tensor, reduce: str) -> None:
        _reduce(kernels, x.contiguous(), out.view(-1, out.shape[-1]), reduce)

    @staticmethod
    def keep(out: Tensor, x: Tensor, reduce: str) -> Kept:
        return (x, out) if reduce == "amax" else (), (reduce, x.dtype)

    @staticmethod
    def backward(gradient: Tensor, _: Any, *options: Any) -> Gradients:
        *kept, reduce, dtype = options
        if reduce != "amax":
            return (spread_by_size(gradient.to(dtype=dtype), reduce),)
        at_maxima, ties = maxima(*kept)
        return (spread_by_size((gradient / ties).to(dtype=dtype), "sum") * at_maxima,)

    @classmethod
    def jvp(cls, tangents: Sequence[Any], *options: Any) -> Tensor:
        *kept, reduce, _ = options
        if reduce != "amax":
            return reduce_by_size(tangents[0], reduce)
        at_maxima, ties = maxima(*kept)
        return reduce_by_size(tangents[0] * at_maxima, "sum") / ties


class SpreadBySize(AlongLastAxis):
    """The transpose of a "sum" or a "mean"."""

    schema = "spread_by_size(Tensor values, str reduce) -> Tensor"

    @staticmethod
    def allocate(values: Tensor, reduce: str) -> Tensor:
        return values.new_empty(*values.shape[:-1], 2 ** (int(values.shape[-1]) - 1))

    @staticmethod
    def fill(kernels: ModuleType, out: Tensor, values: Tensor, reduce: str) -> None:
        kernels.spread_by_size(values.contiguous(), out, reduce == "mean")

    @staticmethod
    def backward(gradient: Tensor, _: Any, reduce: str) -> Gradients:
        return (reduce_by_size(gradient, reduce).to(gradient.dtype),)


def _reduce(kernels: ModuleType, x: Tensor, out: Tensor, reduce: str) -> None:
    """`out` is `(signals, n + 1)`."""
    signals, n = out.shape[0], out.shape[1] - 1
    if n <= BLOCK_BITS:
        return kernels.reduce_by_size(x, out, reduce)
    maximum, in_parts = reduce == "amax", "sum" if reduce == "mean" else reduce
    # For each size among the low elements, the blocks' totals are a signal on the high elements.
    low_sizes, high_sizes = BLOCK_BITS + 1, n - BLOCK_BITS + 1
    blocks = out.new_empty(low_sizes, x.numel() >> BLOCK_BITS)
    kernels.reduce_by_size(x, blocks.T, in_parts)
    both = out.new_empty(low_sizes * signals, high_sizes, dtype=torch.float64)
    _reduce(kernels, blocks.double(), both, in_parts)
    # Each row moves right by its low size, which lines up equal totals of the two sizes.
    aligned = both.new_full((low_sizes, signals, n + 1), -math.inf if maximum else 0)
    shape, strides = (low_sizes, signals, high_sizes), (aligned.stride(0) + 1, n + 1, 1)
    aligned.as_strided(shape, strides).copy_(both.view(shape))
    totals = aligned.amax(0) if maximum else aligned.sum(0)
    out.copy_(totals / set_counts(n, totals.dtype, out.device) if reduce == "mean" else totals)


def maxima(x: Tensor, largest: Tensor) -> tuple[Tensor, Tensor]:
    """1 where `x` has its size's maximum, and the number of such sets for each size."""
    levels = spread_by_size(largest.to(dtype=x.dtype), "sum")
    # In place, torch makes no bools, which it is slow to convert.
    at_maxima = levels.eq_(x) if are_plain(levels, x) else (levels == x).to(x.dtype)
    return at_maxima, reduce_by_size(at_maxima, "sum")


reduce_by_size = register(ReduceBySize)
spread_by_size = register(SpreadBySize)
