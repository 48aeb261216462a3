"""Where a signal's values are, and the way between `DTensor`s and this rank's tensors."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.tensor import DTensor, Replicate, Shard

from powerset_kernels.plan import ceil_log2


class Shards:
    """Checks use only what all ranks know alike, so all raise together and none waits."""

    def __init__(self, x: DTensor, dim: int = -1, whole: int | None = None) -> None:
        """`dim` is the subset axis, and `whole` an axis that must not be sharded."""
        # Not `x` itself, which a backward pass would then keep in memory.
        self.shape, self.placements = x.shape, x.placements
        self.mesh, self.dim = x.device_mesh, dim % x.ndim
        if any(type(each) not in (Shard, Replicate) for each in x.placements):
            raise self._refusal("only Shard and Replicate work. Call redistribute first")
        self.axes = [
            each.dim % x.ndim if isinstance(each, Shard) else None for each in x.placements
        ]
        if whole is not None and whole in self.axes:
            raise self._refusal("this op needs all channels on each rank")
        if self.axes.count(self.dim) > 1:
            raise self._refusal("only one dimension of the mesh may shard the subsets")
        self.group: Any = None
        self.rank, self.ranks = 0, 1
        if self.dim in self.axes:
            place = self.axes.index(self.dim)
            self.group, self.ranks = self.mesh.get_group(place), self.mesh.size(place)
            self.rank = self.mesh.get_local_rank(place)
            if (self.mesh.mesh.diff(dim=place) < 0).any():
                raise self._refusal("the ranks that share the subsets must rise along the mesh")
        if x.shape[self.dim] % self.ranks:
            raise self._refusal(
                f"the subsets need a power of two of ranks, at most {x.shape[self.dim]}, "
                f"and there are {self.ranks}"
            )
        self.n = ceil_log2(x.shape[self.dim])
        self.low = self.n - ceil_log2(self.ranks)  # the number of local elements

    def _refusal(self, cause: str) -> ValueError:
        return ValueError(
            f"a DTensor of shape {tuple(self.shape)} has the placements {self.placements}, "
            f"but {cause}"
        )

    def result(self, local: Tensor, replicated: bool = False) -> DTensor:
        """It has the input's placement, or with `replicated` is whole along the subset axis."""
        shape, placements = list(local.shape), list(self.placements)
        for place, axis in enumerate(self.axes):
            if axis == self.dim and replicated:
                placements[place] = Replicate()
            elif axis is not None:
                shape[axis] = shape[axis] * self.ranks if axis == self.dim else self.shape[axis]
        whole = torch.empty(shape, device="meta")
        return DTensor.from_local(
            local.contiguous(), self.mesh, placements, shape=whole.shape, stride=whole.stride()
        )

    def weight(self, weight: Tensor, by_subset: bool = False) -> Tensor:
        """This rank's copy, or with `by_subset` its part. Its gradient is summed over the ranks."""
        sharing = [place for place, axis in enumerate(self.axes) if axis is not None]
        is_whole = True
        if isinstance(weight, DTensor):
            whole = tuple(Replicate() for _ in self.axes)
            last = Shard(weight.ndim - 1)
            parts = tuple(last if by_subset and a == self.dim else Replicate() for a in self.axes)
            if weight.device_mesh != self.mesh or weight.placements not in (whole, parts):
                raise ValueError(
                    f"a weight has the placements {weight.placements} on {weight.device_mesh}, but "
                    f"needs {' or '.join(map(str, dict.fromkeys([whole, parts])))} on {self.mesh}"
                )
            sharing = [place for place in sharing if weight.placements[place].is_replicate()]
            is_whole, weight = weight.placements == whole, weight.to_local()
        weight = _SumGradient.apply(weight, [self.mesh.get_group(place) for place in sharing])
        return weight.chunk(self.ranks, -1)[self.rank] if by_subset and is_whole else weight

    def gathered(self, part: Tensor) -> Tensor:
        """Every rank's small `part`, along a new first axis, for a result that all ranks share."""
        return _Gather.apply(part, self) if self.ranks > 1 else part[None]


def guarded(result: DTensor, *kept: Tensor) -> DTensor:
    """Makes the backward pass refuse if one of `kept`, which may hold `result`, has been changed.

    The kernels keep local tensors, and a write to a `DTensor` counts only in the wrapper's version.
    """
    return _Guard.apply(result, kept) if result.requires_grad else result


def refuse_second_derivatives() -> None:
    if torch.is_grad_enabled():
        raise ValueError("create_graph=True does not work through this op on a DTensor")


class _Guard(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, result: DTensor, kept: Sequence[Tensor]) -> DTensor:
        ctx.mark_dirty(result)
        ctx.save_for_backward(*kept)
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        _ = ctx.saved_tensors  # checks their versions
        return gradient, None


class _SumGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weight: Tensor, groups: Sequence[Any]) -> Tensor:
        ctx.groups = groups
        return weight.view_as(weight)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        refuse_second_derivatives()
        wide = torch.promote_types(gradient.dtype, torch.float32)
        total = gradient.to(wide, copy=True, memory_format=torch.contiguous_format)
        for group in ctx.groups:
            dist.all_reduce(total, group=group)
        return total.to(gradient.dtype), None


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, part: Tensor, shards: Shards) -> Tensor:
        ctx.rank = shards.rank
        parts = [part.new_empty(part.shape) for _ in range(shards.ranks)]
        dist.all_gather(parts, part.contiguous(), shards.group)
        return torch.stack(parts)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        refuse_second_derivatives()
        return gradient[ctx.rank], None
