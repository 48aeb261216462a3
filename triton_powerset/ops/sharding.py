"""Hands a call on a `DTensor` to `tp.distributed`, which is loaded only then."""

import functools
import importlib
from collections.abc import Callable
from typing import Any

from torch import Tensor

from triton_powerset._checks import is_distributed


def rule(name: str) -> Callable[..., Any]:
    rules = importlib.import_module("triton_powerset.distributed").RULES
    if name not in rules:
        raise TypeError(f"{name} does not take a DTensor")
    return rules[name]


def with_rule(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """For torch code that would gather a sharded signal, or fail to mix it with plain weights."""

    @functools.wraps(function)
    def call(x: Tensor, *arguments: Any) -> Tensor:
        return (rule(function.__name__) if is_distributed(x) else function)(x, *arguments)

    return call
