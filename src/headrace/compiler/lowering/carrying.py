"""What loops and branches have in common: buffers that outlive a block, which it updates.

Which values need one is found by trying: a block is specialised, whatever it changed is given a
buffer, and the block is specialised again, until nothing new changes.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from headrace.compiler.ir import Buffer
from headrace.compiler.lowering.dense_lists import assemble, common_form, form_of, leaves
from headrace.compiler.values import UnsupportedError, Value, Variable
from headrace.core.registry import OPS
from headrace.core.tensor import Tensor

if TYPE_CHECKING:
    from headrace.compiler.specialise import Scope, Specialiser

_MOST_ATTEMPTS = 8


def carrier(value: Value, name: str) -> Value:
    """A buffer that starts with this value, and that blocks may update."""
    if value.empty:
        return value
    return Value.held_in(Buffer(value.dtype, value.dims, name, value.buffer), value.sizes)


def truth(condition: Tensor) -> Value:
    if not isinstance(condition, Value) or condition.dims:
        raise UnsupportedError("its condition is not a scalar")
    return condition if condition.dtype.is_bool else OPS["NotEqual"](condition, 0)


def with_leaves(tensor: Tensor, parts: Sequence[Value]) -> Tensor:
    unchanged = all(new is old for new, old in zip(parts, leaves(tensor), strict=True))
    return tensor if unchanged else assemble(form_of(tensor), parts)


class Attempt:
    """One try at the blocks of a loop or branch, with carriers for the variables they assign."""

    def __init__(self, region: Specialiser, assigned: Iterable[Variable]) -> None:
        self.region = region
        self.scopes: list[Scope] = []
        self.carriers: dict[Variable, Value] = {}
        for variable in assigned:
            if (value := region.value_of(variable)) is None:
                raise UnsupportedError("it initialises a variable")
            self.carriers[variable] = carrier(value, "Variable")

    @contextmanager
    def block(self) -> Iterator[Scope]:
        with self.region.nested() as scope:
            scope.assigned.update(self.carriers)
            self.scopes.append(scope)
            yield scope

    @property
    def assigned(self) -> dict[Variable, None]:
        return {variable: None for scope in self.scopes for variable in scope.assigned.maps[0]}

    @property
    def carries_all(self) -> bool:
        return len(self.assigned) == len(self.carriers)

    def close(self, scope: Scope, updates: Iterable[tuple[Value, Value]]) -> None:
        """Ends a block with each carrier, of a value or a variable, holding what goes with it."""
        pairs = [*updates, *((held, scope.assigned[v]) for v, held in self.carriers.items())]
        for held, value in pairs:
            common_form(form_of(held), form_of(value))
        with self.region.nested(scope):
            self.region.update((held.buffer, value) for held, value in pairs if not held.empty)

    def results(self, carriers: Iterable[Value]) -> tuple[Buffer, ...]:
        """Accepts the attempt, and returns every buffer that its blocks update."""
        self.region.scope.assigned.update(self.carriers)
        values = [*carriers, *self.carriers.values()]
        return tuple(dict.fromkeys(value.buffer for value in values if not value.empty))


def attempts(region: Specialiser) -> Iterator[Attempt]:
    """Each attempt carries the variables that the one before it assigned."""
    attempt = Attempt(region, ())
    for _ in range(_MOST_ATTEMPTS):
        yield attempt
        attempt = Attempt(region, attempt.assigned)
    raise UnsupportedError("what it changes does not settle")
