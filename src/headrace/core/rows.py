"""What the kernels of sparse, ragged and string ops share: arrays that hold rows of many lengths.

Such kernels often get a handful of values, so they prefer the methods of arrays to NumPy's
functions, and `count_nonzero` to `any`. Each saves a microsecond or more.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from headrace.core.errors import InvalidArgumentError
from headrace.core.spec import Array


def splits_of(lengths: Array) -> Array:
    """Where each of several rows starts in a vector that holds them all, and where that ends."""
    splits = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, dtype=np.int64, out=splits[1:])
    return splits


def lengths_of(splits: Array) -> Array:
    return splits[1:] - splits[:-1]


def lengths_of_all(rows: Sequence[Any]) -> Array:
    return np.fromiter(map(len, rows), np.int64, len(rows))


def rows_of(values: Sequence[Any] | Array, splits: Array) -> list[Any]:
    return [values[start:end] for start, end in pairwise(splits.tolist())]


def checked_lengths(splits: Array, total: int, op_name: str) -> Array:
    """The lengths of rows, from splits that a caller supplied for so many values."""
    spans_all = splits.ndim == 1 and splits.size and splits[0] == 0 and splits[-1] == total
    if not spans_all or not is_sorted(splits):
        raise InvalidArgumentError(
            f"{op_name} needs splits that rise from 0 to {total}, but was given {splits}."
        )
    return lengths_of(splits)


def is_sorted(keys: Array) -> bool:
    return not np.count_nonzero(keys[1:] < keys[:-1])


def ranges(starts: Any, lengths: Array) -> Array:
    """A row of consecutive integers from each start, end to end."""
    steps = (starts + lengths - lengths.cumsum()).repeat(lengths)
    steps += np.arange(len(steps))
    return steps


def run_splits(keys: Array) -> Array:
    """The splits of the runs of equal keys."""
    is_edge = np.empty(len(keys) + 1, bool)
    is_edge[0] = is_edge[-1] = True
    np.not_equal(keys[1:], keys[:-1], out=is_edge[1:-1])
    return is_edge.nonzero()[0]


def grouped(keys: Array) -> tuple[Array, Array]:
    """The order that sorts the keys stably, and the splits of the equal ones in that order."""
    order = keys.argsort(kind="stable")
    return order, run_splits(keys[order])


def sort_keys(coordinates: Any, shape: Any) -> Array:
    """An integer for each point, which compares as the point does in row-major order.

    `coordinates` has a row for each axis. Points outside the shape only take longer.
    """
    if not len(coordinates):
        return np.zeros(coordinates.shape[1], np.int64)
    try:
        return np.ravel_multi_index(coordinates, shape)
    except ValueError:
        order = np.lexsort(coordinates[::-1])
        ordered, keys = np.take(coordinates, order, 1), np.zeros_like(order)
        keys[order[1:]] = (ordered[:, 1:] != ordered[:, :-1]).any(0).cumsum()
        return keys


def as_indices(coordinates: Sequence[Array]) -> Array:
    """A sparse tensor's indices, from a vector for each axis."""
    indices = np.empty((len(coordinates[0]), len(coordinates)), np.int64)
    for axis, column in enumerate(coordinates):
        indices[:, axis] = column
    return indices


def nested_coordinates(levels: Sequence[Array]) -> tuple[list[Array], list[int]]:
    """The coordinates and bounding shape of nested rows, from their lengths, outermost first."""
    coordinates, shape = [np.arange(len(levels[0]))], [len(levels[0])]
    for lengths in levels:
        coordinates = [*(axis.repeat(lengths) for axis in coordinates), ranges(0, lengths)]
        shape.append(longest(lengths))
    return coordinates, shape


def longest(lengths: Array) -> int:
    return int(lengths[lengths.argmax()]) if len(lengths) else 0


def padded(values: Array, lengths: Array, width: int, padding: Any) -> Array:
    """The rows side by side, none of which is longer than `width`."""
    result = np.empty((len(lengths) * width, *values.shape[1:]), values.dtype)
    result[...] = padding
    result[ranges(np.arange(len(lengths)) * width, lengths)] = values
    return result.reshape(len(lengths), width, *values.shape[1:])
