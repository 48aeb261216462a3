"""Poolings and permutations. Elements trade places between the rank and the local index."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from typing import Any, NamedTuple

from torch import Tensor
from torch.distributed.tensor import DTensor

from triton_powerset.distributed._exchange import Exchange, InPieces, piece_bits
from triton_powerset.distributed._shards import Shards, guarded
from triton_powerset.ops import pooling


class _Layout(NamedTuple):
    """The element at each bit of the local index, and at each bit of the rank."""

    local: list[int]
    top: list[int]

    def without(self, elements: Sequence[int]) -> "_Layout":
        return self._replace(local=[e for e in self.local if e not in elements])


def merge_pool(x: DTensor, elements: tuple[int, ...], _: bool) -> DTensor:
    return _pool(x, elements, elements[1:], lambda x, bits: pooling.merge_pool(x, bits, False))


def pair_pool(x: DTensor, element: int, *options: Any) -> DTensor:
    return _pool(x, [element], [element], lambda x, bits: pooling.pair_pool(x, *bits, *options))


def max_pool(x: DTensor, element: int) -> DTensor:
    return guarded(_pool(x, [element], [element], lambda x, bits: pooling.max_pool(x, *bits)), x)


def permute(x: DTensor, order: tuple[int, ...]) -> DTensor:
    return _pool(x, [], [], lambda x, bits: x, list(order))


def _pool(
    x: DTensor,
    needed: Sequence[int],
    removed: Sequence[int],
    pool: Callable[[Tensor, tuple[int, ...]], Tensor],
    order: list[int] | None = None,
) -> DTensor:
    """Makes the `needed` elements local, pools, and puts the remaining ones in `order`."""
    shards, local = Shards(x), x.to_local()
    if len(needed) > shards.low:
        raise ValueError(
            f"pooling {len(needed)} of {shards.n} elements needs them on one rank, but each of "
            f"{shards.ranks} ranks has only {shards.low}. Use fewer ranks"
        )
    every, low = list(range(shards.n)), shards.low
    others = [e for e in every if e not in needed]
    top = others[len(others) - (shards.n - low) :]
    order = [e for e in every if e not in removed] if order is None else order
    first = _Layout(every[:low], every[low:])
    middle = _Layout([e for e in every if e not in top], top)
    last = _Layout(order[: low - len(removed)], order[low - len(removed) :])

    def run(piece: Tensor, fixed: Sequence[int] = ()) -> Tensor:
        start, during, end = (layout.without(fixed) for layout in (first, middle, last))
        piece = piece.reshape(*local.shape[:-1], 2 ** len(start.local))
        piece = pool(_moved(piece, shards, start, during), tuple(map(during.local.index, needed)))
        return _moved(piece, shards, during.without(removed), end)

    if first.top == middle.top == last.top:
        return shards.result(run(local if needed or first != last else local.clone()))
    # A piece is what remains when some elements that never leave the rank are fixed.
    bystanders = [e for e in others if all(e in layout.local for layout in (first, middle, last))]
    fixed = bystanders[::-1][: piece_bits(local.numel())]
    cutters = tuple(
        partial(_slices, bits=[side.local.index(e) for e in fixed]) for side in (first, last)
    )
    out = local.new_empty(*local.shape[:-1], 2 ** len(last.local))
    return shards.result(InPieces.apply(out, False, cutters, partial(run, fixed=fixed), local))


def _slices(x: Tensor, bits: list[int]) -> list[Tensor]:
    """A view for each choice of these bits of the last index."""
    falling = sorted(bits, reverse=True)
    for bit in falling:
        x = x.unflatten(-1, (x.shape[-1] >> bit + 1, 2, 1 << bit))
    axes = [-2 * (len(bits) - falling.index(bit)) for bit in bits]
    x = x.movedim(axes, list(range(len(bits))))
    return [x[choice] for choice in product((0, 1), repeat=len(bits))]


def _moved(x: Tensor, shards: Shards, old: _Layout, new: _Layout) -> Tensor:
    if old.top == new.top:
        return _reordered(x, old.local, new.local)
    staying = [e for e in old.local if e in new.local]
    leaving, arriving = ([e for e in a.top if e in b.local] for a, b in ((new, old), (old, new)))

    def peers(own: list[int], free: list[int], theirs: list[int]) -> list[int]:
        """The ranks that agree with this one wherever both name an element, in rising order."""
        known = {e: shards.rank >> bit & 1 for bit, e in enumerate(own)}
        choices = (
            known | {e: j >> b & 1 for b, e in enumerate(free)} for j in range(2 ** len(free))
        )
        return [sum(choice[e] << bit for bit, e in enumerate(theirs)) for choice in choices]

    x = _reordered(x, old.local, staying + leaving)
    x = x.unflatten(-1, (2 ** len(leaving), 2 ** len(staying))).movedim(-2, 0)
    ends = peers(old.top, leaving, new.top), peers(new.top, arriving, old.top)
    x = Exchange.apply(x, shards.group, *ends).movedim(0, -2).flatten(-2)
    return _reordered(x, staying + arriving, new.local)


def _reordered(x: Tensor, old: list[int], new: list[int]) -> Tensor:
    return x if old == new else pooling.permute(x, tuple(map(old.index, new)))
