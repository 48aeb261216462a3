"""Kronecker transforms on the CPU."""

import functools

import torch

from powerset_kernels.cpu.launch import Kernel
from powerset_kernels.cpu.transform_tile import Tile, transform_pass
from powerset_kernels.factors import Action, Factor, Fold
from powerset_kernels.numerics import compute_dtype
from powerset_kernels.plan import Pass, Step, TileLimits, plan_passes, plan_steps

# In bytes: these tiles fit any level-2 cache, and a thread's chunk its share of the level-3 cache.
TILE_BYTE_LIMITS = TileLimits(largest=18, preferred=17, run=10)
# With enough work for all threads. The largest is for a tile that holds a whole signal.
_GROWN_BYTE_LIMITS = TileLimits(largest=24, preferred=22, run=13)
CHUNK_BYTES_PER_THREAD = 4 << 20


def transform(
    x: torch.Tensor,
    out: torch.Tensor,
    n: int,
    inner: int,
    factor: Action,
    elements: int | None = None,
    scale: float = 1.0,
) -> None:
    """Applies `factor` to each element of the middle axis of `(-1, 2^n, inner)`.

    `factor` may be an `(n, 2, 2)` table in the compute type, with any strides. A complex table
    needs data whose real and imaginary parts alternate along `inner`. `elements` is a bit mask, or
    None for all of them. `x` may have a narrower floating-point type than `out`.
    """
    kind: Factor | Fold | str
    if isinstance(factor, tuple):
        kind, table, layout = factor, [], [0] * 4  # no address and no strides
    else:
        kind = "complex" if factor.is_complex() else "real"
        table, layout = [factor], list(factor.stride())
    options = x.dtype, out.dtype, kind, elements is not None, scale, torch.get_num_threads()
    for variant, work, (pass_, start, size, share) in _launches(x.numel(), n, inner, *options):
        scalars = start, size, pass_.stride, pass_.low_bit, elements or 0, share
        variant.run(work, (out if pass_.low_bit else x, out, *table), *layout, *scalars)


@functools.lru_cache(maxsize=256)
def _launches(
    size: int,
    n: int,
    inner: int,
    source: torch.dtype,
    dtype: torch.dtype,
    factor: Factor | Fold | str,
    selective: bool,
    scale: float,
    threads: int,
) -> list[tuple[Kernel, tuple[int, int, int], Step]]:
    passes = _passes(size, n, inner, dtype, threads)
    launches = []
    for step in plan_steps(passes, size, threads * CHUNK_BYTES_PER_THREAD // dtype.itemsize, scale):
        tile = Tile.of(step.pass_, dtype)
        variant = transform_pass(
            tile=tile,
            stored=dtype if step.pass_.low_bit else source,
            factor=factor,
            selective=selective,
            scaled=step.scale != 1,
        )
        work = (
            tile.number_in(step.pass_, step.size),
            step.size * (tile.bits or 1),
            tile.scratch_bytes,
        )
        launches.append((variant, work, step))
    return launches


def _passes(size: int, n: int, inner: int, dtype: torch.dtype, threads: int) -> list[Pass]:
    """A contiguous tile is swept depth first, so it may outgrow the caches to save passes."""
    wide = compute_dtype(dtype)
    small = TILE_BYTE_LIMITS.in_values(wide.itemsize)
    # Half types are rounded between passes, so their plan must not follow the number of threads.
    if wide != dtype or size < 4 * threads << small.largest:
        return plan_passes(n, inner, small)
    whole, grown, run = _GROWN_BYTE_LIMITS.in_values(dtype.itemsize)
    if inner == 1 and n <= whole and size >= 2 * threads << n:
        return [Pass(0, n, 1, 0)]  # no values move between cores
    grown = min(grown, (size // (4 * threads)).bit_length() - 1)
    passes = plan_passes(n, inner, TileLimits(grown, grown, run))
    # A strided tile goes through scratch memory, which has to stay in cache.
    widths = (min(p.column_bits, max(small.largest + 1 - p.bits, run - 1)) for p in passes)
    return [
        pass_ if pass_.contiguous else pass_._replace(column_bits=width)
        for pass_, width in zip(passes, widths, strict=True)
    ]
