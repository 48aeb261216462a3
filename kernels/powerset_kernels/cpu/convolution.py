"""Convolutions on the CPU: of one hop or none, and on short signals of more."""

import functools
import math

import torch

from powerset_kernels.cpu import conv_forward, conv_gradient, conv_responses, target
from powerset_kernels.cpu.conv_plan import ConvPlan, plan_conv, union_widths
from powerset_kernels.cpu.memory import prepare_output
from powerset_kernels.factors import Shift
from powerset_kernels.numerics import compute_dtype
from powerset_kernels.plan import ceil_div, ceil_log2

# The weight gradient is split by shape alone, so the number of threads does not change its bits.
_MOST_PARTS = 64
_PART_BITS = 14
_MOST_SUMS = 1 << 21
# Every slice of the output channels transforms the whole input again.
_LEAST_SLICE = 16
# With several hops, tiles cannot shrink to make room for more channels.
_MOST_UNION_CHANNELS = 256
# The float32 sums for a quarter of a half type's output take half as much memory as it does.
_MOST_PIECES, _PIECE_BYTES = 4, 2 << 20


def has_conv(n: int, hops: int, channels: int) -> bool:
    """Whether `conv` takes such a filter, with `channels` inputs and outputs in all."""
    return hops <= 1 or (channels <= _MOST_UNION_CHANNELS and bool(union_widths(n, min(hops, n))))


def conv(
    x: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None,
    out: torch.Tensor,
    shift: Shift,
    relu: bool,
) -> None:
    """`out[b, o] = bias[o] + Σ weight[o, i, tap] · (x[b, i] shifted by the tap's elements)`."""
    wide = compute_dtype(x.dtype)
    if wide == x.dtype or len(_plan(x, weight, shift, for_gradient=False).passes) == 1:
        return _run_passes(x, weight, bias, out, out, shift, relu)
    # Passes may cancel, so a half type adds them up in float32, for a piece of `out` at a time.
    pieces = min(_MOST_PIECES, ceil_div(out.nbytes, _PIECE_BYTES))
    samples = max(len(x) // pieces, 1)
    channels = max(len(weight) // ceil_div(pieces, len(x)), 1)
    sums = prepare_output(out.new_empty(samples, channels, out.shape[2], dtype=wide))
    for signals, results in zip(x.split(samples), out.split(samples), strict=True):
        for first in range(0, len(weight), channels):
            own = slice(first, first + channels)
            own_bias = None if bias is None else bias[own]
            _run_passes(signals, weight[own], own_bias, sums, results[:, own], shift, relu)


def _run_passes(
    x: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None,
    sums: torch.Tensor,
    out: torch.Tensor,
    shift: Shift,
    relu: bool,
) -> None:
    out_channels, in_channels, _ = weight.shape
    wide, positions = compute_dtype(x.dtype), x.numel() // in_channels
    plan = _plan(x, weight, shift, for_gradient=False)
    responses = conv_responses.responses(plan, weight, bias)
    operations = positions * _operations(in_channels, out_channels)

    for index, (tile, stride_bits, first_frequency) in enumerate(plan.passes, 1):
        tiles = ceil_div(positions, tile.size)
        slices = _slices(tiles, out_channels)
        scratch = conv_forward.scratch_values(tile, in_channels, out_channels)
        is_last = index == len(plan.passes)
        result = out if is_last else sums
        conv_forward.conv_pass(
            tile=tile,
            shift=shift,
            out_block=_out_block(out_channels),
            is_first=index == 1,
            stored=result.dtype,
            relu=relu and is_last,
        ).run(
            (tiles * slices, operations, scratch * wide.itemsize),
            (x, responses, sums, result),
            first_frequency,
            in_channels,
            out_channels,
            positions,
            ceil_log2(x.shape[-1]),
            stride_bits,
            slices,
        )


def conv_weight_gradient(
    gradient: torch.Tensor, x: torch.Tensor, out: torch.Tensor, shift: Shift
) -> None:
    """The gradient of `conv` for its weight. Its long sums are in float64.

    Without hops, a float64 `out` makes the products float64 too.
    """
    out_channels, in_channels, _ = out.shape
    positions = x.numel() // in_channels
    out_block, in_block = _out_block(out_channels), min(4, 1 << ceil_log2(in_channels))
    padded = out_channels + -out_channels % out_block, in_channels + -in_channels % in_block
    plan = _plan(x, out, shift, for_gradient=True)
    tiles = ceil_div(positions, plan.passes[0].tile.size)
    most = min(_MOST_PARTS, tiles, ceil_div(_MOST_SUMS, len(plan.taps) * math.prod(padded)))
    parts = min(most, 1 << max(ceil_log2(positions) - _PART_BITS, 1))
    slices = _slices(parts, out_channels)
    sums = prepare_output(x.new_empty(parts, len(plan.taps), *padded, dtype=torch.float64))
    operations = positions * _operations(in_channels, out_channels)

    for tile, stride_bits, first_frequency in plan.passes:
        scratch = conv_gradient.scratch_values(tile, sum(padded))
        conv_gradient.weight_gradient_pass(
            tile=tile, stored=x.dtype, shift=shift, out_block=out_block, in_block=in_block
        ).run(
            (parts * slices, operations, scratch * compute_dtype(out.dtype).itemsize),
            (gradient, x, sums),
            first_frequency,
            sums.stride(0),
            in_channels,
            out_channels,
            positions,
            ceil_log2(x.shape[-1]),
            stride_bits,
            ceil_div(positions, tile.size),
            parts,
            slices,
        )
    conv_responses.tap_gradients(plan, sums, out)


def _plan(x: torch.Tensor, weight: torch.Tensor, shift: Shift, for_gradient: bool) -> ConvPlan:
    (batch, _, length), (out_channels, in_channels, taps) = x.shape, weight.shape
    sizes = ceil_log2(length), ceil_log2(batch * length), in_channels + out_channels
    return plan_conv(*sizes, shift, weight.dtype, taps, for_gradient)


def _slices(tasks: int, out_channels: int) -> int:
    """Threads that would have no task take some of the output channels. That changes no bits."""
    return max(min(torch.get_num_threads() // tasks, out_channels // _LEAST_SLICE), 1)


def _operations(in_channels: int, out_channels: int) -> int:
    """Roughly, per position and pass: the products, and the transforms around them."""
    return (in_channels + 8) * (out_channels + 8)


@functools.cache
def _out_block(channels: int) -> int:
    """Channels per register block: the most that fit beside the operands, less any overlap."""
    most = min(6 if target.REGISTERS == 32 else 3, channels)
    # Each block also pays for its operands, about as much as for one more channel.
    return min(range(most, 0, -1), key=lambda block: ceil_div(channels, block) * (block + 1))
