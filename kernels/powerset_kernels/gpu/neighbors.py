"""The values at each vertex's neighbours, on the GPU.

`x` is `(batch, channels, vertices)`, `neighbors` is `(blocks, taps, length)` in int64, and the
gathered values are `(batch · blocks, channels · taps, length)`. An index outside the vertices
stands for no neighbour.
"""

import functools
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from powerset_kernels.gpu import device
from powerset_kernels.gpu.launch import Launch
from powerset_kernels.gpu.values import loop, store, widened
from powerset_kernels.plan import ceil_div

# The rows of `x` in a tile share its indices.
_ROWS, _COLUMNS = 8, 128


def gather_neighbors(x: Tensor, neighbors: Tensor, out: Tensor) -> None:
    with device.selected(x):
        launch = _launch(
            _gather, x.shape, neighbors.shape, neighbors.numel(), x.dtype, device.of(x)
        )
        launch(x, neighbors, out)


def scatter_neighbors(gathered: Tensor, neighbors: Tensor, out: Tensor) -> None:
    """The transpose of `gather_neighbors`. It adds in float64, in the order of `neighbors`."""
    vertices = out.shape[2]
    in_order, places = neighbors.view(-1).sort(stable=True)
    starts = torch.searchsorted(in_order, torch.arange(vertices + 1, device=out.device))
    with device.selected(out):
        launch = _launch(_scatter, out.shape, neighbors.shape, vertices, out.dtype, device.of(out))
        launch(gathered, places, starts, out)


@functools.lru_cache(maxsize=256)
def _launch(
    kernel: Any,
    shape: torch.Size,
    table: torch.Size,
    columns: int,
    _dtype: torch.dtype,
    gpu: device.Device,
) -> Launch:
    rows = shape[0] * shape[1]
    return Launch(
        kernel,
        gpu,
        ceil_div(rows, _ROWS) * ceil_div(columns, _COLUMNS),
        {"num_warps": 4},
        rows=rows,
        channels=shape[1],
        vertices=shape[2],
        blocks=table[0],
        width=table[1] * table[2],
        ROWS=_ROWS,
        COLUMNS=_COLUMNS,
    )


_SIZES = ["first_program", "rows", "channels", "vertices", "blocks", "width"]


@triton.jit(do_not_specialize=_SIZES)
def _gather(
    x: tl.tensor,
    neighbors: tl.tensor,
    out: tl.tensor,
    first_program: tl.int64,
    rows: tl.int64,
    channels: tl.int64,
    vertices: tl.int64,
    blocks: tl.int64,
    width: tl.int64,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    row, place = _tile(first_program, blocks * width, ROWS, COLUMNS)
    is_placed = place < blocks * width
    vertex = tl.load(neighbors + place, is_placed, -1)
    exists = (vertex >= 0) & (vertex < vertices)
    values = tl.load(x + row * vertices + vertex, (row < rows) & exists, 0.0)
    tl.store(out + _offsets(row, place, channels, blocks, width), values, (row < rows) & is_placed)


@triton.jit(do_not_specialize=_SIZES)
def _scatter(
    gathered: tl.tensor,
    places: tl.tensor,
    starts: tl.tensor,
    out: tl.tensor,
    first_program: tl.int64,
    rows: tl.int64,
    channels: tl.int64,
    vertices: tl.int64,
    blocks: tl.int64,
    width: tl.int64,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """`places[starts[v] : starts[v + 1]]` are the entries of `neighbors` that name vertex v."""
    row, vertex = _tile(first_program, vertices, ROWS, COLUMNS)
    start = tl.load(starts + vertex, vertex < vertices, 0)
    degree = tl.load(starts + vertex + 1, vertex < vertices, 0) - start
    total = tl.full((ROWS, COLUMNS), 0, tl.float64)
    for entry in loop(tl.max(degree)):
        place = tl.load(places + start + entry, entry < degree, 0)
        pointers = gathered + _offsets(row, place, channels, blocks, width)
        total += widened(tl.load(pointers, (row < rows) & (entry < degree), 0.0)).to(tl.float64)
    store(out + row * vertices + vertex, total, (row < rows) & (vertex < vertices))


@triton.jit
def _tile(
    first_program: tl.tensor, columns: tl.tensor, ROWS: tl.constexpr, COLUMNS: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """Programs that run together take the same rows, which then stay in cache."""
    program, across = first_program + tl.program_id(0).to(tl.int64), tl.cdiv(columns, COLUMNS)
    row = program // across * ROWS + tl.arange(0, ROWS)[:, None]
    return row, program % across * COLUMNS + tl.arange(0, COLUMNS)[None, :]


@triton.jit
def _offsets(
    row: tl.tensor, place: tl.tensor, channels: tl.tensor, blocks: tl.tensor, width: tl.tensor
) -> tl.tensor:
    """Of the value that a row of `x` has for an entry of `neighbors`."""
    of_row = (row // channels * blocks * channels + row % channels) * width
    return of_row + (place // width * channels * width + place % width)
