"""A classification task on set functions, and its files."""

import os
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from triton_powerset import _checks

Folder = str | os.PathLike[str]


class Split(NamedTuple):
    signals: Tensor  # (samples, 1, 2^n), float32
    labels: Tensor  # (samples,), counting from 0

    def cut(self, share: float = 0.2, seed: int | None = 0) -> "Task":
        """Holds out a random `share` for testing. Without a seed, it is the last samples."""
        count = len(self.labels)
        kept = count - round(count * _checks.real("cut", "share", share))
        if not 0 < kept < count:
            raise ValueError(f"holding out {share:.0%} of {count} samples leaves one part empty")
        parts: tuple[slice | Tensor, ...] = slice(kept), slice(kept, None)
        if seed is not None:
            parts = torch.randperm(count, generator=torch.Generator().manual_seed(seed)).split(
                [kept, count - kept]
            )
        return Task(*(Split(self.signals[part], self.labels[part]) for part in parts))


class Task(NamedTuple):
    train: Split
    test: Split

    @property
    def n(self) -> int:
        return self.train.signals.shape[-1].bit_length() - 1

    @property
    def classes(self) -> int:
        return max(int(split.labels.max()) for split in self) + 1

    def checksum(self) -> int:
        total = 0
        for tensor in *self.train, *self.test:
            total = zlib.crc32(tensor.contiguous().numpy(force=True).data, total)
        return total

    def save(self, folder: Folder) -> None:
        """Writes `data_train.npy`, `labels_train.npy` and the same for `test`."""
        Path(folder).mkdir(parents=True, exist_ok=True)
        for name, (signals, labels) in self._asdict().items():
            np.save(Path(folder, f"data_{name}.npy"), signals[:, 0].numpy(force=True))
            np.save(Path(folder, f"labels_{name}.npy"), labels.numpy(force=True))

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
    if signals.ndim != 2 or not signals.size or signals.shape[1].bit_count() != 1:
        raise ValueError(f"{signal_file} has shape {signals.shape}, but needs (samples, 2^n)")
    if labels.shape not in ((len(signals),), (len(signals), 1)):
        raise ValueError(
            f"{label_file} has shape {labels.shape}, but needs one label for each of "
            f"the {len(signals)} rows of {signal_file.name}"
        )
    if (labels < 0).any() or (labels % 1).any():
        raise ValueError(f"{label_file} must hold class numbers 0, 1, 2, …")
    return Split(
        torch.from_numpy(signals.astype(np.float32, order="C"))[:, None],
        torch.from_numpy(labels.astype(np.int64)).flatten(),
    )


def _read_array(file: Path) -> np.ndarray:
    if not file.is_file():
        raise FileNotFoundError(f"{file} is missing")
    try:
        with file.open("rb") as stream:
            array = np.lib.format.read_array(stream)
    except ValueError as error:
        raise ValueError(f"{file} is not a whole .npy file of numbers: {error}") from error
    if array.dtype.kind not in "fiub" or not np.isfinite(array).all():
        raise ValueError(f"{file} must hold finite real numbers only")
    return array
