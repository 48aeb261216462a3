"""A kernel launch that is prepared once and repeated cheaply."""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from powerset_kernels.gpu import device

# HIP counts the threads along an axis in 32 bits, and a program has at most 1024 of them.
MOST_PROGRAMS = 1 << 21
_REGISTERS = 1 << 16  # of an NVIDIA multiprocessor

# The interpreter keeps its state in globals.
_interpreter_lock = threading.Lock()


class Launch:
    """A kernel with all its arguments but the tensors.

    A kernel's parameters are its tensors, then `first_program`, then the rest. It takes those
    from `keywords`, and may ignore some. `options` are for the compiler.

    It keeps the binary of its first call, so a cache of launches needs the dtypes among its keys.
    """

    def __init__(
        self,
        kernel: Any,
        gpu: device.Device,
        programs: int,
        options: dict[str, Any],
        most_registers: int = 255,
        **keywords: Any,
    ) -> None:
        self.kernel, self.gpu, self.programs = kernel, gpu, programs
        self.options = {"enable_fp_fusion": True} | options  # the default varies with the version
        if gpu.is_nvidia:
            # Left to itself, the assembler spills a few values to save registers.
            threads = options["num_warps"] * gpu.warp_size
            self.options["maxnreg"] = min(most_registers, _REGISTERS // threads)
        names = kernel.arg_names[kernel.arg_names.index("first_program") + 1 :]
        self._arguments = [keywords[name] for name in names]
        self._compiled: dict[tuple[int | None, ...], Callable[..., None]] = {}

    def __call__(self, *tensors: torch.Tensor | None) -> None:
        """The tensors have the same dtypes in every call."""
        alignments = tuple([t if t is None else t.data_ptr() % 16 for t in tensors])
        if compiled := self._compiled.get(alignments):
            compiled(*tensors, 0, *self._arguments)
            return
        for first in range(0, self.programs, MOST_PROGRAMS):
            grid = min(self.programs - first, MOST_PROGRAMS), 1, 1
            binary = self._dispatch(grid, *tensors, first, *self._arguments)
        # Triton's dispatch takes longer than a small kernel runs. On NVIDIA, alignment is all that
        # it learns from a tensor's address; on AMD it also looks at the size of the storage.
        if binary is not None and self.gpu.is_nvidia and self.programs <= MOST_PROGRAMS:
            self._compiled[alignments] = binary[grid]

    def _dispatch(self, grid: tuple[int, int, int], *arguments: Any) -> Any:
        if not device.INTERPRETED:
            return self.kernel[grid](*arguments, **self.options)
        with _interpreter_lock, np.errstate(all="ignore"):
            self.kernel[grid](*arguments)
        return None
