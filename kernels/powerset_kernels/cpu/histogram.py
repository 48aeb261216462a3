"""Gaussian bumps and their derivatives, on the CPU.

`x` is `(..., channels, 2^n)`, and `centers` and `widths` are `(channels, bins)`. Tensors without an
axis of subsets have the compute type.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from powerset_kernels.bumps import REACH, Terms, polynomials
from powerset_kernels.cpu import target
from powerset_kernels.cpu.exponential import exp, polynomial
from powerset_kernels.cpu.launch import Share, kernel
from powerset_kernels.cpu.pointer import Pointer
from powerset_kernels.cpu.staging import Int, loop
from powerset_kernels.cpu.vector import Accumulator, Vector, sum_lanes, where
from powerset_kernels.numerics import compute_dtype
from powerset_kernels.plan import ceil_log2

_OPERATIONS_PER_BUMP = 20


def bump_means(
    x: Tensor, centers: Tensor, widths: Tensor, weights: Tensor | None, out: Tensor, terms: Terms
) -> None:
    """`out[term, ..., c, block, bin]` is a weighted mean over a block of up to 2^10 sets."""
    block = x.shape[-1] // out.shape[-2]
    variant = _bump_means(dtype=x.dtype, lanes=_lanes(x), terms=terms, weighted=weights is not None)
    tasks, operations = x.numel() // block, x.numel() * centers.shape[1] * _OPERATIONS_PER_BUMP
    operands = x, centers, widths, x if weights is None else weights, out
    variant.run(
        (tasks, operations, 0),
        operands,
        *centers.shape,
        out.numel() // len(terms),
        x.shape[-1],
        block,
        1 / block,
    )


def bump_series(
    x: Tensor, centers: Tensor, widths: Tensor, series: Tensor, out: Tensor, terms: Terms
) -> None:
    """The transpose of `bump_means`, for whole signals."""
    work = x.numel() // _lanes(x), x.numel() * centers.shape[1] * _OPERATIONS_PER_BUMP, 0
    sizes = *centers.shape, series.numel() // len(terms), ceil_log2(x.shape[-1]), 1 / x.shape[-1]
    _bump_series(dtype=x.dtype, lanes=_lanes(x), terms=terms).run(
        work, (x, centers, widths, series, out), *sizes
    )


def _lanes(x: Tensor) -> int:
    return min(target.lane_count(x.dtype), x.shape[-1])


class _Bin(NamedTuple):
    center: Vector
    slope: Vector
    terms: Terms

    @classmethod
    def of(cls, tables: list[Pointer], place: Int, lanes: int, terms: Terms) -> "_Bin":
        center, width = ((table + place).load(1) for table in tables)
        slope = width.constant(1) / width
        return cls(center.shuffle([0] * lanes), slope.shuffle([0] * lanes), terms)

    def evaluate(self, x: Vector) -> tuple[Vector, list[Vector]]:
        """`exp(-z²)` and the polynomials. Far away z is 0, so that no infinity meets a zero."""
        z = (x - self.center) * self.slope
        exponent = z * z * z.constant(-1)
        z = where(exponent.compare("<", z.constant(-(REACH**2))), z.constant(0), z)
        return exp(exponent), [polynomial(each, z) for each in polynomials(self.terms)]

    def scaled(self, values: Vector) -> Vector:
        return math.prod([self.slope] * len(self.terms[0]), start=values)


@kernel
def _bump_means(
    share: Share,
    x: Int,
    centers: Int,
    widths: Int,
    weights: Int,
    out: Int,
    channels: Int,
    bins: Int,
    term_stride: Int,
    length: Int,
    block: Int,
    scale: Vector,
    *,
    dtype: torch.dtype,
    lanes: int,
    terms: Terms,
    weighted: bool,
) -> None:
    wide = compute_dtype(dtype)
    tables = [Pointer.at(table, wide) for table in (centers, widths)]
    for task in loop(share.first, share.last):
        first = task * block // length % channels * bins
        for place in loop(0, bins):
            bin_ = _Bin.of(tables, first + place, lanes, terms)
            sums = [Accumulator(Vector.zeros(wide, lanes)) for _ in terms]
            for index in loop(task * block, (task + 1) * block, lanes):
                height, factors = bin_.evaluate((Pointer.at(x, dtype) + index).load(lanes))
                if weighted:
                    height *= (Pointer.at(weights, dtype) + index).load(lanes)
                for total, factor in zip(sums, factors, strict=True):
                    total.add_product(height, factor)
            for term, total in enumerate(sums):
                mean = sum_lanes([bin_.scaled(total.value)]) * scale.to(wide)
                (Pointer.at(out, wide) + term * term_stride + task * bins + place).store(mean)


@kernel
def _bump_series(
    share: Share,
    x: Int,
    centers: Int,
    widths: Int,
    series: Int,
    out: Int,
    channels: Int,
    bins: Int,
    term_stride: Int,
    n: Int,
    scale: Vector,
    *,
    dtype: torch.dtype,
    lanes: int,
    terms: Terms,
) -> None:
    wide = compute_dtype(dtype)
    tables = [Pointer.at(table, wide) for table in (centers, widths)]
    for index in loop(share.first * lanes, share.last * lanes, lanes):
        first, row = (index >> n) % channels * bins, Pointer.at(series, wide) + (index >> n) * bins
        values = (Pointer.at(x, dtype) + index).load(lanes)
        total = Accumulator(Vector.zeros(wide, lanes))
        for place in loop(0, bins):
            bin_ = _Bin.of(tables, first + place, lanes, terms)
            height, factors = bin_.evaluate(values)
            for term, factor in enumerate(factors):
                weight = (row + term * term_stride + place).load(1) * scale.to(wide)
                # The slope comes last, so that a zero height stays zero in the narrowest bin.
                total.value += bin_.scaled(height * factor * weight.shuffle([0] * lanes))
        (Pointer.at(out, dtype) + index).store(total.value)
