"""One op at one size: its operands, its error, and the calls to time."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from powerset_kernels.numerics import widest_dtype
from triton_powerset import _capacity
from triton_powerset._contract import relative_error
from triton_powerset.profiling.timing import Call
from triton_powerset.profiling.workloads import Numbers, Shapes, Workload, workloads

_LAYER_CHANNELS = 32
# With no batch given, signals have at least this many values in all.
_VALUES = {"cpu": 1 << 22, "cuda": 1 << 26}


@dataclass
class Case:
    """A `batch` or `channels` of 0 stands for the default."""

    op: str
    n: int
    device: torch.device
    dtype: torch.dtype = torch.float32
    batch: int = 0
    channels: int = 0
    shift: str = "difference"
    backward: bool = False
    in_place: bool = False

    def __post_init__(self) -> None:
        self.workload: Workload = workloads(self.shift)[self.op]
        if self.workload.numbers == ("integer",):
            self.dtype = getattr(torch, f"int{min(8 * self.dtype.itemsize, 64)}")
        self.channels = self.channels or (_LAYER_CHANNELS if self.workload.kind == "layer" else 1)
        values = _VALUES[self.device.type] // (32 if self.workload.is_heavy else 1)
        self.batch = self.batch or max(values // (self.channels << self.n), 1)

    @property
    def shapes(self) -> Shapes:
        signal = self.batch, self.channels, self.workload.length(self.n)
        return [signal, *self.workload.parameters(self.n, self.channels)]

    @property
    def values(self) -> int:
        return self.batch * self.channels << self.n

    @cached_property
    def operands(self) -> list[Tensor]:
        x, *parameters = self._random(self.shapes, seed=0)
        if self.workload.kind == "transform" and parameters:  # rotations keep values in range
            parameters = [torch.linalg.qr(parameters[0].to(self._wide)).Q.to(self.dtype)]
        return [tensor.requires_grad_(self.backward) for tensor in (x, *parameters)]

    @cached_property
    def _result_shape(self) -> torch.Size:
        empty = (torch.empty(shape, dtype=self.dtype, device="meta") for shape in self.shapes)
        return self.workload.fast(*empty).shape

    @cached_property
    def _gradient(self) -> Tensor:
        return self._random([self._result_shape], seed=1)[0]

    def _random(self, shapes: Shapes, seed: int) -> list[Tensor]:
        generator = torch.Generator(self.device).manual_seed(seed)
        empty = (torch.empty(shape, dtype=self.dtype, device=self.device) for shape in shapes)
        if self._numbers == "integer":
            return [tensor.random_(-9, 10, generator=generator) for tensor in empty]
        return [tensor.normal_(generator=generator) for tensor in empty]

    @property
    def _numbers(self) -> Numbers:
        if self.dtype.is_complex:
            return "complex"
        return "float" if self.dtype.is_floating_point else "integer"

    @property
    def bytes_moved(self) -> int:
        """Operands and result once each, and with `backward` their gradients too."""
        values = self._operand_values + self._result_shape.numel()
        return values * self.dtype.itemsize * (1 + self.backward)

    @property
    def _wide(self) -> torch.dtype:
        return widest_dtype(self.dtype)

    @property
    def _operand_values(self) -> int:
        return sum(math.prod(shape) for shape in self.shapes)

    def obstacle(self, plain: bool = False) -> str | None:
        """Why our op, or its plain form, cannot run at this size."""
        if self.n < self.workload.least_n:
            return f"needs n of at least {self.workload.least_n}"
        if self._numbers not in self.workload.numbers:
            return f"is not timed on {self._numbers} values"
        if self.backward and self._numbers == "integer":
            return "integers have no gradient"
        # The operands themselves and the destination of the timed copy are two more.
        copies = self.workload.copies + 2 + 3 * self.backward
        if plain:  # autograd keeps something for each element
            copies += self.workload.plain_copies + self.n * self.backward
        values = max(self._operand_values, self.values)
        return _capacity.shortage(copies * values * self.dtype.itemsize, self.device)

    def ours(self) -> Call:
        if self.in_place:  # its values soon overflow, so the others must not share them
            fast, (own, *rest) = self.workload.fast, replace(self).operands
            return (lambda: fast(own, *rest, out=own)) if rest else lambda: fast(own, out=own)
        return self.timed(self.workload.fast)

    def copy(self) -> Call:
        x = self.operands[0].detach()
        if x.numel() < self.values:  # the signal is the result
            x = x.new_ones(self.values)
        warm = x.clone()
        return lambda: warm.copy_(x)

    def timed(self, function: Callable[..., Tensor]) -> Call:
        operands = self.operands
        if not self.backward:
            return lambda: function(*operands)
        gradient = self._gradient
        return lambda: torch.autograd.grad(function(*operands), operands, gradient)

    def sample(self, most_values: float = math.inf) -> "Case":
        """One signal of this case, with n lowered until its values can be checked."""
        one = replace(self, batch=1)
        is_large = one.values > most_values or replace(one, dtype=self._wide).obstacle(plain=True)
        return replace(one, n=self.n - 1).sample(most_values) if is_large and self.n > 2 else one

    def checked_error(self) -> float:
        """The worst error of the values and gradients, against plain PyTorch in float64."""
        wide = [t.detach().to(self._wide).requires_grad_(self.backward) for t in self.operands]
        actual = (
            [self.ours()()] if self.in_place else self._results(self.workload.fast, self.operands)
        )
        exact = self._results(self.workload.plain, wide)
        errors = [relative_error(*pair) for pair in zip(actual, exact, strict=True)]
        # Integers are exact, unless a scale makes them floats.
        dtype = actual[0].dtype if self._numbers == "integer" else self.dtype
        limit = self.workload.limits.get(dtype.to_real(), 0)
        if not all(error <= limit for error in errors):
            raise ValueError(
                f"{self.op} at n={self.n} has errors {errors}, above the limit {limit}"
            )
        return max(errors)

    def _results(self, function: Callable[..., Tensor], operands: list[Tensor]) -> list[Tensor]:
        y = function(*operands)
        if not self.backward:
            return [y]
        return [y, *torch.autograd.grad(y, operands, self._gradient.to(y.dtype))]
