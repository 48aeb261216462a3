"""The largest relative error, in the 2-norm, that values and gradients may have."""

import torch
from torch import Tensor

TRANSFORM_LIMITS = {
    torch.float64: 1e-14,
    torch.float32: 1e-6,
    torch.float16: 2e-3,
    torch.bfloat16: 1e-2,
}
CONVOLUTION_LIMITS = {
    torch.float64: 1e-10,
    torch.float32: 1e-5,
    torch.float16: 4e-3,
    torch.bfloat16: 2e-2,
}


def relative_error(actual: Tensor, exact: Tensor) -> float:
    wide = torch.promote_types(exact.dtype, torch.float64)
    actual, exact = actual.detach().to(wide), exact.detach().to(wide)
    error = torch.dist(actual, exact)
    return float(error and error / exact.norm())
