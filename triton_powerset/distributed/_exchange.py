"""Moves values between ranks, a piece of a shard at a time."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

# A few copies of one piece exist at once, and together they stay under an eighth of a shard.
PIECE_BITS = 6
# Below this, a message costs its latency alone.
LEAST_PIECE_BITS = 8

Peers = Sequence[int | None]
Cutter = Callable[[Tensor], Sequence[Tensor]]


def piece_bits(size: int) -> int:
    """The base-2 logarithm of the number of pieces for a shard of `size` values."""
    return min(max(size.bit_length() - 1 - LEAST_PIECE_BITS, 0), PIECE_BITS)


class Exchange(torch.autograd.Function):
    """Block i goes to `destinations[i]`, and block j of the result comes from `sources[j]`.

    Each list rises, or is `[None]`: nothing is sent, or zeros stand for what is not received.
    """

    @staticmethod
    def forward(
        ctx: Any, blocks: Tensor, group: Any, destinations: Peers, sources: Peers
    ) -> Tensor:
        ctx.way_back = group, sources, destinations
        received = (blocks.new_zeros if sources[0] is None else blocks.new_empty)(blocks.shape)
        size, ranks = blocks.nbytes // len(blocks), range(group.size())
        splits = [[size * (rank in peers) for rank in ranks] for peers in (sources, destinations)]
        # As bytes, because backends lack some dtypes.
        buffers = (
            tensor.view(-1).view(torch.uint8)[: sum(split)]
            for tensor, split in zip(
                (received, blocks.resolve_conj().contiguous()), splits, strict=True
            )
        )
        dist.all_to_all_single(*buffers, *splits, group=group)
        return received

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return Exchange.apply(gradient, *ctx.way_back), None, None, None


class InPieces(torch.autograd.Function):
    """Puts `function(piece of x, *weights)` in each piece of `out`, or adds it if `adds` is set.

    The backward pass runs `function` again, so that nothing from another rank has to be kept.
    """

    @staticmethod
    def forward(
        ctx: Any,
        out: Tensor,
        adds: bool,
        cutters: tuple[Cutter, Cutter],
        function: Callable[..., Tensor],
        x: Tensor,
        *weights: Tensor,
    ) -> Tensor:
        ctx.adds, ctx.cutters, ctx.function = adds, cutters, function
        ctx.save_for_backward(x, *weights)
        ctx.mark_dirty(out)
        for piece, place in zip(cutters[0](x), cutters[1](out), strict=True):
            (place.add_ if adds else place.copy_)(function(piece, *weights).reshape(place.shape))
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, *weights = (tensor.detach() for tensor in ctx.saved_tensors)
        (cut_x, cut_out), of_x = ctx.cutters, x.new_empty(x.shape)
        totals = [
            torch.zeros_like(w.to(torch.promote_types(w.dtype, torch.double))) for w in weights
        ]
        for piece, place, upstream in zip(cut_x(x), cut_x(of_x), cut_out(gradient), strict=True):
            inputs = [tensor.detach().requires_grad_() for tensor in (piece, *weights)]
            with torch.enable_grad():
                y = ctx.function(*inputs)
            of_piece, *parts = torch.autograd.grad(y, inputs, upstream.reshape(y.shape))
            place.copy_(of_piece)
            for total, part in zip(totals, parts, strict=True):
                total += part
        of_weights = (total.to(weight.dtype) for total, weight in zip(totals, weights, strict=True))
        return gradient if ctx.adds else None, None, None, None, of_x, *of_weights
