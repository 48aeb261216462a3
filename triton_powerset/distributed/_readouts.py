"""Reductions over the subsets. Each rank reduces its shard, and all combine the small results."""

import math

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor
from torch.nn.functional import pad

from powerset_kernels.numerics import SizeWeights, set_counts
from triton_powerset.distributed._shards import Shards, guarded
from triton_powerset.ops import cardinality, sums
from triton_powerset.ops.histogram import histogram as local_histogram


def reduce_by_size(x: DTensor, reduce: str) -> DTensor:
    shards, local = Shards(x), x.to_local()
    before = shards.rank.bit_count()

    def placed(values: Tensor, neutral: float = 0) -> Tensor:
        return shards.gathered(pad(values, (before, shards.n - shards.low - before), value=neutral))

    if reduce != "amax":
        parts = placed(cardinality.reduce_by_size(local, "sum"))
        total = parts.sum(0, dtype=torch.float64)
        if reduce == "mean":
            total = total / set_counts(shards.n, total.dtype, total.device)
        return shards.result(total.to(parts.dtype), replicated=True)
    own = cardinality.reduce_by_size(local, "amax")
    parts = placed(own, -math.inf)
    largest = parts.detach().amax(0)
    if own.requires_grad:  # ties share the gradient evenly, whichever ranks they are on
        ties = placed(cardinality.maxima(local.detach(), own.detach())[1]) * (parts == largest)
        largest = largest + ((parts - parts.detach()).nan_to_num(0) * ties).sum(0) / ties.sum(0)
    return guarded(shards.result(largest, replicated=True), x)


def histogram(x: DTensor, centers: Tensor, widths: Tensor) -> DTensor:
    shards = Shards(x, whole=x.ndim - 2)
    own = local_histogram(x.to_local(), shards.weight(centers), shards.weight(widths))
    return guarded(shards.result(shards.gathered(own).mean(0), replicated=True), x)


def at_empty_set(x: DTensor) -> DTensor:
    shards = Shards(x)
    return shards.result(shards.gathered(x.to_local()[..., :1])[0], replicated=True)


def element_sums(
    x: DTensor, weights: SizeWeights, columns: int, centered: bool, dtype: torch.dtype
) -> DTensor:
    """For Shapley and Banzhaf values, which are centered and have n columns."""
    shards, local = Shards(x), x.to_local()
    low, before = shards.low, shards.rank.bit_count()
    own, shared = (weights[first + before :][: low + 1] for first in (0, shards.n + 1))
    parts = sums.element_sums(local, own + shared, low + 2, centered, torch.float64)
    # That is relative to this shard's first value, and must be to the first shard's.
    origins = shards.gathered(local[..., :1].detach().double())
    none, every, half = (
        math.fsum(w * math.comb(low, k) * (k / max(low, 1)) ** power for k, w in enumerate(each))
        for each, power in ((shared, 0), (own, 0), (own, 1))
    )
    of_ones = parts.new_tensor([none + half] * low + [none, none + every])
    parts = parts + (origins[shards.rank] - origins[0]) * of_ones
    tops = [low + (shards.rank >> bit & 1) for bit in range(shards.n - low)]
    total = shards.gathered(parts[..., [*range(low), *tops]]).sum(0)
    return shards.result(total.to(dtype), replicated=True)
