"""The ops that can be timed, each with its operands and its plain PyTorch form."""

from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple

import torch
from torch import Tensor

import triton_powerset as tp
from powerset_kernels.factors import Factor
from triton_powerset._contract import CONVOLUTION_LIMITS, TRANSFORM_LIMITS
from triton_powerset._shifts import HADAMARD, MOBIUS, SHIFTS, ZETA
from triton_powerset._taps import tap_count
from triton_powerset.profiling import plain

Shapes = list[tuple[int, ...]]


class Workload(NamedTuple):
    fast: Callable[..., Tensor]
    plain: Callable[..., Tensor]
    # (n, channels) -> the shapes of the operands after the signal
    parameters: Callable[[int, int], Shapes] = lambda n, channels: []
    kind: Literal["transform", "layer", "filter", "pooling"] = "pooling"
    least_n: int = 0
    copies: int = 1  # of the operands, in the result and the workspace

    @property
    def limits(self) -> dict[torch.dtype, float]:
        return CONVOLUTION_LIMITS if self.kind in ("layer", "filter") else TRANSFORM_LIMITS


def _elements(x: Tensor) -> int:
    return x.shape[-1].bit_length() - 1


def _named(fast: Callable[..., Tensor], factor: Factor) -> Workload:
    return Workload(fast, partial(plain.named_transform, factor=factor), kind="transform")


def workloads(shift: str = "difference") -> dict[str, Workload]:
    matrices = SHIFTS[shift]

    def shifted(op: Callable[..., Tensor]) -> Callable[..., Tensor]:
        return partial(op, shift=shift)

    def shift_by_even_elements(x: Tensor, out: Tensor | None = None) -> Tensor:
        return shifted(tp.apply_shift)(x, range(0, _elements(x), 2), out=out)

    return {
        "hadamard": _named(tp.hadamard, HADAMARD),
        "zeta": _named(tp.zeta, ZETA["subsets"]),
        "mobius": _named(tp.mobius, MOBIUS["subsets"]),
        "fourier": _named(shifted(tp.fourier), matrices.fourier),
        "inverse_fourier": Workload(
            shifted(tp.inverse_fourier), shifted(plain.inverse_fourier), kind="transform"
        ),
        "frequency_response": _named(shifted(tp.frequency_response), matrices.response),
        "apply_shift": Workload(
            shift_by_even_elements,
            lambda x: plain.kron_transform(
                x, [None if e % 2 else matrices.matrix for e in range(_elements(x))]
            ),
            kind="transform",
        ),
        "kron_transform": Workload(
            tp.kron_transform,
            plain.kron_transform,
            lambda n, channels: [(n, 2, 2)],
            kind="transform",
            least_n=1,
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
            kind="filter",
            copies=8,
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
        "permute_elements": Workload(
            lambda x: tp.permute_elements(x, range(_elements(x))[::-1]), plain.reverse_elements
        ),
    }
