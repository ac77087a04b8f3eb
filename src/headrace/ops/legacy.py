"""Ops that only TensorFlow 1's programs and TensorFlow's own gradients put in graphs."""

from __future__ import annotations

from headrace.core.conversion import convert
from headrace.core.dtypes import ALL, INDEX, DType
from headrace.core.errors import InvalidArgumentError
from headrace.core.op import composite_op, host_op
from headrace.core.registry import OPS
from headrace.core.shapes import TensorShape
from headrace.core.spec import Array, Dims, Spec, dims_of, merge_dims
from headrace.core.tensor import Tensor, boxed


@composite_op("PlaceholderWithDefault(input: dtype) -> output: dtype", dtype=ALL)
def placeholder_with_default(x: Tensor, *, shape: TensorShape) -> Tensor:
    """A tensor that may be fed any value of this shape, and is x otherwise."""
    return x


@placeholder_with_default.shape
def _placeholder_with_default_shape(x: Spec, *, shape: TensorShape) -> Dims | None:
    merge_dims(x.dims, dims_of(shape), "PlaceholderWithDefault's default and shape")
    return dims_of(shape)


# Folding would make its default a static value, and a value that is fed would then go unseen.
placeholder_with_default.foldable = False


@composite_op("TopK(input: T) -> values: T, indices: int32")
def top_k_v1(x: Tensor, *, k: int, sorted: bool = True) -> tuple[Tensor, Tensor]:
    return OPS["TopKV2"](x, k, sorted=sorted)


@composite_op("InTopK(predictions: float32, targets: T) -> precision: bool", T=INDEX)
def in_top_k_v1(predictions: Tensor, targets: Tensor, *, k: int) -> Tensor:
    return OPS["InTopKV2"](predictions, targets, convert(k, targets.dtype))


@host_op("OptionalFromValue(components: *Toutput_types) -> optional: variant")
def optional_from_value(components: list[Array]) -> Array:
    """A box that holds these tensors. TensorFlow's If returns its intermediate values in such."""
    return boxed(tuple(components))


@host_op("OptionalNone() -> optional: variant")
def optional_none() -> Array:
    return boxed(None)


@host_op("OptionalHasValue(optional: variant) -> has_value: bool")
def optional_has_value(optional: Array) -> bool:
    return optional[()] is not None


@host_op("OptionalGetValue(optional: variant) -> components: *output_types")
def optional_get_value(
    optional: Array, *, output_types: tuple[DType, ...], output_shapes: tuple[TensorShape, ...]
) -> tuple[Array, ...]:
    if not isinstance(components := optional[()], tuple):
        raise InvalidArgumentError("OptionalGetValue was given an optional that has no value.")
    return components


@optional_get_value.shape
def _optional_get_value_shape(
    optional: Spec, *, output_types: tuple[DType, ...], output_shapes: tuple[TensorShape, ...]
) -> list[Dims | None]:
    return list(map(dims_of, output_shapes))


for _op in (optional_from_value, optional_none, optional_has_value):
    _op.shape(lambda *inputs: ())
