"""Makes a `Primitive` a PyTorch op. This takes torch's private names.

`torch.library.register_autograd` gives zero tangents in forward mode, and `autograd.Function`
breaks `fullgraph=True`. So each op has an autograd kernel of its own, as built-in ops do.
"""

from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad
from torch.autograd.function import _SingleLevelFunction
from torch.compiler import is_dynamo_compiling

from triton_powerset._checks import is_distributed
from triton_powerset.ops import modes, replay, sharding
from triton_powerset.ops.backend import kernels_for
from triton_powerset.ops.modes import any_requires_grad, are_ordinary, hidden_from_dynamo

Gradients = Sequence[Tensor | None]
Axes = Sequence[Any]  # the vmapped axis of each argument, or None
Kept = tuple[Sequence[Tensor | None], Sequence[Any]]  # tensors, and other values
State = tuple[Any, bool, bool]  # the dispatch keys, and both grad modes

_LIBRARY = torch.library.Library("triton_powerset", "DEF")


class Primitive:
    """The rules of an op with one new tensor as its result. Tensors come first in `schema`.

    Callers give its lists as tuples.
    """

    schema: ClassVar[str]
    op: ClassVar[Any]  # set by `register`
    # (*arguments) -> an uninitialised contiguous result
    allocate: ClassVar[Callable[..., Tensor]]
    # (kernels, result, *arguments), called only if no tensor is empty. It reads no values.
    fill: ClassVar[Callable[..., None]]
    # (result, *arguments) -> what `backward` and `jvp` need. By default, the arguments.
    keep: ClassVar[Callable[..., Kept] | None] = None
    # (gradient, which arguments need one, *kept) -> gradients of the tensors
    backward: ClassVar[Callable[..., Gradients]]
    # (tangents, *kept) -> the result's tangent
    jvp: ClassVar[Callable[..., Tensor]]
    # (axes, *arguments) -> the result with the vmapped axis first, or None to loop over it
    vmap: ClassVar[Callable[..., Tensor | None]] = staticmethod(lambda axes, *given: None)
    # (*arguments) -> the result by torch's own ops, where a compiler gains by fusing it, or None
    fusable: ClassVar[Callable[..., Tensor | None]] = staticmethod(lambda *given: None)


def register(primitive: type[Primitive]) -> Callable[..., Tensor]:
    name, parameters = primitive.schema.partition(" ->")[0].split("(")
    tensor_count = parameters.count("Tensor")
    fusable = primitive.fusable

    def compute(*arguments: Any) -> Tensor:
        kernels: ModuleType = kernels_for(arguments[0])
        result = primitive.allocate(*arguments)
        for tensor in result, *arguments[:tensor_count]:
            if tensor is not None and not tensor.numel():
                return result.zero_()
        primitive.fill(kernels, kernels.prepare_output(result), *arguments)
        return result

    def dispatched(*arguments: Any) -> Tensor:
        return run(*_with_tuples(arguments))

    def vmap(info: Any, axes: Axes, *arguments: Any) -> tuple[Tensor, int]:
        result = primitive.vmap(axes, *_with_tuples(arguments))
        if result is None:
            calls = _unbatched(info.batch_size, axes, arguments)
            result = torch.stack([op(*each) for each in calls])[: info.batch_size]
        return result, 0

    @hidden_from_dynamo
    def autograd_kernel(keyset: Any, *arguments: Any) -> Tensor:
        if modes.may_differentiate(*arguments):
            state = keyset, torch.is_grad_enabled(), torch._C._is_fwd_grad_enabled()
            with enable_single_level_autograd_function():
                return record((state, arguments[tensor_count:]), *arguments[:tensor_count])
        return _below_autograd(op, keyset, arguments)

    def call(*arguments: Any) -> Tensor:
        if not are_ordinary(tensors := arguments[:tensor_count]):
            if is_distributed(arguments[0]):
                return sharding.rule(name)(*arguments)
            fused = fusable(*arguments) if is_dynamo_compiling() else None
            return op(*arguments) if fused is None else fused
        if not (torch.is_grad_enabled() and any_requires_grad(*tensors)):
            return run(*arguments)
        # Around inference mode, the dispatcher decides whether autograd sees the call.
        if torch.is_inference_mode_enabled() or arguments[0].is_inference():
            return op(*arguments)
        return record((None, arguments[tensor_count:]), *tensors)

    run = hidden_from_dynamo(replay.of_primitive(compute, tensor_count))
    record = _node(primitive, run, tensor_count).apply
    op = primitive.op = _declare(primitive.schema)
    _open_shortcut(op, dispatched, tensor_count)
    _implement(op, dispatched, primitive.allocate, vmap)
    _LIBRARY.impl(op, autograd_kernel, "Autograd", with_keyset=True)
    return call


def register_write(
    schema: str, run: Callable[..., None], vmap: Callable[..., Any]
) -> Callable[..., None]:
    """An op that writes to an argument. It has no result, and refuses to be differentiated."""
    op = _declare(schema)
    _implement(op, run, lambda *arguments: None, vmap)
    names = [argument.name for argument in op._schema.arguments]

    def refuse_gradients(keyset: Any, *arguments: Any) -> None:
        for name, value in zip(names, arguments, strict=False):
            if isinstance(value, Tensor) and modes.is_differentiated(value):
                raise ValueError(
                    f"out= cannot be differentiated, but {name} needs gradients. "
                    "Leave out= away, or call under torch.no_grad()"
                )
        _below_autograd(op, keyset, arguments)

    _LIBRARY.impl(op, hidden_from_dynamo(refuse_gradients), "Autograd", with_keyset=True)
    # Conjugated and negated views arrive as they are. Torch can resolve them only for a result.
    for key in ("Conjugate", "Negative"):
        _LIBRARY.impl(op, torch.library.fallthrough_kernel, key)
    return op


def _declare(schema: str) -> Any:
    return getattr(torch.ops.triton_powerset, _LIBRARY.define(schema)).default


def _open_shortcut(op: Any, run: Callable[..., Tensor], tensor_count: int) -> None:
    """Compiled code calls the op itself, and may skip the dispatcher too.

    This can change the op's hash, so it comes before any registration.
    """
    dispatch = op._op

    @hidden_from_dynamo
    def enter(*arguments: Any, **keywords: Any) -> Tensor:
        tensors = arguments[:tensor_count]
        if keywords or not are_ordinary(tensors) or modes.may_differentiate(*tensors):
            return dispatch(*arguments, **keywords)
        return run(*arguments)

    op._op = enter


def _implement(
    op: Any, run: Callable[..., Any], fake: Callable[..., Any], vmap: Callable[..., Any]
) -> None:
    _LIBRARY.impl(op, hidden_from_dynamo(run), "CompositeExplicitAutograd")
    torch.library.register_fake(op, fake, lib=_LIBRARY)
    torch.library.register_vmap(op, vmap, lib=_LIBRARY)


def _with_tuples(arguments: Sequence[Any]) -> tuple[Any, ...]:
    """The dispatcher gives lists, which cannot be keys."""
    return tuple([tuple(value) if isinstance(value, list) else value for value in arguments])


def _unbatched(count: int, axes: Axes, arguments: Sequence[Any]) -> Iterator[list[Any]]:
    """The arguments of each call that a vmapped call stands for. With no calls, one of zeros."""
    for index in range(max(count, 1)):
        yield [
            (value.select(axis, index) if count else value.sum(axis))
            if isinstance(axis, int)
            else value
            for value, axis in zip(arguments, axes, strict=True)
        ]


def _below_autograd(op: Any, keyset: Any, arguments: Sequence[Any]) -> Any:
    with torch._C._AutoDispatchBelowAutograd():
        return op.redispatch(keyset & torch._C._after_autograd_keyset, *arguments)


def _node(primitive: type[Primitive], run: Callable[..., Tensor], tensor_count: int) -> Any:
    keep = primitive.keep or (lambda _, *given: (given[:tensor_count], given[tensor_count:]))
    nothing = (None,) * (1 + tensor_count)

    @hidden_from_dynamo
    def forward(ctx: Any, others: tuple[State | None, Any], *tensors: Tensor | None) -> Tensor:
        """Torch inspects each argument, so all but the tensors are one."""
        state, options = others
        if state is None:  # the call has skipped the dispatcher
            result = run(*tensors, *options)
        else:
            keyset, grad_mode, forward_mode = state
            # Outer levels of `torch.func` record their own nodes below this one.
            with torch.set_grad_enabled(grad_mode), forward_ad._set_fwd_grad_enabled(forward_mode):
                result = _below_autograd(primitive.op, keyset, (*tensors, *options))
            options = _with_tuples(options)
        kept, ctx.constants = keep(result, *tensors, *options)
        if kept:
            ctx.save_for_backward(*kept)
            if state:
                ctx.save_for_forward(*kept)
        ctx.set_materialize_grads(False)
        return result

    def backward(ctx: Any, gradient: Tensor | None) -> tuple[Tensor | None, ...]:
        if gradient is None:
            return nothing
        needed = ctx.needs_input_grad[1:]
        gradients = primitive.backward(gradient, needed, *ctx.saved_tensors, *ctx.constants)
        return None, *gradients, *nothing[1 + len(gradients) :]

    def jvp(ctx: Any, _: None, *tangents: Tensor | None) -> Tensor:
        # Outer levels differentiate this rule; the current level must not.
        with forward_ad._set_fwd_grad_enabled(True):
            primals = (
                each if each is None else forward_ad.unpack_dual(each, level=0).primal
                for each in ctx.saved_tensors
            )
            return primitive.jvp(tangents, *primals, *ctx.constants)

    rules = {"forward": forward, "backward": backward, "jvp": jvp}
    rules["_compiled_autograd_key"] = torch.autograd.Function._compiled_autograd_key
    node: Any = type(primitive.__name__, (_SingleLevelFunction,), rules)
    node._backward_cls.apply = backward  # which torch would look up anew in every call
    return node
