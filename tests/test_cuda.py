"""What only a real GPU can show."""

import gc

import pytest
import torch

import triton_powerset as tp
from triton_powerset.ops import replay
from triton_powerset.profiling.case import Case
from triton_powerset.profiling.workloads import workloads

pytestmark = [
    pytest.mark.triton,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"),
]

CUDA = torch.device("cuda")


def network(x):
    y = tp.conv(tp.hadamard(x), x[0, :, :136].reshape(8, 8, 17), relu=True)
    return tp.cardinality_pool(tp.permute_elements(tp.merge_pool(y), range(15)[::-1]))


@pytest.fixture
def x():
    return torch.randn(8, 8, 2**16, device="cuda")


def last_row(op, x):
    """Of the result and of the gradient."""
    y = op(x.requires_grad_())
    return y[-1].detach().clone(), torch.autograd.grad(y, x, y.detach())[0][-1].clone()


def test_more_than_two_to_the_31_values():
    batch, dtype = 2**11 + 1, torch.bfloat16
    if torch.cuda.mem_get_info()[0] < 5 * batch * dtype.itemsize << 20:
        pytest.skip("needs more device memory")
    x = torch.empty(batch, 2, 2**19, dtype=dtype, device=CUDA).normal_()
    weight = torch.randn(2, 2, 20, dtype=dtype, device=CUDA)
    for op in (
        tp.hadamard,
        tp.max_pool,
        tp.cardinality_pool,
        tp.games.shapley_values,
        lambda x: tp.conv(x, weight),
        lambda x: tp.permute_elements(x, range(19)[::-1]),
    ):
        torch.testing.assert_close(last_row(op, x), last_row(op, x[-1:].detach().clone()))


def test_a_side_stream(x):
    expected, stream = network(x + 1), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        result = network(x + 1)
    stream.synchronize()
    assert torch.equal(result, expected)


def test_graph_capture(x):
    expected, graph = network(x + 1), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = network(x)
    x += 1
    graph.replay()
    assert torch.equal(result, expected)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_a_device_that_is_not_the_current_one(x):
    torch.testing.assert_close(network(x.to("cuda:1")).to(x.device), network(x))


@pytest.mark.parametrize("op", workloads())
def test_every_op_with_enough_values_to_race_and_then_in_a_graph(op):
    case = Case(op, 12, CUDA, batch=4, channels=32, backward=op != "zeta_xor")
    case.checked_error()
    gc.collect()  # an autograd node from the default stream would break the capture
    step, stream = case.ours(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        expected = step()
    stream.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=stream):
        results = step()
    graph.replay()
    torch.testing.assert_close(results, expected, rtol=0, atol=0)


@pytest.mark.parametrize("op", workloads())
def test_a_repeated_call_follows_its_values(op):
    for backward in {False, op != "zeta_xor"}:
        case = Case(op, 12, CUDA, batch=4, channels=32, backward=backward)
        step = case.ours()
        for _ in range(3):
            case.operands[0].detach().add_(1)
            results = step()
        with tp.use_backend("triton"):  # which replays nothing
            torch.testing.assert_close(results, step(), rtol=0, atol=0)


def test_a_replay_follows_alignment_streams_and_precision(monkeypatch):
    values, weight = torch.randn(2**11 + 1, device=CUDA), torch.randn(32, 32, 7, device=CUDA)
    aligned, unaligned = values[:-1].view(32, 64), values[1:].view(32, 64)
    for x in [aligned] * 3 + [unaligned] * 3:
        torch.testing.assert_close(tp.zeta(x), tp.reference.zeta(x).float())
    assert any(call is not replay._never for calls in replay.known.values() for call in calls)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = tp.zeta(aligned)
    values += 1
    graph.replay()
    assert torch.equal(result, tp.zeta(aligned))

    *_, precise = (tp.conv(aligned, weight) for _ in range(3))
    with monkeypatch.context() as patch:
        patch.setattr(torch.backends.cuda.matmul, "fp32_precision", "tf32")
        *_, coarse = (tp.conv(aligned, weight) for _ in range(3))
    assert not torch.equal(coarse, precise)
    assert torch.equal(tp.conv(aligned, weight), precise)
