"""The paper's training recipe."""

import time
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import nn
from tqdm import tqdm

from triton_powerset.experiments.tasks import Split, Task

_BATCH = 128
_LEARNING_RATE = 1e-3
_DECAY_PER_EPOCH = 0.95


class Epoch(NamedTuple):
    loss: float  # mean over the training samples
    test_accuracy: float
    seconds: float


def train(model: nn.Module, task: Task, epochs: int, seed: int = 0) -> Iterator[Epoch]:
    """Trains on the model's device, and reports after each epoch."""
    device = next(model.parameters()).device
    (signals, labels), test = (Split(*(t.to(device) for t in split)) for split in task)
    optimizer = torch.optim.Adam(model.parameters(), _LEARNING_RATE, fused=True)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, _DECAY_PER_EPOCH)
    generator = torch.Generator().manual_seed(seed)
    for _ in range(epochs):
        start, total = time.perf_counter(), torch.zeros((), device=device)
        batches = torch.randperm(len(labels), generator=generator).to(device).split(_BATCH)
        for batch in tqdm(batches, unit="batch", leave=False, disable=None):
            loss = nn.functional.cross_entropy(model(signals[batch]), labels[batch])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.detach() * len(batch)
        schedule.step()
        yield Epoch(total.item() / len(labels), accuracy(model, test), time.perf_counter() - start)


@torch.no_grad()
def accuracy(model: nn.Module, split: Split) -> float:
    predictions = torch.cat([model(batch).argmax(-1) for batch in split.signals.split(_BATCH)])
    return int((predictions == split.labels).sum()) / len(split.labels)
