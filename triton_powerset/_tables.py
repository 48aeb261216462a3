"""Signals from tables and from functions."""

import math
from collections.abc import Callable
from typing import Any, Literal, get_args

import torch
from torch import Tensor
from tqdm import tqdm

from triton_powerset import _arrays, _capacity, _checks
from triton_powerset._operands import out_of_range
from triton_powerset._scatter import scattered
from triton_powerset._subsets import flags_of, subset_elements

Repeats = Literal["mean", "sum", "max", "min", "first", "last"]

_ROWS_AT_A_TIME = 1 << 14
_FLOAT64_BITS = 53


def from_table(
    membership: Any, values: Any, *, fill: float | None = None, repeats: Repeats | None = None
) -> Tensor:
    """The signal that has `values[r]` at the subset whose 0/1 flags are `membership[r]`.

    Rows may come in any order. `values` is `(rows, ...)`, and the result is `(..., 2^n)`. A subset
    with no row, or with NaN, needs `fill`. A subset with several rows needs `repeats`.

    >>> tp.from_table([[1, 1], [0, 0], [0, 1]], [7, 1, 5], fill=0)
    tensor([1, 0, 5, 7])
    """
    if repeats is not None:
        _checks.choice("from_table", "repeats", repeats, get_args(Repeats))
    if all(hasattr(t, "iloc") for t in (membership, values)) and _differ(membership, values):
        raise ValueError("from_table: membership and values have different indexes. Align them")
    flags = _arrays.table("from_table", "membership", membership)
    table = _arrays.table("from_table", "values", values)
    if flags.ndim != 2 or table.shape[:1] != flags.shape[:1]:
        raise ValueError(
            f"from_table: membership has shape {tuple(flags.shape)} and values has "
            f"{tuple(table.shape)}, but they need (rows, n) and (rows, ...)"
        )
    n, count = flags.shape[1], math.prod(table.shape[1:])
    _capacity.addressable("from_table", n, _FLOAT64_BITS)
    sets = _indices(flags.detach()).to(table.device)
    if fill is not None:
        fill = _checks.real("from_table", "fill", fill.item() if isinstance(fill, Tensor) else fill)
    table = table.to(_result_dtype(table.dtype, fill or 0.0, repeats))
    if len(sets) == 2**n and (whole := _if_complete(sets, table)) is not None:
        return whole
    _check_rows(sets, table, n, fill, repeats)
    _capacity.signals_fit("from_table", count, n, 8, table.device)
    signals = table.new_empty(count, 2**n)
    for index, column in enumerate(table.reshape(len(table), count).T):
        known = ~column.isnan()
        signals[index] = scattered(sets[known], column[known], n, repeats or "first", fill or 0)
    return signals.view(*table.shape[1:], 2**n)


def _result_dtype(dtype: torch.dtype, fill: float, repeats: str | None) -> torch.dtype:
    """float64 wherever the values' own type could not hold a fill or a mean."""
    if dtype.is_floating_point:
        return torch.float64 if torch.finfo(dtype).max < abs(fill) < math.inf else dtype
    is_whole = fill.is_integer() and abs(fill) < 2**63 and repeats != "mean"
    return torch.int64 if is_whole else torch.float64


def _if_complete(sets: Tensor, table: Tensor) -> Tensor | None:
    """From as many rows as there are subsets. None if a value may be missing: their sum is NaN."""
    _capacity.memory("from_table", "the signals", table.nbytes, table.device)
    columns = table.movedim(0, -1)
    if table.is_floating_point() and table.numel():
        signals = columns.new_full(columns.shape, math.nan)
        signals.scatter_(-1, sets.expand_as(columns), columns)
        return None if math.isnan(signals.detach().sum()) else signals
    order = _if_complete(sets, torch.arange(len(sets), dtype=torch.float64, device=sets.device))
    return None if order is None else columns.index_select(-1, order.long())


def _differ(first: Any, second: Any) -> bool:
    return len(first) == len(second) and not first.index.equals(second.index)


def _indices(flags: Tensor) -> Tensor:
    bits = flags.new_tensor([2**element for element in range(flags.shape[1])], dtype=torch.float64)
    sets = []
    for rows in flags.split(_ROWS_AT_A_TIME):  # which stay in cache between the steps
        numbers = _as_numbers(rows, torch.float64)
        is_fraction = rows.is_floating_point() and numbers.frac().count_nonzero()
        if is_fraction or out_of_range(numbers, 0, 2) is not None:
            wrong = (flags != 0) & (flags != 1)
            row, column = wrong.nonzero()[0].tolist()
            raise ValueError(
                f"from_table: membership must hold only 0 and 1, but {int(wrong.sum())} entries "
                f"do not, such as {flags[row, column].item()} in row {row}, column {column}"
            )
        sets.append((numbers @ bits).long())
    return torch.cat(sets)


def _check_rows(sets: Tensor, table: Tensor, n: int, fill: Any, repeats: str | None) -> None:
    """Names every fault at once, each with a count and an example."""
    distinct, counts = sets.unique(return_counts=True)
    faults = []
    if repeats is None and len(repeated := distinct[counts > 1]):
        faults.append((len(repeated), "subsets have several rows", repeated[0], "repeats="))
    if fill is None and len(distinct) < 2**n:
        first_gap = (distinct == torch.arange(len(distinct), device=sets.device)).sum()
        faults.append((2**n - len(distinct), f"of {2**n} subsets have no row", first_gap, "fill="))
    if fill is None and len(unknown := table.isnan().nonzero()):
        faults.append((len(unknown), "values are NaN", sets[unknown[0, 0]], "fill="))
    if faults:
        texts = (
            f"{count} {fault}, such as the subset {subset_elements(example)}: pass {remedy}"
            for count, fault, example, remedy in faults
        )
        raise ValueError(f"from_table: {'; '.join(texts)}")


def tabulate(
    fn: Callable[[Tensor], Any],
    n: int,
    batch_size: int = 4096,
    *,
    dtype: torch.dtype | None = None,
    device: torch.device | str | None = None,
    progress: bool = True,
) -> Tensor:
    """The signal of a function from `(batch, n)` membership flags to `(batch, ...)` values.

    The flags are bools, or have the dtype and device of a module's parameters. The result is
    `(..., 2^n)`. It records gradients, unless the call is under `torch.no_grad()`.

    >>> tp.tabulate(lambda flags: flags.sum(-1) ** 2, n=2)
    tensor([0, 1, 1, 4])
    """
    n = _checks.integer("tabulate", "n", n, least=0)
    batch_size = _checks.integer("tabulate", "batch_size", batch_size, least=1)
    _capacity.addressable("tabulate", n)
    if isinstance(fn, torch.nn.Module):
        weight = next(fn.parameters(), torch.empty(0))
        dtype, device = dtype or weight.dtype, device or weight.device
    parts: list[Tensor] = []
    with tqdm(total=2**n, unit="subset", leave=False, disable=None if progress else True) as bar:
        for start in range(0, 2**n, batch_size):
            rows = min(batch_size, 2**n - start)
            flags = flags_of(torch.arange(start, start + rows, device=device), n)
            values = fn(_as_numbers(flags, dtype) if dtype else flags)
            values = _arrays.table("tabulate", "the result of fn", values)
            needed = rows, *(parts[0].shape[:-1] if parts else values.shape[1:])
            _checks.shape("tabulate", "the result of fn", values, needed, "a row for each subset")
            if not parts:  # the parts and the whole are held at once
                _capacity.signals_fit("tabulate", 2, n, values.nbytes // rows, values.device)
            # A copy, because `fn` may fill the same buffer again.
            parts.append(values.clone().movedim(0, -1))
            bar.update(rows)
    return torch.cat(parts, -1)


def _as_numbers(flags: Tensor, dtype: torch.dtype) -> Tensor:
    """By way of bytes, torch converts bools three times as fast."""
    return (flags.byte() if flags.dtype == torch.bool else flags).to(dtype)
