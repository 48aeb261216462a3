"""What the current GPU can hold, and how it handles each dtype."""

import functools
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl

from powerset_kernels.numerics import compute_dtype
from powerset_kernels.plan import ceil_log2

# Triton decides this for each kernel as it is imported, so later changes have no effect.
INTERPRETED = bool(triton.knobs.runtime.interpret)
# The widest access that one thread can make.
VECTOR_BYTES = 16
# A reduction gives a whole block to one warp, so that no totals go through shared memory. The warp
# loads the sets of this many elements at a time.
WARP_LOAD_BITS = 7


class Device(NamedTuple):
    """The defaults are those of an H100. They serve the interpreter and meta tensors."""

    handle: Any = None  # keeps apart the compiled kernels of equal devices
    name: str = "interpreter"
    is_nvidia: bool = True
    warp_size: int = 32
    shared_bytes: int = 227 << 10
    cache_bytes: int = 50 << 20


def selected(tensor: torch.Tensor) -> AbstractContextManager[Any]:
    """Triton launches on the current device, whichever device its arguments are on."""
    if tensor.is_cuda and tensor.get_device() != torch.cuda.current_device():
        return torch.cuda.device(tensor.device)
    return nullcontext()


def of(tensor: torch.Tensor) -> Device:
    """The device that runs kernels on `tensor`."""
    if INTERPRETED:
        return Device()
    if tensor.is_cuda:
        return _installed(tensor.get_device())
    return _described_by_driver(triton.runtime.driver.active.get_current_device())


@functools.cache
def _installed(index: int) -> Device:
    properties = torch.cuda.get_device_properties(index)
    with torch.cuda.device(index):
        described = _described_by_driver(index)
    return described._replace(name=properties.name, cache_bytes=properties.L2_cache_size)


@functools.cache
def _described_by_driver(handle: Any) -> Device:
    driver = triton.runtime.driver.active
    target = driver.get_current_target()
    shared_bytes = driver.utils.get_device_properties(handle)["max_shared_mem"]
    return Device(
        handle, str(target.arch), target.backend == "cuda", target.warp_size, shared_bytes
    )


def allows_tf32() -> bool:
    """This follows `torch.set_float32_matmul_precision`, and the newer switches too."""
    return bool(torch.backends.cuda.matmul.fp32_precision == "tf32")


def compute_type(dtype: torch.dtype) -> tl.dtype:
    """Narrow integers fill a register each anyway, and wrap when they are stored."""
    wide = compute_dtype(dtype)
    return tl.int32 if wide.itemsize < 4 else getattr(tl, str(wide).removeprefix("torch."))


def vector_bits(dtype: torch.dtype, length: int) -> int:
    """The base-2 logarithm of the number of values in the widest access that divides `length`."""
    return ceil_log2(min(VECTOR_BYTES // dtype.itemsize, length & -length))
