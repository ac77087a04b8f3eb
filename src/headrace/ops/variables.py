"""Ops on variables' handles.

Reading and assigning are core, and the other updates are written in them. Those also have eager
kernels that change the variable in place, where their bodies would copy all of it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.cell import UPDATE_LOCK, Cell
from headrace.core.dtypes import ALL, INDEX, NUMBERS, DType
from headrace.core.errors import InvalidArgumentError
from headrace.core.op import Op, composite_op, core_op, host_op
from headrace.core.registry import HOOKS, OPS
from headrace.core.shapes import TensorShape
from headrace.core.spec import Array, Dims, Spec, merge_dims
from headrace.core.tensor import Tensor, boxed


def cell_of(handle: Array) -> Cell:
    if handle.ndim or not isinstance(cell := handle[()], Cell):
        raise InvalidArgumentError(f"A variable's handle is needed, but this holds {handle}.")
    return cell


def contents_of(handle: Spec, dtype: DType, op_name: str) -> Spec:
    """What the variable holds, which the op takes to be of this dtype."""
    contents = handle.contents or Spec(dtype, None)
    if contents.dtype is not dtype:
        raise InvalidArgumentError(
            f"{op_name} treats a variable of dtype {contents.dtype.name} as {dtype.name}."
        )
    return contents


@core_op("VarHandleOp() -> resource: resource", stateful=True)
def var_handle_op(
    *,
    dtype: DType,
    shape: TensorShape,
    container: str = "",
    shared_name: str = "",
    debug_name: str = "",
    allowed_devices: tuple[str, ...] = (),
) -> Array:
    """The handle of a new variable that has no value yet."""
    return boxed(Cell(Spec.of(dtype, shape), shared_name or debug_name or "Variable"))


@var_handle_op.without_gradient().shape
def _var_handle_shape(*, dtype: DType, shape: TensorShape, **_: Any) -> Spec:
    return Spec(dtypes.resource, (), contents=Spec.of(dtype, shape))


@core_op("ReadVariableOp(resource: resource) -> value: dtype", stateful=True)
def read_variable_op(handle: Array, *, dtype: DType) -> Array:
    """The variable's value now."""
    cell = cell_of(handle)
    if cell.contents.dtype is not dtype:
        raise TypeError(f"{cell.name} does not hold {dtype.name}.")
    return cell.read()


@read_variable_op.shape
def _read_variable_shape(handle: Spec, *, dtype: DType) -> Dims | None:
    return contents_of(handle, dtype, "ReadVariableOp").dims


@read_variable_op.gradient("resource")
def _read_variable_gradient(grad: Tensor, value: Tensor, handle: Tensor, *, dtype: DType) -> Tensor:
    return grad


@core_op("AssignVariableOp(resource: resource, value: dtype)", stateful=True, dtype=ALL)
def assign_variable_op(handle: Array, value: Array, *, validate_shape: bool = False) -> None:
    """Gives the variable a value that fits its declared shape or, if validating, its present one."""
    cell = cell_of(handle)
    declared, present = cell.contents, cell.array
    if value.dtype != declared.dtype.numpy:
        raise TypeError(f"{cell.name} does not hold {value.dtype}.")
    dims = present.shape if validate_shape and present is not None else declared.dims
    if dims != value.shape:
        merge_dims(dims, value.shape, f"{cell.name} and the value assigned to it")
    cell.write(value)


def _check_whole_update(op_name: str, handle: Spec, value: Spec) -> None:
    dims = contents_of(handle, value.dtype, op_name).dims
    merge_dims(dims, value.dims, f"{op_name}'s variable and value")


@assign_variable_op.without_gradient().shape
def _assign_variable_shape(handle: Spec, value: Spec, *, validate_shape: bool) -> None:
    _check_whole_update("AssignVariableOp", handle, value)


def _accumulation(name: str, ufunc: np.ufunc, combine: Callable[[Tensor, Tensor], Tensor]) -> Op:
    @composite_op(f"{name}(resource: resource, value: dtype)", stateful=True, dtype=NUMBERS)
    def op(handle: Tensor, value: Tensor) -> None:
        """Combines the variable with a value of the same shape."""
        current = read_variable_op(handle, dtype=value.dtype)
        assign_variable_op(handle, combine(current, value))

    @op.kernel
    def _in_place(handle: Array, value: Array) -> None:
        with UPDATE_LOCK:
            target = cell_of(handle).exclusive()
            if target.shape != value.shape:
                merge_dims(target.shape, value.shape, f"{name}'s variable and value")
            ufunc(target, value, out=target)

    op.shape(lambda handle, value: _check_whole_update(name, handle, value))
    return op.without_gradient()


assign_add_variable_op = _accumulation("AssignAddVariableOp", np.add, lambda x, y: x + y)
assign_sub_variable_op = _accumulation("AssignSubVariableOp", np.subtract, lambda x, y: x - y)


@host_op("VarIsInitializedOp(resource: resource) -> is_initialized: bool", stateful=True)
def var_is_initialized_op(handle: Array) -> bool:
    """Whether the variable has a value."""
    return cell_of(handle).array is not None


var_is_initialized_op.without_gradient().shape(lambda handle: ())


@host_op("DestroyResourceOp(resource: resource)", stateful=True)
def destroy_resource_op(handle: Array, *, ignore_lookup_error: bool = True) -> None:
    """Frees the variable's value."""
    cell = cell_of(handle)
    if not ignore_lookup_error:
        cell.read()
    with UPDATE_LOCK:
        cell.array = None


destroy_resource_op.without_gradient()


@composite_op(
    "ResourceGather(resource: resource, indices: Tindices) -> output: dtype",
    stateful=True,
    Tindices=INDEX,
)
def resource_gather(
    handle: Tensor,
    indices: Tensor,
    *,
    dtype: DType,
    batch_dims: int = 0,
    validate_indices: bool = True,
) -> Tensor:
    """Rows of the variable, along the first axis after the batch axes."""
    value = read_variable_op(handle, dtype=dtype)
    return OPS["GatherV2"](value, indices, batch_dims, batch_dims=batch_dims)


@resource_gather.gradient("resource")
def _resource_gather_gradient(
    grad: Tensor, rows: Tensor, handle: Tensor, indices: Tensor, **attrs: Any
) -> Any:
    value = read_variable_op(handle, dtype=attrs["dtype"])
    shape = OPS["Shape"](value)
    if attrs["batch_dims"]:
        vectors = HOOKS["batch_index_vectors"](indices, attrs["batch_dims"])
        return OPS["TensorScatterAdd"](OPS["ZerosLike"](value), vectors, grad)
    count = OPS["Reshape"](OPS["Size"](indices), [1])
    values = OPS["Reshape"](grad, OPS["ConcatV2"]([count, shape[1:]], 0))
    return HOOKS["indexed_slices"](values, OPS["Reshape"](indices, [-1]), shape)


@composite_op(
    "ResourceGatherNd(resource: resource, indices: Tindices) -> output: dtype",
    stateful=True,
    Tindices=INDEX,
)
def resource_gather_nd(handle: Tensor, indices: Tensor, *, dtype: DType) -> Tensor:
    """The slices of the variable at these index vectors."""
    return OPS["GatherNd"](read_variable_op(handle, dtype=dtype), indices)
