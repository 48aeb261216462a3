"""Symmetric layers, histograms, neighbourhoods and recurrence."""

import math
from functools import partial

import pytest
import torch
from torch import nn

import triton_powerset as tp
from tests.accuracy import FLOATS, SHIFTS, assert_matches
from triton_powerset._contract import CONVOLUTION_LIMITS, TRANSFORM_LIMITS


def with_weights(layer):
    """The layer as a function of its input and its parameters."""
    names = [name for name, _ in layer.named_parameters()]
    return lambda x, *values: torch.func.functional_call(
        layer, dict(zip(names, values, strict=True)), x
    )


@pytest.mark.parametrize("shift", SHIFTS)
@pytest.mark.parametrize("hops", [0, 1, 2, 3, 8])
def test_symmetric_conv_is_conv_with_tied_taps(shift, hops):
    layer, naive = tp.nn.SymmetricConv(2, 3, 7, hops, shift), tp.reference.symmetric_conv
    inputs = torch.rand(2, 2, 128), layer.weight, torch.randn(3)
    assert_matches(CONVOLUTION_LIMITS, with_weights(layer), partial(naive, shift=shift), *inputs)


def test_symmetric_conv_with_many_taps_compiles_to_one_graph():
    layer, x = tp.nn.SymmetricConv(2, 3, 7, hops=3), torch.randn(3, 2, 128)
    torch.testing.assert_close(torch.compile(layer, fullgraph=True, backend="eager")(x), layer(x))


@pytest.mark.parametrize("hops", [1, 2])
def test_symmetric_conv_is_equivariant_and_with_a_readout_invariant(device, hops):
    layer, order = tp.nn.SymmetricConv(2, 3, 4, hops, device=device), [2, 0, 3, 1]
    x = torch.randn(2, 16, device=device)
    relabelled = layer(tp.permute_elements(x, order))
    torch.testing.assert_close(relabelled, tp.permute_elements(layer(x), order))
    torch.testing.assert_close(tp.cardinality_pool(relabelled), tp.cardinality_pool(layer(x)))


@pytest.mark.parametrize(("shape", "out"), [((3, 2, 1), 3), ((3, 9, 32), 17), ((1, 2, 2**15), 1)])
def test_conv_without_hops_mixes_channels(device, shape, out):
    inputs = torch.randn(shape), torch.randn(out, shape[1], 1), torch.randn(out)
    calls = (partial(module.conv, hops=0) for module in (tp, tp.reference))
    assert_matches(CONVOLUTION_LIMITS, *calls, *(tensor.to(device) for tensor in inputs))


def test_set_linear():
    layer, x = tp.nn.SetLinear(3, 2), torch.randn(4, 5, 3)

    def naive(x, own, bias, mean):
        return tp.reference.set_linear(x, own, mean, bias)

    assert_matches(CONVOLUTION_LIMITS, with_weights(layer), naive, x, *layer.parameters())
    torch.testing.assert_close(layer(x.flip(1)), layer(x).flip(1))


def test_deep_sets_table():
    psi, phi = (nn.Sequential(nn.Linear(*sizes), nn.Tanh()).double() for sizes in ((3, 4), (4, 2)))
    table, x = tp.nn.DeepSetsTable(psi, phi), torch.randn(2, 5, 3, dtype=torch.float64)
    naive = partial(tp.reference.deep_sets_table, psi=psi, phi=phi)
    assert_matches(CONVOLUTION_LIMITS, table, naive, x)
    assert len(list(table.parameters())) == 4


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("shape", [(70, 2, 1), (2, 3, 32), (2, 2**12)])
def test_histogram(device, dtype, shape):
    x, centers, widths = torch.randn(shape), *torch.rand(2, shape[-2], 3)
    inputs = (tensor.to(device, dtype) for tensor in (x, 2 * centers, widths + 0.5))
    assert_matches(TRANSFORM_LIMITS, tp.histogram_pool, tp.reference.histogram_pool, *inputs)


def test_a_long_histogram_keeps_its_precision():
    x, centers, widths = torch.rand(1, 2**22), torch.tensor([[0.1, 2.0]]), torch.ones(1, 2)
    assert_matches(
        TRANSFORM_LIMITS, tp.histogram_pool, tp.reference.histogram_pool, x, centers, widths
    )


def test_infinities_fall_in_no_bin_and_a_nan_stays_in_its_channel(device):
    pool = tp.nn.HistogramPool(2, bins=1, device=device)
    x = torch.tensor([[0, 0, math.inf, -1e30], [0, math.nan, 0, 0]], device=device)
    y = pool(x.requires_grad_())
    y[0].backward()
    assert y[0] == 0.5
    assert y[1].isnan()
    assert not any(tensor.grad[0].any() for tensor in (x, *pool.parameters()))


def test_a_very_narrow_bin_leaves_distant_values_their_gradient(device):
    x = torch.ones(1, 4, device=device, requires_grad=True)
    y = tp.histogram_pool(x, x.new_zeros(1, 2), x.new_tensor([[1e-36, 1]]))
    y.backward(torch.full_like(y, 1e6))
    torch.testing.assert_close(x.grad, torch.full_like(x, -1e6 * 2 / math.e / 4))


def test_a_histogram_that_version_0_3_exported():
    x, centers, widths = torch.randn(2, 3, 8), *(torch.rand(2, 3, 4) + 0.5)
    sums = torch.ops.triton_powerset.bump_moments(
        x, None, torch.stack([centers, 1 / widths], -1), 1
    )
    torch.testing.assert_close(sums[..., 0] / 8, tp.histogram_pool(x, centers, widths))


def test_histogram_pool_starts_with_equal_bins_and_takes_half_inputs():
    pool = tp.nn.HistogramPool(1, bins=4, low=0, high=8)
    assert pool.centers.tolist() == [[1, 3, 5, 7]]
    y = pool(torch.full((1, 8), 3, dtype=torch.bfloat16))
    torch.testing.assert_close(y, torch.tensor([[-1.0, 0, -1, -4]]).exp().bfloat16())


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("count", [1, 7, 256, 300])
def test_neighborhood_conv(device, dtype, count):
    neighbors = torch.randint(-1, 150, (3, count), dtype=torch.int32, device=device)
    calls = (
        lambda x, *rest, module=module: module.neighborhood_conv(x, neighbors, *rest)
        for module in (tp, tp.reference)
    )
    inputs = (torch.randn(shape).to(device, dtype) for shape in ((2, 5, 150), (4, 5, 3), (4,)))
    assert_matches(CONVOLUTION_LIMITS, *calls, *inputs)


@pytest.mark.parametrize("first", [17, 120])
def test_one_compiled_variant_serves_graphs_of_similar_size(first):
    torch.compiler.reset()
    compiled = torch.compile(tp.neighborhood_conv, fullgraph=True, dynamic=True, backend="eager")
    for count in range(first, first + 14):
        inputs = torch.randn(2, 3, count), torch.randint(count, (4, count)), torch.randn(5, 3, 4)
        with torch.compiler.set_stance("fail_on_recompile" if count > first else "default"):
            torch.testing.assert_close(compiled(*inputs), tp.neighborhood_conv(*inputs))


def test_a_graph_convolution_exports_for_any_batch_and_a_range_of_sizes():
    class Model(nn.Module):
        def forward(self, x, neighbors, weight):
            return tp.neighborhood_conv(x, neighbors, weight)

    def inputs(batch, count):
        return torch.randn(batch, 2, count), torch.randint(count, (3, count)), torch.randn(4, 2, 3)

    batch, vertices = torch.export.Dim("batch"), torch.export.Dim("vertices", min=130, max=250)
    shapes = {0: batch, 2: vertices}, {1: vertices}, None
    program = torch.export.export(Model(), inputs(5, 140), dynamic_shapes=shapes).module()
    for others in inputs(2, 192), inputs(7, 250):
        torch.testing.assert_close(program(*others), Model()(*others))


def test_the_neighbours_may_change_before_the_backward_pass():
    x, neighbors = torch.ones(1, 2, requires_grad=True), torch.zeros(1, 2).long()
    y = tp.neighborhood_conv(x, neighbors, torch.ones(1, 1, 1))
    neighbors += 1
    assert torch.autograd.grad(y.sum(), x)[0].tolist() == [[2, 0]]


def test_a_missing_neighbour_hides_a_nan_and_gets_no_gradient(device):
    x = torch.tensor([[math.nan, 2, math.nan]], device=device, requires_grad=True)
    y = tp.neighborhood_conv(x, torch.tensor([[1, -1]], device=device), x.new_ones(1, 1, 1))
    y.backward(x.new_tensor([[3, math.nan]]))
    assert y.tolist() == [[2, 0]]
    assert x.grad.tolist() == [[0, 3, 0]]


@pytest.mark.parametrize("wrong", [-2, 3])
def test_a_compiled_call_refuses_an_unknown_vertex(wrong):
    compiled = torch.compile(tp.neighborhood_conv, fullgraph=True, backend="aot_eager")
    with pytest.raises(RuntimeError, match="out of bounds"):
        compiled(torch.ones(1, 3), torch.tensor([[0, wrong]]), torch.ones(1, 1, 1))


@pytest.mark.parametrize(
    ("batch", "vertices", "taps", "count"),
    [(0, 3, 2, 70), (2, 0, 2, 3), (2, 3, 0, 3), (2, 3, 2, 0)],
)
def test_an_empty_axis_of_a_graph(batch, vertices, taps, count):
    x, weight = (torch.ones(s, requires_grad=True) for s in ((batch, 2, vertices), (4, 2, taps)))
    y = tp.neighborhood_conv(x, torch.full((taps, count), -1), weight, torch.ones(4))
    assert torch.equal(y, torch.ones(batch, 4, count))
    assert torch.equal(torch.autograd.grad(y.sum(), x)[0], 0 * x)


def test_the_gradient_of_a_hub_keeps_its_precision():
    x, hub = torch.ones(1, 1, requires_grad=True), torch.zeros(1, 2**20).long()
    tp.neighborhood_conv(x, hub, torch.full((1, 1, 1), 0.1)).sum().backward()
    assert x.grad == torch.tensor(0.1) * 2**20


def test_the_gradient_of_a_hub_keeps_its_range_under_autocast():
    x = torch.ones(1, 1, requires_grad=True)
    with torch.autocast("cpu", torch.float16):
        y = tp.neighborhood_conv(x, torch.zeros(1, 100).long(), torch.ones(1, 1, 1))
    assert torch.autograd.grad(y, x, torch.full_like(y, 1024))[0] == 102400


def test_the_mean_of_set_linear_does_not_overflow_in_half_precision():
    assert tp.nn.SetLinear(1, 1).half()(torch.full((1000, 1), 100).half()).isfinite().all()


def test_on_a_pixel_grid_it_is_conv2d():
    image, layer = torch.randn(2, 3, 5, 7), nn.Conv2d(3, 4, 3, padding=1)
    neighbors = nn.functional.unfold(torch.arange(1.0, 36).view(1, 5, 7), 3, padding=1).long() - 1
    y = tp.neighborhood_conv(image.flatten(2), neighbors, layer.weight.flatten(2), layer.bias)
    torch.testing.assert_close(y.view(2, 4, 5, 7), layer(image))


def test_on_the_hypercube_it_is_conv():
    x, weight = torch.randn(2, 3, 32), torch.randn(4, 3, 6)
    neighbors = torch.arange(32) & ~torch.tensor([0, 1, 2, 4, 8, 16])[:, None]
    torch.testing.assert_close(tp.neighborhood_conv(x, neighbors, weight), tp.conv(x, weight))


def test_a_vertex_may_use_fewer_taps():
    neighbors = torch.tensor([[0, 1, -1], [1, 0, 2]])
    y = tp.neighborhood_conv(torch.tensor([[4.0, 5, 1]]), neighbors, torch.tensor([[[2.0, 1]]]))
    assert y.tolist() == [[13, 14, 1]]
    empty = tp.neighborhood_conv(torch.ones(0, 1, 3), neighbors[:, :0], torch.ones(5, 1, 2))
    assert empty.shape == (0, 5, 0)
    y = tp.neighborhood_conv(torch.ones(1, 3), neighbors[:0], torch.ones(1, 1, 0), torch.ones(1))
    assert y.tolist() == [[1, 1, 1]]


@pytest.mark.parametrize("layer", [tp.nn.PowersetConv, partial(tp.nn.HypercubeConv, order=2)])
def test_the_rnn_is_its_recurrence_and_goes_on_from_a_state(layer):
    rnn = tp.nn.PowersetRNN(2, 3, 1, n=3, layer=layer).double()
    x = torch.randn(2, 5, 2, 8, dtype=torch.float64)
    naive = partial(tp.reference.powerset_rnn, a=rnn.input, b=rnn.recurrent, c=rnn.output)
    for part in 0, 1:
        pair = (lambda x, f=f, part=part: f(x)[part] for f in (rnn, naive))
        assert_matches(CONVOLUTION_LIMITS, *pair, x)
    for cut in 0, 2:
        first, state = rnn(x[:, :cut])
        second, state = rnn(x[:, cut:], state)
        torch.testing.assert_close((torch.cat([first, second], 1), state), rnn(x))


def test_the_rnn_takes_an_activation_that_works_in_place():
    rnn = tp.nn.PowersetRNN(2, 2, 2, 3, activation=nn.ReLU(inplace=True), dtype=torch.float64)
    x = torch.randn(1, 2, 2, 8, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(rnn, x, fast_mode=True)


def test_the_rnn_filters_all_steps_at_once_and_its_gradients_stay_in_range():
    rnn, calls = tp.nn.PowersetRNN(1, 16, 1, n=4, output_activation=torch.sigmoid), []
    for layer in rnn.input, rnn.output:
        layer.register_forward_hook(lambda _, x, y: calls.append(len(y)))
    state = torch.zeros(2, 16, 16, requires_grad=True)
    y, _ = rnn(torch.zeros(2, 50, 1, 16), state)
    y.sum().backward()
    assert calls == [100, 100]
    assert y.unique().tolist() == [0.5]
    assert state.grad.abs().max() < 10


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: tp.histogram_pool(x, x[0, :1], x[0, :1]), r"twice \(channels, bins\)"),
        (lambda x: tp.nn.HistogramPool(2, low=1, high=1), "they must rise"),
        (lambda x: tp.neighborhood_conv(x, torch.full((4, 1), 4), x), "holds 4, but x has 4"),
        (lambda x: tp.neighborhood_conv(x, torch.full((4, 1), -2), x), "holds -2"),
        (lambda x: tp.neighborhood_conv(x, torch.full((1, 4), 0), x), r"needs \(4, vertices\)"),
        (lambda x: tp.neighborhood_conv(x, x[0], x), "needs integers"),
        (lambda x: tp.nn.SetLinear(3, 1)(x), r"needs \(\.\.\., n, 3\)"),
        (lambda x: tp.nn.PowersetRNN(2, 2, 1, 2)(x), r"needs \(batch, time, 2, 4\)"),
        (lambda x: tp.nn.PowersetRNN(2, 2, 1, 2)(x[None], x), r"state has shape \(3, 2, 4\)"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(torch.ones(3, 2, 4))
