"""A matrix product at every position, on the CPU."""

from collections.abc import Iterator
from typing import NamedTuple

import torch

from powerset_kernels.cpu import target
from powerset_kernels.cpu.launch import Share, kernel
from powerset_kernels.cpu.pointer import Pointer
from powerset_kernels.cpu.staging import Index, Int, loop, minimum
from powerset_kernels.cpu.vector import Products, Vector, where
from powerset_kernels.numerics import compute_dtype
from powerset_kernels.plan import ceil_div, ceil_log2

# A task takes a run of positions from blocks of this many rows, columns and terms.
_BLOCK = 32
_ENTRIES = _BLOCK * (_BLOCK + 1)  # of a block in scratch memory
_LINE = target.CACHE_LINE_BYTES


def position_matmul(a: torch.Tensor, b: torch.Tensor, out: torch.Tensor) -> None:
    """`out[m, n, p] = Σ_k a[m, k, p] b[k, n, p]`. Inputs need be contiguous only along `p`.

    Its length is a power of two. The three may differ in dtype. Arithmetic is in the inputs' wider
    compute type.
    """
    (rows, terms, positions), columns = a.shape, b.shape[1]
    wide = compute_dtype(torch.promote_types(a.dtype, b.dtype))
    # A cache line of the narrower input, or less where that would widen to more than two.
    run = min(_LINE // max(min(a.itemsize, b.itemsize), wide.itemsize // 2), positions)
    tasks = positions // run * ceil_div(rows, _BLOCK) * ceil_div(columns, _BLOCK)
    _position_matmul(
        dtypes=(a.dtype, b.dtype, out.dtype),
        wide=wide,
        run=run,
        row_block=min(1 << ceil_log2(rows), target.REGISTERS // 8),
        column_block=min(1 << ceil_log2(columns), 4),
    ).run(
        (tasks, out.numel() * (terms + 8), _ENTRIES * run * (2 * wide.itemsize + 8)),
        (a, b, out),
        rows,
        columns,
        terms,
        positions,
        *a.stride()[:2],
        *b.stride()[:2],
    )


class _Block(NamedTuple):
    """A block of a matrix at `run` positions, and its copy in scratch."""

    memory: Pointer
    strides: tuple[Index, Index]
    shape: tuple[Int, Int]
    scratch: Pointer
    run: int

    @property
    def lanes(self) -> int:
        return min(target.lane_count(self.scratch.dtype), self.run)

    def at(self, row: Index, column: Index, position: Index) -> Pointer:
        return self.scratch + (row * (_BLOCK + 1) + column) * self.run + position

    def entries(self) -> Iterator[tuple[Pointer, Pointer]]:
        for row in loop(0, self.shape[0]):
            for column in loop(0, self.shape[1]):
                place = self.memory + row * self.strides[0] + column * self.strides[1]
                yield place, self.at(row, column, 0)

    def gather(self) -> None:
        for memory, scratch in self.entries():
            scratch.store(memory.load(self.run).to(scratch.dtype))
            for ahead in range(self.run, 2 * self.run, _LINE // memory.dtype.itemsize):
                (memory + ahead).prefetch()

    def vectors(self, first: Int, count: int, term: Int, position: Int) -> Iterator[Vector]:
        """Entries of `count` rows. Past the last row it repeats."""
        rows = (minimum(first + offset, self.shape[0] - 1) for offset in range(count))
        return (self.at(row, term, position).load(self.lanes) for row in rows)


@kernel
def _position_matmul(
    share: Share,
    a: Int,
    b: Int,
    out: Int,
    rows: Int,
    columns: Int,
    terms: Int,
    positions: Int,
    a_row_stride: Int,
    a_term_stride: Int,
    b_term_stride: Int,
    b_column_stride: Int,
    *,
    dtypes: tuple[torch.dtype, ...],
    wide: torch.dtype,
    run: int,
    row_block: int,
    column_block: int,
) -> None:
    block_bytes = _ENTRIES * run * wide.itemsize
    runs, column_blocks = positions // run, ceil_div(columns, _BLOCK)

    def block(
        address: Int,
        strides: tuple[Index, Index],
        corner: tuple[Int, Int],
        shape: tuple[Int, Int],
        slot: int,
    ) -> _Block:
        memory = Pointer.at(address, dtypes[slot]) + corner[0] * strides[0] + corner[1] * strides[1]
        extent = minimum(shape[0] - corner[0], _BLOCK), minimum(shape[1] - corner[1], _BLOCK)
        # Blocks of terms are combined in float64.
        scratch = Pointer.at(
            share.scratch + slot * block_bytes, torch.float64 if slot == 2 else wide
        )
        return _Block(memory + start, strides, extent, scratch, run)

    for task in loop(share.first, share.last):
        start = task % runs * run
        row, column = task // runs // column_blocks * _BLOCK, task // runs % column_blocks * _BLOCK
        sums = block(out, (columns * positions, positions), (row, column), (rows, columns), 2)
        for term in loop(0, terms, _BLOCK):
            left = block(a, (a_row_stride, a_term_stride), (row, term), (rows, terms), 0)
            right = block(b, (b_column_stride, b_term_stride), (column, term), (columns, terms), 1)
            left.gather()
            right.gather()
            for place, total in _products(left, right, sums, row_block, column_block):
                earlier = where(term > 0, place.load(total.lanes), total.constant(0))
                place.store(earlier + total)
        for memory, scratch in sums.entries():
            memory.store(scratch.load(run).to(compute_dtype(memory.dtype)))


def _products(
    left: _Block, right: _Block, sums: _Block, row_block: int, column_block: int
) -> Iterator[tuple[Pointer, Vector]]:
    zeros = Vector.zeros(left.scratch.dtype, left.lanes)
    for row in loop(0, left.shape[0], row_block):
        for column in loop(0, right.shape[0], column_block):
            for position in loop(0, left.run, left.lanes):
                products = Products(row_block, column_block, zeros)
                for term in loop(0, left.shape[1]):
                    products.add(
                        list(left.vectors(row, row_block, term, position)),
                        right.vectors(column, column_block, term, position),
                    )
                for down, totals in enumerate(products.totals()):
                    for across, total in enumerate(totals):
                        yield (
                            sums.at(row + down, column + across, position),
                            total.to(torch.float64),
                        )
