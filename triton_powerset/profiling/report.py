"""Measurements as text and as a plot."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from powerset_kernels.plan import ceil_div
from triton_powerset._plotting import line_style


class Measurement(NamedTuple):
    op: str
    n: int
    batch: int
    channels: int
    skipped: str | None = None  # the reason; the fields below are then None
    seconds: float | None = None
    elements_per_second: float | None = None
    gigabytes_per_second: float | None = None
    ratio_to_copy: float | None = None
    speedup_over_plain: float | None = None  # also None if the plain form does not fit in memory
    error: float | None = None  # also None if only a smaller n could be checked


_COLUMNS = "n", "batch", "channels", "time", "elements/s", "GB/s", "x copy", "speed-up", "error"
_LEGEND_ROWS = 16
_WIDTHS = 3, 8, 9, 11, 11, 8, 8, 9, 8


def tables(measurements: Sequence[Measurement]) -> Iterator[str]:
    for op, rows in groupby(measurements, key=lambda row: row.op):
        yield f"\n{op}"
        yield _line(_COLUMNS)
        for row in rows:
            sizes = [str(size) for size in (row.n, row.batch, row.channels)]
            if row.seconds is None:
                yield f"{_line(sizes)}   skipped: {row.skipped}"
                continue
            speedup = row.speedup_over_plain
            yield _line(
                [
                    *sizes,
                    duration(row.seconds),
                    f"{row.elements_per_second:.2e}",
                    f"{row.gigabytes_per_second:.1f}",
                    f"{row.ratio_to_copy:.2f}",
                    "no room" if speedup is None else f"{speedup:.1f}x",
                    "no room" if row.error is None else f"{row.error:.0e}",
                ]
            )


def _line(cells: Sequence[str]) -> str:
    return " ".join(cell.rjust(width) for cell, width in zip(cells, _WIDTHS, strict=False))


def duration(seconds: float) -> str:
    unit, size = ("s", 1.0) if seconds >= 1 else ("ms", 1e-3) if seconds >= 1e-3 else ("us", 1e-6)
    value = seconds / size
    return f"{value:.{2 if value < 10 else 1 if value < 100 else 0}f} {unit}"


def plot(measurements: Sequence[Measurement], title: str, file: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    legend_columns = ceil_div(len({row.op for row in measurements}), _LEGEND_ROWS)
    figure = Figure(figsize=(9 + 2 * legend_columns, 4), layout="constrained")
    labels = {
        "elements_per_second": "elements per second",
        "ratio_to_copy": "time over a copy's time",
        "speedup_over_plain": "speed-up over plain PyTorch",
    }
    for axes, (field, label) in zip(figure.subplots(1, 3), labels.items(), strict=True):
        for index, (op, rows) in enumerate(groupby(measurements, key=lambda row: row.op)):
            points = {row.n: getattr(row, field) for row in rows if getattr(row, field)}
            axes.plot(list(points), list(points.values()), label=op, **line_style(index))
        axes.set(xlabel="elements in the ground set, n", ylabel=label, yscale="log")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.grid(alpha=0.3, which="both")
    figure.legend(
        *axes.get_legend_handles_labels(), loc="outside right center", ncols=legend_columns
    )
    figure.suptitle(title)
    figure.savefig(file, dpi=110)
