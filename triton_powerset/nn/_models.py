"""The paper's classifier."""

from collections.abc import Sequence
from typing import Literal

from torch import Tensor, nn

from triton_powerset import _checks
from triton_powerset._shifts import ShiftName
from triton_powerset.nn._conv import PowersetConv
from triton_powerset.nn._pooling import MergePool


class PowersetCNN(nn.Module):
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
        readout: Literal["sum", "flatten"] = "sum",
    ) -> None:
        super().__init__()
        _checks.choice("PowersetCNN", "readout", readout, ("sum", "flatten"))
        _checks.collection("PowersetCNN", "channels", channels)
        _checks.integer("PowersetCNN", "num_classes", num_classes, least=1)
        _checks.integer("PowersetCNN", "hidden", hidden, least=1)
        if _checks.integer("PowersetCNN", "n", n, least=0) <= len(channels) and pool:
            raise ValueError(
                f"PowersetCNN: n is {n}, but {len(channels)} poolings need at least "
                f"{len(channels) + 1} elements. Use fewer channels entries, or pool=False"
            )
        self.readout = readout
        self.features = nn.Sequential()
        for out_channels in channels:
            self.features.append(PowersetConv(in_channels, out_channels, n, hops, shift, relu=True))
            in_channels = out_channels
            if pool:
                self.features.append(MergePool())
                n -= 1
        width = in_channels if readout == "sum" else in_channels << n
        self.classifier = nn.Sequential(
            nn.Linear(width, hidden), nn.ReLU(), nn.Linear(hidden, num_classes)
        )

    def forward(self, x: Tensor) -> Tensor:
        features = self.features(x)
        return self.classifier(features.sum(-1) if self.readout == "sum" else features.flatten(-2))
