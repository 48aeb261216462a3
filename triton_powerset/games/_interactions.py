"""Interaction indices."""

import functools
import operator
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any, get_args

from powerset_kernels.taps import tap_count
from triton_powerset import _checks
from triton_powerset.games._game import Game
from triton_powerset.games._indices import IndexName
from triton_powerset.games._scores import Subset, all_scores, spectrum_to_scores, subsets
from triton_powerset.ops.modes import are_plain

# Up to this size, one product with a matrix is faster than the transforms.
_MOST_MATRIX_ENTRIES = 1 << 20


class Interactions(Mapping[Subset, Any]):
    """Maps each set of 1 to `order` elements to its score, by size and then as `combinations` does.

    `scores` has them all along its last axis. A key may be any collection of elements, or one.
    """

    def __init__(self, scores: Any, n: int, order: int, index: str) -> None:
        self.scores, self.n, self.order, self.index = scores, n, order, index

    def __iter__(self) -> Iterator[Subset]:
        return subsets(range(self.n), self.order)

    def __len__(self) -> int:
        return self.scores.shape[-1]

    def __getitem__(self, subset: Iterable[int] | int) -> Any:
        elements = subset.tolist() if hasattr(subset, "tolist") else subset
        listed = elements if isinstance(elements, Iterable) else [elements]
        key = tuple(sorted(operator.index(e) if isinstance(e, int) else e for e in listed))
        if key not in self._places:
            raise KeyError(f"{subset!r} is not a set of 1 to {self.order} of {self.n} elements")
        return self.scores[..., self._places[key]][()]

    def top(self, count: int = 10) -> dict[Subset, Any]:
        """The largest scores as Python numbers. A batch is ranked by its mean magnitude."""
        _checks.integer("top", "count", count, least=0)
        strengths = abs(self.scores.reshape(-1, len(self))).mean(0).tolist()
        ranked = sorted(self, key=lambda subset: -strengths[self._places[subset]])
        return {subset: self[subset].tolist() for subset in ranked[:count]}

    def __repr__(self) -> str:
        shown = [
            f"{subset}: {self[subset].tolist():.4g}"
            for subset in islice(self, 8 * (self.scores.ndim == 1))
        ]
        rest = [f"… scores of shape {tuple(self.scores.shape)}"] * (len(shown) < len(self))
        return f"Interactions({self.index}, order={self.order}, {', '.join(shown + rest)})"

    @functools.cached_property
    def _places(self) -> dict[Subset, int]:
        return {subset: place for place, subset in enumerate(self)}


def interactions(v: Any, order: int = 2, index: IndexName = "k-SII") -> Interactions:
    """The score of every non-empty set of at most `order` elements.

    >>> scores = tp.games.interactions(torch.tensor([0.0, 1.0, 2.0, 7.0]), 2, "SII")
    >>> scores
    Interactions(SII, order=2, (0,): 3, (1,): 4, (0, 1): 4)
    >>> scores[1, 0]
    tensor(4.)
    """
    game = Game.of("interactions", v)
    _checks.choice("interactions", "index", index, get_args(IndexName))
    order = operator.index(_checks.integer("interactions", "order", order))  # never symbolic
    if not 1 <= order <= game.n:
        raise ValueError(f"interactions: order is {order}, but must be from 1 to n={game.n}")
    if (tap_count(game.n, order) << game.n) <= _MOST_MATRIX_ENTRIES and are_plain(game.v.detach()):
        # By way of the spectrum, so that an element without any effect gets exact zeros.
        scores = game.spectrum() @ spectrum_to_scores(index, game.n, order, game.v.device)
    else:
        scores = all_scores(game.centered(), index, game.n, order)
    return Interactions(game.answer(scores), game.n, order, index)
