"""What `ragged[key]` does."""

from __future__ import annotations

from typing import Any

from headrace.composites.checks import require, static_int
from headrace.composites.ragged import ops
from headrace.composites.ragged.partition import (
    RowPartition,
    arange,
    as_index,
    of_lengths,
    pick,
    uniform,
)
from headrace.composites.ragged.tensor import RaggedTensor, assemble, layers_of
from headrace.core import dtypes
from headrace.core.conversion import convert
from headrace.core.tensor import Tensor
from headrace.ops import elementwise


def take(x: Any, rows: Tensor) -> Any:
    """The rows of a ragged or dense tensor that a vector numbers."""
    partitions, flat = layers_of(x)
    if not partitions:
        return pick(flat, rows)
    splits = [partition.row_splits() for partition in partitions]
    splits, flat = ops.ragged_gather(splits, flat, rows, OUTPUT_RAGGED_RANK=len(splits))
    taken = (
        RowPartition.from_row_splits(level, False).of_length(partition.uniform_row_length())
        for level, partition in zip(splits, partitions, strict=True)
    )
    return assemble(list(taken), flat)


def getitem(x: Any, keys: list[Any]) -> Any:
    if not keys:
        return x
    if not isinstance(x, RaggedTensor):
        return x[tuple(keys)]
    key, *rest = _without_ellipsis(keys, x.shape.rank)
    partition = x._row_partition
    if key is None:
        inner = getitem(x, rest)
        if inner.shape.rank == 0:
            return inner[None]
        length = layers_of(inner).nrows(partition.dtype)
        return assemble([uniform(1, length, partition.dtype)], inner)
    if isinstance(key, slice):
        return _within_rows(_rows(x, key), rest)
    row, count = _scalar(key, partition), partition.static_nrows
    if count is not None and (static := static_int(row)) is not None and static >= count:
        raise IndexError(f"A RaggedTensor of {count} rows has no row {static}.")
    start, limit = partition.row_starts()[row], partition.row_limits()[row]
    return getitem(getitem(x.values, [slice(start, limit)]), rest)


def _without_ellipsis(keys: list[Any], rank: int | None) -> list[Any]:
    places = [place for place, key in enumerate(keys) if key is ...]
    used = sum(key is not None and key is not ... for key in keys)
    if rank is not None and used > rank:
        raise IndexError(f"A RaggedTensor of rank {rank} cannot take {used} indices.")
    if not places:
        return keys
    if rank is None or len(places) > 1:
        raise ValueError("A RaggedTensor takes one `...` at most, and only if its rank is known.")
    return [*keys[: places[0]], *[slice(None)] * (rank - used), *keys[places[0] + 1 :]]


def _scalar(key: Any, partition: RowPartition) -> Tensor:
    index = convert(key, hint=partition.dtype)
    if index.dtype not in dtypes.INDEX or index.shape.rank not in (0, None):
        raise TypeError(f"A RaggedTensor is indexed by integers and slices, not by {key!r:.80}.")
    return as_index(index, partition.dtype)


def _is_whole(key: slice) -> bool:
    return key.start is None and key.stop is None and key.step is None


def _rows(x: RaggedTensor, key: slice) -> RaggedTensor:
    if _is_whole(key):
        return x
    partition = x._row_partition
    if key.step is not None:
        return take(x, arange(partition.nrows())[key])
    kept = of_lengths(partition.row_lengths()[key]).of_length(partition.uniform_row_length())
    start = partition.row_splits()[_span(key, partition.nrows(), partition)[0]]
    return assemble([kept], getitem(x.values, [slice(start, start + kept.nvals())]))


def _span(key: slice, lengths: Tensor, partition: RowPartition) -> tuple[Tensor, Tensor, Tensor]:
    """The first position, the count and the step of a slice of rows of these lengths."""
    step = _scalar(1 if key.step is None else key.step, partition)
    require(
        step != 0 if isinstance(step, int) else elementwise.not_equal(step, 0),
        "The step of a slice cannot be 0.",
    )
    backward = step < 0
    lowest = -elementwise.cast_to(backward, step.dtype)
    highest = lengths + lowest

    def bound(given: Any, forward_default: Tensor, backward_default: Tensor) -> Tensor:
        if given is None:
            return elementwise.select(backward, backward_default, forward_default)
        index = _scalar(given, partition)
        index = elementwise.select(index < 0, index + lengths, index)
        return elementwise.maximum(elementwise.minimum(index, highest), lowest)

    first, end = bound(key.start, lowest, highest), bound(key.stop, highest, lowest)
    return first, elementwise.maximum(-((first - end) // step), 0), step


def _within_rows(x: Any, keys: list[Any]) -> Any:
    """Indexes the axes after the first."""
    if not keys:
        return x
    if not isinstance(x, RaggedTensor):
        return x[(slice(None), *keys)]
    key, *rest = keys
    partition = x._row_partition
    length = partition.uniform_row_length()
    if key is None:
        return assemble([uniform(partition.nrows(), 1, partition.dtype)], _within_rows(x, rest))
    if not isinstance(key, slice):
        if length is None:
            raise ValueError("A ragged axis takes only slices, since some rows may be too short.")
        column = arange(length)[_scalar(key, partition)]
        return _within_rows(take(x.values, partition.row_starts() + column), rest)
    if _is_whole(key):
        return assemble([partition], _within_rows(x.values, rest))
    first, counts, step = _span(key, partition.row_lengths(), partition)
    kept = of_lengths(counts)
    places = kept.spread(partition.row_starts() + first) + kept.offsets_in_rows() * step
    kept = kept.of_length(None if length is None else _span(key, length, partition)[1])
    return assemble([kept], _within_rows(take(x.values, places), rest))
