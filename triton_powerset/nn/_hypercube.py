"""Graph convolutions on the hypercube, whose edges join sets that differ by one element."""

from typing import Literal, get_args

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from triton_powerset import _checks
from triton_powerset._filtering import conv
from triton_powerset.nn._conv import Device, _Filter

Operator = Literal["adjacency", "laplacian", "kipf"]


class HypercubeConv(_Filter):
    """`y = bias + Σ weight[:, :, k] · S^k x` for k up to `order`.

    With A the hypercube's adjacency matrix, S is `A / n` for `"adjacency"` and `I - A / n` for
    `"laplacian"`. `"kipf"` has `S = (A + I) / (n + 1)` and one weight, for the highest power.

    >>> layer = tp.nn.HypercubeConv(1, 1, n=2, operator="kipf").requires_grad_(False)
    >>> _ = layer.weight.fill_(3)
    >>> layer(torch.tensor([[1.0, 0.0, 0.0, 0.0]]))
    tensor([[1., 1., 1., 0.]])
    """

    weight: nn.Parameter

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        n: int,
        order: int = 1,
        operator: Operator = "adjacency",
        bias: bool = True,
        *,
        relu: bool = False,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(in_channels, out_channels, n, "symmetric_difference")
        _checks.choice("HypercubeConv", "operator", operator, get_args(Operator))
        self.order = _checks.integer("HypercubeConv", "order", order, least=0)
        self.operator, self.relu = operator, relu
        self._create("weight", 1 if operator == "kipf" else self.order + 1, bias, device, dtype)

    def reset_parameters(self) -> None:
        super().reset_parameters()
        nn.init.kaiming_uniform_(self.weight, nonlinearity="relu")

    def forward(self, x: Tensor) -> Tensor:
        self._check_signal(x)
        if self.order == 0:
            return conv(x, self.weight, self.bias, hops=0, relu=self.relu)
        # S is a one-hop filter, so the layer is one too, on the lower powers side by side.
        own, neighbor = self._entries()
        step = x.new_tensor([own] + [neighbor] * self.n)
        powers = [x]
        for _ in range(self.order - 1):
            signals = powers[-1].reshape(-1, 1, x.shape[-1])
            powers.append(conv(signals, step[None, None], shift=self.shift).view(x.shape))
        if self.operator == "kipf":
            x, taps = powers[-1], self.weight * step.to(self.weight.dtype)
        else:
            x = torch.cat(powers, -2) if self.order > 1 else x
            taps = self.weight[..., 1:].mT.flatten(1)[..., None] * step.to(self.weight.dtype)
            taps = taps + pad(self.weight[..., :1], (0, self.n, 0, x.shape[-2] - self.in_channels))
        return conv(x, taps, self.bias, shift=self.shift, relu=self.relu)

    def _entries(self) -> tuple[float, float]:
        """Of S: on the diagonal, and for each neighbour."""
        share = 1 / max(self.n + (self.operator == "kipf"), 1)
        entries = {"adjacency": (0, share), "laplacian": (1, -share), "kipf": (share, share)}
        return entries[self.operator]

    def _options(self) -> str:
        return f"order={self.order}, operator={self.operator!r}, relu={self.relu}"
