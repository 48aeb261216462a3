"""Subsets as indices, as tuples of elements and as rows of flags."""

import operator
from collections.abc import Iterable

import torch
from torch import Tensor

from triton_powerset import _arrays, _capacity, _checks
from triton_powerset._operands import is_readable, out_of_range
from triton_powerset.ops import sums
from triton_powerset.ops.replay import replayable


def subset_index(elements: Iterable[int]) -> int:
    """The place of a subset in a signal.

    >>> tp.subset_index({0, 2})
    5
    """
    _checks.collection("subset_index", "elements", elements)
    return sum({1 << _checks.integer("subset_index", "an element", e, least=0) for e in elements})


def subset_elements(index: int | Tensor) -> tuple[int, ...]:
    """The subset at a place in a signal.

    >>> tp.subset_elements(5)
    (0, 2)
    """
    mask = _checks.integer("subset_elements", "index", index, least=0)
    return tuple(element for element in range(mask.bit_length()) if mask >> element & 1)


@_arrays.also_for_arrays
def membership(indices: Tensor, n: int) -> Tensor:
    """`(..., n)`: whether each element is in the subset of each index.

    >>> tp.membership(torch.tensor([1, 6]), 3).int().tolist()
    [[1, 0, 0], [0, 1, 1]]
    """
    _checks.indices("membership", "indices", indices)
    n = _checks.integer("membership", "n", n, least=0)
    _capacity.addressable("membership", n)
    if is_readable(indices) and (wrong := out_of_range(indices, 0, 2**n)) is not None:
        raise ValueError(f"membership: indices holds {wrong}, but n={n} needs 0 to {2**n - 1}")
    return flags_of(indices, n)


def flags_of(indices: Tensor, n: int) -> Tensor:
    """`membership` without its checks, which wait for a GPU."""
    return (indices.long()[..., None] & 1 << torch.arange(n, device=indices.device)).bool()


@_arrays.also_for_arrays
@replayable
def subset_sums(values: Tensor) -> Tensor:
    """From `(..., n)` to `(..., 2^n)`: the sum of the values of each subset's elements.

    >>> tp.subset_sums(torch.tensor([1, 10, 100]))
    tensor([  0,   1,  10,  11, 100, 101, 110, 111])
    """
    _checks.numeric("subset_sums", "values", values)
    if not values.ndim:
        raise ValueError("subset_sums: values is a scalar, but needs a value for each element")
    dtype = values.dtype if values.dtype in _checks.INEXACT else torch.int64
    _capacity.result_fits("subset_sums", values, values.shape[-1], dtype)
    n = operator.index(values.shape[-1])
    if values.is_complex():
        return torch.complex(
            *(sums.subset_sums(part, (), n) for part in (values.real, values.imag))
        )
    return sums.subset_sums(values.to(dtype), (), n)
