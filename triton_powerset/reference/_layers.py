"""The modules of `tp.nn` that are more than one op."""

from collections.abc import Callable

import torch
from torch import Tensor

from triton_powerset.reference._dense import bias_column, element_count, multiply, set_pairs, wide
from triton_powerset.reference._filtering import conv

Function = Callable[[Tensor], Tensor]


def symmetric_conv(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, *, shift: str = "difference"
) -> Tensor:
    """`nn.SymmetricConv`: `conv` with the weight `weight[o, i, |Q|]` for the tap Q."""
    sizes = [q.bit_count() for q in range(x.shape[-1]) if q.bit_count() < weight.shape[-1]]
    return conv(x, wide(weight)[..., sizes], bias, shift=shift, hops=weight.shape[-1] - 1)


def hypercube_conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    order: int = 1,
    operator: str = "adjacency",
) -> Tensor:
    """`nn.HypercubeConv`: a polynomial in the hypercube's adjacency or Laplacian matrix."""
    (a, b), n = set_pairs(x), element_count(x)
    identity = wide(a == b)
    adjacency = sum((wide(a ^ b == 1 << e) for e in range(n)), 0 * identity)
    matrix = {
        "adjacency": adjacency / max(n, 1),
        "laplacian": identity - adjacency / max(n, 1),
        "kipf": (adjacency + identity) / (n + 1),
    }[operator]
    powers = [order] if operator == "kipf" else range(order + 1)
    terms = (
        wide(weight)[..., k] @ multiply(matrix.matrix_power(power), x)
        for k, power in enumerate(powers)
    )
    return sum(terms, bias_column(bias, x))


def set_linear(x: Tensor, own: Tensor, mean: Tensor, bias: Tensor | None = None) -> Tensor:
    """`nn.SetLinear`, with a dense matrix for the mean over the elements."""
    averaging = wide(x).new_ones(x.shape[-2], x.shape[-2]) / x.shape[-2]
    return multiply(own, x) + averaging @ multiply(mean, x) + bias_column(bias, x).reshape(-1)


def deep_sets_table(x: Tensor, psi: Function, phi: Function) -> Tensor:
    """`nn.DeepSetsTable`, one subset at a time."""
    n = x.shape[-2]
    subsets = ([e for e in range(n) if a >> e & 1] for a in range(2**n))
    return torch.stack([phi(psi(x[..., subset, :]).sum(-2)) for subset in subsets], -1)


def powerset_rnn(x: Tensor, a: Function, b: Function, c: Function) -> tuple[Tensor, Tensor]:
    """`nn.PowersetRNN` with its default activations and the filters A, B and C, step by step."""
    state, outputs = 0 * a(x[:, 0]), []
    for step in x.unbind(1):
        state = (a(step) + b(state)).tanh()
        outputs.append(c(state))
    return torch.stack(outputs, 1), state
