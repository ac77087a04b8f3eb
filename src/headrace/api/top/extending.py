"""Ops that a user defines. TensorFlow has no such call: its ops are added in C++."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from headrace.api.raw_ops._functions import function_for
from headrace.core.conversion import as_array, convert
from headrace.core.dtypes import as_dtype, resource, variant
from headrace.core.errors import AlreadyExistsError, InvalidArgumentError
from headrace.core.op import Call, Kind, Op
from headrace.core.registry import OPS
from headrace.core.shapes import TensorShape
from headrace.core.signature import Attrs
from headrace.core.spec import Array, Spec, dims_of
from headrace.core.tensor import Tensor, spec_of
from headrace.derivatives.tape import Grads, with_zeros
from headrace.tracing.callbacks import as_op_error

__all__ = ["define_op"]

_ARG = r"[a-z]\w*: (?:\w*\*)?\w+"
_ARGS = rf"{_ARG}(?:, {_ARG})*"
_SIGNATURE = re.compile(rf"([A-Z]\w*)\((?:{_ARGS})?\)(?: -> {_ARGS})?", re.ASCII)
_ELEMENT = "bool|int|float|str|DType|TensorShape"
_ANNOTATION = re.compile(rf"{_ELEMENT}|tuple\[(?:{_ELEMENT}), \.\.\.\]")


def define_op(
    signature: str,
    kernel: Callable[..., Any],
    *,
    shape: Callable[..., Any] | None = None,
    gradient: Callable[..., Any] | None = None,
    dtypes: Mapping[str, Iterable[Any]] | None = None,
    stateful: bool = False,
) -> Callable[..., Any]:
    """Adds an op for eager code, graphs, `tf.raw_ops` and C, and returns its function.

    signature: such as "Scale(x: T, parts: N*T) -> y: T, count: int32".
    kernel: maps NumPy arrays to NumPy arrays. Its keyword-only parameters are the op's attributes.
    shape: `shape(*shapes, **attrs)` gives the outputs' shapes, or raises ValueError.
    gradient: `gradient(grad, result, *inputs, **attrs)` gives each input's gradient, or None.
    dtypes: those that each type variable may be.
    stateful: whether it has effects, or may give different results for the same inputs.
    """
    signature = re.sub(r"\s*([:,])\s*", r"\1 ", " ".join(signature.split()))
    if not (parsed := _SIGNATURE.fullmatch(signature)):
        raise ValueError(f'A signature is like "Name(x: T, n: int32) -> y: T", not {signature!r}.')
    if parsed[1] in OPS.complete():
        raise AlreadyExistsError(f"There is already an op named {parsed[1]}.")
    if not callable(kernel) or not all(f is None or callable(f) for f in (shape, gradient)):
        raise TypeError("An op's kernel, shape rule and gradient must be functions.")
    declaration = inspect.unwrap(kernel)
    attributes = _attributes(declaration)
    op = Op(Kind.HOST, signature, declaration, stateful=stateful, registered=False)
    op.signature.declared |= attributes
    op.signature.allowed = {
        name: frozenset(map(as_dtype, options)) for name, options in (dtypes or {}).items()
    }
    _check_names(op)
    parts = _Parts(op, kernel, shape, gradient)
    op.numpy_kernel = parts.kernel
    # The user's functions may depend on more than their arguments.
    op.signature.is_opaque = True
    if shape:
        op.shape(parts.shape)
    op.joint_gradient = parts.gradient if gradient else None
    function = function_for(op, positional=True)
    OPS[op.name] = op
    return function


def _attributes(kernel: Callable[..., Any]) -> dict[str, str]:
    """The annotation of each keyword-only parameter, spelt as in Headrace's own ops."""
    attributes = {}
    for name in inspect.getfullargspec(kernel).kwonlyargs if hasattr(kernel, "__code__") else ():
        written = kernel.__annotations__.get(name, "")
        text = written if isinstance(written, str) else inspect.formatannotation(written)
        attributes[name] = re.sub(r"\w+\.", "", text)
        if not _ANNOTATION.fullmatch(attributes[name]):
            raise TypeError(
                f"The attribute {name} needs an annotation: {_ELEMENT.replace('|', ', ')}, "
                "or tuple[one of those, ...]."
            )
    return attributes


def _check_names(op: Op) -> None:
    """Each type and length of an output has to follow from the inputs or be an attribute."""
    signature = op.signature
    if any(arg.fixed in (resource, variant) for arg in (*signature.inputs, *signature.outputs)):
        raise ValueError(f"{op.name}'s kernel works on arrays, so it cannot have handles.")
    inferred = {name for arg in signature.inputs for name in (arg.type, arg.count)}
    for arg in signature.outputs:
        kind = "tuple[DType, ...]" if arg.count == "" else "DType"
        for name, needed in (None if arg.fixed else arg.type, kind), (arg.count, "int"):
            if name and name not in inferred and signature.declared.get(name) != needed:
                raise ValueError(
                    f"{name} in {op.name}'s output {arg.name} must come from an input, "
                    f"or be a keyword-only parameter `{name}: {needed}` of the kernel."
                )
    if unknown := signature.allowed.keys() - inferred - signature.declared.keys():
        raise ValueError(f"{op.name} has no type variable named {min(unknown)}.")


def _each(function: Callable[[Any], Any], grouped: Sequence[Any]) -> list[Any]:
    return [list(map(function, x)) if isinstance(x, list) else function(x) for x in grouped]


def _flat(grouped: Sequence[Any]) -> list[Any]:
    return [item for x in grouped for item in (x if isinstance(x, list) else [x])]


def _read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view


class _Parts:
    """A user's functions, with what they return checked: compiled code trusts dtypes and shapes."""

    def __init__(self, op: Op, kernel: Any, shape: Any, gradient: Any) -> None:
        self._op, self._signature = op, op.signature
        self._kernel, self._shape, self._gradient = kernel, shape, gradient

    def _attrs(self, inputs: Sequence[Any], keywords: Attrs) -> Attrs:
        """The attributes, with those that describe lists of these grouped Specs."""
        attrs = dict(keywords)
        for arg, group in zip(self._signature.inputs, inputs, strict=True):
            if arg.count is not None:
                described = len(group) if arg.count else tuple(spec.dtype for spec in group)
                attrs[arg.count or arg.type] = described
        return attrs

    def _flat_results(self, result: Any, count: int, who: str) -> list[Any]:
        try:
            if len(flat := self._signature.flatten_outputs(result)) == count:
                return flat
        except (TypeError, ValueError):
            pass
        raise InvalidArgumentError(
            f"{self._op.name} has {count} outputs, but its {who} returned {result!r:.80}."
        )

    def _shapes(self, specs: Sequence[Any], keywords: Attrs) -> list[TensorShape]:
        attrs = self._attrs(specs, keywords)
        count = sum(arg.length(attrs) for arg in self._signature.outputs)
        if self._shape is None:
            return [TensorShape(None)] * count
        try:
            result = self._shape(*_each(lambda spec: spec.shape, specs), **keywords)
        except ValueError as error:
            raise InvalidArgumentError(f"{self._op.name}: {error}") from error
        if result is None:
            return [TensorShape(None)] * count
        return list(map(TensorShape, self._flat_results(result, count, "shape rule")))

    def shape(self, *specs: Any, **keywords: Any) -> Any:
        dims = list(map(dims_of, self._shapes(specs, keywords)))
        return self._signature.group_outputs(dims, self._attrs(specs, keywords))

    def kernel(self, *arrays: Any, **keywords: Any) -> Any:
        specs: list[Spec] = _each(lambda array: spec_of(array, as_dtype(array.dtype)), arrays)
        attrs, shapes = self._attrs(specs, keywords), self._shapes(specs, keywords)
        dtypes = self._signature.output_dtypes(_flat(specs), attrs)
        with as_op_error():
            result = self._kernel(*_each(_read_only, arrays), **keywords)
            values = self._flat_results(result, len(dtypes), "kernel")
            results = [as_array(*pair)[0] for pair in zip(values, dtypes, strict=True)]
        for array, promised in zip(results, shapes, strict=True):
            if not promised.is_compatible_with(np.shape(array)):
                raise InvalidArgumentError(
                    f"{self._op.name}'s kernel returned the shape {array.shape}, "
                    f"but its shape rule gave {promised}."
                )
        return self._signature.group_outputs(results, attrs)

    def gradient(
        self, call: Call, outputs: Sequence[Tensor], grads: Grads, wanted: Sequence[bool]
    ) -> Grads:
        signature, attrs = self._signature, call.attrs
        inputs = signature.group_inputs(call.inputs, attrs)
        result = self._gradient(
            signature.group_outputs(with_zeros(grads, outputs), attrs),
            signature.group_outputs(outputs, attrs),
            *inputs,
            **signature.keywords(attrs),
        )
        parts = _flat(result if isinstance(result, list | tuple) else [result])
        if len(parts) != len(call.inputs):
            raise ValueError(
                f"{self._op.name} has {len(call.inputs)} inputs, "
                f"but its gradient returned {len(parts)} values."
            )
        return [
            None if part is None or not want else _gradient_for(tensor, part, self._op)
            for tensor, part, want in zip(call.inputs, parts, wanted, strict=True)
        ]


def _gradient_for(tensor: Tensor, part: Any, op: Op) -> Tensor:
    gradient = convert(part, tensor.dtype)
    if not gradient.shape.is_compatible_with(tensor.shape):
        raise ValueError(
            f"{op.name}'s gradient has shape {gradient.shape} for an input of shape {tensor.shape}."
        )
    return gradient
