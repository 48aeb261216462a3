"""The values at each vertex's neighbours, on the CPU.

`x` is `(batch, channels, vertices)`, `neighbors` is `(blocks, taps, length)` in int64, and the
gathered values are `(batch · blocks, channels · taps, length)`. `length` is a power of two. An
index outside the vertices stands for no neighbour.
"""

import torch
from torch import Tensor

from powerset_kernels.cpu import target
from powerset_kernels.cpu.launch import OPERATIONS_PER_MOVE, Share, kernel
from powerset_kernels.cpu.memory import prepare_output
from powerset_kernels.cpu.pointer import Pointer
from powerset_kernels.cpu.staging import Int, loop, minimum
from powerset_kernels.cpu.vector import Vector, where
from powerset_kernels.numerics import compute_dtype

# Between the sums of two threads, so that neither loads or prefetches a line of the other.
_GAP = 512


def gather_neighbors(x: Tensor, neighbors: Tensor, out: Tensor) -> None:
    (batch, channels, vertices), (blocks, taps, length) = x.shape, neighbors.shape
    _gather(dtype=x.dtype, lanes=min(target.lane_count(x.dtype), length)).run(
        (batch * channels * blocks, out.numel() * OPERATIONS_PER_MOVE, 0),
        (x, neighbors, out),
        channels,
        vertices,
        blocks,
        taps * length,
    )


def scatter_neighbors(gathered: Tensor, neighbors: Tensor, out: Tensor) -> None:
    """The transpose of `gather_neighbors`. It adds in float64, in the order of `neighbors`."""
    (batch, channels, vertices), (blocks, taps, length) = out.shape, neighbors.shape
    parts = min(batch * channels, torch.get_num_threads())
    sums = prepare_output(out.new_empty(parts, vertices + _GAP, dtype=torch.float64))
    _scatter(dtype=out.dtype).run(
        (parts, gathered.numel() * OPERATIONS_PER_MOVE, 0),
        (gathered, neighbors, sums, out),
        channels,
        vertices,
        blocks,
        taps * length,
        batch * channels,
        parts,
    )


def _run_start(row: Int, block: Int, channels: Int, blocks: Int, width: Int) -> Int:
    """Where the `width` gathered values of one block of a row of `x` lie."""
    return ((row // channels * blocks + block) * channels + row % channels) * width


@kernel
def _gather(
    share: Share,
    x: Int,
    neighbors: Int,
    out: Int,
    channels: Int,
    vertices: Int,
    blocks: Int,
    width: Int,
    *,
    dtype: torch.dtype,
    lanes: int,
) -> None:
    count = Vector.broadcast(vertices.ir, lanes)
    for task in loop(share.first, share.last):
        row, block = task // blocks, task % blocks
        source = Pointer.at(x, dtype) + row * vertices
        run = Pointer.at(out, dtype) + _run_start(row, block, channels, blocks, width)
        for place in loop(0, width, lanes):
            indices = Pointer.at(neighbors, torch.int64) + block * width + place
            each = ((indices + lane).load_int() for lane in range(lanes))
            values = source.load_each([minimum(i, vertices - 1, signed=False) for i in each])
            exists = indices.load(lanes).compare("<", count, signed=False)
            (run + place).store(where(exists, values, values.constant(0)))


@kernel
def _scatter(
    share: Share,
    gathered: Int,
    neighbors: Int,
    sums: Int,
    out: Int,
    channels: Int,
    vertices: Int,
    blocks: Int,
    width: Int,
    rows: Int,
    parts: Int,
    *,
    dtype: torch.dtype,
) -> None:
    """Each part has a row of `sums`, in which the entry after the vertices is for no neighbour."""
    zero = Vector.zeros(torch.float64, 1)
    for part in loop(share.first, share.last):
        totals = Pointer.at(sums, torch.float64) + part * (vertices + _GAP)
        for vertex in loop(0, vertices + 1):
            (totals + vertex).store(zero)
        for row in loop(part * rows // parts, (part + 1) * rows // parts):
            for block in loop(0, blocks):
                indices = Pointer.at(neighbors, torch.int64) + block * width
                run = Pointer.at(gathered, dtype) + _run_start(row, block, channels, blocks, width)
                for place in loop(0, width):
                    vertex = minimum((indices + place).load_int(), vertices, signed=False)
                    (totals + vertex).accumulate((run + place).load(1).to(torch.float64))
            for vertex in loop(0, vertices):
                total = (totals + vertex).load(1).to(compute_dtype(dtype))
                (Pointer.at(out, dtype) + row * vertices + vertex).store(total)
                (totals + vertex).store(zero)
