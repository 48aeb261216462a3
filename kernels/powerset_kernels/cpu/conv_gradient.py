"""The CPU kernel for one pass of a convolution's weight gradient: the gradient of its responses."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch

from powerset_kernels.cpu import target
from powerset_kernels.cpu.conv_plan import ConvTile, Group
from powerset_kernels.cpu.conv_tile import Positions, Signal
from powerset_kernels.cpu.launch import Share, kernel
from powerset_kernels.cpu.pointer import Pointer
from powerset_kernels.cpu.staging import Index, Int, loop, minimum
from powerset_kernels.cpu.vector import Products, Vector, sum_lanes
from powerset_kernels.factors import Factor, Shift, transposed
from powerset_kernels.numerics import compute_dtype
from powerset_kernels.plan import ceil_div

# Vectors that are added up in the compute type before the sum moves on to float64.
_SUM_VECTORS = 32


def scratch_values(tile: ConvTile, padded_channels: int) -> int:
    return padded_channels * (tile.pitch + tile.most_frequencies * _panel_pitch(tile))


def _panel_pitch(tile: ConvTile) -> int:
    return (_SUM_VECTORS + 2) * tile.lanes


@kernel
def weight_gradient_pass(
    share: Share,
    gradient: Int,
    x: Int,
    sums: Int,
    first_row: Int,
    part_size: Int,
    in_channels: Int,
    out_channels: Int,
    position_count: Int,
    n: Int,
    stride_bits: Int,
    tiles: Int,
    parts: Int,
    slices: Int,
    *,
    tile: ConvTile,
    stored: torch.dtype,
    shift: Shift,
    out_block: int,
    in_block: int,
) -> None:
    """Each part adds a fixed range of tiles to its own float64 sums, `part_size` after the last's.

    Those are `(out, in, lanes)` and then `(frequencies, out, in)`, padded to blocks. A task is one
    of the `slices` of a part's output channels. `stored` is the dtype of both inputs.
    """
    positions = Positions(tile, position_count, n, stride_bits)
    x_tile = Pointer.at(share.scratch, compute_dtype(tile.dtype))
    source = Signal(Pointer.at(x, stored), x_tile, positions, in_channels, in_channels)
    y_tile = source.at(in_channels, 0)
    whole = Signal(Pointer.at(gradient, stored), y_tile, positions, out_channels, out_channels)
    inputs = _Panel(source, shift.fourier, in_block, whole.at(out_channels, 0))
    blocks = ceil_div(out_channels, out_block)
    matrix_size = inputs.padded_channels * blocks * out_block

    for task in loop(share.first, share.last):
        part = task // slices
        first, last = ((task % slices + end) * blocks // slices * out_block for end in (0, 1))
        upstream = whole.only(first, minimum(last, out_channels))
        memory = inputs.at(0, inputs.padded_channels, 0)
        outputs = _Panel(upstream, transposed(shift.inverse), out_block, memory)
        own_sums = Pointer.at(sums, torch.float64) + part * part_size
        by_lane = own_sums + first * inputs.padded_channels * tile.lanes
        matrices_start = own_sums + first_row * matrix_size + first * inputs.padded_channels
        # Each thread clears what it adds to, which then stays in its cache.
        entries = (last - first) * inputs.padded_channels
        if tile.lane_elements is not None:
            _clear(by_lane, entries * tile.lanes)
        for frequency in loop(0, sum(group.frequencies for group in tile.groups)):
            _clear(matrices_start + frequency * matrix_size, entries)
        for index in loop(part * tiles // parts, (part + 1) * tiles // parts):
            source.gather(index)
            upstream.gather(index)
            if tile.lane_elements is not None:
                for _, entry, totals in _correlate(outputs, inputs, None):
                    for offset, total in enumerate(totals):
                        (by_lane + (entry + offset) * tile.lanes).accumulate(
                            total.to(torch.float64)
                        )
            matrices = matrices_start
            for group in tile.groups:
                for frequency, entry, totals in _correlate(outputs, inputs, group):
                    row = matrices + frequency * matrix_size + entry
                    row.accumulate(sum_lanes(totals).to(torch.float64))
                matrices += group.frequencies * matrix_size


def _clear(sums: Pointer, count: Int) -> None:
    zeros = Vector.zeros(torch.float64, target.lane_count(torch.float64))
    for index in loop(0, count, zeros.lanes):
        (sums + index).store(zeros, count - index)


@dataclass
class _Panel:
    """The spectrum of some of a tile's positions, as `(channels, frequencies, positions)`."""

    signal: Signal
    factor: Factor
    block: int
    memory: Pointer

    @property
    def padded_channels(self) -> Int:
        return ceil_div(self.signal.channels, self.block) * self.block

    def at(self, frequency: Index, channel: Index, column: Index) -> Pointer:
        tile = self.signal.positions.tile
        row = channel * tile.most_frequencies + frequency
        return self.memory + row * _panel_pitch(tile) + column

    def fill(
        self, channels: Iterator[Int], first: Index, columns: range, start: Int, group: Group | None
    ) -> None:
        for channel in channels:
            # Padding repeats the last channel: stale scratch could hold slow subnormal numbers.
            source = minimum(first + channel, self.signal.channels - 1)
            for column in loop(0, columns.stop, columns.step):
                spectrum = self.signal.spectrum(source, start + column, group, self.factor)
                for frequency, vector in enumerate(spectrum):
                    self.at(frequency, channel, column).store(vector)

    def load(self, frequency: Int, first: Index, column: Int) -> Iterator[Vector]:
        lanes = self.signal.positions.tile.lanes
        return (self.at(frequency, first + k, column).load(lanes) for k in range(self.block))


def _correlate(
    outputs: _Panel, inputs: _Panel, group: Group | None
) -> Iterator[tuple[Int, Int, list[Vector]]]:
    """Per-lane sums of products for a frequency and the matrix entries from `out * in + in` on."""
    tile = inputs.signal.positions.tile
    count = tile.size >> (group.bits if group else 0)
    columns = range(0, min(count, _SUM_VECTORS * tile.lanes), tile.lanes)
    zeros = Vector.zeros(inputs.memory.dtype, tile.lanes)
    for start in loop(0, count, columns.stop):
        inputs.fill(loop(0, inputs.padded_channels), 0, columns, start, group)
        for out in loop(0, outputs.padded_channels, outputs.block):
            outputs.fill(loop(0, outputs.block), out, columns, start, group)
            for frequency in loop(0, group.frequencies if group else 1):
                for first in loop(0, inputs.padded_channels, inputs.block):
                    products = Products(outputs.block, inputs.block, zeros)
                    for column in loop(0, columns.stop, columns.step):
                        left = list(outputs.load(frequency, 0, column))
                        products.add(left, inputs.load(frequency, first, column))
                    for offset, totals in enumerate(products.totals()):
                        yield frequency, (out + offset) * inputs.padded_channels + first, totals
