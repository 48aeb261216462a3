"""`triton-powerset train`."""

import argparse
import ctypes
import platform
from pathlib import Path

import torch

from triton_powerset import _capacity, _options
from triton_powerset._task import Task
from triton_powerset.experiments import results, tasks
from triton_powerset.experiments.models import MODELS
from triton_powerset.experiments.results import Cell
from triton_powerset.experiments.training import Epoch, train
from triton_powerset.profiling.timing import describe

SUMMARY = "train models on the paper's tasks or your own, and report their test accuracy"

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_TASKS = [*tasks.GENERATED, *tasks.PUBLISHED, "custom"]
_SOURCE = "the data folder of https://github.com/chrislybaer/Powerset-CNN"


def add_options(parser: argparse.ArgumentParser) -> None:
    add, positive = parser.add_argument, _options.positive
    for name, choices, default in (
        ("task", _TASKS, "k-junta"),
        ("model", list(MODELS), "difference-pcn-pool-avg"),
    ):
        listed = f"{', '.join(choices)} (default: {default})"
        add(f"--{name}", nargs="+", choices=choices, default=[default], metavar="NAME", help=listed)
    add("--data", type=_options.path, metavar="DIR", help=f"{_SOURCE}, or a saved custom task")
    add("--n", type=positive, help="elements in a generated task (default: 10)")
    add("--samples", type=positive, help="generated samples for each class (default: 10000)")
    add("--epochs", type=positive, help="default: 100 for the paper's models, and 40 for ours")
    add("--seed", type=int, default=0, help="of generated data and of the first run (default: 0)")
    add("--repeats", type=positive, default=1, help="runs with consecutive seeds (default: 1)")
    add("--validate", action="store_true", help="score on a fifth of the training data instead")
    add("--checkpoints", type=_options.path, metavar="DIR", help="save here, and resume from here")
    add("--json", type=_options.path, metavar="FILE", help="save the results")
    add("--plot", type=_options.path, metavar="FILE", help="save learning curves, such as c.png")
    _options.add_device(parser)


def run(options: argparse.Namespace) -> None:
    if options.checkpoints:  # the other files may be meant for this folder
        options.checkpoints.mkdir(parents=True, exist_ok=True)
    _options.check_outputs(options.json, options.plot)
    _check_sources(options)
    _keep_freed_memory()
    # All before the first run, so that a missing file or a model too large shows at once.
    loaded = {name: _load(name, options) for name in options.task}
    if len(loaded) > 1 and len({task.checksum() for task in loaded.values()}) < len(loaded):
        raise ValueError(f"{options.data} gives two tasks the same data. --data needs {_SOURCE}")
    models = dict.fromkeys(options.model)
    cells = [_empty_cell(*task, model, options) for task in loaded.items() for model in models]
    split = "validation" if options.validate else "test"
    settings = {"hardware": describe(options.device), "split": split, "seed": options.seed}
    for cell in cells:
        for seed in range(options.seed, options.seed + options.repeats):
            cell.runs[seed] = _run_once(cell, loaded[cell.task], seed, split, options)
            started = [cell for cell in cells if cell.runs]
            if options.json:
                results.write_json(started, settings, options.json)
            if options.plot:
                results.plot(started, split, options.plot)
    print(*(cell.summary(split) for cell in cells), sep="\n")
    if diverged := sum(cell.diverged for cell in cells):
        raise ValueError(f"training diverged in {diverged} of {len(cells) * options.repeats} runs")


def _check_sources(options: argparse.Namespace) -> None:
    stored = [name for name in options.task if name not in tasks.GENERATED]
    if stored and options.data is None:
        source = "a folder from Task.save" if stored[0] == "custom" else _SOURCE
        raise ValueError(f"--task {stored[0]} needs --data DIR: {source}")
    if options.data and not stored:
        raise ValueError(f"--data is not used by {options.task[0]}, which is generated. Add --task")
    if (options.n or options.samples) and stored == options.task:
        raise ValueError(f"--n and --samples are for generated tasks, and {stored[0]} is not one")


def _keep_freed_memory() -> None:
    """Otherwise glibc unmaps the activations after each step, and the next one faults them in."""
    if platform.libc_ver()[0] == "glibc":
        for parameter in _M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD:
            ctypes.CDLL(None).mallopt(parameter, 2**30)


def _load(name: str, options: argparse.Namespace) -> Task:
    if name in tasks.GENERATED:
        task = tasks.GENERATED[name](options.n or 10, options.samples or 10_000, options.seed)
    elif name == "custom":
        task = Task.load(options.data)
    else:
        try:
            task = tasks.PUBLISHED[name](options.data)
        except FileNotFoundError as error:
            raise FileNotFoundError(f"{error}. --data needs {_SOURCE}") from error
    return task.train.cut() if options.validate else task


def _empty_cell(name: str, task: Task, model: str, options: argparse.Namespace) -> Cell:
    build, recipe = MODELS[model]
    with torch.device("meta"):
        weight_bytes = sum(weight.nbytes for weight in build(task.classes, task.n).parameters())
    # With their gradients and Adam's two moments.
    _capacity.memory(model, f"its weights for n={task.n}", 4 * weight_bytes, options.device)
    samples = {part: len(split.labels) for part, split in task._asdict().items()}
    recipe = recipe._replace(epochs=options.epochs or recipe.epochs)
    return Cell(name, model, task.n, samples, recipe, {})


def _run_once(
    cell: Cell, task: Task, seed: int, split: str, options: argparse.Namespace
) -> list[Epoch]:
    print(
        f"{cell.task}, {cell.model}, seed {seed}: n={task.n}, {task.classes} classes, "
        f"{len(task.train.labels)} training and {len(task.test.labels)} {split} samples, "
        f"on {options.device}"
    )
    torch.manual_seed(seed)
    model = MODELS[cell.model].build(task.classes, task.n).to(options.device)
    name = Path(f"{cell.task}_{cell.model}_{split}_seed{seed}.pt")
    checkpoint = options.checkpoints and options.checkpoints / name
    epochs = []
    for epoch in train(model, task, cell.recipe, seed, checkpoint):
        epochs.append(epoch)
        outcome = "diverged" if epoch.diverged else f"{split} accuracy {epoch.test_accuracy:.1%}"
        print(
            f"epoch {len(epochs):3}/{cell.recipe.epochs}  loss {epoch.loss:.4f}  {outcome}  "
            f"{epoch.seconds:.1f} s",
            flush=True,
        )
    return epochs
