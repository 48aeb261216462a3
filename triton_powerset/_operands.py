"""Whether the operands of a call fit each other, and what autocast makes of them."""

from typing import Any

import torch
from torch import Tensor

from powerset_kernels.taps import tap_count
from triton_powerset import _checks
from triton_powerset.ops.modes import are_plain


def check_pair(call: str, first: str, x: Any, second: str, h: Any) -> int:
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
            "but needs (batch, channels, length) or (channels, length)"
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
    if other.dtype != x.dtype and autocast_dtype(other) != autocast_dtype(x):
        raise TypeError(
            f"{call}: {name} has dtype {other.dtype}, but {first} has {x.dtype}. "
            "They need one dtype"
        )


def check_taps(taps: int, n: int, hops: int) -> None:
    if taps != tap_count(n, hops):
        fitting = [other for other in range(64) if tap_count(other, hops) == taps]
        raise ValueError(
            f"conv: weight has {taps} taps, but n={n} with hops={hops} needs {tap_count(n, hops)}"
            + (f". Was the layer built for n={fitting[0]}?" if fitting else "")
        )


def check_response(call: str, x: Tensor, response: Tensor) -> int:
    n = _checks.ground_set(call, x)
    _checks.shape(call, "response", response, (*response.shape[:2], 2**n), "a value per subset")
    return n


def autocast_dtype(tensor: Tensor) -> torch.dtype:
    """What autocast makes of an operand of `conv1d`."""
    device_type = "cpu" if tensor.is_cpu else "cuda" if tensor.is_cuda else None
    if device_type and torch.is_autocast_enabled(device_type):
        is_eligible = tensor.is_floating_point() and tensor.dtype != torch.float64
        return torch.get_autocast_dtype(device_type) if is_eligible else tensor.dtype
    return tensor.dtype


def autocast(tensor: Tensor) -> Tensor:
    dtype = autocast_dtype(tensor)
    return tensor if dtype == tensor.dtype else tensor.to(dtype)


def is_readable(tensor: Tensor) -> bool:
    """A compiler or a CUDA graph cannot read values."""
    return are_plain(tensor) and not (tensor.is_cuda and torch.cuda.is_current_stream_capturing())


def out_of_range(indices: Tensor, start: int, stop: int) -> int | None:
    """One such index, of indices that are readable."""
    if not indices.numel():
        return None
    is_unordered = indices.dtype in (torch.uint16, torch.uint32, torch.uint64)  # for torch
    least, most = map(int, (indices.long() if is_unordered else indices).aminmax())
    return least if least < start else most if most >= stop else None
