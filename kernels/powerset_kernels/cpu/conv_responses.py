"""From a filter's taps to the responses of a plan's groups, and back for the gradient."""

import functools
from typing import NamedTuple

import numpy as np
import torch

from powerset_kernels.cpu import target
from powerset_kernels.cpu.conv_plan import ConvPlan
from powerset_kernels.cpu.launch import Share, Table, kernel
from powerset_kernels.cpu.memory import prepare_output
from powerset_kernels.cpu.pointer import Pointer
from powerset_kernels.cpu.staging import Int, loop, minimum, when
from powerset_kernels.cpu.vector import Accumulator, Products, Vector
from powerset_kernels.numerics import compute_dtype

_OPERATIONS_PER_RESPONSE = 32
# This many sums run side by side, so that none waits for its last addition.
_BLOCK = 8


class Responses(NamedTuple):
    """The parts of one buffer."""

    by_lane: Pointer  # (out, in, lanes)
    bias: Pointer
    by_frequency: Pointer  # (frequencies, out, in)

    @classmethod
    def at(cls, address: Int, dtype: torch.dtype, outs: Int, ins: Int) -> "Responses":
        by_lane = Pointer.at(address, compute_dtype(dtype))
        bias = by_lane + outs * ins * target.lane_count(dtype)
        return cls(by_lane, bias, bias + outs)


def responses(plan: ConvPlan, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
    (outs, ins, taps), wide = weight.shape, compute_dtype(weight.dtype)
    size = outs * ins * len(plan.taps) + outs
    buffer = prepare_output(weight.new_empty(size, dtype=wide))
    _responses(dtype=weight.dtype, has_bias=bias is not None).run(
        (outs, size * _OPERATIONS_PER_RESPONSE, taps * target.VECTOR_BYTES),
        (weight, weight if bias is None else bias.contiguous(), buffer),
        *_forward_tables(plan, wide),
        outs,
        ins,
        taps,
        len(plan.taps) - target.lane_count(wide),
        *weight.stride(),
    )
    return buffer


def tap_gradients(plan: ConvPlan, sums: torch.Tensor, out: torch.Tensor) -> None:
    """`sums` is `(parts, responses, out, in)`, padded, and its first part is overwritten.

    The responses of the lanes lie as `(out, in, lanes)`.
    """
    _tap_gradients(lanes=plan.lanes, dtype=out.dtype).run(
        (len(out), sums.numel() + sums.stride(0) * _OPERATIONS_PER_RESPONSE, 0),
        (sums, out),
        _gradient_table(plan),
        *sums.shape,
        *out.shape[1:],
    )


@functools.cache
def _forward_tables(plan: ConvPlan, wide: torch.dtype) -> tuple[Table, Table]:
    taps, lanes = plan.taps.astype(f"f{wide.itemsize}"), target.lane_count(wide)
    return Table.of(taps[:lanes].T), Table.of(taps[lanes:])


@functools.cache
def _gradient_table(plan: ConvPlan) -> Table:
    """Padded, so that a whole vector can be loaded anywhere."""
    return Table.of(np.pad(plan.taps.ravel(), (0, target.lane_count(torch.float64))))


@kernel
def _responses(
    share: Share,
    weight: Int,
    bias: Int,
    buffer: Int,
    lane_table: Int,
    frequency_table: Int,
    outs: Int,
    ins: Int,
    taps: Int,
    frequencies: Int,
    out_stride: Int,
    in_stride: Int,
    tap_stride: Int,
    *,
    dtype: torch.dtype,
    has_bias: bool,
) -> None:
    wide, lanes = compute_dtype(dtype), target.lane_count(dtype)
    result, staged = Responses.at(buffer, dtype, outs, ins), Pointer.at(share.scratch, wide)
    for out in loop(share.first, share.last):
        own_bias = (Pointer.at(bias, dtype) + out).load(1) if has_bias else Vector.zeros(wide, 1)
        (result.bias + out).store(own_bias)
        for first in loop(0, ins, lanes):
            count = minimum(ins - first, lanes)
            for offset in loop(0, count):
                entry = Pointer.at(weight, dtype) + out * out_stride + (first + offset) * in_stride
                total = Accumulator(Vector.zeros(wide, lanes))
                for tap in loop(0, taps):
                    (staged + tap * lanes + offset).store((entry + tap * tap_stride).load(1))
                for tap in loop(0, minimum(taps, lanes.bit_length())):
                    shares = (Pointer.at(lane_table, wide) + tap * lanes).load(lanes)
                    total.add_product((entry + tap * tap_stride).broadcast(lanes), shares)
                (result.by_lane + (out * ins + first + offset) * lanes).store(total.value)
            for frequency in loop(0, frequencies):
                total = Accumulator(Vector.zeros(wide, lanes))
                for tap in loop(0, taps):
                    part = Pointer.at(frequency_table, wide) + frequency * taps + tap
                    total.add_product(
                        part.broadcast(lanes), (staged + tap * lanes).load(lanes, count)
                    )
                row = result.by_frequency + (frequency * outs + out) * ins
                (row + first).store(total.value, count)


@kernel
def _tap_gradients(
    share: Share,
    sums: Int,
    out: Int,
    table: Int,
    parts: Int,
    rows: Int,
    padded_outs: Int,
    padded_ins: Int,
    ins: Int,
    taps: Int,
    *,
    lanes: int,
    dtype: torch.dtype,
) -> None:
    width, matrix_size = target.lane_count(torch.float64), padded_outs * padded_ins
    first_part, shares = (Pointer.at(address, torch.float64) for address in (sums, table))

    def add_parts(start: Pointer, length: Int) -> None:
        for part in loop(1, parts):
            for offset in loop(0, length, width):
                own, count = start + offset, length - offset
                other = own + part * rows * matrix_size
                own.store(own.load(width, count) + other.load(width, count), count)

    for channel in loop(share.first, share.last):
        by_lane, by_row = (first_part + channel * padded_ins * step for step in (lanes, 1))
        add_parts(by_lane, ins * lanes)
        for row in loop(lanes, rows):
            add_parts(by_row + row * matrix_size, ins)
        for first in loop(0, ins, _BLOCK):
            entries = [minimum(first + offset, ins - 1) for offset in range(_BLOCK)]
            for tap in loop(0, taps, width):
                products = Products(1, _BLOCK, Vector.zeros(torch.float64, width))
                # Only the first taps have a share in the lanes.
                with when(tap < lanes.bit_length()):
                    for lane in loop(0, lanes):
                        own = ((by_lane + e * lanes + lane).broadcast(width) for e in entries)
                        products.add([(shares + lane * taps + tap).load(width)], own)
                for row in loop(lanes, rows):
                    own = ((by_row + row * matrix_size + e).broadcast(width) for e in entries)
                    products.add([(shares + row * taps + tap).load(width)], own)
                for entry, total in zip(entries, products.totals()[0], strict=True):
                    place = Pointer.at(out, dtype) + (channel * ins + entry) * taps + tap
                    place.store(total.to(compute_dtype(dtype)), taps - tap)
