"""One-hop convolutions on the GPU."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from powerset_kernels.factors import Factor, Pair, Shift
from powerset_kernels.gpu import device, tuning
from powerset_kernels.gpu.conv_forward import conv_forward
from powerset_kernels.gpu.conv_gradient import weight_gradient
from powerset_kernels.gpu.launch import Launch
from powerset_kernels.plan import ceil_div, ceil_log2

# With fewer channels on either side, most of a `tl.dot` would be padding.
_FEWEST_DOT_CHANNELS = 8
# The weight gradient is split by shape alone. A part is at least this many float32 sums, and
# there are no more parts than fit the workspace.
SUMS_PER_PART = 8
WORKSPACE_BYTES = 32 << 20
# Tuning runs on the first values of the caller's input, and writes only what is written again.
_TRIAL_VALUES = 1 << 25


class Config(NamedTuple):
    num_warps: int
    num_stages: int  # loads in flight; with 1 they are not staged, and can hit the level-1 cache


FORWARD_CONFIGS = Config(4, 2), Config(4, 1), Config(4, 3), Config(8, 2)
GRADIENT_CONFIGS = Config(4, 2), Config(4, 3), Config(2, 2)


class _Layer(NamedTuple):
    """Everything but the batch size that shapes a convolution's kernels."""

    n: int
    in_channels: int
    out_channels: int
    matrix: Factor
    dtype: torch.dtype
    precision: str

    @classmethod
    def of(cls, x: torch.Tensor, out_channels: int, shift: Shift) -> "_Layer":
        # This follows `torch.set_float32_matmul_precision`, and the newer switches too.
        allows_tf32 = (
            x.dtype == torch.float32 and torch.backends.cuda.matmul.fp32_precision == "tf32"
        )
        _, in_channels, length = x.shape
        precision = "tf32" if allows_tf32 else "ieee"
        return cls(ceil_log2(length), in_channels, out_channels, shift.matrix, x.dtype, precision)

    @property
    def uses_dot(self) -> bool:
        return min(self.in_channels, self.out_channels) >= _FEWEST_DOT_CHANNELS

    def keywords(self, gpu: device.Device) -> dict[str, Any]:
        return {
            "n": self.n,
            "MATRIX": self.matrix,
            "IN": self.in_channels,
            "OUT": self.out_channels,
            "VECTOR_BITS": device.vector_bits(self.dtype, 1 << self.n),
            "PRECISION": self.precision if gpu.is_nvidia else "ieee",
            "COMPUTE": device.compute_type(self.dtype),
        }


def conv(
    x: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None,
    out: torch.Tensor,
    shift: Shift,
    relu: bool,
) -> None:
    """`out[b, o] = bias[o] + Σ weight[o, i, tap] · (x[b, i] shifted by the tap's element)`."""
    layer, gpu = _Layer.of(x, weight.shape[0], shift), device.of(x)
    tensors = (
        x,
        weight.permute(2, 0, 1).contiguous(),
        bias if bias is None else bias.contiguous(),
        out,
    )

    def run(config: Config, size: int) -> None:
        _forward_launch(layer, config, gpu, size, relu)(*tensors)

    _run_tuned(conv_forward, layer, FORWARD_CONFIGS, x, run)


def conv_weight_gradient(gradient: torch.Tensor, x: torch.Tensor, shift: Shift) -> torch.Tensor:
    """The float64 gradient of `conv` for its weight."""
    layer, gpu = _Layer.of(x, gradient.shape[1], shift), device.of(x)

    def run(config: Config, size: int) -> torch.Tensor:
        parts, launch = _gradient_launch(layer, config, gpu, size)
        shape = parts, layer.n + 1, layer.out_channels, layer.in_channels
        sums = x.new_empty(shape, dtype=torch.float64)
        launch(gradient, x, sums)
        return sums.sum(0).permute(1, 2, 0)

    # Without `tl.dot`, the order of the sums would depend on the number of warps.
    configs = GRADIENT_CONFIGS if layer.uses_dot else GRADIENT_CONFIGS[:1]
    return _run_tuned(weight_gradient, layer, configs, x, run)


def _run_tuned(
    kernel: Any,
    layer: _Layer,
    configs: tuple[Config, ...],
    x: torch.Tensor,
    run: Callable[[Config, int], Any],
) -> Any:
    """`run` takes a configuration and the number of positions to work on."""
    size = x.numel() // layer.in_channels

    def trial(config: Config) -> tuning.Trial:
        most = _TRIAL_VALUES >> ceil_log2(max(layer.in_channels, layer.out_channels))
        return lambda: run(config, min(size, most))

    with device.selected(x):
        return run(tuning.choose(kernel, layer, configs, x, trial), size)


@functools.lru_cache(maxsize=256)
def _forward_launch(
    layer: _Layer, config: Config, gpu: device.Device, size: int, relu: bool
) -> Launch:
    itemsize = layer.dtype.itemsize
    if layer.uses_dot:
        in_block = _block(layer.in_channels, 16, 32 if itemsize == 2 else 16)
        out_block = _block(layer.out_channels, 16, 32 if itemsize == 8 else 64)
        tile = 128 if out_block == 64 or itemsize == 8 else 256
    else:  # one vector of positions for each of 128 threads
        in_block, tile = 1, 128 * device.VECTOR_BYTES // itemsize
        out_block = _block(layer.out_channels, 1, 8)
    return Launch(
        conv_forward,
        gpu,
        ceil_div(size, tile) * ceil_div(layer.out_channels, out_block),
        config._asdict(),
        **layer.keywords(gpu),
        size=size,
        RELU=relu,
        IN_BLOCK=in_block,
        OUT_BLOCK=out_block,
        TILE_BITS=ceil_log2(tile),
    )


@functools.lru_cache(maxsize=256)
def _gradient_launch(
    layer: _Layer, config: Config, gpu: device.Device, size: int
) -> tuple[int, Launch]:
    """The number of parts, and the launch that sums each."""
    itemsize = layer.dtype.itemsize
    if layer.uses_dot:
        in_block, out_block = _block(layer.in_channels, 16, 32), _block(layer.out_channels, 16, 32)
        tile = 128 // itemsize
    else:
        in_block = _block(layer.in_channels, 1, 8 >> ceil_log2(min(layer.out_channels, 2)))
        out_block = _block(layer.out_channels, 1, 8 // in_block)
        tile = 128 * device.VECTOR_BYTES // itemsize
    # 256 terms in float32 lose less than 4e-6, even if all are equal.
    tiles_per_sum = 16 if itemsize == 2 else 8
    matrices = (layer.n + 1) * layer.out_channels * layer.in_channels
    most_parts = max(WORKSPACE_BYTES // (8 * matrices), 1)
    granule = tile * tiles_per_sum * SUMS_PER_PART
    part_size = ceil_div(size, most_parts * granule) * granule
    parts = ceil_div(size, part_size)
    blocks = ceil_div(layer.in_channels, in_block) * ceil_div(layer.out_channels, out_block)
    return parts, Launch(
        weight_gradient,
        gpu,
        parts * (layer.n + 1) * blocks,
        config._asdict(),
        **layer.keywords(gpu),
        size=size,
        part_size=part_size,
        TERMS=_rank_one_terms(layer.matrix),
        IN_BLOCK=in_block,
        OUT_BLOCK=out_block,
        TILE=tile,
        TILES_PER_SUM=tiles_per_sum,
        DOT=layer.uses_dot,
    )


def _block(channels: int, least: int, most: int) -> int:
    """The power of two that wastes least. A block also pays for its operands, as for 8 channels."""
    sizes = [1 << bits for bits in range(ceil_log2(least), ceil_log2(most) + 1)]
    return min(sizes, key=lambda block: ceil_div(channels, block) * (block + 8))


def _rank_one_terms(matrix: Factor) -> tuple[tuple[Pair, Pair], ...]:
    """Columns and rows whose outer products add up to `matrix`."""
    rows = sorted(set(matrix) - {(0, 0)})
    return tuple(((int(matrix[0] == row), int(matrix[1] == row)), row) for row in rows)
