"""The taps of a filter: the sets of at most `hops` elements, by rising bit mask."""

import math

import numpy as np


def set_count(n: int, size: int) -> int:
    """`math.comb`, which `torch.compile` cannot trace on Python 3.15."""
    return math.prod(range(n, n - size, -1)) // math.prod(range(1, size + 1))


def tap_count(n: int, hops: int) -> int:
    return sum(set_count(n, size) for size in range(min(hops, n) + 1))


def tap_sizes(n: int, hops: int) -> np.ndarray:
    return _taps(n, hops)[1]


def tap_masks(n: int, hops: int) -> np.ndarray:
    return _taps(n, hops)[0]


def _taps(n: int, hops: int) -> np.ndarray:
    """A row of masks and a row of sizes."""
    taps = np.zeros((2, 1), np.int64)
    for element in range(n):
        taps = np.hstack([taps, taps[:, taps[1] < hops] + [[1 << element], [1]]])
    return taps
