"""Keeping the elements of one complete pass for the passes after it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing
from functools import cached_property
from itertools import islice

from headrace.formats import filesystem, records
from headrace.pipeline import positions
from headrace.pipeline.plan import Cursor, Element, Outcome, Plan, State, dataset_op, outcome


class _Memory:
    elements: list[Element] | None = None


@dataset_op("CacheDataset(input_dataset: variant, filename: string)")
class Cache(Plan):
    """The input, computed once and then kept in memory or, given a name, in a file."""

    input: Plan
    filename: str

    @cached_property
    def memory(self) -> _Memory:
        return _Memory()

    def open(self) -> Cursor:
        return _ThroughFile(self) if self.filename else _ThroughMemory(self)

    def cardinality(self) -> int:
        return self.input.cardinality()


class _ThroughMemory(Cursor):
    def __init__(self, plan: Cache) -> None:
        self.plan, self.position, self._length = plan, 0, plan.cardinality()
        kept = plan.memory.elements
        self.elements = [] if kept is None else kept
        self.input = plan.input.open_ahead() if kept is None else None

    def next(self) -> Element | None:
        if self.input is not None:
            if (element := self.input.next()) is not None:
                self.elements.append(element)
            if element is None or len(self.elements) == self._length:
                self.plan.memory.elements = self.elements
            if element is None:
                self.input = None
        if self.position == len(self.elements):
            return None
        self.position += 1
        return self.elements[self.position - 1]

    def restore(self, state: State) -> None:
        if state["input"] is None:
            self.plan.memory.elements = state["elements"]
        elif self.input is None:
            self.input = self.plan.input.open_ahead()
        super().restore(state)


def _filling(plan: Plan, path: str) -> Iterator[Outcome]:
    """The file appears only when the pass is complete, so an abandoned one leaves nothing."""
    cursor, length, count = plan.open_ahead(), plan.cardinality(), 0
    with filesystem.replacing(path, durable=False) as file:
        while (item := outcome(cursor.next)) is not None:
            if not isinstance(item, Exception):
                file.write(records.frame(positions.dumps(list(item))))
                if (count := count + 1) == length:
                    break
            yield item
    yield item


def _reading(path: str) -> Iterator[Outcome]:
    with closing(records.RecordReader(path)) as reader:
        yield from map(positions.loads, reader)


class _ThroughFile(Cursor):
    def __init__(self, plan: Cache) -> None:
        path = f"{plan.filename}.elements"
        self._items = _reading(path) if filesystem.exists(path) else _filling(plan.input, path)
        self.position = 0

    def next(self) -> Element | None:
        item = next(self._items, None)
        self.position += item is not None
        if isinstance(item, Exception):
            raise item
        return item

    def restore(self, state: State) -> None:
        self.position = sum(1 for _ in islice(self._items, state["position"]))
