"""Runs CPU kernels on torch's own thread pool, which survives forks and obeys its settings."""

import ctypes
import functools
import inspect
import struct
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from llvmlite import ir

from powerset_kernels.cpu import recording
from powerset_kernels.cpu.compiler import compile_entry
from powerset_kernels.cpu.staging import INT, Int, builder
from powerset_kernels.cpu.vector import Vector

# Waking the pool costs about as much as this many simple operations on one value each.
_OPERATIONS_PER_THREAD = 1 << 18
# Moving one value through memory takes about as long as this many.
OPERATIONS_PER_MOVE = 16
_PAGE_BYTES = 4096

_Entry = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64, ctypes.c_char_p)
_parallel_for = ctypes.CDLL(torch._C.__file__).torch_parallel_for
_parallel_for.argtypes = [*[ctypes.c_int64] * 3, _Entry, ctypes.c_char_p]
_ZERO, _ONE = ctypes.c_int64.from_param(0), ctypes.c_int64.from_param(1)
_address = torch.Tensor.data_ptr
_thread = threading.local()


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
        layout = "".join("d" if kind is Vector else "q" for kind in kinds) + "qqqq"

        def emit(begin: Int, end: Int, packed: Int) -> None:
            *arguments, tasks, threads, scratch, scratch_bytes = _unpack(packed, layout)
            first, last = begin * tasks // threads, end * tasks // threads
            body(Share(first, last, scratch + begin * scratch_bytes), *arguments, **constants)

        self.compiled = compile_entry(body.__name__, repr(constants), emit)
        self._entry = _Entry(self.compiled.address)
        # Converting arguments by their declared types takes longer than the call.
        self._untyped_entry = ctypes.CFUNCTYPE(None)(self.compiled.address)
        self._brief_entry = ctypes.PYFUNCTYPE(None)(self.compiled.address)  # keeps the GIL
        self._pack = struct.Struct(layout).pack

    def run(
        self, work: tuple[int, int, int], tensors: Sequence[torch.Tensor], *scalars: float
    ) -> None:
        """`work` is the number of tasks, their total operations, and a thread's scratch bytes."""
        if record := recording.current():
            record.add_launch(self._bound(work, len(tensors), scalars), tensors)
        self._launch(work, scalars, *map(_address, tensors))

    def _launch(
        self, work: tuple[int, int, int], scalars: Sequence[float], *addresses: int
    ) -> None:
        """On as many threads as the operations repay."""
        (tasks, operations, scratch_bytes), scratch, threads = work, 0, 1
        if operations >= 2 * _OPERATIONS_PER_THREAD:
            threads = min(torch.get_num_threads(), tasks, operations // _OPERATIONS_PER_THREAD)
        if scratch_bytes:
            scratch_bytes += -scratch_bytes % _PAGE_BYTES
            scratch = _scratch(threads * scratch_bytes)
        packed = self._pack(*addresses, *scalars, tasks, threads, scratch, scratch_bytes)
        if threads == 1:
            self._untyped_entry(_ZERO, _ONE, packed)
        elif _parallel_for(0, threads, 1, self._entry, packed):
            raise RuntimeError("torch's thread pool failed to run a CPU kernel")

    def _bound(
        self, work: tuple[int, int, int], count: int, scalars: Sequence[float]
    ) -> recording.Run:
        """A launch as a function of `count` addresses, with the least delay for small work."""
        tasks, operations, scratch_bytes = work
        if scratch_bytes or operations >= 2 * _OPERATIONS_PER_THREAD:
            return functools.partial(self._launch, work, scalars)
        fixed = self._pack(*[0] * count, *scalars, tasks, 1, 0, 0)[8 * count :]
        entry, pack = self._brief_entry, struct.Struct(f"{count}q{len(fixed)}s").pack

        def run(*addresses: int) -> None:
            entry(_ZERO, _ONE, pack(*addresses, fixed))

        def run_on_two(first: int, second: int) -> None:
            entry(_ZERO, _ONE, pack(first, second, fixed))

        bound = run_on_two if count == 2 else run
        bound.__dict__["tables"] = scalars  # keeps them alive
        return bound


def kernel(body: Callable[..., None]) -> Callable[..., Kernel]:
    """Decorates a body. Calling the result with the body's constants gives that variant."""
    return functools.cache(lambda **constants: Kernel(body, constants))


def _unpack(packed: Int, layout: str) -> Iterator[Any]:
    words = builder().inttoptr(packed.ir, INT.as_pointer())
    as_float = ir.VectorType(ir.DoubleType(), 1)
    for index, code in enumerate(layout):
        word = builder().load(builder().gep(words, [INT(index)]))
        yield Vector(builder().bitcast(word, as_float)) if code == "d" else Int(word)


def _scratch(size: int) -> int:
    """The address of `size` bytes that the calling thread reuses from launch to launch."""
    if getattr(_thread, "size", 0) < size:
        _thread.buffer = ctypes.create_string_buffer(size + _PAGE_BYTES)
        _thread.size = size
    address = ctypes.addressof(_thread.buffer)
    return address + -address % _PAGE_BYTES
