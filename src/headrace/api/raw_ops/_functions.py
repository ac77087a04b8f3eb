"""Makes the function for an op from its signature."""

from __future__ import annotations

import inspect
import keyword
import numbers
import operator
from collections import namedtuple
from collections.abc import Callable
from itertools import zip_longest
from typing import Any

import numpy as np

from headrace.core.conversion import convert
from headrace.core.dtypes import as_dtype
from headrace.core.op import Op
from headrace.core.shapes import TensorShape
from headrace.core.state import using_stack
from headrace.graph.graph import newest_operation

_RENAMED = {
    ("ExpandDims", "dim"): "axis",
    ("Select", "t"): "x",
    ("Select", "e"): "y",
    ("Split", "split_dim"): "axis",
    ("SplitV", "split_dim"): "axis",
    ("Squeeze", "squeeze_dims"): "axis",
    ("Where", "input"): "condition",
}


def _as_array(value: Any) -> Any:
    if hasattr(value, "tensor_shape"):
        from headrace.formats.tensors import decode_tensor

        return decode_tensor(value)
    with using_stack():
        return convert(value)._array


def _typed(kinds: Any, change: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def checked(value: Any) -> Any:
        if not isinstance(value, kinds):
            raise TypeError
        return change(value)

    return checked


_NORMALISERS: dict[str, Callable[[Any], Any]] = {
    "bool": _typed(bool | np.bool_, bool),
    "int": operator.index,
    "float": _typed(numbers.Real, float),
    "str": _typed(str | bytes, lambda text: text if isinstance(text, str) else text.decode()),
    "DType": as_dtype,
    "TensorShape": TensorShape,
    "Array": _as_array,
    "FuncGraph": lambda function: getattr(function, "graph", function),
}


def _attribute(op: Op, name: str, value: Any) -> Any:
    """The value in the form that the attribute's annotation names."""
    kind = op.signature.declared[name].removesuffix(" | None")
    element = kind.removeprefix("tuple[").removesuffix(", ...]")
    try:
        normalise = _NORMALISERS[element]
        return normalise(value) if element == kind else tuple(map(normalise, value))
    except TypeError:
        raise TypeError(f"{op.name} needs {name} to be {kind}, not {value!r:.80}.") from None


def keyword_for(op: Op, name: str) -> str:
    """What Python calls one of the op's inputs or attributes."""
    renamed_axis = name == "reduction_indices" and op.name != "ReduceJoin"
    name = "axis" if renamed_axis else _RENAMED.get((op.name, name), name)
    return f"{name}_" if keyword.iskeyword(name) or name == "name" else name


def function_for(op: Op, positional: bool = False) -> Callable[..., Any]:
    """Its arguments go by keyword. If `positional`, the inputs may also go by position."""
    signature, empty = op.signature, inspect.Parameter.empty
    # An attribute that is the type of an input comes from that input.
    implied = {arg.type: arg for arg in signature.inputs if arg.type in signature.declared}
    attributes = [name for name in signature.declared if name not in implied and name[0] != "_"]
    defaults: dict[str, Any] = {arg.name: empty for arg in signature.inputs}
    defaults |= {name: signature.defaults.get(name, empty) for name in attributes}
    defaults = {keyword_for(op, name): default for name, default in defaults.items()} | {
        "name": None
    }
    kinds = [inspect.Parameter.POSITIONAL_OR_KEYWORD] * (len(signature.inputs) * positional)
    parameters = inspect.Signature(
        [
            inspect.Parameter(name, kind or inspect.Parameter.KEYWORD_ONLY, default=default)
            for (name, default), kind in zip_longest(defaults.items(), kinds)
        ]
    )
    fields = [arg.name for arg in signature.outputs]
    outputs: Any = namedtuple(op.name, fields, rename=True)  # type: ignore[misc]

    def function(*args: Any, **given: Any) -> Any:
        try:
            given = parameters.bind(*args, **given).arguments
        except TypeError as error:
            raise TypeError(f"tf.raw_ops.{op.name}{parameters}: {error}") from None
        inputs = {arg: given[keyword_for(op, arg.name)] for arg in signature.inputs}
        attrs = {
            name: _attribute(op, name, value)
            for name in attributes
            if (value := given.get(keyword_for(op, name))) is not None
        }
        for name, arg in implied.items():
            parts = [convert(x) for x in ([inputs[arg]] if arg.count is None else inputs[arg])]
            inputs[arg] = parts[0] if arg.count is None else parts
            attrs[name] = tuple(x.dtype for x in parts) if arg.count == "" else parts[0].dtype
        result = op(*inputs.values(), name=given.get("name"), **attrs)
        if not fields:
            return newest_operation()
        return outputs(*result) if len(fields) > 1 else result

    function.__name__ = function.__qualname__ = op.name
    function.__doc__ = op.__doc__ or f"The op {op.name}, with its arguments by keyword."
    vars(function)["__signature__"] = parameters
    return function
