import pytest
import torch
from torch.func import grad

import triton_powerset as tp
from tests.accuracy import FLOATS, assert_matches, assert_within
from triton_powerset._contract import TRANSFORM_LIMITS


def check(x, factors, dim=-1):
    def naive(x, factors):
        return tp.reference.kron_transform(x.movedim(dim, -1), factors).movedim(-1, dim)

    assert_matches(
        TRANSFORM_LIMITS, lambda x, f: tp.kron_transform(x, f, dim=dim), naive, x, factors
    )


@pytest.mark.parametrize("dtype", [*FLOATS, torch.complex64, torch.complex128])
@pytest.mark.parametrize("n", [1, 6])
def test_values_and_gradients(device, dtype, n):
    options = {"dtype": dtype, "device": device}
    check(torch.randn(3, 2**n, **options), torch.randn(n, 2, 2, **options))


def test_one_factor_for_all_elements(device):
    check(torch.randn(3, 512, device=device), torch.randn(2, 2, device=device))


def test_real_factors_on_a_complex_signal_along_another_dim(device):
    x = torch.randn(2, 16, 3, dtype=torch.complex64, device=device)
    check(x, torch.randn(4, 2, 2, device=device), dim=1)


def test_singular_factors(device):
    factors = torch.randn(6, 2, 2, device=device)
    factors[1], factors[4, 0] = 1, 0
    check(torch.randn(3, 64, device=device), factors)
    factors[2] = 0
    check(torch.randn(3, 64, device=device), factors)


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64])
def test_each_pass_takes_its_own_factors(device, dtype):
    x, factors = (torch.randn(s, dtype=dtype, device=device) for s in [(2**17,), (17, 2, 2)])

    def naive(x, factors):
        low = tp.reference.kron_transform(x.view(256, 512), factors[:9])
        return tp.reference.kron_transform(low.T, factors[9:]).T.flatten()

    y = tp.kron_transform(x, factors)
    assert_within(TRANSFORM_LIMITS, y, naive(x, factors))
    assert torch.equal(
        tp.kron_transform(x, factors.permute(2, 1, 0).contiguous().permute(2, 1, 0)), y
    )


def test_a_long_positive_sum_in_the_factor_gradient():
    n = 22
    factors = torch.full((n, 2, 2), 0.5, requires_grad=True)
    x = torch.rand(2**n)
    tp.kron_transform(x, factors).sum().backward()
    # Every column of the other factors sums to 1, which leaves sums over half of the sets.
    halves = torch.stack([x.double().view(-1, 2, 2**e).sum((0, 2)) for e in range(n)])
    assert_within(TRANSFORM_LIMITS, factors.grad, halves[:, None].expand(n, 2, 2))


def test_no_elements(device):
    x = torch.randn(3, 1, device=device, requires_grad=True)
    factors = torch.randn(2, 2, device=device, requires_grad=True)
    y = tp.kron_transform(x, factors)
    y.sum().backward()
    assert torch.equal(y, x)
    assert not factors.grad.any()


@pytest.mark.parametrize(
    ("x_dtype", "factors", "dtype"),
    [
        (torch.float32, [[0.1, 1], [2, 3]], torch.float32),
        (torch.float64, [[0.1, 1], [2, 3]], torch.float64),
        (torch.float16, [[0.1, 1], [2, 3]], torch.float16),
        (torch.float32, [[1j, 1], [2, 3]], torch.complex64),
        (torch.int32, [[0.1, 1], [2, 3]], torch.float32),
        (torch.bool, [[5, 1], [2, 3]], torch.int64),
        (torch.float32, torch.tensor([[5, 1], [2, 3]]), torch.float32),
        (torch.float32, torch.tensor([[0.1, 1], [2, 3]], dtype=torch.float64), torch.float64),
        (torch.int64, torch.tensor([[1j, 1], [2, 3]]), torch.complex64),
    ],
)
def test_result_dtypes(x_dtype, factors, dtype):
    x = torch.tensor([1, 0, 3, 2]).to(x_dtype)
    result = tp.kron_transform(x, factors)
    exact = tp.reference.kron_transform(x, torch.as_tensor(factors, dtype=torch.complex128))
    assert result.dtype == dtype
    if dtype == torch.int64:
        assert torch.equal(result, exact.real.long())
    else:
        assert_within(TRANSFORM_LIMITS, result, exact)


def test_the_factor_gradient_when_mixed_signs_cancel_a_positive_signal():
    for _ in range(40):
        x, gradient, factors = torch.rand(1024, 16), torch.rand(1024, 16), torch.randn(4, 2, 2)
        pair = tp.kron_transform, tp.reference.kron_transform
        assert_matches(TRANSFORM_LIMITS, *pair, x, factors, gradient=gradient)


@pytest.mark.parametrize("n", [1, 2, 3, 4])
def test_the_factor_gradient_multiplies_in_float64(device, n):
    # (1 + e)² - (1 + 2e) is e², which a float32 product rounds away.
    e, factors = 2.0**-15, torch.eye(2, device=device).repeat(n, 1, 1).requires_grad_()
    x, gradient = torch.zeros(2, 2, 2**n, device=device)
    x[:, 0], gradient[:, 0] = torch.tensor([[1 + e, 1 + 2 * e], [1 + e, -1]], device=device)
    tp.kron_transform(x, factors).backward(gradient)
    assert factors.grad[:, 0, 0].tolist() == [e**2] * n


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64])
def test_second_derivatives_in_single_precision(device, dtype):
    inputs = [torch.randn(s, dtype=dtype, device=device) for s in [(3, 32), (5, 2, 2)]]

    def curvature(module):
        loss = grad(lambda *pair: module.kron_transform(*pair).abs().square().sum().log(), 1)
        return grad(lambda *pair: loss(*pair).real.sin().sum(), (0, 1))(*inputs)

    torch.testing.assert_close(curvature(tp), curvature(tp.reference), rtol=1e-3, atol=1e-4)
