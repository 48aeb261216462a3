"""A convolution's tiles in memory. A channel of a tile is copied to a line of scratch memory."""

from collections.abc import Iterator
from typing import NamedTuple

from powerset_kernels.cpu.conv_plan import ConvTile
from powerset_kernels.cpu.pointer import Pointer
from powerset_kernels.cpu.staging import Int, loop, minimum
from powerset_kernels.cpu.vector import Vector


class Positions(NamedTuple):
    """The `total` positions of a batch of signals on `n` elements, cut into tiles."""

    tile: ConvTile
    total: Int
    n: Int
    stride_bits: Int

    def start(self, index: Int) -> Int:
        blocks = self.stride_bits - self.tile.run_bits
        band = index >> blocks << self.stride_bits + self.tile.row_bits
        return band + ((index & (1 << blocks) - 1) << self.tile.run_bits)

    def rows(self, index: Int) -> Int:
        """How many rows of a tile lie inside the batch."""
        left = (self.total - 1 - self.start(index) >> self.stride_bits) + 1
        return minimum(left, 1 << self.tile.row_bits)


class Signal(NamedTuple):
    """A `(batch, channels, 2^n)` tensor."""

    data: Pointer
    positions: Positions
    channels: Int

    def gather(self, index: Int, channel: Int, line: Pointer) -> None:
        """Copies one channel of a tile, with zeros past the end of the batch."""
        tile = self.positions.tile
        for memory, column in self._runs(index, channel):
            (line + column).store(memory.load(self._width).to(line.dtype))
        for column in loop(self.positions.rows(index) << tile.run_bits, tile.size, self._width):
            (line + column).store(Vector.zeros(line.dtype, self._width))

    def scatter(self, index: Int, channel: Int, line: Pointer, relu: bool) -> None:
        for memory, column in self._runs(index, channel):
            value = (line + column).load(self._width)
            memory.store(value.maximum(value.constant(0)) if relu else value)

    def prefetch(self, index: Int, channel: Int, column: Int) -> None:
        """The block of positions from `column` of a tile on."""
        tile = self.positions.tile
        row, rest = column >> tile.run_bits, column & (1 << tile.run_bits) - 1
        (self._row(index, channel, row) + rest).prefetch(tile.block)

    @property
    def _width(self) -> int:
        return min(self.positions.tile.lanes, 1 << self.positions.tile.run_bits)

    def _runs(self, index: Int, channel: Int) -> Iterator[tuple[Pointer, Int]]:
        tile = self.positions.tile
        for row in loop(0, self.positions.rows(index)):
            memory = self._row(index, channel, row)
            for column in loop(0, 1 << tile.run_bits, self._width):
                yield memory + column, (row << tile.run_bits) + column

    def _row(self, index: Int, channel: Int, row: Int) -> Pointer:
        _, _, n, stride_bits = self.positions
        position = self.positions.start(index) + (row << stride_bits)
        signal = (position >> n) * self.channels + channel
        return self.data + (signal << n) + (position & (1 << n) - 1)
