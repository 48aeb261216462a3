"""Small calls that have been checked before and come again.

Their kernels take microseconds, or less, so checks and plans would be nearly all the time.
A call that does nothing but launch kernels is recorded, and replayed for tensors of that layout.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from powerset_kernels.recording import Recording
from triton_powerset._checks import INEXACT
from triton_powerset._wrapping import Function, wrapper_of
from triton_powerset.ops import modes
from triton_powerset.ops.backend import forced_backend, kernels_for, use_backend
from triton_powerset.ops.memory import check_writable
from triton_powerset.ops.modes import ORDINARY_TYPES, is_tracing, is_watched, mark_changed

# (*tensors) -> the result, or None if they are not like those of the recorded call.
Replay = Callable[..., Tensor | None]

_LARGEST_CPU_BYTES, _LARGEST_GPU_BYTES = 1 << 24, 1 << 26
_MOST_COPIES = 4  # of that size, in all the tensors of a recording
_MOST_KEYS = 1024
_MOST_LAYOUTS = 8  # for one key
_SCALARS = {int, str, bool, float, type(None), range}
known: dict[Hashable, list[Replay]] = {}
# For each transform, the options and the replay that served last.
latest: dict[str, tuple[Any, Replay]] = defaultdict(lambda: (None, _never))


def replayable(function: Function) -> Function:
    """For a function whose launches depend on its options and layouts alone, and on no values."""

    @wrapper_of(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        if is_dynamo_compiling() or is_tracing() or keywords.get("out") is not None:
            return function(*arguments, **keywords)
        parts: list[Any] = [function, *keywords]
        tensors = []
        for value in (*arguments, *keywords.values()) if keywords else arguments:
            if (kind := type(value)) in _SCALARS:
                parts += kind, value
            elif kind in ORDINARY_TYPES and not (value.requires_grad and torch.is_grad_enabled()):
                parts += value.numel(), value.dtype
                tensors.append(value)
            elif kind in (tuple, list) and set(map(type, value)) == {int}:
                parts.append(tuple(value))
            else:
                return function(*arguments, **keywords)
        for replay in known.get(key := tuple(parts), ()):
            if (result := replay(*tensors)) is not None:
                return result
        if modes.is_autocasting():  # a guard would not notice a change of its dtype
            return function(*arguments, **keywords)
        return learn(key, tensors, partial(function, *arguments, **keywords))

    return call


def of_primitive(compute: Callable[..., Tensor], count: int) -> Callable[..., Tensor]:
    """`replayable` for `count` tensors, of which one may be None, and then checked options."""

    def call(*arguments: Any) -> Tensor:
        x = arguments[0]
        tensors = [t for t in arguments[:count] if t is not None] if count > 1 else (x,)
        key = compute, x.shape, x.dtype, len(tensors), arguments[count:]
        for replay in known.get(key, ()):
            if (result := replay(*tensors)) is not None:
                return result
        return learn(key, tensors, partial(compute, *arguments))

    return call


def learn(
    key: Hashable, tensors: Sequence[Tensor], call: Callable[[], Tensor], in_place: bool = False
) -> Tensor:
    """Makes a call, and records it if `key` has come before. `in_place` is for a lone tensor."""
    if not tensors:
        return call()
    if (replays := known.get(key)) is None:
        if len(known) >= _MOST_KEYS:
            known.clear()
        known[key] = []
    if replays is None or len(replays) >= _MOST_LAYOUTS or not _is_simple(tensors):
        return call()
    # Only outside inference mode does the version of an output show whether torch wrote to it.
    leaves_inference = torch.is_inference_mode_enabled() and not in_place
    recording = Recording(kernels_for(tensors[0]).in_turn, _MOST_COPIES * _largest(tensors[0]))
    # A forced backend keeps inner calls from being replayed, which would hide their launches.
    with use_backend("cpu" if tensors[0].is_cpu else "triton"), recording:
        result = _outside_inference_mode(call) if leaves_inference else call()
    replays.append((_in_place if in_place else _allocating)(recording, tensors, result) or _never)
    if leaves_inference:  # the same memory, as an inference tensor
        return result.new_empty(0).set_(result)  # type: ignore[call-overload]
    return result


def _outside_inference_mode(call: Callable[[], Tensor]) -> Tensor:
    with torch.inference_mode(False), torch.no_grad():
        return call()


def _is_simple(tensors: Sequence[Tensor]) -> bool:
    x = tensors[0]
    if not modes.are_plain(*tensors) or forced_backend() or not 0 < x.nbytes <= _largest(x):
        return False
    if not modes.counts_changes():
        return False
    is_current = x.is_cpu or (x.is_cuda and x.get_device() == torch.cuda.current_device())
    return is_current and all(tensor.device == x.device for tensor in tensors)


def _largest(x: Tensor) -> int:
    return _LARGEST_CPU_BYTES if x.is_cpu else _LARGEST_GPU_BYTES


def _never(*_: Tensor) -> None:
    return None


def _in_place(recording: Any, tensors: Sequence[Tensor], _: Tensor) -> Replay | None:
    run, is_alike = recording.on_addresses_of(tensors), modes.alike(*tensors)

    def replay(x: Tensor) -> Tensor | None:
        if not is_alike(x) or is_watched() or forced_backend():
            return None
        if not x.untyped_storage().resizable():
            check_writable(x)
        mark_changed((x,))
        return None if run(x.data_ptr()) else x

    return run and replay


def _allocating(recording: Any, tensors: Sequence[Tensor], result: Tensor) -> Replay | None:
    if any(map(modes.was_changed, recording.outputs)):
        return None
    # The default dtype, which may change, decides what integers become.
    if tensors[0].dtype not in INEXACT and result.dtype in INEXACT:
        return None
    buffers = [output for output in recording.outputs if not _is_all_of(output, result)]
    if len(buffers) == len(recording.outputs):
        return None
    run, is_alike = recording.on_addresses_of([*tensors, *buffers, result]), modes.alike(*tensors)
    kernels, address_of = kernels_for(result), Tensor.data_ptr
    *new_buffers, new_result = (_allocator(kernels, each) for each in (*buffers, result))

    def replay(*tensors: Tensor) -> Tensor | None:
        if not is_alike(*tensors) or is_watched() or forced_backend():
            return None
        tensors += tuple([new() for new in new_buffers])
        return None if run(*map(address_of, tensors), (y := new_result()).data_ptr()) else y

    def replay_one(x: Tensor) -> Tensor | None:
        if not is_alike(x) or is_watched() or forced_backend():
            return None
        return None if run(x.data_ptr(), (y := new_result()).data_ptr()) else y

    return run and (replay if len(tensors) + len(buffers) > 1 else replay_one)


def _is_all_of(output: Tensor, result: Tensor) -> bool:
    same_memory = (output.data_ptr(), output.nbytes) == (result.data_ptr(), result.nbytes)
    return same_memory and result.is_contiguous() and modes.are_plain(result)


def _allocator(kernels: Any, like: Tensor) -> Callable[[], Tensor]:
    layout = tuple(like.shape), like.stride(), like.dtype
    if like.is_cuda:
        return partial(modes.empty_on_current_gpu, *layout)
    new = partial(modes.empty_on_cpu, *layout)
    return new if like.nbytes < kernels.PREPARED_BYTES else lambda: kernels.prepare_output(new())
