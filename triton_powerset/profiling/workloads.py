"""The ops that can be timed, each with its operands and its plain PyTorch form."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Literal, NamedTuple

import torch
from torch import Tensor

import triton_powerset as tp
from powerset_kernels.factors import Factor
from powerset_kernels.taps import tap_count
from triton_powerset._contract import CONVOLUTION_LIMITS, TRANSFORM_LIMITS
from triton_powerset._shifts import HADAMARD, MOBIUS, SHIFTS, ZETA
from triton_powerset._transforms import Reduction
from triton_powerset.ops.modes import untraced
from triton_powerset.profiling import plain

Shapes = list[tuple[int, ...]]
Numbers = Literal["float", "complex", "integer"]

_REAL: tuple[Numbers, ...] = "float", "integer"
_ANY: tuple[Numbers, ...] = *_REAL, "complex"


class Workload(NamedTuple):
    fast: Callable[..., Tensor]
    plain: Callable[..., Tensor]
    # (n, channels) -> the shapes of the operands after the signal
    parameters: Callable[[int, int], Shapes] = lambda n, channels: []
    kind: Literal["transform", "layer", "other", "pooling"] = "pooling"
    least_n: int = 0
    copies: int = 1  # of the operands, in the result and the workspace
    plain_copies: int = 3  # what the plain form needs beyond that
    numbers: tuple[Numbers, ...] = ("float",)
    length: Callable[[int], int] = lambda n: 2**n  # of the first operand's last axis

    @property
    def limits(self) -> dict[torch.dtype, float]:
        return TRANSFORM_LIMITS if self.kind in ("transform", "pooling") else CONVOLUTION_LIMITS

    @property
    def is_heavy(self) -> bool:
        return self.copies > 8

    @property
    def usual_sizes(self) -> list[int]:
        return [6, 10, 14] if self.kind == "layer" or self.is_heavy else [8, 14, 20]


def _transform(fast: Callable[..., Tensor], slow: Callable[..., Tensor]) -> Workload:
    return Workload(fast, slow, kind="transform", numbers=_ANY)


def _named(fast: Callable[..., Tensor], factor: Factor) -> Workload:
    return _transform(fast, partial(plain.named_transform, factor=factor))


def _folded(
    reduce: Reduction, combine: Callable[[Tensor, Tensor], Tensor], *numbers: Numbers
) -> Workload:
    fast, slow = partial(tp.zeta, reduce=reduce), partial(plain.folded_zeta, combine=combine)
    return Workload(fast, slow, kind="transform", numbers=numbers)


def _with_positive_widths(pool: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x, centers, widths: pool(x, centers, widths.abs())


def _on_a_ring(convolve: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """The graph is made once, outside the timed calls."""
    return lambda x, weight: convolve(x, _ring(x.shape[-1], weight.shape[-1], x.device), weight)


@untraced
def _ring(vertices: int, taps: int, device: torch.device) -> Tensor:
    return _cached_ring(vertices, taps, device)


@lru_cache(maxsize=2)
def _cached_ring(vertices: int, taps: int, device: torch.device) -> Tensor:
    with torch.inference_mode(False):  # a later call may have to save it for a gradient
        return ((torch.arange(taps)[:, None] + torch.arange(vertices)) % vertices).to(device)


def workloads(shift: str = "difference") -> dict[str, Workload]:
    matrices = SHIFTS[shift]

    def shifted(op: Callable[..., Tensor]) -> Callable[..., Tensor]:
        return partial(op, shift=shift)

    def shift_by_even_elements(x: Tensor, dim: int = -1, out: Tensor | None = None) -> Tensor:
        even = range(0, x.shape[dim].bit_length() - 1, 2)
        return shifted(tp.apply_shift)(x, even, dim=dim, out=out)

    return {
        "hadamard": _named(tp.hadamard, HADAMARD),
        "zeta": _named(tp.zeta, ZETA["subsets"]),
        "zeta_amax": _folded("amax", plain.first_maximum, *_REAL),
        "zeta_amin": _folded("amin", plain.first_minimum, *_REAL),
        "zeta_logsumexp": _folded("logsumexp", torch.logaddexp, "float"),
        "zeta_xor": _folded("xor", torch.bitwise_xor, "integer"),
        "mobius": _named(tp.mobius, MOBIUS["subsets"]),
        "fourier": _named(shifted(tp.fourier), matrices.fourier),
        "inverse_fourier": _transform(shifted(tp.inverse_fourier), shifted(plain.inverse_fourier)),
        "frequency_response": _named(shifted(tp.frequency_response), matrices.response),
        "apply_shift": _transform(
            shift_by_even_elements,
            lambda x: plain.kron_transform(
                x, [None if e % 2 else matrices.matrix for e in range(plain.elements(x))]
            ),
        ),
        "kron_transform": Workload(
            tp.kron_transform,
            plain.kron_transform,
            lambda n, channels: [(n, 2, 2)],
            kind="transform",
            least_n=1,
            numbers=("float", "complex"),
        ),
        "conv": Workload(
            shifted(tp.conv),
            shifted(plain.conv),
            lambda n, channels: [(channels, channels, n + 1), (channels,)],
            kind="layer",
        ),
        "conv_two_hops": Workload(
            partial(shifted(tp.conv), hops=2),
            partial(shifted(plain.multi_hop_conv), hops=2),
            lambda n, channels: [(channels, channels, tap_count(n, 2))],
            kind="layer",
            copies=8,
        ),
        "spectral_conv": Workload(
            shifted(tp.spectral_conv),
            shifted(plain.spectral_conv),
            lambda n, channels: [(channels, channels, 2**n)],
            kind="layer",
            copies=4,
        ),
        "convolve": Workload(
            shifted(tp.convolve),
            shifted(plain.convolve),
            lambda n, channels: [(channels, 2**n)],
            kind="other",
            copies=8,
            numbers=_ANY,
        ),
        "subset_convolve": Workload(
            tp.subset_convolve,
            plain.subset_convolve,
            lambda n, channels: [(channels, 2**n)],
            kind="other",
            copies=100,
            numbers=("float", "complex"),
        ),
        "matched_pattern": Workload(
            lambda h: shifted(tp.matched_pattern)(h, range(0, plain.elements(h), 2)),
            lambda h: shifted(plain.matched_pattern)(h, range(0, plain.elements(h), 2)),
            kind="other",
            copies=8,
        ),
        "subset_sums": Workload(
            tp.subset_sums, plain.subset_sums, numbers=_ANY, length=lambda n: n, least_n=1
        ),
        "shapley_values": Workload(
            tp.games.shapley_values, plain.shapley_values, kind="other", least_n=1
        ),
        "banzhaf_values": Workload(
            tp.games.banzhaf_values, plain.banzhaf_values, kind="other", least_n=1
        ),
        "interactions": Workload(
            lambda v: tp.games.interactions(v).scores,
            plain.pair_interactions,
            kind="other",
            least_n=2,
            copies=6,
        ),
        "energy_by_order": Workload(
            tp.games.energy_by_order, plain.energy_by_order, kind="other", least_n=2, copies=4
        ),
        "cut": Workload(tp.hypergraph.cut, plain.cut, kind="other", copies=8, numbers=_ANY),
        "vertex_patterns": Workload(
            tp.hypergraph.vertex_patterns, plain.vertex_patterns, kind="other", least_n=1
        ),
        "diagonal_filter": Workload(
            tp.diagonal_filter,
            plain.diagonal_filter,
            lambda n, channels: [(channels, channels, 2**n)],
            kind="layer",
        ),
        "merge_pool": Workload(tp.merge_pool, plain.merge_pool, least_n=2),
        "max_pool": Workload(tp.max_pool, plain.max_pool, least_n=1),
        "avg_pool": Workload(tp.avg_pool, plain.avg_pool, least_n=1),
        "spectral_pool": Workload(
            shifted(tp.spectral_pool), shifted(plain.spectral_pool), least_n=1
        ),
        "cardinality_pool": Workload(tp.cardinality_pool, plain.cardinality_pool),
        "cardinality_pool_amax": Workload(
            partial(tp.cardinality_pool, reduce="amax"), plain.largest_by_size
        ),
        "histogram_pool": Workload(
            _with_positive_widths(tp.histogram_pool),
            _with_positive_widths(plain.histogram_pool),
            lambda n, channels: [(channels, 8)] * 2,
            kind="other",
            plain_copies=64,
        ),
        "neighborhood_conv": Workload(
            _on_a_ring(tp.neighborhood_conv),
            _on_a_ring(plain.neighborhood_conv),
            lambda n, channels: [(channels, channels, 5)],
            kind="layer",
            copies=8,
        ),
        "permute_elements": Workload(
            lambda x: tp.permute_elements(x, range(plain.elements(x))[::-1]),
            plain.reverse_elements,
            numbers=_ANY,
        ),
    }
