"""Works out what an op will return from what is known of its inputs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.core.errors import NotStaticError, OpError
from headrace.core.op import Call, Op, evaluate
from headrace.core.signature import Attrs
from headrace.core.spec import MOST_SIZES, UNKNOWN, Array, Spec
from headrace.core.state import Tracer, using_stack
from headrace.core.tensor import AbstractTensor, EagerTensor, Tensor


class _SpecTracer(Tracer):
    def intercept(self, call: Call) -> tuple[Tensor, ...]:
        specs = infer(call.op, [tensor.spec for tensor in call.inputs], call.attrs)
        return tuple(map(AbstractTensor, specs))


def infer(op: Op, inputs: Sequence[Spec], attrs: Attrs) -> list[Spec]:
    """The Specs of the outputs, with the values of small integer and boolean ones where known.

    Raises InvalidArgumentError for inputs that the op is sure to refuse.
    """
    dtypes = op.signature.output_dtypes(inputs, attrs)
    try:
        results = _ruled(op, inputs, attrs)
        if op.body is not None and results is None:
            with using_stack(_SpecTracer()):
                outputs = op.apply(op.body, [AbstractTensor(spec) for spec in inputs], attrs)
            results = [tensor.spec for tensor in outputs]
    except NotStaticError:
        results = None
    specs = [
        result if isinstance(result, Spec) else Spec(dtype, None if result is None else (*result,))
        for result, dtype in zip(results or [None] * len(dtypes), dtypes, strict=True)
    ]
    if not op.foldable or not all(map(_worth_computing, specs)):
        return specs
    return fold(op, inputs, attrs) or _fold_sizes(op, inputs, attrs, specs) or specs


def fold(op: Op, inputs: Sequence[Spec], attrs: Attrs) -> list[Spec] | None:
    """The outputs with their values, if all inputs are constants that the op accepts."""
    tensors = []
    for spec in inputs:
        if (value := spec.constant) is None:
            return None
        tensors.append(EagerTensor(value, spec.dtype))
    try:
        with using_stack():
            return [tensor.spec for tensor in evaluate(Call(op, tensors, attrs))]
    except OpError:
        # The op may sit in a branch that is never taken, so the error has to wait until it runs.
        return None


def _ruled(op: Op, inputs: Sequence[Spec], attrs: Attrs) -> list[Any] | None:
    """The shape rule's answer. A rule may return None for no knowledge of any of its outputs."""
    if op.shape_rule is None:
        return None
    signature = op.signature
    result = op.shape_rule(*signature.group_inputs(inputs, attrs), **signature.keywords(attrs))
    return None if result is None else signature.flatten_outputs(result)


def _worth_computing(spec: Spec) -> bool:
    if spec.value is not None or spec.dtype.kind not in "bi":
        return False
    count = spec.shape.num_elements()
    return count is not None and count <= MOST_SIZES


def _fold_sizes(
    op: Op, inputs: Sequence[Spec], attrs: Attrs, outputs: list[Spec]
) -> list[Spec] | None:
    """Runs the kernel on vectors of sizes of which some are open."""
    if not op.on_sizes or all(spec.value is None for spec in inputs):
        return None
    if not all(spec.could_hold_sizes for spec in (*inputs, *outputs)):
        return None
    assert op.numpy_kernel is not None
    try:
        results = op.apply(op.numpy_kernel, [_as_sizes(spec) for spec in inputs], attrs)
    except (OpError, ArithmeticError, IndexError, TypeError, ValueError):
        # An open value where the kernel needs an index or an axis, or a run-time error to come.
        return None
    return [Spec.holding(spec.dtype, sizes) for spec, sizes in zip(outputs, results, strict=True)]


def _as_sizes(spec: Spec) -> Array:
    return np.full(spec.shape.as_list(), UNKNOWN, object) if spec.value is None else spec.value
