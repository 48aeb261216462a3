"""The kernels' values, on a GPU if there is one and otherwise in Triton's interpreter."""

import pytest
import torch

from powerset_kernels import gpu
from powerset_kernels.gpu import (
    conv_taps,
    convolution,
    diagonal,
    launch,
    pooling,
    transforms,
    tuning,
)
from powerset_kernels.numerics import compute_dtype
from powerset_kernels.plan import TileLimits
from triton_powerset import reference
from triton_powerset._contract import CONVOLUTION_LIMITS, TRANSFORM_LIMITS, relative_error
from triton_powerset._options import default_device
from triton_powerset._shifts import HADAMARD, SHIFTS

DEVICE = default_device()
ZETA = (1, 0), (1, 1)
each_float = pytest.mark.parametrize("dtype", TRANSFORM_LIMITS, ids=str)
each_shift = pytest.mark.parametrize("shift", SHIFTS)


@pytest.fixture(autouse=True)
def small_tiles(monkeypatch):
    """In float32, one pass reaches n = 7 and two reach n = 10."""
    monkeypatch.setattr(transforms, "TILE_BYTE_LIMITS", TileLimits(largest=9, preferred=9, run=6))
    monkeypatch.setattr(convolution, "SUMS_PER_PART", 2)
    monkeypatch.setattr(diagonal, "TERMS_PER_SUM", 8)
    monkeypatch.setattr(pooling, "TILE_ROWS", 32)
    forget_launches()
    yield
    forget_launches()


def forget_launches():
    transforms._launches.cache_clear()
    convolution._forward_launch.cache_clear()
    convolution._gradient_launch.cache_clear()
    diagonal._launch.cache_clear()
    pooling._launch.cache_clear()


def normal(*shape, dtype=torch.float32):
    return torch.randn(shape, dtype=torch.promote_types(dtype, torch.float64)).to(DEVICE, dtype)


def written(call, like, shape=None):
    """What `call` writes over NaNs, after checking that it writes nothing on either side."""
    shape = torch.Size(like.shape if shape is None else shape)
    buffer = like.new_full((shape.numel() + 128,), float("nan"))
    out = buffer[64:-64].view(shape)
    call(out)
    assert buffer[:64].isnan().all()
    assert buffer[-64:].isnan().all()
    return out


def error(actual, exact):
    assert actual.shape == exact.shape
    return relative_error(actual, exact)


def assert_same(actual, exact):
    torch.testing.assert_close(actual.double(), exact.double(), rtol=0, atol=0, equal_nan=True)


def with_each_config(monkeypatch, configs, call):
    results = []
    for config in configs:
        monkeypatch.setattr(tuning, "choose", lambda *_, config=config: config)
        results.append(call())
    assert all(torch.equal(result, results[0]) for result in results)
    return results[0]


def pretend_the_cache_holds(monkeypatch, size):
    smaller = gpu.device.of(normal(1))._replace(cache_bytes=size)
    monkeypatch.setattr(gpu.device, "of", lambda tensor: smaller)


def transform(x, factor, **options):
    n, inner = x.shape[1].bit_length() - 1, x.shape[2]
    return written(lambda out: gpu.transform(x, out, n, inner, factor, **options), x)


def kron(x, factors):
    return reference.kron_transform(x.mT, torch.as_tensor(factors, device=DEVICE)).mT


def conv(x, weight, bias, shift, relu=False):
    shape = len(x), len(weight), x.shape[-1]
    return written(lambda out: gpu.conv(x, weight, bias, out, SHIFTS[shift], relu), x, shape)


def weight_gradient(gradient, x, shift):
    out = x.new_full((gradient.shape[1], x.shape[1], x.shape[2].bit_length()), torch.nan)
    gpu.conv_weight_gradient(gradient, x, out, SHIFTS[shift])
    return out


def exact_weight_gradient(gradient, x, shift):
    weight = x.new_zeros(gradient.shape[1], x.shape[1], x.shape[2].bit_length()).double()
    y = reference.conv(x, weight.requires_grad_(), shift=shift)
    return torch.autograd.grad(y, weight, gradient.double())[0]


@pytest.mark.parametrize(
    ("batch", "n", "inner"),
    [(5, 0, 1), (33, 1, 1), (3, 5, 1), (2, 7, 1), (1, 9, 1), (2, 4, 3), (3, 1, 200), (1, 7, 17)],
)
@each_float
def test_transform(batch, n, inner, dtype):
    x = normal(batch, 2**n, inner, dtype=dtype)
    assert (
        error(transform(x, HADAMARD, scale=0.3), 0.3 * kron(x, HADAMARD)) < TRANSFORM_LIMITS[dtype]
    )


@each_shift
def test_transform_by_each_factor(shift):
    x = normal(1, 256, 1)
    for factor in SHIFTS[shift][:4]:
        assert error(transform(x, factor), kron(x, factor)) < 1e-6


def test_transform_in_place_with_each_config(monkeypatch):
    pretend_the_cache_holds(monkeypatch, 6 << 10)
    x = normal(1, 2**11, 1)

    def in_place():
        y = x.clone()
        gpu.transform(y, y, 11, 1, HADAMARD, scale=0.3)
        return y

    result = with_each_config(monkeypatch, transforms.CONFIGS, in_place)
    assert error(result, 0.3 * kron(x, HADAMARD)) < 1e-6


def test_trials_leave_the_results_alone(monkeypatch):
    def try_all(kernel, key, candidates, data, make_trial):
        for candidate in candidates:
            make_trial(candidate)()
        return candidates[0]

    monkeypatch.setattr(tuning, "choose", try_all)
    pretend_the_cache_holds(monkeypatch, 1 << 10)
    x = normal(1, 256, 5)
    y = x.clone()
    gpu.transform(y, y, 8, 5, ZETA)
    assert error(y, kron(x, ZETA)) < 1e-6
    monkeypatch.setattr(convolution, "_TRIAL_VALUES", 256)
    check_layer(2, (8, 8), 6, "union", torch.float32)


@pytest.mark.parametrize("elements", [0, 1, 0b100000000, 0b100100110])
def test_transform_of_some_elements(elements):
    x = normal(1, 512, 1)
    factors = [ZETA if elements >> bit & 1 else ((1, 0), (0, 1)) for bit in range(9)]
    assert error(transform(x, ZETA, elements=elements), kron(x, factors)) < 1e-6


@each_float
def test_transform_by_a_table(dtype):
    x, table = normal(1, 256, 1, dtype=dtype), normal(8, 2, 2, dtype=compute_dtype(dtype))
    assert error(transform(x, table), kron(x, table)) < TRANSFORM_LIMITS[dtype]


@pytest.mark.parametrize(("n", "inner"), [(0, 1), (2, 1), (8, 1), (4, 3)])
@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128], ids=str)
def test_transform_by_a_complex_table(n, inner, dtype):
    x, table = normal(1, 2**n, inner, dtype=dtype), normal(n, 2, 2, dtype=dtype)
    y = transform(torch.view_as_real(x).flatten(2), table).view(dtype)
    assert error(y, kron(x, table)) < TRANSFORM_LIMITS[dtype.to_real()]


@pytest.mark.parametrize(
    "dtype", [torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64], ids=str
)
def test_integer_transforms_wrap(dtype):
    x = torch.randint(min(torch.iinfo(dtype).max, 2**40), (1, 256, 1), dtype=dtype, device=DEVICE)
    out = torch.ones_like(x)
    gpu.transform(x, out, 8, 1, HADAMARD)
    assert torch.equal(out, kron(x, HADAMARD).long().to(dtype))


def test_transform_keeps_a_nan_from_sets_that_do_not_depend_on_it():
    x = normal(1, 512, 1)
    x[0, -1] = float("nan")
    assert transform(x, ZETA).isnan().flatten().nonzero().tolist() == [[511]]


def test_transform_spreads_a_scale_over_its_passes():
    x = torch.full((1, 512, 1), 2.0**12, dtype=torch.float16, device=DEVICE)
    assert transform(x, HADAMARD, scale=2**-7).flatten().tolist() == [2**14] + [0] * 511


def test_unaligned_input_after_aligned_input():
    values = normal(257)
    for x in values[:-1].view(1, 256, 1), values[1:].view(1, 256, 1):
        assert error(transform(x, ZETA), kron(x, ZETA)) < 1e-6


def test_a_large_grid_is_launched_in_pieces(monkeypatch):
    monkeypatch.setattr(launch, "MOST_PROGRAMS", 3)
    x = normal(1, 512, 1)
    for _ in range(2):
        assert error(transform(x, ZETA), kron(x, ZETA)) < 1e-6


def check_layer(batch, channels, n, shift, dtype):
    x, gradient = (normal(batch, count, 2**n, dtype=dtype) for count in channels)
    weight = normal(*channels, n + 1, dtype=dtype).transpose(0, 1)
    bias = normal(channels[1], dtype=dtype)
    exact = reference.conv(x, weight, bias, shift=shift)
    assert error(conv(x, weight, bias, shift), exact) < CONVOLUTION_LIMITS[dtype]
    actual = weight_gradient(gradient, x, shift)
    assert error(actual, exact_weight_gradient(gradient, x, shift)) < CONVOLUTION_LIMITS[dtype]


@pytest.mark.parametrize(("channels", "n"), [((8, 9), 9), ((1, 3), 10)])
@each_shift
def test_conv_for_each_shift(channels, n, shift):
    check_layer(1, channels, n, shift, torch.float32)


@pytest.mark.parametrize("channels", [(24, 40), (3, 2)])
@each_float
def test_conv_in_each_dtype(channels, dtype):
    check_layer(3, channels, 4, "natural_delay", dtype)


@pytest.mark.parametrize(
    ("batch", "channels", "n"),
    [(301, (8, 8), 0), (601, (2, 1), 0), (131, (9, 8), 1), (67, (1, 11), 3), (1, (40, 128), 2)],
)
def test_conv_of_short_signals(batch, channels, n):
    check_layer(batch, channels, n, "difference", torch.float32)


@pytest.mark.parametrize(
    ("route", "channels", "dtype"),
    [("outer", 2, torch.float32), ("dot", 16, torch.float32), ("tensor", 16, torch.bfloat16)],
)
def test_conv_with_each_config(monkeypatch, route, channels, dtype):
    x, weight = normal(3, channels, 32, dtype=dtype), normal(channels, channels, 6, dtype=dtype)
    y = with_each_config(
        monkeypatch, convolution.FORWARD_CONFIGS[route], lambda: conv(x, weight, None, "union")
    )
    assert error(y, reference.conv(x, weight, shift="union")) < CONVOLUTION_LIMITS[dtype]
    actual = with_each_config(
        monkeypatch,
        convolution.GRADIENT_CONFIGS[route],
        lambda: weight_gradient(y, x, "union"),
    )
    assert error(actual, exact_weight_gradient(y, x, "union")) < CONVOLUTION_LIMITS[dtype]


def test_relu_keeps_a_nan_within_its_sample():
    x, weight = normal(2, 8, 16), normal(8, 8, 5)
    x[1, 0, 0] = float("nan")
    y = conv(x, weight, None, "difference", relu=True)
    assert error(y[0], reference.conv(x[0], weight, relu=True)) < 1e-5
    assert y[1, :, 0].isnan().all()


@pytest.mark.parametrize("parts", [1, 2, 257])
def test_the_parts_of_a_weight_gradient_add_up(parts):
    sums = torch.randint(99, (parts, 3, 5, 7), device=DEVICE).double()
    actual = written(lambda out: conv_taps.add_parts(sums, out), sums.float(), (5, 7, 3))
    assert_same(actual, sums.sum(0).permute(1, 2, 0))


def test_weight_gradient_within_a_small_workspace(monkeypatch):
    monkeypatch.setattr(convolution, "WORKSPACE_BYTES", 1)
    x = torch.full((300, 8, 8), 0.3, device=DEVICE)
    actual = weight_gradient(x, x, "union")
    assert error(actual, exact_weight_gradient(x, x, "union")) < 1e-5


@pytest.mark.parametrize("shape", [(1, 1, 1, 1), (9, 3, 5, 8), (2, 19, 3, 512)])
@each_float
def test_position_matmul(shape, dtype):
    rows, terms, columns, positions = shape
    a = normal(terms, rows, positions, dtype=dtype).transpose(0, 1)
    b = normal(terms, columns, positions, dtype=dtype)
    for right in b, b[:1].expand_as(b):
        exact = reference.diagonal_filter(a, right.transpose(0, 1))
        actual = written(lambda out, b=right: gpu.position_matmul(a, b, out), a, exact.shape)
        assert error(actual, exact) < CONVOLUTION_LIMITS[dtype]


@pytest.mark.parametrize(
    ("n", "elements"),
    [(1, (0,)), (2, (0, 1)), (7, (0, 1, 2)), (7, (1, 2, 5)), (7, (0, 6)), (7, (3, 4, 6))],
)
@each_float
def test_merge_pool_and_its_transpose(n, elements, dtype):
    x = normal(3, 2**n, dtype=dtype)
    x[0, 0] = x[0, 1] = float("nan")
    exact = reference.merge_pool(x.requires_grad_(), elements)
    pooled = written(lambda out: gpu.merge_pool(x.detach(), out, elements), x, exact.shape)
    assert_same(pooled, exact)
    spread = written(lambda out: gpu.merge_unpool(pooled, out, elements), x)
    assert_same(spread, torch.autograd.grad(exact, x, exact)[0])


@pytest.mark.parametrize(("n", "element"), [(1, 0), (7, 0), (7, 1), (7, 2), (7, 6)])
@each_float
def test_max_pool_and_its_gradient(n, element, dtype):
    choices = torch.tensor([-1, 0, 1, 2, float("inf"), float("nan")], dtype=dtype, device=DEVICE)
    x = choices[torch.randint(6, (3, 2**n))]
    exact = reference.max_pool(x.requires_grad_(), element)
    assert_same(written(lambda out: gpu.max_pool(x.detach(), out, element), x, exact.shape), exact)
    gradient = normal(*exact.shape, dtype=dtype)
    spread = written(lambda out: gpu.max_unpool(gradient, x.detach(), out, element), x)
    assert_same(spread, torch.autograd.grad(exact, x, gradient.double())[0])
