"""Reading and writing at positions that come from data."""

from __future__ import annotations

import operator
from typing import Any

from headrace.core import dtypes
from headrace.core.conversion import convert
from headrace.core.registry import OPS
from headrace.core.tensor import Tensor
from headrace.ops import creation, movement, scatter
from headrace.ops import gather as gathering
from headrace.ops.elementwise import cast_to
from headrace.ops.sizes import size_along, sizes, static_ints

__all__ = [
    "boolean_mask",
    "gather",
    "gather_nd",
    "scatter_nd",
    "tensor_scatter_nd_add",
    "tensor_scatter_nd_max",
    "tensor_scatter_nd_min",
    "tensor_scatter_nd_sub",
    "tensor_scatter_nd_update",
    "where",
]


def where(condition: Any, x: Any = None, y: Any = None, name: str | None = None) -> Tensor:
    """x where the condition holds and y elsewhere; without them, the coordinates where it holds."""
    if x is None and y is None:
        return gathering.where(condition, name=name)
    if x is None or y is None:
        raise ValueError("tf.where needs both of x and y, or neither.")
    return OPS["SelectV2"](condition, x, y, name=name)


def boolean_mask(
    tensor: Any, mask: Any, axis: Any = None, name: str | None = "boolean_mask"
) -> Tensor:
    """The slices where the mask is true. It covers the axes from `axis` on, which become one."""
    first = 0 if axis is None else axis if type(axis) is int else static_ints(convert(axis))[0]
    return gathering.boolean_mask(convert(tensor), convert(mask), first, name)


def gather(
    params: Any,
    indices: Any,
    validate_indices: Any = None,
    axis: Any = None,
    batch_dims: int = 0,
    name: str | None = None,
) -> Tensor:
    """The slices at the given positions of an axis, by default the first after the batch axes.

    Indices are always checked, so `validate_indices` changes nothing, as in TensorFlow.
    """
    batch_dims = operator.index(batch_dims)
    if batch_dims < 0 and axis is None:
        axis = batch_dims
    along = batch_dims if axis is None else axis
    return gathering.gather(params, indices, along, batch_dims=batch_dims, name=name)


def gather_nd(
    params: Any,
    indices: Any,
    batch_dims: Any = 0,
    name: str | None = None,
    bad_indices_policy: str = "",
) -> Tensor:
    """The slices that each row of coordinates addresses, counted after the batch axes."""
    if batch := batch_dims if type(batch_dims) is int else static_ints(convert(batch_dims))[0]:
        params = convert(params)
        indices = _with_batch_coordinates(params, convert(indices, hint=dtypes.int32), batch)
    return gathering.gather_nd(params, indices, bad_indices_policy=bad_indices_policy, name=name)


def _with_batch_coordinates(params: Tensor, indices: Tensor, batch: int) -> Tensor:
    rows = sizes(indices)[:-1]
    if not 0 < batch <= len(rows) or params.shape.rank in range(batch + 1):
        raise ValueError(
            f"tf.gather_nd cannot use batch_dims={batch} with params of shape {params.shape} "
            f"and indices of shape {indices.shape}."
        )
    # The batch sizes are those of the params, so that the join refuses indices with others.
    rows[:batch] = [size_along(params, axis) for axis in range(batch)]
    columns = []
    for axis in range(batch):
        places = cast_to(creation.range_(0, rows[axis], 1), indices.dtype)
        places = movement.reshape(places, [rows[axis], *[1] * (len(rows) - axis)])
        columns.append(movement.broadcast_to(places, [*rows, 1]))
    return movement.concat([*columns, indices], -1)


def scatter_nd(
    indices: Any, updates: Any, shape: Any, bad_indices_policy: str = "", name: str | None = None
) -> Tensor:
    """Zeros of the given shape, with each update added at its row of coordinates."""
    policy = bad_indices_policy
    return scatter.scatter_nd(indices, updates, shape, bad_indices_policy=policy, name=name)


def tensor_scatter_nd_update(
    tensor: Any, indices: Any, updates: Any, name: str | None = None
) -> Tensor:
    """A copy in which each update replaces the slice at its row of coordinates."""
    return scatter.tensor_scatter_update(tensor, indices, updates, name=name)


def tensor_scatter_nd_add(
    tensor: Any, indices: Any, updates: Any, bad_indices_policy: str = "", name: str | None = None
) -> Tensor:
    """A copy in which each update is added to the slice at its row of coordinates."""
    policy = bad_indices_policy
    return scatter.tensor_scatter_add(
        tensor, indices, updates, bad_indices_policy=policy, name=name
    )


def tensor_scatter_nd_sub(
    tensor: Any, indices: Any, updates: Any, bad_indices_policy: str = "", name: str | None = None
) -> Tensor:
    """A copy in which each update is subtracted from the slice at its row of coordinates."""
    policy = bad_indices_policy
    return scatter.tensor_scatter_sub(
        tensor, indices, updates, bad_indices_policy=policy, name=name
    )


def tensor_scatter_nd_min(
    tensor: Any, indices: Any, updates: Any, bad_indices_policy: str = "", name: str | None = None
) -> Tensor:
    """A copy in which each element is the least of itself and the updates addressed to it."""
    policy = bad_indices_policy
    return scatter.tensor_scatter_min(
        tensor, indices, updates, bad_indices_policy=policy, name=name
    )


def tensor_scatter_nd_max(
    tensor: Any, indices: Any, updates: Any, bad_indices_policy: str = "", name: str | None = None
) -> Tensor:
    """A copy in which each element is the greatest of itself and the updates addressed to it."""
    policy = bad_indices_policy
    return scatter.tensor_scatter_max(
        tensor, indices, updates, bad_indices_policy=policy, name=name
    )
