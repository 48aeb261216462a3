"""Loads and stores of a CPU kernel."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import torch
from llvmlite import ir

from powerset_kernels.cpu import halves, target
from powerset_kernels.cpu.staging import Index, Int, as_int, builder, call_intrinsic
from powerset_kernels.cpu.vector import (
    Vector,
    first_lanes,
    lane_flags,
    scalar_type,
    type_suffix,
    where,
)
from powerset_kernels.numerics import compute_dtype

_I32 = ir.IntType(32)


@dataclass(frozen=True)
class Pointer:
    """The address of a value stored as `dtype`. Vectors come and go in its compute type.

    Where a method takes `count`, only that many lanes touch memory, and the others load as zero.
    """

    ir: ir.Value
    dtype: torch.dtype

    @classmethod
    def at(cls, address: Int, dtype: torch.dtype) -> "Pointer":
        return cls(builder().inttoptr(address.ir, scalar_type(dtype).as_pointer()), dtype)

    def __add__(self, offset: Index) -> "Pointer":
        return Pointer(builder().gep(self.ir, [as_int(offset).ir]), self.dtype)

    def load(self, lanes: int, count: Index | None = None) -> Vector:
        zeros = Vector.zeros(self.dtype, lanes).ir
        address = builder().bitcast(self.ir, zeros.type.as_pointer())
        if count is None:
            stored = Vector(builder().load(address, align=1))
        else:
            name, mask = f"masked.load.{type_suffix(zeros.type)}.p0", first_lanes(count, lanes)
            stored = Vector(call_intrinsic(name, zeros.type, address, _I32(1), mask.ir, zeros))
        return self._widened(stored)

    def load_each(self, offsets: Sequence[Index]) -> Vector:
        """The values at any offsets, one load each."""
        stored = Vector.zeros(self.dtype, len(offsets)).ir
        for lane, offset in enumerate(offsets):
            value = builder().load((self + offset).ir, align=1)
            stored = builder().insert_element(stored, value, _I32(lane))
        return self._widened(Vector(stored))

    def load_int(self) -> Int:
        return Int(builder().load(self.ir))

    def store_int(self, value: Int) -> None:
        builder().store(value.ir, self.ir)

    def broadcast(self, lanes: int) -> Vector:
        return self.load(1).shuffle([0] * lanes)

    def gather(self, offsets: Sequence[int]) -> Vector:
        """The values at fixed offsets, by whole loads and shuffles."""
        lanes = len(offsets)
        width = 1 << max(offset % lanes for offset in offsets).bit_length()
        result = None
        for block in sorted({offset // lanes for offset in offsets}):
            picked = (self + block * lanes).load(width).shuffle(o % width for o in offsets)
            inside = lane_flags(offset // lanes == block for offset in offsets)
            result = where(inside, picked, result or picked)
        return cast(Vector, result)

    def store(self, vector: Vector, count: Index | None = None) -> None:
        stored = (halves.narrow(vector, self.dtype) if self._is_half else vector).ir
        address = builder().bitcast(self.ir, stored.type.as_pointer())
        if count is None:
            builder().store(stored, address, align=1)
        else:
            name = f"masked.store.{type_suffix(stored.type)}.p0"
            mask = first_lanes(count, vector.lanes)
            call_intrinsic(name, ir.VoidType(), stored, address, _I32(1), mask.ir)

    def copy_value(self, source: "Pointer") -> None:
        builder().store(builder().load(source.ir, align=1), self.ir, align=1)

    def accumulate(self, vector: Vector) -> None:
        self.store(self.load(vector.lanes) + vector)

    def prefetch(self, count: int = 1) -> None:
        """Starts to bring `count` values into the level-2 cache. Any address is safe."""
        for offset in range(0, count, target.CACHE_LINE_BYTES // self.dtype.itemsize):
            address = builder().bitcast((self + offset).ir, ir.IntType(8).as_pointer())
            call_intrinsic("prefetch.p0", ir.VoidType(), address, _I32(0), _I32(2), _I32(1))

    def _widened(self, stored: Vector) -> Vector:
        return halves.widen(stored, self.dtype) if self._is_half else stored

    @property
    def _is_half(self) -> bool:
        return compute_dtype(self.dtype) != self.dtype
