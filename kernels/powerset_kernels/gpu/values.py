"""Small device functions that several kernels share."""

import triton
import triton.language as tl

from powerset_kernels.gpu import device

# The interpreter treats bfloat16 as raw bits: it truncates to it, and cannot multiply it.
_INTERPRETED = tl.constexpr(device.INTERPRETED)


@triton.jit
def rounded(value: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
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
def add_product(
    total: tl.tensor, a: tl.tensor, b: tl.tensor, dtype: tl.constexpr, PRECISION: tl.constexpr
) -> tl.tensor:
    """`total + a @ b`, with the operands rounded to `dtype` for the tensor cores."""
    if a.shape[1] == 1:
        return total + a.to(total.dtype) * b.to(total.dtype)
    else:
        a, b = rounded(a, dtype), rounded(b, dtype)
        if _INTERPRETED:
            a, b = a.to(total.dtype), b.to(total.dtype)
        return tl.dot(a, b, total, input_precision=PRECISION, out_dtype=total.dtype)


@triton.jit
def combine(absent: tl.tensor, present: tl.tensor, ROW: tl.constexpr) -> tl.tensor:
    """One row of a factor. A zero entry drops its value, so a NaN there does not spread."""
    if ROW[0] == 0 and ROW[1] == 0:
        return tl.zeros_like(absent)
    elif ROW[0] == 0:
        return present if ROW[1] == 1 else -present
    else:
        first = absent if ROW[0] == 1 else -absent
        return first if ROW[1] == 0 else first + present if ROW[1] == 1 else first - present


@triton.jit
def split_bit(tile: tl.tensor, BIT: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """The values without and with one bit of their flat index, each as `(-1, 2^BIT)`."""
    return tl.split(tile.reshape(tile.numel >> BIT + 1, 2, 1 << BIT).permute(0, 2, 1))


@triton.jit
def join_bit(absent: tl.tensor, present: tl.tensor) -> tl.tensor:
    """The inverse of `split_bit`, as a flat tile."""
    return tl.join(absent, present).permute(0, 2, 1).reshape(2 * absent.numel)


@triton.jit
def insert_zero_bit(index: tl.tensor, bit: tl.tensor) -> tl.tensor:
    """The `index`-th set without element `bit`."""
    return index + (index >> bit << bit)
