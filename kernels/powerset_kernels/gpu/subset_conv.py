"""The subset convolution as its direct sum of 3^n products, on the GPU."""

import functools

import torch
import triton
import triton.language as tl

from powerset_kernels.gpu import device
from powerset_kernels.gpu.launch import Launch
from powerset_kernels.gpu.values import store
from powerset_kernels.plan import ceil_div, ceil_log2

# The program for the full set takes 2^(n - 4) steps in turn.
MOST_DIRECT_ELEMENTS = 15
_LOW_BITS = 4


def subset_conv(f: torch.Tensor, g: torch.Tensor, out: torch.Tensor) -> None:
    """`out[..., A] = Σ f[..., B] · g[..., A∖B]`, added up in float64 or int64."""
    with device.selected(out):
        _launch(out.numel(), ceil_log2(out.shape[-1]), out.dtype, device.of(out))(f, g, out)


@functools.lru_cache(maxsize=256)
def _launch(size: int, n: int, dtype: torch.dtype, gpu: device.Device) -> Launch:
    low = min(n, _LOW_BITS)
    rows = 4 ** (_LOW_BITS - low)
    programs, options = ceil_div(size >> n, rows) << n - low, {"num_warps": 1}
    sizes = {"signals": size >> n, "high_bits": n - low, "ROWS": rows, "WIDTH": 1 << low}
    wide = tl.float64 if dtype.is_floating_point else tl.int64
    return Launch(_subset_conv, gpu, programs, options, WIDE=wide, **sizes)


@triton.jit(do_not_specialize=["first_program", "signals", "high_bits"])
def _subset_conv(
    f: tl.tensor,
    g: tl.tensor,
    out: tl.tensor,
    first_program: tl.int64,
    signals: tl.int64,
    high_bits: tl.int64,
    ROWS: tl.constexpr,
    WIDTH: tl.constexpr,
    WIDE: tl.constexpr,
) -> None:
    """A program has the sets with the same high elements. The largest come first."""
    program = (first_program + tl.program_id(0)).to(tl.int64)
    high = ~program & (1 << high_bits) - 1
    signal = (program >> high_bits) * ROWS + tl.arange(0, ROWS)[:, None, None]
    part, whole = tl.arange(0, WIDTH)[None, :, None], tl.arange(0, WIDTH)[None, None, :]
    start, mask = (signal << high_bits) * WIDTH, signal < signals

    total, subset = tl.full((ROWS, WIDTH, WIDTH), 0, WIDE), high
    while subset >= 0:
        left = tl.load(f + start + subset * WIDTH + part, mask)
        right = tl.load(g + start + (high ^ subset) * WIDTH + (whole ^ part), mask)
        total += left.to(WIDE) * right.to(WIDE)
        subset = tl.where(subset > 0, subset - 1 & high, -1)
    sums = tl.sum(tl.where(whole & part == part, total, 0), 1, keep_dims=True)
    store(out + start + high * WIDTH + whole, sums, mask)
