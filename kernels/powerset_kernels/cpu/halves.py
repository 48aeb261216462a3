"""Conversions between float32 lanes and the bits of float16 or bfloat16, rounding to even."""

import torch
from llvmlite import ir

from powerset_kernels.cpu import target
from powerset_kernels.cpu.staging import builder
from powerset_kernels.cpu.vector import Vector, where

_HALF, _FLOAT, _SHORT, _WORD = ir.HalfType(), ir.FloatType(), ir.IntType(16), ir.IntType(32)
_REBIAS = 127 - 15  # between the exponents of float32 and float16


def widen(bits: Vector, dtype: torch.dtype) -> Vector:
    if dtype == torch.float16 and target.CONVERTS_FLOAT16:
        return _cast("fpext", _cast("bitcast", bits, _HALF), _FLOAT)
    word = _cast("zext", bits, _WORD)
    if dtype == torch.bfloat16:
        return _cast("bitcast", _bitwise("shl", word, 16), _FLOAT)
    magnitude = _cast("bitcast", _bitwise("shl", _bitwise("and_", word, 0x7FFF), 13), _FLOAT)
    magnitude = magnitude * magnitude.constant(2.0**_REBIAS)
    result = _cast("bitcast", magnitude, _WORD)
    special = magnitude.compare(">=", magnitude.constant(2.0**16))
    result = where(special, _bitwise("or_", result, 0x7F800000), result)
    return _cast("bitcast", result + _bitwise("shl", _bitwise("and_", word, 0x8000), 16), _FLOAT)


def narrow(values: Vector, dtype: torch.dtype) -> Vector:
    if dtype == torch.float16 and target.CONVERTS_FLOAT16:
        return _cast("bitcast", _cast("fptrunc", values, _HALF), _SHORT)
    word = _cast("bitcast", values, _WORD)
    rounded = _round_off(word, 16) if dtype == torch.bfloat16 else _float16_bits(word)
    nan = values.is_nan()
    return _cast("trunc", where(nan, word.constant(0x7FFF), rounded), _SHORT)


def _float16_bits(word: Vector) -> Vector:
    """Without F16C, LLVM would call a helper function that Numba does not link."""
    magnitude = _bitwise("and_", word, 0x7FFFFFFF)
    value = _cast("bitcast", magnitude, _FLOAT)
    normal = _round_off(magnitude - word.constant(_REBIAS << 23), 13)
    # The last place of 0.5 is float16's smallest step, so this addition does the rounding.
    subnormal = _cast("bitcast", value + value.constant(0.5), _WORD) - word.constant(0x3F000000)
    bits = where(value.compare("<", value.constant(2.0**-14)), subnormal, normal)
    bits = where(value.compare("<", value.constant(2.0**16)), bits, word.constant(0x7C00))
    return bits + _bitwise("and_", _bitwise("lshr", word, 16), 0x8000)


def _round_off(word: Vector, bits: int) -> Vector:
    odd = _bitwise("and_", _bitwise("lshr", word, bits), 1)
    return _bitwise("lshr", word + odd + word.constant((1 << bits - 1) - 1), bits)


def _cast(instruction: str, vector: Vector, element: ir.Type) -> Vector:
    return Vector(getattr(builder(), instruction)(vector.ir, ir.VectorType(element, vector.lanes)))


def _bitwise(instruction: str, vector: Vector, constant: int) -> Vector:
    return Vector(getattr(builder(), instruction)(vector.ir, vector.constant(constant).ir))
