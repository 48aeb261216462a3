"""The Triton kernel for the weight gradient of a one-hop convolution."""

import triton
import triton.language as tl

from powerset_kernels.gpu.conv_tile import load_tile
from powerset_kernels.gpu.values import add_matmul, apply_factor, combine, insert_zero_bit, loop


@triton.jit(do_not_specialize=["first_program", "n", "size", "part_size"])
def weight_gradient(
    gradient: tl.tensor,
    x: tl.tensor,
    sums: tl.tensor,
    first_program: tl.int64,
    n: tl.int32,
    size: tl.int64,
    part_size: tl.int64,
    MATRIX: tl.constexpr,
    TERMS: tl.constexpr,
    IN: tl.constexpr,
    OUT: tl.constexpr,
    IN_BLOCK: tl.constexpr,
    OUT_BLOCK: tl.constexpr,
    TILE: tl.constexpr,
    TILES_PER_SUM: tl.constexpr,
    VECTOR_BITS: tl.constexpr,
    DOT: tl.constexpr,
    PRECISION: tl.constexpr,
    COMPUTE: tl.constexpr,
) -> None:
    """Fills the float64 `(parts, taps, OUT, IN)`. A program sums one tap over one part.

    The programs of a part are neighbours, so they find its positions in the cache. `TERMS` are the
    columns and rows whose products add up to `MATRIX`: each costs one product per pair of sets.
    """
    DTYPE: tl.constexpr = x.dtype.element_ty
    IN_BLOCKS: tl.constexpr = (IN + IN_BLOCK - 1) // IN_BLOCK
    OUT_BLOCKS: tl.constexpr = (OUT + OUT_BLOCK - 1) // OUT_BLOCK
    program = (first_program + tl.program_id(0)).to(tl.int32)
    inputs = program % IN_BLOCKS * IN_BLOCK + tl.arange(0, IN_BLOCK)
    outputs = program // IN_BLOCKS % OUT_BLOCKS * OUT_BLOCK + tl.arange(0, OUT_BLOCK)
    matrix = program // (IN_BLOCKS * OUT_BLOCKS)
    element = matrix % (n + 1) - 1
    start = (matrix // (n + 1)).to(tl.int64) * part_size
    stop = tl.minimum(start + part_size, size)

    # Tap 0 and the elements within a vector go by positions, and the other elements by pairs.
    is_near = element < VECTOR_BITS
    if not is_near:
        start, stop = start // 2, stop // 2
    total = tl.full((OUT_BLOCK, IN_BLOCK), 0, tl.float64)
    for first in loop(start, stop, TILE * TILES_PER_SUM):
        last = tl.minimum(first + TILE * TILES_PER_SUM, stop)
        partial = tl.full((OUT_BLOCK, IN_BLOCK) if DOT else (OUT_BLOCK, IN_BLOCK, TILE), 0, COMPUTE)
        if is_near:
            for position in loop(first, last, TILE):
                sets = position + tl.arange(0, TILE).to(tl.int64)
                left = load_tile(gradient, outputs, sets, n, size, OUT, VECTOR_BITS, COMPUTE)
                right = load_tile(x, inputs, sets, n, size, IN, VECTOR_BITS, COMPUTE)
                for near in tl.static_range(VECTOR_BITS):
                    right = tl.where(element == near, apply_factor(right, near, MATRIX), right)
                partial = _add_products(partial, left, right, DTYPE, PRECISION)
        else:
            for pair in loop(first, last, TILE):
                sets = insert_zero_bit(pair + tl.arange(0, TILE).to(tl.int64), element)
                for i in tl.static_range(len(TERMS)):
                    left = _load_pairs(
                        gradient,
                        outputs,
                        sets,
                        element,
                        n,
                        size,
                        TERMS[i][0],
                        OUT,
                        VECTOR_BITS,
                        COMPUTE,
                    )
                    right = _load_pairs(
                        x, inputs, sets, element, n, size, TERMS[i][1], IN, VECTOR_BITS, COMPUTE
                    )
                    partial = _add_products(partial, left, right, DTYPE, PRECISION)
        total += (partial if DOT else tl.sum(partial, 2)).to(tl.float64)

    entries = matrix.to(tl.int64) * (OUT * IN) + outputs[:, None] * IN + inputs[None, :]
    tl.store(sums + entries, total, (outputs < OUT)[:, None] & (inputs < IN)[None, :])


@triton.jit
def _load_pairs(
    signal: tl.tensor,
    channels: tl.tensor,
    sets: tl.tensor,
    element: tl.tensor,
    n: tl.tensor,
    size: tl.tensor,
    ROW: tl.constexpr,
    CHANNELS: tl.constexpr,
    VECTOR_BITS: tl.constexpr,
    COMPUTE: tl.constexpr,
) -> tl.tensor:
    """Combines each set with the one that also has `element`. An unused load is compiled away."""
    partners = sets + (tl.full((), 1, tl.int64) << element)
    absent = load_tile(signal, channels, sets, n, size, CHANNELS, VECTOR_BITS, COMPUTE)
    present = load_tile(signal, channels, partners, n, size, CHANNELS, VECTOR_BITS, COMPUTE)
    return combine(absent, present, ROW)


@triton.jit
def _add_products(
    partial: tl.tensor,
    left: tl.tensor,
    right: tl.tensor,
    DTYPE: tl.constexpr,
    PRECISION: tl.constexpr,
) -> tl.tensor:
    if len(partial.shape) == 2:
        return add_matmul(partial, left, right.T, DTYPE, PRECISION)
    else:
        return tl.fma(left[:, None, :], right[None, :, :], partial)
