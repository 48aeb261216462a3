"""Triton's real launch path and compiler, for several GPUs. The stand-in checks their limits."""

import pytest
import torch

from powerset_kernels import gpu
from powerset_kernels.factors import Fold
from powerset_kernels.gpu import convolution, transforms
from tests.gpu import calls
from tests.gpu.stand_in import TARGETS

each_target = pytest.mark.parametrize("target", TARGETS)


def assert_fits(target, records):
    assert records
    assert all(record.shared_bytes <= TARGETS[target][1] for record in records)


@pytest.mark.parametrize(("n", "trips"), [(0, 1), (15, 1), (16, 2), (24, 2), (34, 3)])
def test_trips_through_memory(launches, n, trips):
    assert len(launches("sm_90", *calls.transform(n))) == trips


def test_passes_without_a_chosen_element_are_left_out(launches):
    assert len(launches("sm_90", *calls.transform(20), elements=1 << 18)) == 1


def test_short_signals_share_a_tile(launches):
    (record,) = launches("sm_90", *calls.transform(2, batch=65537))
    assert record.grid == (65, 1, 1)


def test_chunks_fit_the_cache(launches):
    records = launches("sm_90", *calls.transform(20), config=-1)
    assert transforms.CONFIGS[-1].chunked
    assert len(records) == 2 * 4  # 64 MiB, in chunks of a third of 50 MiB


@each_target
def test_transforms_compile(launches, target):
    for call in (
        calls.transform(34),
        calls.transform(0, torch.uint8, batch=1),
        calls.transform(3, torch.float64, inner=3, factor=calls.meta(3, 2, 2, dtype=torch.float64)),
        calls.transform(4, inner=2, factor=calls.meta(4, 2, 2, dtype=torch.complex64)),
    ):
        assert_fits(target, launches(target, *call))
    scaled = launches(target, *calls.transform(6, torch.bfloat16), elements=1, scale=0.5)
    assert_fits(target, scaled)


@each_target
def test_folds_compile(launches, target):
    for rule, receiver, dtype, inner in (
        ("amax", 1, torch.bool, 1),
        ("amin", 0, torch.uint64, 1),
        ("xor", 1, torch.int16, 1),
        ("logsumexp", 0, torch.float64, 1),
        ("decay", 1, torch.float32, 2),
        ("move", 0, torch.float64, 2),
        ("copy", 1, torch.float32, 2),
    ):
        call = calls.transform(2, dtype, inner, Fold(rule, receiver))
        assert_fits(target, launches(target, *call))


@each_target
@pytest.mark.parametrize(
    ("n", "channels", "dtype", "shift"),
    [
        (34, (1, 3), torch.float32, "natural_advance"),
        (28, (32, 32), torch.float32, "difference"),
        (20, (40, 128), torch.bfloat16, "natural_delay"),
        (1, (24, 32), torch.float64, "symmetric_difference"),
        (0, (1, 1), torch.float16, "union"),
        (12, (32, 64), torch.float16, "natural_delay"),
    ],
)
def test_convolutions_compile(launches, target, n, channels, dtype, shift):
    for call in calls.conv, calls.weight_gradient:
        assert_fits(target, launches(target, *call(n, channels, dtype, shift)))


@each_target
@pytest.mark.parametrize(("n", "channels"), [(0, 16), (12, 16), (3, 8), (12, 4)])
def test_a_weight_gradient_widens_as_it_loads(launches, target, n, channels):
    assert_fits(target, launches(target, *calls.precise_gradient(n, channels)))


@each_target
def test_a_transform_widens_as_it_loads(launches, target):
    calls_ = [calls.widening_transform(12, dtype) for dtype in (torch.bfloat16, torch.float32)]
    records = [record for call in calls_ for record in launches(target, *call)]
    assert_fits(target, records)
    assert len({record.binary for record in records}) == len(records)


@each_target
def test_pooling_and_position_matmul_compile(launches, target):
    for call in (
        *calls.poolings(34, (0, 33)),
        *calls.poolings(34, (32, 33), torch.bfloat16),
        *calls.strided_poolings(32, torch.float16),
        calls.position_matmul(28, 1000, torch.float16),
        calls.position_matmul(0, 1, torch.float64),
        calls.position_matmul(12, 32, torch.bfloat16, wide=torch.float64),
        (
            gpu.position_matmul,
            *calls.position_matmul(12, 32, torch.float64)[1:3],
            calls.meta(24, 32, 2**12, dtype=torch.bfloat16),
        ),
        calls.reduce_by_size(34, 10, "mean", torch.bfloat16),
        calls.reduce_by_size(20, 8, "amax", torch.float64),
        calls.reduce_by_size(0, 0, "amax"),
        calls.merge_blocks("mean", 5),
        calls.merge_blocks("amax", 1, torch.float64),
        calls.merge_blocks("elements", 3, torch.bfloat16),
        calls.spread_by_size(32),
        calls.spread_by_size(0, torch.float16),
        calls.permute(range(34)[::-1]),
        calls.permute([1, 0], torch.bool),
        calls.permute([], torch.float64),
    ):
        assert_fits(target, launches(target, *call))


@each_target
def test_histograms_and_convolutions_on_graphs_compile(launches, target):
    for call in (
        *calls.histogram(32, torch.bfloat16),
        *calls.histogram(0, torch.float64, terms=("",)),
        *calls.without_hops(20, (64, 32)),
        *calls.neighbors(2**31 + 1, torch.bfloat16),
        *calls.neighbors(1, torch.float64),
    ):
        assert_fits(target, launches(target, *call))


@each_target
def test_sums_and_full_convolutions_compile(launches, target):
    for call in (
        *calls.sums(33, torch.bfloat16),
        *calls.sums(1, torch.int64, weighted=False),
        calls.sums(3, torch.bool)[0],
        calls.filter_spectrum(gpu.MOST_FILTERED_ELEMENTS, torch.bfloat16),
        calls.filter_spectrum(0, torch.int64, torch.int64),
        calls.subset_conv(15),
        calls.subset_conv(5, torch.bfloat16),
        calls.subset_conv(0, torch.int64),
    ):
        assert_fits(target, launches(target, *call))


def test_wide_tf32_convolutions_compile(launches):
    assert_fits("sm_90", launches("sm_90", *calls.conv(5, (64, 128)), precision="high"))


def test_a_new_order_of_the_elements_compiles_nothing(launches):
    orders = range(24), range(24)[::-1], torch.randperm(24).tolist()
    assert len({launches("sm_90", *calls.permute(order))[0].binary for order in orders}) == 1


def test_a_repeated_launch_passes_what_triton_passed(launches):
    for call in calls.transform(20, batch=3), calls.conv(3, (1, 3), batch=5):
        assert launches("sm_90", *call) == launches("sm_90", *call)


def test_a_replay_passes_new_addresses_in_the_places_of_the_tensors(launches):
    taps, conv, taps_again, conv_again = launches("sm_90", calls.replay_conv, 16, 32, 48, 64)
    assert taps_again == taps._replace(tensors=(), scalars="[32, 48, " + taps.scalars[1:])
    addresses = conv.scalars.replace("[None", "[16, 48, None, 64", 1)
    assert conv_again == conv._replace(tensors=(), scalars=addresses)


def test_a_replay_refuses_what_needs_other_binaries(launches):
    assert len(launches("sm_90", calls.replay_conv, 20, 32, 48, 64)) == 2
    assert len(launches("sm_90", calls.replay_conv, 16, 32, 48, 64, precision_then="high")) == 2


def test_a_replay_leaves_out_the_trials_of_tuning(launches):
    made = launches("sm_90", calls.replay_conv, 16, 32, 48, 64, batch=2**15, config=None)
    # Only replayed launches get addresses in the place of tensors.
    assert [bool(launch.tensors) for launch in made] == [True] * 4 + [False] * 2


def test_an_unaligned_tensor_gets_its_own_kernel(launches):
    function, x, out, *rest = calls.transform(10, batch=8)
    (aligned,) = launches("sm_90", function, x, out, *rest)
    (unaligned,) = launches("sm_90", function, calls.meta(x.numel() + 1)[1:], out, *rest)
    assert aligned.binary != unaligned.binary


@pytest.mark.parametrize(
    "call",
    [
        lambda batch: calls.transform(20, batch=8 * batch),
        lambda batch: calls.transform(25, inner=4, batch=batch),
        lambda batch: calls.conv(20, (32, 32), torch.bfloat16, batch=batch),
        lambda batch: calls.weight_gradient(20, (32, 32), torch.bfloat16, batch=batch),
    ],
    ids=["transform", "transform beyond the scratch", "conv", "weight_gradient"],
)
def test_tuning_is_remembered_on_disk_for_any_batch(launches, call):
    winner = launches("sm_90", *call(2), config=-1)
    assert len(launches("sm_90", *call(1), config=None)) > len(
        launches("sm_90", *call(1), config=-1)
    )
    assert launches("sm_90", *call(2), config=None) == winner


def test_transforms_are_tuned_on_bounded_scratch(launches):
    records = launches("sm_90", *calls.transform(30), config=None)
    trials = records[: -len(launches("sm_90", *calls.transform(30), config=-1))]
    assert {record.tensors for record in trials} == {(2**25, 2**25)}


def test_the_weight_gradient_has_a_bounded_workspace(launches):
    record, _ = launches("sm_90", *calls.weight_gradient(28, (32, 32)))
    assert 8 * record.tensors[-1] <= convolution.WORKSPACE_BYTES
