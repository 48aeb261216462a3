"""From a value for each subset to one for each element, and back, on the CPU."""

import functools

import numpy as np
import torch

from powerset_kernels.cpu import target
from powerset_kernels.cpu.launch import OPERATIONS_PER_MOVE, Share, Table, kernel
from powerset_kernels.cpu.pointer import Pointer
from powerset_kernels.cpu.staging import Int, loop, when
from powerset_kernels.cpu.vector import Accumulator, Vector, lane_flags, sum_lanes, where
from powerset_kernels.numerics import SizeWeights, compute_dtype
from powerset_kernels.plan import BLOCK_BITS, ceil_log2


def element_sums(x: torch.Tensor, out: torch.Tensor, weights: SizeWeights, centered: bool) -> None:
    """Sums in float64 over each block of up to `2^BLOCK_BITS` sets. `out` has a row for each.

    With `centered`, each signal's first value is subtracted from all.
    """
    n = ceil_log2(x.shape[-1])
    bits = min(n, BLOCK_BITS)
    lanes = min(target.lane_count(torch.float64), 1 << bits)
    _element_sums(
        dtypes=(x.dtype, out.dtype),
        bits=bits,
        columns=out.shape[-1],
        weighted=bool(weights),
        centered=centered,
    ).run(
        (x.numel() >> bits, x.numel() * OPERATIONS_PER_MOVE, 0),
        (x, out),
        _table(weights, lanes, 8),
        n,
    )


def subset_sums(values: torch.Tensor, out: torch.Tensor, weights: SizeWeights) -> None:
    """The transpose of `element_sums`, for whole signals."""
    n = ceil_log2(out.shape[-1])
    bits = min(n, BLOCK_BITS)
    lanes = min(target.lane_count(out.dtype), 1 << bits)
    _subset_sums(dtype=out.dtype, bits=bits, weighted=bool(weights)).run(
        (out.numel() >> bits, out.numel() * OPERATIONS_PER_MOVE, 0),
        (values, out),
        _table(weights, lanes, compute_dtype(out.dtype).itemsize),
        n,
        values.shape[-1],
    )


@functools.lru_cache(maxsize=64)
def _table(weights: SizeWeights, lanes: int, itemsize: int) -> Table:
    """For each number of elements above the lanes: a vector of own and one of shared weights."""
    by_size = np.array(weights, f"f{itemsize}").reshape(2, -1 if weights else 0)
    above = np.arange(by_size.shape[1] - ceil_log2(lanes))
    sizes = above[:, None] + np.array([lane.bit_count() for lane in range(lanes)], int)
    return Table.of(by_size[:, sizes].swapaxes(0, 1))


def _weights(table: Pointer, block: Int, offset: int, lanes: int) -> tuple[Vector, Vector]:
    row = table + (block.bit_count() + offset.bit_count()) * (2 * lanes)
    return row.load(lanes), (row + lanes).load(lanes)


def _where_present(element: int, vector: Vector) -> Vector:
    present = lane_flags(lane >> element & 1 for lane in range(vector.lanes))
    return where(present, vector, vector.constant(0))


@kernel
def _element_sums(
    share: Share,
    x: Int,
    out: Int,
    table: Int,
    n: Int,
    *,
    dtypes: tuple[torch.dtype, torch.dtype],
    bits: int,
    columns: int,
    weighted: bool,
    centered: bool,
) -> None:
    wide, signed = torch.float64, dtypes[0].is_signed
    lanes = min(target.lane_count(wide), 1 << bits)

    def sums(block: Int, origin: Vector, offset: int, count: int) -> list[Vector]:
        """The shared sum, the own sum, and that over the sets with each element above the lanes."""
        if count > lanes:
            absent, present = (sums(block, origin, offset + o, count // 2) for o in (0, count // 2))
            return [*(a + b for a, b in zip(absent, present, strict=True)), present[1]]
        values = (Pointer.at(x, dtypes[0]) + (block << bits) + offset).load(lanes).to(wide, signed)
        if centered:
            values -= origin
        if not weighted:
            return [values.constant(0), values]
        own, shared = _weights(Pointer.at(table, wide), block & (1 << n - bits) - 1, offset, lanes)
        return [values * shared, values * own]

    for block in loop(share.first, share.last):
        origin = (Pointer.at(x, dtypes[0]) + (block << bits >> n << n)).broadcast(lanes)
        shared, own, *above = sums(block, origin.to(wide, signed), 0, 1 << bits)
        below = [_where_present(element, own) for element in range(ceil_log2(lanes))]
        parts = [part + shared for part in (*below, *above, own.constant(0), own)][:columns]
        totals = sum_lanes(parts + parts[: (1 << ceil_log2(columns)) - columns])
        row = Pointer.at(out, dtypes[1]) + block * columns
        row.store(totals.shuffle(range(columns)).to(compute_dtype(dtypes[1])))


@kernel
def _subset_sums(
    share: Share,
    values: Int,
    out: Int,
    table: Int,
    n: Int,
    columns: Int,
    *,
    dtype: torch.dtype,
    bits: int,
    weighted: bool,
) -> None:
    wide, lanes = compute_dtype(dtype), min(target.lane_count(dtype), 1 << bits)
    for task in loop(share.first, share.last):
        row = Pointer.at(values, dtype) + (task >> n - bits) * columns
        block = task & (1 << n - bits) - 1
        high, total = (Accumulator(Vector.zeros(wide, lanes)) for _ in range(2))
        for column in loop(bits, columns):
            # Of two further columns, the second is in every set.
            with when(((block + (2 << n - bits)) >> column - bits & 1) > 0):
                high.value += (row + column).broadcast(lanes)
        for column in loop(0, columns if weighted else 0):
            total.value += (row + column).broadcast(lanes)
        low = [(row + element).broadcast(lanes) for element in range(bits)]
        sums = [sum(map(_where_present, range(ceil_log2(lanes)), low), high.value)]
        for vector in range(1 << bits - ceil_log2(lanes)):
            if vector:  # the same set without its lowest element above the lanes came before
                lowest = vector & -vector
                sums.append(sums[vector - lowest] + low[ceil_log2(lowest * lanes)])
            result = sums[-1]
            if weighted:
                own, shared = _weights(Pointer.at(table, wide), block, vector, lanes)
                result = result.multiply_add(own, total.value * shared)
            (Pointer.at(out, dtype) + (task << bits) + vector * lanes).store(result)
