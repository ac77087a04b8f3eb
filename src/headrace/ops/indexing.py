"""What `tensor[key]` does."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.conversion import constant, convert, is_tensor_like
from headrace.core.registry import HOOKS
from headrace.core.state import state
from headrace.core.tensor import EagerTensor, Tensor
from headrace.ops import elementwise, gather, slicing

_INDEX_DTYPES = dtypes.INDEX | {dtypes.int16}
_PLAIN = frozenset({int, type(None), type(...)})


def getitem(x: Any, key: Any) -> Tensor:
    """Indexes by integers, scalar tensors, slices, None and `...`, or by one boolean mask."""
    if type(x) is EagerTensor and not state.stack and (plain := _plain_key(key)) is not None:
        try:
            return EagerTensor(x._array[plain], x.dtype)
        except (IndexError, ValueError):
            pass  # The op says what is wrong.
    if _is_mask(key):
        return gather.boolean_mask(convert(x), convert(key))
    bounds, masks = slice_arguments(key)
    return slicing.strided_slice(x, *bounds, **masks, name="strided_slice")


def _plain_key(key: Any) -> tuple[Any, ...] | None:
    """The key for NumPy, if it means the same there. An ellipsis keeps the result an array."""
    entries = list(key) if type(key) is tuple else [key]
    for position, entry in enumerate(entries):
        if type(entry) is EagerTensor and entry.dtype in _INDEX_DTYPES and not entry._array.ndim:
            entries[position] = entry._array.item()
        elif type(entry) is slice:
            if not _PLAIN.issuperset((type(entry.start), type(entry.stop), type(entry.step))):
                return None
        elif type(entry) not in _PLAIN:
            return None
    return tuple(entries) if ... in entries else (*entries, ...)


def _is_mask(key: Any) -> bool:
    dtype = getattr(key, "dtype", None)
    return type(key) is bool or (dtype is not None and dtype.kind == "b")


def slice_arguments(key: Any) -> tuple[list[Tensor], dict[str, int]]:
    """StridedSlice's begin, end and strides for a key, and its five masks by name."""
    rows = []
    begin_mask = end_mask = ellipsis_mask = new_axis_mask = shrink_axis_mask = 0
    for position, entry in enumerate(key if isinstance(key, tuple | list) else (key,)):
        bit = 1 << position
        if isinstance(entry, slice):
            begin_mask |= bit * (entry.start is None)
            end_mask |= bit * (entry.stop is None)
            rows.append((_index(entry.start, 0), _index(entry.stop, 0), _index(entry.step, 1)))
        elif entry is None or entry is ...:
            new_axis_mask |= bit * (entry is None)
            ellipsis_mask |= bit * (entry is ...)
            rows.append((0, 0, 1))
        else:
            shrink_axis_mask |= bit
            index = _index(entry, 0)
            rows.append((index, index + 1, 1))
    return _vectors(list(zip(*rows, strict=True)) or [(), (), ()]), {
        "begin_mask": begin_mask,
        "end_mask": end_mask,
        "ellipsis_mask": ellipsis_mask,
        "new_axis_mask": new_axis_mask,
        "shrink_axis_mask": shrink_axis_mask,
    }


def _index(value: Any, default: int) -> Any:
    """An int, or a scalar tensor that has no value yet."""
    if value is None or type(value) is int:
        return default if value is None else value
    if is_tensor_like(value):
        tensor = convert(value)
        if tensor.dtype in _INDEX_DTYPES and tensor.shape.rank in (0, None):
            return int(tensor) if type(tensor) is EagerTensor else tensor
    elif hasattr(value, "__index__") and not getattr(value, "ndim", 0):
        return operator.index(value)
    raise TypeError(
        "A tensor is indexed by integers, integer scalar tensors, slices, None and `...`, "
        f"not by {value!r:.200}. Use tf.gather or tf.gather_nd for several indices."
    )


def _vectors(columns: list[tuple[Any, ...]]) -> list[Tensor]:
    """Begin, end and strides in one dtype, which is int64 only if some entry needs that."""
    entries = [entry for column in columns for entry in column]
    if all(type(entry) is int for entry in entries):
        try:
            table, dtype = np.array(columns, np.int32), dtypes.int32
        except OverflowError:
            bounded = np.array(columns, object).clip(-(1 << 62), 1 << 62)
            table, dtype = bounded.astype(np.int64), dtypes.int64
        return [constant(row, dtype) for row in table]
    wide = any(abs(e) >> 31 if type(e) is int else e.dtype is dtypes.int64 for e in entries)
    dtype = dtypes.int64 if wide else dtypes.int32
    return [
        convert([e if type(e) is int else elementwise.cast_to(e, dtype) for e in column], dtype)
        for column in columns
    ]


HOOKS.update(getitem=getitem, slice_arguments=slice_arguments)
