"""Small CPU transforms that have been checked once and come again.

Their kernels can take less than a microsecond, so checks and plans would be nearly all the time.
"""

from collections.abc import Callable, Hashable

import torch
from torch import Tensor

from powerset_kernels.factors import Factor
from triton_powerset.ops import binding
from triton_powerset.ops.backend import forced_backend, kernels_for
from triton_powerset.ops.layouts import elements_and_inner
from triton_powerset.ops.memory import check_writable

# (x, out) -> the result, or None if this call is not like the first. `out` is `x` or None.
Repeat = Callable[[Tensor, Tensor | None], Tensor | None]

_LARGEST_BYTES = 1 << 20
_MOST_REPEATS = 1024
known: dict[Hashable, Repeat] = {}


def remember(key: Hashable, x: Tensor, factor: Factor, dim: int, scale: float) -> None:
    """For a transform whose result has the dtype of `x`."""
    is_simple = binding.are_plain(x) and x.is_cpu and x.is_contiguous() and not x.is_complex()
    if not is_simple or x.requires_grad or forced_backend() or not 0 < x.nbytes <= _LARGEST_BYTES:
        return
    n, inner = elements_and_inner(x, dim)
    run = kernels_for(x).bind_transform(x.numel(), n, inner, x.dtype, factor, scale)
    is_alike, mark_changed, empty_like = binding.alike(x), binding.mark_changed, torch.empty_like

    def repeat(x: Tensor, out: Tensor | None) -> Tensor | None:
        if not is_alike(x) or forced_backend():
            return None
        source = x.data_ptr()
        if out is None:
            out = empty_like(x)
            run(source, out.data_ptr())
        else:
            if not x.untyped_storage().resizable():
                check_writable(x)
            mark_changed((x,))
            run(source, source)
        return out

    if len(known) >= _MOST_REPEATS:
        known.clear()
    known[key] = repeat
