"""Indices of games, from their Möbius coefficients."""

import itertools
import math

import torch
from torch import Tensor

from triton_powerset.reference._dense import element_count, multiply, related_sets, wide
from triton_powerset.reference._pooling import (
    cardinality_pool,
)
from triton_powerset.reference._transforms import hadamard, mobius


def shapley_values(v: Tensor) -> Tensor:
    return interactions(v, 1, "SII")


def banzhaf_values(v: Tensor) -> Tensor:
    return interactions(v, 1, "BII")


def interactions(v: Tensor, order: int = 2, index: str = "k-SII") -> Tensor:
    """The scores of the sets of 1 to `order` elements, by size and then as `combinations` does."""
    n = element_count(v)
    subsets = [s for size in range(1, order + 1) for s in itertools.combinations(range(n), size)]
    kept = torch.tensor([sum(1 << e for e in s) for s in subsets], device=v.device)
    weights = [[_weight(index, order, s, t) for t in range(n + 1)] for s in range(order + 1)]
    sizes = torch.tensor([a.bit_count() for a in range(2**n)], device=v.device)
    matrix = torch.tensor(weights, dtype=torch.float64, device=v.device)[sizes[kept]][:, sizes]
    return multiply(matrix * related_sets(v, "supersets")[kept], mobius(v))


def energy_by_order(v: Tensor) -> Tensor:
    """The share of the squared Hadamard coefficients that each size of set has, but for ∅."""
    energies = cardinality_pool(hadamard(v - wide(v).mean(-1, keepdim=True)) ** 2, "sum")
    return energies / energies.sum(-1, keepdim=True)


def _weight(index: str, k: int, s: int, t: int) -> float:
    """Of the Möbius coefficient of a set of t elements, in the score of its subset of s."""
    d, comb = t - s, math.comb
    if d <= 0 or s == 0:
        return float(d == 0)
    if index in ("SII", "BII"):
        return 1 / (d + 1) if index == "SII" else 0.5**d
    if index == "STII":
        return 1 / comb(t, k) if s == k else 0.0
    if index == "k-SII":
        bernoulli = (
            sum((-1) ** i * comb(j, i) * i**m / (j + 1) for j in range(m + 1) for i in range(j + 1))
            for m in range(min(d, k - s) + 1)
        )
        return sum(b * comb(d, m) / (d - m + 1) for m, b in enumerate(bernoulli))
    if index == "FBII":
        return (-1) ** (k - s) * 0.5**d * comb(d - 1, k - s)
    share = comb(t - 1, k) / comb(t + k - 1, k + s)
    return {"FSII": (-1) ** (k - s) * s / (k + s) * comb(k, s) * share}[index]
