"""Wall-clock times that include the device's work and exclude a GPU's level-2 cache."""

import functools
import math
import platform
import re
import statistics
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch

Call = Callable[[], Any]

_ROUNDS = 3
_SHORTEST_SAMPLE = 50e-6
# A GPU call that takes this long moves more than the cache holds. Several of them are queued, so
# that the host's time hides behind the device's.
_PAST_THE_CACHE, _QUEUED_CALLS = 80e-6, 8


def median_seconds(
    calls: Mapping[str, Call], device: torch.device, budget: float = 0.1
) -> dict[str, float]:
    """Spends about `budget` on each call. They take turns, so that drift hits all alike."""
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(_ROUNDS):
        for name, call in calls.items():
            first = _sample(call, device, 1)  # compiles, tunes and warms up
            repeats = math.ceil(_SHORTEST_SAMPLE / first)
            if device.type == "cuda":
                repeats = _QUEUED_CALLS if _PAST_THE_CACHE < first < budget / _QUEUED_CALLS else 1
            stop = time.perf_counter() + budget / _ROUNDS
            while True:
                samples[name].append(_sample(call, device, repeats))
                if time.perf_counter() > stop:
                    break
    return {name: statistics.median(times) for name, times in samples.items()}


def _sample(call: Call, device: torch.device, repeats: int) -> float:
    flush_cache(device)
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    synchronize(device)
    return (time.perf_counter() - start) / repeats


def flush_cache(device: torch.device) -> None:
    if device.type == "cuda":
        _cache_filler(device).sum()  # reads, so that no dirty lines are left to write back
        synchronize(device)


def synchronize(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


@functools.cache
def _cache_filler(device: torch.device) -> torch.Tensor:
    """Four times the size of the cache."""
    return torch.zeros(torch.cuda.get_device_properties(device).L2_cache_size, device=device)


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return f"{torch.cuda.get_device_name(device)}, torch {torch.__version__}"
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return (
        f"{model[1] if model else platform.machine()} ({torch.backends.cpu.get_cpu_capability()}), "
        f"{torch.get_num_threads()} threads, torch {torch.__version__}"
    )
