"""From graphs to GraphDefs and FunctionDefs."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise

from headrace.core import dtypes
from headrace.core.signature import Signature
from headrace.formats.protos import Message, message_class
from headrace.formats.tensors import encode_shape
from headrace.formats.versions import GRAPH_DEF_VERSION
from headrace.graph.attr_values import attr_layout, encode_attr
from headrace.graph.func_graph import FuncGraph
from headrace.graph.graph import Graph
from headrace.graph.operation import Operation, SymbolicTensor

GraphDef = message_class("graph", "GraphDef")
NodeDef = message_class("graph", "NodeDef")
FunctionDef = message_class("graph", "FunctionDef")
OpDef = message_class("graph", "OpDef")

# The GraphDef version of the TensorFlow release whose ops these are.
_MIN_CONSUMER_OF_FUNCTIONS = 12
_TYPE_NAMES = {"b": "bool", "i": "int", "f": "float", "s": "string"}


def graph_def(
    graph: Graph, add_shapes: bool = False, functions: Iterable[FuncGraph] = ()
) -> Message:
    """The graph. Its library has these functions, and every one that is called."""
    result = GraphDef(versions={"producer": GRAPH_DEF_VERSION})
    order = _program_order(graph) if isinstance(graph, FuncGraph) else {}
    for operation in graph.operations:
        node = _fill(result.node.add(), operation, _graph_reference, order.get(operation))
        if add_shapes and operation.outputs:
            node.attr["_output_shapes"].CopyFrom(_shapes(operation.outputs))
    for function in with_callees([*(f for op in graph.operations for f in op.called), *functions]):
        result.library.function.append(function_def(function))
        result.versions.min_consumer = _MIN_CONSUMER_OF_FUNCTIONS
    return result


def node_def(operation: Operation) -> Message:
    return _fill(NodeDef(), operation, _graph_reference, None)


def function_def(graph: FuncGraph) -> Message:
    result = FunctionDef(signature={"name": graph.function_name, "is_stateful": graph.stateful})
    operations = graph.own_operations()
    taken = {operation.name for operation in operations}
    arguments = {}
    for index, tensor in enumerate(graph.inputs):
        arguments[tensor.op] = _add_arg(result.signature.input_arg, tensor, taken)
        result.arg_attr[index].attr["_output_shapes"].CopyFrom(_shapes([tensor]))

    def reference(tensor: SymbolicTensor) -> str:
        return arguments.get(tensor.op) or _function_reference(tensor)

    order = _program_order(graph)
    for operation in operations:
        node = _fill(result.node_def.add(), operation, reference, order.get(operation), arguments)
        if operation.stateful:
            result.signature.control_output.append(node.name)
            result.control_ret[node.name] = node.name
    for tensor in graph.outputs:
        result.ret[_add_arg(result.signature.output_arg, tensor, taken)] = reference(tensor)
    return result


def op_def(signature: Signature, stateful: bool) -> Message:
    """The OpDef of an op's inputs, outputs and attributes."""
    result = OpDef(name=signature.name, is_stateful=stateful)
    for args, arg_defs in (
        (signature.inputs, result.input_arg),
        (signature.outputs, result.output_arg),
    ):
        for arg in args:
            arg_def = arg_defs.add(name=arg.name, number_attr=arg.count or "")
            if arg.fixed is not None:
                arg_def.type = arg.fixed.as_datatype_enum
            else:
                setattr(arg_def, "type_list_attr" if arg.count == "" else "type_attr", arg.type)
    for name, (field, is_list) in attr_layout(signature).items():
        kind = _TYPE_NAMES.get(field, field)
        attr = result.attr.add(name=name, type=f"list({kind})" if is_list else kind)
        if (default := signature.defaults.get(name)) is not None:
            attr.default_value.CopyFrom(encode_attr(default, field, is_list))
    return result


def attr_values(operation: Operation) -> Iterator[tuple[str, Message]]:
    """The attributes, those inferred from the inputs included."""
    signature, attrs = operation.definition.signature, operation.attrs
    values = {**attrs, **signature.type_attrs([tensor.dtype for tensor in operation.inputs], attrs)}
    for name, layout in attr_layout(signature).items():
        if values.get(name) is not None and not name.startswith("_"):
            yield name, encode_attr(values[name], *layout)
    yield from attrs.get("_verbatim", {}).items()


def _fill(
    node: Message,
    operation: Operation,
    reference: Callable[[SymbolicTensor], str],
    previous: Operation | None,
    arguments: Iterable[Operation] = (),
) -> Message:
    node.name, node.op, node.device = operation.name, operation.type, operation.device
    controls = dict.fromkeys([*operation.control_inputs, *([previous] if previous else [])])
    node.input.extend(map(reference, operation.inputs))
    node.input.extend(f"^{control.name}" for control in controls if control not in arguments)
    for name, value in attr_values(operation):
        node.attr[name].CopyFrom(value)
    return node


def _program_order(graph: FuncGraph) -> dict[Operation, Operation]:
    """What each operation must follow: a GraphDef's order has no meaning, so edges have to say."""
    stateful = [operation for operation in graph.operations if operation.stateful]
    order = {later: earlier for earlier, later in pairwise(stateful)}
    if stateful:
        after = set(graph.operations[graph.operations.index(stateful[-1]) + 1 :])
        results = (tensor.op for tensor in graph.outputs if tensor.op.type == "Identity")
        order |= {result: stateful[-1] for result in results if result in after}
    return order


def with_callees(functions: Iterable[FuncGraph]) -> list[FuncGraph]:
    """These graphs, and those that they call, directly or not."""
    found = list(dict.fromkeys(functions))
    seen = set(found)
    for function in found:
        for operation in function.own_operations():
            found += (graph for graph in dict.fromkeys(operation.called) if graph not in seen)
            seen.update(operation.called)
    return found


def _graph_reference(tensor: SymbolicTensor) -> str:
    return tensor.name if tensor.value_index else tensor.op.name


def _function_reference(tensor: SymbolicTensor) -> str:
    """Inside a function, a tensor is named by its node, its output and its place in that output."""
    index = tensor.value_index
    if ports := tensor.op.attrs.get("_ports"):
        return f"{tensor.op.name}:{ports[index]}"
    for arg in tensor.op.definition.signature.outputs:
        if index < (length := arg.length(tensor.op.attrs)):
            break
        index -= length
    return f"{tensor.op.name}:{arg.name}:{index}"


def _add_arg(args: Message, tensor: SymbolicTensor, taken: set[str]) -> str:
    name = re.sub(r"^(?![a-z])", "t_", re.sub(r"\W", "_", tensor.op.name.lower()))
    while name in taken:
        name += f"_{len(args)}"
    taken.add(name)
    arg = args.add(name=name, type=tensor.dtype.as_datatype_enum)
    if tensor.dtype is dtypes.resource and (contents := tensor.spec.contents) is not None:
        arg.handle_data.add(
            dtype=contents.dtype.as_datatype_enum, shape=encode_shape(contents.shape)
        )
    return name


def _shapes(tensors: Iterable[SymbolicTensor]) -> Message:
    return encode_attr([tensor.shape for tensor in tensors], "shape", is_list=True)
