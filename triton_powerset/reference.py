"""The naive dense definitions: explicit matrices and sums over subsets, in float64.

They share nothing with the kernels and are there to check them. All act on the last axis and are
differentiable. Complex input gives complex128.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor

Function = Callable[[Tensor], Tensor]

MAX_ELEMENTS = 12  # one matrix is then 128 MiB


def zeta(x: Tensor, over: str = "subsets", reduce: str = "sum") -> Tensor:
    """`y[A] = Σ x[B]` over the subsets or supersets B of A, or another reduction."""
    related = _related(x, over)
    if reduce == "sum":
        return _apply(related, x)
    if reduce == "xor":
        return functools.reduce(torch.bitwise_xor, (x.unsqueeze(-2) * related).unbind(-1))
    neutral = torch.inf if reduce == "amin" else -torch.inf
    return getattr(_wide(x).unsqueeze(-2).where(related, neutral), reduce)(-1)


def mobius(x: Tensor, over: str = "subsets", reduce: str = "sum") -> Tensor:
    """`y[A] = Σ (-1)^|A△B| x[B]` over the subsets or supersets B of A."""
    if reduce == "xor":
        return zeta(x, over, reduce)
    a, b = _pairs(x)
    return _apply(_related(x, over) * _sign(a ^ b), x)


def hadamard(x: Tensor, scale: float = 1.0) -> Tensor:
    """`y[A] = scale · Σ (-1)^|A∩B| x[B]`."""
    a, b = _pairs(x)
    return scale * _apply(_sign(a & b), x)


def kron_transform(x: Tensor, factors: Tensor) -> Tensor:
    """`y[A] = Σ x[B] · Π factors[i][i ∈ A, i ∈ B]`."""
    a, b = _pairs(x)
    matrix = _wide(torch.ones_like(a & b))
    for element, factor in enumerate(_wide(factors).expand(_elements(x), 2, 2)):
        matrix = matrix * factor[a >> element & 1, b >> element & 1]
    return _apply(matrix, x)


def fourier(x: Tensor, shift: str = "difference") -> Tensor:
    return _apply(_fourier_pair(x, shift)[0], x)


def inverse_fourier(x: Tensor, shift: str = "difference") -> Tensor:
    return _apply(_fourier_pair(x, shift)[1], x)


def frequency_response(h: Tensor, shift: str = "difference") -> Tensor:
    a, b = _pairs(h)
    return hadamard(h) if shift == "symmetric_difference" else _apply(a & b == 0, h)


def apply_shift(x: Tensor, elements: Iterable[int], *, shift: str = "difference") -> Tensor:
    return _shifted(x, sum({1 << element % _elements(x) for element in elements}), shift)


def convolve(x: Tensor, h: Tensor, *, shift: str = "difference") -> Tensor:
    """`Σ h[Q] · (x shifted by Q)` over all sets Q."""
    terms = (_wide(h)[..., q, None] * _shifted(x, q, shift) for q in range(x.shape[-1]))
    return sum(terms, _wide(x.new_zeros(())))


def subset_convolve(f: Tensor, g: Tensor) -> Tensor:
    """`y[A] = Σ f[B] · g[A∖B]` over the subsets B of A."""
    a, b = _pairs(f)
    return (_wide(f).unsqueeze(-2) * _wide(g)[..., a & ~b] * (a & b == b)).sum(-1)


def subset_sums(values: Tensor) -> Tensor:
    sets, elements = torch.arange(2 ** values.shape[-1]), torch.arange(values.shape[-1])
    return _apply((sets[:, None] >> elements & 1).to(values.device), values)


def conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    shift: str = "difference",
    hops: int = 1,
    relu: bool = False,
) -> Tensor:
    """`y[o] = bias[o] + Σ weight[o, i, Q] · (x[i] shifted by Q)` over the Q with `|Q| ≤ hops`."""
    taps = [q for q in range(x.shape[-1]) if q.bit_count() <= hops]
    terms = (_wide(weight)[..., tap] @ _shifted(x, q, shift) for tap, q in enumerate(taps))
    y = sum(terms, _column(bias, x))
    return y.relu() if relu else y


def hypercube_conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    order: int = 1,
    operator: str = "adjacency",
) -> Tensor:
    """`nn.HypercubeConv`: a polynomial in the hypercube's adjacency or Laplacian matrix."""
    (a, b), n = _pairs(x), _elements(x)
    identity = _wide(a == b)
    adjacency = sum((_wide(a ^ b == 1 << e) for e in range(n)), 0 * identity)
    matrix = {
        "adjacency": adjacency / max(n, 1),
        "laplacian": identity - adjacency / max(n, 1),
        "kipf": (adjacency + identity) / (n + 1),
    }[operator]
    powers = [order] if operator == "kipf" else range(order + 1)
    terms = (
        _wide(weight)[..., k] @ _apply(matrix.matrix_power(power), x)
        for k, power in enumerate(powers)
    )
    return sum(terms, _column(bias, x))


def symmetric_conv(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, *, shift: str = "difference"
) -> Tensor:
    """`nn.SymmetricConv`: `conv` with the weight `weight[o, i, |Q|]` for the tap Q."""
    sizes = [q.bit_count() for q in range(x.shape[-1]) if q.bit_count() < weight.shape[-1]]
    return conv(x, _wide(weight)[..., sizes], bias, shift=shift, hops=weight.shape[-1] - 1)


def neighborhood_conv(
    x: Tensor, neighbors: Tensor, weight: Tensor, bias: Tensor | None = None
) -> Tensor:
    """One dense matrix of the graph for each tap."""
    matrices = neighbors[..., None] == torch.arange(x.shape[-1], device=x.device)
    terms = (_wide(weight)[..., tap] @ _apply(matrix, x) for tap, matrix in enumerate(matrices))
    return sum(terms, _column(bias, x))


def set_linear(x: Tensor, own: Tensor, mean: Tensor, bias: Tensor | None = None) -> Tensor:
    """`nn.SetLinear`, with a dense matrix for the mean over the elements."""
    averaging = _wide(x).new_ones(x.shape[-2], x.shape[-2]) / x.shape[-2]
    return _apply(own, x) + averaging @ _apply(mean, x) + _column(bias, x).reshape(-1)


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


def vertex_patterns(w: Tensor) -> Tensor:
    sets, n = torch.arange(w.shape[-1], device=w.device), _elements(w)
    return torch.stack([cardinality_pool(w * (sets >> e & 1), "sum") for e in range(n)], -2)


def matched_pattern(h: Tensor, subset: Iterable[int], *, shift: str = "difference") -> Tensor:
    """The responses at `subset` to each unit signal, scaled to norm 1."""
    a, b = _pairs(h)
    position = sum(1 << element % _elements(h) for element in subset)
    responses = convolve(a == b, h.unsqueeze(-2), shift=shift)[..., position]
    return torch.nn.functional.normalize(responses, dim=-1)


def diagonal_filter(x: Tensor, response: Tensor) -> Tensor:
    """`y[o, A] = Σ response[o, i, A] · x[i, A]`."""
    return (_wide(response) * _wide(x).unsqueeze(-3)).sum(-2)


def spectral_conv(
    x: Tensor, response: Tensor, bias: Tensor | None = None, *, shift: str = "difference"
) -> Tensor:
    return inverse_fourier(diagonal_filter(fourier(x, shift), response), shift) + _column(bias, x)


def merge_pool(x: Tensor, elements: Iterable[int] = (0, 1)) -> Tensor:
    """The values of the sets that hold all of `elements` or none."""
    merged = sorted(element % _elements(x) for element in elements)
    groups = [merged if e == merged[0] else [e] for e in range(_elements(x)) if e not in merged[1:]]
    return _wide(x)[..., _unions(groups)]


def max_pool(x: Tensor, element: int = -1) -> Tensor:
    return _partners(x, element).amax(-1)


def avg_pool(x: Tensor, element: int = -1) -> Tensor:
    return _partners(x, element).mean(-1)


def spectral_pool(x: Tensor, element: int = -1, *, shift: str = "difference") -> Tensor:
    """Adds the two halves of the spectrum along `element`, and transforms back."""
    return inverse_fourier(_partners(fourier(x, shift), element).sum(-1), shift)


def cardinality_pool(x: Tensor, reduce: str = "mean") -> Tensor:
    """The mean, sum or amax over the sets of each size."""
    sizes = range(_elements(x) + 1)
    layers = ([a for a in range(x.shape[-1]) if a.bit_count() == size] for size in sizes)
    return torch.stack([getattr(_wide(x)[..., sets], reduce)(-1) for sets in layers], -1)


def histogram_pool(x: Tensor, centers: Tensor, widths: Tensor) -> Tensor:
    distances = (_wide(x).unsqueeze(-2) - _wide(centers)[..., None]) / _wide(widths)[..., None]
    return (-(distances**2)).exp().mean(-1)


def permute_elements(x: Tensor, order: Sequence[int]) -> Tensor:
    """New element i is old element `order[i]`."""
    return _wide(x)[..., _unions([[element % _elements(x)] for element in order])]


def shapley_values(v: Tensor) -> Tensor:
    return interactions(v, 1, "SII")


def banzhaf_values(v: Tensor) -> Tensor:
    return interactions(v, 1, "BII")


def interactions(v: Tensor, order: int = 2, index: str = "k-SII") -> Tensor:
    """The scores of the sets of 1 to `order` elements, by size and then as `combinations` does."""
    n = _elements(v)
    subsets = [s for size in range(1, order + 1) for s in itertools.combinations(range(n), size)]
    kept = torch.tensor([sum(1 << e for e in s) for s in subsets], device=v.device)
    weights = [[_weight(index, order, s, t) for t in range(n + 1)] for s in range(order + 1)]
    sizes = torch.tensor([a.bit_count() for a in range(2**n)], device=v.device)
    matrix = torch.tensor(weights, dtype=torch.float64, device=v.device)[sizes[kept]][:, sizes]
    return _apply(matrix * _related(v, "supersets")[kept], mobius(v))


def _weight(index: str, k: int, s: int, t: int) -> float:
    """Of the Möbius coefficient of a set of t elements, in the score of its subset of s."""
    d, comb = t - s, math.comb
    if d <= 0 or s == 0:
        return float(d == 0)
    if index in ("SII", "BII"):
        return 1 / (d + 1) if index == "SII" else 0.5**d
    if index == "STII":
        return 1 / comb(t, k) if s == k else 0.0
    if index == "k-SII":
        bernoulli = (
            sum((-1) ** i * comb(j, i) * i**m / (j + 1) for j in range(m + 1) for i in range(j + 1))
            for m in range(min(d, k - s) + 1)
        )
        return sum(b * comb(d, m) / (d - m + 1) for m, b in enumerate(bernoulli))
    if index == "FBII":
        return (-1) ** (k - s) * 0.5**d * comb(d - 1, k - s)
    share = comb(t - 1, k) / comb(t + k - 1, k + s)
    return {"FSII": (-1) ** (k - s) * s / (k + s) * comb(k, s) * share}[index]


def energy_by_order(v: Tensor) -> Tensor:
    """The share of the squared Hadamard coefficients that each size of set has, but for ∅."""
    energies = cardinality_pool(hadamard(v - _wide(v).mean(-1, keepdim=True)) ** 2, "sum")
    return energies / energies.sum(-1, keepdim=True)


def _elements(x: Tensor) -> int:
    length = x.shape[-1]
    if length.bit_count() != 1:
        raise ValueError(f"reference: the last axis has length {length}, but needs a power of two")
    return length.bit_length() - 1


def _wide(x: Tensor) -> Tensor:
    return x.to(torch.complex128 if x.is_complex() else torch.float64)


def _pairs(x: Tensor) -> tuple[Tensor, Tensor]:
    """The set of each row, and the set of each column."""
    if (n := _elements(x)) > MAX_ELEMENTS:
        raise ValueError(f"reference: dense matrices stop at n={MAX_ELEMENTS}, but x has n={n}")
    sets = torch.arange(x.shape[-1], device=x.device)
    return sets[:, None], sets[None, :]


def _sign(sets: Tensor) -> Tensor:
    signs = [(-1) ** a.bit_count() for a in range(max(sets.shape))]
    return torch.tensor(signs, device=sets.device)[sets]


def _apply(matrix: Tensor, x: Tensor) -> Tensor:
    dtype = torch.promote_types(matrix.dtype, _wide(x).dtype)
    return x.to(dtype) @ matrix.to(dtype).T


def _related(x: Tensor, over: str) -> Tensor:
    a, b = _pairs(x)
    return a & b == {"subsets": b, "supersets": a}[over]


def _fourier_pair(x: Tensor, shift: str) -> tuple[Tensor, Tensor]:
    a, b = _pairs(x)
    covering, disjoint = (a | b == x.shape[-1] - 1) * _sign(a & b), a & b == 0
    match shift:
        case "difference":
            return (a & b == b) * _sign(b), (a & b == b) * _sign(b)
        case "union":
            return covering, disjoint
        case "symmetric_difference":
            return _sign(a & b), _wide(_sign(a & b)) / x.shape[-1]
        case "natural_delay":
            return disjoint, covering
        case "natural_advance":
            return (a & b == a) * _sign(a), (a & b == a) * _sign(a)
    raise ValueError(f"reference: unknown shift {shift!r}")


def _shifted(x: Tensor, q: int, shift: str) -> Tensor:
    x, sets = _wide(x), torch.arange(1 << _elements(x), device=x.device)
    match shift:
        case "difference":
            return x[..., sets & ~q]
        case "union":
            return x[..., sets | q]
        case "symmetric_difference":
            return x[..., sets ^ q]
        case "natural_delay":
            return torch.zeros_like(x).index_add(-1, sets | q, x)
        case "natural_advance":
            return torch.zeros_like(x).index_add(-1, sets & ~q, x)
    raise ValueError(f"reference: unknown shift {shift!r}")


def _column(bias: Tensor | None, x: Tensor) -> Tensor:
    return _wide(x.new_zeros(()) if bias is None else bias[:, None])


def _unions(groups: list[list[int]]) -> list[int]:
    """The set that each choice of groups makes, by the choice's bit mask."""
    return [
        sum(1 << e for bit, group in enumerate(groups) if choice >> bit & 1 for e in group)
        for choice in range(1 << len(groups))
    ]


def _partners(x: Tensor, element: int) -> Tensor:
    """`x[B]` and `x[B ∪ {element}]`, along a new last axis."""
    bit = 1 << element % _elements(x)
    return _wide(x)[..., torch.tensor([[b, b | bit] for b in range(x.shape[-1]) if not b & bit])]
