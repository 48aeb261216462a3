"""Looks for slow corners: every op on shapes, dtypes and layouts that nothing was tuned to.

python -m perf.survey [--op OP ...] [--corner NAME ...] [--json FILE]
"""

import argparse
import json
import statistics
from contextlib import suppress
from functools import partial
from pathlib import Path

import torch

from triton_powerset import _options
from triton_powerset.profiling import timing
from triton_powerset.profiling.case import Case
from triton_powerset.profiling.workloads import workloads

# n, batch, channels. Layers have five times the channels, and heavy ops a smaller batch.
SHAPES = {
    "one tiny": (2, 1, 1),
    "one small": (7, 1, 1),
    "many tiny": (2, 50021, 1),
    "many small": (5, 1021, 3),
    "odd": (9, 37, 7),
    "few long": (15, 3, 3),
    "one large": (21, 1, 1),
}
DTYPES = torch.float64, torch.float16, torch.bfloat16, torch.complex64, torch.int64


def make_case(op, device, shape="odd", **options):
    n, batch, channels = SHAPES[shape]
    workload = workloads()[op]
    if workload.kind == "layer":
        n, batch, channels = min(n, 18), -(-batch // 5), 5 * channels
    if workload.is_heavy:
        n, batch = min(n, 15), -(-batch // 8)
    return Case(op, n, device, batch=batch, channels=channels, **options)


def as_functions(case):
    return case.ours(), case.timed(case.workload.plain)


def viewed(view):
    def calls(case):
        case.operands[0] = view(case.operands[0].detach()).requires_grad_(case.backward)
        # Our results are always contiguous.
        return case.ours(), case.timed(lambda *t: case.workload.plain(*t).contiguous())

    return calls


channels_last = viewed(lambda x: x.mT.contiguous().mT)


def along_the_middle_axis(case):
    if case.workload.kind != "transform":
        return None
    _, plain = channels_last(case)
    fast = case.workload.fast
    return case.timed(lambda x, *rest: fast(x.mT, *rest, dim=1).mT), plain


def on_arrays(case):
    if case.backward or case.device.type != "cpu":
        return None
    arrays, plain = [tensor.numpy() for tensor in case.operands], case.workload.plain
    with suppress(TypeError, AttributeError):  # layers and poolings take tensors only
        case.workload.fast(*arrays)
        ours = partial(case.workload.fast, *arrays)
        return ours, lambda: plain(*map(torch.from_numpy, arrays)).numpy()


def compiled(case):
    """Of the plain forms, only the poolings are compiled: the others take up to a minute each."""
    torch.compiler.reset()
    compile_ = partial(torch.compile, dynamic=False)
    fast, plain = case.workload.fast, case.workload.plain
    plain = compile_(plain) if case.workload.kind == "pooling" else plain
    return case.timed(compile_(fast)), case.timed(plain)


# Each has the options of its case, and makes our call and the plain one.
CORNERS = {
    **{shape: ({"shape": shape}, as_functions) for shape in SHAPES},
    **{str(dtype).removeprefix("torch."): ({"dtype": dtype}, as_functions) for dtype in DTYPES},
    "channels last": ({}, channels_last),
    "every other signal": ({}, viewed(lambda x: x.repeat_interleave(2, 0)[::2])),
    "dim=1": ({}, along_the_middle_axis),
    "arrays": ({"shape": "one small"}, on_arrays),
    "compiled": ({}, compiled),
}


def measure(op, corner, backward, device):
    options, make_calls = CORNERS[corner]
    case = make_case(op, device, backward=backward, **options)
    if case.obstacle(plain=True) or not (calls := make_calls(case)):
        return None
    case.checked_error()
    if make_calls is not as_functions:  # the call that is timed is not the one checked above
        torch.testing.assert_close(calls[0](), calls[1](), rtol=1e-2, atol=1e-2)
    source, warm = torch.ones(2, case.bytes_moved // 2, dtype=torch.uint8, device=device)
    contenders = {"ours": calls[0], "plain": calls[1], "move": partial(warm.copy_, source)}
    times = timing.median_seconds(contenders, device, budget=0.02)
    mode = "forward + backward" if backward else "forward"
    return {"op": op, "corner": corner, "mode": mode, **times}


def speedup(row):
    return row["plain"] / row["ours"]


def describe(row):
    return (
        f"{row['op']:22} {row['corner']:19} {row['mode']:19} {row['ours'] * 1e6:10.1f} us "
        f"{speedup(row):8.2f}x plain {row['ours'] / row['move']:7.1f}x moving its bytes"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--op", nargs="+", choices=workloads(), default=workloads(), metavar="OP")
    parser.add_argument("--corner", nargs="+", choices=CORNERS, default=CORNERS)
    parser.add_argument("--json", type=Path)
    _options.add_device(parser)
    options, rows = parser.parse_args(), []
    for op in options.op:
        for corner in options.corner:
            for backward in False, True:
                if row := measure(op, corner, backward, options.device):
                    rows.append(row)
                    print(describe(row), flush=True)
        if options.json:
            options.json.write_text(json.dumps(rows, indent=1))
    slower = sorted((row for row in rows if speedup(row) < 1), key=speedup)
    print(f"\n{timing.describe(options.device)}")
    print(f"Median speed-up {statistics.median(map(speedup, rows)):.1f}x.", end=" ")
    print(f"{len(slower)} of {len(rows)} are slower than plain PyTorch:")
    print(*map(describe, slower), sep="\n")


if __name__ == "__main__":
    main()
