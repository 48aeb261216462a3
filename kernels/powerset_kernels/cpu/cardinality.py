"""Reductions over the sets of each size, on the CPU."""

import functools
import math
import operator
from collections.abc import Callable

import torch

from powerset_kernels.cpu import target
from powerset_kernels.cpu.launch import OPERATIONS_PER_MOVE, Share, Table, kernel
from powerset_kernels.cpu.pointer import Pointer
from powerset_kernels.cpu.staging import Int, loop
from powerset_kernels.cpu.vector import Vector
from powerset_kernels.numerics import compute_dtype, set_counts
from powerset_kernels.plan import ceil_log2


def reduce_by_size(x: torch.Tensor, out: torch.Tensor, reduce: str) -> None:
    """The "sum", "mean" or "amax" by size, for blocks of `2^bits` values, where `bits ≤ 10`.

    `out` is `(blocks, bits + 1)` in the compute type.
    """
    blocks, sizes = out.shape
    _reduce_by_size(dtype=x.dtype, bits=sizes - 1, reduce=reduce).run(
        (blocks, x.numel() * OPERATIONS_PER_MOVE, 0), (x, out)
    )


def spread_by_size(values: torch.Tensor, out: torch.Tensor, shared: bool = False) -> None:
    """`out[..., A] = values[..., |A|]`. With `shared`, divided among the sets of that size."""
    lanes, size = min(target.lane_count(out.dtype), out.shape[-1]), out.numel()
    n = values.shape[-1] - 1
    counts = counts_table(n, compute_dtype(out.dtype))
    _spread_by_size(dtype=out.dtype, lanes=lanes, shared=shared).run(
        (size // lanes, size * OPERATIONS_PER_MOVE, 0), (values, out), counts, n
    )


@functools.cache
def counts_table(n: int, dtype: torch.dtype) -> Table:
    return Table.of(set_counts(n, dtype, torch.device("cpu")).numpy())


@kernel
def _reduce_by_size(
    share: Share,
    x: Int,
    out: Int,
    *,
    dtype: torch.dtype,
    bits: int,
    reduce: str,
) -> None:
    combine: Callable[[Vector, Vector], Vector] = (
        Vector.maximum if reduce == "amax" else operator.add
    )
    lanes = min(target.lane_count(dtype), 1 << bits)

    def merged(absent: list[Vector], present: list[Vector]) -> list[Vector]:
        """Totals by size, from those of the sets without and with one more element."""
        return [absent[0], *map(combine, absent[1:], present), present[-1]]

    def above_lanes(first: Pointer, count: int) -> list[Vector]:
        if count == lanes:
            return [first.load(lanes)]
        half = count // 2
        return merged(above_lanes(first, half), above_lanes(first + half, half))

    for block in loop(share.first, share.last):
        totals = above_lanes(Pointer.at(x, dtype) + (block << bits), 1 << bits)
        while half := totals[0].lanes // 2:
            totals = merged(
                [total.shuffle(range(half)) for total in totals],
                [total.shuffle(range(half, 2 * half)) for total in totals],
            )
        row = Pointer.at(out, compute_dtype(dtype)) + block * (bits + 1)
        for size, total in enumerate(totals):
            count = total.constant(math.comb(bits, size) if reduce == "mean" else 1)
            (row + size).store(total / count)


@kernel
def _spread_by_size(
    share: Share,
    values: Int,
    out: Int,
    counts: Int,
    n: Int,
    *,
    dtype: torch.dtype,
    lanes: int,
    shared: bool,
) -> None:
    for index in loop(share.first * lanes, share.last * lanes, lanes):
        smallest, sizes = (index & (1 << n) - 1).bit_count(), ceil_log2(lanes) + 1
        nearby = (Pointer.at(values, dtype) + (index >> n) * (n + 1) + smallest).load(sizes)
        if shared:
            nearby /= (Pointer.at(counts, compute_dtype(dtype)) + smallest).load(sizes)
        spread = nearby.shuffle(lane.bit_count() for lane in range(lanes))
        (Pointer.at(out, dtype) + index).store(spread)
