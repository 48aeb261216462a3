"""Calls of the kernels on meta tensors, each as a function followed by its arguments."""

import torch

from powerset_kernels import gpu
from triton_powerset._shifts import HADAMARD, SHIFTS


def meta(*shape, dtype=torch.float32):
    return torch.empty(shape, dtype=dtype, device="meta")


def transform(n, dtype=torch.float32, inner=1, factor=HADAMARD, batch=None):
    x = meta(batch or max(2**24 >> n, 1), 2**n, inner, dtype=dtype)
    return gpu.transform, x, x, n, inner, factor


def conv(n, channels, dtype=torch.float32, shift="difference", batch=1):
    x, out = (meta(batch, count, 2**n, dtype=dtype) for count in channels)
    weight, bias = meta(*channels[::-1], n + 1, dtype=dtype), meta(channels[1], dtype=dtype)
    return gpu.conv, x, weight, bias, out, SHIFTS[shift], True


def weight_gradient(n, channels, dtype=torch.float32, shift="difference", batch=1):
    x, gradient = (meta(batch, count, 2**n, dtype=dtype) for count in channels)
    return gpu.conv_weight_gradient, gradient, x, SHIFTS[shift]


def position_matmul(n, terms, dtype=torch.float32):
    shapes = (24, terms), (terms, 32), (24, 32)
    return gpu.position_matmul, *(meta(*shape, 2**n, dtype=dtype) for shape in shapes)


def poolings(n, elements, dtype=torch.float32):
    """Of two elements. `max_pool` takes the first."""
    x, pooled = meta(2**n, dtype=dtype), meta(2**n // 2, dtype=dtype)
    return [
        (gpu.merge_pool, x, pooled, elements),
        (gpu.merge_unpool, pooled, x, elements),
        (gpu.max_pool, x, pooled, elements[0]),
        (gpu.max_unpool, pooled, x, x, elements[0]),
    ]
