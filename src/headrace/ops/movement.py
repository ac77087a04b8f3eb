"""Ops that make, describe or rearrange tensors without computing on their elements."""

from __future__ import annotations

import math
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.conversion import convert
from headrace.core.dtypes import ALL, INDEX, DType
from headrace.core.errors import InvalidArgumentError, NotStaticError
from headrace.core.op import NEVER, composite_op, core_op, host_op
from headrace.core.registry import OPS
from headrace.core.shapes import TensorShape
from headrace.core.spec import (
    UNKNOWN,
    Array,
    Dims,
    Spec,
    as_axis,
    as_shape,
    broadcast_dims,
    differ,
    dims_of,
    known,
    merge_dims,
    unknown_dims,
)
from headrace.core.tensor import Tensor, spec_of
from headrace.ops import creation, elementwise, slicing
from headrace.ops.arguments import axis_of, elements, inserted, vector_of
from headrace.ops.sizes import shape_of, size_along, sizes, static_axis, unbroadcast


@core_op("Const() -> output: dtype")
def const(*, value: Array, dtype: DType) -> Array:
    """A value that is part of the graph."""
    return value


@const.shape
def _const_shape(*, value: Array, dtype: DType) -> Spec:
    return spec_of(value, dtype)


@host_op("Placeholder() -> output: dtype")
def placeholder(*, dtype: DType, shape: TensorShape = TensorShape(None)) -> Array:
    """An input of a graph."""
    raise InvalidArgumentError(f"A placeholder of dtype {dtype.name} and shape {shape} is unfed.")


@placeholder.shape
def _placeholder_shape(*, dtype: DType, shape: TensorShape) -> Dims | None:
    return dims_of(shape)


@core_op("Identity(input: T) -> output: T", T=ALL, compiled_from=NEVER)
def identity(x: Array) -> Array:
    return x


@core_op("StopGradient(input: T) -> output: T", T=ALL, compiled_from=NEVER)
def stop_gradient(x: Array) -> Array:
    return x


identity.shape(replace)
stop_gradient.without_gradient().shape(replace)


@identity.gradient("input")
def _identity_gradient(grad: Tensor, y: Tensor, x: Tensor) -> Tensor:
    return grad


@core_op("Shape(input: T) -> output: out_type", T=ALL, out_type=INDEX, compiled_from=NEVER)
def shape(x: Array, *, out_type: DType = dtypes.int32) -> Array:
    return np.array(x.shape, out_type.numpy)


@shape.without_gradient().shape
def _shape_shape(x: Spec, *, out_type: DType) -> Spec | Dims:
    return (UNKNOWN,) if x.dims is None else Spec.holding(out_type, x.dims)


@composite_op(
    "ShapeN(input: N*T) -> output: N*out_type", T=ALL, out_type=INDEX, compiled_from=NEVER
)
def shape_n(xs: list[Tensor], *, out_type: DType = dtypes.int32) -> list[Tensor]:
    return [shape(x, out_type=out_type) for x in xs]


@composite_op("Size(input: T) -> output: out_type", T=ALL, out_type=INDEX, compiled_from=NEVER)
def size(x: Tensor, *, out_type: DType = dtypes.int32) -> Tensor:
    if (count := x.shape.num_elements()) is not None:
        return convert(count, out_type)
    return OPS["Prod"](shape(x, out_type=out_type), 0)


@composite_op("Rank(input: T) -> output: int32", T=ALL, compiled_from=NEVER)
def rank(x: Tensor) -> Tensor:
    return size(shape(x))


@composite_op("NoOp()")
def no_op() -> None:
    """Does nothing, so that other ops can wait for its control inputs."""


shape_n.without_gradient()
size.without_gradient()
rank.without_gradient()


@composite_op("IdentityN(input: *T) -> output: *T", compiled_from=NEVER)
def identity_n(xs: list[Tensor]) -> list[Tensor]:
    return [identity(x) for x in xs]


identity_n.gradients(lambda call, outputs, grads, wanted: grads)


@composite_op("EnsureShape(input: T) -> output: T", T=ALL, compiled_from=NEVER)
def ensure_shape(x: Tensor, *, shape: TensorShape) -> Tensor:
    """The input. The shape rule, which sees the actual sizes before the body does, is the check."""
    return identity(x)


@ensure_shape.shape
def _ensure_shape_shape(x: Spec, *, shape: TensorShape) -> Spec:
    what = "EnsureShape's input and the expected tensor"
    return replace(x, dims=merge_dims(x.dims, dims_of(shape), what))


ensure_shape.gradient("input")(lambda grad, y, x, shape: grad)


@core_op(
    "Reshape(tensor: T, shape: Tshape) -> output: T",
    T=ALL,
    Tshape=INDEX,
    compiled_from=NEVER,
    on_sizes=True,
)
def reshape(x: Array, shape: Array) -> Array:
    """The same elements in another shape, of which one size may be -1 for "the rest"."""
    wanted = elements(shape)
    # NumPy takes any negative size for -1, and cannot work one out beside a 0.
    if wanted and (min(wanted) < -1 or not x.size):
        return x.reshape(_reshaped(x.shape, tuple(wanted)))
    return x.reshape(wanted)


@reshape.shape
def _reshape_shape(x: Spec, shape: Spec) -> Dims | None:
    wanted = vector_of(shape, "Reshape's shape")
    return None if wanted is None else _reshaped(x.dims, wanted)


def _reshaped(dims: Dims | None, wanted: Dims) -> Dims:
    if any(size < -1 for size in wanted) or sum(size < 0 for size in wanted) > 1:
        raise InvalidArgumentError(
            f"Reshape needs sizes of 0 or more and at most one -1, but was given {wanted}."
        )
    result = tuple(UNKNOWN if size < 0 else size for size in wanted)
    given = [size for size in result if size is not UNKNOWN]
    if dims is None or not known(*dims) or len(given) < len(result) - 1:
        return result
    total, count = math.prod(dims), math.prod(given)
    if len(given) == len(result):
        if total == count:
            return result
    elif count != 0 or total == 0:
        if count == 0:
            if not known(*wanted):
                return result
            # Between empty shapes, -1 is what makes the other sizes balance.
            total, count = (math.prod(n for n in side if n != 0) for side in (dims, given))
        if total % count == 0:
            return tuple(total // count if size is UNKNOWN else size for size in result)
    raise InvalidArgumentError(
        f"Reshape cannot arrange the {math.prod(dims)} elements of shape {dims} as {wanted}."
    )


@composite_op(
    "ExpandDims(input: T, dim: Tdim) -> output: T", T=ALL, Tdim=INDEX, compiled_from=NEVER
)
def expand_dims(x: Tensor, dim: Tensor) -> Tensor:
    """Inserts an axis of size 1."""
    dims = sizes(x)
    return reshape(x, inserted(dims, static_axis(dim, len(dims) + 1, "ExpandDims"), 1))


@expand_dims.kernel
def _expand_dims_kernel(x: Array, dim: Array) -> Array:
    return x.reshape(inserted(x.shape, as_axis(dim.item(), x.ndim + 1, "ExpandDims"), 1))


@composite_op("Squeeze(input: T) -> output: T", T=ALL, compiled_from=NEVER, on_sizes=True)
def squeeze(x: Tensor, *, squeeze_dims: tuple[int, ...] = ()) -> Tensor:
    """Removes the given axes of size 1 or, if none is given, all of them."""
    dims = sizes(x)
    if (static := x.spec.dims) is None or not (squeeze_dims or known(*static)):
        raise NotStaticError(f"Squeeze needs its axes, or the whole shape of {x!r}.")
    gone = _squeezed_axes(static, squeeze_dims)
    return reshape(x, [size for axis, size in enumerate(dims) if axis not in gone])


@squeeze.kernel
def _squeeze_kernel(x: Array, *, squeeze_dims: tuple[int, ...]) -> Array:
    return x.squeeze(tuple(_squeezed_axes(x.shape, squeeze_dims)))


@squeeze.shape
def _squeeze_shape(x: Spec, *, squeeze_dims: tuple[int, ...]) -> Dims | None:
    if x.dims is None or not (squeeze_dims or known(*x.dims)):
        return None
    gone = _squeezed_axes(x.dims, squeeze_dims)
    return tuple(size for axis, size in enumerate(x.dims) if axis not in gone)


def _squeezed_axes(dims: Dims, asked: tuple[int, ...]) -> set[int]:
    axes = {as_axis(axis, len(dims), "Squeeze") for axis in asked}
    if any(differ(dims[axis], 1) for axis in axes):
        raise InvalidArgumentError(
            f"Squeeze removes only axes of size 1, but was given axes {asked} of shape {dims}."
        )
    return axes or {axis for axis, size in enumerate(dims) if size == 1}


@reshape.gradient("tensor")
@expand_dims.gradient("input")
@squeeze.gradient("input")
def _reshape_gradient(grad: Tensor, y: Tensor, x: Tensor, *_: Tensor, **__: Any) -> Tensor:
    return reshape(grad, shape_of(x))


@core_op(
    "Transpose(x: T, perm: Tperm) -> y: T", T=ALL, Tperm=INDEX, compiled_from=NEVER, on_sizes=True
)
def transpose(x: Array, perm: Array) -> Array:
    """Axis i of the result is axis perm[i] of x."""
    return x.transpose(elements(perm))


@transpose.shape
def _transpose_shape(x: Spec, perm: Spec) -> Dims | None:
    order = vector_of(perm, "Transpose's perm")
    if order is None:
        return None if x.rank is None else unknown_dims(x.rank)
    dims = x.ranked(len(order), f"With perm {order}, Transpose's input")
    if not known(*order):
        return unknown_dims(len(dims))
    axes = [as_axis(axis, len(dims), "Transpose") for axis in order]
    if len(set(axes)) != len(axes):
        raise InvalidArgumentError(f"Transpose needs each axis once, but was given {order}.")
    return tuple(dims[axis] for axis in axes)


@transpose.gradient("x")
def _transpose_gradient(grad: Tensor, y: Tensor, x: Tensor, perm: Tensor) -> Tensor:
    if (order := perm.spec.ints()) is None:
        return transpose(grad, invert_permutation(perm % size(perm, out_type=perm.dtype)))
    return transpose(grad, sorted(range(len(order)), key=lambda i: order[i] % len(order)))


@host_op("InvertPermutation(x: T) -> y: T", T=INDEX)
def invert_permutation(x: Array) -> Array:
    """The y for which y[x[i]] is i."""
    inverse = np.argsort(x)
    if not np.array_equal(x[inverse], np.arange(x.size)):
        raise InvalidArgumentError(
            f"InvertPermutation needs each of 0 to {x.size - 1} once, but was given {x}."
        )
    return inverse


invert_permutation.without_gradient().shape(lambda x: x.ranked(1, "InvertPermutation's input"))


@core_op(
    "BroadcastTo(input: T, shape: Tidx) -> output: T",
    T=ALL,
    Tidx=INDEX,
    compiled_from=NEVER,
    on_sizes=True,
)
def broadcast_to(x: Array, shape: Array) -> Array:
    return np.broadcast_to(x, elements(shape))


@broadcast_to.shape
def _broadcast_to_shape(x: Spec, shape: Spec) -> Dims | None:
    if (wanted := vector_of(shape, "BroadcastTo's shape")) is None:
        return None
    result, dims = list(as_shape(wanted, "BroadcastTo")), x.dims or ()
    for axis, size in enumerate(dims, len(result) - len(dims)):
        if axis < 0 or (size != 1 and differ(size, result[axis])):
            raise InvalidArgumentError(f"BroadcastTo cannot stretch shape {dims} to {wanted}.")
        if result[axis] is UNKNOWN and size != 1:
            result[axis] = size
    return tuple(result)


broadcast_to.gradient("input")(lambda grad, y, x, shape: unbroadcast(grad, x))


@composite_op("BroadcastArgs(s0: T, s1: T) -> r0: T", T=INDEX)
def broadcast_args(s0: Tensor, s1: Tensor) -> Tensor:
    """The shape that two shapes broadcast to."""
    a, b = (broadcast_to(False, shape) for shape in (s0, s1))
    return shape(OPS["LogicalOr"](a, b), out_type=s0.dtype)


@broadcast_args.kernel
def _broadcast_args_kernel(s0: Array, s1: Array) -> Dims | None:
    return broadcast_dims("BroadcastArgs", tuple(s0.tolist()), tuple(s1.tolist()))


@broadcast_args.without_gradient().shape
def _broadcast_args_shape(s0: Spec, s1: Spec) -> Spec | Dims:
    for spec in s0, s1:
        spec.ranked(1, "BroadcastArgs' input")
    a, b = s0.sizes(), s1.sizes()
    if a is None or b is None:
        return (UNKNOWN,)
    dims = broadcast_dims("BroadcastArgs", a, b) or ()
    # A value would let the op be folded away before it has checked the open sizes.
    return Spec.holding(s0.dtype, dims) if known(*a, *b) else (len(dims),)


@core_op("BroadcastGradientArgs(s0: T, s1: T) -> r0: T, r1: T", T=INDEX)
def broadcast_gradient_args(s0: Array, s1: Array) -> tuple[list[int], ...]:
    """For each of two shapes, the axes of their common shape along which it is broadcast."""
    return _broadcast_axes(tuple(elements(s0)), tuple(elements(s1)))


@broadcast_gradient_args.without_gradient().shape
def _broadcast_gradient_args_shape(s0: Spec, s1: Spec) -> list[Spec | Dims]:
    a, b = (vector_of(spec, "BroadcastGradientArgs' input") for spec in (s0, s1))
    if a is None or b is None or not known(*a, *b):
        return [(UNKNOWN,), (UNKNOWN,)]
    return [Spec.holding(s0.dtype, axes) for axes in _broadcast_axes(a, b)]


def _broadcast_axes(a: Dims, b: Dims) -> tuple[list[int], ...]:
    if len(a) == len(b) and a == b:
        return [], []
    rank = len(broadcast_dims("BroadcastGradientArgs", a, b) or ())
    padded = ((1,) * (rank - len(dims)) + dims for dims in (a, b))
    return tuple([axis for axis, size in enumerate(dims) if size == 1] for dims in padded)


@core_op("ConcatV2(values: N*T, axis: Tidx) -> output: T", T=ALL, Tidx=INDEX, on_sizes=True)
def concat(values: list[Array], axis: Array) -> Array:
    """Joins tensors along an axis that they have."""
    return np.concatenate(values, axis.item())


@concat.shape
def _concat_shape(values: list[Spec], axis: Spec) -> Dims | None:
    shapes = [value.ranked_at_least(1, "ConcatV2's inputs") for value in values]
    if (rank := next((len(dims) for dims in shapes if dims is not None), None)) is None:
        return None
    if (along := axis_of(axis, rank, "ConcatV2")) is None:
        return unknown_dims(rank)
    parts = [value.ranked(rank, "Each of ConcatV2's inputs") for value in values]
    result = list(parts[0])
    for dims in parts[1:]:
        for index, size in enumerate(dims):
            if index == along:
                result[index] += size
            elif differ(result[index], size):
                raise InvalidArgumentError(
                    f"ConcatV2 needs shapes that differ only along axis {along}, "
                    f"but was given {', '.join(map(str, parts))}."
                )
            elif result[index] is UNKNOWN:
                result[index] = size
    return tuple(result)


@concat.gradient("values")
def _concat_gradient(grad: Tensor, y: Tensor, values: list[Tensor], axis: Tensor) -> list[Tensor]:
    lengths = [size_along(value, axis) for value in values]
    return slicing.split_v(
        grad, lengths, elementwise.cast_to(axis, dtypes.int32), num_split=len(values)
    )


@core_op("Pack(values: N*T) -> output: T", T=ALL, on_sizes=True)
def pack(values: list[Array], *, axis: int = 0) -> Array:
    """Joins tensors along a new axis."""
    return np.stack(values, axis)


@pack.shape
def _pack_shape(values: list[Spec], *, axis: int) -> Dims | None:
    dims = None
    for value in values:
        dims = merge_dims(dims, value.dims, "Pack's inputs")
    if dims is None:
        return None
    return inserted(dims, as_axis(axis, len(dims) + 1, "Pack"), len(values))


@pack.gradient("values")
def _pack_gradient(grad: Tensor, y: Tensor, values: list[Tensor], *, axis: int) -> list[Tensor]:
    return slicing.unpack(grad, num=len(values), axis=axis)


@composite_op(
    "Tile(input: T, multiples: Tmultiples) -> output: T", T=ALL, Tmultiples=INDEX, on_sizes=True
)
def tile(x: Tensor, multiples: Tensor) -> Tensor:
    """Repeats the whole of x, multiples[i] times along axis i."""
    spaced = reshape(x, list(chain.from_iterable((1, size) for size in sizes(x))))
    shape = shape_of(x, multiples.dtype)
    return reshape(broadcast_to(spaced, _interleaved(multiples, shape)), multiples * shape)


@tile.kernel
def _tile_kernel(x: Array, multiples: Array) -> Array:
    return np.tile(x, multiples.tolist())


@tile.shape
def _tile_shape(x: Spec, multiples: Spec) -> Dims | None:
    multiples.ranked(1, "Tile's multiples")
    if (counts := multiples.sizes()) is None:
        return None if x.rank is None else unknown_dims(x.rank)
    dims = x.ranked(len(counts), f"With multiples {counts}, Tile's input")
    pairs = zip(dims, as_shape(counts, "Tile"), strict=True)
    return tuple(0 if count == 0 else size * count for size, count in pairs)


@tile.gradient("input")
def _tile_gradient(grad: Tensor, y: Tensor, x: Tensor, multiples: Tensor) -> Tensor:
    shape = shape_of(x, multiples.dtype)
    copies = reshape(grad, _interleaved(multiples, shape))
    return reshape(OPS["Sum"](copies, creation.range_(0, rank(copies), 2)), shape)


def _interleaved(a: Tensor, b: Tensor) -> Tensor:
    return reshape(pack([a, b], axis=1), [-1])
