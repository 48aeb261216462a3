"""Runs a function on several gloo ranks on loopback."""

import fcntl
import multiprocessing
import os
import traceback
from datetime import timedelta

import torch
import torch.distributed as dist

from powerset_kernels.cpu import launch

TIMEOUT_SECONDS = 60


def compile_in_turn(lock_file):
    """So that one rank compiles each kernel, and the others find it in the cache."""
    compile_entry = launch.compile_entry

    def locked(*arguments):
        with open(lock_file, "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            return compile_entry(*arguments)

    launch.compile_entry = locked


def serve(rank, count, store, connection):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    compile_in_turn(f"{store}.lock")
    timeout = timedelta(seconds=TIMEOUT_SECONDS)
    dist.init_process_group("gloo", f"file://{store}", timeout, count, rank)
    while True:
        function, arguments = connection.recv()
        torch.manual_seed(0)
        try:
            function(*arguments)
            connection.send(None)
        except BaseException:
            connection.send(traceback.format_exc())


class Ranks:
    """Starting a rank takes seconds, so many tests share them."""

    def __init__(self, count, store):
        self.processes, self.connections = [], []
        context = multiprocessing.get_context("spawn")
        for rank in range(count):
            ours, theirs = context.Pipe()
            process = context.Process(target=serve, args=(rank, count, store, theirs), daemon=True)
            process.start()
            theirs.close()
            self.processes.append(process)
            self.connections.append(ours)

    def send(self, function, *arguments):
        for connection in self.connections:
            connection.send((function, arguments))

    def run(self, function, *arguments):
        self.send(function, *arguments)
        failures = [connection.recv() for connection in self.connections]
        assert not any(failures), next(filter(None, failures))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.kill()
            process.join()
