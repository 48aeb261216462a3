"""Kronecker transforms on the CPU."""

import functools

import torch

from powerset_kernels.cpu.launch import Kernel
from powerset_kernels.cpu.transform_tile import Tile, transform_pass
from powerset_kernels.factors import Factor, compute_dtype
from powerset_kernels.plan import Step, TileLimits, plan_passes, plan_steps

# In bytes: a tile fits any level-2 cache, and a thread's chunk its share of the level-3 cache.
TILE_BYTE_LIMITS = TileLimits(largest=18, preferred=17, run=10)
CHUNK_BYTES_PER_THREAD = 4 << 20


def transform(
    x: torch.Tensor,
    out: torch.Tensor,
    n: int,
    inner: int,
    factor: Factor | torch.Tensor,
    elements: int | None = None,
    scale: float = 1.0,
) -> None:
    """Applies `factor` to each element of the middle axis of `(-1, 2^n, inner)`.

    `factor` may be an `(n, 2, 2)` table in the compute type. A complex table needs data whose real
    and imaginary parts alternate along `inner`. `elements` is a bit mask, or None for all of them.
    """
    kind: Factor | str
    if isinstance(factor, tuple):
        kind, table, factor_bytes = factor, 0, 0
    else:
        kind = "complex" if factor.is_complex() else "real"
        table, factor_bytes = factor.data_ptr(), 4 * factor.itemsize
    source, destination, itemsize = x.data_ptr(), out.data_ptr(), x.itemsize
    for variant, tiles, scratch_bytes, (pass_, start, size, share) in _launches(
        x.numel(), n, inner, x.dtype, kind, elements is not None, scale, torch.get_num_threads()
    ):
        low_bit, bits, stride, _ = pass_
        variant.run(
            tiles,
            size * (bits or 1),
            scratch_bytes,
            (destination if low_bit else source) + start * itemsize,
            destination + start * itemsize,
            size,
            stride,
            (elements or 0) >> low_bit,
            table + low_bit * factor_bytes,
            share,
        )


@functools.lru_cache(maxsize=256)
def _launches(
    size: int,
    n: int,
    inner: int,
    dtype: torch.dtype,
    factor: Factor | str,
    selective: bool,
    scale: float,
    threads: int,
) -> list[tuple[Kernel, int, int, Step]]:
    passes = plan_passes(n, inner, TILE_BYTE_LIMITS.in_values(compute_dtype(dtype).itemsize))
    launches = []
    for step in plan_steps(passes, size, threads * CHUNK_BYTES_PER_THREAD // dtype.itemsize, scale):
        tile = Tile.of(step.pass_, dtype)
        variant = transform_pass(
            tile=tile, factor=factor, selective=selective, scaled=step.scale != 1
        )
        launches.append((variant, tile.number_in(step.pass_, step.size), tile.scratch_bytes, step))
    return launches
