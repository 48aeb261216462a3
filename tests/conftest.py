import os

import pytest
import torch

import triton_powerset as tp
from triton_powerset.cli import main
from triton_powerset.ops import replay
from triton_powerset.ops.backend import kernels_for

# Triton reads this as kernels are imported. With a GPU the same tests run on it instead.
if not torch.cuda.is_available():
    os.environ.setdefault("TRITON_INTERPRET", "1")


def pytest_configure(config):
    # Each test process has a core to itself, so idle threads must sleep and not spin.
    if config.getoption("numprocesses", None):
        os.environ.setdefault("OMP_WAIT_POLICY", "passive")


def pytest_itemcollected(item):
    if item.path.parent.name == "gpu":
        item.add_marker(pytest.mark.triton)


@pytest.fixture(autouse=True)
def _seeded_and_restored():
    torch.manual_seed(0)
    for recordings in replay.known, replay.latest:  # they would keep the plans of an earlier test
        recordings.clear()
    threads = torch.get_num_threads()
    yield
    torch.set_default_dtype(torch.float32)
    if torch.get_num_threads() != threads:
        torch.set_num_threads(threads)


@pytest.fixture(params=["cpu", pytest.param("triton", marks=pytest.mark.triton)])
def device(request, monkeypatch):
    """Runs a test on each backend. Results start as NaN, so that a value left out shows."""
    if request.param == "triton":
        pytest.importorskip("triton")
    name = "cuda" if request.param == "triton" and torch.cuda.is_available() else "cpu"
    with tp.use_backend(request.param):
        kernels = kernels_for(torch.empty(0, device=name))
        monkeypatch.setattr(kernels, "prepare_output", _spoiled)
        yield name


def _spoiled(out):
    return out.fill_(torch.nan if out.is_floating_point() or out.is_complex() else 77)


@pytest.fixture
def failure(capsys):
    """Runs a command that must fail, and gives its message."""

    def run(*arguments):
        with pytest.raises(SystemExit) as raised:
            main([str(argument) for argument in arguments])
        assert raised.value.code
        return capsys.readouterr().err

    return run
