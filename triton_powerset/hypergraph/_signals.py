"""The set functions of a hypergraph."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from powerset_kernels.numerics import widest_dtype
from triton_powerset import _arrays, _capacity, _checks
from triton_powerset._scatter import scattered
from triton_powerset._shifts import SHIFTS, ZETA
from triton_powerset._transforms import zeta
from triton_powerset.hypergraph import _incidence
from triton_powerset.hypergraph._incidence import Edges, Incidence, Vertices
from triton_powerset.ops.memory import reusable
from triton_powerset.ops.transform import transform

_COMPLEMENT = SHIFTS["symmetric_difference"].matrix


def weights(edges: Edges, vertices: Vertices, edge_weights: Any = None) -> Tensor:
    """`w[A]` is the total weight of the edges that equal A. Bit k is `vertices[k]`.

    Each edge weighs 1 by default. A tensor of `edge_weights` keeps its device and its gradient.

    >>> tp.hypergraph.weights([["a", "b"], ["b"], ["b", "a"]], ["a", "b"])
    tensor([0., 0., 1., 2.])
    """
    listed = _incidence.distinct_vertices("weights", "vertices", vertices)
    bits = {vertex: 1 << element for element, vertex in enumerate(listed)}
    try:
        masks = [sum({bits[v] for v in edge}) for edge in _incidence.edge_lists("weights", edges)]
    except KeyError as error:
        raise ValueError(
            f"weights: an edge holds {error.args[0]!r}, which is not among the vertices. "
            "For the part of a hypergraph on some of its vertices, use induced"
        ) from None
    values = _edge_weights(edges, edge_weights, len(masks))
    _capacity.signals_fit("weights", 1, len(bits), values.itemsize, values.device)
    sets = torch.tensor(masks, dtype=torch.int64, device=values.device)
    return scattered(sets, values, len(bits), "sum")


def _edge_weights(edges: Edges, edge_weights: Any, count: int) -> Tensor:
    if edge_weights is None:
        return torch.ones(count)
    if hasattr(edges, "keys") and hasattr(edge_weights, "keys"):  # mappings, or pandas' series
        keys, known = list(edges.keys()), list(edge_weights.keys())
        if absent := set(keys) - set(known):
            raise ValueError(f"weights: edge_weights has no key {absent.pop()!r}, which edges has")
        if keys != known or isinstance(edge_weights, Mapping):
            edge_weights = [edge_weights[key] for key in keys]
    elif isinstance(edge_weights, Mapping):
        raise ValueError("weights: edge_weights is a mapping, so edges must be one too")
    values = _arrays.table("weights", "edge_weights", edge_weights)
    if isinstance(edge_weights, list | tuple) and values.is_floating_point():
        values = values.to(torch.get_default_dtype())
    _checks.shape("weights", "edge_weights", values, (count,), "a weight for each edge")
    if len(unknown := values.isnan().nonzero()):
        raise ValueError(
            f"weights: {len(unknown)} edge_weights are NaN or absent, such as that of edge "
            f"number {int(unknown[0])}"
        )
    return values


@_arrays.also_for_arrays
def association(w: Tensor) -> Tensor:
    """The total weight of the edges inside each set.

    >>> tp.hypergraph.association(torch.tensor([0, 0, 1, 2]))
    tensor([0, 0, 1, 3])
    """
    _checks.signal("association", "w", w)
    return zeta(w)


@_arrays.also_for_arrays
def cut(w: Tensor) -> Tensor:
    """The total weight of the edges that meet both a set and its complement.

    >>> tp.hypergraph.cut(torch.tensor([0, 0, 1, 2]))
    tensor([0, 2, 2, 0])
    """
    _checks.signal("cut", "w", w)
    # A small cut is the difference of large sums.
    inside = transform(w, ZETA["subsets"], w.ndim - 1, None, 1.0, widest_dtype(w.dtype))
    outside = transform(inside, _COMPLEMENT, w.ndim - 1, None, 1.0, inside.dtype)
    uncut = torch.add(inside, outside, out=reusable(outside))
    weight = torch.sub(uncut[..., :1].clone(), uncut, out=reusable(uncut))
    return weight.to(dtype=w.dtype if w.dtype in _checks.INEXACT else torch.int64)


def induced(edges: Edges, vertex_sets: Edges) -> Tensor:
    """`(sets, 2^n)`: 1 at each non-empty intersection of an edge with a set, and 0 elsewhere.

    Bit k is the k-th vertex of each set. A Python `set` counts in sorted order.

    >>> tp.hypergraph.induced([[1, 2, 3], [3, 4]], [[1, 2], [3, 2]])
    tensor([[0., 0., 0., 1.],
            [0., 1., 0., 1.]])
    """
    sets = [
        _incidence.distinct_vertices("induced", "an entry of vertex_sets", vertices)
        for vertices in _incidence.rows("induced", "vertex_sets", vertex_sets)
    ]
    sizes = sorted({len(vertices) for vertices in sets})
    if len(sizes) != 1:
        found = f"has sets of the sizes {sizes}" if sizes else "is empty"
        raise ValueError(f"induced: vertex_sets {found}, but needs sets of one size")
    incidence = Incidence("induced", edges)
    return incidence.induced(incidence.numbered(sets), sizes[0])
