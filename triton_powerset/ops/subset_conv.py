"""The subset convolution, by transforms of the sets of each size.

B and C split A if their union, or their symmetric difference, is A and `|B| + |C| = |A|`. So the
spectra of the sizes multiply as the coefficients of polynomials do.
"""

from collections.abc import Sequence
from types import ModuleType

import torch
from torch import Tensor

from powerset_kernels.plan import ceil_log2
from triton_powerset import _checks
from triton_powerset._shifts import HADAMARD, MOBIUS, ZETA
from triton_powerset.ops.binding import Axes, Gradients, Primitive, register
from triton_powerset.ops.layouts import run_transform
from triton_powerset.ops.memory import chunk_bits
from triton_powerset.ops.rules import batched_alike, product_rule
from triton_powerset.ops.sums import subset_sums


class SubsetConv(Primitive):
    """The operands have one shape and one dtype, which is int64 or inexact."""

    schema = "subset_conv(Tensor f, Tensor g) -> Tensor"

    @staticmethod
    def allocate(f: Tensor, g: Tensor) -> Tensor:
        return f.new_empty(f.shape)

    @staticmethod
    def fill(kernels: ModuleType, out: Tensor, f: Tensor, g: Tensor) -> None:
        n = ceil_log2(f.shape[-1])
        # Hadamard's basis loses no accuracy as n grows, but integers cannot take its division.
        if f.dtype == torch.int64:
            wide, forward, inverse, scale = f.dtype, ZETA["subsets"], MOBIUS["subsets"], 1.0
        else:
            wide = torch.promote_types(f.dtype, torch.float64)
            forward, inverse, scale = HADAMARD, HADAMARD, 2.0**-n
        positions = 1 << chunk_bits(f) - ceil_log2(n + 1)
        if 2**n > 16 * positions:
            _checks.signals_fit("subset_convolve", 2 * n + 3, n, wide.itemsize, f.device)
        sizes = subset_sums(f.new_ones(n, dtype=torch.int64), torch.int64)
        groups = (t.reshape(-1, 2**n).split(max(positions >> n, 1)) for t in (out, f, g))
        for results, *operands in zip(*groups, strict=True):
            places = sizes.expand(1, *results.shape)
            spectra = kernels.prepare_output(f.new_empty(2, n + 1, *results.shape, dtype=wide))
            for layers, signals in zip(spectra, operands, strict=True):
                layers.zero_().scatter_(0, places, signals[None].to(wide))
                run_transform(kernels, layers, layers, forward, 2, None, 1.0)
            for part in spectra.flatten(2).split(positions, 2):
                _multiply_polynomials(*part)
            product = spectra[0]
            run_transform(kernels, product, product, inverse, 2, None, scale)
            results.copy_(product.gather(0, places)[0])

    @staticmethod
    def backward(gradient: Tensor, needed: Sequence[bool], f: Tensor, g: Tensor) -> Gradients:
        # Complements turn "A without B" into a sum over the ways to split a set again.
        return [
            subset_conv(gradient.flip(-1), other.conj()).flip(-1) if is_needed else None
            for other, is_needed in zip((g, f), needed, strict=True)
        ]

    @staticmethod
    def jvp(tangents: Gradients, f: Tensor, g: Tensor) -> Tensor:
        return product_rule(subset_conv, tangents, f, g)

    @staticmethod
    def vmap(axes: Axes, f: Tensor, g: Tensor) -> Tensor:
        return subset_conv(*batched_alike(axes, f, g))


def _multiply_polynomials(a: Tensor, b: Tensor) -> None:
    """Leaves in `a` as many of the product's lowest coefficients as it has rows."""
    product = a[0] * b
    for degree in range(1, len(a)):
        product[degree:].addcmul_(a[degree], b[:-degree])
    a.copy_(product)


subset_conv = register(SubsetConv)
