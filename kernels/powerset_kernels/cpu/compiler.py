"""Turns a staged kernel body into machine code, through Numba and its disk cache."""

import hashlib
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from llvmlite import ir
from numba.extending import intrinsic

from powerset_kernels.cpu import target
from powerset_kernels.cpu.staging import Int, as_int, current_builder

_SIGNATURE = numba.int64(numba.int64, numba.int64, numba.int64)
# Numba notices edits only to the file that defines a function, so names carry a hash of the rest.
_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py")))
_SOURCE_HASH = hashlib.sha256(_SOURCES).hexdigest()

_body: Any = None  # each copy of `_entry` has its own


def _entry(begin: int, end: int, arguments: int) -> int:
    return _body(begin, end, arguments)


def compile_entry(name: str, variant: str, emit: Callable[[Int, Int, Int], Int | None]) -> Any:
    """The `numba.cfunc` of three integers whose code `emit` writes."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> Any:
        token = current_builder.set(builder)
        try:
            return (emit(*map(Int, values)) or as_int(0)).ir
        finally:
            current_builder.reset(token)

    body = intrinsic(lambda context, begin, end, arguments: (_SIGNATURE, generate))
    # A global and not a closure variable, which would enter the cache key and never match again.
    entry = types.FunctionType(_entry.__code__, {"__name__": __name__, "_body": body})
    key = (variant, target.VECTOR_BYTES, target.REGISTERS, target.CONVERTS_FLOAT16, _SOURCE_HASH)
    entry.__qualname__ = f"{name}_{hashlib.sha256(repr(key).encode()).hexdigest()[:24]}"
    try:
        return numba.cfunc(_SIGNATURE, cache=True)(entry)
    except (RuntimeError, OSError):  # no writable cache folder, or a full one
        return numba.cfunc(_SIGNATURE)(entry)
