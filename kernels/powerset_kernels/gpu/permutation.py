"""Permutations of the elements, on the GPU. The order is data, so a new one compiles nothing."""

import functools

import torch
import triton
import triton.language as tl

from powerset_kernels.gpu import device
from powerset_kernels.gpu.launch import Launch
from powerset_kernels.permutation_plan import plan_permutation

_RUN_BITS = 5


def permute(x: torch.Tensor, out: torch.Tensor, order: tuple[int, ...]) -> None:
    """New element i is old element `order[i]`. Values are only moved, whatever their dtype."""
    dtype = getattr(torch, f"int{8 * x.itemsize}")
    with device.selected(x):
        _launch(order, x.numel(), dtype, device.of(x))(x.view(dtype), out.view(dtype))


@functools.lru_cache(maxsize=256)
def _launch(order: tuple[int, ...], size: int, _dtype: torch.dtype, gpu: device.Device) -> Launch:
    plan = plan_permutation(order, _RUN_BITS)
    in_runs = *plan.source_rows, *plan.result_rows, *plan.source_tiles, *plan.result_tiles
    places = *plan.within_tile, *(bit - plan.run_bits for bit in in_runs)
    return Launch(
        _permute,
        gpu,
        size >> len(plan.within_tile),
        {"num_warps": 2},
        # Triton would compile anew for each entry that is 1 or a multiple of 16. These never are.
        places=tuple(2 * place + 3 for place in places) or (3,),
        RUN_BITS=plan.run_bits,
        ROW_BITS=len(plan.source_rows),
        OUTER_BITS=len(plan.source_tiles),
    )


@triton.jit(do_not_specialize=["first_program"])
def _permute(
    x: tl.tensor,
    out: tl.tensor,
    first_program: tl.int64,
    places: tl.tuple,
    RUN_BITS: tl.constexpr,
    ROW_BITS: tl.constexpr,
    OUTER_BITS: tl.constexpr,
) -> None:
    TILE_BITS: tl.constexpr = RUN_BITS + ROW_BITS
    OUTER: tl.constexpr = TILE_BITS + 2 * ROW_BITS
    tile = (first_program + tl.program_id(0)).to(tl.int64)
    row = tl.arange(0, 1 << ROW_BITS)[:, None].to(tl.int64)
    column = tl.arange(0, 1 << RUN_BITS)[None, :]
    signal = tile >> OUTER_BITS << OUTER_BITS + ROW_BITS
    source = _move_bits(tile, places, OUTER, OUTER_BITS) + _move_bits(
        row, places, TILE_BITS, ROW_BITS
    )
    result = _move_bits(tile, places, OUTER + OUTER_BITS, OUTER_BITS)
    result += _move_bits(row, places, TILE_BITS + ROW_BITS, ROW_BITS)

    values = tl.load(x + (signal + source) * (1 << RUN_BITS) + column).reshape(1 << TILE_BITS)
    if TILE_BITS > 0:
        values = tl.gather(
            values, _move_bits(tl.arange(0, 1 << TILE_BITS), places, 0, TILE_BITS), 0
        )
    values = values.reshape(1 << ROW_BITS, 1 << RUN_BITS)
    tl.store(out + (signal + result) * (1 << RUN_BITS) + column, values)


@triton.jit
def _move_bits(
    index: tl.tensor, places: tl.tuple, FIRST: tl.constexpr, BITS: tl.constexpr
) -> tl.tensor:
    """Moves each of the lowest `BITS` bits to its place, from `places[FIRST]` on."""
    moved = index * 0
    for bit in tl.static_range(BITS):
        moved += (index >> bit & 1) << (places[FIRST + bit] >> 1) - 1
    return moved
