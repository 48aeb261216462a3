"""The CPU kernel for one pass of a one-hop convolution."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from powerset_kernels.cpu.butterfly import across_lanes, across_registers, signed
from powerset_kernels.cpu.conv_plan import BLOCK_VECTORS, ConvTile, Group
from powerset_kernels.cpu.conv_responses import Responses
from powerset_kernels.cpu.conv_tile import Positions, Signal
from powerset_kernels.cpu.launch import Share, kernel
from powerset_kernels.cpu.pointer import Pointer
from powerset_kernels.cpu.staging import Index, Int, loop, minimum
from powerset_kernels.cpu.vector import Products, Vector
from powerset_kernels.factors import Shift
from powerset_kernels.numerics import compute_dtype


def scratch_values(tile: ConvTile, in_channels: int, out_channels: int) -> int:
    """Two tiles, and a panel per frequency with a gap of one channel."""
    panel = tile.most_frequencies * BLOCK_VECTORS * tile.lanes
    return (in_channels + out_channels + 1) * (tile.pitch + panel)


@kernel
def conv_pass(
    share: Share,
    x: Int,
    buffer: Int,
    y: Int,
    first_frequency: Int,
    in_channels: Int,
    out_channels: Int,
    position_count: Int,
    n: Int,
    stride_bits: Int,
    slices: Int,
    *,
    tile: ConvTile,
    shift: Shift,
    out_block: int,
    relu: bool,
) -> None:
    """A task is one of the `slices` of the output channels, on one tile."""
    positions = Positions(tile, position_count, n, stride_bits)
    by_lane, bias, by_frequency = Responses.at(buffer, tile.dtype, out_channels, in_channels)
    x_tile = Pointer.at(share.scratch, compute_dtype(tile.dtype))
    source = Signal(Pointer.at(x, tile.dtype), x_tile, positions, in_channels, in_channels)
    y_tile = source.at(in_channels, 0)
    whole = Signal(Pointer.at(y, tile.dtype), y_tile, positions, out_channels, out_channels)

    for task in loop(share.first, share.last):
        index, part = task // slices, task % slices
        first = part * out_channels // slices
        result = whole.only(first, (part + 1) * out_channels // slices)
        mixer = _Mixer(tile, shift, out_block, source, result, whole.at(out_channels, 0))
        source.gather(index)
        if tile.lane_elements is None:
            result.gather(index)
        else:
            mixer.start(by_lane + first * in_channels * tile.lanes, bias + first)
        responses = by_frequency + (first_frequency * out_channels + first) * in_channels
        for group in tile.groups:
            mixer.add(group, responses)
            responses += group.frequencies * out_channels * in_channels
        result.scatter(index, relu)


@dataclass
class _Mixer:
    """Emits transform, channel product and inverse for a block of positions at a time."""

    tile: ConvTile
    shift: Shift
    out_block: int
    source: Signal
    result: Signal
    panels: Pointer

    def start(self, response: Pointer, bias: Pointer) -> None:
        """Sets the output tile to the bias plus the group in the lanes."""
        lanes, elements = self.tile.lanes, range(self.tile.lane_elements or 0)
        for start in loop(0, self.tile.size, BLOCK_VECTORS * lanes):
            self._transform(start, None)
            for out, column, total in self._mix(0, lambda k: (response + k * lanes).load(lanes)):
                total = across_lanes(signed(self.shift.inverse), total, elements)
                self.result.at(out, start + column).store(total + (bias + out).broadcast(lanes))

    def add(self, group: Group, response: Pointer) -> None:
        lanes, matrix_size = self.tile.lanes, self.source.channels * self.result.all_channels
        for start in loop(0, self.tile.size >> group.bits, BLOCK_VECTORS * lanes):
            self._transform(start, group)
            for frequency in loop(0, group.frequencies):
                matrix = response + frequency * matrix_size
                for out, column, total in self._mix(
                    frequency, lambda k, matrix=matrix: (matrix + k).broadcast(lanes)
                ):
                    self._output(frequency, out, column).store(total)
            for out in loop(0, self.result.channels):
                for vector in loop(0, BLOCK_VECTORS * lanes, lanes):
                    self._add_inverse(group, out, start, vector)

    def _transform(self, start: Int, group: Group | None) -> None:
        lanes = self.tile.lanes
        for channel in loop(0, self.source.channels):
            for column in loop(0, BLOCK_VECTORS * lanes, lanes):
                spectrum = self.source.spectrum(channel, start + column, group, self.shift.fourier)
                for frequency, vector in enumerate(spectrum):
                    self._input(frequency, channel, column).store(vector)

    def _mix(
        self, frequency: Index, entry: Callable[..., Vector]
    ) -> Iterator[tuple[Int, int, Vector]]:
        """The channel product, where `entry(out * in_channels + in)` is the response."""
        lanes, in_channels = self.tile.lanes, self.source.channels
        columns = range(0, BLOCK_VECTORS * lanes, lanes)
        for block in loop(0, self.result.channels, self.out_block):
            # The last block overlaps the one before, so that none is partial.
            first = minimum(block, self.result.channels - self.out_block)
            outs = [first + offset for offset in range(self.out_block)]
            products = Products(
                self.out_block, BLOCK_VECTORS, Vector.zeros(self.panels.dtype, lanes)
            )
            for channel in loop(0, in_channels):
                products.add(
                    [entry(out * in_channels + channel) for out in outs],
                    (self._input(frequency, channel, column).load(lanes) for column in columns),
                )
            for out, totals in zip(outs, products.totals(), strict=True):
                for column, total in zip(columns, totals, strict=True):
                    yield out, column, total

    def _add_inverse(self, group: Group, out: Int, start: Int, column: Int) -> None:
        spectrum = [
            self._output(frequency, out, column).load(self.tile.lanes)
            for frequency in range(group.frequencies)
        ]
        spectrum += [spectrum[0].constant(0)] * (2**group.bits - group.frequencies)
        values = across_registers(signed(self.shift.inverse), spectrum)
        rows = self.result.rows(out, start + column, group)
        totals = [row.load(value.lanes) + value for row, value in zip(rows, values, strict=True)]
        for row, total in zip(rows, totals, strict=True):
            row.store(total)

    def _input(self, frequency: Index, channel: Index, column: Index) -> Pointer:
        row = frequency * (self.source.channels + self.result.channels + 1) + channel
        return self.panels + row * (BLOCK_VECTORS * self.tile.lanes) + column

    def _output(self, frequency: Index, channel: Index, column: Index) -> Pointer:
        return self._input(frequency, self.source.channels + channel, column)
