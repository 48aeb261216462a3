"""Layers on features of the elements, which are `(..., n, features)`."""

import torch
from torch import Tensor, nn

from powerset_kernels.numerics import compute_dtype
from triton_powerset import _capacity, _checks
from triton_powerset._subsets import subset_sums
from triton_powerset.nn._base import Device

_SHORT_TABLE_ELEMENTS = 5


class SetLinear(nn.Module):
    """`own(x) + mean(x.mean(-2))`: every linear map that commutes with relabelling is of this form.

    >>> tp.nn.SetLinear(3, 5)(torch.randn(8, 10, 3)).shape
    torch.Size([8, 10, 5])
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        *,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        sizes = (
            _checks.integer("SetLinear", "in_features", in_features, least=1),
            _checks.integer("SetLinear", "out_features", out_features, least=1),
        )
        self.own = nn.Linear(*sizes, bias, device, dtype)
        self.mean = nn.Linear(*sizes, False, device, dtype)

    def forward(self, x: Tensor) -> Tensor:
        _checks.floating("SetLinear", "x", x)
        if x.ndim < 2 or x.shape[-1] != self.own.in_features:
            raise ValueError(
                f"SetLinear: x has shape {tuple(x.shape)}, "
                f"but needs (..., n, {self.own.in_features})"
            )
        return self.own(x) + self.mean(x.mean(-2, keepdim=True) if x.shape[-2] else x)


class DeepSetsTable(nn.Module):
    """`phi(Σ psi(x[i]))` over the elements i of every subset, as `(..., channels, 2^n)`.

    `psi` and `phi` act on the last axis, as `Linear` does.

    >>> table = tp.nn.DeepSetsTable(torch.nn.Identity(), torch.nn.ReLU())
    >>> table(torch.tensor([[3.0], [-1.0]]))
    tensor([[0., 3., 0., 2.]])
    """

    def __init__(self, psi: nn.Module, phi: nn.Module) -> None:
        super().__init__()
        self.psi, self.phi = psi, phi

    def forward(self, x: Tensor) -> Tensor:
        embedded = self.psi(x)
        _checks.floating("DeepSetsTable", "the result of psi", embedded)
        if embedded.ndim < 2:
            raise ValueError(
                f"DeepSetsTable: psi gave the shape {tuple(embedded.shape)}, "
                "but it must be (..., n, features)"
            )
        n, wide = embedded.shape[-2], compute_dtype(embedded.dtype)
        _capacity.result_fits("DeepSetsTable", embedded.mT, n, embedded.dtype)
        # An outer sum of two short tables has the features last, as `phi` needs them.
        parts = embedded.mT.to(wide).split(max(n - n // 2, _SHORT_TABLE_ELEMENTS), -1)
        sums, *higher = (subset_sums(part).mT.contiguous() for part in parts)
        for high in higher:
            sums = (high.unsqueeze(-2) + sums.unsqueeze(-3)).flatten(-3, -2)
        return self.phi(sums.to(embedded.dtype)).mT.contiguous()
