"""Transform, product and inverse of a signal that stays on chip, on the GPU."""

import functools

import torch
import triton
import triton.language as tl

from powerset_kernels.factors import Shift
from powerset_kernels.gpu import device
from powerset_kernels.gpu.launch import Launch
from powerset_kernels.gpu.transform_tile import transform_real
from powerset_kernels.gpu.values import store, widened
from powerset_kernels.plan import ceil_div, ceil_log2, split_evenly

# In float64, such a tile fits the shared memory of every target.
MOST_FILTERED_ELEMENTS = 13
_LEAST_TILE_BITS = 11
_THREAD_BITS = 5  # of the values that a thread holds


def filter_spectrum(
    x: torch.Tensor, response: torch.Tensor, out: torch.Tensor, shift: Shift
) -> None:
    """The signals take the rows of `response` in turn. Spectra have its dtype."""
    with device.selected(x):
        sizes = ceil_log2(x.shape[-1]), x.numel(), response.numel()
        _launch(sizes, shift, (x.dtype, response.dtype), device.of(x))(x, response, out)


@functools.lru_cache(maxsize=256)
def _launch(
    sizes: tuple[int, int, int],
    shift: Shift,
    dtypes: tuple[torch.dtype, torch.dtype],
    gpu: device.Device,
) -> Launch:
    n, size, response_size = sizes
    tile_bits = max(n, _LEAST_TILE_BITS)
    return Launch(
        _filter_spectrum,
        gpu,
        ceil_div(size, 1 << tile_bits),
        {"num_warps": (1 << tile_bits - _THREAD_BITS) // gpu.warp_size},
        signals=size >> n,
        rows=response_size >> n,
        FOURIER=shift.fourier,
        INVERSE=shift.inverse,
        SCALE=shift.inverse_scale**n,
        N=n,
        SIGNALS=1 << tile_bits - n,
        REGISTER_BITS=max(split_evenly(n, _THREAD_BITS), default=1),
    )


@triton.jit(do_not_specialize=["first_program", "signals", "rows"])
def _filter_spectrum(
    x: tl.tensor,
    response: tl.tensor,
    out: tl.tensor,
    first_program: tl.int64,
    signals: tl.int64,
    rows: tl.int64,
    FOURIER: tl.constexpr,
    INVERSE: tl.constexpr,
    SCALE: tl.constexpr,
    N: tl.constexpr,
    SIGNALS: tl.constexpr,
    REGISTER_BITS: tl.constexpr,
) -> None:
    signal = (first_program + tl.program_id(0)).to(tl.int64) * SIGNALS + tl.arange(0, SIGNALS)
    subsets, mask = tl.arange(0, 1 << N)[None, :], signal[:, None] < signals
    offsets = signal[:, None] * (1 << N) + subsets
    tile = tl.load(x + offsets, mask)
    tile = (widened(tile) if tile.dtype.is_floating() else tile).to(response.dtype.element_ty)
    tile = _transformed(tile, FOURIER, N, REGISTER_BITS)
    tile *= tl.load(response + (signal % rows)[:, None] * (1 << N) + subsets)
    if SCALE != 1:
        tile *= SCALE
    store(out + offsets, _transformed(tile, INVERSE, N, REGISTER_BITS), mask)


@triton.jit
def _transformed(
    tile: tl.tensor, FACTOR: tl.constexpr, N: tl.constexpr, REGISTER_BITS: tl.constexpr
) -> tl.tensor:
    flat = tile.reshape(tile.numel)
    for done in tl.static_range(0, N, REGISTER_BITS):
        flat = transform_real(
            flat, None, None, 0, 1 << done, min(REGISTER_BITS, N - done), FACTOR, None, None
        )
    return flat.reshape(tile.shape)
