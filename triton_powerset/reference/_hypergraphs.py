"""What is read from the edge weights of a hypergraph."""

import itertools

import torch
from torch import Tensor

from triton_powerset.reference._dense import element_count, multiply, related_sets, set_pairs
from triton_powerset.reference._pooling import cardinality_pool, permute_elements


def association(w: Tensor) -> Tensor:
    return multiply(related_sets(w, "subsets"), w)


def cut(w: Tensor) -> Tensor:
    sets, edges = set_pairs(w)
    return multiply((edges & sets != 0) & (edges & ~sets != 0), w)


def vertex_patterns(w: Tensor) -> Tensor:
    sets, n = torch.arange(w.shape[-1], device=w.device), element_count(w)
    return torch.stack([cardinality_pool(w * (sets >> e & 1), "sum") for e in range(n)], -2)


def align(w: Tensor, template: Tensor) -> Tensor:
    """Of all relabellings of one signal, the one whose patterns are nearest the template's."""
    orders = itertools.permutations(range(element_count(w)))
    return min(
        (permute_elements(w, order) for order in orders),
        key=lambda copy: float(torch.dist(vertex_patterns(copy), vertex_patterns(template))),
    )
