"""The protocol of a place where ops and graphs run."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

from headrace.core.spec import Array

if TYPE_CHECKING:
    from headrace.core.op import Call
    from headrace.core.tensor import Tensor

CPU_NAME = "/job:localhost/replica:0/task:0/device:CPU:0"

# Takes the values of a function graph's inputs, captures included, and returns its outputs'.
Runner: TypeAlias = Callable[[Sequence[Array]], Sequence[Array]]


class Device(Protocol):
    """The default device is `HOOKS["cpu"]`."""

    name: str

    def execute(self, call: Call) -> tuple[Tensor, ...]:
        """Runs one op whose operands are too large for its NumPy kernel to be the best way."""

    def execute_small(self, call: Call) -> tuple[Tensor, ...]:
        """Runs one op that is not worth compiling, and may have no kernel but a body."""

    def prepare(self, graph: Any) -> Runner:
        """Makes a finished function graph callable."""
