"""Our layers inside ordinary PyTorch code."""

import copy
import io

import pytest
import torch
from scipy.linalg import hadamard as sylvester
from torch import nn
from torch.utils.checkpoint import checkpoint

import triton_powerset as tp
from triton_powerset._contract import CONVOLUTION_LIMITS, relative_error


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.is_reentrant = None  # no checkpointing
        self.stem = nn.Sequential(tp.nn.PowersetConv(1, 4, n=5, bias=False), nn.BatchNorm1d(4))
        self.block = nn.Sequential(
            tp.nn.SpectralConv(4, 4, n=5),
            nn.GELU(),
            tp.nn.SymmetricConv(4, 4, n=5, relu=True),
            nn.Conv1d(4, 4, 1),
        )
        self.pool = nn.Sequential(tp.nn.MergePool(), tp.nn.AvgPool(), tp.nn.CardinalityPool())
        self.histogram = tp.nn.HistogramPool(4, bins=4)
        self.head = nn.Linear(32, 3)

    def forward(self, x):
        x = self.stem(tp.hadamard(x, 32**-0.5))
        if self.is_reentrant is None:
            x = x + self.block(x)
        else:
            x = x + checkpoint(self.block, x, use_reentrant=self.is_reentrant)
        return self.head(torch.cat([self.pool(x), self.histogram(x)], -1).flatten(1))


def step(model, x, dtype=None):
    """The logits and all gradients."""
    model.zero_grad()
    with torch.autocast(x.device.type, dtype, enabled=dtype is not None):
        logits = model(x)
    logits.float().square().sum().backward()
    return logits, torch.cat([parameter.grad.flatten() for parameter in model.parameters()])


@pytest.mark.parametrize("dtype", [None, torch.bfloat16])
@pytest.mark.parametrize("is_reentrant", [False, True])
def test_checkpointing_changes_no_bits(device, is_reentrant, dtype):
    model, x = Model().to(device), torch.randn(3, 1, 32, device=device)
    expected = step(model, x, dtype)
    model.is_reentrant = is_reentrant
    torch.testing.assert_close(step(model, x, dtype), expected, rtol=0, atol=0)


def test_compiled_with_autocast_and_checkpointing_then_saved_and_reloaded():
    model, x = Model(), torch.randn(8, 1, 32)
    exact = step(copy.deepcopy(model).double(), x.double())
    model.is_reentrant = False
    model.compile(fullgraph=True)
    optimizer, losses = torch.optim.AdamW(model.parameters()), []
    for _ in range(4):
        results = step(model, x, torch.bfloat16)
        for actual, expected in zip(results, exact if not losses else (), strict=False):
            assert relative_error(actual, expected) < CONVOLUTION_LIMITS[torch.bfloat16]
        losses.append(results[0].float().square().sum().item())
        optimizer.step()
    assert losses[-1] < losses[0]

    torch.save(model.state_dict(), file := io.BytesIO())
    with torch.device("meta"):
        reloaded = Model()
    reloaded.load_state_dict(torch.load(io.BytesIO(file.getvalue())), assign=True)
    with torch.inference_mode():
        assert torch.equal(reloaded.eval()(x), model.eval().forward(x))


def test_a_whole_model_can_be_pickled_and_traced():
    model, x = Model().eval(), torch.randn(2, 1, 32)
    torch.save(model, file := io.BytesIO())
    assert torch.equal(torch.load(io.BytesIO(file.getvalue()), weights_only=False)(x), model(x))
    assert torch.equal(torch.export.export(model, (x,)).module()(x), model(x))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_rotating_weights_as_with_fast_hadamard_transform(device, dtype):
    """Quantisation schemes rotate a layer's input and its weight, which leaves the output alone."""
    hadamard_transform = tp.hadamard  # from fast_hadamard_transform import hadamard_transform
    layer = nn.Linear(64, 16, device=device, dtype=dtype)
    x = torch.randn(2, 5, 64, device=device, dtype=dtype)
    exact = copy.deepcopy(layer).double()(x.double())
    scale = 1 / torch.tensor(64).sqrt()
    layer.weight.data = hadamard_transform(layer.weight.data, scale)
    y = layer(hadamard_transform(x.contiguous(), scale=64**-0.5))
    assert relative_error(y, exact) < CONVOLUTION_LIMITS[dtype]
    by_output = hadamard_transform(layer.weight.t(), scale=0.25).t()
    matrix = torch.tensor(sylvester(16) / 4, device=device)
    assert relative_error(by_output, matrix @ layer.weight.double()) < CONVOLUTION_LIMITS[dtype]


def test_a_scale_that_is_a_tensor_may_be_learned_or_compiled():
    x, scale = torch.ones(2**16, dtype=torch.float16), torch.tensor(2.0**-8, requires_grad=True)
    for function in tp.hadamard, torch.compile(tp.hadamard, fullgraph=True, backend="aot_eager"):
        y = function(x, scale)
        assert (y.dtype, y[:2].tolist()) == (torch.float16, [256, 0])
        assert torch.autograd.grad(y.sum(), scale)[0] == 2**16
