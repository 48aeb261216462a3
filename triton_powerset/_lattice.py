"""A drawing of a small set function."""

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from powerset_kernels.taps import tap_sizes
from triton_powerset import _arrays, _checks

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_DRAWN, _MOST_NAMED = 8, 5


def plot_lattice(x: Any, names: Iterable[object] | None = None, ax: "Axes | None" = None) -> "Axes":
    """Draws each subset as a dot in its value's colour, with ∅ at the bottom. Needs Matplotlib.

    Up to n = 5, dots are labelled with the `names` of their elements. The limit is n = 8.
    """
    signal = _arrays.table("plot_lattice", "x", x)
    n = _checks.ground_set("plot_lattice", signal)
    if signal.numel() != 2**n or n > _MOST_DRAWN:
        raise ValueError(
            f"plot_lattice: x has shape {tuple(signal.shape)}, but must be one signal "
            f"with n of at most {_MOST_DRAWN}"
        )
    labels = [str(name) for name in (range(n) if names is None else names)]
    if len(labels) != n:
        raise ValueError(f"plot_lattice: names has {len(labels)} entries, but n={n} needs {n}")

    from matplotlib import colormaps, pyplot
    from matplotlib.collections import LineCollection

    widest = math.comb(n, n // 2)
    if ax is None:
        ax = pyplot.subplots(figsize=(min(3 + 0.8 * widest, 14), 2 + 0.8 * n))[1]
    places, values = _places(n), signal.flatten().double().numpy(force=True)
    covers = [places[[a, a | 1 << e]] for a in range(2**n) for e in range(n) if not a >> e & 1]
    ax.add_collection(LineCollection(covers, colors="0.8", linewidths=0.7, zorder=1))
    limit = np.abs(values[np.isfinite(values)]).max(initial=0) or 1
    dots = ax.scatter(
        places[:, 0],
        places[:, 1],
        s=min(250, 4000 / widest),
        c=values,
        cmap=colormaps["RdBu_r"].with_extremes(bad="0.5"),
        vmin=-limit,
        vmax=limit,
        edgecolors="0.3",
        plotnonfinite=True,
    )
    for subset, place in enumerate(places if n <= _MOST_NAMED else ()):
        members = ",".join(label for e, label in enumerate(labels) if subset >> e & 1)
        text = f"{{{members}}}" if subset else "∅"
        ax.annotate(text, tuple(place), (0, -18), textcoords="offset points", ha="center", size=8)
    ax.figure.colorbar(dots, ax=ax, shrink=0.8)
    ax.margins(0.1)
    ax.set_axis_off()
    return ax


def _places(n: int) -> np.ndarray:
    """A centred row for each size."""
    sizes = tap_sizes(n, n)
    across = np.zeros(2**n)
    for size in range(n + 1):
        across[sizes == size] = np.arange(math.comb(n, size)) - (math.comb(n, size) - 1) / 2
    return np.stack([across, sizes], 1)
