"""Convolutions of two or more hops, from the transform and the position-wise product.

The elements are split into groups. A tap of k elements lies in a union of k groups, and the taps
of one union are diagonal in the Fourier basis of its elements alone; the others act as batch.
Few groups mean few unions, and many groups mean small responses.
"""

import functools
import math
from collections.abc import Iterator
from types import ModuleType
from typing import NamedTuple

import torch
from torch import Tensor

from powerset_kernels.factors import Factor, Shift, transposed
from powerset_kernels.numerics import FEW_ELEMENTS, compute_dtype
from powerset_kernels.plan import ceil_log2, split_into
from powerset_kernels.taps import unions
from triton_powerset._shifts import spectrum_dtype
from triton_powerset.ops.layouts import run_transform

# Output channels are taken a few at a time, so that a response stays within this many values.
_RESPONSE_VALUES = 1 << 25
# In multiply-adds: rearranging and transforming a value of a signal, and making one of a response.
_SIGNAL_COST, _RESPONSE_COST = 64, 128
# With up to this many values in a signal, the steps here take longer to start than to run.
_SMALL_VALUES = 1 << 16


class _Union(NamedTuple):
    widths: list[int]  # of all groups, from the lowest element up
    groups: tuple[int, ...]
    taps: Tensor | None  # an index into the weight's last axis, or None for all of it
    subsets: Tensor | None  # the same taps as subsets of this union

    @property
    def bits(self) -> int:
        return sum(self.widths[group] for group in self.groups)

    def view(self, x: Tensor) -> Tensor:
        """`(batch, other groups…, channels, own groups…)`, with higher groups first."""
        count = len(self.widths)
        own = [1 + count - group for group in reversed(self.groups)]
        others = [axis for axis in range(2, 2 + count) if axis not in own]
        return x.unflatten(2, [2**width for width in self.widths[::-1]]).permute(
            0, *others, 1, *own
        )


def is_needed(kernels: ModuleType, x: Tensor, outs: int, shift: Shift, hops: int) -> bool:
    """A backend's own kernel is faster, except where one union of no wider dtype does here."""
    n = ceil_log2(x.shape[2])
    if not kernels.has_conv(n, hops, x.shape[1] + outs):
        return True
    if hops <= 1 or n <= FEW_ELEMENTS or x.numel() <= _SMALL_VALUES:
        return False
    is_narrow = spectrum_dtype(shift, n, x.dtype) == compute_dtype(x.dtype)
    return is_narrow and _group_count(x.shape, outs, hops) == hops


def conv(
    kernels: ModuleType,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    out: Tensor,
    shift: Shift,
    hops: int,
    relu: bool,
) -> None:
    wide = compute_dtype(x.dtype)
    total = out if out.dtype == wide else torch.empty_like(out, dtype=wide)
    for index, union in enumerate(_unions(x, len(weight), hops)):
        spectrum = _spectrum(kernels, x, union, shift, shift.fourier)
        for channels in _channel_slices(len(weight), spectrum):
            taps = weight[channels]
            response = spectrum.new_zeros(taps.shape[0], *spectrum.shape[1:])
            _move(taps, union.taps, response, union.subsets)
            _transform(kernels, response, shift.response, shift.inverse_scale**union.bits)
            product = _product(kernels, spectrum, response.transpose(0, 1))
            destination = union.view(total[:, channels])
            part = _transform(kernels, product, shift.inverse).view(destination.shape)
            if index:  # torch would add two dtypes by way of two wide copies
                destination += kernels.prepare_output(torch.empty_like(part, dtype=wide)).copy_(
                    part
                )
            else:
                destination.copy_(part)
    if bias is not None:
        total += bias[:, None]
    out.copy_(total.relu_() if relu else total)


def weight_gradient(
    kernels: ModuleType, gradient: Tensor, x: Tensor, out: Tensor, shift: Shift, hops: int
) -> None:
    for union in _unions(x, len(out), hops):
        spectrum = _spectrum(kernels, x, union, shift, shift.fourier)
        for channels in _channel_slices(len(out), spectrum):
            upstream = _spectrum(
                kernels, gradient[:, channels], union, shift, transposed(shift.inverse)
            )
            response = _product(kernels, upstream.transpose(0, 1), spectrum)
            _transform(
                kernels, response, transposed(shift.response), shift.inverse_scale**union.bits
            )
            _move(response, union.subsets, out[channels], union.taps)


def _move(source: Tensor, picks: Tensor | None, out: Tensor, places: Tensor | None) -> None:
    """`out[..., places] = source[..., picks]`, in a third of the time."""
    if picks is None or places is None:
        out.copy_(source)
        return
    shape = *source.shape[:2], -1
    out.scatter_(2, places.expand(shape), source.gather(2, picks.expand(shape)).to(out.dtype))


def _spectrum(
    kernels: ModuleType, x: Tensor, union: _Union, shift: Shift, factor: Factor
) -> Tensor:
    source = union.view(x)
    shape = x.numel() // x.shape[1] >> union.bits, x.shape[1], 2**union.bits
    out = kernels.prepare_output(
        x.new_empty(shape, dtype=spectrum_dtype(shift, union.bits, x.dtype))
    )
    if not source.is_contiguous():
        source = out.view(source.shape).copy_(source)
    run_transform(kernels, source.view(shape), out, factor, 2, None, 1.0)
    return out


def _transform(kernels: ModuleType, x: Tensor, factor: Factor, scale: float = 1.0) -> Tensor:
    run_transform(kernels, x, x, factor, 2, None, scale)
    return x


def _product(kernels: ModuleType, a: Tensor, b: Tensor) -> Tensor:
    out = kernels.prepare_output(a.new_empty(len(a), *b.shape[1:]))
    kernels.position_matmul(a, b, out)
    return out


def _channel_slices(out_channels: int, spectrum: Tensor) -> Iterator[slice]:
    step = max(_RESPONSE_VALUES // math.prod(spectrum.shape[1:]), 1)
    return (slice(first, first + step) for first in range(0, out_channels, step))


def _unions(x: Tensor, out_channels: int, hops: int) -> list[_Union]:
    if hops >= (n := ceil_log2(x.shape[2])):
        return [_Union([n], (0,), None, None)]
    return _plan(n, hops, _group_count(x.shape, out_channels, hops), x.device)


@functools.lru_cache(maxsize=256)
def _group_count(shape: torch.Size, out_channels: int, hops: int) -> int:
    batch, in_channels, length = shape
    n, pairs = ceil_log2(length), in_channels * out_channels

    def cost(count: int) -> int:
        signals = batch * length * (pairs + _SIGNAL_COST * (in_channels + out_channels))
        response = _RESPONSE_COST * pairs << sum(split_into(n, count)[:hops])
        return math.comb(count, hops) * (signals + response)

    return min(range(hops, n + 1), key=cost)


# Never evicted, because a captured graph may hold the addresses.
@functools.cache
def _plan(n: int, hops: int, count: int, device: torch.device) -> list[_Union]:
    widths = split_into(n, count)
    return [
        _Union(widths, groups, *(torch.as_tensor(index, device=device) for index in indices))
        for groups, _, *indices in unions(widths, hops)
    ]
