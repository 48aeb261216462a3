"""Pooling on the CPU. Only low bits of an index move, so many signals are one flat row."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch

from powerset_kernels.cpu import target
from powerset_kernels.cpu.launch import OPERATIONS_PER_MOVE, Kernel, Share, kernel
from powerset_kernels.cpu.pointer import Pointer
from powerset_kernels.cpu.staging import Int, insert_zero_bits, loop, maximum, minimum, remove_bit
from powerset_kernels.cpu.vector import Vector, lane_flags, where
from powerset_kernels.numerics import Weights
from powerset_kernels.plan import ceil_div
from powerset_kernels.rows import as_rows


def merge_pool(x: torch.Tensor, out: torch.Tensor, elements: tuple[int, ...]) -> None:
    """Keeps the sets with all or none of `elements`, which are in rising order."""
    _run_pool(x, out, elements, "merge")


def merge_unpool(pooled: torch.Tensor, out: torch.Tensor, elements: tuple[int, ...]) -> None:
    """The transpose of `merge_pool`: the other sets get zeros."""
    _run_unpool(_merge_unpool(dtype=out.dtype, elements=elements), out, pooled)


def max_pool(x: torch.Tensor, out: torch.Tensor, element: int) -> None:
    _run_pool(x, out, (element,), "max")


def max_unpool(pooled: torch.Tensor, x: torch.Tensor, out: torch.Tensor, element: int) -> None:
    """Hands each value to the larger of its pair in `x`. As in `torch.amax`, ties share it."""
    _run_unpool(_max_unpool(dtype=x.dtype, element=element), out, pooled, x)


def pair_pool(x: torch.Tensor, out: torch.Tensor, element: int, weights: Weights) -> None:
    """A weighted sum of each pair. A zero weight drops its value, so a NaN does not spread."""
    _run_pool(x, out, (element,), weights)


def pair_unpool(pooled: torch.Tensor, out: torch.Tensor, element: int, weights: Weights) -> None:
    """The transpose of `pair_pool`."""
    _run_unpool(_pair_unpool(dtype=out.dtype, element=element, weights=weights), out, pooled)


def _run_pool(
    x: torch.Tensor, out: torch.Tensor, elements: tuple[int, ...], rule: Weights | str
) -> None:
    """`x` may have any strides."""
    x, rows = as_rows(x)
    size, count = out.numel(), x.numel() // rows.length
    vectors = count * ceil_div(size // count, target.lane_count(out.dtype))
    _pool(dtype=x.dtype, elements=elements, rule=rule, adjacent=rows.step == 1).run(
        (vectors, size * OPERATIONS_PER_MOVE, 0), (x, out), size // count, *rows[1:]
    )


def _run_unpool(variant: Kernel, out: torch.Tensor, *inputs: torch.Tensor) -> None:
    size = out.numel()
    vectors = ceil_div(size, target.lane_count(out.dtype))
    variant.run((vectors, size * OPERATIONS_PER_MOVE, 0), (*inputs, out), size)


def _outputs(share: Share, size: Int, dtype: torch.dtype) -> Iterator[tuple[Int, int]]:
    """The index and lane count of whole vectors, and then of the single values that are left."""
    lanes = target.lane_count(dtype)
    whole = minimum(share.last, size // lanes) * lanes
    for index in loop(share.first * lanes, whole, lanes):
        yield index, lanes
    for index in loop(whole, minimum(share.last * lanes, size)):
        yield index, 1


def _read(source: Pointer, place: Callable[[Any], Any], index: Int, lanes: int) -> Vector:
    """`source[place(index + lane)]`, where `place` only moves and repeats bits."""
    return (source + place(index)).gather([place(lane) for lane in range(lanes)])


@kernel
def _pool(
    share: Share,
    x: Int,
    out: Int,
    length: Int,
    step: Int,
    group: Int,
    row_stride: Int,
    group_stride: Int,
    *,
    dtype: torch.dtype,
    elements: tuple[int, ...],
    rule: Weights | str,
    adjacent: bool,
) -> None:
    """A row of `out` has `length` values. `rule` is "merge", "max" or the weights of a pair."""

    def expand(index: Any) -> Any:
        if rule != "merge":
            return insert_zero_bits(index, elements[0])
        for element in elements[1:]:
            index = insert_zero_bits(index, element) + ((index >> elements[0] & 1) << element)
        return index

    def read(source: Pointer, index: Int, lanes: int, side: int) -> Vector:
        offsets = [expand(lane) + (side << elements[0]) for lane in range(lanes)]
        if adjacent:
            return (source + expand(index)).gather(offsets)
        return (source + expand(index) * step).load_each([offset * step for offset in offsets])

    vectors = ceil_div(length, target.lane_count(dtype))
    for row in loop(share.first // vectors, ceil_div(share.last, vectors)):
        source = Pointer.at(x, dtype) + row // group * group_stride + row % group * row_stride
        first, last = (maximum(end - row * vectors, 0) for end in (share.first, share.last))
        for index, lanes in _outputs(share._replace(first=first, last=last), length, dtype):
            sides = [read(source, index, lanes, side) for side in range(1 + (rule != "merge"))]
            (Pointer.at(out, dtype) + row * length + index).store(_combined(sides, rule))


def _combined(sides: list[Vector], rule: Weights | str) -> Vector:
    if isinstance(rule, str):
        return functools.reduce(Vector.maximum, sides)
    terms = [v * v.constant(weight) for v, weight in zip(sides, rule, strict=True) if weight]
    return sum(terms[1:], terms[0])


@kernel
def _merge_unpool(
    share: Share, pooled: Int, out: Int, size: Int, *, dtype: torch.dtype, elements: tuple[int, ...]
) -> None:
    def contract(index: Any) -> Any:
        for element in reversed(elements[1:]):
            index = remove_bit(index, element)
        return index

    mask = sum(1 << element for element in elements)
    for index, lanes in _outputs(share, size, dtype):
        values = _read(Pointer.at(pooled, dtype), contract, index, lanes)
        result = values.constant(0)
        for kept in (0, mask):
            in_lane = lane_flags(lane & mask == kept % lanes for lane in range(lanes))
            above_lanes = (index & mask).equals(kept & -lanes)
            result = where(above_lanes, where(in_lane, values, result), result)
        (Pointer.at(out, dtype) + index).store(result)


@kernel
def _pair_unpool(
    share: Share,
    pooled: Int,
    out: Int,
    size: Int,
    *,
    dtype: torch.dtype,
    element: int,
    weights: Weights,
) -> None:
    for index, lanes in _outputs(share, size, dtype):
        values = _read(Pointer.at(pooled, dtype), lambda i: remove_bit(i, element), index, lanes)
        absent, present = (
            values * values.constant(w) if w else values.constant(0) for w in weights
        )
        in_lane = lane_flags(lane >> element & 1 for lane in range(lanes))
        result = where((index >> element & 1) > 0, present, where(in_lane, present, absent))
        (Pointer.at(out, dtype) + index).store(result)


@kernel
def _max_unpool(
    share: Share, pooled: Int, x: Int, out: Int, size: Int, *, dtype: torch.dtype, element: int
) -> None:
    for index, lanes in _outputs(share, size, dtype):
        values = _read(Pointer.at(pooled, dtype), lambda i: remove_bit(i, element), index, lanes)
        own = (Pointer.at(x, dtype) + index).load(lanes)
        if 1 << element < lanes:
            partner = own.flip(element)
        else:
            partner = (Pointer.at(x, dtype) + (index ^ 1 << element)).load(lanes)
        share_of_value = own.constant(float("nan"))
        for relation, part in (("<", 0), ("==", 0.5), (">", 1)):
            holds = own.compare(relation, partner)
            share_of_value = where(holds, own.constant(part), share_of_value)
        (Pointer.at(out, dtype) + index).store(values * share_of_value)
