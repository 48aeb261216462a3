"""Convolutions and filters with channels."""

from typing import Any

import torch
from torch import Tensor

from triton_powerset import _checks
from triton_powerset._shifts import SHIFTS, ShiftName
from triton_powerset.ops.conv import conv as one_hop_conv
from triton_powerset.ops.diagonal import position_matmul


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
    x, weight, bias = _operands("conv", x, "weight", weight, bias)
    n = _checks.ground_set("conv", x)
    if hops != 1:
        raise ValueError(f"conv: hops is {hops}, but must be 1")
    if weight.shape[2] != n + 1:
        raise ValueError(
            f"conv: weight has {weight.shape[2]} taps, but n={n} with hops={hops} needs {n + 1}."
        )
    if x.ndim == 2:
        return one_hop_conv(x[None], weight, bias, shift, bool(relu))[0]
    return one_hop_conv(x, weight, bias, shift, bool(relu))


def diagonal_filter(x: Tensor, response: Tensor) -> Tensor:
    """`y[b, o, A] = Σ response[o, i, A] · x[b, i, A]`.

    `x` is `(batch, in, 2^n)` or `(in, 2^n)`, and `response` is `(out, in, 2^n)`.

    >>> tp.diagonal_filter(torch.tensor([[1.0, 2.0], [3.0, 4.0]]), torch.ones(1, 2, 2))
    tensor([[4., 6.]])
    """
    x, response, _ = _operands("diagonal_filter", x, "response", response, None)
    _checks.ground_set("diagonal_filter", x)
    needed = (*response.shape[:2], x.shape[-1])
    _checks.shape("diagonal_filter", "response", response, needed, "a value for each subset")
    if x.ndim == 2:
        return position_matmul(x[None], response.transpose(0, 1))[0]
    return position_matmul(x, response.transpose(0, 1))


def _operands(
    call: str, x: Any, name: str, weight: Any, bias: Any
) -> tuple[Tensor, Tensor, Tensor | None]:
    """A layer's tensors, checked, and cast as autocast casts those of `conv1d`."""
    _checks.floating(call, "x", x)
    x = _autocast(x)
    weight = _like(call, x, name, weight)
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
        bias = _like(call, x, "bias", bias)
        _checks.shape(call, "bias", bias, (weight.shape[0],), "a value for each output channel")
    return x, weight, bias


def _like(call: str, x: Tensor, name: str, other: Any) -> Tensor:
    _checks.floating(call, name, other)
    _checks.same_device(call, x, name, other)
    other = _autocast(other)
    _checks.same_dtype(call, x, name, other)
    return other


def _autocast(tensor: Tensor) -> Tensor:
    device_type = "cpu" if tensor.is_cpu else "cuda" if tensor.is_cuda else None
    if device_type and torch.is_autocast_enabled(device_type) and tensor.dtype != torch.float64:
        return tensor.to(torch.get_autocast_dtype(device_type))
    return tensor
