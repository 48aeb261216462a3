"""Starts kernels from machine code, on torch's own thread pool, which survives forks.

A call through ctypes takes longer than a small kernel. So the player is staged code too, and Python
calls it as a built-in function, once for a whole series of launches.
"""

import ctypes
import functools
import struct
import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch

from powerset_kernels.cpu.compiler import compile_entry
from powerset_kernels.cpu.pointer import Pointer
from powerset_kernels.cpu.staging import Int, as_int, call, loop, minimum, stack_memory, when
from powerset_kernels.cpu.vector import Accumulator
from powerset_kernels.recording import Run

PAGE_BYTES = 4096
# Scratch memory past both limits is freed after its launch.
_KEPT_BYTES, _KEPT_BYTES_PER_THREAD = 64 << 20, 4 << 20

# The words of a step. A kernel gets the address of `_TASKS`, and its arguments follow these.
_POOL, _ENTRY, _MOST_THREADS, _TENSORS, _TASKS, _THREADS, _SCRATCH, _SCRATCH_BYTES = range(8)
_HEADER, _STEP_WORDS = 8, 32
_FAST_CALL = 0x80  # CPython's METH_FASTCALL

_pool = ctypes.cast(ctypes.CDLL(torch._C.__file__).torch_parallel_for, ctypes.c_void_p).value
_thread = threading.local()


class Launch(NamedTuple):
    """A kernel with all its arguments but the tensors."""

    entry: int
    layout: struct.Struct
    tasks: int
    most_threads: int  # 0 if it is so brief that it keeps the GIL
    scratch_bytes: int  # for each thread, in whole pages
    scalars: Sequence[float]

    def step(self, places: Sequence[int]) -> bytes:
        """For tensors at these places among the addresses."""
        entry, layout, tasks, most_threads, scratch_bytes, scalars = self
        return layout.pack(
            _pool, entry, most_threads, len(places), tasks, 1, 0, scratch_bytes, *places, *scalars
        )

    def run(self, *addresses: int) -> None:
        _play(self.step(range(len(addresses))), self.most_threads, self.scratch_bytes, *addresses)


def step_layout(codes: str) -> struct.Struct:
    """From the code of `struct` for each of a kernel's arguments."""
    return struct.Struct(f"{_HEADER}q{codes}{8 * (_STEP_WORDS - _HEADER - len(codes))}x")


def in_turn(launches: Sequence[Launch], places: Sequence[Sequence[int]]) -> Run:
    steps = b"".join(map(Launch.step, launches, places))
    most_threads = max(launch.most_threads for launch in launches)
    scratch_bytes = max(launch.scratch_bytes for launch in launches)
    run: Run
    if most_threads or scratch_bytes:
        run = functools.partial(_play, steps, most_threads, scratch_bytes)
    else:
        run = functools.partial(_player(), steps, 1, 0)
    run.__dict__["launches"] = launches  # keeps their tables alive
    return run


def _play(steps: bytes, most_threads: int, scratch_bytes: int, *addresses: int) -> None:
    threads = min(torch.get_num_threads(), most_threads) if most_threads else 1
    size = threads * scratch_bytes
    if size > _KEPT_BYTES and scratch_bytes > _KEPT_BYTES_PER_THREAD:
        buffer = np.empty(size + PAGE_BYTES, np.uint8)
        scratch = buffer.ctypes.data
    else:
        scratch = size and _kept_scratch(size)
    if _player()(steps, threads, scratch + -scratch % PAGE_BYTES, *addresses):
        raise RuntimeError("torch's thread pool failed to run a CPU kernel")


def _kept_scratch(size: int) -> int:
    """The address of `size` bytes and a page, which the calling thread reuses."""
    if getattr(_thread, "size", 0) < size:
        _thread.buffer = ctypes.create_string_buffer(size + PAGE_BYTES)
        _thread.size = size
    return ctypes.addressof(_thread.buffer)


def _emit_player(_self: Int, arguments: Int, _count: Int) -> Int:
    """`(steps, threads, scratch, *addresses)` -> whether the pool failed, in CPython's C API."""
    objects = Pointer.at(arguments, torch.int64)

    def integer(place: Int | int) -> Int:
        return call("PyLong_AsLongLong", (objects + place).load_int())

    steps, memory = objects.load_int(), stack_memory(_STEP_WORDS)
    first, step = call("PyBytes_AsString", steps), Pointer.at(memory, torch.int64)
    failures = Accumulator(as_int(0))
    for start in loop(first, first + call("PyBytes_Size", steps), 8 * _STEP_WORDS):
        step.store(Pointer.at(start, torch.int64).load(_STEP_WORDS))
        pool, entry, most_threads, tensors = ((step + word).load_int() for word in range(_TASKS))
        (step + _SCRATCH).store_int(integer(2))
        for word in loop(_HEADER, _HEADER + tensors):
            (step + word).store_int(integer(3 + (step + word).load_int()))
        with when(most_threads.equals(0)):
            call(entry, 0, 1, memory + 8 * _TASKS)
        with when(most_threads > 0):
            (step + _THREADS).store_int(threads := minimum(integer(1), most_threads))
            state = call("PyEval_SaveThread")
            status = call(pool, 0, threads, 1, entry, memory + 8 * _TASKS)
            call("PyEval_RestoreThread", state)
            failures.value += status & 2**32 - 1
    return call("PyLong_FromLongLong", failures.value)


@functools.cache
def _player() -> Callable[..., int]:
    compiled = compile_entry("player", "", _emit_player)
    name = ctypes.create_string_buffer(b"play")
    definition = (ctypes.c_int64 * 4)(ctypes.addressof(name), compiled.address, _FAST_CALL, 0)
    signature = ctypes.PYFUNCTYPE(
        ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
    )
    new_function = signature(("PyCFunction_NewEx", ctypes.pythonapi))
    # Its `self` keeps all that it points to alive.
    return new_function(definition, (compiled, name, definition), None)
