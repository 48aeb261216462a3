"""The thin layers, forward and backward, beside the obvious way to write each."""

from functools import partial

import pytest
import torch
from torch import nn

import triton_powerset as tp
from powerset_kernels.taps import tap_sizes
from triton_powerset.experiments import Recipe, tasks, train
from triton_powerset.profiling import plain

# n, batch, channels
SIZES = {"one tiny": (4, 1, 2), "many tiny": (4, 3001, 3), "odd": (9, 37, 21), "long": (15, 3, 5)}


def symmetric_conv(n, batch, channels, hops):
    kinds = tp.nn.SymmetricConv, tp.nn.PowersetConv
    ours, untied = (kind(channels, channels, n, hops) for kind in kinds)
    untied.load_state_dict({"weight": ours.weight[..., tap_sizes(n, hops)], "bias": ours.bias})
    return (batch, channels, 2**n), ours, untied


def alike(ours, obvious):
    obvious.load_state_dict(ours.state_dict())
    return ours, obvious


class SummedNeighbors(tp.nn.HypercubeConv):
    def forward(self, x):
        y = self.weight[..., 0] @ x + self.bias[:, None]
        for power in range(1, self.order + 1):
            pairs = (x.unflatten(-1, (-1, 2, 1 << element)) for element in range(self.n))
            x = sum(pair.flip(-2).flatten(-3) for pair in pairs) / self.n
            y = y + self.weight[..., power] @ x
        return y


def hypercube_conv(n, batch, channels, order):
    kinds = tp.nn.HypercubeConv, SummedNeighbors
    return (batch, channels, 2**n), *alike(*(f(channels, channels + 2, n, order) for f in kinds))


class MaskedSums(tp.nn.DeepSetsTable):
    def forward(self, x):
        flags = tp.membership(torch.arange(2 ** x.shape[-2], device=x.device), x.shape[-2])
        return self.phi(flags.to(x.dtype) @ self.psi(x)).mT.contiguous()


def deep_sets_table(n, batch, channels):
    parts = nn.Linear(8, channels), nn.Sequential(nn.Linear(channels, channels), nn.ReLU())
    return (batch, n, 8), tp.nn.DeepSetsTable(*parts), MaskedSums(*parts)


class Concatenated(nn.Linear):
    def forward(self, x):
        return super().forward(torch.cat([x, x.mean(-2, keepdim=True).expand_as(x)], -1))


def set_linear(n, batch, channels):
    features = 4 * channels
    ours, joined = tp.nn.SetLinear(features, features), Concatenated(2 * features, features)
    weight = torch.cat([ours.own.weight, ours.mean.weight], -1)
    joined.load_state_dict({"weight": weight, "bias": ours.own.bias})
    return (batch, n, features), ours, joined


class PlainConv(tp.nn.PowersetConv):
    def forward(self, x):
        bias = x.new_zeros(self.out_channels) if self.bias is None else self.bias
        y = plain.conv(x, self.weight, bias, self.shift)
        return y.relu() if self.relu else y


def classifier(n, batch, channels):
    ours, obvious = (tp.nn.PowersetCNN(1, 4, n, channels=[channels] * 3) for _ in range(2))
    for layer in obvious.features[::2]:
        layer.__class__ = PlainConv
    for layer in obvious.features[1::2]:
        layer.forward = plain.merge_pool
    return (batch, 1, 2**n), *alike(ours, obvious)


def rnn(n, batch, channels):
    kinds = tp.nn.PowersetConv, PlainConv
    layers = (tp.nn.PowersetRNN(1, channels, 1, n, layer=kind) for kind in kinds)
    return (batch, 6, 1, 2**n), *alike(*layers)


BLOCKS = {
    "SymmetricConv, one hop": partial(symmetric_conv, hops=1),
    "SymmetricConv, two hops": partial(symmetric_conv, hops=2),
    "HypercubeConv, order 1": partial(hypercube_conv, order=1),
    "HypercubeConv, order 3": partial(hypercube_conv, order=3),
    "PowersetCNN": classifier,
    "SetLinear": set_linear,
    "DeepSetsTable": deep_sets_table,
    "PowersetRNN": rnn,
}


@pytest.mark.parametrize("name", ["ours", "obvious"])
@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("block", BLOCKS)
def test_block(clock, device, block, size, name):
    shape, *layers = BLOCKS[block](*SIZES[size])
    layer = layers[name != "ours"].to(device)
    x = torch.randn(shape, device=device, requires_grad=True)
    torch.testing.assert_close(*(each.to(device)(x) for each in layers), rtol=1e-3, atol=1e-3)

    def step():
        y = layer(x)
        y = y[0] if isinstance(y, tuple) else y
        y.backward(y.detach())

    clock(step, block, size, name)


@pytest.mark.parametrize("name", ["ours", "obvious"])
def test_training_epoch(clock, device, name):
    """What `triton-powerset train` repeats, with the paper's model."""
    _, *models = classifier(10, 128, 32)
    model, task = models[name != "ours"].to(device), tasks.patterns(10, 256)
    recipe = Recipe(epochs=1)
    clock(lambda: list(train(model, task, recipe)), "training", "one epoch", name)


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
