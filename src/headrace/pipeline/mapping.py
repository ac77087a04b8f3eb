"""Stages that call a function on each element."""

from __future__ import annotations

import math
from collections import deque
from dataclasses import KW_ONLY, replace
from functools import cached_property
from typing import Any

from headrace.core import dtypes
from headrace.core.errors import InvalidArgumentError, OpError, OutOfRangeError
from headrace.core.spec import UNKNOWN, Array, Spec
from headrace.core.state import using_stack
from headrace.core.tensor import Tensor
from headrace.derivatives.rerun import rerun
from headrace.derivatives.vectorize import vectorized
from headrace.graph.func_graph import FuncGraph, trace
from headrace.ops.sizes import size_along
from headrace.pipeline import warming
from headrace.pipeline.parsing import ParsedAhead, split_at_parsing
from headrace.pipeline.plan import (
    AUTOTUNE,
    Cursor,
    Debugging,
    Effects,
    Element,
    Gathering,
    Outcome,
    Plan,
    Run,
    dataset_op,
    deliver,
    effects_of,
    operations_within,
    outcome,
    require,
    rows_of,
)
from headrace.pipeline.threads import Ahead, core_count

_ELEMENTS_AHEAD = 256
_BYTES_AHEAD = 1 << 20
# Vectorising and compiling a function takes longer than calling it on fewer elements than this.
_FEW = 64


def _for_runs(graph: FuncGraph, count: int) -> FuncGraph | None:
    """The graph with a batch axis on its first `count` inputs; None if that takes a loop."""

    def on_run(*inputs: Tensor) -> list[Tensor]:
        def on_element(*rows: Tensor) -> list[Tensor]:
            return rerun(graph, [*rows, *inputs[count:]])

        return vectorized(on_element, size_along(inputs[0], 0), inputs[:count], may_loop=False)

    ends = [*graph.inputs[:count], *graph.outputs]
    if not count or not graph.outputs or any(x.dtype is dtypes.variant for x in ends):
        return None
    specs = [x.spec for x in graph.inputs]
    specs[:count] = [
        Spec(spec.dtype, None if spec.dims is None else (UNKNOWN, *spec.dims))
        for spec in specs[:count]
    ]
    try:
        with using_stack():
            batched = trace(f"{graph.name}_on_run", on_run, specs)
    except (ValueError, NotImplementedError, OpError):
        return None
    return None if batched.external_captures else batched


class _Mapped(Plan):
    input: Plan
    captures: list[Array]
    f: FuncGraph
    preserve_cardinality: bool

    def open(self) -> Cursor:
        return _Mapping(self, 1, tentative=False)

    def cardinality(self) -> int:
        return self.input.cardinality()

    def apply(self, element: Outcome) -> Element | None:
        if element is None:
            return None
        if isinstance(element, Exception):
            raise element
        try:
            return warming.call(self.f, [*element, *self.captures])
        except OutOfRangeError as error:
            if not self.preserve_cardinality:
                return None
            raise InvalidArgumentError(f"A mapped function ran out of input: {error}") from error

    @cached_property
    def on_run(self) -> FuncGraph | None:
        own = effects_of(self.f)
        # A function that reads variables would see what the input writes for later elements.
        if own is Effects.WRITES or (own and self.input.effects is Effects.WRITES):
            return None
        if _for_runs not in self.f.derived:
            self.f.derived[_for_runs] = _for_runs(self.f, len(self.f.inputs) - len(self.captures))
        return self.f.derived[_for_runs]

    @property
    def gives_runs(self) -> bool:
        return self.on_run is not None

    # Cached, `self` would be a cycle, and keep the input's arrays until the collector next ran.
    @property
    def with_parsing_ahead(self) -> _Mapped:
        """The same elements. If the function parses a record and cannot be vectorised, a stage
        before it parses many at once."""
        if self.input.effects or 0 <= self.cardinality() < _FEW:
            return self
        if split_at_parsing not in self.f.derived:
            count = len(self.f.inputs) - len(self.captures)
            self.f.derived[split_at_parsing] = split_at_parsing(self.f, count)
        if (halves := self.f.derived[split_at_parsing]) is None or self.gives_runs:
            return self
        parser, rest = halves
        return replace(self, input=ParsedAhead(self.input, parser), f=rest)  # type: ignore[type-var]

    def open_ahead(self) -> Cursor:
        ends = [*self.f.inputs[: len(self.f.inputs) - len(self.captures)], *self.f.outputs]
        counts = [x.shape.num_elements() for x in ends]
        size = sum(math.inf if count is None else 8 * count for count in counts)
        most = int(min(_ELEMENTS_AHEAD, _BYTES_AHEAD // max(size, 1)))
        if Debugging.on or self.effects or most < 2 or 0 <= self.cardinality() < _FEW:
            return self.open()
        return _ReadingAhead(self.open(), most) if self.gives_runs else self.open()


@dataset_op("MapDataset(input_dataset: variant, other_arguments: *Targuments)")
class Map(_Mapped):
    """The results of `f`."""

    input: Plan
    captures: list[Array]
    _: KW_ONLY
    f: FuncGraph
    use_inter_op_parallelism: bool = True
    preserve_cardinality: bool = False
    force_synchronous: bool = False


@dataset_op(
    "ParallelMapDatasetV2(input_dataset: variant, other_arguments: *Targuments, "
    "num_parallel_calls: int64)"
)
class ParallelMap(_Mapped):
    """The results of `f`, several computed at a time. They always come in order."""

    input: Plan
    captures: list[Array]
    num_parallel_calls: int
    _: KW_ONLY
    f: FuncGraph
    use_inter_op_parallelism: bool = True
    deterministic: str = "default"
    preserve_cardinality: bool = False
    use_unbounded_threadpool: bool = False

    def __post_init__(self) -> None:
        require(
            self.num_parallel_calls > 0 or self.num_parallel_calls == AUTOTUNE,
            f"num_parallel_calls must be positive or AUTOTUNE, not {self.num_parallel_calls}.",
        )

    @cached_property
    def _is_seeded(self) -> bool:
        """Whether it draws seeded numbers, which threads would share out differently each time."""
        every = operations_within(self.f)
        return any(op.attrs.get("seed") or op.attrs.get("seed2") for op in every)

    def open(self) -> Cursor:
        if Debugging.on or self._is_seeded:
            return super().open()
        if self.num_parallel_calls == AUTOTUNE:
            return _Mapping(self, core_count(), tentative=True)
        return _Mapping(self, self.num_parallel_calls, effects_of(self.f) < Effects.WRITES)


class _Mapping(Ahead):
    def __init__(self, plan: _Mapped, threads: int, tentative: bool) -> None:
        super().__init__(threads, 2 * threads, tentative)
        self.plan = plan.with_parsing_ahead
        self.input = Gathering(self.plan.input)
        # So many elements are left of a run that failed, and are mapped singly to find the culprit.
        self.suspects = 0

    def task(self) -> tuple[Any, ...]:
        return self.plan.apply, outcome(self.input.next)

    def next(self) -> Element | None:
        if self._threads == 1 and not self.waiting:
            return self.plan.apply(self.input.next())
        return super().next()

    def run(self, most: int) -> Run | None:
        self.settle()
        if not self.waiting and not self.suspects:
            if (run := self.input.run(most)) is None:
                return None
            assert self.plan.on_run is not None
            try:
                return self.plan.on_run.run([*run, *self.plan.captures])
            except OpError:
                self.input.put_back(run)
                self.suspects = len(run[0])
        if self.waiting:
            element = deliver(self.waiting)
        else:
            self.suspects -= 1
            element = self.plan.apply(self.input.next())
        return None if element is None else [array[None] for array in element]


class _ReadingAhead(Cursor):
    def __init__(self, cursor: Cursor, most: int) -> None:
        self.input, self._most = cursor, most
        self.waiting: deque[Element] = deque()

    def next(self) -> Element | None:
        if not self.waiting:
            if (run := self.input.run(self._most)) is None:
                return None
            self.waiting += rows_of(run)
        # A view that stayed in a shuffle's buffer would keep its whole run in memory.
        return [array.copy() for array in self.waiting.popleft()]


class _Tested(Plan):
    input: Plan
    captures: list[Array]
    predicate: FuncGraph

    def accepts(self, element: Element) -> bool:
        (verdict,) = self.predicate.run([*element, *self.captures])
        if verdict.ndim:
            raise InvalidArgumentError(
                f"A predicate must give a scalar, not shape {verdict.shape}."
            )
        return bool(verdict)


@dataset_op("FilterDataset(input_dataset: variant, other_arguments: *Targuments)")
class Filter(_Tested):
    """The elements for which the predicate holds."""

    input: Plan
    captures: list[Array]
    _: KW_ONLY
    predicate: FuncGraph

    def open(self) -> Cursor:
        return _Filtering(self)


class _Filtering(Cursor):
    def __init__(self, plan: Filter) -> None:
        self.plan, self.input = plan, plan.input.open_ahead()

    def next(self) -> Element | None:
        return next(filter(self.plan.accepts, self.input), None)


@dataset_op("TakeWhileDataset(input_dataset: variant, other_arguments: *Targuments)")
class TakeWhile(_Tested):
    """The elements before the first for which the predicate fails."""

    input: Plan
    captures: list[Array]
    _: KW_ONLY
    predicate: FuncGraph

    def open(self) -> Cursor:
        return _TakingWhile(self)


class _TakingWhile(Cursor):
    def __init__(self, plan: TakeWhile) -> None:
        self.plan = plan
        self.input: Cursor | None = plan.input.open()

    def next(self) -> Element | None:
        element = None if self.input is None else self.input.next()
        if element is not None and self.plan.accepts(element):
            return element
        self.input = None
        return None


@dataset_op(
    "ScanDataset(input_dataset: variant, initial_state: *Tstate, other_arguments: *Targuments)"
)
class Scan(Plan):
    """The outputs of `f`, which takes a state and an element, and gives a state and an output."""

    input: Plan
    initial_state: list[Array]
    captures: list[Array]
    _: KW_ONLY
    f: FuncGraph
    preserve_cardinality: bool = False
    use_default_device: bool = True

    def open(self) -> Cursor:
        return _Scanning(self)

    def cardinality(self) -> int:
        return self.input.cardinality()


class _Scanning(Cursor):
    def __init__(self, plan: Scan) -> None:
        self.plan, self.input = plan, plan.input.open()
        self.carried: Element = plan.initial_state

    def next(self) -> Element | None:
        if (element := self.input.next()) is None:
            return None
        results = self.plan.f.run([*self.carried, *element, *self.plan.captures])
        self.carried = results[: len(self.carried)]
        return results[len(self.carried) :]
