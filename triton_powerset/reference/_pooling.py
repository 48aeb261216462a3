"""Poolings and readouts."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from triton_powerset.reference._dense import element_count, wide
from triton_powerset.reference._transforms import fourier, inverse_fourier


def merge_pool(x: Tensor, elements: Iterable[int] = (0, 1)) -> Tensor:
    """The values of the sets that hold all of `elements` or none."""
    merged = sorted(element % element_count(x) for element in elements)
    groups = [
        merged if e == merged[0] else [e] for e in range(element_count(x)) if e not in merged[1:]
    ]
    return wide(x)[..., _unions(groups)]


def max_pool(x: Tensor, element: int = -1) -> Tensor:
    return _partners(x, element).amax(-1)


def avg_pool(x: Tensor, element: int = -1) -> Tensor:
    return _partners(x, element).mean(-1)


def spectral_pool(x: Tensor, element: int = -1, *, shift: str = "difference") -> Tensor:
    """Adds the two halves of the spectrum along `element`, and transforms back."""
    return inverse_fourier(_partners(fourier(x, shift), element).sum(-1), shift)


def cardinality_pool(x: Tensor, reduce: str = "mean") -> Tensor:
    """The mean, sum or amax over the sets of each size."""
    sizes = range(element_count(x) + 1)
    layers = ([a for a in range(x.shape[-1]) if a.bit_count() == size] for size in sizes)
    return torch.stack([getattr(wide(x)[..., sets], reduce)(-1) for sets in layers], -1)


def histogram_pool(x: Tensor, centers: Tensor, widths: Tensor) -> Tensor:
    distances = (wide(x).unsqueeze(-2) - wide(centers)[..., None]) / wide(widths)[..., None]
    return (-(distances**2)).exp().mean(-1)


def permute_elements(x: Tensor, order: Sequence[int]) -> Tensor:
    """New element i is old element `order[i]`."""
    return wide(x)[..., _unions([[element % element_count(x)] for element in order])]


def _unions(groups: list[list[int]]) -> list[int]:
    """The set that each choice of groups makes, by the choice's bit mask."""
    return [
        sum(1 << e for bit, group in enumerate(groups) if choice >> bit & 1 for e in group)
        for choice in range(1 << len(groups))
    ]


def _partners(x: Tensor, element: int) -> Tensor:
    """`x[B]` and `x[B ∪ {element}]`, along a new last axis."""
    bit = 1 << element % element_count(x)
    return wide(x)[..., torch.tensor([[b, b | bit] for b in range(x.shape[-1]) if not b & bit])]
