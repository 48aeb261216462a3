"""The Triton kernel for one pass of a transform."""

import triton
import triton.language as tl

from powerset_kernels.gpu.folds import carry, fold
from powerset_kernels.gpu.values import combine, join_bit, split_bit, store, widened


@triton.jit(
    do_not_specialize=[
        "first_program",
        "start",
        "size",
        "stride",
        "store_stride",
        "elements",
        "low_bit",
    ]
)
def transform_pass(
    source: tl.tensor,
    destination: tl.tensor,
    table: tl.tensor,
    first_program: tl.int64,
    start: tl.int64,
    size: tl.int64,
    stride: tl.int64,
    store_stride: tl.int64,
    elements: tl.int64,
    low_bit: tl.int32,
    scale: tl.float64,
    FACTOR: tl.constexpr,
    RULE: tl.constexpr,
    RECEIVER: tl.constexpr,
    PAIRED: tl.constexpr,
    BITS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    REGISTER_BITS: tl.constexpr,
    VECTOR: tl.constexpr,
    CONTIGUOUS: tl.constexpr,
    RAGGED: tl.constexpr,
    SELECTIVE: tl.constexpr,
    SCALED: tl.constexpr,
    COMPUTE: tl.constexpr,
) -> None:
    """Applies `FACTOR`, a fold's `RULE` or the `(n, 2, 2)` table to the row index's lowest `BITS`.

    A tile may have more than `2^BITS` rows, so that short signals share one. `store_stride` equals
    `stride`, but the compiler cannot tell, so it does not hold every address in registers.
    """
    program = (first_program + tl.program_id(0)).to(tl.int64)
    offsets, mask = _locate(program, start, size, stride, ROWS, COLUMNS, VECTOR, CONTIGUOUS)
    tile = tl.load(source + offsets, mask if RAGGED else None)
    tile = (widened(tile) if tl.float64 == COMPUTE else tile).to(COMPUTE).reshape(ROWS * COLUMNS)
    if SCALED:
        tile *= tl.full((), scale, COMPUTE)
    chosen = elements if SELECTIVE else None
    for done in tl.static_range(0, BITS, REGISTER_BITS):
        if PAIRED:
            tile = _transform_pairs(
                tile,
                table,
                chosen,
                low_bit + done,
                COLUMNS << done,
                min(REGISTER_BITS, BITS - done),
                RULE,
                RECEIVER,
            )
        else:
            tile = transform_real(
                tile,
                table,
                chosen,
                low_bit + done,
                COLUMNS << done,
                min(REGISTER_BITS, BITS - done),
                FACTOR,
                RULE,
                RECEIVER,
            )
    offsets, mask = _locate(program, start, size, store_stride, ROWS, COLUMNS, VECTOR, CONTIGUOUS)
    store(destination + offsets, tile.reshape(offsets.shape), mask if RAGGED else None)


@triton.jit
def _locate(
    program: tl.tensor,
    start: tl.tensor,
    size: tl.tensor,
    stride: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    VECTOR: tl.constexpr,
    CONTIGUOUS: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """A tile's offsets and mask. Rounding to `VECTOR` changes nothing, but proves alignment."""
    start = start // VECTOR * VECTOR
    if CONTIGUOUS:
        first = program * (ROWS * COLUMNS)
        offsets = tl.arange(0, ROWS * COLUMNS)
        return start + first + offsets, offsets < (size - first) // VECTOR * VECTOR
    else:
        stride = stride // VECTOR * VECTOR
        blocks = (stride + COLUMNS - 1) // COLUMNS
        first_row, first_column = program // blocks * ROWS * stride, program % blocks * COLUMNS
        # Rows and columns stay separate axes: a flat index loses the 128-bit loads.
        rows = tl.arange(0, ROWS).to(tl.int64)[:, None] * stride
        columns = tl.arange(0, COLUMNS)[None, :]
        mask = (rows < size - first_row) & (columns < stride - first_column)
        return start + first_row + first_column + rows + columns, mask


@triton.jit
def transform_real(
    tile: tl.tensor,
    table: tl.tensor,
    chosen: tl.tensor,
    first_element: tl.tensor,
    STRIDE: tl.constexpr,
    BITS: tl.constexpr,
    FACTOR: tl.constexpr,
    RULE: tl.constexpr,
    RECEIVER: tl.constexpr,
) -> tl.tensor:
    tile = _to_registers(tile, STRIDE, BITS)
    for bit in tl.static_range(BITS):
        element = first_element + bit
        absent, present = split_bit(tile, bit)
        if RULE is not None:
            low = absent if RECEIVER else fold(absent, present, RULE)
            high = fold(present, absent, RULE) if RECEIVER else present
        elif table is None:
            low, high = combine(absent, present, FACTOR, 0), combine(absent, present, FACTOR, 1)
        else:
            entries = table + 4 * element
            low, high = _mix(entries, 1, absent, present), _mix(entries + 2, 1, absent, present)
        tile = _join_if_chosen(low, high, absent, present, chosen, element, bit)
    return _from_registers(tile, STRIDE)


@triton.jit
def _transform_pairs(
    tile: tl.tensor,
    table: tl.tensor,
    chosen: tl.tensor,
    first_element: tl.tensor,
    STRIDE: tl.constexpr,
    BITS: tl.constexpr,
    RULE: tl.constexpr,
    RECEIVER: tl.constexpr,
) -> tl.tensor:
    """For complex numbers, or for a fold's levels and values in the places of their two parts."""
    real, imaginary = tl.split(tile.reshape(tile.numel // 2, 2))
    real = _to_registers(real, STRIDE // 2, BITS)
    imaginary = _to_registers(imaginary, STRIDE // 2, BITS)
    for bit in tl.static_range(BITS):
        element = first_element + bit
        re0, re1 = split_bit(real, bit)
        im0, im1 = split_bit(imaginary, bit)
        low_re, high_re = re0, re1
        if RULE is None:
            low_re, low_im = _mix_complex(table + 8 * element, re0, im0, re1, im1)
            high_re, high_im = _mix_complex(table + 8 * element + 4, re0, im0, re1, im1)
        elif RECEIVER:
            high_im, low_im = carry(re1, im1, re0, im0, RULE)
        else:
            low_im, high_im = carry(re0, im0, re1, im1, RULE)
        real = _join_if_chosen(low_re, high_re, re0, re1, chosen, element, bit)
        imaginary = _join_if_chosen(low_im, high_im, im0, im1, chosen, element, bit)
    parts = tl.join(_from_registers(real, STRIDE // 2), _from_registers(imaginary, STRIDE // 2))
    return parts.reshape(tile.numel)


@triton.jit
def _to_registers(tile: tl.tensor, STRIDE: tl.constexpr, BITS: tl.constexpr) -> tl.tensor:
    """Makes some bits of a flat tile its columns, so that one exchange serves all of them."""
    ROWS: tl.constexpr = tile.numel >> BITS
    return tile.reshape(ROWS // STRIDE, 1 << BITS, STRIDE).permute(0, 2, 1).reshape(ROWS, 1 << BITS)


@triton.jit
def _from_registers(tile: tl.tensor, STRIDE: tl.constexpr) -> tl.tensor:
    groups = tile.reshape(tile.shape[0] // STRIDE, STRIDE, tile.shape[1])
    return groups.permute(0, 2, 1).reshape(tile.numel)


@triton.jit
def _mix(entries: tl.tensor, STEP: tl.constexpr, first: tl.tensor, second: tl.tensor) -> tl.tensor:
    return tl.fma(tl.load(entries), first, tl.load(entries + STEP) * second)


@triton.jit
def _mix_complex(
    entries: tl.tensor, re0: tl.tensor, im0: tl.tensor, re1: tl.tensor, im1: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    real = _mix(entries, 2, re0, re1) - _mix(entries + 1, 2, im0, im1)
    return real, _mix(entries, 2, im0, im1) + _mix(entries + 1, 2, re0, re1)


@triton.jit
def _join_if_chosen(
    low: tl.tensor,
    high: tl.tensor,
    absent: tl.tensor,
    present: tl.tensor,
    chosen: tl.tensor,
    element: tl.tensor,
    BIT: tl.constexpr,
) -> tl.tensor:
    if chosen is not None:
        is_chosen = chosen >> element & 1 != 0
        low, high = tl.where(is_chosen, low, absent), tl.where(is_chosen, high, present)
    return join_bit(low, high, BIT)
