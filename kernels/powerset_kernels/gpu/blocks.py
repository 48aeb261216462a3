"""The results of neighbouring blocks of a signal, merged on the GPU."""

import functools

import torch
import triton
import triton.language as tl

from powerset_kernels.gpu import device
from powerset_kernels.gpu.launch import Launch
from powerset_kernels.gpu.values import largest, ordered_bits, set_size, store
from powerset_kernels.numerics import set_counts
from powerset_kernels.plan import ceil_div

_TILE_BITS = 10


def merge_blocks(blocks: torch.Tensor, out: torch.Tensor, bits: int, rule: str) -> None:
    """Each `2^bits` rows of `blocks` give a row of `out`, by way of float64.

    They are those of `element_sums` if `rule` is "elements", and else of `reduce_by_size`.
    """
    with device.selected(out):
        sizes, dtypes = (*out.shape, blocks.shape[1], bits), (blocks.dtype, out.dtype)
        _launch(sizes, rule, dtypes, out.device, device.of(out))(blocks, out)


@functools.lru_cache(maxsize=256)
def _launch(
    sizes: tuple[int, ...],
    rule: str,
    _dtypes: tuple[torch.dtype, torch.dtype],
    place: torch.device,
    gpu: device.Device,
) -> Launch:
    rows, columns, width, bits = sizes
    tile_entries = 1 << _TILE_BITS - bits
    return Launch(
        _merge_blocks,
        gpu,
        ceil_div(rows * columns, tile_entries),
        {"num_warps": 4},
        counts=set_counts(columns - 1, torch.float64, place) if rule == "mean" else None,
        entries=rows * columns,
        WIDTH=width,
        COLUMNS=columns,
        RULE=rule,
        BITS=bits,
        ENTRIES=tile_entries,
    )


@triton.jit(do_not_specialize=["first_program", "entries"])
def _merge_blocks(
    blocks: tl.tensor,
    out: tl.tensor,
    first_program: tl.int64,
    counts: tl.tensor,
    entries: tl.int64,
    WIDTH: tl.constexpr,
    COLUMNS: tl.constexpr,
    RULE: tl.constexpr,
    BITS: tl.constexpr,
    ENTRIES: tl.constexpr,
) -> None:
    entry = (first_program + tl.program_id(0)).to(tl.int64) * ENTRIES + tl.arange(0, ENTRIES)
    block, column, mask = tl.arange(0, 1 << BITS)[:, None], entry % COLUMNS, entry < entries
    if RULE == "elements":
        # An element above the low ones takes the column of sets without it, or that with it.
        members = (block | 2 << BITS).to(tl.int64) << WIDTH - 2
        source = tl.minimum(column, WIDTH - 2) + (members >> column & 1)
    else:
        source = column - set_size(block, BITS)
    pointers = blocks + ((entry // COLUMNS << BITS) + block) * WIDTH + source
    exists = mask & (source >= 0) & (source < WIDTH)
    if RULE == "amax":
        total = largest(ordered_bits(tl.load(pointers, exists, float("-inf"))), 0)
    else:
        total = tl.sum(tl.load(pointers, exists, 0.0).to(tl.float64), 0)
    if counts is not None:
        total /= tl.load(counts + column)
    store(out + entry, total, mask)
