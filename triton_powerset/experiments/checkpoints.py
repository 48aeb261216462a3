"""The file that lets a run go on after an interruption."""

import copy
import os
import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

_FORMAT = 1
# Another device, or TF32, changes logits by less.
_SAME_LOGITS = 5e-3


@dataclass
class Checkpoint:
    file: Path
    settings: dict[str, Any]  # all that must be the same for the run to go on
    model: nn.Module
    optimizer: torch.optim.Optimizer
    probe: torch.Tensor  # a few signals, whose logits tell apart models with weights of one shape

    def restore(self, most_epochs: int) -> list[dict[str, Any]]:
        """Loads the model and the optimizer, and returns the finished epochs."""
        self.file.parent.mkdir(parents=True, exist_ok=True)
        if not self.file.exists():
            return []
        try:
            stored = torch.load(self.file, map_location="cpu")
        except (RuntimeError, EOFError, OSError, LookupError, pickle.UnpicklingError) as error:
            raise self._refusal("is not a whole checkpoint") from error
        if not isinstance(stored, dict) or stored.get("format") != _FORMAT:
            raise self._refusal(f"is not a training checkpoint of format {_FORMAT}")
        for name, value in self.settings.items():
            if stored["settings"][name] != value:
                raise self._refusal(f"is from a run whose {name} was not the same")
        if _shapes(stored["model"]) != _shapes(self.model.state_dict()):
            raise self._refusal("is from another model")
        if (done := len(stored["epochs"])) > most_epochs:
            raise self._refusal(f"has {done} epochs, more than the {most_epochs} asked for")
        before = copy.deepcopy(self.model.state_dict())
        self.model.load_state_dict(stored["model"])
        if torch.dist(self._logits(), stored["logits"]) > _SAME_LOGITS * stored["logits"].norm():
            self.model.load_state_dict(before)
            raise self._refusal("is from another model")
        self.optimizer.load_state_dict(stored["optimizer"])
        return stored["epochs"]

    def save(self, epochs: list[dict[str, Any]]) -> None:
        stored = {
            "format": _FORMAT,
            "settings": self.settings,
            "epochs": epochs,
            "model": self.model.state_dict(),
            "logits": self._logits(),
            "optimizer": self.optimizer.state_dict(),
        }
        # An interruption leaves the last whole file in place.
        partial = self.file.with_name(f"{self.file.name}.partial")
        with partial.open("wb") as stream:
            torch.save(stored, stream)
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(self.file)

    @torch.no_grad()
    def _logits(self) -> torch.Tensor:
        return self.model.eval()(self.probe).cpu()

    def _refusal(self, cause: str) -> ValueError:
        return ValueError(f"{self.file} {cause}. Move it, or keep this run's checkpoint elsewhere")


def _shapes(state: dict[str, torch.Tensor]) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in state.items()}
