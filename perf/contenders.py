"""Functions from a case to the call that is timed."""

from importlib import import_module
from importlib.util import find_spec

import numpy as np
import torch

import triton_powerset as tp
from triton_powerset.profiling.case import Case


def check(case):
    """Before any timing, on one signal of a bounded size."""
    case.sample(most_values=1 << 22).checked_error()


def _compiled_plain(case):
    torch.compiler.reset()
    return case.timed(torch.compile(case.workload.plain, fullgraph=True, dynamic=False))


def _fht_cpu(case):
    fht = import_module("fht_cpu").fht
    array = case.operands[0].squeeze((0, 1)).numpy()
    return lambda: fht(array, inplace=case.in_place)


def _fast_hadamard_transform(case):
    return case.timed(import_module("fast_hadamard_transform").hadamard_transform)


def _shapiq(case):
    """The game is a lookup in our table, so nearly all the time is shapiq's own."""
    computer, v = import_module("shapiq").ExactComputer, case.operands[0].flatten().numpy()

    def run():
        return computer(lambda flags: v[flags @ 2 ** np.arange(case.n)], case.n)("k-SII", 2)

    theirs, ours = run(), tp.games.interactions(v, 2, "k-SII")
    np.testing.assert_allclose([theirs[subset] for subset in ours], ours.scores, atol=1e-10)
    return run


CONTENDERS = {
    "ours": Case.ours,
    "copy": Case.copy,
    "plain": lambda case: case.timed(case.workload.plain),
    "compiled-plain": _compiled_plain,
    "zeta": lambda case: case.timed(lambda x, *_: tp.zeta(x)),
    "shapiq": _shapiq,
    "fht-cpu": _fht_cpu,
    "fast-hadamard-transform": _fast_hadamard_transform,
}


def hadamard_peers(device_type, n, in_place, dtype):
    """The installed libraries that can do this transform."""
    if device_type == "cpu":
        peers = ["fht-cpu"] if dtype.itemsize > 2 else []
    else:
        is_offered = n <= 15 and dtype != torch.float64 and not in_place
        peers = ["fast-hadamard-transform"] if is_offered else []
    return [peer for peer in peers if find_spec(peer.replace("-", "_"))]
