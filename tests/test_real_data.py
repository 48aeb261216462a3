"""Needs `POWERSET_TEST_DATA`: a folder with the data that docs/architecture.md lists."""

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
