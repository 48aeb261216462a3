"""The subset convolution as its direct sum of 3^n products, on the CPU."""

import torch

from powerset_kernels.cpu import target
from powerset_kernels.cpu.launch import Share, kernel
from powerset_kernels.cpu.pointer import Pointer
from powerset_kernels.cpu.staging import Int, loop, minimum
from powerset_kernels.cpu.vector import Accumulator, Products, Vector, lane_flags, where
from powerset_kernels.numerics import compute_dtype, widest_dtype
from powerset_kernels.plan import ceil_log2

# With AVX-512, the transforms of the sets of each size overtake it after 19 elements. One less
# leaves a margin for narrower vectors.
MOST_DIRECT_ELEMENTS = 18


def subset_conv(f: torch.Tensor, g: torch.Tensor, out: torch.Tensor) -> None:
    """`out[..., A] = Σ f[..., B] · g[..., A∖B]`, added up in float64 or int64."""
    n, lanes = ceil_log2(out.shape[-1]), min(target.lane_count(torch.float64), out.shape[-1])
    work = out.numel() // lanes, 8 * (out.numel() >> n) * 3**n, 0
    _subset_conv(dtype=out.dtype, lanes=lanes).run(work, (f, g, out), n - ceil_log2(lanes))


@kernel
def _subset_conv(
    share: Share, f: Int, g: Int, out: Int, high_bits: Int, *, dtype: torch.dtype, lanes: int
) -> None:
    wide = widest_dtype(dtype)

    def widened(vector: Vector) -> Vector:
        return vector if dtype == wide else vector.to(wide)

    # Later sets have more subsets. Low bits that flip the top ones give each thread a fair share.
    mixed = minimum(high_bits >> 1, 6)
    for task in loop(share.first, share.last):
        index = task ^ (task & (1 << mixed) - 1) << high_bits - mixed
        high = index & (1 << high_bits) - 1
        left, right = (Pointer.at(each, dtype) + (index - high) * lanes for each in (f, g))
        products, subset = Products(1, lanes, Vector.zeros(wide, lanes)), Accumulator(high)
        for _ in loop(0, 1 << high.bit_count()):
            row = left + subset.value * lanes
            rest = widened((right + (high ^ subset.value) * lanes).load(lanes))
            products.add([rest], (widened((row + low).broadcast(lanes)) for low in range(lanes)))
            subset.value = subset.value - 1 & high
        total = Vector.zeros(wide, lanes)
        for low, product in enumerate(products.totals()[0]):
            joined = total + product.shuffle(lane ^ low for lane in range(lanes))
            total = where(lane_flags(lane & low == low for lane in range(lanes)), joined, total)
        rounded = total if dtype == wide else total.to(compute_dtype(dtype))
        (Pointer.at(out, dtype) + index * lanes).store(rounded)
