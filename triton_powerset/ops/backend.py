"""Which kernels run."""

import functools
import importlib
import importlib.util
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import ModuleType
from typing import Literal

from torch import Tensor

_forced: ContextVar[str | None] = ContextVar("backend", default=None)
forced_backend = _forced.get


@contextmanager
def use_backend(name: Literal["cpu", "triton"]) -> Iterator[None]:
    """Forces a backend for this thread's calls and backward passes inside the block.

    `"triton"` on CPU tensors runs Triton's interpreter, which needs `TRITON_INTERPRET=1`.
    """
    if name not in ("cpu", "triton"):
        raise ValueError(f"use_backend: name is {name!r}, but must be 'cpu' or 'triton'")
    token = _forced.set(name)
    try:
        yield
    finally:
        _forced.reset(token)


def kernels_for(tensor: Tensor) -> ModuleType:
    return _load(forced_backend(), "cpu" if tensor.is_cpu else tensor.device.type)


@functools.cache
def _load(forced: str | None, device_type: str) -> ModuleType:
    """Imports late, so that neither Numba nor Triton loads before it is needed."""
    if device_type not in ("cpu", "cuda"):
        raise ValueError(f"tensors are on {device_type!r}, but kernels exist for 'cpu' and 'cuda'")
    if device_type == "cpu" and forced != "triton":
        return importlib.import_module("powerset_kernels.cpu")
    if forced == "cpu":
        raise ValueError("the 'cpu' backend needs CPU tensors, but these are on 'cuda'")
    if importlib.util.find_spec("triton") is None:
        raise RuntimeError("the 'triton' backend needs Triton: pip install triton")
    kernels = importlib.import_module("powerset_kernels.gpu")
    if device_type == "cpu" and not kernels.device.INTERPRETED:
        raise RuntimeError(
            "the 'triton' backend runs CPU tensors only in Triton's interpreter: "
            "set TRITON_INTERPRET=1 before starting Python"
        )
    return kernels
