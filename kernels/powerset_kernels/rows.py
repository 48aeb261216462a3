"""Where the values of a strided tensor lie, for kernels that read it without a copy."""

from typing import NamedTuple

import torch


class Rows(NamedTuple):
    """The values in order, as rows of `length` that hold whole signals, in groups of `group`."""

    length: int
    step: int
    group: int
    row_stride: int
    group_stride: int


def as_rows(x: torch.Tensor) -> tuple[torch.Tensor, Rows]:
    """`x` itself if three axes can describe it, or else a copy. Its last axis exceeds 1."""
    if x.is_contiguous():
        return x, Rows(x.numel(), 1, 1, 0, 0)
    axes: list[tuple[int, int]] = []
    for size, stride in zip(reversed(x.shape), reversed(x.stride()), strict=True):
        if axes and stride == axes[-1][0] * axes[-1][1]:
            axes[-1] = axes[-1][0] * size, axes[-1][1]
        elif size > 1:
            axes.append((size, stride))
    if len(axes) > 3:
        return as_rows(x.contiguous())
    row, group, (_, group_stride), *_ = *axes, (1, 0), (1, 0)
    return x, Rows(*row, *group, group_stride)
