"""Ordering and searching the elements of a tensor."""

from __future__ import annotations

from typing import Any, NamedTuple

from headrace.core import dtypes
from headrace.core.conversion import convert, convert_together
from headrace.core.dtypes import as_dtype
from headrace.core.registry import OPS
from headrace.core.tensor import Tensor
from headrace.ops import movement, sorting
from headrace.ops.sizes import shape_of, static_ints, static_rank

__all__ = ["argsort", "searchsorted", "sort", "unique", "unique_with_counts"]


class TopKV2(NamedTuple):
    values: Tensor
    indices: Tensor


class Unique(NamedTuple):
    y: Tensor
    idx: Tensor


class UniqueWithCounts(NamedTuple):
    y: Tensor
    idx: Tensor
    count: Tensor  # type: ignore[assignment]


def top_k(
    input: Any,
    k: Any = 1,
    sorted: bool = True,
    index_type: Any = dtypes.int32,
    name: str | None = None,
) -> TopKV2:
    """The k largest values along the last axis, and their positions. The first of a tie wins."""
    return TopKV2(
        *sorting.top_k(input, k, sorted=sorted, index_type=as_dtype(index_type), name=name)
    )


def sort(
    values: Any, axis: Any = -1, direction: str = "ASCENDING", name: str | None = None
) -> Tensor:
    """The values in order along an axis. NaN counts as larger than any number."""
    return movement.identity(_sorted(values, axis, direction, False), name=name or "sort")


def argsort(
    values: Any,
    axis: Any = -1,
    direction: str = "ASCENDING",
    stable: bool = False,
    name: str | None = None,
) -> Tensor:
    """The positions that put the values in order along an axis. The sort is always stable."""
    return movement.identity(_sorted(values, axis, direction, True), name=name or "argsort")


def _sorted(values: Any, axis: Any, direction: str, positions: bool) -> Tensor:
    if direction not in ("ASCENDING", "DESCENDING"):
        raise ValueError(f"The direction of a sort is ASCENDING or DESCENDING, not {direction!r}.")
    x = convert(values)
    (along,) = static_ints(convert(axis))
    count, perm = shape_of(x)[along], None
    if along != -1:
        perm = list(range(static_rank(x)))
        perm[along], perm[-1] = perm[-1], perm[along]
        x = movement.transpose(x, perm)
    if direction == "DESCENDING":
        result = sorting.top_k(x, count)[positions]
    else:
        # Reversing before and after keeps ties in order, and NaN as the largest.
        reverse = OPS["ReverseV2"]
        result = reverse(sorting.top_k(reverse(x, [-1]), count)[positions], [-1])
        result = count - 1 - result if positions else result
    return result if perm is None else movement.transpose(result, perm)


def searchsorted(
    sorted_sequence: Any,
    values: Any,
    side: str = "left",
    out_type: Any = dtypes.int32,
    name: str | None = None,
) -> Tensor:
    """Where each value belongs in the sorted last axis: to the left or right of its equals."""
    if side not in ("left", "right"):
        raise ValueError(f'The side of a search is "left" or "right", not {side!r}.')
    rows, wanted = convert_together([sorted_sequence, values])
    search = sorting.lower_bound if side == "left" else sorting.upper_bound
    found = search(_as_rows(rows), _as_rows(wanted), out_type=as_dtype(out_type), name=name)
    return movement.reshape(found, shape_of(wanted))


def _as_rows(x: Tensor) -> Tensor:
    shape = shape_of(x)
    return movement.reshape(x, [OPS["Prod"](shape[:-1], 0), shape[-1]])


def unique(x: Any, out_idx: Any = dtypes.int32, name: str | None = None) -> Unique:
    """A vector's distinct values in order of appearance, and which of them each element is."""
    return Unique(*sorting.unique(x, out_idx=as_dtype(out_idx), name=name))


def unique_with_counts(
    x: Any, out_idx: Any = dtypes.int32, name: str | None = None
) -> UniqueWithCounts:
    """What `unique` gives, and how often each distinct value occurs."""
    return UniqueWithCounts(*sorting.unique_with_counts(x, out_idx=as_dtype(out_idx), name=name))
