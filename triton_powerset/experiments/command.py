"""`triton-powerset train`."""

import argparse
import math
from pathlib import Path

import torch

from triton_powerset import _options
from triton_powerset.experiments import tasks
from triton_powerset.experiments.training import train
from triton_powerset.nn import PowersetCNN

SUMMARY = "train the paper's pooled Powerset CNN and report its test accuracy"


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--task", choices=["k-junta", "dom4"], default="k-junta")
    parser.add_argument("--data", type=Path, metavar="DIR", help="the authors' data, for dom4")
    parser.add_argument("--epochs", type=_options.positive, default=40, help="default: 40")
    parser.add_argument(
        "--samples",
        type=_options.positive,
        default=10_000,
        help="generated samples for each class (default: 10000)",
    )
    parser.add_argument("--seed", type=int, default=0, help="default: 0")
    _options.add_device(parser)


def run(options: argparse.Namespace) -> None:
    if (options.task == "dom4") != (options.data is not None):
        raise ValueError("--task dom4 and --data DIR go together; k-junta is generated")
    if options.data:
        task = tasks.dom4(options.data.expanduser())
    else:
        task = tasks.k_junta(samples_per_class=options.samples, seed=options.seed)
    torch.manual_seed(options.seed)
    model = PowersetCNN(1, task.classes, task.n).to(options.device)
    print(
        f"{options.task}: n={task.n}, {task.classes} classes, {len(task.train.labels)} training "
        f"and {len(task.test.labels)} test samples, on {options.device}"
    )
    for number, epoch in enumerate(train(model, task, options.epochs, options.seed), 1):
        if not math.isfinite(epoch.loss):
            raise ValueError(f"training diverged: the loss of epoch {number} is {epoch.loss}")
        print(
            f"epoch {number:3}/{options.epochs}  loss {epoch.loss:.4f}  "
            f"test accuracy {epoch.test_accuracy:.1%}  {epoch.seconds:.1f} s",
            flush=True,
        )
