"""Ops that only TensorFlow 1's programs and TensorFlow's own gradients put in graphs."""

from __future__ import annotations

from headrace.core.conversion import convert
from headrace.core.dtypes import ALL, INDEX
from headrace.core.op import composite_op
from headrace.core.registry import OPS
from headrace.core.shapes import TensorShape
from headrace.core.spec import Dims, Spec, dims_of, merge_dims
from headrace.core.tensor import Tensor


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
