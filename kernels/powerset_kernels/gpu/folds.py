"""The butterflies of a `Fold`, on the GPU."""

import triton
import triton.language as tl


@triton.jit
def fold(receiver: tl.tensor, giver: tl.tensor, RULE: tl.constexpr) -> tl.tensor:
    if RULE == "xor":
        return receiver ^ giver
    elif RULE == "amin":
        return tl.minimum(receiver, giver, propagate_nan=tl.PropagateNan.ALL)
    else:
        larger = tl.maximum(receiver, giver, propagate_nan=tl.PropagateNan.ALL)
        if RULE == "logsumexp":
            larger += tl.log(1 + _exp_of_gap(receiver, giver))
        return larger


@triton.jit
def carry(
    level: tl.tensor,
    value: tl.tensor,
    giver_level: tl.tensor,
    given: tl.tensor,
    RULE: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """The new values of the receiver and of the giver."""
    if RULE == "decay":
        return tl.fma(given, _exp_of_gap(level, giver_level), value), given
    else:
        tied = (level == giver_level) | ((level != level) & (giver_level != giver_level))
        if RULE == "move":
            return tl.where(tied, value + given, value), tl.where(tied, 0.0, given)
        else:
            return tl.where(tied, given, value), given


@triton.jit
def _exp_of_gap(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """It is 1 for equal infinities and for NaN."""
    gap = tl.abs(a - b)
    return tl.exp(tl.where(gap > 0, -gap, 0.0))
