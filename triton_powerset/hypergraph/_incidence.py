"""Users' edges, checked and indexed by vertex."""

from collections.abc import Hashable, Iterable, Mapping, Sequence, Set
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor

from triton_powerset import _capacity, _checks

_PLAIN_VERTICES = {int, str}
_EMPTY_CELLS = {"nan", "None", "<NA>"}

Vertices = Iterable[Hashable]
Edges = Iterable[Vertices] | Mapping[Any, Vertices]


def vertex_list(call: str, name: str, vertices: Any) -> list[Any]:
    """Python values, in an order that is the same in every process."""
    if type(vertices) in (list, tuple) and _PLAIN_VERTICES.issuperset(map(type, vertices)):
        return list(vertices)
    if hasattr(vertices, "tolist"):
        vertices = vertices.tolist()
    if isinstance(vertices, str | bytes) or not isinstance(vertices, Iterable):
        raise TypeError(f"{call}: {name} is {vertices!r}, but must be a collection of vertices")
    listed = list(vertices)
    kinds = set(map(type, listed)) - _PLAIN_VERTICES
    if any(issubclass(kind, Tensor) for kind in kinds):
        # Tensors hash by identity, so two that are equal would be two vertices.
        listed = [vertex.item() if isinstance(vertex, Tensor) else vertex for vertex in listed]
    if kinds and any(str(vertex) in _EMPTY_CELLS for vertex in listed if type(vertex) is not str):
        raise ValueError(f"{call}: {name} is {listed}, with an empty cell. Leave padding out")
    if isinstance(vertices, set | frozenset):
        try:
            listed.sort()
        except TypeError:
            listed.sort(key=repr)
    return listed


def distinct_vertices(call: str, name: str, vertices: Any) -> list[Any]:
    listed = vertex_list(call, name, vertices)
    if len(set(listed)) < len(listed):
        raise ValueError(f"{call}: {name} is {listed}, but must name no vertex twice")
    return listed


def rows(call: str, name: str, edges: Any) -> Any:
    if hasattr(edges, "columns"):
        raise TypeError(f"{call}: {name} is a table. Pass its rows, as {name}.values")
    edges = getattr(edges, "edges", edges)
    # The views of xgi and NetworkX are mappings too, but to the attributes of the edges.
    if hasattr(edges, "members"):
        return edges.members()
    _checks.collection(call, name, edges)
    return edges.values() if isinstance(edges, Mapping) and not isinstance(edges, Set) else edges


def edge_lists(call: str, edges: Edges) -> Sequence[Sequence[Any]]:
    each = rows(call, "edges", edges)
    is_nested_list = isinstance(each, list) and {list, tuple}.issuperset(map(type, each))
    if is_nested_list and _PLAIN_VERTICES.issuperset(map(type, chain.from_iterable(each))):
        return each
    return [vertex_list(call, "an edge", edge) for edge in each]


class Incidence:
    """Vertices are numbered as they first appear. A repeated edge is kept once."""

    def __init__(self, call: str, edges: Edges) -> None:
        self.call = call
        self.numbers: dict[Hashable, int] = {}
        distinct: dict[frozenset[int], list[int]] = {}
        for edge in edge_lists(call, edges):
            members = [self.numbers.setdefault(vertex, len(self.numbers)) for vertex in edge]
            distinct.setdefault(frozenset(members), members)
        self.edges = [list(dict.fromkeys(members)) for members in distinct.values()]
        vertices = np.fromiter(chain.from_iterable(self.edges), np.int64)
        owners = np.repeat(np.arange(len(self.edges)), [len(edge) for edge in self.edges])
        # The last entry is empty, and serves every vertex that is in no edge.
        self.edges_of = np.split(owners[vertices.argsort()], np.bincount(vertices).cumsum())

    def numbered(self, vertex_sets: Sequence[Sequence[Hashable]]) -> list[list[int]]:
        kinds = {isinstance(vertex, str) for vertex in self.numbers}
        for vertex in chain.from_iterable(vertex_sets):
            if kinds and isinstance(vertex, str) not in kinds:
                raise TypeError(
                    f"{self.call}: the vertex {vertex!r} can be in no edge, because the edges "
                    f"hold vertices such as {next(iter(self.numbers))!r}"
                )
        return [[self.numbers.get(vertex, -1) for vertex in row] for row in vertex_sets]

    def induced(self, vertex_sets: Sequence[Sequence[int]], n: int) -> Tensor:
        _capacity.signals_fit(self.call, len(vertex_sets), n)
        signals = np.zeros((len(vertex_sets), 2**n), np.float32)
        masks = np.zeros(len(self.edges), np.int64)
        for signal, vertices in zip(signals, vertex_sets, strict=True):
            touched = [self.edges_of[vertex] for vertex in vertices]
            for bit, edges in enumerate(touched):
                masks[edges] |= 1 << bit
            for edges in touched:
                signal[masks[edges]] = 1
                masks[edges] = 0
            signal[0] = 0
        return torch.from_numpy(signals)
