"""The GPU backend: Triton kernels, each compiled when it is first needed."""

from powerset_kernels.gpu.blocks import merge_blocks
from powerset_kernels.gpu.cardinality import reduce_by_size, spread_by_size
from powerset_kernels.gpu.convolution import conv, conv_weight_gradient, has_conv
from powerset_kernels.gpu.diagonal import position_matmul
from powerset_kernels.gpu.histogram import bump_means, bump_series
from powerset_kernels.gpu.launch import in_turn, prepare_output
from powerset_kernels.gpu.neighbors import gather_neighbors, scatter_neighbors
from powerset_kernels.gpu.permutation import permute
from powerset_kernels.gpu.pooling import (
    max_pool,
    max_unpool,
    merge_pool,
    merge_unpool,
    pair_pool,
    pair_unpool,
)
from powerset_kernels.gpu.spectrum import MOST_FILTERED_ELEMENTS, filter_spectrum
from powerset_kernels.gpu.subset_conv import MOST_DIRECT_ELEMENTS, subset_conv
from powerset_kernels.gpu.sums import element_sums, subset_sums
from powerset_kernels.gpu.transforms import transform

__all__ = [
    "MOST_DIRECT_ELEMENTS",
    "MOST_FILTERED_ELEMENTS",
    "bump_means",
    "bump_series",
    "conv",
    "conv_weight_gradient",
    "element_sums",
    "filter_spectrum",
    "gather_neighbors",
    "has_conv",
    "in_turn",
    "max_pool",
    "max_unpool",
    "merge_blocks",
    "merge_pool",
    "merge_unpool",
    "pair_pool",
    "pair_unpool",
    "permute",
    "position_matmul",
    "prepare_output",
    "reduce_by_size",
    "scatter_neighbors",
    "spread_by_size",
    "subset_conv",
    "subset_sums",
    "transform",
]
