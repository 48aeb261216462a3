"""The accuracy contract, as assertions."""

import torch

from triton_powerset._contract import relative_error

SHIFTS = ["difference", "union", "symmetric_difference", "natural_delay", "natural_advance"]
FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]


def assert_within(limits, actual, exact):
    assert actual.shape == exact.shape
    assert relative_error(actual, exact) <= limits[actual.dtype.to_real()]


def assert_matches(limits, fast, naive, *inputs, gradient=None):
    """Compares the values, and the gradients of every input, with those in double precision."""
    inputs = [tensor.detach().requires_grad_() for tensor in inputs]
    wide = [_wide(tensor).requires_grad_() for tensor in inputs]
    actual, exact = fast(*inputs), naive(*wide)
    assert actual.dtype == inputs[0].dtype
    assert_within(limits, actual, exact)
    gradient = torch.randn_like(actual) if gradient is None else gradient
    exact_gradients = torch.autograd.grad(exact, wide, _wide(gradient))
    for pair in zip(torch.autograd.grad(actual, inputs, gradient), exact_gradients, strict=True):
        assert_within(limits, *pair)


def _wide(tensor):
    return tensor.detach().to(torch.promote_types(tensor.dtype, torch.float64))


def in_two_halves(naive, x):
    """Takes a dense definition past its size limit: it acts on low and high elements in turn."""
    square = x.unflatten(-1, (-1, 1 << x.shape[-1].bit_length() // 2))
    return naive(naive(square).mT).mT.flatten(-2)
