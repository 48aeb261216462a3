"""Relabels vertices by their patterns, so that like vertices of different samples share a bit.

A batch is `(samples, 2^n)`, or `(samples, channels, 2^n)` with one order for all channels.
"""

import functools

import numpy as np
import torch
from torch import Tensor

from triton_powerset import _checks
from triton_powerset._subsets import subset_sums
from triton_powerset.ops.cardinality import reduce_by_size
from triton_powerset.ops.modes import are_ordinary
from triton_powerset.ops.neighbors import gather_neighbors
from triton_powerset.ops.pooling import pair_pool

# Up to here, gathering the edges of all vertices takes less time than two calls for each.
_MOST_GATHERED_VALUES = 1 << 14


def vertex_patterns(w: Tensor) -> Tensor:
    """`(..., n, n + 1)`: for each vertex and size, the total weight of its edges of that size.

    >>> tp.hypergraph.vertex_patterns(torch.tensor([0, 0, 1, 2]))
    tensor([[0, 0, 2],
            [0, 1, 2]])
    """
    _checks.real_valued("vertex_patterns", "w", w)
    n = _checks.ground_set("vertex_patterns", w, name="w")
    if n == 0:
        return w[..., :0, None]
    if w.is_floating_point():
        return torch.nn.functional.pad(_weights_by_size(w, n), (1, 0)).to(dtype=w.dtype)
    # float64 adds up 22 bits at a time exactly.
    whole = w.long()
    digits = torch.stack([whole & 2**22 - 1, whole >> 22 & 2**22 - 1, whole >> 44])
    low, middle, high = vertex_patterns(digits.double()).long()
    return low + (middle << 22) + (high << 44)


def _weights_by_size(w: Tensor, n: int) -> Tensor:
    """`(..., n, n)`. Both ways add up the same halves of `w`, so they give the same bits."""
    if are_ordinary([w]) and 0 < n * w.numel() <= _MOST_GATHERED_VALUES:
        halves = gather_neighbors(w.reshape(-1, 1, 2**n), _holders(n, w.device), 2**n, False)
        return reduce_by_size(halves, "sum").view(*w.shape[:-1], n, n)
    each = (pair_pool(w, element, (0.0, 1.0), False) for element in range(n))
    return torch.stack([reduce_by_size(half, "sum") for half in each], -2)


@functools.cache
def _holders(n: int, device: torch.device) -> Tensor:
    """`(1, n, 2^(n-1))`: the sets that hold each vertex."""
    sets = [[index for index in range(2**n) if index >> vertex & 1] for vertex in range(n)]
    with torch.inference_mode(False):  # a later call may have to save it for a gradient
        return torch.tensor([sets], device=device)


def align(w: Tensor, template: Tensor | None = None) -> Tensor:
    """Relabels each sample: by falling degree, or so that its patterns are nearest the template's.

    Equal degrees are ordered by the counts of small edges first. Equal patterns keep their order.

    >>> tp.hypergraph.align(torch.tensor([0, 0, 1, 2]))
    tensor([0, 1, 0, 2])
    """
    samples = _samples("align", w)
    patterns = _patterns("align", samples)
    orders = np.lexsort([*np.moveaxis(-patterns, -1, 0)[::-1], -patterns.sum(-1)])
    if template is not None:
        _checks.real_valued("align", "template", template)
        one = _samples("align", template[None]) if template.ndim < 3 else template
        if one.shape != (1, *samples.shape[1:]):
            raise ValueError(
                f"align: template has shape {tuple(template.shape)}, but needs that of one sample: "
                f"{tuple(w.shape[min(w.ndim - 1, 1) :])}"
            )
        orders = _assigned(patterns, _patterns("align", one))
    return _relabelled(samples, orders).reshape(w.shape)


def supergraph(w: Tensor) -> Tensor:
    """A template for `align`: samples of similar weight are aligned and merged, until one is left.

    It is their mean. So every sample, relabelled, lies within its non-zero edges.

    >>> tp.hypergraph.supergraph(torch.tensor([[0.0, 1, 0, 1], [0, 0, 1, 0]]))
    tensor([0.0000, 1.0000, 0.0000, 0.5000])
    """
    if not len(samples := _samples("supergraph", w)):
        raise ValueError("supergraph: w has no samples")
    graphs = align(samples.detach().double())
    counts = graphs.new_ones(len(graphs), 1, 1)
    while pairs := len(graphs) // 2:
        order = graphs.sum((1, 2)).argsort(stable=True)
        first, second, rest = order[: 2 * pairs : 2], order[1 : 2 * pairs : 2], order[2 * pairs :]
        patterns, targets = (_patterns("supergraph", graphs[part]) for part in (second, first))
        matched = _relabelled(graphs[second], _assigned(patterns, targets))
        totals = counts[first] + counts[second]
        merged = graphs[first].lerp(matched, counts[second] / totals)
        graphs, counts = torch.cat([merged, graphs[rest]]), torch.cat([totals, counts[rest]])
    dtype = w.dtype if w.is_floating_point() else torch.get_default_dtype()
    return graphs.reshape(w.shape[min(w.ndim - 1, 1) :]).to(dtype)


def _samples(call: str, w: Tensor) -> Tensor:
    """As `(samples, channels, 2^n)`."""
    _checks.real_valued(call, "w", w)
    _checks.ground_set(call, w, name="w")
    if w.ndim > 3:
        raise ValueError(f"{call}: w has shape {tuple(w.shape)}, but needs at most three axes")
    return w if w.ndim == 3 else w.reshape(-1, 1, w.shape[-1])


def _patterns(call: str, samples: Tensor) -> np.ndarray:
    """`(samples, n, features)`."""
    patterns = vertex_patterns(samples.detach().double()).transpose(1, 2).flatten(2)
    if not patterns.isfinite().all():
        raise ValueError(f"{call}: a weight is NaN or infinite, so vertices cannot be compared")
    return patterns.numpy(force=True)


def _assigned(patterns: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The least squared distance is the largest sum of inner products."""
    from scipy.optimize import linear_sum_assignment

    # A power of two keeps the products in range, and leaves their ties as they are.
    patterns, targets = (
        np.ldexp(each, -np.frexp(abs(each).max((1, 2), keepdims=True, initial=0))[1])
        for each in (patterns, targets)
    )
    orders = np.empty(patterns.shape[:2], np.int64)
    for order, own, gains in zip(orders, patterns, targets @ patterns.swapaxes(1, 2), strict=True):
        best = linear_sum_assignment(gains, maximize=True)[1]
        # Vertices with equal patterns share their places in their old order.
        kinds = np.array([(own == pattern).all(-1).argmax() for pattern in own], np.int64)
        order[kinds[best].argsort(kind="stable")] = kinds.argsort(kind="stable")
    return orders


def _relabelled(samples: Tensor, orders: np.ndarray) -> Tensor:
    sets = subset_sums(torch.from_numpy(1 << orders).to(samples.device))
    return samples.gather(-1, sets[:, None].expand_as(samples))
