"""The CPU kernel for one pass of a convolution's weight gradient: the gradient of its responses."""

from functools import partial

import torch

from powerset_kernels.cpu import target
from powerset_kernels.cpu.conv_plan import ConvTile
from powerset_kernels.cpu.conv_spectra import Spectra, load_spectra, pitch
from powerset_kernels.cpu.conv_tile import Positions, Signal
from powerset_kernels.cpu.launch import Share, kernel
from powerset_kernels.cpu.pointer import Pointer
from powerset_kernels.cpu.staging import Index, Int, loop, minimum, whole_or_partial
from powerset_kernels.cpu.vector import Products, Vector, sum_lanes
from powerset_kernels.factors import Factor, Shift, transposed
from powerset_kernels.numerics import compute_dtype
from powerset_kernels.plan import ceil_div

# Vectors that are added up in the compute type before the sum moves on to float64.
_SUM_VECTORS = 32


def scratch_values(tile: ConvTile, padded_channels: int) -> int:
    """A line, and the spectra."""
    return (1 + len(tile.groups) * padded_channels) * pitch(tile)


@kernel
def weight_gradient_pass(
    share: Share,
    gradient: Int,
    x: Int,
    sums: Int,
    first_frequency: Int,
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

    Those are `(frequencies, out, in)`, padded to blocks. A task is one of the `slices` of a part's
    output channels. `stored` is the dtype of both inputs.
    """
    positions = Positions(tile, position_count, n, stride_bits)
    source = Signal(Pointer.at(x, stored), positions, in_channels)
    upstream = Signal(Pointer.at(gradient, stored), positions, out_channels)
    ins, blocks = ceil_div(in_channels, in_block) * in_block, ceil_div(out_channels, out_block)
    matrix_size = ins * blocks * out_block
    line = Pointer.at(share.scratch, compute_dtype(tile.dtype))
    inputs = Spectra.of_groups(tile, line + pitch(tile), ins + blocks * out_block)
    outputs = [spectra._replace(memory=spectra.at(ins, 0)) for spectra in inputs]

    for task in loop(share.first, share.last):
        part = task // slices
        first, last = ((task % slices + end) * blocks // slices * out_block for end in (0, 1))
        own_sums = Pointer.at(sums, torch.float64) + part * part_size + first * ins
        own_sums += first_frequency * matrix_size
        # Each thread clears what it adds to, which then stays in its cache.
        for frequency in loop(0, sum(group.frequencies for group in tile.groups)):
            _clear(own_sums + frequency * matrix_size, (last - first) * ins)
        for index in loop(part * tiles // parts, (part + 1) * tiles // parts):
            _fill(inputs, source, index, (0, ins), shift.fourier, line)
            _fill(outputs, upstream, index, (first, last), transposed(shift.inverse), line)
            matrices = own_sums
            for left, right in zip(outputs, inputs, strict=True):
                length = min(left.positions, _SUM_VECTORS * tile.lanes)
                for start in loop(0, left.group.frequencies * left.positions, length):
                    matrix = matrices + start // left.positions * matrix_size
                    for row in loop(0, last - first, out_block):
                        rows = [left.at(row + offset, start) for offset in range(out_block)]
                        for low in loop(0, ins, in_block):
                            columns = [right.at(low + offset, start) for offset in range(in_block)]
                            for offset, totals in enumerate(_products(rows, columns, length)):
                                entries = matrix + (row + offset) * ins + low
                                entries.accumulate(sum_lanes(totals).to(torch.float64))
                                (entries + matrix_size).prefetch()
                matrices += left.group.frequencies * matrix_size


def _fill(
    groups: list[Spectra],
    signal: Signal,
    index: Int,
    channels: tuple[Index, Int],
    factor: Factor,
    line: Pointer,
) -> None:
    for channel in loop(*channels):
        # Padding repeats the last channel: stale scratch could hold slow subnormal numbers.
        gather = partial(signal.gather, index, minimum(channel, signal.channels - 1))
        load_spectra(groups, channel - channels[0], factor, line, gather)


def _clear(sums: Pointer, count: Int) -> None:
    zeros = Vector.zeros(torch.float64, target.lane_count(torch.float64))
    for index in loop(0, count, zeros.lanes):
        for left in whole_or_partial(count - index, zeros.lanes):
            (sums + index).store(zeros, left)


def _products(left: list[Pointer], right: list[Pointer], length: int) -> list[list[Vector]]:
    """The inner product of each `left` with each `right`, before the sum over the lanes."""
    lanes = target.lane_count(left[0].dtype)
    products = Products(len(left), len(right), Vector.zeros(left[0].dtype, lanes))
    for column in loop(0, length, lanes):
        products.add(
            [(row + column).load(lanes) for row in left],
            ((row + column).load(lanes) for row in right),
        )
    return products.totals()
