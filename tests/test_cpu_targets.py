"""The CPU kernels on other vector units than this machine may have."""

import platform
import re

import pytest
import torch

import triton_powerset as tp
from powerset_kernels.cpu import launch, target
from tests.accuracy import assert_matches
from tests.processes import run_python
from triton_powerset._contract import CONVOLUTION_LIMITS
from triton_powerset.profiling.case import Case

TARGETS = {
    32: {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+f16c"},
    16: {"NUMBA_CPU_NAME": "generic"},
}


def check_this_target():
    """Prints the vector width and the register name of the transform's packed additions."""
    cpu, bodies = torch.device("cpu"), []
    compile_entry = launch.compile_entry
    launch.compile_entry = lambda *arguments: bodies.append(compile_entry(*arguments)) or bodies[-1]
    tp.zeta(torch.ones(2**12))
    registers = set(re.findall(r"addps\s.*%([xyz]mm)\d+\n", bodies[0]._library.get_asm_str()))
    for op, n in ("mobius", 19), ("conv", 8), ("diagonal_filter", 5), ("cardinality_pool", 7):
        Case(op, n, cpu, batch=3, channels=5, backward=True).checked_error()
    for op in "zeta_amax", "zeta_logsumexp":
        Case(op, 4, cpu, torch.float64, batch=3, backward=True).checked_error()
    for op in "hadamard", "max_pool", "merge_pool":
        Case(op, 5, cpu, torch.float16, batch=3, backward=True).checked_error()
    x = torch.randn(8, 3, dtype=torch.complex128)
    assert_matches(
        CONVOLUTION_LIMITS, lambda x: tp.zeta(x, dim=0), lambda x: tp.reference.zeta(x.T).T, x
    )
    check_every_float16_value()
    print(target.VECTOR_BYTES, *registers)


def check_every_float16_value():
    x = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(torch.float16)[:, None]
    for scale in 0.7, 1.5:
        expected = (x.float() * scale).half()
        torch.testing.assert_close(tp.hadamard(x, scale), expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 targets")
@pytest.mark.parametrize(("width", "register"), [(32, "ymm"), (16, "xmm")])
def test_values_are_right_and_the_code_is_vectorised(tmp_path, width, register):
    if width > target.VECTOR_BYTES:
        pytest.skip("this CPU cannot run that code")
    code = f"from {__name__} import check_this_target; check_this_target()"
    output = run_python("-c", code, NUMBA_CACHE_DIR=str(tmp_path), **TARGETS[width])
    assert output == f"{width} {register}\n"


def check_wide_convolutions():
    """LLVM splits vectors that are wider than the registers, so this runs on any machine."""
    target.VECTOR_BYTES, target.REGISTERS = 64, 32
    cpu = torch.device("cpu")
    for n, batch in (3, 41), (10, 16), (13, 1):
        Case("conv", n, cpu, batch=batch, channels=7, backward=True).checked_error()
    Case("conv_two_hops", 8, cpu, batch=9, channels=3, backward=True).checked_error()


def test_convolutions_with_sixteen_lanes():
    run_python("-c", f"from {__name__} import check_wide_convolutions as check; check()")
