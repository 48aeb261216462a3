"""How the CPU splits a one-hop convolution into passes, and each pass into groups of elements.

The taps of a group are diagonal in that group's own Fourier basis, so they cost one channel product
per position between them. Groups are small, so unlike the full transform they lose no accuracy.
"""

import functools
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
import torch

from powerset_kernels.cpu import target
from powerset_kernels.factors import Shift, compute_dtype
from powerset_kernels.plan import TileLimits, ceil_log2, plan_passes, split_evenly

# The input and output tiles together stay in the level-2 cache.
TILE_BYTES = 256 << 10
_RUN_BYTES = 128
# Vectors of positions in a register block of the convolution.
BLOCK_VECTORS = 4


class Group(NamedTuple):
    """The `bits` elements from bit `low_bit` of a tile's index, above the lanes.

    Only the first `frequencies` respond: the last has no response if the shift is singular.
    """

    low_bit: int
    bits: int
    frequencies: int


class ConvTile(NamedTuple):
    """`2^row_bits` rows of `2^run_bits` adjacent positions, numbered through the whole batch.

    The first pass also has a group in the lanes: tap 0 and the lowest `lane_elements` elements.
    """

    dtype: torch.dtype
    row_bits: int
    run_bits: int
    lane_elements: int | None
    groups: tuple[Group, ...]

    @property
    def size(self) -> int:
        return 1 << self.row_bits + self.run_bits

    @property
    def lanes(self) -> int:
        return target.lane_count(self.dtype)

    @property
    def pitch(self) -> int:
        """The distance between channels in scratch memory. The gap staggers their cache sets."""
        return self.size + BLOCK_VECTORS * self.lanes

    @property
    def most_frequencies(self) -> int:
        return max((group.frequencies for group in self.groups), default=1)


class ConvPass(NamedTuple):
    tile: ConvTile
    stride_bits: int  # between a tile's rows
    first_frequency: int  # its first row of `ConvPlan.frequency_taps`


class ConvPlan(NamedTuple):
    """The passes, and how much each tap adds to the response of each lane and each frequency."""

    passes: list[ConvPass]
    lane_taps: np.ndarray
    frequency_taps: np.ndarray


def tile_bits(positions: int, channels: int, dtype: torch.dtype) -> int:
    fitting = (TILE_BYTES // (channels * compute_dtype(dtype).itemsize)).bit_length() - 1
    smallest = ceil_log2(BLOCK_VECTORS * target.lane_count(dtype)) + 2
    return max(min(fitting, ceil_log2(positions)), smallest)


@functools.cache
def plan_conv(
    n: int, size_bits: int, group_bits: int, shift: Shift, dtype: torch.dtype
) -> ConvPlan:
    """A plan with tiles of `2^size_bits` positions and groups of at most `group_bits` elements."""
    lanes = target.lane_count(dtype)
    lane_bits = ceil_log2(lanes)
    lane_elements = min(n, lane_bits)
    group_bits = min(group_bits, size_bits - ceil_log2(BLOCK_VECTORS * lanes))
    run_bits = min(ceil_log2(_RUN_BYTES // compute_dtype(dtype).itemsize), size_bits - 2)

    passes: list[ConvPass] = []
    taps = np.empty((0, n + 1))
    for low_bit, bits, _, column_bits in plan_passes(
        n, 1, TileLimits(size_bits, size_bits, run_bits)
    ):
        first_frequency, groups = len(taps), []
        widths = split_evenly(bits if low_bit else bits - lane_elements, group_bits)
        for low, high in pairwise(accumulate(widths, initial=0 if low_bit else lane_elements)):
            frequencies = 2 ** (high - low) - (shift.eigenvalues[1] == 0)
            groups.append(Group(column_bits + low, high - low, frequencies))
            elements = range(low_bit + low, low_bit + high)
            taps = np.vstack([taps, _tap_responses(n, elements, frequencies, shift, identity=0)])
        if low_bit:
            tile = ConvTile(dtype, bits, column_bits, None, tuple(groups))
        else:  # the rows are whole signals, or there is only one
            tile = ConvTile(dtype, size_bits - bits, bits, lane_elements, tuple(groups))
        passes.append(ConvPass(tile, low_bit or bits, first_frequency))
    return ConvPlan(passes, _tap_responses(n, range(lane_elements), lanes, shift, identity=1), taps)


def _tap_responses(n: int, elements: range, count: int, shift: Shift, identity: int) -> np.ndarray:
    responses = np.zeros((count, n + 1))
    responses[:, 0] = identity
    for bit, element in enumerate(elements):
        responses[:, 1 + element] = np.take(shift.eigenvalues, np.arange(count) >> bit & 1)
    return responses * shift.inverse_scale ** len(elements)
