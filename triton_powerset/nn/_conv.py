"""Convolution layers."""

import math

import torch
from torch import Tensor, nn

from triton_powerset import _checks
from triton_powerset._filtering import conv
from triton_powerset._shifts import SHIFTS, ShiftName


class PowersetConv(nn.Module):
    """`tp.conv` with a learned `weight` of shape `(out, in, taps)`, and a learned `bias`.

    >>> tp.nn.PowersetConv(1, 32, n=10)(torch.randn(8, 1, 1024)).shape
    torch.Size([8, 32, 1024])
    """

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
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        call = type(self).__name__
        _checks.choice(call, "shift", shift, SHIFTS)
        self.in_channels = _checks.integer(call, "in_channels", in_channels, least=1)
        self.out_channels = _checks.integer(call, "out_channels", out_channels, least=1)
        self.n = _checks.integer(call, "n", n, least=0)
        self.hops = _checks.integer(call, "hops", hops, least=0)
        self.shift, self.relu = shift, relu
        shape = self.out_channels, self.in_channels, n + 1
        self.weight = nn.Parameter(torch.empty(shape, device=device, dtype=dtype))
        self.bias = nn.Parameter(self.weight.new_empty(out_channels)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = math.sqrt(6 / self.weight[0].numel())
        nn.init.uniform_(self.weight, -bound, bound)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(self, x: Tensor) -> Tensor:
        return conv(x, self.weight, self.bias, shift=self.shift, hops=self.hops, relu=self.relu)

    def extra_repr(self) -> str:
        return (
            f"{self.in_channels}, {self.out_channels}, n={self.n}, hops={self.hops}, "
            f"shift={self.shift!r}, bias={self.bias is not None}, relu={self.relu}"
        )
