"""How the CPU splits a one-hop convolution into passes, and each pass into groups of elements.

The taps of a group are diagonal in that group's own Fourier basis, so they cost one channel product
per position between them. Groups are small, so unlike the full transform they lose no accuracy.
"""

import functools
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
import torch

from powerset_kernels.cpu import target
from powerset_kernels.factors import Shift
from powerset_kernels.numerics import compute_dtype
from powerset_kernels.plan import TileLimits, ceil_log2, plan_passes, split_evenly

# Of the input and output tiles together, which stay in the level-2 cache.
TILE_BYTE_LIMITS = TileLimits(largest=20, preferred=18, run=8)
# Vectors of positions in a register block of the convolution.
BLOCK_VECTORS = 4
# Larger groups would save products, but their responses outgrow the cache.
_GROUP_BITS = 4
# The weight gradient adds to all its sums once per tile. With many channels that costs more than
# the cache saves, so its tiles grow toward this many positions, up to four times the largest size.
_GRADIENT_TILE_BITS = 12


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
    first_frequency: int  # among those of all passes


@dataclass(frozen=True, eq=False)
class ConvPlan:
    passes: list[ConvPass]
    # How much each tap adds to each response: a row for each lane, and then for each frequency.
    taps: np.ndarray

    @property
    def lanes(self) -> int:
        tile = self.passes[0].tile
        return 0 if tile.lane_elements is None else tile.lanes


@functools.cache
def plan_conv(
    n: int,
    position_bits: int,
    channels: int,
    shift: Shift,
    dtype: torch.dtype,
    hops: int,
    for_gradient: bool,
) -> ConvPlan:
    """A plan for up to `2^position_bits` positions, with `channels` inputs and outputs in all."""
    largest, preferred, _ = TILE_BYTE_LIMITS.in_values(channels * compute_dtype(dtype).itemsize)
    smallest = ceil_log2(BLOCK_VECTORS * target.lane_count(dtype)) + 2
    if for_gradient:
        smallest = max(smallest, min(_GRADIENT_TILE_BITS, largest + 2, position_bits - 1))
    sizes = (max(min(bits, position_bits), smallest) for bits in range(preferred, largest + 1))
    if hops == 0:
        return _plan_without_shifts(n, next(sizes), dtype, for_gradient)
    plans = (_plan_for_tiles(n, size_bits, shift, dtype) for size_bits in sizes)
    # A pass costs about as much as a group.
    return min(plans, key=lambda plan: sum(1 + len(tile.groups) for tile, *_ in plan.passes))


def _plan_without_shifts(
    n: int, size_bits: int, dtype: torch.dtype, for_gradient: bool
) -> ConvPlan:
    bits, taps = min(n, size_bits), np.ones((target.lane_count(dtype), 1))
    tile = ConvTile(dtype, size_bits - bits, bits, 0, ())
    if for_gradient:  # all lanes have one response, and a group of no elements needs one sum for it
        tile, taps = tile._replace(lane_elements=None, groups=(Group(0, 0, 1),)), taps[:1]
    return ConvPlan([ConvPass(tile, bits, 0)], taps)


def _plan_for_tiles(n: int, size_bits: int, shift: Shift, dtype: torch.dtype) -> ConvPlan:
    lanes = target.lane_count(dtype)
    lane_bits = ceil_log2(lanes)
    lane_elements = min(n, lane_bits)
    group_bits = min(_GROUP_BITS, size_bits - ceil_log2(BLOCK_VECTORS * lanes))
    run_bits = min(TILE_BYTE_LIMITS.in_values(compute_dtype(dtype).itemsize).run, size_bits - 2)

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
    lane_taps = _tap_responses(n, range(lane_elements), lanes, shift, identity=1)
    return ConvPlan(passes, np.vstack([lane_taps, taps]))


def _tap_responses(n: int, elements: range, count: int, shift: Shift, identity: int) -> np.ndarray:
    responses = np.zeros((count, n + 1))
    responses[:, 0] = identity
    for bit, element in enumerate(elements):
        responses[:, 1 + element] = np.take(shift.eigenvalues, np.arange(count) >> bit & 1)
    return responses * shift.inverse_scale ** len(elements)
