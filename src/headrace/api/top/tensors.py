"""Turning values into tensors, and asking what is known of a tensor."""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.core import conversion, dtypes, nest
from headrace.core.borrowed import lasting
from headrace.core.conversion import convert, is_tensor_like
from headrace.core.dtypes import DType, as_dtype
from headrace.core.inference import fold
from headrace.core.op import Op
from headrace.core.registry import HOOKS, OPS
from headrace.core.shapes import TensorShape
from headrace.core.spec import UNKNOWN, Array, Spec
from headrace.core.state import state, using_stack
from headrace.core.tensor import EagerTensor, Tensor, TensorLike, executing_eagerly
from headrace.core.type_spec import CompositeTensor
from headrace.graph.graph import SymbolicTensor
from headrace.ops import movement

__all__ = [
    "constant",
    "convert_to_tensor",
    "ensure_shape",
    "get_static_value",
    "guarantee_const",
    "identity",
    "identity_n",
    "is_symbolic_tensor",
    "is_tensor",
    "rank",
    "register_tensor_conversion_function",
    "shape",
    "shape_n",
    "size",
    "stop_gradient",
]

# Inference follows only small integer values. Through these ops, the others are found on request.
_FOLLOWED = frozenset({"Cast", "ConcatV2", "Fill", "Identity", "Pack", "Range", "Split", "Unpack"})
_PLAIN = (int, float, complex, str, bytes, np.ndarray, np.generic)
_priorities: dict[Callable[..., Any], int] = {}


def constant(
    value: Any, dtype: Any = None, shape: Any = None, name: str | None = "Const"
) -> Tensor:
    """A tensor whose value is known now. With `shape`, it is reshaped or a scalar is repeated."""
    dtype = _optional_dtype(dtype)
    if isinstance(value, EagerTensor) and dtype not in (None, value.dtype):
        raise TypeError(f"This {value.dtype.name} tensor is not {dtype.name}. Use tf.cast.")
    eager = executing_eagerly()
    if isinstance(value, EagerTensor) and shape is None and eager:
        return value
    if not eager and any(
        is_tensor_like(x) and not isinstance(x, EagerTensor) for x in nest.flatten(value)
    ):
        raise TypeError(f"In a graph, {value!r:.80} is not constant. Use tf.convert_to_tensor.")
    if state.stack:
        with using_stack():
            tensor = _converted(value, dtype)
    else:
        tensor = _converted(value, dtype)
    array = tensor._array if shape is None else _shaped(tensor._array, TensorShape(shape))
    if eager:
        return placed(EagerTensor(array, tensor.dtype))
    return movement.const(value=lasting(array), dtype=tensor.dtype, name=name)


def placed(tensor: Tensor) -> Tensor:
    """A new constant on the scope's device. Those that ops make of their operands stay here."""
    is_moved = state.stack and state.device_name and type(tensor) is EagerTensor
    return HOOKS["copy_to_scope"](tensor) if is_moved else tensor


def _optional_dtype(dtype: Any) -> Any:
    return None if dtype is None else as_dtype(dtype)


def _converted(value: Any, dtype: DType | None, hint: DType | None = None) -> Tensor:
    """Unlike an operand, a NumPy array is cast to whatever numeric dtype is asked for by name."""
    if dtype and isinstance(value, np.ndarray | np.generic):
        kinds = value.dtype.kind + dtype.kind
        if kinds[0] in "iuf" and kinds[1] in "biu":
            value = state.quietly(value.astype, dtype.numpy, copy=False)
    return convert(value, dtype, hint)


def _shaped(array: Array, shape: TensorShape) -> Array:
    dims = shape.as_list()
    if not shape.is_fully_defined():
        raise ValueError(f"A constant needs a fully known shape, not {shape}.")
    if array.size == math.prod(dims):
        return array.reshape(dims)
    if array.size != 1:
        raise TypeError(f"The {array.size} elements given cannot fill a constant of shape {shape}.")
    return np.full(dims, array.reshape(()), array.dtype)


def convert_to_tensor(
    value: Any, dtype: Any = None, dtype_hint: Any = None, name: str | None = None
) -> Tensor:
    """The value as a tensor: of `dtype` if given, and else of `dtype_hint` if that suits it."""
    dtype, hint = _optional_dtype(dtype), _optional_dtype(dtype_hint)
    if name and state.stack and all(isinstance(leaf, _PLAIN) for leaf in nest.flatten(value)):
        with using_stack():
            value = _converted(value, dtype, hint)
        value = value if executing_eagerly() else constant(value, name=name)
        return placed(value)
    tensor = _converted(value, dtype, hint)
    return placed(tensor) if state.stack and not is_tensor_like(value) else tensor


def register_tensor_conversion_function(
    base_type: Any, conversion_func: Callable[..., Any], priority: int = 100
) -> None:
    """Teaches ops to take a class: `conversion_func(value, dtype, name, as_ref)` gives a tensor.

    Functions with a lower priority are tried first, and may return NotImplemented.
    """
    kinds = base_type if isinstance(base_type, tuple) else (base_type,)
    if not all(isinstance(kind, type) for kind in kinds) or not callable(conversion_func):
        raise TypeError(
            f"A class and a function are needed, not {base_type} and {conversion_func}."
        )
    if any(issubclass(kind, int | float | np.generic | np.ndarray) for kind in kinds):
        raise TypeError("The conversion of numbers and NumPy arrays cannot be replaced.")
    _priorities[conversion_func] = priority
    pair = base_type, conversion_func
    bisect.insort(conversion.CONVERTERS, pair, key=lambda pair: _priorities.get(pair[1], 100))


def is_tensor(x: Any) -> bool:
    """Whether ops take the value as it is: a dense, sparse or ragged tensor, or a variable."""
    return isinstance(x, TensorLike) or getattr(x, "is_tensor_like", False)


def is_symbolic_tensor(tensor: Any) -> bool:
    """Whether the value is a tensor of a graph."""
    return isinstance(tensor, SymbolicTensor)


def get_static_value(tensor: Any, partial: bool = False) -> Any:
    """The value, if it is known before the graph runs, and otherwise None.

    With `partial`, a vector of sizes that is known in part has None for the others.
    """
    if not isinstance(tensor, Tensor):
        return None if is_tensor(tensor) else tensor
    if isinstance(tensor, EagerTensor):
        return tensor.numpy()
    spec = _followed(tensor)
    if spec.constant is not None:
        return spec.constant.copy()
    if partial and spec.value is not None and spec.rank:
        return np.where(spec.value == UNKNOWN, np.array(None), spec.value)
    return None


def _followed(tensor: Tensor, depth: int = 16) -> Spec:
    """The Spec, with the value if that follows from constants at most `depth` ops away."""
    if not depth or tensor.spec.value is not None or not isinstance(tensor, SymbolicTensor):
        return tensor.settled_spec
    op = tensor.op
    if op.type not in _FOLLOWED:
        return tensor.spec
    specs = fold(op.definition, [_followed(source, depth - 1) for source in op.inputs], op.attrs)
    if not specs:
        return tensor.spec
    tensor.graph.prevent_feeding(tensor)
    return specs[tensor.value_index]


def shape(input: Any, out_type: Any = None, name: str | None = None) -> Tensor:
    """The sizes of a tensor, as a vector."""
    return movement.shape(input, out_type=as_dtype(out_type or dtypes.int32), name=name)


def shape_n(input: Any, out_type: Any = dtypes.int32, name: str | None = None) -> list[Tensor]:
    """The shape of each of several tensors."""
    return movement.shape_n(input, out_type=as_dtype(out_type), name=name)


def size(input: Any, out_type: Any = None, name: str | None = None) -> Tensor:
    """The number of elements."""
    dtype = as_dtype(out_type or dtypes.int32)
    if dtype in dtypes.INDEX:
        return movement.size(input, out_type=dtype, name=name)
    return OPS["Cast"](movement.size(input, out_type=dtypes.int64), DstT=dtype, name=name)


def rank(input: Any, name: str | None = None) -> Tensor:
    """The number of axes."""
    return movement.rank(input, name=name)


def ensure_shape(x: Any, shape: Any, name: str | None = None) -> Tensor:
    """Checks the shape when the op runs, and makes it known to the rest of the trace."""
    return movement.ensure_shape(x, shape=TensorShape(shape), name=name)


def identity(input: Any, name: str | None = None) -> Any:
    """Another tensor with the same value."""
    return _on_components(movement.identity, input, name)


def identity_n(input: Any, name: str | None = None) -> list[Tensor]:
    """The identity of several tensors, as one op."""
    return movement.identity_n(input, name=name)


def stop_gradient(input: Any, name: str | None = None) -> Any:
    """The same value, which derivatives treat as a constant."""
    return _on_components(movement.stop_gradient, input, name)


def _on_components(op: Op, value: Any, name: str | None) -> Any:
    if isinstance(value, CompositeTensor):
        return nest.map_structure(lambda part: op(part, name=name), value, expand_composites=True)
    return op(value, name=name)


def guarantee_const(input: Any, name: str | None = None) -> Tensor:
    """The tensor, with a promise to the compiler that it never changes. The promise is not used."""
    return movement.identity(input, name=name or "GuaranteeConst")
