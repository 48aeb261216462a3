"""How a permutation of the elements splits into tiles that are read and written in long runs."""

from typing import NamedTuple


class PermutationPlan(NamedTuple):
    """A tile is read as rows of `2^run_bits` adjacent values, rearranged, and written likewise.

    Each list holds, for every bit of some index, the bit of the offset that it becomes.
    """

    run_bits: int
    source_rows: list[int]
    result_rows: list[int]
    within_tile: list[int]  # from a place in the tile as written to its place as read
    source_tiles: list[int]
    result_tiles: list[int]


def plan_permutation(order: tuple[int, ...], run_bits: int) -> PermutationPlan:
    """New element i is old element `order[i]`. A tile has up to `2 · run_bits` elements."""
    n = len(order)
    by_need = sorted(range(n), key=lambda new: min(new, order[new]) >= run_bits)
    inside, outside = sorted(by_need[: 2 * run_bits]), by_need[2 * run_bits :]
    sources = sorted(order[new] for new in inside)
    return PermutationPlan(
        min(run_bits, n),
        sources[run_bits:],
        inside[run_bits:],
        [sources.index(order[new]) for new in inside],
        [order[new] for new in outside],
        outside,
    )
