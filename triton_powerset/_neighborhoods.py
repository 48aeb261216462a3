"""A convolution on any graph."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from powerset_kernels.numerics import compute_dtype
from triton_powerset import _checks
from triton_powerset._filtering import conv
from triton_powerset._operands import check_layer, out_of_range


def neighborhood_conv(
    x: Tensor, neighbors: Tensor, weight: Tensor, bias: Tensor | None = None
) -> Tensor:
    """`y[b, o, v] = bias[o] + Σ weight[o, i, t] · x[b, i, neighbors[t, v]]`.

    `x` is `(batch, in, vertices)` or `(in, vertices)`, with any number of vertices. `neighbors` is
    `(taps, output vertices)`, and -1 means that there is none.

    >>> neighbors = torch.tensor([[0, 1, 2], [1, 0, -1]])  # itself, and another
    >>> tp.neighborhood_conv(torch.tensor([[4.0, 5.0, 1.0]]), neighbors, torch.tensor([[[2.0, 1]]]))
    tensor([[13., 14.,  2.]])
    """
    check_layer("neighborhood_conv", x, "weight", weight, bias)
    _check_neighbors(x, neighbors, weight.shape[2])
    if x.ndim == 2:
        return neighborhood_conv(x[None], neighbors, weight, bias)[0]
    if not len(neighbors):  # one tap that no vertex uses
        neighbors, weight = pad(neighbors.long(), (0, 0, 0, 1), value=-1), pad(weight, (0, 1))
    count = neighbors.shape[1]
    lengths = _powers_of_two(count)
    # The first vertex is zeros. A half type's gradient is added up in single precision.
    source = pad(x.to(compute_dtype(x.dtype)), (1, 0))
    vertices = pad(neighbors.long() + 1, (0, sum(lengths) - count))
    # With each tap's neighbours as further channels, it is a convolution without hops.
    matrix = weight.flatten(1)[..., None]
    parts = [
        conv(_gathered(source, part).to(x.dtype), matrix, bias, hops=0)
        for part in vertices.split(lengths, 1)
    ]
    parts[-1] = parts[-1][..., : count - sum(lengths[:-1])]
    return torch.cat(parts, -1) if len(parts) > 1 else parts[0].contiguous()


def _powers_of_two(count: int) -> list[int]:
    """One or two, whose sum covers `count` with little to spare."""
    whole = _covering(count)
    if torch.compiler.is_compiling():  # so that one compiled variant serves many sizes
        return [whole]
    rest = _covering(count - whole // 2)
    return [whole // 2, rest] if rest < whole // 2 else [whole]


def _covering(count: int) -> int:
    """By comparisons, which leave a symbolic count symbolic."""
    length = 1
    while length < count:
        length *= 2
    return length


def _gathered(source: Tensor, vertices: Tensor) -> Tensor:
    """`(batch, channels · taps, vertices)`, in a way that adds up the gradient in a fixed order."""
    (batch, channels, size), (taps, length) = source.shape, vertices.shape
    if source.is_cpu:
        values = source.gather(2, vertices.flatten().expand(batch, channels, -1))
    else:  # a negative index must fail, and not count from the end
        values = source[..., vertices.masked_fill(vertices < 0, size)]
    return values.reshape(batch, channels * taps, length)


def _check_neighbors(x: Tensor, neighbors: Tensor, taps: int) -> None:
    call = "neighborhood_conv"
    _checks.indices(call, "neighbors", neighbors)
    _checks.same_device(call, x, "neighbors", neighbors)
    if neighbors.ndim != 2 or len(neighbors) != taps:
        raise ValueError(
            f"{call}: neighbors has shape {tuple(neighbors.shape)}, but needs ({taps}, vertices): "
            "a row for each tap of weight"
        )
    # Where values cannot be read, torch still refuses an index that is out of range.
    if (wrong := out_of_range(neighbors, -1, x.shape[-1])) is not None:
        raise ValueError(
            f"{call}: neighbors holds {wrong}, but x has {x.shape[-1]} vertices, "
            f"so it must hold -1 to {x.shape[-1] - 1}"
        )
