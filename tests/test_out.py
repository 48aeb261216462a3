"""`out=`, files and NumPy arrays."""

import sys
import tracemalloc

import numpy as np
import pytest
import torch

import triton_powerset as tp
from powerset_kernels.plan import TileLimits
from tests.accuracy import assert_within
from triton_powerset._contract import TRANSFORM_LIMITS
from triton_powerset.ops import layouts

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="asks Linux about mappings")


@pytest.fixture
def blocks(monkeypatch):
    """Makes blocks small, and lists the shapes of those that are cut."""
    shapes, cut = [], layouts._blocks

    def recorded(x, *arguments, **options):
        shapes.append(x.shape)
        return cut(x, *arguments, **options)

    monkeypatch.setattr(layouts, "BLOCK_BYTE_LIMITS", TileLimits(largest=10, preferred=9, run=6))
    monkeypatch.setattr(layouts, "_blocks", recorded)
    return shapes


@pytest.mark.parametrize("n", [0, 3, 17])
def test_in_place_and_into_another_tensor(device, n):
    x = torch.randn(2, 2**n, device=device)
    expected, out = tp.hadamard(x, 0.5), torch.empty_like(x)
    assert tp.hadamard(x, 0.5, out=out) is out
    assert tp.hadamard(x, 0.5, out=x) is x
    assert torch.equal(out, expected)
    assert torch.equal(x, expected)


@pytest.mark.parametrize(
    "view", [lambda t: t[0].T, lambda t: t[:, 0], lambda t: t[..., ::2], lambda t: t[1, 1:9].T]
)
@pytest.mark.usefixtures("blocks")
def test_a_strided_out_changes_nothing_around_it(device, view):
    memory = torch.randint(-9, 9, (2, 16, 64), device=device).float()
    expected = memory.clone()
    view(expected).copy_(tp.reference.zeta(view(memory)))
    tp.zeta(view(memory), out=view(memory))
    assert torch.equal(memory, expected)


def test_interleaved_tensors_do_not_overlap(device):
    x, out = torch.randn(16, 2, device=device).unbind(1)
    assert torch.equal(tp.zeta(x, out=out), tp.zeta(x))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int16, torch.int32])
def test_an_integer_out_keeps_its_type_and_wraps(device, dtype):
    x = torch.randint(0, 2**40, (256,), device=device).to(dtype)
    expected = tp.reference.zeta(x).long().to(dtype)
    assert torch.equal(tp.zeta(x, out=x), expected)


def test_a_conjugate_view_as_out():
    x = torch.randn(8, dtype=torch.complex64).conj()
    factors = torch.randn(3, 2, 2, dtype=torch.complex64)
    exact = tp.reference.kron_transform(x, factors)
    assert_within(TRANSFORM_LIMITS, tp.kron_transform(x, factors, out=x), exact)


@pytest.mark.parametrize(
    ("x", "out", "message"),
    [
        (lambda t: t[:8], lambda t: t[4:12], "partly overlaps"),
        (lambda t: t.view(4, 4), lambda t: t.view(4, 4).T, "partly overlaps"),
        (lambda t: t[:8], lambda t: t[::2], "partly overlaps"),
        (lambda t: t[:8], lambda t: t[15].expand(8), "may share memory"),
        (lambda t: t[:8], lambda t: t[8:12], r"out has shape \(4,\), but needs \(8,\)"),
        (lambda t: t.clone().requires_grad_(), lambda t: t, "x needs gradients"),
        (lambda t: t, lambda t: t.clone().requires_grad_(), "out needs gradients"),
    ],
)
def test_an_unsafe_out_is_refused_and_nothing_changes(x, out, message):
    memory = torch.arange(16.0)
    with pytest.raises(ValueError, match=message):
        tp.zeta(x(memory), out=out(memory))
    assert torch.equal(memory, torch.arange(16.0))


def test_out_is_refused_in_forward_mode_and_for_learned_factors():
    x = torch.ones(4)
    with pytest.raises(ValueError, match="x needs gradients"):
        torch.func.jvp(lambda x: tp.zeta(x, out=torch.empty(4)), (x,), (x,))
    with pytest.raises(ValueError, match="factors needs gradients"):
        tp.kron_transform(x, torch.ones(2, 2, requires_grad=True), out=x)


def test_vmap_does_not_hide_an_unsafe_out():
    in_place, x = torch.vmap(lambda x: tp.zeta(x, out=x)), torch.ones(2, 4)
    for call in (
        lambda: in_place(x.clone().requires_grad_() * 1),
        lambda: torch.func.grad(lambda x: in_place(x * 1).sum())(x),
        lambda: torch.func.jvp(lambda x: in_place(x * 1), (x,), (x,)),
    ):
        with pytest.raises(ValueError, match="needs gradients"):
            call()
    with pytest.raises(ValueError, match="may share memory"):
        in_place(x[0].expand(3, 4))
    with pytest.raises(ValueError, match="out must be vmapped over"):
        torch.vmap(lambda row: tp.zeta(row, out=torch.empty(4)))(x)
    assert x.eq(1).all()


def test_a_parameter_can_be_changed_without_gradients():
    weight = torch.nn.Parameter(torch.ones(4))
    with torch.no_grad():
        tp.zeta(weight, out=weight)
    assert weight.tolist() == [1, 2, 2, 4]


def test_autograd_notices_the_write():
    x = torch.ones(4)
    loss = (x * torch.ones(4, requires_grad=True)).sum()
    tp.zeta(x, out=x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@linux_only
@pytest.mark.parametrize(("shape", "dim"), [((4096,), 0), ((3, 1024), 1), ((512, 5), 0)])
def test_files_go_through_a_bounded_buffer(tmp_path, blocks, shape, dim):
    x = torch.randn(shape)
    factors = torch.randn(shape[dim].bit_length() - 1, 2, 2)
    mapped = torch.from_file(str(tmp_path / "x"), shared=True, size=x.numel()).view(shape)
    for transform in (
        lambda x, **options: tp.hadamard(x, 0.01, **options),
        lambda x, **options: tp.apply_shift(x, [1, 8], **options),
        lambda x, **options: tp.kron_transform(x, factors, **options),
    ):
        transform(mapped.copy_(x), dim=dim, out=mapped)
        stored = torch.from_numpy(np.fromfile(tmp_path / "x", np.float32)).view(shape)
        assert_within(TRANSFORM_LIMITS, stored, transform(x.double(), dim=dim))
    assert blocks


@pytest.mark.usefixtures("blocks")
def test_from_a_read_only_file_into_another(tmp_path):
    values = np.arange(4096, dtype=np.int32)
    np.save(tmp_path / "x.npy", values)
    out = np.lib.format.open_memmap(tmp_path / "y.npy", "w+", np.int64, values.shape)
    assert tp.zeta(np.load(tmp_path / "x.npy", mmap_mode="r"), out=out) is out
    assert np.array_equal(np.load(tmp_path / "y.npy"), tp.zeta(values))


@linux_only
@pytest.mark.filterwarnings("ignore:The given NumPy array is not writable")
def test_a_read_only_mapping_is_refused_as_out(tmp_path):
    np.save(tmp_path / "x.npy", np.ones(8))
    array = np.load(tmp_path / "x.npy", mmap_mode="r")
    for x in array, torch.from_numpy(array):
        with pytest.raises(ValueError, match="out is read-only"):
            tp.zeta(x, out=x)


def _read_only(array):
    array.flags.writeable = False
    return array


def _in_a_record(array):
    records = np.zeros(array.shape, [("flag", "i1"), ("value", array.dtype)])
    records["value"] = array
    return records["value"]


ARRAY_FORMS = [np.asarray, np.asfortranarray, np.flip, lambda a: a.astype(">f8"), _in_a_record]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", [*ARRAY_FORMS, _read_only])
def test_arrays_go_in_and_come_out(form):
    x = form(np.arange(24.0).reshape(3, 8))
    result = tp.zeta(x)
    assert type(result) is np.ndarray
    assert result.tolist() == tp.reference.zeta(torch.tensor(x.tolist())).tolist()


@pytest.mark.parametrize("form", ARRAY_FORMS)
def test_arrays_in_place(form):
    x = form(np.arange(24.0).reshape(3, 8))
    expected = tp.zeta(x)
    assert tp.zeta(x, out=x) is x
    assert np.array_equal(x, expected)


@pytest.mark.parametrize("x", [np.ones((1, 4))[::-1], np.ones((1, 4), np.ulonglong)])
def test_unusual_arrays(x):
    assert tp.zeta(x).tolist() == [[1, 2, 2, 4]]


def test_arrays_are_not_copied():
    x = _read_only(np.ones(2**20))
    out = np.empty_like(x)
    tp.zeta(x, out=out)
    tracemalloc.start()
    with torch.profiler.profile(profile_memory=True) as profile:
        tp.zeta(x, out=out)
    numpy_peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert numpy_peak < x.nbytes
    assert not any(event.cpu_memory_usage for event in profile.events())


def test_scaled_integer_arrays_give_float64():
    assert tp.hadamard(np.array([2**40 + 1, 0]), 0.5).tolist() == [2**39 + 0.5] * 2
