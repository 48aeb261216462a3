"""A small call that comes again skips its checks. It must still notice what has changed."""

import weakref

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.flop_counter import FlopCounterMode

import triton_powerset as tp
from powerset_kernels.cpu import permutation
from triton_powerset.ops import binding, replay
from triton_powerset.profiling.case import Case
from triton_powerset.profiling.workloads import workloads


@pytest.fixture
def x():
    x = torch.randint(9, (4, 4)).float()
    for _ in range(3):
        tp.zeta(copy := x.clone(), out=copy)
        tp.zeta(x)
    assert replayed() == 2
    return x


def replayed():
    return sum(call is not replay._never for calls in replay.known.values() for call in calls)


def exact(x):
    return tp.reference.zeta(x).to(x.dtype)


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x + 1,
        lambda x: x.T,
        lambda x: x.view(2, 8),
        lambda x: x.double(),
        lambda x: x[0].expand(4, 4),
        torch._neg_view,
    ],
)
def test_another_tensor_of_the_same_size(x, change):
    for _ in range(3):
        assert torch.equal(tp.zeta(change(x)), exact(change(x)))


def test_other_options(x):
    for _ in range(3):
        assert torch.equal(tp.zeta(x, dim=0), exact(x.T).T)
        assert torch.equal(tp.zeta(x, "supersets"), exact(x.flip(1)).flip(1))
        assert torch.equal(tp.hadamard(x, 2.0), 2 * tp.hadamard(x))
        assert torch.equal(4 * tp.inverse_fourier(x, "symmetric_difference"), tp.hadamard(x))


def test_in_place(x):
    expected, version = exact(x), x._version
    assert torch.equal(tp.zeta(x, out=x), expected)
    assert x._version > version


def test_in_place_on_a_strided_tensor_in_inference_mode():
    with torch.inference_mode():
        for _ in range(3):
            x = torch.ones(2, 8)[:, :4]
            assert tp.zeta(x, out=x).tolist() == [[1, 2, 2, 4]] * 2


def test_any_result_may_be_changed_in_place_by_a_parameter(x):
    scale = torch.tensor(2.0, requires_grad=True)
    for _ in range(3):
        for y in tp.conv(x, torch.ones(1, 4, 3)), tp.histogram_pool(x, x + 1, x + 2):
            assert y.mul_(scale).requires_grad


def test_gradients(x):
    assert tp.zeta(x.clone().requires_grad_()).requires_grad
    with forward_ad.dual_level():
        y = tp.zeta(forward_ad.make_dual(x, x + 1))
        assert torch.equal(forward_ad.unpack_dual(y).tangent, exact(x + 1))
    assert torch.equal(torch.vmap(tp.zeta)(x.expand(2, 4, 4))[1], exact(x))


def test_a_call_without_gradients_does_not_hide_a_later_one_with_them(x):
    leaf = x.double().requires_grad_()
    with torch.no_grad():
        for _ in range(3):
            tp.zeta(leaf)
            tp.max_pool(leaf)
    assert tp.zeta(leaf).requires_grad
    assert tp.max_pool(leaf).requires_grad


def test_tracers_and_the_profiler_see_the_op(x):
    assert torch.equal(make_fx(lambda x: tp.zeta(x))(x)(x + 1), exact(x + 1))
    with torch.profiler.profile() as profile:
        tp.zeta(x)
    assert "triton_powerset::transform" in {event.name for event in profile.events()}


def test_a_write_by_torch_is_not_lost_under_a_dispatch_mode():
    def repeated(x, h):
        return [tp.convolve(x + step, h) for step in range(4)]

    x, h = torch.randn(2, 3, 16), torch.randn(2, 1, 16)
    expected = [tp.reference.convolve(x + step, h).float() for step in range(4)]
    with FlopCounterMode(display=False):
        counted = repeated(x, h)
    for results in counted, torch.compile(repeated, backend="aot_eager")(x, h):
        torch.testing.assert_close(results, expected, rtol=1e-4, atol=1e-4)


def test_bad_input(x):
    with pytest.raises(TypeError, match="must be an integer"):
        tp.zeta(x, dim=-1.0)
    with pytest.raises(TypeError, match="dense"):
        tp.zeta(x.to_sparse())


@pytest.mark.parametrize("op", workloads())
@pytest.mark.parametrize(("n", "dtype"), [(8, torch.float64), (11, torch.bfloat16)])
def test_every_op_on_new_values(op, n, dtype):
    case = Case(op, n, torch.device("cpu"), dtype, batch=2, channels=2)
    fast, others = case.workload.fast, [each.flip(-1).contiguous() for each in case.operands]
    expected = fast(*others)
    with torch.inference_mode():
        results = [fast(*operands) for operands in (case.operands, case.operands, others, others)]
    assert all(result.is_inference() for result in results)
    assert torch.equal(results[2], expected)
    assert len({result.data_ptr() for result in results}) == 4


@pytest.mark.parametrize("op", [op for op in workloads() if op != "zeta_xor"])
def test_every_gradient_on_new_values(op):
    case = Case(op, 5, torch.device("cpu"), batch=2, channels=3, backward=True)
    step = case.ours()
    for _ in range(3):
        for operand in case.operands:
            operand.detach().add_(0.25)
        gradients = step()
    with tp.use_backend("cpu"):  # which replays nothing
        assert all(map(torch.equal, gradients, step()))


def test_a_training_step_is_replayed():
    x, weight = torch.randn(1, 2, 8, requires_grad=True), torch.randn(2, 2, 4, requires_grad=True)
    for _ in range(2):
        tp.conv(x, weight).backward(torch.ones(1, 2, 8))
    assert replayed() == 3


@pytest.mark.parametrize("readout", [tp.cardinality_pool, tp.games.shapley_values])
def test_a_readout_of_many_blocks_is_replayed(readout):
    x = torch.randn(2**16)
    for _ in range(2):
        expected = readout(x)
    assert replayed()
    assert torch.equal(readout(2 * x), 2 * expected)


def test_a_recording_holds_the_launches_of_inner_calls_that_were_recorded_before(x):
    twice = replay.replayable(lambda x: tp.zeta(tp.zeta(x)))
    for values in x, x, x + 1:
        assert torch.equal(twice(values), exact(exact(values)))


def test_a_recording_does_not_pile_up_temporaries():
    results = []

    @replay.replayable
    def many_steps(x):
        for _ in range(20):
            results.append(weakref.ref(x := tp.apply_shift(x, [0])))
            assert sum(result().nbytes for result in results if result() is not None) <= 2**26
        return x

    for value in range(3):
        assert many_steps(torch.full((2**21,), float(value))).eq(value).all()


@pytest.mark.parametrize("by_dispatcher", [True, False])
def test_dynamo_compiles_no_launcher_of_a_call_that_it_leaves_eager(by_dispatcher):
    torch.compiler.reset()
    packet = torch.ops.triton_powerset.reduce_by_size
    reduce = packet if by_dispatcher else packet.default
    eagerly, graphs = torch.compiler.disable(recursive=False), []
    op = eagerly(lambda x: reduce(x, "mean"))
    compiled = torch.compile(
        lambda x: op(x), backend=lambda graph, _: graphs.append(graph) or graph
    )
    assert compiled(torch.ones(2**12)).eq(1).all()
    assert not graphs


def test_a_traced_graph_skips_the_dispatcher_unless_it_needs_gradients(x, monkeypatch):
    graph = torch.fx.Interpreter(make_fx(lambda x: tp.merge_pool(tp.zeta(x)))(x))
    assert graph.run(x.clone().requires_grad_()).requires_grad
    monkeypatch.delattr(binding, "_below_autograd")
    for values in x, x, x + 1:
        assert torch.equal(graph.run(values), exact(values)[:, ::3])


def test_a_layer_is_replayed_and_follows_its_weights_and_autocast(x):
    layer = tp.nn.PowersetConv(4, 3, 2)
    with torch.no_grad():
        for _ in range(3):
            layer.weight += 1
            torch.testing.assert_close(layer(x), tp.reference.conv(x, *layer.parameters()).float())
        assert replayed() == 3
        with torch.autocast("cpu", torch.bfloat16):
            assert layer(x).dtype == torch.bfloat16


def test_options_that_are_tensors_or_lists_may_change(x):
    element, order = torch.tensor(0), [0, 1]
    for _ in range(6):
        element ^= 1
        order.reverse()
        assert torch.equal(tp.max_pool(x, element), tp.reference.max_pool(x, int(element)).float())
        expected = tp.reference.permute_elements(x, order).float()
        assert torch.equal(tp.permute_elements(x, order), expected)
        assert torch.equal(tp.permute_elements(x, torch.tensor(order)), expected)
    with pytest.raises(TypeError, match="must be an integer"):
        tp.permute_elements(x, [float(element) for element in order])


def test_a_graph_may_change_and_is_checked_in_every_call():
    x, weight, neighbors = torch.randn(1, 2, 4), torch.randn(3, 2, 2), torch.empty(2, 4).long()
    for _ in range(5):
        inputs = x, neighbors.random_(-1, 4), weight
        expected = tp.reference.neighborhood_conv(*inputs).float()
        torch.testing.assert_close(tp.neighborhood_conv(*inputs), expected)
    with pytest.raises(ValueError, match="neighbors holds 4"):
        tp.neighborhood_conv(x, neighbors.fill_(4), weight)


def test_the_number_of_threads_may_change():
    x, weight = torch.randn(8, 16, 2**10), torch.randn(16, 16, 11)
    results = []
    for count in 2, 2, 1, 5:
        torch.set_num_threads(count)
        results.append(tp.conv(x, weight))
    assert replayed()
    assert all(torch.equal(result, results[0]) for result in results)


def test_a_replay_outlives_the_caches_of_its_tables():
    x, order = torch.arange(16.0), (2, 0, 3, 1)
    for _ in range(2):
        expected = tp.permute_elements(x, order)
    permutation._table.cache_clear()
    _recycled = [np.zeros((6, 64), np.int64) for _ in range(8)]
    assert torch.equal(tp.permute_elements(x, order), expected)


def test_one_tensor_as_both_operands(x):
    for a, b in [(x[None], x[None])] * 3 + [(x[None], x[None] + 1)]:
        assert torch.equal(tp.diagonal_filter(a, b), (a * b).sum(1, keepdim=True))


def test_the_default_dtype_may_change(x):
    for dtype in torch.float64, torch.float64, torch.float64, torch.float32:
        torch.set_default_dtype(dtype)
        assert tp.games.shapley_values(x.int()).dtype == tp.hadamard(x.int(), 0.5).dtype == dtype


def test_every_function_compiles_on_its_own():
    torch.compiler.reset()
    for pool in tp.max_pool, tp.avg_pool, tp.merge_pool, tp.spectral_pool, tp.cardinality_pool:
        for x in torch.ones(4), torch.ones(2, 8):
            assert torch.equal(torch.compile(pool, fullgraph=True, backend="eager")(x), pool(x))
