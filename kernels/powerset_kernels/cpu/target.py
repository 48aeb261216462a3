"""The vector unit that Numba compiles for: the host's, or the one that `NUMBA_CPU_NAME` names."""

import platform

import torch
from numba.core import codegen, config

from powerset_kernels.numerics import compute_dtype

_features = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
_FEATURES = set(_features.split(","))
_ARM = platform.machine().lower() in ("arm64", "aarch64")

VECTOR_BYTES = 64 if "+avx512f" in _FEATURES else 32 if "+avx" in _FEATURES else 16
REGISTERS = 32 if _ARM or "+avx512f" in _FEATURES else 16
CONVERTS_FLOAT16 = _ARM or "+f16c" in _FEATURES
CACHE_LINE_BYTES = 64


def lane_count(dtype: torch.dtype) -> int:
    """How many values stored as `dtype` one register holds during arithmetic."""
    return VECTOR_BYTES // compute_dtype(dtype).itemsize
