"""Convolutions and filters."""

import operator
from collections.abc import Callable

import torch
from torch import Tensor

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
from triton_powerset._transforms import inverse_fourier
from triton_powerset.ops.conv import conv as conv_op
from triton_powerset.ops.convolve import convolve as convolve_op
from triton_powerset.ops.diagonal import add_bias, position_matmul
from triton_powerset.ops.memory import reusable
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
    spectrum = transform(x, SHIFTS[shift].fourier, x.ndim - 1, None, 1.0, wide)
    spectrum = _mix_channels(spectrum, response)
    y = inverse_fourier(spectrum, shift, out=reusable(spectrum))
    return (y if bias is None else add_bias(y, bias)).to(dtype=autocast_dtype(x))


@_arrays.also_for_arrays
@replayable
def convolve(x: Tensor, h: Tensor, *, shift: ShiftName = "difference") -> Tensor:
    """`y = Σ h[Q] · (x shifted by Q)` over all sets Q. Leading axes broadcast.

    Integers and bools give exact int64.

    >>> tp.convolve(torch.tensor([1, 2, 3, 4]), torch.tensor([1, 0, 0, 10]))
    tensor([11, 12, 13, 14])
    """
    _checks.choice("convolve", "shift", shift, SHIFTS)
    check_pair("convolve", "x", x, "h", h)
    x, h = _with_axes(x, h.ndim), _with_axes(h, x.ndim)
    return _on_pair(lambda x, h: convolve_op(x, h, shift), x, h)


@_arrays.also_for_arrays
@replayable
def subset_convolve(f: Tensor, g: Tensor) -> Tensor:
    """`y[A] = Σ f[B] · g[A∖B]` over the subsets B of A. Leading axes broadcast.

    Integers and bools give int64, which is exact wherever the result fits.

    >>> tp.subset_convolve(torch.tensor([1, 2, 3, 4]), torch.tensor([1, 10, 100, 0]))
    tensor([  1,  12, 103, 234])
    """
    check_pair("subset_convolve", "f", f, "g", g)
    return _on_pair(lambda *pair: subset_conv(*torch.broadcast_tensors(*pair)), f, g)


def _on_pair(op: Callable[[Tensor, Tensor], Tensor], x: Tensor, h: Tensor) -> Tensor:
    """Gives `op` operands with one dtype."""
    is_exact = x.dtype not in _checks.INEXACT
    dtype = torch.int64 if is_exact else torch.promote_types(x.dtype, h.dtype)
    y = op(x.to(dtype=dtype), h.to(dtype=dtype))
    return y if is_exact else y.to(dtype=autocast_dtype(x))


def _with_axes(x: Tensor, least: int) -> Tensor:
    return x if x.ndim >= least else x[(None,) * (least - x.ndim)]


def _mix_channels(x: Tensor, response: Tensor) -> Tensor:
    arguments = response.transpose(0, 1), x.dtype
    return (
        position_matmul(x, *arguments) if x.ndim == 3 else position_matmul(x[None], *arguments)[0]
    )
