"""The ops that read datasets."""

from __future__ import annotations

import itertools
import threading
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.core.dtypes import DType
from headrace.core.errors import (
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    OutOfRangeError,
)
from headrace.core.op import Op, host_op
from headrace.core.shapes import TensorShape
from headrace.core.spec import Array, dims_of
from headrace.core.tensor import boxed
from headrace.graph.func_graph import FuncGraph
from headrace.pipeline.plan import Cursor, Element, Plan, operations_within, plan_in, unboxed
from headrace.pipeline.shuffling import Seeded, Words


def start(plan: Plan) -> Cursor:
    """Begins a pass. As in TensorFlow, the seeded random ops in its functions begin again too."""
    for stage in plan.upstream():
        for graph in stage.arguments():
            for operation in operations_within(graph) if isinstance(graph, FuncGraph) else ():
                if (stream := operation.attrs.get("_stream")) is not None and any(stream.seeds):
                    stream.rewind()
    return plan.open()


class Pass:
    """What an iterator's handle holds. Several threads may read from it."""

    def __init__(self) -> None:
        self.plan: Plan | None = None
        self._cursor: Cursor | None = None
        self._lock = threading.RLock()

    def begin(self, plan: Plan) -> None:
        with self._lock:
            self.plan, self._cursor = plan, start(plan)

    def _begun(self) -> Plan:
        if self.plan is None:
            raise FailedPreconditionError("The iterator has no dataset. Run its initializer first.")
        return self.plan

    def next(self) -> Element | None:
        with self._lock:
            if self._cursor is None:
                self._begun()
            elif (element := self._cursor.next()) is not None:
                return element
            self._cursor = None
            return None

    def next_as_optional(self) -> Array:
        return boxed(None if (element := self.next()) is None else tuple(element))

    def save(self) -> bytes:
        from headrace.pipeline.positions import dumps

        with self._lock:
            plan, state = self._begun(), None if self._cursor is None else self._cursor.save()
            return dumps([_stages(plan), state, [words.save() for words in _seeds(plan)]])

    def restore(self, data: bytes) -> None:
        from headrace.pipeline.positions import loads

        plan, (stages, state, seeds) = self._begun(), loads(data)
        if stages != _stages(plan):
            raise InvalidArgumentError(
                f"The saved position is in a pipeline of {stages}, but this is {_stages(plan)}."
            )
        cursor = None
        if state is not None:
            cursor = plan.open()
            cursor.restore(state)
        for words, saved in zip(_seeds(plan), seeds, strict=True):
            words.restore(saved)
        with self._lock:
            self._cursor = cursor


def _seeds(plan: Plan) -> list[Words]:
    """What decides the orders of passes to come, also in stages that are not open now."""
    return [stage.seeds for stage in plan.upstream() if isinstance(stage, Seeded)]


def _stages(plan: Plan) -> str:
    return ", ".join(reversed([type(stage).__name__ for stage in plan.upstream()]))


def pass_in(handle: Array) -> Pass:
    return unboxed(handle, Pass, "an iterator")


def _scalar(op: Op) -> Op:
    op.shape(lambda *_, **__: ())
    return op.without_gradient()


def _described(op: Op) -> Op:
    op.shape(lambda *_, output_shapes, **__: list(map(dims_of, output_shapes)))
    return op.without_gradient()


def _checked(element: Element, types: Sequence[DType], shapes: Sequence[TensorShape]) -> Element:
    """An iterator in a graph may have been given a dataset of other elements than it declares."""
    if [array.dtype for array in element] != [dtype.numpy for dtype in types] or not all(
        shape.is_compatible_with(array.shape) for array, shape in zip(element, shapes, strict=True)
    ):
        found = [f"{array.dtype}{list(array.shape)}" for array in element]
        raise InvalidArgumentError(
            f"Expected an element of types {list(types)} and shapes {list(shapes)}, not {found}."
        )
    return element


@_scalar
@host_op("AnonymousIteratorV3() -> handle: resource", stateful=True)
def anonymous_iterator(
    *, output_types: tuple[DType, ...], output_shapes: tuple[TensorShape, ...]
) -> Array:
    """A new iterator that has no dataset yet."""
    return boxed(Pass())


@_scalar
@host_op("IteratorV2() -> handle: resource", stateful=True)
def iterator(
    *,
    shared_name: str,
    container: str,
    output_types: tuple[DType, ...],
    output_shapes: tuple[TensorShape, ...],
) -> Array:
    """An iterator that lasts as long as the session."""
    return boxed(Pass())


@_scalar
@host_op("OneShotIterator() -> handle: resource", stateful=True)
def one_shot_iterator(
    *,
    dataset_factory: FuncGraph,
    output_types: tuple[DType, ...],
    output_shapes: tuple[TensorShape, ...],
    container: str = "",
    shared_name: str = "",
) -> Array:
    """An iterator that lasts as long as the session, over the dataset that a function makes."""
    reading = Pass()
    reading.begin(plan_in(dataset_factory.run([])[0]))
    return boxed(reading)


@host_op("MakeIterator(dataset: variant, iterator: resource)", stateful=True)
def make_iterator(dataset: Array, handle: Array, *, _once: bool = False) -> None:
    """Points the iterator at the start of the dataset; with `_once`, only if it has none."""
    reading = pass_in(handle)
    if not _once or reading.plan is None:
        reading.begin(plan_in(dataset))


@_described
@host_op("IteratorGetNext(iterator: resource) -> components: *output_types", stateful=True)
def get_next(
    handle: Array, *, output_types: tuple[DType, ...], output_shapes: tuple[TensorShape, ...]
) -> Element:
    """The next element."""
    if (element := pass_in(handle).next()) is None:
        raise OutOfRangeError("The iterator has reached the end of its dataset.")
    return _checked(element, output_types, output_shapes)


@_scalar
@host_op("IteratorGetNextAsOptional(iterator: resource) -> optional: variant", stateful=True)
def get_next_as_optional(
    handle: Array, *, output_types: tuple[DType, ...], output_shapes: tuple[TensorShape, ...]
) -> Array:
    """The next element, if there is one."""
    return pass_in(handle).next_as_optional()


_named: weakref.WeakValueDictionary[bytes, Pass] = weakref.WeakValueDictionary()
_serial = itertools.count()


@_scalar
@host_op(
    "IteratorToStringHandle(resource_handle: resource) -> string_handle: string", stateful=True
)
def to_string_handle(handle: Array) -> Array:
    """A name for the iterator, which can be fed."""
    name = vars(pass_in(handle)).setdefault("name", b"iterator_%d" % next(_serial))
    _named[name] = pass_in(handle)
    return boxed(name)


@_scalar
@host_op(
    "IteratorFromStringHandleV2(string_handle: string) -> resource_handle: resource", stateful=True
)
def from_string_handle(
    name: Array,
    *,
    output_types: tuple[DType, ...] = (),
    output_shapes: tuple[TensorShape, ...] = (),
) -> Array:
    """The iterator that has this name."""
    if (found := _named.get(name.item())) is None:
        raise NotFoundError(f"No iterator has the handle {name.item()!r}.")
    return boxed(found)


@_scalar
@host_op("DatasetCardinality(input_dataset: variant) -> cardinality: int64")
def dataset_cardinality(dataset: Array, *, cardinality_options: str = "") -> int:
    """The number of elements; -1 if there is no end to them, and -2 if it is not known."""
    return plan_in(dataset).cardinality()


@_described
@host_op("DatasetToSingleElement(dataset: variant) -> components: *output_types", stateful=True)
def single_element(
    dataset: Array,
    *,
    output_types: tuple[DType, ...],
    output_shapes: tuple[TensorShape, ...],
    metadata: str = "",
) -> Element:
    """The only element."""
    elements = list(itertools.islice(start(plan_in(dataset)), 2))
    if len(elements) != 1:
        found = "more" if elements else "none"
        raise InvalidArgumentError(f"The dataset should have one element, but has {found}.")
    return elements[0]


@_described
@host_op("GetElementAtIndex(dataset: variant, index: int64) -> components: *output_types")
def element_at(
    dataset: Array,
    index: Array,
    *,
    output_types: tuple[DType, ...],
    output_shapes: tuple[TensorShape, ...],
) -> Element:
    """The element at a position."""
    plan, position = plan_in(dataset), index.item()
    if (length := plan.cardinality()) < 0:
        raise FailedPreconditionError("Only a dataset of known, finite length can be indexed.")
    if not 0 <= position < length:
        raise OutOfRangeError(f"A dataset of {length} elements has none at {position}.")
    if plan.is_indexed:
        return [column[0, ...] for column in plan.rows(np.array([position]))]
    return next(itertools.islice(start(plan), position, None))


@_described
@host_op(
    "ReduceDataset(input_dataset: variant, initial_state: *Tstate, other_arguments: *Targuments) "
    "-> components: *output_types",
    stateful=True,
)
def reduce_dataset(
    dataset: Array,
    carried: Any,
    captures: list[Array],
    *,
    f: FuncGraph,
    output_types: tuple[DType, ...],
    output_shapes: tuple[TensorShape, ...],
    use_inter_op_parallelism: bool = True,
    metadata: str = "",
) -> Element:
    """The state after `f` has taken it with each element in turn."""
    for element in start(plan_in(dataset)):
        carried = f.run([*carried, *element, *captures])
    return carried
