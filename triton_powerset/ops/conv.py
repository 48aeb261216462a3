"""The convolution and its weight gradient. Each is the other's derivative."""

from collections.abc import Sequence
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from powerset_kernels.plan import ceil_log2
from powerset_kernels.taps import tap_count
from triton_powerset._shifts import ADJOINTS, SHIFTS
from triton_powerset.ops import multi_hop
from triton_powerset.ops.binding import Axes, Gradients, Kept, Primitive, register
from triton_powerset.ops.cardinality import reduce_by_size
from triton_powerset.ops.modes import are_ordinary
from triton_powerset.ops.rules import product_rule


class Conv(Primitive):
    schema = "conv(Tensor x, Tensor weight, Tensor? bias, str shift, int hops, bool relu) -> Tensor"

    @staticmethod
    def allocate(x: Tensor, weight: Tensor, *_: Any) -> Tensor:
        return x.new_empty(x.shape[0], weight.shape[0], x.shape[2])

    @staticmethod
    def fill(
        kernels: ModuleType,
        y: Tensor,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        shift: str,
        hops: int,
        relu: bool,
    ) -> None:
        if multi_hop.is_needed(kernels, x, len(weight), SHIFTS[shift], hops):
            multi_hop.conv(kernels, x, weight, bias, y, SHIFTS[shift], hops, relu)
        else:
            kernels.conv(x.contiguous(), weight, bias, y, SHIFTS[shift], relu)

    @staticmethod
    def keep(y: Tensor, x: Tensor, weight: Tensor, *options: Any) -> Kept:
        _, shift, hops, relu = options
        return (x, weight, y if relu else None), (shift, hops)

    @staticmethod
    def backward(
        gradient: Tensor,
        needed: Sequence[bool],
        x: Tensor,
        weight: Tensor,
        rectified: Tensor | None,
        *filter_kind: Any,
    ) -> Gradients:
        gradient = _where_positive(gradient, rectified).contiguous()
        return (
            _transposed_conv(gradient, weight, *filter_kind) if needed[0] else None,
            conv_weight_gradient(gradient, x, *filter_kind) if needed[1] else None,
            _bias_gradient(gradient) if needed[2] else None,
        )

    @staticmethod
    def jvp(
        tangents: Gradients, x: Tensor, weight: Tensor, rectified: Tensor | None, *filter_kind: Any
    ) -> Tensor:
        tangent = product_rule(
            lambda x, w: conv(x, w, None, *filter_kind, False), tangents, x, weight
        )
        if tangents[2] is not None:
            tangent = tangent + tangents[2][:, None]
        return _where_positive(tangent, rectified)

    @staticmethod
    def vmap(
        axes: Axes, x: Tensor, weight: Tensor, bias: Tensor | None, *options: Any
    ) -> Tensor | None:
        if axes[1] is None and axes[2] is None:
            x = x.movedim(axes[0], 0)
            return conv(x.flatten(0, 1), weight, bias, *options).unflatten(0, x.shape[:2])
        if axes[0] is None and bias is None:
            weight = weight.movedim(axes[1], 0)
            y = conv(x, weight.flatten(0, 1), None, *options)
            return y.unflatten(1, weight.shape[:2]).movedim(1, 0)
        return None


class ConvWeightGradient(Primitive):
    """`precise` gives float64 products and result. It needs float32 or float64, and no hops."""

    schema = (
        "conv_weight_gradient(Tensor gradient, Tensor x, str shift, int hops, bool precise=False)"
        " -> Tensor"
    )

    @staticmethod
    def allocate(gradient: Tensor, x: Tensor, _: str, hops: int, precise: bool = False) -> Tensor:
        shape = gradient.shape[1], x.shape[1], tap_count(ceil_log2(int(x.shape[2])), hops)
        return x.new_empty(shape, dtype=torch.float64 if precise else x.dtype)

    @staticmethod
    def fill(
        kernels: ModuleType,
        out: Tensor,
        gradient: Tensor,
        x: Tensor,
        shift: str,
        hops: int,
        *_: bool,
    ) -> None:
        if multi_hop.is_needed(kernels, x, len(out), SHIFTS[shift], hops):
            multi_hop.weight_gradient(kernels, gradient, x, out, SHIFTS[shift], hops)
        else:
            kernels.conv_weight_gradient(gradient.contiguous(), x.contiguous(), out, SHIFTS[shift])

    @staticmethod
    def backward(
        weight: Tensor, needed: Sequence[bool], gradient: Tensor, x: Tensor, *options: Any
    ) -> Gradients:
        weight, filter_kind = weight.to(x.dtype), options[:2]
        return (
            conv(x, weight, None, *filter_kind, False) if needed[0] else None,
            _transposed_conv(gradient, weight, *filter_kind) if needed[1] else None,
        )

    @staticmethod
    def jvp(tangents: Gradients, gradient: Tensor, x: Tensor, *options: Any) -> Tensor:
        return product_rule(
            lambda *pair: conv_weight_gradient(*pair, *options), tangents, gradient, x
        )

    @staticmethod
    def vmap(axes: Axes, gradient: Tensor, x: Tensor, *options: Any) -> Tensor | None:
        if axes[1] is not None:
            return None
        gradient = gradient.movedim(axes[0], 1)
        result = conv_weight_gradient(gradient.flatten(1, 2), x, *options)
        return result.unflatten(0, gradient.shape[1:3])


def _transposed_conv(gradient: Tensor, weight: Tensor, shift: str, hops: int) -> Tensor:
    return conv(gradient, weight.transpose(0, 1), None, ADJOINTS[shift], hops, False)


def _bias_gradient(gradient: Tensor) -> Tensor:
    if are_ordinary([gradient]) and gradient.numel() <= 1 << 14:
        return gradient.sum((0, 2), dtype=torch.float64).to(dtype=gradient.dtype)
    # For many signals, torch's sum can take ten times as long.
    return reduce_by_size(gradient, "sum").sum(0, dtype=torch.float64).sum(1).to(gradient.dtype)


def _where_positive(values: Tensor, rectified: Tensor | None) -> Tensor:
    return values if rectified is None else torch.ops.aten.threshold_backward(values, rectified, 0)


conv = register(Conv)
conv_weight_gradient = register(ConvWeightGradient)
