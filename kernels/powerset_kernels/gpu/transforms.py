"""Kronecker transforms on the GPU."""

import functools
from typing import NamedTuple

import torch

from powerset_kernels.factors import Action, Factor, Fold
from powerset_kernels.gpu import device, tuning
from powerset_kernels.gpu.launch import Launch
from powerset_kernels.gpu.transform_tile import transform_pass
from powerset_kernels.plan import (
    Pass,
    Step,
    TileLimits,
    ceil_div,
    plan_passes,
    plan_steps,
    split_evenly,
)

# In bytes. The largest tile takes half of a multiprocessor's registers; a run is a cache line.
TILE_BYTE_LIMITS = TileLimits(largest=17, preferred=15, run=7)
# Tuning works on this many times the level-2 cache, so that it times the memory behind it.
_SCRATCH_CACHES = 4
# Signed sums of aligned vectors need few registers beyond their values. By tile size, these limits
# keep several tiles on a multiprocessor, so that one loads while another computes.
_PLAIN_REGISTERS = {16 << 10: 168, 32 << 10: 168, 64 << 10: 128}


class Config(NamedTuple):
    thread_bytes: int  # each thread's share of a tile
    most_threads: int  # for a larger tile, the share grows instead
    chunked: bool  # whether the lower passes finish one cache-sized chunk before the next


CONFIGS = [
    Config(*threads, chunked) for chunked in (False, True) for threads in ((256, 256), (128, 512))
]


class _Problem(NamedTuple):
    """Everything but the batch size that shapes a transform's kernels."""

    n: int
    inner: int
    dtype: torch.dtype
    factor: Factor | Fold | str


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
    if not isinstance(factor, torch.Tensor):
        problem, table = _Problem(n, inner, out.dtype, factor), None
    elif factor.is_complex():
        problem, table = (
            _Problem(n, inner, out.dtype, "complex"),
            torch.view_as_real(factor.contiguous()),
        )
    else:
        problem, table = _Problem(n, inner, out.dtype, "real"), factor.contiguous()
    with device.selected(x):
        config = tuning.choose(
            transform_pass, problem, CONFIGS, x, lambda config: _trial(problem, config, out, table)
        )
        launches = _launches(problem, config, device.of(x), x.numel(), elements, scale, x.dtype)
        for is_first, launch in launches:
            launch(x if is_first else out, out, table)


@functools.lru_cache(maxsize=256)
def _launches(
    problem: _Problem,
    config: Config,
    gpu: device.Device,
    size: int,
    elements: int | None,
    scale: float,
    _source_dtype: torch.dtype,
) -> list[tuple[bool, Launch]]:
    passes = _passes(problem, gpu)
    if elements is not None:
        passes = [p for p in passes if elements >> p.low_bit & (1 << p.bits) - 1] or passes[:1]
    return [
        (step.pass_ is passes[0], _launch(problem, config, gpu, step, elements))
        for step in plan_steps(passes, size, _chunk(problem, config, gpu, size), scale)
    ]


def _trial(
    problem: _Problem, config: Config, x: torch.Tensor, table: torch.Tensor | None
) -> tuning.Trial:
    """The same passes on scratch memory. One that spans more than that gets closer rows."""
    gpu = device.of(x)
    most = 1 << (_SCRATCH_CACHES * gpu.cache_bytes // x.itemsize).bit_length() - 1
    passes = _passes(problem, gpu)
    steps = [Step(p._replace(stride=most >> p.bits), 0, most, 1) for p in passes if p.span > most]
    if fitting := [pass_ for pass_ in passes if pass_.span <= most]:
        size = most - most % fitting[-1].span
        steps += plan_steps(fitting, size, _chunk(problem, config, gpu, size), 1)
    scratch = x.new_zeros(most)
    launches = [_launch(problem, config, gpu, step, None) for step in steps]

    def run() -> None:
        for launch in launches:
            launch(scratch, scratch, table)

    return run


def _register_bytes(dtype: torch.dtype) -> int:
    return device.compute_type(dtype).primitive_bitwidth // 8


def _limits(dtype: torch.dtype, gpu: device.Device) -> TileLimits:
    """Threads exchange a tile through shared memory, so it has to fit there too."""
    largest = min(TILE_BYTE_LIMITS.largest, gpu.shared_bytes.bit_length() - 1)
    limits = TILE_BYTE_LIMITS._replace(largest=largest).in_values(_register_bytes(dtype))
    # Bytes get half a line, so that their passes still have enough rows.
    return limits._replace(run=TILE_BYTE_LIMITS.in_values(max(dtype.itemsize, 2)).run)


def _passes(problem: _Problem, gpu: device.Device) -> list[Pass]:
    return plan_passes(problem.n, problem.inner, _limits(problem.dtype, gpu))


def _chunk(problem: _Problem, config: Config, gpu: device.Device, size: int) -> int:
    # A third of the cache: the source passes through it too, and some data is held twice.
    return gpu.cache_bytes // (3 * problem.dtype.itemsize) if config.chunked else size


def _launch(
    problem: _Problem, config: Config, gpu: device.Device, step: Step, elements: int | None
) -> Launch:
    pass_ = step.pass_
    tile_bits = max(pass_.bits + pass_.column_bits, _limits(problem.dtype, gpu).preferred - 1)
    rows, tile_rows = step.size // pass_.stride, 1 << tile_bits - pass_.column_bits
    tile_bytes = _register_bytes(problem.dtype) << tile_bits
    threads = max(min(tile_bytes // config.thread_bytes, config.most_threads), gpu.warp_size)
    vector = 1 << device.vector_bits(problem.dtype, step.size if pass_.contiguous else pass_.stride)
    factor, fold = problem.factor, problem.factor if isinstance(problem.factor, Fold) else None
    is_paired = fold.has_levels if fold else factor == "complex"
    is_plain = not isinstance(factor, str | Fold) and vector > 1 and elements is None
    return Launch(
        transform_pass,
        gpu,
        ceil_div(rows, tile_rows) * pass_.column_blocks,
        # Which products the compiler fuses depends on the layout, and so on the configuration.
        {"num_warps": threads // gpu.warp_size, "enable_fp_fusion": False},
        _PLAIN_REGISTERS.get(tile_bytes, 255) if is_plain else 255,
        start=step.start,
        size=step.size,
        stride=pass_.stride,
        store_stride=pass_.stride,
        elements=elements or 0,
        low_bit=pass_.low_bit,
        scale=float(step.scale),
        FACTOR=None if fold else factor,
        RULE=fold and fold.rule,
        RECEIVER=fold and fold.receiver,
        PAIRED=is_paired,
        BITS=pass_.bits,
        ROWS=tile_rows,
        COLUMNS=1 << pass_.column_bits,
        REGISTER_BITS=max(split_evenly(pass_.bits, 4 if is_paired else 5), default=1),
        VECTOR=vector,
        CONTIGUOUS=pass_.contiguous,
        RAGGED=bool(rows % tile_rows or pass_.stride % (1 << pass_.column_bits)),
        SELECTIVE=elements is not None,
        SCALED=step.scale != 1,
        COMPUTE=device.compute_type(problem.dtype),
    )
