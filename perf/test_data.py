"""The functions that make or inspect signals, beside the obvious way, which checks nothing."""

import pytest
import torch

import triton_powerset as tp

N = 16


def flags_of(sets):
    return sets[:, None] >> torch.arange(N) & 1


def from_table():
    flags, values = flags_of(torch.randperm(2**N)), torch.randn(2**N)

    def obvious():
        return torch.empty(2**N).index_put_(((flags << torch.arange(N)).sum(1),), values)

    return lambda: tp.from_table(flags, values), obvious


def tabulate():
    model = torch.nn.Linear(N, 1).requires_grad_(False)

    def obvious():
        return torch.cat([model(flags_of(s).float()) for s in torch.arange(2**N).split(4096)]).T

    return lambda: tp.tabulate(model, N, progress=False), obvious


def membership():
    sets = torch.arange(2**N)
    return lambda: tp.membership(sets, N), lambda: flags_of(sets).bool()


def is_submodular():
    v = tp.subset_sums(torch.rand(N, dtype=torch.float64)).sqrt()

    def obvious():
        cube = v.view([2] * N)
        gains = (cube.diff(dim=i) for i in range(N))
        seconds = (gain.diff(dim=j) for i, gain in enumerate(gains) for j in range(i))
        return torch.stack([second.max() for second in seconds]).max() <= 0

    return lambda: tp.games.is_submodular(v), obvious


def weights():
    edges = torch.randint(N, (10_000, 4)).tolist()

    def obvious():
        sets = torch.tensor([sum({1 << vertex for vertex in edge}) for edge in edges])
        return sets.bincount(minlength=2**N).float()

    return lambda: tp.hypergraph.weights(edges, range(N)), obvious


def induced():
    edges = torch.randint(500, (10_000, 4)).tolist()
    vertex_sets = [torch.randperm(500)[:10].tolist() for _ in range(50)]

    def obvious():
        signals = torch.zeros(len(vertex_sets), 2**10)
        for signal, vertices in zip(signals, vertex_sets, strict=True):
            bits = {vertex: 1 << element for element, vertex in enumerate(vertices)}
            signal[list({sum({bits.get(v, 0) for v in edge}) for edge in edges} - {0})] = 1
        return signals

    return lambda: tp.hypergraph.induced(edges, vertex_sets), obvious


@pytest.mark.parametrize("name", ["ours", "obvious"])
@pytest.mark.parametrize(
    "make", [from_table, tabulate, membership, is_submodular, weights, induced]
)
def test_data(clock, make, name):
    ours, obvious = make()
    torch.testing.assert_close(ours(), obvious())
    clock(ours if name == "ours" else obvious, make.__name__, "one size", name, torch.device("cpu"))
