"""Readouts of long signals: a kernel reduces each block, and the blocks' rows are merged."""

from types import ModuleType

import torch
from torch import Tensor

from powerset_kernels.plan import ceil_log2

_MERGED_BITS = 5  # a launch merges the blocks of this many elements


def merge_blocks(kernels: ModuleType, blocks: Tensor, out: Tensor, rule: str) -> None:
    """`out` has a row for each signal. Each element that is merged adds a column."""
    (rows, columns), out = blocks.shape, out.view(-1, out.shape[-1])
    if (bits := ceil_log2(rows // len(out))) <= _MERGED_BITS:
        return kernels.merge_blocks(blocks, out, bits, rule)
    fewer = out.new_empty(rows >> _MERGED_BITS, columns + _MERGED_BITS, dtype=torch.float64)
    in_parts = "sum" if rule == "mean" else rule
    kernels.merge_blocks(blocks, kernels.prepare_output(fewer), _MERGED_BITS, in_parts)
    merge_blocks(kernels, fewer, out, rule)
