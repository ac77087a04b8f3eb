"""The stages that share a dataset's batches among workers and their replicas."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from headrace.core.spec import Array
from headrace.graph.func_graph import FuncGraph
from headrace.pipeline.files import Files
from headrace.pipeline.plan import (
    INFINITE,
    UNKNOWN,
    Cursor,
    Element,
    Plan,
    operations_within,
    require,
)
from headrace.pipeline.sequencing import Shard, _Several


@dataclass(frozen=True, eq=False, repr=False)
class Split(Plan):
    """Each batch in so many pieces. All have the same size, as far as the rows last.

    empties: for each component, what stands for a piece without rows, if not an empty slice.
    """

    input: Plan
    pieces: int
    empties: Sequence[Array | None]

    def open(self) -> Cursor:
        return _Splitting(self)

    def cardinality(self) -> int:
        length = self.input.cardinality()
        return length if length < 0 else length * self.pieces


class _Splitting(Cursor):
    def __init__(self, plan: Split) -> None:
        self.plan, self.input = plan, plan.input.open()
        self.waiting: deque[Element] = deque()

    def next(self) -> Element | None:
        if not self.waiting and (batch := self.input.next()) is not None:
            require(all(x.ndim for x in batch), "Only batches can be split, and not scalars.")
            self.waiting.extend(zip(*map(self._pieces, batch, self.plan.empties), strict=True))
        return self.waiting.popleft() if self.waiting else None

    def _pieces(self, array: Array, empty: Array | None) -> list[Array]:
        size = -(-len(array) // self.plan.pieces)
        pieces = [array[n * size : (n + 1) * size] for n in range(self.plan.pieces)]
        return pieces if empty is None else [x if len(x) else empty for x in pieces]


@dataclass(frozen=True, eq=False, repr=False)
class Deal(Plan):
    """An element for each replica, from the inputs in turn, as one element.

    parts: the arrays that make up each leaf of an element. The replicas' lie side by side.
    filler: what a replica gets if there is nothing for it. Without one, that is the end.
    vote: whether any worker has data, given whether this one has. None if it need not ask.
    """

    inputs: list[Plan]
    replicas: int
    parts: Sequence[slice]
    filler: Element | None
    vote: Callable[[bool], bool] | None

    def open(self) -> Cursor:
        return _Dealing(self)

    def cardinality(self) -> int:
        lengths = [plan.cardinality() for plan in self.inputs]
        if self.vote is not None or min(lengths) < 0:
            return INFINITE if set(lengths) == {INFINITE} else UNKNOWN
        each = self.replicas // len(lengths)
        return min(lengths) // each if self.filler is None else -(-max(lengths) // each)


class _Dealing(_Several):
    def __init__(self, plan: Deal) -> None:
        super().__init__(plan.inputs)
        self.plan = plan

    def next(self) -> Element | None:
        plan, inputs = self.plan, self._inputs
        dealt = [inputs[n % len(inputs)].next() for n in range(plan.replicas)]
        present = [element is not None for element in dealt]
        has_data = all(present) if plan.filler is None else any(present)
        if not (has_data if plan.vote is None else plan.vote(has_data)):
            return None
        elements: list[Any] = [plan.filler if element is None else element for element in dealt]
        return [array for part in plan.parts for element in elements for array in element[part]]


def sharded_by_file(plan: Plan, count: int, index: int) -> Plan | None:
    """The plan with a share of its files. None if it reads none, or fewer than there are shares."""
    if isinstance(plan, Files):
        names = plan.filenames.reshape(-1)
        return None if len(names) < count else _changed(plan, filenames=names[index::count])
    if not isinstance(source := getattr(plan, "input", None), Plan):
        return None
    shard = _sharded_at_source if _opens_files(plan) else sharded_by_file
    sharded = shard(source, count, index)
    return None if sharded is None else _changed(plan, input=sharded)


def _sharded_at_source(plan: Plan, count: int, index: int) -> Plan | None:
    """Shards ahead of any shuffle, whose order may differ among the workers."""
    if not isinstance(source := getattr(plan, "input", None), Plan):
        return None if 0 <= plan.cardinality() < count else Shard(plan, count, index)
    sharded = _sharded_at_source(source, count, index)
    return None if sharded is None else _changed(plan, input=sharded)


def _opens_files(plan: Plan) -> bool:
    return any(
        issubclass(getattr(operation.definition, "kind_of_plan", Plan), Files)
        for graph in plan.arguments()
        if isinstance(graph, FuncGraph)
        for operation in operations_within(graph)
    )


def _changed(plan: Any, **fields: Any) -> Plan:
    changed = replace(plan, **fields)
    vars(changed)["shapes"] = plan.shapes
    return changed
