"""The scores of an interaction index, for all sets of up to `order` elements.

Such a set avoids at least one of `order + 1` groups of elements. So each group in turn is averaged
out, and the transforms run on the parts that are left, which are far shorter than the game.
"""

import functools
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, combinations
from typing import Any

import numpy as np
import torch
from torch import Tensor

from powerset_kernels.taps import tap_count
from triton_powerset._transforms import kron_transform, zeta
from triton_powerset.games._indices import rule
from triton_powerset.ops.conv import conv
from triton_powerset.ops.memory import reusable
from triton_powerset.ops.modes import untraced

Subset = tuple[int, ...]

# The elements below are in no group, so that the averages run along whole vectors.
_FIRST_GROUPED = 3
_WIDEST_GROUP = 8  # a wider one saves no more
# Groups pay for their trips through memory if all the parts are this much shorter than the game.
_LEAST_GAIN = 8


def subsets(items: Iterable[int], order: int) -> Iterator[Subset]:
    """In the order of the scores."""
    return chain.from_iterable(combinations(items, size) for size in range(1, order + 1))


def all_scores(centered: Tensor, index: str, n: int, order: int) -> Tensor:
    width, device = min((n - _FIRST_GROUPED) // (order + 1), _WIDEST_GROUP), centered.device
    points, weights, corrections = _rule(index, n, order)
    if len(points) == 1 or 2**width < _LEAST_GAIN * (order + 1):
        layout = _layout(n, order).to(device)
        scores = _integral([centered] * len(points), points, weights, layout)
        return _corrected(scores, corrections, n, layout)
    layout = _layout(n - width, order).to(device)
    places, is_own = _places(n, order, width).to(device)
    scores = _integral(_parts(centered, points, n, order, width), points, weights, layout)
    # A score corrects only its subsets, which are in the same part.
    scores = _corrected(scores.where(is_own.bool(), 0), corrections, n - width, layout)
    spread = scores.new_zeros(*scores.shape[:-1], tap_count(n, order) - 1)
    return spread.scatter(-1, places.expand_as(scores), scores).sum(-2)


@functools.cache
def spectrum_to_scores(index: str, n: int, order: int, device: torch.device) -> Tensor:
    """Row T has the scores of the game `(-1)^|A∩T|`.

    Only the subsets of T have a score there, and it depends on the two sizes alone.
    """
    every, sets = np.arange(2**n)[:, None], _sets(n, order)
    one_of_each_size = 2 ** np.arange(n + 1)[:, None] - 1
    games = -2.0 * (np.bitwise_count(one_of_each_size & every.T) % 2)
    first_of_each_size = np.array([tap_count(n, size) - 1 for size in range(order)])
    with torch.inference_mode(False):  # a later call may have to save it for a gradient
        scores = all_scores(torch.from_numpy(games).to(device), index, n, order).cpu().numpy()
        by_sizes = scores[np.bitwise_count(every), first_of_each_size[np.bitwise_count(sets) - 1]]
        return torch.from_numpy(np.where(every & sets == sets, by_sizes, 0)).to(device)


def _parts(
    centered: Tensor, points: Sequence[float], n: int, order: int, width: int
) -> Iterator[Tensor]:
    """For each point, `(..., groups, 2^(n - width))`: the means if a group joins by chance."""
    chances = _chances(tuple(points), width).to(centered.device)

    def means(low: int) -> Sequence[Tensor]:
        blocks = centered.unflatten(-1, (2 ** (n - width - low), 2**width, 2**low))
        by_point = conv(blocks.flatten(0, -3), chances, None, "difference", 0, False)
        return by_point.unflatten(0, blocks.shape[:-2]).unbind(-2)

    for parts in zip(*[means(low) for low in _starts(order, width)], strict=True):
        yield torch.stack([part.flatten(-2) for part in parts], -2)


def _integral(
    games: Iterable[Tensor], points: Sequence[float], weights: Any, layout: Tensor
) -> Tensor:
    """Of the expected derivatives, with a game for each point."""
    sets, sizes = layout
    factors = sets.new_tensor([[[1 - t, t], [-1, 1]] for t in points], dtype=torch.float64)
    by_set = factors.new_tensor(weights)[:, sizes]
    total: Any = 0
    buffer = None
    for game, factor, weight in zip(games, factors.unbind(), by_set.unbind(), strict=True):
        derivatives = kron_transform(game, factor, out=buffer)
        total = total + derivatives.index_select(-1, sets) * weight
        buffer = reusable(derivatives)
    return total


def _corrected(scores: Tensor, corrections: Sequence[float], n: int, layout: Tensor) -> Tensor:
    (sets, sizes), corrected, order = layout, scores, len(corrections) - 1
    for size in range(2, order + 1):
        zeros = scores.new_zeros(()).expand(*scores.shape[:-1], 2**n)
        layer = zeros.index_copy(-1, sets, scores * (sizes == size))
        totals = zeta(layer, "supersets", out=reusable(layer))
        weights = [corrections[size - own] if own < size else 0.0 for own in range(order + 1)]
        corrected = corrected + totals.index_select(-1, sets) * scores.new_tensor(weights)[sizes]
    return corrected


def _starts(order: int, width: int) -> range:
    """The lowest element of each group."""
    return range(_FIRST_GROUPED, _FIRST_GROUPED + (order + 1) * width, width)


@untraced
def _rule(index: str, n: int, order: int) -> tuple[Any, ...]:
    nodes, corrections = rule(index, n, order)
    return *zip(*nodes, strict=True), corrections


@untraced
def _chances(points: tuple[float, ...], width: int) -> Tensor:
    """`(points, 2^width, 1)`: that just these elements of a group join."""
    t, sizes = np.array(points)[:, None, None], np.bitwise_count(np.arange(2**width))[:, None]
    return torch.from_numpy(t**sizes * (1 - t) ** (width - sizes))


@untraced
def _layout(n: int, order: int) -> Tensor:
    """A row of indices and a row of sizes."""
    sets = _sets(n, order)
    return torch.from_numpy(np.stack([sets, np.bitwise_count(sets)]))


@untraced
def _places(n: int, order: int, width: int) -> Tensor:
    """For each set of each part: its place among all scores, and whether no earlier part has it."""
    every, own = _sets(n, order), _sets(n - width, order)
    lows = np.array(_starts(order, width))[:, None]
    sets = own % 2**lows + (own >> lows << lows + width)
    first_avoided = (sets >> lows[:, None] & 2**width - 1 == 0).argmax(0)
    rising = every.argsort()
    places = rising[every.searchsorted(sets, sorter=rising)]
    return torch.from_numpy(np.stack([places, first_avoided == np.arange(order + 1)[:, None]]))


def _sets(n: int, order: int) -> np.ndarray:
    return np.fromiter(map(sum, subsets([1 << element for element in range(n)], order)), np.int64)
