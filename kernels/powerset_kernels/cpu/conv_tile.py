"""Every channel of a convolution's tile, copied to scratch memory and transformed by groups.

Channels of a signal lie a power of two apart, so in place they would all share one cache set.
"""

from collections.abc import Iterator
from typing import NamedTuple

from powerset_kernels.cpu.butterfly import across_lanes, across_registers, signed
from powerset_kernels.cpu.conv_plan import ConvTile, Group
from powerset_kernels.cpu.pointer import Pointer
from powerset_kernels.cpu.staging import Index, Int, insert_zero_bits, loop, minimum
from powerset_kernels.cpu.vector import Vector
from powerset_kernels.factors import Factor


class Positions(NamedTuple):
    """The `total` positions of a batch of signals on `n` elements, cut into tiles."""

    tile: ConvTile
    total: Int
    n: Int
    stride_bits: Int

    def start(self, index: Int) -> Int:
        blocks = 1 << self.stride_bits - self.tile.run_bits
        band = index // blocks << self.stride_bits + self.tile.row_bits
        return band + (index % blocks << self.tile.run_bits)

    def rows(self, index: Int) -> Int:
        """How many rows of a tile lie inside the batch."""
        left = (self.total - 1 - self.start(index) >> self.stride_bits) + 1
        return minimum(left, 1 << self.tile.row_bits)


class Signal(NamedTuple):
    """Some channels of a `(batch, all_channels, 2^n)` tensor, and their scratch for one tile."""

    data: Pointer
    scratch: Pointer
    positions: Positions
    all_channels: Int
    channels: Int

    def only(self, first: Int, last: Int) -> "Signal":
        return self._replace(data=self.data + (first << self.positions.n), channels=last - first)

    @property
    def _width(self) -> int:
        return min(self.positions.tile.lanes, 1 << self.positions.tile.run_bits)

    def gather(self, index: Int) -> None:
        """Copies a tile in, with zeros past the end of the batch."""
        tile = self.positions.tile
        for memory, scratch in self._runs(index):
            scratch.store(memory.load(self._width).to(scratch.dtype))
        for channel in loop(0, self.channels):
            for column in loop(self.positions.rows(index) << tile.run_bits, tile.size, self._width):
                self.at(channel, column).store(Vector.zeros(self.scratch.dtype, self._width))

    def scatter(self, index: Int, relu: bool) -> None:
        for memory, scratch in self._runs(index):
            value = scratch.load(self._width)
            memory.store(value.maximum(value.constant(0)) if relu else value)

    def at(self, channel: Index, column: Index) -> Pointer:
        return self.scratch + channel * self.positions.tile.pitch + column

    def rows(self, channel: Index, column: Index, group: Group) -> list[Pointer]:
        """The places of a group's subsets, at one of the positions that the other bits number."""
        first = self.at(channel, insert_zero_bits(column, group.low_bit, group.bits))
        return [first + (subset << group.low_bit) for subset in range(1 << group.bits)]

    def spectrum(
        self, channel: Index, column: Index, group: Group | None, factor: Factor
    ) -> list[Vector]:
        """A vector for each frequency of `group`, or one vector for the group in the lanes."""
        tile = self.positions.tile
        if group is None:
            vector = self.at(channel, column).load(tile.lanes)
            return [across_lanes(signed(factor), vector, range(tile.lane_elements or 0))]
        vectors = [row.load(tile.lanes) for row in self.rows(channel, column, group)]
        return across_registers(signed(factor), vectors)[: group.frequencies]

    def _runs(self, index: Int) -> Iterator[tuple[Pointer, Pointer]]:
        tile, _, n, stride_bits = self.positions
        start, rows = self.positions.start(index), self.positions.rows(index)
        for channel in loop(0, self.channels):
            for row in loop(0, rows):
                position = start + (row << stride_bits)
                signal = (position >> n) * self.all_channels + channel
                memory = self.data + (signal << n) + (position & (1 << n) - 1)
                for column in loop(0, 1 << tile.run_bits, self._width):
                    yield memory + column, self.at(channel, (row << tile.run_bits) + column)
