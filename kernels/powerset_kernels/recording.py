"""The launches of one call, kept so that they can run again on other tensors."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

# (*addresses) -> whether it refused them, and launched nothing
Run = Callable[..., Any]


@dataclass
class Recording:
    # (a backend's launches, the places of each one's tensors among the addresses) -> all in one
    in_turn: Callable[[Any, Sequence[Sequence[int]]], Run | None]
    # It keeps tensors alive, so that each address names one. Past this size it gives up.
    most_bytes: int
    launches: list[tuple[Any, Sequence[Tensor]]] = field(default_factory=list)
    outputs: list[Tensor] = field(default_factory=list)  # all that were prepared
    _sizes: dict[int, int] = field(default_factory=dict)  # by address

    def __enter__(self) -> "Recording":
        self._token = _current.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        _current.reset(self._token)

    def add_launch(self, launch: Any, tensors: Sequence[Tensor]) -> None:
        self.launches.append((launch, tensors))
        self._count(tensors)

    def add_output(self, output: Tensor) -> None:
        self.outputs.append(output)
        self._count([output])

    def _count(self, tensors: Sequence[Tensor]) -> None:
        self._sizes.update((tensor.data_ptr(), tensor.nbytes) for tensor in tensors)
        if sum(self._sizes.values()) > self.most_bytes:
            self.launches, self.outputs = [], []
            _current.set(None)

    def on_addresses_of(self, tensors: Sequence[Tensor]) -> Run | None:
        """None unless the launches used all of these tensors, and no others."""
        places = {tensor.data_ptr(): place for place, tensor in enumerate(tensors)}
        picks = [[places.get(t.data_ptr(), -1) for t in used] for _, used in self.launches]
        if {place for pick in picks for place in pick} != set(range(len(tensors))):
            return None
        return self.in_turn([launch for launch, _ in self.launches], picks)


_current: ContextVar[Recording | None] = ContextVar("recording", default=None)
current = _current.get


@contextmanager
def paused() -> Iterator[None]:
    """For launches that are no part of the call."""
    token = _current.set(None)
    try:
        yield
    finally:
        _current.reset(token)
