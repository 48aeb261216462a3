"""Poolings and permutations along the last axis, and their transposes."""

from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from powerset_kernels.numerics import Weights
from powerset_kernels.plan import ceil_log2
from triton_powerset.ops.binding import Axes, Gradients, Kept, Primitive, register
from triton_powerset.ops.modes import is_traced_for_inference
from triton_powerset.ops.rules import AlongLastAxis, batched_alike

# The largest tile of either backend's permutation.
_TILE_ELEMENTS = 12
# Inductor's CPU code is far slower than ours for runs of fewer than 2^4 values.
_FUSED_FROM = 4


class MergePool(AlongLastAxis):
    """With `transposed`, spreads pooled values back, and the other sets get zeros."""

    schema = "merge_pool(Tensor x, int[] elements, bool transposed) -> Tensor"

    @staticmethod
    def allocate(x: Tensor, elements: tuple[int, ...], transposed: bool) -> Tensor:
        return _resized(x, 1 << len(elements) - 1, transposed)

    @staticmethod
    def fill(
        kernels: ModuleType, out: Tensor, x: Tensor, elements: tuple[int, ...], transposed: bool
    ) -> None:
        if transposed:
            return kernels.merge_unpool(x.contiguous(), out, elements)
        kernels.merge_pool(x, out, elements)

    @staticmethod
    def backward(
        gradient: Tensor, _: Any, elements: tuple[int, ...], transposed: bool
    ) -> Gradients:
        return (merge_pool(gradient, elements, not transposed),)

    @staticmethod
    def fusable(x: Tensor, elements: tuple[int, ...], transposed: bool) -> Tensor | None:
        low = elements[0]
        is_quick = (low == 0 or low >= _FUSED_FROM) and x.dtype.itemsize >= 4
        if transposed or elements != (low, low + 1) or not is_quick:
            return None
        fours = x.unflatten(-1, (x.shape[-1] // 2 ** (low + 2), 4, 2**low))
        return fours[..., ::3, :].flatten(-3).contiguous()


class PairPool(AlongLastAxis):
    """`y[B] = weights[0] · x[B] + weights[1] · x[B ∪ {element}]`, or the transpose of that."""

    schema = "pair_pool(Tensor x, int element, float[] weights, bool transposed) -> Tensor"

    @staticmethod
    def allocate(x: Tensor, element: int, weights: Weights, transposed: bool) -> Tensor:
        return _resized(x, 2, transposed)

    @staticmethod
    def fill(
        kernels: ModuleType,
        out: Tensor,
        x: Tensor,
        element: int,
        weights: Weights,
        transposed: bool,
    ) -> None:
        if transposed:
            return kernels.pair_unpool(x.contiguous(), out, element, weights)
        kernels.pair_pool(x, out, element, weights)

    @staticmethod
    def backward(
        gradient: Tensor, _: Any, element: int, weights: Weights, transposed: bool
    ) -> Gradients:
        return (pair_pool(gradient, element, weights, not transposed),)

    @staticmethod
    def fusable(x: Tensor, element: int, weights: Weights, transposed: bool) -> Tensor | None:
        def weighted_sum(*sides: Tensor) -> Tensor:
            terms = [side * weight for side, weight in zip(sides, weights, strict=True) if weight]
            return sum(terms[1:], terms[0])

        return None if transposed else _fused(weighted_sum, x, element)


class Permute(AlongLastAxis):
    schema = "permute(Tensor x, int[] order) -> Tensor"

    @staticmethod
    def allocate(x: Tensor, order: tuple[int, ...]) -> Tensor:
        return x.new_empty(x.shape)

    @staticmethod
    def fill(kernels: ModuleType, out: Tensor, x: Tensor, order: tuple[int, ...]) -> None:
        x = x.contiguous()
        if x.is_complex():  # the two parts are one more element, which stays put
            x, out = (torch.view_as_real(tensor).flatten(-2) for tensor in (x, out))
            order = 0, *(element + 1 for element in order)
        # Short signals fill a tile together, as one signal with further elements that stay put.
        size = x.numel()
        n = min(ceil_log2(size & -size), _TILE_ELEMENTS)
        kernels.permute(x, out, (*order, *range(len(order), n)))

    @staticmethod
    def backward(gradient: Tensor, _: Any, order: tuple[int, ...]) -> Gradients:
        return (permute(gradient, tuple(map(order.index, range(len(order))))),)


class MaxPool(AlongLastAxis):
    schema = "max_pool(Tensor x, int element) -> Tensor"

    @staticmethod
    def allocate(x: Tensor, element: int) -> Tensor:
        return _resized(x, 2, longer=False)

    @staticmethod
    def fill(kernels: ModuleType, out: Tensor, x: Tensor, element: int) -> None:
        kernels.max_pool(x, out, element)

    @staticmethod
    def keep(out: Tensor, x: Tensor, element: int) -> Kept:
        return (x,), (element,)

    @staticmethod
    def backward(gradient: Tensor, _: Any, x: Tensor, element: int) -> Gradients:
        return (max_unpool(gradient, x, element),)

    @classmethod
    def jvp(cls, tangents: Sequence[Any], *kept: Any) -> Tensor:
        return _at_maxima(tangents[0], *kept)

    @staticmethod
    def fusable(x: Tensor, element: int) -> Tensor | None:
        """Inductor's gradient is far slower than ours, and treats a NaN otherwise."""
        return _fused(torch.maximum, x, element) if is_traced_for_inference(x) else None


class MaxUnpool(Primitive):
    """Hands each pooled value to the larger of its pair in `x`, which has no derivative."""

    schema = "max_unpool(Tensor pooled, Tensor x, int element) -> Tensor"

    @staticmethod
    def allocate(pooled: Tensor, x: Tensor, element: int) -> Tensor:
        return pooled.new_empty(x.shape)

    @staticmethod
    def fill(kernels: ModuleType, out: Tensor, pooled: Tensor, x: Tensor, element: int) -> None:
        kernels.max_unpool(pooled.contiguous(), x.contiguous(), out, element)

    @staticmethod
    def keep(out: Tensor, pooled: Tensor, x: Tensor, element: int) -> Kept:
        return (x,), (element,)

    @staticmethod
    def backward(gradient: Tensor, _: Any, x: Tensor, element: int) -> Gradients:
        return (_at_maxima(gradient, x, element),)

    @staticmethod
    def jvp(tangents: Gradients, x: Tensor, element: int) -> Tensor:
        return torch.zeros_like(x) if tangents[0] is None else max_unpool(tangents[0], x, element)

    @staticmethod
    def vmap(axes: Axes, pooled: Tensor, x: Tensor, element: int) -> Tensor:
        return max_unpool(*batched_alike(axes, pooled, x), element)


def _resized(x: Tensor, ratio: int, longer: bool) -> Tensor:
    *leading, length = x.shape
    return x.new_empty(*leading, length * ratio if longer else length // ratio)


def _fused(combine: Callable[..., Tensor], x: Tensor, element: int) -> Tensor | None:
    """Half types would be rounded twice."""
    if element < _FUSED_FROM or x.dtype.itemsize < 4:
        return None
    pairs = x.unflatten(-1, (x.shape[-1] // 2 ** (element + 1), 2, 2**element))
    return combine(*(side.flatten(-2) for side in pairs.unbind(-2))).contiguous()


def _at_maxima(values: Tensor, x: Tensor, element: int) -> Tensor:
    """The transpose of `max_unpool`."""
    shares = max_unpool(_resized(x, 2, longer=False).fill_(1), x, element)
    return pair_pool(values * shares, element, (1.0, 1.0), False)


merge_pool = register(MergePool)
pair_pool = register(PairPool)
permute = register(Permute)
max_pool = register(MaxPool)
max_unpool = register(MaxUnpool)
