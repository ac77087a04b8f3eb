"""Ops on the whole of a variable, through its handle. Reading and assigning are core."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.cell import UPDATE_LOCK, Cell
from headrace.core.conversion import convert
from headrace.core.dtypes import ALL, INDEX, NUMBERS, DType
from headrace.core.errors import InvalidArgumentError, NotStaticError
from headrace.core.op import Op, composite_op, core_op, host_op
from headrace.core.registry import OPS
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
    """Stores a value that fits the declared shape or, if validating, the present one."""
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
    cell.clear()


destroy_resource_op.without_gradient()


@host_op("DisableCopyOnRead(resource: resource)", stateful=True)
def disable_copy_on_read(handle: Array) -> None:
    """Asks that reading not copy the value, which here it never does."""
    cell_of(handle)


disable_copy_on_read.without_gradient()


@composite_op("VariableShape(input: resource) -> output: out_type", stateful=True, out_type=INDEX)
def variable_shape(handle: Tensor, *, out_type: DType = dtypes.int32) -> Tensor:
    """The shape of the variable's value now."""
    if (contents := handle.spec.contents) is None:
        raise NotStaticError("VariableShape needs to know the dtype of the variable.")
    return OPS["Shape"](read_variable_op(handle, dtype=contents.dtype), out_type=out_type)


variable_shape.without_gradient()


def shape_held_by(handle: Tensor) -> Tensor:
    """The variable's shape as a vector, which is a constant if the shape is fixed."""
    contents = handle.spec.contents
    if contents is not None and contents.shape.is_fully_defined():
        return convert(contents.shape)
    return variable_shape(handle)
