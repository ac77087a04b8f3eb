"""What the begin, end, strides and masks of a strided slice mean."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from headrace.core.errors import InvalidArgumentError
from headrace.core.spec import UNKNOWN, Dim, Dims, known, larger, smaller


class Cut(NamedTuple):
    """What a slice takes along one axis: `length` elements, `step` apart, from `start` on."""

    axis: int | None  # Of the input; None for a new axis.
    start: Dim  # Clamped, and never negative.
    step: Dim
    length: Dim
    kept: bool  # False for an axis that an index removes.
    position: int | None  # The element of `begin` that gave it; None under an ellipsis.


def as_key(
    begin: Sequence[Dim],
    end: Sequence[Dim],
    strides: Sequence[Dim],
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> tuple[Any, ...]:
    """The same slice as Python writes it, with exactly one ellipsis."""
    if not len(begin) == len(end) == len(strides):
        raise InvalidArgumentError(
            "StridedSlice needs begin, end and strides of one length, "
            f"but was given {begin}, {end} and {strides}."
        )
    key: list[Any] = []
    ellipses = 0
    for position, step in enumerate(strides):
        bit = 1 << position
        if ellipsis_mask & bit:
            key.append(...)
            ellipses += 1
        elif new_axis_mask & bit:
            key.append(None)
        elif step == 0 or (shrink_axis_mask & bit and step < 0):
            raise InvalidArgumentError(f"StridedSlice cannot step by {step} at entry {position}.")
        elif shrink_axis_mask & bit:
            key.append(begin[position])
        else:
            start = None if begin_mask & bit else begin[position]
            key.append(slice(start, None if end_mask & bit else end[position], step))
    if ellipses > 1:
        raise InvalidArgumentError(f"StridedSlice takes one ellipsis, but was given {ellipses}.")
    return tuple(key) if ellipses else (*key, ...)


def resolve_slice(dims: Dims, begin: Dims, end: Dims, strides: Dims, **masks: int) -> list[Cut]:
    """One Cut for each axis of the input and each new axis, in the order of the output."""
    key = as_key(begin, end, strides, **masks)
    indexed = sum(entry is not None and entry is not ... for entry in key)
    if indexed > len(dims):
        raise InvalidArgumentError(
            f"StridedSlice cannot apply {indexed} indices to a tensor of shape {dims}."
        )
    cuts, axis = [], 0
    for position, entry in enumerate(key):
        if entry is None:
            cuts.append(Cut(None, 0, 1, 1, True, position))
        elif entry is ...:
            whole = range(axis, axis + len(dims) - indexed)
            cuts += [Cut(each, 0, 1, dims[each], True, None) for each in whole]
            axis += len(whole)
        elif isinstance(entry, slice):
            start, length = _span(entry, dims[axis])
            cuts.append(Cut(axis, start, entry.step, length, True, position))
            axis += 1
        else:
            cuts.append(Cut(axis, _index(entry, dims, axis), 1, 1, False, position))
            axis += 1
    return cuts


def _index(index: Dim, dims: Dims, axis: int) -> Dim:
    start = index + dims[axis] if index < 0 else index
    if known(start, dims[axis]) and not 0 <= start < dims[axis]:
        raise InvalidArgumentError(
            f"StridedSlice's index {index} is out of range for axis {axis} of shape {dims}."
        )
    return start


def _span(entry: slice, size: Dim) -> tuple[Dim, Dim]:
    """The start and length that `slice.indices` would give, for sizes that need not be integers."""
    step = entry.step
    if step is UNKNOWN:
        return UNKNOWN, UNKNOWN
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def clamped(bound: Dim, default: Dim) -> Dim:
        if bound is None:
            return default
        if bound < 0:
            return larger(bound + size, low)
        return 0 if step > 0 and bound == 0 else smaller(bound, high)

    if step > 0:
        start = clamped(entry.start, low)
        distance = clamped(entry.stop, high) - start
    else:
        start, step = clamped(entry.start, high), -step
        distance = start - clamped(entry.stop, low)
    if distance < 0 or start < 0:
        return 0, 0
    return start, distance if step == 1 else (distance + step - 1) // step


def block_key(starts: Iterable[int], lengths: Iterable[int]) -> tuple[Any, ...]:
    """NumPy's key for a block. The ellipsis keeps one of rank 0 an array."""
    return (*(slice(start, start + n) for start, n in zip(starts, lengths, strict=True)), ...)
