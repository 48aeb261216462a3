"""Each interaction index as data.

Let every element outside S join on its own with probability t. The expected discrete derivative of
v by S is one transform, for all S at once. It averages and subtracts values of v, where the Möbius
coefficients can be 2^n times as large as the answer. Each index is an integral of it over t.
"""

import functools
import math
from collections.abc import Callable
from fractions import Fraction
from typing import Literal, NamedTuple

import numpy as np

IndexName = Literal["SII", "k-SII", "STII", "FSII", "BII", "FBII"]


class Rule(NamedTuple):
    # Values of t, each with a weight for every size of S from 0 to the order.
    nodes: list[tuple[float, list[float]]]
    # If there are any, S then gains `corrections[d]` times the scores of sets with d more elements.
    corrections: list[float]


@functools.cache
def rule(index: str, n: int, order: int) -> Rule:
    sizes = range(order + 1)

    def integral(density: Callable[[int, Fraction], Fraction | int], degree: int) -> Rule:
        """Gauss's rule, which is exact for a polynomial of this degree in t."""
        points, weights = np.polynomial.legendre.leggauss(degree // 2 + 1)
        pairs = zip(((points + 1) / 2).tolist(), (weights / 2).tolist(), strict=True)
        return Rule([(t, [w * density(size, Fraction(t)) for size in sizes]) for t, w in pairs], [])

    match index:
        case "BII" | "FBII":
            corrections = [(-0.5) ** d for d in sizes] if index == "FBII" else []
            return Rule([(0.5, [1.0 for _ in sizes])], corrections)
        case "SII" | "k-SII":
            corrections = [float(_bernoulli(d)) for d in sizes] if index == "k-SII" else []
            return integral(lambda size, t: 1, n - 1)._replace(corrections=corrections)
        case "STII":
            top = integral(lambda size, t: (size == order) * order * (1 - t) ** (order - 1), n - 1)
            return Rule([(0.0, [float(size < order) for size in sizes]), *top.nodes], [])
    return integral(functools.partial(_faithful_density, order), n + order - 2)


@functools.cache
def _bernoulli(m: int) -> Fraction:
    return (m == 0) - sum((math.comb(m + 1, j) * _bernoulli(j) for j in range(m)), Fraction()) / (
        m + 1
    )


def _faithful_density(order: int, size: int, t: Fraction) -> Fraction:
    """FSII weighs the Möbius coefficient of T by a rational function of |T|: a term per pole."""
    factorial = math.factorial
    terms = (
        Fraction((-1) ** j * factorial(j + order), factorial(j + size))
        * t ** (size + j - 1)
        / (factorial(j) * factorial(order - 1 - j))
        for j in range(order)
    )
    scale = Fraction(size * math.comb(order, size) * factorial(order + size - 1), factorial(order))
    return scale * sum(terms)
