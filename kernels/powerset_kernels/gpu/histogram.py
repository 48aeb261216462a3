"""Gaussian bumps and their derivatives, on the GPU.

`x` is `(..., channels, 2^n)`, and `centers` and `widths` are `(channels, bins)`. Tensors without an
axis of subsets have the compute type.
"""

import functools
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from powerset_kernels.bumps import REACH, Terms, polynomials
from powerset_kernels.gpu import device
from powerset_kernels.gpu.launch import Launch
from powerset_kernels.gpu.values import loop, quotient, store, widened
from powerset_kernels.plan import BLOCK_BITS, ceil_div

# One warp keeps a tile in registers for all bins, so that no totals go through shared memory.
_TILE = 1 << BLOCK_BITS
_FARTHEST = tl.constexpr(REACH)


def bump_means(
    x: Tensor, centers: Tensor, widths: Tensor, weights: Tensor | None, out: Tensor, terms: Terms
) -> None:
    """`out[term, ..., c, block, bin]` is a weighted mean over a block of up to 2^10 sets."""
    block = x.shape[-1] // out.shape[-2]
    with device.selected(x):
        launch = _launch(_bump_means, x.shape, block, centers.shape, terms, x.dtype, device.of(x))
        launch(x, centers, widths, weights, out)


def bump_series(
    x: Tensor, centers: Tensor, widths: Tensor, series: Tensor, out: Tensor, terms: Terms
) -> None:
    """The transpose of `bump_means`, for whole signals."""
    block = min(x.shape[-1], _TILE)
    with device.selected(x):
        launch = _launch(_bump_series, x.shape, block, centers.shape, terms, x.dtype, device.of(x))
        launch(x, centers, widths, series, out)


@functools.lru_cache(maxsize=256)
def _launch(
    kernel: Any,
    shape: torch.Size,
    block: int,
    table: torch.Size,
    terms: Terms,
    _dtype: torch.dtype,
    gpu: device.Device,
) -> Launch:
    # Every row has its own bins in registers, so short rows get a smaller tile.
    rows = min(_TILE // block, 2 * gpu.warp_size)
    return Launch(
        kernel,
        gpu,
        ceil_div(shape.numel() // block, rows),
        {"num_warps": 1},
        blocks=shape.numel() // block,
        signal_blocks=shape[-1] // block,
        channels=table[0],
        bins=table[1],
        scale=1 / shape[-1],
        ROWS=rows,
        BLOCK=block,
        POLYNOMIALS=polynomials(terms),
        ORDER=len(terms[0]),
    )


_SIZES = ["first_program", "blocks", "signal_blocks", "channels", "bins"]


@triton.jit(do_not_specialize=_SIZES)
def _bump_means(
    x: tl.tensor,
    centers: tl.tensor,
    widths: tl.tensor,
    weights: tl.tensor,
    out: tl.tensor,
    first_program: tl.int64,
    blocks: tl.int64,
    signal_blocks: tl.int64,
    channels: tl.int64,
    bins: tl.int64,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
    POLYNOMIALS: tl.constexpr,
    ORDER: tl.constexpr,
) -> None:
    block, offsets, mask = _locate(first_program, blocks, ROWS, BLOCK)
    values = widened(tl.load(x + offsets, mask, 0.0))
    factors = 1.0 if weights is None else widened(tl.load(weights + offsets, mask, 0.0))
    first = block // signal_blocks % channels * bins
    for place in loop(bins):
        z, height, steepness = _bump(values, centers + first + place, widths + first + place, ORDER)
        height *= factors
        for term in tl.static_range(len(POLYNOMIALS)):
            total = tl.sum(height * _polynomial(z, POLYNOMIALS, term), 1)[:, None]
            mean = total * steepness * (1 / BLOCK)
            tl.store(out + (term * blocks + block) * bins + place, mean, mask)


@triton.jit(do_not_specialize=_SIZES)
def _bump_series(
    x: tl.tensor,
    centers: tl.tensor,
    widths: tl.tensor,
    series: tl.tensor,
    out: tl.tensor,
    first_program: tl.int64,
    blocks: tl.int64,
    signal_blocks: tl.int64,
    channels: tl.int64,
    bins: tl.int64,
    scale: tl.float32,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
    POLYNOMIALS: tl.constexpr,
    ORDER: tl.constexpr,
) -> None:
    block, offsets, mask = _locate(first_program, blocks, ROWS, BLOCK)
    values, signal = widened(tl.load(x + offsets, mask, 0.0)), block // signal_blocks
    first, signals = signal % channels * bins, blocks // signal_blocks
    total = tl.full(values.shape, 0, values.dtype)
    for place in loop(bins):
        z, height, steepness = _bump(values, centers + first + place, widths + first + place, ORDER)
        for term in tl.static_range(len(POLYNOMIALS)):
            weight = tl.load(series + (term * signals + signal) * bins + place, mask, 0.0)
            total += height * _polynomial(z, POLYNOMIALS, term) * (weight * scale) * steepness
    store(out + offsets, total, mask)


@triton.jit
def _locate(
    first_program: tl.tensor, blocks: tl.tensor, ROWS: tl.constexpr, BLOCK: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """The block of each row, the tile's offsets, and which rows exist."""
    block = (first_program + tl.program_id(0)).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    return block, block * BLOCK + tl.arange(0, BLOCK)[None, :], block < blocks


@triton.jit
def _bump(
    x: tl.tensor, center: tl.tensor, width: tl.tensor, ORDER: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """z, `exp(-z²)` and `1 / width^ORDER`. Far away z is 0, so that no infinity meets a zero."""
    steepness = tl.full(width.shape, 1, x.dtype)
    slope = quotient(steepness, tl.load(width))
    for _ in tl.static_range(ORDER):
        steepness *= slope
    z = (x - tl.load(center)) * slope
    return tl.where(tl.abs(z) > _FARTHEST, 0.0, z), tl.exp(-z * z), steepness


@triton.jit
def _polynomial(z: tl.tensor, POLYNOMIALS: tl.constexpr, TERM: tl.constexpr) -> tl.tensor:
    DEGREE: tl.constexpr = len(POLYNOMIALS[TERM]) - 1
    total = tl.full(z.shape, POLYNOMIALS[TERM][DEGREE], z.dtype)
    for power in tl.static_range(DEGREE - 1, -1, -1):
        total = total * z + POLYNOMIALS[TERM][power]
    return total
