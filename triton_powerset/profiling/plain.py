"""The fastest forms of the ops that we know in plain PyTorch. They are baselines, nothing more."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from triton_powerset._shifts import SHIFTS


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


def merge_pool(x: Tensor) -> Tensor:
    return x.unflatten(-1, (-1, 4))[..., ::3].flatten(-2)


def max_pool(x: Tensor) -> Tensor:
    return torch.maximum(*x.chunk(2, -1))


def _pairs(x: Tensor, element: int) -> Tensor:
    return x.unflatten(-1, (-1, 2, 1 << element))


def _combine(row: Any, absent: Tensor, present: Tensor) -> Tensor:
    if isinstance(row, Tensor):
        return torch.addcmul(row[0] * absent, row[1], present)
    terms = sorted(zip(row, (absent, present), strict=True), key=lambda term: -term[0])
    added = [value for sign, value in terms if sign > 0] or [torch.zeros_like(absent)]
    subtracted = [value for sign, value in terms if sign < 0]
    return functools.reduce(operator.sub, subtracted, functools.reduce(operator.add, added))
