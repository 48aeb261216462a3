"""One number for each element, or for each order."""

from typing import Any

import torch

from powerset_kernels.taps import set_count
from triton_powerset._scaling import within_one
from triton_powerset._shifts import HADAMARD
from triton_powerset._transforms import Signal
from triton_powerset.games._game import Game
from triton_powerset.ops.cardinality import reduce_by_size
from triton_powerset.ops.memory import reusable
from triton_powerset.ops.replay import replayable
from triton_powerset.ops.sums import element_sums
from triton_powerset.ops.transform import transform


@replayable
def shapley_values(v: Signal) -> Signal:
    """`(..., n)`: what each element adds, on average over all orders of joining.

    >>> tp.games.shapley_values(torch.tensor([0.0, 1.0, 2.0, 5.0]))
    tensor([2., 3.])
    """
    game = Game.of("shapley_values", v)
    n = game.n
    # A set of size k follows the joining of each of its elements, and precedes that of the others.
    after = [1 / (k * set_count(n, k)) if k else 0.0 for k in range(n + 1)]
    return _mean_gains(game, after, after[::-1])


@replayable
def banzhaf_values(v: Signal) -> Signal:
    """`(..., n)`: what each element adds, on average over all sets of the others.

    >>> tp.games.banzhaf_values(torch.tensor([0.0, 0.0, 0.0, 1.0, 0.0, 1.0, 0.0, 1.0]))
    tensor([0.7500, 0.2500, 0.2500])
    """
    game = Game.of("banzhaf_values", v)
    weights = [2.0 ** (1 - game.n)] * (game.n + 1)
    return _mean_gains(game, weights, weights)


def _mean_gains(game: Game, present: list[float], absent: list[float]) -> Any:
    """The sets with each element, less those without it. Both have a weight for each size."""
    weights = [a + b for a, b in zip(present, absent, strict=True)] + [-b for b in absent]
    return game.answer(element_sums(game.v, tuple(weights), game.n, True, game.dtype))


def energy_by_order(v: Signal) -> Signal:
    """`(..., n + 1)`: entry k is the share of the variance that k-way effects explain.

    Entry 0 is zero, and so are all entries for a constant `v`.

    >>> tp.games.energy_by_order(torch.tensor([0.0, 0.0, 0.0, 1.0]))
    tensor([0.0000, 0.6667, 0.3333])
    """
    game = Game.of("energy_by_order", v)
    # Any narrower type leaves room for a large constant, and for squares.
    x = within_one(game.centered(), (-1,)) if game.v.dtype == torch.float64 else game.v
    spectrum = transform(x, HADAMARD, x.ndim - 1, None, 1.0, torch.float64)
    squares = torch.mul(spectrum, spectrum, out=reusable(spectrum))
    energies = reduce_by_size(squares, "sum")[..., 1:]
    total = energies.sum(-1, keepdim=True)
    shares = energies / total.masked_fill(total == 0, 1)
    return game.answer(torch.nn.functional.pad(shares.to(dtype=game.dtype), (1, 0)))
