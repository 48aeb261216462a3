"""Hypergraphs as set functions.

`edges` is any iterable of vertex collections, or a mapping to them. A vertex is anything hashable.
"""

from triton_powerset.hypergraph._alignment import align, supergraph, vertex_patterns
from triton_powerset.hypergraph._benson import read_benson
from triton_powerset.hypergraph._signals import association, cut, induced, weights
from triton_powerset.hypergraph._tasks import closure_task, domain_task

__all__ = [
    "align",
    "association",
    "closure_task",
    "cut",
    "domain_task",
    "induced",
    "read_benson",
    "supergraph",
    "vertex_patterns",
    "weights",
]
