"""One module for each pooling."""

from collections.abc import Callable, Iterable
from typing import Any, ClassVar

from torch import Tensor, nn

from triton_powerset import _checks, _pooling
from triton_powerset._shifts import SHIFTS, ShiftName


class _Pooling(nn.Module):
    """Calls `function` with the options, which become attributes."""

    function: ClassVar[Callable[..., Tensor]]

    def __init__(self, **options: Any) -> None:
        super().__init__()
        self._names = tuple(options)
        for name, value in options.items():
            setattr(self, name, value)

    def forward(self, x: Tensor) -> Tensor:
        return type(self).function(x, **{name: getattr(self, name) for name in self._names})

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in self._names)


class MergePool(_Pooling):
    """`tp.merge_pool`."""

    function = _pooling.merge_pool

    def __init__(self, elements: Iterable[int] = (0, 1)) -> None:
        super().__init__(elements=_integers("MergePool", "elements", elements))


class MaxPool(_Pooling):
    """`tp.max_pool`."""

    function = _pooling.max_pool

    def __init__(self, element: int = -1) -> None:
        super().__init__(element=_checks.integer("MaxPool", "element", element))


class AvgPool(_Pooling):
    """`tp.avg_pool`."""

    function = _pooling.avg_pool

    def __init__(self, element: int = -1) -> None:
        super().__init__(element=_checks.integer("AvgPool", "element", element))


class SpectralPool(_Pooling):
    """`tp.spectral_pool`."""

    function = _pooling.spectral_pool

    def __init__(self, element: int = -1, shift: ShiftName = "difference") -> None:
        _checks.choice("SpectralPool", "shift", shift, SHIFTS)
        super().__init__(element=_checks.integer("SpectralPool", "element", element), shift=shift)


class CardinalityPool(_Pooling):
    """`tp.cardinality_pool`."""

    function = _pooling.cardinality_pool

    def __init__(self, reduce: _pooling.Reduction = "mean") -> None:
        _checks.choice("CardinalityPool", "reduce", reduce, _pooling.REDUCTIONS)
        super().__init__(reduce=reduce)


class PermuteElements(_Pooling):
    """`tp.permute_elements`."""

    function = _pooling.permute_elements

    def __init__(self, order: Iterable[int]) -> None:
        super().__init__(order=_integers("PermuteElements", "order", order))


def _integers(call: str, name: str, values: Iterable[int]) -> tuple[int, ...]:
    _checks.collection(call, name, values)
    return tuple(_checks.integer(call, f"an element of {name}", value) for value in values)
