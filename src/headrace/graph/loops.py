"""Builds While ops from Python functions.

A While's inputs are the loop variables and then the captures, for each of which the body returns
the very placeholder that it was given.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from headrace.composites.tensor_array import TensorArray
from headrace.core import dtypes, nest
from headrace.core.conversion import convert
from headrace.core.shapes import TensorShape
from headrace.core.spec import Spec, dims_of
from headrace.core.tensor import Tensor, executing_eagerly
from headrace.core.type_spec import TensorSpec, TypeSpec
from headrace.graph import control_ops
from headrace.graph.branches import scalar_condition
from headrace.graph.carried import (
    Unneeded,
    as_carried,
    carried_spec,
    components,
    filler,
    here,
    open_graph,
    rebuild,
    share_captures,
)
from headrace.graph.func_graph import FuncGraph
from headrace.graph.scopes import name_scope


class LoopVariable:
    """A nest of values that goes round a loop, and the specs that it keeps on every pass.

    `invariant` has a shape, a spec or None for each leaf. A variable that starts Unneeded takes
    its specs from the body's result.
    """

    def __init__(self, what: str, initial: Any, invariant: Any = None) -> None:
        self.what, self.initial = what, initial
        self.tensors: list[Tensor] = []
        if not isinstance(initial, Unneeded):
            self._describe(initial)
            self.constrain(invariant)

    def _describe(self, value: Any) -> None:
        self.paths = [self.what + nest.path_text(p) for p, _ in nest.flatten_with_paths(value)]
        self.leaves = list(map(as_carried, nest.flatten(value), self.paths))
        self.initial = nest.pack_sequence_as(value, self.leaves)
        self.specs = list(map(carried_spec, self.leaves))
        self.tensors = components(self.leaves)

    def constrain(self, invariant: Any) -> None:
        if invariant is not None:
            shapes = nest.flatten_up_to(self.initial, invariant)
            self.specs = list(map(_invariant_spec, self.leaves, shapes, self.paths))

    def slots(self) -> list[Spec]:
        return [
            Spec(tensor.dtype, dims_of(spec.shape), contents=tensor.spec.contents)
            for tensor, spec in zip(self.tensors, components(self.specs), strict=True)
        ]

    def packed(self, tensors: Sequence[Tensor]) -> Any:
        if isinstance(self.initial, Unneeded):
            return self.initial
        return nest.pack_sequence_as(self.initial, rebuild(self.specs, tensors))

    def enter(self, graph: FuncGraph) -> Any:
        """The variable as new arguments of the graph."""
        if isinstance(self.initial, Unneeded):
            return self.initial
        return self.packed([graph.add_argument(slot) for slot in self.slots()])

    def start_from_filler(self, result: Any, body: FuncGraph) -> None:
        with body.as_default():
            self._describe(result)
        self.tensors = [filler(tensor.spec) for tensor in self.tensors]

    def leave(self, result: Any) -> list[Tensor]:
        """The tensors of the body's result, checked against the specs."""
        _check_structure(self.what, self.initial, result)
        tensors = []
        for index, leaf in enumerate(nest.flatten(result)):
            spec, path = self.specs[index], self.paths[index]
            if getattr(spec, "_element_spec", ...) is None:
                # Keras starts from an optional of no type, and gives it one as the body is traced.
                spec = carried_spec(self.leaves[index])
            leaf = as_carried(leaf, path, getattr(spec, "dtype", None))
            self.specs[index] = _kept_spec(spec, leaf, path)
            tensors += components(leaf)
        return tensors


def _invariant_spec(leaf: Any, invariant: Any, what: str) -> Any:
    own = carried_spec(leaf)
    if invariant is None or leaf is None or isinstance(leaf, TensorArray):
        return own
    if isinstance(invariant, TypeSpec):
        spec = invariant
    elif not isinstance(invariant, TensorShape):
        raise TypeError(
            f"The invariant of {what} must be a TensorShape or spec, not {invariant!r}."
        )
    elif isinstance(leaf, Tensor):
        spec = TensorSpec(invariant, leaf.dtype)
    else:
        spec = leaf._shape_invariant_to_type_spec(invariant)
    if not own.is_subtype_of(spec):
        raise ValueError(f"{what} starts as {own}, which breaks its invariant {spec}.{here()}")
    return spec


def _check_structure(what: str, before: Any, after: Any) -> None:
    try:
        nest.assert_same_structure(before, after, check_types=False)
    except ValueError as error:
        raise ValueError(
            f"The loop's body changes the structure of {what}. {error}{here()}"
        ) from None


def _kept_spec(spec: Any, leaf: Any, what: str) -> Any:
    """The spec of a leaf after the loop, given that before it and the body's result."""
    own = carried_spec(leaf)
    if spec is None and own is None:
        return None
    common = None if spec is None or own is None else spec.most_specific_common_supertype([own])
    if common is None:
        raise TypeError(
            f"{what} enters the loop as {spec}, but is {own} after one pass. "
            f"Its type must stay the same.{here()}"
        )
    if isinstance(leaf, TensorArray):
        return common
    if not own.is_subtype_of(spec):
        before, after = (getattr(s, "shape", s) for s in (spec, own))
        raise ValueError(
            f"{what} enters the loop with shape {before}, but has shape {after} after one pass. "
            "To let it vary, give shape_invariants to tf.while_loop or to "
            f"tf.autograph.experimental.set_loop_options.{here()}"
        )
    return spec


class WhileBuilder:
    """Traces `test(*values)` at once. The caller traces a pass into `body`, then calls `finish`."""

    def __init__(
        self,
        test: Callable[..., Any],
        variables: Sequence[LoopVariable],
        name: str | None = None,
        maximum_iterations: Any = None,
        parallel_iterations: int = 10,
    ) -> None:
        self.variables, self.parallel_iterations = list(variables), parallel_iterations
        with name_scope(name or "while") as self.scope:
            limit = None if maximum_iterations is None else _limit(maximum_iterations)
            if limit is not None:
                self.variables.append(LoopVariable("The count", convert(0, limit.dtype)))
        self.cond, self.body = open_graph(self.scope, "cond"), open_graph(self.scope, "body")
        with self.cond.as_default():
            values = [variable.enter(self.cond) for variable in self.variables]
            holds = _condition(test(*values[: len(variables)]))
            holds = holds if limit is None else (values[-1] < limit) & holds
            self.cond.outputs = [self.cond.capture(holds)]
        with self.body.as_default():
            values = [variable.enter(self.body) for variable in self.variables]
        # What the variables are at the start of a pass.
        self.values, self._counts = values[: len(variables)], values[len(variables) :]

    def finish(self, results: Sequence[Any]) -> list[Any]:
        """Adds the op, given the variables' values after a pass. Returns those after the loop."""
        cond, body = self.cond, self.body
        with body.as_default():
            results = [*results, *(count + 1 for count in self._counts)]
        pairs = list(zip(self.variables, results, strict=True))
        carried = [pair for pair in pairs if not isinstance(pair[0].initial, Unneeded)]
        for variable, result in pairs:
            if isinstance(variable.initial, Unneeded) and not isinstance(result, Unneeded):
                variable.start_from_filler(result, body)
                carried.append((variable, variable.initial))
                variable.enter(cond)
                variable.enter(body)
        with body.as_default():
            body.outputs = [body.capture(t) for v, result in carried for t in v.leave(result)]
        captures = share_captures([body, cond])
        body.outputs += body.internal_captures
        inputs = [tensor for variable, _ in carried for tensor in variable.tensors] + captures
        outputs = iter(call_while(cond, body, inputs, self.scope, self.parallel_iterations))
        final = {variable: [next(outputs) for _ in variable.tensors] for variable, _ in carried}
        return [v.packed(final.get(v, ())) for v in self.variables[: len(self.values)]]


def call_while(
    cond: FuncGraph,
    body: FuncGraph,
    inputs: Sequence[Tensor],
    name: str | None = None,
    parallel_iterations: int = 10,
) -> list[Tensor]:
    """Repeats a finished graph, whose inputs give the shape invariants."""
    op = control_ops.while_ if cond.stateful or body.stateful else control_ops.stateless_while
    shapes = tuple(slot.shape for slot in body.inputs)
    attrs = {"output_shapes": shapes, "parallel_iterations": parallel_iterations}
    return op(inputs, cond=cond, body=body, name=name, **attrs)


def _condition(value: Any) -> Tensor:
    tensor = scalar_condition(value, "The condition of a loop")
    if tensor.dtype is not dtypes.bool:
        raise TypeError(f"The condition of a loop must be bool, not {tensor.dtype.name}.{here()}")
    return tensor


def _limit(maximum_iterations: Any) -> Any:
    limit = convert(maximum_iterations)
    if limit.shape.rank != 0:
        raise ValueError(f"maximum_iterations must be a scalar, but has shape {limit.shape}.")
    return limit


def while_loop(
    cond: Callable[..., Any],
    body: Callable[..., Any],
    loop_vars: Sequence[Any],
    shape_invariants: Any = None,
    maximum_iterations: Any = None,
    name: str | None = None,
    parallel_iterations: int = 10,
) -> Any:
    """Replaces `loop_vars` by `body(*loop_vars)` for as long as `cond(*loop_vars)` holds."""

    def step(values: Any) -> Any:
        result = body(*values)
        return result if isinstance(result, list | tuple) else [result]

    if executing_eagerly():
        limit = None if maximum_iterations is None else int(_limit(maximum_iterations))
        values, count = loop_vars, 0
        while (limit is None or count < limit) and cond(*values):
            values, count = step(values), count + 1
            _check_structure("loop_vars", loop_vars, values)
        return nest.map_structure(lambda leaf: as_carried(leaf, "A loop variable"), values)
    variables = [LoopVariable("loop_vars", loop_vars, shape_invariants)]
    options = name, maximum_iterations, parallel_iterations
    builder = WhileBuilder(lambda values: cond(*values), variables, *options)
    with builder.body.as_default():
        results = step(*builder.values)
    return builder.finish([results])[0]
