"""Rules that several primitives share."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from triton_powerset.ops.binding import Axes, Gradients, Kept, Primitive


class AlongLastAxis(Primitive):
    """An op on the last axis of one tensor. It is linear unless a subclass says otherwise."""

    @staticmethod
    def keep(result: Tensor, x: Tensor, *options: Any) -> Kept:
        return (), options

    @classmethod
    def jvp(cls, tangents: Gradients, *options: Any) -> Tensor:
        return cls.op(tangents[0], *options)

    @classmethod
    def vmap(cls, axes: Axes, x: Tensor, *options: Any) -> Tensor:
        return cls.op(x.movedim(axes[0], 0), *options)


def batched_alike(axes: Axes, *tensors: Tensor) -> list[Tensor]:
    """Each tensor with the vmapped axis first. One that has none is expanded along it."""
    pairs = list(zip(tensors, axes, strict=False))
    count = next(tensor.shape[axis] for tensor, axis in pairs if axis is not None)
    return [t.expand(count, *t.shape) if axis is None else t.movedim(axis, 0) for t, axis in pairs]


def product_rule(
    product: Callable[[Tensor, Tensor], Tensor],
    tangents: Sequence[Tensor | None],
    a: Tensor,
    b: Tensor,
) -> Tensor:
    """The tangent of a bilinear `product(a, b)`."""
    pairs = (tangents[0], b), (a, tangents[1])
    terms = [product(u, v) for u, v in pairs if u is not None and v is not None]
    return functools.reduce(operator.add, terms or [torch.zeros_like(product(a, b))])
