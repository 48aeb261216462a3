"""The thin layers, forward and backward, beside the obvious way to write each."""

import pytest
import torch
from torch import nn

import triton_powerset as tp
from triton_powerset.profiling import plain


def symmetric_conv(hops, batch=32):
    layer = tp.nn.SymmetricConv(32, 32, 12, hops)
    untied = tp.nn.PowersetConv(32, 32, 12, hops)
    return (batch, 32, 2**12), layer, untied


class SummedNeighbors(tp.nn.HypercubeConv):
    def forward(self, x):
        y = self.weight[..., 0] @ x + self.bias[:, None]
        for power in range(1, self.order + 1):
            pairs = (x.unflatten(-1, (-1, 2, 1 << element)) for element in range(self.n))
            x = sum(pair.flip(-2).flatten(-3) for pair in pairs) / self.n
            y = y + self.weight[..., power] @ x
        return y


def hypercube_conv(order, batch=37):
    layers = (kind(21, 35, 9, order) for kind in (tp.nn.HypercubeConv, SummedNeighbors))
    return (batch, 21, 2**9), *layers


class MaskedSums(tp.nn.DeepSetsTable):
    def forward(self, x):
        flags = tp.membership(torch.arange(2 ** x.shape[-2], device=x.device), x.shape[-2])
        return self.phi(flags.to(x.dtype) @ self.psi(x)).mT.contiguous()


def deep_sets_table():
    parts = nn.Linear(8, 32), nn.Sequential(nn.Linear(32, 32), nn.ReLU())
    return (8, 14, 8), tp.nn.DeepSetsTable(*parts), MaskedSums(*parts)


class Concatenated(nn.Linear):
    def forward(self, x):
        return super().forward(torch.cat([x, x.mean(-2, keepdim=True).expand_as(x)], -1))


class PlainConv(tp.nn.PowersetConv):
    def forward(self, x):
        bias = x.new_zeros(self.out_channels) if self.bias is None else self.bias
        y = plain.conv(x, self.weight, bias, self.shift)
        return y.relu() if self.relu else y


def classifier(batch):
    ours, obvious = (tp.nn.PowersetCNN(1, 4, 10) for _ in range(2))
    for layer in obvious.features[::2]:
        layer.__class__ = PlainConv
    for layer in obvious.features[1::2]:
        layer.forward = plain.merge_pool
    return (batch, 1, 2**10), ours, obvious


def rnn():
    networks = (tp.nn.PowersetRNN(1, 16, 1, 10, layer=f) for f in (tp.nn.PowersetConv, PlainConv))
    return (16, 12, 1, 2**10), *networks


BLOCKS = {
    "SymmetricConv, one hop": lambda: symmetric_conv(1),
    "SymmetricConv, two hops": lambda: symmetric_conv(2),
    "SymmetricConv, one signal": lambda: symmetric_conv(1, batch=1),
    "HypercubeConv, order 1": lambda: hypercube_conv(1),
    "HypercubeConv, order 3": lambda: hypercube_conv(3),
    "HypercubeConv, one signal": lambda: hypercube_conv(1, batch=1),
    "PowersetCNN": lambda: classifier(128),
    "PowersetCNN, one signal": lambda: classifier(1),
    "SetLinear": lambda: ((1024, 10, 64), tp.nn.SetLinear(64, 64), Concatenated(128, 64)),
    "DeepSetsTable": deep_sets_table,
    "PowersetRNN": rnn,
}


@pytest.mark.parametrize("name", ["ours", "obvious"])
@pytest.mark.parametrize("block", BLOCKS)
def test_block(clock, device, block, name):
    shape, *layers = BLOCKS[block]()
    layer = layers[name != "ours"].to(device)
    x = torch.randn(shape, device=device, requires_grad=True)

    def step():
        y = layer(x)
        y = y[0] if isinstance(y, tuple) else y
        y.backward(y.detach())

    clock(step, block, str(shape), name)


def test_multiview(clock, device):
    model, x = tp.nn.MultiviewCNN(1, 4, 10).to(device), torch.randn(128, 1, 2**10, device=device)
    clock(lambda: model(x).sum().backward(), "MultiviewCNN", str(tuple(x.shape)), "ours")


@pytest.mark.parametrize("name", ["sorted", "by template", "supergraph"])
def test_alignment(clock, device, name):
    w = (torch.rand(1000, 2**10, device=device) < 0.1).float()
    calls = {
        "sorted": lambda: tp.hypergraph.align(w),
        "by template": lambda: tp.hypergraph.align(w, w[0]),
        "supergraph": lambda: tp.hypergraph.supergraph(w),
    }
    clock(calls[name], "alignment", "1000 samples", name)
