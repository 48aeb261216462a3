"""Transforms."""

import functools
from collections.abc import Iterable

import torch
from torch import Tensor

from triton_powerset.reference._dense import (
    element_count,
    multiply,
    parity_sign,
    related_sets,
    set_pairs,
    shifted,
    wide,
)


def zeta(x: Tensor, over: str = "subsets", reduce: str = "sum") -> Tensor:
    """`y[A] = Σ x[B]` over the subsets or supersets B of A, or another reduction."""
    related = related_sets(x, over)
    if reduce == "sum":
        return multiply(related, x)
    if reduce == "xor":
        return functools.reduce(torch.bitwise_xor, (x.unsqueeze(-2) * related).unbind(-1))
    neutral = torch.inf if reduce == "amin" else -torch.inf
    return getattr(wide(x).unsqueeze(-2).where(related, neutral), reduce)(-1)


def mobius(x: Tensor, over: str = "subsets", reduce: str = "sum") -> Tensor:
    """`y[A] = Σ (-1)^|A△B| x[B]` over the subsets or supersets B of A."""
    if reduce == "xor":
        return zeta(x, over, reduce)
    a, b = set_pairs(x)
    return multiply(related_sets(x, over) * parity_sign(a ^ b), x)


def hadamard(x: Tensor, scale: float = 1.0) -> Tensor:
    """`y[A] = scale · Σ (-1)^|A∩B| x[B]`."""
    a, b = set_pairs(x)
    return scale * multiply(parity_sign(a & b), x)


def kron_transform(x: Tensor, factors: Tensor) -> Tensor:
    """`y[A] = Σ x[B] · Π factors[i][i ∈ A, i ∈ B]`."""
    a, b = set_pairs(x)
    matrix = wide(torch.ones_like(a & b))
    for element, factor in enumerate(wide(factors).expand(element_count(x), 2, 2)):
        matrix = matrix * factor[a >> element & 1, b >> element & 1]
    return multiply(matrix, x)


def fourier(x: Tensor, shift: str = "difference") -> Tensor:
    return multiply(_fourier_pair(x, shift)[0], x)


def inverse_fourier(x: Tensor, shift: str = "difference") -> Tensor:
    return multiply(_fourier_pair(x, shift)[1], x)


def frequency_response(h: Tensor, shift: str = "difference") -> Tensor:
    a, b = set_pairs(h)
    return hadamard(h) if shift == "symmetric_difference" else multiply(a & b == 0, h)


def apply_shift(x: Tensor, elements: Iterable[int], *, shift: str = "difference") -> Tensor:
    return shifted(x, sum({1 << element % element_count(x) for element in elements}), shift)


def subset_sums(values: Tensor) -> Tensor:
    sets, elements = torch.arange(2 ** values.shape[-1]), torch.arange(values.shape[-1])
    return multiply((sets[:, None] >> elements & 1).to(values.device), values)


def _fourier_pair(x: Tensor, shift: str) -> tuple[Tensor, Tensor]:
    a, b = set_pairs(x)
    covering, disjoint = (a | b == x.shape[-1] - 1) * parity_sign(a & b), a & b == 0
    match shift:
        case "difference":
            return (a & b == b) * parity_sign(b), (a & b == b) * parity_sign(b)
        case "union":
            return covering, disjoint
        case "symmetric_difference":
            return parity_sign(a & b), wide(parity_sign(a & b)) / x.shape[-1]
        case "natural_delay":
            return disjoint, covering
        case "natural_advance":
            return (a & b == a) * parity_sign(a), (a & b == a) * parity_sign(a)
    raise ValueError(f"reference: unknown shift {shift!r}")
