"""A checked set function, and the form in which its answers go back."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from triton_powerset import _arrays, _checks


class Game(NamedTuple):
    v: Tensor
    n: int
    is_array: bool

    @classmethod
    def of(cls, call: str, v: Any) -> "Game":
        is_array = isinstance(v, np.ndarray)
        signal = _arrays.as_tensor(call, "v", v) if is_array else v
        _checks.real_valued(call, "v", signal)
        return cls(signal, _checks.ground_set(call, signal, name="v"), is_array)

    @property
    def dtype(self) -> torch.dtype:
        if self.v.is_floating_point():
            return self.v.dtype
        return torch.float64 if self.is_array else torch.get_default_dtype()

    def centered(self, dtype: torch.dtype) -> Tensor:
        """`v - v[∅]`, so that a large constant costs no precision."""
        v = self.v if self.v.is_floating_point() else self.v.long()
        wide = dtype if v.is_floating_point() else v.dtype
        return (v.to(wide) - v[..., :1].to(wide)).to(dtype)

    def answer(self, result: Tensor) -> Any:
        result = result.to(self.dtype) if result.is_floating_point() else result
        return result.numpy() if self.is_array else result
