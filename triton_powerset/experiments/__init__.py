"""The paper's experiments, as `triton-powerset train` runs them."""

from triton_powerset._task import Split, Task
from triton_powerset.experiments import tasks
from triton_powerset.experiments.models import MODELS
from triton_powerset.experiments.training import Recipe, train

__all__ = ["MODELS", "Recipe", "Split", "Task", "tasks", "train"]
