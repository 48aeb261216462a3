"""Threads, forks and fresh interpreters."""

import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import triton_powerset as tp
from tests.processes import run_python
from triton_powerset._options import default_device


def test_importing_loads_no_compiler_and_does_not_start_cuda():
    code = (
        "import sys, torch, triton_powerset;"
        "print({'numba', 'triton'} & set(sys.modules), torch.cuda.is_initialized())"
    )
    assert run_python("-c", code) == "set() False\n"


def test_eager_training_does_not_import_dynamo():
    code = (
        "import sys, torch, triton_powerset as tp;"
        "tp.zeta(torch.ones(4, requires_grad=True)).sum().backward();"
        "print('torch._dynamo' in sys.modules)"
    )
    assert run_python("-c", code) == "False\n"


def test_the_cpu_needs_no_triton_no_compiler_and_no_cache_folder():
    code = (
        "import sys; sys.modules['triton'] = None; import torch, triton_powerset as tp;"
        "print(tp.zeta(torch.ones(4, requires_grad=True)).tolist())"
    )
    locator = {"NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator", "NUMBA_CACHE_DIR": ""}
    assert run_python("-c", code, PATH="", **locator) == "[1.0, 2.0, 2.0, 4.0]\n"


def test_triton_on_cpu_tensors_asks_for_the_interpreter():
    pytest.importorskip("triton")
    code = (
        "import torch, triton_powerset as tp\nwith tp.use_backend('triton'): tp.zeta(torch.ones(4))"
    )
    assert "set TRITON_INTERPRET=1" in run_python("-c", code, status=1)


def test_a_forced_backend_covers_the_backward_pass(monkeypatch):
    gpu = pytest.importorskip("powerset_kernels.gpu", exc_type=ImportError)
    calls = []
    monkeypatch.setattr(gpu, "transform", lambda *arguments: calls.append(arguments))
    x = torch.ones(4, requires_grad=True, device=default_device())
    with tp.use_backend("triton"):
        tp.zeta(x).sum().backward()
    tp.zeta(torch.ones(4))
    assert len(calls) == 2


def filtered(seed):
    x = torch.randn(4, 4, 2**17, generator=torch.Generator().manual_seed(seed))
    return tp.conv(tp.hadamard(x), x[0, :, :72].view(4, 4, 18))[:, :, ::4097].clone()


def test_calls_from_several_threads():
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(filtered, range(8)))
    assert all(torch.equal(result, filtered(seed)) for seed, result in enumerate(results))


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_forked_data_loader_workers_after_the_parent_used_its_threads():
    expected = [filtered(seed) for seed in range(4)]
    loader = torch.utils.data.DataLoader(
        range(4),
        batch_size=None,
        collate_fn=filtered,
        num_workers=2,
        multiprocessing_context="fork",
        timeout=120,
    )
    assert all(torch.equal(*pair) for pair in zip(loader, expected, strict=True))
