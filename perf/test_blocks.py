"""The thin layers, forward and backward, beside the obvious way to write each."""

import pytest
import torch
from torch import nn

import triton_powerset as tp
from triton_powerset.profiling import plain


def symmetric_conv(hops):
    layer = tp.nn.SymmetricConv(32, 32, 12, hops)
    untied = tp.nn.PowersetConv(32, 32, 12, hops)
    return (32, 32, 2**12), layer, untied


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
        return plain.conv(x, self.weight, bias, self.shift)


def rnn():
    networks = (tp.nn.PowersetRNN(1, 16, 1, 10, layer=f) for f in (tp.nn.PowersetConv, PlainConv))
    return (16, 12, 1, 2**10), *networks


BLOCKS = {
    "SymmetricConv, one hop": lambda: symmetric_conv(1),
    "SymmetricConv, two hops": lambda: symmetric_conv(2),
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


@pytest.mark.parametrize("name", ["sorted", "by template", "supergraph"])
def test_alignment(clock, device, name):
    w = (torch.rand(1000, 2**10, device=device) < 0.1).float()
    calls = {
        "sorted": lambda: tp.hypergraph.align(w),
        "by template": lambda: tp.hypergraph.align(w, w[0]),
        "supergraph": lambda: tp.hypergraph.supergraph(w),
    }
    clock(calls[name], "alignment", "1000 samples", name)
