"""`python -m perf.exact_answers --n 16 24`: errors of the games, folds and subset convolution."""

import argparse
from functools import partial

import torch

import triton_powerset as tp
from perf.accuracy import errors, results
from triton_powerset._contract import relative_error


def majority(n, dtype):
    """By symmetry, each player has 1/n. The Möbius coefficients reach C(n - 1, n / 2)."""
    v = (tp.subset_sums(torch.ones(n)) > n // 2).to(dtype)
    exact = torch.full((n,), 1 / n, dtype=torch.float64)
    for values in tp.games.shapley_values(v), tp.games.interactions(v, 2, "SII").scores[:n]:
        yield relative_error(values, exact)


def majority_by_mobius(n, dtype):
    sizes = tp.subset_sums(torch.ones(n, dtype=dtype))
    shares = tp.zeta(tp.mobius((sizes > n // 2).to(dtype)) / sizes.clamp(min=1), "supersets")
    yield relative_error(shares[2 ** torch.arange(n)], torch.full((n,), 1 / n, dtype=torch.float64))


def logsumexp(n, dtype, fast=None):
    oracle = partial(results, lambda x: tp.zeta(x.exp()).log())
    fast = fast or partial(tp.zeta, reduce="logsumexp")
    for gradient in torch.randn(2**n), torch.rand(2**n):
        yield from errors(fast, oracle, dtype, gradient, torch.randn(2**n))


class OneTransformPerSign(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x, y := tp.zeta(x, reduce="logsumexp"))
        return y

    @staticmethod
    def backward(ctx, gradient):
        x, y = ctx.saved_tensors
        logs = torch.stack([gradient, -gradient]).relu().log() - y
        positive, negative = (x + tp.zeta(logs, "supersets", "logsumexp")).exp()
        return positive - negative


def subset_convolution(n, dtype):
    """Against exact integers, as large as int64 allows."""
    high = min(2 ** ((62 - n) // 2), round(1 / torch.finfo(dtype).eps))
    for low in 0, -high:
        f, g = torch.randint(low, high, (2, 2**n))
        exact = tp.subset_convolve(f, g).double()
        yield relative_error(tp.subset_convolve(f.to(dtype), g.to(dtype)), exact)


FAMILIES = {
    "Shapley values of a majority game": majority,
    "The same from Möbius coefficients": majority_by_mobius,
    "logsumexp and its gradient": logsumexp,
    "The same with one transform per sign": partial(logsumexp, fast=OneTransformPerSign.apply),
    "subset_convolve": subset_convolution,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--n", type=int, nargs="+", default=[16, 24])
    sizes = parser.parse_args().n
    for name, family in FAMILIES.items():
        torch.manual_seed(0)
        worst = (max(family(n, t)) for t in (torch.float32, torch.float64) for n in sizes)
        print(f"| {name} |", " | ".join(f"{error:.0e}" for error in worst), "|", flush=True)


if __name__ == "__main__":
    main()
