"""`triton-powerset profile`."""

import argparse
import json
import re

import torch
from tqdm import tqdm

from triton_powerset import _options
from triton_powerset._checks import MOST_ELEMENTS
from triton_powerset._shifts import SHIFTS
from triton_powerset.profiling import report, timing
from triton_powerset.profiling.case import Case
from triton_powerset.profiling.report import Measurement
from triton_powerset.profiling.workloads import workloads

SUMMARY = "check each op's values, then time it for each ground-set size n"

_DTYPES = ["float32", "float64", "float16", "bfloat16", "complex64", "complex128", "int64"]


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    names = list(workloads())
    add("--op", nargs="+", action="extend", choices=names, metavar="OP", help=", ".join(names))
    add("--n", nargs="+", type=_sizes, help="sizes such as 10, 8-20, or 8-20:4 for every fourth")
    add("--batch", type=_options.positive, default=0, help="default: enough to fill the device")
    add("--channels", type=_options.positive, default=0, help="default: 32 for layers, else 1")
    add("--dtype", choices=_DTYPES, default="float32")
    add("--shift", choices=list(SHIFTS), default="difference")
    _options.add_device(parser)
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--backward", action="store_true", help="time forward and backward together")
    mode.add_argument("--in-place", action="store_true", help="time transforms with out=x")
    add("--json", nargs="?", const="-", metavar="FILE", help="print JSON, or also save it to FILE")
    add("--plot", type=_options.path, metavar="FILE", help="save a plot, such as speed.png")


def run(options: argparse.Namespace) -> None:
    _options.check_outputs(
        None if options.json in (None, "-") else _options.path(options.json), options.plot
    )
    available = workloads()
    if options.in_place:
        available = {
            op: workload for op, workload in available.items() if workload.kind == "transform"
        }
    if unknown := set(options.op or ()) - set(available):
        raise ValueError(f"--in-place is for transforms, and not for {', '.join(sorted(unknown))}")
    chosen = sorted({n for sizes in options.n or () for n in sizes})
    sizes = [
        (op, n)
        for op in dict.fromkeys(options.op or available)
        for n in chosen or available[op].usual_sizes
    ]
    shared = ("device", "batch", "channels", "shift", "backward", "in_place")
    settings = {name: getattr(options, name) for name in shared}
    measurements = []
    for op, n in (progress := tqdm(sizes, unit="size", leave=False, disable=None)):
        progress.set_description(f"{op} n={n}")
        measurements.append(measure(Case(op, n, dtype=getattr(torch, options.dtype), **settings)))
    _publish(measurements, options)


def measure(case: Case) -> Measurement:
    size = Measurement(case.op, case.n, case.batch, case.channels)
    if reason := case.obstacle():
        return size._replace(skipped=reason)
    try:
        error = case.sample().checked_error()
        is_checked, plain_fits = case.sample().n == case.n, not case.obstacle(plain=True)
        calls = {"copy": case.copy(), "ours": case.ours()}
        if plain_fits:
            calls["plain"] = case.timed(case.workload.plain)
        times = timing.median_seconds(calls, case.device)
    except torch.OutOfMemoryError:
        return size._replace(skipped="ran out of device memory")
    seconds = times["ours"]
    return size._replace(
        seconds=seconds,
        elements_per_second=case.values / seconds,
        gigabytes_per_second=case.bytes_moved / seconds / 1e9,
        ratio_to_copy=seconds / times["copy"],
        speedup_over_plain=times["plain"] / seconds if plain_fits else None,
        error=error if is_checked else None,
    )


def _sizes(text: str) -> range:
    if match := re.fullmatch(r"(\d+)(?:-(\d+)(?::([1-9]\d*))?)?", text):
        first, last = int(match[1]), int(match[2] or match[1])
        if first <= last <= MOST_ELEMENTS:
            return range(first, last + 1, int(match[3] or 1))
    raise argparse.ArgumentTypeError(
        f"{text!r} is not a size or a rising range up to {MOST_ELEMENTS}: try 10, 8-20 or 8-20:4"
    )


def _publish(measurements: list[Measurement], options: argparse.Namespace) -> None:
    hardware = timing.describe(options.device)
    mode = (
        "forward + backward" if options.backward else "in place" if options.in_place else "forward"
    )
    title = f"{hardware}; {options.dtype}, {mode}"
    results = [measurement._asdict() for measurement in measurements]
    settings = {"hardware": hardware, "dtype": options.dtype, "shift": options.shift, "mode": mode}
    document = json.dumps({**settings, "results": results}, indent=2)
    print(document if options.json == "-" else "\n".join([title, *report.tables(measurements)]))
    if options.json and options.json != "-":
        _options.path(options.json).write_text(document + "\n")
    if options.plot:
        report.plot(measurements, title, options.plot)
