"""Ops that write at positions which come from data."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.dtypes import ALL, BOOL, INDEX, NUMBERS, REALS, DType
from headrace.core.errors import InvalidArgumentError
from headrace.core.op import Kind, Op, composite_op
from headrace.core.registry import OPS
from headrace.core.spec import Array, Dims, Spec, as_shape, merge_dims
from headrace.core.tensor import Tensor
from headrace.ops import creation, gather, movement, numerics
from headrace.ops.arguments import scalar_of, slice_dims, vector_of
from headrace.ops.coordinates import (
    addressed_dims,
    as_numpy_key,
    check_indices,
    ignores_bad_indices,
    valid_coordinates,
)
from headrace.ops.sizes import shape_of

_INDICES = INDEX | {dtypes.int16}
_INPUTS = "(tensor: T, indices: Tindices, updates: T) -> output: T"


def _check_updates(dims: Dims | None, indices: Spec, updates: Dims | None, op_name: str) -> None:
    if indices.dims and indices.dims[-1] == 0:
        raise InvalidArgumentError(f"{op_name} needs coordinates, but has indices {indices.dims}.")
    addressed = addressed_dims(dims, indices, op_name)
    merge_dims(updates, addressed, f"{op_name}'s updates and the slices that they go to")


def _scatter_op(name: str, combine: Callable[..., Any], allowed: frozenset[DType]) -> Op:
    """Defines the op that copies a tensor, and calls `combine(copy, key, updates)`."""

    def kernel(x: Array, indices: Array, updates: Array, *, bad_indices_policy: str = "") -> Array:
        _check_updates(x.shape, Spec(dtypes.int64, indices.shape), updates.shape, name)
        valid = valid_coordinates(indices, x.shape, bad_indices_policy, name)
        if valid is not None:
            indices, updates = indices[valid], updates[valid]
        elif indices.ndim == 1:
            indices, updates = indices[None], updates[None]
        result = x.copy()
        combine(result, as_numpy_key(indices), updates)
        return result

    def rule(x: Spec, indices: Spec, updates: Spec, *, bad_indices_policy: str) -> Dims | None:
        ignores_bad_indices(bad_indices_policy, name)
        _check_updates(x.dims, indices, updates.dims, name)
        return x.dims

    op = Op(Kind.CORE, name + _INPUTS, kernel, T=allowed, Tindices=_INDICES)
    op.shape(rule)
    return op


tensor_scatter_update = _scatter_op("TensorScatterUpdate", np.ndarray.__setitem__, ALL)
tensor_scatter_add = _scatter_op("TensorScatterAdd", np.add.at, NUMBERS | BOOL)
tensor_scatter_min = _scatter_op("TensorScatterMin", np.minimum.at, REALS | BOOL)
tensor_scatter_max = _scatter_op("TensorScatterMax", np.maximum.at, REALS | BOOL)


@tensor_scatter_update.gradient("tensor")
def _overwritten_gradient(
    grad: Tensor, y: Tensor, x: Tensor, indices: Tensor, updates: Tensor, **policy: str
) -> Tensor:
    return tensor_scatter_update(grad, indices, creation.zeros_like(updates), **policy)


tensor_scatter_add.gradient("tensor")(lambda grad, *_, **policy: grad)


@tensor_scatter_update.gradient("updates")
@tensor_scatter_add.gradient("updates")
def _updates_gradient(
    grad: Tensor, y: Tensor, x: Tensor, indices: Tensor, updates: Tensor, **policy: str
) -> Tensor:
    return gather.gather_nd(grad, indices, **policy)


@tensor_scatter_min.gradients
@tensor_scatter_max.gradients
def _extremum_gradients(call: Any, outputs: Any, grads: Any, wanted: Any) -> list[Tensor | None]:
    """All that tie for an element share its gradient equally."""
    (x, indices, updates), (y,), (grad,) = call.inputs, outputs, grads
    x_won = OPS["Cast"](OPS["Equal"](x, y), DstT=x.dtype)
    reached = gather.gather_nd(y, indices, **call.attrs)
    update_won = OPS["Cast"](OPS["Equal"](updates, reached), DstT=x.dtype)
    share = grad / tensor_scatter_add(x_won, indices, update_won, **call.attrs)
    return [share * x_won, None, gather.gather_nd(share, indices, **call.attrs) * update_won]


@composite_op("TensorScatterSub" + _INPUTS, T=NUMBERS, Tindices=INDEX)
def tensor_scatter_sub(
    x: Tensor, indices: Tensor, updates: Tensor, *, bad_indices_policy: str = ""
) -> Tensor:
    # Unsigned integers have no Neg, and 0 - updates would lose the sign of a floating zero.
    negated = creation.zero(x.dtype) - updates if x.dtype.is_unsigned else -updates
    return tensor_scatter_add(x, indices, negated, bad_indices_policy=bad_indices_policy)


@composite_op(
    "ScatterNd(indices: Tindices, updates: T, shape: Tindices) -> output: T",
    T=NUMBERS | BOOL,
    Tindices=INDEX,
)
def scatter_nd(
    indices: Tensor, updates: Tensor, shape: Tensor, *, bad_indices_policy: str = ""
) -> Tensor:
    """Adds the updates into zeros."""
    zeros = creation.zeros(shape, updates.dtype)
    return tensor_scatter_add(zeros, indices, updates, bad_indices_policy=bad_indices_policy)


@scatter_nd.shape
def _scatter_nd_shape(indices: Spec, updates: Spec, shape: Spec, **_: str) -> Dims | None:
    dims = vector_of(shape, "ScatterNd's shape")
    _check_updates(dims and as_shape(dims, "ScatterNd"), indices, updates.dims, "ScatterNd")
    return dims


@scatter_nd.gradient("updates")
def _scatter_nd_gradient(
    grad: Tensor, y: Tensor, indices: Tensor, *_: Any, **policy: str
) -> Tensor:
    return gather.gather_nd(grad, indices, **policy)


@composite_op(
    "UnsortedSegmentSum(data: T, segment_ids: Tindices, num_segments: Tnumsegments) -> output: T",
    T=NUMBERS,
    Tindices=_INDICES,
    Tnumsegments=INDEX,
)
def unsorted_segment_sum(data: Tensor, segment_ids: Tensor, num_segments: Tensor) -> Tensor:
    """Row i is the sum of the slices whose id is i. Slices with a negative id are dropped."""
    empty = creation.zero(data.dtype)
    return into_segments(tensor_scatter_add, empty, data, segment_ids, num_segments)


def into_segments(
    scatter: Op, empty: Tensor, data: Tensor, segment_ids: Tensor, num_segments: Tensor
) -> Tensor:
    """Combines slices by a scatter op, into rows that start as `empty`, its neutral element."""
    inner = shape_of(data, num_segments.dtype)[movement.rank(segment_ids) :]
    kept, rows, count = segment_ids >= 0, OPS["Maximum"](segment_ids, 0), num_segments
    if may_be_empty := num_segments.spec.ints() in (None, (0,)):
        # Dropped slices go to row 0, so there must be one. No other slice may reach a spare row.
        spare = OPS["Equal"](count, 0)
        count += OPS["Cast"](spare, DstT=count.dtype)
        rows += OPS["Cast"](spare & kept, DstT=rows.dtype)
    start = creation.fill(movement.concat([[count], inner], 0), empty)
    result = scatter(start, rows[..., None], only_where(kept, data, empty))
    return result[:num_segments] if may_be_empty else result


def combined(combine: np.ufunc, empty: Any, data: Array, ids: Array, count: Any) -> Array:
    """`into_segments` on arrays. Half precision is widened."""
    data, kept = numerics.widened(data), ids >= 0
    rows = ids[kept]
    check_indices(rows, int(count), "An unsorted segment reduction")
    result = np.full((int(count), *data.shape[ids.ndim :]), empty, data.dtype)
    # NumPy is many times quicker with single elements than with slices.
    width = math.prod(result.shape[1:])
    places = np.add.outer(rows.astype(np.intp) * width, np.arange(width))
    data = data if len(rows) == ids.size else data[kept]
    combine.at(result.reshape(-1), places.ravel(), data.ravel())
    return result


unsorted_segment_sum.kernel(partial(combined, np.add, 0))


@unsorted_segment_sum.shape
def unsorted_segment_shape(data: Spec, segment_ids: Spec, num_segments: Spec) -> Dims | None:
    count = as_shape([scalar_of(num_segments, "The number of segments")], "A segment reduction")
    inner = slice_dims(data, segment_ids, "A segment reduction")
    return None if inner is None else (*count, *inner)


@unsorted_segment_sum.gradient("data")
def _unsorted_segment_sum_gradient(
    grad: Tensor, y: Tensor, data: Tensor, segment_ids: Tensor, num_segments: Tensor
) -> Tensor:
    return from_segments(grad, segment_ids)


def from_segments(rows: Tensor, segment_ids: Tensor) -> Tensor:
    """For each id its row, or zeros if the id is negative."""
    if not rows.shape[0]:
        spare = movement.concat([[1], shape_of(rows)[1:]], 0)
        rows = movement.concat([rows, creation.fill(spare, creation.zero(rows.dtype))], 0)
    return only_where(segment_ids >= 0, gather.gather(rows, OPS["Maximum"](segment_ids, 0), 0))


def only_where(mask: Tensor, data: Tensor, filler: Tensor | None = None) -> Tensor:
    """The data, with zeros or the filler where a mask over its leading axes is false."""
    trailing = creation.fill([movement.rank(data) - movement.rank(mask)], 1)
    kept = movement.reshape(mask, movement.concat([shape_of(mask), trailing], 0))
    return OPS["SelectV2"](kept, data, creation.zero(data.dtype) if filler is None else filler)
