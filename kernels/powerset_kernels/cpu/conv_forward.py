"""The CPU kernel for one pass of a convolution."""

from collections.abc import Iterator
from functools import partial
from itertools import chain

import torch

from powerset_kernels.cpu.conv_plan import BLOCK_VECTORS, ConvTile
from powerset_kernels.cpu.conv_spectra import Spectra, load_spectra, pitch
from powerset_kernels.cpu.conv_tile import Positions, Signal
from powerset_kernels.cpu.launch import Share, kernel
from powerset_kernels.cpu.pointer import Pointer
from powerset_kernels.cpu.staging import Int, loop, maximum, minimum, when
from powerset_kernels.cpu.vector import Products, Vector
from powerset_kernels.factors import Shift
from powerset_kernels.numerics import compute_dtype

# The inverse transform amplifies the rounding of a sum, so a longer one is split.
_SUM_CHANNELS = 64


def scratch_values(tile: ConvTile, in_channels: int, out_channels: int) -> int:
    """A line, and the spectra, which the outputs share with the inputs."""
    return (1 + len(tile.groups) * max(in_channels, out_channels)) * pitch(tile)


@kernel
def conv_pass(
    share: Share,
    x: Int,
    buffer: Int,
    sums: Int,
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
    is_first: bool,
    stored: torch.dtype,
    relu: bool,
) -> None:
    """A task is one of the `slices` of the output channels, on one tile.

    A later pass adds to `sums`, which has the compute type. `stored` is the dtype of `y`.
    """
    wide, positions = compute_dtype(tile.dtype), Positions(tile, position_count, n, stride_bits)
    source = Signal(Pointer.at(x, tile.dtype), positions, in_channels)
    so_far = Signal(Pointer.at(sums, wide), positions, out_channels)
    result = Signal(Pointer.at(y, stored), positions, out_channels)
    bias, line = Pointer.at(buffer, wide), Pointer.at(share.scratch, wide)
    most_channels = maximum(in_channels, out_channels)
    inputs = Spectra.of_groups(tile, line + pitch(tile), most_channels)
    # Each block of the outputs takes the place of the input's block before, which is in cache.
    outputs = Spectra.of_groups(tile, line + tile.size, most_channels)
    matrix_size = out_channels * in_channels

    for task in loop(share.first, share.last):
        index = task // slices
        first, last = ((task % slices + end) * out_channels // slices for end in (0, 1))
        for channel in loop(0, in_channels):
            gather = partial(source.gather, index, channel)
            load_spectra(inputs, channel, shift.fourier, line, gather)

        responses = bias + out_channels + first_frequency * matrix_size + first * in_channels
        for before, after in zip(inputs, outputs, strict=True):
            for start in loop(0, before.group.frequencies * before.positions, tile.block):
                matrix = responses + start // before.positions * matrix_size
                for row in _mix(before, after, start, matrix, in_channels, last - first, out_block):
                    # The products leave memory idle, so what comes next is fetched meanwhile.
                    before.at(row, start + 2 * tile.block).prefetch(tile.block)
                    if is_first and before is inputs[0]:
                        result.prefetch(index, first + row, start)
                    if is_first and before is inputs[-1]:
                        source.prefetch(index + 1, row, start)
            responses += before.group.frequencies * matrix_size

        for channel in loop(first, last):
            if not is_first:
                so_far.gather(index, channel, line)
            offset = (bias + channel).broadcast(tile.lanes) if is_first else None
            for spectra in outputs:
                spectra.add_inverse(channel - first, shift.inverse, line, offset)
                offset = None
            result.scatter(index, channel, line, relu)


def _mix(
    inputs: Spectra, outputs: Spectra, start: Int, matrix: Pointer, ins: Int, outs: Int, block: int
) -> Iterator[Int]:
    """Emits the channel product on a block of positions, and yields each finished output."""
    lanes = inputs.tile.lanes
    columns = [start + vector * lanes for vector in range(BLOCK_VECTORS)]
    for first in loop(0, outs, block):
        # The last block overlaps the one before, so that none is partial.
        rows = [minimum(first, outs - block) + offset for offset in range(block)]
        places = [outputs.at(row, column) for row in rows for column in columns]
        for low in loop(0, ins, _SUM_CHANNELS):
            products = Products(block, BLOCK_VECTORS, Vector.zeros(matrix.dtype, lanes))
            for channel in loop(low, minimum(low + _SUM_CHANNELS, ins)):
                products.add(
                    [(matrix + row * ins + channel).broadcast(lanes) for row in rows],
                    (inputs.at(channel, column).load(lanes) for column in columns),
                )
            for is_due, write in (low < 1, Pointer.store), (low > 0, Pointer.accumulate):
                with when(is_due):
                    for place, total in zip(places, chain(*products.totals()), strict=True):
                        write(place, total)
        yield from rows
