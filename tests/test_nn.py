import io
import pickle
from functools import partial

import pytest
import torch

import triton_powerset as tp
from tests.accuracy import SHIFTS, assert_within
from triton_powerset._contract import CONVOLUTION_LIMITS


def small_model(**options):
    return tp.nn.PowersetCNN(2, 3, n=5, channels=(4, 4), hidden=8, **options)


@pytest.mark.parametrize("pool", [True, False])
@pytest.mark.parametrize("readout", ["sum", "flatten"])
def test_the_model_is_its_definition(device, pool, readout):
    model = small_model(pool=pool, readout=readout, shift="union").to(device)
    features = x = torch.randn(6, 2, 32, device=device)
    for layer in model.features[:: 1 + pool]:
        features = tp.reference.conv(features, layer.weight, layer.bias, shift="union").relu()
        features = tp.reference.merge_pool(features) if pool else features
    logits, single = model(x), model(x[0])
    exact = model.classifier.double()(features.sum(-1) if readout == "sum" else features.flatten(1))
    assert_within(CONVOLUTION_LIMITS, logits, exact)
    assert_within(CONVOLUTION_LIMITS, single, exact[0])


def test_stored_names_and_shapes_never_change():
    assert {name: tuple(value.shape) for name, value in small_model().state_dict().items()} == {
        "features.0.weight": (4, 2, 6),
        "features.0.bias": (4,),
        "features.2.weight": (4, 4, 5),
        "features.2.bias": (4,),
        "classifier.0.weight": (8, 4),
        "classifier.0.bias": (8,),
        "classifier.2.weight": (3, 8),
        "classifier.2.bias": (3,),
    }


def test_state_dict_and_pickle():
    model, loaded, file, x = small_model(), small_model(), io.BytesIO(), torch.randn(3, 2, 32)
    torch.save(model.state_dict(), file)
    file.seek(0)
    loaded.load_state_dict(torch.load(file))
    assert torch.equal(loaded(x), model(x))
    assert torch.equal(pickle.loads(pickle.dumps(model))(x), model(x))


def test_a_layer_without_bias_built_on_the_meta_device():
    layer = tp.nn.PowersetConv(2, 3, 4, bias=False, device="meta", dtype=torch.float64)
    layer.to_empty(device="cpu").reset_parameters()
    assert list(layer.state_dict()) == ["weight"]
    assert not layer(torch.zeros(2, 16, dtype=torch.float64)).any()


def test_inductor_compiles_training_with_a_changing_batch_size():
    torch.compiler.reset()
    model = small_model()
    compiled = torch.compile(model, fullgraph=True, dynamic=True)
    for batch in 6, 7:
        x = torch.randn(batch, 2, 32)
        gradients = (torch.autograd.grad(f(x).sum(), model.parameters()) for f in (compiled, model))
        torch.testing.assert_close(*gradients)


@pytest.mark.parametrize(
    ("module", "name", "options"),
    [
        (tp.nn.MergePool, "merge_pool", {"elements": [2, 0]}),
        (tp.nn.MaxPool, "max_pool", {"element": 1}),
        (tp.nn.AvgPool, "avg_pool", {"element": 1}),
        (tp.nn.SpectralPool, "spectral_pool", {"element": 1, "shift": "natural_delay"}),
        (tp.nn.CardinalityPool, "cardinality_pool", {"reduce": "sum"}),
        (tp.nn.PermuteElements, "permute_elements", {"order": [1, 2, 0]}),
    ],
)
def test_pooling_modules(module, name, options):
    x, layer = torch.arange(16.0).view(2, 8), pickle.loads(pickle.dumps(module(**options)))
    compiled = torch.compile(layer, fullgraph=True, backend="eager")
    assert torch.equal(compiled(x), getattr(tp.reference, name)(x, **options).float())


@pytest.mark.parametrize("shift", SHIFTS)
@pytest.mark.parametrize(
    ("layer", "n"),
    [
        (tp.nn.PowersetConv, 2),
        (tp.nn.PowersetConv, 13),
        (partial(tp.nn.PowersetConv, hops=2), 9),
        (tp.nn.SpectralConv, 9),
        (partial(tp.nn.SpectralConv, dtype=torch.bfloat16), 9),
    ],
)
@torch.no_grad()
def test_a_deep_stack_starts_at_a_steady_scale(layer, n, shift):
    x = torch.randn(4, 32, 2**n)
    for _ in range(8):
        module = layer(32, 32, n, shift=shift)
        x = module(x.to(module.bias.dtype)).relu()
        assert 1 / 4 < x.square().mean().sqrt() < 4


def test_spectral_conv_stores_its_response():
    state = tp.nn.SpectralConv(2, 3, 4).state_dict()
    assert {name: value.shape for name, value in state.items()} == {
        "response": (3, 2, 16),
        "bias": (3,),
    }


@pytest.mark.parametrize("operator", ["adjacency", "laplacian", "kipf"])
@pytest.mark.parametrize(("n", "order"), [(0, 1), (3, 0), (5, 1), (3, 3)])
def test_hypercube_conv_is_its_polynomial(device, operator, n, order):
    layer = tp.nn.HypercubeConv(2, 3, n, order, operator, device=device)
    torch.nn.init.normal_(layer.bias)
    x = torch.randn(2, 2, 2**n, device=device, requires_grad=True)
    y = layer(x)
    exact = tp.reference.hypercube_conv(x, layer.weight, layer.bias, order=order, operator=operator)
    assert_within(CONVOLUTION_LIMITS, y, exact)
    assert_within(CONVOLUTION_LIMITS, layer(x[0]), exact[0])
    upstream, inputs = torch.randn_like(y), (x, *layer.parameters())
    gradients = (torch.autograd.grad((z * upstream).sum(), inputs) for z in (y, exact))
    torch.testing.assert_close(*gradients)


def test_hypercube_conv_needs_no_matrix_and_compiles():
    layer = tp.nn.HypercubeConv(1, 1, n=18, order=2, operator="laplacian", bias=False)
    parity = tp.hadamard(torch.eye(1, 2**18).flip(-1))  # the eigenvalue is 2
    y = torch.compile(layer, fullgraph=True, backend="aot_eager")(parity)
    torch.testing.assert_close(y, parity * (layer.weight @ torch.tensor([1.0, 2, 4])))
    with pytest.raises(ValueError, match=r"a layer for n=18 needs \(batch, 1, 262144\)"):
        layer(torch.ones(1, 8))


def test_multiview_sees_the_order_of_elements_only_on_its_two_narrow_paths():
    model, x = tp.nn.MultiviewCNN(2, 3, n=4).double(), torch.rand(9, 2, 16, dtype=torch.float64)
    model(x)
    relabelled = tp.permute_elements(x, [2, 0, 3, 1])
    assert not torch.allclose(model.eval()(x), model(relabelled))
    model.classifier[2].weight.data[:, -8 * 11 :] = 0
    torch.testing.assert_close(model(x), model(relabelled))


def test_multiview_predicts_each_sample_alone_after_loading():
    model, loaded = (tp.nn.MultiviewCNN(1, 3, n=3) for _ in range(2))
    x = 100 + torch.rand(9, 1, 8)
    with torch.autocast("cpu"):
        model(x).sum().backward()
    loaded.load_state_dict(model.state_dict())
    torch.testing.assert_close(loaded.eval()(x[4]), model.eval()(x)[4])
    assert {name: tuple(t.shape) for name, t in model.state_dict().items() if t.ndim > 1} == {
        "layers.0.weight": (16, 3, 2),
        "layers.1.weight": (16, 16, 2),
        "norm.mean": (5, 4),
        "norm.deviation": (5, 4),
        "classifier.2.weight": (256, 392),
        "classifier.5.weight": (3, 256),
        "direct.weight": (3, 8),
    }


def test_multiview_survives_half_precision_and_an_empty_batch():
    model, x = tp.nn.MultiviewCNN(1, 2, n=5).half(), 300 * torch.rand(4, 1, 32).half()
    x[..., 0] = 0
    assert model(x[:0]).shape == (0, 2)
    assert model(x).isfinite().all()
    assert all(value.isfinite().all() for value in model.state_dict().values())


_MODULES = {
    "AvgPool": (),
    "CardinalityPool": (),
    "DeepSetsTable": (torch.nn.Tanh(), torch.nn.Tanh()),
    "HistogramPool": (2,),
    "HypercubeConv": (2, 3, 4, 2),
    "MaxPool": (),
    "MergePool": (),
    "MultiviewCNN": (2, 3, 4),
    "PermuteElements": ([1, 2, 0, 3],),
    "PowersetCNN": (2, 3, 4),
    "PowersetConv": (2, 3, 4),
    "PowersetRNN": (2, 3, 2, 4),
    "SetLinear": (4, 3),
    "SpectralConv": (2, 3, 4),
    "SpectralPool": (),
    "SymmetricConv": (2, 3, 4, 2),
}


@pytest.mark.parametrize("name", tp.nn.__all__)
def test_every_module_compiles_to_one_graph(name):
    torch.compiler.reset()
    module = getattr(tp.nn, name)(*_MODULES[name]).eval()
    x = torch.randn({"DeepSetsTable": (3, 4, 2), "SetLinear": (3, 5, 4)}.get(name, (3, 2, 16)))
    x = x[None] if name == "PowersetRNN" else x
    torch.testing.assert_close(torch.compile(module, fullgraph=True, backend="eager")(x), module(x))
