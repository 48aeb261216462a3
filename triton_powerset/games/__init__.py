"""Exact answers about a game, a landscape or any other set function `v`.

`v` is a tensor or an array whose last axis has length 2^n. Other axes are a batch.
"""

from triton_powerset.games._interactions import Interactions, interactions
from triton_powerset.games._submodularity import Violation, is_submodular, submodularity_violation
from triton_powerset.games._values import banzhaf_values, energy_by_order, shapley_values

__all__ = [
    "Interactions",
    "Violation",
    "banzhaf_values",
    "energy_by_order",
    "interactions",
    "is_submodular",
    "shapley_values",
    "submodularity_violation",
]
