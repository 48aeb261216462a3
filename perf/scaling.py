"""Runs at the limit of memory, with their time, error and peak memory. Linux only.

python -m perf.scaling in-place --n 32
python -m perf.scaling file --n 31 --path signal.bin
python -m perf.scaling layer --n 24 [--plain]
python -m perf.scaling shapley --n 28
"""

import argparse
import ctypes
import functools
import math
import re
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
import torch

import triton_powerset as tp
from triton_powerset.profiling import plain

_ROW_BITS = 20


class PeakMemory:
    """The most that the process has held since this was made, beyond what it held then."""

    def __init__(self):
        ctypes.CDLL(None).malloc_trim(0)  # freed memory could otherwise be used again unseen
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        self._resident = self._read("VmRSS")

    def growth(self):
        return self._read("VmHWM") - self._resident

    @staticmethod
    def _read(field):
        return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


@contextmanager
def measured(label):
    peak, io, start = PeakMemory(), psutil.Process().io_counters(), time.perf_counter()
    yield
    seconds, after = time.perf_counter() - start, psutil.Process().io_counters()
    print(
        f"{label}: {seconds:.2f} s, {peak.growth() / 2**20:.0f} MiB more memory, "
        f"{(after.read_bytes - io.read_bytes) / 2**30:.1f} GiB read, "
        f"{(after.write_bytes - io.write_bytes) / 2**30:.1f} GiB written"
    )


def product_rows(pairs):
    """The Kronecker product of one pair for each element, a row at a time."""
    low, high = (
        functools.reduce(torch.kron, part.flip(0), pairs.new_ones(1))
        for part in (pairs[:_ROW_BITS], pairs[_ROW_BITS:])
    )
    return (low * factor for factor in high)


def transform(x, flush=lambda: None):
    """The transform of a product of pairs is the product of the pairs' transforms."""
    n = len(x).bit_length() - 1
    angles = torch.rand(n, dtype=torch.float64) * 2 * math.pi
    pairs, rows = torch.stack([angles.cos(), angles.sin()], 1), x.split(1 << _ROW_BITS)
    for label in "first call", "second call":
        for row, values in zip(rows, product_rows(pairs), strict=True):
            row.copy_(values)
        flush()
        with measured(f"hadamard of {x.nbytes / 2**30:g} GiB, {label}"):
            tp.hadamard(x, out=x)
            flush()
    exact = product_rows(tp.reference.hadamard(pairs))
    squares = sum(torch.dist(row, values) ** 2 for row, values in zip(rows, exact, strict=True))
    print(f"relative error: {math.sqrt(squares / 2**n):.1e}")


def transform_file(n, path):
    path.touch(exist_ok=False)
    try:
        array = np.memmap(path, np.float32, "w+", shape=2**n)
        transform(torch.from_numpy(array), array.flush)
    finally:
        path.unlink()


def train_layer(n, use_plain):
    layer = tp.nn.PowersetConv(32, 32, n)
    optimizer = torch.optim.Adam(layer.parameters())
    conv = plain.conv if use_plain else tp.conv
    x, gradient = torch.randn(1, 32, 2**n, requires_grad=True), torch.randn(1, 32, 2**n)
    print(f"The input and the output's gradient exist already: {x.nbytes >> 20} MiB each")
    for step in 1, 2, 3:
        x.grad = None
        optimizer.zero_grad()
        with measured(f"step {step}"):
            y = conv(x, layer.weight, layer.bias, shift="difference")
            y.backward(gradient)
            optimizer.step()
        del y


def shapley(n):
    weights = torch.rand(n)
    v = tp.subset_sums(weights)
    for label in "first call", "second call":
        with measured(f"Shapley values of {v.nbytes / 2**30:g} GiB, {label}"):
            values = tp.games.shapley_values(v)
    print(f"relative error: {torch.dist(values, weights) / weights.norm():.1e}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run", choices=["in-place", "file", "layer", "shapley"])
    parser.add_argument("--n", type=int, required=True)
    parser.add_argument("--path", type=Path, default="signal.bin", help="a new, temporary file")
    parser.add_argument("--plain", action="store_true", help="train with plain PyTorch")
    options = parser.parse_args()
    torch.manual_seed(0)
    if options.run == "in-place":
        transform(torch.empty(2**options.n))
    elif options.run == "file":
        transform_file(options.n, options.path)
    elif options.run == "shapley":
        shapley(options.n)
    else:
        train_layer(options.n, options.plain)


if __name__ == "__main__":
    main()
