"""Command-line options that the commands share."""

import argparse
import importlib.util
from pathlib import Path

import torch


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive integer")
    return int(text)


def path(text: str) -> Path:
    return Path(text).expanduser()


def check_outputs(json: Path | None, plot: Path | None) -> None:
    """Before the run, so that no results are lost to a typing error."""
    for file in json, plot:
        if file and (not file.parent.is_dir() or file.is_dir()):
            raise ValueError(f"cannot write {file}: it must be a file in an existing folder")
    if plot and plot.suffix.lower() not in (".png", ".svg", ".pdf", ".jpg"):
        raise ValueError(f"--plot is {plot}, but must end in .png, .svg, .pdf or .jpg")
    if plot and importlib.util.find_spec("matplotlib") is None:
        raise ValueError("--plot needs Matplotlib: pip install matplotlib")


def default_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device",
        type=_device,
        default=default_device(),
        help="cpu, cuda or cuda:N (default: %(default)s)",
    )


def _device(text: str) -> torch.device:
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    devices = ["cpu", "cuda", *gpus] if gpus else ["cpu"]
    if text not in devices:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not available; there is {', '.join(devices)}"
        )
    return torch.device(text)
