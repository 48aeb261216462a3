"""Small device functions that several kernels share."""

from typing import Any

import triton
import triton.language as tl

from powerset_kernels.gpu import device

# The interpreter treats bfloat16 as raw bits: it truncates to it, and cannot multiply it.
_INTERPRETED = tl.constexpr(device.INTERPRETED)


def _interpreted_range(*bounds: Any) -> range:
    return range(*(b.handle.data.item() if isinstance(b, tl.tensor) else b for b in bounds))


# Triton 3.6 cannot interpret a `range` with run-time bounds, and never pipelines a `while`.
loop = _interpreted_range if device.INTERPRETED else tl.range


@triton.jit
def widened(value: tl.tensor) -> tl.tensor:
    return value if value.dtype == tl.float64 else value.to(tl.float32)


@triton.jit
def rounded(value: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    if value.dtype == tl.float64 and dtype.primitive_bitwidth == 16:
        value = value.to(tl.float32)  # not every target can convert in one step
    if _INTERPRETED and dtype == tl.bfloat16 and value.dtype == tl.float32:
        bits = value.to(tl.uint32, bitcast=True)
        bits = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
        bits = tl.where(value != value, 0x7FFF, bits)
        return bits.to(tl.uint16).to(tl.bfloat16, bitcast=True)
    else:
        return value.to(dtype)


@triton.jit
def store(pointers: tl.tensor, value: tl.tensor, mask: tl.tensor) -> None:
    tl.store(pointers, rounded(value, pointers.dtype.element_ty), mask)


@triton.jit
def quotient(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """Correctly rounded. In float32, `/` is an approximation."""
    return a / b if a.dtype == tl.float64 else tl.div_rn(a, b)


@triton.jit
def ordered_bits(values: tl.tensor) -> tl.tensor:
    """Integers in the order of the floats, with NaN on top. `tl.max` of floats drops a NaN."""
    bits = values.to(tl.int64 if values.dtype == tl.float64 else tl.int32, bitcast=True)
    return tl.where(values != values, bits.dtype.get_int_max_value(), _flip_negatives(bits))


@triton.jit
def largest(ordered: tl.tensor, AXIS: tl.constexpr) -> tl.tensor:
    """Of `ordered_bits`, as a float again."""
    bits = _flip_negatives(tl.max(ordered, AXIS))
    return bits.to(tl.float64 if bits.dtype == tl.int64 else tl.float32, bitcast=True)


@triton.jit
def _flip_negatives(bits: tl.tensor) -> tl.tensor:
    return tl.where(bits < 0, bits ^ bits.dtype.get_int_max_value(), bits)


@triton.jit
def add_matmul(
    total: tl.tensor, a: tl.tensor, b: tl.tensor, dtype: tl.constexpr, PRECISION: tl.constexpr
) -> tl.tensor:
    """`total + a @ b`. Tensor cores take their operands rounded to `dtype`."""
    if a.shape[1] == 1:
        return tl.fma(a.to(total.dtype), b.to(total.dtype), total)
    else:
        a, b = rounded(a, dtype), rounded(b, dtype)
        if _INTERPRETED:
            a, b = a.to(total.dtype), b.to(total.dtype)
        return tl.dot(a, b, total, input_precision=PRECISION, out_dtype=total.dtype)


@triton.jit
def combine(
    absent: tl.tensor, present: tl.tensor, FACTOR: tl.constexpr, ROW: tl.constexpr
) -> tl.tensor:
    """One row of a factor. A zero entry drops its value, so a NaN there does not spread."""
    A: tl.constexpr = FACTOR[ROW][0]
    B: tl.constexpr = FACTOR[ROW][1]
    if A == 0 and B == 0:
        return tl.full(absent.shape, 0, absent.dtype)
    elif A == 0:
        return present if B == 1 else -present
    else:
        first = absent if A == 1 else -absent
        return first if B == 0 else first + present if B == 1 else first - present


@triton.jit
def split_bit(tile: tl.tensor, BIT: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """The columns without and with one bit of their index."""
    ROWS: tl.constexpr = tile.shape[0]
    HALF: tl.constexpr = tile.shape[1] // 2
    pairs = tile.reshape(ROWS, HALF >> BIT, 2, 1 << BIT).permute(0, 1, 3, 2)
    return tl.split(pairs.reshape(ROWS, HALF, 2))


@triton.jit
def join_bit(absent: tl.tensor, present: tl.tensor, BIT: tl.constexpr) -> tl.tensor:
    """The inverse of `split_bit`."""
    ROWS: tl.constexpr = absent.shape[0]
    HALF: tl.constexpr = absent.shape[1]
    pairs = tl.join(absent, present).reshape(ROWS, HALF >> BIT, 1 << BIT, 2)
    return pairs.permute(0, 1, 3, 2).reshape(ROWS, 2 * HALF)


@triton.jit
def apply_factor(tile: tl.tensor, BIT: tl.constexpr, FACTOR: tl.constexpr) -> tl.tensor:
    """Acts on one bit of the column index, which costs least where each thread holds both sides."""
    absent, present = split_bit(tile, BIT)
    return join_bit(combine(absent, present, FACTOR, 0), combine(absent, present, FACTOR, 1), BIT)


@triton.jit
def insert_zero_bit(index: tl.tensor, bit: tl.tensor) -> tl.tensor:
    """The `index`-th set without element `bit`."""
    return index + (index >> bit << bit)


@triton.jit
def set_size(index: tl.tensor, BITS: tl.constexpr) -> tl.tensor:
    """How many of the lowest `BITS` elements a set holds."""
    size = index * 0
    for bit in tl.static_range(BITS):
        size += index >> bit & 1
    return size
