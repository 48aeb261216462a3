"""How the CPU splits a convolution's taps among groups of elements, and the groups into passes.

The taps of a group are diagonal in that group's own Fourier basis, so they cost one channel product
per position between them. Groups are small, so unlike the full transform they lose little accuracy.
For one hop they are disjoint. For k hops they are all unions of k such groups.
"""

import functools
import math
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import torch

from powerset_kernels.cpu import target
from powerset_kernels.factors import Shift
from powerset_kernels.numerics import FEW_ELEMENTS, compute_dtype
from powerset_kernels.plan import TileLimits, ceil_log2, split_evenly, split_into
from powerset_kernels.taps import Union, tap_count, unions

# Of the input and output channels together, whose spectra stay in the level-2 cache.
TILE_BYTE_LIMITS = TileLimits(largest=20, preferred=18, run=9)
# In positions, so that the one channel that is being transformed stays in the level-1 cache.
_LARGEST_LINE_BITS, _PREFERRED_LINE_BITS = 12, 10
# Vectors of positions in a register block of the convolution.
BLOCK_VECTORS = 4
# Each further element adds about 40% to the rounding error.
_ONE_HOP_BITS = 5
# Each union has its own code, and its own spectra in a tile. Longer signals take several passes.
_MOST_UNIONS_IN_A_TILE, _MOST_UNIONS = 6, 10
# A response takes as long to prepare as to apply at this many positions. Its gradient takes longer.
_RESPONSE_COST, _RESPONSE_GRADIENT_COST = 32, 128


class Group(NamedTuple):
    bits: tuple[int, ...]  # of a tile's index
    frequencies: int  # the others come last, and have no response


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
def union_widths(n: int, hops: int) -> list[list[int]]:
    """The ways to split the elements so that there are few unions, of few elements each."""
    most = _MOST_UNIONS_IN_A_TILE if n <= _LARGEST_LINE_BITS else _MOST_UNIONS
    splits = (split_into(n, count) for count in range(hops, n + 1))
    return [
        widths
        for widths in splits
        if sum(widths[:hops]) <= FEW_ELEMENTS and math.comb(len(widths), hops) <= most
    ]


@functools.cache
def plan_conv(
    n: int,
    position_bits: int,
    channels: int,
    shift: Shift,
    dtype: torch.dtype,
    taps: int,
    for_gradient: bool,
) -> ConvPlan:
    """A plan for up to `2^position_bits` positions, with `channels` inputs and outputs in all."""
    hops = next(hops for hops in range(n + 1) if tap_count(n, hops) == taps)
    block_bits = ceil_log2(BLOCK_VECTORS * target.lane_count(dtype))
    sizes = _tile_sizes(position_bits, channels * compute_dtype(dtype).itemsize, for_gradient)
    sizes = sorted({max(size_bits, block_bits + 2) for size_bits in sizes})
    if hops == 0:
        bits = min(n, sizes[0])
        tile = ConvTile(dtype, sizes[0] - bits, bits, (Group((), 1),))
        return ConvPlan([ConvPass(tile, bits, 0)], np.ones((1, 1)))
    if hops == 1:
        choices = [
            (split_evenly(n, most)[::order], size_bits)
            for size_bits in sizes
            for most in range(2, min(_ONE_HOP_BITS, size_bits - block_bits) + 1)
            for order in (1, -1)
        ]
    else:  # unions overlap, so a tile holds as much of a signal as it can
        least = max(sizes[0], min(n, _LARGEST_LINE_BITS))
        choices = [
            (widths, max(least, block_bits + sum(widths[:hops])))
            for widths in union_widths(n, hops)
        ]

    def cost(plan: ConvPlan) -> int:
        """With 32 channels in all, a group takes about as long as a trip through memory."""
        positions = max(1 << position_bits, plan.passes[0].tile.size)
        groups = sum(len(tile.groups) for tile, *_ in plan.passes)
        responses = len(plan.taps) * (_RESPONSE_GRADIENT_COST if for_gradient else _RESPONSE_COST)
        products = groups * positions + responses
        return products * (32 + channels) + len(plan.passes) * positions * 64

    return min((_plan(*choice, hops, shift, dtype) for choice in choices), key=cost)


def _tile_sizes(position_bits: int, position_bytes: int, for_gradient: bool) -> list[int]:
    largest, preferred, _ = TILE_BYTE_LIMITS.in_values(position_bytes)
    # The weight gradient adds to all its sums once per tile, which costs more than the cache saves.
    smallest = min(largest + 2, _LARGEST_LINE_BITS, position_bits - 1) if for_gradient else 0
    sizes = range(min(preferred, _PREFERRED_LINE_BITS), min(largest, _LARGEST_LINE_BITS) + 1)
    return [max(min(size_bits, position_bits), smallest) for size_bits in sizes]


def _plan(
    widths: list[int], size_bits: int, hops: int, shift: Shift, dtype: torch.dtype
) -> ConvPlan:
    """Each pass takes all the remaining unions that its tile holds."""
    run_bits = TILE_BYTE_LIMITS.in_values(compute_dtype(dtype).itemsize).run
    remaining, taps = unions(widths, hops), tap_count(sum(widths), hops)
    passes: list[ConvPass] = []
    responses: list[np.ndarray] = []
    while remaining:
        if passes:
            rows = _last_stretch(remaining[0].elements)
            run = min(max(size_bits - len(rows), run_bits), rows.start)
        else:  # the rows follow each other, within a signal and from one to the next
            run = max(edge for edge in accumulate(widths) if edge <= size_bits)
            rows = range(run, size_bits)
        held = [*range(run), *rows]
        own = [union for union in remaining if set(union.elements) <= set(held)]
        remaining = [union for union in remaining if not set(union.elements) <= set(held)]
        tables = [_tap_responses(union, taps, shift) for union in own]
        groups = tuple(
            Group(tuple(map(held.index, union.elements)), len(table))
            for union, table in zip(own, tables, strict=True)
        )
        passes.append(ConvPass(ConvTile(dtype, len(rows), run, groups), rows.start, len(responses)))
        responses.extend(np.vstack(tables))
    return ConvPlan(passes, np.array(responses))


def _last_stretch(elements: list[int]) -> range:
    """Of consecutive numbers."""
    start = max(element for element in elements if element - 1 not in elements)
    return range(start, elements[-1] + 1)


def _tap_responses(union: Union, taps: int, shift: Shift) -> np.ndarray:
    """`(frequencies, taps)`, without the last frequencies if no tap reaches them."""
    factor = np.array(shift.response) * shift.inverse_scale
    matrix = functools.reduce(np.kron, [factor] * len(union.elements))
    responses = np.zeros((len(matrix), taps))
    responses[:, union.taps] = matrix[:, union.subsets]
    return responses[: np.flatnonzero(responses.any(1))[-1] + 1]
