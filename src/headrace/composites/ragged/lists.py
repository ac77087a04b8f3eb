"""Between nested Python lists and row partitions."""

from __future__ import annotations

from itertools import accumulate, chain, pairwise
from typing import Any

import numpy as np

from headrace.core.spec import Array


def _is_row(item: Any) -> bool:
    return isinstance(item, list | tuple | range) or bool(getattr(item, "ndim", 0))


def _rank(items: Any) -> tuple[int, bool]:
    """How deep the lists are nested, and whether any scalar fixes that depth."""
    rank, level = 0, [items]
    while level:
        rows = sum(map(_is_row, level))
        if not rows:
            return rank, True
        if rows < len(level):
            raise ValueError("Every scalar of a ragged constant must be at the same depth.")
        rank, level = rank + 1, list(chain.from_iterable(level))
    return rank, False


def split_lists(
    items: Any, ragged_rank: int | None, inner_shape: Any
) -> tuple[list[list[int]], Any, list[int] | None]:
    """The row splits of each ragged axis, the flat values, and the shape that those must have."""
    rank, fixed = _rank(items)
    if not rank:
        if ragged_rank or inner_shape:
            raise ValueError(f"The scalar {items!r} has no ragged or inner axes.")
        return [], items, None
    inner = None if inner_shape is None else list(inner_shape)
    if ragged_rank is None:
        ragged_rank = max(0, rank - 1 - len(inner or ()))
    if ragged_rank < 0 or (fixed and ragged_rank >= rank):
        raise ValueError(f"Lists of depth {rank} cannot have ragged_rank {ragged_rank}.")
    if inner is not None and fixed and rank != ragged_rank + len(inner) + 1:
        raise ValueError(
            f"Lists of depth {rank} cannot have ragged_rank {ragged_rank} and inner_shape {inner}."
        )
    splits = []
    for _ in range(ragged_rank):
        splits.append([0, *accumulate(map(len, items))])
        items = list(chain.from_iterable(items))
    if inner is not None and len(items) and list(np.shape(items)[1:]) != inner:
        raise ValueError(f"The values have shape {np.shape(items)[1:]}, not inner_shape {inner}.")
    return splits, items, None if inner is None else [len(items), *inner]


def to_lists(splits: list[Array], flat: Array) -> list[Any]:
    items = flat.tolist()
    for level in reversed(splits):
        items = [items[start:end] for start, end in pairwise(level.tolist())]
    return items


def to_array(splits: list[Array], items: Array) -> Array:
    """An axis whose rows are equally long is an axis of the array. Others hold arrays."""
    for level in reversed(splits):
        lengths = np.diff(level)
        if (lengths == lengths[:1]).all():
            items = items.reshape(len(lengths), lengths.max(initial=0), *items.shape[1:])
        else:
            rows = (items[start:end] for start, end in pairwise(level.tolist()))
            items = np.fromiter(rows, object, len(lengths))
    return items


def summary(item: Any) -> str:
    """An array of arrays as nested lists, wrapped and shortened by NumPy's options."""
    if isinstance(item, np.ndarray) and item.size:
        return np.array2string(item, separator=", ", formatter={"all": summary})
    return str(item.tolist() if isinstance(item, np.ndarray) else item)


class RaggedTensorValue:
    """A ragged tensor made of NumPy arrays, as a Session gives and takes it."""

    def __init__(self, values: Any, row_splits: Array) -> None:
        self.values, self.row_splits = values, row_splits

    @property
    def flat_values(self) -> Array:
        """The values with every ragged axis joined."""
        return getattr(self.values, "flat_values", self.values)

    @property
    def nested_row_splits(self) -> tuple[Array, ...]:
        """The `row_splits` of each ragged axis, outermost first."""
        return self.row_splits, *getattr(self.values, "nested_row_splits", ())

    dtype = property(lambda self: self.values.dtype, doc="The NumPy type of the elements.")
    ragged_rank = property(lambda self: len(self.nested_row_splits), doc="How many are ragged.")

    @property
    def shape(self) -> tuple[int | None, ...]:
        """The sizes, with None for each ragged axis."""
        return len(self.row_splits) - 1, None, *self.values.shape[1:]

    def to_list(self) -> list[Any]:
        """The value as nested Python lists."""
        return to_lists(list(self.nested_row_splits), self.flat_values)

    def __repr__(self) -> str:
        return f"tf.RaggedTensorValue(values={self.values!r}, row_splits={self.row_splits!r})"


def nested_value(flat: Any, splits: list[Any]) -> Any:
    for level in reversed(splits):
        flat = RaggedTensorValue(flat, level)
    return flat
