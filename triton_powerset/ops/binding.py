"""Makes a `Primitive` a PyTorch op. All use of torch's private names is in this file.

`torch.library.register_autograd` gives zero tangents in forward mode, and `autograd.Function`
breaks `fullgraph=True`. So each op has an autograd kernel of its own, as built-in ops do.
"""

import functools
import operator
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import ModuleType
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch._C._dynamo.guards import TensorGuards
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad, profiler
from torch.autograd.function import _SingleLevelFunction
from torch.compiler import is_dynamo_compiling

from triton_powerset._checks import is_distributed
from triton_powerset._wrapping import Function
from triton_powerset.ops import sharding
from triton_powerset.ops.backend import kernels_for

Gradients = Sequence[Tensor | None]
Axes = Sequence[Any]  # the vmapped axis of each argument, or None

_LIBRARY = torch.library.Library("triton_powerset", "DEF")
_transforms_active = torch._C._are_functorch_transforms_active
_dispatch_modes = torch._C._len_torch_dispatch_stack
_function_modes = torch._C._is_torch_function_mode_enabled
_is_tracing = torch._C._is_tracing
_any_requires_grad = torch._C._any_requires_grad
_dispatch_keys = torch._C._dispatch_keys
# Tells autograd about a kernel's write to some tensors, so that it refuses stale saved ones.
mark_changed = torch._C._increment_version
# (shape, strides, dtype) -> a new tensor, in half the time of `torch.empty`
empty_on_cpu = torch._C._dynamo.guards._empty_strided_cpu  # type: ignore[attr-defined]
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


class Primitive:
    """The rules of an op with one new tensor as its result. Tensors come first in `schema`."""

    schema: ClassVar[str]
    op: ClassVar[Any]  # set by `register`
    # (*arguments) -> an uninitialised contiguous result
    allocate: ClassVar[Callable[..., Tensor]]
    # (kernels, result, *arguments), called only if no tensor is empty
    fill: ClassVar[Callable[..., None]]
    # (result, *arguments) -> what `backward` and `jvp` need
    keep: ClassVar[Callable[..., Sequence[Any]]] = staticmethod(lambda result, *given: given)
    # (gradient, which arguments need one, *kept) -> gradients of the tensors
    backward: ClassVar[Callable[..., Gradients]]
    # (tangents, *kept) -> the result's tangent
    jvp: ClassVar[Callable[..., Tensor]]
    # (axes, *arguments) -> the result with the vmapped axis first, or None to loop over it
    vmap: ClassVar[Callable[..., Tensor | None]] = staticmethod(lambda axes, *given: None)


def register(primitive: type[Primitive]) -> Callable[..., Tensor]:
    name, parameters = primitive.schema.partition(" ->")[0].split("(")
    tensor_count = parameters.count("Tensor")

    def run(*arguments: Any) -> Tensor:
        kernels: ModuleType = kernels_for(arguments[0])
        result = primitive.allocate(*arguments)
        for tensor in result, *arguments[:tensor_count]:
            if tensor is not None and not tensor.numel():
                return result.zero_()
        primitive.fill(kernels, kernels.prepare_output(result), *arguments)
        return result

    def vmap(info: Any, axes: Axes, *arguments: Any) -> tuple[Tensor, int]:
        result = primitive.vmap(axes, *arguments)
        if result is None:
            calls = _unbatched(info.batch_size, axes, arguments)
            result = torch.stack([op(*each) for each in calls])[: info.batch_size]
        return result, 0

    op = primitive.op = _define(primitive.schema, run, primitive.allocate, vmap)
    node = _node(primitive, run)
    _LIBRARY.impl(op, _autograd_kernel(op, node), "Autograd", with_keyset=True)
    run_directly = _hidden_from_dynamo(run)
    record_directly = _hidden_from_dynamo(functools.partial(node.apply, None))

    def call(*arguments: Any) -> Tensor:
        if not _are_ordinary(arguments[:tensor_count]):
            return (sharding.rule(name) if is_distributed(arguments[0]) else op)(*arguments)
        if not (torch.is_grad_enabled() and _any_requires_grad(*arguments[:tensor_count])):
            return run_directly(*arguments)
        # Around inference mode, the dispatcher decides whether autograd sees the call.
        is_inference = torch.is_inference_mode_enabled() or arguments[0].is_inference()
        return (op if is_inference else record_directly)(*arguments)

    return call


def register_write(
    schema: str, run: Callable[..., None], vmap: Callable[..., Any]
) -> Callable[..., None]:
    """An op that writes to an argument. It has no result, and refuses to be differentiated."""
    op = _define(schema, run, lambda *arguments: None, vmap)
    names = [argument.name for argument in op._schema.arguments]

    def refuse_gradients(keyset: Any, *arguments: Any) -> None:
        for name, value in zip(names, arguments, strict=False):
            if isinstance(value, Tensor) and _is_differentiated(value):
                raise ValueError(
                    f"out= cannot be differentiated, but {name} needs gradients. "
                    "Leave out= away, or call under torch.no_grad()"
                )
        _below_autograd(op, keyset, arguments)

    _LIBRARY.impl(op, _hidden_from_dynamo(refuse_gradients), "Autograd", with_keyset=True)
    # Conjugated and negated views arrive as they are. Torch can resolve them only for a result.
    for key in ("Conjugate", "Negative"):
        _LIBRARY.impl(op, torch.library.fallthrough_kernel, key)
    return op


def _define(
    schema: str, run: Callable[..., Any], fake: Callable[..., Any], vmap: Callable[..., Any]
) -> Any:
    op = getattr(torch.ops.triton_powerset, _LIBRARY.define(schema)).default
    _LIBRARY.impl(op, _hidden_from_dynamo(run), "CompositeExplicitAutograd")
    torch.library.register_fake(op, fake, lib=_LIBRARY)
    torch.library.register_vmap(op, vmap, lib=_LIBRARY)
    return op


def untraced(function: Function) -> Function:
    """For a function of Python numbers: a compiler runs it, and keeps the result as a constant.

    `torch.compiler.assume_constant_result` does this too, but imports Dynamo.
    """
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def _hidden_from_dynamo(function: Callable[..., Any]) -> Callable[..., Any]:
    """Torch's own wrapper imports Dynamo, which would add a second to the first call."""
    hidden = torch._disable_dynamo(function)
    return lambda *arguments: (hidden if "torch._dynamo" in sys.modules else function)(*arguments)


def _unbatched(count: int, axes: Axes, arguments: Sequence[Any]) -> Iterator[list[Any]]:
    """The arguments of each call that a vmapped call stands for. With no calls, one of zeros."""
    for index in range(max(count, 1)):
        yield [
            (value.select(axis, index) if count else value.sum(axis))
            if isinstance(axis, int)
            else value
            for value, axis in zip(arguments, axes, strict=True)
        ]


def _is_differentiated(tensor: Tensor) -> bool:
    if tensor.requires_grad and torch.is_grad_enabled():
        return True
    return forward_ad._current_level >= 0 and forward_ad.unpack_dual(tensor).tangent is not None


def are_plain(*arguments: Any) -> bool:
    """Whether nothing records, traces or wraps a call on these arguments."""
    tensors = [value for value in arguments if isinstance(value, Tensor)]
    return _are_ordinary(tensors) and not (torch.is_grad_enabled() and _any_requires_grad(*tensors))


def _are_ordinary(tensors: Sequence[Tensor | None]) -> bool:
    """Whether a call may skip the dispatcher, which takes longer than a small kernel."""
    if is_dynamo_compiling() or _is_watched() or _transforms_active() or _is_tracing():
        return False
    for tensor in tensors:
        if tensor is not None and (
            type(tensor) not in ORDINARY_TYPES or _dispatch_keys(tensor).raw_repr() & _UNUSUAL_KEYS
        ):
            return False
    return True


def alike(*plain: Tensor) -> Callable[..., bool]:
    """A quick test for plain tensors with the types, dtypes, devices, shapes and strides of these.

    Dynamo's guard compares the dispatch keys too, which show `torch.func`, autocast and tracing.
    """
    layouts = {
        "dynamic_dims_sizes": [[*tensor.shape] for tensor in plain],
        "dynamic_dims_strides": [[*tensor.stride()] for tensor in plain],
    }
    check = TensorGuards(*plain, **layouts).check  # type: ignore[call-arg, arg-type]
    return lambda *tensors: not _is_watched() and check(*tensors)


def was_changed(tensor: Tensor) -> bool:
    return tensor._version > 0


def _is_watched() -> int:
    return (
        forward_ad._current_level >= 0
        or profiler._is_profiler_enabled
        or _dispatch_modes()
        or _function_modes()
    )


def _below_autograd(op: Any, keyset: Any, arguments: Sequence[Any]) -> Any:
    with torch._C._AutoDispatchBelowAutograd():
        return op.redispatch(keyset & torch._C._after_autograd_keyset, *arguments)


def _node(primitive: type[Primitive], run: Callable[..., Tensor]) -> Any:
    def forward(ctx: Any, state: tuple[Any, bool, bool] | None, *arguments: Any) -> Tensor:
        """`state` is None for a call that has skipped the dispatcher."""
        if state is None:
            result = run(*arguments)
        else:
            keyset, grad_mode, forward_mode = state
            # Outer levels of `torch.func` record their own nodes below this one.
            with torch.set_grad_enabled(grad_mode), forward_ad._set_fwd_grad_enabled(forward_mode):
                result = _below_autograd(primitive.op, keyset, arguments)
        ctx.constants = kept = list(primitive.keep(result, *arguments))
        ctx.places = [place for place, value in enumerate(kept) if isinstance(value, Tensor)]
        if tensors := [kept[place] for place in ctx.places]:
            ctx.save_for_backward(*tensors)
            if state:
                ctx.save_for_forward(*tensors)
        for place in ctx.places:
            kept[place] = None
        ctx.set_materialize_grads(False)
        return result

    def restore(ctx: Any, tensors: Iterable[Tensor]) -> list[Any]:
        kept = ctx.constants.copy()
        for place, tensor in zip(ctx.places, tensors, strict=True):
            kept[place] = tensor
        return kept

    def backward(ctx: Any, gradient: Tensor | None) -> tuple[Tensor | None, ...]:
        needed, kept = ctx.needs_input_grad[1:], restore(ctx, ctx.saved_tensors)
        gradients = () if gradient is None else primitive.backward(gradient, needed, *kept)
        return None, *gradients, *[None] * (len(needed) - len(gradients))

    def jvp(ctx: Any, _: None, *tangents: Tensor | None) -> Tensor:
        # Outer levels differentiate this rule; the current level must not.
        with forward_ad._set_fwd_grad_enabled(True):
            primals = (forward_ad.unpack_dual(each, level=0).primal for each in ctx.saved_tensors)
            return primitive.jvp(tangents, *restore(ctx, primals))

    rules = {"forward": forward, "backward": backward, "jvp": jvp}
    return type(primitive.__name__, (_SingleLevelFunction,), rules)


def _autograd_kernel(op: Any, node: Any) -> Callable[..., Tensor]:
    def kernel(keyset: Any, *arguments: Any) -> Tensor:
        grad_mode = torch.is_grad_enabled()
        if not (
            (grad_mode and _any_requires_grad(*arguments))
            or forward_ad._current_level >= 0
            or _transforms_active()
            or _dispatch_modes()
        ):
            return _below_autograd(op, keyset, arguments)
        with enable_single_level_autograd_function():
            return node.apply((keyset, grad_mode, torch._C._is_fwd_grad_enabled()), *arguments)

    return _hidden_from_dynamo(kernel)
