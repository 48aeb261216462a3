"""Convolutions and filters."""

import operator

import torch
from torch import Tensor

from powerset_kernels.factors import Factor
from triton_powerset import _arrays, _checks
from triton_powerset._operands import (
    autocast,
    autocast_dtype,
    check_layer,
    check_pair,
    check_response,
    check_taps,
)
from triton_powerset._shifts import SHIFTS, ShiftName, spectrum_dtype
from triton_powerset._transform_call import apply_factor, reusable
from triton_powerset._transforms import inverse_fourier
from triton_powerset.ops.conv import conv as conv_op
from triton_powerset.ops.diagonal import add_bias, position_matmul
from triton_powerset.ops.replay import replayable
from triton_powerset.ops.subset_conv import subset_conv
from triton_powerset.ops.transform import transform


@replayable
def conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    shift: ShiftName = "difference",
    hops: int = 1,
    relu: bool = False,
) -> Tensor:
    """`y[b, o] = bias[o] + Σ weight[o, i, Q] · (x[b, i] shifted by Q)`.

    `x` is `(batch, in, 2^n)` or `(in, 2^n)`, and `weight` is `(out, in, taps)`. The taps are the
    sets Q of at most `hops` elements, by rising bit mask. For one hop they are ∅, {0}, {1}, …

    >>> tp.conv(torch.tensor([[1.0, 2.0, 3.0, 4.0]]), torch.tensor([[[1.0, -1.0, 0.0]]]))
    tensor([[0., 1., 0., 1.]])
    """
    _checks.choice("conv", "shift", shift, SHIFTS)
    check_layer("conv", x, "weight", weight, bias)
    n = _checks.ground_set("conv", x)
    hops = operator.index(_checks.integer("conv", "hops", hops, least=0))
    check_taps(operator.index(weight.shape[2]), n, hops)
    x, weight = autocast(x), autocast(weight)
    arguments = weight, None if bias is None else autocast(bias), shift, hops, bool(relu)
    return conv_op(x, *arguments) if x.ndim == 3 else conv_op(x[None], *arguments)[0]


@replayable
def diagonal_filter(x: Tensor, response: Tensor) -> Tensor:
    """`y[b, o, A] = Σ response[o, i, A] · x[b, i, A]`.

    `x` is `(batch, in, 2^n)` or `(in, 2^n)`, and `response` is `(out, in, 2^n)`.

    >>> tp.diagonal_filter(torch.tensor([[1.0, 2.0], [3.0, 4.0]]), torch.ones(1, 2, 2))
    tensor([[4., 6.]])
    """
    check_layer("diagonal_filter", x, "response", response, None)
    check_response("diagonal_filter", x, response)
    return _mix_channels(autocast(x), autocast(response))


@replayable
def spectral_conv(
    x: Tensor, response: Tensor, bias: Tensor | None = None, *, shift: ShiftName = "difference"
) -> Tensor:
    """`inverse_fourier(diagonal_filter(fourier(x), response)) + bias`, with wide enough spectra.

    `x` is `(batch, in, 2^n)` or `(in, 2^n)`, and `response` is `(out, in, 2^n)`.

    >>> tp.spectral_conv(torch.tensor([[1.0, 2.0, 3.0, 5.0]]), torch.tensor([[[1.0, 1, 1, 0]]]))
    tensor([[1., 2., 3., 4.]])
    """
    _checks.choice("spectral_conv", "shift", shift, SHIFTS)
    check_layer("spectral_conv", x, "response", response, bias)
    wide = spectrum_dtype(SHIFTS[shift], check_response("spectral_conv", x, response), x.dtype)
    spectrum = _mix_channels(_transformed(x, SHIFTS[shift].fourier, wide), response)
    y = inverse_fourier(spectrum, shift, out=reusable(spectrum))
    return (y if bias is None else add_bias(y, bias)).to(dtype=autocast_dtype(x))


@_arrays.also_for_arrays
def convolve(x: Tensor, h: Tensor, *, shift: ShiftName = "difference") -> Tensor:
    """`y = Σ h[Q] · (x shifted by Q)` over all sets Q. Leading axes broadcast.

    Integers and bools give exact int64.

    >>> tp.convolve(torch.tensor([1, 2, 3, 4]), torch.tensor([1, 0, 0, 10]))
    tensor([11, 12, 13, 14])
    """
    _checks.choice("convolve", "shift", shift, SHIFTS)
    n = check_pair("convolve", "x", x, "h", h)
    matrices = SHIFTS[shift]

    def scaled(dtype: torch.dtype, scale: float = 1.0) -> Tensor:
        spectrum = _transformed(x, matrices.fourier, dtype)
        response = _transformed(h, matrices.response, dtype)
        out = reusable(spectrum, response)
        is_whole = out is not None and x.shape[x.ndim - h.ndim :] == h.shape
        product = torch.mul(spectrum, response, out=out if is_whole else None)
        return apply_factor("convolve", product, -1, reusable(product), matrices.inverse, scale)

    if x.dtype in _checks.INEXACT:
        wide = spectrum_dtype(matrices, n, x.dtype)
        return scaled(wide, matrices.inverse_scale**n).to(dtype=autocast_dtype(x))
    if matrices.inverse_scale == 1 or n == 0:
        return scaled(torch.int64)
    # Dividing by 2^n leaves the top n bits unknown, and float64 is precise enough to find them.
    low = scaled(torch.int64) >> n
    high = ((scaled(torch.float64, 2.0**-n) - low) * 2.0 ** (n - 64)).round().long()
    return low + (high << 64 - n)


@_arrays.also_for_arrays
@replayable
def subset_convolve(f: Tensor, g: Tensor) -> Tensor:
    """`y[A] = Σ f[B] · g[A∖B]` over the subsets B of A. Leading axes broadcast.

    Integers and bools give int64, which is exact wherever the result fits.

    >>> tp.subset_convolve(torch.tensor([1, 2, 3, 4]), torch.tensor([1, 10, 100, 0]))
    tensor([  1,  12, 103, 234])
    """
    check_pair("subset_convolve", "f", f, "g", g)
    is_exact = f.dtype not in _checks.INEXACT
    dtype = torch.int64 if is_exact else torch.promote_types(f.dtype, g.dtype)
    y = subset_conv(*torch.broadcast_tensors(f.to(dtype), g.to(dtype)))
    return y if is_exact else y.to(autocast_dtype(f))


def _transformed(x: Tensor, factor: Factor, dtype: torch.dtype) -> Tensor:
    return transform(x, factor, x.ndim - 1, None, 1.0, dtype)


def _mix_channels(x: Tensor, response: Tensor) -> Tensor:
    arguments = response.transpose(0, 1), x.dtype
    return (
        position_matmul(x, *arguments) if x.ndim == 3 else position_matmul(x[None], *arguments)[0]
    )
