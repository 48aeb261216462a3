"""What the current GPU can hold."""

import functools
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl

from powerset_kernels.factors import compute_dtype

# Triton decides this for each kernel as it is imported, so later changes have no effect.
INTERPRETED = bool(triton.knobs.runtime.interpret)


class Device(NamedTuple):
    name: str
    warp_size: int
    shared_bytes: int
    cache_bytes: int


def current(tensor: torch.Tensor) -> Device:
    """The device that launches go to. The interpreter and meta tensors get an H100's cache."""
    if INTERPRETED:
        return Device("interpreter", 32, 227 << 10, 50 << 20)
    return _describe(triton.runtime.driver.active.get_current_device(), tensor.is_cuda)


@functools.cache
def _describe(index: Any, is_real: bool) -> Device:
    driver = triton.runtime.driver.active
    target = driver.get_current_target()
    shared_bytes = driver.utils.get_device_properties(index)["max_shared_mem"]
    if not is_real:
        return Device(f"{target.backend} {target.arch}", target.warp_size, shared_bytes, 50 << 20)
    properties = torch.cuda.get_device_properties(index)
    return Device(properties.name, target.warp_size, shared_bytes, properties.L2_cache_size)


def selected(tensor: torch.Tensor) -> AbstractContextManager[Any]:
    """Triton launches on the current device, whichever device its arguments are on."""
    if tensor.is_cuda and tensor.device.index != torch.cuda.current_device():
        return torch.cuda.device(tensor.device)
    return nullcontext()


def compute_type(dtype: torch.dtype) -> tl.dtype:
    return getattr(tl, str(compute_dtype(dtype)).removeprefix("torch."))
