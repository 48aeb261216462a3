"""Permutations of the elements, on the CPU. The order is data, so a new one compiles nothing."""

import functools

import numpy as np
import torch

from powerset_kernels.cpu.launch import OPERATIONS_PER_MOVE, Share, Table, kernel
from powerset_kernels.cpu.pointer import Pointer
from powerset_kernels.cpu.staging import Index, Int, loop
from powerset_kernels.permutation_plan import plan_permutation

_RUN_BITS = 6
# Offsets of this many adjacent values stay in registers.
_UNROLLED = 8


def permute(x: torch.Tensor, out: torch.Tensor, order: tuple[int, ...]) -> None:
    """New element i is old element `order[i]`. Values are only moved, whatever their dtype."""
    n = len(order)
    tile_bits, table = min(n, 2 * _RUN_BITS), _table(order)
    _permute(dtype=getattr(torch, f"int{8 * x.itemsize}"), n=n).run(
        (x.numel() >> tile_bits, x.numel() * OPERATIONS_PER_MOVE, x.itemsize << tile_bits),
        (x, out),
        table,
    )


@functools.lru_cache(maxsize=64)
def _table(order: tuple[int, ...]) -> Table:
    """The parts that `_permute` names, each in a row of its own."""
    plan = plan_permutation(order, _RUN_BITS)
    columns, rows = plan.within_tile[: plan.run_bits], plan.within_tile[plan.run_bits :]
    parts = [_offsets(places) for places in (plan.source_rows, plan.result_rows, rows, columns)]
    parts += [np.array(plan.source_tiles), np.array(plan.result_tiles)]
    table = np.zeros((6, 1 << _RUN_BITS), np.int64)
    for row, part in zip(table, parts, strict=True):
        row[: len(part)] = part
    return Table.of(table)


def _offsets(places: list[int]) -> np.ndarray:
    """Every index, with its bits moved to `places`."""
    bits = np.arange(1 << len(places))[:, None] >> np.arange(len(places)) & 1
    return (bits << np.array(places, np.int64)).sum(1)


@kernel
def _permute(share: Share, x: Int, out: Int, table: Int, *, dtype: torch.dtype, n: int) -> None:
    tile_bits = min(n, 2 * _RUN_BITS)
    run = 1 << min(n, _RUN_BITS)
    rows, outer_bits, unrolled = (1 << tile_bits) // run, n - tile_bits, min(run, _UNROLLED)
    source_rows, result_rows, tile_rows, tile_columns, source_tiles, result_tiles = (
        Pointer.at(table, torch.int64) + (part << _RUN_BITS) for part in range(6)
    )

    def start(index: Int, places: Pointer) -> Index:
        terms = ((index >> bit & 1) << (places + bit).load_int() for bit in range(outer_bits))
        return sum(terms, index >> outer_bits << n)

    tile = Pointer.at(share.scratch, dtype)
    for index in loop(share.first, share.last):
        source = Pointer.at(x, dtype) + start(index, source_tiles)
        result = Pointer.at(out, dtype) + start(index, result_tiles)
        for row in loop(0, rows):
            (tile + row * run).store((source + (source_rows + row).load_int()).load(run))
        columns = [(tile_columns + column).load_int() for column in range(unrolled)]
        for row in loop(0, rows):
            read, written = (
                tile + (tile_rows + row).load_int(),
                result + (result_rows + row).load_int(),
            )
            for first in loop(0, run, unrolled):
                part = read + (tile_columns + first).load_int()
                for column, offset in enumerate(columns):
                    (written + first + column).copy_value(part + offset)
