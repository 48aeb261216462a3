"""One number for each element, or for each order."""

import math

import torch

from powerset_kernels.factors import compute_dtype
from triton_powerset._transforms import Signal, hadamard
from triton_powerset.games._game import Game
from triton_powerset.ops.cardinality import reduce_by_size
from triton_powerset.ops.sums import contrasts, ends


def shapley_values(v: Signal) -> Signal:
    """`(..., n)`: what each element adds, on average over all orders of joining.

    >>> tp.games.shapley_values(torch.tensor([0.0, 1.0, 2.0, 5.0]))
    tensor([2., 3.])
    """
    game = Game.of("shapley_values", v)
    n, (empty, full) = game.n, ends(game.v).double().split(1, -1)
    # The values are these contrasts plus one constant, which their known total gives.
    weights = [0.5 / (k * math.comb(n - 1, k)) if 0 < k < n else 0.0 for k in range(n + 1)]
    shares = contrasts(game.v, weights)[..., :n]
    rest = full - empty - shares.sum(-1, keepdim=True)
    return game.answer(shares + rest / max(n, 1))


def banzhaf_values(v: Signal) -> Signal:
    """`(..., n)`: what each element adds, on average over all sets of the others.

    >>> tp.games.banzhaf_values(torch.tensor([0.0, 0.0, 0.0, 1.0, 0.0, 1.0, 0.0, 1.0]))
    tensor([0.7500, 0.2500, 0.2500])
    """
    game = Game.of("banzhaf_values", v)
    return game.answer(contrasts(game.v, [2.0 ** (1 - game.n)] * (game.n + 1))[..., :-1])


def energy_by_order(v: Signal) -> Signal:
    """`(..., n + 1)`: entry k is the share of the variance that k-way effects explain.

    Entry 0 is zero, and so are all entries for a constant `v`.

    >>> tp.games.energy_by_order(torch.tensor([0.0, 0.0, 0.0, 1.0]))
    tensor([0.0000, 0.6667, 0.3333])
    """
    game = Game.of("energy_by_order", v)
    wide = compute_dtype(game.dtype)
    centered = game.centered(wide if game.v.is_floating_point() else torch.float64).to(wide)
    # The shares do not depend on the scale, and on this one the squares stay in range.
    largest = torch.linalg.vector_norm(centered.detach(), math.inf, -1, keepdim=True)
    unit = centered / largest.masked_fill(largest == 0, 1)
    spectrum = hadamard(unit - unit.mean(-1, keepdim=True), 2.0**-game.n)
    energies = torch.nn.functional.pad(reduce_by_size(spectrum.square(), "sum")[..., 1:], (1, 0))
    total = energies.sum(-1, keepdim=True)
    return game.answer(energies / total.masked_fill(total == 0, 1))
