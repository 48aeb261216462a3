"""Classification tasks, generated or read from the authors' files."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

import triton_powerset as tp

_JUNTA_SHIFT_SIZES = range(3, 8)


class Split(NamedTuple):
    signals: Tensor  # (samples, 1, 2^n), float32
    labels: Tensor  # (samples,), counting from 0


class Task(NamedTuple):
    train: Split
    test: Split

    @property
    def n(self) -> int:
        return self.train.signals.shape[-1].bit_length() - 1

    @property
    def classes(self) -> int:
        return max(int(split.labels.max()) for split in self) + 1


def k_junta(n: int = 10, samples_per_class: int = 10_000, seed: int = 0) -> Task:
    """Uniform noise, shifted by 3 to 7 random elements. The class is the number of elements."""
    if n < _JUNTA_SHIFT_SIZES[-1]:
        raise ValueError(f"k-junta: n is {n}, but must be at least {_JUNTA_SHIFT_SIZES[-1]}")
    generator = torch.Generator().manual_seed(seed)
    count = len(_JUNTA_SHIFT_SIZES) * samples_per_class
    labels = torch.randperm(count, generator=generator) % len(_JUNTA_SHIFT_SIZES)
    signals = torch.rand(count, 1, 2**n, generator=generator)
    orders = torch.rand(count, n, generator=generator).argsort().tolist()
    for signal, label, order in zip(signals, labels.tolist(), orders, strict=True):
        tp.apply_shift(signal, order[: _JUNTA_SHIFT_SIZES[label]], out=signal)
    cut = count * 4 // 5
    return Task(Split(signals[:cut], labels[:cut]), Split(signals[cut:], labels[cut:]))


def dom4(data: Path) -> Task:
    """`data` is the authors' `data` folder, or the `dom4` folder inside it."""
    folder = data if (data / "data_train.npy").exists() else data / "dom4"
    train, test = (_read_split(folder, name) for name in ("train", "test"))
    if train.signals.shape[-1] != test.signals.shape[-1]:
        raise ValueError(
            f"{folder}: training rows have {train.signals.shape[-1]} values and test rows have "
            f"{test.signals.shape[-1]}, but they need the same number"
        )
    return Task(train, test)


def _read_split(folder: Path, name: str) -> Split:
    signal_file, label_file = folder / f"data_{name}.npy", folder / f"labels_{name}.npy"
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
        raise FileNotFoundError(
            f"{file} is missing. --data needs the data folder of "
            "https://github.com/chrislybaer/Powerset-CNN"
        )
    try:
        with file.open("rb") as stream:
            array = np.lib.format.read_array(stream)
    except ValueError as error:
        raise ValueError(f"{file} is not a whole .npy file of numbers: {error}") from error
    if array.dtype.kind not in "fiub" or not np.isfinite(array).all():
        raise ValueError(f"{file} must hold finite real numbers only")
    return array
