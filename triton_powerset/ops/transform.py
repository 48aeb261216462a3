"""Transforms by a constant factor, and any transform into memory that the caller has."""

from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from powerset_kernels.factors import Action, Factor, Fold, transposed
from powerset_kernels.numerics import compute_dtype
from triton_powerset._checks import is_distributed
from triton_powerset.ops import binding, modes, sharding
from triton_powerset.ops.backend import kernels_for
from triton_powerset.ops.binding import Axes, Gradients, Kept, Primitive
from triton_powerset.ops.layouts import run_transform
from triton_powerset.ops.memory import check_destination, is_same_view


def transform(
    x: Tensor, factor: Factor, dim: int, elements: int | None, scale: float, dtype: torch.dtype
) -> Tensor:
    """`scale` times the transform along `dim ≥ 0`, on the `elements` of a bit mask or on all."""
    return _transform(x, *factor, dim, elements, scale, dtype)


def transform_into(
    x: Tensor,
    out: Tensor,
    factor: Action,
    dim: int,
    elements: int | None,
    scale: float,
) -> Tensor:
    if modes.are_plain(x, out, factor):
        _write(x, out, factor, dim, elements, scale)
    elif is_distributed(x):
        sharding.rule("transform_into")(x, out, factor, dim, elements, scale)
    else:
        # A compiler takes an op's arguments to be distinct, so None stands for "in place".
        table = factor if isinstance(factor, Tensor) else None
        rows = ((), ()) if isinstance(factor, Tensor | Fold) else factor
        fold = factor if isinstance(factor, Fold) else ()
        _transform_into(None if x is out else x, out, table, *rows, dim, elements, scale, *fold)
    return out


def kernel_table(factors: Tensor) -> Tensor:
    return factors.to(dtype=compute_dtype(factors.dtype)).resolve_conj().resolve_neg()


class Transform(Primitive):
    schema = (
        "transform(Tensor x, int[] absent_row, int[] present_row, int dim, int? elements, "
        "float scale, ScalarType dtype) -> Tensor"
    )

    @staticmethod
    def allocate(x: Tensor, *options: Any) -> Tensor:
        return torch.empty_like(x, dtype=options[-1], memory_format=torch.contiguous_format)

    @staticmethod
    def fill(kernels: ModuleType, out: Tensor, x: Tensor, *options: Any) -> None:
        run_transform(kernels, x, out, options[:2], *options[2:-1])

    @staticmethod
    def keep(out: Tensor, x: Tensor, *options: Any) -> Kept:
        return (), options

    @staticmethod
    def backward(gradient: Tensor, _: Any, *options: Any) -> Gradients:
        return (_transform(gradient, *transposed(options[:2]), *options[2:]),)

    @staticmethod
    def jvp(tangents: Gradients, *options: Any) -> Tensor:
        return _transform(tangents[0], *options)

    @staticmethod
    def vmap(axes: Axes, x: Tensor, absent: Any, present: Any, dim: int, *options: Any) -> Tensor:
        return _transform(x.movedim(axes[0], 0), absent, present, dim + 1, *options)


def _write(
    x: Tensor,
    out: Tensor,
    factor: Action,
    dim: int,
    elements: int | None,
    scale: float,
) -> None:
    kernels = kernels_for(out)
    if not out.numel():
        return
    check_destination(x, out)
    if isinstance(factor, Tensor):
        factor = kernel_table(factor).clone()  # it may be a part of `out`
    modes.mark_changed((out,))
    source = out if x is out or is_same_view(x, out) else x
    run_transform(kernels, source, out, factor, dim, elements, scale)


def _run_into(x: Tensor | None, out: Tensor, table: Tensor | None, *options: Any) -> None:
    absent_row, present_row, dim, elements, scale, *fold = options
    rows = tuple(absent_row), tuple(present_row)
    factor = Fold(*fold) if fold else rows if table is None else table
    _write(out if x is None else x, out, factor, dim, elements, scale)


def _vmap_into(
    info: Any, axes: Axes, x: Tensor | None, out: Tensor, factors: Tensor | None, *options: Any
) -> tuple[None, None]:
    if axes[1] is None or axes[2] is not None:
        raise ValueError("under vmap, out must be vmapped over and factors must not be")
    absent_row, present_row, dim, *rest = options
    out = out.movedim(axes[1], 0)
    if x is not None:
        x = x.expand_as(out) if axes[0] is None else x.movedim(axes[0], 0)
    _transform_into(x, out, factors, absent_row, present_row, dim + 1, *rest)
    return None, None


_transform = binding.register(Transform)
_transform_into = binding.register_write(
    "transform_into(Tensor? x, Tensor(a!) out, Tensor? factors, int[] absent_row, "
    "int[] present_row, int dim, int? elements, float scale, "
    "str? rule=None, int? receiver=None) -> ()",
    _run_into,
    _vmap_into,
)
