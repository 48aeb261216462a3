"""Diminishing returns: an element adds no more to a set than to any of its subsets."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from triton_powerset import _checks
from triton_powerset._subsets import subset_elements
from triton_powerset._transforms import Signal, zeta
from triton_powerset.games._game import Game

# Four values take part in a comparison, and each was rounded at least once.
_ROUNDINGS = 4


class Violation(NamedTuple):
    """`element` adds `excess` more to `larger` than to its subset `smaller`."""

    smaller: tuple[int, ...]
    larger: tuple[int, ...]
    element: int
    excess: float


def is_submodular(v: Signal, tolerance: float | None = None) -> Signal:
    """Compares every element's gain at every set with its gain at every subset of that set.

    An excess up to `tolerance` passes. By default that is 0 for integers, and for floats the
    rounding of the stored values: `4 · eps · max |v|`.

    >>> tp.games.is_submodular(torch.tensor([[0, 2, 2, 3], [0, 2, 2, 5]]))
    tensor([ True, False])
    """
    game = Game.of("is_submodular", v)
    allowed = _allowed("is_submodular", game.v.detach(), tolerance)
    holds = torch.ones_like(allowed, dtype=torch.bool)
    for _, excess in _gains(game):
        holds &= excess.amax(-1) <= allowed
        if not holds.any():
            break
    return game.answer(holds)


def submodularity_violation(v: Any, tolerance: float | None = None) -> Violation | None:
    """For one signal: the worst violation by the first element that has one, or None.

    >>> tp.games.submodularity_violation(torch.tensor([0, 2, 2, 5]))
    Violation(smaller=(), larger=(1,), element=0, excess=1)
    """
    game = Game.of("submodularity_violation", v)
    _checks.shape("submodularity_violation", "v", game.v, (2**game.n,), "one signal")
    allowed = _allowed("submodularity_violation", game.v.detach(), tolerance)
    for element, (gains, excess) in enumerate(_gains(game)):
        if (worst := excess[larger := excess.argmax()]) > allowed:
            outside = torch.arange(len(gains), device=gains.device) & ~larger != 0
            smaller = gains.masked_fill(outside, gains[larger]).argmin()
            pair = (
                tuple(e + (e >= element) for e in subset_elements(s)) for s in (smaller, larger)
            )
            return Violation(next(pair), next(pair), element, worst.item())
    return None


def _allowed(call: str, v: Tensor, tolerance: float | None) -> Tensor:
    if not v.is_floating_point():
        largest, eps = v.new_zeros(v.shape[:-1], dtype=torch.float64), 0.0
    else:
        largest, eps = v.abs().amax(-1).double(), torch.finfo(v.dtype).eps
    if not largest.isfinite().all():
        raise ValueError(f"{call}: v holds NaN or infinity, so its gains cannot be compared")
    if tolerance is None:
        return _ROUNDINGS * eps * largest
    if not _checks.real(call, "tolerance", tolerance) >= 0:
        raise ValueError(f"{call}: tolerance is {tolerance}, but must be at least 0")
    return torch.full_like(largest, tolerance)


def _gains(game: Game) -> Iterator[tuple[Tensor, Tensor]]:
    """For each element: its gain at each set of the others, and that less the least at a subset."""
    v = game.v.detach().to(torch.float64 if game.v.is_floating_point() else torch.int64)
    for element in range(game.n):
        absent, present = v.unflatten(-1, (2 ** (game.n - 1 - element), 2, 2**element)).unbind(-2)
        gains = (present - absent).flatten(-2)
        least = zeta(gains, reduce="amin")
        yield gains, torch.sub(gains, least, out=least)
