"""Gaussian bumps `z^k · exp(-z²)` with `z = (x - center) · slope`, on the GPU.

`x` is `(batch, channels, 2^n)`. `bins` is `(channels, bins, 2)`, a center and a slope for each.
Tensors without an axis of subsets have the compute type.
"""

import functools
from typing import Any

import torch
import triton
import triton.language as tl

from powerset_kernels.gpu import device
from powerset_kernels.gpu.launch import Launch
from powerset_kernels.gpu.values import loop, store, widened
from powerset_kernels.numerics import BUMP_REACH
from powerset_kernels.plan import BLOCK_BITS, ceil_div

# One warp keeps a tile in registers for all bins, so that no totals go through shared memory.
_TILE = 1 << BLOCK_BITS
_FARTHEST = tl.constexpr(BUMP_REACH)


def bump_moments(
    x: torch.Tensor, weights: torch.Tensor | None, bins: torch.Tensor, out: torch.Tensor
) -> None:
    """`out[b, c, block, bin, k]` is the weighted sum of bump k over a block of up to 2^10 sets."""
    block, kind = x.shape[-1] // out.shape[2], (x.dtype, weights is None)
    with device.selected(x):
        _launch(_bump_moments, x.shape, block, out.shape[3:], kind, device.of(x))(
            x, weights, bins, out
        )


def bump_series(
    x: torch.Tensor, series: torch.Tensor, bins: torch.Tensor, out: torch.Tensor
) -> None:
    """`out[b, c, A]` is the sum of `series[b, c, bin, k]` times bump k of each bin."""
    block = min(x.shape[-1], _TILE)
    with device.selected(x):
        _launch(_bump_series, x.shape, block, series.shape[2:], x.dtype, device.of(x))(
            x, series, bins, out
        )


@functools.lru_cache(maxsize=256)
def _launch(
    kernel: Any, shape: torch.Size, block: int, table: torch.Size, _: Any, gpu: device.Device
) -> Launch:
    # Every row has its own bins in registers, so short rows get a smaller tile.
    rows = min(_TILE // block, 2 * gpu.warp_size)
    return Launch(
        kernel,
        gpu,
        ceil_div(shape.numel() // block, rows),
        {"num_warps": 1},
        blocks=shape.numel() // block,
        signal_blocks=shape[2] // block,
        channels=shape[1],
        bin_count=table[0],
        ROWS=rows,
        BLOCK=block,
        TERMS=table[1],
    )


_SIZES = ["first_program", "blocks", "signal_blocks", "channels", "bin_count"]


@triton.jit(do_not_specialize=_SIZES)
def _bump_moments(
    x: tl.tensor,
    weights: tl.tensor,
    bins: tl.tensor,
    out: tl.tensor,
    first_program: tl.int64,
    blocks: tl.int64,
    signal_blocks: tl.int64,
    channels: tl.int64,
    bin_count: tl.int64,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
    TERMS: tl.constexpr,
) -> None:
    block, offsets, mask = _locate(first_program, blocks, ROWS, BLOCK)
    values = widened(tl.load(x + offsets, mask, 0.0))
    factors = 1.0 if weights is None else widened(tl.load(weights + offsets, mask, 0.0))
    table = bins + block // signal_blocks % channels * bin_count * 2
    for bin_ in loop(bin_count):
        z, term = _bump(values, table + 2 * bin_)
        term *= factors
        for k in tl.static_range(TERMS):
            tl.store(out + (block * bin_count + bin_) * TERMS + k, tl.sum(term, 1)[:, None], mask)
            term *= z


@triton.jit(do_not_specialize=_SIZES)
def _bump_series(
    x: tl.tensor,
    series: tl.tensor,
    bins: tl.tensor,
    out: tl.tensor,
    first_program: tl.int64,
    blocks: tl.int64,
    signal_blocks: tl.int64,
    channels: tl.int64,
    bin_count: tl.int64,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
    TERMS: tl.constexpr,
) -> None:
    block, offsets, mask = _locate(first_program, blocks, ROWS, BLOCK)
    values, signal = widened(tl.load(x + offsets, mask, 0.0)), block // signal_blocks
    total = tl.full(values.shape, 0, values.dtype)
    for bin_ in loop(bin_count):
        z, height = _bump(values, bins + (signal % channels * bin_count + bin_) * 2)
        row = series + (signal * bin_count + bin_) * TERMS
        polynomial = tl.load(row + TERMS - 1, mask, 0.0)
        for k in tl.static_range(TERMS - 2, -1, -1):
            polynomial = polynomial * z + tl.load(row + k, mask, 0.0)
        total += polynomial * height
    store(out + offsets, total, mask)


@triton.jit
def _locate(
    first_program: tl.tensor, blocks: tl.tensor, ROWS: tl.constexpr, BLOCK: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """The block of each row, the tile's offsets, and which rows exist."""
    block = (first_program + tl.program_id(0)).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    return block, block * BLOCK + tl.arange(0, BLOCK)[None, :], block < blocks


@triton.jit
def _bump(x: tl.tensor, entries: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """z and `exp(-z²)`. Far away z is 0 too, so that no infinity is multiplied by zero."""
    z = (x - tl.load(entries)) * tl.load(entries + 1)
    return tl.where(tl.abs(z) > _FARTHEST, 0.0, z), tl.exp(-z * z)
