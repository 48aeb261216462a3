"""Numeric conventions that both backends follow."""

import functools
import math

import torch

# Up to this many elements, every Fourier basis is well enough conditioned for single precision.
FEW_ELEMENTS = 6
# What a pooling multiplies the sets without and with its element by.
Weights = tuple[float, float]
# For a sum by element: the own weights of the n + 1 sizes of sets, and then the shared ones. A set
# counts with its shared weight for all elements, and with its own too for those that it holds.
# No weights at all stand for own weights of 1.
SizeWeights = tuple[float, ...]


def compute_dtype(dtype: torch.dtype) -> torch.dtype:
    """The type in which kernels do arithmetic on values stored as `dtype`."""
    return torch.float32 if dtype in (torch.float16, torch.bfloat16) else dtype


def widest_dtype(dtype: torch.dtype) -> torch.dtype:
    """int64, float64 or complex128, whichever is of the kind of `dtype`."""
    is_exact = not (dtype.is_floating_point or dtype.is_complex)
    return torch.int64 if is_exact else torch.promote_types(dtype, torch.float64)


@functools.cache
def set_counts(n: int, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """How many sets of each size there are."""
    with torch.inference_mode(False):  # a later call may have to save it for a gradient
        return torch.tensor([math.comb(n, k) for k in range(n + 1)], dtype=dtype, device=device)
