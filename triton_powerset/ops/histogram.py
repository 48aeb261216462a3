"""Gaussian bumps `exp(-(x - center)² / width²)` and their derivatives.

Their means over the subsets and their series are transposes, and the derivative of either is one
with other terms. `x` is `(..., channels, 2^n)`, and `centers` and `widths` are `(channels, bins)`.
`terms` names derivatives as the kernels' `Terms` do, joined by commas. "" is the bump itself.
"""

from collections.abc import Sequence
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from powerset_kernels.numerics import compute_dtype
from powerset_kernels.plan import BLOCK_BITS
from triton_powerset.ops.binding import Gradients, Primitive, register
from triton_powerset.ops.sharding import with_rule


@with_rule
def histogram(x: Tensor, centers: Tensor, widths: Tensor) -> Tensor:
    """`(..., channels, bins)` in the compute type."""
    wide = compute_dtype(x.dtype)
    return bump_means(x, centers.to(dtype=wide), widths.to(dtype=wide), None, "")


class BumpMeans(Primitive):
    """Weighted means over the subsets: `(..., channels, bins)` in the dtype of `centers`.

    Several terms have an axis of their own in front.
    """

    schema = (
        "bump_means(Tensor x, Tensor centers, Tensor widths, Tensor? weights, str terms) -> Tensor"
    )

    @staticmethod
    def allocate(x: Tensor, centers: Tensor, widths: Tensor, _: Any, terms: str) -> Tensor:
        several = [terms.count(",") + 1] if "," in terms else []
        return centers.new_empty(*several, *x.shape[:-1], centers.shape[1])

    @staticmethod
    def fill(kernels: ModuleType, out: Tensor, x: Tensor, *others: Any) -> None:
        *operands, terms = others
        count, blocks = x.shape[-1] >> BLOCK_BITS, out.unsqueeze(-2)
        if count > 1:
            blocks = out.new_empty(*out.shape[:-1], count, out.shape[-1])
        dense = (t if t is None else t.contiguous() for t in (x, *operands))
        kernels.bump_means(*dense, blocks, tuple(terms.split(",")))
        if count > 1:
            out.copy_(blocks.mean(-2, dtype=torch.float64))

    @staticmethod
    def backward(series: Tensor, needed: Sequence[bool], *kept: Any) -> Gradients:
        *bumps, weights, terms = kept
        of_weights = bump_series(*bumps, series, terms) if needed[3] else None
        return *_form_gradients(bumps, weights, series, terms, needed), of_weights

    @staticmethod
    def jvp(tangents: Gradients, *kept: Any) -> Tensor:
        (of_x, of_centers, of_widths, of_weights), (*bumps, weights, terms) = tangents, kept
        parts = []
        if of_x is not None:
            parts.append(bump_means(*bumps, _times(of_x, weights), _by("x", terms)))
        for variable, tangent in ("c", of_centers), ("w", of_widths):
            if tangent is not None:
                parts.append(tangent * bump_means(*bumps, weights, _by(variable, terms)))
        if of_weights is not None:
            parts.append(bump_means(*bumps, of_weights, terms))
        return sum(parts[1:], parts[0])


class BumpSeries(Primitive):
    """At each subset, the sum of all terms times `series`, which is shaped as the means are."""

    schema = (
        "bump_series(Tensor x, Tensor centers, Tensor widths, Tensor series, str terms) -> Tensor"
    )

    @staticmethod
    def allocate(x: Tensor, *_: Any) -> Tensor:
        return x.new_empty(x.shape)

    @staticmethod
    def fill(kernels: ModuleType, out: Tensor, *arguments: Any) -> None:
        *operands, terms = arguments
        kernels.bump_series(
            *(tensor.contiguous() for tensor in operands), out, tuple(terms.split(","))
        )

    @staticmethod
    def backward(weights: Tensor, needed: Sequence[bool], *kept: Any) -> Gradients:
        *bumps, series, terms = kept
        of_series = bump_means(*bumps, weights, terms) if needed[3] else None
        return *_form_gradients(bumps, weights, series, terms, needed), of_series

    @staticmethod
    def jvp(tangents: Gradients, *kept: Any) -> Tensor:
        (of_x, of_centers, of_widths, of_series), (*bumps, series, terms) = tangents, kept
        parts = []
        if of_x is not None:
            parts.append(of_x * bump_series(*bumps, series, _by("x", terms)))
        for variable, tangent in ("c", of_centers), ("w", of_widths):
            if tangent is not None:
                parts.append(bump_series(*bumps, tangent * series, _by(variable, terms)))
        if of_series is not None:
            parts.append(bump_series(*bumps, of_series, terms))
        return sum(parts[1:], parts[0])


def _form_gradients(
    bumps: list[Tensor],
    weights: Tensor | None,
    series: Tensor,
    terms: str,
    needed: Sequence[bool],
) -> Gradients:
    """For `x`, `centers` and `widths`, of `Σ weights · bump_series(..., series, terms)`."""
    of_x = _times(bump_series(*bumps, series, _by("x", terms)), weights) if needed[0] else None
    if not (needed[1] or needed[2]):
        return of_x, None, None
    means = bump_means(*bumps, weights, _by("c", terms) + "," + _by("w", terms))
    products = means.view(2, *series.shape) * series
    if leading := tuple(range(1, series.ndim - 1)):
        products = products.sum(leading, dtype=torch.float64).to(series.dtype)
    return of_x, *products.unbind()


def _by(variable: str, terms: str) -> str:
    return ",".join([term + variable for term in terms.split(",")])


def _times(values: Tensor, weights: Tensor | None) -> Tensor:
    return values if weights is None else values * weights


bump_means = register(BumpMeans)
bump_series = register(BumpSeries)


def _stored_histogram(x: Tensor, weights: Tensor | None, bins: Tensor, terms: int) -> Tensor:
    """`histogram_pool` as `torch.export` saved it before version 0.4."""
    if weights is not None or terms != 1:
        raise ValueError("this program holds a derivative of histogram_pool. Export it again")
    return (histogram(x, bins[..., 0], bins[..., 1].reciprocal()) * x.shape[-1])[..., None]


_STORED = "triton_powerset::bump_moments"
torch.library.define(_STORED, "(Tensor x, Tensor? weights, Tensor bins, int terms) -> Tensor")
torch.library.impl(_STORED, "CompositeImplicitAutograd", _stored_histogram)
