"""Gaussian bumps `z^k · exp(-z²)` with `z = (x - center) · slope`.

Their sums over the subsets and their series are transposes, and the derivative of a series is one
with another term. `bins` is `(channels, bins, 2)`, with a center and a slope for each.
"""

import math
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from powerset_kernels.numerics import compute_dtype
from powerset_kernels.plan import BLOCK_BITS
from triton_powerset.ops.binding import Gradients, Primitive, register
from triton_powerset.ops.sharding import with_rule


@with_rule
def bump_sums(x: Tensor, centers: Tensor, widths: Tensor) -> Tensor:
    """`(..., channels, bins)` in the compute type."""
    wide = compute_dtype(x.dtype)
    bins = torch.stack([centers.to(wide), widths.to(wide).reciprocal()], -1)
    sums = bump_moments(x.reshape(math.prod(x.shape[:-2]), *x.shape[-2:]), None, bins, 1)
    return sums.reshape(*x.shape[:-2], *centers.shape)


class BumpMoments(Primitive):
    """`(batch, channels, bins, terms)` in the dtype of `bins`: weighted sums over the subsets."""

    schema = "bump_moments(Tensor x, Tensor? weights, Tensor bins, int terms) -> Tensor"

    @staticmethod
    def allocate(x: Tensor, weights: Tensor | None, bins: Tensor, terms: int) -> Tensor:
        return bins.new_empty(x.shape[0], *bins.shape[:2], terms)

    @staticmethod
    def fill(
        kernels: ModuleType, out: Tensor, x: Tensor, weights: Tensor | None, bins: Tensor, _: int
    ) -> None:
        count = x.shape[2] >> BLOCK_BITS
        blocks = (
            out.new_empty(*x.shape[:2], count, *out.shape[2:]) if count > 1 else out[:, :, None]
        )
        weights = None if weights is None else weights.contiguous()
        kernels.bump_moments(x.contiguous(), weights, bins.contiguous(), blocks)
        if count > 1:
            out.copy_(blocks.sum(2, dtype=torch.float64))

    @staticmethod
    def backward(
        series: Tensor, needed: Sequence[bool], x: Tensor, weights: Any, bins: Tensor, _: int
    ) -> Gradients:
        of_x, of_bins = _form_gradients(x, weights, series, bins, needed)
        return of_x, bump_series(x, series, bins) if needed[1] else None, of_bins

    @staticmethod
    def jvp(tangents: Gradients, x: Tensor, weights: Any, bins: Tensor, terms: int) -> Tensor:
        of_x, of_weights, of_bins, _ = tangents
        # The sums of each bump times the tangent of z.
        moved = bins.new_zeros(x.shape[0], *bins.shape[:2], terms + 1)
        if of_x is not None:
            moved = moved + bump_moments(x, _times(of_x, weights), bins, terms + 1) * bins[..., 1:]
        if of_bins is not None:
            constant, linear = _tangent_of_z(bins, of_bins)
            moments = bump_moments(x, weights, bins, terms + 2)
            moved = moved + constant * moments[..., :-1] + linear * moments[..., 1:]
        tangent = pad(moved, (1, 0))[..., :-2] * _powers(moved)[:-1] - 2 * moved[..., 1:]
        return tangent if of_weights is None else tangent + bump_moments(x, of_weights, bins, terms)


class BumpSeries(Primitive):
    """At each subset, the sum of all bumps times `series`, which is shaped as the moments are."""

    schema = "bump_series(Tensor x, Tensor series, Tensor bins) -> Tensor"

    @staticmethod
    def allocate(x: Tensor, *_: Any) -> Tensor:
        return x.new_empty(x.shape)

    @staticmethod
    def fill(kernels: ModuleType, out: Tensor, *operands: Tensor) -> None:
        kernels.bump_series(*(tensor.contiguous() for tensor in operands), out)

    @staticmethod
    def backward(
        weights: Tensor, needed: Sequence[bool], x: Tensor, series: Tensor, bins: Tensor
    ) -> Gradients:
        of_x, of_bins = _form_gradients(x, weights, series, bins, needed)
        of_series = bump_moments(x, weights, bins, series.shape[-1]) if needed[1] else None
        return of_x, of_series, of_bins

    @staticmethod
    def jvp(tangents: Gradients, x: Tensor, series: Tensor, bins: Tensor) -> Tensor:
        of_x, of_series, of_bins = tangents
        slopes = _derivative(series)
        changed = pad(torch.zeros_like(series) if of_series is None else of_series, (0, 2))
        if of_bins is not None:
            constant, linear = _tangent_of_z(bins, of_bins)
            changed = changed + pad(constant * slopes, (0, 1)) + pad(linear * slopes, (1, 0))
        tangent = bump_series(x, changed, bins)
        if of_x is not None:
            tangent = tangent + of_x * bump_series(x, slopes * bins[..., 1:], bins)
        return tangent


def _form_gradients(
    x: Tensor, weights: Tensor | None, series: Tensor, bins: Tensor, needed: Sequence[bool]
) -> Gradients:
    """For `x` and `bins`, of `Σ weights · bump_series(x, series, bins)`."""
    slopes, of_x, of_bins = _derivative(series), None, None
    if needed[0]:
        of_x = _times(bump_series(x, slopes * bins[..., 1:], bins), weights)
    if needed[2]:
        moments = bump_moments(x, weights, bins, slopes.shape[-1] + 1)
        constant, linear = (
            (slopes * part).sum((0, 3), dtype=torch.float64)
            for part in (moments[..., :-1], moments[..., 1:])
        )
        of_bins = torch.stack([-constant * bins[..., 1], linear / bins[..., 1]], -1).to(bins.dtype)
    return of_x, of_bins


def _derivative(series: Tensor) -> Tensor:
    """By z: bump k becomes k times bump k - 1, less twice bump k + 1."""
    return pad(series * _powers(series), (0, 2))[..., 1:] - 2 * pad(series, (1, 0))


def _tangent_of_z(bins: Tensor, tangent: Tensor) -> tuple[Tensor, Tensor]:
    """As a polynomial in z."""
    return -tangent[..., :1] * bins[..., 1:], tangent[..., 1:] / bins[..., 1:]


def _powers(series: Tensor) -> Tensor:
    return torch.arange(series.shape[-1], device=series.device)


def _times(values: Tensor, weights: Tensor | None) -> Tensor:
    return values if weights is None else values * weights


bump_moments = register(BumpMoments)
bump_series = register(BumpSeries)
