"""Layers and models, with the conventions of `torch.nn`."""

from triton_powerset.nn._conv import PowersetConv
from triton_powerset.nn._models import PowersetCNN
from triton_powerset.nn._pooling import MaxPool, MergePool

__all__ = ["MaxPool", "MergePool", "PowersetCNN", "PowersetConv"]
