"""Checks the values on this machine's GPU, or else its CPU, and writes the tables of the manual.

It stops when its time is up. Run it again, and it goes on with the rows that are missing.
"""

import argparse
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from perf.report_tables import TABLES, save, saved_rows
from triton_powerset import _options
from triton_powerset.profiling import timing

ROOT = Path(__file__).parents[1]
# What only a GPU can show comes first.
_TESTS = {
    "cuda": ["tests/test_cuda.py", "tests/gpu/test_values.py"],
    "cpu": ["tests/test_large.py", "tests/test_accuracy.py"],
}
# In the closing summary an outcome starts its line, and must not count again.
_OUTCOME = r" (PASSED|FAILED|ERROR|SKIPPED) "
_TEST_SHARE = 10
_MOST_TEST_PROCESSES = 8
_SECONDS_TO_IMPORT = 20
_SECONDS_TO_END = 3
_SECONDS_WORTH_STARTING = 10


def run_for(seconds, *arguments, output=None):
    """The exit status of Python with these arguments, or None if it ran out of time."""
    paths = ROOT, ROOT / "kernels", os.environ.get("PYTHONPATH")
    settings = os.environ | {"PYTHONPATH": os.pathsep.join(str(path) for path in paths if path)}
    # A compiler that is stopped leaves half a file in torch's cache, which breaks later programs.
    scratch = tempfile.mkdtemp()
    settings |= {"TMPDIR": scratch, "TORCHINDUCTOR_CACHE_DIR": scratch}
    process = subprocess.Popen(
        [sys.executable, "-u", *map(str, arguments)],
        cwd=ROOT,
        env=settings,
        stdout=output,
        stderr=output,
        start_new_session=True,
    )
    try:
        return process.wait(seconds)
    except subprocess.TimeoutExpired:
        return None
    finally:
        # An interrupted pytest prints its failures. The group has workers and compilers too.
        for kind in signal.SIGINT, signal.SIGKILL:
            with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(process.pid, kind)
                process.wait(_SECONDS_TO_END)
        shutil.rmtree(scratch, ignore_errors=True)


def run_tests(seconds, device, log):
    """A summary, and whether none failed. Compiling takes most of the time, so they share it."""
    processes = min(os.cpu_count(), _MOST_TEST_PROCESSES)
    options = ["-n", processes, "--maxschedchunk", 1] if find_spec("xdist") else []
    with log.open("w") as output:
        command = "-m", "pytest", "-v", *options, *_TESTS[device.type]
        status = run_for(seconds, *command, output=output)
    outcomes = Counter(re.findall(_OUTCOME, log.read_text()))
    counts = (
        ", ".join(f"{count} {name.lower()}" for name, count in sorted(outcomes.items()))
        or "none ran"
    )
    rest = ", and time ran out before the rest" if status is None else ""
    is_sound = outcomes["PASSED"] and not (status or outcomes["FAILED"] or outcomes["ERROR"])
    return f"Value tests: {counts}{rest}. See {log.name}.", is_sound


def missing(file, names):
    wanted = {(name, label) for name in TABLES.keys() & names for label in TABLES[name].rows}
    return len(wanted - saved_rows(file).keys())


def markdown(heading, rows):
    lines = [*heading]
    for name, table in TABLES.items():
        cells = [table.headings, ["---"] * len(table.headings)]
        for label in table.rows:
            row = rows.get((name, label), {"skipped": "not reached"})
            cells.append([label, *row.get("cells", [row.get("skipped", "**failed**")])])
        lines += ["", f"## {table.title}", "", *(f"| {' | '.join(map(str, c))} |" for c in cells)]
    return "\n".join(lines) + "\n"


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m perf.report", description=__doc__)
    parser.add_argument("--folder", type=_options.path, default="report")
    parser.add_argument("--minutes", type=float, default=8)
    parser.add_argument("--only", nargs="+", choices=["tests", *TABLES], default=["tests", *TABLES])
    _options.add_device(parser)
    options = parser.parse_args(arguments)
    hardware = timing.describe(options.device)
    # Rows from another device or another torch must not be taken for this one's.
    folder = options.folder.resolve() / re.sub(r"[^\w.]+", "-", hardware)
    folder.mkdir(parents=True, exist_ok=True)
    file, tables = folder / "rows.json", folder / "tables.md"
    save(file, {key: row for key, row in saved_rows(file).items() if "cells" in row})
    deadline = time.monotonic() + 60 * options.minutes - _SECONDS_TO_IMPORT - 2 * _SECONDS_TO_END
    shares = {"tests": _TEST_SHARE} | {name: table.share for name, table in TABLES.items()}
    steps, heading, faults = list(options.only), [f"# {hardware}"], []

    while steps and (left := deadline - time.monotonic()) > _SECONDS_WORTH_STARTING:
        step = steps.pop(0)
        seconds = left * shares[step] / sum(shares[name] for name in (step, *steps))
        print(f"{step}: up to {seconds:.0f} s", flush=True)
        try:
            if step == "tests":
                summary, is_sound = run_tests(seconds, options.device, folder / "tests.log")
                heading += ["", summary]
                print(summary)
            else:
                is_sound = not run_for(
                    seconds, "-m", "perf.report_tables", step, options.device, file
                )
                if is_sound and missing(file, [step]):  # it gets what the others leave over
                    steps.append(step)
            faults += [step] * (not is_sound)
        finally:
            tables.write_text(markdown(heading, saved_rows(file)), "utf-8")
    faults += [label for (_, label), row in saved_rows(file).items() if "error" in row]
    print(f"Wrote {tables}. Rows not reached: {missing(file, options.only)}")
    if faults:
        parser.exit(1, f"Failed: {'; '.join(faults)}. See {folder}\n")


if __name__ == "__main__":
    main()
