"""The spectra of a convolution's tile: `(frequencies, positions)` for each group and channel."""

from collections.abc import Callable, Iterator
from functools import reduce
from itertools import count, islice
from typing import NamedTuple

from powerset_kernels.cpu.butterfly import across_registers, signed
from powerset_kernels.cpu.conv_plan import ConvTile, Group
from powerset_kernels.cpu.pointer import Pointer
from powerset_kernels.cpu.staging import Index, insert_zero_bits, loop
from powerset_kernels.cpu.vector import Vector, exchange
from powerset_kernels.factors import Factor
from powerset_kernels.plan import ceil_div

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
        return self.tile.size >> len(self.group.bits)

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
    def _lane_bits(self) -> list[int]:
        return [bit for bit in self.group.bits if 1 << bit < self.tile.lanes]

    @property
    def _places(self) -> list[int]:
        """Where the group's bits lie, once those in the lanes have been traded for spare ones."""
        above = self.group.bits[len(self._lane_bits) :]
        spare = (bit for bit in count() if 1 << bit >= self.tile.lanes and bit not in above)
        return [*islice(spare, len(self._lane_bits)), *above]

    @property
    def _first_bits(self) -> int:
        """How many of the group's bits the first sweep takes."""
        bits = len(self.group.bits)
        return max(ceil_div(bits, 2), len(self._lane_bits)) if bits > _SWEEP_BITS else bits

    def _first_sweep(
        self, channel: Index, line: Pointer
    ) -> Iterator[tuple[list[Pointer], list[Pointer]]]:
        """The rows of a block of registers, in the line and in the spectrum."""
        early, late = self._places[: self._first_bits], self._places[self._first_bits :]
        subsets = range(1 << len(early))
        for column in loop(0, self.positions, self.tile.lanes):
            start = line + reduce(insert_zero_bits, sorted(self._places), column)
            for high in loop(0, 1 << len(late)):
                in_line = start + _spread(high, late)
                in_spectrum = self.at(channel, high * len(subsets) * self.positions + column)
                yield (
                    [in_line + _spread(subset, early) for subset in subsets],
                    [in_spectrum + subset * self.positions for subset in subsets],
                )

    def _second_sweep(self, channel: Index, factor: Factor) -> None:
        offsets = range(0, self.tile.size, self.positions << self._first_bits)
        if len(offsets) == 1:
            return
        for column in loop(0, offsets.step, self.tile.lanes):
            rows = [self.at(channel, column) + offset for offset in offsets]
            vectors = [row.load(self.tile.lanes) for row in rows]
            _store(rows, across_registers(signed(factor), vectors))

    def _traded(self, vectors: list[Vector]) -> list[Vector]:
        """Swaps the group's bits in the lanes with the lowest bits of the list index."""
        for rank, bit in enumerate(self._lane_bits):
            for row in (row for row in range(len(vectors)) if not row >> rank & 1):
                partner = row + (1 << rank)
                vectors[row], vectors[partner] = exchange(vectors[row], vectors[partner], bit)
        return vectors


def load_spectra(
    groups: list[Spectra],
    slot: Index,
    factor: Factor,
    line: Pointer,
    gather: Callable[[Pointer], None],
) -> None:
    """Of the channel that `gather` copies. Without hops, that is its own spectrum."""
    if not groups[0].group.bits:
        return gather(groups[0].at(slot, 0))
    gather(line)
    for spectra in groups:
        spectra.transform(slot, factor, line)


def _spread(subset: Index, places: list[int]) -> Index:
    """Moves bit k of `subset` to `places[k]`."""
    return sum((subset >> rank & 1) << place for rank, place in enumerate(places))


def _store(places: list[Pointer], vectors: list[Vector]) -> None:
    for place, vector in zip(places, vectors, strict=True):
        place.store(vector)
