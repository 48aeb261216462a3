"""Argument checks. Every message starts with the name of the call."""

import numbers
import operator
from collections.abc import Collection, Iterable
from typing import Any

import torch
from torch import Tensor

MOST_ELEMENTS = 62  # a length is a signed 64-bit integer
FLOATS = (torch.float32, torch.float64, torch.float16, torch.bfloat16)
INEXACT = {*FLOATS, torch.complex64, torch.complex128}
INTEGERS = {getattr(torch, f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)}
_NUMERIC = {*INEXACT, *INTEGERS, torch.bool}
# In any other call, torch would gather the whole signal without a word.
_DISTRIBUTED_CALLS = {
    *("zeta", "mobius", "hadamard", "fourier", "inverse_fourier", "frequency_response"),
    *("apply_shift", "kron_transform", "conv", "diagonal_filter", "spectral_conv"),
    *("merge_pool", "max_pool", "avg_pool", "spectral_pool", "cardinality_pool", "histogram_pool"),
    *("permute_elements", "shapley_values", "banzhaf_values", "SymmetricConv", "HypercubeConv"),
}


def tensor(call: str, name: str, value: Any) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"{call}: {name} is a {type(value).__name__}, but must be a torch.Tensor")
    if value.layout is not torch.strided or value.is_nested:
        kind = "nested" if value.is_nested else value.layout
        raise TypeError(f"{call}: {name} is a {kind} tensor, but must be a dense one")
    if type(value) is not Tensor and is_distributed(value) and call not in _DISTRIBUTED_CALLS:
        raise TypeError(
            f"{call}: {name} is a DTensor, which it does not take. "
            "Use to_local() for a sharded batch, or full_tensor()"
        )


def is_distributed(value: Any) -> bool:
    """By name, because importing the class takes longer than importing this package."""
    return type(value).__name__ == "DTensor"


def numeric(call: str, name: str, value: Any) -> None:
    tensor(call, name, value)
    if value.dtype not in _NUMERIC:
        raise TypeError(
            f"{call}: {name} has dtype {value.dtype}, but needs bool, an integer dtype, "
            "float16, bfloat16, float32, float64, complex64 or complex128"
        )


def real_valued(call: str, name: str, value: Any) -> None:
    numeric(call, name, value)
    if value.is_complex():
        raise TypeError(f"{call}: {name} has dtype {value.dtype}, but must be real")


def indices(call: str, name: str, value: Any) -> None:
    tensor(call, name, value)
    if value.dtype not in INTEGERS:
        raise TypeError(f"{call}: {name} has dtype {value.dtype}, but needs integers")


def floating(call: str, name: str, value: Any) -> None:
    tensor(call, name, value)
    if value.dtype not in FLOATS:
        raise TypeError(
            f"{call}: {name} has dtype {value.dtype}, "
            "but needs float16, bfloat16, float32 or float64"
        )


def same_device(call: str, x: Tensor, name: str, other: Tensor, first: str = "x") -> None:
    if type(other) is not Tensor and is_distributed(other) and not is_distributed(x):
        raise TypeError(f"{call}: {name} is a DTensor, so {first} must be one too")
    if other.device != x.device:
        raise ValueError(
            f"{call}: {name} is on {other.device}, but {first} is on {x.device}. "
            "They need one device"
        )


def shape(call: str, name: str, value: Tensor, needed: tuple[int, ...], meaning: str) -> None:
    if value.shape != needed:
        raise ValueError(
            f"{call}: {name} has shape {tuple(value.shape)}, but needs {needed}: {meaning}"
        )


def integer(call: str, name: str, value: Any, least: int | None = None) -> int:
    if type(value) is not int:
        is_other_tensor = isinstance(value, Tensor) and (value.dtype not in INTEGERS or value.ndim)
        if isinstance(value, bool) or is_other_tensor or not hasattr(type(value), "__index__"):
            raise TypeError(f"{call}: {name} is {value!r}, but must be an integer")
        value = operator.index(value)
    if least is not None and value < least:
        raise ValueError(f"{call}: {name} is {value}, but must be at least {least}")
    return value


def real(call: str, name: str, value: Any) -> float:
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{call}: {name} is a {type(value).__name__}, but must be a real number")
    return float(value)


def nested_numbers(call: str, name: str, value: Any) -> None:
    if isinstance(value, list | tuple):
        for part in value:
            nested_numbers(call, name, part)
    elif not isinstance(value, numbers.Number):
        raise TypeError(
            f"{call}: {name} is a list that holds a {type(value).__name__}, but a list must hold "
            "numbers. Join tensors with torch.stack, which keeps their gradients"
        )


def choice(call: str, name: str, value: Any, options: Collection[str]) -> None:
    if not isinstance(value, str) or value not in options:
        listed = ", ".join(repr(option) for option in options)
        raise ValueError(f"{call}: {name} is {value!r}, but must be one of {listed}")


def ground_set(call: str, x: Tensor, dim: int = -1, name: str = "x") -> int:
    """The n for which axis `dim` has length 2^n."""
    sizes = x.shape
    if not sizes:
        raise ValueError(f"{call}: {name} is a scalar, but needs an axis of length 2^n")
    if not -len(sizes) <= dim < len(sizes):
        raise ValueError(
            f"{call}: dim is {dim}, but {name} has shape {tuple(sizes)}, "
            f"so it must be from {-len(sizes)} to {len(sizes) - 1}"
        )
    length = operator.index(sizes[dim])  # fixes a symbolic length: n is never dynamic
    if length & length - 1 or not length:
        raise ValueError(
            f"{call}: {name} has length {length} along dim {dim}, but needs a power of two: "
            "one value for each of the 2^n subsets"
        )
    return length.bit_length() - 1


def signal(call: str, name: str, value: Any) -> int:
    """The n of a tensor of set functions."""
    numeric(call, name, value)
    return ground_set(call, value, name=name)


def layer_input(call: str, x: Any, channels: int, n: int) -> None:
    floating(call, "x", x)
    if x.ndim > 3 or x.shape[-2:] != (channels, 2**n):
        raise ValueError(
            f"{call}: x has shape {tuple(x.shape)}, but a layer for n={n} needs "
            f"(batch, {channels}, {2**n}) or ({channels}, {2**n})"
        )


def element(call: str, name: str, value: Any, n: int) -> int:
    """Negative elements count from the end."""
    index = operator.index(integer(call, name, value))  # fixes a symbolic value
    if not -n <= index < n:
        allowed = f"it must be from {-n} to {n - 1}" if n else "there are no elements"
        raise ValueError(f"{call}: {name} is {index}, but n={n}, so {allowed}")
    return index % n


def collection(call: str, name: str, values: Any) -> None:
    if not isinstance(values, Iterable):
        raise TypeError(f"{call}: {name} is {values!r}, but must be a collection such as (0, 1)")


def elements(call: str, name: str, values: Any, n: int) -> list[int]:
    collection(call, name, values)
    indices = [element(call, f"an element of {name}", value, n) for value in values]
    if len(set(indices)) < len(indices):
        raise ValueError(f"{call}: {name} is {indices}, but must name no element twice")
    return indices
