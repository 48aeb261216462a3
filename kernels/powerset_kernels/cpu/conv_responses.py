"""From a filter's taps to the responses of a plan's groups, and back for the gradient."""

import functools

import numpy as np
import torch

from powerset_kernels.cpu import target
from powerset_kernels.cpu.conv_plan import ConvPlan
from powerset_kernels.cpu.launch import Share, Table, kernel
from powerset_kernels.cpu.memory import prepare_output
from powerset_kernels.cpu.pointer import Pointer
from powerset_kernels.cpu.staging import Int, loop, minimum, whole_or_partial
from powerset_kernels.cpu.vector import Products, Vector
from powerset_kernels.numerics import compute_dtype

_OPERATIONS_PER_RESPONSE = 32
# This many sums run side by side, so that none waits for its last addition.
_BLOCK = 8


def responses(plan: ConvPlan, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
    """The bias, and then `(frequencies, out, in)`."""
    (outs, ins, taps), wide = weight.shape, compute_dtype(weight.dtype)
    size = outs * ins * len(plan.taps) + outs
    buffer = prepare_output(weight.new_empty(size, dtype=wide))
    _responses(dtype=weight.dtype, has_bias=bias is not None).run(
        (outs, size * _OPERATIONS_PER_RESPONSE, taps * target.VECTOR_BYTES),
        (weight, weight if bias is None else bias.contiguous(), buffer),
        _table(plan, wide),
        outs,
        ins,
        taps,
        len(plan.taps),
        *weight.stride(),
    )
    return buffer


def tap_gradients(plan: ConvPlan, sums: torch.Tensor, out: torch.Tensor) -> None:
    """`sums` is `(parts, frequencies, out, in)`, padded, and its first part is overwritten."""
    _tap_gradients(dtype=out.dtype).run(
        (len(out), sums.numel() + sums.stride(0) * _OPERATIONS_PER_RESPONSE, 0),
        (sums, out),
        _table(plan, torch.float64),
        *sums.shape,
        *out.shape[1:],
    )


@functools.cache
def _table(plan: ConvPlan, dtype: torch.dtype) -> Table:
    """Padded, so that a whole vector can be loaded anywhere."""
    taps = plan.taps.astype(f"f{dtype.itemsize}").ravel()
    return Table.of(np.pad(taps, (0, target.lane_count(dtype))))


@kernel
def _responses(
    share: Share,
    weight: Int,
    bias: Int,
    buffer: Int,
    table: Int,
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
    result, staged, shares = (Pointer.at(each, wide) for each in (buffer, share.scratch, table))
    for out in loop(share.first, share.last):
        own_bias = (Pointer.at(bias, dtype) + out).load(1) if has_bias else Vector.zeros(wide, 1)
        (result + out).store(own_bias)
        for first in loop(0, ins, lanes):
            entries = [minimum(first + lane, ins - 1) * in_stride for lane in range(lanes)]
            for tap in loop(0, taps):
                start = Pointer.at(weight, dtype) + out * out_stride + tap * tap_stride
                (staged + tap * lanes).store(start.load_each(entries))
            for low in loop(0, frequencies, _BLOCK):
                rows = [minimum(low + offset, frequencies - 1) for offset in range(_BLOCK)]
                products = Products(1, _BLOCK, Vector.zeros(wide, lanes))
                for tap in loop(0, taps):
                    parts = ((shares + row * taps + tap).broadcast(lanes) for row in rows)
                    products.add([(staged + tap * lanes).load(lanes)], parts)
                for count in whole_or_partial(ins - first, lanes):
                    for row, total in zip(rows, products.totals()[0], strict=True):
                        (result + outs + (row * outs + out) * ins + first).store(total, count)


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
    dtype: torch.dtype,
) -> None:
    width, matrix_size = target.lane_count(torch.float64), padded_outs * padded_ins
    first_part, shares = (Pointer.at(address, torch.float64) for address in (sums, table))

    for channel in loop(share.first, share.last):
        by_row = first_part + channel * padded_ins
        for part in loop(1, parts):
            for row in loop(0, rows):
                for offset in loop(0, ins, width):
                    own = by_row + row * matrix_size + offset
                    other = own + part * rows * matrix_size
                    for count in whole_or_partial(ins - offset, width):
                        own.store(own.load(width, count) + other.load(width, count), count)
        for first in loop(0, ins, _BLOCK):
            entries = [minimum(first + offset, ins - 1) for offset in range(_BLOCK)]
            for tap in loop(0, taps, width):
                products = Products(1, _BLOCK, Vector.zeros(torch.float64, width))
                for row in loop(0, rows):
                    totals = ((by_row + row * matrix_size + e).broadcast(width) for e in entries)
                    products.add([(shares + row * taps + tap).load(width)], totals)
                for entry, total in zip(entries, products.totals()[0], strict=True):
                    place = Pointer.at(out, dtype) + (channel * ins + entry) * taps + tap
                    place.store(total.to(compute_dtype(dtype)), taps - tap)
