"""`python -m perf.ablations DATA`: variants of the multiview model, on validation splits."""

import argparse
from functools import partial

import torch
from torch import nn

import triton_powerset as tp
from triton_powerset.experiments import Recipe, tasks, train

SHORT = Recipe(epochs=20, learning_rate=6e-3, decay=0.85, weight_decay=0.2)
Multiview = partial(tp.nn.MultiviewCNN, 1)


class SortedByDegree(nn.Module):
    def forward(self, x):
        n = x.shape[-1].bit_length() - 1
        order = tp.zeta(x, "supersets")[..., 2 ** torch.arange(n)].argsort(stable=True)
        return x.gather(-1, tp.subset_sums(2**order))


class Relabelled(nn.Module):
    def forward(self, x):
        order = torch.randperm(x.shape[-1].bit_length() - 1).tolist()
        return tp.permute_elements(x, order) if self.training else x


def behind(first):
    return lambda *sizes: nn.Sequential(first(), Multiview(*sizes))


def with_layers(kind, **options):
    def build(classes, n):
        model = Multiview(classes, n)
        for index, old in enumerate(model.layers):
            settings = {"shift": old.shift, "relu": True} | options
            model.layers[index] = kind(old.in_channels, old.out_channels, n, **settings)
        return model

    return build


class OneReadout(tp.nn.MultiviewCNN):
    def _by_size(self, features):
        pooled = torch.cat([features.mean(-1), features.amax(-1)], 1)
        return pooled.repeat(1, self.n + 1)


class Unordered(tp.nn.MultiviewCNN):
    def _ordered(self, features):
        return 0 * super()._ordered(features)


class OneView(tp.nn.MultiviewCNN):
    def _views(self, x):
        return [x] * 5


VARIANTS = {
    "multiview": Multiview,
    "untied weights": with_layers(tp.nn.PowersetConv),
    "one shift": with_layers(tp.nn.SymmetricConv, shift="difference"),
    "one readout for all sizes": partial(OneReadout, 1),
    "no Hadamard readout": partial(Unordered, 1),
    "no transforms": partial(OneView, 1),
    "sorted by degree": behind(SortedByDegree),
    "relabelled at random": behind(Relabelled),
    "two hops": with_layers(tp.nn.SymmetricConv, hops=2),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    data = parser.parse_args().data
    splits = {name: tasks.PUBLISHED[name](data).train.cut() for name in ("con10", "dom6")}
    for name, build in VARIANTS.items():
        scores = []
        for task_name, task in splits.items():
            torch.manual_seed(0)
            *_, last = train(build(task.classes, task.n), task, SHORT)
            scores.append(f"{task_name} {last.test_accuracy:.1%}")
        print(f"{name}: {', '.join(scores)}", flush=True)


if __name__ == "__main__":
    main()
