"""Poolings. They act on the last axis, and the remaining elements keep their order."""

from collections.abc import Iterable

from torch import Tensor

from triton_powerset import _checks
from triton_powerset.ops import pooling


def merge_pool(x: Tensor, elements: Iterable[int] = (0, 1)) -> Tensor:
    """Keeps the sets with all of `elements` or none. They become one, in the smallest's place.

    >>> tp.merge_pool(torch.arange(8.0))
    tensor([0., 3., 4., 7.])
    """
    merged = _checks.elements("merge_pool", "elements", elements, _ground_set("merge_pool", x))
    if not merged:
        raise ValueError("merge_pool: elements is empty, but needs at least one element")
    return pooling.merge_pool(x, sorted(merged), False)


def max_pool(x: Tensor, element: int = -1) -> Tensor:
    """`y[B] = max(x[B], x[B ∪ {element}])`. Ties and NaNs follow `torch.amax`.

    >>> tp.max_pool(torch.tensor([1.0, 5.0, 3.0, 2.0]))
    tensor([3., 5.])
    """
    n = _ground_set("max_pool", x)
    return pooling.max_pool(x, _checks.element("max_pool", "element", element, n))


def _ground_set(call: str, x: Tensor) -> int:
    _checks.floating(call, "x", x)
    return _checks.ground_set(call, x)
