"""Ops that take regular parts of a tensor."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.dtypes import ALL, INDEX
from headrace.core.errors import InvalidArgumentError
from headrace.core.op import NEVER, composite_op, core_op
from headrace.core.registry import OPS
from headrace.core.spec import (
    Array,
    Dims,
    Spec,
    as_axis,
    as_shape,
    differ,
    known,
    merge_dims,
    unknown_dims,
)
from headrace.core.tensor import Tensor
from headrace.ops import creation, elementwise, movement
from headrace.ops.arguments import axis_of, elements, spliced, vector_of
from headrace.ops.cuts import Cut, as_key, block_key, resolve_slice
from headrace.ops.sizes import shape_of, size_along, static_axis, static_ints, static_rank

_VIEW: dict[str, Any] = {"T": ALL, "compiled_from": NEVER, "on_sizes": True}


@core_op(
    "StridedSlice(input: T, begin: Index, end: Index, strides: Index) -> output: T",
    Index=INDEX,
    **_VIEW,
)
def strided_slice(
    x: Array,
    begin: Array,
    end: Array,
    strides: Array,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Array:
    """Python's indexing by integers, slices, new axes and an ellipsis."""
    masks = begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask
    return x[as_key(begin.tolist(), end.tolist(), strides.tolist(), *masks)]


@strided_slice.shape
def _strided_slice_shape(x: Spec, *bounds: Spec, **masks: int) -> Dims | None:
    cuts = _cuts(x.dims, bounds, masks)
    return None if cuts is None else tuple(cut.length for cut in cuts if cut.kept)


def _cuts(dims: Dims | None, bounds: Sequence[Spec], masks: dict[str, int]) -> list[Cut] | None:
    for spec in bounds:
        spec.ranked(1, "Each of StridedSlice's begin, end and strides")
    begin, end, strides = (spec.sizes() for spec in bounds)
    if dims is None or begin is None or end is None or strides is None:
        return None
    return resolve_slice(dims, begin, end, strides, **masks)


@strided_slice.gradient("input")
def _strided_slice_gradient(
    grad: Tensor, y: Tensor, x: Tensor, *bounds: Tensor, **masks: Any
) -> Tensor:
    return strided_slice_grad(shape_of(x, bounds[0].dtype), *bounds, grad, **masks)


@core_op(
    "StridedSliceGrad(shape: Index, begin: Index, end: Index, strides: Index, dy: T) -> output: T",
    T=ALL,
    Index=INDEX,
)
def strided_slice_grad(
    shape: Array,
    begin: Array,
    end: Array,
    strides: Array,
    dy: Array,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Array:
    """Zeros of the given shape, with dy in the slice."""
    masks = begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask
    result = creation.zeros_array(elements(shape), dy.dtype)
    part = result[as_key(begin.tolist(), end.tolist(), strides.tolist(), *masks)]
    if part.shape != dy.shape:
        raise ValueError(f"The slice has shape {part.shape}, but dy has shape {dy.shape}.")
    part[...] = dy
    return result


@strided_slice_grad.shape
def _strided_slice_grad_shape(
    shape: Spec, begin: Spec, end: Spec, strides: Spec, dy: Spec, **masks: int
) -> Dims | None:
    if (dims := vector_of(shape, "StridedSliceGrad's shape")) is None:
        return None
    whole = Spec(dy.dtype, as_shape(dims, "StridedSliceGrad"))
    part = _strided_slice_shape(whole, begin, end, strides, **masks)
    merge_dims(part, dy.dims, "StridedSliceGrad's slice and dy")
    return dims


@strided_slice_grad.gradient("dy")
def _strided_slice_grad_gradient(grad: Tensor, y: Tensor, *inputs: Tensor, **masks: Any) -> Tensor:
    return strided_slice(grad, *inputs[1:4], **masks)


@core_op("Slice(input: T, begin: Index, size: Index) -> output: T", Index=INDEX, **_VIEW)
def slice_(x: Array, begin: Array, size: Array) -> Array:
    """A block of x. A size of -1 reaches to the end of its axis."""
    starts = elements(begin)
    lengths = _block(x.shape, starts, elements(size))
    return x[block_key(starts, lengths)]


@slice_.shape
def _slice_shape(x: Spec, begin: Spec, size: Spec) -> Dims | None:
    given = x.dims, vector_of(begin, "Slice's begin"), vector_of(size, "Slice's size")
    if (rank := next((len(dims) for dims in given if dims is not None), None)) is None:
        return None
    return _block(*(unknown_dims(rank) if dims is None else dims for dims in given))


def _block(dims: Sequence[Any], starts: Sequence[Any], counts: Sequence[Any]) -> Dims:
    """The shape of a Slice, checked."""
    if len(dims) == len(starts) == len(counts):
        lengths = []
        for size, start, count in zip(dims, starts, counts, strict=True):
            length = size - start if count == -1 else count
            if start < 0 or length < 0 or (known(start, length, size) and start + length > size):
                break
            lengths.append(length)
        else:
            return tuple(lengths)
    raise InvalidArgumentError(
        f"Slice cannot take a block of size {list(counts)} at {list(starts)} from shape {dims}."
    )


@slice_.gradient("input")
def _slice_gradient(grad: Tensor, y: Tensor, x: Tensor, begin: Tensor, size: Tensor) -> Tensor:
    # Unlike Pad's, this op's output shape does not depend on the value of `begin`.
    end = begin + shape_of(y, begin.dtype)
    return strided_slice_grad(shape_of(x, begin.dtype), begin, end, creation.ones_like(begin), grad)


def slice_along(x: Tensor, axis: int, start: Any, length: Any) -> Tensor:
    """A run of elements along one non-negative axis. The bounds are ints or scalar tensors."""
    rank = static_rank(x)
    return slice_(x, spliced([0] * rank, axis, start), spliced([-1] * rank, axis, length))


def _along(axis: int, entry: Any) -> tuple[Any, ...]:
    """The key that applies an index or slice to one non-negative axis."""
    return (*[slice(None)] * axis, entry, ...)


@composite_op("Unpack(value: T) -> output: num*T", **_VIEW)
def unpack(x: Tensor, *, num: int, axis: int = 0) -> list[Tensor]:
    """Undoes Pack."""
    return [x[_along(axis % static_rank(x), index)] for index in range(num)]


@unpack.kernel
def _unpack_kernel(x: Array, *, num: int, axis: int) -> list[Array]:
    return [x[_along(axis % x.ndim, index)] for index in range(num)]


@unpack.shape
def _unpack_shape(x: Spec, *, num: int, axis: int) -> list[Dims] | None:
    if x.dims is None:
        return None
    axis = as_axis(axis, len(x.dims), "Unpack")
    if differ(x.dims[axis], num):
        raise InvalidArgumentError(
            f"Unpack cannot make {num} tensors from axis {axis} of shape {x.dims}."
        )
    return [spliced(x.dims, axis)] * num


@unpack.gradient("value")
def _unpack_gradient(grads: list[Tensor], ys: Any, x: Tensor, *, num: int, axis: int) -> Tensor:
    return movement.pack(grads, axis=axis)


@composite_op("Split(split_dim: int32, value: T) -> output: num_split*T", **_VIEW)
def split(split_dim: Tensor, x: Tensor, *, num_split: int) -> list[Tensor]:
    """Equal parts along an axis."""
    axis = static_axis(split_dim, static_rank(x), "Split")
    length = size_along(x, axis) // num_split
    return [slice_along(x, axis, index * length, length) for index in range(num_split)]


@split.kernel
def _split_kernel(split_dim: Array, x: Array, *, num_split: int) -> list[Array]:
    axis = split_dim.item() % x.ndim
    return list(_parts(x, axis, [x.shape[axis] // num_split] * num_split))


@split.shape
def _split_shape(split_dim: Spec, x: Spec, *, num_split: int) -> list[Dims] | None:
    if num_split < 1:
        raise InvalidArgumentError(f"Split makes 1 part or more, not {num_split}.")
    if x.dims is None:
        return None
    if (axis := axis_of(split_dim, len(x.dims), "Split")) is None:
        return [unknown_dims(len(x.dims))] * num_split
    if differ(x.dims[axis] % num_split, 0):
        raise InvalidArgumentError(
            f"Split cannot cut axis {axis} of shape {x.dims} into {num_split} equal parts."
        )
    return [spliced(x.dims, axis, x.dims[axis] // num_split)] * num_split


@split.gradient("value")
def _split_gradient(grads: list[Tensor], ys: Any, split_dim: Tensor, x: Tensor, **_: int) -> Tensor:
    return _rejoined(grads, split_dim)


@composite_op(
    "SplitV(value: T, size_splits: Tlen, split_dim: int32) -> output: num_split*T",
    Tlen=INDEX | {dtypes.int8},
    **_VIEW,
)
def split_v(x: Tensor, size_splits: Tensor, split_dim: Tensor, *, num_split: int) -> list[Tensor]:
    """Parts of the given lengths along an axis. One length may be -1 for "the rest"."""
    axis = static_axis(split_dim, static_rank(x), "SplitV")
    if (static := size_splits.spec.ints()) is not None:
        lengths = [size_along(x, axis) - sum(static) - 1 if n == -1 else n for n in static]
    else:
        lengths = unpack(elementwise.cast_to(size_splits, dtypes.int32), num=num_split)
        rest = size_along(x, axis) - sum(lengths) - 1
        # Arithmetic that sizes pass through: max(-n, 0) is 1 for the -1, and 0 for the others.
        lengths = [n + OPS["Maximum"](0 - n, 0) * (rest + 1) for n in lengths]
    starts = accumulate(lengths[:-1], initial=0)
    return [slice_along(x, axis, start, n) for start, n in zip(starts, lengths, strict=True)]


@split_v.kernel
def _split_v_kernel(x: Array, size_splits: Array, split_dim: Array, **_: int) -> list[Array]:
    axis = split_dim.item() % x.ndim
    return list(_parts(x, axis, _lengths(size_splits.tolist(), x.shape, axis)))


@split_v.shape
def _split_v_shape(
    x: Spec, size_splits: Spec, split_dim: Spec, *, num_split: int
) -> list[Dims] | None:
    if differ(size_splits.ranked(1, "SplitV's size_splits")[0], num_split) or num_split < 1:
        raise InvalidArgumentError(
            f"SplitV cannot make {num_split} parts from sizes of shape {size_splits.dims}."
        )
    if x.dims is None:
        return None
    if (axis := axis_of(split_dim, len(x.dims), "SplitV")) is None:
        return [unknown_dims(len(x.dims))] * num_split
    given = size_splits.sizes() or unknown_dims(num_split)
    return [spliced(x.dims, axis, length) for length in _lengths(given, x.dims, axis)]


def _lengths(given: Sequence[Any], dims: Dims, axis: int) -> list[Any]:
    fixed = [length for length in given if length != -1]
    rest, open_count = dims[axis] - sum(fixed), len(given) - len(fixed)
    too_many = rest < 0 if open_count else differ(rest, 0)
    if too_many or open_count > 1 or any(length < 0 for length in fixed):
        raise InvalidArgumentError(
            f"SplitV cannot cut axis {axis} of shape {dims} into lengths {list(given)}. "
            "They must add up to its size, and one of them may be -1."
        )
    return [rest if length == -1 else length for length in given]


@split_v.gradient("value")
def _split_v_gradient(
    grads: list[Tensor], ys: Any, x: Tensor, size_splits: Tensor, split_dim: Tensor, **_: int
) -> Tensor:
    return _rejoined(grads, split_dim)


def _parts(x: Array, axis: int, lengths: Sequence[int]) -> Iterator[Array]:
    for end, length in zip(accumulate(lengths), lengths, strict=True):
        yield x[_along(axis, slice(end - length, end))]


def _rejoined(parts: list[Tensor], axis: Tensor) -> Tensor:
    return parts[0] if len(parts) == 1 else movement.concat(parts, axis)


@composite_op("ReverseV2(tensor: T, axis: Tidx) -> output: T", Tidx=INDEX, **_VIEW)
def reverse(x: Tensor, axis: Tensor) -> Tensor:
    rank = static_rank(x)
    flipped = {each % rank for each in static_ints(axis)}
    return x[*(slice(None, None, -1 if each in flipped else 1) for each in range(rank)), ...]


@reverse.kernel
def _reverse_kernel(x: Array, axis: Array) -> Array:
    return np.flip(x, axis.tolist()) if x.ndim else x


@reverse.shape
def _reverse_shape(x: Spec, axis: Spec) -> Dims | None:
    axis.ranked(1, "ReverseV2's axis")
    axes = axis.ints() or ()
    if x.rank is not None and len({as_axis(a, x.rank, "ReverseV2") for a in axes}) != len(axes):
        raise InvalidArgumentError(f"ReverseV2 takes each axis once, but was given {axes}.")
    return x.dims


reverse.gradient("tensor")(lambda grad, y, x, axis: reverse(grad, axis))
