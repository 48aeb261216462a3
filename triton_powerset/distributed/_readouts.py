"""Reductions over the subsets. Each rank reduces its shard, and all combine the small results."""

import math

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor
from torch.nn.functional import pad

from triton_powerset.distributed._shards import Shards, guarded
from triton_powerset.ops import cardinality, histogram, sums


def reduce_by_size(x: DTensor, reduce: str) -> DTensor:
    shards, local = Shards(x), x.to_local()
    before = shards.rank.bit_count()

    def placed(values: Tensor, neutral: float = 0) -> Tensor:
        return shards.gathered(pad(values, (before, shards.n - shards.low - before), value=neutral))

    if reduce != "amax":
        parts = placed(cardinality.reduce_by_size(local, "sum"))
        total = parts.sum(0, dtype=torch.float64)
        if reduce == "mean":
            total = total / total.new_tensor([math.comb(shards.n, k) for k in range(shards.n + 1)])
        return shards.result(total.to(parts.dtype), replicated=True)
    own = cardinality.reduce_by_size(local, "amax")
    parts = placed(own, -math.inf)
    largest = parts.detach().amax(0)
    if own.requires_grad:  # ties share the gradient evenly, whichever ranks they are on
        ties = placed(cardinality.maxima(local.detach(), own.detach())[1]) * (parts == largest)
        largest = largest + ((parts - parts.detach()).nan_to_num(0) * ties).sum(0) / ties.sum(0)
    return guarded(shards.result(largest, replicated=True), x)


def bump_sums(x: DTensor, centers: Tensor, widths: Tensor) -> DTensor:
    shards = Shards(x, whole=x.ndim - 2)
    own = histogram.bump_sums(x.to_local(), shards.weight(centers), shards.weight(widths))
    return guarded(shards.result(shards.gathered(own).sum(0), replicated=True), x)


def ends(x: DTensor) -> DTensor:
    shards = Shards(x)
    parts = shards.gathered(sums.ends(x.to_local()))
    return shards.result(torch.stack([parts[0, ..., 0], parts[-1, ..., -1]], -1), replicated=True)


def contrasts(x: DTensor, weights: list[float]) -> DTensor:
    shards, local = Shards(x), x.to_local()
    low, side = shards.low, [shards.rank >> bit & 1 for bit in range(shards.n - shards.low)]
    own_weights = weights[sum(side) :][: low + 1]
    own = sums.contrasts(local, own_weights)
    # That is relative to this shard's first value, and must be to the first shard's.
    origins = shards.gathered(local[..., :1].detach().double())
    total = math.fsum(w * math.comb(low, k) for k, w in enumerate(own_weights))
    tilt = math.fsum(w * math.comb(low, k) * (2 * k - low) for k, w in enumerate(own_weights))
    own = own + (origins[shards.rank] - origins[0]) * own.new_tensor(
        [tilt / max(low, 1)] * low + [total]
    )
    tops = own[..., -1:] * own.new_tensor([*(2 * bit - 1 for bit in side), 1])
    return shards.result(
        shards.gathered(torch.cat([own[..., :-1], tops], -1)).sum(0), replicated=True
    )
