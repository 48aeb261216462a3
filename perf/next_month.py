"""`python -m perf.next_month FOLDER`: predicts a month of email-Enron among ten people."""

import argparse
from collections import Counter
from itertools import compress
from pathlib import Path

import numpy as np
import torch

import triton_powerset as tp

N, GROUPS, TEST_MONTHS, STEPS = 10, 48, 8, 600
MILLISECONDS_PER_MONTH = 30 * 24 * 3600 * 1000


def monthly_signals(folder):
    """`(groups, months, 1, 2^N)`. A group is a busy person and their most frequent partners."""
    edges = tp.hypergraph.read_benson(folder)
    times = np.loadtxt(next(folder.glob("*times.txt*")), np.int64)
    months = (times - times.min()) // MILLISECONDS_PER_MONTH
    active = np.flatnonzero(np.bincount(months) >= 50)
    months_used = range(active[0], active[-1] + 1)
    known = list(compress(edges, months < months_used[-TEST_MONTHS]))
    groups = []
    for person, _ in Counter(v for edge in known for v in edge).most_common():
        partners = Counter(v for edge in known if person in edge for v in edge)
        if len(partners) >= N:
            groups.append([v for v, _ in partners.most_common(N)])
    signals = [
        tp.hypergraph.induced(compress(edges, months == m), groups[:GROUPS]) for m in months_used
    ]
    return torch.stack(signals, 1)[:, :, None]


def f1(predicted, actual):
    return float(2 * (predicted * actual).sum() / (predicted.sum() + actual.sum()))


def report(name, scores, targets):
    """The threshold is the best one for the training months."""
    (past, future), (known, actual) = (t.tensor_split([-TEST_MONTHS], 1) for t in (scores, targets))
    threshold = max(np.arange(0.05, 1, 0.05), key=lambda level: f1(past > level, known))
    print(f"{name}: F1 {f1(future > threshold, actual):.3f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    signals = monthly_signals(parser.parse_args().folder)
    inputs, targets = signals[:, :-1], signals[:, 1:]
    print(f"{len(signals)} groups, {signals.shape[1]} months")
    report("Repeating the last month", inputs, targets)
    averages = [inputs[:, 0]]
    for month in inputs.unbind(1)[1:]:
        averages.append(averages[-1].lerp(month, 0.3))
    report("A moving average", torch.stack(averages, 1), targets)

    torch.manual_seed(0)
    rnn = tp.nn.PowersetRNN(1, 8, 1, N)
    optimizer = torch.optim.Adam(rnn.parameters(), 1e-2)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)
    for _ in range(STEPS):
        batch = torch.randint(len(signals), (8,))
        logits, _ = rnn(inputs[batch, :-TEST_MONTHS])
        optimizer.zero_grad()
        torch.nn.functional.binary_cross_entropy_with_logits(
            logits, targets[batch, :-TEST_MONTHS]
        ).backward()
        optimizer.step()
        schedule.step()
    with torch.no_grad():
        report("PowersetRNN", rnn(inputs)[0].sigmoid(), targets)


if __name__ == "__main__":
    main()
