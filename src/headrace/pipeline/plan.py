"""What datasets are made of: plans, their cursors, and the ops that build them."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import MISSING, dataclass, field, fields
from enum import IntEnum
from functools import cached_property
from typing import Any, ClassVar, TypeAlias, TypeVar, dataclass_transform

import numpy as np

from headrace.core.errors import InvalidArgumentError, OpError
from headrace.core.op import Kind, Op
from headrace.core.shapes import TensorShape
from headrace.core.spec import Array
from headrace.core.tensor import boxed
from headrace.derivatives.control import READS
from headrace.graph.func_graph import FuncGraph
from headrace.graph.operation import Operation

# An array for each component. In a run, each has one more axis, along which the elements lie.
Element: TypeAlias = Sequence[Array]
Run: TypeAlias = Sequence[Array]
# What asking for an element gave: the element, an error, or None at the end.
Outcome: TypeAlias = Element | Exception | None
State: TypeAlias = dict[str, Any]
PlanClass = TypeVar("PlanClass", bound="type[Plan]")

AUTOTUNE = INFINITE = -1
UNKNOWN = -2


class Effects(IntEnum):
    """How much it matters when elements are computed."""

    NONE = 0
    READS = 1
    WRITES = 2


class Debugging:
    """While this is on, every stage works on one element at a time, in the consumer's thread."""

    on = False


class Cursor:
    """A position in a plan's elements. A subclass defines `next`, or `run`, or both.

    After an error it goes on with the next element, and after the end it keeps giving None. Its
    public attributes other than `plan` are its whole state: plain data, and other cursors.
    """

    def next(self) -> Element | None:
        run = self.run(1)
        return None if run is None else [column[0, ...] for column in run]

    def run(self, most: int) -> Run | None:
        """From one to `most` elements. It stops short of an error, which the next call raises."""
        raise NotImplementedError

    def __iter__(self) -> Iterator[Element]:
        while (element := self.next()) is not None:
            yield element

    def save(self) -> State:
        return {
            name: value.save() if isinstance(value, Cursor) else value
            for name, value in vars(self).items()
            if name != "plan" and not name.startswith("_")
        }

    def restore(self, state: State) -> None:
        """Moves a cursor that has just been opened to a saved position."""
        for name, value in state.items():
            if isinstance(current := getattr(self, name), Cursor) and value is not None:
                current.restore(value)
            else:
                setattr(self, name, value)


class Plan:
    """A dataset: a source, or a stage applied to other plans."""

    op: ClassVar[Op]
    # The static shapes of the components, if its op declared them.
    shapes: Sequence[TensorShape] = ()

    def open(self) -> Cursor:
        raise NotImplementedError

    def cardinality(self) -> int:
        """The number of elements, INFINITE or UNKNOWN."""
        return UNKNOWN

    @property
    def gives_runs(self) -> bool:
        """Whether its cursors define `run`."""
        return False

    @property
    def is_indexed(self) -> bool:
        """Whether it has a finite cardinality and defines `rows`."""
        return False

    def rows(self, indices: Array) -> Run:
        """The elements at these positions."""
        raise NotImplementedError

    def open_ahead(self) -> Cursor:
        """A cursor for reading one at a time, which may compute many at once if none can tell."""
        return self.open()

    def arguments(self) -> Iterator[Any]:
        for slot in fields(self):  # type: ignore[arg-type]
            value = getattr(self, slot.name)
            yield from value if slot.type == "list[Plan]" else [value]

    def upstream(self) -> Iterator[Plan]:
        """This plan and all those before it."""
        yield self
        for argument in self.arguments():
            if isinstance(argument, Plan):
                yield from argument.upstream()

    @cached_property
    def effects(self) -> Effects:
        levels = [a.effects for a in self.arguments() if isinstance(a, Plan)]
        levels += [effects_of(a) for a in self.arguments() if isinstance(a, FuncGraph)]
        return max(levels, default=Effects.NONE)


def operations_within(graph: FuncGraph) -> Iterator[Operation]:
    """The operations of a graph, with those of the graphs they hold in place of any that do."""
    for operation in graph.operations:
        values = (v for a in operation.attrs.values() for v in (a if type(a) is tuple else (a,)))
        held = [value for value in values if isinstance(value, FuncGraph)]
        for inner in held:
            yield from operations_within(inner)
        if not held:
            yield operation


def effects_of(graph: FuncGraph) -> Effects:
    if Effects not in graph.derived:
        stateful = {
            operation.type
            for operation in operations_within(graph)
            if operation.stateful and not isinstance(operation.definition, _DatasetOp)
        }
        level = Effects.READS if stateful.issubset(READS) else Effects.WRITES
        graph.derived[Effects] = level if stateful else Effects.NONE
    return graph.derived[Effects]


def outcome(function: Callable[..., Element | None], *args: Any) -> Outcome:
    try:
        return function(*args)
    except Exception as error:
        # The frames would keep the pipeline's threads and files for as long as the error waits.
        return error.with_traceback(None) if isinstance(error, OpError) else error


def deliver(waiting: deque[Outcome]) -> Element | None:
    """Takes the first outcome, and raises it if it is an error."""
    if isinstance(waiting[0], Exception):
        raise waiting.popleft()  # type: ignore[misc]
    return waiting.popleft()  # type: ignore[return-value]


def rows_of(run: Run) -> list[Element]:
    return [[column[row, ...] for column in run] for row in range(len(run[0]))]


def stacked(elements: Sequence[Element]) -> Run:
    """A run of elements whose shapes are known to agree."""
    columns = zip(*elements, strict=True)
    return [np.concatenate([array[None] for array in column]) for column in columns]


class Gathering(Cursor):
    """Gives runs of any plan's elements. A run ends where their shapes change."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self.input = plan, plan.open()
        self.waiting: deque[Outcome] = deque()

    def next(self) -> Element | None:
        return deliver(self.waiting) if self.waiting else self.input.next()

    def run(self, most: int) -> Run | None:
        if not self.waiting and not Debugging.on and self.plan.gives_runs:
            return self.input.run(most)
        if (first := self.next()) is None:
            return None
        elements, shapes = [first], [array.shape for array in first]
        while len(elements) < most and (item := outcome(self.next)) is not None:
            if isinstance(item, Exception) or [array.shape for array in item] != shapes:
                self.waiting.appendleft(item)
                break
            elements.append(item)
        return stacked(elements)

    def put_back(self, run: Run) -> None:
        self.waiting.extendleft(reversed(rows_of(run)))


def unboxed(array: Array, kind: type, what: str) -> Any:
    """The object in a scalar variant or resource tensor."""
    if array.ndim or not isinstance(thing := array[()], kind):
        raise InvalidArgumentError(f"Expected {what}, but the tensor holds {array!r:.80}.")
    return thing


def plan_in(array: Array) -> Plan:
    return unboxed(array, Plan, "a dataset")


def require(condition: Any, message: str) -> None:
    if not condition:
        raise InvalidArgumentError(message)


# How an op's input becomes a field of a plan, by the field's annotation. Arrays stay as they are.
_READERS: dict[str, Callable[[Any], Any]] = {
    "Plan": plan_in,
    "list[Plan]": lambda arrays: list(map(plan_in, arrays)),
    "int": np.ndarray.item,
    "bool": np.ndarray.item,
    "bytes": np.ndarray.item,
    "str": lambda array: array.item().decode(errors="surrogateescape"),
}
# Attributes that TensorFlow's dataset ops have, and that few plans have need of.
_DESCRIPTIONS = {
    "output_types": "tuple[DType, ...]",
    "output_shapes": "tuple[TensorShape, ...]",
    "metadata": "str",
}


class _DatasetOp(Op):
    """Makes a plan. Its inputs are the class's fields, and its attributes the keyword-only ones."""

    def __init__(self, head: str, kind: Any, stateful: bool, lacks: Sequence[str]) -> None:
        super().__init__(Kind.HOST, f"{head} -> handle: variant", self._make, stateful=stateful)
        self.kind_of_plan, self.__doc__ = kind, kind.__doc__
        self.fields = [slot for slot in fields(kind) if not slot.kw_only]
        attrs = [slot for slot in fields(kind) if slot.kw_only]
        self.kept = [slot.name for slot in attrs]
        described = {name: text for name, text in _DESCRIPTIONS.items() if name not in lacks}
        self.signature.declared = {slot.name: str(slot.type) for slot in attrs} | described
        self.signature.defaults = {s.name: s.default for s in attrs if s.default is not MISSING}
        self.signature.defaults |= {"metadata": ""} if "metadata" in described else {}
        self.shape(self._scalar)
        self.without_gradient()

    def _scalar(self, *inputs: Any, **_: Any) -> tuple[()]:
        for slot, spec in zip(self.fields, inputs, strict=True):
            if slot.type in _READERS and not isinstance(spec, list):
                spec.ranked(0, f"{self.name}'s {slot.name}")
        return ()

    def _make(self, *inputs: Any, **attrs: Any) -> Array:
        values = [
            _READERS[slot.type](value) if slot.type in _READERS else value
            for slot, value in zip(self.fields, inputs, strict=True)
        ]
        plan = self.kind_of_plan(*values, **{name: attrs[name] for name in self.kept})
        vars(plan)["shapes"] = attrs.get("output_shapes", ())
        return boxed(plan)


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(field,))
def dataset_op(
    head: str, stateful: bool = False, lacks: Sequence[str] = ()
) -> Callable[[PlanClass], PlanClass]:
    """Makes a class of plans a frozen dataclass, and defines the op `head` that builds one."""

    def define(kind: PlanClass) -> PlanClass:
        dataclass(frozen=True, eq=False, repr=False)(kind)
        kind.op = _DatasetOp(head, kind, stateful, lacks)
        return kind

    return define
