"""The fastest forms of the ops that we know in plain PyTorch. They are baselines, nothing more."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from powerset_kernels.factors import Factor, transposed
from powerset_kernels.taps import set_count, tap_masks, tap_sizes
from triton_powerset._shifts import HADAMARD, SHIFTS, ZETA


def kron_transform(x: Tensor, factors: Sequence[Any] | Tensor) -> Tensor:
    """One sweep of butterflies for each element. A factor of None leaves its element alone."""
    for element, factor in enumerate(factors):
        if factor is not None:
            halves = _pairs(x, element).unbind(-2)
            x = torch.stack([_combine(row, *halves) for row in factor], -2).flatten(-3)
    return x


def conv(x: Tensor, weight: Tensor, bias: Tensor, shift: str) -> Tensor:
    """One product for each tap, on only the half of `x` that the tap reads."""
    top, bottom = SHIFTS[shift].matrix
    y = weight[:, :, 0] @ x + bias[:, None]
    for element in range(weight.shape[2] - 1):
        tap = weight[:, :, 1 + element]
        if any(top) and any(bottom) and top != bottom:
            term = _pairs(tap @ x, element).flip(-2)
        else:
            read = _combine(max(top, bottom), *_pairs(x, element).unbind(-2))
            term = (tap @ read.flatten(-2)).unflatten(-1, (-1, 1, 1 << element))
            if top != bottom:
                term = torch.nn.functional.pad(term, (0, 0, int(any(bottom)), int(any(top))))
        y = (_pairs(y, element) + term).flatten(-3)
    return y


def diagonal_filter(x: Tensor, response: Tensor) -> Tensor:
    return torch.einsum("oia,bia->boa", response, x)


def multi_hop_conv(x: Tensor, weight: Tensor, hops: int, shift: str) -> Tensor:
    """One product for each tap."""
    n, matrix = elements(x), SHIFTS[shift].matrix
    terms = (
        weight[:, :, tap] @ kron_transform(x, [matrix if q >> e & 1 else None for e in range(n)])
        for tap, q in enumerate(tap_masks(n, hops).tolist())
    )
    return functools.reduce(operator.add, terms)


def named_transform(x: Tensor, factor: Factor) -> Tensor:
    return kron_transform(x, [factor] * elements(x))


def folded_zeta(x: Tensor, combine: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    for element in reversed(range(elements(x))):
        absent, present = _pairs(x, element).unbind(-2)
        x = torch.stack([absent, combine(absent, present)], -2).flatten(-3)
    return x


def first_maximum(a: Tensor, b: Tensor) -> Tensor:
    """`torch.maximum` would share a tie's gradient."""
    return torch.where(a >= b, a, b) if a.requires_grad else torch.maximum(a, b)


def first_minimum(a: Tensor, b: Tensor) -> Tensor:
    return torch.where(a <= b, a, b) if a.requires_grad else torch.minimum(a, b)


def inverse_fourier(x: Tensor, shift: str) -> Tensor:
    y = named_transform(x, SHIFTS[shift].inverse)
    return y if SHIFTS[shift].inverse_scale == 1 else y / x.shape[-1]


def spectral_conv(x: Tensor, response: Tensor, shift: str) -> Tensor:
    spectrum = named_transform(x, SHIFTS[shift].fourier)
    return inverse_fourier(diagonal_filter(spectrum, response), shift)


def convolve(x: Tensor, h: Tensor, shift: str) -> Tensor:
    spectrum = named_transform(x, SHIFTS[shift].fourier)
    return inverse_fourier(spectrum * named_transform(h, SHIFTS[shift].response), shift)


def subset_convolve(f: Tensor, g: Tensor) -> Tensor:
    members = _size_members(f.shape[-1], f.dtype, f.device).T
    a, b = (named_transform(x.unsqueeze(-2) * members, HADAMARD) for x in (f, g))
    terms = [
        (a[..., : k + 1, :] * b[..., : k + 1, :].flip(-2)).sum(-2) for k in range(len(members))
    ]
    return (named_transform(torch.stack(terms, -2), HADAMARD) * members).sum(-2) / f.shape[-1]


def matched_pattern(h: Tensor, subset: range, shift: str) -> Tensor:
    identity, matrix = ((1, 0), (0, 1)), SHIFTS[shift].matrix
    sides = [int(element in subset) for element in range(elements(h))]
    row = kron_transform(h, [transposed((identity[side], matrix[side])) for side in sides])
    return torch.nn.functional.normalize(row, dim=-1)


def subset_sums(values: Tensor) -> Tensor:
    sums = torch.zeros_like(values[..., :1])
    for value in values.split(1, -1):
        sums = torch.cat([sums, sums + value], -1)
    return sums


def banzhaf_values(v: Tensor) -> Tensor:
    gains = (_pairs(v, e).diff(dim=-2).flatten(-3) for e in range(elements(v)))
    return torch.stack([gain.mean(-1) for gain in gains], -1)


def shapley_values(v: Tensor) -> Tensor:
    """A weighted sum of each element's gains."""
    n = elements(v)
    by_size = v.new_tensor([1 / (n * set_count(n - 1, size)) for size in range(n)])
    weights = _size_members(2 ** (n - 1), v.dtype, v.device) @ by_size
    return torch.stack([_pairs(v, e).diff(dim=-2).flatten(-3) @ weights for e in range(n)], -1)


def pair_interactions(v: Tensor) -> Tensor:
    """k-SII of order 2. A pair's score is one element's Shapley value in the other's gains."""
    n = elements(v)
    gains = (_pairs(v, e).diff(dim=-2).flatten(-3) for e in range(n - 1))
    pairs = torch.cat([shapley_values(gain)[..., e:] for e, gain in enumerate(gains)], -1)
    members = torch.nn.functional.one_hot(torch.triu_indices(n, n, 1, device=v.device)).sum(0)
    return torch.cat([shapley_values(v) - pairs @ members.to(v.dtype) / 2, pairs], -1)


def energy_by_order(v: Tensor) -> Tensor:
    squares = named_transform(v - v.mean(-1, keepdim=True), HADAMARD).square()
    return squares @ _size_members(v.shape[-1], v.dtype, v.device) / squares.sum(-1, keepdim=True)


def cut(w: Tensor) -> Tensor:
    inside = named_transform(w, ZETA["subsets"])
    return inside[..., -1:] + inside[..., :1] - inside - inside.flip(-1)


def vertex_patterns(w: Tensor) -> Tensor:
    members = _size_members(w.shape[-1] // 2, w.dtype, w.device)
    counts = [_pairs(w, e)[..., 1, :].flatten(-2) @ members for e in range(elements(w))]
    return torch.nn.functional.pad(torch.stack(counts, -2), (1, 0))


def merge_pool(x: Tensor) -> Tensor:
    return x.unflatten(-1, (-1, 4))[..., ::3].flatten(-2).contiguous()


def max_pool(x: Tensor) -> Tensor:
    return torch.maximum(*x.chunk(2, -1))


def avg_pool(x: Tensor) -> Tensor:
    absent, present = x.chunk(2, -1)
    return torch.lerp(absent, present, 0.5)


def spectral_pool(x: Tensor, shift: str) -> Tensor:
    (a, b), (c, d) = SHIFTS[shift].fourier
    absent, present = x.chunk(2, -1)
    return torch.add((a + c) * absent, present, alpha=b + d)


def cardinality_pool(x: Tensor) -> Tensor:
    return x @ _size_members(x.shape[-1], x.dtype, x.device, mean=True)


def largest_by_size(x: Tensor) -> Tensor:
    sizes = _sizes(x.shape[-1], x.device).expand_as(x)
    lowest = x.new_full((*x.shape[:-1], elements(x) + 1), -math.inf)
    return lowest.scatter_reduce(-1, sizes, x, "amax")


def histogram_pool(x: Tensor, centers: Tensor, widths: Tensor) -> Tensor:
    distances = (x.unsqueeze(-2) - centers[..., None]) / widths[..., None]
    return torch.exp(-distances.square()).mean(-1)


def neighborhood_conv(x: Tensor, neighbors: Tensor, weight: Tensor) -> Tensor:
    index = (neighbors.flatten() + 1).expand(*x.shape[:2], -1)
    gathered = torch.nn.functional.pad(x, (1, 0)).gather(2, index)
    return weight.flatten(1) @ gathered.view(len(x), -1, neighbors.shape[1])


def reverse_elements(x: Tensor) -> Tensor:
    n = elements(x)
    return x.reshape(-1, *[2] * n).permute(0, *range(n, 0, -1)).reshape(x.shape)


def elements(x: Tensor) -> int:
    return x.shape[-1].bit_length() - 1


@functools.lru_cache(maxsize=4)
def _size_members(
    length: int, dtype: torch.dtype, device: torch.device, mean: bool = False
) -> Tensor:
    """`(2^n, n + 1)`: a column that adds, or averages, the sets of each size."""
    members = torch.nn.functional.one_hot(_sizes(length, device))
    return (members / members.sum(0, dtype=torch.float64) if mean else members).to(dtype)


@functools.lru_cache(maxsize=2)
def _sizes(length: int, device: torch.device) -> Tensor:
    n = length.bit_length() - 1
    return torch.as_tensor(tap_sizes(n, n), device=device)


def _pairs(x: Tensor, element: int) -> Tensor:
    return x.unflatten(-1, (-1, 2, 1 << element))


def _combine(row: Any, absent: Tensor, present: Tensor) -> Tensor:
    if isinstance(row, Tensor):
        return torch.addcmul(row[0] * absent, row[1], present)
    terms = list(zip(row, (absent, present), strict=True))
    added = [value for sign, value in terms if sign > 0] or [torch.zeros_like(absent)]
    subtracted = [value for sign, value in terms if sign < 0]
    return functools.reduce(operator.sub, subtracted, functools.reduce(operator.add, added))
