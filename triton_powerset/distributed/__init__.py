"""The ops on `DTensor`s. With 2^p ranks along the subset axis, the top p elements are the rank.

There is nothing to call here: the usual functions and modules take `DTensor`s.
"""

import atexit
import time
from collections.abc import Callable
from typing import Any

from triton_powerset.distributed import _filtering, _pooling, _readouts, _transforms

# A gloo thread frees a collective's Python objects after the call has returned. If Python shuts
# down while it waits for the GIL, the process aborts. A mesh keeps those threads alive through
# `destroy_process_group`, and torch has no call that joins them, so this hands them the GIL.
atexit.register(time.sleep, 0.1)

# By the name of the op in `triton_powerset.ops`, whose arguments a rule takes.
RULES: dict[str, Callable[..., Any]] = {
    "transform": _transforms.transform,
    "transform_into": _transforms.transform_into,
    "kron": _transforms.kron,
    "fold": _transforms.fold,
    "conv": _filtering.conv,
    "position_matmul": _filtering.position_matmul,
    "add_bias": _filtering.add_bias,
    "merge_pool": _pooling.merge_pool,
    "pair_pool": _pooling.pair_pool,
    "max_pool": _pooling.max_pool,
    "permute": _pooling.permute,
    "reduce_by_size": _readouts.reduce_by_size,
    "histogram": _readouts.histogram,
    "element_sums": _readouts.element_sums,
    "at_empty_set": _readouts.at_empty_set,
}
