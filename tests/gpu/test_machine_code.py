"""What the kernels compile to on sm_90. With `-s`, these tests print the figures in docs/gpu.md."""

import pytest
import torch

from powerset_kernels import gpu
from powerset_kernels.factors import Fold
from powerset_kernels.gpu import convolution, transforms
from tests.gpu import calls
from tests.gpu.stand_in import MachineCode
from triton_powerset._shifts import HADAMARD

# Instructions, and bytes of shared memory, for each value in the time that an H100 copies it:
# half of the budget in float32, and all of it in 16-bit types.
BUDGET = 79 / 2
LOADS = "LDG", "LDGSTS"
UNCHUNKED = [index for index, config in enumerate(transforms.CONFIGS) if not config.chunked]


def machine_code(launches, call, **options):
    """Of a call's main kernel. A convolution has a short one that rearranges its taps."""
    codes = [MachineCode(record) for record in launches("sm_90", *call, **options)]
    assert not any(code.spilled_bytes for code in codes)
    return codes[0 if call[0] is gpu.conv_weight_gradient else -1]


@pytest.mark.parametrize("config", UNCHUNKED)
@pytest.mark.parametrize(
    ("n", "dtype", "factor"),
    [
        *((n, torch.float32, HADAMARD) for n in (3, 10, 20, 22, 34)),
        *((n, torch.bfloat16, HADAMARD) for n in (20, 24)),
        (20, torch.float32, ((1, 0), (1, 1))),
        (20, torch.float32, Fold("amax", 1)),
    ],
    ids=str,
)
def test_transform(launches, n, dtype, factor, config):
    call = calls.transform(n, dtype, factor=factor)
    for record in launches("sm_90", *call, config=config):
        code = MachineCode(record)
        values = call[1].numel() / (record.grid[0] * record.threads)
        instructions, shared = code.instructions.total() / values, code.shared_bytes_moved / values
        print(f"\n{n=} {dtype} {record.threads=} {instructions=:.1f} {shared=} {code.registers=}")
        assert code.spilled_bytes == 0
        assert set(code.accesses(*LOADS, "STG")) == {128}
        assert instructions < BUDGET
        assert shared < BUDGET


@pytest.mark.parametrize(
    ("call", "options"),
    [
        (calls.transform(12, factor=calls.meta(12, 2, 2)), {}),
        (calls.transform(11, inner=2, factor=calls.meta(11, 2, 2, dtype=torch.complex64)), {}),
        (calls.transform(12), {"elements": 5, "scale": 0.5}),
        (calls.transform(6, inner=100), {}),
        (calls.transform(2, batch=65537), {}),
        (calls.transform(14, torch.float64), {}),
    ],
    ids=["table", "complex table", "some elements", "inner axis", "ragged batch", "float64"],
)
def test_other_transforms(launches, call, options):
    code = machine_code(launches, call, **options)
    assert set(code.accesses("STG")) == {128}
    assert code.accesses(*LOADS)[128] == code.accesses("STG")[128]


@pytest.mark.parametrize("shift", ["difference", "natural_advance"])
@pytest.mark.parametrize(
    ("channels", "dtype", "precision", "route"),
    [
        ((32, 32), torch.float32, "highest", "dot"),
        ((32, 32), torch.float32, "high", "tensor"),
        ((32, 32), torch.bfloat16, "highest", "tensor"),
        ((128, 128), torch.float16, "highest", "tensor"),
        ((1, 32), torch.float32, "high", "outer"),
    ],
    ids=str,
)
def test_convolution(launches, channels, dtype, precision, route, shift):
    for call, configs in (
        (calls.conv, convolution.FORWARD_CONFIGS[route]),
        (calls.weight_gradient, convolution.GRADIENT_CONFIGS[route]),
    ):
        for index, config in enumerate(configs):
            code = machine_code(
                launches, call(16, channels, dtype, shift), config=index, precision=precision
            )
            print(f"\n{call.__name__} {channels} {dtype} {route} {config} {code.registers=}")
            assert code.uses_tensor_cores == (route == "tensor")
            assert code.accesses(*LOADS)[128] > 0  # weights and biases may come one at a time
            if call is calls.conv:
                assert set(code.accesses("STG")) == {128}
            else:
                assert set(code.accesses(*LOADS)) == {128}


@pytest.mark.parametrize("terms", [32, 1000])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_position_matmul(launches, terms, dtype):
    code = machine_code(launches, calls.position_matmul(16, terms, dtype))
    assert set(code.accesses(*LOADS, "STG")) == {128}
    assert code.shared_bytes_moved == 0


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_pooling_by_high_elements(launches, dtype):
    for call in *calls.poolings(16, (3, 9), dtype), *calls.strided_poolings(16, dtype)[:2]:
        assert set(machine_code(launches, call).accesses(*LOADS, "STG")) == {128}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_pooling_within_a_vector(launches, dtype):
    """A vector pools to half a vector. `merge_pool` may load only the values that it keeps."""
    merge_pool, *others = (machine_code(launches, c) for c in calls.poolings(16, (0, 1), dtype))
    assert set(merge_pool.accesses("STG")) == {64}
    assert all(set(code.accesses(*LOADS, "STG")) == {64, 128} for code in others)
    assert all(code.shared_bytes_moved == 0 for code in (merge_pool, *others))


@pytest.mark.parametrize(
    ("call", "wide"),
    [
        (calls.reduce_by_size(20, 10, "mean"), "LDG"),
        (calls.reduce_by_size(20, 10, "amax"), "LDG"),
        (calls.spread_by_size(18), "STG"),
        (calls.sums(20)[0], "LDG"),
        (calls.sums(20)[1], "STG"),
        (calls.sums(20, weighted=False)[1], "STG"),
        (calls.permute(range(20)[::-1]), "LDG"),
        (calls.permute(range(20)[::-1]), "STG"),
    ],
)
def test_readouts_and_permutations(launches, call, wide):
    (record,) = launches("sm_90", *call)
    code = machine_code(launches, call)
    instructions = code.instructions.total() * record.grid[0] * record.threads / 2**20
    print(f"\n{call[0].__name__} {instructions=:.1f} {code.registers=}")
    # Tables of weights come one value at a time. The signal has 2^20 values of 32 bits.
    assert code.accesses(wide)[128] * 128 * record.grid[0] * record.threads == 2**20 * 32
    assert instructions < BUDGET


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_narrow_response_times_a_wide_spectrum(launches, dtype):
    code = machine_code(launches, calls.position_matmul(16, 32, dtype, wide=torch.float64))
    assert set(code.accesses(*LOADS, "STG")) == {128}


@pytest.mark.parametrize("channels", [4, 16])
def test_float64_products_of_float32_signals(launches, channels):
    code = machine_code(launches, calls.precise_gradient(16, channels))
    assert set(code.accesses(*LOADS)) == {128}
    assert code.uses_tensor_cores == (channels == 16)


@pytest.mark.parametrize("n", [7, 20])
def test_histogram(launches, n):
    for call in calls.histogram(n):
        code = machine_code(launches, call)
        print(f"\n{call[0].__name__} {n=} {code.instructions.total()=} {code.registers=}")
        assert code.accesses(*LOADS)[128] == 8


@pytest.mark.parametrize(
    ("n", "wide", "shift"),
    [
        (4, torch.float32, "difference"),
        (10, torch.float64, "difference"),
        (13, torch.float64, "union"),
        (13, torch.float32, "symmetric_difference"),
    ],
    ids=str,
)
def test_filter_spectrum(launches, n, wide, shift):
    call = calls.filter_spectrum(n, wide=wide, shift=shift)
    (record,) = launches("sm_90", *call)
    code = machine_code(launches, call)
    values = call[1].numel() / (record.grid[0] * record.threads)
    instructions, shared = code.instructions.total() / values, code.shared_bytes_moved / values
    print(f"\nfilter_spectrum {n=} {wide} {instructions=:.1f} {shared=} {code.registers=}")
    assert set(code.accesses(*LOADS, "STG")) == {128}


def test_logsumexp(launches):
    call = calls.transform(12, factor=Fold("logsumexp", 1))
    (record,) = launches("sm_90", *call)
    code = machine_code(launches, call)
    instructions = code.instructions.total() * record.grid[0] * record.threads / call[1].numel()
    print(f"\nlogsumexp {instructions=:.1f} {code.registers=}")
    assert set(code.accesses(*LOADS, "STG")) == {128}
