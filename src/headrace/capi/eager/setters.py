"""The functions that set an op's attributes. Their errors are reported when the op runs."""

from __future__ import annotations

from typing import Any

from headrace.capi.eager.attributes import FunctionName, parsed, setting_of
from headrace.capi.eager.headers import EAGER, EAGER_EXPERIMENTAL
from headrace.capi.eager.ops import COp
from headrace.capi.handles import Raw, read_bytes
from headrace.capi.shapes import shape_from
from headrace.capi.tensors import CTensor
from headrace.graph.attr_values import AttrValue

_START = "TFE_Op* op, const char* attr_name"


def _text(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


def _plain(kind: str, field: str, c_type: str) -> None:
    """Exports the setters of one value, and of a list, that need no more than conversion."""

    def set_one(op: COp, attr_name: str, value: Any) -> None:
        op.set(attr_name, (field, False, value))

    def set_list(op: COp, attr_name: str, values: list[Any]) -> None:
        op.set(attr_name, (field, True, tuple(values)))

    set_one.__doc__ = set_list.__doc__ = "Sets an attribute. TFE_Execute reports a wrong one."
    EAGER.function(f"void TFE_OpSetAttr{kind}({_START}, {c_type} value)")(set_one)
    EAGER.function(
        f"void TFE_OpSetAttr{kind}List({_START}, const {c_type} values[num_values], int num_values)"
    )(set_list)


_plain("Int", "i", "int64_t")
_plain("Float", "f", "float")
_plain("Bool", "b", "unsigned char")
_plain("Type", "type", "TF_DataType")


@EAGER.function(f"void TFE_OpSetAttrString({_START}, const void value[length], size_t length)")
def set_string(op: COp, attr_name: str, value: bytes) -> None:
    """Sets an attribute to these bytes."""
    op.set(attr_name, ("s", False, _text(value)))


@EAGER.function(
    f"void TFE_OpSetAttrStringList({_START}, const void* const values[num_values], "
    "const size_t lengths[num_values], int num_values)"
)
def set_strings(op: COp, attr_name: str, values: list[Raw], lengths: list[int]) -> None:
    """Sets an attribute to a list of strings, each with its length."""
    op.set(attr_name, ("s", True, tuple(map(_text, map(read_bytes, values, lengths)))))


@EAGER.function(
    f"void TFE_OpSetAttrShape({_START}, const int64_t* dims, int num_dims, TF_Status* status)"
)
def set_shape(op: COp, attr_name: str, dims: Raw, num_dims: int) -> None:
    """Sets an attribute to a shape. A size or a rank that is not known is -1."""
    op.set(attr_name, setting_of("shape", False, shape_from(dims, num_dims)))


@EAGER.function(
    f"void TFE_OpSetAttrShapeList({_START}, const int64_t* dims[num_values], "
    "const int num_dims[num_values], int num_values, TF_Status* status)"
)
def set_shapes(op: COp, attr_name: str, dims: list[Raw], num_dims: list[int]) -> None:
    """Sets an attribute to a list of shapes, each with its rank."""
    op.set(attr_name, setting_of("shape", True, map(shape_from, dims, num_dims)))


@EAGER.function(f"void TFE_OpSetAttrTensor({_START}, TF_Tensor* tensor, TF_Status* status)")
def set_tensor(op: COp, attr_name: str, tensor: CTensor) -> None:
    """Sets an attribute to a copy of the tensor."""
    op.set(attr_name, ("tensor", False, tensor.array().copy()))


@EAGER.function(f"void TFE_OpSetAttrFunction({_START}, const TFE_Op* value)")
def set_function(op: COp, attr_name: str, value: COp) -> None:
    """Sets an attribute to the function that another op would call."""
    op.set(attr_name, ("func", False, FunctionName(value.name or "")))


@EAGER.function(f"void TFE_OpSetAttrFunctionName({_START}, const char data[length], size_t length)")
def set_function_name(op: COp, attr_name: str, data: bytes) -> None:
    """Sets an attribute to the function of this name."""
    op.set(attr_name, ("func", False, FunctionName(_text(data))))


@EAGER.function(
    f"void TFE_OpSetAttrFunctionList({_START}, const TFE_Op* values[num_values], int num_values)"
)
def set_functions(op: COp, attr_name: str, values: list[COp]) -> None:
    """Sets an attribute to the functions that other ops would call."""
    op.set(attr_name, ("func", True, tuple(FunctionName(value.name or "") for value in values)))


@EAGER_EXPERIMENTAL.function(
    f"void TFE_OpSetAttrValueProto(const {_START}, const void proto[proto_len], size_t proto_len, "
    "TF_Status* status)"
)
def set_proto(op: COp, attr_name: str, proto: bytes) -> None:
    """Sets an attribute from a serialised AttrValue."""
    op.set(attr_name, parsed(AttrValue.FromString(proto)))
