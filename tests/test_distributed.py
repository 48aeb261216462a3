"""Sharded signals on gloo ranks, against one process."""

import copy
import functools
import os
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.tensor import (
    DTensor,
    Partial,
    Replicate,
    Shard,
    distribute_module,
    distribute_tensor,
)
from torch.distributed.tensor.debug import CommDebugMode

import triton_powerset as tp
from tests.accuracy import SHIFTS
from tests.processes import ROOT, run_python
from tests.ranks import Ranks

N = 8


def with_ties(x):
    return x.detach().round() + (x - x.detach())


def conv_case(shift, hops, taps, relu=False):
    return functools.partial(tp.conv, shift=shift, hops=hops, relu=relu), (2, 3, taps), (2,)


# A function of a `(3, 3, 2^N)` signal, and the shapes of its weights.
CASES = {
    "zeta": (tp.zeta,),
    "mobius": (lambda x: tp.mobius(x, "supersets"),),
    "hadamard": (lambda x: tp.hadamard(x, 0.01),),
    "fourier": (lambda x: tp.inverse_fourier(x, "union"),),
    "apply_shift": (lambda x: tp.apply_shift(x, [1, -1], shift="natural_delay"),),
    "amax": (lambda x: tp.zeta(with_ties(x), reduce="amax"),),
    "logsumexp": (lambda x: tp.zeta(x, "supersets", "logsumexp"),),
    "kron": (tp.kron_transform, (N, 2, 2)),
    **{f"conv {shift}": conv_case(shift, 1, N + 1, relu=True) for shift in SHIFTS},
    "no hops": conv_case("union", 0, 1, relu=True),
    "two hops": conv_case("natural_advance", 2, 37),
    "diagonal_filter": (tp.diagonal_filter, (2, 3, 2**N)),
    "spectral_conv": (tp.spectral_conv, (2, 3, 2**N), (2,)),
    "merge low": (tp.merge_pool,),
    "merge across": (lambda x: tp.merge_pool(x, (2, 3, -1)),),
    "merge top": (lambda x: tp.merge_pool(x, (-2, -1)),),
    "max_pool": (tp.max_pool,),
    "avg_pool": (lambda x: tp.avg_pool(x, -2),),
    "spectral_pool": (lambda x: tp.spectral_pool(x, 0),),
    "reverse": (lambda x: tp.permute_elements(x, range(N)[::-1]),),
    "swap top": (lambda x: tp.permute_elements(x, [1, 0, 2, 3, 4, 5, 7, 6]),),
}
READOUTS = {
    "mean": (tp.cardinality_pool,),
    "tied maxima": (lambda x: tp.cardinality_pool(with_ties(x), "amax"),),
    "histogram": (tp.histogram_pool, (3, 2), (3, 2)),
    "shapley": (tp.games.shapley_values,),
    "banzhaf": (tp.games.banzhaf_values,),
}


@pytest.fixture(scope="module", params=[2, 4])
def ranks(request, tmp_path_factory):
    with Ranks(request.param, tmp_path_factory.mktemp("ranks") / "store") as started:
        yield started


@functools.cache
def mesh(dimensions=1):
    count = dist.get_world_size()
    return init_device_mesh("cpu", (count,) if dimensions == 1 else (count // 2, 2))


def sharded(x, *placements):
    placements = placements or (Shard(x.ndim - 1),)
    return distribute_tensor(x.detach(), mesh(len(placements)), placements, src_data_rank=None)


def whole(x):
    return x.full_tensor() if isinstance(x, DTensor) else x


def check_cases(placements, replicate_weights):
    for name, (function, *shapes) in (CASES | READOUTS).items():
        inputs = [torch.randn(shape, dtype=torch.float64) for shape in ((3, 3, 2**N), *shapes)]
        expected = function(*(tensor.requires_grad_() for tensor in inputs))
        gradient = torch.randn_like(expected)
        x, weights = sharded(inputs[0], *placements), inputs[1:]
        if replicate_weights:
            weights = [sharded(weight, *[Replicate()] * len(placements)) for weight in weights]
        operands = [tensor.requires_grad_() for tensor in (x, *weights)]
        with CommDebugMode() as messages:
            y = function(*operands)
            gradients = torch.autograd.grad(y, operands, sharded(gradient, *y.placements))
        # DTensor gathers through the functional collectives, which the library never uses.
        assert not any("functional" in str(op) for op in messages.get_comm_counts()), name
        kept = [
            Replicate() if name in READOUTS and each == Shard(2) else each for each in placements
        ]
        assert list(y.placements) == kept, name
        assert [type(g) for g in gradients] == [type(tensor) for tensor in operands], name
        actual = {name: [whole(tensor) for tensor in (y, *gradients)]}
        exact = {name: [expected, *torch.autograd.grad(expected, inputs, gradient)]}
        torch.testing.assert_close(actual, exact, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize(
    ("placements", "replicate_weights"),
    [((Shard(2),), False), ((Shard(0),), False), ((Shard(0), Shard(2)), True)],
    ids=["subsets", "batch", "both"],
)
def test_values_and_gradients_match_one_process(ranks, placements, replicate_weights):
    ranks.run(check_cases, placements, replicate_weights)


def check_forms():
    for x in torch.randint(9, (5, 16, 3), dtype=torch.int8), torch.randn(5, 16, 3).bfloat16():
        y = sharded(x, Shard(1))
        torch.testing.assert_close(
            whole(tp.zeta(y, "subsets", "amin", dim=1)), tp.zeta(x, "subsets", "amin", dim=1)
        )
        assert tp.hadamard(y, dim=1, out=y) is y
        torch.testing.assert_close(whole(y), tp.hadamard(x, dim=1, out=x), rtol=0.05, atol=0.1)
    z = torch.randn(4, dtype=torch.complex64)
    torch.testing.assert_close(
        whole(tp.kron_transform(sharded(z), z.view(2, 2))), tp.kron_transform(z, z.view(2, 2))
    )
    assert torch.equal(whole(tp.permute_elements(sharded(z), [1, 0])), z[[0, 2, 1, 3]])
    assert whole(tp.hadamard(sharded(torch.ones(2**16).half()), 2**-8))[:2].tolist() == [256, 0]
    votes = tp.subset_sums(torch.ones(5, dtype=torch.int64)) // 3 + 2**60
    assert whole(tp.games.shapley_values(sharded(votes))).tolist() == pytest.approx([0.2] * 5)
    assert tp.max_pool(tp.zeta(sharded(torch.ones(0, 16)))).shape == (0, 8)
    x, response = torch.randn(3, 16), torch.randn(2, 3, 16, requires_grad=True)
    part = sharded(response).requires_grad_()
    for y in tp.spectral_conv(sharded(x), part), tp.spectral_conv(x, response):
        whole(y).square().sum().backward()
    torch.testing.assert_close(whole(part.grad), response.grad, rtol=1e-4, atol=1e-2)


def test_dtypes_axes_in_place_and_a_sharded_response(ranks):
    ranks.run(check_forms)


def check_half_convolution():
    """All taps together cancel, but those of one rank add up to more than float16 holds."""
    x = torch.full((1, 1, 2**N), 31000.0).half()
    weight = torch.ones(1, 1, N + 1).half()
    weight[..., 0], weight[..., -1] = -N - 3, 4
    signal = sharded(x).requires_grad_()
    y = tp.conv(signal, weight, shift="symmetric_difference")
    y.backward(sharded(x))
    for result in y, signal.grad:
        assert result.dtype == torch.float16
        assert not whole(result).any()


def test_half_types_are_not_rounded_between_ranks(ranks):
    ranks.run(check_half_convolution)


def check_models():
    x = torch.randn(4, 2, 2**N, dtype=torch.float64)
    layers = tp.nn.HypercubeConv(2, 2, N, 2), tp.nn.SymmetricConv(2, 2, N, 3)
    model = torch.nn.Sequential(*layers, tp.nn.PowersetCNN(2, 3, N, channels=(3, 3), hidden=4))
    model.double()
    # With a bias of zero, some outputs lie on the kink of a ReLU, and rounding picks a side.
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):
            torch.nn.init.uniform_(parameter, 0.01, 0.1)
    plain, parallel = (
        copy.deepcopy(model),
        torch.nn.parallel.DistributedDataParallel(copy.deepcopy(model)),
    )
    replicated = distribute_module(copy.deepcopy(model), mesh())
    own = x.chunk(dist.get_world_size())[dist.get_rank()]
    for network, inputs in (
        (model, x),
        (plain, sharded(x)),
        (replicated, sharded(x)),
        (parallel, own),
    ):
        whole(network(inputs)).square().mean().backward()
        for ours, exact in zip(network.parameters(), model.parameters(), strict=True):
            torch.testing.assert_close(whole(ours.grad), exact.grad)
    flat = tp.nn.PowersetCNN(2, 3, N, channels=(3,), hidden=4, readout="flatten").double()
    for module in *layers, flat, tp.nn.HistogramPool(2).double():
        torch.testing.assert_close(whole(module(sharded(x[:3], Shard(0)))), module(x[:3]))
    with torch.autocast("cpu"):
        assert tp.nn.PowersetConv(2, 2, N)(sharded(x.float())).dtype == torch.bfloat16


def test_modules_and_data_parallel_training(ranks):
    ranks.run(check_models)


def check_unsafe_gradients():
    layer, x = tp.nn.PowersetConv(3, 2, N, relu=True).double(), torch.randn(3, 3, 2**N).double()
    for changes_input in False, True:
        y = layer(signal := sharded(x))
        (signal if changes_input else y).sub_(1)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            y.sum().backward()
    with pytest.raises(ValueError, match="create_graph=True does not work"):
        torch.autograd.grad(layer(signal.requires_grad_()).sum(), signal, create_graph=True)
    layer.relu = False
    gradients = (torch.autograd.grad(layer(v).relu_().sum(), layer.weight) for v in (sharded(x), x))
    torch.testing.assert_close(*gradients)


def test_a_gradient_that_would_be_wrong_is_refused(ranks):
    ranks.run(check_unsafe_gradients)


def check_message_sizes():
    x, weight = sharded(torch.randn(2, 2, 2**15)), torch.randn(2, 2, 16)
    shard, ranks = x.to_local().nbytes, dist.get_world_size()
    top = ranks.bit_length() - 1
    for call, shards_sent in (
        (lambda: tp.hadamard(x), 2 * (ranks - 1) / ranks),
        (lambda: tp.zeta(x), top - dist.get_rank().bit_count()),
        (lambda: tp.conv(x, weight), top - dist.get_rank().bit_count()),
        (lambda: tp.merge_pool(x), 0),
        (lambda: tp.max_pool(x), None),
    ):
        with mock.patch.object(dist, "all_to_all_single", wraps=dist.all_to_all_single) as exchange:
            call()
        splits = [message.args[3] for message in exchange.call_args_list]
        assert all(sum(split) <= shard / 64 for split in splits)
        sent = sum(sum(split) - split[dist.get_rank()] for split in splits)
        assert sent <= shard if shards_sent is None else sent == shards_sent * shard


def test_messages_are_small_and_follow_the_cost_model(ranks):
    ranks.run(check_message_sizes)


def check_refusals():
    x, weight = torch.ones(4, 4, 16), torch.ones(4, 4, 5)
    falling = DeviceMesh("cpu", list(range(dist.get_world_size()))[::-1])
    for call, message in (
        (lambda: tp.zeta(DTensor.from_local(x, mesh(), [Partial()])), "only Shard and Replicate"),
        (lambda: tp.zeta(sharded(x, Shard(2), Shard(2))), "only one dimension of the mesh"),
        (lambda: tp.zeta(sharded(torch.ones(1))), "a power of two of ranks, at most 1"),
        (lambda: tp.zeta(DTensor.from_local(x, falling, [Shard(2)])), "must rise"),
        (lambda: tp.zeta(sharded(x), out=x), "must both be DTensors"),
        (lambda: tp.conv(sharded(x, Shard(1)), weight), "all channels on each rank"),
        (lambda: tp.conv(sharded(x), sharded(weight, Shard(0))), "a weight has the placements"),
        (lambda: tp.conv(x, sharded(weight, Replicate())), "so x must be one too"),
        (lambda: tp.merge_pool(sharded(x), range(4)), "Use fewer ranks"),
        (lambda: tp.games.interactions(sharded(x)), "v is a DTensor, which it does not take"),
    ):
        with pytest.raises((TypeError, ValueError), match=message):
            call()
    if dist.get_world_size() == 4:
        three = DeviceMesh("cpu", [0, 1, 2])
        if dist.get_rank() < 3:
            with pytest.raises(ValueError, match=r"power of two of ranks.* there are 3"):
                tp.zeta(distribute_tensor(x, three, [Shard(2)], src_data_rank=None))
    dist.barrier()


def test_every_rank_refuses_alike_and_none_hangs(ranks):
    ranks.run(check_refusals)


def die_or_transform():
    x = sharded(torch.ones(2**12))
    if dist.get_rank() == 1:
        os._exit(1)
    tp.hadamard(x)


def test_the_others_fail_when_a_rank_dies(tmp_path):
    with Ranks(2, tmp_path / "store") as ranks:
        ranks.send(die_or_transform)
        assert ranks.connections[0].poll(120)
        assert "all_to_all_single" in ranks.connections[0].recv()


def test_one_device_loads_none_of_it():
    code = "import sys, torch, triton_powerset as tp; tp.zeta(torch.ones(2, requires_grad=True))"
    loaded = "print('triton_powerset.distributed' in sys.modules, bool(tp.distributed.RULES))"
    assert run_python("-c", f"{code}; {loaded}") == "False True\n"


LATE_RELEASE = """
import atexit, threading, time, weakref
import torch, torch.distributed as dist, triton_powerset.distributed

dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
releasing, exiting = threading.Event(), threading.Event()

def release():
    if threading.current_thread() is not threading.main_thread():
        releasing.set()
        exiting.wait()
        for _ in range(20):
            time.sleep(0)  # asks for the GIL again
        print("released")

while not releasing.wait(0.01):
    tensor = torch.ones(2**20)
    watched = weakref.ref(tensor, lambda _: release())
    dist.all_reduce(tensor, async_op=True)
    del tensor
atexit.register(exiting.set)
"""


def test_a_rank_exits_cleanly_while_gloo_still_frees_a_tensor():
    assert "released" in run_python("-c", LATE_RELEASE, GLOO_SOCKET_IFNAME="lo")


def test_the_example_in_the_manual_runs_under_torchrun(tmp_path):
    page = (ROOT / "docs" / "distributed.md").read_text("utf-8")
    (tmp_path / "example.py").write_text(page.split("```")[1].removeprefix("python"), "utf-8")
    launch = "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"
    settings = {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
    output = run_python(*launch, "--nproc-per-node=2", str(tmp_path / "example.py"), **settings)
    assert output.count("[4, 8, 16]") == output.count("Replicate()") == 2
