"""The ops that choose between graphs or repeat one. Their kernels drive the graphs from Python."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

from headrace.composites.list_value import common_spec
from headrace.core import cancellation
from headrace.core.dtypes import DType
from headrace.core.errors import InvalidArgumentError
from headrace.core.op import Call, Op, host_op
from headrace.core.shapes import TensorShape
from headrace.core.spec import Array, Spec, dims_of
from headrace.core.tensor import Tensor
from headrace.graph.calls import partitioned_call, specs_of_call, stateful_partitioned_call
from headrace.graph.func_graph import FuncGraph


def _holds(condition: Array) -> bool:
    """A scalar is true as in Python, and any other tensor if it has elements."""
    return bool(condition.size if condition.ndim else condition[()])


def _if_kernel(
    cond: Array,
    inputs: list[Array],
    *,
    Tout: tuple[DType, ...],
    then_branch: FuncGraph,
    else_branch: FuncGraph,
    output_shapes: tuple[TensorShape, ...] = (),
) -> Sequence[Array]:
    """Calls one of two graphs."""
    return (then_branch if _holds(cond) else else_branch).run(inputs)


def _case_kernel(
    branch_index: Array,
    inputs: list[Array],
    *,
    Tout: tuple[DType, ...],
    branches: tuple[FuncGraph, ...],
    output_shapes: tuple[TensorShape, ...] = (),
) -> Sequence[Array]:
    """Calls the graph at this index, or the last one if there is no such index."""
    return _chosen(branches, int(branch_index)).run(inputs)


def _chosen(branches: Sequence[FuncGraph], index: int) -> FuncGraph:
    return branches[index if 0 <= index < len(branches) else -1]


def _while_kernel(
    inputs: list[Array],
    *,
    cond: FuncGraph,
    body: FuncGraph,
    output_shapes: tuple[TensorShape, ...] = (),
    parallel_iterations: int = 10,
) -> Sequence[Array]:
    """Replaces the inputs by the body's results for as long as the condition holds."""
    values: Sequence[Array] = inputs
    test, step = cond.run, body.run
    while _holds(test(values)[0]):
        cancellation.check()
        values = step(values)
    return values


def _with_shapes(specs: list[Spec], shapes: Sequence[TensorShape]) -> list[Spec]:
    """An `output_shapes` attribute overrules inference: it holds a loop's shape invariants."""
    if len(shapes) != len(specs):
        return specs
    return [
        spec if spec.shape == shape else replace(spec, dims=dims_of(shape))
        for spec, shape in zip(specs, shapes, strict=True)
    ]


def _branch_specs(
    inputs: list[Spec],
    dtypes: tuple[DType, ...],
    branches: Sequence[FuncGraph],
    shapes: Sequence[TensorShape],
) -> list[Spec]:
    results = [specs_of_call(inputs, Tout=dtypes, f=branch) for branch in branches]
    options = zip(*results, strict=True)
    return _with_shapes([reduce(common_spec, specs, specs[0]) for specs in options], shapes)


def _if_shape(cond: Spec, inputs: list[Spec], **attrs: Any) -> list[Spec]:
    branches = attrs["then_branch"], attrs["else_branch"]
    return _branch_specs(inputs, attrs["Tout"], branches, attrs["output_shapes"])


def _case_shape(branch_index: Spec, inputs: list[Spec], **attrs: Any) -> list[Spec]:
    branch_index.ranked(0, "Case's branch_index")
    if not attrs["branches"]:
        raise InvalidArgumentError("Case needs at least one branch.")
    return _branch_specs(inputs, attrs["Tout"], attrs["branches"], attrs["output_shapes"])


def _while_shape(
    inputs: list[Spec], *, cond: FuncGraph, body: FuncGraph, **attrs: Any
) -> list[Spec]:
    if len(cond.outputs) != 1:
        raise InvalidArgumentError(
            f"While's condition must give 1 tensor, not {len(cond.outputs)}."
        )
    specs_of_call(inputs, Tout=(cond.outputs[0].dtype,), f=cond)
    results = specs_of_call(inputs, Tout=tuple(spec.dtype for spec in inputs), f=body)
    specs = [common_spec(first, later) for first, later in zip(inputs, results, strict=True)]
    return _with_shapes(specs, attrs["output_shapes"])


def _pair(signature: str, kernel: Callable[..., Any], rule: Callable[..., Any]) -> tuple[Op, Op]:
    """An op for graphs that have effects, and its twin for those that have none."""
    ops = host_op(signature, stateful=True)(kernel), host_op(f"Stateless{signature}")(kernel)
    for op in ops:
        op.shape(rule)
    return ops


if_, stateless_if = _pair("If(cond: Tcond, input: *Tin) -> output: *Tout", _if_kernel, _if_shape)
case, stateless_case = _pair(
    "Case(branch_index: int32, input: *Tin) -> output: *Tout", _case_kernel, _case_shape
)
while_, stateless_while = _pair("While(input: *T) -> output: *T", _while_kernel, _while_shape)

CONTROL_OPS = frozenset(
    {if_, stateless_if, case, stateless_case, while_, stateless_while}
    | {partitioned_call, stateful_partitioned_call}
)


def drive(
    call: Call, run: Callable[[FuncGraph, Sequence[Tensor]], Sequence[Tensor]]
) -> Sequence[Tensor]:
    """Does the work of one of CONTROL_OPS on tensors, with `run` to call each graph."""
    inputs, attrs = call.inputs, call.attrs
    if call.op in (if_, stateless_if):
        return run(attrs["then_branch" if _holds(inputs[0]._array) else "else_branch"], inputs[1:])
    if call.op in (case, stateless_case):
        return run(_chosen(attrs["branches"], int(inputs[0])), inputs[1:])
    if call.op in (while_, stateless_while):
        while _holds(run(attrs["cond"], inputs)[0]._array):
            inputs = run(attrs["body"], inputs)
        return inputs
    return run(attrs["f"], inputs)
