"""Training that can stop after any epoch and go on to the same result."""

import math
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import nn
from tqdm import tqdm

from triton_powerset import _checks
from triton_powerset._task import Folder, Split, Task
from triton_powerset.experiments import checkpoints

_BATCH = 128
# A loss that has grown this much since the first epoch does not come back.
_RUNAWAY = 100


class Recipe(NamedTuple):
    """For AdamW on batches of 128. No epoch depends on how many follow."""

    epochs: int = 100
    learning_rate: float = 1e-3
    decay: float = 0.95  # of the learning rate, after each epoch
    weight_decay: float = 0.0


PAPER_RECIPE = Recipe()


class Epoch(NamedTuple):
    loss: float  # mean over the training samples
    test_accuracy: float
    seconds: float
    diverged: bool


def train(
    model: nn.Module,
    task: Task,
    recipe: Recipe = PAPER_RECIPE,
    seed: int = 0,
    checkpoint: Folder | None = None,
) -> Iterator[Epoch]:
    """Trains on the model's device, reports each epoch, and stops early if the run diverges.

    The file `checkpoint` is written after each epoch. If it exists, the model takes its weights,
    and its epochs are reported first.
    """
    _checks.integer("train", "recipe.epochs", recipe.epochs, least=1)
    seed, device = _checks.integer("train", "seed", seed), next(model.parameters()).device
    task = task.checked()
    training, test = (Split(*(tensor.to(device) for tensor in split)) for split in task)
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=recipe.weight_decay, fused=True)
    epochs: list[Epoch] = []
    if checkpoint is not None:
        settings = {"data": task.checksum(), "seed": seed, "recipe": list(recipe[1:])}
        store = checkpoints.Checkpoint(
            Path(checkpoint).expanduser(), settings, model, optimizer, test.signals[:8]
        )
        epochs = [Epoch(**stored) for stored in store.restore(recipe.epochs)]
    yield from epochs

    while len(epochs) < recipe.epochs and not (epochs and epochs[-1].diverged):
        start = time.perf_counter()
        optimizer.param_groups[0]["lr"] = recipe.learning_rate * recipe.decay ** len(epochs)
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            torch.manual_seed(np.random.default_rng([seed % 2**64, len(epochs)]).integers(2**63))
            loss = _fit_once(model, optimizer, training)
        score = accuracy(model, test)
        ceiling = _RUNAWAY * max(epochs[0].loss if epochs else loss, 1)
        diverged = not math.isfinite(loss + score) or loss > ceiling
        epochs.append(Epoch(loss, score, time.perf_counter() - start, diverged))
        if checkpoint is not None:
            store.save([epoch._asdict() for epoch in epochs])
        yield epochs[-1]


def _fit_once(model: nn.Module, optimizer: torch.optim.Optimizer, split: Split) -> float:
    signals, labels = split
    model.train()
    total = signals.new_zeros(())
    # A last batch of one would break batch normalisation, so it joins the one before.
    starts = list(range(_BATCH, len(labels) - 1, _BATCH))
    batches = torch.randperm(len(labels)).to(labels.device).tensor_split(starts)
    for batch in tqdm(batches, unit="batch", leave=False, disable=None):
        loss = nn.functional.cross_entropy(model(signals[batch]), labels[batch])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total += loss.detach() * len(batch)
    return total.item() / len(labels)


@torch.no_grad()
def accuracy(model: nn.Module, split: Split) -> float:
    """NaN if a logit is not finite. The model is left in evaluation mode."""
    model.eval()
    logits = torch.cat([model(batch) for batch in split.signals.split(_BATCH)])
    right = int((logits.argmax(-1) == split.labels).sum())
    return right / len(split.labels) if logits.isfinite().all() else math.nan
