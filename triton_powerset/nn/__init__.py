"""Layers and models, with the conventions of `torch.nn`."""

from triton_powerset.nn._conv import PowersetConv, SpectralConv
from triton_powerset.nn._models import PowersetCNN
from triton_powerset.nn._multiview import MultiviewCNN
from triton_powerset.nn._pooling import (
    AvgPool,
    CardinalityPool,
    HistogramPool,
    MaxPool,
    MergePool,
    PermuteElements,
    SpectralPool,
)
from triton_powerset.nn._recurrent import PowersetRNN
from triton_powerset.nn._sets import DeepSetsTable, SetLinear
from triton_powerset.nn._symmetric import HypercubeConv, SymmetricConv

__all__ = [
    "AvgPool",
    "CardinalityPool",
    "DeepSetsTable",
    "HistogramPool",
    "HypercubeConv",
    "MaxPool",
    "MergePool",
    "MultiviewCNN",
    "PermuteElements",
    "PowersetCNN",
    "PowersetConv",
    "PowersetRNN",
    "SetLinear",
    "SpectralConv",
    "SpectralPool",
    "SymmetricConv",
]
