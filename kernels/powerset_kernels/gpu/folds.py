"""The butterflies of a `Fold`, on the GPU."""

import numpy as np
import triton
import triton.language as tl

# log(1 + x) / x on [0, 1], to single precision. `tl.log` takes three times the instructions.
_FIT = np.polynomial.Chebyshev.interpolate(lambda x: np.log1p(x) / x, 8, [0, 1])
_LOG_COEFFICIENTS = tl.constexpr(tuple(_FIT.convert(kind=np.polynomial.Polynomial).coef.tolist()))


@triton.jit
def fold(receiver: tl.tensor, giver: tl.tensor, RULE: tl.constexpr) -> tl.tensor:
    if RULE == "xor":
        return receiver ^ giver
    elif RULE == "amin":
        return tl.minimum(receiver, giver, propagate_nan=tl.PropagateNan.ALL)
    else:
        larger = tl.maximum(receiver, giver, propagate_nan=tl.PropagateNan.ALL)
        if RULE == "logsumexp":
            larger += _log1p(_exp_of_gap(receiver, giver))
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


@triton.jit
def _log1p(x: tl.tensor) -> tl.tensor:
    """For `0 ≤ x ≤ 1`."""
    if x.dtype == tl.float64:
        return tl.log(1 + x)
    else:
        total = tl.full(x.shape, _LOG_COEFFICIENTS[8], x.dtype)
        for k in tl.static_range(7, -1, -1):
            total = tl.fma(total, x, tl.full(x.shape, _LOG_COEFFICIENTS[k], x.dtype))
        return total * x
