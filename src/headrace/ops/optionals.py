"""Optionals: variants that hold a tuple of tensors, or None."""

from __future__ import annotations

from headrace.core.dtypes import DType
from headrace.core.errors import InvalidArgumentError
from headrace.core.op import host_op
from headrace.core.shapes import TensorShape
from headrace.core.spec import Array, Dims, Spec, dims_of
from headrace.core.tensor import boxed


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
    return value_in(optional)


def value_in(optional: Array) -> tuple[Array, ...]:
    if not isinstance(components := optional[()], tuple):
        raise InvalidArgumentError("The optional has no value.")
    return components


@optional_get_value.shape
def _optional_get_value_shape(
    optional: Spec, *, output_types: tuple[DType, ...], output_shapes: tuple[TensorShape, ...]
) -> list[Dims | None]:
    return list(map(dims_of, output_shapes))


for _op in (optional_from_value, optional_none, optional_has_value):
    _op.shape(lambda *inputs: ())
