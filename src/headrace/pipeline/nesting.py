"""Stages that make datasets of their elements, or elements of datasets."""

from __future__ import annotations

import math
from dataclasses import KW_ONLY

import numpy as np

from headrace.core.spec import Array
from headrace.core.tensor import boxed
from headrace.graph.func_graph import FuncGraph
from headrace.pipeline import warming
from headrace.pipeline.plan import (
    AUTOTUNE,
    Cursor,
    Effects,
    Element,
    Gathering,
    Plan,
    Run,
    State,
    dataset_op,
    plan_in,
    require,
)
from headrace.pipeline.sources import Listed
from headrace.pipeline.threads import Prefetch, core_count


class _Expanded(Plan):
    """A plan with a function that gives datasets."""

    def expand(self, arguments: Element) -> Plan:
        raise NotImplementedError


class _Inner(Gathering):
    """Reads a dataset that a function gave. It keeps the arguments, to get that dataset again."""

    def __init__(self, outer: _Expanded, arguments: Element) -> None:
        super().__init__(outer.expand(arguments))
        self.arguments = arguments

    @staticmethod
    def restored(outer: _Expanded, state: State | None) -> _Inner | None:
        if state is None:
            return None
        inner = _Inner(outer, state["arguments"])
        inner.restore(state)
        return inner


class _Interleaved(_Expanded):
    input: Plan
    captures: list[Array]
    f: FuncGraph

    def expand(self, arguments: Element) -> Plan:
        return plan_in(warming.call(self.f, [*arguments, *self.captures])[0])


@dataset_op("FlatMapDataset(input_dataset: variant, other_arguments: *Targuments)")
class FlatMap(_Interleaved):
    """The elements of each dataset that `f` gives, one dataset after another."""

    input: Plan
    captures: list[Array]
    _: KW_ONLY
    f: FuncGraph

    gives_runs = True

    def open(self) -> Cursor:
        return _Interleaving(self, 1, 2**62)


def _check_cycle(cycle_length: int, block_length: int) -> None:
    require(
        (cycle_length > 0 or cycle_length == AUTOTUNE) and block_length > 0,
        "interleave needs a positive cycle_length and block_length, "
        f"but has {cycle_length} and {block_length}.",
    )


@dataset_op(
    "InterleaveDataset(input_dataset: variant, other_arguments: *Targuments, "
    "cycle_length: int64, block_length: int64)"
)
class Interleave(_Interleaved):
    """A block from each of `cycle_length` datasets that `f` gave, in turn."""

    input: Plan
    captures: list[Array]
    cycle_length: int
    block_length: int
    _: KW_ONLY
    f: FuncGraph

    def __post_init__(self) -> None:
        _check_cycle(self.cycle_length, self.block_length)

    def open(self) -> Cursor:
        cycle = core_count() if self.cycle_length == AUTOTUNE else self.cycle_length
        return _Interleaving(self, cycle, self.block_length)


@dataset_op(
    "ParallelInterleaveDatasetV4(input_dataset: variant, other_arguments: *Targuments, "
    "cycle_length: int64, block_length: int64, buffer_output_elements: int64, "
    "prefetch_input_elements: int64, num_parallel_calls: int64)"
)
class ParallelInterleave(_Interleaved):
    """Like Interleave and in the same order, but slow datasets are read ahead in threads."""

    input: Plan
    captures: list[Array]
    cycle_length: int
    block_length: int
    buffer_output_elements: int
    prefetch_input_elements: int
    num_parallel_calls: int
    _: KW_ONLY
    f: FuncGraph
    deterministic: str = "default"

    def __post_init__(self) -> None:
        _check_cycle(self.cycle_length, self.block_length)
        calls = self.num_parallel_calls
        require(
            calls == AUTOTUNE or (calls > 0 and not 0 < self.cycle_length < calls),
            f"num_parallel_calls must be AUTOTUNE or from 1 to cycle_length, but is {calls}.",
        )

    def expand(self, arguments: Element) -> Plan:
        inner = super().expand(arguments)
        # Records come a block at a time already, so only Python code gains from a thread.
        return Prefetch(inner, 2 * self.block_length) if inner.effects is Effects.WRITES else inner

    def open(self) -> Cursor:
        cycle, calls, cores = self.cycle_length, self.num_parallel_calls, core_count()
        if cycle == AUTOTUNE:
            cycle = math.ceil(cores * 2 / 3) if calls == AUTOTUNE else min(calls, cores)
        return _Interleaving(self, cycle, self.block_length)


class _Interleaving(Cursor):
    def __init__(self, plan: _Interleaved, cycle_length: int, block_length: int) -> None:
        self.plan, self._block_length = plan, block_length
        self.input: Cursor | None = plan.input.open()
        self._cycle: list[_Inner | None] = [None] * cycle_length
        self.turn = self.given = 0

    def _current(self) -> _Inner | None:
        """The dataset whose turn it is, which this may have to open."""
        while (inner := self._cycle[self.turn]) is None:
            if self.input is not None and (element := self.input.next()) is not None:
                self._cycle[self.turn] = _Inner(self.plan, element)
                continue
            self.input = None
            if not any(self._cycle):
                return None
            self._pass_turn()
        return inner

    def _pass_turn(self) -> None:
        self.turn, self.given = (self.turn + 1) % len(self._cycle), 0

    def next(self) -> Element | None:
        while (inner := self._current()) is not None:
            if (element := inner.next()) is not None:
                self.given += 1
                if self.given == self._block_length:
                    self._pass_turn()
                return element
            self._cycle[self.turn] = None
            self._pass_turn()
        return None

    def run(self, most: int) -> Run | None:
        """Only for a cycle of one."""
        while (inner := self._current()) is not None:
            if (run := inner.run(most)) is not None:
                return run
            self._cycle[0] = None
        return None

    def save(self) -> State:
        return {**super().save(), "cycle": [inner and inner.save() for inner in self._cycle]}

    def restore(self, state: State) -> None:
        self._cycle = [_Inner.restored(self.plan, saved) for saved in state.pop("cycle")]
        super().restore(state)


@dataset_op(
    "WindowDataset(input_dataset: variant, size: int64, shift: int64, stride: int64, "
    "drop_remainder: bool)"
)
class Window(Plan):
    """Stretches of the input, each as one small dataset for each component."""

    input: Plan
    size: int
    shift: int
    stride: int
    drop_remainder: bool

    def __post_init__(self) -> None:
        require(
            min(self.size, self.shift, self.stride) > 0,
            "window needs a positive size, shift and stride, "
            f"but has {self.size}, {self.shift} and {self.stride}.",
        )

    @property
    def span(self) -> int:
        return (self.size - 1) * self.stride + 1

    def open(self) -> Cursor:
        return _Windowing(self)

    def cardinality(self) -> int:
        if (length := self.input.cardinality()) < 0:
            return length
        return len(range(0, length - self.span + 1 if self.drop_remainder else length, self.shift))


class _Windowing(Cursor):
    def __init__(self, plan: Window) -> None:
        self.plan, self.input = plan, plan.input.open()
        self.held: list[Element] = []
        self.behind = 0

    def next(self) -> Element | None:
        plan, held = self.plan, self.held
        while len(held) < plan.span and (element := self.input.next()) is not None:
            if self.behind:
                self.behind -= 1
            else:
                held.append(element)
        if not held or (plan.drop_remainder and len(held) < plan.span):
            return None
        columns = zip(*held[:: plan.stride], strict=True)
        self.held, self.behind = held[plan.shift :], max(0, plan.shift - len(held))
        return [boxed(Listed([[array] for array in column])) for column in columns]


def _scalar_of(graph: FuncGraph, arguments: Element, what: str) -> int:
    (result,) = graph.run(arguments)
    require(not result.ndim, f"{what} must give a scalar, but gave shape {result.shape}.")
    return result.item()


@dataset_op(
    "GroupByWindowDataset(input_dataset: variant, "
    "key_func_other_arguments: *Tkey_func_other_arguments, "
    "reduce_func_other_arguments: *Treduce_func_other_arguments, "
    "window_size_func_other_arguments: *Twindow_size_func_other_arguments)"
)
class GroupByWindow(_Expanded):
    """The elements of what `reduce_func` makes of each full window of elements with one key."""

    input: Plan
    key_captures: list[Array]
    reduce_captures: list[Array]
    size_captures: list[Array]
    _: KW_ONLY
    key_func: FuncGraph
    reduce_func: FuncGraph
    window_size_func: FuncGraph

    def expand(self, arguments: Element) -> Plan:
        return plan_in(self.reduce_func.run([*arguments, *self.reduce_captures])[0])

    def open(self) -> Cursor:
        return _Grouping(self)


class _Grouping(Cursor):
    def __init__(self, plan: GroupByWindow) -> None:
        self.plan, self.input = plan, plan.input.open()
        self.groups: dict[int, list[Element]] = {}
        self.sizes: dict[int, int] = {}
        self.inner: _Inner | None = None

    def next(self) -> Element | None:
        while self.inner is None or (element := self.inner.next()) is None:
            if (key := self._next_key()) is None:
                return None
            window = boxed(Listed(self.groups.pop(key)))
            self.inner = _Inner(self.plan, [np.array(key, np.int64), window])
        return element

    def _next_key(self) -> int | None:
        """The key of the first window to fill or, once the input has ended, the least key."""
        plan = self.plan
        for element in self.input:
            key = _scalar_of(plan.key_func, [*element, *plan.key_captures], "key_func")
            if key not in self.sizes:
                arguments = [np.array(key, np.int64), *plan.size_captures]
                size = _scalar_of(plan.window_size_func, arguments, "window_size_func")
                require(size > 0, f"A window's size must be positive, but is {size}.")
                self.sizes[key] = size
            self.groups.setdefault(key, []).append(element)
            if len(self.groups[key]) == self.sizes[key]:
                return key
        return min(self.groups, default=None)

    def restore(self, state: State) -> None:
        self.inner = _Inner.restored(self.plan, state.pop("inner"))
        super().restore(state)


@dataset_op(
    "GroupByReducerDataset(input_dataset: variant, "
    "key_func_other_arguments: *Tkey_func_other_arguments, "
    "init_func_other_arguments: *Tinit_func_other_arguments, "
    "reduce_func_other_arguments: *Treduce_func_other_arguments, "
    "finalize_func_other_arguments: *Tfinalize_func_other_arguments)",
    stateful=True,
    lacks=["metadata"],
)
class GroupByReducer(Plan):
    """For each key in rising order, the reduction of the elements that have it."""

    input: Plan
    key_captures: list[Array]
    init_captures: list[Array]
    reduce_captures: list[Array]
    finalize_captures: list[Array]
    _: KW_ONLY
    key_func: FuncGraph
    init_func: FuncGraph
    reduce_func: FuncGraph
    finalize_func: FuncGraph

    def open(self) -> Cursor:
        return _Reducing(self)


class _Reducing(Cursor):
    def __init__(self, plan: GroupByReducer) -> None:
        self.plan, self.input = plan, plan.input.open()
        self.totals: dict[int, Element] = {}
        self.keys: list[int] | None = None

    def next(self) -> Element | None:
        plan, totals = self.plan, self.totals
        if self.keys is None:
            for element in self.input:
                key = _scalar_of(plan.key_func, [*element, *plan.key_captures], "key_func")
                if key not in totals:
                    totals[key] = plan.init_func.run([np.array(key, np.int64), *plan.init_captures])
                totals[key] = plan.reduce_func.run([*totals[key], *element, *plan.reduce_captures])
            self.keys = sorted(totals, reverse=True)
        if not self.keys:
            return None
        return plan.finalize_func.run([*totals.pop(self.keys.pop()), *plan.finalize_captures])
