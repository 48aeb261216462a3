"""A driver that lets Triton's real launch path and compiler run without a GPU."""

import functools
import re
import subprocess
import tempfile
from collections import Counter
from contextlib import nullcontext
from types import SimpleNamespace
from typing import NamedTuple
from unittest import mock

import torch
import triton
from triton.backends.compiler import GPUTarget

from powerset_kernels.gpu import tuning

# Each target with the most shared memory that one program can have there.
TARGETS = {
    "sm_80": (GPUTarget("cuda", 80, 32), 163 << 10),
    "sm_90": (GPUTarget("cuda", 90, 32), 227 << 10),
    "sm_120": (GPUTarget("cuda", 120, 32), 99 << 10),
    "gfx942": (GPUTarget("hip", "gfx942", 64), 64 << 10),
}


class Launch(NamedTuple):
    grid: tuple
    threads: int
    shared_bytes: int
    binary: bytes
    tensors: tuple  # their sizes
    scalars: str


class StandInDriver:
    """Records launches. Triton itself refuses a kernel with too much shared memory."""

    def __init__(self, name):
        self.name = name
        self.target, self.shared_bytes = TARGETS[name]
        self.launches = []
        self.timings = 0
        self.utils = SimpleNamespace(
            get_device_properties=lambda device: {"max_shared_mem": self.shared_bytes},
            # The binary stands in for the function handle, which each launch gets back.
            load_binary=lambda name, binary, shared, device: (name, binary, 0, 0, 1024),
            unload_module=lambda module: None,
        )

    def get_current_target(self):
        return self.target

    def get_current_device(self):
        return self.name

    def get_current_stream(self, device):
        return 0

    def get_benchmarker(self):
        def benchmark(run, **options):
            run()
            self.timings += 1
            return 1 / self.timings  # the last candidate wins

        return benchmark

    def launcher_cls(self, source, metadata):
        def launch(x, y, z, stream, binary, *arguments):
            threads = metadata.num_warps * metadata.warp_size
            assert 0 < x < 2**31
            assert 0 < y < 2**16
            assert 0 < z < 2**16
            # HIP counts the threads along an axis in 32 bits.
            assert self.target.backend != "hip" or x * threads < 2**32
            given = arguments[4:]  # the first four are Triton's own
            tensors = tuple(value.numel() for value in given if torch.is_tensor(value))
            scalars = repr([value for value in given if not torch.is_tensor(value)])
            self.launches.append(
                Launch((x, y, z), threads, metadata.shared, binary, tensors, scalars)
            )

        return launch


_driver = functools.cache(StandInDriver)


def record(target, function, *arguments, config=0, precision="highest", **keywords):
    """The launches that a call makes. With `config=None` it tunes, as in a new process."""
    driver = _driver(target)
    driver.launches.clear()
    triton.runtime.driver.set_active(driver)
    torch.set_float32_matmul_precision(precision)
    tuning._choices.clear()

    def fixed(kernel, key, candidates, *_):
        return candidates[config]

    with nullcontext() if config is None else mock.patch.object(tuning, "choose", fixed):
        function(*arguments, **keywords)
    return driver.launches


class MachineCode:
    """What NVIDIA's own tools say about a compiled kernel."""

    def __init__(self, launch):
        with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
            file.write(launch.binary)
            file.flush()
            usage = _run(triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name)
            listing = _run(triton.knobs.nvidia.nvdisasm.path, "-c", file.name)
        self.registers = int(re.search(r"REG:(\d+)", usage)[1])
        self.spilled_bytes = int(re.search(r"STACK:(\d+)", usage)[1])
        opcodes = re.findall(r"/\*[0-9a-f]{4,}\*/\s+(?:@!?U?P\w+ )?([A-Z][\w.]*)", listing)
        self.instructions = Counter(opcode for opcode in opcodes if opcode != "NOP")

    def accesses(self, *kinds):
        """How many instructions of these kinds move each number of bits."""
        widths = Counter()
        for opcode, count in self.instructions.items():
            kind, *modifiers = opcode.split(".")
            if kind not in kinds:
                continue
            if kind in ("LDSM", "STSM"):
                widths[32 * int(modifiers[-1]) if modifiers[-1] in "24" else 32] += count
            else:
                sizes = (re.fullmatch(r"[US]?(8|16|64|128)", modifier) for modifier in modifiers)
                widths[next((int(size[1]) for size in sizes if size), 32)] += count
        return widths

    @property
    def uses_tensor_cores(self):
        return any(re.match(r"[HD]G?MMA", opcode) for opcode in self.instructions)

    @property
    def shared_bytes_moved(self):
        """By each thread, counting shuffles, which use the same hardware."""
        moves = self.accesses("LDS", "STS", "LDSM", "STSM", "SHFL")
        return sum(bits * count for bits, count in moves.items()) // 8


def _run(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout
