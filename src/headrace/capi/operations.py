"""What a program can ask about an operation's edges, and how it can change an operation."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from headrace.capi import buffers, op_defs, shapes
from headrace.capi.graphs import CGraph, COperation, Output
from headrace.capi.handles import Raw, write_array
from headrace.capi.headers import C_API
from headrace.core.errors import InvalidArgumentError
from headrace.formats.protos import Message
from headrace.graph.attr_values import AttrValue


@C_API.function("const char* TF_OperationName(TF_Operation* oper)")
def name(oper: COperation) -> str:
    """Its name in the graph."""
    return oper.name


@C_API.function("const char* TF_OperationOpType(TF_Operation* oper)")
def op_type(oper: COperation) -> str:
    """The name of its op or function."""
    return oper.node.op


@C_API.function("const char* TF_OperationDevice(TF_Operation* oper)")
def device(oper: COperation) -> str:
    """The device that was requested for it."""
    return oper.node.device


@C_API.function("int TF_OperationNumOutputs(TF_Operation* oper)")
def num_outputs(oper: COperation) -> int:
    """How many tensors it gives."""
    return len(oper.types)


@C_API.function("int TF_OperationNumInputs(TF_Operation* oper)")
def num_inputs(oper: COperation) -> int:
    """How many tensors it takes."""
    return len(oper.inputs)


@C_API.function("TF_DataType TF_OperationOutputType(TF_Output oper_out)")
def output_type(oper_out: Output) -> Raw:
    """The type, plus 100 for a reference to a TensorFlow 1 variable."""
    return oper_out.type


@C_API.function("TF_DataType TF_OperationInputType(TF_Input oper_in)")
def input_type(oper_in: Output) -> Raw:
    """The type, plus 100 for a reference to a TensorFlow 1 variable."""
    return oper_in.oper.input_types()[oper_in.port]


def _list_length(oper: COperation, side: str, arg_name: str) -> int:
    for arg in getattr(oper.graph.existing_op_def(oper.node.op), f"{side}_arg"):
        if arg.name == arg_name:
            return op_defs.length(arg, oper.node.attr)
    raise InvalidArgumentError(f"The {oper} has no {side} named {arg_name!r}.")


@C_API.function(
    "int TF_OperationOutputListLength(TF_Operation* oper, const char* arg_name, TF_Status* status)",
    failed=-1,
)
def output_list_length(oper: COperation, arg_name: str) -> int:
    """How many tensors the op's argument of this name has."""
    return _list_length(oper, "output", arg_name)


@C_API.function(
    "int TF_OperationInputListLength(TF_Operation* oper, const char* arg_name, TF_Status* status)",
    failed=-1,
)
def input_list_length(oper: COperation, arg_name: str) -> int:
    """How many tensors the op's argument of this name has."""
    return _list_length(oper, "input", arg_name)


@C_API.function("TF_Output TF_OperationInput(TF_Input oper_in)", failed=(0, -1))
def source_of(oper_in: Output) -> Output:
    """The tensor that an input takes."""
    return oper_in.oper.inputs[oper_in.port]


def _write_some(pointer: Raw, room: int, values: list[Raw]) -> int:
    write_array(pointer, values[: max(room, 0)])
    return len(values)


@C_API.function("void TF_OperationAllInputs(TF_Operation* oper, TF_Output* inputs, int max_inputs)")
def all_inputs(oper: COperation, inputs: Raw, max_inputs: int) -> None:
    """Writes the tensors that it takes, as many as there is room for."""
    _write_some(inputs, max_inputs, [source.to_c() for source in oper.inputs])


def _consumers(output: Output) -> list[Output]:
    return [
        Output(user, port)
        for user in list(output.oper.users)
        for port, source in enumerate(user.inputs)
        if source == output
    ]


def _followers(oper: COperation) -> list[COperation]:
    return [user for user in list(oper.users) if oper in user.controls]


@C_API.function("int TF_OperationOutputNumConsumers(TF_Output oper_out)")
def num_consumers(oper_out: Output) -> int:
    """How many inputs take the tensor."""
    return len(_consumers(oper_out))


@C_API.function("int TF_OperationNumControlInputs(TF_Operation* oper)")
def num_control_inputs(oper: COperation) -> int:
    """How many operations it waits for."""
    return len(oper.controls)


@C_API.function("int TF_OperationNumControlOutputs(TF_Operation* oper)")
def num_control_outputs(oper: COperation) -> int:
    """How many operations wait for it."""
    return len(_followers(oper))


@C_API.function(
    "int TF_OperationOutputConsumers(TF_Output oper_out, TF_Input* consumers, int room)"
)
def consumers_of(oper_out: Output, consumers: Raw, room: int) -> int:
    """Writes as many of them as there is room for, and returns how many there are."""
    return _write_some(consumers, room, [each.to_c() for each in _consumers(oper_out)])


@C_API.function(
    "int TF_OperationGetControlInputs(TF_Operation* oper, TF_Operation** opers, int room)"
)
def control_inputs(oper: COperation, opers: Raw, room: int) -> int:
    """Writes as many of them as there is room for, and returns how many there are."""
    return _write_some(opers, room, [each.pointer() for each in oper.controls])


@C_API.function(
    "int TF_OperationGetControlOutputs(TF_Operation* oper, TF_Operation** opers, int room)"
)
def control_outputs(oper: COperation, opers: Raw, room: int) -> int:
    """Writes as many of them as there is room for, and returns how many there are."""
    return _write_some(opers, room, [each.pointer() for each in _followers(oper)])


@C_API.function(
    "void TF_OperationToNodeDef(TF_Operation* oper, TF_Buffer* output_node_def, TF_Status* status)"
)
def to_node_def(oper: COperation, output_node_def: Raw) -> None:
    """Writes its NodeDef."""
    buffers.fill(output_node_def, buffers.serialised(oper.node))


@contextmanager
def editing(graph: CGraph, oper: COperation) -> Iterator[None]:
    """Sessions see the block's changes from their next run on."""
    graph.own(oper)
    with graph.lock, oper.blamed():
        yield
        graph.edits += 1


def _retype(oper: COperation) -> None:
    """After a change to the attributes. An input or output that is in use keeps its type."""
    if oper.op_def is not None:
        types = op_defs.types(oper.op_def.output_arg, oper.node.attr)
        for output in oper.outputs():
            if _consumers(output) and types[output.port : output.port + 1] != [output.type]:
                raise ValueError(f"its output {output.port} is in use, so it cannot change type.")
        oper.types, oper.specs = types, None


def _set_attr(graph: CGraph, oper: COperation, name: str, value: Message | None) -> None:
    def put(value: Message | None) -> None:
        if value is not None:
            attr[name].CopyFrom(value)
        elif name in attr:
            del attr[name]

    attr = oper.node.attr
    with editing(graph, oper):
        before = AttrValue.FromString(attr[name].SerializeToString()) if name in attr else None
        put(value)
        try:
            _retype(oper)
        except ValueError:
            put(before)
            raise


@C_API.function(
    "void TF_SetAttr(TF_Graph* graph, TF_Operation* op, const char* attr_name, "
    "TF_Buffer* attr_value_proto, TF_Status* status)"
)
def set_attr(graph: CGraph, op: COperation, attr_name: str, attr_value_proto: bytes) -> None:
    """Changes an attribute to a serialised AttrValue."""
    _set_attr(graph, op, attr_name, AttrValue.FromString(attr_value_proto))


@C_API.function(
    "void TF_ClearAttr(TF_Graph* graph, TF_Operation* op, const char* attr_name, TF_Status* status)"
)
def clear_attr(graph: CGraph, op: COperation, attr_name: str) -> None:
    """Removes an attribute."""
    _set_attr(graph, op, attr_name, None)


@C_API.function(
    "void TF_SetFullType(TF_Graph* graph, TF_Operation* op, const TF_Buffer* full_type_proto)"
)
def set_full_type(graph: CGraph, op: COperation, full_type_proto: bytes) -> None:
    """Records a serialised FullTypeDef in its NodeDef."""
    with editing(graph, op):
        op.node.experimental_type.ParseFromString(full_type_proto)


@C_API.function("void TF_SetRequestedDevice(TF_Graph* graph, TF_Operation* op, const char* device)")
def set_requested_device(graph: CGraph, op: COperation, device: str) -> None:
    """Changes the request for a device."""
    with editing(graph, op):
        op.node.device = device


@C_API.function(
    "void TF_AddOperationControlInput(TF_Graph* graph, TF_Operation* op, TF_Operation* input)"
)
def add_control_input(graph: CGraph, op: COperation, input: COperation) -> None:
    """Makes it run after another operation."""
    graph.own(input)
    with editing(graph, op):
        op.connect(op.inputs, [*op.controls, input])


@C_API.function("void TF_RemoveAllControlInputs(TF_Graph* graph, TF_Operation* op)")
def remove_control_inputs(graph: CGraph, op: COperation) -> None:
    """Makes it wait for nothing but its inputs."""
    with editing(graph, op):
        op.connect(op.inputs, [])


def _rewire(oper: COperation, inputs: Sequence[Output]) -> None:
    oper.graph.own(*(source.oper for source in inputs))
    oper.check_inputs(inputs)
    oper.connect(inputs, oper.controls)


@C_API.function(
    "void TF_UpdateEdge(TF_Graph* graph, TF_Output new_src, TF_Input dst, TF_Status* status)"
)
def update_edge(graph: CGraph, new_src: Output, dst: Output) -> None:
    """Gives an input another tensor, whose type and shape agree with the present one's."""
    oper, port = dst
    with editing(graph, oper):
        shapes.spec_of(new_src).shape.assert_is_compatible_with(
            shapes.spec_of(oper.inputs[port]).shape
        )
        _rewire(oper, [*oper.inputs[:port], new_src, *oper.inputs[port + 1 :]])


@C_API.function(
    "void TF_AddWhileInputHack(TF_Graph* graph, TF_Output new_src, TF_Operation* dst, "
    "TF_Status* status)"
)
def add_while_input(graph: CGraph, new_src: Output, dst: COperation) -> None:
    """Appends an input to a While operation, whose attribute T has its type already."""
    with editing(graph, dst):
        if dst.node.op.removeprefix("Stateless") != "While":
            raise ValueError("only a While can be given another input.")
        _rewire(dst, [*dst.inputs, new_src])
