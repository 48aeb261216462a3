"""The results of neighbouring blocks of a signal, merged on the CPU."""

import operator
from collections.abc import Callable

import torch

from powerset_kernels.cpu.cardinality import counts_table
from powerset_kernels.cpu.launch import OPERATIONS_PER_MOVE, Share, kernel
from powerset_kernels.cpu.pointer import Pointer
from powerset_kernels.cpu.staging import Int, loop, minimum
from powerset_kernels.cpu.vector import Vector, where
from powerset_kernels.numerics import compute_dtype


def merge_blocks(blocks: torch.Tensor, out: torch.Tensor, bits: int, rule: str) -> None:
    """Each `2^bits` rows of `blocks` give a row of `out`, by way of float64.

    They are those of `element_sums` if `rule` is "elements", and else of `reduce_by_size`.
    """
    rows, columns = out.shape
    _merge_blocks(dtypes=(blocks.dtype, out.dtype), bits=bits, rule=rule).run(
        (rows, (out.numel() << bits) * OPERATIONS_PER_MOVE, 0),
        (blocks, out),
        counts_table(columns - 1, torch.float64),
        blocks.shape[1],
        columns,
    )


@kernel
def _merge_blocks(
    share: Share,
    blocks: Int,
    out: Int,
    counts: Int,
    width: Int,
    columns: Int,
    *,
    dtypes: tuple[torch.dtype, torch.dtype],
    bits: int,
    rule: str,
) -> None:
    combine: Callable[[Vector, Vector], Vector] = Vector.maximum if rule == "amax" else operator.add

    def term(row: Pointer, block: int, column: Int) -> Vector:
        if rule == "elements":
            # An element above the low ones takes the column of sets without it, or that with it.
            low = width - 2
            return (row + minimum(column, low) + ((block | 2 << bits) << low >> column & 1)).load(1)
        size = column - block.bit_count()
        nearest = minimum(size, width - 1, signed=False)
        value = (row + nearest).load(1)
        neutral = value.constant(-torch.inf if rule == "amax" else 0)
        return where(size.equals(nearest), value, neutral)

    for group in loop(share.first, share.last):
        first = Pointer.at(blocks, dtypes[0]) + (group << bits) * width
        for column in loop(0, columns):
            terms = [term(first + b * width, b, column).to(torch.float64) for b in range(1 << bits)]
            while len(terms) > 1:
                terms = list(map(combine, terms[::2], terms[1::2]))
            (total,) = terms
            if rule == "mean":
                total /= (Pointer.at(counts, torch.float64) + column).load(1)
            place = Pointer.at(out, dtypes[1]) + group * columns + column
            place.store(total.to(compute_dtype(dtypes[1])))
