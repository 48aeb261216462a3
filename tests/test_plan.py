import math
import random
from itertools import product

import numpy as np
import pytest
import torch

from powerset_kernels.cpu import has_conv
from powerset_kernels.cpu.conv_plan import plan_conv
from powerset_kernels.plan import TileLimits, plan_passes, plan_steps
from powerset_kernels.taps import tap_count
from triton_powerset._shifts import SHIFTS


@pytest.mark.parametrize("seed", range(50))
def test_every_value_gets_every_element_once_and_in_order(seed):
    generator = random.Random(seed)
    n, inner, batch = (generator.randint(*bounds) for bounds in [(0, 11), (1, 9), (1, 3)])
    scale = generator.choice([1, -1, 0, 0.3, 2**-9, 1000.0])
    limits = TileLimits(largest=6, preferred=generator.randint(4, 6), run=generator.randint(1, 3))
    size = batch * inner << n
    done, scales = [0] * size, [1.0] * size
    for pass_, start, length, share in plan_steps(plan_passes(n, inner, limits), size, 64, scale):
        assert pass_.bits + pass_.column_bits <= limits.largest
        assert start % pass_.span == length % pass_.span == 0
        for index in range(start, start + length):
            assert done[index] == pass_.low_bit
            done[index] += pass_.bits
            scales[index] *= share
    assert set(done) == {n}
    assert set(scales) == {scale}


def test_only_the_first_share_of_a_scale_rounds():
    steps = plan_steps(plan_passes(12, 1, TileLimits(6, 6, 3)), 2**12, 2**12, 0.001)
    assert [math.frexp(step.scale)[0] for step in steps[1:]] == [0.5, 0.5]


@pytest.mark.parametrize("for_gradient", [False, True])
@pytest.mark.parametrize("channels", [2, 64, 9000])
def test_a_convolution_has_each_tap_in_one_group_that_fits_its_tile(channels, for_gradient):
    for n, batch_bits, hops in product(range(1, 31), (0, 3, 12), (1, 2, 3)):
        if not has_conv(n, hops, channels):
            continue
        taps, shift = tap_count(n, hops), SHIFTS["difference"]
        plan = plan_conv(n, n + batch_bits, channels, shift, torch.float32, taps, for_gradient)
        sizes = [group.frequencies for tile, *_ in plan.passes for group in tile.groups]
        uses = sum(rows.any(0) for rows in np.split(plan.taps, np.cumsum(sizes)[:-1]))
        assert uses.tolist() == [1] * taps
        for tile, stride_bits, _ in plan.passes:
            assert tile.run_bits <= stride_bits
            for bits, _ in tile.groups:
                assert len(bits) <= (5 if hops == 1 else 6)
                assert max(tile.block << len(bits), 2 << max(bits)) <= tile.size
