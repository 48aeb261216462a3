import json
import statistics
from itertools import islice
from pathlib import Path

import pytest
import torch

import triton_powerset as tp
from triton_powerset.cli import main
from triton_powerset.experiments import MODELS, Recipe, Split, Task, tasks, train

SMALL = ["train", "--n", "4", "--samples", "40"]


def dropout_model(shift="difference"):
    torch.manual_seed(0)
    layers = tp.nn.PowersetConv(1, 2, n=2, shift=shift), torch.nn.Dropout(), torch.nn.Flatten()
    return torch.nn.Sequential(*layers, torch.nn.Linear(8, 2))


def fixed_task():
    split = Split(torch.arange(1200.0).view(300, 1, 4) % 7, torch.arange(300) % 2)
    return Task(split, split)


@pytest.mark.parametrize("name", MODELS)
def test_every_model_learns(name):
    task = tasks.submodularity(n=4, samples_per_class=80)
    model = MODELS[name].build(task.classes, task.n)
    losses = [epoch.loss for epoch in train(model, task, Recipe(8, learning_rate=1e-4))]
    assert min(losses[1:]) < losses[0]


def test_the_papers_models_have_its_sizes():
    with torch.device("meta"):
        built = {name: model.build(4, 10) for name, model in MODELS.items()}
    sizes = {name: sum(p.numel() for p in model.parameters()) for name, model in built.items()}
    head = 512 + 512 * 4 + 4
    assert sizes["mlp"] == 1025 * 4096 + 4097 * 4096 + 4097 * 4
    assert sizes["l-gcn"] == 32 + 2 * 32 * 32 + 96 + 32 * 1024 * 512 + head
    assert sizes["a-gcn-pool"] == 2 * (32 + 2 * 32 * 32) + 96 + 32 * 128 * 512 + head
    assert sizes["union-pcn-pool-avg"] == 32 * 11 + 32 * 32 * (10 + 9) + 96 + 32 * 512 + head


def test_an_interrupted_run_goes_on_to_the_same_bits(tmp_path):
    whole, resumed, file = dropout_model(), dropout_model(), tmp_path / "run.pt"
    expected = list(train(whole, fixed_task(), Recipe(4)))
    before = list(islice(train(dropout_model(), fixed_task(), Recipe(4), checkpoint=file), 2))
    after = list(train(resumed, fixed_task(), Recipe(4), checkpoint=file))
    assert after[:2] == before
    assert [epoch.loss for epoch in after] == [epoch.loss for epoch in expected]
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)


def test_a_checkpoint_of_format_1_still_opens(tmp_path):
    file = tmp_path / "run.pt"
    file.write_bytes((Path(__file__).parent / "checkpoint_format_1.pt").read_bytes())
    stored, model = torch.load(file), dropout_model()
    epochs = list(train(model, fixed_task(), Recipe(2), checkpoint=file))
    assert [epoch._asdict() for epoch in epochs] == stored["epochs"]
    torch.testing.assert_close(model.state_dict(), stored["model"], rtol=0, atol=0)
    assert len(list(train(model, fixed_task(), Recipe(3), checkpoint=file))) == 3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 1}, "whose seed was not the same"),
        ({"recipe": Recipe(2, learning_rate=1.0)}, "whose recipe"),
        ({"recipe": Recipe(1)}, "has 2 epochs, more than the 1"),
        ({"task": fixed_task().train.cut()}, "whose data"),
        ({"model": torch.nn.Linear(4, 2)}, "is from another model"),
        ({"model": dropout_model("union")}, "is from another model"),
    ],
)
def test_a_checkpoint_of_another_run_is_refused_and_kept(tmp_path, change, message):
    file = tmp_path / "run.pt"
    run = {"model": dropout_model(), "task": fixed_task(), "recipe": Recipe(2), "checkpoint": file}
    list(train(**run))
    stored = file.read_bytes()
    with pytest.raises(ValueError, match=message):
        list(train(**run | change))
    assert file.read_bytes() == stored


@pytest.mark.parametrize("content", [b"", b"text", b"PK\x03\x04 cut short"])
def test_a_damaged_checkpoint_is_named(tmp_path, content):
    (tmp_path / "run.pt").write_bytes(content)
    with pytest.raises(ValueError, match=r"run\.pt is not a whole checkpoint"):
        list(train(dropout_model(), fixed_task(), checkpoint=tmp_path / "run.pt"))


def test_repeats_are_summarised_saved_and_plotted(tmp_path, capsys):
    files = [f"--json={tmp_path}/r.json", f"--plot={tmp_path}/r.png", f"--checkpoints={tmp_path}/c"]
    options = [*SMALL, *files, "--epochs=2", "--seed=5", "--model", "l-gcn-pool", "a-gcn"]
    main([*options, "--repeats=2"])
    first = json.loads((tmp_path / "r.json").read_text())["results"]
    main([*options, "--repeats=3"])
    cells = json.loads((tmp_path / "r.json").read_text())["results"]
    assert [cell["runs"][:2] for cell in cells] == [cell["runs"] for cell in first]
    assert [run["seed"] for run in cells[1]["runs"]] == [5, 6, 7]
    scores = [run["epochs"][-1]["accuracy"] for run in cells[1]["runs"]]
    mean, deviation = statistics.fmean(scores), statistics.stdev(scores)
    assert (cells[1]["mean"], cells[1]["deviation"]) == (mean, deviation)
    summary = f"k-junta, a-gcn: test accuracy {mean:.1%} ± {100 * deviation:.1f} over 3 runs"
    assert capsys.readouterr().out.splitlines()[-1].startswith(summary)
    assert (tmp_path / "r.png").read_bytes().startswith(b"\x89PNG")


def test_validation_never_reads_the_test_split(tmp_path, capsys):
    task = tasks.patterns(n=4, samples_per_class=25)
    task.test.signals.fill_(3e38)
    task.save(tmp_path)
    main(["train", "--task=custom", f"--data={tmp_path}", "--epochs=1", "--validate"])
    printed = capsys.readouterr().out
    assert "64 training and 16 validation samples" in printed
    assert "diverged" not in printed


@pytest.mark.parametrize("rate", [1e3, 1e30])
def test_a_diverged_run_is_reported_and_has_no_accuracy(tmp_path, monkeypatch, failure, rate):
    monkeypatch.setitem(MODELS, "a-gcn", MODELS["a-gcn"]._replace(recipe=Recipe(9, rate)))
    files = f"--json={tmp_path}/r.json", f"--plot={tmp_path}/r.png"
    message = failure("train", "--n=4", "--samples=20", "--model", "a-gcn", *files)
    assert "diverged in 1 of 1 runs" in message
    (cell,) = json.loads((tmp_path / "r.json").read_text(), parse_constant=pytest.fail)["results"]
    assert (cell["mean"], cell["diverged"], cell["runs"][0]["diverged"]) == (None, 1, True)
    assert len(cell["runs"][0]["epochs"]) < 9
