"""Signatures: as a loaded model offers them, and as SignatureDefs name their tensors."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from headrace.core import nest
from headrace.core.trackable import DEPENDENCIES, Trackable
from headrace.core.type_spec import CompositeTensor
from headrace.formats.protos import Message, message_class
from headrace.formats.tensors import encode_shape
from headrace.saving.models import structures

TensorInfo = message_class("meta_graph", "TensorInfo")
SignatureDef = message_class("meta_graph", "SignatureDef")


class SignatureMap(Trackable, Mapping[str, Any]):
    """A model's concrete functions from named tensors to named tensors. It is read-only."""

    def __init__(self, functions: Mapping[str, Any] | None = None) -> None:
        self._self_functions = vars(self)[DEPENDENCIES] = dict(functions or {})

    def __getitem__(self, key: str) -> Any:
        return self._self_functions[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._self_functions)

    def __len__(self) -> int:
        return len(self._self_functions)

    def __repr__(self) -> str:
        return f"SignatureMap({self._self_functions!r})"


def tensor_info(value: Any) -> Message:
    """The TensorInfo of a graph's tensor, composite tensor or variable."""
    from headrace.composites.sparse import SparseTensor

    if isinstance(value, CompositeTensor) and not isinstance(value, SparseTensor):
        spec, parts = structures.encode_spec(value._type_spec), nest.flatten(value, True)
        return TensorInfo(
            composite_tensor={"type_spec": spec, "components": list(map(tensor_info, parts))}
        )
    info = TensorInfo(dtype=value.dtype.as_datatype_enum, tensor_shape=encode_shape(value.shape))
    if isinstance(value, SparseTensor):
        parts, coo = nest.flatten(value, True), info.coo_sparse
        coo.indices_tensor_name, coo.values_tensor_name, coo.dense_shape_tensor_name = (
            part.name for part in parts
        )
    else:
        info.name = value.name
    return info


def component_names(info: Message) -> list[str]:
    """The names of the tensors that make up the value, in the order of its components."""
    match info.WhichOneof("encoding"):
        case "coo_sparse":
            coo = info.coo_sparse
            return [coo.indices_tensor_name, coo.values_tensor_name, coo.dense_shape_tensor_name]
        case "composite_tensor":
            return [part.name for part in info.composite_tensor.components]
    return [info.name]


def tensor_names(infos: Mapping[str, Message]) -> list[str]:
    return [name for key in sorted(infos) for name in component_names(infos[key])]


def value_of(info: Message, find: Callable[[str], Any]) -> Any:
    """The tensor or composite tensor, given a way to find each tensor by its name."""
    parts = list(map(find, component_names(info)))
    match info.WhichOneof("encoding"):
        case "coo_sparse":
            from headrace.composites.sparse import SparseTensor

            return SparseTensor(*parts)
        case "composite_tensor":
            spec = structures.decode_spec(info.composite_tensor.type_spec)
            return nest.pack_sequence_as(spec, parts, expand_composites=True)
    return parts[0]
