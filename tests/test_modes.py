"""The ops under each of PyTorch's transforms, beside the reference under the same transform."""

from functools import partial

import pytest
import torch
from torch.func import grad, hessian, jacfwd, jacrev, jvp, linearize, vmap

import triton_powerset as tp
from triton_powerset._shifts import SHIFTS


def games(module):
    return tp.games if module is tp else module


def hypergraph(module):
    return tp.hypergraph if module is tp else module


def neighbors(device):
    return torch.tensor([[0, 2, 2, 1], [1, -1, 0, -1]], device=device)


def scores(result):
    return result if isinstance(result, torch.Tensor) else result.scores


# Each case calls `tp` or `tp.reference`, and has the shapes of its arguments.
CASES = {
    "zeta": (lambda m, x: m.zeta(x), [(2, 8)]),
    "zeta_amax": (lambda m, x: m.zeta(x, "supersets", "amax"), [(2, 8)]),
    "zeta_logsumexp": (lambda m, x: m.zeta(x, reduce="logsumexp"), [(2, 8)]),
    "hadamard": (lambda m, x: m.hadamard(x, 0.5), [(2, 8)]),
    "no_elements": (lambda m, x: m.inverse_fourier(x, "symmetric_difference"), [(2, 1)]),
    "apply_shift": (lambda m, x: m.apply_shift(x, [0, 2], shift="natural_delay"), [(2, 8)]),
    "kron_transform": (lambda m, x, f: m.kron_transform(x, f), [(2, 4), (2, 2, 2)]),
    "conv": (lambda m, *t: m.conv(*t, shift="union"), [(2, 2, 4), (2, 2, 3), (2,)]),
    "conv_relu": (lambda m, *t: m.conv(*t, relu=True), [(2, 2, 4), (2, 2, 3)]),
    "diagonal_filter": (lambda m, x, r: m.diagonal_filter(x, r), [(2, 2, 4), (3, 2, 4)]),
    "conv_two_hops": (lambda m, *t: m.conv(*t, hops=2), [(2, 1, 8), (2, 1, 7)]),
    "spectral_conv": (lambda m, *t: m.spectral_conv(*t), [(2, 2, 4), (1, 2, 4), (1,)]),
    "convolve": (lambda m, x, h: m.convolve(x, h, shift="symmetric_difference"), [(2, 4), (4,)]),
    "subset_convolve": (lambda m, f, g: m.subset_convolve(f, g), [(2, 8), (8,)]),
    "matched_pattern": (lambda m, h: m.matched_pattern(h, [1]), [(2, 4)]),
    "subset_sums": (lambda m, values: m.subset_sums(values), [(2, 3)]),
    "shapley_values": (lambda m, v: games(m).shapley_values(v), [(2, 8)]),
    "energy_by_order": (lambda m, v: games(m).energy_by_order(v), [(2, 8)]),
    "interactions": (lambda m, v: scores(games(m).interactions(v)), [(2, 8)]),
    "cut": (lambda m, w: hypergraph(m).cut(w), [(2, 8)]),
    "vertex_patterns": (lambda m, w: hypergraph(m).vertex_patterns(w), [(2, 4)]),
    "conv_no_hops": (lambda m, *t: m.conv(*t, hops=0), [(2, 2, 4), (3, 2, 1)]),
    "neighborhood_conv": (
        lambda m, x, *t: m.neighborhood_conv(x, neighbors(x.device), *t),
        [(2, 2, 3), (2, 2, 2), (2,)],
    ),
    "histogram_pool": (
        lambda m, x, centers, widths: m.histogram_pool(x, centers, 1 + widths**2),
        [(2, 2, 4), (2, 2), (2, 2)],
    ),
    "spectral_pool": (lambda m, x: m.spectral_pool(x, 1), [(2, 8)]),
    "cardinality_mean": (lambda m, x: m.cardinality_pool(x), [(2, 8)]),
    "cardinality_amax": (lambda m, x: m.cardinality_pool(x, "amax"), [(2, 8)]),
    "permute_elements": (lambda m, x: m.permute_elements(x, [1, 2, 0]), [(2, 8)]),
    "permute_complex": (
        lambda m, *parts: m.permute_elements(torch.complex(*parts), [1, 2, 0]).square().imag,
        [(2, 8), (8,)],
    ),
    "merge_pool": (lambda m, x: m.merge_pool(x, (0, 2)), [(2, 8)]),
    "max_pool": (lambda m, x: m.max_pool(x, 1), [(2, 8)]),
}


class Case:
    def __init__(self, name):
        self.call, self.shapes = CASES[name]
        self.inputs = self.sample()
        self.every = tuple(range(len(self.shapes)))

    def sample(self, *leading, device="cpu"):
        return tuple(torch.randn(*leading, *s, dtype=torch.float64).to(device) for s in self.shapes)

    def fast(self, *inputs):
        return self.call(tp, *inputs)

    def naive(self, *inputs):
        return self.call(tp.reference, *inputs)

    def check(self, transform, *inputs):
        inputs = inputs or self.inputs
        torch.testing.assert_close(transform(self.fast)(*inputs), transform(self.naive)(*inputs))


@pytest.fixture(params=CASES)
def case(request):
    return Case(request.param)


def loss(function):
    return lambda *inputs: function(*inputs).sin().sum()


def test_gradcheck(case):
    inputs = [tensor.requires_grad_() for tensor in case.inputs]
    assert torch.autograd.gradcheck(
        case.fast, inputs, check_forward_ad=True, check_batched_grad=True
    )
    assert torch.autograd.gradgradcheck(case.fast, inputs, check_fwd_over_rev=True)


def test_gradcheck_with_complex_factors():
    inputs = [
        torch.randn(s, dtype=torch.complex128, requires_grad=True) for s in [(2, 4), (2, 2, 2)]
    ]
    assert torch.autograd.gradcheck(tp.kron_transform, inputs, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(tp.kron_transform, inputs, check_fwd_over_rev=True)


def test_second_derivatives_on_both_backends(case, device):
    inputs, tangents = case.sample(device=device), case.sample(device=device)
    case.check(lambda f: lambda *x: jvp(grad(loss(f), case.every), x, tangents), *inputs)


@pytest.mark.parametrize("jacobian", [jacrev, jacfwd])
def test_jacobians(case, jacobian):
    case.check(lambda f: jacobian(f, case.every))
    for argument in case.every:
        case.check(lambda f, argument=argument: jacobian(f, argument))


@pytest.mark.parametrize("outer", [jacrev, jacfwd])
@pytest.mark.parametrize("inner", [jacrev, jacfwd])
def test_hessians(case, outer, inner):
    case.check(lambda f: outer(inner(loss(f), case.every), case.every))


def test_vmap_over_each_argument(case):
    batches = case.sample(3)
    case.check(vmap, *batches)
    for argument in case.every:
        inputs = list(case.inputs)
        inputs[argument] = batches[argument].movedim(0, -1)
        axes = tuple(-1 if index == argument else None for index in case.every)
        case.check(lambda f, axes=axes: vmap(f, axes), *inputs)
        case.check(lambda f, axes=axes: vmap(grad(loss(f), case.every), axes), *inputs)


def test_vmap_over_nothing(case):
    assert vmap(case.fast)(*case.sample(0)).shape == (0, *case.naive(*case.inputs).shape)
    assert vmap(grad(loss(case.fast)))(*case.sample(0)).shape == (0, *case.shapes[0])


@pytest.mark.filterwarnings("ignore")
def test_a_linearization_can_be_used_again(case):
    linear, tangents = linearize(loss(case.fast), *case.inputs)[1], case.sample()
    for _ in range(2):
        expected = jvp(loss(case.naive), case.inputs, tangents)[1]
        torch.testing.assert_close(linear(*tangents), expected)


def test_elements_as_arguments_of_a_compiled_function():
    compiled = torch.compile(tp.merge_pool, fullgraph=True, dynamic=True, backend="eager")
    for elements in (3, 2), (0, 2):
        assert torch.equal(
            compiled(torch.arange(16.0), elements), tp.merge_pool(torch.arange(16.0), elements)
        )


@pytest.mark.parametrize(
    "pool",
    [
        tp.max_pool,
        tp.avg_pool,
        *(partial(tp.spectral_pool, shift=shift) for shift in SHIFTS),
        lambda x, element: tp.merge_pool(x, (element, element + 1)),
        lambda x, _: tp.merge_pool(x),
    ],
)
def test_a_compiler_may_fuse_a_pooling_of_pairs(pool):
    torch.compiler.reset()
    graphs, x = [], torch.randn(64, 3, 2).permute(2, 1, 0)
    x[0, 0, :2], x[1, 1, 16:18] = torch.nan, torch.inf
    compiled = torch.compile(
        lambda x: pool(x, 4), fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph
    )
    for signal in x, x[:0], x.half(), x.clone().requires_grad_():
        expected = pool(signal, 4)
        torch.testing.assert_close(
            compiled(signal), expected, rtol=0, atol=0, equal_nan=True, check_stride=len(signal) > 0
        )
    upstream = x[..., :32].flip(0)
    gradients = (torch.autograd.grad(y, signal, upstream) for y in (compiled(signal), expected))
    torch.testing.assert_close(*gradients, rtol=0, atol=0, equal_nan=True)
    is_opaque = ["triton_powerset" in graph.code for graph in graphs]
    assert is_opaque == [False, False, True, pool is tp.max_pool]


def test_a_compiler_fuses_no_maximum_whose_gradient_vmap_hides():
    x = torch.full((1, 32), torch.nan, requires_grad=True)
    y = torch.compile(vmap(tp.max_pool), fullgraph=True, backend="aot_eager")(x)
    assert torch.autograd.grad(y.sum(), x)[0].isnan().all()


def test_gradients_through_vmap(case):
    case.check(lambda f: grad(loss(vmap(f)), case.every), *case.sample(3))
    case.check(lambda f: vmap(hessian(loss(f))), *case.sample(2))


@pytest.mark.parametrize("dynamic", [None, True])
def test_compile_with_a_changing_batch_size(case, dynamic):
    torch.compiler.reset()
    compiled = torch.compile(case.fast, fullgraph=True, dynamic=dynamic, backend="aot_eager")
    for batch in 5, 6, 7:
        x = torch.randn(batch, *case.shapes[0][1:], dtype=torch.float64)
        inputs = [tensor.requires_grad_() for tensor in (x, *case.inputs[1:])]
        with torch.compiler.set_stance("fail_on_recompile" if batch == 7 else "default"):
            results = [f(*inputs) for f in (compiled, case.naive)]
        torch.testing.assert_close(*results)
        torch.testing.assert_close(*(torch.autograd.grad(y.sin().sum(), inputs) for y in results))


def test_export(case):
    class Model(torch.nn.Module):
        def forward(self, inputs):
            return case.fast(*inputs)

    axes = ({0: torch.export.Dim("batch")}, *[None] * (len(case.inputs) - 1))
    program = torch.export.export(Model(), (case.inputs,), dynamic_shapes=(axes,))
    inputs = torch.randn(9, *case.shapes[0][1:], dtype=torch.float64), *case.inputs[1:]
    torch.testing.assert_close(program.run_decompositions().module()(inputs), case.naive(*inputs))


@pytest.mark.parametrize("name", ["conv", "max_pool"])
def test_compiled_autograd(name):
    case = Case(name)
    inputs = [tensor.requires_grad_() for tensor in case.inputs]
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend="aot_eager")):
        gradients = torch.autograd.grad(loss(case.fast)(*inputs), inputs)
    torch.testing.assert_close(gradients, torch.autograd.grad(loss(case.naive)(*inputs), inputs))


@pytest.mark.filterwarnings("ignore")
def test_the_tracer_of_torchscript():
    pool, (x, other) = tp.nn.HistogramPool(2), torch.randn(2, 3, 2, 8)
    assert torch.equal(torch.jit._trace.trace(pool, x)(other), pool(other))


def test_meta_tensors(case):
    inputs = [tensor.to("meta").requires_grad_() for tensor in case.inputs]
    y = case.fast(*inputs)
    assert y.is_meta
    assert y.shape == case.naive(*case.inputs).shape
    assert [tuple(g.shape) for g in torch.autograd.grad(y.sum(), inputs)] == case.shapes


def test_no_tensor_leaks_between_real_and_fake_calls(case):
    before = case.fast(*case.inputs)
    with torch._subclasses.FakeTensorMode() as mode:
        assert case.fast(*map(mode.from_tensor, case.inputs)).shape == before.shape
    assert torch.equal(case.fast(*case.inputs), before)


def test_inference_mode_and_another_default_device(case):
    expected = case.naive(*case.inputs)
    with torch.inference_mode():
        torch.testing.assert_close(case.fast(*case.inputs), expected)
    inputs = [tensor.clone().requires_grad_() for tensor in case.inputs]
    with torch.inference_mode(), torch.enable_grad():
        torch.testing.assert_close(case.fast(*inputs), expected)
    with torch.device("meta"):
        result = case.fast(*case.inputs)
    torch.testing.assert_close(result, expected)


def test_out_under_vmap_and_compile():
    def in_place(x):
        return tp.zeta(x, out=x)

    def into_new(x):
        return tp.kron_transform(x, [[1, 0], [1, 1]], out=torch.empty_like(x))

    def counting_by_logarithms(x):
        return tp.zeta(x.log(), reduce="logsumexp", out=torch.empty_like(x)).exp().round()

    for function in in_place, into_new, counting_by_logarithms:
        for transformed in vmap(function), torch.compile(function, fullgraph=True):
            x = torch.ones(3, 4)
            assert transformed(x).tolist() == [[1, 2, 2, 4]] * 3
            assert x[0, 3] == (4 if function is in_place else 1)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_follows_the_ambient_dtype(device, dtype):
    x = torch.randn(2, 3, 16, device=device)
    layer = tp.nn.PowersetConv(3, 3, 4, device=device)
    with torch.autocast(device, dtype):
        y = layer(x)
        assert tp.diagonal_filter(y, x[:1]).dtype == dtype
        assert tp.zeta(x).dtype == torch.float32
        assert tp.diagonal_filter(x.double(), x.double()).dtype == torch.float64
    assert torch.equal(y, tp.conv(x.to(dtype), layer.weight.to(dtype), layer.bias.to(dtype)))
    y.sum().backward()
    assert layer.weight.grad.dtype == torch.float32


def test_autocast_rounds_the_result_of_a_full_filter_but_not_its_response(device):
    layer = tp.nn.SpectralConv(2, 2, 10, device=device)
    x = torch.rand(2, 1024, device=device)
    with torch.autocast(device, torch.bfloat16):
        y, z = layer(x.bfloat16()), tp.convolve(x, x)
    assert torch.equal(y, layer(x.bfloat16().float()).bfloat16())
    assert torch.equal(z, tp.convolve(x, x).bfloat16())
