import json
from dataclasses import replace

import pytest
import torch

import triton_powerset as tp
from tests.accuracy import SHIFTS
from tests.processes import run_python
from triton_powerset.cli import main
from triton_powerset.profiling.case import Case
from triton_powerset.profiling.workloads import workloads

CPU = torch.device("cpu")


@pytest.mark.parametrize("shift", SHIFTS)
def test_every_plain_form_computes_what_its_op_does(shift):
    for op in workloads():
        case = Case(op, 8, CPU, torch.float64, batch=2, channels=2, shift=shift, backward=True)
        assert replace(case, backward=not case.obstacle()).checked_error() < 1e-14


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
    call = case.ours()
    assert call() is call()
    assert torch.equal(call(), tp.zeta(tp.zeta(tp.zeta(case.operands[0]))))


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
        ("train --task coauth10 --data missing", "coauth-DBLP/data.npy is missing"),
        ("train --data .", "--data is not used by k-junta"),
        ("train --task dom6 --data . --n 5", "are for generated tasks"),
        ("train --json missing/r.json", "cannot write missing/r.json"),
        ("train --n 40", "GiB of memory"),
        ("train --n 3 --samples 9", "3 poolings need at least 4 elements"),
        ("train --n 21 --samples 1 --model a-gcn", "a-gcn: holding its weights for n=21 needs"),
    ],
)
def test_bad_options(failure, arguments, message):
    assert message in failure(*arguments.split())


def test_pytest_runs_benchmarks_only_when_asked():
    def collected(*options):
        return run_python(
            "-m", "pytest", "--collect-only", "-q", "-k", "in_several or training", *options
        )

    plain, benchmarks = collected(), collected("--benchmark")
    assert ("tests/" in plain, "perf/" in plain) == (True, False)
    assert ("tests/" in benchmarks, "perf/" in benchmarks) == (False, True)
