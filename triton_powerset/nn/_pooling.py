"""One module for each pooling."""

from collections.abc import Iterable

from torch import Tensor, nn

from triton_powerset import _checks, _pooling


class MergePool(nn.Module):
    """`tp.merge_pool`."""

    def __init__(self, elements: Iterable[int] = (0, 1)) -> None:
        super().__init__()
        _checks.collection("MergePool", "elements", elements)
        self.elements = tuple(elements)

    def forward(self, x: Tensor) -> Tensor:
        return _pooling.merge_pool(x, self.elements)

    def extra_repr(self) -> str:
        return f"elements={self.elements}"


class MaxPool(nn.Module):
    """`tp.max_pool`."""

    def __init__(self, element: int = -1) -> None:
        super().__init__()
        self.element = element

    def forward(self, x: Tensor) -> Tensor:
        return _pooling.max_pool(x, self.element)

    def extra_repr(self) -> str:
        return f"element={self.element}"
