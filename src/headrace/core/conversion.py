"""From Python values, NumPy arrays and tensor-like objects to tensors, by TensorFlow's rules."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.dtypes import DType, as_dtype
from headrace.core.registry import OPS
from headrace.core.shapes import Dimension, TensorShape
from headrace.core.spec import Array
from headrace.core.state import current_tracer, state
from headrace.core.tensor import EagerTensor, Tensor

# Pairs of a class and `convert(value, dtype=, name=, as_ref=)`, which may return NotImplemented.
CONVERTERS: list[tuple[Any, Callable[..., Any]]] = []

# For each kind of Python value, the kinds of dtype that it may become, and its default.
_MAY_BECOME = {"b": "biufc", "i": "iufc", "u": "iufc", "f": "fc", "c": "c", "O": "O"}
_DEFAULTS = {"b": dtypes.bool, "f": dtypes.float32, "c": dtypes.complex128, "O": dtypes.string}
_LITERALS = frozenset({bool, int, float, complex, str, bytes})
_NEVER_TENSORS = _LITERALS | {np.ndarray}
_PLAIN = _NEVER_TENSORS | {list, tuple}
# Every float type holds numbers of this size, so their conversion needs no check.
_MODEST = 65504


def convert(value: Any, dtype: DType | None = None, hint: DType | None = None) -> Tensor:
    """The value as a tensor: of `dtype` if given, and else of `hint` if it suits the value."""
    if isinstance(value, Tensor):
        tensor: Tensor | None = value
    elif type(value) in _NEVER_TENSORS:
        tensor = None
    else:
        tensor = _from_tensor_like(value, dtype, hint)
    if tensor is None:
        return constant(*as_array(value, dtype, hint))
    if dtype is not None and tensor.dtype is not dtype:
        raise ValueError(
            f"A tensor of dtype {dtype.name} is needed, but this one has dtype "
            f"{tensor.dtype.name}. Use tf.cast to change it."
        )
    return tensor


def convert_together(values: Iterable[Any], hint: DType | None = None) -> list[Tensor]:
    """Operands that should share a dtype: plain values take that of the first tensor among them.

    Tensors of different dtypes are returned as they are, for the op to refuse.
    """
    items = [convert(value) if is_tensor_like(value) else value for value in values]
    dtype = next((item.dtype for item in items if isinstance(item, Tensor)), None)
    for index, item in enumerate(items):
        if not isinstance(item, Tensor):
            items[index] = tensor = convert(item, dtype, hint)
            dtype, hint = (None, tensor.dtype) if dtype is None else (dtype, hint)
    return items


def constant(array: Array, dtype: DType) -> Tensor:
    """A tensor that takes this array over; under a tracer, a Const op."""
    if state.stack and current_tracer() is not None:
        return OPS["Const"](value=array, dtype=dtype)
    return EagerTensor(array, dtype)


def is_tensor_like(value: Any) -> bool:
    """Whether the value is a tensor, or has a dtype of its own and converts itself to one."""
    if isinstance(value, Tensor):
        return True
    # A failed look-up on a class is slow.
    return type(value) not in _PLAIN and hasattr(type(value), "__tf_tensor__")


def as_array(
    value: Any, dtype: DType | None = None, hint: DType | None = None
) -> tuple[Array, DType]:
    """A private copy of a Python or NumPy value, and its dtype."""
    wanted = dtype or hint
    if type(value) in (float, int) and wanted and wanted.kind == "f" and abs(value) <= _MODEST:
        return np.array(value, wanted.numpy), wanted
    if (wanted is None or wanted is dtypes.int32) and _is_sizes(value):
        return np.array(value, np.int32), dtypes.int32
    if isinstance(value, np.ndarray | np.generic) or hasattr(value, "__array__"):
        array = np.asarray(value)
        if array.dtype != object:
            return _from_numpy(array, dtype, hint)
        if array.size == 0:
            hint = hint or dtypes.string
        value = array.tolist() if array.size else np.empty(array.shape)
    return _from_python(value, dtype, hint)


def _is_sizes(value: Any) -> bool:
    """Whether the value is like most axes and shapes: a few integers that need no range check."""
    items = value if type(value) in (list, tuple) else (value,)
    for item in items:
        if type(item) is not int or not -(1 << 31) <= item < 1 << 31:
            return False
    return bool(items)


def _from_tensor_like(value: Any, dtype: DType | None, hint: DType | None) -> Tensor | None:
    if type(value) in (list, tuple) and _LITERALS.issuperset(map(type, value)):
        return None
    if hasattr(type(value), "__tf_tensor__"):
        tensor = value.__tf_tensor__(dtype=dtype, name=None)
        return tensor if isinstance(tensor, Tensor) else convert(tensor)
    for kind, converter in CONVERTERS:
        if isinstance(value, kind):
            tensor = converter(value, dtype=dtype, name=None, as_ref=False)
            if tensor is not NotImplemented:
                return tensor
    if hasattr(type(value), "_type_spec"):
        raise ValueError(f"A dense tensor is needed here, not a {type(value).__name__}.")
    if isinstance(value, list | tuple) and (first := _first_tensor(value)) is not None:
        own = convert(first).dtype
        target = dtype or own
        items = [convert(item, None if is_tensor_like(item) else target) for item in value]
        if target is not own and target.kind in _MAY_BECOME[own.kind].strip("O"):
            items = [x if x.dtype is target else OPS["Cast"](x, DstT=target) for x in items]
        return OPS["Pack"](items)
    return None


def _first_tensor(items: Sequence[Any]) -> Any:
    if _LITERALS.issuperset(map(type, items)):
        return None
    for item in items:
        if is_tensor_like(item):
            return item
        if isinstance(item, list | tuple) and (found := _first_tensor(item)) is not None:
            return found
    return None


def _from_numpy(array: Array, dtype: DType | None, hint: DType | None) -> tuple[Array, DType]:
    own = as_dtype(array.dtype)
    if dtype is None:
        dtype = hint if hint and hint.kind in _MAY_BECOME[own.kind] else own
        # An index that wrapped around would address another element, instead of being refused.
        if dtype is not own and array.size and not _fits(array, dtype):
            dtype = own
    if (own is dtypes.string) != (dtype.kind == "O"):
        raise TypeError(f"An array of dtype {array.dtype} cannot become {dtype.name}.")
    if own is dtypes.string:
        return _encoded(array), own
    if own is dtype:
        return np.array(array, dtype.numpy, order="C"), dtype
    source = array.real if own.is_complex and not dtype.is_complex else array
    result = state.quietly(np.array, source, dtype.numpy, order="C")
    if dtype.kind not in _MAY_BECOME[own.kind] and not np.array_equal(result, array):
        raise TypeError(
            f"This {own.name} array would lose part of its value as {dtype.name}. "
            "Use tf.cast if that is intended."
        )
    return result, dtype


def _from_python(value: Any, dtype: DType | None, hint: DType | None) -> tuple[Array, DType]:
    if isinstance(value, TensorShape):
        if not value.is_fully_defined():
            raise ValueError(f"Only a fully known shape is a tensor, and this is {value}.")
        value, hint = value.as_list(), hint or dtypes.int32
    try:
        array = np.array(int(value) if isinstance(value, Dimension) else value)
    except ValueError:
        raise ValueError("A tensor needs rows of equal length, and these are uneven.") from None
    if array.size == 0:
        dtype = dtype or hint or dtypes.float32
        return np.empty(array.shape, dtype.numpy), dtype
    if array.dtype == object and (wanted := dtype or hint) and wanted.kind in "fc":
        array = _huge_as_floats(array)
    if array.dtype.kind in "OSU":
        array = _encoded(np.array(value, object))
    own = _natural_dtype(value, array)
    if dtype is None:
        dtype = hint if hint and hint.kind in _MAY_BECOME[own.kind] and _fits(array, hint) else own
    elif dtype.kind not in _MAY_BECOME[own.kind] or dtype in (dtypes.resource, dtypes.variant):
        raise TypeError(f"Cannot convert {value!r:.80} to a tensor of dtype {dtype.name}.")
    elif dtype in dtypes.INDEX and not _fits(array, dtype):
        raise TypeError(f"{value!r:.80} does not fit in {dtype.name}.")
    return state.quietly(array.astype, dtype.numpy, copy=False), dtype


def _huge_as_floats(array: Array) -> Array:
    """NumPy keeps integers of more than 64 bits as objects, although a float can hold them."""
    numbers = all(isinstance(item, int | float) for item in array.flat)
    return array.astype(np.float64) if numbers else array


def _natural_dtype(value: Any, array: Array) -> DType:
    """Python's numbers are 32 bits wide where they fit. NumPy's floats keep their width."""
    own = as_dtype(array.dtype)
    if own.is_integer:
        return dtypes.int32 if _fits(array, dtypes.int32) else own
    while isinstance(value, list | tuple):
        value = value[0]
    if own.kind in "fc" and isinstance(value, np.ndarray | np.generic):
        first = as_dtype(value.dtype)
        return first if first.kind == own.kind else _DEFAULTS[own.kind]
    return _DEFAULTS[own.kind]


def _fits(array: Array, dtype: DType) -> bool:
    if not dtype.is_integer:
        return True
    low, high = (array.min(), array.max()) if array.ndim else (array, array)
    bits = 8 * dtype.size
    lowest = 0 if dtype.is_unsigned else -(1 << (bits - 1))
    return lowest <= int(low) and int(high) < lowest + (1 << bits)


def _encoded(array: Array) -> Array:
    """An object array of bytes, from any array of text."""
    result = np.empty(array.size, object)
    for index, item in enumerate(array.ravel().tolist()):
        if not isinstance(item, str | bytes):
            raise ValueError(
                f"Cannot put {item!r:.80} in a tensor: the elements must be all text or all "
                "numbers of at most 64 bits."
            )
        result[index] = item.encode() if isinstance(item, str) else bytes(item)
    return result.reshape(array.shape)
