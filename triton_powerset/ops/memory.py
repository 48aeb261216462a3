"""Where a tensor's values lie, and whether a kernel may write there."""

import ctypes
import mmap
import sys
from types import SimpleNamespace

import numpy as np
from torch import Tensor

from triton_powerset.ops.modes import are_plain

_REUSED_BYTES = 1 << 16  # a smaller block comes warm from the allocator, and without checks
_LINUX = sys.platform == "linux"
_POPULATE_READ, _POPULATE_WRITE = 22, 23  # Linux's MADV_ constants, which `mmap` lacks

if _LINUX:
    _madvise = ctypes.CDLL(None).madvise
    _madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


def reusable(temporary: Tensor, *operands: Tensor) -> Tensor | None:
    """For `out`. Fresh memory costs more than a transform, but autograd and tracers need it."""
    is_free = are_plain(temporary, *operands) and temporary.nbytes >= _REUSED_BYTES
    return temporary if is_free else None


def check_destination(x: Tensor, out: Tensor) -> None:
    """Refuses an `out` that would make the result wrong, or crash the process."""
    if not out.is_contiguous() and _overlaps_itself(out):
        raise ValueError(
            f"out has shape {tuple(out.shape)} and strides {out.stride()}, so its entries may "
            "share memory. Each needs its own: pass out.clone()"
        )
    if x is not out and not is_same_view(x, out) and _overlap(x, out):
        raise ValueError("out partly overlaps x. It must be x itself or share no memory with it")
    check_writable(out)


def check_writable(out: Tensor) -> None:
    if _is_foreign(out) and _is_read_only(out.data_ptr()):
        raise ValueError("out is read-only memory. Open its file for writing, or pass a copy")


def is_same_view(a: Tensor, b: Tensor) -> bool:
    """For tensors of one shape."""
    if a.data_ptr() != b.data_ptr() or a.dtype != b.dtype:
        return False
    if a.is_conj() != b.is_conj() or a.is_neg() != b.is_neg():
        return False
    return all(
        s == t or size == 1 for size, s, t in zip(a.shape, a.stride(), b.stride(), strict=True)
    )


def is_file_backed(tensor: Tensor) -> bool:
    if not _is_foreign(tensor):
        return False
    with open("/proc/self/maps", "rb") as mappings:
        for mapping in mappings:
            addresses, _, _, device, *_ = mapping.split()
            start, stop = (int(address, 16) for address in addresses.split(b"-"))
            if start <= tensor.data_ptr() < stop:
                return device not in (b"00:00", b"00:01")  # private and shared anonymous memory
    return False


def _is_foreign(tensor: Tensor) -> bool:
    """Whether the memory may be a mapping that torch's allocator did not make."""
    return _LINUX and not tensor.untyped_storage().resizable() and tensor.is_cpu


def _is_read_only(address: int) -> bool:
    # Both calls fail on a kernel that knows neither.
    page = address - address % mmap.PAGESIZE
    return _madvise(page, 1, _POPULATE_WRITE) != 0 and _madvise(page, 1, _POPULATE_READ) == 0


def _overlaps_itself(tensor: Tensor) -> bool:
    extent = 1
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if size > 1 and stride < extent:
            return True
        extent += stride * (size - 1)
    return False


def _overlap(a: Tensor, b: Tensor) -> bool:
    if a.is_contiguous() and b.is_contiguous():
        return -b.nbytes < b.data_ptr() - a.data_ptr() < a.nbytes
    return np.shares_memory(_addresses(a), _addresses(b))


def _addresses(tensor: Tensor) -> np.ndarray:
    """An array with the tensor's layout. It may point into a GPU, so it is never read."""
    interface = {
        "version": 3,
        "data": (tensor.data_ptr(), True),
        "typestr": f"|V{tensor.itemsize}",
        "shape": tuple(tensor.shape),
        "strides": tuple(stride * tensor.itemsize for stride in tensor.stride()),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))
