"""Ops that read or update part of a variable.

Their bodies read and assign the whole variable, which the compiler does in place. Eagerly that
would copy it, so the updates have kernels too.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.cell import UPDATE_LOCK
from headrace.core.conversion import convert
from headrace.core.dtypes import ALL, INDEX, NUMBERS, REALS, DType
from headrace.core.errors import InvalidArgumentError
from headrace.core.op import Kind, Op, composite_op
from headrace.core.registry import HOOKS, OPS
from headrace.core.spec import Array, Spec, merge_dims
from headrace.core.tensor import Tensor
from headrace.ops import creation, gather, movement, slicing, variables
from headrace.ops.coordinates import addressed_dims, as_numpy_key, check_indices, valid_coordinates
from headrace.ops.cuts import as_key
from headrace.ops.sizes import shape_of, static_rank

_READ = "(resource: resource, indices: Tindices) -> output: dtype"
_ROWS = "(resource: resource, indices: Tindices, updates: dtype)"
_VECTORS = "(ref: resource, indices: Tindices, updates: T)"

# Changes an array in place: `combine(array, key, updates)`.
Combine = Callable[..., Any]


@composite_op("ResourceGather" + _READ, stateful=True, Tindices=INDEX)
def resource_gather(
    handle: Tensor,
    indices: Tensor,
    *,
    dtype: DType,
    batch_dims: int = 0,
    validate_indices: bool = True,
) -> Tensor:
    """Slices of the variable along the first axis after the batch axes."""
    value = variables.read_variable_op(handle, dtype=dtype)
    return gather.gather(value, indices, batch_dims, batch_dims=batch_dims)


@resource_gather.gradient("resource")
def _resource_gather_gradient(
    grad: Tensor, y: Tensor, handle: Tensor, indices: Tensor, *, batch_dims: int, **_: Any
) -> Any:
    shape = variables.shape_held_by(handle)
    if not batch_dims:
        return gather.sliced_gradient(grad, indices, shape)
    zeros = creation.zeros(shape, grad.dtype)
    return OPS["TensorScatterAdd"](zeros, batch_index_vectors(indices, batch_dims), grad)


@composite_op("ResourceGatherNd" + _READ, stateful=True, Tindices=INDEX)
def resource_gather_nd(handle: Tensor, indices: Tensor, *, dtype: DType) -> Tensor:
    """The slices of the variable that rows of coordinates address."""
    return gather.gather_nd(variables.read_variable_op(handle, dtype=dtype), indices)


def batch_index_vectors(indices: Tensor, batch_dims: int | None = None) -> Tensor:
    """Puts before each index its own place along the batch axes, by default all but the last."""
    rank, shape = static_rank(indices), shape_of(indices, indices.dtype)
    places = [
        movement.reshape(creation.range_(0, shape[axis], 1), [-1] + [1] * (rank - axis - 1))
        for axis in range(rank - 1 if batch_dims is None else batch_dims)
    ]
    return movement.pack([*(OPS["BroadcastTo"](p, shape) for p in places), indices], axis=-1)


HOOKS["batch_index_vectors"] = batch_index_vectors


def _modify(handle: Tensor, dtype: DType, change: Callable[[Tensor], Tensor]) -> None:
    variables.assign_variable_op(handle, change(variables.read_variable_op(handle, dtype=dtype)))


def _row_scatter(verb: str, combine: Combine, allowed: frozenset[DType]) -> Op:
    """Defines the op that combines updates, or one scalar, with the rows at some indices."""
    name = f"ResourceScatter{verb}"

    def kernel(handle: Array, indices: Array, updates: Array) -> None:
        with UPDATE_LOCK:
            target = variables.cell_of(handle).exclusive()
            check(target.shape, indices.shape, updates.shape)
            check_indices(indices, len(target), name)
            combine(target, (indices.reshape(-1),), _as_rows(updates, indices, target))

    def body(handle: Tensor, indices: Tensor, updates: Tensor) -> None:
        if static_rank(updates) == 0:
            row = variables.shape_held_by(handle)[1:]
            updates = OPS["BroadcastTo"](updates, movement.concat([shape_of(indices), row], 0))
        scatter = OPS[f"TensorScatter{verb}"]
        _modify(handle, updates.dtype, lambda x: scatter(x, indices[..., None], updates))

    def check(dims: Any, indices: Any, updates: Any) -> None:
        if dims == ():
            raise InvalidArgumentError(f"{name} needs a variable with rows, not a scalar one.")
        if dims is not None and indices is not None and updates != ():
            merge_dims(updates, (*indices, *dims[1:]), f"{name}'s updates and their rows")

    def rule(handle: Spec, indices: Spec, updates: Spec) -> None:
        check(variables.contents_of(handle, updates.dtype, name).dims, indices.dims, updates.dims)

    # No core op multiplies or divides at repeated indices.
    kind, function = (Kind.HOST, kernel) if verb in ("Mul", "Div") else (Kind.COMPOSITE, body)
    op = Op(kind, name + _ROWS, function, stateful=True, dtype=allowed, Tindices=INDEX)
    op.kernel(kernel)
    op.shape(rule)
    return op.without_gradient()


def _as_rows(updates: Array, indices: Array, target: Array) -> Array:
    return updates.reshape(indices.size, *target.shape[1:]) if updates.ndim else updates


def _divide_at(target: Array, key: tuple[Array], divisors: Array) -> None:
    if target.dtype.kind not in "iu":
        np.divide.at(target, key, divisors)
        return
    if not divisors.all():
        raise InvalidArgumentError("ResourceScatterDiv cannot divide integers by zero.")
    # Integers are divided toward zero, which is floor division of the magnitudes.
    signs = np.sign(target)
    np.multiply.at(signs, key, np.sign(divisors))
    np.floor_divide.at(np.abs(target, out=target), key, np.abs(divisors))
    target *= signs


resource_scatter_update = _row_scatter("Update", np.ndarray.__setitem__, ALL)
resource_scatter_add = _row_scatter("Add", np.add.at, NUMBERS)
resource_scatter_sub = _row_scatter("Sub", np.subtract.at, NUMBERS)
resource_scatter_mul = _row_scatter("Mul", np.multiply.at, NUMBERS)
resource_scatter_div = _row_scatter("Div", _divide_at, NUMBERS)
resource_scatter_min = _row_scatter("Min", np.minimum.at, REALS)
resource_scatter_max = _row_scatter("Max", np.maximum.at, REALS)


def _vector_scatter(verb: str, combine: Combine, allowed: frozenset[DType]) -> Op:
    """Defines the op that combines updates with the slices that rows of coordinates address."""
    name = f"ResourceScatterNd{verb}"

    @composite_op(name + _VECTORS, stateful=True, T=allowed, Tindices=INDEX)
    def op(
        handle: Tensor,
        indices: Tensor,
        updates: Tensor,
        *,
        use_locking: bool = True,
        bad_indices_policy: str = "",
    ) -> None:
        scatter, policy = OPS[f"TensorScatter{verb}"], {"bad_indices_policy": bad_indices_policy}
        _modify(handle, updates.dtype, lambda x: scatter(x, indices, updates, **policy))

    @op.kernel
    def _in_place(handle: Array, indices: Array, updates: Array, **attrs: Any) -> None:
        with UPDATE_LOCK:
            target = variables.cell_of(handle).exclusive()
            check(target.shape, Spec(dtypes.int64, indices.shape), updates.shape)
            indices, updates = indices[None], updates[None]
            valid = valid_coordinates(indices[0], target.shape, attrs["bad_indices_policy"], name)
            if valid is not None:
                indices, updates = indices[valid[None]], updates[valid[None]]
            combine(target, as_numpy_key(indices), updates)

    def check(dims: Any, indices: Spec, updates: Any) -> None:
        merge_dims(updates, addressed_dims(dims, indices, name), f"{name}'s updates and slices")

    @op.shape
    def _rule(handle: Spec, indices: Spec, updates: Spec, **_: Any) -> None:
        check(variables.contents_of(handle, updates.dtype, name).dims, indices, updates.dims)

    return op.without_gradient()


resource_scatter_nd_update = _vector_scatter("Update", np.ndarray.__setitem__, ALL)
resource_scatter_nd_add = _vector_scatter("Add", np.add.at, NUMBERS)
resource_scatter_nd_sub = _vector_scatter("Sub", np.subtract.at, NUMBERS)
resource_scatter_nd_min = _vector_scatter("Min", np.minimum.at, REALS)
resource_scatter_nd_max = _vector_scatter("Max", np.maximum.at, REALS)


@composite_op(
    "ResourceStridedSliceAssign(ref: resource, begin: Index, end: Index, strides: Index, value: T)",
    stateful=True,
    T=ALL,
    Index=INDEX,
)
def resource_strided_slice_assign(
    handle: Tensor,
    begin: Tensor,
    end: Tensor,
    strides: Tensor,
    value: Tensor,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> None:
    """Writes a value, broadcast if need be, to a strided slice of the variable."""
    bounds = begin, end, strides
    masks: dict[str, Any] = {
        "begin_mask": begin_mask,
        "end_mask": end_mask,
        "ellipsis_mask": ellipsis_mask,
        "new_axis_mask": new_axis_mask,
        "shrink_axis_mask": shrink_axis_mask,
    }

    def with_slice_replaced(x: Tensor) -> Tensor:
        whole, part = shape_of(x, bounds[0].dtype), slicing.strided_slice(x, *bounds, **masks)
        inside, placed = (
            slicing.strided_slice_grad(
                whole, *bounds, OPS["BroadcastTo"](source, shape_of(part)), **masks
            )
            for source in (convert(True), value)
        )
        return OPS["SelectV2"](inside, placed, x)

    _modify(handle, value.dtype, with_slice_replaced)


@resource_strided_slice_assign.without_gradient().kernel
def _slice_assign_kernel(handle: Array, *inputs: Array, **masks: int) -> None:
    begin, end, strides, value = inputs
    key = as_key(begin.tolist(), end.tolist(), strides.tolist(), **masks)
    with UPDATE_LOCK:
        part = variables.cell_of(handle).exclusive()[key]
        part[...] = np.broadcast_to(value, part.shape)


@resource_strided_slice_assign.shape
def _slice_assign_shape(handle: Spec, *inputs: Spec, **masks: int) -> None:
    variables.contents_of(handle, inputs[-1].dtype, "ResourceStridedSliceAssign")
