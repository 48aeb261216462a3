"""The spectra of a convolution's tile: `(frequencies, positions)` for each group and channel."""

from collections.abc import Iterator
from typing import NamedTuple

from powerset_kernels.cpu.butterfly import across_registers, signed
from powerset_kernels.cpu.conv_plan import ConvTile, Group
from powerset_kernels.cpu.pointer import Pointer
from powerset_kernels.cpu.staging import Index, insert_zero_bits, loop
from powerset_kernels.cpu.vector import Vector, exchange
from powerset_kernels.factors import Factor

# A larger group takes a second sweep through its spectrum.
_SWEEP_BITS = 4


def pitch(tile: ConvTile) -> int:
    """The distance between channels. The gap of one block staggers their cache sets."""
    return tile.size + tile.block


class Spectra(NamedTuple):
    """Those of one group, for all channels."""

    tile: ConvTile
    group: Group
    memory: Pointer

    @classmethod
    def of_groups(cls, tile: ConvTile, memory: Pointer, channels: Index) -> list["Spectra"]:
        return [
            cls(tile, group, memory + index * channels * pitch(tile))
            for index, group in enumerate(tile.groups)
        ]

    @property
    def positions(self) -> int:
        """Of each frequency."""
        return self.tile.size >> self.group.bits

    def at(self, channel: Index, column: Index) -> Pointer:
        return self.memory + channel * pitch(self.tile) + column

    def transform(self, channel: Index, factor: Factor, line: Pointer) -> None:
        for inputs, outputs in self._first_sweep(channel, line):
            vectors = self._traded([row.load(self.tile.lanes) for row in inputs])
            _store(outputs, across_registers(signed(factor), vectors))
        self._second_sweep(channel, factor)

    def add_inverse(
        self, channel: Index, factor: Factor, line: Pointer, start: Vector | None
    ) -> None:
        """Adds the signal to `line`, or to `start` in its place. It overwrites the spectrum."""
        lanes = self.tile.lanes
        for column in loop(self.group.frequencies * self.positions, self.tile.size, lanes):
            self.at(channel, column).store(Vector.zeros(line.dtype, lanes))
        self._second_sweep(channel, factor)
        for outputs, inputs in self._first_sweep(channel, line):
            vectors = across_registers(signed(factor), [row.load(lanes) for row in inputs])
            pairs = zip(outputs, self._traded(vectors), strict=True)
            _store(outputs, [(start or row.load(lanes)) + vector for row, vector in pairs])

    @property
    def _second_bits(self) -> int:
        """The group's lowest bits, which the first sweep leaves."""
        _, bits, lane_bits, _ = self.group
        return min(bits // 2, bits - len(lane_bits)) if bits > _SWEEP_BITS else 0

    def _first_sweep(
        self, channel: Index, line: Pointer
    ) -> Iterator[tuple[list[Pointer], list[Pointer]]]:
        """The places of a block of registers, in the line and in the spectrum."""
        low_bit, bits, *_ = self.group
        subsets = range(0, 1 << bits, 1 << self._second_bits)
        for column in loop(0, self.positions, self.tile.lanes):
            for low in loop(0, subsets.step):
                in_line = line + insert_zero_bits(column, low_bit, bits) + (low << low_bit)
                in_spectrum = self.at(channel, low * self.positions + column)
                yield (
                    [in_line + (subset << low_bit) for subset in subsets],
                    [in_spectrum + subset * self.positions for subset in subsets],
                )

    def _second_sweep(self, channel: Index, factor: Factor) -> None:
        if not self._second_bits:
            return
        rows = range(0, self.positions << self._second_bits, self.positions)
        for start in loop(0, self.tile.size, rows.stop):
            for column in loop(0, self.positions, self.tile.lanes):
                places = [self.at(channel, start + column) + row for row in rows]
                vectors = [place.load(self.tile.lanes) for place in places]
                _store(places, across_registers(signed(factor), vectors))

    def _traded(self, vectors: list[Vector]) -> list[Vector]:
        """Swaps the group's bits in the lanes with the highest bits of the list index."""
        for rank, bit in enumerate(reversed(self.group.lane_bits), 1):
            step = len(vectors) >> rank
            for row in (row for row in range(len(vectors)) if not row & step):
                vectors[row], vectors[row + step] = exchange(vectors[row], vectors[row + step], bit)
        return vectors


def _store(places: list[Pointer], vectors: list[Vector]) -> None:
    for place, vector in zip(places, vectors, strict=True):
        place.store(vector)
