"""The Triton kernel for a one-hop convolution: the direct sum, one channel product per tap."""

import triton
import triton.language as tl

from powerset_kernels.gpu.conv_tile import load_tile, locate
from powerset_kernels.gpu.values import add_matmul, apply_factor, combine, loop, store


@triton.jit(do_not_specialize=["first_program", "n", "size"])
def conv_forward(
    x: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    first_program: tl.int64,
    n: tl.int32,
    size: tl.int64,
    MATRIX: tl.constexpr,
    RELU: tl.constexpr,
    IN: tl.constexpr,
    OUT: tl.constexpr,
    IN_BLOCK: tl.constexpr,
    OUT_BLOCK: tl.constexpr,
    TILE_BITS: tl.constexpr,
    VECTOR_BITS: tl.constexpr,
    PRECISION: tl.constexpr,
    COMPUTE: tl.constexpr,
) -> None:
    """`weight` is `(taps, OUT, IN)`, and `size` counts the positions of the whole batch."""
    DTYPE: tl.constexpr = x.dtype.element_ty
    OUT_BLOCKS: tl.constexpr = (OUT + OUT_BLOCK - 1) // OUT_BLOCK
    program = (first_program + tl.program_id(0)).to(tl.int64)
    first = program // OUT_BLOCKS << TILE_BITS
    positions = first + tl.arange(0, 1 << TILE_BITS)
    outputs = (program % OUT_BLOCKS).to(tl.int32) * OUT_BLOCK + tl.arange(0, OUT_BLOCK)
    far_elements = _far_elements(first, n, MATRIX, TILE_BITS, VECTOR_BITS)
    far_count = tl.sum((far_elements >> tl.arange(0, 64) & 1).to(tl.int32))

    total = tl.full((OUT_BLOCK, 1 << TILE_BITS), 0, COMPUTE)
    for first_input in range(0, IN, IN_BLOCK):
        inputs = first_input + tl.arange(0, IN_BLOCK)
        taps = weight + outputs[:, None] * IN + inputs[None, :]
        is_tap = (outputs < OUT)[:, None] & (inputs < IN)[None, :]
        own = load_tile(x, inputs, positions, n, size, IN, VECTOR_BITS, COMPUTE)
        total = add_matmul(total, tl.load(taps, is_tap, 0.0), own, DTYPE, PRECISION)
        for near in tl.static_range(VECTOR_BITS):
            tap = tl.load(taps + (1 + near) * OUT * IN, is_tap, 0.0)
            total = add_matmul(total, tap, apply_factor(own, near, MATRIX), DTYPE, PRECISION)

        remaining = far_elements
        for _ in loop(far_count):
            bit = remaining & -remaining
            remaining -= bit
            is_present = positions & bit != 0
            if MATRIX[0][0] + MATRIX[0][1] == 1 and MATRIX[1][0] + MATRIX[1][1] == 1:
                # Each set takes one value, which can go to the product without arithmetic.
                flip = tl.where(is_present, MATRIX[1][0] * bit, MATRIX[0][1] * bit)
                shifted = load_tile(x, inputs, positions ^ flip, n, size, IN, VECTOR_BITS, COMPUTE)
            else:
                other = load_tile(x, inputs, positions ^ bit, n, size, IN, VECTOR_BITS, COMPUTE)
                low, high = combine(own, other, MATRIX[0]), combine(other, own, MATRIX[1])
                shifted = tl.where(is_present[None, :], high, low)
            tap = tl.load(taps + (1 + _log2(bit)) * (OUT * IN), is_tap, 0.0)
            total = add_matmul(total, tap, shifted, DTYPE, PRECISION)

    if bias is not None:
        total += tl.load(bias + outputs[:, None], outputs[:, None] < OUT).to(COMPUTE)
    if RELU:
        total = tl.where(total < 0, 0.0, total)  # keeps a NaN
    pointers, mask = locate(out, outputs, positions, n, size, OUT, VECTOR_BITS)
    store(pointers, total, mask)


@triton.jit
def _far_elements(
    first: tl.tensor,
    n: tl.tensor,
    MATRIX: tl.constexpr,
    TILE_BITS: tl.constexpr,
    VECTOR_BITS: tl.constexpr,
) -> tl.tensor:
    """The elements beyond a vector, less those whose shift is zero on the whole tile."""
    elements = (tl.full((), 1, tl.int64) << n) - (1 << VECTOR_BITS)
    if MATRIX[0][0] == 0 and MATRIX[0][1] == 0:
        elements &= first | (1 << TILE_BITS) - 1
    if MATRIX[1][0] == 0 and MATRIX[1][1] == 0:
        elements &= ~first
    return elements


@triton.jit
def _log2(power_of_two: tl.tensor) -> tl.tensor:
    return (power_of_two.to(tl.float32).to(tl.int32, bitcast=True) >> 23).to(tl.int64) - 127
