"""What all transforms share: NumPy arrays, `dim`, the result's dtype and `out`."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from powerset_kernels.factors import Factor, Fold
from powerset_kernels.numerics import compute_dtype, widest_dtype
from triton_powerset import _arrays, _checks
from triton_powerset._checks import INEXACT, INTEGERS
from triton_powerset._subsets import subset_index
from triton_powerset.ops import replay
from triton_powerset.ops.fold import fold
from triton_powerset.ops.kron import kron
from triton_powerset.ops.transform import transform, transform_into

_REAL = {torch.complex64: torch.float32, torch.complex128: torch.float64}


def apply_factor(
    call: str,
    x: Any,
    dim: int,
    out: Any,
    factor: Factor,
    scale: float = 1.0,
    element_scale: float = 1.0,
    elements: Iterable[int] | None = None,
    name: str = "x",
    float_dtype: torch.dtype | None = None,
) -> Any:
    """`float_dtype` is the dtype of a scaled transform of integers."""
    key = None
    is_usual = type(x) is Tensor and (out is None or out is x) and type(dim) is int
    if is_usual and elements is None and not is_dynamo_compiling():
        # What `replayable` does, in less time and in place too. Even a key takes too long.
        options = factor, dim, scale, element_scale, out is None
        latest_options, latest = replay.latest[call]
        if options == latest_options and (result := latest(x)) is not None:
            return result
        key = None if x.requires_grad else (options, x.numel(), x.dtype)
        for recorded in replay.known.get(key, ()):
            if (result := recorded(x)) is not None:
                replay.latest[call] = options, recorded
                return result
    if isinstance(x, np.ndarray):
        others = factor, scale, element_scale, elements, name
        return _on_arrays(apply_factor, call, name, x, dim, out, *others)
    n, dim = _subset_axis(call, name, x, dim)
    mask = None
    if elements is not None:
        mask = subset_index(_checks.elements(call, "elements", elements, n))
    dtype = x.dtype
    if dtype not in INEXACT:
        is_integral = scale == 1 and element_scale == 1
        dtype = torch.int64 if is_integral else float_dtype or torch.get_default_dtype()
    scale *= element_scale**n
    if out is None:
        run = partial(transform, x, factor, dim, mask, scale, dtype)
    else:
        _check_out(call, x, out, dtype)
        run = partial(transform_into, x, out, factor, dim, mask, scale)
    return replay.learn(key, (x,), run, out is x) if key else run()


def apply_fold(
    call: str,
    x: Any,
    dim: int,
    out: Any,
    rule: str,
    receiver: int,
    float_dtype: torch.dtype | None = None,
) -> Any:
    if isinstance(x, np.ndarray):
        return _on_arrays(apply_fold, call, "x", x, dim, out, rule, receiver)
    _, dim = _subset_axis(call, "x", x, dim)
    if x.is_complex() or (rule == "xor" and x.is_floating_point()):
        need = "integers or bools" if rule == "xor" else "real numbers"
        raise TypeError(f"{call}: x has dtype {x.dtype}, but reduce={rule!r} needs {need}")
    dtype = x.dtype
    if rule == "logsumexp" and dtype not in INEXACT:
        dtype = float_dtype or torch.get_default_dtype()
    if out is None:
        return fold(x.to(dtype), rule, receiver, dim)
    _check_out(call, x, out, dtype, is_linear=False)
    return transform_into(x, out, Fold(rule, receiver), dim, None, 1.0)


def apply_table(
    call: str, x: Any, dim: int, out: Any, factors: Any, float_dtype: torch.dtype | None = None
) -> Any:
    if isinstance(x, np.ndarray):
        return _on_arrays(apply_table, call, "x", x, dim, out, factors)
    n, dim = _subset_axis(call, "x", x, dim)
    table, dtype = _table(call, x, factors, float_dtype or torch.get_default_dtype())
    if table.shape != (2, 2):
        _checks.shape(call, "factors", table, (n, 2, 2), "a matrix per element, or (2, 2) for all")
    table = table.expand(n, 2, 2)
    if out is None:
        if n == 0:  # the empty sum keeps `factors` in the graph
            return x.to(dtype) + table.sum().to(dtype)
        return kron(x.to(dtype), _for_signal(table, dtype), dim)
    _check_out(call, x, out, dtype)
    return transform_into(x, out, _for_signal(table, out.dtype), dim, None, 1.0)


def _subset_axis(call: str, name: str, x: Any, dim: int) -> tuple[int, int]:
    """n, and the axis counted from the front."""
    _checks.numeric(call, name, x)
    dim = _checks.integer(call, "dim", dim)
    return _checks.ground_set(call, x, dim, name), dim % x.ndim


def _table(
    call: str, x: Tensor, factors: Any, float_dtype: torch.dtype
) -> tuple[Tensor, torch.dtype]:
    """The factors as a tensor, and the dtype of the result."""
    if isinstance(factors, np.ndarray):
        factors = _arrays.as_tensor(call, "factors", factors).to(x.device)
    if isinstance(factors, list | tuple):
        _checks.nested_numbers(call, "factors", factors)
        dtype = torch.tensor(factors).dtype
        table = torch.tensor(factors, dtype=widest_dtype(dtype), device=x.device)
        # Like a Python number, a list sets the kind of the result and not its precision.
        precision = x.dtype if x.dtype in INEXACT else float_dtype
        dtype = torch.promote_types(precision, torch.complex64) if dtype.is_complex else precision
        exact = x.dtype not in INEXACT and table.dtype not in INEXACT
        return table, torch.int64 if exact else dtype
    _checks.numeric(call, "factors", factors)
    _checks.same_device(call, x, "factors", factors)
    inexact = [tensor.dtype for tensor in (x, factors) if tensor.dtype in INEXACT]
    return factors, torch.promote_types(inexact[0], inexact[-1]) if inexact else torch.int64


def _for_signal(table: Tensor, dtype: torch.dtype) -> Tensor:
    """A real table stays real for a complex signal, which halves the arithmetic."""
    return table.to(compute_dtype(dtype if table.is_complex() else _REAL.get(dtype, dtype)))


def _check_out(call: str, x: Tensor, out: Any, dtype: torch.dtype, is_linear: bool = True) -> None:
    if out is not x:
        _checks.tensor(call, "out", out)
        _checks.same_device(call, x, "out", out)
        _checks.shape(call, "out", out, tuple(x.shape), "the shape of x")
    if out.dtype == dtype:
        return
    # Integers go into any integer dtype. With a scale, they need single precision or more.
    is_integer = dtype in INTEGERS and out.dtype in INTEGERS
    is_precise = dtype in INEXACT and out.dtype in (torch.float32, torch.float64, *_REAL)
    fits = is_integer or (is_precise and torch.can_cast(dtype, out.dtype))
    if x.dtype in INEXACT or not (is_linear and fits):
        raise TypeError(f"{call}: out has dtype {out.dtype}, but the result needs {dtype}")


def _on_arrays(
    apply: Callable[..., Tensor],
    call: str,
    name: str,
    x: np.ndarray,
    dim: int,
    out: Any,
    *options: Any,
) -> np.ndarray:
    signal = _arrays.as_tensor(call, name, x)
    if out is None:
        return _arrays.as_array(call, apply(call, signal, dim, None, *options, torch.float64))
    if not isinstance(out, np.ndarray):
        raise TypeError(
            f"{call}: out is a {type(out).__name__}, but must be an array, as {name} is"
        )
    if not out.flags.writeable:
        raise ValueError(f"{call}: out is read-only, but must be writeable")
    destination = signal if out is x else _arrays.as_tensor(call, "out", out)
    result = apply(call, signal, dim, destination, *options, torch.float64)
    if not _arrays.is_shareable(out):
        np.copyto(out, result.numpy())
    return out
