"""Pooling on the CPU. Only low bits of an index move, so a whole batch is one flat array."""

from collections.abc import Callable, Iterator
from typing import Any

import torch

from powerset_kernels.cpu import target
from powerset_kernels.cpu.launch import OPERATIONS_PER_MOVE, Kernel, Share, kernel
from powerset_kernels.cpu.pointer import Pointer
from powerset_kernels.cpu.staging import Int, insert_zero_bits, loop, minimum, remove_bit
from powerset_kernels.cpu.vector import Vector, lane_flags, where
from powerset_kernels.numerics import Weights
from powerset_kernels.plan import ceil_div


def merge_pool(x: torch.Tensor, out: torch.Tensor, elements: tuple[int, ...]) -> None:
    """Keeps the sets with all or none of `elements`, which are in rising order."""
    _run(_merge_pool(dtype=x.dtype, elements=elements), out, x)


def merge_unpool(pooled: torch.Tensor, out: torch.Tensor, elements: tuple[int, ...]) -> None:
    """The transpose of `merge_pool`: the other sets get zeros."""
    _run(_merge_unpool(dtype=out.dtype, elements=elements), out, pooled)


def max_pool(x: torch.Tensor, out: torch.Tensor, element: int) -> None:
    _run(_pair_pool(dtype=x.dtype, element=element, weights=None), out, x)


def max_unpool(pooled: torch.Tensor, x: torch.Tensor, out: torch.Tensor, element: int) -> None:
    """Hands each value to the larger of its pair in `x`. As in `torch.amax`, ties share it."""
    _run(_max_unpool(dtype=x.dtype, element=element), out, pooled, x)


def pair_pool(x: torch.Tensor, out: torch.Tensor, element: int, weights: Weights) -> None:
    """A weighted sum of each pair. A zero weight drops its value, so a NaN does not spread."""
    _run(_pair_pool(dtype=x.dtype, element=element, weights=weights), out, x)


def pair_unpool(pooled: torch.Tensor, out: torch.Tensor, element: int, weights: Weights) -> None:
    """The transpose of `pair_pool`."""
    _run(_pair_unpool(dtype=out.dtype, element=element, weights=weights), out, pooled)


def _run(variant: Kernel, out: torch.Tensor, *inputs: torch.Tensor) -> None:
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
def _merge_pool(
    share: Share, x: Int, out: Int, size: Int, *, dtype: torch.dtype, elements: tuple[int, ...]
) -> None:
    def expand(index: Any) -> Any:
        for element in elements[1:]:
            index = insert_zero_bits(index, element) + ((index >> elements[0] & 1) << element)
        return index

    for index, lanes in _outputs(share, size, dtype):
        (Pointer.at(out, dtype) + index).store(_read(Pointer.at(x, dtype), expand, index, lanes))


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
def _pair_pool(
    share: Share,
    x: Int,
    out: Int,
    size: Int,
    *,
    dtype: torch.dtype,
    element: int,
    weights: Weights | None,
) -> None:
    """Without `weights`, the maximum."""
    for index, lanes in _outputs(share, size, dtype):
        first = Pointer.at(x, dtype) + insert_zero_bits(index, element)
        offsets = [insert_zero_bits(lane, element) for lane in range(lanes)]
        pair = [first.gather([offset + (side << element) for offset in offsets]) for side in (0, 1)]
        if weights is None:
            result = pair[0].maximum(pair[1])
        else:
            terms = [
                v * v.constant(weight) for v, weight in zip(pair, weights, strict=True) if weight
            ]
            result = sum(terms[1:], terms[0])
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
