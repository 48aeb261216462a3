"""Convolution layers."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from powerset_kernels.taps import tap_count, tap_masks
from triton_powerset import _checks
from triton_powerset._filtering import conv, spectral_conv
from triton_powerset._patterns import strongest_input
from triton_powerset._shifts import ShiftName
from triton_powerset._transforms import frequency_response
from triton_powerset.nn._base import Device, Filter
from triton_powerset.nn._init import init_taps_


class PowersetConv(Filter):
    """`tp.conv` with a learned `weight` of shape `(out, in, taps)`, and a learned `bias`.

    >>> tp.nn.PowersetConv(1, 32, n=10)(torch.randn(8, 1, 1024)).shape
    torch.Size([8, 32, 1024])
    """

    weight: nn.Parameter

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        n: int,
        hops: int = 1,
        shift: ShiftName = "difference",
        bias: bool = True,
        *,
        relu: bool = False,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(in_channels, out_channels, n, shift)
        self.hops = _checks.integer("PowersetConv", "hops", hops, least=0)
        self.relu = relu
        self._create("weight", tap_count(self.n, self.hops), bias, device, dtype)

    def reset_parameters(self) -> None:
        super().reset_parameters()
        init_taps_(self.weight, self.n, self.hops, self.shift)

    def forward(self, x: Tensor) -> Tensor:
        return conv(x, self.weight, self.bias, shift=self.shift, hops=self.hops, relu=self.relu)

    def matched_patterns(self, subset: Iterable[int]) -> Tensor:
        """`(out, in, 2^n)`: for each output channel, its strongest input of norm 1 at `subset`."""
        filters = self.weight.new_zeros(self.out_channels, self.in_channels, 2**self.n)
        filters[..., tap_masks(self.n, self.hops).tolist()] = self.weight
        return strongest_input("matched_patterns", filters, subset, self.shift, (-2, -1))

    def _options(self) -> str:
        return f"{super()._options()}, hops={self.hops}, relu={self.relu}"


class SpectralConv(Filter):
    """`tp.spectral_conv` with a learned `response` of shape `(out, in, 2^n)`, and a `bias`.

    It starts as a one-hop filter, because independent responses would amplify by about `2^(n/2)`.

    >>> tp.nn.SpectralConv(2, 3, n=4)(torch.randn(8, 2, 16)).shape
    torch.Size([8, 3, 16])
    """

    response: nn.Parameter

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        n: int,
        shift: ShiftName = "difference",
        bias: bool = True,
        *,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(in_channels, out_channels, n, shift)
        self._create("response", 2**self.n, bias, device, dtype)

    @torch.no_grad()
    def reset_parameters(self) -> None:
        super().reset_parameters()
        taps = self.response.new_empty(self.out_channels, self.in_channels, self.n + 1)
        init_taps_(taps, self.n, 1, self.shift)
        # On a grid that the dtype holds for every sum of taps, the response is not rounded.
        limits, largest = torch.finfo(taps.dtype), taps.abs().sum(-1, keepdim=True)
        step = (limits.eps * largest.log2().ceil().exp2()).clamp(min=limits.tiny)
        self.response.zero_()[..., tap_masks(self.n, 1).tolist()] = (taps / step).trunc() * step
        frequency_response(self.response, self.shift, out=self.response)

    def forward(self, x: Tensor) -> Tensor:
        return spectral_conv(x, self.response, self.bias, shift=self.shift)
