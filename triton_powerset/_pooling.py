"""Poolings. They act on the last axis, and the remaining elements keep their order."""

from collections.abc import Iterable
from typing import Literal, get_args

from torch import Tensor

from powerset_kernels.factors import transposed
from triton_powerset import _checks
from triton_powerset._shifts import SHIFTS, ShiftName
from triton_powerset.ops import pooling
from triton_powerset.ops.cardinality import reduce_by_size
from triton_powerset.ops.histogram import histogram
from triton_powerset.ops.replay import replayable

Reduction = Literal["mean", "sum", "amax"]
REDUCTIONS = get_args(Reduction)


@replayable
def merge_pool(x: Tensor, elements: Iterable[int] = (0, 1)) -> Tensor:
    """Keeps the sets with all of `elements` or none. They become one, in the smallest's place.

    >>> tp.merge_pool(torch.arange(8.0))
    tensor([0., 3., 4., 7.])
    """
    merged = _checks.elements("merge_pool", "elements", elements, _ground_set("merge_pool", x))
    if not merged:
        raise ValueError("merge_pool: elements is empty, but needs at least one element")
    return pooling.merge_pool(x, tuple(sorted(merged)), False)


@replayable
def max_pool(x: Tensor, element: int = -1) -> Tensor:
    """`y[B] = max(x[B], x[B ∪ {element}])`. Ties and NaNs follow `torch.amax`.

    >>> tp.max_pool(torch.tensor([1.0, 5.0, 3.0, 2.0]))
    tensor([3., 5.])
    """
    n = _ground_set("max_pool", x)
    return pooling.max_pool(x, _checks.element("max_pool", "element", element, n))


@replayable
def avg_pool(x: Tensor, element: int = -1) -> Tensor:
    """`y[B] = (x[B] + x[B ∪ {element}]) / 2`.

    >>> tp.avg_pool(torch.tensor([1.0, 5.0, 3.0, 2.0]))
    tensor([2.0000, 3.5000])
    """
    element = _checks.element("avg_pool", "element", element, _ground_set("avg_pool", x))
    return pooling.pair_pool(x, element, (0.5, 0.5), False)


@replayable
def spectral_pool(x: Tensor, element: int = -1, *, shift: ShiftName = "difference") -> Tensor:
    """Adds the two halves of the spectrum along `element`, and transforms back.

    That is one weighted sum of each pair, so no transform runs.

    >>> tp.spectral_pool(torch.tensor([1.0, 5.0, 3.0, 2.0]))
    tensor([-1.,  8.])
    """
    _checks.choice("spectral_pool", "shift", shift, SHIFTS)
    element = _checks.element("spectral_pool", "element", element, _ground_set("spectral_pool", x))
    weights = tuple(float(sum(column)) for column in transposed(SHIFTS[shift].fourier))
    return pooling.pair_pool(x, element, weights, False)


@replayable
def cardinality_pool(x: Tensor, reduce: Reduction = "mean") -> Tensor:
    """`(..., n + 1)`: the mean, sum or maximum over the sets of each size.

    >>> tp.cardinality_pool(torch.tensor([1.0, 5.0, 3.0, 2.0]))
    tensor([1., 4., 2.])
    """
    _checks.choice("cardinality_pool", "reduce", reduce, REDUCTIONS)
    _ground_set("cardinality_pool", x)
    return reduce_by_size(x, reduce).to(dtype=x.dtype)


@replayable
def histogram_pool(x: Tensor, centers: Tensor, widths: Tensor) -> Tensor:
    """`(..., channels, bins)`: the mean over the subsets of `exp(-(x - center)² / width²)`.

    `x` is `(..., channels, 2^n)`. `centers` and `widths` are `(channels, bins)`.

    >>> x = torch.tensor([[0.0, 0.0, 0.0, 9.0]])
    >>> tp.histogram_pool(x, torch.tensor([[0.0, 9]]), torch.ones(1, 2))
    tensor([[0.7500, 0.2500]])
    """
    _ground_set("histogram_pool", x)
    for name, tensor in ("centers", centers), ("widths", widths):
        _checks.floating("histogram_pool", name, tensor)
        _checks.same_device("histogram_pool", x, name, tensor)
    if x.ndim < 2 or centers.shape[:-1] != x.shape[-2:-1] or widths.shape != centers.shape:
        raise ValueError(
            f"histogram_pool: x, centers and widths have the shapes {tuple(x.shape)}, "
            f"{tuple(centers.shape)} and {tuple(widths.shape)}, but need (..., channels, 2^n) and "
            "twice (channels, bins)"
        )
    return histogram(x, centers, widths).to(dtype=x.dtype)


@replayable
def permute_elements(x: Tensor, order: Iterable[int]) -> Tensor:
    """New element i is old element `order[i]`. Integers and bools keep their dtype.

    >>> tp.permute_elements(torch.arange(8), [2, 0, 1])
    tensor([0, 4, 1, 5, 2, 6, 3, 7])
    """
    n = _checks.signal("permute_elements", "x", x)
    order = tuple(_checks.elements("permute_elements", "order", order, n))
    if len(order) != n:
        raise ValueError(f"permute_elements: order has {len(order)} entries, but n={n} needs {n}")
    return pooling.permute(x, order)


def _ground_set(call: str, x: Tensor) -> int:
    _checks.floating(call, "x", x)
    return _checks.ground_set(call, x)
