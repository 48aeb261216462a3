"""Convolutions of one hop, or none, on the GPU."""

import functools
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import torch

from powerset_kernels.factors import Factor, Pair, Shift
from powerset_kernels.gpu import device, tuning
from powerset_kernels.gpu.conv_forward import conv_forward
from powerset_kernels.gpu.conv_gradient import weight_gradient
from powerset_kernels.gpu.conv_taps import add_parts, by_tap
from powerset_kernels.gpu.launch import Launch, prepare_output
from powerset_kernels.plan import ceil_div, ceil_log2

# How channels are multiplied: by outer products, by `tl.dot` on ordinary cores, or on tensor cores.
Route = Literal["outer", "dot", "tensor"]

# With fewer channels on either side, most of a `tl.dot` would be padding.
_FEWEST_DOT_CHANNELS = 8
# Twice as many positions would not leave the float32 kernel enough registers.
_DOT_TILE = 128
# The weight gradient is split by shape alone. A float32 sum has 256 terms, and so loses less than
# 6e-6 even if all are equal. A part has several sums, or more where the workspace is full.
_TILES_PER_SUM = 16
SUMS_PER_PART = 4
WORKSPACE_BYTES = 32 << 20
# Tuning runs on the first values of the caller's input, and writes only what is written again.
_TRIAL_VALUES = 1 << 25


class Config(NamedTuple):
    num_warps: int
    num_stages: int  # loads in flight; with 1 they are not staged, and can hit the level-1 cache


FORWARD_CONFIGS: dict[Route, list[Config]] = {
    "outer": [Config(4, 1)],
    "dot": [Config(4, 2), Config(4, 1)],
    "tensor": [Config(4, 2), Config(4, 1), Config(4, 3)],
}
GRADIENT_CONFIGS: dict[Route, list[Config]] = {
    "outer": [Config(4, 1)],  # another number of warps would add in another order
    "dot": [Config(1, 1), Config(2, 1), Config(2, 2)],
    "tensor": [Config(2, 3), Config(2, 2), Config(4, 3)],
}


class _Layer(NamedTuple):
    """Everything but the batch size that shapes a convolution's kernels."""

    n: int
    hops: int
    in_channels: int
    out_channels: int
    matrix: Factor
    stored: torch.dtype  # of the signals that it reads
    dtype: torch.dtype
    allows_tf32: bool
    gpu: device.Device  # last, so that equal devices can share a tuning key

    @classmethod
    def of(cls, x: torch.Tensor, weight: torch.Tensor, shift: Shift) -> "_Layer":
        """`weight` may be its gradient."""
        (out_channels, in_channels, taps), dtype, gpu = weight.shape, weight.dtype, device.of(x)
        allows_tf32 = dtype == torch.float32 and gpu.is_nvidia and device.allows_tf32()
        sizes = ceil_log2(x.shape[-1]), min(taps - 1, 1), in_channels, out_channels
        return cls(*sizes, shift.matrix, x.dtype, dtype, allows_tf32, gpu)

    @property
    def taps(self) -> int:
        return 1 + self.hops * self.n

    @property
    def route(self) -> Route:
        if min(self.in_channels, self.out_channels) < _FEWEST_DOT_CHANNELS:
            return "outer"
        return "tensor" if self.dtype != torch.float32 or self.allows_tf32 else "dot"

    @property
    def avoids_sums(self) -> bool:
        """Tensor cores would take the sum of two float16 values as float16, which can overflow."""
        return self.dtype == torch.float16 and self.route == "tensor"

    @property
    def parts(self) -> tuple[Factor, ...]:
        """Matrices that add up to the shift. Each gets a product of its own."""
        (a, b), (c, d) = self.matrix
        if self.avoids_sums and (a * b or c * d):
            return ((a, 0), (0, d)), ((0, b), (c, 0))
        return (self.matrix,)

    @property
    def terms(self) -> list[tuple[Pair, Pair]]:
        """Columns and rows whose outer products add up to the shift."""
        top, bottom = self.matrix
        if self.avoids_sums:
            units = (1, 0), (0, 1)
            return [(units[i], units[j]) for i in (0, 1) for j in (0, 1) if self.matrix[i][j]]
        rows = (row for row in dict.fromkeys(self.matrix) if any(row))
        return [((int(row == top), int(row == bottom)), row) for row in rows]

    @property
    def outer_tile(self) -> int:
        """One vector of positions for each of 128 threads."""
        return 128 * device.VECTOR_BYTES // self.stored.itemsize

    def launch(self, kernel: Any, config: Config, programs: int, size: int, **more: Any) -> Launch:
        vector_bits = device.vector_bits(self.stored, 1 << self.n)
        return Launch(
            kernel,
            self.gpu,
            programs,
            config._asdict(),
            far_elements=self.n - vector_bits,
            size=size >> vector_bits,
            HOPS=self.hops,
            MATRIX=self.matrix,
            PART=self.parts[0],
            OTHER_PART=self.parts[1] if len(self.parts) > 1 else None,
            LEFT=tuple(column for column, _ in self.terms),
            RIGHT=tuple(row for _, row in self.terms),
            IN=self.in_channels,
            OUT=self.out_channels,
            VECTOR_BITS=vector_bits,
            PRECISION="tf32" if self.allows_tf32 else "ieee",
            COMPUTE=device.compute_type(self.dtype),
            **more,
        )


def has_conv(n: int, hops: int, channels: int) -> bool:
    return hops <= 1


def conv(
    x: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None,
    out: torch.Tensor,
    shift: Shift,
    relu: bool,
) -> None:
    """`out[b, o] = bias[o] + Σ weight[o, i, tap] · (x[b, i] shifted by the tap's element)`."""
    layer = _Layer.of(x, weight, shift)
    taps = by_tap(weight)
    bias = None if bias is None else bias.contiguous()

    def run(config: Config, size: int) -> None:
        _forward_launch(layer, config, size, relu)(x, taps, bias, out)

    _run_tuned(conv_forward, layer, FORWARD_CONFIGS[layer.route], x, run)


def conv_weight_gradient(
    gradient: torch.Tensor, x: torch.Tensor, out: torch.Tensor, shift: Shift
) -> None:
    """The gradient of `conv` for its weight. Its long sums are in float64.

    Without hops, a float64 `out` makes the products float64 too.
    """
    layer = _Layer.of(x, out, shift)

    def run(config: Config, size: int) -> torch.Tensor:
        parts, launch = _gradient_launch(layer, config, size)
        shape = parts, layer.taps, layer.out_channels, layer.in_channels
        sums = prepare_output(x.new_empty(shape, dtype=torch.float64))
        launch(gradient, x, sums)
        return sums

    add_parts(_run_tuned(weight_gradient, layer, GRADIENT_CONFIGS[layer.route], x, run), out)


def _run_tuned(
    kernel: Any,
    layer: _Layer,
    configs: list[Config],
    x: torch.Tensor,
    run: Callable[[Config, int], Any],
) -> Any:
    """`run` takes a configuration and the number of positions to work on."""
    size = x.numel() // layer.in_channels

    def trial(config: Config) -> tuning.Trial:
        most = _TRIAL_VALUES >> ceil_log2(max(layer.in_channels, layer.out_channels))
        return lambda: run(config, min(size, most))

    with device.selected(x):
        return run(tuning.choose(kernel, layer[:-1], configs, x, trial), size)


@functools.lru_cache(maxsize=256)
def _forward_launch(layer: _Layer, config: Config, size: int, relu: bool) -> Launch:
    itemsize = layer.dtype.itemsize
    if layer.route == "outer":
        in_block, out_block, tile = 1, _block(layer.out_channels, 1, 8), layer.outer_tile
    else:
        in_block = _block(layer.in_channels, 16, 32 if itemsize == 2 else 16)
        # From 64 rows on, newer GPUs take operands straight from shared memory. Triton 3.6 fails to
        # compile that for a float32 tile that was shifted in registers.
        out_block = _block(layer.out_channels, 16, 64 if itemsize == 2 else 32)
        tile = _DOT_TILE
    # Spreading a product over its pair costs less than a second product, but not on tensor cores.
    pairs_pay = layer.route == "dot" and len(layer.terms) == 1
    programs = ceil_div(size, tile) * ceil_div(layer.out_channels, out_block)
    return layer.launch(
        conv_forward,
        config,
        programs,
        size,
        PAIRED=min(layer.taps - 1, ceil_log2(tile)) if pairs_pay else 0,
        RELU=relu,
        IN_BLOCK=in_block,
        OUT_BLOCK=out_block,
        TILE=tile,
    )


@functools.lru_cache(maxsize=256)
def _gradient_launch(layer: _Layer, config: Config, size: int) -> tuple[int, Launch]:
    """The number of parts, and the launch that sums each."""
    if layer.route == "outer":
        in_block = _block(layer.in_channels, 1, 4 if layer.out_channels > 1 else 8)
        out_block, tile = _block(layer.out_channels, 1, 8 // in_block), layer.outer_tile
    else:
        in_block, out_block = _block(layer.in_channels, 16, 32), _block(layer.out_channels, 16, 32)
        tile = 16 if layer.route == "dot" else 128 // layer.dtype.itemsize
    taps = layer.taps
    most_parts = max(WORKSPACE_BYTES // (8 * taps * layer.out_channels * layer.in_channels), 1)
    parts = min(ceil_div(size, tile * _TILES_PER_SUM * SUMS_PER_PART), most_parts)
    blocks = ceil_div(layer.in_channels, in_block) * ceil_div(layer.out_channels, out_block)
    return parts, layer.launch(
        weight_gradient,
        config,
        parts * taps * blocks,
        size,
        parts=parts,
        IN_BLOCK=in_block,
        OUT_BLOCK=out_block,
        TILE=tile,
        TILES_PER_SUM=_TILES_PER_SUM,
        DOT=layer.route != "outer",
        INTERLEAVED=layer.route == "dot",
    )


def _block(channels: int, least: int, most: int) -> int:
    """The power of two that wastes least. A block also pays for its operands, as for 8 channels."""
    sizes = [1 << bits for bits in range(ceil_log2(least), ceil_log2(most) + 1)]
    return min(sizes, key=lambda block: ceil_div(channels, block) * (block + 8))
