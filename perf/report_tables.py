"""The manual's tables. `python -m perf.report_tables NAME DEVICE FILE` adds rows to FILE."""

import json
import os
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch

from perf.contenders import CONTENDERS, check, hadamard_peers
from triton_powerset.profiling import timing
from triton_powerset.profiling.case import Case
from triton_powerset.profiling.report import duration
from triton_powerset.profiling.workloads import workloads

# Compiling the plain transform takes longer with each element.
_MOST_COMPILED_ELEMENTS = 12


class Table(NamedTuple):
    title: str
    headings: list[str]
    rows: dict[str, Callable]  # the first cell -> a function from a device to the others
    share: int  # of the time


def race(case, *names, budget=0.08):
    """Checks our values. Gives our seconds, and each contender's time over ours."""
    if reason := case.obstacle():
        raise MemoryError(reason)
    check(case)
    calls = {"ours": case.ours()}
    for name in (name for name in names if not case.obstacle(plain="plain" in name)):
        try:
            (call := CONTENDERS[name](case))()
            calls[name] = call
        except Exception as error:  # our own time is still worth having
            print(f"{name} failed: {error!r}")
    times = timing.median_seconds(calls, case.device, budget)
    return times["ours"], [times[name] / times["ours"] if name in times else None for name in names]


def ratio(value):
    return "–" if value is None else f"{value:.{1 if value < 10 else 0}f}"


def hadamard(n, dtype, device):
    case = Case("hadamard", n, device, dtype)
    peers = hadamard_peers(device.type, n, False, dtype)
    compiled = ["compiled-plain"] if n <= _MOST_COMPILED_ELEMENTS and dtype.itemsize == 4 else []
    names = ["copy", *["plain"] * (n <= 24), *compiled, *peers]
    seconds, values = race(case, *names)
    ratios = dict(zip(names, values, strict=True))
    others = ratios.get("plain"), ratios.get("compiled-plain"), values[-1] if peers else None
    rate = case.values / seconds / 1e9
    return [
        case.batch,
        duration(seconds),
        *map(ratio, (rate, ratios["copy"] and 1 / ratios["copy"], *others)),
    ]


def conv(n, batch, channels, shift, device):
    case = Case("conv", n, device, batch=batch, channels=channels, shift=shift, backward=True)
    seconds, ratios = race(case, "plain", "compiled-plain", budget=1)
    return [duration(seconds), *map(ratio, ratios)]


def op(name, device):
    cells = []
    for n in 10, workloads()[name].usual_sizes[-1]:
        _, (copy, plain) = race(Case(name, n, device), "copy", "plain")
        training = Case(name, n, device, backward=True)
        cells.append(
            [
                copy and 1 / copy,
                plain,
                None if training.obstacle() else race(training, "plain")[1][0],
            ]
        )
    return [" / ".join(map(ratio, pair)) for pair in zip(*cells, strict=True)]


def tiny(name, device):
    """The host's time: nothing waits for the device."""
    case = Case(name, 4, device, batch=1, channels=2)
    training = Case(name, 4, device, batch=1, channels=2, backward=True)
    training.checked_error()
    calls = {
        "ours": case.ours(),
        "plain": CONTENDERS["plain"](case),
        "training": training.ours(),
        "plain training": CONTENDERS["plain"](training),
    }
    return [duration(time) for time in timing.median_seconds(calls, torch.device("cpu")).values()]


def first_call(name, n, backward, device):
    script = f"""
import time, torch
from triton_powerset.profiling import case, timing
device = torch.device("{device}")
call = case.Case("{name}", {n}, device, backward={backward}).ours()
start = time.perf_counter()
call(), timing.synchronize(device)
print(time.perf_counter() - start)
"""
    with tempfile.TemporaryDirectory() as cache:
        settings = os.environ | {"NUMBA_CACHE_DIR": cache, "TRITON_CACHE_DIR": cache}
        run = partial(subprocess.check_output, [sys.executable, "-c", script], env=settings)
        return [duration(float(run())) for _ in ("empty", "filled")]


_TINY = "hadamard", "zeta_amax", "conv", "diagonal_filter", "spectral_conv", "convolve"
_TINY += "subset_convolve", "max_pool", "cardinality_pool", "histogram_pool", "shapley_values"
_CONVOLUTIONS = [
    (10, 128, 32, "difference"),
    (10, 1, 32, "difference"),
    (14, 8, 32, "difference"),
    (20, 1, 32, "difference"),
    (10, 128, 32, "symmetric_difference"),
    (10, 128, 32, "natural_delay"),
    (10, 4096, 1, "difference"),
    (10, 32, 128, "difference"),
]

TABLES = {
    "hadamard": Table(
        "`hadamard`, allocating",
        [
            *("n, dtype", "Batch", "Time", "10⁹ values/s", "Time over a copy's"),
            *("Speed-up over plain", "Over compiled plain", "Over the peer"),
        ],
        {
            f"{n}, {dtype}": partial(hadamard, n, getattr(torch, dtype))
            for dtype, sizes in (("float32", (8, 12, 15, 20, 24, 28)), ("bfloat16", (12, 15, 24)))
            for n in sizes
        },
        share=5,
    ),
    "tiny": Table(
        "Tiny calls",
        ["Op", "Forward", "Plain", "Forward and backward", "Plain"],
        {f"`{name}`": partial(tiny, name) for name in _TINY},
        share=1,
    ),
    "first": Table(
        "The first call in a process",
        ["Call", "Empty kernel cache", "Filled"],
        {
            "`hadamard`, n = 20": partial(first_call, "hadamard", 20, False),
            "`conv`, n = 10, forward and backward": partial(first_call, "conv", 10, True),
        },
        share=2,
    ),
    "ops": Table(
        "Every op",
        ["Op", "Forward time over a copy's", "Forward speed-up", "With backward"],
        {f"`{name}`": partial(op, name) for name in workloads()},
        share=9,
    ),
    "conv": Table(
        "`conv`, forward and backward",
        ["n, batch, channels, shift", "Time", "Speed-up over plain", "Over compiled plain"],
        {", ".join(map(str, row)): partial(conv, *row) for row in _CONVOLUTIONS},
        share=6,
    ),
}


def saved_rows(file):
    entries = json.loads(file.read_text()) if file.exists() else []
    return {(table, label): row for table, label, row in entries}


def save(file, rows):
    """In one step, because the process may be killed at any time."""
    draft = file.with_suffix(".draft")
    draft.write_text(json.dumps([[*key, row] for key, row in rows.items()], indent=1))
    draft.replace(file)


def measure(name, device, file):
    rows = saved_rows(file)
    for label, cells in TABLES[name].rows.items():
        if (name, label) in rows:
            continue
        try:
            row = {"cells": cells(device)}
        except (MemoryError, torch.OutOfMemoryError):
            row = {"skipped": "no room"}
        except Exception:
            row = {"error": traceback.format_exc()}
        print(label, *row.values(), flush=True)
        rows[name, label] = row
        save(file, rows)
        if "error" in row:  # after a fault on a GPU, only a new process can go on
            return


if __name__ == "__main__":
    measure(sys.argv[1], torch.device(sys.argv[2]), Path(sys.argv[3]))
