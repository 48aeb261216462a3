"""Makes fresh outputs cheap to touch."""

import ctypes
import mmap

import torch

from powerset_kernels import recording

PREPARED_BYTES = 4 << 20  # two huge pages
_ADVICE = getattr(mmap, "MADV_HUGEPAGE", None)

if _ADVICE is not None:
    _madvise = ctypes.CDLL(None).madvise
    _madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


def prepare_output(out: torch.Tensor) -> torch.Tensor:
    """Asks for huge pages: faulting in small ones takes longer than a transform."""
    if record := recording.current():
        record.add_output(out)
    size = out.nbytes
    if size >= PREPARED_BYTES and _ADVICE is not None:
        skipped = -out.data_ptr() % mmap.PAGESIZE
        _madvise(out.data_ptr() + skipped, (size - skipped) & -mmap.PAGESIZE, _ADVICE)
    return out
