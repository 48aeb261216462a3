import math
from fractions import Fraction
from functools import partial
from itertools import combinations

import numpy as np
import pytest
import torch

import triton_powerset as tp
from tests.accuracy import FLOATS, assert_matches, assert_within
from triton_powerset import games
from triton_powerset._contract import CONVOLUTION_LIMITS, TRANSFORM_LIMITS
from triton_powerset.ops import blocks
from triton_powerset.profiling import plain

INDICES = ["SII", "k-SII", "STII", "FSII", "BII", "FBII"]
VALUES = ["shapley_values", "banzhaf_values", "energy_by_order"]


def scores(v, order, index):
    return games.interactions(v, order, index).scores


def sizes(n, dtype=torch.float32):
    return tp.subset_sums(torch.ones(n, dtype=dtype))


@pytest.mark.parametrize("name", VALUES)
@pytest.mark.parametrize("dtype", FLOATS)
def test_values_and_gradients(device, name, dtype):
    v = torch.randn(2, 3, 32, device=device).to(dtype)
    assert_matches(TRANSFORM_LIMITS, getattr(games, name), getattr(tp.reference, name), v)


@pytest.mark.parametrize("name", VALUES[:2])
@pytest.mark.parametrize(("batch", "n"), [(131, 1), (9, 8), (2, 12), (2, 13)])
def test_values_of_short_and_long_signals(device, monkeypatch, name, batch, n):
    monkeypatch.setattr(blocks, "_MERGED_BITS", 2)
    v = 1e4 + torch.randn(batch, 2**n, device=device)
    assert_matches(TRANSFORM_LIMITS, getattr(games, name), getattr(plain, name), v)


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int8, torch.uint32, torch.int64])
def test_values_of_integers(device, dtype):
    v = torch.randint(-2, 2, (3, 16)).to(dtype)
    exact = tp.reference.shapley_values(v.double())
    assert_within(TRANSFORM_LIMITS, games.shapley_values(v.to(device)).cpu(), exact)


@pytest.mark.parametrize("index", INDICES)
@pytest.mark.parametrize("order", [1, 2, 3, 6])
@pytest.mark.parametrize("entries", [0, 2**12])
def test_interactions_and_their_gradients(device, monkeypatch, index, order, entries):
    monkeypatch.setattr(games._interactions, "_MOST_MATRIX_ENTRIES", entries)
    options = {"order": order, "index": index}
    v = torch.randn(2, 64, dtype=torch.float64, device=device)
    naive = partial(tp.reference.interactions, **options)
    assert_matches(CONVOLUTION_LIMITS, partial(scores, **options), naive, v)


@pytest.mark.parametrize("index", ["SII", "k-SII", "STII", "FSII"])
@pytest.mark.parametrize(("order", "first"), [(1, 0), (1, 3), (2, 1), (3, 2)])
def test_interactions_by_groups(device, monkeypatch, index, order, first):
    monkeypatch.setattr(games._interactions, "_MOST_MATRIX_ENTRIES", 0)
    monkeypatch.setattr(games._scores, "_FIRST_GROUPED", first)
    monkeypatch.setattr(games._scores, "_LEAST_GAIN", 0)
    options = {"order": order, "index": index}
    v = torch.randn(2, 2**7, dtype=torch.float64, device=device)
    naive = partial(tp.reference.interactions, **options)
    assert_matches(CONVOLUTION_LIMITS, partial(scores, **options), naive, v)


@pytest.mark.parametrize("index", INDICES)
@pytest.mark.parametrize(("n", "order"), [(8, 2), (10, 10), (13, 2)])
def test_the_matrix_of_a_small_game_loses_no_digits(monkeypatch, index, n, order):
    v = 1e6 + torch.randn(3, 2**n, dtype=torch.float64)
    by_matrix = scores(v, order=order, index=index)
    monkeypatch.setattr(games._interactions, "_MOST_MATRIX_ENTRIES", 0)
    assert_within(TRANSFORM_LIMITS, by_matrix, scores(v, order=order, index=index))


def test_interactions_by_groups_in_other_modes(monkeypatch):
    function, v = partial(scores, order=2, index="k-SII"), torch.randn(3, 2**18).double()
    with monkeypatch.context() as patch:
        patch.setattr(games._scores, "_LEAST_GAIN", math.inf)
        expected = function(v)
    compiled = torch.compile(function, fullgraph=True, dynamic=True, backend="aot_eager")
    with torch.autocast("cpu"):
        results = [function(v), torch.vmap(function)(v), compiled(v)]
    for result in *results, torch.func.jvp(function, (v,), (v,))[1]:
        assert_within(CONVOLUTION_LIMITS, result, expected)
    assert function(v[:0]).shape == (0, 171)
    assert function(v.to("meta")).shape == expected.shape


@pytest.mark.parametrize("index", ["FSII", "FBII"])
def test_the_faithful_indices_are_their_regressions(index):
    n, v = 5, torch.randn(32, dtype=torch.float64)
    result = games.interactions(v, 2, index)
    masks = torch.tensor([0, *map(tp.subset_index, result)])
    design = (torch.arange(32)[:, None] & masks == masks).double()
    kernel = [1 / math.comb(n - 2, k - 1) if 0 < k < n else 1e12 for k in range(n + 1)]
    root = v.new_tensor(kernel)[sizes(n, torch.int64), None].sqrt() if index == "FSII" else 1
    fitted = torch.linalg.lstsq(root * design, root * v[:, None], driver="gels").solution
    torch.testing.assert_close(result.scores, fitted[1:, 0])


@pytest.mark.parametrize("index", ["k-SII", "STII", "FSII", "FBII"])
def test_the_highest_order_gives_the_mobius_coefficients(index):
    v = torch.randn(2**13, dtype=torch.float64)
    result = games.interactions(v, 13, index)
    assert_within(CONVOLUTION_LIMITS, result.scores, tp.mobius(v)[[*map(tp.subset_index, result)]])


@pytest.mark.parametrize("n", [1, 9, 15, 21])
def test_a_weighted_sum_with_one_synergy_at_any_size(n):
    weights = torch.randn(3, n, dtype=torch.float64)
    v = tp.subset_sums(weights)
    v[..., -1] += n
    assert_within(CONVOLUTION_LIMITS, games.shapley_values(v), weights + 1)
    assert_within(CONVOLUTION_LIMITS, games.banzhaf_values(v), weights + n / 2 ** (n - 1))


def test_a_majority_game_of_25_in_float32():
    v = (sizes(25) > 12).float()
    assert_within(TRANSFORM_LIMITS, games.shapley_values(v), torch.full((25,), 1 / 25).double())
    pivotal = torch.full((25,), math.comb(24, 12) / 2**24, dtype=torch.float64)
    assert_within(TRANSFORM_LIMITS, games.banzhaf_values(v), pivotal)


def test_interactions_of_a_large_threshold_game_in_float32():
    n, quota = 21, 8
    result = games.interactions((sizes(n) >= quota).float(), 2, "SII")
    # A pair's derivative is 1 where it is just enough, and -1 where one of the two is.
    assert result[3].item() == pytest.approx(1 / n, rel=1e-6)
    assert result[0, 20].item() == pytest.approx(0, abs=1e-14)
    exact = Fraction(math.comb(n - 2, quota - 2) - math.comb(n - 2, quota - 1), 2 ** (n - 2))
    banzhaf = games.interactions((sizes(n) >= quota).float(), 2, "BII")
    assert banzhaf[4, 9].item() == pytest.approx(float(exact), rel=1e-6)


@pytest.mark.parametrize(
    "function",
    [
        *(getattr(games, name) for name in VALUES),
        *(partial(scores, order=3, index=i) for i in INDICES),
    ],
)
def test_a_constant_changes_no_bit(function):
    v = torch.randint(-9, 9, (2, 128)).float()
    assert torch.equal(function(v + 2**23), function(v))
    assert torch.equal(function(v.long() + 2**60), function(v))


def test_integers_arrays_and_nothing():
    votes = sizes(3, torch.int64) >= 2
    assert games.shapley_values(votes).tolist() == pytest.approx([1 / 3] * 3)
    np.testing.assert_array_equal(games.banzhaf_values(votes.numpy()), np.full(3, 0.5), strict=True)
    assert type(games.interactions(votes.numpy())[0, 1]) is np.float64
    assert games.shapley_values(torch.ones(4, 1)).shape == (4, 0)
    assert games.banzhaf_values(torch.ones(0, 8)).shape == (0, 3)
    assert games.interactions(torch.ones(0, 8)).scores.shape == (0, 6)
    assert games.energy_by_order(torch.ones(4)).tolist() == [0, 0, 0]


def test_the_energy_of_a_constant_has_finite_derivatives():
    assert torch.func.hessian(games.energy_by_order)(torch.zeros(4)).isfinite().all()


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_energy_does_not_depend_on_the_scale(scale):
    v = torch.randn(64)
    torch.testing.assert_close(games.energy_by_order(v * scale), games.energy_by_order(v))


def test_scores_are_read_by_subset():
    v = tp.zeta(torch.tensor([9.0, 1, 2, 0, 3, -8, 0, 0]))
    result = games.interactions(v, 2, "STII")
    assert list(result) == [(0,), (1,), (2,), (0, 1), (0, 2), (1, 2)]
    assert result[2, 0] == result[{0, 2}] == result[torch.tensor([0, 2])] == -8
    assert result.top(2) == {(0, 2): -8, (2,): 3}
    assert games.interactions(torch.stack([v, -v]), 2, "STII").top(1) == {(0, 2): [-8, 8]}
    assert (0, 1, 2) not in result


def test_a_compiled_function_reads_scores_by_its_arguments():
    v = torch.randn(16)
    read = torch.compile(
        lambda a, b: games.interactions(v)[a, b], fullgraph=True, backend="aot_eager"
    )
    for pair in (0, 1), (3, 2):
        torch.testing.assert_close(read(*pair), games.interactions(v)[pair])


def is_submodular(v, n):
    return all(
        v[a | 1 << e] - v[a] >= v[b | 1 << e] - v[b]
        for a, b in combinations(range(2**n), 2)
        for e in range(n)
        if a & b == a and not b >> e & 1
    )


def test_submodularity_is_its_definition(device):
    concave = -3 * sizes(4, torch.int64) ** 2
    batch = concave + torch.randint(6, (24, 16))
    expected = [is_submodular(v, 4) for v in batch.tolist()]
    assert 0 < sum(expected) < len(expected)
    assert games.is_submodular(batch.to(device)).tolist() == expected
    for v, holds in zip(batch, expected, strict=True):
        violation = games.submodularity_violation(v.to(device))
        assert (violation is None) == holds
        if violation:
            smaller, larger, element, excess = violation
            assert set(smaller) < set(larger) <= set(range(4)) - {element}
            low, high = (
                v[tp.subset_index([*s, element])] - v[tp.subset_index(s)] for s in violation[:2]
            )
            assert high - low == excess > 0


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_rounding_alone_is_no_violation(dtype):
    v = tp.subset_sums(torch.rand(12, dtype=dtype))
    assert games.is_submodular(v)
    assert not games.is_submodular(v, tolerance=0)
    v[0] += 100 * torch.finfo(dtype).eps
    assert games.submodularity_violation(v).smaller == ()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda v: games.shapley_values(v[:6]), "shapley_values: v has length 6"),
        (lambda v: games.banzhaf_values(v * 1j), "must be real"),
        (lambda v: games.energy_by_order(["a", "b"]), "v has dtype <U1"),
        (lambda v: games.interactions(v, 4), "order is 4, but must be from 1 to n=3"),
        (lambda v: games.interactions(v, 2, "sii"), "must be one of 'SII'"),
        (lambda v: games.is_submodular(v / 0), "NaN or infinity"),
        (lambda v: games.is_submodular(v, -1), "at least 0"),
        (lambda v: games.submodularity_violation(v.view(2, 4)), "one signal"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(torch.ones(8))


@pytest.mark.parametrize("index", INDICES)
@pytest.mark.parametrize(
    ("n", "order", "idle"), [(8, 3, 7), (13, 3, 8), (18, 2, 0), (18, 2, 5), (19, 2, 18)]
)
def test_an_element_without_any_effect_has_no_interactions_at_all(index, n, order, idle):
    v = torch.randn(2 ** (n - 1 - idle), 2**idle, dtype=torch.float64).repeat(1, 2).flatten()
    result = games.interactions(v, order, index)
    assert not any(result[subset] for subset in result if idle in subset)
