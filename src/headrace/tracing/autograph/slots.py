"""The variables, attributes and items that a branch or loop changes, reached from outside it."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Mapping, MutableMapping, MutableSequence
from types import FunctionType
from typing import Any, NamedTuple

from headrace.core.conversion import is_tensor_like
from headrace.core.tensor import Tensor
from headrace.core.type_spec import CompositeTensor
from headrace.tracing.autograph.plans import Plan, Step

UNDEFINED: Any = object()

ATTRIBUTE = getattr, setattr, delattr
_ITEM = operator.getitem, operator.setitem, operator.delitem


class Slot(NamedTuple):
    """A place for one value. `variable` is its name if it is a plain variable."""

    text: str
    access: tuple[Any, Any, Any]
    holder: Any
    key: Any
    variable: str | None = None

    def get(self) -> Any:
        try:
            return self.access[0](self.holder, self.key)
        except (AttributeError, LookupError, TypeError, ValueError):
            return UNDEFINED

    def set(self, value: Any) -> None:
        if value is self.get():
            return
        if value is UNDEFINED:
            self.access[2](self.holder, self.key)
        else:
            self.access[1](self.holder, self.key, value)


class Scope:
    """The variables of a running function, through a lambda within it that mentions them."""

    def __init__(self, mentions: FunctionType) -> None:
        self._mentions = mentions

    def variable(self, name: str) -> Slot:
        mentions = self._mentions
        cells = dict(zip(mentions.__code__.co_freevars, mentions.__closure__ or (), strict=True))
        if name in cells:
            return Slot(name, ATTRIBUTE, cells[name], "cell_contents", name)
        return Slot(name, _ITEM, mentions.__globals__, name, name)

    def slots(self, plan: Plan) -> list[Slot]:
        """Everything that the planned code assigns, each place once."""
        found = [self.variable(name) for name in plan.assigned]
        for root, steps in plan.targets:
            reached = [self.variable(root)]
            for step in steps:
                reached = [inner for outer in reached for inner in self._follow(outer, step)]
            if any(step.kind == "any" for step in steps):
                # Which items are assigned is not known, so those that a graph could not carry stay.
                reached = [s for s in reached if isinstance(s.get(), Tensor | CompositeTensor)]
            found += reached
        return list({(id(slot.holder), repr(slot.key)): slot for slot in found}.values())

    def _follow(self, outer: Slot, step: Step) -> Iterator[Slot]:
        holder, key = outer.get(), step.key
        if holder is UNDEFINED:
            return
        if step.kind == "attribute":
            yield Slot(f"{outer.text}.{key}", ATTRIBUTE, holder, key)
        elif isinstance(holder, MutableMapping | MutableSequence | tuple):
            keys = [self.variable(key).get() if step.kind == "named" else key]
            if step.kind == "any" or is_tensor_like(keys[0]):
                keys = list(holder if isinstance(holder, Mapping) else range(len(holder)))
            for key in keys:
                yield Slot(f"{outer.text}[{key!r}]", _ITEM, holder, key)
