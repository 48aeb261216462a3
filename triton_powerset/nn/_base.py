"""What the layers share."""

import torch
from torch import nn

from triton_powerset import _checks
from triton_powerset._shifts import SHIFTS, ShiftName

Device = torch.device | str | int | None


class Filter(nn.Module):
    """What every layer with a filter for each pair of channels has."""

    bias: nn.Parameter | None

    def __init__(self, in_channels: int, out_channels: int, n: int, shift: ShiftName) -> None:
        super().__init__()
        call = type(self).__name__
        _checks.choice(call, "shift", shift, SHIFTS)
        self.in_channels = _checks.integer(call, "in_channels", in_channels, least=1)
        self.out_channels = _checks.integer(call, "out_channels", out_channels, least=1)
        self.n = _checks.integer(call, "n", n, least=0)
        self.shift = shift
        if self.n > _checks.MOST_ELEMENTS:
            raise ValueError(
                f"{call}: n is {n}, but must be at most {_checks.MOST_ELEMENTS}. "
                "It counts the elements, and signals have length 2^n"
            )

    def _create(
        self, name: str, size: int, bias: bool, device: Device, dtype: torch.dtype | None
    ) -> None:
        filters = torch.empty(self.out_channels, self.in_channels, size, device=device, dtype=dtype)
        self.register_parameter(name, nn.Parameter(filters))
        self.register_parameter(
            "bias", nn.Parameter(filters.new_empty(len(filters))) if bias else None
        )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def _options(self) -> str:
        return f"shift={self.shift!r}"

    def extra_repr(self) -> str:
        sizes = f"{self.in_channels}, {self.out_channels}, n={self.n}"
        return f"{sizes}, {self._options()}, bias={self.bias is not None}"
