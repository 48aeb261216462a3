"""The Triton kernel for a one-hop convolution: the direct sum, one channel product per tap.

An element within a vector is near, and is shifted in registers. The others are far, and are shifted
by loading other vectors.
"""

import triton
import triton.language as tl

from powerset_kernels.gpu.conv_tile import Signal, load_tile, locate, tile_vectors
from powerset_kernels.gpu.values import add_matmul, apply_factor, combine, loop, store


@triton.jit(do_not_specialize=["first_program", "far_elements", "size"])
def conv_forward(
    x: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    first_program: tl.int64,
    far_elements: tl.int32,
    size: tl.int64,
    MATRIX: tl.constexpr,
    RELU: tl.constexpr,
    IN: tl.constexpr,
    OUT: tl.constexpr,
    IN_BLOCK: tl.constexpr,
    OUT_BLOCK: tl.constexpr,
    TILE: tl.constexpr,
    VECTOR_BITS: tl.constexpr,
    PRECISION: tl.constexpr,
    COMPUTE: tl.constexpr,
) -> None:
    """`weight` is `(taps, OUT, IN)`."""
    DTYPE: tl.constexpr = x.dtype.element_ty
    OUT_BLOCKS: tl.constexpr = (OUT + OUT_BLOCK - 1) // OUT_BLOCK
    program = (first_program + tl.program_id(0)).to(tl.int64)
    first = program // OUT_BLOCKS * (TILE >> VECTOR_BITS)
    vectors = tile_vectors(first, TILE, VECTOR_BITS)
    outputs = (program % OUT_BLOCKS).to(tl.int32) * OUT_BLOCK + tl.arange(0, OUT_BLOCK)
    active = _active_elements(first, far_elements, MATRIX, TILE >> VECTOR_BITS)
    active_count = tl.sum((active >> tl.arange(0, 64) & 1).to(tl.int32))

    total = tl.full((OUT_BLOCK, TILE), 0, COMPUTE)
    for first_input in range(0, IN, IN_BLOCK):
        signal = Signal(x, IN, far_elements, size, VECTOR_BITS)
        inputs = first_input + tl.arange(0, IN_BLOCK)
        taps = weight + outputs[:, None] * IN + inputs[None, :]
        is_tap = (outputs < OUT)[:, None] & (inputs < IN)[None, :]
        own = load_tile(signal, inputs, vectors)
        total = add_matmul(total, tl.load(taps, is_tap, 0.0), own, DTYPE, PRECISION)
        for near in tl.static_range(VECTOR_BITS):
            tap = tl.load(taps + (1 + near) * OUT * IN, is_tap, 0.0)
            total = add_matmul(total, tap, apply_factor(own, near, MATRIX), DTYPE, PRECISION)

        remaining = active
        for _ in loop(active_count):
            bit = remaining & -remaining
            remaining -= bit
            tap = tl.load(taps + (1 + VECTOR_BITS + _log2(bit)) * (OUT * IN), is_tap, 0.0)
            shifted = _load_shifted(signal, inputs, vectors, bit, own, MATRIX)
            total = add_matmul(total, tap, shifted, DTYPE, PRECISION)

    if bias is not None:
        total += tl.load(bias + outputs[:, None], outputs[:, None] < OUT).to(COMPUTE)
    if RELU:
        total = tl.where(total < 0, 0.0, total)  # keeps a NaN
    pointers, mask = locate(Signal(out, OUT, far_elements, size, VECTOR_BITS), outputs, vectors)
    store(pointers, total, mask)


@triton.jit
def _active_elements(
    first: tl.tensor, far_elements: tl.tensor, MATRIX: tl.constexpr, VECTORS: tl.constexpr
) -> tl.tensor:
    """A bit mask of the far elements, less those whose shift is zero on the whole tile."""
    active = (tl.full((), 1, tl.int64) << far_elements) - 1
    if MATRIX[0][0] == 0 and MATRIX[0][1] == 0:
        active &= first | VECTORS - 1
    if MATRIX[1][0] == 0 and MATRIX[1][1] == 0:
        active &= ~first
    return active


@triton.jit
def _load_shifted(
    signal: Signal,
    channels: tl.tensor,
    vectors: tl.tensor,
    bit: tl.tensor,
    own: tl.tensor,
    MATRIX: tl.constexpr,
) -> tl.tensor:
    is_present = vectors & bit != 0
    if MATRIX[0][0] + MATRIX[0][1] == 1 and MATRIX[1][0] + MATRIX[1][1] == 1:
        # Each set takes one value, which goes to the product without passing through registers.
        flip = tl.where(is_present, MATRIX[1][0] * bit, MATRIX[0][1] * bit)
        return load_tile(signal, channels, vectors ^ flip)
    else:
        other = load_tile(signal, channels, vectors ^ bit)
        low, high = combine(own, other, MATRIX, 0), combine(other, own, MATRIX, 1)
        return tl.where(is_present[None, :], high, low)


@triton.jit
def _log2(power_of_two: tl.tensor) -> tl.tensor:
    return (power_of_two.to(tl.float32).to(tl.int32, bitcast=True) >> 23).to(tl.int64) - 127
