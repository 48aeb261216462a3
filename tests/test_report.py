"""`python -m perf.report`, with tables that take no time."""

from pathlib import Path

import pytest
import torch

from perf import report, report_tables
from perf.report_tables import Table

CPU = torch.device("cpu")


def test_rows_are_saved_as_they_come_and_only_missing_ones_run_again(tmp_path, monkeypatch):
    outcomes = [["1 ms"], ValueError("wrong"), KeyboardInterrupt(), MemoryError()]

    def cells(device):
        if isinstance(outcome := outcomes.pop(0), BaseException):
            raise outcome
        return outcome

    def text():
        return report.markdown([], report_tables.saved_rows(file))

    tables, file = {"t": Table("T", ["n", "Time"], dict.fromkeys("abc", cells), 1)}, tmp_path / "r"
    for module in report, report_tables:
        monkeypatch.setattr(module, "TABLES", tables)
    report_tables.measure("t", CPU, file)
    assert "| a | 1 ms |\n| b | **failed** |\n| c | not reached |" in text()
    with pytest.raises(KeyboardInterrupt):
        report_tables.measure("t", CPU, file)
    assert report.missing(file, ["t"]) == 1
    report_tables.measure("t", CPU, file)
    assert "| a | 1 ms |\n| b | **failed** |\n| c | no room |" in text()


def test_a_step_that_runs_out_of_time_is_stopped():
    assert report.run_for(0.2, "-c", "import time; time.sleep(600)") is None
    assert report.run_for(60, "-c", "raise SystemExit(3)") == 3


def test_a_step_leaves_nothing_in_the_cache_of_the_compiler(tmp_path):
    script = "from torch._inductor.runtime.cache_dir_utils import cache_dir; print(cache_dir())"
    with (tmp_path / "log").open("w+") as log:
        assert report.run_for(120, "-c", script, output=log) == 0
        log.seek(0)
        assert not Path(log.read().split()[-1]).exists()


def test_a_failed_value_test_fails_the_command(tmp_path, monkeypatch, capsys):
    (tmp_path / "test_a.py").write_text("def test_a(): assert 1\ndef test_b(): assert 0\n")
    monkeypatch.setitem(report._TESTS, "cpu", [tmp_path / "test_a.py"])
    with pytest.raises(SystemExit, match="1"):
        report.main(["--device", "cpu", "--folder", str(tmp_path), "--only", "tests"])
    (tables,) = tmp_path.glob("*/tables.md")
    assert "Value tests: 1 failed, 1 passed." in tables.read_text("utf-8")
    assert "Failed: tests" in capsys.readouterr().err
