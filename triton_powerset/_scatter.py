"""A signal from values at scattered subsets."""

import torch
from torch import Tensor


def scattered(sets: Tensor, values: Tensor, n: int, reduce: str, fill: float = 0) -> Tensor:
    """`reduce` combines one set's values. Sorted sums give the same bits on every call."""
    sets, order = sets.sort(stable=True)
    distinct, segments, counts = sets.unique_consecutive(return_inverse=True, return_counts=True)
    values = values[order]
    if reduce in ("first", "last") or not len(values):
        combined = values[counts.cumsum(0) - (counts if reduce == "first" else 1)]
    elif values.is_floating_point():
        combined = torch.segment_reduce(values.double(), reduce, lengths=counts).to(values.dtype)
    else:
        name = "sum" if reduce == "sum" else f"a{reduce}"
        combined = counts.scatter_reduce(0, segments, values.long(), name, include_self=False)
    return combined.new_full((2**n,), fill).index_copy_(0, distinct, combined)
