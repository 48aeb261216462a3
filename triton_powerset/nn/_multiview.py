"""A classifier that sees a signal in several bases, and mostly ignores the order of elements."""

from collections.abc import Sequence
from itertools import cycle

import torch
from torch import Tensor, nn

from powerset_kernels.numerics import compute_dtype
from powerset_kernels.taps import tap_masks
from triton_powerset import _checks
from triton_powerset._pooling import cardinality_pool
from triton_powerset._shifts import ShiftName
from triton_powerset._transforms import fourier, hadamard, zeta
from triton_powerset.nn._symmetric import SymmetricConv
from triton_powerset.ops.cardinality import spread_by_size

# Spectra of sparse signals are noisy, so only the first views go through the convolutions.
_VIEWS, _FILTERED_VIEWS = 5, 3
_SHIFTS: tuple[ShiftName, ...] = "union", "difference"
# The last layer's channels that report which elements and pairs they are large at.
_ORDERED_CHANNELS = 8
# The direct path has 2^n weights for each class, and would overfit if it learned at full speed.
_DIRECT_GAIN = 0.1


class MultiviewCNN(nn.Module):
    """Logits from a signal, its two zeta transforms and its difference and union spectra.

    Tied convolutions and readouts by cardinality do not depend on the order of the elements. Two
    narrow paths do: the last layer's Hadamard coefficients of one and two elements, and a linear
    map of the difference spectrum's magnitudes. It keeps running statistics, as batch
    normalisation does, so call `eval()` before predicting.

    >>> tp.nn.MultiviewCNN(1, num_classes=4, n=10)(torch.randn(8, 1, 1024)).shape
    torch.Size([8, 4])
    """

    low_orders: Tensor

    def __init__(
        self,
        in_channels: int,
        num_classes: int,
        n: int,
        *,
        channels: Sequence[int] = (16, 16),
        hidden: int = 256,
        dropout: float = 0.5,
    ) -> None:
        super().__init__()
        _checks.collection("MultiviewCNN", "channels", channels)
        sizes = {"in_channels": in_channels, "num_classes": num_classes, "hidden": hidden}
        for name, size in (sizes | {"the number of layers": len(channels)}).items():
            _checks.integer("MultiviewCNN", name, size, least=1)
        self.in_channels, self.n = in_channels, n
        widths = _FILTERED_VIEWS * in_channels, *channels
        self.layers = nn.ModuleList(
            SymmetricConv(before, after, n, shift=shift, relu=True)
            for before, after, shift in zip(widths, channels, cycle(_SHIFTS))
        )
        self.norm = _CardinalityNorm(_VIEWS * in_channels, n)
        self.register_buffer("low_orders", torch.tensor(tap_masks(n, 2)))
        width = 2 * (2 * _VIEWS * in_channels + sum(channels)) * (n + 1)
        width += min(_ORDERED_CHANNELS, channels[-1]) * len(self.low_orders)
        self.classifier = nn.Sequential(
            nn.BatchNorm1d(width),
            nn.Dropout(dropout),
            nn.Linear(width, hidden),
            nn.ReLU(),
            nn.Dropout(dropout),
            nn.Linear(hidden, num_classes),
        )
        self.direct = nn.Linear(in_channels * 2**n, num_classes, bias=False)
        nn.init.zeros_(self.direct.weight)

    def forward(self, x: Tensor) -> Tensor:
        _checks.layer_input("MultiviewCNN", x, self.in_channels, self.n)
        if x.ndim == 2:
            return self.forward(x[None])[0]
        # Counts and spectra have long tails.
        views = self.norm(torch.cat(self._views(x.to(compute_dtype(x.dtype))), 1))
        magnitudes = views.abs().log1p().to(self.direct.weight.dtype)
        maps = [magnitudes, magnitudes.copysign(views.detach()).to(magnitudes.dtype)]
        features = maps[1][:, : _FILTERED_VIEWS * self.in_channels]
        for layer in self.layers:
            maps.append(features := layer(features))
        readouts = [*map(self._by_size, maps), self._ordered(features)]
        spectrum = magnitudes.chunk(_VIEWS, 1)[_FILTERED_VIEWS]
        direct = self.direct((spectrum - spectrum.mean(-1, keepdim=True)).flatten(1))
        return self.classifier(torch.cat(readouts, 1)) + _DIRECT_GAIN * direct

    def _views(self, x: Tensor) -> list[Tensor]:
        return [x, zeta(x, "supersets"), zeta(x), fourier(x), fourier(x, "union")]

    def _by_size(self, features: Tensor) -> Tensor:
        pooled = cardinality_pool(features), cardinality_pool(features, "amax")
        return torch.cat(pooled, 1).flatten(1)

    def _ordered(self, features: Tensor) -> Tensor:
        return hadamard(features[:, :_ORDERED_CHANNELS])[..., self.low_orders].flatten(1)


class _CardinalityNorm(nn.Module):
    """Standardises each channel on the sets of each size, by running statistics in both modes."""

    mean: Tensor
    deviation: Tensor  # a variance would overflow in float16
    batches: Tensor

    def __init__(self, channels: int, n: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(channels, n + 1))
        self.register_buffer("deviation", torch.ones(channels, n + 1))
        self.register_buffer("batches", torch.tensor(0))

    def forward(self, x: Tensor) -> Tensor:
        mean, variance = self.mean.to(x.dtype), self.deviation.to(x.dtype).square()
        if self.training and len(x):
            rate = (1 / self.batches.add_(1)).clamp(min=0.01).to(x.dtype)
            mean = mean.lerp(cardinality_pool(x.detach().mean(0)), rate)
            squares = (x.detach() - spread_by_size(mean, "sum")).square_()
            variance = variance.lerp(cardinality_pool(squares.mean(0)), rate)
            self.mean.copy_(mean)
            self.deviation.copy_(variance.sqrt())
        return (x - spread_by_size(mean, "sum")) * spread_by_size((variance + 1e-12).rsqrt(), "sum")
