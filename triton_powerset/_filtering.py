"""Convolutions and filters."""

import operator
from typing import Any

import torch
from torch import Tensor

from powerset_kernels.factors import Factor
from triton_powerset import _arrays, _checks
from triton_powerset._shifts import SHIFTS, ShiftName, spectrum_dtype
from triton_powerset._taps import tap_count
from triton_powerset._transform_call import apply_factor, reusable
from triton_powerset._transforms import inverse_fourier
from triton_powerset.ops.conv import conv as conv_op
from triton_powerset.ops.diagonal import add_bias, position_matmul
from triton_powerset.ops.repeats import repeatable
from triton_powerset.ops.subset_conv import subset_conv
from triton_powerset.ops.transform import transform


@repeatable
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
    _check_taps(operator.index(weight.shape[2]), n, hops)
    x, weight = _autocast(x), _autocast(weight)
    arguments = weight, None if bias is None else _autocast(bias), shift, hops, bool(relu)
    return conv_op(x, *arguments) if x.ndim == 3 else conv_op(x[None], *arguments)[0]


@repeatable
def diagonal_filter(x: Tensor, response: Tensor) -> Tensor:
    """`y[b, o, A] = Σ response[o, i, A] · x[b, i, A]`.

    `x` is `(batch, in, 2^n)` or `(in, 2^n)`, and `response` is `(out, in, 2^n)`.

    >>> tp.diagonal_filter(torch.tensor([[1.0, 2.0], [3.0, 4.0]]), torch.ones(1, 2, 2))
    tensor([[4., 6.]])
    """
    check_layer("diagonal_filter", x, "response", response, None)
    _check_response("diagonal_filter", x, response)
    return _mix_channels(_autocast(x), _autocast(response))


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
    wide = spectrum_dtype(SHIFTS[shift], _check_response("spectral_conv", x, response), x.dtype)
    spectrum = _mix_channels(_transformed(x, SHIFTS[shift].fourier, wide), response)
    y = inverse_fourier(spectrum, shift, out=reusable(spectrum))
    return (y if bias is None else add_bias(y, bias)).to(_autocast_dtype(x))


@_arrays.also_for_arrays
def convolve(x: Tensor, h: Tensor, *, shift: ShiftName = "difference") -> Tensor:
    """`y = Σ h[Q] · (x shifted by Q)` over all sets Q. Leading axes broadcast.

    Integers and bools give exact int64.

    >>> tp.convolve(torch.tensor([1, 2, 3, 4]), torch.tensor([1, 0, 0, 10]))
    tensor([11, 12, 13, 14])
    """
    _checks.choice("convolve", "shift", shift, SHIFTS)
    n = _check_pair("convolve", "x", x, "h", h)
    matrices = SHIFTS[shift]

    def scaled(dtype: torch.dtype, scale: float = 1.0) -> Tensor:
        spectrum = _transformed(x, matrices.fourier, dtype)
        product = spectrum * _transformed(h, matrices.response, dtype)
        return apply_factor("convolve", product, -1, reusable(product), matrices.inverse, scale)

    if x.dtype in _checks.INEXACT:
        wide = spectrum_dtype(matrices, n, x.dtype)
        return scaled(wide, matrices.inverse_scale**n).to(_autocast_dtype(x))
    if matrices.inverse_scale == 1 or n == 0:
        return scaled(torch.int64)
    # Dividing by 2^n leaves the top n bits unknown, and float64 is precise enough to find them.
    low = scaled(torch.int64) >> n
    high = ((scaled(torch.float64, 2.0**-n) - low) * 2.0 ** (n - 64)).round().long()
    return low + (high << 64 - n)


@_arrays.also_for_arrays
def subset_convolve(f: Tensor, g: Tensor) -> Tensor:
    """`y[A] = Σ f[B] · g[A∖B]` over the subsets B of A. Leading axes broadcast.

    Integers and bools give int64, which is exact wherever the result fits.

    >>> tp.subset_convolve(torch.tensor([1, 2, 3, 4]), torch.tensor([1, 10, 100, 0]))
    tensor([  1,  12, 103, 234])
    """
    _check_pair("subset_convolve", "f", f, "g", g)
    is_exact = f.dtype not in _checks.INEXACT
    dtype = torch.int64 if is_exact else torch.promote_types(f.dtype, g.dtype)
    y = subset_conv(*torch.broadcast_tensors(f.to(dtype), g.to(dtype)))
    return y if is_exact else y.to(_autocast_dtype(f))


def _transformed(x: Tensor, factor: Factor, dtype: torch.dtype) -> Tensor:
    return transform(x, factor, x.ndim - 1, None, 1.0, dtype)


def _mix_channels(x: Tensor, response: Tensor) -> Tensor:
    arguments = response.transpose(0, 1), x.dtype
    return (
        position_matmul(x, *arguments) if x.ndim == 3 else position_matmul(x[None], *arguments)[0]
    )


def _check_pair(call: str, first: str, x: Any, second: str, h: Any) -> int:
    n = _checks.signal(call, first, x)
    _checks.numeric(call, second, h)
    _check_like(call, x, second, h, first)
    pairs = zip(x.shape[-2::-1], h.shape[-2::-1], strict=False)
    if h.shape[-1:] != x.shape[-1:] or any(a != b and a != 1 and b != 1 for a, b in pairs):
        raise ValueError(
            f"{call}: {first} has shape {tuple(x.shape)} and {second} has {tuple(h.shape)}, "
            "but they need the same last axis, and other axes that broadcast"
        )
    return n


def check_layer(call: str, x: Any, name: str, weight: Any, bias: Any) -> None:
    _checks.floating(call, "x", x)
    _checks.floating(call, name, weight)
    _check_like(call, x, name, weight)
    if x.ndim not in (2, 3):
        raise ValueError(
            f"{call}: x has shape {tuple(x.shape)}, "
            "but needs (batch, channels, 2^n) or (channels, 2^n)"
        )
    if weight.ndim != 3:
        raise ValueError(
            f"{call}: {name} has shape {tuple(weight.shape)}, "
            "but needs three axes, of which the first two are the output and input channels"
        )
    if weight.shape[1] != x.shape[-2] or weight.shape[1] == 0:
        raise ValueError(
            f"{call}: x has {x.shape[-2]} channels and {name} takes {weight.shape[1]}, "
            "but they need the same positive number"
        )
    if bias is not None:
        _checks.floating(call, "bias", bias)
        _check_like(call, x, "bias", bias)
        _checks.shape(call, "bias", bias, (weight.shape[0],), "a value for each output channel")


def _check_like(call: str, x: Tensor, name: str, other: Tensor, first: str = "x") -> None:
    _checks.same_device(call, x, name, other, first)
    if other.dtype != x.dtype and _autocast_dtype(other) != _autocast_dtype(x):
        raise TypeError(
            f"{call}: {name} has dtype {other.dtype}, but {first} has {x.dtype}. "
            "They need one dtype"
        )


def _check_taps(taps: int, n: int, hops: int) -> None:
    if taps != tap_count(n, hops):
        fitting = [other for other in range(64) if tap_count(other, hops) == taps]
        raise ValueError(
            f"conv: weight has {taps} taps, but n={n} with hops={hops} needs {tap_count(n, hops)}"
            + (f". Was the layer built for n={fitting[0]}?" if fitting else "")
        )


def _check_response(call: str, x: Tensor, response: Tensor) -> int:
    n = _checks.ground_set(call, x)
    _checks.shape(call, "response", response, (*response.shape[:2], 2**n), "a value per subset")
    return n


def _autocast_dtype(tensor: Tensor) -> torch.dtype:
    """What autocast makes of an operand of `conv1d`."""
    device_type = "cpu" if tensor.is_cpu else "cuda" if tensor.is_cuda else None
    if device_type and torch.is_autocast_enabled(device_type):
        is_eligible = tensor.is_floating_point() and tensor.dtype != torch.float64
        return torch.get_autocast_dtype(device_type) if is_eligible else tensor.dtype
    return tensor.dtype


def _autocast(tensor: Tensor) -> Tensor:
    dtype = _autocast_dtype(tensor)
    return tensor if dtype == tensor.dtype else tensor.to(dtype)
