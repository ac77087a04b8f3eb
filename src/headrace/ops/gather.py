"""Ops that read at positions which come from data."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.dtypes import ALL, BOOL, INDEX, NUMBERS
from headrace.core.errors import InvalidArgumentError
from headrace.core.op import core_op, host_op
from headrace.core.registry import HOOKS, OPS
from headrace.core.rows import as_indices
from headrace.core.spec import UNKNOWN, Array, Dims, Spec, as_axis, merge_dims, unknown_dims
from headrace.core.tensor import Tensor
from headrace.ops import creation, elementwise, movement, scatter
from headrace.ops.arguments import axis_of
from headrace.ops.coordinates import (
    addressed_dims,
    as_numpy_key,
    check_indices,
    ignores_bad_indices,
    valid_coordinates,
)
from headrace.ops.sizes import shape_of, static_rank

_INDICES = INDEX | {dtypes.int16}


@core_op(
    "GatherV2(params: Tparams, indices: Tindices, axis: Taxis) -> output: Tparams",
    Tparams=ALL,
    Tindices=_INDICES,
    Taxis=INDEX,
    on_sizes=True,
)
def gather(params: Array, indices: Array, axis: Array, *, batch_dims: int = 0) -> Array:
    """The slices at the given positions of an axis. Leading batch axes each have their own."""
    along = as_axis(axis.item(), params.ndim, "GatherV2")
    check_indices(indices, params.shape[along], "GatherV2")
    if not batch_dims:
        return params.take(indices, along)
    shape = _gathered(params.shape, indices.shape, along, batch_dims)
    batch = batch_dims + indices.ndim if batch_dims < 0 else batch_dims
    count, outer = math.prod(params.shape[:batch]), math.prod(params.shape[batch:along])
    table = params.reshape(count, outer, params.shape[along], math.prod(params.shape[along + 1 :]))
    rows = indices.reshape(count, 1, math.prod(indices.shape[batch:]))
    return table[np.arange(count)[:, None, None], np.arange(outer)[:, None], rows].reshape(shape)


@gather.shape
def _gather_shape(params: Spec, indices: Spec, axis: Spec, *, batch_dims: int) -> Dims | None:
    if (dims := params.ranked_at_least(1, "GatherV2's params")) is None:
        return None
    along = axis_of(axis, len(dims), "GatherV2")
    if indices.dims is None:
        return None
    if along is None:
        picked = indices.dims[batch_dims:] if batch_dims else indices.dims
        return unknown_dims(len(dims) - 1 + len(picked))
    return _gathered(dims, indices.dims, along, batch_dims)


def _gathered(dims: Dims, indices: Dims, axis: int, batch_dims: int) -> Dims:
    batch = batch_dims + len(indices) if batch_dims < 0 else batch_dims
    if not 0 <= batch <= min(axis, len(indices)):
        raise InvalidArgumentError(
            f"GatherV2 cannot use batch_dims={batch_dims} with axis {axis} and indices of "
            f"shape {indices}."
        )
    what = "The batch axes of GatherV2's params and indices"
    shared = merge_dims(dims[:batch], indices[:batch], what) or ()
    return (*shared, *dims[batch:axis], *indices[batch:], *dims[axis + 1 :])


@gather.gradient("params")
def _gather_gradient(
    grad: Tensor, y: Tensor, params: Tensor, indices: Tensor, axis: Tensor, *, batch_dims: int
) -> Any:
    shape = shape_of(params)
    static = axis.spec.ints()
    if static == (0,) and not batch_dims:
        return sliced_gradient(grad, indices, shape)
    along = (static[0] if static else elementwise.cast_to(axis, dtypes.int32)) % movement.rank(
        params
    )
    batch = batch_dims + static_rank(indices) if batch_dims < 0 else batch_dims
    groups = shape[:batch], shape[batch:along], shape[along + 1 :], shape_of(indices)[batch:]
    count, outer, inner, picks = (OPS["Prod"](group, 0) for group in groups)
    size = shape[along]
    offsets = creation.range_(0, count, 1)[:, None] * size
    rows = movement.reshape(elementwise.cast_to(indices, dtypes.int32), [count, picks]) + offsets
    parts = movement.transpose(movement.reshape(grad, [count, outer, picks, inner]), [0, 2, 1, 3])
    totals = scatter.scatter_nd(rows[..., None], parts, [count * size, outer, inner])
    totals = movement.reshape(totals, [count, size, outer, inner])
    return movement.reshape(movement.transpose(totals, [0, 2, 1, 3]), shape)


def sliced_gradient(grad: Tensor, indices: Tensor, shape: Tensor) -> Any:
    """The gradient, as IndexedSlices, of taking rows from a tensor of the given shape."""
    if indices.shape.rank != 1:
        count = [movement.size(indices, out_type=shape.dtype)]
        grad = movement.reshape(grad, movement.concat([count, shape[1:]], 0))
        indices = movement.reshape(indices, count)
    return HOOKS["indexed_slices"](grad, indices, shape)


@core_op(
    "GatherNd(params: Tparams, indices: Tindices) -> output: Tparams",
    Tparams=ALL,
    Tindices=_INDICES,
)
def gather_nd(params: Array, indices: Array, *, bad_indices_policy: str = "") -> Array:
    """The slices that each row of coordinates addresses."""
    if indices.shape[-1] > params.ndim or not params.ndim:
        raise ValueError("There are more coordinates than axes.")
    shape = indices.shape[:-1] + params.shape[indices.shape[-1] :]
    valid = valid_coordinates(indices, params.shape, bad_indices_policy, "GatherNd")
    if valid is not None:
        result = creation.zeros_array(shape, params.dtype)
        result[valid] = params[as_numpy_key(indices[valid])]
        return result
    key: Any = (*as_numpy_key(indices), ...)
    picked = params[key]
    return picked if indices.shape[-1] else np.broadcast_to(picked, shape)


@gather_nd.shape
def _gather_nd_shape(params: Spec, indices: Spec, *, bad_indices_policy: str) -> Dims | None:
    ignores_bad_indices(bad_indices_policy, "GatherNd")
    return addressed_dims(params.ranked_at_least(1, "GatherNd's params"), indices, "GatherNd")


@gather_nd.gradient("params")
def _gather_nd_gradient(
    grad: Tensor, y: Tensor, params: Tensor, indices: Tensor, *, bad_indices_policy: str
) -> Any:
    if indices.shape.rank == 2 and indices.shape[1] == 1 and bad_indices_policy != "IGNORE":
        return sliced_gradient(grad, indices[:, 0], shape_of(params))
    add = partial(scatter.tensor_scatter_add, bad_indices_policy=bad_indices_policy)
    zeros = creation.zeros_like(params)
    if indices.shape[-1]:
        return add(zeros, indices, grad)
    # The rows may have no coordinates, and a scatter needs one: give it an axis of size 1.
    column = creation.zeros(movement.concat([shape_of(indices)[:-1], [1]], 0), indices.dtype)
    return add(zeros[None], movement.concat([column, indices], -1), grad)[0]


@host_op("Where(input: T) -> index: int64", T=NUMBERS | BOOL)
def where(x: Array) -> Array:
    """A row of coordinates for each element that is not zero."""
    (places,) = x.ravel().nonzero()
    if x.ndim < 2:
        return places[:, None][:, : x.ndim]
    return as_indices(np.unravel_index(places, x.shape))


where.without_gradient().shape(lambda x: (UNKNOWN, UNKNOWN if x.rank is None else x.rank))


def boolean_mask(x: Tensor, mask: Tensor, axis: int = 0, name: str | None = None) -> Tensor:
    """The slices where the mask, which covers the axes from `axis` on, is true."""
    if not (rank := static_rank(mask)):
        raise ValueError("A mask needs at least one axis, and this one is a scalar.")
    if axis < 0:
        axis += static_rank(x)
    if not x.shape[axis : axis + rank].is_compatible_with(mask.shape):
        raise ValueError(f"A mask of shape {mask.shape} does not fit {x.shape} at axis {axis}.")
    if not (mask.shape.is_fully_defined() and x.shape[axis : axis + rank].is_fully_defined()):
        # Together these two fail, when they run, unless the shapes are equal.
        stretched = movement.broadcast_to(mask, shape_of(x)[axis : axis + rank])
        mask = movement.reshape(stretched, shape_of(mask))
    if rank > 1:
        shape = shape_of(x)
        merged = [OPS["Prod"](shape[axis : axis + rank], 0)]
        x = movement.reshape(x, movement.concat([shape[:axis], merged, shape[axis + rank :]], 0))
        mask = movement.reshape(mask, [-1])
    return gather(x, where(mask)[:, 0], axis, name=name)
