"""Convolutions and filters."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor

from powerset_kernels.numerics import compute_dtype
from powerset_kernels.taps import tap_count, tap_masks
from triton_powerset._shifts import SHIFTS
from triton_powerset.distributed._exchange import InPieces, piece_bits
from triton_powerset.distributed._shards import Shards, guarded
from triton_powerset.distributed._transforms import across_ranks
from triton_powerset.ops import conv as convolutions
from triton_powerset.ops import diagonal


def conv(
    x: DTensor, weight: Tensor, bias: Tensor | None, shift: str, hops: int, relu: bool
) -> DTensor:
    """The taps with the same top elements are one local filter, on a copy shifted between ranks."""
    shards = Shards(x, whole=1)
    tops = tap_masks(shards.n - shards.low, hops).tolist()
    # The terms may cancel, so a half type is rounded only once they are all added.
    wide = compute_dtype(x.dtype) if len(tops) > 1 else x.dtype
    local = x.to_local().to(wide)
    counts = [tap_count(shards.low, hops - t.bit_count()) for t in tops]
    filters = shards.weight(weight.to(wide)).split(counts, -1)
    bias = None if bias is None else shards.weight(bias.to(wide))
    y = convolutions.conv(local, filters[0], bias, shift, hops, relu and len(tops) == 1)
    for top, taps in zip(tops[1:], filters[1:], strict=True):
        left = hops - top.bit_count()

        def term(piece: Tensor, taps: Tensor, top: int = top, left: int = left) -> Tensor:
            shifted = across_ranks(piece, shards, SHIFTS[shift].matrix, top)
            return convolutions.conv(shifted, taps, None, shift, left, False)

        # Further hops need the whole shard at once.
        cut = partial(torch.chunk, chunks=1 if left else 1 << piece_bits(local.numel()), dim=-1)
        y = InPieces.apply(y, True, (cut, cut), term, local, taps)
    y = shards.result((y.relu_() if relu and len(tops) > 1 else y).to(x.dtype))
    return guarded(y, x, weight, *[y] * relu)


def position_matmul(x: DTensor, response: Tensor, dtype: torch.dtype) -> DTensor:
    shards = Shards(x, whole=1)
    own = shards.weight(response, by_subset=True)
    return guarded(shards.result(diagonal.position_matmul(x.to_local(), own, dtype)), x, response)


def add_bias(y: DTensor, bias: Any) -> DTensor:
    shards = Shards(y)
    return shards.result(diagonal.add_bias(y.to_local(), shards.weight(bias)))
