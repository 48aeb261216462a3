"""A matrix product at every position: a diagonal filter, and both of its gradients."""

from collections.abc import Sequence
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from triton_powerset.ops.binding import Axes, Gradients, Primitive, register
from triton_powerset.ops.modes import are_plain
from triton_powerset.ops.rules import product_rule
from triton_powerset.ops.sharding import with_rule


class PositionMatmul(Primitive):
    """`out[m, n, p] = Σ a[m, k, p] b[k, n, p]`, in the wider precision, rounded to `dtype`."""

    schema = "position_matmul(Tensor a, Tensor b, ScalarType dtype) -> Tensor"

    @staticmethod
    def allocate(a: Tensor, b: Tensor, dtype: torch.dtype) -> Tensor:
        return a.new_empty(a.shape[0], *b.shape[1:], dtype=dtype)

    @staticmethod
    def fill(kernels: ModuleType, out: Tensor, a: Tensor, b: Tensor, _: Any) -> None:
        a, b = (tensor if tensor.stride(2) == 1 else tensor.contiguous() for tensor in (a, b))
        kernels.position_matmul(a, b, out)

    @staticmethod
    def backward(
        gradient: Tensor, needed: Sequence[bool], a: Tensor, b: Tensor, _: Any
    ) -> Gradients:
        of_a = of_b = None
        if needed[0]:
            of_a = position_matmul(gradient, b.transpose(0, 1), a.dtype)
        if needed[1]:  # a response arrives transposed, and its gradient gets the same layout
            of_b = position_matmul(gradient.transpose(0, 1), a, b.dtype).transpose(0, 1)
        return of_a, of_b

    @staticmethod
    def jvp(tangents: Gradients, a: Tensor, b: Tensor, dtype: torch.dtype) -> Tensor:
        return product_rule(lambda a, b: position_matmul(a, b, dtype), tangents, a, b)

    @staticmethod
    def vmap(axes: Axes, a: Tensor, b: Tensor, dtype: torch.dtype) -> Tensor | None:
        if axes[1] is None:
            a = a.movedim(axes[0], 0)
            return position_matmul(a.flatten(0, 1), b, dtype).unflatten(0, a.shape[:2])
        if axes[0] is None:
            b = b.movedim(axes[1], 1)
            product = position_matmul(a, b.flatten(1, 2), dtype)
            return product.unflatten(1, b.shape[1:3]).movedim(1, 0)
        return None


@with_rule
def add_bias(y: Tensor, bias: Tensor) -> Tensor:
    """`y` is a temporary."""
    return y.add_(bias[:, None]) if are_plain(y, bias) else y + bias[:, None]


position_matmul = register(PositionMatmul)
