"""What the annotation of an extension type's field allows, and how values are made to fit it."""

from __future__ import annotations

import typing
from collections.abc import Iterator, Mapping
from types import NoneType, UnionType
from typing import Any

from headrace.core.conversion import convert
from headrace.core.dtypes import DType, as_dtype
from headrace.core.shapes import TensorShape
from headrace.core.tensor import Tensor
from headrace.core.type_spec import CompositeTensor, TensorSpec, TypeSpec

_PLAIN = (int, float, str, bytes, bool, NoneType)
_CONVERTERS: dict[Any, Any] = {Tensor: convert, TensorShape: TensorShape, DType: as_dtype}


class ImmutableDict(Mapping[Any, Any]):
    """The value of a field that is annotated as a Mapping."""

    def __init__(self, items: Any = ()) -> None:
        self._items = dict(items)

    def __getitem__(self, key: Any) -> Any:
        return self._items[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __repr__(self) -> str:
        return f"ImmutableDict({self._items})"


def check_annotation(annotation: Any, field: str) -> None:
    """Refuses the types that are mutable, or that a graph could not be specialised on."""
    origin = typing.get_origin(annotation)
    if origin in (tuple, Mapping, typing.Union, UnionType):
        for argument in typing.get_args(annotation):
            if argument is not ...:
                check_annotation(argument, field)
    elif not (
        annotation in (*_PLAIN, *_CONVERTERS, None)
        or isinstance(annotation, str | typing.ForwardRef)
        or (isinstance(annotation, type) and issubclass(annotation, CompositeTensor | TypeSpec))
    ):
        raise TypeError(
            f"The field {field} cannot have the type {annotation!r}. Fields hold tensors, "
            "composites, dtypes, shapes and Python scalars, or a Tuple, Mapping or Union of these."
        )


def fitted(value: Any, annotation: Any, field: str, for_spec: bool = False) -> Any:
    """The value converted to its annotation. In a spec, specs stand for tensors."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, UnionType):
        if value is None and NoneType in arguments:
            return None
        for option in arguments:
            try:
                return fitted(value, option, field, for_spec)
            except TypeError:
                continue
    elif origin is tuple and isinstance(value, list | tuple):
        kinds = [arguments[0]] * len(value) if arguments[1:] == (...,) else arguments
        if len(kinds) == len(value):
            return tuple(fitted(*pair, field, for_spec) for pair in zip(value, kinds, strict=True))
    elif origin is Mapping and isinstance(value, Mapping):
        keys, items = arguments
        return ImmutableDict(
            (fitted(key, keys, field), fitted(item, items, field, for_spec))
            for key, item in value.items()
        )
    elif origin is None and (result := _fitted_leaf(value, annotation, for_spec)) is not ...:
        return result
    raise TypeError(f"{field} must be {annotation!r}, but is {value!r:.200}.")


def _fitted_leaf(value: Any, kind: type, for_spec: bool) -> Any:
    """`...` if the value does not fit."""
    if for_spec and kind is Tensor:
        return value if isinstance(value, TensorSpec) else ...
    if for_spec and issubclass(kind, CompositeTensor):
        return value if isinstance(value, TypeSpec) and issubclass(value.value_type, kind) else ...
    if kind in _CONVERTERS:
        try:
            return _CONVERTERS[kind](value)
        except (TypeError, ValueError):
            return ...
    return value if isinstance(value, kind) else ...
