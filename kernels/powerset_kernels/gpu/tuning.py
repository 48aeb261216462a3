"""Picks the fastest of a kernel's configurations once, and remembers it on disk.

`triton.autotune` reruns a kernel on the caller's data, which an in-place pass cannot survive, and
times one launch at a time. Candidates here never differ in their results.
"""

import hashlib
import json
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import torch
import triton
from triton.runtime.cache import get_cache_manager

from powerset_kernels.gpu import device

Config = TypeVar("Config")
# Below this many values a launch costs more than the kernel, and timings would be noise.
WORTH_TUNING = 1 << 22

_FILE = "choice.json"
_choices: dict[Hashable, Any] = {}
_lock = threading.RLock()


def choose(
    kernel: Any,
    key: Hashable,
    candidates: Sequence[Config],
    data: torch.Tensor,
    make_trial: Callable[[], Callable[[Config], None]],
) -> Config:
    """The best candidate for `key`, or the first where it is not possible or useful to tune.

    `make_trial` returns a function that runs one candidate on a bounded amount of work.
    """
    if len(candidates) == 1 or data.numel() < WORTH_TUNING or device.INTERPRETED:
        return candidates[0]
    key = (kernel.__name__, device.current(data).name, key)
    if key not in _choices:
        if data.is_cuda and torch.cuda.is_current_stream_capturing():
            return candidates[0]
        with _lock:
            _choices[key] = candidates[_recall_or_time(kernel, key, candidates, make_trial)]
    return _choices[key]


def _recall_or_time(
    kernel: Any,
    key: Hashable,
    candidates: Sequence[Config],
    make_trial: Callable[[], Callable[[Config], None]],
) -> int:
    identity = repr((key, candidates, kernel.cache_key, triton.__version__))
    cache = get_cache_manager(hashlib.sha256(identity.encode()).hexdigest())
    if path := cache.get_file(_FILE):
        with open(path) as file:
            return int(json.load(file))
    try:
        trial = make_trial()
        times = [_time(trial, candidate) for candidate in candidates]
    except torch.OutOfMemoryError:  # the caller's own work may still fit
        return 0
    best = times.index(min(times))
    cache.put(json.dumps(best), _FILE, binary=False)
    return best


def _time(trial: Callable[[Config], None], candidate: Config) -> float:
    benchmark = triton.runtime.driver.active.get_benchmarker()
    try:
        return float(benchmark(lambda: trial(candidate), warmup=5, rep=20, return_mode="median"))
    except triton.OutOfResources:
        return float("inf")
