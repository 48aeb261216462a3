"""NumPy arrays as tensors, without a copy wherever torch can describe their memory."""

import inspect
from contextlib import nullcontext
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from triton_powerset import _checks
from triton_powerset._wrapping import Function, wrapper_of


def is_shareable(array: np.ndarray) -> bool:
    size = array.itemsize
    strides = all(stride >= 0 and stride % size == 0 for stride in array.strides)
    return strides and array.dtype.isnative and array.flags.aligned


def as_tensor(call: str, name: str, array: np.ndarray) -> Tensor:
    """The caller must not write to the tensor of a read-only array."""
    if isinstance(array, np.ma.MaskedArray):
        raise TypeError(f"{call}: {name} is a masked array. Give every subset a value: .filled()")
    if array.dtype.kind not in "fciub" or array.dtype.char in "gG":
        raise TypeError(
            f"{call}: {name} has dtype {array.dtype}, but needs a bool, integer, float or complex "
            "dtype of at most double precision"
        )
    if not is_shareable(array):
        array = array.astype(array.dtype.newbyteorder("="), order="C")
    elif not array.flags.writeable:
        # `from_numpy` warns about read-only arrays, so it gets an alias that does not say so.
        interface = {**array.__array_interface__, "data": (array.ctypes.data, False)}
        array = np.asarray(SimpleNamespace(__array_interface__=interface, owner=array))
    # NumPy has two names for uint64, and torch knows one.
    return torch.from_numpy(array.view(np.uint64) if array.dtype.char == "Q" else array)


def also_for_arrays(function: Function) -> Function:
    """If the first argument is an array, all arrays are taken as tensors, and an array returns."""

    first = next(iter(inspect.signature(function).parameters))

    @wrapper_of(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        if not isinstance(arguments[0] if arguments else keywords.get(first), np.ndarray):
            return function(*arguments, **keywords)

        def converted(value: Any) -> Any:
            is_array = isinstance(value, np.ndarray)
            return as_tensor(function.__name__, "an argument", value) if is_array else value

        keywords = {name: converted(value) for name, value in keywords.items()}
        # NumPy has no bfloat16.
        is_cast = torch.is_autocast_enabled("cpu")
        with torch.autocast("cpu", enabled=False) if is_cast else nullcontext():
            return as_array(function.__name__, function(*map(converted, arguments), **keywords))

    return call


def as_array(call: str, result: Tensor) -> np.ndarray:
    if result.requires_grad:
        raise ValueError(f"{call}: an array cannot carry a gradient. Pass tensors only")
    return result.numpy()


def table(call: str, name: str, values: Any) -> Tensor:
    """Real numbers from a tensor, an array, lists or a data frame, with NaN for an empty cell."""
    if not isinstance(values, Tensor):
        try:
            array = np.asanyarray(values)
            if array.dtype == object and hasattr(values, "iloc"):
                array = values.to_numpy(np.float64, na_value=np.nan)
            elif array.dtype == object:
                array = array.astype(np.float64)
        except (TypeError, ValueError, RuntimeError) as error:
            raise TypeError(f"{call}: {name} must be a table of numbers: {error}") from error
        values = as_tensor(call, name, array)
    _checks.real_valued(call, name, values)
    return values
