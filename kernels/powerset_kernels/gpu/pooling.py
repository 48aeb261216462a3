"""Pooling on the GPU. Only low bits of an index move, so a whole batch is one flat array.

A tile has one row for each vector of the larger tensor. Elements within a vector are handled in
registers and the others by the rows' addresses, so accesses are wide for any element. The input of
a pooling may have any strides.
"""

import functools
from typing import Any

import torch
import triton
import triton.language as tl

from powerset_kernels.gpu import device
from powerset_kernels.gpu.launch import Launch
from powerset_kernels.gpu.values import insert_zero_bit, join_bit, split_bit, store
from powerset_kernels.numerics import Weights
from powerset_kernels.plan import ceil_div
from powerset_kernels.rows import Rows, as_rows

TILE_ROWS = 512


def merge_pool(x: torch.Tensor, out: torch.Tensor, elements: tuple[int, ...]) -> None:
    """Keeps the sets with all or none of `elements`, which are in rising order."""
    _run(_pool, elements, len(elements) - 1, x, out, rule="merge")


def merge_unpool(pooled: torch.Tensor, out: torch.Tensor, elements: tuple[int, ...]) -> None:
    """The transpose of `merge_pool`: the other sets get zeros."""
    _run(_merge_unpool, elements, 0, out, pooled)


def max_pool(x: torch.Tensor, out: torch.Tensor, element: int) -> None:
    _run(_pool, (element,), 1, x, out)


def max_unpool(pooled: torch.Tensor, x: torch.Tensor, out: torch.Tensor, element: int) -> None:
    """Hands each value to the larger of its pair in `x`. As in `torch.amax`, ties share it."""
    _run(_pair_unpool, (element,), 1, out, pooled, x)


def pair_pool(x: torch.Tensor, out: torch.Tensor, element: int, weights: Weights) -> None:
    """A weighted sum of each pair. A zero weight drops its value, so a NaN does not spread."""
    _run(_pool, (element,), 1, x, out, rule=weights)


def pair_unpool(pooled: torch.Tensor, out: torch.Tensor, element: int, weights: Weights) -> None:
    """The transpose of `pair_pool`."""
    _run(_pair_unpool, (element,), 1, out, pooled, None, rule=weights)


def _run(
    kernel: Any,
    elements: tuple[int, ...],
    dropped: int,
    full: torch.Tensor,
    *others: torch.Tensor | None,
    rule: Weights | str = "max",
) -> None:
    """The kernel counts positions of `full` without the last `dropped` of `elements`."""
    full, layout = as_rows(full)
    with device.selected(full):
        launch = _launch(
            kernel, elements, dropped, rule, full.numel(), layout, full.dtype, device.of(full)
        )
        launch(full, *others)


@functools.lru_cache(maxsize=256)
def _launch(
    kernel: Any,
    elements: tuple[int, ...],
    dropped: int,
    rule: Weights | str,
    size: int,
    layout: Rows,
    dtype: torch.dtype,
    gpu: device.Device,
) -> Launch:
    vector_bits = device.vector_bits(dtype, layout.length)
    kept = len(elements) - dropped
    rows = size >> vector_bits + sum(element >= vector_bits for element in elements[kept:])
    return Launch(
        kernel,
        gpu,
        ceil_div(rows, TILE_ROWS),
        {"num_warps": 4},
        rows=rows,
        **layout._asdict(),
        FLAT=layout.length == size,
        ADJACENT=layout.step == 1,
        ELEMENTS=elements,
        MERGE=rule == "merge",
        WEIGHTS=None if isinstance(rule, str) else rule,
        MASK=sum(1 << element for element in elements),
        INNER=sum(element < vector_bits for element in elements[1:]),
        VECTOR_BITS=vector_bits,
        ROWS=TILE_ROWS,
        COMPUTE=device.compute_type(dtype),
    )


@triton.jit(do_not_specialize=["first_program", "rows", "length", "step", "group"])
def _pool(
    x: tl.tensor,
    out: tl.tensor,
    first_program: tl.int64,
    rows: tl.int64,
    length: tl.int64,
    step: tl.int64,
    group: tl.int64,
    row_stride: tl.int64,
    group_stride: tl.int64,
    FLAT: tl.constexpr,
    ADJACENT: tl.constexpr,
    ELEMENTS: tl.constexpr,
    MERGE: tl.constexpr,
    WEIGHTS: tl.constexpr,
    MASK: tl.constexpr,
    INNER: tl.constexpr,
    VECTOR_BITS: tl.constexpr,
    ROWS: tl.constexpr,
    COMPUTE: tl.constexpr,
) -> None:
    """A pair without `WEIGHTS` gives its maximum. `ELEMENTS[1 : 1 + INNER]` are in a vector."""
    ELEMENT: tl.constexpr = ELEMENTS[0]
    row, mask = _tile_rows(first_program, rows, ROWS)
    if MERGE:
        start = row << VECTOR_BITS
        for i in tl.static_range(1 + INNER, len(ELEMENTS)):
            start = insert_zero_bit(start, ELEMENTS[i]) + ((start >> ELEMENT & 1) << ELEMENTS[i])
        vector = start >> VECTOR_BITS
    else:
        vector = _first_of_pair(row, ELEMENT, VECTOR_BITS)
    if not FLAT:
        own_row, vector = vector // (length >> VECTOR_BITS), vector % (length >> VECTOR_BITS)
        x += own_row // group * group_stride + own_row % group * row_stride
    spacing = tl.full((), 1, tl.int64) if ADJACENT else step
    pointers = x + _vectors(vector, VECTOR_BITS) * spacing

    if MERGE:
        tile = tl.load(pointers, mask)
        if ELEMENT < VECTOR_BITS and MASK >> VECTOR_BITS:
            with_all = pointers + (MASK >> VECTOR_BITS << VECTOR_BITS) * spacing
            tile = _pick(tile, tl.load(with_all, mask), ELEMENT)
        for i in tl.static_range(INNER, 0, -1):
            absent, present = split_bit(tile, ELEMENTS[i])
            tile = _pick(absent, present, ELEMENT)
        tl.store(out + _vectors(row, VECTOR_BITS - INNER), tile, mask)
    else:
        absent, present = _load_pairs(
            pointers, spacing << ELEMENT, mask, ELEMENT, VECTOR_BITS, COMPUTE
        )
        if WEIGHTS is None:
            result = tl.where((absent > present) | (absent != absent), absent, present)
        else:
            result = _times(absent, WEIGHTS[0]) + _times(present, WEIGHTS[1])
        store(out + _vectors(row, VECTOR_BITS - (ELEMENT < VECTOR_BITS)), result, mask)


@triton.jit(do_not_specialize=["first_program", "rows"])
def _merge_unpool(
    out: tl.tensor,
    pooled: tl.tensor,
    first_program: tl.int64,
    rows: tl.int64,
    ELEMENTS: tl.constexpr,
    MASK: tl.constexpr,
    INNER: tl.constexpr,
    VECTOR_BITS: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    row, mask = _tile_rows(first_program, rows, ROWS)
    source = row
    for i in tl.static_range(len(ELEMENTS) - 1, INNER, -1):
        source = _remove_bit(source, ELEMENTS[i] - VECTOR_BITS)
    needed = mask & _all_or_none(row, MASK >> VECTOR_BITS)
    tile = tl.load(pooled + _vectors(source, VECTOR_BITS - INNER), needed, 0.0)
    for i in tl.static_range(1, 1 + INNER):
        tile = join_bit(tile, tile, ELEMENTS[i])
    positions = _vectors(row, VECTOR_BITS)
    tile = tl.where(_all_or_none(positions, MASK), tile, tl.full((), 0, tl.float32).to(tile.dtype))
    tl.store(out + positions, tile, mask)


@triton.jit(do_not_specialize=["first_program", "rows"])
def _pair_unpool(
    out: tl.tensor,
    pooled: tl.tensor,
    x: tl.tensor,
    first_program: tl.int64,
    rows: tl.int64,
    ELEMENTS: tl.constexpr,
    WEIGHTS: tl.constexpr,
    VECTOR_BITS: tl.constexpr,
    ROWS: tl.constexpr,
    COMPUTE: tl.constexpr,
) -> None:
    """Without `WEIGHTS`, the maxima of `x` get the values."""
    ELEMENT: tl.constexpr = ELEMENTS[0]
    row, mask = _tile_rows(first_program, rows, ROWS)
    places = _vectors(row, VECTOR_BITS - (ELEMENT < VECTOR_BITS))
    values = tl.load(pooled + places, mask).to(COMPUTE)
    firsts = _vectors(_first_of_pair(row, ELEMENT, VECTOR_BITS), VECTOR_BITS)
    if WEIGHTS is None:
        absent, present = _load_pairs(x + firsts, 1 << ELEMENT, mask, ELEMENT, VECTOR_BITS, COMPUTE)
        low, high = values * _share(absent, present), values * _share(present, absent)
    else:
        low, high = _times(values, WEIGHTS[0]), _times(values, WEIGHTS[1])
    if ELEMENT < VECTOR_BITS:
        store(out + firsts, join_bit(low, high, ELEMENT), mask)
    else:
        store(out + firsts, low, mask)
        store(out + firsts + (1 << ELEMENT), high, mask)


@triton.jit
def _tile_rows(
    first_program: tl.tensor, rows: tl.tensor, ROWS: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    row = (first_program + tl.program_id(0)).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    return row, row < rows


@triton.jit
def _vectors(row: tl.tensor, BITS: tl.constexpr) -> tl.tensor:
    return row * (1 << BITS) + tl.arange(0, 1 << BITS)[None, :]


@triton.jit
def _first_of_pair(row: tl.tensor, ELEMENT: tl.constexpr, VECTOR_BITS: tl.constexpr) -> tl.tensor:
    if ELEMENT < VECTOR_BITS:
        return row
    else:
        return insert_zero_bit(row, ELEMENT - VECTOR_BITS)


@triton.jit
def _load_pairs(
    pointers: tl.tensor,
    distance: tl.tensor,
    mask: tl.tensor,
    ELEMENT: tl.constexpr,
    VECTOR_BITS: tl.constexpr,
    COMPUTE: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    if ELEMENT < VECTOR_BITS:
        return split_bit(tl.load(pointers, mask).to(COMPUTE), ELEMENT)
    else:
        absent, present = tl.load(pointers, mask), tl.load(pointers + distance, mask)
        return absent.to(COMPUTE), present.to(COMPUTE)


@triton.jit
def _pick(absent: tl.tensor, present: tl.tensor, ELEMENT: tl.constexpr) -> tl.tensor:
    """Takes the columns that hold `ELEMENT` from `present`."""
    return tl.where(tl.arange(0, absent.shape[1])[None, :] >> ELEMENT & 1 != 0, present, absent)


@triton.jit
def _remove_bit(index: tl.tensor, BIT: tl.constexpr) -> tl.tensor:
    return (index >> BIT + 1 << BIT) + (index & (1 << BIT) - 1)


@triton.jit
def _all_or_none(index: tl.tensor, MASK: tl.constexpr) -> tl.tensor:
    return (index & MASK == 0) | (index & MASK == MASK)


@triton.jit
def _share(own: tl.tensor, other: tl.tensor) -> tl.tensor:
    unless_equal = tl.where(own > other, 1.0, tl.where(own < other, 0.0, float("nan")))
    return tl.where(own == other, 0.5, unless_equal)


@triton.jit
def _times(values: tl.tensor, WEIGHT: tl.constexpr) -> tl.tensor:
    return values * WEIGHT if WEIGHT != 0 else tl.full(values.shape, 0, values.dtype)
