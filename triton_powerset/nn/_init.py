"""Weights that keep the scale of activations steady through a deep stack with ReLU."""

import numpy as np
import torch
from torch import Tensor

from powerset_kernels.taps import tap_sizes
from triton_powerset._shifts import SHIFTS

# With a shift that adds values up, the taps other than ∅ get this much of the variance.
_SHIFTED_SHARE = 0.25


@torch.no_grad()
def init_taps_(weight: Tensor, n: int, hops: int, shift: str) -> None:
    """He's uniform initialisation, with each tap's share of the variance fitted to the shift."""
    sizes = tap_sizes(n, hops)
    shares = np.full(len(sizes), 1 / len(sizes))
    if len(sizes) > 1 and any(all(row) for row in SHIFTS[shift].matrix):
        # A shift by k elements adds 2^k values, which after a ReLU are about half correlated. It
        # also piles energy onto ever fewer sets, unless most of the signal stays where it is.
        shares = _SHIFTED_SHARE / (len(sizes) - 1) / ((1 + 2.0**sizes) / 2)
        shares[0] = 1 - _SHIFTED_SHARE
    weight.uniform_(-1, 1).mul_(weight.new_tensor(np.sqrt(6 * shares / weight.shape[1])))
