"""Picks the fastest of a kernel's configurations once, and remembers it on disk.

`triton.autotune` reruns a kernel on all the caller's data, which an in-place pass cannot survive,
and times one launch at a time. Candidates here never differ in their results.
"""

import hashlib
import json
import math
import threading
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import Any

import torch
import triton
from triton.runtime.cache import get_cache_manager

from powerset_kernels import recording
from powerset_kernels.gpu import device

Trial = Callable[[], None]

# Below this many values a launch costs more than the kernel, and timings would be noise.
WORTH_TUNING = 1 << 22

_FILE = "choice.json"
_choices: dict[Hashable, int] = {}
_lock = threading.Lock()


def choose[Config](
    kernel: Any,
    key: Hashable,
    candidates: Sequence[Config],
    data: torch.Tensor,
    make_trial: Callable[[Config], Trial],
) -> Config:
    """The best candidate for `key`, or the first where it is not possible or useful to tune.

    `make_trial` returns a function that runs a candidate on a bounded amount of work.
    """
    if data.numel() < WORTH_TUNING or len(candidates) == 1 or device.INTERPRETED:
        return candidates[0]
    key = kernel.__name__, device.of(data).name, key
    if key not in _choices:
        if data.is_cuda and torch.cuda.is_current_stream_capturing():
            return candidates[0]
        with _lock, recording.paused():
            _choices[key] = _recall_or_time(kernel, key, candidates, make_trial)
    return candidates[_choices[key]]


def _recall_or_time[Config](
    kernel: Any, key: Hashable, candidates: Sequence[Config], make_trial: Callable[[Config], Trial]
) -> int:
    identity = repr((key, candidates, kernel.cache_key, triton.__version__))
    cache = get_cache_manager(hashlib.sha256(identity.encode()).hexdigest())
    if path := cache.get_file(_FILE):
        return int(json.loads(Path(path).read_text()))
    try:
        times = [_time(make_trial(candidate)) for candidate in candidates]
    except torch.OutOfMemoryError:  # the caller's own work may still fit
        return 0
    best = times.index(min(times))
    cache.put(json.dumps(best), _FILE, binary=False)
    return best


def _time(trial: Trial) -> float:
    benchmark = triton.runtime.driver.active.get_benchmarker()
    try:
        return float(benchmark(trial, warmup=5, rep=20, return_mode="median"))
    except triton.OutOfResources:
        return math.inf
