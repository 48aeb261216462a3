"""What the commands' plots share."""

from typing import Any


def line_style(index: int) -> dict[str, Any]:
    """Ten strong colours, then their pale twins, and then all again with other markers."""
    from matplotlib import colormaps

    color = colormaps["tab20"](2 * index % 20 + index // 10 % 2)
    return {"color": color, "marker": ".x+"[index // 20 % 3]}
