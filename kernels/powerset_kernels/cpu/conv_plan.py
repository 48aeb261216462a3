"""How the CPU splits a one-hop convolution into groups of elements, and the groups into passes.

The taps of a group are diagonal in that group's own Fourier basis, so they cost one channel product
per position between them. Groups are small, so unlike the full transform they lose little accuracy.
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
from powerset_kernels.plan import TileLimits, ceil_log2, split_evenly

# Of the input and output channels together, whose spectra stay in the level-2 cache.
TILE_BYTE_LIMITS = TileLimits(largest=20, preferred=18, run=9)
# In positions, so that the one channel that is being transformed stays in the level-1 cache.
_LARGEST_LINE_BITS, _PREFERRED_LINE_BITS = 12, 10
# Vectors of positions in a register block of the convolution.
BLOCK_VECTORS = 4
# Each further element adds about 40% to the rounding error.
_GROUP_BITS = 5
# A response takes as long to prepare as to apply at this many positions. Its gradient takes longer.
_RESPONSE_COST, _RESPONSE_GRADIENT_COST = 32, 128


class Group(NamedTuple):
    """The `bits` elements from bit `low_bit` of a tile's index, above the lanes.

    The last of them start out as the `lane_bits` of that index, and trade places to get there.
    Only the first `frequencies` respond: without tap 0, a singular shift leaves the last one out.
    """

    low_bit: int
    bits: int
    lane_bits: range
    frequencies: int


class ConvTile(NamedTuple):
    """`2^row_bits` rows of `2^run_bits` adjacent positions, numbered through the whole batch."""

    dtype: torch.dtype
    row_bits: int
    run_bits: int
    groups: tuple[Group, ...]

    @property
    def size(self) -> int:
        return 1 << self.row_bits + self.run_bits

    @property
    def lanes(self) -> int:
        return target.lane_count(self.dtype)

    @property
    def block(self) -> int:
        return BLOCK_VECTORS * self.lanes


class ConvPass(NamedTuple):
    tile: ConvTile
    stride_bits: int  # between a tile's rows
    first_frequency: int  # among those of all passes


@dataclass(frozen=True, eq=False)
class ConvPlan:
    passes: list[ConvPass]
    taps: np.ndarray  # how much each tap adds to the response of each frequency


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
    block_bits = ceil_log2(BLOCK_VECTORS * target.lane_count(dtype))
    sizes = _tile_sizes(position_bits, channels * compute_dtype(dtype).itemsize, for_gradient)
    sizes = [max(size_bits, block_bits + 2) for size_bits in sizes]
    if hops == 0:
        bits, group = min(n, sizes[0]), Group(block_bits, 0, range(0), 1)
        tile = ConvTile(dtype, sizes[0] - bits, bits, (group,))
        return ConvPlan([ConvPass(tile, bits, 0)], np.ones((1, 1)))

    def cost(plan: ConvPlan) -> int:
        """With 32 channels in all, a group takes about as long as a trip through memory."""
        groups = sum(len(tile.groups) for tile, *_ in plan.passes)
        responses = len(plan.taps) * (_RESPONSE_GRADIENT_COST if for_gradient else _RESPONSE_COST)
        products = (groups << position_bits) + responses
        return products * (32 + channels) + (len(plan.passes) << position_bits) * 64

    plans = (
        _plan(split_evenly(n, group_bits)[::order], size_bits, shift, dtype)
        for size_bits in sorted(set(sizes))
        for group_bits in range(2, min(_GROUP_BITS, size_bits - block_bits) + 1)
        for order in (1, -1)
    )
    return min(plans, key=cost)


def _tile_sizes(position_bits: int, position_bytes: int, for_gradient: bool) -> list[int]:
    largest, preferred, _ = TILE_BYTE_LIMITS.in_values(position_bytes)
    # The weight gradient adds to all its sums once per tile, which costs more than the cache saves.
    smallest = min(largest + 2, _LARGEST_LINE_BITS, position_bits - 1) if for_gradient else 0
    sizes = range(min(preferred, _PREFERRED_LINE_BITS), min(largest, _LARGEST_LINE_BITS) + 1)
    return [max(min(size_bits, position_bits), smallest) for size_bits in sizes]


def _plan(widths: list[int], size_bits: int, shift: Shift, dtype: torch.dtype) -> ConvPlan:
    """For groups of these numbers of elements."""
    n, lanes = sum(widths), range(ceil_log2(target.lane_count(dtype)))
    run_bits = TILE_BYTE_LIMITS.in_values(compute_dtype(dtype).itemsize).run
    passes: list[ConvPass] = []
    taps: list[np.ndarray] = []
    for edges in _edges_of_passes(widths, size_bits, run_bits):
        low_bit, bits = edges[0], edges[-1] - edges[0]
        column_bits = min(max(size_bits - bits, run_bits), low_bit)
        first_frequency, groups, offset = len(taps), [], low_bit - column_bits
        for low, high in pairwise(edge - offset for edge in edges):
            in_lanes, above = lanes[low:high], range(max(low, len(lanes)), high)
            responses = _tap_responses(n, [bit + offset for bit in (*above, *in_lanes)], shift)
            groups.append(Group(above.start, high - low, in_lanes, len(responses)))
            taps.extend(responses)
        if low_bit:
            tile = ConvTile(dtype, bits, column_bits, tuple(groups))
        else:  # the rows follow each other, within a signal and from one to the next
            tile = ConvTile(dtype, size_bits - bits, bits, tuple(groups))
        passes.append(ConvPass(tile, low_bit or bits, first_frequency))
    return ConvPlan(passes, np.array(taps))


def _edges_of_passes(widths: list[int], size_bits: int, run_bits: int) -> list[list[int]]:
    """For each pass, the elements at which its groups start, and the one at which it ends."""
    passes = [[0]]
    for low, high in pairwise(accumulate(widths, initial=0)):
        start = passes[-1][0]
        if high - start > size_bits - (run_bits if start else 0):
            passes.append([low])
        passes[-1].append(high)
    return passes


def _tap_responses(n: int, elements: list[int], shift: Shift) -> np.ndarray:
    has_identity = n - 1 in elements  # tap 0 goes with the last group
    count = 2 ** len(elements) - (shift.eigenvalues[1] == 0 and not has_identity)
    responses = np.zeros((count, n + 1))
    responses[:, 0] = has_identity
    for bit, element in enumerate(elements):
        responses[:, 1 + element] = np.take(shift.eigenvalues, np.arange(count) >> bit & 1)
    return responses * shift.inverse_scale ** len(elements)
