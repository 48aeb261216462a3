"""The worst error of each family of ops, values and gradients, for each n.

python -m perf.accuracy --n 8 16 24 --dtype float32
"""

import argparse
from functools import partial
from itertools import product

import numpy as np
import torch

import triton_powerset as tp
from powerset_kernels.factors import transposed
from powerset_kernels.taps import tap_count, tap_masks, tap_sizes
from triton_powerset._contract import CONVOLUTION_LIMITS, TRANSFORM_LIMITS, relative_error
from triton_powerset._shifts import ADJOINTS, SHIFTS
from triton_powerset.profiling.workloads import workloads

# The kind of a signal, and the kind of its output gradient.
INPUTS = [("normal", "normal"), ("positive", "positive"), ("smooth", "positive")]


def sample(kind, *shape):
    if kind != "smooth":
        return (torch.randn if kind == "normal" else torch.rand)(shape, dtype=torch.float64)
    sums = torch.ones(*shape[:-1], 1, dtype=torch.float64)
    while sums.shape[-1] < shape[-1]:
        sums = torch.cat([sums, sums + torch.rand_like(sums[..., :1])], -1)
    return sums.sqrt()


def filters(*shape):
    """A random filter, and the identity."""
    identity = torch.zeros(shape)
    identity[..., 0] = 1
    return sample("normal", *shape), identity


def results(function, gradient, *inputs):
    inputs = [tensor.detach().requires_grad_() for tensor in inputs]
    y = function(*inputs)
    return y.detach(), *torch.autograd.grad(y, inputs, gradient[..., : y.shape[-1]])


def errors(fast, oracle, dtype, *tensors):
    """`tensors` are the gradient and the inputs. Results beyond the dtype's range are left out."""
    stored = [tensor.to(dtype) for tensor in tensors]
    exact = oracle(*(tensor.double() for tensor in stored))
    for actual, expected in zip(results(fast, *stored), exact, strict=True):
        if expected.abs().max() < torch.finfo(dtype).max:
            yield relative_error(actual, expected)


def transforms(n, dtype, shifts):
    for op, kind in product(["hadamard", "zeta", "mobius"], ["normal", "positive"]):
        fast, naive = workloads()[op][:2]
        yield from errors(fast, partial(results, naive), dtype, *sample(kind, 2, 2**n))


def poolings(n, dtype, shifts):
    ops = [op for op in workloads().values() if op.kind == "pooling" and op.length(n) == 2**n]
    sizes = torch.as_tensor(tap_sizes(n, n))

    def size_means(x):
        return torch.stack([x[sizes == size].mean() for size in range(n + 1)])

    for op, (kind, gradient) in product(ops, INPUTS):
        naive = size_means if op.fast is tp.cardinality_pool else op.plain
        tensors = sample(gradient, 2**n), sample(kind, 2**n)
        yield from errors(op.fast, partial(results, naive), dtype, *tensors)


def convolutions(n, dtype, shifts, hops=1, fast=tp.conv):
    for shift, (kind, gradient) in product(shifts, INPUTS):
        oracle = partial(direct_sum, hops=hops, shift=shift)
        for weight in filters(1, 1, tap_count(n, hops)):
            tensors = sample(gradient, 1, 2**n), sample(kind, 1, 2**n), weight, torch.zeros(1)
            yield from errors(partial(fast, shift=shift, hops=hops), oracle, dtype, *tensors)


def direct_sum(gradient, x, weight, bias, hops, shift):
    """One channel, tap by tap. Shifts by one or two elements add at most four values."""
    n, weight = x.shape[-1].bit_length() - 1, weight.flatten()
    y, of_x, of_weight, shifted = torch.zeros_like(x), torch.zeros_like(x), [], x.clone()
    adjoint = ADJOINTS[shift]
    for tap, mask in zip(weight.tolist(), tap_masks(n, hops).tolist(), strict=True):
        elements = [element for element in range(n) if mask >> element & 1]
        y.add_(tp.apply_shift(x, elements, shift=shift, out=shifted), alpha=tap)
        of_weight.append(shifted.mul_(gradient).sum())
        if tap:
            of_x.add_(tp.apply_shift(gradient, elements, shift=adjoint, out=shifted), alpha=tap)
    return y + bias, of_x, torch.stack(of_weight)[None, None], gradient.sum(-1)


def papers_algorithm(x, weight, bias, shift, hops):
    """Transform, multiply and transform back, all in the input's own precision."""
    n = x.shape[-1].bit_length() - 1
    h = x.new_zeros(2**n).index_copy(0, torch.as_tensor(tap_masks(n, hops)), weight.flatten())
    spectrum = tp.frequency_response(h, shift) * tp.fourier(x, shift)
    return tp.inverse_fourier(spectrum, shift) + bias


def full_filters(n, dtype, shifts):
    for shift, (kind, gradient) in product(shifts, INPUTS):
        for h in filters(1, 1, 2**n):
            tensors = sample(gradient, 1, 1, 2**n), sample(kind, 1, 1, 2**n)
            for op, operand in (
                (tp.convolve, h),
                (tp.spectral_conv, h if h[..., 1:].any() else torch.ones_like(h)),
            ):
                fast = partial(op, shift=shift)
                oracle = partial(results, fast)  # float64 is itself checked by the line below
                if dtype == torch.float64:
                    oracle = partial(in_extended_precision, shift=shift, taps=op is tp.convolve)
                yield from errors(fast, oracle, dtype, *tensors, operand)


def in_extended_precision(gradient, x, operand, shift, taps):
    """`operand` holds taps or a response. It needs a long double wider than float64."""

    def transform(values, factor):
        """Each sweep transforms the lowest element, and makes it the highest."""
        values, result = np.array(values, np.longdouble), np.empty(values.shape, np.longdouble)
        for _ in range(values.size.bit_length() - 1):
            absent, present = values.reshape(-1, 2).T
            for (a, b), half in zip(factor, result.reshape(2, -1), strict=True):
                combine = np.add if b > 0 else np.subtract  # `a` is never negative
                combine(absent if a else 0, present if b else 0, out=half)
            values, result = result, values
        return values

    _, fourier, inverse, to_response, scale = SHIFTS[shift]
    scale **= x.numel().bit_length() - 1
    response = transform(operand.numpy(), to_response) if taps else operand.numpy()
    spectrum = transform(x.numpy(), fourier)
    upstream = transform(gradient.numpy(), transposed(inverse)) * scale
    of_response = upstream * spectrum
    exact = (
        transform(response * spectrum, inverse) * scale,
        transform(response * upstream, transposed(fourier)),
        transform(of_response, transposed(to_response)) if taps else of_response,
    )
    return [torch.from_numpy(array.astype(np.float64)) for array in exact]


FAMILIES = {
    "transforms": (transforms, TRANSFORM_LIMITS),
    "poolings": (poolings, TRANSFORM_LIMITS),
    "one hop": (convolutions, CONVOLUTION_LIMITS),
    "two hops": (partial(convolutions, hops=2), CONVOLUTION_LIMITS),
    "full filters": (full_filters, CONVOLUTION_LIMITS),
}


def worst(family, n, dtype, shifts=SHIFTS):
    torch.manual_seed(n)
    return float(np.max(list(family(n, dtype, shifts))))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--n", type=int, nargs="+", default=[8, 12, 16, 20, 24])
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--shift", nargs="+", default=list(SHIFTS), choices=SHIFTS)
    options = parser.parse_args()
    families = {name: family for name, (family, _) in FAMILIES.items()}
    families["one hop, the paper's way"] = partial(convolutions, fast=papers_algorithm)
    print("| n |", " | ".join(families), "|")
    for n in options.n:
        row = (worst(f, n, getattr(torch, options.dtype), options.shift) for f in families.values())
        print(f"| {n} |", " | ".join(f"{error:.0e}" for error in row), "|", flush=True)


if __name__ == "__main__":
    main()
