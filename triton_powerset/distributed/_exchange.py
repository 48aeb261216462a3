"""Moves values between ranks, a piece of a shard at a time."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from triton_powerset.distributed._shards import refuse_second_derivatives

# About seven copies of a piece exist at once, and the allocator holds on to several times that.
# Together they must stay under an eighth of a shard.
PIECE_BITS = 8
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
        from_each, to_each = (
            [size * (r in peers) for r in ranks] for peers in (sources, destinations)
        )
        sent = blocks.resolve_conj().contiguous()
        buffers = _bytes(received)[: sum(from_each)], _bytes(sent)[: sum(to_each)]
        dist.all_to_all_single(*buffers, from_each, to_each, group=group)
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
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        refuse_second_derivatives()
        (x, *weights), (cut_x, cut_out) = ctx.saved_tensors, ctx.cutters
        needed = ctx.needs_input_grad[4:]
        of_x = x.new_empty(x.shape) if needed[0] else x
        totals: list[Any] = [0.0 for _ in weights]
        pieces = zip(cut_x(x), cut_x(of_x), cut_out(gradient), strict=True)
        for piece, place, upstream in pieces if any(needed) else ():
            inputs = [
                t.detach().requires_grad_(n) for t, n in zip((piece, *weights), needed, strict=True)
            ]
            with torch.enable_grad():
                y = ctx.function(*inputs)
            y.backward(upstream.reshape(y.shape))
            if needed[0]:
                place.copy_(inputs[0].grad)
            totals = [total + _widened(t.grad) for total, t in zip(totals, inputs[1:], strict=True)]
        gradients = (g if n else None for g, n in zip((of_x, *totals), needed, strict=True))
        return gradient if ctx.adds else None, None, None, None, *gradients


def _widened(gradient: Tensor | None) -> Any:
    return (
        0.0 if gradient is None else gradient.to(torch.promote_types(gradient.dtype, torch.double))
    )


def _bytes(tensor: Tensor) -> Tensor:
    """Backends lack some dtypes."""
    return tensor.view(-1).view(torch.uint8)
