"""Kronecker transforms on the CPU."""

import functools
from collections.abc import Callable

import torch

from powerset_kernels.cpu.launch import Kernel
from powerset_kernels.cpu.transform_tile import Tile, transform_pass
from powerset_kernels.factors import Action, Factor, Fold, compute_dtype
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

    `factor` may be an `(n, 2, 2)` table in the compute type. A complex table needs data whose real
    and imaginary parts alternate along `inner`. `elements` is a bit mask, or None for all of them.
    """
    kind: Factor | Fold | str
    if isinstance(factor, tuple):
        kind, table = factor, 0
    else:
        kind, table = "complex" if factor.is_complex() else "real", factor.data_ptr()
    run = bind_transform(x.numel(), n, inner, x.dtype, kind, scale, elements, table)
    run(x.data_ptr(), out.data_ptr())


def bind_transform(
    size: int,
    n: int,
    inner: int,
    dtype: torch.dtype,
    factor: Factor | Fold | str,
    scale: float,
    elements: int | None = None,
    table: int = 0,
) -> Callable[[int, int], None]:
    """`transform` as a function of the addresses of `x` and `out`."""
    factor_bytes = compute_dtype(dtype).itemsize * (8 if factor == "complex" else 4)
    threads, launches = torch.get_num_threads(), []
    for variant, tiles, scratch_bytes, (pass_, start, values, share) in _launches(
        size, n, inner, dtype, factor, elements is not None, scale, threads
    ):
        low_bit, bits, stride, _ = pass_
        arguments = (
            values,
            stride,
            (elements or 0) >> low_bit,
            table + low_bit * factor_bytes,
            share,
        )
        launch = variant.bind(tiles, values * (bits or 1), scratch_bytes, *arguments)
        launches.append((launch, low_bit > 0, start * dtype.itemsize))

    def run(source: int, destination: int) -> None:
        for launch, is_later, offset in launches:
            launch((destination if is_later else source) + offset, destination + offset)

    return run if len(launches) > 1 else launches[0][0]


@functools.lru_cache(maxsize=256)
def _launches(
    size: int,
    n: int,
    inner: int,
    dtype: torch.dtype,
    factor: Factor | Fold | str,
    selective: bool,
    scale: float,
    threads: int,
) -> list[tuple[Kernel, int, int, Step]]:
    passes = _passes(size, n, inner, dtype, threads)
    launches = []
    for step in plan_steps(passes, size, threads * CHUNK_BYTES_PER_THREAD // dtype.itemsize, scale):
        tile = Tile.of(step.pass_, dtype)
        variant = transform_pass(
            tile=tile, factor=factor, selective=selective, scaled=step.scale != 1
        )
        launches.append((variant, tile.number_in(step.pass_, step.size), tile.scratch_bytes, step))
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
