"""A convolution on any graph."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from powerset_kernels.plan import ceil_div
from triton_powerset import _checks
from triton_powerset._operands import autocast, check_layer, is_readable, out_of_range
from triton_powerset.ops.conv import conv
from triton_powerset.ops.modes import are_plain
from triton_powerset.ops.neighbors import gather_neighbors
from triton_powerset.ops.replay import replayable

_BLOCK = 64  # vertices: enough for whole vectors, and few enough to waste little on padding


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
    neighbors = _checked_neighbors(x, neighbors, weight.shape[2])
    return _convolved(x, neighbors, weight, bias)


@replayable
def _convolved(x: Tensor, neighbors: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if not weight.shape[2]:  # one tap that no vertex uses
        neighbors, weight = pad(neighbors, (0, 0, 0, 1), value=-1), pad(weight, (0, 1))
    # Each block of vertices is a signal, with each tap's neighbours as further channels.
    if not are_plain(x):  # the backward pass keeps the table, which the caller may change
        neighbors = neighbors.clone()
    table, count = _in_blocks(neighbors), neighbors.shape[1]
    signals = autocast(gather_neighbors(x if x.ndim == 3 else x[None], table, x.shape[-1], False))
    matrix = autocast(weight).reshape(weight.shape[0], signals.shape[1], 1)
    y = conv(signals, matrix, None if bias is None else autocast(bias), "difference", 0, False)
    if (blocks := table.shape[0]) > 1:
        y = y.unflatten(0, (y.shape[0] // blocks, blocks)).transpose(1, 2).flatten(2)
    if torch.compiler.is_compiling():  # a slice would tie the graph to the amount of padding
        y = y.index_select(2, torch.arange(count, device=y.device))
    elif y.shape[2] > count:
        y = y[..., :count].contiguous()
    return y if x.ndim == 3 else y[0]


def _in_blocks(neighbors: Tensor) -> Tensor:
    """`(blocks, taps, length)`, where the length is a power of two."""
    (taps, count), length = neighbors.shape, 1
    while length < min(count, _BLOCK):  # comparisons leave a symbolic count symbolic
        length *= 2
    # Longer blocks that fit exactly spare copies. A compiler would make a variant for each choice.
    is_general = torch.compiler.is_compiling()
    if not is_general:
        length = max(length, count & -count)
    blocks = max(ceil_div(count, length), 1)
    if is_general or blocks * length > count:
        neighbors = pad(neighbors, (0, blocks * length - count), value=-1)
    return neighbors.reshape(taps, blocks, length).transpose(0, 1)


def _checked_neighbors(x: Tensor, neighbors: Tensor, taps: int) -> Tensor:
    call = "neighborhood_conv"
    _checks.indices(call, "neighbors", neighbors)
    _checks.same_device(call, x, "neighbors", neighbors)
    if neighbors.ndim != 2 or neighbors.shape[0] != taps:
        raise ValueError(
            f"{call}: neighbors has shape {tuple(neighbors.shape)}, but needs ({taps}, vertices): "
            "a row for each tap of weight"
        )
    neighbors = neighbors.long()
    if not is_readable(neighbors):  # torch's gather still refuses an index that is out of range
        allowed = torch.arange(-1, x.shape[-1], device=x.device)
        return allowed.expand(taps, -1).gather(1, neighbors + 1)
    if (wrong := out_of_range(neighbors, -1, x.shape[-1])) is not None:
        raise ValueError(
            f"{call}: neighbors holds {wrong}, but x has {x.shape[-1]} vertices, "
            f"so it must hold -1 to {x.shape[-1] - 1}"
        )
    return neighbors
