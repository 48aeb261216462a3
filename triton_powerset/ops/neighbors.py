"""The values at each vertex's neighbours, as the channels of short signals, and its transpose."""

from types import ModuleType
from typing import Any

from torch import Tensor

from triton_powerset.ops.binding import Axes, Gradients, Kept, Primitive, register


class GatherNeighbors(Primitive):
    """From `(batch, channels, vertices)` to `(batch · blocks, channels · taps, length)`.

    `neighbors` is `(blocks, taps, length)` in int64, with no empty axis. -1 gives a zero.
    """

    schema = (
        "gather_neighbors(Tensor x, Tensor neighbors, SymInt vertices, bool transposed) -> Tensor"
    )

    @staticmethod
    def allocate(x: Tensor, neighbors: Tensor, vertices: int, transposed: bool) -> Tensor:
        (batch, channels, _), (blocks, taps, length) = x.shape, neighbors.shape
        if transposed:
            return x.new_empty(batch // blocks, channels // taps, vertices)
        return x.new_empty(batch * blocks, channels * taps, length)

    @staticmethod
    def fill(
        kernels: ModuleType, out: Tensor, x: Tensor, neighbors: Tensor, _: int, transposed: bool
    ) -> None:
        run = kernels.scatter_neighbors if transposed else kernels.gather_neighbors
        run(x.contiguous(), neighbors.contiguous(), out)

    @staticmethod
    def keep(out: Tensor, x: Tensor, neighbors: Tensor, *options: Any) -> Kept:
        return (neighbors,), options

    @staticmethod
    def backward(
        gradient: Tensor, _: Any, neighbors: Tensor, vertices: int, transposed: bool
    ) -> Gradients:
        return (gather_neighbors(gradient, neighbors, vertices, not transposed),)

    @staticmethod
    def jvp(tangents: Gradients, *kept: Any) -> Tensor:
        return gather_neighbors(tangents[0], *kept)

    @staticmethod
    def vmap(axes: Axes, x: Tensor, *others: Any) -> Tensor | None:
        if axes[1] is not None or not x.numel():
            return None
        x = x.movedim(axes[0], 0)
        return gather_neighbors(x.flatten(0, 1), *others).unflatten(0, (len(x), -1))


gather_neighbors = register(GatherNeighbors)
