"""Inner products between the few rows of two long signals."""

from collections.abc import Sequence
from types import ModuleType

import torch
from torch import Tensor

from triton_powerset.ops.binding import Gradients, Primitive, register
from triton_powerset.ops.rules import product_rule

# Values that are widened at a time: what stays in a CPU's cache, and what keeps a GPU busy.
_CPU_CHUNK, _GPU_CHUNK = 1 << 17, 1 << 24
_SUM_BLOCK = 1024


class Gram(Primitive):
    """`out[j, k] = Σ a[r, j, s] · conj(b[r, k, s])`, in double precision."""

    schema = "gram(Tensor a, Tensor b) -> Tensor"

    @staticmethod
    def allocate(a: Tensor, b: Tensor) -> Tensor:
        dtype = torch.complex128 if a.is_complex() else torch.float64
        return a.new_empty(a.shape[1], b.shape[1], dtype=dtype)

    @staticmethod
    def fill(kernels: ModuleType, out: Tensor, a: Tensor, b: Tensor) -> None:
        columns = (_CPU_CHUNK if a.is_cpu else _GPU_CHUNK) // a.shape[1]
        rows = max(columns // a.shape[2], 1)
        chunks = (
            [chunk for band in tensor.split(rows) for chunk in band.split(columns, 2)]
            for tensor in (a, b)
        )
        sums = [
            (_blocks(left, out.dtype) @ _blocks(right, out.dtype).mH).sum(0)
            for left, right in zip(*chunks, strict=True)
        ]
        torch.sum(torch.stack(sums), 0, out=out)

    @staticmethod
    def backward(gradient: Tensor, needed: Sequence[bool], a: Tensor, b: Tensor) -> Gradients:
        return (
            (gradient @ b.to(gradient.dtype)).to(a.dtype) if needed[0] else None,
            (gradient.mH @ a.to(gradient.dtype)).to(b.dtype) if needed[1] else None,
        )

    @staticmethod
    def jvp(tangents: Gradients, a: Tensor, b: Tensor) -> Tensor:
        return product_rule(gram, tangents, a, b)


def _blocks(chunk: Tensor, dtype: torch.dtype) -> Tensor:
    """`(blocks, rows, terms)`, padded with zeros."""
    outer, rows, inner = chunk.shape
    terms = min(outer * inner, _SUM_BLOCK)
    padded = chunk.new_zeros(rows, outer * inner + -outer * inner % terms, dtype=dtype)
    padded[:, : outer * inner].view(rows, outer, inner).copy_(chunk.transpose(0, 1))
    return padded.view(rows, -1, terms).transpose(0, 1)


gram = register(Gram)
