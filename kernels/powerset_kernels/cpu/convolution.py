"""Convolutions of one hop, or none, on the CPU."""

import functools

import torch
from torch.nn.functional import linear

from powerset_kernels.cpu import conv_forward, conv_gradient, target
from powerset_kernels.cpu.conv_plan import ConvPlan, plan_conv
from powerset_kernels.factors import Shift, compute_dtype
from powerset_kernels.plan import ceil_div, ceil_log2

# The weight gradient is split by shape alone, so the number of threads does not change its bits.
_MOST_PARTS = 64
_PART_BITS = 14


def conv(
    x: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None,
    out: torch.Tensor,
    shift: Shift,
    relu: bool,
) -> None:
    """`out[b, o] = bias[o] + Σ weight[o, i, tap] · (x[b, i] shifted by the tap's element)`."""
    out_channels, in_channels, taps = weight.shape
    wide, positions = compute_dtype(x.dtype), x.numel() // in_channels
    plan = _plan(x, out_channels, shift, hops=min(taps - 1, 1))
    # In float64, which no setting for the precision of matrix products can lower.
    entries = weight.to(torch.float64, memory_format=torch.contiguous_format).reshape(-1, taps)
    lane_response = linear(entries, plan.lane_taps).to(wide)
    response = linear(plan.frequency_taps, entries).to(wide)
    bias = response.new_zeros(out_channels) if bias is None else bias.to(wide).contiguous()

    for pass_ in plan.passes:
        tile = pass_.tile
        conv_forward.conv_pass(
            tile=tile,
            shift=shift,
            out_block=_out_block(out_channels),
            relu=relu and pass_ is plan.passes[-1],
        ).run(
            ceil_div(positions, tile.size),
            positions * _operations(in_channels, out_channels),
            conv_forward.scratch_values(tile, in_channels, out_channels) * wide.itemsize,
            x.data_ptr(),
            lane_response.data_ptr(),
            response.data_ptr() + pass_.first_frequency * len(entries) * wide.itemsize,
            bias.data_ptr(),
            out.data_ptr(),
            in_channels,
            out_channels,
            positions,
            ceil_log2(x.shape[-1]),
            pass_.stride_bits,
        )


def conv_weight_gradient(
    gradient: torch.Tensor, x: torch.Tensor, shift: Shift, hops: int = 1
) -> torch.Tensor:
    """The float64 gradient of `conv` for its weight."""
    out_channels, in_channels = gradient.shape[1], x.shape[1]
    positions = x.numel() // in_channels
    out_block, in_block = _out_block(out_channels), min(4, 1 << ceil_log2(in_channels))
    padded = out_channels + -out_channels % out_block, in_channels + -in_channels % in_block
    plan = _plan(x, out_channels, shift, hops)
    lanes, frequencies = len(plan.lane_taps), len(plan.frequency_taps)
    tiles = ceil_div(positions, plan.passes[0].tile.size)
    parts = min(_MOST_PARTS, tiles, 1 << max(ceil_log2(positions) - _PART_BITS, 2))
    sums = x.new_zeros(parts, lanes + frequencies, padded[0] * padded[1], dtype=torch.float64)

    for tile, stride_bits, first_frequency in plan.passes:
        conv_gradient.weight_gradient_pass(
            tile=tile, shift=shift, out_block=out_block, in_block=in_block
        ).run(
            parts,
            positions * _operations(in_channels, out_channels),
            conv_gradient.scratch_values(tile, sum(padded)) * compute_dtype(x.dtype).itemsize,
            gradient.data_ptr(),
            x.data_ptr(),
            sums.data_ptr(),
            sums.data_ptr() + (lanes + first_frequency) * sums.stride(1) * sums.itemsize,
            sums.stride(0),
            in_channels,
            out_channels,
            positions,
            ceil_log2(x.shape[-1]),
            stride_bits,
            ceil_div(positions, tile.size),
            parts,
        )
    total = sums.sum(0) if parts > 1 else sums[0]
    entries = total[:lanes].view(-1, lanes).mm(plan.lane_taps)
    entries.addmm_(total[lanes:].T, plan.frequency_taps)
    return entries.view(*padded, -1)[:out_channels, :in_channels]


def _plan(x: torch.Tensor, out_channels: int, shift: Shift, hops: int) -> ConvPlan:
    batch, in_channels, length = x.shape
    sizes = ceil_log2(length), ceil_log2(batch * length), in_channels + out_channels
    return plan_conv(*sizes, shift, x.dtype, hops)


def _operations(in_channels: int, out_channels: int) -> int:
    """Roughly, per position and pass: the products, and the transforms around them."""
    return (in_channels + 8) * (out_channels + 8)


@functools.cache
def _out_block(channels: int) -> int:
    """Channels per register block: the most that fit beside the operands, less any overlap."""
    most = min(6 if target.REGISTERS == 32 else 3, channels)
    # Each block also pays for its operands, about as much as for one more channel.
    return min(range(most, 0, -1), key=lambda block: ceil_div(channels, block) * (block + 1))
