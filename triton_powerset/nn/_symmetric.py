"""Layers that commute with every relabelling of the elements."""

from itertools import pairwise
from typing import Literal, get_args

import torch
from torch import Tensor, nn

from powerset_kernels.taps import set_count, tap_count
from triton_powerset import _checks
from triton_powerset._filtering import conv
from triton_powerset._shifts import ShiftName
from triton_powerset.nn._base import Device, Filter

Operator = Literal["adjacency", "laplacian", "kipf"]
# Up to this many, one convolution with repeated weights is faster than the means of the shifts.
_FEW_TAPS = 48


class SymmetricConv(Filter):
    """`tp.conv` in which all taps of k elements share `weight[:, :, k]`.

    >>> tp.nn.SymmetricConv(2, 3, n=10, hops=2).weight.shape
    torch.Size([3, 2, 3])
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
        self.hops, self.relu = _checks.integer("SymmetricConv", "hops", hops, least=0), relu
        self._create("weight", self.hops + 1, bias, device, dtype)

    @torch.no_grad()
    def reset_parameters(self) -> None:
        super().reset_parameters()
        nn.init.kaiming_uniform_(self.weight, nonlinearity="relu")
        # Shifted copies are alike, so each size starts as a weight on their mean.
        for size, shared in enumerate(self.weight.unbind(-1)):
            shared /= max(set_count(self.n, size), 1)

    def forward(self, x: Tensor) -> Tensor:
        _checks.layer_input("SymmetricConv", x, self.in_channels, self.n)
        # Past the middle size, the recurrence of the means amplifies its rounding.
        if not 2 <= self.hops <= self.n // 2 or tap_count(self.n, self.hops) <= _FEW_TAPS:
            taps = _tied_taps(self.weight, self.n)
            return conv(x, taps, self.bias, shift=self.shift, hops=self.hops, relu=self.relu)
        totals = [w * set_count(self.n, k) for k, w in enumerate(self.weight.unbind(-1))]
        return _mixed(self._means(x), torch.stack(totals, -1), self.bias, self.relu)

    def _means(self, x: Tensor) -> list[Tensor]:
        """Of the shifts by all sets of each size.

        Of the shifts by one more element, n - k make a larger set. The other k change nothing, or
        for the symmetric difference make a smaller one.
        """
        means, undoes = [x], self.shift == "symmetric_difference"
        for k in range(self.hops):
            share = 1 / (self.n - k)
            larger = _each_channel(means[k], 0 if undoes else -k * share, share, self.shift)
            means.append(larger - k * share * means[k - 1] if undoes and k else larger)
        return means

    def _options(self) -> str:
        return f"{super()._options()}, hops={self.hops}, relu={self.relu}"


class HypercubeConv(Filter):
    """`y = bias + Σ weight[:, :, k] · S^k x` for k up to `order`.

    With A the adjacency matrix of the hypercube, whose edges join the sets that differ by one
    element, S is `A / n` for `"adjacency"` and `I - A / n` for `"laplacian"`. `"kipf"` has
    `S = (A + I) / (n + 1)` and one weight, for the highest power.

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
        _checks.layer_input("HypercubeConv", x, self.in_channels, self.n)
        share = 1 / max(self.n + (self.operator == "kipf"), 1)
        entries = {"adjacency": (0, share), "laplacian": (1, -share), "kipf": (share, share)}
        own, neighbor = entries[self.operator]
        if self.order == 1:
            constant = 0 if self.operator == "kipf" else self.weight[..., 0]
            linear = self.weight[..., -1]
            taps = _tied_taps(torch.stack([constant + own * linear, neighbor * linear], -1), self.n)
            return conv(x, taps, self.bias, shift=self.shift, relu=self.relu)
        powers = [x]
        for _ in range(self.order):
            powers.append(_each_channel(powers[-1], own, neighbor, self.shift))
        return _mixed(powers[-self.weight.shape[-1] :], self.weight, self.bias, self.relu)

    def _options(self) -> str:
        return f"order={self.order}, operator={self.operator!r}, relu={self.relu}"


def _tied_taps(by_size: Tensor, n: int) -> Tensor:
    """Row k has the taps on the elements so far, for sets that hold k later elements too."""
    rows = list(by_size.split(1, -1))
    if len(rows) == 2:  # the same in one step
        return torch.cat([rows[0], rows[1].expand(-1, -1, n)], -1)
    for _ in range(n):
        rows = [*(torch.cat(pair, -1) for pair in pairwise(rows)), rows[-1]]
    return rows[0]


def _each_channel(x: Tensor, own: float, shifted: float, shift: ShiftName) -> Tensor:
    """A one-hop filter that mixes no channels, and so needs no channel product."""
    taps = torch.full((1, 1, x.shape[-1].bit_length()), shifted, dtype=x.dtype, device=x.device)
    taps[..., 0].fill_(own)
    if _checks.is_distributed(x):  # its channels cannot be folded into a sharded batch
        identity = torch.eye(x.shape[-2], dtype=x.dtype, device=x.device)
        return conv(x, identity[..., None] * taps, shift=shift)
    return conv(x.reshape(-1, 1, x.shape[-1]), taps, shift=shift).view(x.shape)


def _mixed(terms: list[Tensor], weight: Tensor, bias: Tensor | None, relu: bool) -> Tensor:
    """`Σ weight[:, :, k] · terms[k]`, with one channel product for each term."""
    return conv(torch.cat(terms, -2), weight.mT.flatten(1)[..., None], bias, hops=0, relu=relu)
