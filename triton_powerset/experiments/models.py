"""The paper's thirteen models and our two, each with the way it is trained."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from torch import Tensor, nn

from triton_powerset.experiments.training import PAPER_RECIPE, Recipe
from triton_powerset.hypergraph import vertex_patterns
from triton_powerset.nn import HypercubeConv, MultiviewCNN, PowersetConv
from triton_powerset.nn._models import ConvClassifier, Readout, mlp


class Model(NamedTuple):
    build: Callable[[int, int], nn.Module]  # from the number of classes and n
    recipe: Recipe = PAPER_RECIPE


def _perceptron(classes: int, n: int) -> nn.Module:
    return _as_the_authors_start(nn.Sequential(nn.Flatten(-2), *mlp(2**n, 4096, 4096, classes)))


def _network(
    layer: Callable[..., nn.Module], pool: bool, readout: Readout, classes: int, n: int
) -> nn.Module:
    return _as_the_authors_start(ConvClassifier(layer, 1, classes, n, [32] * 3, 512, pool, readout))


def _as_the_authors_start(model: nn.Module) -> nn.Module:
    """Glorot's rule, with each tap counted as an input and as an output."""
    for layer in model.modules():
        if isinstance(layer, PowersetConv | HypercubeConv | nn.Linear):
            assert layer.bias is not None
            nn.init.xavier_uniform_(layer.weight)
            nn.init.constant_(layer.bias, 0 if isinstance(layer, nn.Linear) else 0.01)
    return model


class _SortedDegrees(nn.Module):
    """Each element's total over its sets of each size, with the largest elements first."""

    def forward(self, x: Tensor) -> Tensor:
        degrees = vertex_patterns(x[..., 0, :])[..., 1:]
        order = degrees.sum(-1, keepdim=True).argsort(dim=-2, descending=True, stable=True)
        return degrees.take_along_dim(order, -2).asinh().flatten(-2)


def _degree_perceptron(classes: int, n: int) -> nn.Module:
    return nn.Sequential(_SortedDegrees(), nn.BatchNorm1d(n * n), *mlp(n * n, 256, 256, classes))


_OUR_RECIPE = Recipe(epochs=40, learning_rate=6e-3, decay=0.92, weight_decay=0.2)
_LAYERS: dict[str, Callable[..., nn.Module]] = {
    "l-gcn": partial(HypercubeConv, operator="kipf"),
    "a-gcn": HypercubeConv,
    "difference-pcn": PowersetConv,
    "union-pcn": partial(PowersetConv, shift="union"),
}
_SHAPES: dict[str, tuple[bool, Readout]] = {
    "": (False, "flatten"),
    "-pool": (True, "flatten"),
    "-pool-avg": (True, "sum"),
}

MODELS = {
    "mlp": Model(_perceptron),
    **{
        name + suffix: Model(partial(_network, layer, *shape))
        for name, layer in _LAYERS.items()
        for suffix, shape in _SHAPES.items()
    },
    "multiview": Model(partial(MultiviewCNN, 1), _OUR_RECIPE),
    "degree-mlp": Model(_degree_perceptron, _OUR_RECIPE),
}
