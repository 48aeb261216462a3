import numpy as np
import pytest
import torch

import triton_powerset as tp
from triton_powerset.experiments import Split, Task, tasks


@pytest.mark.parametrize("name", tasks.GENERATED)
@pytest.mark.parametrize("n", [1, 2, 6])
def test_generated_tasks_are_seeded_and_balanced(name, n):
    task, again, other = (tasks.GENERATED[name](n, 20, seed) for seed in (1, 1, 2))
    assert task.checksum() == again.checksum() != other.checksum()
    assert torch.cat([task.train.labels, task.test.labels]).bincount().unique().tolist() == [20]
    assert (task.n, len(task.train.labels)) == (n, 4 * len(task.test.labels))
    assert task.train.signals.isfinite().all()


def test_each_class_of_patterns_has_twice_the_variance_on_its_support():
    signals, labels = tasks.patterns(n=5, samples_per_class=2000).train
    spectra = tp.reference.fourier(signals[:, 0])
    variances = torch.stack([spectra[labels == label].var(0) for label in range(4)])
    first, second, third, fourth = supports = variances > 1.5
    torch.testing.assert_close(variances, 1 + supports.double(), rtol=0.15, atol=0)
    assert 8 < first.sum() < 24
    assert not third.any()
    assert torch.equal(fourth, first == second)


def test_only_the_second_class_of_submodularity_has_flipped_signs():
    signals, labels = tasks.submodularity(n=5, samples_per_class=100).train
    flips = (tp.reference.fourier(signals[:, 0], "union")[:, 1:] > 0).sum(-1)
    assert not flips[labels == 0].any()
    assert flips[labels == 1].unique().tolist() == list(range(1, 16))
    assert (signals.amin(-1) == 0).all()
    assert (signals.amax(-1) == 1).all()


def test_k_junta_samples_ignore_as_many_elements_as_their_class_says():
    task = tasks.k_junta(n=8, samples_per_class=10)
    assert (len(task.train.labels), len(task.test.labels), task.classes) == (40, 10, 5)
    signals, labels = task.train
    ignored = sum((tp.reference.apply_shift(signals, [e]) == signals).all(-1) for e in range(8))
    assert torch.equal(ignored[:, 0], labels + 3)
    assert torch.equal(tasks.k_junta(n=8, samples_per_class=10).train.signals, signals)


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


def test_another_tasks_folder_is_not_taken_for_the_one_asked_for(data):
    with pytest.raises(FileNotFoundError, match="dom6"):
        tasks.dom6(data / "dom4")


def test_a_saved_task_loads_whole(tmp_path):
    task = tasks.patterns(n=3, samples_per_class=5)
    task.save(tmp_path / "new" / "folder")
    assert Task.load(tmp_path / "new" / "folder").checksum() == task.checksum()


def test_a_cut_keeps_every_sample_once():
    split = tasks.patterns(n=3, samples_per_class=25).train
    kept, held = split.cut(0.25)
    assert (len(kept.labels), len(held.labels)) == (60, 20)
    together = torch.cat([kept.signals, held.signals])
    assert sorted(together.tolist()) == sorted(split.signals.tolist())


def test_a_split_of_arrays_without_a_channel_axis(tmp_path):
    Split(np.eye(8), np.arange(8, dtype=np.int32)[:, None]).cut(0.5, np.int64(1)).save(tmp_path)
    signals, labels = Task.load(tmp_path).test
    assert torch.equal(signals, torch.eye(8)[labels, None])


@pytest.mark.parametrize(
    ("shape", "labels", "message"),
    [
        ((4, 3, 2), [0, 1, 0, 1], "3 channels, but the files hold one"),
        ((4, 2), [0, 1], "one label for each of the 4 rows"),
        ((4, 2), [-1, 1, 1, 1], "must hold class numbers"),
    ],
)
def test_a_split_that_would_lose_data_is_refused(tmp_path, shape, labels, message):
    with pytest.raises(ValueError, match=message):
        Split(torch.ones(shape), labels).cut(0.5).save(tmp_path)


def test_one_folder_cannot_stand_for_two_tasks(data, failure):
    (data / "dom4").rename(data / "mine")
    assert "the same data" in failure("train", "--task", "dom4", "dom6", "--data", data / "mine")


def test_splits_of_different_shapes_are_refused(tmp_path):
    task = Task(*(Split(torch.ones(2, length), torch.arange(2)) for length in (4, 8)))
    with pytest.raises(ValueError, match=r"the shape \(1, 4\) and test samples have \(1, 8\)"):
        task.save(tmp_path)
