"""Whether anything records, traces or wraps a call. This takes torch's private names."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C._dynamo import eval_frame
from torch._C._dynamo.guards import TensorGuards
from torch.autograd import forward_ad, profiler
from torch.compiler import is_dynamo_compiling

from triton_powerset._wrapping import Function

any_requires_grad = torch._C._any_requires_grad
_transforms_active = torch._C._are_functorch_transforms_active
_dispatch_modes = torch._C._len_torch_dispatch_stack
_function_modes = torch._C._is_torch_function_mode_enabled
is_tracing = torch._C._is_tracing
is_autocasting = torch._C._is_any_autocast_enabled
_dispatch_keys = torch._C._dispatch_keys
# Tells autograd about a kernel's write to some tensors, so that it refuses stale saved ones.
mark_changed = torch._C._increment_version
# (shape, strides, dtype) -> a new tensor that no mode sees, in half the time of `torch.empty`
empty_on_cpu = torch._C._dynamo.guards._empty_strided_cpu  # type: ignore[attr-defined]
empty_on_current_gpu = torch._C._dynamo.guards._empty_strided_cuda  # type: ignore[attr-defined]
ORDINARY_TYPES = Tensor, torch.nn.Parameter
# All dispatch keys but those of ordinary dense tensors.
_UNUSUAL_KEYS = ~functools.reduce(
    operator.or_,
    (
        torch.DispatchKeySet(getattr(torch.DispatchKey, key)).raw_repr()
        for device in ("CPU", "CUDA")
        for key in (device, f"Autograd{device}", f"Autocast{device}", "ADInplaceOrView")
    ),
)


def are_plain(*arguments: Any) -> bool:
    """Whether nothing records, traces or wraps a call on these arguments."""
    tensors = [value for value in arguments if isinstance(value, Tensor)]
    return are_ordinary(tensors) and not (torch.is_grad_enabled() and any_requires_grad(*tensors))


def are_ordinary(tensors: Sequence[Tensor | None]) -> bool:
    """Whether a call may skip the dispatcher, which takes longer than a small kernel."""
    if is_dynamo_compiling() or is_watched() or _transforms_active() or is_tracing():
        return False
    for tensor in tensors:
        if tensor is not None and (
            type(tensor) not in ORDINARY_TYPES or _dispatch_keys(tensor).raw_repr() & _UNUSUAL_KEYS
        ):
            return False
    return True


def is_watched() -> int:
    return (
        forward_ad._current_level >= 0
        or profiler._is_profiler_enabled
        or _dispatch_modes()
        or _function_modes()
    )


def may_differentiate(*arguments: Any) -> int:
    """Whether a call needs a node in the graph, now or on some outer level."""
    is_recorded = torch.is_grad_enabled() and any_requires_grad(*arguments)
    return (
        is_recorded or forward_ad._current_level >= 0 or _transforms_active() or _dispatch_modes()
    )


def is_traced_for_inference(tensor: Tensor) -> bool:
    """Under a compiler. A tensor that `torch.func` has wrapped may hide its need for gradients."""
    is_recorded = tensor.requires_grad and torch.is_grad_enabled()
    return not (is_recorded or _transforms_active() or forward_ad._current_level >= 0)


def is_differentiated(tensor: Tensor) -> bool:
    if tensor.requires_grad and torch.is_grad_enabled():
        return True
    return forward_ad._current_level >= 0 and forward_ad.unpack_dual(tensor).tangent is not None


def counts_changes() -> bool:
    """Whether `was_changed` can tell. Inside a dispatch mode, torch's writes leave no trace."""
    return not torch._C._dispatch_tls_is_dispatch_key_excluded(torch.DispatchKey.ADInplaceOrView)


def was_changed(tensor: Tensor) -> bool:
    return tensor._version > 0


def alike(*plain: Tensor) -> Callable[..., bool]:
    """A quick test for tensors with the types, dtypes, devices, shapes and strides of these.

    Dynamo's guard compares the dispatch keys too, which show `torch.func`, autocast and tracing.
    """
    layouts = {
        "dynamic_dims_sizes": [[*tensor.shape] for tensor in plain],
        "dynamic_dims_strides": [[*tensor.stride()] for tensor in plain],
    }
    return TensorGuards(*plain, **layouts).check  # type: ignore[call-arg, arg-type]


def untraced(function: Function) -> Function:
    """For a function of Python numbers: a compiler runs it, and keeps the result as a constant.

    `torch.compiler.assume_constant_result` does this too, but imports Dynamo.
    """
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def hidden_from_dynamo(function: Function) -> Function:
    """Where compiled code calls it eagerly, Dynamo leaves it and all that it calls alone.

    `torch.compiler.disable` imports Dynamo, which takes a second, and adds time to every call.
    """
    skip = eval_frame._FrameAction.SKIP
    eval_frame.set_code_exec_strategy(function.__code__, eval_frame._FrameExecStrategy(skip, skip))
    return function
