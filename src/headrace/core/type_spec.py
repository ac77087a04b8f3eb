"""Descriptions of values that can pass through graphs, and values made of several tensors.

The underscored methods are TensorFlow's protocol for subclasses, which programs rely on.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.conversion import as_array, convert, is_tensor_like
from headrace.core.dtypes import DType, as_dtype
from headrace.core.shapes import TensorShape
from headrace.core.tensor import Tensor


class TypeSpec:
    """What is fixed about a value: its class, and the dtypes and shapes of its tensors.

    Equality, compatibility and subtyping all follow from the tuple that `_serialize` returns.
    """

    __slots__ = ()

    @property
    def value_type(self) -> type:
        """The class of the values described."""
        raise NotImplementedError(f"{type(self).__name__} must define value_type.")

    @property
    def _component_specs(self) -> Any:
        """A nest of specs, one for each component."""
        raise NotImplementedError(f"{type(self).__name__} must define _component_specs.")

    def _to_components(self, value: Any) -> Any:
        """The nest of tensors and composite tensors that the value is made of."""
        raise NotImplementedError(f"{type(self).__name__} must define _to_components.")

    def _from_components(self, components: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define _from_components.")

    def _serialize(self) -> tuple[Any, ...]:
        """The arguments that rebuild this spec."""
        raise NotImplementedError(f"{type(self).__name__} must define _serialize.")

    @classmethod
    def _deserialize(cls, serialization: Iterable[Any]) -> Any:
        return cls(*serialization)

    def is_compatible_with(self, spec_or_value: Any) -> bool:
        """Whether some value could fit both this spec and the other, or the given value's."""
        other = spec_or_value
        if not isinstance(other, TypeSpec):
            other = type_spec_from_value(other)
        return type(self) is type(other) and _compatible(self._serialize(), other._serialize())

    def is_subtype_of(self, other: Any) -> bool:
        """Whether every value that fits this spec fits the other."""
        return type(self) is type(other) and other.most_specific_common_supertype([self]) == other

    def most_specific_common_supertype(self, others: Iterable[Any]) -> Any:
        """The tightest spec that all of these are subtypes of, or None."""
        common = self._serialize()
        for other in others:
            if type(other) is not type(self):
                return None
            try:
                common = _joined(common, other._serialize())
            except _Disjoint:
                return None
        return self._deserialize(common)

    def most_specific_compatible_type(self, other: TypeSpec) -> Any:
        """The tightest spec that both are subtypes of. Raises ValueError if there is none."""
        if (common := self.most_specific_common_supertype([other])) is None:
            raise ValueError(f"No spec covers both {self} and {other}.")
        return common

    def placeholder_value(self, placeholder_context: Any) -> Any:
        """A value of this spec made of new inputs of the function that is being traced."""
        return placeholder_context.placeholders(self)

    def __eq__(self, other: Any) -> bool:
        return type(self) is type(other) and _key(self._serialize()) == _key(other._serialize())

    def __hash__(self) -> int:
        return hash(_key(self._serialize()))

    def __reduce__(self) -> tuple[Any, ...]:
        return self._deserialize, (self._serialize(),)

    def __repr__(self) -> str:
        return f"{type(self).__name__}{self._serialize()!r}"


class _Disjoint(Exception):
    """Two serialisations differ in more than their shapes."""


def _key(part: Any) -> Any:
    if isinstance(part, TensorShape):
        return TensorShape, part._dims
    if isinstance(part, list | tuple):
        return tuple(map(_key, part))
    if isinstance(part, Mapping):
        return frozenset((name, _key(item)) for name, item in part.items())
    if isinstance(part, np.ndarray):
        return part.shape, _key(part.tolist())
    return part


def _paired(a: Any, b: Any) -> list[tuple[Any, Any]] | None:
    """The corresponding items of two containers of one layout."""
    if isinstance(a, list | tuple) and isinstance(b, list | tuple) and len(a) == len(b):
        return list(zip(a, b, strict=True))
    if isinstance(a, Mapping) and isinstance(b, Mapping) and a.keys() == b.keys():
        return [(a[name], b[name]) for name in a]
    return None


def _compatible(a: Any, b: Any) -> bool:
    if isinstance(a, TypeSpec | TensorShape):
        return type(a) is type(b) and a.is_compatible_with(b)
    if (pairs := _paired(a, b)) is not None:
        return all(_compatible(*pair) for pair in pairs)
    return _key(a) == _key(b)


def _joined(a: Any, b: Any) -> Any:
    if isinstance(a, TypeSpec | TensorShape):
        if (common := a.most_specific_common_supertype([b])) is None:
            raise _Disjoint
        return common
    if (pairs := _paired(a, b)) is not None:
        items = [_joined(*pair) for pair in pairs]
        if isinstance(a, Mapping):
            return dict(zip(a, items, strict=True))
        return a._make(items) if hasattr(a, "_make") else type(a)(items)
    if _key(a) != _key(b):
        raise _Disjoint
    return a


class TensorSpec(TypeSpec):
    """Describes tensors of one dtype and a shape that may be partly unknown."""

    __slots__ = ("_dtype", "_name", "_shape")

    def __init__(self, shape: Any, dtype: Any = dtypes.float32, name: str | None = None) -> None:
        self._shape, self._dtype, self._name = TensorShape(shape), as_dtype(dtype), name

    shape = property(operator.attrgetter("_shape"), doc="The sizes, as far as they are fixed.")
    dtype = property(operator.attrgetter("_dtype"), doc="The type of the elements.")
    name = property(operator.attrgetter("_name"), doc="The name for a placeholder, or None.")

    @classmethod
    def from_spec(cls, spec: Any, name: str | None = None) -> TensorSpec:
        """A spec with the shape and dtype of another."""
        return cls(spec.shape, spec.dtype, name or spec.name)

    @classmethod
    def from_tensor(cls, tensor: Tensor, name: str | None = None) -> TensorSpec:
        """The spec of a tensor. That of a graph's tensor takes the name of its op."""
        if not isinstance(tensor, Tensor):
            raise ValueError(f"from_tensor needs a tensor, but was given {tensor!r:.80}.")
        op_name = getattr(getattr(tensor, "op", None), "name", None)
        return cls(tensor.shape, tensor.dtype, name or op_name)

    @property
    def value_type(self) -> type:
        return Tensor

    @property
    def _component_specs(self) -> TensorSpec:
        return self

    def _to_components(self, value: Any) -> Tensor:
        return convert(value, self._dtype)

    def _from_components(self, components: Tensor) -> Tensor:
        return components

    def _serialize(self) -> tuple[TensorShape, DType, str | None]:
        return self._shape, self._dtype, self._name

    def _batch(self, batch_size: int | None) -> TensorSpec:
        return TensorSpec(TensorShape([batch_size]) + self._shape, self._dtype)

    def _unbatch(self) -> TensorSpec:
        return TensorSpec(self._shape.with_rank_at_least(1)[1:], self._dtype)

    def is_compatible_with(self, spec_or_tensor: Any) -> bool:
        """Whether the dtypes are equal and the shapes could be."""
        return (
            isinstance(spec_or_tensor, TensorSpec | Tensor)
            and self._dtype is spec_or_tensor.dtype
            and self._shape.is_compatible_with(spec_or_tensor.shape)
        )

    def is_subtype_of(self, other: Any) -> bool:
        return (
            type(other) is type(self)
            and self._dtype is other.dtype
            and self._shape.is_subtype_of(other.shape)
            and (not self._name or not other.name or self._name == other.name)
        )

    def __repr__(self) -> str:
        return f"TensorSpec(shape={self._shape}, dtype={self._dtype!r}, name={self._name!r})"


class CompositeTensor:
    """A value made of tensors, which its `_type_spec` takes apart and puts together again."""

    __slots__ = ()

    @property
    def _type_spec(self) -> TypeSpec:
        raise NotImplementedError(f"{type(self).__name__} must define _type_spec.")


# Pairs of a class that is neither a tensor nor a composite one, and what gives its values' specs.
SPEC_MAKERS: list[tuple[type, Callable[[Any], TypeSpec]]] = []


def type_spec_from_value(value: Any) -> Any:
    """The TypeSpec of a tensor, a composite tensor, or anything that converts to a tensor."""
    if isinstance(value, Tensor):
        return TensorSpec(value.shape, value.dtype)
    if isinstance(value, CompositeTensor):
        return value._type_spec
    for kind, make_spec in SPEC_MAKERS:
        if isinstance(value, kind):
            return make_spec(value)
    if is_tensor_like(value):
        return TensorSpec(value.shape, value.dtype)
    try:
        array, dtype = as_array(value)
        return TensorSpec(array.shape, dtype)
    except (TypeError, ValueError, NotImplementedError):
        raise TypeError(f"No TypeSpec describes {value!r:.80}.") from None
