"""The taps of a filter: the sets of at most `hops` elements, by rising bit mask."""

import math
from itertools import accumulate, combinations
from typing import NamedTuple

import numpy as np


class Union(NamedTuple):
    """Some groups of elements, and the taps that are applied in the Fourier basis of just those."""

    groups: tuple[int, ...]
    elements: list[int]
    taps: np.ndarray  # their places among all taps
    subsets: np.ndarray  # the same taps, as subsets of `elements`


def set_count(n: int, size: int) -> int:
    """`math.comb`, which `torch.compile` cannot trace on Python 3.15."""
    return math.prod(range(n, n - size, -1)) // math.prod(range(1, size + 1))


def tap_count(n: int, hops: int) -> int:
    return sum(set_count(n, size) for size in range(min(hops, n) + 1))


def tap_sizes(n: int, hops: int) -> np.ndarray:
    return _taps(n, hops)[1]


def tap_masks(n: int, hops: int) -> np.ndarray:
    return _taps(n, hops)[0]


def unions(widths: list[int], hops: int) -> list[Union]:
    """For groups of these sizes, from element 0 up. A tap goes to the first union that holds it."""
    lows, result = list(accumulate(widths, initial=0)), []
    masks = tap_masks(sum(widths), hops)
    is_free = np.ones(len(masks), bool)
    for groups in combinations(range(len(widths)), hops):
        elements = [e for group in groups for e in range(lows[group], lows[group + 1])]
        taps = np.flatnonzero(is_free & (masks & ~sum(1 << e for e in elements) == 0))
        is_free[taps] = False
        subsets = (masks[taps, None] >> elements & 1) @ (1 << np.arange(len(elements)))
        result.append(Union(groups, elements, taps, subsets))
    return result


def _taps(n: int, hops: int) -> np.ndarray:
    """A row of masks and a row of sizes."""
    taps = np.zeros((2, 1), np.int64)
    for element in range(n):
        taps = np.hstack([taps, taps[:, taps[1] < hops] + [[1 << element], [1]]])
    return taps
