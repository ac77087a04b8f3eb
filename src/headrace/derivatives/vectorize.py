"""Turns a function of one example into a function of a batch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from headrace.composites import tensor_list as lists
from headrace.core import dtypes
from headrace.core.conversion import convert
from headrace.core.errors import NotStaticError
from headrace.core.op import Call, dispatch
from headrace.core.registry import OPS
from headrace.core.state import Interceptor, announce, state, using_stack
from headrace.core.tensor import Tensor
from headrace.derivatives import sums
from headrace.derivatives.batching import RULES, Batched, Size, batch_spec, broadcasting, whole
from headrace.derivatives.control import (
    BRANCH_OPS,
    CALL_OPS,
    LOOP_OPS,
    READS,
    Loop,
    branches_of,
    choose,
    has_effects,
    repeat,
)
from headrace.derivatives.rerun import rerun
from headrace.derivatives.tape import Grads, expand
from headrace.graph.calls import call_graph
from headrace.graph.func_graph import FuncGraph, trace
from headrace.graph.operation import OWN_RULE
from headrace.ops.broadcasting import ElementwiseOp
from headrace.ops.sizes import shape_of


class _NeedsLoop(Exception):
    """Some op can be neither batched nor looped over by itself."""


class _Widened(Exception):
    """A branch or loop body gave a Batched result where a shared one was assumed."""


def vectorized(
    function: Callable[..., Any],
    size: Size,
    batches: Sequence[Tensor],
    may_loop: bool = True,
    must_loop: bool = False,
) -> Any:
    """Stacks the results of calling the function on each example of the batches."""
    graph = trace("example", function, [Batched(batch).spec for batch in batches])

    def on_example(*rows: Tensor) -> list[Tensor]:
        return rerun(graph, [*rows, *graph.external_captures])

    def at_once() -> list[Tensor]:
        if must_loop:
            raise _NeedsLoop
        with _Vectorizer(size, may_loop).resumed():
            results = on_example(*map(Batched, batches))
        if any(result.dtype is dtypes.variant for result in results):
            raise NotImplementedError("A function that is vectorised cannot return a variant.")
        return [whole(size, result) for result in results]

    try:
        batched = trace("vectorized", at_once)
    except _NeedsLoop:
        batched = trace("looped", lambda: _looped(on_example, size, list(map(Batched, batches))))
    for variable in graph.variables:
        announce(variable)
    results = call_graph(batched, batched.external_captures)
    for result, example in zip(results, graph.outputs, strict=True):
        result.set_shape(batch_spec(size, example.spec).shape)
    return graph.pack_outputs(results)


def _looped(
    function: Callable[..., Sequence[Tensor]], size: Size, inputs: Sequence[Tensor]
) -> list[Tensor]:
    """Calls the function on one example after another, in a While op."""
    graph = trace(
        "each_example", function, [x.spec if isinstance(x, Batched) else x for x in inputs]
    )
    if any(result.dtype in (dtypes.variant, dtypes.resource) for result in graph.outputs):
        raise _NeedsLoop

    def step(values: list[Tensor]) -> list[Tensor]:
        index, *stacks = values
        rows = [x.value[index] for x in inputs if isinstance(x, Batched)]
        results = rerun(graph, rows + graph.external_captures)
        pairs = zip(stacks, results, strict=True)
        return [index + 1, *(lists.tensor_list_set_item(stack, index, y) for stack, y in pairs)]

    kinds = [(lists.shape_argument(y.shape), y.dtype) for y in graph.outputs]
    initial = [convert(0)]
    initial += [
        lists.tensor_list_reserve(shape, size, element_dtype=dtype) for shape, dtype in kinds
    ]
    specs = [tensor.spec for tensor in initial]
    _, *stacks = repeat("examples", lambda values: values[0] < size, step, initial, specs)
    length = size if isinstance(size, int) else -1
    return [
        lists.tensor_list_stack(stack, shape, element_dtype=dtype, num_elements=length)
        for stack, (shape, dtype) in zip(stacks, kinds, strict=True)
    ]


class _Vectorizer(Interceptor):
    """Applies ops on Batched tensors to the batches that those stand for. It lies on a graph."""

    def __init__(self, size: Size, may_loop: bool) -> None:
        self.size, self.may_loop = size, may_loop

    def resumed(self) -> Any:
        return using_stack(*state.stack, self)

    def intercept(self, call: Call) -> tuple[Tensor, ...]:
        if not any(isinstance(x, Batched) for x in call.inputs) and not _acts(call):
            return dispatch(call)
        try:
            return tuple(self._at_once(call))
        except NotStaticError as error:
            if not self.may_loop:
                raise ValueError(
                    f"The op {call.op.name} cannot be vectorised. {error} "
                    "Pass fallback_to_while_loop=True to run it in a loop."
                ) from None
        if any(isinstance(x, Batched) and x.dtype is dtypes.variant for x in call.inputs):
            raise _NeedsLoop

        def on_example(*inputs: Tensor) -> Sequence[Tensor]:
            return dispatch(Call(call.op, inputs, call.attrs))

        return tuple(map(Batched, _looped(on_example, self.size, call.inputs)))

    def _at_once(self, call: Call) -> Sequence[Tensor]:
        op, inputs, attrs = call.op, call.inputs, call.attrs
        if isinstance(first := inputs[0] if inputs else None, Batched):
            if op.name == "Shape":
                return [shape_of(first.value, attrs["out_type"])[1:]]
            if op.name == "TensorListLength":
                return [op(first.value)]
        if OWN_RULE in attrs:
            return self._with_own_rule(call)
        if op.name in CALL_OPS:
            return self._rerun(attrs["f"], inputs)
        if op.name in BRANCH_OPS:
            return self._branches(call)
        if op.name in LOOP_OPS:
            return self._loop(Loop(call))
        rule = broadcasting if isinstance(op, ElementwiseOp) else RULES.get(op.name)
        if rule is not None:
            batches = op.apply(lambda *xs, **kw: rule(op, self.size, *xs, **kw), inputs, attrs)
            return list(map(Batched, batches))
        if op.body is None or _acts(call):
            raise NotStaticError("It has no rule for batches.")
        with self.resumed():
            return expand(call)

    def _rerun(self, graph: FuncGraph, inputs: Sequence[Tensor]) -> list[Tensor]:
        with self.resumed():
            return rerun(graph, inputs)

    def _with_own_rule(self, call: Call) -> Sequence[Tensor]:
        """A custom gradient is vectorised in its turn, when it is called for."""
        size, rule = self.size, call.attrs[OWN_RULE]
        # A variable is the only input that is left without a batch axis.
        inputs = [x if x.dtype is dtypes.resource else whole(size, x) for x in call.inputs]

        def batched_rule(
            _: Call, outputs: Sequence[Tensor], grads: Grads, wanted: Any
        ) -> list[Any]:
            with self.resumed():
                parts = rule(call, _examples(outputs), _examples(grads), wanted)
                parts = [None if part is None else sums.dense(part) for part in parts]
            parts = [None if part is None else whole(size, part) for part in parts]
            return [
                OPS["Sum"](part, 0) if part is not None and x.dtype is dtypes.resource else part
                for part, x in zip(parts, inputs, strict=True)
            ]

        return _examples(dispatch(Call(call.op, inputs, {**call.attrs, OWN_RULE: batched_rule})))

    def _branches(self, call: Call) -> Sequence[Tensor]:
        if isinstance(call.inputs[0], Batched):
            raise NotStaticError("The examples take different branches.")
        differing: set[int] = set()

        def branch(graph: FuncGraph) -> list[Tensor]:
            return self._conformed(self._rerun(graph, call.inputs[1:]), differing)

        results = _settled(lambda: choose(call, "vectorized", branch, branches_of(call)))
        return _wrapped(results, differing)

    def _loop(self, loop: Loop) -> Sequence[Tensor]:
        starts = loop.pick(loop.call.inputs)
        differing = {index for index, x in enumerate(starts) if isinstance(x, Batched)}

        def test(values: list[Tensor]) -> list[Tensor]:
            results = self._rerun(loop.cond, loop.spread(_wrapped(values, differing)))
            if isinstance(results[0], Batched):
                raise NotStaticError("The examples make different numbers of passes.")
            return results

        def step(values: list[Tensor]) -> list[Tensor]:
            results = self._rerun(loop.body, loop.spread(_wrapped(values, differing)))
            return self._conformed(loop.pick(results), differing)

        def attempt() -> list[Tensor]:
            specs = enumerate(loop.pick(loop.specs()))
            slots = [batch_spec(self.size, spec) if i in differing else spec for i, spec in specs]
            initial = self._conformed(starts, differing)
            return repeat(f"vectorized_{loop.body.name}", test, step, initial, slots)

        return loop.spread(_wrapped(_settled(attempt), differing))

    def _conformed(self, tensors: Sequence[Tensor], differing: set[int]) -> list[Tensor]:
        """Batches at the positions that differ between examples, which this may have to add to."""
        found = {index for index, x in enumerate(tensors) if isinstance(x, Batched)}
        if not found <= differing:
            differing |= found
            raise _Widened
        return [whole(self.size, x) if i in differing else x for i, x in enumerate(tensors)]


def _settled(attempt: Callable[[], list[Tensor]]) -> list[Tensor]:
    while True:
        try:
            return attempt()
        except _Widened:
            continue


def _wrapped(tensors: Sequence[Tensor], differing: set[int]) -> list[Tensor]:
    return [Batched(x) if index in differing else x for index, x in enumerate(tensors)]


def _examples(batches: Sequence[Tensor | None]) -> list[Any]:
    return [x if x is None or x.dtype is dtypes.resource else Batched(x) for x in batches]


def _acts(call: Call) -> bool:
    """Whether the call has an effect or draws random numbers, and so is needed for each example."""
    if not call.op.stateful:
        return False
    values = (item for v in call.attrs.values() for item in (v if type(v) is tuple else (v,)))
    graphs = [value for value in values if isinstance(value, FuncGraph)]
    return any(map(has_effects, graphs)) if graphs else call.op.name not in READS
