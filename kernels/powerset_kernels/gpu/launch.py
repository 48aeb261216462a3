"""A kernel launch that is prepared once and repeated cheaply."""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np
import torch
import triton

from powerset_kernels import recording
from powerset_kernels.gpu import device

# HIP counts the threads along an axis in 32 bits, and a program has at most 1024 of them.
MOST_PROGRAMS = 1 << 21
_REGISTERS = 1 << 16  # of an NVIDIA multiprocessor

# (a stream, *tensors or their addresses) -> None
Start = Callable[..., None]

# The interpreter keeps its state in globals.
_interpreter_lock = threading.Lock()


class Launch:
    """A kernel with all its arguments but the tensors that change from call to call.

    A kernel's parameters are those tensors, then `first_program`, then the rest. It takes the rest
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
        self._starts: dict[tuple[int | None, ...], Start] = {}

    def __call__(self, *tensors: torch.Tensor | None) -> None:
        """The tensors have the same dtypes in every call."""
        alignments = tuple([t if t is None else t.data_ptr() % 16 for t in tensors])
        if start := self._starts.get(alignments):
            start(triton.runtime.driver.active.get_current_stream(self.gpu.handle), *tensors)
        else:
            self._launch_anew(alignments, tensors)
        if record := recording.current():
            step = self.gpu.handle, self._starts.get(alignments), alignments
            record.add_launch(step, [tensor for tensor in tensors if tensor is not None])

    def _launch_anew(self, alignments: tuple[int | None, ...], tensors: Sequence[Any]) -> None:
        for first in range(0, self.programs, MOST_PROGRAMS):
            grid = min(self.programs - first, MOST_PROGRAMS), 1, 1
            binary = self._dispatch(grid, *tensors, first, *self._arguments)
        # Triton's dispatch takes longer than a small kernel runs. On NVIDIA, alignment is all that
        # it learns from a tensor's address; on AMD it also looks at the size of the storage.
        if binary is not None and self.gpu.is_nvidia and self.programs <= MOST_PROGRAMS:
            run, rest = partial(binary.run, *grid), (0, *self._arguments)
            handles = binary.function, binary.packed_metadata, None, None, None  # and no hooks
            self._starts[alignments] = lambda stream, *given: run(stream, *handles, *given, *rest)

    def _dispatch(self, grid: tuple[int, int, int], *arguments: Any) -> Any:
        if not device.INTERPRETED:
            return self.kernel[grid](*arguments, **self.options)
        with _interpreter_lock, np.errstate(all="ignore"):
            self.kernel[grid](*arguments)
        return None


def prepare_output(out: torch.Tensor) -> torch.Tensor:
    """Device memory has no cost of first touch."""
    if record := recording.current():
        record.add_output(out)
    return out


def in_turn(steps: Sequence[Any], places: Sequence[Sequence[int]]) -> recording.Run | None:
    """It refuses whatever would have chosen other binaries."""
    starts = []
    remainders: dict[int, int] = {}
    for (_, start, alignments), own_places in zip(steps, places, strict=True):
        if start is None:
            return None
        remaining = iter(own_places)
        picks = [-1 if each is None else next(remaining) for each in alignments]
        remainders |= dict(zip(picks, alignments, strict=True))
        starts.append((start, itemgetter(*picks)))
    handle, driver = steps[0][0], triton.runtime.driver.active
    current_device, current_stream = driver.get_current_device, driver.get_current_stream
    state = handle, device.allows_tf32(), [remainders[p] for p in sorted(remainders) if p >= 0]

    def run(*addresses: int) -> bool:
        if state != (current_device(), device.allows_tf32(), [each % 16 for each in addresses]):
            return True
        stream, given = current_stream(handle), (*addresses, None)
        for start, pick in starts:
            start(stream, *pick(given))
        return False

    return run
