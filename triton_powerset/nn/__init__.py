"""Layers and models, with the conventions of `torch.nn`."""

from triton_powerset.nn._conv import PowersetConv, SpectralConv
from triton_powerset.nn._hypercube import HypercubeConv
from triton_powerset.nn._models import PowersetCNN
from triton_powerset.nn._pooling import (
    AvgPool,
    CardinalityPool,
    MaxPool,
    MergePool,
    PermuteElements,
    SpectralPool,
)

__all__ = [
    "AvgPool",
    "CardinalityPool",
    "HypercubeConv",
    "MaxPool",
    "MergePool",
    "PermuteElements",
    "PowersetCNN",
    "PowersetConv",
    "SpectralConv",
    "SpectralPool",
]
