"""A convolution on any graph."""

import torch
from torch import Tensor
from torch.nn.functional import embedding, pad

from powerset_kernels.factors import compute_dtype
from powerset_kernels.plan import ceil_div
from triton_powerset import _checks
from triton_powerset._filtering import check_layer
from triton_powerset.ops.binding import are_plain

# On a larger graph, the weight's gradient adds this many vertices at a time.
_BLOCK = 256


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
    (batch, channels, _), (taps, count) = x.shape, neighbors.shape
    block = min(_BLOCK, max(count, 1))
    blocks = ceil_div(count, block)
    # A row holds all channels of one vertex of one sample. The first vertex is zeros.
    rows = pad(x.to(compute_dtype(x.dtype)).permute(2, 0, 1), (0, 0, 0, 0, 1, 0)).flatten(0, 1)
    vertices = pad(neighbors.T.long() + 1, (0, 0, 0, blocks * block - count))
    samples = torch.arange(batch, device=x.device)[:, None, None]
    # Unlike indexing, an embedding adds up its gradient in a fixed order on every device.
    gathered = embedding(vertices * batch + samples, rows).to(x.dtype)
    gathered = gathered.reshape(batch * blocks, block, taps * channels)
    matrix = weight.permute(2, 1, 0).flatten(0, 1)
    y = gathered.bmm(matrix.expand(batch * blocks, -1, -1)) if blocks > 1 else gathered @ matrix
    y = y.reshape(batch, blocks * block, len(weight))[:, :count].mT
    return (y if bias is None else y + bias[:, None].to(y.dtype)).contiguous()


def _check_neighbors(x: Tensor, neighbors: Tensor, taps: int) -> None:
    call = "neighborhood_conv"
    _checks.indices(call, "neighbors", neighbors)
    _checks.same_device(call, x, "neighbors", neighbors)
    if neighbors.ndim != 2 or len(neighbors) != taps:
        raise ValueError(
            f"{call}: neighbors has shape {tuple(neighbors.shape)}, but needs ({taps}, vertices): "
            "a row for each tap of weight"
        )
    # Where values cannot be read, the embedding still refuses an index that is out of range.
    is_captured = neighbors.is_cuda and torch.cuda.is_current_stream_capturing()
    if are_plain(neighbors) and neighbors.numel() and not is_captured:
        least, most = torch.stack(neighbors.long().aminmax()).tolist()
        if least < -1 or most >= x.shape[-1]:
            raise ValueError(
                f"{call}: neighbors holds {least if least < -1 else most}, but x has "
                f"{x.shape[-1]} vertices, so it must hold -1 to {x.shape[-1] - 1}"
            )
