"""The derivatives of a bump `exp(-z²)`, where `z = (x - center) / width`."""

import functools

from numpy.polynomial import Polynomial

# Each has a letter for each differentiation, by "x", "c" or "w". All have as many letters.
Terms = tuple[str, ...]
# From this many widths away, a bump is zero even in float64.
REACH = 28.0


@functools.cache
def polynomials(terms: Terms) -> tuple[tuple[float, ...], ...]:
    """A term of k letters is `P(z) · exp(-z²) / width^k`. Each P's coefficients, from z⁰ up."""
    return tuple(tuple(_polynomial(term).coef.astype(float).tolist()) for term in terms)


def _polynomial(term: str) -> Polynomial:
    z, p = Polynomial([0, 1]), Polynomial([1])
    for order, variable in enumerate(term):
        by_z = p.deriv() - 2 * z * p
        p = {"x": by_z, "c": -by_z, "w": -z * by_z - order * p}[variable]
    return p
