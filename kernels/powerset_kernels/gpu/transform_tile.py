"""The Triton kernel for one pass of a transform."""

import triton
import triton.language as tl

from powerset_kernels.gpu.values import apply_factor, join_bit, split_bit, store


@triton.jit(do_not_specialize=["first_program", "elements", "low_bit"])
def transform_pass(
    source: tl.tensor,
    destination: tl.tensor,
    table: tl.tensor,
    first_program: tl.int64,
    start: tl.int64,
    size: tl.int64,
    stride: tl.int64,
    elements: tl.int64,
    low_bit: tl.int32,
    scale: tl.float64,
    FACTOR: tl.constexpr,
    BITS: tl.constexpr,
    COLUMN_BITS: tl.constexpr,
    TILE_BITS: tl.constexpr,
    REGISTER_BITS: tl.constexpr,
    CONTIGUOUS: tl.constexpr,
    RAGGED: tl.constexpr,
    SELECTIVE: tl.constexpr,
    SCALED: tl.constexpr,
    COMPUTE: tl.constexpr,
) -> None:
    """A tile has further rows after its `2^BITS`, so that short signals share one.

    `FACTOR` is a constant matrix, or "real" or "complex" for the `(n, 2, 2)` table.
    """
    program = first_program + tl.program_id(0)
    mask = None
    if CONTIGUOUS:
        first = program << TILE_BITS
        offsets = tl.arange(0, 1 << TILE_BITS)
        if RAGGED:
            mask = offsets < size - first
    else:
        blocks = (stride + (1 << COLUMN_BITS) - 1) >> COLUMN_BITS
        first_row = (program // blocks << TILE_BITS - COLUMN_BITS) * stride
        first_column = program % blocks << COLUMN_BITS
        first = first_row + first_column
        # Rows and columns stay separate axes: a flat index loses the 128-bit loads.
        rows = tl.arange(0, 1 << TILE_BITS - COLUMN_BITS).to(tl.int64)[:, None] * stride
        columns = tl.arange(0, 1 << COLUMN_BITS)[None, :]
        offsets = rows + columns
        if RAGGED:
            mask = (rows < size - first_row) & (columns < stride - first_column)

    tile = tl.load(source + start + first + offsets, mask).to(COMPUTE).reshape(1 << TILE_BITS)
    if SCALED:
        tile *= tl.full((), scale, COMPUTE)
    for done in tl.static_range(0, BITS, REGISTER_BITS):
        tile = _transform_bits(
            tile,
            table,
            elements if SELECTIVE else None,
            low_bit + done,
            COLUMN_BITS + done,
            min(REGISTER_BITS, BITS - done),
            FACTOR,
        )
    store(destination + start + first + offsets, tile.reshape(offsets.shape), mask)


@triton.jit
def _transform_bits(
    tile: tl.tensor,
    table: tl.tensor,
    elements: tl.tensor,
    first_element: tl.tensor,
    LOW: tl.constexpr,
    BITS: tl.constexpr,
    FACTOR: tl.constexpr,
) -> tl.tensor:
    """Moves some bits to the last axis, where one thread holds them, and transforms them there."""
    SIZE: tl.constexpr = tile.numel
    HIGH: tl.constexpr = SIZE >> LOW + BITS
    tile = tile.reshape(HIGH, 1 << BITS, 1 << LOW).permute(0, 2, 1).reshape(SIZE >> BITS, 1 << BITS)
    for bit in tl.static_range(BITS):
        element = first_element + bit
        if FACTOR == "real":
            result = _apply_real(tile, bit, table + 4 * element)
        elif FACTOR == "complex":
            result = _apply_complex(tile, bit, table + 8 * element)
        else:
            result = apply_factor(tile, bit, FACTOR)
        tile = result if elements is None else tl.where(elements >> element & 1 != 0, result, tile)
    return tile.reshape(HIGH, 1 << LOW, 1 << BITS).permute(0, 2, 1).reshape(SIZE)


@triton.jit
def _apply_real(tile: tl.tensor, BIT: tl.constexpr, entries: tl.tensor) -> tl.tensor:
    absent, present = split_bit(tile, BIT)
    low = tl.fma(tl.load(entries), absent, tl.load(entries + 1) * present)
    high = tl.fma(tl.load(entries + 2), absent, tl.load(entries + 3) * present)
    return join_bit(low, high, BIT)


@triton.jit
def _apply_complex(tile: tl.tensor, BIT: tl.constexpr, entries: tl.tensor) -> tl.tensor:
    """Rows alternate between real and imaginary parts."""
    absent, present = split_bit(tile, BIT)
    low = _times(entries, absent) + _times(entries + 2, present)
    high = _times(entries + 4, absent) + _times(entries + 6, present)
    return join_bit(low, high, BIT)


@triton.jit
def _times(entry: tl.tensor, values: tl.tensor) -> tl.tensor:
    real, imaginary = split_bit(values.T, 0)
    turned = join_bit(-imaginary, real, 0).T
    return tl.fma(tl.load(entry), values, tl.load(entry + 1) * turned)
