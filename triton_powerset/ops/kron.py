"""Transforms by a table of factors, differentiable in the table."""

import math
from collections.abc import Sequence
from functools import partial
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from powerset_kernels.numerics import compute_dtype
from powerset_kernels.plan import split_evenly
from triton_powerset.ops.binding import Axes, Gradients, Primitive, register
from triton_powerset.ops.conv import conv_weight_gradient
from triton_powerset.ops.layouts import run_transform
from triton_powerset.ops.transform import kernel_table

# The gradients of this many factors come from one Gram matrix, and so from one trip through memory.
_LEAF_ELEMENTS = 4


class Kron(Primitive):
    """`factors` is `(n, 2, 2)`. It has the dtype of `x`, or that dtype's real or compute type."""

    schema = "kron(Tensor x, Tensor factors, int dim) -> Tensor"

    @staticmethod
    def allocate(x: Tensor, *_: Any) -> Tensor:
        return x.new_empty(x.shape)

    @staticmethod
    def fill(kernels: ModuleType, out: Tensor, x: Tensor, factors: Tensor, dim: int) -> None:
        run_transform(kernels, x, out, kernel_table(factors), dim, None, 1.0)

    @staticmethod
    def backward(
        gradient: Tensor, needed: Sequence[bool], x: Tensor, factors: Tensor, dim: int
    ) -> Gradients:
        of_factors = None
        if needed[1]:
            upstream, signal = (_working(t.movedim(dim, -1), x.ndim - 1) for t in (gradient, x))
            of_factors = _factor_gradient(upstream, signal, factors)
            of_factors = (of_factors if factors.is_complex() else of_factors.real).to(factors.dtype)
        return kron(gradient, factors.mH, dim) if needed[0] else None, of_factors

    @staticmethod
    def jvp(tangents: Gradients, x: Tensor, factors: Tensor, dim: int) -> Tensor:
        if tangents[1] is None:
            return kron(tangents[0], factors, dim)
        y = _working(x, dim)
        tangent = torch.zeros_like(y) if tangents[0] is None else _working(tangents[0], dim)
        for element in range(len(factors)):
            step = partial(_on_elements, low=element, high=element + 1)
            tangent, y = step(tangent, factors) + step(y, tangents[1]), step(y, factors)
        return tangent.reshape(x.shape).to(x.dtype)

    @staticmethod
    def vmap(axes: Axes, x: Tensor, factors: Tensor, dim: int) -> Tensor | None:
        return kron(x.movedim(axes[0], 0), factors, dim + 1) if axes[1] is None else None


def _working(x: Tensor, dim: int) -> Tensor:
    """`x` in its compute type, with `dim` as the middle one of three axes."""
    shape = math.prod(x.shape[:dim]), x.shape[dim], math.prod(x.shape[dim + 1 :])
    return x.reshape(shape).to(compute_dtype(x.dtype))


def _isolate(x: Tensor, low: int, high: int) -> Tensor:
    """Leaves only the elements `low ≤ e < high` on the middle one of three axes."""
    outer, length, inner = x.shape
    return x.reshape(outer * (length // 2**high), 2 ** (high - low), inner * 2**low)


def _on_elements(x: Tensor, factors: Tensor, low: int, high: int) -> Tensor:
    return kron(_isolate(x, low, high), factors[low:high], 1).reshape(x.shape)


def _factor_gradient(gradient: Tensor, x: Tensor, factors: Tensor) -> Tensor:
    """Each half of the factors sees `x` with the other half applied.

    So no factor is inverted, and only one copy of the signal lives on each level of recursion.
    """
    n = len(factors)
    if n <= _LEAF_ELEMENTS:
        return _from_gram(_gram(gradient, x), factors)
    leaves = split_evenly(n, _LEAF_ELEMENTS)
    middle = sum(leaves[: len(leaves) // 2])
    halves = (0, middle), (middle, n)
    return torch.cat(
        [
            _factor_gradient(
                _isolate(gradient, low, high),
                _isolate(_on_elements(x, factors, *others), low, high),
                factors[low:high],
            )
            for (low, high), others in zip(halves, reversed(halves), strict=True)
        ]
    )


def _gram(a: Tensor, b: Tensor) -> Tensor:
    """`Σ a[r, j, s] · conj(b[r, k, s])` in double precision: a 0-hop filter's gradient."""
    if not a.is_complex():
        # Factors of mixed signs cancel most of it, so even the products are in double precision.
        return conv_weight_gradient(a, b, "difference", 0, True)[..., 0]
    parts = _gram(*(torch.cat([each.real, each.imag], 1) for each in (a, b)))
    (rr, ri), (ir, ii) = (half.chunk(2, 1) for half in parts.chunk(2))
    return torch.complex(rr + ii, ir - ri)


def _from_gram(gram: Tensor, factors: Tensor) -> Tensor:
    """For each factor, the Gram matrix summed against the Kronecker product of all the others."""
    n = len(factors)
    entries = factors.to(gram.dtype).conj().reshape(n, 4).unbind()
    # Each element's row and column become one axis of four. Lower elements come last.
    rest = gram.reshape([2] * 2 * n).permute([axis for e in range(n) for axis in (e, n + e)])
    gradients = []
    for element in range(n):
        if element:
            rest = rest.reshape(-1, 4) @ entries[element - 1]
        own = rest
        for higher in entries[:element:-1]:
            own = higher @ own.reshape(4, -1)
        gradients.append(own)
    return torch.stack(gradients).view(n, 2, 2)


kron = register(Kron)
