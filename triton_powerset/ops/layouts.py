"""Brings tensors of any layout to the transform kernels, which take contiguous real data."""

import math
from collections.abc import Iterator
from itertools import product
from types import ModuleType

import torch
from torch import Tensor

from powerset_kernels.factors import Action, for_elements
from powerset_kernels.plan import TileLimits, plan_passes, plan_steps
from triton_powerset.ops.memory import is_file_backed

# In bytes. A file is read and written in runs that are long enough for any disk.
BLOCK_BYTE_LIMITS = TileLimits(largest=28, preferred=26, run=19)
_WIDENED_BY_KERNELS = {
    *product((torch.float16, torch.bfloat16, torch.float32), (torch.float32, torch.float64)),
    (torch.complex64, torch.complex128),
}


def run_transform(
    kernels: ModuleType,
    x: Tensor,
    out: Tensor,
    factor: Action,
    dim: int,
    elements: int | None,
    scale: float,
) -> None:
    """`out` is `x` itself or shares no memory with it. Neither is empty."""
    if not out.is_contiguous():
        order = sorted(range(out.ndim), key=out.stride, reverse=True)
        in_place, out, dim = x is out, out.permute(order), order.index(dim)
        x = out if in_place else x.permute(order)
    is_large = out.nbytes >> BLOCK_BYTE_LIMITS.largest
    if not _is_raw(out) or (is_large and is_file_backed(out)):
        return _run_in_blocks(kernels, x, out, factor, dim, elements, scale)
    is_loadable = x.dtype == out.dtype or (x.dtype, out.dtype) in _WIDENED_BY_KERNELS
    if x is not out and not (is_loadable and _is_raw(x)):
        x = out.copy_(x)
    n, inner = _elements_and_inner(out, dim)
    if out.dtype.is_complex:
        x, out, inner = torch.view_as_real(x), torch.view_as_real(out), 2 * inner
    kernels.transform(x, out, n, inner, factor, elements, scale)


def _elements_and_inner(x: Tensor, dim: int) -> tuple[int, int]:
    """The `n` and `inner` with which the kernels see `x` as `(-1, 2^n, inner)`."""
    return x.shape[dim].bit_length() - 1, math.prod(x.shape[dim + 1 :])


def _is_raw(tensor: Tensor) -> bool:
    return tensor.is_contiguous() and not (tensor.is_conj() or tensor.is_neg())


def _run_in_blocks(
    kernels: ModuleType,
    x: Tensor,
    out: Tensor,
    factor: Action,
    dim: int,
    elements: int | None,
    scale: float,
) -> None:
    """The kernels' own scheme one level up: a buffer of bounded size stands for their tile."""
    n, inner = _elements_and_inner(out, dim)
    passes = plan_passes(n, inner, BLOCK_BYTE_LIMITS.in_values(out.itemsize))
    most = max(1 << pass_.bits + pass_.column_bits for pass_ in passes)
    most = min(max(most, (1 << BLOCK_BYTE_LIMITS.preferred) // out.itemsize), out.numel())
    buffer = kernels.prepare_output(out.new_empty(most))
    for (low_bit, bits, _, _), _, _, share in plan_steps(passes, out.numel(), out.numel(), scale):
        part = for_elements(factor, low_bit, low_bit + bits)
        chosen = None if elements is None else elements >> low_bit
        axes = dim, (-1, 1 << bits, 1 << low_bit)
        for source, destination in _blocks(x.unflatten(*axes), out.unflatten(*axes), dim + 1, most):
            block = buffer[: source.numel()].view(source.shape)
            run_transform(kernels, block.copy_(source), block, part, dim + 1, chosen, share)
            destination.copy_(block)
        x = out


def _blocks(x: Tensor, out: Tensor, whole: int, most: int) -> Iterator[tuple[Tensor, Tensor]]:
    """Pieces of at most `most` values, cut along the outermost axes but never along `whole`."""
    if x.numel() <= most:
        yield x, out
        return
    axis = next(axis for axis, size in enumerate(x.shape) if size > 1 and axis != whole)
    length = max(most * x.shape[axis] // x.numel(), 1)
    for source, destination in zip(x.split(length, axis), out.split(length, axis), strict=True):
        yield from _blocks(source, destination, whole, most)
