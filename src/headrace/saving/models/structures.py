"""Nests of specs and Python values, and functions' parameters, to and from their protobuf forms."""

from __future__ import annotations

import collections
import inspect
import math
from collections.abc import Mapping
from functools import lru_cache
from importlib import import_module
from typing import Any

import numpy as np

from headrace.core import nest
from headrace.core.dtypes import DType, as_dtype
from headrace.core.shapes import TensorShape
from headrace.core.tensor import EagerTensor, Tensor
from headrace.core.type_spec import TensorSpec, TypeSpec
from headrace.core.variable import VariableSpec
from headrace.formats.protos import LARGEST_MESSAGE, Message, message_class
from headrace.formats.tensors import decode_dtype, decode_tensor, encode_shape, encode_tensor

StructuredValue = message_class("structures", "StructuredValue")
TypeSpecProto = message_class("structures", "TypeSpecProto")
FunctionSpec = message_class("objects", "FunctionSpec")

# For each kind of spec that the format numbers: its module and class.
_SPECS = {
    TypeSpecProto.SPARSE_TENSOR_SPEC: ("composites.sparse", "SparseTensorSpec"),
    TypeSpecProto.INDEXED_SLICES_SPEC: ("composites.indexed_slices", "IndexedSlicesSpec"),
    TypeSpecProto.RAGGED_TENSOR_SPEC: ("composites.ragged.tensor", "RaggedTensorSpec"),
    TypeSpecProto.TENSOR_ARRAY_SPEC: ("composites.tensor_array", "TensorArraySpec"),
    TypeSpecProto.DATA_DATASET_SPEC: ("api.data._dataset", "DatasetSpec"),
    TypeSpecProto.DATA_ITERATOR_SPEC: ("api.data._iterators", "IteratorSpec"),
    TypeSpecProto.OPTIONAL_SPEC: ("api.data._iterators", "OptionalSpec"),
    TypeSpecProto.VARIABLE_SPEC: ("core.variable", "VariableSpec"),
    TypeSpecProto.ROW_PARTITION_SPEC: ("composites.ragged.partition", "RowPartitionSpec"),
}
_SPEC_NUMBERS = {(f"headrace.{module}", name): number for number, (module, name) in _SPECS.items()}
_SCALARS = {bool: "bool_value", int: "int64_value", float: "float64_value", str: "string_value"}
_Parameter = inspect.Parameter


class UnencodableError(TypeError):
    """A SavedModel has no form for the value."""


class ForeignSpec(TypeSpec):
    """Stands for a kind of spec that Headrace lacks. Only the functions that use it fail."""

    def __init__(self, name: str) -> None:
        self._name = name

    def _serialize(self) -> tuple[str]:
        return (self._name,)

    @property
    def _component_specs(self) -> Any:
        raise NotImplementedError(f"Loading a function of a {self._name} is not implemented.")


def encode(value: Any) -> Message:
    return StructuredValue(**_field(value))


def _field(value: Any) -> dict[str, Any]:
    if value is None:
        return {"none_value": {}}
    is_huge = isinstance(value, int) and not -(1 << 63) <= value < 1 << 63
    for kind, name in _SCALARS.items():
        if isinstance(value, kind) and not is_huge:
            return {name: value}
    match value:
        case TensorShape():
            return {"tensor_shape_value": encode_shape(value)}
        case DType():
            return {"tensor_dtype_value": value.as_datatype_enum}
        case TensorSpec(name=name, shape=shape, dtype=dtype):
            fields = {"name": name, "shape": encode_shape(shape), "dtype": dtype.as_datatype_enum}
            return {"tensor_spec_value": fields}
        case TypeSpec():
            return {"type_spec_value": encode_spec(value)}
        case EagerTensor():
            return {"tensor_value": encode_tensor(value._array, value.dtype)}
        case np.ndarray() if value.dtype.kind in "biufc":
            return {"numpy_value": encode_tensor(value, as_dtype(value.dtype))}
        case tuple(_fields=fields):  # type: ignore[misc]
            pairs = [{"key": key, "value": encode(getattr(value, key))} for key in fields]
            return {"named_tuple_value": {"name": type(value).__name__, "values": pairs}}
        case tuple() | list():
            name = "tuple_value" if isinstance(value, tuple) else "list_value"
            return {name: {"values": [encode(item) for item in value]}}
        case Mapping() if all(isinstance(key, str) for key in value):
            return {"dict_value": {"fields": {key: encode(item) for key, item in value.items()}}}
    raise UnencodableError(f"A SavedModel cannot describe {value!r:.80}.")


def encode_spec(spec: TypeSpec) -> Message:
    kind = type(spec)
    name, number = kind.__name__, _SPEC_NUMBERS.get((kind.__module__, kind.__name__))
    if number is None and isinstance(spec, _extension_types().ExtensionTypeSpec):
        name, number = _saved_name(spec.value_type), TypeSpecProto.EXTENSION_TYPE_SPEC
    if number is None:
        raise UnencodableError(f"Saving a function of a {kind.__name__} is not implemented.")
    return TypeSpecProto(
        type_spec_class=number,
        type_state=encode(spec._serialize()),
        type_spec_class_name=name,
        num_flat_components=len(nest.flatten(spec, expand_composites=True)),
    )


def decode(proto: Message) -> Any:
    if (kind := proto.WhichOneof("kind")) is None:
        raise ValueError("a structure holds a value of no known kind.")
    value = getattr(proto, kind)
    match kind:
        case "none_value":
            return None
        case "tensor_shape_value":
            return TensorShape(value)
        case "tensor_dtype_value":
            return decode_dtype(value)
        case "tensor_spec_value" | "bounded_tensor_spec_value":
            return TensorSpec(value.shape, decode_dtype(value.dtype), value.name or None)
        case "type_spec_value":
            return decode_spec(value)
        case "tensor_value":
            return constant(value)
        case "numpy_value":
            return constant(value)._array
        case "list_value":
            return list(map(decode, value.values))
        case "tuple_value":
            return tuple(map(decode, value.values))
        case "dict_value":
            return {key: decode(value.fields[key]) for key in sorted(value.fields)}
        case "named_tuple_value":
            made = _named_tuple(value.name, tuple(pair.key for pair in value.values))
            return made(*(decode(pair.value) for pair in value.values))
    return value


def constant(proto: Message) -> EagerTensor:
    """A TensorProto may list one element for all, so its shape alone must not set what is spent."""
    shape, dtype = [dim.size for dim in proto.tensor_shape.dim], decode_dtype(proto.dtype)
    if math.prod(shape) * dtype.numpy.itemsize > LARGEST_MESSAGE:
        raise ValueError(f"no file could hold a constant of shape {shape}.")
    return EagerTensor(decode_tensor(proto), dtype)


def decode_spec(proto: Message) -> TypeSpec:
    if proto.type_spec_class == TypeSpecProto.EXTENSION_TYPE_SPEC:
        fields = dict(decode(proto.type_state))
        return _extension_type(proto.type_spec_class_name, tuple(fields)).Spec._of(fields)
    if proto.type_spec_class not in _SPECS:
        return ForeignSpec(proto.type_spec_class_name)
    module, name = _SPECS[proto.type_spec_class]
    return getattr(import_module(f"headrace.{module}"), name)._deserialize(decode(proto.type_state))


def _extension_types() -> Any:
    return import_module("headrace.composites.extension_type")


def _saved_name(kind: type) -> str:
    """An extension type may set `__name__` in its body, to a name that is unique everywhere."""
    return vars(kind).get("__name__", f"{kind.__module__}.{kind.__qualname__}") + ".Spec"


def _extension_type(name: str, fields: tuple[str, ...]) -> Any:
    """The program's latest class of this name, or else one that has nothing but the fields."""
    kinds = [base := _extension_types().ExtensionType]
    for kind in kinds:
        kinds += kind.__subclasses__()
    for kind in reversed(kinds):
        if _saved_name(kind) == name and kind._names == fields:
            return kind
    members = {"__annotations__": dict.fromkeys(fields, Tensor), "__name__": name[: -len(".Spec")]}
    return type(base)("AnonymousExtensionType", (base,), members)


@lru_cache(maxsize=256)
def _named_tuple(name: str, fields: tuple[str, ...]) -> Any:
    return collections.namedtuple(name, fields)


def flat_specs(structure: Any) -> list[TensorSpec | VariableSpec]:
    """A spec for each tensor or variable by which values of this structure are passed."""
    found: list[TensorSpec | VariableSpec] = []
    for leaf in nest.flatten(structure):
        if isinstance(leaf, VariableSpec):
            found.append(leaf)
        elif isinstance(leaf, TypeSpec):
            found += nest.flatten(leaf, expand_composites=True)
    return found


def encode_parameters(signature: inspect.Signature, input_signature: Any = None) -> Message:
    """A FunctionSpec. A default that has no saved form becomes None."""

    def of_kind(*kinds: Any) -> list[inspect.Parameter]:
        return [p for p in signature.parameters.values() if p.kind in kinds]

    def defaults(parameters: list[inspect.Parameter]) -> dict[str, Any]:
        return {p.name: _or_none(p.default) for p in parameters if p.default is not p.empty}

    positional = of_kind(_Parameter.POSITIONAL_ONLY, _Parameter.POSITIONAL_OR_KEYWORD)
    keyword = of_kind(_Parameter.KEYWORD_ONLY)
    arguments = inspect.FullArgSpec(
        args=[p.name for p in positional],
        varargs=next((p.name for p in of_kind(_Parameter.VAR_POSITIONAL)), None),
        varkw=next((p.name for p in of_kind(_Parameter.VAR_KEYWORD)), None),
        defaults=tuple(defaults(positional).values()) or None,
        kwonlyargs=[p.name for p in keyword],
        kwonlydefaults=defaults(keyword) or None,
        annotations={},
    )
    return FunctionSpec(fullargspec=encode(arguments), input_signature=encode(input_signature))


def _or_none(value: Any) -> Any:
    try:
        encode(value)
    except UnencodableError:
        return None
    return value


def decode_parameters(proto: Message) -> inspect.Signature | None:
    """The parameters of a FunctionSpec, without a method's `self`. None if Python refuses them."""
    if not proto.HasField("fullargspec"):
        return None
    args, varargs, varkw, defaults, keyword, keyword_defaults, _ = decode(proto.fullargspec)
    default_of = dict(zip(args[::-1], (defaults or ())[::-1], strict=False))
    default_of |= keyword_defaults or {}
    groups = {
        _Parameter.POSITIONAL_OR_KEYWORD: args[proto.is_method :],
        _Parameter.VAR_POSITIONAL: [varargs] if varargs else [],
        _Parameter.KEYWORD_ONLY: keyword or [],
        _Parameter.VAR_KEYWORD: [varkw] if varkw else [],
    }
    try:
        return inspect.Signature(
            [
                _Parameter(name, kind, default=default_of.get(name, _Parameter.empty))
                for kind, names in groups.items()
                for name in names
            ]
        )
    except ValueError:
        return None
