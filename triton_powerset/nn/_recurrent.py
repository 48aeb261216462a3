"""A recurrent network whose state is a set function."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from triton_powerset import _checks
from triton_powerset.nn._base import Device
from triton_powerset.nn._conv import PowersetConv

Activation = Callable[[Tensor], Tensor]


class PowersetRNN(nn.Module):
    """`z[t] = activation(A x[t] + B z[t-1])` and `y[t] = output_activation(C z[t])`.

    A, B and C are each a `layer(in_channels, out_channels, n, bias=...)`. It takes
    `(batch, time, channels, 2^n)` and a state, zero by default, and returns `y` and the last state.

    >>> y, state = tp.nn.PowersetRNN(1, 8, 2, n=4)(torch.randn(3, 12, 1, 16))
    >>> y.shape, state.shape
    (torch.Size([3, 12, 2, 16]), torch.Size([3, 8, 16]))
    """

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        out_channels: int,
        n: int,
        *,
        layer: Callable[..., nn.Module] = PowersetConv,
        activation: Activation = torch.tanh,
        output_activation: Activation | None = None,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        if not all(map(callable, (layer, activation, output_activation or activation))):
            raise TypeError(
                "PowersetRNN: layer and the activations must be callable, as torch.tanh is"
            )
        self.in_channels, self.hidden_channels, self.n = in_channels, hidden_channels, n
        self.input = layer(in_channels, hidden_channels, n, bias=True)
        self.recurrent = layer(hidden_channels, hidden_channels, n, bias=False)
        self.output = layer(hidden_channels, out_channels, n, bias=True)
        self.activation, self.output_activation = activation, output_activation or nn.Identity()
        # He's rule doubles the variance for a ReLU. Over many steps, that makes gradients explode.
        for weight in self.recurrent.parameters():
            weight.detach().mul_(0.5)
        self.to(device, dtype)

    def forward(self, x: Tensor, state: Tensor | None = None) -> tuple[Tensor, Tensor]:
        _checks.floating("PowersetRNN", "x", x)
        if x.ndim != 4 or x.shape[2:] != (self.in_channels, 2**self.n):
            raise ValueError(
                f"PowersetRNN: x has shape {tuple(x.shape)}, "
                f"but needs (batch, time, {self.in_channels}, {2**self.n})"
            )
        drive = _at_every_step(self.input, x)
        shape = x.shape[0], self.hidden_channels, 2**self.n
        if state is not None:
            _checks.floating("PowersetRNN", "state", state)
            _checks.shape("PowersetRNN", "state", state, shape, "(batch, hidden_channels, 2^n)")
        states = []
        for step in drive.unbind(1):
            state = self.activation(step.clone() if state is None else step + self.recurrent(state))
            states.append(state)
        y = _at_every_step(self.output, torch.stack(states, 1) if states else drive)
        return self.output_activation(y), drive.new_zeros(shape) if state is None else state


def _at_every_step(layer: nn.Module, x: Tensor) -> Tensor:
    return layer(x.flatten(0, 1)).unflatten(0, x.shape[:2])
