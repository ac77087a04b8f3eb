"""How each family of ops is applied to a whole batch of examples at once.

A rule takes the batch's size, and then the op's inputs and attributes. Inputs that differ between
examples are Batched. It returns outputs with a leading batch axis, or raises NotStaticError if it
cannot handle these inputs.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from headrace.composites import tensor_list as lists
from headrace.composites.list_value import Unwritten
from headrace.core import dtypes
from headrace.core.conversion import convert
from headrace.core.errors import NotStaticError
from headrace.core.op import Op
from headrace.core.registry import OPS
from headrace.core.shapes import TensorShape
from headrace.core.spec import UNKNOWN, Spec
from headrace.core.tensor import Tensor
from headrace.ops import creation, gather, movement
from headrace.ops.elementwise import cast_to
from headrace.ops.sizes import shape_of, sizes, static_axis, static_rank

Size = Any  # An int, or a scalar int32 tensor.

# By op name: `rule(op, size, *inputs, **attrs)`.
RULES: dict[str, Callable[..., Any]] = {}


class Batched(Tensor):
    """Stands for one example of `value`, or if that is a list, for one example of each element."""

    __slots__ = ("value",)

    def __init__(self, value: Tensor) -> None:
        self.value, self.dtype = value, value.dtype

    @property
    def spec(self) -> Spec:  # type: ignore[override]
        return _one_example(self.value.spec)

    def set_shape(self, shape: Any) -> None:
        if self.dtype is not dtypes.variant:
            self.value.set_shape(TensorShape([None]).concatenate(shape))

    def __repr__(self) -> str:
        return f"<one example of {self.value!r}>"


def _one_example(spec: Spec) -> Spec:
    if spec.dtype is dtypes.variant:
        return replace(spec, contents=spec.contents and _one_example(spec.contents))
    return replace(spec, dims=None if spec.dims is None else spec.dims[1:], value=None)


def batch_spec(size: Size, spec: Spec) -> Spec:
    """The Spec of the value of a Batched tensor that has this Spec."""
    if spec.dtype is dtypes.variant:
        return replace(spec, contents=spec.contents and batch_spec(size, spec.contents))
    dims = None if spec.dims is None else (size if isinstance(size, int) else UNKNOWN, *spec.dims)
    return replace(spec, dims=dims, value=None)


def whole(size: Size, x: Tensor) -> Tensor:
    """The batch for a tensor, which repeats it if all examples share it."""
    if isinstance(x, Batched):
        return x.value
    if x.dtype is not dtypes.variant:
        return movement.broadcast_to(x, _prefixed(size, shape_of(x)))
    if (held := x.spec.contents) is None or held.dtype is dtypes.variant:
        raise NotStaticError("Only a list of tensors can be repeated for each example.")
    shape = lists.shape_argument(batch_spec(size, held).shape)
    if isinstance(held, Unwritten):
        return lists.tensor_list_reserve(
            shape, lists.tensor_list_length(x), element_dtype=held.dtype
        )
    if not held.shape.is_fully_defined():
        raise NotStaticError("A list whose elements may differ in shape cannot be stacked.")
    rows = lists.tensor_list_stack(x, held.shape.as_list(), element_dtype=held.dtype)
    return lists.tensor_list_from_tensor(_swapped(whole(size, rows)), shape)


def _rule(*names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(rule: Callable[..., Any]) -> Callable[..., Any]:
        RULES.update(dict.fromkeys(names, rule))
        return rule

    return register


def _shared(x: Tensor) -> Tensor:
    if isinstance(x, Batched):
        raise NotStaticError("This input must be the same for all examples.")
    return x


def _value(x: Tensor) -> Tensor:
    return x.value if isinstance(x, Batched) else x


def _prefixed(first: Any, vector: Tensor) -> Tensor:
    head = cast_to(convert(first), _shared(vector).dtype)
    return movement.concat([movement.reshape(head, [1]), movement.reshape(vector, [-1])], 0)


def _swapped(x: Tensor) -> Tensor:
    return movement.transpose(x, [1, 0, *range(2, static_rank(x))])


def _aligned(x: Tensor, rank: int) -> Tensor:
    """An operand that broadcasts against batches of examples of this rank."""
    if not isinstance(x, Batched):
        return x
    added = rank - static_rank(x)
    return x.value[(slice(None), *[None] * added)] if added else x.value


def _merged(size: Size, x: Tensor) -> Tensor:
    """The examples one after another along their first axis."""
    _, length, *rest = sizes(batch := whole(size, x))
    return movement.reshape(batch, [size * length, *rest])


def _parted(size: Size, length: Any, x: Tensor) -> Tensor:
    return movement.reshape(x, [size, length, *sizes(x)[1:]])


@_rule("Identity", "StopGradient", "ZerosLike", "OnesLike", "Bitcast", "Softmax", "LogSoftmax")
@_rule("BatchMatMulV2", "MatrixTriangularSolve", "Cholesky", "MatrixInverse", "MatrixDeterminant")
@_rule("LogMatrixDeterminant", "Qr", "FFT", "FFT2D", "FFT3D", "IFFT", "IFFT2D", "IFFT3D")
def broadcasting(op: Op, size: Size, *inputs: Tensor, **attrs: Any) -> Any:
    """For ops that broadcast their inputs' leading axes, and treat each position there alone."""
    if len(inputs) == 1:
        return op(_value(inputs[0]), **attrs)
    rank = max(map(static_rank, inputs))
    return op(*(_aligned(x, rank) for x in inputs), **attrs)


@_rule("MatrixSolve")
def _solve(op: Op, size: Size, matrix: Tensor, rhs: Tensor, **attrs: Any) -> Tensor:
    return op(whole(size, matrix), whole(size, rhs), **attrs)


@_rule("AddN")
def _add_n(op: Op, size: Size, inputs: Sequence[Tensor]) -> Tensor:
    return op([whole(size, x) for x in inputs])


@_rule("TopKV2")
@_rule("RFFT", "RFFT2D", "RFFT3D", "IRFFT", "IRFFT2D", "IRFFT3D")
def _last_axes(op: Op, size: Size, x: Tensor, k: Tensor, **attrs: Any) -> Any:
    return op(whole(size, x), _shared(k), **attrs)


@_rule("MatMul")
def _matmul(op: Op, size: Size, a: Tensor, b: Tensor, **attrs: Any) -> Tensor:
    if not isinstance(b, Batched) and not attrs["transpose_a"]:
        return _parted(size, sizes(whole(size, a))[1], op(_merged(size, a), b, **attrs))
    a, b = (
        OPS["Conj"](_value(x)) if flipped and x.dtype.is_complex else _value(x)
        for x, flipped in ((a, attrs["transpose_a"]), (b, attrs["transpose_b"]))
    )
    return OPS["BatchMatMulV2"](a, b, adj_x=attrs["transpose_a"], adj_y=attrs["transpose_b"])


@_rule("Sum", "Prod", "Max", "Min", "All", "Any", "Mean", "ArgMax", "ArgMin", "ReverseV2")
@_rule("Cumsum", "Cumprod", "CumulativeLogsumexp")
def _along_axes(op: Op, size: Size, x: Tensor, axes: Tensor, **attrs: Any) -> Tensor:
    return op(whole(size, x), _shifted(axes), **attrs)


def _shifted(axes: Tensor) -> Tensor:
    return _shared(axes) + cast_to(axes >= 0, axes.dtype)


@_rule("Reshape")
def _reshape(op: Op, size: Size, x: Tensor, shape: Tensor) -> Tensor:
    if -1 in (given := shape.spec.ints() or ()) and (count := x.shape.num_elements()):
        # A size of -1 cannot be worked out from an empty batch.
        shape = convert([count // -math.prod(given) if n == -1 else n for n in given])
    return op(whole(size, x), _prefixed(size, shape))


@_rule("BroadcastTo")
def _broadcast_to(op: Op, size: Size, x: Tensor, shape: Tensor) -> Tensor:
    if (rank := _shared(shape).shape.num_elements()) is None:
        raise NotStaticError("The rank to broadcast to must be known.")
    return op(_aligned(x, rank), _prefixed(size, shape))


@_rule("Transpose")
def _transpose(op: Op, size: Size, x: Tensor, perm: Tensor) -> Tensor:
    return op(whole(size, x), _prefixed(0, _shifted(perm)))


@_rule("ConcatV2")
def _concat(op: Op, size: Size, values: Sequence[Tensor], axis: Tensor) -> Tensor:
    return op([whole(size, x) for x in values], _shifted(axis))


@_rule("Pack")
def _pack(op: Op, size: Size, values: Sequence[Tensor], *, axis: int) -> Tensor:
    return op([whole(size, x) for x in values], axis=axis + (axis >= 0))


@_rule("PadV2")
def _pad(op: Op, size: Size, x: Tensor, paddings: Tensor, value: Tensor) -> Tensor:
    paddings = movement.concat([convert([[0, 0]], paddings.dtype), _shared(paddings)], 0)
    return op(whole(size, x), paddings, _shared(value))


@_rule("Slice")
def _slice(op: Op, size: Size, x: Tensor, begin: Tensor, lengths: Tensor) -> Tensor:
    return op(whole(size, x), _prefixed(0, begin), _prefixed(size, lengths))


def _whole_first_axis(bounds: Sequence[Tensor], masks: dict[str, int]) -> tuple[Any, Any]:
    masks = {name: mask << 1 | (name in ("begin_mask", "end_mask")) for name, mask in masks.items()}
    return list(map(_prefixed, (0, 0, 1), bounds)), masks


@_rule("StridedSlice")
def _strided_slice(op: Op, size: Size, x: Tensor, *bounds: Tensor, **masks: int) -> Tensor:
    begin = bounds[0]
    if isinstance(begin, Batched) and begin.shape == [1] and masks["shrink_axis_mask"] == 1:
        index, length = cast_to(begin.value[:, 0], dtypes.int32), sizes(_value(x))[_has_batch(x)]
        index = OPS["SelectV2"](index < 0, index + length, index)
        return _gather(gather.gather, size, x, Batched(index), convert(0), batch_dims=0)
    bounds, masks = _whole_first_axis(bounds, masks)
    return op(whole(size, x), *bounds, **masks)


def _has_batch(x: Tensor) -> int:
    return int(isinstance(x, Batched))


@_rule("StridedSliceGrad")
def _strided_slice_grad(op: Op, size: Size, shape: Tensor, *rest: Tensor, **masks: int) -> Tensor:
    bounds, masks = _whole_first_axis(rest[:3], masks)
    return op(_prefixed(size, shape), *bounds, whole(size, rest[3]), **masks)


@_rule("GatherV2")
def _gather(
    op: Op, size: Size, params: Tensor, indices: Tensor, axis: Tensor, *, batch_dims: int
) -> Tensor:
    along = static_axis(_shared(axis), static_rank(params), op.name)
    if not batch_dims and not isinstance(indices, Batched):
        return op(whole(size, params), indices, along + 1)
    if not batch_dims and not isinstance(params, Batched):
        picked = op(params, _value(indices), along)
        order = [along, *range(along), *range(along + 1, static_rank(picked))]
        return movement.transpose(picked, order) if along else picked
    batch_dims += static_rank(indices) if batch_dims < 0 else 0
    return op(whole(size, params), whole(size, indices), along + 1, batch_dims=batch_dims + 1)


def _with_example_numbers(size: Size, indices: Tensor) -> Tensor:
    batch = whole(size, indices)
    numbers = Batched(cast_to(creation.range_(0, size, 1), indices.dtype))
    column = movement.broadcast_to(_aligned(numbers, static_rank(indices)), [*sizes(batch)[:-1], 1])
    return movement.concat([column, batch], -1)


@_rule("GatherNd")
def _gather_nd(op: Op, size: Size, params: Tensor, indices: Tensor, **attrs: Any) -> Tensor:
    if isinstance(params, Batched):
        return op(params.value, _with_example_numbers(size, indices), **attrs)
    return op(params, _value(indices), **attrs)


@_rule("TensorScatterUpdate", "TensorScatterAdd", "TensorScatterMin", "TensorScatterMax")
def _scatter(op: Op, size: Size, x: Tensor, indices: Tensor, updates: Tensor, **attrs: Any) -> Any:
    return op(whole(size, x), _with_example_numbers(size, indices), whole(size, updates), **attrs)


def _on_images(roles: str, op: Op, size: Size, *inputs: Tensor, **attrs: Any) -> Tensor:
    """Each input is images (i), the shape of some (s), or a filter that examples share (f)."""
    length = next(sizes(whole(size, x))[1] for x, r in zip(inputs, roles, strict=True) if r == "i")
    convert_input: dict[str, Callable[[Tensor], Tensor]] = {
        "i": partial(_merged, size),
        "s": lambda shape: _prefixed(size * length, _shared(shape)[1:]),
        "f": _shared,
    }
    arguments = [convert_input[role](x) for x, role in zip(inputs, roles, strict=True)]
    return _parted(size, length, op(*arguments, **attrs))


for _roles, _names in {
    "if": "Conv2D Conv3D DepthwiseConv2dNative",
    "sfi": "Conv2DBackpropInput Conv3DBackpropInputV2 DepthwiseConv2dNativeBackpropInput",
    "i": "MaxPool MaxPool3D AvgPool AvgPool3D",
    "iii": "MaxPoolGrad MaxPool3DGrad MaxPoolGradGrad MaxPool3DGradGrad",
    "si": "AvgPoolGrad AvgPool3DGrad",
}.items():
    _rule(*_names.split())(partial(_on_images, _roles))


@_rule("RandomUniform", "RandomUniformInt", "RandomStandardNormal", "TruncatedNormal")
def _random(op: Op, size: Size, shape: Tensor, *bounds: Tensor, **attrs: Any) -> Tensor:
    return op(_prefixed(size, shape), *map(_shared, bounds), **attrs)


@_rule("ParseExampleV2")
def _parse_example(op: Op, size: Size, record: Tensor, *rest: Any, **attrs: Any) -> Any:
    names, *keys, defaults = rest
    is_fixed = all(shape.is_fully_defined() for shape in attrs["dense_shapes"])
    if attrs["num_sparse"] or attrs["ragged_value_types"] or not is_fixed:
        raise NotStaticError("Its results may differ in shape from one example to the next.")
    if names.shape.num_elements() != 0:
        raise NotStaticError("Its records are named.")
    shared = *map(_shared, (names, *keys)), list(map(_shared, defaults))
    if static_rank(record) == 0:
        return op(whole(size, record), *shared, **attrs)
    dense = op(_merged(size, record), *shared, **attrs)[3]
    return [], [], [], [_parted(size, sizes(record)[0], x) for x in dense], [], []


@_rule("DecodeCSV", "DecodeRaw", "DecodePaddedRaw", "DecodeCompressed", "DecodeJSONExample")
def _decode(op: Op, size: Size, records: Tensor, *rest: Any, **attrs: Any) -> Any:
    shared = (list(map(_shared, x)) if isinstance(x, list) else _shared(x) for x in rest)
    return op(whole(size, records), *shared, **attrs)


def _element_shape(size: Size, shape: Tensor) -> Tensor:
    return _prefixed(size, shape) if shape.shape.rank == 1 else _shared(shape)


@_rule("TensorListFromTensor")
def _from_tensor(op: Op, size: Size, rows: Tensor, shape: Tensor) -> Tensor:
    return op(_swapped(whole(size, rows)), _element_shape(size, shape))


@_rule("TensorListStack", "TensorListGather")
def _stack(op: Op, size: Size, handle: Tensor, *rest: Tensor, **attrs: Any) -> Tensor:
    *indices, shape = rest
    return _swapped(
        op(whole(size, handle), *map(_shared, indices), _element_shape(size, shape), **attrs)
    )


@_rule("TensorListGetItem", "TensorListPopBack")
def _read(op: Op, size: Size, handle: Tensor, *rest: Tensor, **attrs: Any) -> Any:
    *index, shape = rest
    return op(whole(size, handle), *map(_shared, index), _element_shape(size, shape), **attrs)


@_rule("TensorListSetItem", "TensorListPushBack")
def _write(op: Op, size: Size, handle: Tensor, *rest: Tensor, **attrs: Any) -> Tensor:
    *index, item = rest
    return op(whole(size, handle), *map(_shared, index), whole(size, item), **attrs)


@_rule("TensorListResize")
def _resize(op: Op, size: Size, handle: Tensor, length: Tensor) -> Tensor:
    return op(whole(size, handle), _shared(length))
