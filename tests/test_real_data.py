"""Needs `POWERSET_TEST_DATA`: a folder with the authors' data in `powerset-cnn/data.zip`."""

import os
import zipfile
from pathlib import Path

import pytest
import torch

import triton_powerset as tp
from triton_powerset._options import default_device
from triton_powerset.experiments import tasks
from triton_powerset.experiments.training import train

DATA = os.environ.get("POWERSET_TEST_DATA")


@pytest.mark.skipif(not DATA, reason="POWERSET_TEST_DATA is not set")
def test_dom4_is_learned_in_a_few_epochs(tmp_path):
    with zipfile.ZipFile(Path(DATA) / "powerset-cnn" / "data.zip") as archive:
        archive.extractall(tmp_path, [name for name in archive.namelist() if "dom4" in name])
    task = tasks.dom4(tmp_path / "data")
    assert (len(task.train.labels), len(task.test.labels), task.n) == (11024, 2756, 10)
    torch.manual_seed(0)
    model = tp.nn.PowersetCNN(1, task.classes, task.n).to(default_device())
    assert max(epoch.test_accuracy for epoch in train(model, task, epochs=6)) > 0.88
