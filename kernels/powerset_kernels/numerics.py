"""Numeric conventions that both backends follow."""

import torch

# What a pooling multiplies the sets without and with its element by.
Weights = tuple[float, float]
# For a sum by element: the own weights of the n + 1 sizes of sets, and then the shared ones. A set
# counts with its shared weight for all elements, and with its own too for those that it holds.
# No weights at all stand for own weights of 1.
SizeWeights = tuple[float, ...]


def compute_dtype(dtype: torch.dtype) -> torch.dtype:
    """The type in which kernels do arithmetic on values stored as `dtype`."""
    return torch.float32 if dtype in (torch.float16, torch.bfloat16) else dtype
