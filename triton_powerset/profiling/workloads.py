"""The ops that can be timed, each with its operands and its plain PyTorch form."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

import triton_powerset as tp
from powerset_kernels.factors import Factor
from triton_powerset._contract import CONVOLUTION_LIMITS, TRANSFORM_LIMITS
from triton_powerset._shifts import HADAMARD, MOBIUS, SHIFTS, ZETA
from triton_powerset.profiling import plain

Shapes = list[tuple[int, ...]]


class Workload(NamedTuple):
    fast: Callable[..., Tensor]
    plain: Callable[..., Tensor]
    # (n, channels) -> the shapes of the operands after the signal
    parameters: Callable[[int, int], Shapes] = lambda n, channels: []
    is_transform: bool = False  # takes `out=`
    is_layer: bool = False  # mixes channels
    least_n: int = 0
    copies: int = 1  # of the operands, in the result and the workspace

    @property
    def limits(self) -> dict[torch.dtype, float]:
        return CONVOLUTION_LIMITS if self.is_layer else TRANSFORM_LIMITS


def _elements(x: Tensor) -> int:
    return x.shape[-1].bit_length() - 1


def _named(fast: Callable[..., Tensor], factor: Factor) -> Workload:
    return Workload(
        fast, lambda x: plain.kron_transform(x, [factor] * _elements(x)), is_transform=True
    )


def workloads(shift: str = "difference") -> dict[str, Workload]:
    matrices = SHIFTS[shift]

    def shifted(op: Callable[..., Tensor]) -> Callable[..., Tensor]:
        return partial(op, shift=shift)

    def inverse_fourier(x: Tensor) -> Tensor:
        y = plain.kron_transform(x, [matrices.inverse] * _elements(x))
        return y if matrices.inverse_scale == 1 else y * matrices.inverse_scale ** _elements(x)

    def shift_by_even_elements(x: Tensor, out: Tensor | None = None) -> Tensor:
        return shifted(tp.apply_shift)(x, range(0, _elements(x), 2), out=out)

    return {
        "hadamard": _named(tp.hadamard, HADAMARD),
        "zeta": _named(tp.zeta, ZETA["subsets"]),
        "mobius": _named(tp.mobius, MOBIUS["subsets"]),
        "fourier": _named(shifted(tp.fourier), matrices.fourier),
        "inverse_fourier": Workload(
            shifted(tp.inverse_fourier), inverse_fourier, is_transform=True
        ),
        "frequency_response": _named(shifted(tp.frequency_response), matrices.response),
        "apply_shift": Workload(
            shift_by_even_elements,
            lambda x: plain.kron_transform(
                x, [None if e % 2 else matrices.matrix for e in range(_elements(x))]
            ),
            is_transform=True,
        ),
        "kron_transform": Workload(
            tp.kron_transform,
            plain.kron_transform,
            lambda n, channels: [(n, 2, 2)],
            is_transform=True,
            least_n=1,
        ),
        "conv": Workload(
            shifted(tp.conv),
            shifted(plain.conv),
            lambda n, channels: [(channels, channels, n + 1), (channels,)],
            is_layer=True,
        ),
        "diagonal_filter": Workload(
            tp.diagonal_filter,
            plain.diagonal_filter,
            lambda n, channels: [(channels, channels, 2**n)],
            is_layer=True,
        ),
        "merge_pool": Workload(tp.merge_pool, plain.merge_pool, least_n=2),
        "max_pool": Workload(tp.max_pool, plain.max_pool, least_n=1),
    }
