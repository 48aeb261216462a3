"""The runs of one model on one task, as text, JSON and learning curves."""

import json
import math
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from triton_powerset._plotting import line_style
from triton_powerset.experiments.training import Epoch, Recipe


class Cell(NamedTuple):
    """Named after its place in the paper's table."""

    task: str
    model: str
    n: int
    samples: dict[str, int]  # in each split
    recipe: Recipe
    runs: dict[int, list[Epoch]]  # by seed

    @property
    def scores(self) -> list[float]:
        """The last accuracy of each run that did not diverge."""
        return [run[-1].test_accuracy for run in self.runs.values() if not run[-1].diverged]

    @property
    def diverged(self) -> int:
        return len(self.runs) - len(self.scores)

    @property
    def mean(self) -> float:
        return statistics.fmean(self.scores) if self.scores else math.nan

    @property
    def deviation(self) -> float:
        return statistics.stdev(self.scores) if len(self.scores) > 1 else math.nan

    @property
    def seconds(self) -> float:
        return sum(epoch.seconds for run in self.runs.values() for epoch in run)

    def summary(self, split: str) -> str:
        parts = []
        if count := len(self.scores):
            spread = f" ± {100 * self.deviation:.1f} over {count} runs" if count > 1 else ""
            parts.append(f"{split} accuracy {self.mean:.1%}{spread}, {self.recipe.epochs} epochs")
        if self.diverged:
            parts.append(f"{self.diverged} of {len(self.runs)} runs diverged")
        return f"{self.task}, {self.model}: {', '.join(parts)}, {self.seconds:.0f} s"


def write_json(cells: Sequence[Cell], settings: dict[str, Any], file: Path) -> None:
    results = [
        {
            **cell._asdict(),
            "recipe": cell.recipe._asdict(),
            **{name: getattr(cell, name) for name in ("mean", "deviation", "diverged", "seconds")},
            "runs": [
                {"seed": seed, "diverged": run[-1].diverged, "epochs": [*map(_curve_point, run)]}
                for seed, run in cell.runs.items()
            ],
        }
        for cell in cells
    ]
    # JSON has no NaN or infinity, so they become null.
    document = json.loads(
        json.dumps({**settings, "results": results}), parse_constant=lambda _: None
    )
    file.write_text(json.dumps(document, indent=2) + "\n")


def _curve_point(epoch: Epoch) -> dict[str, float]:
    return {"loss": epoch.loss, "accuracy": epoch.test_accuracy, "seconds": epoch.seconds}


def plot(cells: Sequence[Cell], split: str, file: Path) -> None:
    """A row for each task, a colour for each model and a line for each run."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    tasks = list(dict.fromkeys(cell.task for cell in cells))
    models = list(dict.fromkeys(cell.model for cell in cells))
    figure = Figure(figsize=(11, 3.5 * len(tasks)), layout="constrained")
    rows = dict(zip(tasks, figure.subplots(len(tasks), 2, squeeze=False), strict=True))
    lines = {}
    for cell in cells:
        style = line_style(models.index(cell.model))
        for run in cell.runs.values():
            losses = [epoch.loss for epoch in run]
            scores = [100 * epoch.test_accuracy for epoch in run]
            for axes, curve in zip(rows[cell.task], (losses, scores), strict=True):
                (lines[cell.model],) = axes.plot(range(1, len(run) + 1), curve, **style)
                if run[-1].diverged:
                    lines["diverged"] = axes.axvline(len(run), color=style["color"], linestyle=":")
    for task, row in rows.items():
        for axes, label in zip(row, ("training loss", f"{split} accuracy, %"), strict=True):
            axes.set(title=task, xlabel="epoch", ylabel=label)
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
            axes.grid(alpha=0.3)
    figure.legend(lines.values(), lines, loc="outside right upper")
    figure.savefig(file, dpi=110)
