"""A matrix product at every position: a diagonal filter, and both of its gradients."""

from collections.abc import Sequence
from types import ModuleType

from torch import Tensor

from triton_powerset.ops.binding import Axes, Gradients, Primitive, register
from triton_powerset.ops.rules import product_rule


class PositionMatmul(Primitive):
    """`out[m, n, p] = Σ a[m, k, p] b[k, n, p]`."""

    schema = "position_matmul(Tensor a, Tensor b) -> Tensor"

    @staticmethod
    def allocate(a: Tensor, b: Tensor) -> Tensor:
        return a.new_empty(a.shape[0], *b.shape[1:])

    @staticmethod
    def fill(kernels: ModuleType, out: Tensor, a: Tensor, b: Tensor) -> None:
        a, b = (tensor if tensor.stride(2) == 1 else tensor.contiguous() for tensor in (a, b))
        kernels.position_matmul(a, b, out)

    @staticmethod
    def backward(gradient: Tensor, needed: Sequence[bool], a: Tensor, b: Tensor) -> Gradients:
        # A response arrives transposed. This gives its gradient the response's own layout.
        return (
            position_matmul(gradient, b.transpose(0, 1)) if needed[0] else None,
            position_matmul(gradient.transpose(0, 1), a).transpose(0, 1) if needed[1] else None,
        )

    @staticmethod
    def jvp(tangents: Gradients, a: Tensor, b: Tensor) -> Tensor:
        return product_rule(position_matmul, tangents, a, b)

    @staticmethod
    def vmap(axes: Axes, a: Tensor, b: Tensor) -> Tensor | None:
        if axes[1] is None:
            a = a.movedim(axes[0], 0)
            return position_matmul(a.flatten(0, 1), b).unflatten(0, a.shape[:2])
        if axes[0] is None:
            b = b.movedim(axes[1], 1)
            return position_matmul(a, b.flatten(1, 2)).unflatten(1, b.shape[1:3]).movedim(1, 0)
        return None


position_matmul = register(PositionMatmul)
