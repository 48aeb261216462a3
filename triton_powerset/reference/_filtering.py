"""Convolutions and filters."""

from collections.abc import Iterable

import torch
from torch import Tensor

from triton_powerset.reference._dense import (
    bias_column,
    element_count,
    multiply,
    set_pairs,
    shifted,
    wide,
)
from triton_powerset.reference._transforms import fourier, inverse_fourier


def convolve(x: Tensor, h: Tensor, *, shift: str = "difference") -> Tensor:
    """`Σ h[Q] · (x shifted by Q)` over all sets Q."""
    terms = (wide(h)[..., q, None] * shifted(x, q, shift) for q in range(x.shape[-1]))
    return sum(terms, wide(x.new_zeros(())))


def subset_convolve(f: Tensor, g: Tensor) -> Tensor:
    """`y[A] = Σ f[B] · g[A∖B]` over the subsets B of A."""
    a, b = set_pairs(f)
    return (wide(f).unsqueeze(-2) * wide(g)[..., a & ~b] * (a & b == b)).sum(-1)


def conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    shift: str = "difference",
    hops: int = 1,
    relu: bool = False,
) -> Tensor:
    """`y[o] = bias[o] + Σ weight[o, i, Q] · (x[i] shifted by Q)` over the Q with `|Q| ≤ hops`."""
    taps = [q for q in range(x.shape[-1]) if q.bit_count() <= hops]
    terms = (wide(weight)[..., tap] @ shifted(x, q, shift) for tap, q in enumerate(taps))
    y = sum(terms, bias_column(bias, x))
    return y.relu() if relu else y


def diagonal_filter(x: Tensor, response: Tensor) -> Tensor:
    """`y[o, A] = Σ response[o, i, A] · x[i, A]`."""
    return (wide(response) * wide(x).unsqueeze(-3)).sum(-2)


def spectral_conv(
    x: Tensor, response: Tensor, bias: Tensor | None = None, *, shift: str = "difference"
) -> Tensor:
    return inverse_fourier(diagonal_filter(fourier(x, shift), response), shift) + bias_column(
        bias, x
    )


def neighborhood_conv(
    x: Tensor, neighbors: Tensor, weight: Tensor, bias: Tensor | None = None
) -> Tensor:
    """One dense matrix of the graph for each tap."""
    matrices = neighbors[..., None] == torch.arange(x.shape[-1], device=x.device)
    terms = (wide(weight)[..., tap] @ multiply(matrix, x) for tap, matrix in enumerate(matrices))
    return sum(terms, bias_column(bias, x))


def matched_pattern(h: Tensor, subset: Iterable[int], *, shift: str = "difference") -> Tensor:
    """The responses at `subset` to each unit signal, scaled to norm 1."""
    a, b = set_pairs(h)
    position = sum(1 << element % element_count(h) for element in subset)
    responses = convolve(a == b, h.unsqueeze(-2), shift=shift)[..., position]
    return torch.nn.functional.normalize(responses, dim=-1)
