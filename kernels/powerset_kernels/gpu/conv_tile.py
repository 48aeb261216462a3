"""Tiles of `(batch, channels, 2^n)`: rows are channels, and columns count through the batch.

Each column is addressed by the vector that holds it, and keeps its place within that vector. So
the compiler can prove that accesses are wide, however the vectors are moved. An element within a
vector is near, and is shifted in registers. The others are far, and are shifted by their addresses.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from powerset_kernels.gpu.values import combine, insert_zero_bit, widened


class Signal(NamedTuple):
    address: tl.tensor
    channels: tl.constexpr
    length_bits: tl.tensor  # a channel has 2^length_bits vectors
    size: tl.tensor  # in vectors, of one channel through the whole batch
    vector_bits: tl.constexpr


@triton.jit
def tile_vectors(first: tl.tensor, COLUMNS: tl.constexpr, VECTOR_BITS: tl.constexpr) -> tl.tensor:
    return first + (tl.arange(0, COLUMNS) // (1 << VECTOR_BITS)).to(tl.int64)


@triton.jit
def locate(signal: Signal, channels: tl.tensor, vectors: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """The pointers and the mask of a tile."""
    VECTOR: tl.constexpr = 1 << signal.vector_bits
    rows = (channels.to(tl.int64) << signal.length_bits) * VECTOR
    skipped = (vectors >> signal.length_bits) * (signal.channels - 1) << signal.length_bits
    columns = (vectors + skipped) * VECTOR + tl.arange(0, vectors.shape[0]) % VECTOR
    mask = (channels < signal.channels)[:, None] & (vectors < signal.size)[None, :]
    return signal.address + rows[:, None] + columns[None, :], mask


@triton.jit
def load_tile(signal: Signal, channels: tl.tensor, vectors: tl.tensor) -> tl.tensor:
    pointers, mask = locate(signal, channels, vectors)
    return widened(tl.load(pointers, mask, 0.0))


@triton.jit
def load_pairs(
    signal: Signal,
    channels: tl.tensor,
    pairs: tl.tensor,
    far: tl.tensor,
    FACTOR: tl.constexpr,
    ROW: tl.constexpr,
) -> tl.tensor:
    """Combines the sets without and with a far element. An unused load compiles away."""
    sets = insert_zero_bit(pairs, far)
    absent = load_tile(signal, channels, sets)
    present = load_tile(signal, channels, sets + (tl.full((), 1, tl.int64) << far))
    return combine(absent, present, FACTOR, ROW)
