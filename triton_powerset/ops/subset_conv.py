"""The subset convolution: the direct sum, or for large n transforms of the sets of each size.

B and C split A if their union, or their symmetric difference, is A and `|B| + |C| = |A|`. So the
spectra of the sizes multiply as the coefficients of polynomials do.
"""

from collections.abc import Sequence
from types import ModuleType

import torch
from torch import Tensor

from powerset_kernels.factors import Factor
from powerset_kernels.numerics import widest_dtype
from powerset_kernels.plan import ceil_log2
from triton_powerset import _capacity
from triton_powerset._shifts import HADAMARD, MOBIUS, ZETA
from triton_powerset.ops.binding import Axes, Gradients, Primitive, register
from triton_powerset.ops.cardinality import reduce_by_size
from triton_powerset.ops.layouts import run_transform
from triton_powerset.ops.rules import batched_alike, product_rule
from triton_powerset.ops.sums import element_sums, subset_sums

# Scaling rounds values that would otherwise be exact, so it has to gain this much.
_WORTH_SCALING = 100


class SubsetConv(Primitive):
    """The operands have one shape and one dtype, which is int64 or inexact."""

    schema = "subset_conv(Tensor f, Tensor g) -> Tensor"

    @staticmethod
    def allocate(f: Tensor, g: Tensor) -> Tensor:
        return f.new_empty(f.shape)

    @staticmethod
    def fill(kernels: ModuleType, out: Tensor, f: Tensor, g: Tensor) -> None:
        n = ceil_log2(f.shape[-1])
        if n <= kernels.MOST_DIRECT_ELEMENTS:
            return _direct_sum(kernels, out, f, g)
        wide = widest_dtype(f.dtype)
        _capacity.signals_fit("subset_convolve", 2 * n + 8, n, wide.itemsize, f.device)
        groups = (t.reshape(-1, 2**n).split(max(1 << _chunk_bits(f) >> n, 1)) for t in (out, f, g))
        for results, *operands in zip(*groups, strict=True):
            pair = torch.stack(operands).to(wide)
            if wide == torch.int64:
                results.copy_(_by_spectra(kernels, pair, ZETA["subsets"], MOBIUS["subsets"], 1.0))
            else:
                # Hadamard's basis loses no accuracy as n grows. Integers cannot take its division.
                scales = _balancing_scales(pair.abs())
                results.copy_(
                    scales * _by_spectra(kernels, pair / scales, HADAMARD, HADAMARD, 2.0**-n)
                )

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


def _direct_sum(kernels: ModuleType, out: Tensor, f: Tensor, g: Tensor) -> None:
    if not out.is_complex():
        return kernels.subset_conv(f.contiguous(), g.contiguous(), out)
    rr, ri, ir, ii = (
        subset_conv(a.double(), b.double()) for a in (f.real, f.imag) for b in (g.real, g.imag)
    )
    out.copy_(torch.complex(rr - ii, ri + ir))


def _by_spectra(
    kernels: ModuleType, pair: Tensor, forward: Factor, inverse: Factor, scale: float
) -> Tensor:
    """`pair` is `(2, signals, 2^n)`."""
    n = ceil_log2(pair.shape[-1])
    sizes = subset_sums(pair.new_ones(n, dtype=torch.int64), (), n).expand(pair.shape)
    spectra = kernels.prepare_output(pair.new_empty(2, n + 1, *pair.shape[1:]))
    spectra.zero_().scatter_(1, sizes[:, None], pair[:, None])
    run_transform(kernels, spectra, spectra, forward, 3, None, 1.0)
    for part in spectra.flatten(2).split(1 << _chunk_bits(pair) - ceil_log2(n + 1), 2):
        _multiply_polynomials(*part)
    product = spectra[0]
    run_transform(kernels, product, product, inverse, 2, None, scale)
    return product.gather(0, sizes[:1])[0]


def _balancing_scales(magnitudes: Tensor) -> Tensor:
    """A product of one weight per element, by which both operands and the result may be divided.

    Spectra also hold the products of sets that overlap, which count a heavy element twice and would
    drown the result. Weights that suit one input can harm another, so the errors are compared.
    """
    n = ceil_log2(magnitudes.shape[-1])
    # Reversed, a signal has the sets without each element in the places of those with it.
    present, absent = (
        element_sums(each, (), n, False, each.dtype) for each in (magnitudes, magnitudes.flip(-1))
    )
    logs = (present / absent).sum(0).log().nan_to_num(0, 0, 0)
    scales = subset_sums(logs - logs.mean(-1, keepdim=True), (), n).exp()
    errors = (_squared_error(magnitudes, each) for each in (scales, torch.ones_like(scales)))
    return scales.where(_WORTH_SCALING**2 * next(errors) < next(errors), 1)


def _squared_error(magnitudes: Tensor, scales: Tensor) -> Tensor:
    """Up to a constant. Each size's rounding spreads evenly over its sets, and is scaled back."""
    energies = reduce_by_size((magnitudes / scales).square(), "sum").movedim(-1, 1)
    _multiply_polynomials(*energies)
    return (energies[0].T * reduce_by_size(scales.square(), "sum")).sum(-1, keepdim=True)


def _multiply_polynomials(a: Tensor, b: Tensor) -> None:
    """Leaves in `a` as many of the product's lowest coefficients as it has rows."""
    product = a[0] * b
    for degree in range(1, len(a)):
        product[degree:].addcmul_(a[degree], b[:-degree])
    a.copy_(product)


def _chunk_bits(tensor: Tensor) -> int:
    """Torch's own ops work on pieces of this size: in a CPU's cache, or worth a GPU's launch."""
    return 18 if tensor.is_cpu else 26


subset_conv = register(SubsetConv)
