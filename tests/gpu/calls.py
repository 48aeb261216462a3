"""Calls of the kernels on meta tensors, each as a function followed by its arguments."""

import torch

from powerset_kernels import gpu
from powerset_kernels.numerics import compute_dtype
from powerset_kernels.recording import Recording
from triton_powerset._shifts import HADAMARD, SHIFTS


def meta(*shape, dtype=torch.float32):
    return torch.empty(shape, dtype=dtype, device="meta")


def transform(n, dtype=torch.float32, inner=1, factor=HADAMARD, batch=None):
    x = meta(batch or max(2**24 >> n, 1), 2**n, inner, dtype=dtype)
    return gpu.transform, x, x, n, inner, factor


def widening_transform(n, dtype):
    function, out, *rest = transform(n, torch.float64)
    return function, torch.empty_like(out, dtype=dtype), *rest


def conv(n, channels, dtype=torch.float32, shift="difference", batch=1):
    x, out = (meta(batch, count, 2**n, dtype=dtype) for count in channels)
    weight, bias = meta(*channels[::-1], n + 1, dtype=dtype), meta(channels[1], dtype=dtype)
    return gpu.conv, x, weight, bias, out, SHIFTS[shift], True


def weight_gradient(n, channels, dtype=torch.float32, shift="difference", batch=1):
    x, gradient = (meta(batch, count, 2**n, dtype=dtype) for count in channels)
    out = meta(*channels[::-1], n + 1, dtype=dtype)
    return gpu.conv_weight_gradient, gradient, x, out, SHIFTS[shift]


def position_matmul(n, terms, dtype=torch.float32, wide=None):
    """With `wide`, a spectrum of that dtype times a response."""
    a, out = (meta(24, columns, 2**n, dtype=wide or dtype) for columns in (terms, 32))
    return gpu.position_matmul, a, meta(terms, 32, 2**n, dtype=dtype), out


def filter_spectrum(n, dtype=torch.float32, wide=torch.float64, shift="difference"):
    x = meta(3 << 24 - n, 2**n, dtype=dtype)
    return gpu.filter_spectrum, x, meta(3, 2**n, dtype=wide), x, SHIFTS[shift]


def poolings(n, elements, dtype=torch.float32):
    """Of two elements. The poolings of pairs take the first."""
    x, pooled = meta(2**n, dtype=dtype), meta(2**n // 2, dtype=dtype)
    return [
        (gpu.merge_pool, x, pooled, elements),
        (gpu.merge_unpool, pooled, x, elements),
        (gpu.max_pool, x, pooled, elements[0]),
        (gpu.max_unpool, pooled, x, x, elements[0]),
        (gpu.pair_pool, x, pooled, elements[0], (2.0, -1.0)),
        (gpu.pair_unpool, pooled, x, elements[0], (1.0, 0.0)),
    ]


def strided_poolings(n, dtype=torch.float32):
    """Of some channels of a batch, and of a batch with its channels last."""
    out = meta(3, 2, 2**n // 2, dtype=dtype)
    views = meta(3, 5, 2**n, dtype=dtype)[:, ::4], meta(3, 2**n, 2, dtype=dtype).mT
    return [
        call
        for x in views
        for call in ((gpu.merge_pool, x, out, (3, n - 1)), (gpu.max_pool, x, out, n - 1))
    ]


def reduce_by_size(n, bits, reduce, dtype=torch.float32):
    out = meta(2**n >> bits, bits + 1, dtype=compute_dtype(dtype))
    return gpu.reduce_by_size, meta(2**n, dtype=dtype), out, reduce


def merge_blocks(rule, bits, dtype=torch.float32):
    blocks, out = meta(2**24, 11, dtype=torch.float64), meta(2**24 >> bits, 11 + bits, dtype=dtype)
    return gpu.merge_blocks, blocks, out, bits, rule


def spread_by_size(n, dtype=torch.float32):
    return gpu.spread_by_size, meta(4, n + 1, dtype=dtype), meta(4, 2**n, dtype=dtype)


def sums(n, dtype=torch.float32, weighted=True):
    """Of each element, and of each subset."""
    x, weights = meta(max(2**20 >> n, 1), 2**n, dtype=dtype), (0.5,) * (2 * n + 2) * weighted
    values = meta(len(x), n, dtype=dtype)
    blocks = meta(x.numel() >> min(n, 10), min(n, 10) + 2, dtype=torch.float64)
    return [
        (gpu.element_sums, x, blocks, weights, weighted),
        (gpu.subset_sums, values, x, weights),
    ]


def subset_conv(n, dtype=torch.float64):
    return gpu.subset_conv, *[meta(5, 2**n, dtype=dtype)] * 3


def permute(order, dtype=torch.float32):
    x = meta(2 ** len(order), dtype=dtype)
    return gpu.permute, x, x, tuple(order)


def histogram(n, dtype=torch.float32, terms=("c", "w")):
    x, wide = meta(max(2**20 >> n, 1), 3, 2**n, dtype=dtype), compute_dtype(dtype)
    bins, series = meta(3, 8, dtype=wide), meta(len(terms), len(x), 3, 8, dtype=wide)
    blocks = meta(len(terms), len(x), 3, max(2**n >> 10, 1), 8, dtype=wide)
    return [
        (gpu.bump_means, x, bins, bins, None, blocks, terms),
        (gpu.bump_series, x, bins, bins, series, x, terms),
    ]


def neighbors(vertices, dtype=torch.float32):
    x, table = meta(2, 3, vertices, dtype=dtype), meta(-(-vertices // 64), 5, 64, dtype=torch.int64)
    gathered = meta(2 * len(table), 15, 64, dtype=dtype)
    return [(gpu.gather_neighbors, x, table, gathered), (gpu.scatter_neighbors, gathered, table, x)]


def without_hops(n, channels, dtype=torch.float32):
    function, x, weight, *rest = conv(n, channels, dtype)
    *gradient_call, out, shift = weight_gradient(n, channels, dtype)
    return [(function, x, weight[..., :1], *rest), (*gradient_call, out[..., :1], shift)]


def precise_gradient(n, channels):
    *call, out, shift = without_hops(n, (channels, channels))[1]
    return *call, out.double(), shift


def replay_conv(*addresses, precision_then="highest", batch=1):
    """Records a call, and replays it on addresses for its input, weight, taps and result."""
    x, weight, out = torch.empty(batch, 8, 16), torch.empty(8, 8, 5), torch.empty(batch, 8, 16)
    with Recording(gpu.in_turn, most_bytes=2**26) as recording:
        gpu.conv(x, weight, None, out, SHIFTS["difference"], False)
    run = recording.on_addresses_of([x, weight, *recording.outputs, out])
    torch.set_float32_matmul_precision(precision_then)
    run(*addresses)
