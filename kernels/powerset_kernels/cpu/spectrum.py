"""Transform, product and inverse of a signal that stays in the cache, on the CPU."""

import torch

from powerset_kernels.cpu import butterfly, target
from powerset_kernels.cpu.launch import Share, kernel
from powerset_kernels.cpu.pointer import Pointer
from powerset_kernels.cpu.staging import Int, loop
from powerset_kernels.cpu.transform_tile import Tile, transform_signal
from powerset_kernels.factors import Shift
from powerset_kernels.numerics import compute_dtype
from powerset_kernels.plan import ceil_log2

MOST_FILTERED_ELEMENTS = 16


def filter_spectrum(
    x: torch.Tensor, response: torch.Tensor, out: torch.Tensor, shift: Shift
) -> None:
    """The signals take the rows of `response` in turn. Spectra have its dtype."""
    n, wide = ceil_log2(x.shape[-1]), response.dtype
    tile = Tile(wide, n, 0, True, min(target.lane_count(wide), 2**n), False)
    _filter_spectrum(tile=tile, stored=x.dtype, shift=shift).run(
        (x.numel() >> n, 2 * (n + 1) * x.numel(), wide.itemsize << n),
        (x, response, out),
        response.numel() >> n,
    )


@kernel
def _filter_spectrum(
    share: Share,
    x: Int,
    responses: Int,
    out: Int,
    rows: Int,
    *,
    tile: Tile,
    stored: torch.dtype,
    shift: Shift,
) -> None:
    spectrum, lanes = Pointer.at(share.scratch, tile.dtype), tile.lanes
    scale = shift.inverse_scale**tile.bits
    for signal in loop(share.first, share.last):
        source, result = (Pointer.at(each, stored) + (signal << tile.bits) for each in (x, out))
        response = Pointer.at(responses, tile.dtype) + (signal % rows << tile.bits)
        transform_signal(tile, butterfly.signed(shift.fourier), source, spectrum)
        for place in loop(0, 1 << tile.bits, lanes):
            product = (spectrum + place).load(lanes) * (response + place).load(lanes)
            (spectrum + place).store(product if scale == 1 else product * product.constant(scale))
        transform_signal(tile, butterfly.signed(shift.inverse), spectrum, spectrum)
        for place in loop(0, 1 << tile.bits, lanes):
            values = (spectrum + place).load(lanes)
            (result + place).store(
                values if values.is_integer else values.to(compute_dtype(stored))
            )
