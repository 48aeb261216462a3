"""Integers and control flow of a CPU kernel.

A kernel's Python body runs once, at compile time. Operations on `Int`, `loop` and `when` emit
code; plain Python loops and conditions unroll and specialise it.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from llvmlite import ir
from numba.core import cgutils

INT = ir.IntType(64)
current_builder: ContextVar[ir.IRBuilder] = ContextVar("current_builder")
builder = current_builder.get


def _operator(instruction: str, reflected: bool = False) -> Callable[["Int", "Index"], "Int"]:
    def emit(self: "Int", other: "Index") -> "Int":
        operands = (as_int(other), self) if reflected else (self, as_int(other))
        return Int(getattr(builder(), instruction)(*(operand.ir for operand in operands)))

    return emit


class Int:
    """A 64-bit integer that is known only at run time."""

    def __init__(self, value: ir.Value) -> None:
        self.ir = value

    __add__ = __radd__ = _operator("add")
    __sub__ = _operator("sub")
    __rsub__ = _operator("sub", reflected=True)
    __mul__ = __rmul__ = _operator("mul")
    __floordiv__ = _operator("udiv")
    __mod__ = _operator("urem")
    __and__ = __rand__ = _operator("and_")
    __xor__ = _operator("xor")
    __lshift__ = _operator("shl")
    __rlshift__ = _operator("shl", reflected=True)
    __rshift__ = _operator("lshr")

    def __lt__(self, other: "Index") -> "Flag":
        return Flag(builder().icmp_signed("<", self.ir, as_int(other).ir))

    def __gt__(self, other: "Index") -> "Flag":
        return as_int(other) < self

    def bit_count(self) -> "Int":
        return Int(call_intrinsic("ctpop.i64", INT, self.ir))

    def equals(self, other: "Index") -> "Flag":
        return Flag(builder().icmp_signed("==", self.ir, as_int(other).ir))


Index = Int | int


class Flag:
    """A run-time condition: one truth value, or one per lane."""

    def __init__(self, value: ir.Value) -> None:
        self.ir = value

    def __bool__(self) -> bool:
        raise TypeError("a run-time condition needs `when` or `where`, not `if`")


def as_int(value: Index) -> Int:
    return value if isinstance(value, Int) else Int(INT(value))


def minimum(a: Index, b: Index, signed: bool = True) -> Int:
    return Int(
        call_intrinsic("smin.i64" if signed else "umin.i64", INT, as_int(a).ir, as_int(b).ir)
    )


def maximum(a: Index, b: Index) -> Int:
    return Int(call_intrinsic("smax.i64", INT, as_int(a).ir, as_int(b).ir))


def insert_zero_bits(index: Index, low_bit: int, bits: int = 1) -> Any:
    """The `index`-th set without the `bits` elements from `low_bit` on."""
    return (index >> low_bit << low_bit + bits) + (index & (1 << low_bit) - 1)


def remove_bit(index: Index, bit: int) -> Any:
    """The index of a set among the subsets of the other elements."""
    return (index >> bit + 1 << bit) + (index & (1 << bit) - 1)


def loop(start: Index, stop: Index, step: Index = 1) -> Iterator[Int]:
    """A run-time `range`. Python runs the body once, to emit it."""
    bounds = (as_int(bound).ir for bound in (start, stop, step))
    with cgutils.for_range_slice(builder(), *bounds) as (index, _):
        yield Int(index)


@contextmanager
def when(condition: Flag) -> Iterator[None]:
    with builder().if_then(condition.ir):
        yield


def whole_or_partial(count: Int, width: int) -> Iterator[Int | None]:
    """Emits its body twice: with None where `count >= width`, and with `count` for an edge."""
    with builder().if_else((count < width).ir, likely=False) as (partial, whole):
        with partial:
            yield count
        with whole:
            yield None


def call_intrinsic(name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder().module, signature, f"llvm.{name}")
    return builder().call(function, arguments)


def call(function: Int | str, *arguments: Index) -> Int:
    """A C function of integers or pointers, by its address or its name."""
    signature = ir.FunctionType(INT, [INT] * len(arguments))
    if isinstance(function, str):
        callee = cgutils.get_or_insert_function(builder().module, signature, function)
    else:
        callee = builder().inttoptr(function.ir, signature.as_pointer())
    return Int(builder().call(callee, [as_int(argument).ir for argument in arguments]))


def stack_memory(words: int) -> Int:
    return Int(builder().ptrtoint(cgutils.alloca_once(builder(), INT, words), INT))
