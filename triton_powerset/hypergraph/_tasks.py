"""The paper's two kinds of task, from any hypergraphs."""

import functools
import random
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from triton_powerset import _checks
from triton_powerset._task import Split, Task
from triton_powerset.hypergraph._incidence import Edges, Incidence, rows


def domain_task(
    hypergraphs: Iterable[Edges] | Mapping[Any, Edges],
    n: int = 10,
    *,
    test_share: float = 0.2,
    seed: int = 0,
) -> Task:
    """Which of the hypergraphs is a subhypergraph from? The class is its place among them.

    Each distinct edge of `n` vertices induces one sample, with its vertices in the edge's order.
    """
    n = _checks.integer("domain_task", "n", n, least=1)
    classes = []
    for place, edges in enumerate(rows("domain_task", "hypergraphs", hypergraphs)):
        incidence = Incidence("domain_task", edges)
        classes.append(incidence.induced(_of_size(incidence, n, f"hypergraph {place}"), n))
    if len(classes) < 2:
        raise ValueError(f"domain_task: there must be two hypergraphs or more, not {len(classes)}")
    return _labelled(classes).cut(test_share, seed)


def closure_task(
    edges: Edges,
    n: int = 10,
    *,
    extend: Literal["clique", "random"] = "clique",
    test_share: float = 0.2,
    seed: int = 0,
) -> Task:
    """Are `n` vertices together in an edge (class 1) or not (class 0)? The full set's entry is 0.

    Class 1 has each distinct edge of `n` vertices. Class 0 has up to as many edges of `n - 1` with
    one more vertex: one that shares an edge with each of the others, or any if `"random"`.
    """
    n = _checks.integer("closure_task", "n", n, least=2)
    _checks.choice("closure_task", "extend", extend, ("clique", "random"))
    draws = random.Random(_checks.integer("closure_task", "seed", seed))
    incidence = Incidence("closure_task", edges)
    closed = _of_size(incidence, n, "the hypergraph")
    extended = _extended(incidence, _of_size(incidence, n - 1, "the hypergraph"), extend, draws)
    if not (opened := list(islice(extended, len(closed)))):
        hint = '. Try extend="random"' if extend == "clique" else ""
        raise ValueError(f"closure_task: no edge of {n - 1} vertices extends to an open set{hint}")
    # In their given order, the place of the added vertex would give the class away.
    classes = ([draws.sample(vertices, n) for vertices in sets] for sets in (opened, closed))
    samples = _labelled([incidence.induced(sets, n) for sets in classes])
    samples.signals[..., -1] = 0
    return samples.cut(test_share, seed)


def _of_size(incidence: Incidence, size: int, name: str) -> list[list[int]]:
    if not (edges := [edge for edge in incidence.edges if len(edge) == size]):
        sizes = sorted({len(edge) for edge in incidence.edges})
        raise ValueError(
            f"{incidence.call}: {name} has no edge of {size} vertices. Its sizes are {sizes}"
        )
    return edges


def _extended(
    incidence: Incidence, edges: list[list[int]], extend: str, draws: random.Random
) -> Iterator[list[int]]:
    """Distinct sets that are in no edge, each made of one of `edges` and a vertex."""

    def members(numbers: np.ndarray) -> set[int]:
        return set().union(*(incidence.edges[number] for number in numbers.tolist()))

    neighbors = functools.cache(lambda vertex: members(incidence.edges_of[vertex]))
    seen = set()
    for edge in draws.sample(edges, len(edges)):
        closing = members(functools.reduce(np.intersect1d, (incidence.edges_of[v] for v in edge)))
        if extend == "clique":
            pool: Any = sorted(set.intersection(*map(neighbors, edge)))
        else:
            pool = range(len(incidence.numbers))
        # One draw more than there are closing vertices must find any other.
        drawn = draws.sample(pool, min(len(closing) + 1, len(pool)))
        for vertex in islice((vertex for vertex in drawn if vertex not in closing), 1):
            if (key := frozenset([*edge, vertex])) not in seen:
                seen.add(key)
                yield [*edge, vertex]


def _labelled(classes: list[Tensor]) -> Split:
    counts = torch.tensor([len(signals) for signals in classes])
    return Split(torch.cat(classes)[:, None], torch.repeat_interleave(counts))
