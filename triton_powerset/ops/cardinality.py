"""Reductions over the sets of each size, and their transpose."""

from collections.abc import Sequence
from types import ModuleType
from typing import Any

from torch import Tensor

from powerset_kernels.numerics import compute_dtype
from powerset_kernels.plan import BLOCK_BITS, ceil_log2
from triton_powerset.ops.binding import Gradients, Kept, register
from triton_powerset.ops.blocks import merge_blocks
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
        if x.shape[-1] <= 2**BLOCK_BITS:
            return kernels.reduce_by_size(x.contiguous(), out.view(-1, out.shape[-1]), reduce)
        blocks = kernels.prepare_output(out.new_empty(x.numel() >> BLOCK_BITS, BLOCK_BITS + 1))
        kernels.reduce_by_size(x.contiguous(), blocks, "sum" if reduce == "mean" else reduce)
        merge_blocks(kernels, blocks, out, reduce)

    @staticmethod
    def keep(out: Tensor, x: Tensor, reduce: str) -> Kept:
        return (x, out) if reduce == "amax" else (), (reduce, x.dtype)

    @staticmethod
    def backward(gradient: Tensor, _: Any, *options: Any) -> Gradients:
        *kept, reduce, dtype = options
        if reduce != "amax":
            return (spread_by_size(gradient.to(dtype=dtype), reduce),)
        at_maxima, ties = maxima(*kept)
        return (spread_by_size((gradient / ties).to(dtype=dtype), "sum").mul_(at_maxima),)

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


def maxima(x: Tensor, largest: Tensor) -> tuple[Tensor, Tensor]:
    """1 where `x` has its size's maximum, and the number of such sets for each size."""
    levels = spread_by_size(largest.to(dtype=x.dtype), "sum")
    # In place, torch makes no bools, which it is slow to convert.
    at_maxima = levels.eq_(x) if are_plain(levels, x) else (levels == x).to(x.dtype)
    return at_maxima, reduce_by_size(at_maxima, "sum")


reduce_by_size = register(ReduceBySize)
spread_by_size = register(SpreadBySize)
