"""A classification task on set functions, and its files."""

import os
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from triton_powerset import _arrays, _checks

Folder = str | os.PathLike[str]


class Split(NamedTuple):
    signals: Tensor  # (samples, channels, 2^n)
    labels: Tensor  # (samples,), counting from 0

    def checked(self, signal_name: str = "signals", label_name: str = "labels") -> "Split":
        """As tensors that a model can take: float32 with a channel axis, and int64."""
        signals = _arrays.table("Split", signal_name, self.signals)
        labels = _arrays.table("Split", label_name, self.labels).double()
        if signals.ndim not in (2, 3) or not signals.numel() or signals.shape[-1].bit_count() != 1:
            raise ValueError(
                f"{signal_name} has shape {tuple(signals.shape)}, but needs (samples, 2^n) or "
                "(samples, channels, 2^n)"
            )
        if labels.shape not in ((len(signals),), (len(signals), 1)):
            raise ValueError(
                f"{label_name} has shape {tuple(labels.shape)}, but needs one label for each of "
                f"the {len(signals)} rows of {signal_name}"
            )
        if not (signals := signals.float()).isfinite().all():
            raise ValueError(f"{signal_name} must hold finite real numbers only")
        if (labels < 0).any() or (labels % 1).any():
            raise ValueError(f"{label_name} must hold class numbers 0, 1, 2, …")
        return Split(signals.reshape(len(signals), -1, signals.shape[-1]), labels.long().flatten())

    def cut(self, share: float = 0.2, seed: int | None = 0) -> "Task":
        """Holds out a random `share` for testing. With `seed=None` it is the last samples."""
        signals, labels = self.checked()
        count = len(labels)
        kept = count - round(count * _checks.real("cut", "share", share))
        if not 0 < kept < count:
            raise ValueError(f"holding out {share:.0%} of {count} samples leaves one part empty")
        parts: tuple[slice | Tensor, ...] = slice(kept), slice(kept, None)
        if seed is not None:
            generator = torch.Generator().manual_seed(_checks.integer("cut", "seed", seed))
            parts = torch.randperm(count, generator=generator).split([kept, count - kept])
        return Task(*(Split(signals[part], labels[part]) for part in parts))


class Task(NamedTuple):
    train: Split
    test: Split

    @property
    def n(self) -> int:
        return self.train.signals.shape[-1].bit_length() - 1

    @property
    def classes(self) -> int:
        return max(int(split.labels.max()) for split in self) + 1

    def checked(self) -> "Task":
        task = Task(*(Split(*split).checked() for split in self))
        train, test = (tuple(split.signals.shape[1:]) for split in task)
        if train != test:
            raise ValueError(
                f"training samples have the shape {train} and test samples have {test}, "
                "but they need the same (channels, 2^n)"
            )
        return task

    def checksum(self) -> int:
        total = 0
        for tensor in *self.train, *self.test:
            total = zlib.crc32(tensor.contiguous().numpy(force=True).data, total)
        return total

    def save(self, folder: Folder) -> None:
        """Writes `data_train.npy`, `labels_train.npy` and the same for `test`."""
        task, folder = self.checked(), Path(folder).expanduser()
        if (channels := max(split.signals.shape[1] for split in task)) > 1:
            raise ValueError(f"save: the signals have {channels} channels, but the files hold one")
        folder.mkdir(parents=True, exist_ok=True)
        for name, (signals, labels) in task._asdict().items():
            np.save(folder / f"data_{name}.npy", signals[:, 0].numpy(force=True))
            np.save(folder / f"labels_{name}.npy", labels.numpy(force=True))

    @staticmethod
    def load(folder: Folder) -> "Task":
        """Reads the files that `save` writes."""
        return Task(*read_splits([(Path(folder), "_train"), (Path(folder), "_test")]))


def read_splits(places: list[tuple[Path, str]]) -> list[Split]:
    """The files `data{suffix}.npy` and `labels{suffix}.npy` of each folder and suffix."""
    files = [(folder / f"data{end}.npy", folder / f"labels{end}.npy") for folder, end in places]
    splits = [_read_split(*pair) for pair in files]
    lengths = [split.signals.shape[-1] for split in splits]
    for (file, _), length in zip(files, lengths, strict=True):
        if length != lengths[0]:
            raise ValueError(
                f"{file}: training rows have {lengths[0]} values and test rows have {length}, "
                "but they need the same number"
            )
    return splits


def _read_split(signal_file: Path, label_file: Path) -> Split:
    signals, labels = _read_array(signal_file), _read_array(label_file)
    if signals.ndim != 2:
        raise ValueError(
            f"{signal_file} has shape {tuple(signals.shape)}, but needs (samples, 2^n)"
        )
    return Split(signals, labels).checked(str(signal_file), str(label_file))


def _read_array(file: Path) -> Tensor:
    if not (file := file.expanduser()).is_file():
        raise FileNotFoundError(f"{file} is missing")
    try:
        with file.open("rb") as stream:
            array = np.lib.format.read_array(stream)
    except ValueError as error:
        raise ValueError(f"{file} is not a whole .npy file of numbers: {error}") from error
    if array.dtype.kind not in "fiub":
        raise ValueError(f"{file} must hold finite real numbers only")
    return torch.from_numpy(array.astype(np.float32, order="C"))
