"""CPU kernels: their variants, and how their work is shared among threads."""

import functools
import inspect
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from llvmlite import ir

from powerset_kernels import recording
from powerset_kernels.cpu.compiler import compile_entry
from powerset_kernels.cpu.player import PAGE_BYTES, Launch, step_layout
from powerset_kernels.cpu.staging import INT, Int, builder
from powerset_kernels.cpu.vector import Vector

# Waking the pool costs about as much as this many simple operations on one value each.
_OPERATIONS_PER_THREAD = 1 << 18
# Moving one value through memory takes about as long as this many.
OPERATIONS_PER_MOVE = 16


class Share(NamedTuple):
    """One thread's part of a launch: the tasks `first <= task < last`, and private memory."""

    first: Int
    last: Int
    scratch: Int


class Table(int):
    """The address of an array of constants, which it keeps alive."""

    array: np.ndarray

    @classmethod
    def of(cls, array: np.ndarray) -> "Table":
        array = np.ascontiguousarray(array)
        table = cls(array.ctypes.data)
        table.array = array
        return table


class Kernel:
    """One compiled variant of a body `(share, *addresses, *scalars, **constants)`.

    A scalar is an `Int`, or a float that arrives as a one-lane float64 `Vector`.
    """

    def __init__(self, body: Callable[..., None], constants: dict[str, Hashable]) -> None:
        _, *parameters = inspect.signature(body).parameters.values()
        kinds = [p.annotation for p in parameters if p.kind is not p.KEYWORD_ONLY]
        codes = "".join("d" if kind is Vector else "q" for kind in kinds)

        def emit(begin: Int, end: Int, packed: Int) -> None:
            tasks, threads, scratch, scratch_bytes, *arguments = _unpack(packed, "qqqq" + codes)
            first, last = begin * tasks // threads, end * tasks // threads
            body(Share(first, last, scratch + begin * scratch_bytes), *arguments, **constants)

        self.compiled = compile_entry(body.__name__, repr(constants), emit)
        self._entry, self._layout = self.compiled.address, step_layout(codes)

    def run(
        self, work: tuple[int, int, int], tensors: Sequence[torch.Tensor], *scalars: float
    ) -> None:
        """`work` is the number of tasks, their total operations, and a thread's scratch bytes."""
        tasks, operations, scratch_bytes = work
        repaid = operations // _OPERATIONS_PER_THREAD
        most_threads = min(tasks, repaid) if repaid > 1 else 0
        scratch_bytes += -scratch_bytes % PAGE_BYTES
        launch = Launch(self._entry, self._layout, tasks, most_threads, scratch_bytes, scalars)
        if record := recording.current():
            record.add_launch(launch, tensors)
        launch.run(*map(torch.Tensor.data_ptr, tensors))


def kernel(body: Callable[..., None]) -> Callable[..., Kernel]:
    """Decorates a body. Calling the result with the body's constants gives that variant."""
    return functools.cache(lambda **constants: Kernel(body, constants))


def _unpack(packed: Int, layout: str) -> Iterator[Any]:
    words = builder().inttoptr(packed.ir, INT.as_pointer())
    as_float = ir.VectorType(ir.DoubleType(), 1)
    for index, code in enumerate(layout):
        word = builder().load(builder().gep(words, [INT(index)]))
        yield Vector(builder().bitcast(word, as_float)) if code == "d" else Int(word)
