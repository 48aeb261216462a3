"""Refuses at once what memory cannot hold."""

import psutil
import torch
from torch import Tensor

from triton_powerset._checks import MOST_ELEMENTS

_ALWAYS_FREE = 1 << 24  # bytes, for which asking the system would take longer than the work


def addressable(call: str, n: int, most: int = MOST_ELEMENTS) -> None:
    if n > most:
        raise ValueError(f"{call}: n is {n}, but a signal has 2^n values, which no memory holds")


def result_fits(call: str, values: Tensor, n: int, dtype: torch.dtype) -> None:
    """For a signal made from each row of `values`. Small and traced calls skip the system call."""
    addressable(call, n)
    if n > 20 and not (torch.compiler.is_compiling() or values.is_meta):
        signals_fit(call, values.shape[:-1].numel(), n, dtype.itemsize, values.device)


def signals_fit(
    call: str, count: int, n: int, value_bytes: int = 4, device: torch.device | None = None
) -> None:
    addressable(call, n)
    memory(call, f"{count:,} × 2^{n} values", count * value_bytes << n, device)


def memory(call: str, purpose: str, size: float, device: torch.device | None = None) -> None:
    """Refuses a request at once, where the allocation would end with the process killed."""
    if size > _ALWAYS_FREE and (reason := shortage(size, device)):
        raise ValueError(f"{call}: holding {purpose} {reason}")


def shortage(size: float, device: torch.device | None = None) -> str | None:
    if device is not None and device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        free = torch.cuda.mem_get_info(device)[0] + cached
    else:
        free = psutil.virtual_memory().available
    if size > free:
        return f"needs {size / 2**30:,.1f} GiB of memory, and {free / 2**30:.1f} GiB is free"
    return None
