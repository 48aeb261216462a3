"""From a value for each subset to one for each element, and back, on the GPU."""

import functools
from typing import Any

import torch
import triton
import triton.language as tl

from powerset_kernels.gpu import device
from powerset_kernels.gpu.launch import Launch
from powerset_kernels.gpu.values import set_size, store
from powerset_kernels.numerics import SizeWeights, compute_dtype
from powerset_kernels.plan import BLOCK_BITS, ceil_div, ceil_log2


def element_sums(x: torch.Tensor, out: torch.Tensor, weights: SizeWeights, centered: bool) -> None:
    """Sums in float64 over each block of up to `2^BLOCK_BITS` sets. `out` has a row for each.

    With `centered`, each signal's first value is subtracted from all.
    """
    _run(_element_sums, x, out, weights, torch.float64, centered)


def subset_sums(values: torch.Tensor, out: torch.Tensor, weights: SizeWeights) -> None:
    """The transpose of `element_sums`, for whole signals."""
    _run(_subset_sums, out, values, weights, compute_dtype(out.dtype), False)


def _run(
    kernel: Any,
    signals: torch.Tensor,
    values: torch.Tensor,
    weights: SizeWeights,
    wide: torch.dtype,
    centered: bool,
) -> None:
    with device.selected(signals):
        sizes = signals.numel(), ceil_log2(signals.shape[-1]), values.shape[-1]
        table = (weights, wide, signals.device) if weights else None
        dtypes = signals.dtype, values.dtype
        _launch(kernel, sizes, centered, table, dtypes, device.of(signals))(signals, values)


# Never evicted, because a captured graph may hold the address.
@functools.cache
def _table(weights: SizeWeights, dtype: torch.dtype, place: torch.device) -> torch.Tensor:
    return torch.tensor(weights, dtype=dtype, device=place)


@functools.lru_cache(maxsize=256)
def _launch(
    kernel: Any,
    sizes: tuple[int, int, int],
    centered: bool,
    table: Any,
    dtypes: tuple[torch.dtype, torch.dtype],
    gpu: device.Device,
) -> Launch:
    size, n, columns = sizes
    bits = min(n, BLOCK_BITS)
    # Every row has its own totals in registers, so short rows get a smaller tile.
    rows = min(1 << BLOCK_BITS - bits, 2 * gpu.warp_size)
    return Launch(
        kernel,
        gpu,
        ceil_div(size >> bits, rows),
        {"num_warps": 1},
        table=table and _table(*table),
        blocks=size >> bits,
        N=n,
        COLUMNS=columns,
        ROWS=rows,
        LOW=min(bits, device.WARP_LOAD_BITS),
        HIGH=max(bits - device.WARP_LOAD_BITS, 0),
        CENTERED=centered,
        COMPUTE=device.compute_type(dtypes[0]),
    )


@triton.jit(do_not_specialize=["first_program", "blocks"])
def _element_sums(
    x: tl.tensor,
    out: tl.tensor,
    first_program: tl.int64,
    table: tl.tensor,
    blocks: tl.int64,
    N: tl.constexpr,
    COLUMNS: tl.constexpr,
    ROWS: tl.constexpr,
    LOW: tl.constexpr,
    HIGH: tl.constexpr,
    CENTERED: tl.constexpr,
) -> None:
    BITS: tl.constexpr = LOW + HIGH
    block, low, sizes = _locate(first_program, N, ROWS, LOW, HIGH)
    mask, origin = block < blocks, 0.0
    if CENTERED:
        origin = _as_float64(tl.load(x + (block << BITS >> N << N), mask))
    pointers = x + block * (1 << BITS) + low
    sums = _sum_high(pointers, mask, origin, table, sizes, N, LOW, HIGH)
    shared = tl.sum(sums[0], 1, keep_dims=True)
    for column in tl.static_range(COLUMNS):
        total = shared
        if column < LOW:
            total += tl.sum(tl.where(low >> column & 1 == 1, sums[1], 0.0), 1, keep_dims=True)
        elif column != BITS:
            total += tl.sum(sums[2 + column - LOW if column < BITS else 1], 1, keep_dims=True)
        store(out + block * COLUMNS + column, total, mask)


@triton.jit
def _sum_high(
    pointers: tl.tensor,
    mask: tl.tensor,
    origin: tl.tensor,
    table: tl.tensor,
    sizes: tl.tensor,
    N: tl.constexpr,
    LOW: tl.constexpr,
    HIGH: tl.constexpr,
) -> tl.tuple:
    """The shared sum, the own sum, and that over the sets with each of the `HIGH` elements."""
    if HIGH > 0:
        absent = _sum_high(pointers, mask, origin, table, sizes, N, LOW, HIGH - 1)
        further = pointers + (1 << LOW + HIGH - 1)
        present = _sum_high(further, mask, origin, table, sizes + 1, N, LOW, HIGH - 1)
        totals: tl.tuple = (absent[0] + present[0],)
        for index in tl.static_range(1, HIGH + 1):
            totals += (absent[index] + present[index],)
        totals += (present[1],)
        return totals
    else:
        values = _as_float64(tl.load(pointers, mask)) - origin
        if table is None:
            return tl.full(values.shape, 0, tl.float64), values
        else:
            return values * tl.load(table + N + 1 + sizes), values * tl.load(table + sizes)


@triton.jit
def _as_float64(values: tl.tensor) -> tl.tensor:
    return (values.to(tl.float32) if values.dtype == tl.bfloat16 else values).to(tl.float64)


@triton.jit(do_not_specialize=["first_program", "blocks"])
def _subset_sums(
    out: tl.tensor,
    values: tl.tensor,
    first_program: tl.int64,
    table: tl.tensor,
    blocks: tl.int64,
    N: tl.constexpr,
    COLUMNS: tl.constexpr,
    ROWS: tl.constexpr,
    LOW: tl.constexpr,
    HIGH: tl.constexpr,
    COMPUTE: tl.constexpr,
) -> None:
    BITS: tl.constexpr = LOW + HIGH
    block, low, sizes = _locate(first_program, N, ROWS, LOW, HIGH)
    mask, row = block < blocks, values + (block >> N - BITS) * COLUMNS
    above, total = tl.full((ROWS, 1), 0, COMPUTE), tl.full((ROWS, 1), 0, COMPUTE)
    sums = tl.full((ROWS, 1 << LOW), 0, COMPUTE)
    for column in tl.static_range(COLUMNS):
        value = tl.load(row + column, mask).to(COMPUTE)
        total += value
        if column < LOW:
            sums += tl.where(low >> column & 1 == 1, value, 0)
        elif column == N + 1:  # of two further columns, the second is in every set
            above += value
        elif column >= BITS and column < N:
            above += tl.where(block >> column - BITS & 1 == 1, value, 0)
    for high in tl.static_range(1 << HIGH):
        others, own_sizes = above, sizes
        for bit in tl.static_range(HIGH):
            if high >> bit & 1:
                others += tl.load(row + LOW + bit, mask).to(COMPUTE)
                own_sizes += 1
        result = sums + others
        if table is not None:
            result = result * tl.load(table + own_sizes) + total * tl.load(
                table + N + 1 + own_sizes
            )
        store(out + block * (1 << BITS) + (high << LOW) + low, result, mask)


@triton.jit
def _locate(
    first_program: tl.tensor,
    N: tl.constexpr,
    ROWS: tl.constexpr,
    LOW: tl.constexpr,
    HIGH: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """The block of each row, the low elements of each column, and the sizes of those sets."""
    block = (first_program + tl.program_id(0)).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    low = tl.arange(0, 1 << LOW)[None, :]
    return block, low, set_size(block, N - LOW - HIGH).to(tl.int32) + set_size(low, LOW)
