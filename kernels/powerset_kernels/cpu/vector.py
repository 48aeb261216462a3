"""SIMD values of a CPU kernel."""

from collections.abc import Callable, Iterable, Sequence

import torch
from llvmlite import ir
from numba.core import cgutils

from powerset_kernels.cpu.staging import INT, Flag, Index, Int, as_int, builder, call_intrinsic


def scalar_type(dtype: torch.dtype) -> ir.Type:
    """LLVM's type for `dtype`. The 16-bit floats are plain bits until they are widened."""
    floats = {torch.float32: ir.FloatType(), torch.float64: ir.DoubleType()}
    return floats.get(dtype, ir.IntType(8 * dtype.itemsize))


def type_suffix(vector_type: ir.VectorType) -> str:
    return f"v{vector_type.count}{vector_type.element.intrinsic_name}"


def _literal(element: ir.Type, values: Iterable[float]) -> ir.Constant:
    constants = [element(value) for value in values]
    return ir.VectorType(element, len(constants))(constants)


def _operator(instruction: str) -> Callable[["Vector", "Vector"], "Vector"]:
    def emit(self: "Vector", other: "Vector") -> "Vector":
        name = instruction if self.is_integer else f"f{instruction}"
        return Vector(getattr(builder(), name)(self.ir, other.ir))

    return emit


class Vector:
    """The lanes of one register."""

    def __init__(self, value: ir.Value) -> None:
        self.ir = value
        self.lanes: int = value.type.count
        self.is_integer = isinstance(value.type.element, ir.IntType)

    @classmethod
    def broadcast(cls, scalar: ir.Value, lanes: int) -> "Vector":
        single = builder().insert_element(ir.VectorType(scalar.type, 1)(None), scalar, INT(0))
        return cls(single).shuffle([0] * lanes)

    @classmethod
    def zeros(cls, dtype: torch.dtype, lanes: int) -> "Vector":
        return cls(_literal(scalar_type(dtype), [0] * lanes))

    def constant(self, values: float | Iterable[float]) -> "Vector":
        """A vector of this type with one value, or one value per lane."""
        per_lane = values if isinstance(values, Iterable) else [values] * self.lanes
        return Vector(_literal(self.ir.type.element, per_lane))

    __add__ = _operator("add")
    __sub__ = _operator("sub")
    __mul__ = _operator("mul")
    __truediv__ = _operator("div")
    __xor__ = _operator("xor")

    def multiply_add(self, factor: "Vector", addend: "Vector") -> "Vector":
        if self.is_integer:
            return self * factor + addend
        name = f"fmuladd.{type_suffix(self.ir.type)}"
        return Vector(call_intrinsic(name, self.ir.type, self.ir, factor.ir, addend.ir))

    def compare(self, relation: str, other: "Vector", signed: bool = True) -> Flag:
        """True in the lanes where `relation` holds. A NaN fails all but `!=`."""
        if self.is_integer:
            emit = builder().icmp_signed if signed else builder().icmp_unsigned
        else:
            emit = builder().fcmp_unordered if relation == "!=" else builder().fcmp_ordered
        return Flag(emit(relation, self.ir, other.ir))

    def maximum(self, other: "Vector") -> "Vector":
        return self.extreme(">", other)

    def extreme(self, relation: str, other: "Vector", signed: bool = True) -> "Vector":
        """The larger value for ">" and the smaller for "<", or NaN if either is."""
        return where(self.is_nan(), self, where(self.compare(relation, other, signed), self, other))

    def is_nan(self) -> Flag:
        return self.compare("!=", self)

    def shuffle(self, picks: Iterable[int], other: "Vector | None" = None) -> "Vector":
        """The lanes that `picks` names. Those of `other` are numbered after this vector's."""
        second = (other or self).ir
        return Vector(builder().shuffle_vector(self.ir, second, _literal(ir.IntType(32), picks)))

    def flip(self, bit: int) -> "Vector":
        """Each lane's partner across `bit` of the lane index."""
        if (type_suffix(self.ir.type), bit) not in (("v8f32", 2), ("v4f64", 1)):
            return self.shuffle(lane ^ 1 << bit for lane in range(self.lanes))
        # LLVM swaps the halves of one AVX register in a way that is slow on AMD Zen. Of two, it
        # does not, and the fence keeps it from seeing that they are the same.
        twin = call_intrinsic(
            f"arithmetic.fence.{type_suffix(self.ir.type)}", self.ir.type, self.ir
        )
        return self.shuffle((lane + (1 << bit) for lane in range(self.lanes)), Vector(twin))

    def to(self, dtype: torch.dtype, signed: bool = True) -> "Vector":
        """Converts to float32 or float64."""
        target = ir.VectorType(scalar_type(dtype), self.lanes)
        if self.is_integer:
            convert = builder().sitofp if signed else builder().uitofp
        else:
            convert = builder().fpext if dtype == torch.float64 else builder().fptrunc
        return Vector(convert(self.ir, target))


def where(condition: Flag, then: Vector, otherwise: Vector) -> Vector:
    return Vector(builder().select(condition.ir, then.ir, otherwise.ir))


def lane_flags(values: Iterable[object]) -> Flag:
    return Flag(_literal(ir.IntType(1), (bool(value) for value in values)))


def first_lanes(count: Index, lanes: int) -> Flag:
    limit = Vector.broadcast(as_int(count).ir, lanes)
    return limit.compare(">", limit.constant(range(lanes)))


def exchange(a: Vector, b: Vector, bit: int) -> tuple[Vector, Vector]:
    """Sorts two vectors' lanes into those without and with `bit`. It is its own inverse."""
    step, lanes = 1 << bit, range(a.lanes)
    absent = a.shuffle((a.lanes + lane - step if lane & step else lane for lane in lanes), b)
    present = a.shuffle((a.lanes + lane if lane & step else lane + step for lane in lanes), b)
    return absent, present


def sum_lanes(vectors: Sequence[Vector]) -> Vector:
    """Lane k holds the sum of all lanes of `vectors[k]`. Their number is a power of two."""
    count, lanes = len(vectors), vectors[0].lanes
    if count > lanes:
        halves = sum_lanes(vectors[: count // 2]), sum_lanes(vectors[count // 2 :])
        return halves[0].shuffle(range(count), halves[1])
    for bit in range(lanes.bit_length() - 1):
        if len(vectors) == 1:
            vectors = [vectors[0] + vectors[0].flip(bit)]
        else:
            pairs = (exchange(a, b, bit) for a, b in zip(vectors[::2], vectors[1::2], strict=True))
            vectors = [absent + present for absent, present in pairs]
    return vectors[0].shuffle(range(count))


class Accumulator[Value: (Vector, Int)]:
    """A value that a run-time loop updates."""

    def __init__(self, initial: Value) -> None:
        self._kind: type[Value] = type(initial)
        self._slot = cgutils.alloca_once(builder(), initial.ir.type)
        self.value = initial

    @property
    def value(self) -> Value:
        return self._kind(builder().load(self._slot))

    @value.setter
    def value(self, value: Value) -> None:
        builder().store(value.ir, self._slot)

    def add_product(self: "Accumulator[Vector]", a: Vector, b: Vector) -> None:
        self.value = a.multiply_add(b, self.value)


class Products:
    """A register block of a matrix product."""

    def __init__(self, rows: int, columns: int, zeros: Vector) -> None:
        self._cells = [[Accumulator(zeros) for _ in range(columns)] for _ in range(rows)]

    def add(self, left: Sequence[Vector], right: Iterable[Vector]) -> None:
        """Adds an outer product. A lazy `right` needs one register, however long it is."""
        for column, b in enumerate(right):
            for cells, a in zip(self._cells, left, strict=True):
                cells[column].add_product(a, b)

    def totals(self) -> list[list[Vector]]:
        return [[cell.value for cell in cells] for cells in self._cells]
