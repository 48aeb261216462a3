"""A matrix product at every position, on the GPU.

Each thread multiplies small blocks at its own positions, so nothing is transposed or shared.
"""

import functools

import torch
import triton
import triton.language as tl

from powerset_kernels.gpu import device
from powerset_kernels.gpu.launch import Launch
from powerset_kernels.gpu.values import loop, store, widened
from powerset_kernels.plan import ceil_div, ceil_log2

# Longer sums are cut into blocks of this many terms, which are combined in float64.
TERMS_PER_SUM = 256
# What a thread spends on its sums: half of its registers.
_SUM_BYTES = 512


def position_matmul(a: torch.Tensor, b: torch.Tensor, out: torch.Tensor) -> None:
    """`out[m, n, p] = Σ_k a[m, k, p] b[k, n, p]`. Inputs need be contiguous only along `p`.

    The three may differ in dtype. Arithmetic is in the inputs' wider compute type.
    """
    with device.selected(out):
        strides = a.stride()[:2] + b.stride()[:2]
        _launch(out.shape, a.shape[1], strides, (a.dtype, b.dtype, out.dtype), device.of(out))(
            a, b, out
        )


@functools.lru_cache(maxsize=256)
def _launch(
    shape: torch.Size,
    terms: int,
    strides: tuple[int, ...],
    dtypes: tuple[torch.dtype, ...],
    gpu: device.Device,
) -> Launch:
    rows, columns, positions = shape
    dtype = torch.promote_types(dtypes[0], dtypes[1])
    compute = device.compute_type(dtype)
    is_long = terms > TERMS_PER_SUM and dtype != torch.float64
    vector = device.VECTOR_BYTES // min(each.itemsize for each in dtypes)
    entries = _SUM_BYTES // (vector * (16 if is_long else compute.primitive_bitwidth // 8))
    column_block = min(1 << ceil_log2(columns), 4 if entries > 4 else 2)
    row_block = min(1 << ceil_log2(rows), entries // column_block, 8)
    tile = min(1 << ceil_log2(positions), 2 * gpu.warp_size * vector)
    return Launch(
        _position_matmul,
        gpu,
        ceil_div(rows, row_block) * ceil_div(columns, column_block) * ceil_div(positions, tile),
        {"num_warps": ceil_div(tile, gpu.warp_size * vector)},
        rows=rows,
        columns=columns,
        terms=terms,
        positions=positions,
        a_row_stride=strides[0],
        a_term_stride=strides[1],
        b_term_stride=strides[2],
        b_column_stride=strides[3],
        ROW_BLOCK=row_block,
        COLUMN_BLOCK=column_block,
        TILE=tile,
        TERMS_PER_SUM=TERMS_PER_SUM if is_long else None,
        COMPUTE=compute,
    )


@triton.jit(do_not_specialize=["first_program", "rows", "columns", "terms"])
def _position_matmul(
    a: tl.tensor,
    b: tl.tensor,
    out: tl.tensor,
    first_program: tl.int64,
    rows: tl.int64,
    columns: tl.int64,
    terms: tl.int64,
    positions: tl.int64,
    a_row_stride: tl.int64,
    a_term_stride: tl.int64,
    b_term_stride: tl.int64,
    b_column_stride: tl.int64,
    ROW_BLOCK: tl.constexpr,
    COLUMN_BLOCK: tl.constexpr,
    TILE: tl.constexpr,
    TERMS_PER_SUM: tl.constexpr,
    COMPUTE: tl.constexpr,
) -> None:
    # The programs for the same positions are neighbours, so they find their operands in the cache.
    program = first_program + tl.program_id(0)
    row_blocks, column_blocks = tl.cdiv(rows, ROW_BLOCK), tl.cdiv(columns, COLUMN_BLOCK)
    column = program % column_blocks * COLUMN_BLOCK + tl.arange(0, COLUMN_BLOCK)[None, :, None]
    program //= column_blocks
    row = program % row_blocks * ROW_BLOCK + tl.arange(0, ROW_BLOCK)[:, None, None]
    position = program // row_blocks * TILE + tl.arange(0, TILE)[None, None, :]

    a += row * a_row_stride + position
    b += column * b_column_stride + position
    in_a, in_b = (row < rows) & (position < positions), (column < columns) & (position < positions)
    if TERMS_PER_SUM is None:
        total = _sum(a, b, in_a, in_b, a_term_stride, b_term_stride, 0, terms, COMPUTE)
    else:
        wide = tl.full((ROW_BLOCK, COLUMN_BLOCK, TILE), 0, tl.float64)
        for first in loop(0, terms, TERMS_PER_SUM):
            last = tl.minimum(first + TERMS_PER_SUM, terms)
            wide += _sum(a, b, in_a, in_b, a_term_stride, b_term_stride, first, last, COMPUTE)
        total = wide.to(COMPUTE)
    store(out + (row * columns + column) * positions + position, total, in_a & in_b)


@triton.jit
def _sum(
    a: tl.tensor,
    b: tl.tensor,
    in_a: tl.tensor,
    in_b: tl.tensor,
    a_stride: tl.tensor,
    b_stride: tl.tensor,
    first: tl.tensor,
    last: tl.tensor,
    COMPUTE: tl.constexpr,
) -> tl.tensor:
    total = tl.full((a.shape[0], b.shape[1], a.shape[2]), 0, COMPUTE)
    for term in loop(first, last):
        left, right = tl.load(a + term * a_stride, in_a), tl.load(b + term * b_stride, in_b)
        total = tl.fma(widened(left).to(COMPUTE), widened(right).to(COMPUTE), total)
    return total
