"""What a transform does to one pair of sets, on the CPU.

A butterfly maps `(own, partner, bit, sides)` to the new value of `own`. `bit` counts from the
pass's lowest element, and `sides[lane]` is 1 where the set in that lane of `own` has the element.
"""

from collections.abc import Callable, Sequence

from powerset_kernels.cpu.exponential import exp_of_gap, log1p
from powerset_kernels.cpu.pointer import Pointer
from powerset_kernels.cpu.staging import Int
from powerset_kernels.cpu.vector import Vector, lane_flags, where
from powerset_kernels.factors import Factor, Fold

Butterfly = Callable[[Vector, Vector, int, Sequence[int]], Vector]


def signed(factor: Factor) -> Butterfly:
    """Adds and subtracts. A zero entry drops its value, so a NaN there does not spread."""

    def butterfly(own: Vector, partner: Vector, bit: int, sides: Sequence[int]) -> Vector:
        terms = [
            (own, [factor[side][side] for side in sides]),
            (partner, [factor[side][1 - side] for side in sides]),
        ]
        total = None
        # Negated terms come last, where their signs fuse with the addition.
        for vector, signs in sorted(terms, key=lambda term: -min(term[1])):
            if any(signs):
                kept = where(lane_flags(signs), vector, vector.constant(0))
                flips = vector.constant(sign or 1 for sign in signs)
                total = kept * flips if total is None else kept.multiply_add(flips, total)
        return total or own.constant(0)

    return butterfly


def weighted(entries: Sequence[Pointer], lanes: int, is_complex: bool) -> Butterfly:
    """`entries` are those of a `(bits, 2, 2)` table. Complex numbers lie in pairs of lanes."""
    parts = 1 + is_complex
    table = [entry.broadcast(lanes) for entry in entries]

    def butterfly(own: Vector, partner: Vector, bit: int, sides: Sequence[int]) -> Vector:
        def entry(crossed: int, part: int) -> Vector:
            absent, present = (4 * bit + 2 * side + (side ^ crossed) for side in (0, 1))
            return where(
                lane_flags(sides), table[present * parts + part], table[absent * parts + part]
            )

        total = own.multiply_add(entry(0, 0), partner * entry(1, 0))
        if not is_complex:
            return total
        imaginary = own.multiply_add(entry(0, 1), partner * entry(1, 1))
        return imaginary.flip(0).multiply_add(own.constant([-1, 1] * (lanes // 2)), total)

    return butterfly


def reducing(fold: Fold, is_signed: bool) -> Butterfly:
    def butterfly(own: Vector, partner: Vector, bit: int, sides: Sequence[int]) -> Vector:
        if fold.receiver not in sides:
            return own
        if fold.rule == "xor":
            reduced = own ^ partner
        else:
            reduced = own.extreme("<" if fold.rule == "amin" else ">", partner, is_signed)
        if fold.rule == "logsumexp":
            reduced += log1p(exp_of_gap(own, partner))
        return where(lane_flags(side == fold.receiver for side in sides), reduced, own)

    return butterfly


def carrying(fold: Fold) -> Butterfly:
    """Levels lie in the even lanes, and each one's value in the next."""

    def butterfly(own: Vector, partner: Vector, bit: int, sides: Sequence[int]) -> Vector:
        lanes, zero = range(own.lanes), own.constant(0)
        level, other = (vector.shuffle(lane & ~1 for lane in lanes) for vector in (own, partner))

        def if_tied(then: Vector) -> Vector:
            when_nan = where(other.is_nan(), then, own)
            return where(level.is_nan(), when_nan, where(level.compare("==", other), then, own))

        if fold.rule == "decay":
            received = partner.multiply_add(exp_of_gap(level, other), own)
        else:
            received = if_tied(own + partner if fold.rule == "move" else partner)
        left = if_tied(zero) if fold.rule == "move" else own
        value = where(lane_flags(side == fold.receiver for side in sides), received, left)
        return where(lane_flags(lane & 1 for lane in lanes), value, own)

    return butterfly


def only_for(elements: Int, inner: Butterfly) -> Butterfly:
    """Leaves the elements outside a bit mask alone."""

    def butterfly(own: Vector, partner: Vector, bit: int, sides: Sequence[int]) -> Vector:
        return where((elements >> bit & 1) > 0, inner(own, partner, bit, sides), own)

    return butterfly


def across_lanes(butterfly: Butterfly, vector: Vector, bits: range) -> Vector:
    """Transforms `bits` of the lane index, as the elements 0, 1, …"""
    for element, bit in enumerate(bits):
        sides = [lane >> bit & 1 for lane in range(vector.lanes)]
        vector = butterfly(vector, vector.flip(bit), element, sides)
    return vector


def across_registers(butterfly: Butterfly, vectors: list[Vector], first: int = 0) -> list[Vector]:
    """Transforms every bit of the list index, as the elements from `first` on."""
    for bit in range(len(vectors).bit_length() - 1):
        vectors = [
            butterfly(own, vectors[row ^ 1 << bit], first + bit, [row >> bit & 1] * own.lanes)
            for row, own in enumerate(vectors)
        ]
    return vectors
