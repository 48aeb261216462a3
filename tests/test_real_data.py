"""Needs `POWERSET_TEST_DATA`: a folder with the data that docs/architecture.md lists."""

import json
import os
import zipfile
from pathlib import Path

import pytest
import torch

import triton_powerset as tp
from triton_powerset._options import default_device
from triton_powerset.experiments import Recipe, tasks, train

DATA = Path(os.environ.get("POWERSET_TEST_DATA", ""))
pytestmark = pytest.mark.skipif(not DATA.parts, reason="POWERSET_TEST_DATA is not set")


@pytest.fixture(scope="module")
def authors_data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("authors")
    with zipfile.ZipFile(DATA / "powerset-cnn" / "data.zip") as archive:
        archive.extractall(folder)
    return folder / "data"


def test_the_published_tasks_have_their_sizes(authors_data):
    loaded = {name: load(authors_data) for name, load in tasks.PUBLISHED.items()}
    assert {k: (t.classes, len(t.train.labels), len(t.test.labels)) for k, t in loaded.items()} == {
        "coauth10": (2, 13199, 15409 + 2115),
        "con10": (2, 5561, 1391),
        "dom4": (4, 11024, 2756),
        "dom6": (6, 18032, 4509),
    }


def test_dom4_is_learned_in_a_few_epochs(authors_data):
    task = tasks.dom4(authors_data)
    torch.manual_seed(0)
    model = tp.nn.PowersetCNN(1, task.classes, task.n).to(default_device())
    assert max(epoch.test_accuracy for epoch in train(model, task, Recipe(epochs=6))) > 0.88


def test_induced_rebuilds_the_congress_rows_of_dom4(authors_data):
    edges = tp.hypergraph.read_benson(DATA / "congress-bills")
    ours = tp.hypergraph.induced(edges, [edge for edge in edges if len(edge) == 10])
    theirs = torch.cat([signals[labels == 3, 0] for signals, labels in tasks.dom4(authors_data)])
    assert len(ours) == 2952
    assert sorted(ours.tolist()) == sorted(theirs.tolist())


def test_every_index_and_order_matches_shapiq():
    published = json.loads((DATA / "shapiq" / "california-housing-indices.json").read_text())
    coefficients = torch.zeros(2**8, dtype=torch.float64)
    for key, value in published.pop("Moebius:8").items():
        coefficients[0 if key == "Empty" else tp.subset_index(map(int, key.split(",")))] = value
    v = tp.zeta(coefficients)
    values = {"SV:1": tp.games.shapley_values(v), "BV:1": tp.games.banzhaf_values(v)}
    for name, expected in published.items():
        index, order = name.split(":")
        ours = values[name] if name in values else tp.games.interactions(v, int(order), index)
        # shapiq gets FSII from a regression with a penalty of 1e8 in place of its constraints. At
        # order 8 that is 2e-9 from its own Möbius coefficients, which it should equal.
        limit = 1e-8 if index == "FSII" else 1e-10
        for key, value in expected.items():
            subset = tuple(map(int, key.split(",")))
            assert ours[subset].item() == pytest.approx(value, abs=limit), (name, key)
        if index == "FSII":
            exact = tp.reference.interactions(v, int(order), index)
            torch.testing.assert_close(ours.scores, exact, rtol=0, atol=1e-13)
        assert len(ours) == len(expected)


def test_landscapes_with_and_without_gaps():
    pandas = pytest.importorskip("pandas")
    whole, gapped = (
        pandas.read_csv(DATA / "fitness" / f"{name}.csv.gz")
        for name in ("Poelwijk2019", "Phillips2021_CR6261_h1")
    )
    signal = tp.from_table(whole.filter(like="pos"), whole.fitness)
    assert signal[[0, 2**12]].tolist() == whole.fitness[:2].tolist()
    with pytest.raises(ValueError, match=r"131 of 2048 subsets have no row.*; 30 values are NaN"):
        tp.from_table(gapped.filter(like="pos"), gapped.fitness)
    filled = tp.from_table(gapped.filter(like="pos"), gapped.fitness, fill=torch.nan)
    assert filled.isnan().sum() == 161
