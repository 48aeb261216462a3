"""Poolings along the last axis, and their transposes."""

from collections.abc import Sequence
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from triton_powerset.ops.binding import Axes, Gradients, Primitive, register


class MergePool(Primitive):
    """With `transposed`, spreads pooled values back, and the other sets get zeros."""

    schema = "merge_pool(Tensor x, int[] elements, bool transposed) -> Tensor"

    @staticmethod
    def allocate(x: Tensor, elements: list[int], transposed: bool) -> Tensor:
        ratio, length = 1 << len(elements) - 1, x.shape[-1]
        return x.new_empty(*x.shape[:-1], length * ratio if transposed else length // ratio)

    @staticmethod
    def fill(
        kernels: ModuleType, out: Tensor, x: Tensor, elements: list[int], transposed: bool
    ) -> None:
        run = kernels.merge_unpool if transposed else kernels.merge_pool
        run(x.contiguous(), out, tuple(elements))

    @staticmethod
    def keep(out: Tensor, x: Tensor, *options: Any) -> Sequence[Any]:
        return options

    @staticmethod
    def backward(gradient: Tensor, _: Any, elements: list[int], transposed: bool) -> Gradients:
        return (merge_pool(gradient, elements, not transposed),)

    @staticmethod
    def jvp(tangents: Gradients, *options: Any) -> Tensor:
        return merge_pool(tangents[0], *options)

    @staticmethod
    def vmap(axes: Axes, x: Tensor, *options: Any) -> Tensor:
        return merge_pool(x.movedim(axes[0], 0), *options)


class MaxPool(Primitive):
    schema = "max_pool(Tensor x, int element) -> Tensor"

    @staticmethod
    def allocate(x: Tensor, element: int) -> Tensor:
        return x.new_empty(*x.shape[:-1], x.shape[-1] // 2)

    @staticmethod
    def fill(kernels: ModuleType, out: Tensor, x: Tensor, element: int) -> None:
        kernels.max_pool(x.contiguous(), out, element)

    @staticmethod
    def backward(gradient: Tensor, _: Any, x: Tensor, element: int) -> Gradients:
        return (max_unpool(gradient, x, element),)

    @staticmethod
    def jvp(tangents: Sequence[Tensor], x: Tensor, element: int) -> Tensor:
        return _at_maxima(tangents[0], x, element)

    @staticmethod
    def vmap(axes: Axes, x: Tensor, element: int) -> Tensor:
        return max_pool(x.movedim(axes[0], 0), element)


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
    def keep(out: Tensor, pooled: Tensor, x: Tensor, element: int) -> Sequence[Any]:
        return x, element

    @staticmethod
    def backward(gradient: Tensor, _: Any, x: Tensor, element: int) -> Gradients:
        return (_at_maxima(gradient, x, element),)

    @staticmethod
    def jvp(tangents: Gradients, x: Tensor, element: int) -> Tensor:
        return torch.zeros_like(x) if tangents[0] is None else max_unpool(tangents[0], x, element)

    @staticmethod
    def vmap(axes: Axes, pooled: Tensor, x: Tensor, element: int) -> Tensor:
        pooled, x = (
            tensor[None] if axis is None else tensor.movedim(axis, 0)
            for tensor, axis in zip((pooled, x), axes, strict=False)
        )
        batch = torch.broadcast_shapes(pooled.shape[:-1], x.shape[:-1])
        return max_unpool(pooled.expand(*batch, -1), x.expand(*batch, -1), element)


def _at_maxima(values: Tensor, x: Tensor, element: int) -> Tensor:
    """The transpose of `max_unpool`."""
    half = x.shape[-1] // 2
    shares = max_unpool(x.new_ones(*x.shape[:-1], half), x, element)
    pairs = (values * shares).reshape(*x.shape[:-1], half >> element, 2, 1 << element)
    return pairs.sum(-2).reshape(*x.shape[:-1], half)


merge_pool = register(MergePool)
max_pool = register(MaxPool)
max_unpool = register(MaxUnpool)
