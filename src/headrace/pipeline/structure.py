"""Between the elements that programs see, and the flat lists of tensors that pipelines carry.

An element is a nest in which a list is a leaf, since it stands for a tensor. A ragged or sparse
tensor travels as variants, and any other composite tensor as its components.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from headrace.composites.ragged import RaggedTensorSpec
from headrace.composites.sparse import SparseTensor, SparseTensorSpec, SparseTensorValue
from headrace.core import dtypes, nest
from headrace.core.conversion import convert, is_tensor_like
from headrace.core.dtypes import DType
from headrace.core.tensor import Tensor
from headrace.core.type_spec import CompositeTensor, TensorSpec, TypeSpec, type_spec_from_value
from headrace.pipeline import variants

_VARIANTS = TensorSpec(None, dtypes.variant)


class NoneTensorSpec(TypeSpec):
    """Describes a None among the components of an element."""

    value_type = type(None)
    _component_specs = ()

    def _serialize(self) -> tuple[()]:
        return ()

    def _to_components(self, value: None) -> tuple[()]:
        return ()

    def _from_components(self, components: Any) -> None:
        return None

    def _batch(self, batch_size: int | None = None) -> NoneTensorSpec:
        return self

    _unbatch = _batch


def map_leaves(function: Callable[[Any], Any], element: Any) -> Any:
    kind = None if isinstance(element, list | range | SparseTensorValue) else nest.kind_of(element)
    if kind is None:
        return function(element)
    return kind.rebuild(element, [map_leaves(function, child) for child in kind.children(element)])


def normalized_leaf(leaf: Any, spec: Any = None) -> Any:
    """A tensor, a composite tensor or None. A plain value takes the spec's dtype."""
    if isinstance(leaf, SparseTensorValue):
        return SparseTensor.from_value(leaf)
    if leaf is None or (isinstance(leaf, CompositeTensor) and not is_tensor_like(leaf)):
        return leaf
    return convert(leaf, getattr(spec, "dtype", None))


def normalized(element: Any) -> Any:
    return map_leaves(normalized_leaf, element)


def spec_of(element: Any) -> Any:
    """The specs of a normalised element."""
    return nest.map_structure(
        lambda leaf: NoneTensorSpec() if leaf is None else type_spec_from_value(leaf), element
    )


def flat_specs(spec: Any) -> list[TensorSpec]:
    flat = []
    for leaf in nest.flatten(spec):
        if isinstance(leaf, TensorSpec):
            flat.append(leaf)
        elif isinstance(leaf, RaggedTensorSpec | SparseTensorSpec):
            flat.append(_VARIANTS)
        else:
            flat += flat_specs(leaf._component_specs)
    return flat


def described(spec: Any) -> dict[str, Any]:
    """The attributes by which an op describes such elements."""
    flat = flat_specs(spec)
    return {
        "output_types": tuple([leaf.dtype for leaf in flat]),
        "output_shapes": tuple([leaf.shape for leaf in flat]),
    }


def encode(spec: Any, element: Any, by_rows: bool = False) -> list[Tensor]:
    """The flat tensors. With `by_rows`, each has a first axis on which the element's rows lie."""
    flat: list[Tensor] = []
    for leaf, value in zip(nest.flatten(spec), nest.flatten_up_to(spec, element), strict=True):
        if isinstance(leaf, TensorSpec):
            flat.append(value)
        elif isinstance(leaf, RaggedTensorSpec):
            values, *splits = leaf._to_components(value)
            attrs = {"Tsplits": leaf.row_splits_dtype, "batched_input": by_rows}
            flat.append(variants.ragged_to_variant(splits, values, **attrs))
        elif isinstance(leaf, SparseTensorSpec):
            op = variants.serialize_many_sparse if by_rows else variants.serialize_sparse
            flat.append(op(*leaf._to_components(value), out_type=dtypes.variant))
        else:
            flat += encode(leaf._component_specs, leaf._to_components(value), by_rows)
    return flat


def decode(spec: Any, tensors: Iterator[Tensor]) -> Any:
    """Undoes `encode`, also after its results have been stacked or sliced."""
    if type(spec) is TensorSpec:
        return next(tensors)
    if (kind := nest.kind_of(spec)) is not None:
        return kind.rebuild(spec, [decode(child, tensors) for child in kind.children(spec)])
    if isinstance(spec, RaggedTensorSpec):
        splits, values = variants.ragged_from_variant(
            next(tensors),
            input_ragged_rank=-1,
            output_ragged_rank=spec.ragged_rank,
            Tvalues=spec.dtype,
            Tsplits=spec.row_splits_dtype,
        )
        return _assembled(spec, [values, *splits])
    if isinstance(spec, SparseTensorSpec):
        return _assembled(spec, variants.deserialize_sparse(next(tensors), dtype=spec.dtype))
    if isinstance(spec, TensorSpec):
        return next(tensors)
    return spec._from_components(decode(spec._component_specs, tensors))


def _assembled(spec: Any, parts: Any) -> Any:
    for part, known in zip(parts, spec._component_specs, strict=True):
        part.set_shape(known.shape)
    return spec._from_components(parts)


def batched(spec: Any, size: int | None) -> Any:
    return nest.map_structure(lambda leaf: _batchable(leaf)._batch(size), spec)


def unbatched(spec: Any) -> Any:
    def row(leaf: Any) -> Any:
        if getattr(getattr(leaf, "shape", None), "rank", None) == 0:
            raise ValueError(f"A scalar has no rows to take apart, and a component is {leaf}.")
        return _batchable(leaf)._unbatch()

    return nest.map_structure(row, spec)


def _batchable(spec: Any) -> Any:
    if not hasattr(spec, "_batch"):
        raise TypeError(f"Values of {spec} cannot be batched or unbatched.")
    return spec


def common_spec(first: Any, second: Any, what: str) -> Any:
    """The tightest specs that cover both; `what` names the two, as "The datasets to join"."""

    def common(a: TypeSpec, b: TypeSpec) -> Any:
        return a.most_specific_compatible_type(b)

    try:
        return nest.map_structure(common, first, second)
    except (TypeError, ValueError):
        raise TypeError(
            f"{what} must have the same structure and dtypes, but have {first} and {second}."
        ) from None


def zero_of(dtype: DType) -> Tensor:
    return convert(b"" if dtype is dtypes.string else dtype.numpy.type(0), dtype)


def legacy_view(spec: Any, attribute: str) -> Any:
    """The dtypes, shapes or classes of the components, as TensorFlow 1 gave them."""
    return nest.map_structure(lambda leaf: getattr(leaf, attribute, leaf), spec)
