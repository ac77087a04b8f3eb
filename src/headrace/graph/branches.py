"""Builds If and Case ops from Python functions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from headrace.composites.indexed_slices import IndexedSlices
from headrace.core import nest
from headrace.core.conversion import convert
from headrace.core.registry import OPS
from headrace.core.tensor import Tensor, executing_eagerly
from headrace.graph import control_ops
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
from headrace.graph.operation import Operation
from headrace.graph.scopes import name_scope


class Branch(NamedTuple):
    """A traced branch whose graph has no outputs yet. `results` maps descriptions to nests."""

    role: str
    graph: FuncGraph
    results: dict[str, Any]


def cond(
    pred: Any, true_fn: Callable[[], Any], false_fn: Callable[[], Any], name: str | None = None
) -> Any:
    """The result of one of the two functions. In a graph, both are traced."""
    if executing_eagerly():
        return true_fn() if pred else false_fn()
    with name_scope(name or "cond") as scope:
        pred = scalar_condition(pred, "The condition of tf.cond")
        branches = _trace_all(scope, {"true": true_fn, "false": false_fn}, pred)
        return build_if(pred, branches, scope)[_RESULT]


def switch(index: Any, functions: Sequence[Callable[[], Any]], name: str | None = None) -> Any:
    """The result of the function at an int32 index, or of the last if there is no such index."""
    if executing_eagerly():
        return functions[int(index) if 0 <= int(index) < len(functions) else -1]()
    with name_scope(name or "case") as scope:
        roles = {f"number{number}": function for number, function in enumerate(functions)}
        branches = _trace_all(scope, roles, index)
        specs = _set_outputs(branches)
        graphs = tuple(branch.graph for branch in branches)
        return rebuild(specs, call_case(index, graphs, share_captures(graphs), scope))[0]


def scalar_condition(value: Any, what: str) -> Tensor:
    """A tensor of one element, as a scalar."""
    tensor = convert(value)
    if tensor.shape.rank == 0:
        return tensor
    if any(size not in (1, None) for size in tensor.shape or ()):
        raise ValueError(
            f"{what} must be a scalar, but has shape {tensor.shape}. Use tf.reduce_all or "
            f"tf.reduce_any for one answer, or tf.where to choose element by element.{here()}"
        )
    return OPS["Reshape"](tensor, [])


_RESULT = "The result"


def _trace_all(scope: str, roles: dict[str, Callable[[], Any]], selector: Tensor) -> list[Branch]:
    def valued(leaf: Any) -> Any:
        """An Operation has no value, so the selector stands for its completion."""
        return selector if isinstance(leaf, Operation) else leaf

    branches = [Branch(role, open_graph(scope, role), {}) for role in roles]
    for branch in branches:
        with branch.graph.as_default():
            branch.results[_RESULT] = nest.map_structure(valued, roles[branch.role]())
    return branches


def build_if(pred: Tensor, branches: Sequence[Branch], name: str) -> dict[str, Any]:
    """Adds the op that chooses between two branches, and gives its results."""
    specs = _set_outputs(branches)
    then_branch, else_branch = graphs = [branch.graph for branch in branches]
    outputs = call_if(pred, then_branch, else_branch, share_captures(graphs), name)
    return dict(zip(branches[0].results, rebuild(specs, outputs), strict=True))


def call_if(
    pred: Tensor,
    then_branch: FuncGraph,
    else_branch: FuncGraph,
    inputs: Sequence[Tensor],
    name: str | None = None,
) -> list[Tensor]:
    """Calls one of two finished graphs, which take the same inputs and give the same dtypes."""
    stateful = then_branch.stateful or else_branch.stateful
    op = control_ops.if_ if stateful else control_ops.stateless_if
    attrs = _output_attrs([then_branch, else_branch])
    return op(pred, inputs, then_branch=then_branch, else_branch=else_branch, name=name, **attrs)


def call_case(
    index: Tensor, graphs: Sequence[FuncGraph], inputs: Sequence[Tensor], name: str | None = None
) -> list[Tensor]:
    """Calls one of several finished graphs, which take the same inputs and give the same dtypes."""
    op = control_ops.case if any(graph.stateful for graph in graphs) else control_ops.stateless_case
    return op(index, inputs, branches=tuple(graphs), name=name, **_output_attrs(graphs))


def _output_attrs(graphs: Sequence[FuncGraph]) -> dict[str, Any]:
    columns = list(zip(*(graph.outputs for graph in graphs), strict=True))
    shapes = (c[0].shape.most_specific_common_supertype(t.shape for t in c) for c in columns)
    return {"Tout": tuple(column[0].dtype for column in columns), "output_shapes": tuple(shapes)}


def _set_outputs(branches: Sequence[Branch]) -> list[Any]:
    """Makes the results the outputs of the graphs, and gives the specs that cover each."""
    return [_add_output(branches, what) for what in branches[0].results]


def _add_output(branches: Sequence[Branch], what: str) -> Any:
    given = [branch for branch in branches if not isinstance(branch.results[what], Unneeded)]
    first, layout = given[0], given[0].results[what]
    paths = [what + nest.path_text(path) for path, _ in nest.flatten_with_paths(layout)]
    for branch in given:
        try:
            nest.assert_same_structure(layout, branch.results[what])
        except (TypeError, ValueError) as error:
            raise TypeError(
                f"{what} must have the same structure in the {first.role} branch and the "
                f"{branch.role} branch. {error}{here()}"
            ) from None
    rows = [nest.flatten(branch.results[what]) for branch in given]
    sliced = list(map(_stay_sliced, zip(*rows, strict=True)))
    specs: list[Any] = []
    for branch, row in zip(given, rows, strict=True):
        with branch.graph.as_default():
            leaves = [
                leaf if stays else as_carried(leaf, path)
                for leaf, stays, path in zip(row, sliced, paths, strict=True)
            ]
            outputs = [branch.graph.capture(tensor) for tensor in components(leaves)]
        branch.graph.outputs += outputs
        own = list(map(carried_spec, leaves))
        roles = first.role, branch.role
        specs = [_covering(*row, *roles) for row in zip(specs or own, own, paths, strict=True)]
    for branch in branches:
        if isinstance(branch.results[what], Unneeded):
            with branch.graph.as_default():
                branch.graph.outputs += [branch.graph.capture(filler(t.spec)) for t in outputs]
    return nest.pack_sequence_as(layout, specs)


def _stay_sliced(leaves: Sequence[Any]) -> bool:
    """IndexedSlices become dense unless every branch gives them, with parts of the same types."""
    if not all(isinstance(leaf, IndexedSlices) for leaf in leaves):
        return False
    if not all(isinstance(part, Tensor) for part in components(leaves)):
        return False
    first, *others = map(carried_spec, leaves)
    return first.most_specific_common_supertype(others) is not None


def _covering(a: Any, b: Any, what: str, role_a: str, role_b: str) -> Any:
    if a is None and b is None:
        return None
    if a is None or b is None or (common := a.most_specific_common_supertype([b])) is None:
        raise (ValueError if a is None or b is None else TypeError)(
            f"{what} must have the same type in every branch, but is {a} in the {role_a} branch "
            f"and {b} in the {role_b} branch.{here()}"
        )
    return common
