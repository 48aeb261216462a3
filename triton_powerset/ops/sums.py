"""From a value for each element to a value for each subset, and back."""

from collections.abc import Sequence
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from powerset_kernels.factors import compute_dtype
from powerset_kernels.plan import ceil_log2
from triton_powerset.ops.binding import Gradients, register
from triton_powerset.ops.cardinality import spread_by_size
from triton_powerset.ops.memory import chunk_bits
from triton_powerset.ops.rules import AlongLastAxis
from triton_powerset.ops.sharding import with_rule

_DENSE_ELEMENTS = 8


def subset_sums(values: Tensor, dtype: torch.dtype) -> Tensor:
    return subset_sums_of_rows(values.unsqueeze(-1), dtype).squeeze(-1)


def subset_sums_of_rows(rows: Tensor, dtype: torch.dtype) -> Tensor:
    """An outer sum of two short signals, so that the result is written once."""
    *leading, n, width = rows.shape
    if n < 2:
        return torch.nn.functional.pad(rows, (0, 0, 1, 0)).to(dtype)
    halves = rows[..., n // 2 :, :], rows[..., : n // 2, :]
    high, low = (subset_sums_of_rows(half, compute_dtype(dtype)) for half in halves)
    return (high.unsqueeze(-2) + low.unsqueeze(-3)).reshape(*leading, 2**n, width).to(dtype)


@with_rule
def ends(x: Tensor) -> Tensor:
    """The values of ∅ and of the full set."""
    return torch.stack([x[..., 0], x[..., -1]], -1)


class Contrasts(AlongLastAxis):
    """In float64, `Σ ± weights[|A|] · (x[A] - x[∅])` for each element, with + where A has it.

    A last entry has + throughout. The derivative leaves out `- x[∅]`, which is there for precision
    alone: with `weights` that read the same from both ends, it cancels in all but the last entry.
    """

    schema = "contrasts(Tensor x, float[] weights) -> Tensor"

    @staticmethod
    def allocate(x: Tensor, weights: list[float]) -> Tensor:
        return x.new_empty(*x.shape[:-1], len(weights), dtype=torch.float64)

    @staticmethod
    def fill(kernels: ModuleType, out: Tensor, x: Tensor, weights: list[float]) -> None:
        n, most = len(weights) - 1, min(chunk_bits(x), max(ceil_log2(x.numel()) - 4, 14))
        low = min(n, most)
        # Row k is for the blocks whose own elements, above the low ones, number k.
        tables = spread_by_size(out.new_tensor(weights).unfold(0, low + 1, 1), "sum")
        groups = (t.split(1 << most - low) for t in (x.reshape(-1, 2**n), out.view(-1, n + 1)))
        for signals, results in zip(*groups, strict=True):
            origin, (block, total) = signals[:, :1].double(), out.new_zeros(2, len(signals), 2**low)
            sums = []
            for high, values in enumerate(signals.split(2**low, -1)):
                total += block.copy_(values).sub_(origin).mul_(tables[high.bit_count()])
                sums.append(block.sum(-1))
            halves = torch.cat([element_sums(total), element_sums(torch.stack(sums, -1))], -1)
            torch.cat([halves[:, 1] - halves[:, 0], total.sum(-1, keepdim=True)], -1, out=results)

    @staticmethod
    def keep(out: Tensor, x: Tensor, weights: list[float]) -> Sequence[Any]:
        return weights, x.dtype

    @staticmethod
    def backward(gradient: Tensor, _: Any, weights: list[float], dtype: torch.dtype) -> Gradients:
        wide = compute_dtype(dtype)
        of_elements, of_total = gradient.split([len(weights) - 1, 1], -1)
        at_empty = of_total - of_elements.sum(-1, keepdim=True)
        signed = subset_sums(2 * of_elements, wide) + at_empty.to(wide)
        table = torch.tensor(weights, dtype=wide, device=gradient.device)
        return ((signed * spread_by_size(table, "sum")).to(dtype),)

    @classmethod
    def jvp(cls, tangents: Gradients, *options: Any) -> Tensor:
        return contrasts(tangents[0], options[0])


def element_sums(x: Tensor) -> Tensor:
    """`(..., 2, n)`: the sum over the sets without each element, and over those with it."""
    n = ceil_log2(x.shape[-1])
    if n > _DENSE_ELEMENTS:
        square = x.unflatten(-1, (-1, 1 << n // 2))
        return torch.cat([element_sums(square.sum(-2)), element_sums(square.sum(-1))], -1)
    sets, elements = (torch.arange(count, device=x.device) for count in (2**n, n))
    flags = (sets[:, None] >> elements & 1).to(x.dtype)
    return torch.stack([x @ (1 - flags), x @ flags], -2)


contrasts = register(Contrasts)
