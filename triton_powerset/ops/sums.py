"""From a value for each subset to a value for each element, and back.

Both ops may have `SizeWeights`, and two columns beyond the n elements: one for an element that no
set holds, and one for an element that every set holds. Parts of a signal combine through those.
"""

from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from powerset_kernels.plan import BLOCK_BITS, ceil_log2
from triton_powerset.ops.binding import Gradients, Kept, register
from triton_powerset.ops.blocks import merge_blocks
from triton_powerset.ops.rules import AlongLastAxis


class ElementSums(AlongLastAxis):
    """For each element, the sum over the sets that hold it. It is added up in float64.

    `centered` subtracts `x[∅]` from all sets first. That is for precision alone, where the weights
    cancel it anyway, so the derivative leaves it out.
    """

    schema = (
        "element_sums(Tensor x, float[] weights, int columns, bool centered, ScalarType dtype)"
        " -> Tensor"
    )

    @staticmethod
    def allocate(x: Tensor, weights: Any, columns: int, _: bool, dtype: torch.dtype) -> Tensor:
        return x.new_empty(*x.shape[:-1], columns, dtype=dtype)

    @staticmethod
    def fill(
        kernels: ModuleType, out: Tensor, x: Tensor, weights: Any, columns: int, *options: Any
    ) -> None:
        if x.shape[-1] <= 2**BLOCK_BITS:
            return kernels.element_sums(x.contiguous(), out, weights, options[0])
        blocks = out.new_empty(x.numel() >> BLOCK_BITS, BLOCK_BITS + 2, dtype=torch.float64)
        kernels.element_sums(x.contiguous(), kernels.prepare_output(blocks), weights, options[0])
        merge_blocks(kernels, blocks, out, "elements")

    @staticmethod
    def keep(out: Tensor, x: Tensor, *options: Any) -> Kept:
        return (), (ceil_log2(int(x.shape[-1])), x.dtype, *options)

    @staticmethod
    def backward(
        gradient: Tensor, _: Any, n: int, dtype: torch.dtype, weights: Any, *options: Any
    ) -> Gradients:
        return (subset_sums(gradient.to(dtype=dtype), weights, n),)

    @classmethod
    def jvp(cls, tangents: Gradients, *kept: Any) -> Tensor:
        return element_sums(tangents[0], *kept[2:])


class SubsetSums(AlongLastAxis):
    """For each set, the sum over its elements."""

    schema = "subset_sums(Tensor values, float[] weights, int n) -> Tensor"

    @staticmethod
    def allocate(values: Tensor, weights: Any, n: int) -> Tensor:
        return values.new_empty(*values.shape[:-1], 2**n)

    @staticmethod
    def fill(kernels: ModuleType, out: Tensor, values: Tensor, weights: Any, n: int) -> None:
        kernels.subset_sums(values.contiguous(), out, weights)

    @staticmethod
    def keep(out: Tensor, values: Tensor, *options: Any) -> Kept:
        return (), (int(values.shape[-1]), *options)

    @staticmethod
    def backward(gradient: Tensor, _: Any, columns: int, weights: Any, n: int) -> Gradients:
        return (element_sums(gradient, weights, columns, False, gradient.dtype),)

    @classmethod
    def jvp(cls, tangents: Gradients, *kept: Any) -> Tensor:
        return subset_sums(tangents[0], *kept[1:])


element_sums = register(ElementSums)
subset_sums = register(SubsetSums)
