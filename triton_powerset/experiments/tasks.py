"""The paper's seven tasks: three generated, and four read from the authors' files."""

from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

from triton_powerset import _capacity, _checks
from triton_powerset._task import Folder, Split, Task, read_splits
from triton_powerset._transforms import apply_shift, inverse_fourier


def patterns(n: int = 10, samples_per_class: int = 10_000, seed: int = 0) -> Task:
    """Spectra of noise that is stronger on each class's own set of frequencies."""
    labels, generator = _labels("patterns", 4, n, samples_per_class, seed)
    first, second = torch.rand(2, 1, 2**n, generator=generator) < 0.5
    supports = torch.stack([first, second, torch.zeros_like(first), first == second])
    spectra = torch.randn(len(labels), 1, 2**n, generator=generator)
    # The sum of two standard normals has a variance of 2.
    spectra *= (1.0 + supports).sqrt()[labels]
    return Split(inverse_fourier(spectra, out=spectra), labels).cut(seed=None)


def k_junta(n: int = 10, samples_per_class: int = 10_000, seed: int = 0) -> Task:
    """Uniform noise, shifted by 3 to 7 random elements. The class is the number of elements.

    Below n = 7, the classes are the largest five numbers that are possible.
    """
    sizes = range(min(_checks.integer("k-junta", "n", n), 7) + 1)[-5:]
    labels, generator = _labels("k-junta", len(sizes), n, samples_per_class, seed)
    signals = torch.rand(len(labels), 1, 2**n, generator=generator)
    orders = torch.rand(len(labels), n, generator=generator).argsort().tolist()
    for signal, label, order in zip(signals, labels.tolist(), orders, strict=True):
        apply_shift(signal, order[: sizes[label]], out=signal)
    return Split(signals, labels).cut(seed=None)


def submodularity(n: int = 10, samples_per_class: int = 10_000, seed: int = 0) -> Task:
    """Coverage functions, against ones with some of their spectrum's signs flipped."""
    labels, generator = _labels("submodularity", 2, n, samples_per_class, seed)
    spectra = torch.rand(len(labels), 1, 2**n, generator=generator)
    weights = spectra[:, 0, 1:]
    weights /= -weights.sum(-1, keepdim=True)
    spectra[..., 0] = 1
    flips = labels * torch.randint(1, max(2 ** (n - 1), 2), labels.shape, generator=generator)
    for row, count in zip(weights, flips.tolist(), strict=True):
        row[torch.randperm(len(row), generator=generator)[:count]] *= -1
    signals = inverse_fourier(spectra, "union", out=spectra)
    signals -= signals.amin(-1, keepdim=True)
    signals /= signals.amax(-1, keepdim=True)
    return Split(signals, labels).cut(seed=None)


def _labels(
    task: str, classes: int, n: int, samples_per_class: int, seed: int
) -> tuple[Tensor, torch.Generator]:
    """Shuffled labels, and the generator to go on with."""
    n = _checks.integer(task, "n", n, least=1)
    count = classes * _checks.integer(task, "samples_per_class", samples_per_class, least=1)
    _capacity.signals_fit(task, count, n, value_bytes=8)  # with a temporary of the same size
    generator = torch.Generator().manual_seed(_checks.integer(task, "seed", seed))
    return torch.randperm(count, generator=generator) % classes, generator


def coauth10(data: Folder) -> Task:
    """Trains on DBLP, and tests on the two MAG hypergraphs."""
    names = "DBLP", "MAG-Geology", "MAG-History"
    train, *tests = read_splits([(Path(data, f"coauth-{name}"), "") for name in names])
    return Task(train, Split(*(torch.cat(parts) for parts in zip(*tests, strict=True))))


def _published(name: str) -> Callable[[Folder], Task]:
    def load(data: Folder) -> Task:
        """`data` is the authors' `data` folder, or the task's own folder, under any name."""
        folder = Path(data).expanduser()
        is_other_task = folder.resolve().name in {"congress10", "dom4", "dom6"} - {name}
        is_own = (folder / "data_train.npy").exists() and not is_other_task
        return Task.load(folder if is_own else folder / name)

    return load


con10, dom4, dom6 = _published("congress10"), _published("dom4"), _published("dom6")

GENERATED = {"patterns": patterns, "k-junta": k_junta, "submodularity": submodularity}
PUBLISHED = {"coauth10": coauth10, "con10": con10, "dom4": dom4, "dom6": dom6}
