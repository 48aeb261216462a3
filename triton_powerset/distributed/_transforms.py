"""Transforms: the local elements by the usual kernels, and the top ones between ranks."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor
from torch.nn.functional import pad

from powerset_kernels.factors import Action, Factor, Fold, for_elements, transposed
from powerset_kernels.plan import ceil_div
from triton_powerset.distributed._exchange import Exchange, InPieces, piece_bits
from triton_powerset.distributed._shards import Shards, guarded
from triton_powerset.ops import transform as transforms
from triton_powerset.ops.fold import fold as local_fold
from triton_powerset.ops.kron import kron as local_kron


def transform(x: DTensor, absent: Any, present: Any, dim: int, *options: Any) -> DTensor:
    shards = Shards(x, dim)
    return shards.result(_Transform.apply(x.to_local(), shards, (absent, present), *options))


def transform_into(x: DTensor, out: DTensor, action: Action, dim: int, *options: Any) -> None:
    places = [(t.device_mesh, t.placements) if isinstance(t, DTensor) else None for t in (x, out)]
    if places[0] != places[1]:
        raise ValueError("x and out must both be DTensors, with one mesh and the same placements")
    if torch.is_grad_enabled() and any(getattr(t, "requires_grad", 0) for t in (x, out, action)):
        raise ValueError("out= cannot be differentiated. Call under torch.no_grad()")
    shards, local = Shards(x, dim), out.to_local()
    action = shards.weight(action).clone() if isinstance(action, Tensor) else action
    target = local if local.is_contiguous() else local.new_empty(local.shape)
    _write(shards, x.to_local(), target, action, *options)
    if target is not local:
        local.copy_(target)
    torch.autograd.graph.increment_version(out)


def kron(x: DTensor, factors: Tensor, dim: int) -> DTensor:
    shards = Shards(x, dim)
    return guarded(_differentiable(shards, x.to_local(), shards.weight(factors)), x, factors)


def fold(x: DTensor, rule: str, receiver: int, dim: int) -> DTensor:
    y = _differentiable(Shards(x, dim), x.to_local(), Fold(rule, receiver))
    return guarded(y, x, y)


class _Transform(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        shards: Shards,
        factor: Factor,
        elements: int | None,
        scale: float,
        dtype: torch.dtype,
    ) -> Tensor:
        ctx.transpose = shards, transposed(factor), elements, scale, dtype
        out = x.new_empty(x.shape, dtype=dtype)
        _write(shards, x, out, factor, elements, scale)
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return _Transform.apply(gradient, *ctx.transpose), *[None] * len(ctx.transpose)


def _write(
    shards: Shards, x: Tensor, out: Tensor, action: Action, elements: int | None, scale: float
) -> None:
    """The top elements get their share of a small scale, so that half types stay in range."""
    low, n = shards.low, shards.n
    share = 2.0 ** (min(math.frexp(scale)[1], 0) * (n - low) // max(n, 1))
    own = None if elements is None else elements & (1 << low) - 1
    transforms.transform_into(x, out, for_elements(action, 0, low), shards.dim, own, scale / share)
    top = shards.ranks - 1 if elements is None else elements >> low
    for piece in _pieces(out) if top else ():
        piece.copy_(across_ranks(piece, shards, for_elements(action, low, n), top, share))


def _differentiable(shards: Shards, x: Tensor, action: Fold | Tensor) -> DTensor:
    """The top elements go first, so that a tied maximum picks the entry that one device picks."""
    low = shards.low
    table = [action] if isinstance(action, Tensor) else []
    if not (torch.is_grad_enabled() and any(tensor.requires_grad for tensor in (x, *table))):
        _write(shards, x, out := x.new_empty(x.shape), action, None, 1.0)
        return shards.result(out)

    def top(piece: Tensor, action: Action = action) -> Tensor:
        return across_ranks(piece, shards, for_elements(action, low, shards.n), shards.ranks - 1)

    if shards.ranks > 1:
        x = InPieces.apply(x.new_empty(x.shape), False, (_pieces, _pieces), top, x, *table)
    return shards.result(
        _applied(x, for_elements(action, 0, low), shards.dim) if low else x.clone()
    )


def across_ranks(x: Tensor, shards: Shards, action: Action, top: int, scale: float = 1.0) -> Tensor:
    """Transforms the elements in `top`, a bit mask of the rank, by the route that sends less."""
    ranks, flat = shards.ranks, x.flatten()
    gives = _gives(action)
    if top.bit_count() * sum(gives) / 2 > 2 * (ranks - 1) / ranks:
        everyone = shards.group, range(ranks), range(ranks)
        blocks = pad(flat, (0, -len(flat) % ranks)) if len(flat) % ranks else flat
        blocks = Exchange.apply(blocks.view(ranks, len(blocks) // ranks), *everyone)
        blocks = _applied(blocks, action, 0, None if top == ranks - 1 else top, scale)
        return Exchange.apply(blocks, *everyone).flatten()[: len(flat)].view(x.shape)
    bits = [bit for bit in range(top.bit_length()) if top >> bit & 1]
    for bit in bits[::-1] if isinstance(action, Fold) else bits:
        side, partner = shards.rank >> bit & 1, shards.rank ^ 1 << bit
        peers = ([partner if gives[end] else None] for end in (side, 1 - side))
        flat = torch.stack(
            [flat, Exchange.apply(flat[None], shards.group, *peers)[0]][:: 1 - 2 * side]
        )
        flat, scale = _applied(flat, for_elements(action, bit, bit + 1), 0, None, scale)[side], 1.0
    return flat.view(x.shape)


def _gives(action: Action) -> tuple[bool, bool]:
    """Whether the sets without and with an element matter to their partners."""
    if isinstance(action, Tensor):
        return True, True
    if isinstance(action, Fold):
        return action.receiver == 1, action.receiver == 0
    return action[1][0] != 0, action[0][1] != 0


def _applied(
    x: Tensor, action: Action, dim: int, elements: int | None = None, scale: float = 1.0
) -> Tensor:
    if isinstance(action, Tensor):
        return local_kron(x, action, dim)
    if isinstance(action, Fold):
        return local_fold(x, *action, dim)
    return transforms.transform(x, action, dim, elements, scale, x.dtype)


def _pieces(x: Tensor) -> Sequence[Tensor]:
    """They are views wherever `x` is contiguous."""
    return x.reshape(-1).split(max(ceil_div(x.numel(), 1 << piece_bits(x.numel())), 1))
