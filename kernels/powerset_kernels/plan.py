"""Which elements each trip through memory handles. Plain data, shared by both backends."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

# A kernel reduces this many elements at a time. The others follow in float64.
BLOCK_BITS = 10


class TileLimits(NamedTuple):
    """Sizes of a backend's tiles, as base-2 logarithms of a number of values."""

    largest: int  # what fits on chip
    preferred: int  # a larger tile is used only where it saves a pass
    run: int  # the shortest contiguous run that memory delivers at full speed

    def in_values(self, itemsize: int) -> "TileLimits":
        """Converts limits that count bytes."""
        return TileLimits(*(bits - ceil_log2(itemsize) for bits in self))


class Pass(NamedTuple):
    """The elements `low_bit <= e < low_bit + bits`, with the data seen as `(-1, 2^bits, stride)`.

    A tile is all `2^bits` rows of `2^column_bits` adjacent columns. It is stored to the addresses
    that it was loaded from, so every pass can run in place.
    """

    low_bit: int
    bits: int
    stride: int
    column_bits: int

    @property
    def span(self) -> int:
        """The number of consecutive values that this pass and the earlier ones mix."""
        return self.stride << self.bits

    @property
    def contiguous(self) -> bool:
        return self.stride == 1 << self.column_bits

    @property
    def column_blocks(self) -> int:
        return ceil_div(self.stride, 1 << self.column_bits)


class Step(NamedTuple):
    """One launch: a pass over the values `start <= i < start + size`, multiplied by `scale`."""

    pass_: Pass
    start: int
    size: int
    scale: float


def ceil_div[Number: Any](a: Number, b: Any) -> Number:
    """Of an `int`, or of a kernel's run-time integer."""
    return (a + (b - 1)) // b


def ceil_log2(value: int) -> int:
    return (value - 1).bit_length()


def split_evenly(total: int, most: int) -> list[int]:
    """The fewest near-equal parts of at most `most`, larger first: `(7, 3)` gives 3, 2, 2."""
    return split_into(total, ceil_div(total, most))


def split_into(total: int, parts: int) -> list[int]:
    return [ceil_div(total - part, parts) for part in range(parts)]


def plan_passes(n: int, inner: int, limits: TileLimits) -> list[Pass]:
    """The fewest passes along the middle axis of `(-1, 2^n, inner)`."""
    sizes = range(min(limits.preferred, limits.largest), limits.largest + 1)
    return min((_passes(n, inner, tile_bits, limits.run) for tile_bits in sizes), key=len)


def _passes(n: int, inner: int, tile_bits: int, run_bits: int) -> list[Pass]:
    first = min(n, tile_bits - min(ceil_log2(inner), run_bits))
    later = split_evenly(n - first, tile_bits - run_bits)
    passes, low_bit = [], 0
    for bits in [first, *later]:
        stride = inner << low_bit
        passes.append(Pass(low_bit, bits, stride, min(ceil_log2(stride), tile_bits - bits)))
        low_bit += bits
    return passes


def plan_steps(passes: Sequence[Pass], size: int, chunk: int, scale: float) -> list[Step]:
    """Launches that finish all lower passes on about `chunk` values while those are in cache."""
    scales = _spread(scale, passes)

    def depth_first(level: int, start: int, stop: int) -> Iterator[Step]:
        span = passes[level].span
        length = max(chunk // span, 1) * span if level else stop - start
        for first in range(start, stop, length):
            last = min(first + length, stop)
            if level:
                yield from depth_first(level - 1, first, last)
            yield Step(passes[level], first, last - first, scales[level])

    return list(depth_first(len(passes) - 1, 0, size))


def _spread(scale: float, passes: Sequence[Pass]) -> list[float]:
    """Shares of a scale that keep values in range between passes.

    All but the first are powers of two, so the rounding is the same however the passes are cut.
    """
    fraction, exponent = math.frexp(scale)
    if abs(fraction) == 0.5:
        fraction, exponent = 2 * fraction, exponent - 1
    n = sum(pass_.bits for pass_ in passes)
    shares = [min(exponent, 0) * pass_.bits // n for pass_ in passes[:-1]]
    first, *later = *shares, exponent - sum(shares)
    return [math.ldexp(fraction, first), *(math.ldexp(1, share) for share in later)]
