"""Between a weight's `(out, in, taps)` and the `(taps, out, in)` that the kernels work on."""

import functools

import torch
import triton
import triton.language as tl

from powerset_kernels.gpu import device
from powerset_kernels.gpu.launch import Launch, prepare_output
from powerset_kernels.gpu.values import loop, store
from powerset_kernels.plan import ceil_div

_ENTRIES, _MOST_PARTS = 32, 128  # in a tile


def by_tap(weight: torch.Tensor) -> torch.Tensor:
    if (taps := weight.permute(2, 0, 1)).is_contiguous():
        return taps
    taps = prepare_output(weight.new_empty(taps.shape))
    _move(weight, taps, 1, gathers=True)
    return taps


def add_parts(sums: torch.Tensor, weight: torch.Tensor) -> None:
    """`sums` is `(parts, taps, out, in)`."""
    _move(weight, sums, len(sums), gathers=False)


def _move(weight: torch.Tensor, taps: torch.Tensor, parts: int, gathers: bool) -> None:
    with device.selected(taps):
        launch = _launch(
            weight.shape, weight.stride(), parts, gathers, weight.dtype, device.of(taps)
        )
        launch(weight, taps)


@functools.lru_cache(maxsize=256)
def _launch(
    shape: torch.Size,
    strides: tuple[int, ...],
    parts: int,
    gathers: bool,
    _dtype: torch.dtype,
    gpu: device.Device,
) -> Launch:
    return Launch(
        _move_taps,
        gpu,
        ceil_div(shape.numel(), _ENTRIES),
        {"num_warps": 4 if parts > 1 else 1},
        parts=parts,
        entries=shape.numel(),
        outputs=shape[0],
        inputs=shape[1],
        output_stride=strides[0],
        input_stride=strides[1],
        tap_stride=strides[2],
        GATHERS=gathers,
        PARTS=_MOST_PARTS if parts > 1 else 1,
        ENTRIES=_ENTRIES,
    )


_SIZES = ["first_program", "parts", "entries", "outputs", "inputs"]


@triton.jit(do_not_specialize=[*_SIZES, "output_stride", "input_stride", "tap_stride"])
def _move_taps(
    weight: tl.tensor,
    taps: tl.tensor,
    first_program: tl.int64,
    parts: tl.int64,
    entries: tl.int64,
    outputs: tl.int64,
    inputs: tl.int64,
    output_stride: tl.int64,
    input_stride: tl.int64,
    tap_stride: tl.int64,
    GATHERS: tl.constexpr,
    PARTS: tl.constexpr,
    ENTRIES: tl.constexpr,
) -> None:
    entry = (first_program + tl.program_id(0)).to(tl.int64) * ENTRIES + tl.arange(0, ENTRIES)
    row, mask = entry // inputs, entry < entries
    weight += row // outputs * tap_stride + row % outputs * output_stride
    weight += entry % inputs * input_stride
    if GATHERS:
        tl.store(taps + entry, tl.load(weight, mask), mask)
    else:
        total = tl.full((PARTS, ENTRIES), 0, tl.float64)
        for first in loop(0, parts, PARTS):
            part = first + tl.arange(0, PARTS)[:, None]
            total += tl.load(
                taps + part * entries + entry[None, :], (part < parts) & mask[None, :], 0.0
            )
        store(weight, tl.sum(total, 0), mask)
