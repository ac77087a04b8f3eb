"""Stages that pick some of their input's elements, or join several inputs."""

from __future__ import annotations

import warnings
from dataclasses import KW_ONLY
from functools import cached_property

from headrace.core.errors import (
    FailedPreconditionError,
    InvalidArgumentError,
    OpError,
    UnimplementedError,
)
from headrace.core.spec import Array
from headrace.pipeline.plan import (
    INFINITE,
    UNKNOWN,
    Cursor,
    Effects,
    Element,
    Gathering,
    Plan,
    Run,
    State,
    dataset_op,
    require,
)
from headrace.pipeline.shuffling import Shuffle

_SKIPPED_AT_ONCE = 256


@dataset_op("TakeDataset(input_dataset: variant, count: int64)")
class Take(Plan):
    """The first `count` elements, or all of them if that is negative."""

    input: Plan
    count: int

    def open(self) -> Cursor:
        return self.input.open() if self.count < 0 else _Taking(self)

    def cardinality(self) -> int:
        length = self.input.cardinality()
        if self.count < 0 or length == UNKNOWN:
            return length
        return self.count if length == INFINITE else min(length, self.count)

    @property
    def gives_runs(self) -> bool:
        return self.input.gives_runs


class _Taking(Cursor):
    def __init__(self, plan: Take) -> None:
        self.input, self.left = (plan.input.open() if plan.count else None), plan.count

    def next(self) -> Element | None:
        if self.input is None or (element := self.input.next()) is None:
            return None
        self._count(1)
        return element

    def run(self, most: int) -> Run | None:
        if self.input is None or (run := self.input.run(min(most, self.left))) is None:
            return None
        self._count(len(run[0]))
        return run

    def _count(self, taken: int) -> None:
        self.left -= taken
        if not self.left:
            self.input = None


@dataset_op("SkipDataset(input_dataset: variant, count: int64)")
class Skip(Plan):
    """All but the first `count` elements, or none if that is negative."""

    input: Plan
    count: int

    def open(self) -> Cursor:
        return _Skipping(self.input, self.count) if self.count >= 0 else Take(self.input, 0).open()

    def cardinality(self) -> int:
        length = self.input.cardinality()
        return length if length < 0 else 0 if self.count < 0 else max(0, length - self.count)

    @property
    def gives_runs(self) -> bool:
        return self.input.gives_runs


class _Skipping(Cursor):
    """Skips `left` elements at first, and `gap` after each one that it gives."""

    def __init__(self, plan: Plan, left: int, gap: int = 0) -> None:
        self.plan, self.input, self.left, self._gap = plan, Gathering(plan), left, gap

    def _skip(self) -> None:
        while self.left:
            if self.left >= _SKIPPED_AT_ONCE and self.plan.gives_runs:
                run = self.input.run(_SKIPPED_AT_ONCE)
                self.left = 0 if run is None else self.left - len(run[0])
            else:
                self.left = 0 if self.input.next() is None else self.left - 1

    def next(self) -> Element | None:
        self._skip()
        element, self.left = self.input.next(), self._gap
        return element

    def run(self, most: int) -> Run | None:
        self._skip()
        return self.input.run(most)


@dataset_op("ShardDataset(input_dataset: variant, num_shards: int64, index: int64)")
class Shard(Plan):
    """Every element whose position leaves the remainder `index`."""

    input: Plan
    num_shards: int
    index: int
    _: KW_ONLY
    require_non_empty: bool = False

    def __post_init__(self) -> None:
        if self.require_non_empty:
            raise UnimplementedError("ShardDataset's require_non_empty is not implemented.")
        require(
            0 <= self.index < self.num_shards,
            f"shard needs 0 <= index < num_shards, but has {self.index} and {self.num_shards}.",
        )

    def open(self) -> Cursor:
        return _Skipping(self.input, self.index, self.num_shards - 1)

    def cardinality(self) -> int:
        length = self.input.cardinality()
        return length if length < 0 else len(range(self.index, length, self.num_shards))


class _Chaining(Cursor):
    """Reads one plan after another, and opens each only when it gets there."""

    def __init__(self, first: Plan) -> None:
        self.input, self.number, self.gave = first.open(), 0, False

    def plan_at(self, number: int) -> Plan | None:
        raise NotImplementedError

    def _advance(self) -> bool:
        if (plan := self.plan_at(self.number + 1)) is None:
            return False
        self.input, self.number, self.gave = plan.open(), self.number + 1, False
        return True

    def next(self) -> Element | None:
        while (element := self.input.next()) is None:
            if not self._advance():
                return None
        self.gave = True
        return element

    def run(self, most: int) -> Run | None:
        while (run := self.input.run(most)) is None:
            if not self._advance():
                return None
        self.gave = True
        return run


@dataset_op("RepeatDataset(input_dataset: variant, count: int64)")
class Repeat(Plan):
    """The input `count` times over, or for ever if that is negative."""

    input: Plan
    count: int

    def open(self) -> Cursor:
        return _Repeating(self) if self.count else Take(self.input, 0).open()

    def cardinality(self) -> int:
        length = self.input.cardinality()
        if length == 0 or self.count == 0:
            return 0
        return INFINITE if self.count < 0 else length if length < 0 else length * self.count

    @property
    def gives_runs(self) -> bool:
        return self.input.gives_runs

    @cached_property
    def effects(self) -> Effects:
        # Starting a pass early would use up a seed that the next iterator should have had.
        reseeds = any(isinstance(plan, Shuffle) for plan in self.upstream())
        return max(self.input.effects, Effects.READS if reseeds else Effects.NONE)


class _Repeating(_Chaining):
    def __init__(self, plan: Repeat) -> None:
        super().__init__(plan.input)
        self.plan = plan

    def plan_at(self, number: int) -> Plan | None:
        goes_on = self.gave if self.plan.count < 0 else number < self.plan.count
        return self.plan.input if goes_on else None


@dataset_op("ConcatenateDataset(input_dataset: variant, another_dataset: variant)")
class Concatenate(Plan):
    """One input and then the other."""

    first: Plan
    second: Plan

    def open(self) -> Cursor:
        return _Concatenating(self)

    def cardinality(self) -> int:
        lengths = self.first.cardinality(), self.second.cardinality()
        return INFINITE if INFINITE in lengths else UNKNOWN if UNKNOWN in lengths else sum(lengths)

    @property
    def gives_runs(self) -> bool:
        return self.first.gives_runs and self.second.gives_runs


class _Concatenating(_Chaining):
    def __init__(self, plan: Concatenate) -> None:
        super().__init__(plan.first)
        self.plan = plan

    def plan_at(self, number: int) -> Plan | None:
        return self.plan.second if number == 1 else None

    def restore(self, state: State) -> None:
        if state["number"]:
            self._advance()
        super().restore(state)


class _Several(Cursor):
    """Keeps a cursor for each of some plans."""

    def __init__(self, plans: list[Plan]) -> None:
        self._inputs = [plan.open() for plan in plans]

    def save(self) -> State:
        return {**super().save(), "inputs": [cursor.save() for cursor in self._inputs]}

    def restore(self, state: State) -> None:
        for cursor, saved in zip(self._inputs, state.pop("inputs"), strict=True):
            cursor.restore(saved)
        super().restore(state)


@dataset_op("ZipDataset(input_datasets: N*variant)")
class Zip(Plan):
    """An element of each input side by side, until any of them ends."""

    inputs: list[Plan]

    def open(self) -> Cursor:
        return _Zipping(self.inputs)

    def cardinality(self) -> int:
        lengths = [plan.cardinality() for plan in self.inputs]
        finite = [length for length in lengths if length != INFINITE]
        return min(finite, default=INFINITE)

    @property
    def is_indexed(self) -> bool:
        return all(plan.is_indexed for plan in self.inputs)

    gives_runs = is_indexed

    def rows(self, indices: Array) -> Run:
        return [column for plan in self.inputs for column in plan.rows(indices)]


class _Zipping(_Several):
    def next(self) -> Element | None:
        element: list[Array] = []
        errors = []
        # The inputs after one that fails move on too, so that they all stay in step.
        for cursor in self._inputs:
            try:
                if (part := cursor.next()) is None:
                    return None
                element += part
            except OpError as error:
                errors.append(error)
        if errors:
            del errors[1:]
            raise errors.pop()
        return element

    def run(self, most: int) -> Run | None:
        columns: list[Array] = []
        for cursor in self._inputs:
            if (part := cursor.run(most)) is None:
                return None
            columns += part
        length = min(map(len, columns))
        return [column[:length] for column in columns]


@dataset_op(
    "DirectedInterleaveDataset(selector_input_dataset: variant, data_input_datasets: N*variant)",
    lacks=["metadata"],
)
class Choose(Plan):
    """For each number that the selector gives, the next element of that input."""

    selector: Plan
    inputs: list[Plan]
    _: KW_ONLY
    stop_on_empty_dataset: bool = False

    def open(self) -> Cursor:
        return _Choosing(self)

    def cardinality(self) -> int:
        endless = any(plan.cardinality() == INFINITE for plan in self.inputs)
        return INFINITE if endless else UNKNOWN


class _Choosing(_Several):
    def __init__(self, plan: Choose) -> None:
        self.plan, self.selector = plan, plan.selector.open_ahead()
        super().__init__(plan.inputs)
        self.live = list(range(len(plan.inputs)))

    def next(self) -> Element | None:
        while self.live and (choice := self.selector.next()) is not None:
            number, count = choice[0].item(), len(self._inputs)
            if not 0 <= number < count:
                raise InvalidArgumentError(f"Dataset {number} was chosen, but there are {count}.")
            if number in self.live:
                if (element := self._inputs[number].next()) is not None:
                    return element
                self.live.remove(number)
                if self.plan.stop_on_empty_dataset:
                    self.live.clear()
        return None


@dataset_op("UniqueDataset(input_dataset: variant)")
class Unique(Plan):
    """The elements that have not come before."""

    input: Plan

    def open(self) -> Cursor:
        return _Deduplicating(self.input)


class _Deduplicating(Cursor):
    def __init__(self, plan: Plan) -> None:
        self.input = plan.open_ahead()
        self.seen: set[tuple[object, ...]] = set()

    def next(self) -> Element | None:
        for element in self.input:
            if (key := (element[0].shape, *element[0].ravel().tolist())) not in self.seen:
                self.seen.add(key)
                return element
        return None


@dataset_op("IgnoreErrorsDataset(input_dataset: variant)", lacks=["metadata"])
class IgnoreErrors(Plan):
    """The elements that can be computed."""

    input: Plan
    _: KW_ONLY
    log_warning: bool = False

    def open(self) -> Cursor:
        return _Ignoring(self)


class _Ignoring(Cursor):
    def __init__(self, plan: IgnoreErrors) -> None:
        self.plan, self.input = plan, plan.input.open()

    def next(self) -> Element | None:
        while True:
            try:
                return self.input.next()
            except OpError as error:
                if self.plan.log_warning:
                    warnings.warn(f"An element was skipped: {error}", RuntimeWarning, stacklevel=2)


@dataset_op(
    "AssertCardinalityDataset(input_dataset: variant, cardinality: int64)", lacks=["metadata"]
)
class AssertCardinality(Plan):
    """The input, which must have this many elements."""

    input: Plan
    expected: int

    def open(self) -> Cursor:
        return _Counting(self)

    def cardinality(self) -> int:
        return self.expected


class _Counting(Cursor):
    def __init__(self, plan: AssertCardinality) -> None:
        self.plan, self.input, self.count = plan, plan.input.open(), 0

    def next(self) -> Element | None:
        element, expected = self.input.next(), self.plan.expected
        self.count += element is not None
        if self.count != expected if element is None else 0 <= expected < self.count:
            raise FailedPreconditionError(
                f"The dataset should have {'endless' if expected == INFINITE else expected} "
                f"elements, but has {'' if element is None else 'at least '}{self.count}."
            )
        return element
