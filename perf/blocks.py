"""`python -m perf.blocks DATA`: each building block on CON10, beside the obvious alternative."""

import argparse
from functools import partial
from itertools import combinations

import torch
from torch import nn

import triton_powerset as tp
from perf.ablations import SHORT
from triton_powerset.experiments import MODELS, Recipe, Split, Task, tasks, train
from triton_powerset.hypergraph import align, supergraph, vertex_patterns

N, WIDTH = 10, 16
PAIRS = [set(pair) for pair in combinations(range(N), 2)]


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


def classifier(*layers):
    head = nn.LazyBatchNorm1d(), nn.LazyLinear(64), nn.ReLU(), nn.Linear(64, 2)
    model = nn.Sequential(*layers, nn.Flatten(), *head)
    model(torch.zeros(2, 1, 2**N))  # fixes the lazy sizes
    return model


def convolutions(layer, readout):
    first, second = layer(1, WIDTH, N, shift="union", relu=True), layer(WIDTH, WIDTH, N, relu=True)
    return classifier(first, second, readout)


def on_patterns(*layers):
    return classifier(Apply(lambda x: vertex_patterns(x[:, 0]).log1p()), *layers)


def on_pairs(*layers):
    sets = [tp.subset_index(pair) for pair in PAIRS]
    return classifier(Apply(lambda x: tp.zeta(x, "supersets")[..., sets].log1p()), *layers)


class PairConv(nn.Conv1d):
    """On the graph of pairs: each has itself and the 16 that share a vertex with it."""

    def __init__(self, in_channels):
        super().__init__(in_channels, WIDTH, 2 * N - 3)
        near = [
            [i, *(j for j, b in enumerate(PAIRS) if len(a & b) == 1)] for i, a in enumerate(PAIRS)
        ]
        self.neighbors = torch.tensor(near).T

    def forward(self, x):
        return tp.neighborhood_conv(x, self.neighbors, self.weight, self.bias).relu()


def two_layers(linear):
    return nn.Sequential(linear(N + 1, WIDTH), nn.ReLU(), linear(WIDTH, WIDTH), nn.ReLU())


def mean(dim):
    return Apply(lambda x: x.mean(dim))


MODELS_TO_COMPARE = {
    "SymmetricConv, by size": lambda: convolutions(tp.nn.SymmetricConv, tp.nn.CardinalityPool()),
    "PowersetConv, by size": lambda: convolutions(tp.nn.PowersetConv, tp.nn.CardinalityPool()),
    "PowersetConv, histogram": lambda: convolutions(
        tp.nn.PowersetConv, tp.nn.HistogramPool(WIDTH, low=0)
    ),
    "PowersetConv, mean": lambda: convolutions(tp.nn.PowersetConv, mean(-1)),
    "SetLinear on patterns": lambda: on_patterns(two_layers(tp.nn.SetLinear), mean(1)),
    "DeepSetsTable on patterns": lambda: on_patterns(
        tp.nn.DeepSetsTable(
            two_layers(nn.Linear), nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.ReLU())
        ),
        tp.nn.CardinalityPool(),
    ),
    "MLP on patterns": on_patterns,
    "neighborhood_conv on pairs": lambda: on_pairs(PairConv(1), PairConv(WIDTH), mean(-1)),
    "MLP on pairs": on_pairs,
}


def report(name, build, task, recipe=SHORT):
    torch.manual_seed(0)
    *_, last = train(build(), task, recipe)
    print(f"{name}: {last.test_accuracy:.1%}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    task = tasks.con10(parser.parse_args().data)
    for name, build in MODELS_TO_COMPARE.items():
        report(name, build, task)
    template = supergraph(task.train.signals)
    orders = {"as given": torch.clone, "sorted": align, "by template": lambda w: align(w, template)}
    paper = partial(MODELS["difference-pcn-pool-avg"].build, 2, N)
    for name, relabel in orders.items():
        relabelled = Task(*(Split(relabel(signals), labels) for signals, labels in task))
        report(f"The paper's model, {name}", paper, relabelled, Recipe(epochs=40))


if __name__ == "__main__":
    main()
