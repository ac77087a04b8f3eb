"""Runs parts of a TF_Graph. Each combination of feeds, fetches and targets becomes a function."""

from __future__ import annotations

import sys
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from headrace.capi import shapes
from headrace.capi.graphs import CGraph, COperation, Output, upstream
from headrace.capi.tensors import CTensor
from headrace.core import dtypes
from headrace.core.cancellation import Cancellation
from headrace.core.device import CPU_NAME
from headrace.core.errors import InvalidArgumentError
from headrace.core.spec import Array, Spec
from headrace.core.state import using_stack
from headrace.formats.schemas.graph import REF_OFFSET
from headrace.graph.dataflow import Block
from headrace.graph.func_graph import FuncGraph
from headrace.graph.nodes import CONTROL, Ref
from headrace.graph.pruning import Pruner
from headrace.tracing.session import timeout_of


class Runtime:
    """What a session's functions share: variables, tables and random streams."""

    def __init__(self, graph: CGraph, config: Any = None) -> None:
        self.graph, self.cancellation = graph, Cancellation()
        self.timeout_ms = timeout_of(config, None)
        self._logs_placement = config is not None and config.log_device_placement
        self._handles: dict[Any, Any] = {}
        self._streams: dict[Any, Any] = {}

    def function(
        self, opers: Collection[COperation], fed: dict[Output, Spec], fetches: Sequence[Output]
    ) -> FuncGraph:
        """A function that runs all these operations."""
        with self.graph.lock, using_stack():
            builder = self.graph.imported(opers, fed, fetches)
            for fetch in fetches:
                if fetch.ref(fed) not in builder.values:
                    raise InvalidArgumentError(
                        f"'{fetch}' is in a loop or branch: cannot fetch it."
                    )
            arguments = [builder.values[feed.ref(fed)] for feed in fed]
            results = builder.block(Block([], [fetch.ref(fed) for fetch in fetches]))
            targets = filter(None, (builder.values.get(Ref(o.name, CONTROL)) for o in opers))
            with FuncGraph("session_run").as_default() as function:
                pruner = Pruner(builder.graph, self._handles, self._streams)
                function.set_outputs(pruner.copy_into(function, arguments, results, targets))
        for oper in opers if self._logs_placement else ():
            print(f"{oper.name}: ({oper.node.op}): {CPU_NAME}", file=sys.stderr)
        return function


def needed(
    feeds: Collection[Output],
    fetches: Sequence[Output],
    targets: Sequence[COperation],
    done: Collection[COperation] = (),
) -> set[COperation]:
    """The operations to run. Waiting for a placeholder that is fed takes no time."""
    fed = set(feeds)
    if len(fed) < len(feeds):
        raise InvalidArgumentError("A tensor is fed twice.")
    idle = {*done, *(feed.oper for feed in fed if feed.oper.node.op.startswith("Placeholder"))}
    roots = [*targets, *(fetch.oper for fetch in fetches if fetch not in fed)]
    return upstream(roots, fed.__contains__, idle.__contains__)


class Plan:
    """Callable on a tensor for each feed. It gives a new one for each fetch."""

    def __init__(
        self,
        runtime: Runtime,
        opers: Collection[COperation],
        feeds: Sequence[Output],
        fetches: Sequence[Output],
    ) -> None:
        runtime.graph.own(*opers, *(output.oper for output in (*feeds, *fetches)))
        self._runtime, self._opers, self._feeds, self._fetches = runtime, opers, feeds, fetches
        self._specs = [_fed_spec(feed) for feed in feeds]
        # By the feeds' dtypes and shapes, which are the graph's unless a value contradicts them.
        self._variants: dict[tuple[Any, ...], _Variant] = {}
        self._last: tuple[Any, Any] = None, None

    def __call__(self, values: Sequence[CTensor], timeout_ms: int = 0) -> list[CTensor]:
        kinds, (known, variant) = [(value.dtype, value.shape) for value in values], self._last
        if kinds != known:
            variant = self._variant(values)
            self._last = kinds, variant
        arrays = [value.array() for value in values]
        if variant.may_keep_inputs:
            arrays = [array.copy() for array in arrays]
        runtime = self._runtime
        results = runtime.cancellation.run(
            timeout_ms or runtime.timeout_ms, variant.run, arrays + variant.captures
        )
        return list(map(CTensor.of, results, variant.dtypes))

    def _variant(self, values: Sequence[CTensor]) -> _Variant:
        """TensorFlow's C API lets a feed have any shape, and programs count on that."""
        fed = {}
        for feed, spec, value in zip(self._feeds, self._specs, values, strict=True):
            if feed.oper.op_def is None:
                spec = Spec(value.dtype, None)
            elif value.dtype is not spec.dtype:
                raise InvalidArgumentError(
                    f"'{feed}' is {spec.dtype.name}, but is fed {value.dtype.name}."
                )
            fits = spec.shape.is_compatible_with(value.shape)
            fed[feed] = spec if fits else Spec.of(value.dtype, value.shape)
        if (key := tuple((spec.dtype, spec.dims) for spec in fed.values())) not in self._variants:
            self._variants[key] = _Variant(self._runtime.function(self._opers, fed, self._fetches))
        return self._variants[key]


class _Variant:
    def __init__(self, function: FuncGraph) -> None:
        self.run = function.run
        self.captures: list[Array] = [tensor._array for tensor in function.external_captures]
        self.dtypes = [result.dtype for result in function.outputs]
        # A variable, table or list might hold on to memory that the caller goes on to change.
        self.may_keep_inputs = function.stateful or dtypes.variant in self.dtypes


def _fed_spec(feed: Output) -> Spec:
    """Only a placeholder's shape is a promise: any other may rest on a value that is fed."""
    is_declared = feed.oper.node.op.startswith("Placeholder") or feed.type > REF_OFFSET
    return replace(shapes.spec_of(feed), value=None) if is_declared else Spec(feed.dtype, None)


class PartialRun:
    """One run, in steps. Each step keeps the values that later ones may need."""

    def __init__(
        self,
        runtime: Runtime,
        feeds: Sequence[Output],
        fetches: Sequence[Output],
        targets: Sequence[COperation],
    ) -> None:
        self.runtime, self._feeds, self._fetches = runtime, set(feeds), set(fetches)
        self._targets, self._remaining = set(targets), needed(feeds, fetches, targets)
        runtime.graph.own(*self._remaining, *(feed.oper for feed in feeds))
        self._values: dict[Output, CTensor] = {}
        self._done: set[COperation] = set()

    def step(
        self,
        feeds: Sequence[Output],
        values: Sequence[CTensor],
        fetches: Sequence[Output],
        targets: Sequence[COperation],
    ) -> list[CTensor]:
        asked: Any = (feeds, self._feeds), (fetches, self._fetches), (targets, self._targets)
        for items, allowed in asked:
            if wrong := [item for item in items if item not in allowed]:
                raise InvalidArgumentError(f"'{wrong[0]}' was not set up, or has had its turn.")
        known = self._values | {
            feed: CTensor.of(value.array(), value.dtype)
            for feed, value in zip(feeds, values, strict=True)
        }
        unfed = self._feeds - known.keys()
        opers = needed([*known, *unfed], fetches, targets, self._done)
        if lacking := unfed & {*fetches, *(source for oper in opers for source in oper.inputs)}:
            raise InvalidArgumentError(f"'{lacking.pop()}' is needed, but has not been fed yet.")
        # A variable is not a value to keep: each step finds it again.
        ran = {oper for oper in opers if oper.node.op not in ("Variable", "VariableV2")}
        later = {source for oper in self._remaining - ran for source in oper.inputs} | self._fetches
        kept = [output for output in later if output.oper in ran and output not in known]
        results = Plan(self.runtime, opers, list(known), [*fetches, *kept])(list(known.values()))
        self._values = known | dict(zip(kept, results[len(fetches) :], strict=True))
        self._feeds -= set(feeds)
        self._fetches -= set(fetches)
        self._remaining -= ran
        self._done |= ran
        return results[: len(fetches)]
