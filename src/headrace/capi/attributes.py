"""Reading an operation's attributes."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from headrace.capi import buffers
from headrace.capi.graphs import COperation
from headrace.capi.handles import Raw, c, encode, required, write_array
from headrace.capi.headers import C_API
from headrace.capi.tensors import CTensor
from headrace.core.errors import InvalidArgumentError, NotFoundError, OutOfRangeError
from headrace.formats.protos import Message

# In the order of TF_AttrType: each kind's field in an AttrValue, and its name in an OpDef.
KINDS = {
    "s": "string",
    "i": "int",
    "f": "float",
    "b": "bool",
    "type": "type",
    "shape": "shape",
    "tensor": "tensor",
    "placeholder": "placeholder",
    "func": "func",
}

C_API.declare(
    """
    typedef struct TF_AttrMetadata {
      unsigned char is_list;
      int64_t list_size;
      TF_AttrType type;
      int64_t total_size;
    } TF_AttrMetadata;
    """,
    "Describes an attribute. `total_size` counts the bytes of strings or the sizes of shapes.",
)


def _attr(oper: COperation, name: str) -> Message:
    if name not in oper.node.attr:
        raise InvalidArgumentError(f"The {oper} has no attribute {name!r}.")
    return oper.node.attr[name]


def _layout(oper: COperation, name: str) -> tuple[str, bool]:
    """The attribute's field and whether it is a list. Only the op knows what an empty list is."""
    value = _attr(oper, name)
    if (held := value.WhichOneof("value")) not in ("list", None):
        return held, False
    for descriptor, _ in value.list.ListFields():
        return descriptor.name, True
    declared = [attr.type for attr in oper.op_def.attr if attr.name == name] if oper.op_def else []
    return next((field for field, kind in KINDS.items() if [f"list({kind})"] == declared), ""), True


def _value(oper: COperation, name: str, field: str, is_list: bool = False) -> Any:
    # Which of two codes a missing attribute gets follows TensorFlow.
    if name not in oper.node.attr and (
        field in ("shape", "tensor") or not (is_list or field == "s")
    ):
        raise NotFoundError(f"The {oper} has no attribute {name!r}.")
    if _layout(oper, name) not in ((field, is_list), ("", is_list)):
        kind = f"list({KINDS[field]})" if is_list else KINDS[field]
        raise InvalidArgumentError(f"The attribute {name!r} of the {oper} is not of type {kind}.")
    value = _attr(oper, name)
    return getattr(value.list if is_list else value, field)


def _values(oper: COperation, name: str, field: str, room: int) -> list[Any]:
    return _value(oper, name, field, is_list=True)[: max(room, 0)]


def _rank(shape: Message) -> int:
    return -1 if shape.unknown_rank else len(shape.dim)


def _sizes(shape: Message) -> list[int]:
    return [dim.size for dim in shape.dim]


def _store(items: Sequence[Any], pointers: Raw, storage: Raw, room: int) -> None:
    """Lays the items end to end in the storage, and writes where each begins."""
    *starts, end = accumulate(map(len, items), initial=0)
    if end > room:
        raise InvalidArgumentError(f"The storage has room for {room} elements, but needs {end}.")
    for start, item in zip(starts, items, strict=True):
        write_array(storage + start, item, "storage")
    write_array(pointers, [storage + start for start in starts])


def _getter(name: str, parameters: str) -> Any:
    return C_API.function(
        f"void {name}(TF_Operation* oper, const char* attr_name, {parameters}, TF_Status* status)"
    )


@C_API.function(
    "TF_AttrMetadata TF_OperationGetAttrMetadata(TF_Operation* oper, const char* attr_name, "
    "TF_Status* status)"
)
def metadata(oper: COperation, attr_name: str) -> Raw:
    """An attribute's type and size. What does not apply is -1, and so is an open rank."""
    field, is_list = _layout(oper, attr_name)
    if not field:
        raise InvalidArgumentError(f"The empty list {attr_name!r} of the {oper} has no type.")
    value, total = _value(oper, attr_name, field, is_list), -1
    if field == "s":
        total = sum(map(len, value)) if is_list else len(value)
    elif field == "shape":
        total = sum(len(shape.dim) for shape in value) if is_list else _rank(value)
    return is_list, len(value) if is_list else -1, list(KINDS).index(field), total


def _plain(name: str, c_type: str, field: str) -> None:
    """Exports the getters of one number and of a list of them."""

    @_getter(name, f"{c_type}* value")
    def get_one(oper: COperation, attr_name: str, value: Raw) -> None:
        """Writes an attribute, or as much of it as there is room for."""
        write_array(value, [_value(oper, attr_name, field)], "value")

    @_getter(f"{name}List", f"{c_type}* values, int max_values")
    def get_list(oper: COperation, attr_name: str, values: Raw, max_values: int) -> None:
        """Writes an attribute, or as much of it as there is room for."""
        write_array(values, _values(oper, attr_name, field, max_values), "values")


_plain("TF_OperationGetAttrInt", "int64_t", "i")
_plain("TF_OperationGetAttrFloat", "float", "f")
_plain("TF_OperationGetAttrBool", "unsigned char", "b")
_plain("TF_OperationGetAttrType", "TF_DataType", "type")


@_getter("TF_OperationGetAttrString", "void* value, size_t max_length")
def get_string(oper: COperation, attr_name: str, value: Raw, max_length: int) -> None:
    """Writes an attribute, or as much of it as there is room for."""
    write_array(c.ffi.cast("char*", value), _value(oper, attr_name, "s")[:max_length], "value")


@_getter("TF_OperationGetAttrShape", "int64_t* value, int num_dims")
def get_shape(oper: COperation, attr_name: str, value: Raw, num_dims: int) -> None:
    """Writes an attribute, or as much of it as there is room for."""
    write_array(value, _sizes(_value(oper, attr_name, "shape"))[: max(num_dims, 0)], "value")


@_getter(
    "TF_OperationGetAttrStringList",
    "void** values, size_t* lengths, int max_values, void* storage, size_t storage_size",
)
def get_strings(
    oper: COperation,
    attr_name: str,
    values: Raw,
    lengths: Raw,
    max_values: int,
    storage: Raw,
    storage_size: int,
) -> None:
    """Writes a list's items in `storage`, and where each begins and how long it is."""
    items = _values(oper, attr_name, "s", max_values)
    _store(items, values, c.ffi.cast("char*", storage), storage_size)
    write_array(lengths, list(map(len, items)), "lengths")


@_getter(
    "TF_OperationGetAttrShapeList",
    "int64_t** dims, int* num_dims, int num_shapes, int64_t* storage, int storage_size",
)
def get_shapes(
    oper: COperation,
    attr_name: str,
    dims: Raw,
    num_dims: Raw,
    num_shapes: int,
    storage: Raw,
    storage_size: int,
) -> None:
    """Writes a list's items in `storage`, and where each begins and how long it is."""
    items = _values(oper, attr_name, "shape", num_shapes)
    _store(list(map(_sizes, items)), dims, storage, storage_size)
    write_array(num_dims, list(map(_rank, items)), "num_dims")


@_getter("TF_OperationGetAttrTensorShapeProto", "TF_Buffer* value")
def get_shape_proto(oper: COperation, attr_name: str, value: Raw) -> None:
    """Writes an attribute's serialised form."""
    buffers.fill(value, buffers.serialised(_value(oper, attr_name, "shape")))


@_getter("TF_OperationGetAttrValueProto", "TF_Buffer* value")
def get_value_proto(oper: COperation, attr_name: str, value: Raw) -> None:
    """Writes an attribute's serialised form."""
    buffers.fill(value, buffers.serialised(_attr(oper, attr_name)))


@_getter("TF_OperationGetAttrTensorShapeProtoList", "TF_Buffer** values, int max_values")
def get_shape_protos(oper: COperation, attr_name: str, values: Raw, max_values: int) -> None:
    """Writes new buffers or tensors, which the caller deletes."""
    for index, shape in enumerate(_values(oper, attr_name, "shape", max_values)):
        required(values, "values")[index] = buffers.new(buffers.serialised(shape))


@_getter("TF_OperationGetAttrTensor", "TF_Tensor** value")
def get_tensor(oper: COperation, attr_name: str, value: Raw) -> None:
    """Writes new buffers or tensors, which the caller deletes."""
    required(value, "value")[0] = 0
    value[0] = CTensor.from_proto(_value(oper, attr_name, "tensor")).pointer()


@_getter("TF_OperationGetAttrTensorList", "TF_Tensor** values, int max_values")
def get_tensors(oper: COperation, attr_name: str, values: Raw, max_values: int) -> None:
    """Writes new buffers or tensors, which the caller deletes."""
    tensors = list(map(CTensor.from_proto, _values(oper, attr_name, "tensor", max_values)))
    for index, tensor in enumerate(tensors):
        required(values, "values")[index] = tensor.pointer()


@C_API.function("int TF_OperationGetNumAttrs(TF_Operation* oper)")
def num_attrs(oper: COperation) -> int:
    """How many attributes it has."""
    return len(oper.node.attr)


def _name_at(oper: COperation, index: int) -> bytes:
    if not 0 <= index < len(oper.node.attr):
        raise OutOfRangeError(f"The {oper} has no attribute number {index}.")
    return encode(sorted(oper.node.attr)[index])


@C_API.function("int TF_OperationGetAttrNameLength(TF_Operation* oper, int i)", failed=-1)
def name_length(oper: COperation, i: int) -> int:
    """The length of an attribute's name, or -1 if there are not so many attributes."""
    return len(_name_at(oper, i))


@C_API.function(
    "void TF_OperationGetAttrName(TF_Operation* oper, int i, char* output, TF_Status* status)"
)
def attr_name(oper: COperation, i: int, output: Raw) -> None:
    """Writes an attribute's name, with no NUL after it."""
    write_array(output, _name_at(oper, i), "output")
