"""From GraphDefs and FunctionDefs to graphs.

TensorFlow 1's variables become handles, and its Switch and Merge nodes become If and While ops.
"""

from __future__ import annotations

import math
import re
from collections import ChainMap, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain, repeat
from typing import Any, NamedTuple

import numpy as np

from headrace.composites.list_value import common_spec
from headrace.core import dtypes
from headrace.core.conversion import convert
from headrace.core.dtypes import DType
from headrace.core.errors import InvalidArgumentError, OpError
from headrace.core.op import Call, Op
from headrace.core.registry import HOOKS, OPS
from headrace.core.shapes import TensorShape
from headrace.core.spec import Spec, dims_of
from headrace.core.state import state, using_stack
from headrace.core.tensor import Tensor
from headrace.formats.protos import Message
from headrace.formats.tensors import decode_dtype, stored_elements
from headrace.graph import resolving
from headrace.graph.attr_values import AttrValue
from headrace.graph.branches import call_if
from headrace.graph.carried import filler, share_captures
from headrace.graph.dataflow import Block, Cond, Loop, structured
from headrace.graph.func_graph import FuncGraph
from headrace.graph.graph import Graph
from headrace.graph.loops import call_while
from headrace.graph.nodes import ALIAS, CONTROL, Node, Ref, check_inputs, in_order
from headrace.graph.operation import OWN_RULE, Operation, SymbolicTensor
from headrace.graph.tensor_arrays import ListNode
from headrace.ops.streams import with_new_stream

# Up to this version, a placeholder's shape of rank 0 meant that the shape was unknown.
LAST_WITHOUT_SCALAR_PLACEHOLDERS = 21
# A constant may list fewer elements than it has. Beyond this many, it is not written out.
_MOST_REPEATED = 1 << 22


class MalformedGraphError(ValueError):
    """A node cannot be imported. The message names it."""


class _Reference(NamedTuple):
    """A TensorFlow 1 variable, as it is after an operation."""

    handle: Tensor
    after: Operation
    # Its value then. It shared the variable's memory, so an op that waits for others reads anew.
    snapshot: Tensor | None = None


class Library:
    """The functions of a GraphDef. Each becomes a graph once for each kind of inputs it gets."""

    def __init__(self, graph_def: Message) -> None:
        self.producer = graph_def.versions.producer
        self.definitions = {f.signature.name: f for f in graph_def.library.function}
        # For a function's name, that of the function which is its gradient.
        self.gradients = {g.function_name: g.gradient_func for g in graph_def.library.gradient}
        # Those that have attributes, with values for them.
        self._instances: dict[str, Message] = {}
        self._graphs: dict[Any, FuncGraph] = {}
        self._open: set[str] = set()

    def admit(self, op: Op, node: Node, known: bool) -> Op:
        """What to run for a node, given its op or, if that is not `known`, a stand-in."""
        return op

    def own_gradient(self, node: Node, builder: Builder) -> Any:
        """The rule for a node that has a custom gradient; otherwise None."""
        return None

    def forget(self, name: str) -> None:
        """Removes a function, whose name another may then take."""
        del self.definitions[name]
        self.gradients.pop(name, None)
        self._graphs.clear()

    def set_gradient(self, name: str, gradient: str) -> None:
        if self.gradients.setdefault(name, gradient) != gradient:
            raise InvalidArgumentError(f"{name} already has the gradient {self.gradients[name]}.")
        self._graphs.clear()

    def callee(self, node: Node) -> Message:
        """The function that a node's op names, for the node's attributes."""
        function = self.definitions[node.op]
        if function.signature.attr:
            function = resolving.instantiated(function, node.attr)
            self._instances[function.signature.name] = function
        return function

    def _definition(self, name: str) -> Message:
        if (function := self.definitions.get(name, self._instances.get(name))) is None:
            raise ValueError(f"the library has no function {name!r}.")
        return function

    def graph(self, name: str, inputs: Sequence[Spec] | None) -> FuncGraph:
        """The function for these inputs or, given None, for the dtypes that it declares."""
        key = name, None if inputs is None else tuple(map(_spec_key, inputs))
        if key not in self._graphs:
            graph, args = FuncGraph(name), self._definition(name).signature.input_arg
            specs = (
                [Spec(decode_dtype(arg.type), None) for arg in args] if inputs is None else inputs
            )
            names = chain((arg.name for arg in args), repeat(None))
            graph.outputs = self.inline(
                name, graph, list(map(graph.add_argument, map(_open, specs), names))
            )
            if name in self.gradients:
                HOOKS["attach_gradient"](graph, partial(self.graph, self.gradients[name]))
            self._graphs[key] = graph
        return self._graphs[key]

    def graphs_for(self, op: Op, specs: list[Spec], attrs: Mapping[str, Any]) -> dict[str, Any]:
        """Graphs in place of the names of functions, each for the inputs that the op gives it."""
        graph, kind = self.graph, op.name.removeprefix("Stateless")
        if kind == "While":
            if len(shapes := attrs["output_shapes"]) == len(specs):
                specs = [replace(s, dims=dims_of(d)) for s, d in zip(specs, shapes, strict=True)]
            body = _settled(specs, lambda specs: graph(attrs["body"].name, specs))
            cond = graph(attrs["cond"].name, [slot.spec for slot in body.inputs])
            shapes = tuple(slot.shape for slot in body.inputs)
            return {"cond": cond, "body": body, "output_shapes": shapes}
        passed = specs[1:] if kind in ("If", "Case") else specs if kind.endswith("Call") else None
        found: dict[str, Any] = {"output_shapes": ()} if kind in ("If", "Case") else {}
        for name, annotation in op.signature.declared.items():
            if "FuncGraph" in annotation and (value := attrs[name]) is not None:
                many = isinstance(value, tuple)
                graphs = [graph(item.name, passed) for item in (value if many else [value])]
                found[name] = graphs if many else graphs[0]
        return found

    def inline(self, name: str, graph: FuncGraph, inputs: Sequence[SymbolicTensor]) -> list[Any]:
        """Adds a function's nodes to a graph that has these inputs, and gives its results."""
        if name in self._open:
            raise ValueError(f"the function {name!r} calls itself, which is not implemented.")
        self._open.add(name)
        try:
            return self._build(self._definition(name), graph, inputs)
        except ValueError as error:
            raise MalformedGraphError(f"{error}\n  In the function {name!r}.") from None
        finally:
            self._open.remove(name)

    def _build(
        self, function: Message, graph: FuncGraph, inputs: Sequence[SymbolicTensor]
    ) -> list[Any]:
        signature = function.signature
        declared = [decode_dtype(arg.type) for arg in signature.input_arg]
        if (given := [tensor.dtype for tensor in inputs]) != declared:
            raise ValueError(f"It takes {declared}, but is given {given}.")
        nodes, results = resolving.function_nodes(function, self.definitions)
        wanted = zip(results, signature.output_arg, strict=True)
        builder = Builder(graph, self, nodes, {ref: decode_dtype(arg.type) for ref, arg in wanted})
        builder.function = signature.name
        for arg, tensor in zip(signature.input_arg, inputs, strict=True):
            builder.values[Ref(arg.name)], builder.values[Ref(arg.name, CONTROL)] = (
                tensor,
                tensor.op,
            )
        check_inputs(nodes, [arg.name for arg in signature.input_arg])
        ops = {name: resolving.find_op(node) for name, node in nodes.items()}
        # A custom gradient may use tensors that no result needs.
        keeps_all = any(self.own_gradient(node, builder) for node in nodes.values())
        kept = [name for name, op in ops.items() if op is not None and (op.stateful or keeps_all)]
        roots = [*kept, *function.control_ret.values(), *(ref.node for ref in results)]
        return builder.block(Block(structured(in_order(nodes, roots), results), results))


class Builder:
    """Adds nodes to a graph, and keeps what each of their outputs has become."""

    def __init__(
        self,
        graph: Graph,
        library: Library,
        nodes: Mapping[str, Node],
        results: Mapping[Ref, DType] | None = None,
    ) -> None:
        self.graph, self.library, self.nodes, self.results = graph, library, nodes, results or {}
        # What the names of new operations begin with, and the FunctionDef that has the nodes.
        self.prefix = self.function = ""
        # Each is a tensor, a _Reference or, for a control input, an Operation.
        self.values: ChainMap[Ref, Any] = ChainMap()
        self.root = self

    def block(self, block: Block) -> list[Any]:
        """Adds the nodes, and gives the results as tensors of this graph."""
        graph = self.graph
        saved = graph.current_controls, graph.current_device
        with using_stack(*state.stack, graph), graph.name_scope(None):
            for node in block.nodes:
                try:
                    self._add(node)
                except MalformedGraphError:
                    raise
                except (ArithmeticError, OpError, TypeError, ValueError) as error:
                    raise MalformedGraphError(f"Cannot import the {node}: {error}") from None
                finally:
                    graph.current_controls, graph.current_device = saved
            return [ref and graph.capture(self.tensor(ref)) for ref in block.results]

    def tensor(self, ref: Ref) -> Tensor:
        """The value of an output."""
        value = self._value(ref)
        if type(value) is not _Reference:
            return value
        if value.snapshot is not None and not self.graph.current_controls:
            return value.snapshot
        return self._read(value, f"{ref.node}/Read").outputs[0]

    def _value(self, ref: Ref) -> Any:
        if ref not in self.values:
            raise ValueError(f"there is no tensor '{ref}' that it can use.")
        return self.values[ref]

    def _read(self, variable: _Reference, name: str) -> Operation:
        contents = variable.handle.spec.contents
        assert contents is not None
        with self.graph.control_dependencies([variable.after]):
            attrs = {"dtype": contents.dtype}
            return self._operation(OPS["ReadVariableOp"], [variable.handle], attrs, name)

    def _operation(self, op: Op, inputs: list[Tensor], attrs: Any, name: str) -> Operation:
        operation = self.graph.add(Call(op, inputs, with_new_stream(attrs), self._name(name)))
        # The line that happened to import it says nothing about it.
        operation.place = None
        return operation

    def _name(self, name: str) -> str:
        """The very name if it is free, since uniqueness is otherwise judged without case."""
        name = re.sub(r"[^\w./>-]|^[^A-Za-z0-9.]|/$", ".", self.prefix + name, flags=re.ASCII)
        return name if self.graph.has_operation(name) else f"{name}/"

    def _add(self, node: Node) -> None:
        controls = [self._value(ref) for ref in node.controls]
        self.graph.current_controls += tuple(filter(None, controls))
        self.graph.current_device = node.device or self.graph.current_device
        if node.op == ALIAS and not controls:
            source = node.data[0]
            results = self._value(source), self.values.get(Ref(source.node, CONTROL))
            for ref in node.defines or [Ref(node.name), Ref(node.name, CONTROL)]:
                self.values[ref] = results[ref.port == CONTROL]
            return
        outputs: Sequence[Any]
        if isinstance(node, Cond | Loop):
            outputs = self._cond(node) if isinstance(node, Cond) else self._loop(node)
            operation = self.graph.operations[-1]
        elif isinstance(node, ListNode):
            operation = self._on_list(node)
            outputs = operation.outputs
        else:
            operation, outputs = self._plain(node)
        refs = [Ref(node.name, port) for port in (*range(len(outputs)), CONTROL)]
        for port, ref in enumerate(node.defines or refs):
            self.values[ref] = operation if ref.port == CONTROL else outputs[port]

    def _plain(self, node: Node) -> tuple[Operation, Sequence[Any]]:
        if node.op in (ALIAS, "RefIdentity"):
            node = replace(node, op="Identity")
        if node.op in self.library.definitions:
            node = _as_call(node, self.library.callee(node))
        if (op := resolving.find_op(node)) is None:
            op, attrs = resolving.stand_in(node, self.root._wanted[node.name])
            inputs = list(map(self.tensor, node.data))
            attrs["_types"] = tuple(tensor.dtype for tensor in inputs)
            op = self.library.admit(op, node, known=False)
        elif op.name == "Const" and (filled := self._repeated_constant(node)):
            return filled, filled.outputs
        else:
            inputs, attrs = self._arguments(node, op)
            op = self.library.admit(op, node, known=True)
        if op.name == "IdentityN" and (rule := self.library.own_gradient(node, self)):
            attrs[OWN_RULE] = rule
        if op.name != node.op:
            return self._on_references(node, op, inputs, attrs)
        operation = self._operation(op, inputs, attrs, node.name)
        _set_recorded_shapes(node, operation)
        source = self._value(node.data[0]) if op.name == "Identity" and not node.controls else None
        if type(source) is _Reference:
            return operation, [source._replace(snapshot=operation.outputs[0])]
        return operation, operation.outputs

    def _on_list(self, node: ListNode) -> Operation:
        with self._scope_of(node):
            results = node.outputs(list(map(self.tensor, node.operands)))
        op, attrs = OPS["Identity"], {}
        if len(results) > 1:
            op, attrs = OPS["IdentityN"], {"T": tuple(result.dtype for result in results)}
        operation = self._operation(op, results, attrs, node.name)
        _set_recorded_shapes(node, operation)
        return operation

    def _scope_of(self, node: Node) -> AbstractContextManager[str]:
        """For the helpers of the operation that will have the node's name."""
        return self.graph.name_scope(self._name(node.name).removesuffix("/") + "/")

    def _arguments(self, node: Node, op: Op) -> tuple[list[Tensor], dict[str, Any]]:
        signature, declared = op.signature, resolving.input_dtypes(node)
        if len(declared) != len(node.data):
            raise ValueError(f"it needs {len(declared)} inputs, but has {len(node.data)}.")
        resolving.arg_lengths(node, signature, signature.outputs)
        inputs = []
        for ref, dtype in zip(node.data, declared, strict=True):
            if dtype is dtypes.resource and type(value := self._value(ref)) is _Reference:
                self.graph.current_controls += (value.after,)
                inputs.append(value.handle)
            else:
                inputs.append(self.tensor(ref))
            if dtype is not None and inputs[-1].dtype is not dtype:
                raise ValueError(
                    f"it needs '{ref}' to be {dtype.name}, not {inputs[-1].dtype.name}."
                )
        names = [*signature.declared, *resolving.length_names(signature.inputs)]
        attrs = resolving.decode_attrs(node, signature, names)
        old = self.library.producer <= LAST_WITHOUT_SCALAR_PLACEHOLDERS
        if (node.op == "Variable" or (old and node.op == "Placeholder")) and attrs["shape"] == ():
            attrs["shape"] = TensorShape(None)
        if op.name == "Const" and decode_dtype(node.attr["value"].tensor.dtype) != attrs["dtype"]:
            raise ValueError(f"its value is not of its dtype, {attrs['dtype'].name}.")
        return inputs, attrs | self.library.graphs_for(
            op, [tensor.spec for tensor in inputs], attrs
        )

    def _on_references(
        self, node: Node, op: Op, inputs: list[Tensor], attrs: dict[str, Any]
    ) -> tuple[Operation, Sequence[Any]]:
        """Adds the twin, on handles, of an op that makes, tests or updates an old variable."""
        if op.name == "VarHandleOp":
            attrs["shared_name"] = attrs["shared_name"] or self.prefix + node.name
            operation = self._operation(op, inputs, attrs, node.name)
            return operation, [_Reference(operation.outputs[0], operation)]
        if op.signature.outputs:
            operation = self._operation(op, inputs, attrs, node.name)
            return operation, operation.outputs
        if inputs[0].spec.contents is None:
            raise ValueError(f"its input '{node.data[0]}' is not a variable.")
        update = self._operation(op, inputs, attrs, f"{node.name}/{op.name}")
        variable = _Reference(inputs[0], update)
        return update, [variable._replace(snapshot=self._read(variable, node.name).outputs[0])]

    def _repeated_constant(self, node: Node) -> Operation | None:
        """A Fill in place of a large constant that lists one element."""
        if "value" not in node.attr or (tensor := node.attr["value"].tensor).tensor_content:
            return None
        if math.prod(dim.size for dim in tensor.tensor_shape.dim) <= _MOST_REPEATED:
            return None
        elements, shape = stored_elements(tensor)
        if len(elements) == 1:
            with self._scope_of(node):
                value = convert(elements.reshape(()), decode_dtype(tensor.dtype))
                inputs = [convert(np.array(shape, np.int64)), value]
            return self._operation(OPS["Fill"], inputs, {}, node.name)
        if len(elements) * _MOST_REPEATED < math.prod(shape) or math.prod(shape) >= 1 << 31:
            raise ValueError(f"it lists only {len(elements)} values for the shape {shape}.")
        return None

    @cached_property
    def _wanted(self) -> dict[str, dict[int, DType | None]]:
        """For each node, the dtypes that its consumers expect of its outputs."""
        wanted: dict[str, dict[int, DType | None]] = defaultdict(dict)
        uses: list[tuple[Ref, DType | None]] = list(self.results.items())
        for node in self.nodes.values():
            try:
                declared = resolving.input_dtypes(node)
            except ValueError as error:
                raise MalformedGraphError(f"Cannot import the {node}: {error}") from None
            uses += zip(node.data, declared + [None] * len(node.data), strict=False)
        for ref, dtype in uses:
            wanted[ref.node][ref.port] = wanted[ref.node].get(ref.port) or dtype
        return wanted

    def _inner(
        self, name: str, block: Block, arguments: Iterable[tuple[Ref, Spec]] = ()
    ) -> FuncGraph:
        graph = FuncGraph(name)
        builder = Builder(graph, self.library, self.nodes)
        builder.values, builder.root = self.values.new_child(), self.root
        for ref, spec in arguments:
            builder.values[ref] = graph.add_argument(spec)
            builder.values[Ref(ref.node, CONTROL)] = None
        graph.outputs = builder.block(block)
        return graph

    def _cond(self, node: Cond) -> list[Tensor]:
        graphs = [self._inner(f"{node.name}_{i}", block) for i, block in enumerate(node.branches)]
        for graph, other in zip(graphs, graphs[::-1], strict=True):
            with graph.as_default():
                graph.outputs = [
                    graph.capture(filler(theirs.spec)) if own is None else own
                    for own, theirs in zip(graph.outputs, other.outputs, strict=True)
                ]
        predicate, captures = self.tensor(node.inputs[0]), share_captures(graphs)
        return call_if(predicate, graphs[1], graphs[0], captures, self._name(node.name))

    def _loop(self, node: Loop) -> list[Tensor]:
        def part(block: Block, role: str, specs: Iterable[Spec]) -> FuncGraph:
            return self._inner(
                f"{node.name}_{role}", block, zip(node.variables, specs, strict=True)
            )

        inputs = list(map(self.tensor, node.inputs[: len(node.variables)]))
        body = _settled([t.spec for t in inputs], lambda specs: part(node.body, "body", specs))
        cond = part(node.cond, "cond", [slot.spec for slot in body.arguments])
        captures = share_captures([body, cond])
        body.outputs += body.internal_captures
        return call_while(cond, body, inputs + captures, self._name(node.name))


def _set_recorded_shapes(node: Node, operation: Operation) -> None:
    if "_output_shapes" in node.attr:
        shapes = map(TensorShape, node.attr["_output_shapes"].list.shape)
        for tensor, shape in zip(operation.outputs, shapes, strict=False):
            if tensor.dtype is not dtypes.resource and tensor.shape.is_compatible_with(shape):
                tensor.set_shape(shape)


def _settled(specs: Sequence[Spec], build: Callable[[list[Spec]], FuncGraph]) -> FuncGraph:
    """A loop's body, built for ever looser inputs until they cover its results too."""
    slots = list(map(_open, specs))
    while True:
        body = build(slots)
        if [slot.dtype for slot in slots] != [result.dtype for result in body.outputs]:
            raise ValueError("its body does not return the dtypes that it takes.")
        looser = [common_spec(a, b.spec) for a, b in zip(slots, body.outputs, strict=True)]
        if list(map(_spec_key, looser)) == list(map(_spec_key, slots)):
            return body
        slots = looser


def _open(spec: Spec) -> Spec:
    return replace(spec, value=None)


def _spec_key(spec: Spec | None) -> Any:
    return spec and (type(spec), spec.dtype, spec.dims, _spec_key(spec.contents))


def _as_call(node: Node, function: Message) -> Node:
    """A node whose op is a function's name, as a call op."""
    signature = function.signature
    attr = {
        "f": AttrValue(func={"name": signature.name}),
        "Tin": AttrValue(list={"type": [arg.type for arg in signature.input_arg]}),
        "Tout": AttrValue(list={"type": [arg.type for arg in signature.output_arg]}),
    }
    return replace(node, op="StatefulPartitionedCall", attr=attr)
