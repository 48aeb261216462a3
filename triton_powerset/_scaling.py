"""For answers that do not depend on the scale of their input, but square it on the way."""

from torch import Tensor


def within_one(x: Tensor, axes: tuple[int, ...]) -> Tensor:
    """`x` with 1 as its largest magnitude over `axes`, so that its squares stay in range."""
    largest = x.detach().abs().amax(axes, keepdim=True)
    return x / largest.masked_fill(largest == 0, 1)
