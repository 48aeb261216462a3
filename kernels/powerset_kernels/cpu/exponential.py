"""Exponentials and logarithms on whole vectors. LLVM's own call the C library for each lane."""

import math
from collections.abc import Sequence

from llvmlite import ir

from powerset_kernels.cpu.staging import builder
from powerset_kernels.cpu.vector import Vector, where

# The first part has so few bits that its product with an exponent is exact.
_LOG_2_PARTS = 0.693145751953125, 1.4286068203094173e-06


def exp_of_gap(a: Vector, b: Vector) -> Vector:
    """`exp(-|a - b|)`. It is 1 for equal infinities and for NaN."""
    x = where(a.compare(">", b), b - a, a - b)
    return exp(where(x.compare("<", x.constant(0)), x, x.constant(0)))


def exp(x: Vector) -> Vector:
    """For `x ≤ 0`. It is 0 where it would underflow."""
    width, fraction_bits, bias, terms = (64, 52, 1023, 14) if _is_double(x) else (32, 23, 127, 8)
    # Adding this rounds to an integer, and leaves it, with the bias, in the lowest bits.
    rounder = x.constant(1.5 * 2**fraction_bits + bias)
    rounded = x.multiply_add(x.constant(1 / math.log(2)), rounder)
    rest = x
    for part in _LOG_2_PARTS:
        rest = (rounded - rounder).multiply_add(x.constant(-part), rest)
    bits = Vector(builder().bitcast(rounded.ir, ir.VectorType(ir.IntType(width), x.lanes)))
    power = builder().bitcast(builder().shl(bits.ir, bits.constant(fraction_bits).ir), x.ir.type)
    result = polynomial([1 / math.factorial(k) for k in range(terms)], rest) * Vector(power)
    return where(x.compare("<", x.constant((2 - bias) * math.log(2))), x.constant(0), result)


def log1p(x: Vector) -> Vector:
    """For `0 ≤ x ≤ 1`, as the series of `2 · atanh(x / (2 + x))`."""
    ratio, terms = x / (x + x.constant(2)), 16 if _is_double(x) else 7
    return ratio * polynomial([2 / (2 * k + 1) for k in range(terms)], ratio * ratio)


def polynomial(coefficients: Sequence[float], x: Vector) -> Vector:
    total = x.constant(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = total.multiply_add(x, x.constant(coefficient)) if coefficient else total * x
    return total


def _is_double(vector: Vector) -> bool:
    return isinstance(vector.ir.type.element, ir.DoubleType)
