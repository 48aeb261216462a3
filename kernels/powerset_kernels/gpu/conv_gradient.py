"""The Triton kernel for the weight gradient of a one-hop convolution."""

import triton
import triton.language as tl

from powerset_kernels.gpu.conv_tile import Signal, load_pairs, load_tile, tile_vectors
from powerset_kernels.gpu.values import add_matmul, apply_factor, loop


@triton.jit(do_not_specialize=["first_program", "far_elements", "size", "parts"])
def weight_gradient(
    gradient: tl.tensor,
    x: tl.tensor,
    sums: tl.tensor,
    first_program: tl.int64,
    far_elements: tl.int32,
    size: tl.int64,
    parts: tl.int64,
    HOPS: tl.constexpr,
    PART: tl.constexpr,
    OTHER_PART: tl.constexpr,
    LEFT: tl.constexpr,
    RIGHT: tl.constexpr,
    IN: tl.constexpr,
    OUT: tl.constexpr,
    IN_BLOCK: tl.constexpr,
    OUT_BLOCK: tl.constexpr,
    TILE: tl.constexpr,
    TILES_PER_SUM: tl.constexpr,
    VECTOR_BITS: tl.constexpr,
    DOT: tl.constexpr,
    INTERLEAVED: tl.constexpr,
    PRECISION: tl.constexpr,
    COMPUTE: tl.constexpr,
) -> None:
    """Fills the float64 `(parts, taps, OUT, IN)`. A program sums one tap over one part.

    The parts take turns at short sums, so all programs sweep the data together and share the cache.
    The shift is `PART`, plus `OTHER_PART` if there is one. It is also the sum of the outer products
    of `LEFT[i]` and `RIGHT[i]`, each of which costs a far element one product per pair of sets.
    """
    DTYPE: tl.constexpr = COMPUTE if COMPUTE.is_fp64() else x.dtype.element_ty
    IN_BLOCKS: tl.constexpr = (IN + IN_BLOCK - 1) // IN_BLOCK
    OUT_BLOCKS: tl.constexpr = (OUT + OUT_BLOCK - 1) // OUT_BLOCK
    STEP: tl.constexpr = TILE >> VECTOR_BITS
    SUM: tl.constexpr = STEP * TILES_PER_SUM
    program = (first_program + tl.program_id(0)).to(tl.int32)
    first_input = program % IN_BLOCKS * IN_BLOCK
    outputs = program // IN_BLOCKS % OUT_BLOCKS * OUT_BLOCK + tl.arange(0, OUT_BLOCK)
    matrix = program // (IN_BLOCKS * OUT_BLOCKS)
    taps = 1 + HOPS * (VECTOR_BITS + far_elements)
    part, element = matrix // taps, matrix % taps - 1
    is_near = element < VECTOR_BITS
    stop = size if is_near else size // 2

    total = tl.full((OUT_BLOCK, IN_BLOCK), 0, tl.float64)
    for first in loop(part.to(tl.int64) * SUM, stop, parts * SUM):
        left_signal = Signal(gradient, OUT, far_elements, size, VECTOR_BITS)
        right_signal = Signal(x, IN, far_elements, size, VECTOR_BITS)
        inputs = _channels(first_input, IN_BLOCK, INTERLEAVED)
        last = tl.minimum(first + SUM, stop)
        partial = tl.full((OUT_BLOCK, IN_BLOCK) if DOT else (OUT_BLOCK, IN_BLOCK, TILE), 0, COMPUTE)
        if is_near:
            for vector in loop(first, last, STEP):
                sets = tile_vectors(vector, TILE, VECTOR_BITS)
                left = load_tile(left_signal, outputs, sets)
                own = load_tile(right_signal, inputs, sets)
                right = _shift_near(own, element, PART, VECTOR_BITS)
                partial = _add_products(partial, left, right, DTYPE, PRECISION, INTERLEAVED)
                if OTHER_PART is not None:
                    right = _shift_near(own, element, OTHER_PART, VECTOR_BITS)
                    right = tl.where(element < 0, 0.0, right)  # tap ∅ has one part
                    partial = _add_products(partial, left, right, DTYPE, PRECISION, INTERLEAVED)
        else:
            far = (element - VECTOR_BITS).to(tl.int64)
            for pair in loop(first, last, STEP):
                pairs = tile_vectors(pair, TILE, VECTOR_BITS)
                for i in tl.static_range(len(LEFT)):
                    left = load_pairs(left_signal, outputs, pairs, far, LEFT, i)
                    right = load_pairs(right_signal, inputs, pairs, far, RIGHT, i)
                    partial = _add_products(partial, left, right, DTYPE, PRECISION, INTERLEAVED)
        total += (partial if DOT else tl.sum(partial, 2)).to(tl.float64)

    columns = first_input + tl.arange(0, IN_BLOCK)
    entries = matrix.to(tl.int64) * (OUT * IN) + outputs[:, None] * IN + columns[None, :]
    tl.store(sums + entries, total, (outputs < OUT)[:, None] & (columns < IN)[None, :])


@triton.jit
def _shift_near(
    tile: tl.tensor, element: tl.tensor, MATRIX: tl.constexpr, VECTOR_BITS: tl.constexpr
) -> tl.tensor:
    for near in tl.static_range(VECTOR_BITS):
        tile = tl.where(element == near, apply_factor(tile, near, MATRIX), tile)
    return tile


@triton.jit
def _channels(first: tl.tensor, COUNT: tl.constexpr, INTERLEAVED: tl.constexpr) -> tl.tensor:
    """In the order that `_interleaved` undoes: the even ones, then the odd ones."""
    rows = tl.arange(0, COUNT)
    return first + (rows * 2 % COUNT + rows * 2 // COUNT if INTERLEAVED else rows)


@triton.jit
def _interleaved(tile: tl.tensor) -> tl.tensor:
    """The transpose, with neighbouring channels in neighbouring registers.

    Shared memory then holds it channel-fastest. After a plain transpose, all the threads of a
    product without tensor cores would read from the same banks.
    """
    even, odd = tl.split(tile.reshape(2, tile.shape[0] // 2, tile.shape[1]).permute(2, 1, 0))
    return tl.join(even, odd).reshape(tile.shape[1], tile.shape[0])


@triton.jit
def _add_products(
    partial: tl.tensor,
    left: tl.tensor,
    right: tl.tensor,
    DTYPE: tl.constexpr,
    PRECISION: tl.constexpr,
    INTERLEAVED: tl.constexpr,
) -> tl.tensor:
    if len(partial.shape) == 3:
        left, right = left.to(partial.dtype), right.to(partial.dtype)
        return tl.fma(left[:, None, :], right[None, :, :], partial)
    else:
        transposed = _interleaved(right) if INTERLEAVED else right.T
        return add_matmul(partial, left, transposed, DTYPE, PRECISION)
