"""The CPU backend: Numba kernels with explicit SIMD, each compiled when it is first needed."""

from powerset_kernels.cpu.convolution import conv, conv_weight_gradient
from powerset_kernels.cpu.diagonal import position_matmul
from powerset_kernels.cpu.memory import prepare_output
from powerset_kernels.cpu.pooling import max_pool, max_unpool, merge_pool, merge_unpool
from powerset_kernels.cpu.transforms import transform

__all__ = [
    "conv",
    "conv_weight_gradient",
    "max_pool",
    "max_unpool",
    "merge_pool",
    "merge_unpool",
    "position_matmul",
    "prepare_output",
    "transform",
]
