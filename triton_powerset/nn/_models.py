"""The paper's classifier."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, Literal

from torch import Tensor, nn

from triton_powerset import _checks
from triton_powerset._pooling import cardinality_pool
from triton_powerset._shifts import ShiftName
from triton_powerset.nn._conv import PowersetConv
from triton_powerset.nn._pooling import MergePool

Readout = Literal["sum", "flatten"]


class ConvClassifier(nn.Module):
    """The paper's architecture around any `layer(in_channels, out_channels, n, relu=True)`."""

    def __init__(
        self,
        layer: Callable[..., nn.Module],
        in_channels: int,
        num_classes: int,
        n: int,
        channels: Sequence[int],
        hidden: int,
        pool: bool,
        readout: Readout,
    ) -> None:
        super().__init__()
        call = type(self).__name__
        _checks.choice(call, "readout", readout, ("sum", "flatten"))
        _checks.collection(call, "channels", channels)
        _checks.integer(call, "num_classes", num_classes, least=1)
        _checks.integer(call, "hidden", hidden, least=1)
        if _checks.integer(call, "n", n, least=0) <= len(channels) and pool:
            raise ValueError(
                f"{call}: n is {n}, but {len(channels)} poolings need at least "
                f"{len(channels) + 1} elements. Use a model without pooling, or fewer layers"
            )
        self.readout = readout
        self.features = nn.Sequential()
        for out_channels in channels:
            self.features.append(layer(in_channels, out_channels, n, relu=True))
            in_channels = out_channels
            if pool:
                self.features.append(MergePool())
                n -= 1
        width = in_channels if readout == "sum" else in_channels << n
        self.classifier = mlp(width, hidden, num_classes)

    def forward(self, x: Tensor) -> Tensor:
        features = self.features(x)
        if _checks.is_distributed(features):
            return self._classify_distributed(features)
        return self.classifier(features.sum(-1) if self.readout == "sum" else features.flatten(-2))

    def _classify_distributed(self, features: Any) -> Tensor:
        if self.readout == "sum":
            summary: Any = cardinality_pool(features, "sum").sum(-1)
        elif any(each.is_shard(features.ndim - 1) for each in features.placements):
            raise ValueError('readout="flatten" would gather the subsets. Use readout="sum"')
        else:
            summary = features.flatten(-2)
        has_plain_weights = not _checks.is_distributed(self.classifier[0].weight)
        return self.classifier(summary.full_tensor() if has_plain_weights else summary)


class PowersetCNN(ConvClassifier):
    """Convolutions with ReLU, a readout, and an MLP with one hidden layer that gives logits.

    With `pool`, elements 0 and 1 are merged after each convolution. The readout sums over the
    subsets, or flattens them. The defaults are the paper's "∗-PCN pool avg".

    >>> tp.nn.PowersetCNN(1, num_classes=4, n=10)(torch.randn(8, 1, 1024)).shape
    torch.Size([8, 4])
    """

    def __init__(
        self,
        in_channels: int,
        num_classes: int,
        n: int,
        *,
        channels: Sequence[int] = (32, 32, 32),
        hidden: int = 512,
        hops: int = 1,
        shift: ShiftName = "difference",
        pool: bool = True,
        readout: Readout = "sum",
    ) -> None:
        layer = partial(PowersetConv, hops=hops, shift=shift)
        super().__init__(layer, in_channels, num_classes, n, channels, hidden, pool, readout)


def mlp(*widths: int) -> nn.Sequential:
    """Linear layers between these widths, with ReLU after all but the last."""
    pairs = ((nn.Linear(*pair), nn.ReLU()) for pair in pairwise(widths))
    return nn.Sequential(*[module for pair in pairs for module in pair][:-1])
