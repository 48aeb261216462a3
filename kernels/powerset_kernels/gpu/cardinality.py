"""Reductions over the sets of each size, on the GPU."""

import functools
import math

import torch
import triton
import triton.language as tl

from powerset_kernels.gpu import device
from powerset_kernels.gpu.launch import Launch
from powerset_kernels.gpu.values import largest, ordered_bits, quotient, set_size, widened
from powerset_kernels.numerics import compute_dtype, set_counts
from powerset_kernels.plan import BLOCK_BITS, ceil_div

_SPREAD_TILE_BITS = 12


def reduce_by_size(x: torch.Tensor, out: torch.Tensor, reduce: str) -> None:
    """The "sum", "mean" or "amax" by size, for blocks of `2^bits` values, where `bits ≤ 10`.

    `out` is `(blocks, bits + 1)` in the compute type.
    """
    with device.selected(x):
        _reduce_launch(out.shape, reduce, x.dtype, device.of(x))(x, out)


def spread_by_size(values: torch.Tensor, out: torch.Tensor, shared: bool = False) -> None:
    """`out[..., A] = values[..., |A|]`. With `shared`, divided among the sets of that size."""
    if shared:
        counts = set_counts(values.shape[-1] - 1, compute_dtype(out.dtype), out.device)
        values = (values / counts).to(out.dtype)
    with device.selected(out):
        _spread_launch(out.numel(), values.shape[-1] - 1, out.dtype, device.of(out))(values, out)


@functools.lru_cache(maxsize=256)
def _reduce_launch(
    shape: torch.Size,
    reduce: str,
    _dtype: torch.dtype,
    gpu: device.Device,
) -> Launch:
    blocks, bits = shape[0], shape[1] - 1
    rows = 1 << BLOCK_BITS - bits
    return Launch(
        _reduce_by_size,
        gpu,
        ceil_div(blocks, rows),
        {"num_warps": 1},
        blocks=blocks,
        ROWS=rows,
        LOW=min(bits, device.WARP_LOAD_BITS),
        HIGH=max(bits - device.WARP_LOAD_BITS, 0),
        MAXIMUM=reduce == "amax",
        COUNTS=tuple(math.comb(bits, size) for size in range(bits + 1))
        if reduce == "mean"
        else None,
    )


@functools.lru_cache(maxsize=256)
def _spread_launch(size: int, n: int, _dtype: torch.dtype, gpu: device.Device) -> Launch:
    programs, options = ceil_div(size, 1 << _SPREAD_TILE_BITS), {"num_warps": 4}
    return Launch(_spread_by_size, gpu, programs, options, size=size, N=n, BITS=_SPREAD_TILE_BITS)


@triton.jit(do_not_specialize=["first_program", "blocks"])
def _reduce_by_size(
    x: tl.tensor,
    out: tl.tensor,
    first_program: tl.int64,
    blocks: tl.int64,
    ROWS: tl.constexpr,
    LOW: tl.constexpr,
    HIGH: tl.constexpr,
    MAXIMUM: tl.constexpr,
    COUNTS: tl.constexpr,
) -> None:
    """Each thread first reduces the `HIGH` elements among its own values."""
    block = (first_program + tl.program_id(0)).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    column = tl.arange(0, 1 << LOW)[None, :]
    pointers = x + block[:, None] * (1 << LOW + HIGH) + column
    by_high_size = _reduce_high(pointers, block[:, None] < blocks, LOW, HIGH, MAXIMUM)
    low_size = set_size(column, LOW)
    for size in tl.static_range(LOW + HIGH + 1):
        terms = tl.full((ROWS, 1 << LOW), _neutral(by_high_size[0], MAXIMUM), by_high_size[0].dtype)
        for high_size in tl.static_range(HIGH + 1):
            terms = tl.where(low_size == size - high_size, by_high_size[high_size], terms)
        total = largest(terms, 1) if MAXIMUM else tl.sum(terms, 1)
        if COUNTS is not None:
            total = quotient(total, tl.full(total.shape, COUNTS[size], total.dtype))
        tl.store(out + block * (LOW + HIGH + 1) + size, total, block < blocks)


@triton.jit
def _reduce_high(
    pointers: tl.tensor,
    mask: tl.tensor,
    LOW: tl.constexpr,
    HIGH: tl.constexpr,
    MAXIMUM: tl.constexpr,
) -> tl.tuple:
    if HIGH == 0:
        values = widened(tl.load(pointers, mask))
        return (ordered_bits(values) if MAXIMUM else values,)
    else:
        absent = _reduce_high(pointers, mask, LOW, HIGH - 1, MAXIMUM)
        present = _reduce_high(pointers + (1 << LOW + HIGH - 1), mask, LOW, HIGH - 1, MAXIMUM)
        totals: tl.tuple = (absent[0],)
        for size in tl.static_range(1, HIGH):
            a, b = absent[size], present[size - 1]
            totals += (tl.maximum(a, b) if MAXIMUM else a + b,)
        totals += (present[HIGH - 1],)
        return totals


@triton.jit
def _neutral(like: tl.tensor, MAXIMUM: tl.constexpr) -> tl.tensor:
    return tl.full((), like.dtype.get_int_min_value() if MAXIMUM else 0, like.dtype)


@triton.jit(do_not_specialize=["first_program"])
def _spread_by_size(
    values: tl.tensor,
    out: tl.tensor,
    first_program: tl.int64,
    size: tl.int64,
    N: tl.constexpr,
    BITS: tl.constexpr,
) -> None:
    tile = (first_program + tl.program_id(0)).to(tl.int64)
    start, offset = tile * (1 << BITS), tl.arange(0, 1 << BITS)
    source = values + (start >> N) * (N + 1) + set_size(tile, max(N - BITS, 0))
    source += (offset >> min(N, BITS)) * (N + 1) + set_size(offset, min(N, BITS))
    mask = offset < size - start
    tl.store(out + start + offset, tl.load(source, mask), mask)
