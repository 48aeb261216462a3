"""A matrix product at every position, on the CPU.

A matrix's entries lie a power of two apart, where memory is slow and caches hold few of them. So
blocks are copied to scratch memory, in runs of as many positions as about fill a level-2 cache.
"""

from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch

from powerset_kernels.cpu import target
from powerset_kernels.cpu.launch import OPERATIONS_PER_MOVE, Share, kernel
from powerset_kernels.cpu.pointer import Pointer
from powerset_kernels.cpu.staging import Index, Int, loop, minimum, when
from powerset_kernels.cpu.vector import Products, Vector, where
from powerset_kernels.numerics import compute_dtype
from powerset_kernels.plan import ceil_div, ceil_log2

# The most rows, columns and terms of a block. Blocks of terms are combined in float64.
_BLOCK = 32
# With one block of terms, the right block stays in scratch, and this many rows pass it at a time.
_PASSING_ROWS = 4
_SCRATCH_BYTES = 1280 << 10
_LONGEST_RUN = 1024


def position_matmul(a: torch.Tensor, b: torch.Tensor, out: torch.Tensor) -> None:
    """`out[m, n, p] = Σ_k a[m, k, p] b[k, n, p]`. Inputs need be contiguous only along `p`.

    Its length is a power of two. The three may differ in dtype. Arithmetic is in the inputs' wider
    compute type.
    """
    b = b.transpose(0, 1)
    if a.shape[0] < b.shape[0]:  # the smaller one stays in scratch
        a, b, out = b, a, out.transpose(0, 1)
    (rows, terms, positions), columns = a.shape, b.shape[0]
    wide, is_short = compute_dtype(torch.promote_types(a.dtype, b.dtype)), terms <= _BLOCK
    lanes = min(target.lane_count(wide), positions)
    rooms = _rooms(min(columns, _BLOCK), min(terms, _BLOCK), is_short)
    left, right, sums = (_plane(*room) for room in rooms)
    position_bytes = (left + right) * wide.itemsize + (0 if is_short else 8 * sums)
    run = 1 << (_SCRATCH_BYTES // position_bytes).bit_length() - 1
    run = min(max(run, lanes), positions, _LONGEST_RUN)
    tasks = positions // run * ceil_div(rows, rooms[0][0]) * ceil_div(columns, _BLOCK)
    moved = a.numel() + b.numel() + out.numel()
    _position_matmul(
        dtypes=(a.dtype, b.dtype, out.dtype),
        wide=wide,
        lanes=lanes,
        is_short=is_short,
        row_block=min(1 << ceil_log2(rows), target.REGISTERS // 8),
        column_block=min(1 << ceil_log2(columns), 4),
    ).run(
        (tasks, out.numel() * terms + moved * OPERATIONS_PER_MOVE // 4, run * position_bytes),
        (a, b, out),
        rows,
        columns,
        terms,
        run,
        *a.stride()[:2],
        *b.stride()[:2],
        *out.stride()[:2],
    )


def _rooms[Number: Any](columns: Number, terms: Number, is_short: bool) -> list[tuple[Any, Any]]:
    """The shapes in scratch of the left block, the right one and their sums."""
    return [(_PASSING_ROWS if is_short else _BLOCK, terms), (columns, terms), (_BLOCK, _BLOCK)]


def _plane[Number: Any](rows: Number, columns: Number) -> Number:
    """The vectors of scratch for one vector of positions. The gaps stagger the cache sets."""
    return rows * (columns + 1) + 1


class _Block(NamedTuple):
    """A block of a matrix at `run` positions, and its copy in scratch, which has `room` entries."""

    memory: Pointer
    strides: tuple[Int, Int]
    shape: tuple[Int, Int]
    scratch: Pointer
    room: tuple[Any, Any]
    run: Int
    lanes: int

    def in_memory(self, row: Index, column: Index, position: Int) -> Pointer:
        return self.memory + row * self.strides[0] + column * self.strides[1] + position

    def nearest(self, row: Int, column: Int, position: Int) -> Pointer:
        """In memory. The products past the last row and column repeat those."""
        row, column = minimum(row, self.shape[0] - 1), minimum(column, self.shape[1] - 1)
        return self.in_memory(row, column, position)

    def at(self, row: Index, column: Index, position: Int) -> Pointer:
        entry = row * (self.room[1] + 1) + column
        return self.scratch + position * _plane(*self.room) + entry * self.lanes

    def places(self) -> Iterator[tuple[Pointer, Pointer]]:
        for row in loop(0, self.shape[0]):
            for column in loop(0, self.shape[1]):
                for position in loop(0, self.run, self.lanes):
                    yield self.in_memory(row, column, position), self.at(row, column, position)

    def gather(self) -> None:
        for memory, scratch in self.places():
            scratch.store(memory.load(self.lanes).to(scratch.dtype))

    def rows_from(self, first: Int, count: int) -> list[Int]:
        """Past the last row, that one repeats."""
        return [minimum(first + offset, self.shape[0] - 1) for offset in range(count)]


@kernel
def _position_matmul(
    share: Share,
    a: Int,
    b: Int,
    out: Int,
    rows: Int,
    columns: Int,
    terms: Int,
    run: Int,
    a_row_stride: Int,
    a_term_stride: Int,
    b_column_stride: Int,
    b_term_stride: Int,
    out_row_stride: Int,
    out_column_stride: Int,
    *,
    dtypes: tuple[torch.dtype, ...],
    wide: torch.dtype,
    lanes: int,
    is_short: bool,
    row_block: int,
    column_block: int,
) -> None:
    """`is_short` says that the terms are one block."""
    rooms = _rooms(minimum(columns, _BLOCK), minimum(terms, _BLOCK), is_short)
    row_step = rooms[0][0]
    row_blocks, column_blocks = ceil_div(rows, row_step), ceil_div(columns, _BLOCK)

    def block(
        address: Int,
        strides: tuple[Int, Int],
        corner: tuple[Int, Int],
        shape: tuple[Int, Int],
        slot: int,
    ) -> _Block:
        memory = Pointer.at(address, dtypes[slot]) + corner[0] * strides[0] + corner[1] * strides[1]
        room = rooms[slot]
        extent = minimum(shape[0] - corner[0], room[0]), minimum(shape[1] - corner[1], room[1])
        before = sum(_plane(*other) for other in rooms[:slot]) * run * wide.itemsize
        scratch = Pointer.at(share.scratch + before, torch.float64 if slot == 2 else wide)
        return _Block(memory + start, strides, extent, scratch, room, run, lanes)

    def store(place: Pointer, total: Vector) -> None:
        place.store(total.to(compute_dtype(place.dtype)))

    for task in loop(share.first, share.last):
        row, column = task % row_blocks * row_step, task // row_blocks % column_blocks * _BLOCK
        start = task // row_blocks // column_blocks * run
        sums = block(out, (out_row_stride, out_column_stride), (row, column), (rows, columns), 2)
        for term in loop(0, terms, _BLOCK):
            left = block(a, (a_row_stride, a_term_stride), (row, term), (rows, terms), 0)
            right = block(b, (b_column_stride, b_term_stride), (column, term), (columns, terms), 1)
            left.gather()
            is_new = minimum(row, task - share.first).equals(0)  # a first row, or a first task
            with when(is_new) if is_short else nullcontext():
                right.gather()
            for place, total in _products(left, right, row_block, column_block):
                if is_short:
                    store(sums.nearest(*place), total)
                else:
                    part = total.to(torch.float64)
                    earlier = where(term > 0, sums.at(*place).load(lanes), part.constant(0))
                    sums.at(*place).store(earlier + part)
        if not is_short:
            for memory, scratch in sums.places():
                store(memory, scratch.load(lanes))


def _products(
    left: _Block, right: _Block, row_block: int, column_block: int
) -> Iterator[tuple[tuple[Int, Int, Int], Vector]]:
    zeros = Vector.zeros(left.scratch.dtype, left.lanes)
    for row in loop(0, left.shape[0], row_block):
        for column in loop(0, right.shape[0], column_block):
            rows, columns = left.rows_from(row, row_block), right.rows_from(column, column_block)
            for position in loop(0, left.run, left.lanes):
                products = Products(row_block, column_block, zeros)
                for term in loop(0, left.shape[1]):
                    products.add(
                        [left.at(each, term, position).load(left.lanes) for each in rows],
                        (right.at(each, term, position).load(left.lanes) for each in columns),
                    )
                for down, totals in enumerate(products.totals()):
                    for across, total in enumerate(totals):
                        yield (row + down, column + across, position), total
