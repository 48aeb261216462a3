"""The transforms. Each is one 2x2 factor for every element."""

from collections.abc import Iterable
from typing import Any, Literal, TypeVar, get_args

import numpy as np
import torch
from torch import Tensor

from powerset_kernels.numerics import compute_dtype
from triton_powerset import _checks
from triton_powerset._shifts import HADAMARD, MOBIUS, SHIFTS, ZETA, ShiftName
from triton_powerset._transform_call import apply_factor, apply_fold, apply_table
from triton_powerset.ops.modes import are_plain
from triton_powerset.ops.replay import replayable

Signal = TypeVar("Signal", Tensor, np.ndarray)
Direction = Literal["subsets", "supersets"]
Reduction = Literal["sum", "amax", "amin", "logsumexp", "xor"]


def zeta(
    x: Signal,
    over: Direction = "subsets",
    reduce: Reduction = "sum",
    *,
    dim: int = -1,
    out: Signal | None = None,
) -> Signal:
    """`y[A] = Σ x[B]` over the subsets B of A, or over its supersets, or another reduction.

    A tied maximum or minimum gives its gradient to one entry, the same one in every call.

    >>> tp.zeta(torch.tensor([1, 2, 3, 4]))
    tensor([ 1,  3,  4, 10])
    >>> tp.zeta(torch.tensor([2, 1, 4, 3]), reduce="amax")
    tensor([2, 2, 4, 4])
    """
    _checks.choice("zeta", "over", over, ZETA)
    if reduce == "sum":
        return apply_factor("zeta", x, dim, out, ZETA[over])
    _checks.choice("zeta", "reduce", reduce, get_args(Reduction))
    return _folded("zeta", x, over, reduce, dim, out=out)


def mobius(
    x: Signal,
    over: Direction = "subsets",
    reduce: Literal["sum", "xor"] = "sum",
    *,
    dim: int = -1,
    out: Signal | None = None,
) -> Signal:
    """`y[A] = Σ (-1)^|A△B| x[B]` over the subsets or supersets B of A: the inverse of `zeta`.

    >>> tp.mobius(torch.tensor([1, 3, 4, 10]))
    tensor([1, 2, 3, 4])
    """
    _checks.choice("mobius", "over", over, MOBIUS)
    if reduce == "sum":
        return apply_factor("mobius", x, dim, out, MOBIUS[over])
    _checks.choice("mobius", "reduce", reduce, ("sum", "xor"))
    return _folded("mobius", x, over, reduce, dim, out=out)


@replayable
def _folded(call: str, x: Any, over: str, reduce: str, dim: int, *, out: Any) -> Any:
    return apply_fold(call, x, dim, out, reduce, int(over == "subsets"))


def hadamard(
    x: Signal, scale: float | Tensor = 1.0, *, dim: int = -1, out: Signal | None = None
) -> Signal:
    """`y[A] = scale · Σ (-1)^|A∩B| x[B]`: the Walsh-Hadamard transform in Sylvester order.

    >>> tp.hadamard(torch.tensor([1.0, 2.0, 3.0, 4.0]), scale=0.5)
    tensor([ 5., -1., -2.,  0.])
    """
    if type(scale) is not float:
        if isinstance(scale, Tensor):
            _checks.real_valued("hadamard", "scale", scale)
            _checks.shape("hadamard", "scale", scale.squeeze(), (), "one number")
            if not are_plain(scale):
                return _times_recorded_scale(x, scale.squeeze(), dim, out)
            scale = scale.item()
        scale = _checks.real("hadamard", "scale", scale)
    return apply_factor("hadamard", x, dim, out, HADAMARD, scale)


def _times_recorded_scale(x: Any, scale: Tensor, dim: int, out: Any) -> Any:
    """A learned or traced scale has to stay a tensor."""
    _checks.numeric("hadamard", "x", x)
    if out is not None:
        raise ValueError("hadamard: scale is a learned or traced tensor, so out= cannot be used")
    dtype = x.dtype if x.dtype in _checks.INEXACT else torch.get_default_dtype()
    return (hadamard(x.to(compute_dtype(dtype)), dim=dim) * scale).to(dtype)


def fourier(
    x: Signal, shift: ShiftName = "difference", *, dim: int = -1, out: Signal | None = None
) -> Signal:
    """The spectrum of `x` in the basis that makes every convolution with `shift` diagonal.

    >>> tp.fourier(torch.tensor([1, 2, 3, 5]))
    tensor([ 1, -1, -2,  1])
    """
    _checks.choice("fourier", "shift", shift, SHIFTS)
    return apply_factor("fourier", x, dim, out, SHIFTS[shift].fourier)


def inverse_fourier(
    x: Signal, shift: ShiftName = "difference", *, dim: int = -1, out: Signal | None = None
) -> Signal:
    """The signal whose `fourier` is `x`.

    >>> tp.inverse_fourier(torch.tensor([1, -1, -2, 1]))
    tensor([1, 2, 3, 5])
    """
    _checks.choice("inverse_fourier", "shift", shift, SHIFTS)
    factor, per_element = SHIFTS[shift].inverse, SHIFTS[shift].inverse_scale
    return apply_factor("inverse_fourier", x, dim, out, factor, element_scale=per_element)


def frequency_response(
    h: Signal, shift: ShiftName = "difference", *, dim: int = -1, out: Signal | None = None
) -> Signal:
    """What a convolution with the filter `h` multiplies each frequency by.

    >>> tp.frequency_response(torch.tensor([1, 2, 3, 4]))
    tensor([10,  4,  3,  1])
    """
    _checks.choice("frequency_response", "shift", shift, SHIFTS)
    return apply_factor("frequency_response", h, dim, out, SHIFTS[shift].response, name="h")


@replayable
def apply_shift(
    x: Signal,
    elements: Iterable[int],
    *,
    shift: ShiftName = "difference",
    dim: int = -1,
    out: Signal | None = None,
) -> Signal:
    """Shifts by the set Q of `elements`. The difference shift gives `y[A] = x[A∖Q]`.

    >>> tp.apply_shift(torch.tensor([1, 2, 3, 4]), [0])
    tensor([1, 1, 3, 3])
    """
    _checks.choice("apply_shift", "shift", shift, SHIFTS)
    _checks.collection("apply_shift", "elements", elements)
    return apply_factor("apply_shift", x, dim, out, SHIFTS[shift].matrix, elements=elements)


@replayable
def kron_transform(x: Signal, factors: Any, *, dim: int = -1, out: Signal | None = None) -> Signal:
    """`y[A] = Σ x[B] · Π factors[i][i ∈ A, i ∈ B]`, differentiable in `x` and `factors`.

    `factors` is `(n, 2, 2)`, or one `(2, 2)` matrix for all elements. The result's dtype is the
    one that torch gives a product of the two; nested lists count as Python numbers do.

    >>> tp.kron_transform(torch.tensor([1.0, 2.0, 3.0, 4.0]), [[1, 0], [0, 10]])
    tensor([  1.,  20.,  30., 400.])
    """
    return apply_table("kron_transform", x, dim, out, factors)
