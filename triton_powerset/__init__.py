"""Transforms, convolutions and pooling of set functions.

A set function on n elements is a tensor whose last axis has length 2^n. Bit i of an index is set
when element i is in the subset.
"""

import importlib
from types import ModuleType

from triton_powerset import games, hypergraph, nn, reference
from triton_powerset._filtering import (
    conv,
    convolve,
    diagonal_filter,
    spectral_conv,
    subset_convolve,
)
from triton_powerset._lattice import plot_lattice
from triton_powerset._neighborhoods import neighborhood_conv
from triton_powerset._patterns import matched_pattern
from triton_powerset._pooling import (
    avg_pool,
    cardinality_pool,
    histogram_pool,
    max_pool,
    merge_pool,
    permute_elements,
    spectral_pool,
)
from triton_powerset._subsets import membership, subset_elements, subset_index, subset_sums
from triton_powerset._tables import from_table, tabulate
from triton_powerset._transforms import (
    apply_shift,
    fourier,
    frequency_response,
    hadamard,
    inverse_fourier,
    kron_transform,
    mobius,
    zeta,
)
from triton_powerset.ops.backend import use_backend

__all__ = [
    "apply_shift",
    "avg_pool",
    "cardinality_pool",
    "conv",
    "convolve",
    "diagonal_filter",
    "fourier",
    "frequency_response",
    "from_table",
    "games",
    "hadamard",
    "histogram_pool",
    "hypergraph",
    "inverse_fourier",
    "kron_transform",
    "matched_pattern",
    "max_pool",
    "membership",
    "merge_pool",
    "mobius",
    "neighborhood_conv",
    "nn",
    "permute_elements",
    "plot_lattice",
    "reference",
    "spectral_conv",
    "spectral_pool",
    "subset_convolve",
    "subset_elements",
    "subset_index",
    "subset_sums",
    "tabulate",
    "use_backend",
    "zeta",
]


def __getattr__(name: str) -> ModuleType:
    if name == "distributed":
        return importlib.import_module("triton_powerset.distributed")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
