"""What only a real GPU can show."""

import pytest
import torch

import triton_powerset as tp

pytestmark = [
    pytest.mark.triton,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"),
]


def network(x):
    y = tp.conv(tp.hadamard(x), x[0, :, :136].reshape(8, 8, 17), relu=True)
    return tp.cardinality_pool(tp.permute_elements(tp.merge_pool(y), range(15)[::-1]))


@pytest.fixture
def x():
    return torch.randn(8, 8, 2**16, device="cuda")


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
