"""Command-line options that the commands share."""

import argparse

import torch


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive integer")
    return int(text)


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
