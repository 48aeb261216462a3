"""Sets as integers, and matrices indexed by them."""

import torch
from torch import Tensor

MAX_ELEMENTS = 12  # one matrix is then 128 MiB


def element_count(x: Tensor) -> int:
    length = x.shape[-1]
    if length.bit_count() != 1:
        raise ValueError(f"reference: the last axis has length {length}, but needs a power of two")
    return length.bit_length() - 1


def wide(x: Tensor) -> Tensor:
    return x.to(torch.complex128 if x.is_complex() else torch.float64)


def set_pairs(x: Tensor) -> tuple[Tensor, Tensor]:
    """The set of each row, and the set of each column."""
    if (n := element_count(x)) > MAX_ELEMENTS:
        raise ValueError(f"reference: dense matrices stop at n={MAX_ELEMENTS}, but x has n={n}")
    sets = torch.arange(x.shape[-1], device=x.device)
    return sets[:, None], sets[None, :]


def parity_sign(sets: Tensor) -> Tensor:
    signs = [(-1) ** a.bit_count() for a in range(max(sets.shape))]
    return torch.tensor(signs, device=sets.device)[sets]


def multiply(matrix: Tensor, x: Tensor) -> Tensor:
    dtype = torch.promote_types(matrix.dtype, wide(x).dtype)
    return x.to(dtype) @ matrix.to(dtype).T


def related_sets(x: Tensor, over: str) -> Tensor:
    a, b = set_pairs(x)
    return a & b == {"subsets": b, "supersets": a}[over]


def shifted(x: Tensor, q: int, shift: str) -> Tensor:
    x, sets = wide(x), torch.arange(1 << element_count(x), device=x.device)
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


def bias_column(bias: Tensor | None, x: Tensor) -> Tensor:
    return wide(x.new_zeros(()) if bias is None else bias[:, None])
