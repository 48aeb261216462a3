"""The CPU kernel for one pass of a transform."""

from dataclasses import dataclass
from itertools import accumulate, pairwise, product
from typing import Any, NamedTuple

import torch

from powerset_kernels.cpu import butterfly as butterflies
from powerset_kernels.cpu import target
from powerset_kernels.cpu.launch import Share, kernel
from powerset_kernels.cpu.pointer import Pointer
from powerset_kernels.cpu.staging import Index, Int, as_int, loop, minimum, when, whole_or_partial
from powerset_kernels.cpu.vector import Accumulator, Vector
from powerset_kernels.factors import Factor, Fold
from powerset_kernels.numerics import compute_dtype
from powerset_kernels.plan import Pass, ceil_div, ceil_log2, split_evenly

# Rows a power of two apart share one cache set, and a level-1 cache has as few as 8 ways.
_REGISTER_BITS = 3
_PREFETCH_BYTES = 4096
# On AMD Zen, rows this far apart evict each other from that cache, so each line gets one visit.
ALIASING_BYTES = 1 << 28


class Tile(NamedTuple):
    """The compile-time geometry of a tile. Its values are numbered row by row."""

    dtype: torch.dtype
    bits: int
    column_bits: int
    contiguous: bool
    lanes: int
    ragged: bool  # whether the data can end inside a tile

    @classmethod
    def of(cls, pass_: Pass, dtype: torch.dtype) -> "Tile":
        lanes, columns = target.lane_count(dtype), 1 << pass_.column_bits
        if pass_.contiguous:
            ragged = pass_.span < lanes
        else:
            if pass_.span * dtype.itemsize > ALIASING_BYTES:
                lanes = target.CACHE_LINE_BYTES // dtype.itemsize
            lanes, ragged = min(lanes, columns), pass_.stride % columns != 0
        return cls(dtype, pass_.bits, pass_.column_bits, pass_.contiguous, lanes, ragged)

    @property
    def lane_bits(self) -> int:
        return ceil_log2(self.lanes)

    @property
    def size_bits(self) -> int:
        """Signals shorter than a vector share one."""
        return max(self.column_bits + self.bits, self.lane_bits)

    @property
    def in_scratch(self) -> bool:
        """A contiguous tile holds its own intermediate values, unless that would round them."""
        return not self.contiguous or compute_dtype(self.dtype) != self.dtype

    @property
    def sweeps(self) -> list[tuple[int, int]]:
        """The ranges of index bits that registers hold in turn. The first does the lanes too."""
        bottom = max(self.column_bits, self.lane_bits)
        widths = split_evenly(self.size_bits - bottom, _REGISTER_BITS) or [0]
        return list(pairwise(accumulate(widths, initial=bottom)))

    @property
    def scratch_bytes(self) -> int:
        return self.in_scratch * _padded(1 << self.size_bits) * compute_dtype(self.dtype).itemsize

    @property
    def lead(self) -> int:
        """By how many values the first sweep can outrun a steady pace through the tile."""
        return sum(1 << high for _, high in self.sweeps[1:]) // len(self.sweeps)

    def number_in(self, pass_: Pass, size: int) -> int:
        if self.contiguous:
            return ceil_div(size, 1 << self.size_bits)
        return size // pass_.span * pass_.column_blocks


def _padded(index: Index) -> Any:
    """An index into scratch memory, with gaps that spread distant rows over the cache sets."""
    return index + ((index >> 10) + (index >> 13)) * 16


def _fetch_ahead(origin: Pointer, offsets: range) -> None:
    line, ahead = (
        size // origin.dtype.itemsize for size in (target.CACHE_LINE_BYTES, _PREFETCH_BYTES)
    )
    for first in sorted({offset - offset % line for offset in offsets}):
        (origin + (first + ahead)).prefetch()


@kernel
def transform_pass(
    share: Share,
    source: Int,
    destination: Int,
    factors: Int,
    element_stride: Int,
    row_stride: Int,
    column_stride: Int,
    offset: Int,
    size: Int,
    stride: Int,
    low_bit: Int,
    elements: Int,
    scale: Vector,
    *,
    tile: Tile,
    stored: torch.dtype,
    factor: Factor | Fold | str,
    selective: bool,
    scaled: bool,
) -> None:
    """`factor` is a constant matrix, a fold, or "real" or "complex" for the table at `factors`.

    `stored` is the dtype of `source`.
    """
    wide, columns = compute_dtype(tile.dtype), 1 << tile.column_bits
    if isinstance(factor, str):
        parts = 2 if factor == "complex" else 1
        entries = [
            Pointer.at(factors, wide)
            + ((low_bit + bit) * element_stride + row * row_stride + column * column_stride) * parts
            + part
            for bit, row, column, part in product(*map(range, (tile.bits, 2, 2, parts)))
        ]
        butterfly = butterflies.weighted(entries, tile.lanes, factor == "complex")
    elif isinstance(factor, Fold) and factor.has_levels:
        butterfly = butterflies.carrying(factor)
    elif isinstance(factor, Fold):
        butterfly = butterflies.reducing(factor, tile.dtype.is_signed)
    else:
        butterfly = butterflies.signed(factor)
    if selective:
        butterfly = butterflies.only_for(elements >> low_bit, butterfly)

    for index in loop(share.first, share.last):
        if tile.contiguous:
            start = index << tile.size_bits
            width = size - start
        else:
            blocks = ceil_div(stride, columns)
            column = index % blocks << tile.column_bits
            start = (index // blocks * stride << tile.bits) + column
            width = stride - column
        sweeper = _Sweeper(
            tile,
            butterfly,
            Pointer.at(source, stored) + offset + start,
            Pointer.at(destination, tile.dtype) + offset + start,
            Pointer.at(share.scratch, wide),
            stride,
            width,
            scale.to(wide).shuffle([0] * tile.lanes) if scaled else None,
            Accumulator(as_int(tile.lead)),
            (share.last << tile.size_bits) - start,
        )
        sweeper.sweep(len(tile.sweeps) - 1, 0)


def transform_signal(
    tile: Tile, butterfly: butterflies.Butterfly, source: Pointer, destination: Pointer
) -> None:
    """For a whole contiguous tile in a compute type, which needs no scratch memory."""
    size, fetched = as_int(1 << tile.size_bits), Accumulator(as_int(tile.lead))
    sweeper = _Sweeper(
        tile, butterfly, source, destination, destination, as_int(1), size, None, fetched, size
    )
    sweeper.sweep(len(tile.sweeps) - 1, 0)


@dataclass
class _Sweeper:
    """Emits the code for one tile, of which `width` columns exist."""

    tile: Tile
    butterfly: butterflies.Butterfly
    source: Pointer
    destination: Pointer
    scratch: Pointer
    stride: Int
    width: Int
    scale: Vector | None
    fetched: Accumulator[Int]  # how far `_fetch_steadily` has come
    end: Int  # of the thread's contiguous tiles

    def sweep(self, level: int, start: Index) -> None:
        """Depth first, so that each part is still in cache when the next level needs it."""
        tile = self.tile
        low, high = tile.sweeps[level]
        if level:
            for part in loop(0, 1 << high, 1 << low):
                self.sweep(level - 1, start + part)
        for offset in loop(0, 1 << low, tile.lanes):
            if not tile.ragged:
                self._block(level, start + offset, None)
                continue
            left = self.width - (offset & (1 << tile.column_bits) - 1)
            with when(left > 0):
                for count in whole_or_partial(left, tile.lanes):
                    self._block(level, start + offset, count)

    def _block(self, level: int, index: Int, count: Int | None) -> None:
        tile = self.tile
        low, high = tile.sweeps[level]
        rows = range(0, 1 << high, 1 << low)
        outputs = [self._in_memory(self.destination, index, row) for row in rows]
        work = outputs
        if tile.in_scratch:
            work = [self.scratch + _padded(index) + _padded(row) for row in rows]

        if level:
            vectors = [row.load(tile.lanes) for row in work]
        else:
            inputs = [self._in_memory(self.source, index, row) for row in rows]
            vectors = [self._across_lanes(row.load(tile.lanes, count)) for row in inputs]
            if tile.contiguous:
                _fetch_ahead(inputs[0], rows)
        if tile.contiguous and len(tile.sweeps) > 2:
            self._fetch_steadily(len(rows) * tile.lanes)
        vectors = butterflies.across_registers(self.butterfly, vectors, low - tile.column_bits)
        is_last = high == tile.size_bits
        for row, vector in zip(outputs if is_last else work, vectors, strict=True):
            row.store(vector, count if is_last else None)

    def _fetch_steadily(self, swept: int) -> None:
        """Only the first sweep reads memory. This keeps it busy during the others too."""
        count = ceil_div(swept, len(self.tile.sweeps))
        _fetch_ahead(self.source + minimum(self.fetched.value, self.end), range(count))
        self.fetched.value += count

    def _across_lanes(self, vector: Vector) -> Vector:
        tile = self.tile
        if self.source.dtype != tile.dtype:
            vector = vector.to(tile.dtype)
        if self.scale:
            vector = vector * self.scale
        bits = range(tile.column_bits, min(tile.lane_bits, tile.column_bits + tile.bits))
        return butterflies.across_lanes(self.butterfly, vector, bits)

    def _in_memory(self, origin: Pointer, index: Int, row: int) -> Pointer:
        if self.tile.contiguous:
            return origin + index + row
        bits = self.tile.column_bits
        column = index & (1 << bits) - 1
        return origin + (index >> bits) * self.stride + column + (row >> bits) * self.stride
