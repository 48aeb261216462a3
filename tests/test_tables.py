import io
import math

import numpy as np
import pytest
import torch

import triton_powerset as tp
from tests.accuracy import FLOATS, assert_matches
from triton_powerset._contract import TRANSFORM_LIMITS

FLAGS = [[0, 1], [1, 0], [0, 1], [0, 0], [0, 1]]


@pytest.mark.parametrize(
    "form", [torch.Tensor.bool, torch.Tensor.float, torch.Tensor.tolist, torch.Tensor.numpy]
)
def test_rows_in_any_order(form):
    order, signal = torch.randperm(32), torch.randn(2, 32, dtype=torch.float64)
    flags = form(tp.membership(order, 5).byte())
    assert torch.equal(tp.from_table(flags, signal[:, order].T), signal)
    assert torch.equal(tp.from_table(flags, signal[0, order].tolist()), signal[0])


@pytest.mark.parametrize(
    ("dtype", "wrong"),
    [(np.uint8, 2), (np.uint64, 2**64 - 1), (np.int64, -(2**63)), (np.float16, 0.5)]
    + [(np.float64, value) for value in (1e-300, 1 + 1e-15, 2, math.inf, math.nan)],
)
def test_a_wrong_flag_in_the_last_row_of_a_long_table(dtype, wrong):
    sets = torch.arange(2**15)
    flags = tp.membership(sets, 15).numpy().astype(dtype)
    assert torch.equal(tp.from_table(flags, sets), sets)
    flags[-1, 3] = wrong
    with pytest.raises(ValueError, match=r"1 entries do not, such as .* in row 32767, column 3"):
        tp.from_table(flags, sets)


@pytest.mark.parametrize("options", [{}, {"dtype_backend": "numpy_nullable"}])
def test_data_frames_with_mixed_columns_and_empty_cells(options):
    pandas = pytest.importorskip("pandas")
    text = "a,b,y\n1,True,4\n0,False,1\n0,True,\n1,False,2\n"
    frame = pandas.read_csv(io.StringIO(text), **options)
    assert tp.from_table(frame[["a", "b"]], frame.y, fill=-1).tolist() == [1, 2, -1, 4]
    with pytest.raises(ValueError, match="different indexes"):
        tp.from_table(frame[["a", "b"]], frame.y.sort_values())
    with pytest.raises(TypeError, match="membership must be a table of numbers"):
        tp.from_table(frame.assign(name="wild type"), frame.y)


@pytest.mark.parametrize("dtype", [torch.int8, torch.float32])
@pytest.mark.parametrize(
    ("repeats", "combined"),
    [("mean", 90), ("sum", 270), ("max", 120), ("min", 50), ("first", 100), ("last", 50)],
)
def test_repeats(dtype, repeats, combined):
    values = torch.tensor([100, 2, 120, 1, 50], dtype=dtype)
    assert tp.from_table(FLAGS, values, fill=7, repeats=repeats).tolist() == [1, 2, combined, 7]


def test_a_fill_is_kept_whole_and_a_nan_leaves_its_repeats_alone():
    assert tp.from_table([[1]], [3], fill=0.5).tolist() == [0.5, 3]
    for values in torch.tensor([3]), torch.tensor([3.0]).half():
        assert tp.from_table([[1]], values, fill=-1e30).tolist() == [-1e30, 3]
        assert tp.from_table([[1]], values, fill=values.min()).tolist() == [3, 3]
    signal = tp.from_table(FLAGS, [1, math.nan, math.nan, 5, 3], fill=math.nan, repeats="mean")
    np.testing.assert_array_equal(signal, [5, math.nan, 2, math.nan])
    assert tp.from_table(np.empty((0, 1)), [], fill=4).tolist() == [4, 4]


def test_infinities_of_both_signs_and_large_integers_are_values_like_any_other():
    for values in [math.inf, -math.inf], [2**62 + 1, -3]:
        assert tp.from_table([[1], [0]], values).tolist() == values[::-1]


def test_any_byte_of_a_bool_is_true():
    assert tp.from_table(np.uint8([[255], [0]]).view(bool), [1, 2]).tolist() == [2, 1]


def test_values_get_gradients():
    values = torch.randn(5, 2, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(
        lambda v: tp.from_table(FLAGS, v, fill=0, repeats="mean"), values
    )
    assert torch.autograd.gradcheck(lambda v: tp.from_table([[1], [0]], v[:2]), values)


@pytest.mark.parametrize(
    ("flags", "values", "message"),
    [
        (FLAGS, [1] * 5, r"1 subsets have several rows, such as the subset \(1,\): pass repeats="),
        (FLAGS, [1] * 5, r"1 of 4 subsets have no row, such as the subset \(0, 1\): pass fill="),
        ([[0], [1]], [1, math.nan], r"1 values are NaN, such as the subset \(0,\)"),
        ([[1] * 50], [1], f"{2**50 - 1} of {2**50} subsets have no row"),
        ([[1], [1]], [1, 2], "1 subsets have several rows"),
        ([[1], [1]], [1.0, 2.0], "1 of 2 subsets have no row"),
        ([[1], [1]], [[], []], "1 of 2 subsets have no row"),
        ([[0], [-1]], [1, 2], "1 entries do not, such as -1 in row 1, column 0"),
        ([[0], [1]], [1, 2, 3], r"need \(rows, n\) and \(rows, \.\.\.\)"),
        ([[0] * 70], [1], "n is 70"),
    ],
)
def test_a_faulty_table_is_refused_with_a_count_and_an_example(flags, values, message):
    with pytest.raises(ValueError, match=message):
        tp.from_table(flags, values)


def test_tabulate_calls_a_model_on_batches_of_its_own_dtype():
    model = torch.nn.Linear(5, 3, dtype=torch.float64)
    signal = tp.tabulate(model, 5, batch_size=7)
    torch.testing.assert_close(signal, tp.subset_sums(model.weight) + model.bias[:, None])
    signal.sum().backward()
    assert model.weight.grad.unique().tolist() == [16]


def test_tabulate_keeps_values_from_a_buffer_that_is_used_again():
    buffer = np.empty(2)
    signal = tp.tabulate(lambda flags: np.dot(flags.numpy(), [1.0, 2, 4], out=buffer), 3, 2)
    assert signal.tolist() == list(range(8))


@pytest.mark.parametrize(
    ("function", "n", "message"),
    [(torch.sum, 3, "a row for each subset"), (lambda flags: flags.sum(-1), 50, "GiB of memory")],
)
def test_tabulate_refuses_at_the_first_batch(function, n, message):
    with pytest.raises(ValueError, match=message):
        tp.tabulate(function, n)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("n", [1, 2, 11])
def test_subset_sums(device, dtype, n):
    values = torch.rand(2, 3, n).to(dtype)
    assert_matches(TRANSFORM_LIMITS, tp.subset_sums, tp.reference.subset_sums, values.to(device))


def test_subset_sums_of_many_elements_and_a_gradient_with_a_nan(device):
    indices = tp.subset_sums(1 << torch.arange(13, device=device).expand(2, -1))
    assert indices.tolist() == [list(range(2**13))] * 2
    values = torch.ones(4, device=device, requires_grad=True)
    tp.subset_sums(values).backward(torch.where(indices[0, :16] == 5, torch.nan, 1))
    assert values.grad.nan_to_num(-1).tolist() == [-1, 8, -1, 8]


def test_subset_sums_of_special_values():
    assert tp.subset_sums(torch.tensor([math.inf, 1])).tolist() == [0, math.inf, 1, math.inf]
    assert tp.subset_sums(torch.tensor([200, 100], dtype=torch.uint8))[-1] == 300
    assert tp.subset_sums(torch.ones(2, 0)).tolist() == [[0], [0]]
    with pytest.raises(ValueError, match="GiB of memory"):
        tp.subset_sums(torch.ones(50))


def test_indices_tuples_and_flags_agree():
    for index, flags in enumerate(tp.membership(torch.arange(16), 4)):
        assert tp.subset_elements(index) == tuple(flags.nonzero()[:, 0].tolist())
        assert tp.subset_index(flags.nonzero()[:, 0]) == index
    with pytest.raises(ValueError, match="at least 0"):
        tp.subset_index([-1])
