"""The convolution with a full filter, by way of the spectrum."""

from collections.abc import Sequence
from types import ModuleType

import torch
from torch import Tensor

from powerset_kernels.factors import Shift, transposed
from powerset_kernels.plan import ceil_log2
from triton_powerset._shifts import ADJOINTS, SHIFTS, spectrum_dtype
from triton_powerset.ops.binding import Axes, Gradients, Primitive, register
from triton_powerset.ops.layouts import run_transform
from triton_powerset.ops.memory import reusable
from triton_powerset.ops.rules import product_rule
from triton_powerset.ops.transform import transform


class Convolve(Primitive):
    """The operands have equally many axes, which broadcast, and one dtype: int64 or inexact."""

    schema = "convolve(Tensor x, Tensor h, str shift) -> Tensor"

    @staticmethod
    def allocate(x: Tensor, h: Tensor, _: str) -> Tensor:
        return x.new_empty(torch.broadcast_tensors(x, h)[0].shape)

    @staticmethod
    def fill(kernels: ModuleType, out: Tensor, x: Tensor, h: Tensor, shift: str) -> None:
        matrices, n = SHIFTS[shift], ceil_log2(x.shape[-1])
        if x.dtype != torch.int64 or matrices.inverse_scale**n == 1:
            return _by_spectra(kernels, out, x, h, matrices)
        # Dividing by 2^n leaves the top n bits unknown, and float64 is precise enough to find them.
        rough = kernels.prepare_output(torch.empty_like(out, dtype=torch.float64))
        _by_spectra(kernels, rough, x.double(), h.double(), matrices)
        _by_spectra(kernels, out, x, h, matrices._replace(inverse_scale=1.0))
        out >>= n
        out += rough.sub_(out).mul_(2.0 ** (n - 64)).round_().long() << 64 - n

    @staticmethod
    def backward(
        gradient: Tensor, needed: Sequence[bool], x: Tensor, h: Tensor, shift: str
    ) -> Gradients:
        of_x = of_h = None
        if needed[0]:
            of_x = convolve(gradient, h.conj(), ADJOINTS[shift]).sum_to_size(x.shape)
        if needed[1]:
            of_h = _filter_gradient(gradient, x.conj(), h.shape, SHIFTS[shift])
        return of_x, of_h

    @staticmethod
    def jvp(tangents: Gradients, x: Tensor, h: Tensor, shift: str) -> Tensor:
        return product_rule(lambda x, h: convolve(x, h, shift), tangents, x, h)

    @staticmethod
    def vmap(axes: Axes, x: Tensor, h: Tensor, shift: str) -> Tensor:
        pairs = zip((x, h), axes, strict=False)
        return convolve(*(t[None] if a is None else t.movedim(a, 0) for t, a in pairs), shift)


def _by_spectra(kernels: ModuleType, out: Tensor, x: Tensor, h: Tensor, shift: Shift) -> None:
    n, last, is_whole = ceil_log2(x.shape[-1]), x.ndim - 1, x.shape == out.shape
    wide = x.dtype if x.dtype == torch.int64 else spectrum_dtype(shift, n, x.dtype)

    def new(like: Tensor) -> Tensor:
        return kernels.prepare_output(like.new_empty(like.shape, dtype=wide))

    run_transform(kernels, h, response := new(h), shift.response, last, None, 1.0)
    if n <= kernels.MOST_FILTERED_ELEMENTS and is_whole and _repeats(h, x) and not x.is_complex():
        return kernels.filter_spectrum(x.contiguous(), response, out, shift)
    product = out if out.dtype == wide else new(out)
    spectrum = product if is_whole else new(x)
    run_transform(kernels, x, spectrum, shift.fourier, last, None, 1.0)
    torch.mul(spectrum, response, out=product)
    run_transform(kernels, product, product, shift.inverse, last, None, shift.inverse_scale**n)
    out.copy_(product)


def _repeats(h: Tensor, x: Tensor) -> bool:
    """Whether the signals of `x` take the filters in turn."""
    first = next((axis for axis, size in enumerate(h.shape) if size > 1), h.ndim)
    return h.shape[first:] == x.shape[first:]


def _filter_gradient(gradient: Tensor, x: Tensor, shape: torch.Size, shift: Shift) -> Tensor:
    n, last = ceil_log2(int(x.shape[-1])), x.ndim - 1
    wide, scale = spectrum_dtype(shift, n, x.dtype), shift.inverse_scale**n
    upstream = transform(gradient, transposed(shift.inverse), last, None, scale, wide)
    spectrum = transform(x, shift.fourier, last, None, 1.0, wide)
    of_response = torch.mul(upstream, spectrum, out=reusable(upstream, spectrum)).sum_to_size(shape)
    return transform(of_response, transposed(shift.response), last, None, 1.0, wide).to(x.dtype)


convolve = register(Convolve)
