"""One module for each pooling."""

import math
from collections.abc import Callable, Iterable
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from triton_powerset import _checks, _pooling
from triton_powerset._shifts import SHIFTS, ShiftName
from triton_powerset.nn._base import Device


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


class HistogramPool(nn.Module):
    """`tp.histogram_pool` with learned `centers` and `log_widths`, so that widths stay positive.

    The bins start as equal parts of the range from `low` to `high`.

    >>> tp.nn.HistogramPool(4, bins=6)(torch.randn(8, 4, 1024)).shape
    torch.Size([8, 4, 6])
    """

    def __init__(
        self,
        channels: int,
        bins: int = 8,
        low: float = -2.0,
        high: float = 2.0,
        *,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.channels = _checks.integer("HistogramPool", "channels", channels, least=1)
        self.bins = _checks.integer("HistogramPool", "bins", bins, least=1)
        self.low = _checks.real("HistogramPool", "low", low)
        self.high = _checks.real("HistogramPool", "high", high)
        if not 0 < self.high - self.low < math.inf:
            raise ValueError(f"HistogramPool: low is {low} and high is {high}, but they must rise")
        self.centers = nn.Parameter(torch.empty(channels, bins, device=device, dtype=dtype))
        self.log_widths = nn.Parameter(torch.empty_like(self.centers))
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        width = (self.high - self.low) / self.bins
        self.centers.copy_(self.low + width * (torch.arange(self.bins, device="cpu") + 0.5))
        self.log_widths.fill_(math.log(width))

    def forward(self, x: Tensor) -> Tensor:
        return _pooling.histogram_pool(x, self.centers, self.log_widths.exp())

    def extra_repr(self) -> str:
        return f"{self.channels}, bins={self.bins}, low={self.low}, high={self.high}"


def _integers(call: str, name: str, values: Iterable[int]) -> tuple[int, ...]:
    _checks.collection(call, name, values)
    return tuple(_checks.integer(call, f"an element of {name}", value) for value in values)
