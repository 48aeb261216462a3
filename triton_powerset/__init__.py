"""Transforms, convolutions and pooling of set functions.

A set function on n elements is a tensor whose last axis has length 2^n. Bit i of an index is set
when element i is in the subset.
"""

from triton_powerset import hypergraph, nn, reference
from triton_powerset._filtering import conv, convolve, diagonal_filter, spectral_conv
from triton_powerset._lattice import plot_lattice
from triton_powerset._patterns import matched_pattern
from triton_powerset._pooling import (
    avg_pool,
    cardinality_pool,
    max_pool,
    merge_pool,
    permute_elements,
    spectral_pool,
)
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
    "hadamard",
    "hypergraph",
    "inverse_fourier",
    "kron_transform",
    "matched_pattern",
    "max_pool",
    "merge_pool",
    "mobius",
    "nn",
    "permute_elements",
    "plot_lattice",
    "reference",
    "spectral_conv",
    "spectral_pool",
    "use_backend",
    "zeta",
]
