"""Gaussian bumps `z^k · exp(-z²)` with `z = (x - center) · slope`, on the CPU.

`x` is `(batch, channels, 2^n)`. `bins` is `(channels, bins, 2)`, a center and a slope for each.
Tensors without an axis of subsets have the compute type.
"""

import torch

from powerset_kernels.cpu import target
from powerset_kernels.cpu.exponential import exp, horner
from powerset_kernels.cpu.launch import Share, kernel
from powerset_kernels.cpu.pointer import Pointer
from powerset_kernels.cpu.staging import Int, loop
from powerset_kernels.cpu.vector import Accumulator, Vector, sum_lanes, where
from powerset_kernels.numerics import BUMP_REACH, compute_dtype

_OPERATIONS_PER_BUMP = 20


def bump_moments(
    x: torch.Tensor, weights: torch.Tensor | None, bins: torch.Tensor, out: torch.Tensor
) -> None:
    """`out[b, c, block, bin, k]` is the weighted sum of bump k over a block of up to 2^10 sets."""
    block = x.shape[-1] // out.shape[2]
    variant = _bump_moments(
        dtype=x.dtype, lanes=_lanes(x), terms=out.shape[-1], weighted=weights is not None
    )
    work = x.numel() // block, x.numel() * bins.shape[1] * _OPERATIONS_PER_BUMP, 0
    operands = x, x if weights is None else weights, bins, out
    variant.run(work, operands, *bins.shape[:2], x.shape[-1], block)


def bump_series(
    x: torch.Tensor, series: torch.Tensor, bins: torch.Tensor, out: torch.Tensor
) -> None:
    """`out[b, c, A]` is the sum of `series[b, c, bin, k]` times bump k of each bin."""
    work = x.numel() // _lanes(x), x.numel() * bins.shape[1] * _OPERATIONS_PER_BUMP, 0
    _bump_series(dtype=x.dtype, lanes=_lanes(x), terms=series.shape[-1]).run(
        work, (x, series, bins, out), *bins.shape[:2], x.shape[-1].bit_length() - 1
    )


def _lanes(x: torch.Tensor) -> int:
    return min(target.lane_count(x.dtype), x.shape[-1])


def _bump(x: Vector, center: Vector, slope: Vector) -> tuple[Vector, Vector]:
    """z and `exp(-z²)`. Far away z is 0 too, so that no infinity is multiplied by zero."""
    z = (x - center) * slope
    exponent = z * z * z.constant(-1)
    return where(exponent.compare("<", z.constant(-(BUMP_REACH**2))), z.constant(0), z), exp(
        exponent
    )


@kernel
def _bump_moments(
    share: Share,
    x: Int,
    weights: Int,
    bins: Int,
    out: Int,
    channels: Int,
    bin_count: Int,
    length: Int,
    block: Int,
    *,
    dtype: torch.dtype,
    lanes: int,
    terms: int,
    weighted: bool,
) -> None:
    wide = compute_dtype(dtype)
    for task in loop(share.first, share.last):
        table = Pointer.at(bins, wide) + task * block // length % channels * bin_count * 2
        for bin_ in loop(0, bin_count):
            center, slope = ((table + (2 * bin_ + part)).broadcast(lanes) for part in (0, 1))
            sums = [Accumulator(Vector.zeros(wide, lanes)) for _ in range(terms)]
            for index in loop(task * block, (task + 1) * block, lanes):
                z, term = _bump((Pointer.at(x, dtype) + index).load(lanes), center, slope)
                if weighted:
                    term *= (Pointer.at(weights, dtype) + index).load(lanes)
                for total in sums:
                    total.value, term = total.value + term, term * z
            row = Pointer.at(out, wide) + (task * bin_count + bin_) * terms
            for k, total in enumerate(sums):
                (row + k).store(sum_lanes([total.value]))


@kernel
def _bump_series(
    share: Share,
    x: Int,
    series: Int,
    bins: Int,
    out: Int,
    channels: Int,
    bin_count: Int,
    n: Int,
    *,
    dtype: torch.dtype,
    lanes: int,
    terms: int,
) -> None:
    wide = compute_dtype(dtype)
    for index in loop(share.first * lanes, share.last * lanes, lanes):
        table = Pointer.at(bins, wide) + (index >> n) % channels * bin_count * 2
        rows = Pointer.at(series, wide) + (index >> n) * bin_count * terms
        values = (Pointer.at(x, dtype) + index).load(lanes)
        total = Accumulator(Vector.zeros(wide, lanes))
        for bin_ in loop(0, bin_count):
            z, height = _bump(values, *((table + (2 * bin_ + k)).broadcast(lanes) for k in (0, 1)))
            row = [(rows + (bin_ * terms + k)).broadcast(lanes) for k in range(terms)]
            total.value = horner(row, z).multiply_add(height, total.value)
        (Pointer.at(out, dtype) + index).store(total.value)
