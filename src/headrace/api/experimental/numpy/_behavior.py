"""Makes tensors behave as NumPy's arrays do, by exchanging the hooks behind their operators."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import headrace as tf
from headrace.api.experimental.numpy import _pointwise, _reducing, _shaping
from headrace.api.experimental.numpy._types import asarray, promoted, settings
from headrace.core.conversion import is_tensor_like
from headrace.core.registry import HOOKS
from headrace.ops.sizes import sizes, static_rank

__all__ = ["experimental_enable_numpy_behavior"]

_PROMOTING = "add sub mul truediv floordiv mod pow and or xor lt le gt ge eq ne"
_USUAL = {name: HOOKS[name] for name in (*_PROMOTING.split(), "matmul", "getitem")}


def experimental_enable_numpy_behavior(
    prefer_float32: bool = False, dtype_conversion_mode: str = "legacy"
) -> None:
    """Gives all tensors NumPy's indexing, its methods such as `reshape`, and its type promotion.

    With `prefer_float32`, Python's floats are float32. The mode "off" leaves out the promotion.
    """
    if dtype_conversion_mode in ("safe", "all"):
        raise NotImplementedError("Promotion with weak tensors is not implemented. Use 'legacy'.")
    if dtype_conversion_mode not in ("legacy", "off"):
        raise ValueError(f"There is no dtype_conversion_mode {dtype_conversion_mode!r}.")
    settings.prefer_float32 = prefer_float32
    HOOKS.update(_USUAL, getitem=_getitem)
    if dtype_conversion_mode == "legacy":
        HOOKS.update({name: _promoting(_USUAL[name]) for name in _PROMOTING.split()})
        HOOKS.update(matmul=_reducing.matmul)
    for name, method in _METHODS.items():
        setattr(tf.Tensor, name, method)


def _promoting(operator: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def apply(x: Any, y: Any) -> Any:
        alike = is_tensor_like(x) and is_tensor_like(y) and x.dtype is y.dtype
        if alike or not (_is_numbers(x) and _is_numbers(y)):
            return operator(x, y)
        return operator(*promoted(x, y))

    return apply


def _is_numbers(value: Any) -> bool:
    if is_tensor_like(value) or isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "biufc"
    if isinstance(value, list | tuple):
        return all(map(_is_numbers, value))
    return isinstance(value, int | float | complex)


def _is_array(entry: Any) -> bool:
    if isinstance(entry, list | tuple | bool):
        return True
    return hasattr(entry, "dtype") and (entry.dtype.kind == "b" or len(entry.shape) > 0)


def _getitem(x: Any, key: Any) -> Any:
    listed = isinstance(key, list) and any(isinstance(e, slice | None) or e is ... for e in key)
    entries = list(key) if listed or isinstance(key, tuple) else [key]
    if not any(map(_is_array, entries)):
        return _USUAL["getitem"](x, key)
    x = asarray(x)
    basic, indices = _split_key(entries, x)
    axes = list(indices)
    x = _shaping.moveaxis(_USUAL["getitem"](x, tuple(basic)), axes, range(len(axes)))
    columns = _shaping.broadcast_arrays(*map(_shaping.from_start, indices.values(), sizes(x)))
    result, rank = tf.gather_nd(x, tf.stack(columns, -1)), static_rank(columns[0])
    places = [i for i, e in enumerate(entries) if not (isinstance(e, slice | None) or e is ...)]
    # The indices' axes go where the indices stood if those were adjacent, and otherwise first.
    if places[-1] - places[0] >= len(places):
        return result
    return _shaping.moveaxis(result, range(rank), range(axes[0], axes[0] + rank))


def _split_key(entries: list[Any], x: Any) -> tuple[list[Any], dict[int, Any]]:
    """A key of slices and None, and the indices to be taken along some axes of its result."""
    entries = [e if isinstance(e, slice | None) or e is ... else asarray(e) for e in entries]
    masks = [e for e in entries if isinstance(e, tf.Tensor) and e.dtype.is_bool]
    used = sum(e is not None and e is not ... for e in entries)
    used += sum(static_rank(mask) - 1 for mask in masks)
    if used > (rank := static_rank(x)):
        raise IndexError(f"An array of rank {rank} cannot be indexed along {used} axes.")
    basic: list[Any] = []
    indices = {}
    for entry in entries:
        if not isinstance(entry, tf.Tensor):
            basic += [slice(None)] * (rank - used) if entry is ... else [entry]
            continue
        if entry.dtype.kind not in "biu" and entry.shape.num_elements() != 0:
            raise IndexError(f"Indices must be integers or booleans, not {entry.dtype.name}.")
        covered = x.shape[len(basic) - basic.count(None) :][: entry.shape.rank]
        if entry.dtype.is_bool and not covered.is_compatible_with(entry.shape):
            raise IndexError(f"A mask of shape {entry.shape} cannot cover axes of shape {covered}.")
        for column in _pointwise.nonzero(entry) if entry.dtype.is_bool else [entry]:
            indices[len(basic)] = column
            basic.append(None if entry.dtype.is_bool and entry.shape.rank == 0 else slice(None))
    return basic, indices


def _spread(arguments: tuple[Any, ...]) -> Any:
    """NumPy's methods take a shape or a permutation whole, or as separate arguments."""
    return arguments[0] if len(arguments) == 1 else arguments


_METHODS = {
    "T": property(_shaping.transpose),
    "__round__": _pointwise.around,
    "astype": asarray,
    "clip": _pointwise.clip,
    "data": property(lambda x: x),
    "flatten": _shaping.flatten,
    "max": _reducing.amax,
    "mean": _reducing.mean,
    "min": _reducing.amin,
    "ravel": _shaping.ravel,
    "reshape": lambda x, *shape, order="C": _shaping.reshape(x, _spread(shape), order),
    "size": property(lambda x: x.shape.num_elements()),
    "tolist": lambda x: np.asarray(x).tolist(),
    "transpose": lambda x, *order, axes=None: _shaping.transpose(x, _spread(order or (axes,))),
}
