"""The naive dense definitions: explicit matrices and sums over subsets, in float64.

They share nothing with the kernels and are there to check them. All act on the last axis and are
differentiable. Complex input gives complex128.
"""

from triton_powerset.reference._dense import MAX_ELEMENTS
from triton_powerset.reference._filtering import (
    conv,
    convolve,
    diagonal_filter,
    matched_pattern,
    neighborhood_conv,
    spectral_conv,
    subset_convolve,
)
from triton_powerset.reference._games import (
    banzhaf_values,
    energy_by_order,
    interactions,
    shapley_values,
)
from triton_powerset.reference._hypergraphs import align, association, cut, vertex_patterns
from triton_powerset.reference._layers import (
    deep_sets_table,
    hypercube_conv,
    powerset_rnn,
    set_linear,
    symmetric_conv,
)
from triton_powerset.reference._pooling import (
    avg_pool,
    cardinality_pool,
    histogram_pool,
    max_pool,
    merge_pool,
    permute_elements,
    spectral_pool,
)
from triton_powerset.reference._transforms import (
    apply_shift,
    fourier,
    frequency_response,
    hadamard,
    inverse_fourier,
    kron_transform,
    mobius,
    subset_sums,
    zeta,
)

__all__ = [
    "MAX_ELEMENTS",
    "align",
    "apply_shift",
    "association",
    "avg_pool",
    "banzhaf_values",
    "cardinality_pool",
    "conv",
    "convolve",
    "cut",
    "deep_sets_table",
    "diagonal_filter",
    "energy_by_order",
    "fourier",
    "frequency_response",
    "hadamard",
    "histogram_pool",
    "hypercube_conv",
    "interactions",
    "inverse_fourier",
    "kron_transform",
    "matched_pattern",
    "max_pool",
    "merge_pool",
    "mobius",
    "neighborhood_conv",
    "permute_elements",
    "powerset_rnn",
    "set_linear",
    "shapley_values",
    "spectral_conv",
    "spectral_pool",
    "subset_convolve",
    "subset_sums",
    "symmetric_conv",
    "vertex_patterns",
    "zeta",
]
