import re

import numpy as np
import pytest
import torch

import triton_powerset as tp

X, WEIGHT = torch.ones(2, 3, 16), torch.ones(4, 3, 5)


def refused(error, cases):
    return [pytest.param(call, error, message, id=message) for message, call in cases.items()]


VALUE_ERRORS = {
    "hadamard: scale has shape": lambda: tp.hadamard(X, torch.ones(2)),
    "membership: indices holds 8, but n=3": lambda: tp.membership(torch.tensor([0, 8]), 3),
    "membership: indices holds -1": lambda: tp.membership(torch.tensor([-1]), 3),
    "convolve: an array cannot carry a gradient": lambda: tp.convolve(
        np.ones(2), torch.ones(2, dtype=torch.float64, requires_grad=True)
    ),
    "zeta: x has length 12 along dim -1, but needs a power of two": lambda: tp.zeta(X[..., :12]),
    "hadamard: x has length 0": lambda: tp.hadamard(X[..., :0]),
    "frequency_response: h has length 3 along dim 1": lambda: tp.frequency_response(X, dim=1),
    "mobius: x is a scalar": lambda: tp.mobius(torch.tensor(1.0)),
    "zeta: dim is 3, but x has shape (2, 3, 16)": lambda: tp.zeta(X, dim=3),
    "zeta: over is 'sets', but must be one of 'subsets', 'supersets'": lambda: tp.zeta(X, "sets"),
    "fourier: shift is 'xor', but must be one of 'difference'": lambda: tp.fourier(X, "xor"),
    "conv: shift is None": lambda: tp.conv(X, WEIGHT, shift=None),
    "elements is 4, but n=4, so it must be from -4 to 3": lambda: tp.apply_shift(X, [4]),
    "elements is [3, 3], but must name no element twice": lambda: tp.merge_pool(X, [3, -1]),
    "merge_pool: elements is empty": lambda: tp.merge_pool(X, []),
    "max_pool: element is -1, but n=0": lambda: tp.max_pool(X[..., :1]),
    "factors has shape (3, 2, 2), but needs (4, 2, 2)": lambda: tp.kron_transform(
        X, torch.ones(3, 2, 2)
    ),
    "conv: weight has 4 taps, but n=4 with hops=1 needs 5": lambda: tp.conv(X, WEIGHT[..., :4]),
    "with hops=2 needs 11": lambda: tp.conv(X, WEIGHT, hops=2),
    "Was the layer built for n=4?": lambda: tp.conv(X[..., :8], WEIGHT),
    "conv: hops is -1, but must be at least 0": lambda: tp.conv(X, WEIGHT, hops=-1),
    "convolve: x has shape (2, 3, 16) and h has (8,)": lambda: tp.convolve(X, torch.ones(8)),
    "and h has (2, 16), but they need": lambda: tp.convolve(X, X[:, 0]),
    "spectral_conv: response has shape (4, 3, 5)": lambda: tp.spectral_conv(X, WEIGHT),
    "order has 2 entries, but n=4 needs 4": lambda: tp.permute_elements(X, [1, 0]),
    "cardinality_pool: reduce is 'max'": lambda: tp.cardinality_pool(X, "max"),
    "SpectralConv: n is 1024, but must be at most 62": lambda: tp.nn.SpectralConv(1, 1, 1024),
    "conv: x has 3 channels and weight takes 2": lambda: tp.conv(X, WEIGHT[:, :2]),
    "conv: x has shape (16,), but needs (batch, channels": lambda: tp.conv(X[0, 0], WEIGHT),
    "conv: weight has shape (3, 5), but needs three axes": lambda: tp.conv(X, WEIGHT[0]),
    "conv: bias has shape (3,), but needs (4,)": lambda: tp.conv(X, WEIGHT, torch.ones(3)),
    "conv: weight is on meta, but x is on cpu": lambda: tp.conv(X, WEIGHT.to("meta")),
    "zeta: out is on meta, but x is on cpu": lambda: tp.zeta(X, out=X.to("meta")),
    "response has shape (4, 3, 5), but needs (4, 3, 16)": lambda: tp.diagonal_filter(X, WEIGHT),
    "PowersetConv: in_channels is 0, but must be at least 1": lambda: tp.nn.PowersetConv(0, 1, 4),
    "PowersetCNN: n is 3, but 3 poolings need at least 4": lambda: tp.nn.PowersetCNN(1, 2, 3),
    "use_backend: name is 'gpu'": lambda: tp.use_backend("gpu").__enter__(),
}
TYPE_ERRORS = {
    "zeta: x is a list": lambda: tp.zeta([1, 2]),
    "zeta: x is a torch.sparse_coo tensor": lambda: tp.zeta(X.to_sparse()),
    "zeta: x has dtype torch.float8_e5m2": lambda: tp.zeta(X.to(torch.float8_e5m2)),
    "zeta: x has dtype object": lambda: tp.zeta(np.array([1, None])),
    "zeta: x is a masked array": lambda: tp.zeta(np.ma.masked_invalid([1, np.nan])),
    "zeta: dim is 1.0, but must be an integer": lambda: tp.zeta(X, dim=1.0),
    "hadamard: scale is a str, but must be a real": lambda: tp.hadamard(X, "2"),
    "apply_shift: elements is 2, but must be a collection": lambda: tp.apply_shift(X, 2),
    "apply_shift: elements is None": lambda: tp.apply_shift(X, None),
    "out has dtype torch.float64, but the result needs torch.float32": lambda: tp.zeta(
        X, out=X.double()
    ),
    "out has dtype torch.int64, but the result needs torch.float32": lambda: tp.hadamard(
        X.long(), 0.5, out=X.long()
    ),
    "out has dtype torch.bool, but the result needs torch.int64": lambda: tp.zeta(
        X.bool(), out=X.bool()
    ),
    "out has dtype torch.float32, but the result needs torch.int64": lambda: tp.mobius(
        X.long(), out=X
    ),
    "out has dtype torch.float16, but the": lambda: tp.hadamard(X.long(), 0.5, out=X.half()),
    "elements is tensor(False), but must be an": lambda: tp.apply_shift(
        X, torch.tensor([False, True])
    ),
    "factors is a list that holds a Tensor": lambda: tp.kron_transform(
        X, [[1, 0], [X[0, 0, 0], 1]]
    ),
    "factors has dtype torch.float8_e5m2": lambda: tp.kron_transform(
        X, torch.eye(2).to(torch.float8_e5m2)
    ),
    "zeta: out is a Tensor, but must be an array": lambda: tp.zeta(np.ones(16), out=X[0, 0]),
    "conv: weight has dtype torch.float64, but x has": lambda: tp.conv(X, WEIGHT.double()),
    "conv: x has dtype torch.int64, but needs float16": lambda: tp.conv(X.long(), WEIGHT),
    "max_pool: x is a ndarray": lambda: tp.max_pool(np.ones(4)),
}


@pytest.mark.parametrize(
    ("call", "error", "message"),
    refused(ValueError, VALUE_ERRORS) + refused(TypeError, TYPE_ERRORS),
)
def test_the_error_names_the_cause(call, error, message):
    with pytest.raises(error, match=re.escape(message)):
        call()
    assert X.eq(1).all()
