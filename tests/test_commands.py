import json
from dataclasses import replace

import numpy as np
import pytest
import torch

import triton_powerset as tp
from tests.accuracy import SHIFTS
from tests.test_processes import run_python
from triton_powerset.cli import main
from triton_powerset.experiments import tasks
from triton_powerset.profiling.case import Case
from triton_powerset.profiling.workloads import workloads

CPU = torch.device("cpu")


@pytest.fixture
def failure(capsys):
    def run(*arguments):
        with pytest.raises(SystemExit) as raised:
            main([str(argument) for argument in arguments])
        assert raised.value.code
        return capsys.readouterr().err

    return run


@pytest.mark.parametrize("shift", SHIFTS)
def test_every_plain_form_computes_what_its_op_does(shift):
    for op in workloads():
        case = Case(op, 8, CPU, torch.float64, batch=2, channels=2, shift=shift, backward=True)
        assert case.checked_error() < 1e-14


def test_profile_prints_saves_and_skips(tmp_path, capsys):
    files = ["--json", str(tmp_path / "p.json"), "--plot", str(tmp_path / "p.png")]
    main(["profile", "--op", "zeta", "conv", "--n", "4-6:2", "50", "--batch", "3", *files])
    results = json.loads((tmp_path / "p.json").read_text())["results"]
    assert [(row["op"], row["n"]) for row in results] == [
        (op, n) for op in ("zeta", "conv") for n in (4, 6, 50)
    ]
    assert results[0]["elements_per_second"] == pytest.approx(48 / results[0]["seconds"])
    assert results[0]["gigabytes_per_second"] == pytest.approx(384e-9 / results[0]["seconds"])
    assert "GiB of memory" in results[2]["skipped"]
    assert capsys.readouterr().out.count("skipped: needs") == 2
    assert (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG")


def test_profile_as_a_module_prints_only_json():
    arguments = "profile", "--op", "zeta", "--n", "4", "--batch", "1", "--backward", "--json"
    document = json.loads(run_python("-m", "triton_powerset", *arguments))
    assert document["mode"] == "forward + backward"


def test_profile_refuses_to_time_wrong_values(monkeypatch, failure):
    monkeypatch.setattr(tp, "zeta", tp.mobius)
    assert "above the limit 1e-06" in failure("profile", "--op", "zeta", "--n", "4")


def test_in_place_cases_overwrite_their_signal():
    case = Case("zeta", 4, CPU, batch=2, in_place=True)
    case.ours()()
    assert torch.equal(case.operands[0], tp.zeta(replace(case).operands[0]))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("profile --n 9-4", "'9-4' is not a size or a rising range"),
        ("profile --batch 0", "'0' is not a positive integer"),
        ("profile --device cuda:99", "'cuda:99' is not available"),
        ("profile --plot missing/p.png", "cannot write missing/p.png"),
        ("profile --plot p.txt", "must end in .png"),
        ("profile --op conv --in-place", "not for conv"),
        ("train --task dom4", "--data DIR"),
        ("train --task dom4 --data missing", "data_train.npy is missing"),
    ],
)
def test_bad_options(failure, arguments, message):
    assert message in failure(*arguments.split())


def test_k_junta_samples_ignore_as_many_elements_as_their_class_says():
    task = tasks.k_junta(n=8, samples_per_class=10)
    assert (len(task.train.labels), len(task.test.labels), task.classes) == (40, 10, 5)
    signals, labels = task.train
    ignored = sum((tp.reference.apply_shift(signals, [e]) == signals).all(-1) for e in range(8))
    assert torch.equal(ignored[:, 0], labels + 3)
    assert torch.equal(tasks.k_junta(n=8, samples_per_class=10).train.signals, signals)


def test_train_on_k_junta_lowers_the_loss(capsys):
    main(["train", "--samples", "60", "--epochs", "4"])
    losses = [float(line.split()[3]) for line in capsys.readouterr().out.splitlines()[1:]]
    assert len(losses) == 4
    assert losses[-1] < losses[0]


@pytest.fixture
def data(tmp_path):
    (tmp_path / "dom4").mkdir()
    for split in "train", "test":
        np.save(tmp_path / f"dom4/data_{split}.npy", np.eye(16, dtype=bool)[:6])
        np.save(tmp_path / f"dom4/labels_{split}.npy", np.arange(6.0) % 3)
    return tmp_path


def test_dom4_is_read_from_either_folder(data):
    for folder in data, data / "dom4":
        task = tasks.dom4(folder)
        assert torch.equal(task.test.signals[:, 0], torch.eye(16)[:6])
        assert task.test.labels.tolist() == [0, 1, 2] * 2


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("data_test.npy", np.ones((6, 12)), "data_test.npy has shape (6, 12)"),
        ("data_test.npy", np.ones((6, 32)), "training rows have 16 values and test rows have 32"),
        ("data_test.npy", np.full((6, 16), np.nan), "data_test.npy must hold finite"),
        ("labels_train.npy", np.ones(5), "one label for each of the 6 rows"),
        ("labels_train.npy", np.full(6, 0.5), "labels_train.npy must hold class numbers"),
        ("data_train.npy", b"<!DOCTYPE html>", "data_train.npy is not a whole .npy file"),
        ("data_train.npy", b"", "data_train.npy is not a whole .npy file"),
    ],
)
def test_a_malformed_file_is_named(data, failure, name, content, message):
    file = data / "dom4" / name
    file.write_bytes(content) if isinstance(content, bytes) else np.save(file, content)
    assert message in failure("train", "--task", "dom4", "--data", data)


def test_pytest_runs_benchmarks_only_when_asked():
    def collected(*options):
        return run_python(
            "-m", "pytest", "--collect-only", "-q", "-k", "in_several or training", *options
        )

    plain, benchmarks = collected(), collected("--benchmark")
    assert ("tests/" in plain, "perf/" in plain) == (True, False)
    assert ("tests/" in benchmarks, "perf/" in benchmarks) == (False, True)
