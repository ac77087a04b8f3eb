"""Gives saved loops the two leading variables without which TensorFlow cannot differentiate them.

Its gradient of While takes the first to count the iterations, and the second to be their limit.
"""

from __future__ import annotations

from headrace.core import dtypes
from headrace.core.conversion import as_array
from headrace.formats.protos import Message
from headrace.graph.attr_values import encode_attr

WHILE_OPS = ("While", "StatelessWhile")
ADDED = 2
_INT32 = dtypes.int32.as_datatype_enum
_NO_LIMIT = -1


def add_counters(library: Message) -> None:
    functions = {function.signature.name: function for function in library.function}
    roles: dict[str, str] = {}
    for function in library.function:
        loops = [node for node in function.node_def if node.op in WHILE_OPS]
        _shift_results(function, {loop.name for loop in loops})
        for loop in loops:
            starts = [_constant(function, f"{loop.name}/start", n) for n in (0, _NO_LIMIT)]
            loop.input[:] = [*starts, *loop.input]
            types, shapes = loop.attr["T"].list.type, loop.attr["output_shapes"].list.shape
            types[:] = [_INT32] * ADDED + list(types)
            for _ in range(ADDED if shapes else 0):
                shapes.insert(0, type(shapes[0])())
            roles |= {loop.attr[role].func.name: role for role in ("cond", "body")}
    for name, role in roles.items():
        _extend(functions[name], is_body=role == "body")


def _shift_results(function: Message, loops: set[str]) -> None:
    def shifted(text: str) -> str:
        name, _, index = text.partition(":output:")
        return f"{name}:output:{int(index) + ADDED}" if name in loops else text

    for node in function.node_def if loops else ():
        node.input[:] = map(shifted, list(node.input))
    function.ret.update({name: shifted(text) for name, text in function.ret.items()})


def _unused(function: Message, name: str) -> str:
    parts = *function.node_def, *function.signature.input_arg, *function.signature.output_arg
    taken = {part.name for part in parts}
    while name in taken:
        name += "_1"
    return name


def _constant(function: Message, name: str, value: int) -> str:
    node = function.node_def.add(name=_unused(function, name), op="Const")
    node.attr["dtype"].type = _INT32
    node.attr["value"].CopyFrom(encode_attr(as_array(value)[0], "tensor"))
    return f"{node.name}:output:0"


def _prepend(function: Message, args: Message, name: str) -> str:
    arg = type(function.signature)().input_arg.add(name=_unused(function, name), type=_INT32)
    args.insert(0, arg)
    return arg.name


def _extend(function: Message, is_body: bool) -> None:
    signature = function.signature
    limit, counter = (_prepend(function, signature.input_arg, n) for n in ("limit", "counter"))
    for place in sorted(function.arg_attr, reverse=True):
        function.arg_attr[place + ADDED].CopyFrom(function.arg_attr[place])
    for place in range(ADDED):
        function.arg_attr[place].attr["_output_shapes"].CopyFrom(encode_attr([()], "shape", True))
    if is_body:
        inputs = [counter, _constant(function, "one", 1)]
        step = function.node_def.add(name=_unused(function, "count"), op="AddV2", input=inputs)
        step.attr["T"].type = _INT32
        function.ret[_prepend(function, signature.output_arg, "same_limit")] = limit
        function.ret[_prepend(function, signature.output_arg, "counted")] = f"{step.name}:z:0"
