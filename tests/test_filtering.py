import threading
from functools import partial

import pytest
import torch

import triton_powerset as tp
from powerset_kernels.cpu import conv_plan, player
from powerset_kernels.taps import tap_count
from tests.accuracy import FLOATS, SHIFTS, assert_matches, assert_within
from triton_powerset._contract import CONVOLUTION_LIMITS, TRANSFORM_LIMITS
from triton_powerset._shifts import HADAMARD
from triton_powerset._shifts import SHIFTS as SHIFT_TABLE
from triton_powerset.ops import multi_hop
from triton_powerset.ops.backend import kernels_for
from triton_powerset.ops.transform import transform
from triton_powerset.profiling import plain


def check_conv(device, batch, in_channels, out_channels, n, dtype=torch.float32, **options):
    taps = sum(subset.bit_count() <= options.get("hops", 1) for subset in range(2**n))
    shapes = (*batch, in_channels, 2**n), (out_channels, in_channels, taps), (out_channels,)
    inputs = [torch.randn(shape, device=device, dtype=dtype) for shape in shapes]
    fast, naive = (partial(module.conv, **options) for module in (tp, tp.reference))
    assert_matches(CONVOLUTION_LIMITS, fast, naive, *inputs)


@pytest.mark.parametrize("shift", SHIFTS)
@pytest.mark.parametrize("n", [2, 9])
def test_conv_with_every_shift(device, shift, n):
    check_conv(device, [3], 5, 7, n, shift=shift)


@pytest.mark.parametrize("n", [0, 1, 4, 5])
def test_conv_on_short_signals(device, n):
    check_conv(device, [37], 5, 7, n)


@pytest.mark.parametrize(("in_channels", "out_channels"), [(1, 1), (1, 32), (24, 3), (40, 128)])
def test_conv_with_any_channels(device, in_channels, out_channels):
    check_conv(device, [2], in_channels, out_channels, 7)


@pytest.mark.parametrize("shift", SHIFTS)
def test_conv_in_several_passes_on_the_cpu(shift):
    check_conv("cpu", [2], 32, 32, 13, shift=shift, relu=True)


@pytest.mark.parametrize(
    ("widths", "size_bits", "dtype"),
    [
        ([5, 5], 11, torch.float32),
        ([1, 1, 5], 11, torch.float64),
        ([2, 4, 3], 10, torch.float32),
        ([3, 3, 3, 2], 9, torch.float32),
        ([2, 2, 2, 2, 2, 2], 8, torch.float64),
    ],
)
def test_conv_with_any_groups_on_the_cpu(monkeypatch, widths, size_bits, dtype):
    plan = conv_plan._plan(widths, size_bits, 1, SHIFT_TABLE["symmetric_difference"], dtype)
    monkeypatch.setattr("powerset_kernels.cpu.convolution.plan_conv", lambda *_: plan)
    check_conv("cpu", [3], 7, 2, sum(widths), dtype, shift="symmetric_difference")


@pytest.mark.parametrize("dtype", FLOATS)
def test_conv_in_every_dtype(device, dtype):
    check_conv(device, [2], 16, 16, 7, dtype)


def test_conv_with_relu_and_no_batch_axis(device):
    check_conv(device, [], 5, 7, 9, relu=True)


@pytest.mark.parametrize("hops", [0, 2, 3, 5, 6, 9])
@pytest.mark.parametrize("n", [6, 7])
def test_conv_with_any_number_of_hops(device, n, hops):
    check_conv(device, [2], 2, 3, n, hops=hops, relu=True)


@pytest.mark.parametrize(
    ("n", "batch", "hops", "shift", "dtype"),
    [
        (3, 301, 2, "union", torch.float64),
        (8, 37, 3, "natural_advance", torch.bfloat16),
        (9, 3, 2, "symmetric_difference", torch.float32),
        (13, 2, 2, "natural_delay", torch.float32),
    ],
)
def test_several_hops_in_one_kernel_on_the_cpu(monkeypatch, n, batch, hops, shift, dtype):
    for name in "conv", "weight_gradient":
        monkeypatch.delattr(multi_hop, name)
    check_conv("cpu", [batch], 5, 4, n, dtype, hops=hops, shift=shift)


@pytest.mark.parametrize("shift", SHIFTS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_two_hops_in_several_unions_and_channel_slices(device, monkeypatch, shift, dtype):
    monkeypatch.setattr(multi_hop, "is_needed", lambda *_: True)
    monkeypatch.setattr(multi_hop, "_unions", lambda x, *_: multi_hop._plan(5, 2, 3, x.device))
    monkeypatch.setattr(multi_hop, "_RESPONSE_VALUES", 16)
    check_conv(device, [1], 2, 3, 5, dtype, hops=2, shift=shift)


def test_conv_with_an_empty_batch(device):
    check_conv(device, [0], 5, 7, 3)


def test_conv_with_any_strides(device):
    x = torch.randn(16, 3, 2, device=device).permute(2, 1, 0)
    weight = torch.randn(5, 1, 4, device=device).permute(2, 1, 0).expand(4, 3, 5)
    bias = torch.randn(8, device=device)[::2]
    gradient = torch.ones((), device=device).expand(2, 4, 16)
    assert_matches(
        CONVOLUTION_LIMITS, tp.conv, tp.reference.conv, x, weight, bias, gradient=gradient
    )


@pytest.mark.parametrize("shift", ["difference", "natural_delay"])
def test_float16_does_not_overflow_on_the_way_to_a_result_that_fits(device, shift):
    large = torch.full((1, 8, 32), 6e4, device=device).half()
    weight, small = (torch.rand(s, device=device).half() / 1000 for s in [(8, 8, 6), large.shape])
    fast, naive = (partial(module.conv, shift=shift) for module in (tp, tp.reference))
    for x, gradient in (large, small), (small, large):
        assert_matches(CONVOLUTION_LIMITS, fast, naive, x, weight, gradient=gradient)


@pytest.mark.parametrize(("n", "hops"), [(14, 1), (19, 1), (14, 2), (16, 2)])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_types_are_not_rounded_between_passes_on_the_cpu(n, hops, dtype):
    """All taps together cancel, but those of one pass add up to more than float16 holds."""
    weight = torch.ones(1, 1, tap_count(n, hops), dtype=dtype)
    weight[..., 0] = 1 - weight.numel()
    x = torch.full((1, 1, 2**n), 31000, dtype=dtype)
    assert tp.conv(x, weight, hops=hops).abs().max() <= 31000 * 1e-4


@pytest.mark.parametrize(("batch", "out_channels"), [(1, 9), (3, 5), (9, 2)])
def test_a_half_type_in_pieces_of_samples_or_channels_on_the_cpu(monkeypatch, batch, out_channels):
    monkeypatch.setattr("powerset_kernels.cpu.convolution._PIECE_BYTES", 1)
    shapes = (batch, 2, 2**13), (out_channels, 2, 14), (out_channels,)
    for _ in range(3):  # the last call could be a replay
        inputs = [torch.randn(shape).half() for shape in shapes]
        exact = tp.conv(*(tensor.double() for tensor in inputs), relu=True)
        assert_within(CONVOLUTION_LIMITS, tp.conv(*inputs, relu=True), exact)


@pytest.mark.parametrize(("n", "hops", "channels"), [(6, 6, 254), (10, 1, 254), (5, 1, 4096)])
def test_many_positive_channels_stay_well_within_the_limit_on_the_cpu(n, hops, channels):
    x, weight = torch.rand(32, channels, 2**n), torch.zeros(2, channels, tap_count(n, hops))
    weight[..., 0] = torch.rand(2, channels)
    y = tp.conv(x, weight, hops=hops, shift="natural_delay")
    assert_within({torch.float32: 4e-6}, y, weight[..., 0].double() @ x.double())


def test_large_scratch_memory_is_not_kept(monkeypatch):
    monkeypatch.setattr(player, "_thread", threading.local())
    monkeypatch.setattr(player, "_KEPT_BYTES", 1 << 20)
    check_conv("cpu", [1], 1, 128, 10, torch.float64, hops=2, shift="union")
    assert getattr(player._thread, "size", 0) <= torch.get_num_threads() * (4 << 20)


def test_a_nan_stays_in_its_sample(device):
    x = torch.randn(3, 2, 4, device=device)
    x[1, 0, 0] = torch.nan
    y = tp.conv(x, torch.randn(2, 2, 3, device=device), relu=True)
    assert y.isnan().flatten(1).any(1).tolist() == [False, True, False]


def test_gradients_have_the_same_bits_on_any_number_of_threads():
    layer, x = tp.nn.PowersetConv(8, 8, 12), torch.randn(16, 8, 4096)
    results = []
    for count in 1, 3:
        torch.set_num_threads(count)
        results.append(torch.autograd.grad(layer(x), layer.weight, x)[0])
    assert torch.equal(*results)


@pytest.mark.parametrize(
    ("x_shape", "out_channels"),
    [((3, 5, 64), 7), ((2, 1), 1), ((70, 33, 4), 35), ((0, 2, 8), 3), ((1, 1, 4096), 2)],
)
def test_diagonal_filter(device, x_shape, out_channels):
    x = torch.randn(x_shape, device=device)
    response = torch.randn(out_channels, *x_shape[-2:], device=device)
    assert_matches(
        CONVOLUTION_LIMITS, tp.diagonal_filter, tp.reference.diagonal_filter, x, response
    )


@pytest.mark.parametrize("shape", [(41, 7, 37), (37, 70, 41), (3, 32, 9)])
def test_threads_may_start_a_diagonal_filter_at_any_block(monkeypatch, shape):
    monkeypatch.setattr("powerset_kernels.cpu.launch._OPERATIONS_PER_THREAD", 1)
    monkeypatch.setattr("powerset_kernels.cpu.diagonal._LONGEST_RUN", 32)
    (batch, inputs, outputs), results = shape, []
    x, response = torch.randn(batch, inputs, 64), torch.randn(outputs, inputs, 64)
    for count in 1, 3:
        torch.set_num_threads(count)
        results.append(tp.diagonal_filter(x, response))
    assert torch.equal(*results)
    assert_within(CONVOLUTION_LIMITS, results[0], tp.reference.diagonal_filter(x, response))


@pytest.mark.parametrize("dtype", FLOATS)
def test_diagonal_filter_in_every_dtype_with_any_strides(device, dtype):
    x = torch.randn(32, 5, 3, device=device, dtype=dtype).permute(2, 1, 0)
    response = torch.randn(4, 1, 33, device=device, dtype=dtype)[..., 1:].expand(4, 5, 32)
    assert_matches(
        CONVOLUTION_LIMITS, tp.diagonal_filter, tp.reference.diagonal_filter, x, response
    )


@pytest.mark.parametrize("shift", SHIFTS)
@pytest.mark.parametrize("dtype", FLOATS)
def test_spectral_conv(device, shift, dtype):
    shapes = (2, 3, 256), (2, 3, 256), (2,)
    inputs = [torch.randn(shape, device=device).mul(0.1).to(dtype) for shape in shapes]
    fast, naive = (partial(module.spectral_conv, shift=shift) for module in (tp, tp.reference))
    assert_matches(CONVOLUTION_LIMITS, fast, naive, *inputs)


@pytest.mark.parametrize("shift", SHIFTS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.complex64])
def test_convolve_broadcasts(device, shift, dtype):
    x, h = (torch.randn(shape, device=device, dtype=dtype) for shape in [(2, 1, 128), (3, 128)])
    fast, naive = (partial(module.convolve, shift=shift) for module in (tp, tp.reference))
    assert_matches(CONVOLUTION_LIMITS, fast, naive, x, h)


@pytest.mark.parametrize("shift", SHIFTS)
@pytest.mark.parametrize(("n", "dtype"), [*zip((7, 2, 0, 5), FLOATS, strict=True)])
def test_convolve_on_chip_with_filters_in_turn(device, shift, n, dtype):
    x, h = (torch.randn(*shape, 2**n, device=device, dtype=dtype) for shape in [(7, 3), (1, 3)])
    fast, naive = (partial(module.convolve, shift=shift) for module in (tp, tp.reference))
    assert_matches(CONVOLUTION_LIMITS, fast, naive, x, h)


@pytest.mark.parametrize("shift", ["union", "symmetric_difference"])
@pytest.mark.parametrize("excess", [0, 1])
def test_convolve_around_the_longest_signal_on_chip(device, shift, excess):
    n = kernels_for(torch.empty(0, device=device)).MOST_FILTERED_ELEMENTS + excess
    x, h = (torch.randn(*shape, 2**n, device=device) for shape in [(2,), ()])
    fast, naive = (partial(module.convolve, shift=shift) for module in (tp, plain))
    assert_matches(CONVOLUTION_LIMITS, fast, naive, x, h)


def test_convolve_keeps_the_digits_of_a_tiny_filter(device):
    x, h = (torch.randn(2**13, device=device) * scale for scale in (1e20, 1e-37))
    exact = plain.convolve(x.double(), h.double(), "symmetric_difference")
    assert_within(TRANSFORM_LIMITS, tp.convolve(x, h, shift="symmetric_difference"), exact)


@pytest.mark.parametrize("h_shape", [(16,), (1, 16), (700, 16), (2, 1, 16), (1, 700, 16)])
def test_large_filters_reuse_their_own_memory_and_not_their_operands(h_shape):
    x, h = (torch.randn(shape, dtype=torch.float64) for shape in [(700, 16), h_shape])
    response, bias = torch.randn(2, 1, 16).double(), torch.randn(2).double()
    original = x.clone()
    for _ in range(3):
        torch.testing.assert_close(tp.convolve(x, h), tp.reference.convolve(x, h))
        inputs = x[:, None], response, bias
        torch.testing.assert_close(tp.spectral_conv(*inputs), tp.reference.spectral_conv(*inputs))
    assert torch.equal(x, original)


@pytest.mark.parametrize("shift", SHIFTS)
def test_convolve_is_exact_for_integers_up_to_int64(device, shift):
    x, h = torch.randint(-(2**26), 2**26, (2, 256), device=device, dtype=torch.int32)
    shifted = (
        tp.reference.apply_shift(x, [e for e in range(8) if q >> e & 1], shift=shift).long()
        for q in range(256)
    )
    exact = sum(int(h[q]) * signal for q, signal in enumerate(shifted))
    assert torch.equal(tp.convolve(x, h, shift=shift), exact)


def test_threads_may_share_the_channels_of_one_tile_and_change_no_bits(monkeypatch):
    monkeypatch.setattr("powerset_kernels.cpu.launch._OPERATIONS_PER_THREAD", 1)
    inputs = [torch.randn(shape) for shape in ((1, 5, 128), (101, 5, 8), (101,))]
    gradient, results = torch.randn(1, 101, 128), []
    for count in 1, 3:
        torch.set_num_threads(count)
        assert_matches(CONVOLUTION_LIMITS, tp.conv, tp.reference.conv, *inputs)
        y, backward = torch.func.vjp(tp.conv, *inputs)
        results.append([y, *backward(gradient)])
    torch.testing.assert_close(results[0], results[1], rtol=0, atol=0)


@pytest.mark.parametrize("batch", [4096, 40000])
def test_a_long_constant_sum_in_the_bias_gradient(batch):
    x, bias = torch.full((batch, 2, 4), 0.1), torch.zeros(2, requires_grad=True)
    tp.conv(x, torch.ones(2, 2, 3), bias).backward(x)
    assert bias.grad.tolist() == pytest.approx([0.4 * batch] * 2, rel=1e-6)


def test_arrays_by_keyword_and_under_autocast():
    x = torch.tensor([1.0, 2.0]).numpy()
    with torch.autocast("cpu"):
        y = tp.convolve(x=x, h=x)
    assert (y.dtype, y.tolist()) == (x.dtype, [3, 4])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.complex64])
@pytest.mark.parametrize("n", [1, 9, 17])
def test_a_wider_spectrum_is_that_of_the_widened_signal(device, dtype, n):
    x, wide = (
        torch.randn(2**n, device=device, dtype=dtype),
        torch.promote_types(dtype, torch.float64),
    )
    assert torch.equal(transform(x, HADAMARD, 0, None, 0.5, wide), tp.hadamard(x.to(wide), 0.5))
