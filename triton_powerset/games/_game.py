"""A checked set function, and the form in which its answers go back."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from triton_powerset import _arrays, _checks
from triton_powerset._shifts import HADAMARD
from triton_powerset._transforms import hadamard
from triton_powerset.ops.memory import reusable
from triton_powerset.ops.sharding import with_rule
from triton_powerset.ops.transform import transform


class Game(NamedTuple):
    v: Tensor
    n: int
    is_array: bool

    @classmethod
    def of(cls, call: str, v: Any) -> "Game":
        is_array = not isinstance(v, Tensor)
        signal = _arrays.table(call, "v", v)
        n = _checks.ground_set(call, signal, name="v")
        if not signal.is_floating_point() and signal.itemsize == 8:
            # float64 cannot hold these, and no answer depends on a constant.
            signal = signal.long()
            signal = signal - at_empty_set(signal)
        return cls(signal, n, is_array)

    @property
    def dtype(self) -> torch.dtype:
        if self.v.is_floating_point():
            return self.v.dtype
        return torch.float64 if self.is_array else torch.get_default_dtype()

    def centered(self) -> Tensor:
        """`v - v[∅]` in float64, so that a large constant costs no precision."""
        # A transform of no element widens a signal, and maps fresh memory faster than torch does.
        wide = transform(self.v, HADAMARD, self.v.ndim - 1, 0, 1.0, torch.float64)
        return wide.sub_(self.v[..., :1].double())

    def spectrum(self) -> Tensor:
        """`hadamard(v) / 2^n` in float64. Its entry for ∅ may lack a constant."""
        if self.v.dtype == torch.float64:
            return hadamard(x := self.centered(), 2.0**-self.n, out=reusable(x))
        # Any narrower type leaves room for a large constant.
        return transform(self.v, HADAMARD, self.v.ndim - 1, None, 2.0**-self.n, torch.float64)

    def answer(self, result: Tensor) -> Any:
        result = result.to(dtype=self.dtype) if result.is_floating_point() else result
        return result.numpy() if self.is_array else result


@with_rule
def at_empty_set(v: Tensor) -> Tensor:
    return v[..., :1]
