"""An op's attributes, to and from AttrValue messages."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

from headrace.core.dtypes import as_dtype
from headrace.core.shapes import TensorShape
from headrace.core.signature import Signature
from headrace.formats.protos import Message, message_class
from headrace.formats.tensors import decode_dtype, decode_tensor, encode_shape, encode_tensor

AttrValue = message_class("graph", "AttrValue")

# For each annotation, its field in an AttrValue.
_FIELDS = {
    "bool": "b",
    "int": "i",
    "float": "f",
    "str": "s",
    "DType": "type",
    "TensorShape": "shape",
    "Array": "tensor",
    "FuncGraph": "func",
}
_ENCODERS: dict[str, Callable[[Any], Any]] = {
    "b": bool,
    "i": int,
    "f": float,
    "s": lambda text: text if isinstance(text, bytes) else text.encode(errors="surrogateescape"),
    "type": lambda dtype: as_dtype(dtype).as_datatype_enum,
    "shape": lambda shape: encode_shape(TensorShape(shape)),
    "tensor": lambda array: encode_tensor(array, as_dtype(array.dtype)),
    "func": lambda graph: {"name": graph.function_name},
}
# A function stays a NameAttrList, since its graph depends on the inputs that it is called with.
_DECODERS: dict[str, Callable[[Any], Any]] = {
    "s": lambda data: data.decode(errors="surrogateescape"),
    "type": decode_dtype,
    "shape": TensorShape,
    "tensor": decode_tensor,
}


@cache
def attr_layout(signature: Signature) -> dict[str, tuple[str, bool]]:
    """For each attribute, declared or inferred: its AttrValue field, and whether it is a list."""
    layout = {}
    for arg in (*signature.inputs, *signature.outputs):
        if arg.fixed is None:
            layout[arg.type] = "type", arg.count == ""
        if arg.count:
            layout[arg.count] = "i", False
    for name, annotation in signature.declared.items():
        if not name.startswith("_"):
            element = annotation.removeprefix("tuple[").split()[0].rstrip(",")
            layout[name] = _FIELDS[element], annotation.startswith("tuple[")
    return layout


def encode_attr(value: Any, field: str, is_list: bool = False) -> Message:
    if is_list:
        return AttrValue(list={field: [_ENCODERS[field](item) for item in value]})
    return AttrValue(**{field: _ENCODERS[field](value)})


def decode_attr(proto: Message, field: str, is_list: bool = False) -> Any:
    """Raises ValueError if the message holds another kind of value."""
    held = proto.WhichOneof("value")
    decode = _DECODERS.get(field, lambda value: value)
    if not is_list and held == field:
        return decode(getattr(proto, field))
    kinds = [descriptor.name for descriptor, _ in proto.list.ListFields()]
    if is_list and held in ("list", None) and kinds in ([], [field]):
        return tuple(map(decode, getattr(proto.list, field)))
    needed = f"list.{field}" if is_list else field
    raise ValueError(f"the field {needed} is needed, but it has {'.'.join([str(held), *kinds])}")


def plain_value(proto: Message) -> Any:
    """What `Operation.get_attr` gives: the field that is set, with DTypes for type numbers."""
    held = proto.WhichOneof("value")
    if held not in ("list", None):
        return decode_dtype(proto.type) if held == "type" else getattr(proto, held)
    for descriptor, items in proto.list.ListFields():
        return list(map(decode_dtype, items) if descriptor.name == "type" else items)
    return []
