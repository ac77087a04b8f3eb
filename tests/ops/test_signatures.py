"""Each op is declared as in TensorFlow's registry, so that either side runs the other's graphs."""

from typing import Any

import numpy as np
import pytest

from headrace.core.dtypes import as_dtype
from headrace.core.registry import OPS
from headrace.core.shapes import TensorShape
from headrace.formats.tensors import decode_tensor

ATTRIBUTE_TYPES = {
    "bool": "bool",
    "int": "int",
    "float": "float",
    "str": "string",
    "DType": "type",
    "TensorShape": "shape",
    "Array": "tensor",
    "FuncGraph": "func",
}


def attribute_type(annotation: str) -> str:
    annotation = annotation.removesuffix(" | None")
    if annotation.startswith("tuple["):
        return f"list({ATTRIBUTE_TYPES[annotation.removeprefix('tuple[').removesuffix(', ...]')]})"
    return ATTRIBUTE_TYPES[annotation]


def described(arg: Any) -> tuple[str, str, str | None]:
    count = "" if arg.type_list_attr else arg.number_attr or None
    return arg.name, arg.type_attr or arg.type_list_attr or as_dtype(arg.type).name, count


def default_of(attr: Any) -> Any:
    field, decode = {
        "bool": ("b", bool),
        "int": ("i", int),
        "float": ("f", np.float32),
        "string": ("s", bytes.decode),
        "type": ("type", as_dtype),
        "shape": ("shape", TensorShape),
        "tensor": ("tensor", lambda proto: decode_tensor(proto).tolist()),
        "func": ("func", lambda function: function.name or None),
    }[attr.type.removeprefix("list(").removesuffix(")")]
    if attr.type.startswith("list"):
        return tuple(map(decode, getattr(attr.default_value.list, field)))
    return decode(getattr(attr.default_value, field))


@pytest.mark.parametrize("name", sorted(OPS.complete()))
def test_signature_matches_tensorflow(name: str, reference: Any) -> None:
    from tensorflow.python.framework import op_def_registry

    ours, theirs = OPS[name].signature, op_def_registry.get(name)
    assert theirs is not None, "TensorFlow has no such op."
    for args, expected in (ours.inputs, theirs.input_arg), (ours.outputs, theirs.output_arg):
        assert [(arg.name, arg.type, arg.count) for arg in args] == list(map(described, expected))

    inferred = {part for arg in ours.inputs for part in (arg.type, arg.count)}
    declared = {key: text for key, text in ours.declared.items() if not key.startswith("_")}
    assert declared.keys() - inferred == {attr.name for attr in theirs.attr} - inferred
    for attr in theirs.attr:
        if attr.name in declared:
            assert attribute_type(declared[attr.name]) == attr.type, attr.name
            if attr.HasField("default_value"):
                default = ours.defaults[attr.name]
                default = default.tolist() if attr.type == "tensor" else default
                assert default_of(attr) == default, attr.name
