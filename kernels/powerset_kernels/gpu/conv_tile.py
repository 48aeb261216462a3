"""Tiles of `(batch, channels, 2^n)`: rows are channels, and columns count through the batch."""

import triton
import triton.language as tl


@triton.jit
def locate(
    signal: tl.tensor,
    channels: tl.tensor,
    positions: tl.tensor,
    n: tl.tensor,
    size: tl.tensor,
    CHANNELS: tl.constexpr,
    VECTOR_BITS: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """The pointers and mask of a tile. `positions` come in aligned runs of `2^VECTOR_BITS`."""
    VECTOR: tl.constexpr = 1 << VECTOR_BITS
    columns = positions + ((positions >> n) * (CHANNELS - 1) << n)
    mask = (channels < CHANNELS)[:, None] & (positions < size)[None, :]
    offsets = (channels.to(tl.int64) << n)[:, None] + columns[None, :]
    # The compiler cannot see the runs through run-time shifts.
    offsets = tl.max_contiguous(tl.multiple_of(offsets, (1, VECTOR)), (1, VECTOR))
    return signal + offsets, tl.max_constancy(mask, (1, VECTOR))


@triton.jit
def load_tile(
    signal: tl.tensor,
    channels: tl.tensor,
    positions: tl.tensor,
    n: tl.tensor,
    size: tl.tensor,
    CHANNELS: tl.constexpr,
    VECTOR_BITS: tl.constexpr,
    COMPUTE: tl.constexpr,
) -> tl.tensor:
    pointers, mask = locate(signal, channels, positions, n, size, CHANNELS, VECTOR_BITS)
    return tl.load(pointers, mask, 0.0).to(COMPUTE)
