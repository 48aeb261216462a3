"""The Triton kernel for a one-hop convolution: the direct sum, one channel product per tap."""

import triton
import triton.language as tl

from powerset_kernels.gpu.conv_tile import Signal, load_pairs, load_tile, locate, tile_vectors
from powerset_kernels.gpu.values import (
    add_matmul,
    apply_factor,
    combine,
    join_bit,
    loop,
    split_bit,
    store,
)


@triton.jit(do_not_specialize=["first_program", "far_elements", "size"])
def conv_forward(
    x: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    first_program: tl.int64,
    far_elements: tl.int32,
    size: tl.int64,
    HOPS: tl.constexpr,
    MATRIX: tl.constexpr,
    PART: tl.constexpr,
    OTHER_PART: tl.constexpr,
    LEFT: tl.constexpr,
    RIGHT: tl.constexpr,
    PAIRED: tl.constexpr,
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
    """`weight` is `(taps, OUT, IN)`. `MATRIX` is `PART`, plus `OTHER_PART` if there is one.

    The lowest `PAIRED` elements take one product for each pair of sets. That needs both sets in the
    tile, and `MATRIX` to be the outer product of `LEFT[0]` and `RIGHT[0]`.
    """
    DTYPE: tl.constexpr = x.dtype.element_ty
    OUT_BLOCKS: tl.constexpr = (OUT + OUT_BLOCK - 1) // OUT_BLOCK
    program = (first_program + tl.program_id(0)).to(tl.int64)
    first = program // OUT_BLOCKS * (TILE >> VECTOR_BITS)
    vectors = tile_vectors(first, TILE, VECTOR_BITS)
    outputs = (program % OUT_BLOCKS).to(tl.int32) * OUT_BLOCK + tl.arange(0, OUT_BLOCK)
    active = _active_elements(first, HOPS * far_elements, MATRIX, TILE >> VECTOR_BITS)
    active &= -1 << max(PAIRED - VECTOR_BITS, 0)
    active_count = tl.sum((active >> tl.arange(0, 64) & 1).to(tl.int32))

    signal = Signal(x, IN, far_elements, size, VECTOR_BITS)
    total = tl.full((OUT_BLOCK, TILE), 0, COMPUTE)
    for element in tl.static_range(PAIRED):
        product = tl.full((OUT_BLOCK, TILE // 2), 0, COMPUTE)
        for first_input in range(0, IN, IN_BLOCK):
            inputs = first_input + tl.arange(0, IN_BLOCK)
            tap = _load_tap(weight, 1 + element, outputs, inputs, OUT, IN)
            if element < VECTOR_BITS:
                absent, present = split_bit(load_tile(signal, inputs, vectors), element)
                combined = combine(absent, present, RIGHT, 0)
            else:
                pairs = tile_vectors(first // 2, TILE // 2, VECTOR_BITS)
                combined = load_pairs(signal, inputs, pairs, element - VECTOR_BITS, RIGHT, 0)
            product = add_matmul(product, tap, combined, DTYPE, PRECISION)
        zeros = tl.full(product.shape, 0, COMPUTE)
        total += join_bit(
            product if LEFT[0][0] else zeros, product if LEFT[0][1] else zeros, element
        )

    for first_input in range(0, IN, IN_BLOCK):
        inputs = first_input + tl.arange(0, IN_BLOCK)
        own = load_tile(signal, inputs, vectors)
        total = add_matmul(
            total, _load_tap(weight, 0, outputs, inputs, OUT, IN), own, DTYPE, PRECISION
        )
        for near in tl.static_range(PAIRED, HOPS * VECTOR_BITS):
            tap = _load_tap(weight, 1 + near, outputs, inputs, OUT, IN)
            total = add_matmul(total, tap, apply_factor(own, near, PART), DTYPE, PRECISION)
            if OTHER_PART is not None:
                total = add_matmul(
                    total, tap, apply_factor(own, near, OTHER_PART), DTYPE, PRECISION
                )

        remaining = active
        for _ in loop(active_count):
            bit = remaining & -remaining
            remaining -= bit
            tap = _load_tap(weight, 1 + VECTOR_BITS + _log2(bit), outputs, inputs, OUT, IN)
            shifted = _load_shifted(signal, inputs, vectors, bit, own, PART)
            total = add_matmul(total, tap, shifted, DTYPE, PRECISION)
            if OTHER_PART is not None:
                shifted = _load_shifted(signal, inputs, vectors, bit, own, OTHER_PART)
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
def _load_tap(
    weight: tl.tensor,
    tap: tl.tensor,
    outputs: tl.tensor,
    inputs: tl.tensor,
    OUT: tl.constexpr,
    IN: tl.constexpr,
) -> tl.tensor:
    pointers = weight + tap * OUT * IN + outputs[:, None] * IN + inputs[None, :]
    return tl.load(pointers, (outputs < OUT)[:, None] & (inputs < IN)[None, :], 0.0)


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
