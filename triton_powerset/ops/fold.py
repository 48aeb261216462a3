"""Zeta transforms with another reduction than the sum, and their derivatives.

The result never falls, or never rises, along the lattice. So a derivative can travel between a set
and its subsets one element at a time, guided by the result alone, in one more transform.
"""

from collections.abc import Sequence
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, view_as_complex

from powerset_kernels.factors import Fold
from powerset_kernels.numerics import compute_dtype
from powerset_kernels.plan import ceil_log2
from triton_powerset.ops.binding import Axes, Gradients, Kept, Primitive, register
from triton_powerset.ops.layouts import run_transform
from triton_powerset.ops.pooling import permute
from triton_powerset.ops.rules import batched_alike

_TRANSPOSED_RULES = {"decay": "decay", "move": "copy", "copy": "move"}


class FoldedZeta(Primitive):
    schema = "fold(Tensor x, str rule, int receiver, int dim) -> Tensor"

    @staticmethod
    def allocate(x: Tensor, *_: Any) -> Tensor:
        return x.new_empty(x.shape)

    @staticmethod
    def fill(kernels: ModuleType, y: Tensor, x: Tensor, rule: str, receiver: int, dim: int) -> None:
        run_transform(kernels, x, y, Fold(rule, receiver), dim, None, 1.0)

    @staticmethod
    def keep(y: Tensor, x: Tensor, rule: str, *options: Any) -> Kept:
        return (x if rule == "logsumexp" else None, y), options

    @staticmethod
    def backward(
        gradient: Tensor, _: Any, x: Tensor | None, y: Tensor, receiver: int, dim: int
    ) -> Gradients:
        if x is None:
            return (_along(dim, y, gradient, "move", 1 - receiver, 0),)
        y = _unrounded(x, y, receiver, dim)
        gathered = _along(dim, y, gradient, "decay", 1 - receiver, -1)
        return ((gathered * _own_share(x, y)).to(dtype=x.dtype),)

    @staticmethod
    def jvp(tangents: Any, x: Tensor | None, y: Tensor, receiver: int, dim: int) -> Tensor:
        if x is None:
            return _along(dim, y, tangents[0], "copy", receiver, 0)
        y = _unrounded(x, y, receiver, dim)
        return _along(dim, y, tangents[0] * _own_share(x, y), "decay", receiver, 1).to(x.dtype)

    @staticmethod
    def vmap(axes: Axes, x: Tensor, rule: str, receiver: int, dim: int) -> Tensor:
        return fold(x.movedim(axes[0], 0), rule, receiver, dim + 1)


class Carry(Primitive):
    """Passes `values` along the last axis by one of `Fold`'s rules for pairs.

    For "decay", `rising` is 1 if a receiver's level is above its giver's, and -1 if it is below.
    """

    schema = "carry(Tensor levels, Tensor values, str rule, int receiver, int rising) -> Tensor"

    @staticmethod
    def allocate(levels: Tensor, *_: Any) -> Tensor:
        return levels.new_empty(levels.shape)

    @staticmethod
    def fill(
        kernels: ModuleType,
        out: Tensor,
        levels: Tensor,
        values: Tensor,
        rule: str,
        receiver: int,
        rising: int,
    ) -> None:
        # Ties depend on the order of the elements, and a transpose takes them in reverse.
        order = tuple(range(ceil_log2(out.shape[-1])))[::-1]
        if rule == "copy":
            levels, values = permute(levels, order), permute(values, order)
        pairs = kernels.prepare_output(out.new_empty(*out.shape, 2, dtype=compute_dtype(out.dtype)))
        # A complex number is laid out as such a pair.
        parts = (part.to(dtype=pairs.dtype) for part in (levels, values))
        torch.complex(*parts, out=view_as_complex(pairs))
        run_transform(kernels, pairs, pairs, Fold(rule, receiver), out.ndim - 1, None, 1.0)
        out.copy_(permute(pairs[..., 1], order) if rule == "copy" else pairs[..., 1])

    @staticmethod
    def keep(out: Tensor, levels: Tensor, values: Tensor, *options: Any) -> Kept:
        return (out, levels, values), options

    @staticmethod
    def backward(
        gradient: Tensor, needed: Sequence[bool], out: Tensor, levels: Tensor, *kept: Any
    ) -> Gradients:
        values, rule, receiver, rising = kept
        back = carry(levels, gradient, _TRANSPOSED_RULES[rule], 1 - receiver, -rising)
        return rising * (values * back - gradient * out) if rule == "decay" else None, back

    @staticmethod
    def jvp(tangents: Gradients, out: Tensor, levels: Tensor, *kept: Any) -> Tensor:
        values, *options = kept
        of_values = torch.zeros_like(values) if tangents[1] is None else tangents[1]
        if tangents[0] is None or options[0] != "decay":
            return carry(levels, of_values, *options)
        slopes = options[2] * tangents[0]
        return carry(levels, of_values + values * slopes, *options) - out * slopes

    @staticmethod
    def vmap(axes: Axes, levels: Tensor, values: Tensor, *options: Any) -> Tensor:
        return carry(*batched_alike(axes, levels, values), *options)


def _along(dim: int, levels: Tensor, values: Tensor, *options: Any) -> Tensor:
    if dim == levels.ndim - 1:
        return carry(levels, values.to(dtype=levels.dtype), *options)
    last = levels.ndim - 1
    return _along(last, levels.movedim(dim, -1), values.movedim(dim, -1), *options).movedim(-1, dim)


def _unrounded(x: Tensor, y: Tensor, receiver: int, dim: int) -> Tensor:
    """A half type's result is too coarse to take its exponential."""
    wide = compute_dtype(x.dtype)
    return y if wide == y.dtype else fold(x.to(wide), "logsumexp", receiver, dim)


def _own_share(x: Tensor, y: Tensor) -> Tensor:
    """The derivative of each set's result by its own entry. That of -inf is always 0."""
    return torch.where(x.isinf(), x.clamp(max=0), x - y).exp()


fold = register(FoldedZeta)
carry = register(Carry)
