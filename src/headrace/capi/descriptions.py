"""TF_OperationDescription: an operation that is being put together."""

from __future__ import annotations

from typing import Any

from headrace.capi import shapes
from headrace.capi.graphs import CGraph, COperation, Output
from headrace.capi.handles import Handle, Raw, read_array, read_bytes
from headrace.capi.headers import C_API
from headrace.capi.tensors import CTensor
from headrace.core.errors import InvalidArgumentError
from headrace.formats.protos import Message
from headrace.formats.schemas.graph import REF_OFFSET
from headrace.formats.tensors import TensorShapeProto
from headrace.graph.attr_values import AttrValue, encode_attr
from headrace.graph.exporting import NodeDef
from headrace.graph.nodes import Ref, parse_ref


class CDescription(Handle, name="TF_OperationDescription", header=C_API):
    """An operation that is not yet in its graph. TF_FinishOperation reports any mistake in it."""

    def __init__(self, graph: CGraph, op_type: str, name: str) -> None:
        self.graph, self.op_type, self.name, self.device = graph, op_type, name, ""
        self.arguments: list[Output | list[Output]] = []
        self.controls: list[COperation] = []
        self.attr: dict[str, Message] = {}
        self._error: Exception | None = None

    def defer(self, error: Exception) -> None:
        self._error = self._error or InvalidArgumentError(str(error))

    def finish(self) -> COperation:
        """Adds the operation to the graph."""
        if self._error is not None:
            raise self._error
        if not self.name or parse_ref(self.name) != Ref(self.name):
            raise InvalidArgumentError(f"{self.name!r} cannot name a node: it reads as an input.")
        node = NodeDef(name=self.name, op=self.op_type, device=self.device, attr=self.attr)
        with self.graph.lock:
            oper = COperation(self.graph, node)
            with oper.blamed():
                oper.connect(self._inputs(oper), self.controls)
                self.graph.own(*oper.sources())
                oper.complete([source.type for source in oper.inputs])
                oper.check_inputs(oper.inputs)
            shapes.infer([oper])
            self.graph.add([oper])
        return oper

    def _inputs(self, oper: COperation) -> list[Output]:
        """The flat inputs. The attributes that describe their lists are set."""
        if oper.op_def is None:
            raise ValueError("Headrace has no op, and the graph no function, of that name.")
        args, attr, flat = oper.op_def.input_arg, oper.node.attr, []
        if len(args) != len(self.arguments):
            raise ValueError(f"it needs {len(args)} inputs, but has {len(self.arguments)}.")
        for arg, given in zip(args, self.arguments, strict=True):
            if isinstance(given, list) != bool(arg.number_attr or arg.type_list_attr):
                other = "TF_AddInput" if isinstance(given, list) else "TF_AddInputList"
                raise ValueError(f"its input {arg.name} has to be given by {other}.")
            items = given if isinstance(given, list) else [given]
            if arg.number_attr and arg.number_attr not in attr:
                attr[arg.number_attr].i = len(items)
            if arg.type_list_attr and arg.type_list_attr not in attr:
                types = [item.type % REF_OFFSET for item in items]
                attr[arg.type_list_attr].CopyFrom(AttrValue(list={"type": types}))
            flat += items
        return flat


@C_API.function(
    "TF_OperationDescription* TF_NewOperationLocked(TF_Graph* graph, const char* op_type, "
    "const char* oper_name)"
)
@C_API.function(
    "TF_OperationDescription* TF_NewOperation(TF_Graph* graph, const char* op_type, "
    "const char* oper_name)"
)
def new_operation(graph: CGraph, op_type: str, oper_name: str) -> CDescription:
    """Begins an operation whose type is an op, or a function of the graph."""
    return CDescription(graph, op_type, oper_name)


@C_API.function(
    "TF_Operation* TF_FinishOperationLocked(TF_OperationDescription* desc, TF_Status* status)"
)
@C_API.function(
    "TF_Operation* TF_FinishOperation(TF_OperationDescription* desc, TF_Status* status)"
)
def finish_operation(desc: CDescription) -> COperation:
    """Adds the operation, or gives NULL and leaves the graph as it was. `desc` is deleted."""
    desc.release()
    return desc.finish()


@C_API.function("void TF_SetDevice(TF_OperationDescription* desc, const char* device)")
def set_device(desc: CDescription, device: str) -> None:
    """Records a request for a device."""
    desc.device = device


@C_API.function("void TF_AddInput(TF_OperationDescription* desc, TF_Output input)")
def add_input(desc: CDescription, input: Output) -> None:
    """Gives the op's next input, which is one tensor."""
    desc.arguments.append(input)


@C_API.function(
    "void TF_AddInputList(TF_OperationDescription* desc, const TF_Output inputs[num_inputs], "
    "int num_inputs)"
)
def add_input_list(desc: CDescription, inputs: list[Output]) -> None:
    """Gives the op's next input, which is a list."""
    desc.arguments.append(inputs)


@C_API.function("void TF_AddControlInput(TF_OperationDescription* desc, TF_Operation* input)")
def add_control_input(desc: CDescription, input: COperation) -> None:
    """Makes the operation run after another."""
    desc.controls.append(input)


@C_API.function("void TF_ColocateWith(TF_OperationDescription* desc, TF_Operation* op)")
def colocate_with(desc: CDescription, op: COperation) -> None:
    """Records a request for the device of another operation."""
    groups = {*desc.attr.get("_class", AttrValue()).list.s, f"loc:@{op.name}".encode()}
    desc.attr["_class"] = encode_attr(sorted(groups), "s", is_list=True)


def _setter(name: str, parameters: str) -> Any:
    return C_API.function(
        f"void {name}(TF_OperationDescription* desc, const char* attr_name, {parameters})"
    )


def _plain(name: str, c_type: str, field: str) -> None:
    """Exports the setters of one number and of a list of them."""

    @_setter(name, f"{c_type} value")
    def set_one(desc: CDescription, attr_name: str, value: Raw) -> None:
        """Sets an attribute."""
        desc.attr[attr_name] = AttrValue(**{field: value})

    @_setter(f"{name}List", f"const {c_type}* values, int num_values")
    def set_list(desc: CDescription, attr_name: str, values: Raw, num_values: int) -> None:
        """Sets an attribute."""
        desc.attr[attr_name] = AttrValue(list={field: read_array(values, num_values, "values")})


_plain("TF_SetAttrInt", "int64_t", "i")
_plain("TF_SetAttrFloat", "float", "f")
_plain("TF_SetAttrBool", "unsigned char", "b")
_plain("TF_SetAttrType", "TF_DataType", "type")


@_setter("TF_SetAttrString", "const void value[length], size_t length")
def set_string(desc: CDescription, attr_name: str, value: bytes) -> None:
    """Sets an attribute."""
    desc.attr[attr_name] = AttrValue(s=value)


@_setter(
    "TF_SetAttrStringList",
    "const void* const values[num_values], const size_t lengths[num_values], int num_values",
)
def set_strings(desc: CDescription, attr_name: str, values: list[Raw], lengths: list[int]) -> None:
    """Sets an attribute."""
    desc.attr[attr_name] = encode_attr(map(read_bytes, values, lengths), "s", is_list=True)


@_setter("TF_SetAttrTensor", "TF_Tensor* value, TF_Status* status")
def set_tensor(desc: CDescription, attr_name: str, value: CTensor) -> None:
    """Sets an attribute."""
    desc.attr[attr_name] = AttrValue(tensor=value.to_proto())


@_setter("TF_SetAttrTensorList", "TF_Tensor* const values[count], int count, TF_Status* status")
def set_tensors(desc: CDescription, attr_name: str, values: list[CTensor]) -> None:
    """Sets an attribute."""
    desc.attr[attr_name] = AttrValue(list={"tensor": [value.to_proto() for value in values]})


@_setter("TF_SetAttrShape", "const int64_t* dims, int num_dims")
def set_shape(desc: CDescription, attr_name: str, dims: Raw, num_dims: int) -> None:
    """Sets an attribute, with -1 for an open size or rank."""
    desc.attr[attr_name] = encode_attr(shapes.shape_from(dims, num_dims), "shape")


@_setter(
    "TF_SetAttrShapeList", "const int64_t* const dims[count], const int num_dims[count], int count"
)
def set_shapes(desc: CDescription, attr_name: str, dims: list[Raw], num_dims: list[int]) -> None:
    """Sets an attribute, with -1 for an open size or rank."""
    desc.attr[attr_name] = encode_attr(map(shapes.shape_from, dims, num_dims), "shape", True)


@_setter("TF_SetAttrTensorShapeProto", "const void proto[size], size_t size, TF_Status* status")
def set_shape_proto(desc: CDescription, attr_name: str, proto: bytes) -> None:
    """Sets an attribute from its serialised form."""
    desc.attr[attr_name] = AttrValue(shape=TensorShapeProto.FromString(proto))


@_setter(
    "TF_SetAttrTensorShapeProtoList",
    "const void* const protos[count], const size_t sizes[count], int count, TF_Status* status",
)
def set_shape_protos(
    desc: CDescription, attr_name: str, protos: list[Raw], sizes: list[int]
) -> None:
    """Sets an attribute from its serialised form."""
    parsed = map(TensorShapeProto.FromString, map(read_bytes, protos, sizes))
    desc.attr[attr_name] = AttrValue(list={"shape": list(parsed)})


@_setter("TF_SetAttrValueProto", "const void proto[size], size_t size, TF_Status* status")
def set_value_proto(desc: CDescription, attr_name: str, proto: bytes) -> None:
    """Sets an attribute from its serialised form."""
    desc.attr[attr_name] = AttrValue.FromString(proto)


@_setter("TF_SetAttrFuncName", "const char value[length], size_t length")
def set_function_name(desc: CDescription, attr_name: str, value: bytes) -> None:
    """Sets an attribute to a function of the graph."""
    desc.attr[attr_name] = AttrValue(func={"name": value})


@_setter("TF_SetAttrPlaceholder", "const char* placeholder")
def set_placeholder(desc: CDescription, attr_name: str, placeholder: str) -> None:
    """In a function's body, leaves an attribute to be given by the operation that calls it."""
    desc.attr[attr_name] = AttrValue(placeholder=placeholder)
