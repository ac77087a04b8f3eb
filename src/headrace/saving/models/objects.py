"""Loads a model that `tf.saved_model.save` wrote, by rebuilding its graph of objects."""

from __future__ import annotations

import inspect
import re
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

from headrace.core import dtypes, nest
from headrace.core.cell import Cell
from headrace.core.conversion import convert
from headrace.core.errors import NotFoundError
from headrace.core.op import Call
from headrace.core.shapes import TensorShape
from headrace.core.spec import Spec
from headrace.core.tensor import EagerTensor, Tensor, boxed
from headrace.core.trackable import DictWrapper, ListWrapper, Trackable
from headrace.core.variable import Variable, VariableAggregation, VariableSynchronization
from headrace.formats import bundle
from headrace.formats.protos import Message
from headrace.formats.tensors import decode_dtype
from headrace.graph.calls import call_graph
from headrace.graph.func_graph import FuncGraph
from headrace.graph.importing import Builder
from headrace.graph.nodes import Node, parse_ref
from headrace.saving.models import layout, revived, structures
from headrace.saving.models.functions import LoadedFunction, LoadedTrace, packed, saved_places
from headrace.saving.models.library import ModelLibrary
from headrace.saving.models.options import LoadOptions
from headrace.saving.models.sandbox import Sandbox
from headrace.saving.models.signatures import SignatureMap
from headrace.saving.object_graph import has_values
from headrace.saving.resources import Asset, TrackableResource
from headrace.saving.restoration import Restoration

GRADIENT_ATTR = "_gradient_op_type"
_DECORATION = re.compile(r"^__inference_|_\d+$")
# A list's items that are not trackable are not saved, and leave gaps.
_LONGEST_LIST = 1 << 20


class Objects(ModelLibrary):
    """The objects of one model, by their numbers."""

    def __init__(self, path: str, meta: Message, sandbox: Sandbox) -> None:
        super().__init__(path, meta, sandbox)
        self.protos = meta.object_graph_def.nodes
        self.objects: list[Any] = []
        self._assets = self.asset_files()
        self._traces: dict[str, _Trace] = {}
        registered = meta.graph_def.library.registered_gradients
        self._gradients = {
            item.registered_op_type.encode(): item.gradient_func for item in registered
        }

    def load(self, options: LoadOptions) -> Any:
        with self.importing():
            labels = {edge.node_id: edge.local_name for p in self.protos for edge in p.children}
            self.objects += (self._made(p, labels.get(n, "")) for n, p in enumerate(self.protos))
            for made, proto in zip(self.objects, self.protos, strict=True):
                self._connect(made, proto)
            root = self.objects[0]
        resources = [made for made in self.objects if isinstance(made, TrackableResource)]
        if not options.experimental_skip_checkpoint:
            self._restore(root, options.allow_partial_checkpoint)
        for resource in resources:
            resource._initialize()
        if options.experimental_load_function_aliases:
            aliases = vars(root).setdefault("function_aliases", {})
            for name, alias in sorted(self.meta.meta_info_def.function_aliases.items()):
                aliases.setdefault(alias, []).append(self.trace(name))
            for function in (made for made in self.objects if isinstance(made, LoadedFunction)):
                own = {trace.graph for trace in function.concrete_functions}
                for alias, traces in aliases.items():
                    if isinstance(traces, list) and own == {trace.graph for trace in traces}:
                        aliases[alias] = function
        return root

    def _made(self, proto: Message, label: str) -> Any:
        match proto.WhichOneof("kind"):
            case "variable":
                return _variable(proto.variable)
            case "asset":
                return Asset(self._assets[proto.asset.asset_file_def_index][1])
            case "function":
                spec = proto.function.function_spec
                traces = [self.trace(name, spec) for name in proto.function.concrete_functions]
                declared = spec.input_signature
                specs = structures.decode(declared) if declared.WhichOneof("kind") else None
                return LoadedFunction(label, traces, structures.decode_parameters(spec), specs)
            case "bare_concrete_function":
                bare = proto.bare_concrete_function
                trace = self.trace(bare.concrete_function_name, bare.function_spec)
                trace.keywords = list(bare.argument_keywords)
                return trace
            case "constant" | "captured_tensor":
                return None
        return revived.user_object(proto)

    def trace(self, name: str, spec: Message | None = None) -> _Trace:
        if (
            name not in self.meta.object_graph_def.concrete_functions
            or name not in self.definitions
        ):
            raise ValueError(f"it refers to a function {name!r} that it lacks.")
        trace = self._traces.get(name) or self._traces.setdefault(name, _Trace(self, name))
        if spec is not None and spec.HasField("fullargspec"):
            trace.spec = trace.spec or spec
        return trace

    def _connect(self, parent: Any, proto: Message) -> None:
        for edge in proto.children:
            name, child = edge.local_name, self.objects[edge.node_id]
            if isinstance(parent, ListWrapper):
                # A named tuple's items are children under their names as well.
                if name.isdecimal():
                    if int(name) >= _LONGEST_LIST:
                        raise ValueError(f"a list has an item at the index {name}.")
                    parent.extend([None] * (int(name) + 1 - len(parent)))
                    parent[int(name)] = child
            elif type(parent) is DictWrapper:
                parent[name] = child
            elif isinstance(parent, revived.UserObject | SignatureMap):
                if isinstance(child, Trackable):
                    Trackable._track_trackable(parent, child, name, overwrite=True)
                if isinstance(parent, revived.UserObject) and not name.startswith("_self_"):
                    vars(parent)[name] = child
        if isinstance(parent, revived.UserObject):
            revived.equip(parent, proto, self.objects)

    def _restore(self, root: Any, partial: bool) -> None:
        stateful = [
            made for made in self.objects if isinstance(made, Trackable) and has_values(made)
        ]
        if not stateful:
            return
        prefix = layout.variables_prefix(self.sandbox.folder)
        with self.sandbox.loading(), bundle.BundleReader(prefix) as reader:
            restoration = Restoration(reader)
            with layout.blaming(self.path):
                restoration.bind(0, root)
        empty = [v.name for v in stateful if isinstance(v, Variable) and not v.is_initialized()]
        if empty and not partial:
            raise AssertionError(
                f"{prefix}.index has no values for the variables {empty} of {self.path}. To load "
                "the rest, pass options=tf.saved_model.LoadOptions(allow_partial_checkpoint=True)."
            )

    def captured(self, number: int, graph: Any = None) -> Tensor:
        """The tensor that functions capture for an object."""
        made, proto = self.objects[number], self.protos[number]
        if isinstance(made, Variable):
            if graph is not None:
                graph.variable_used(made)
            return made.handle
        if isinstance(made, TrackableResource):
            return made.resource_handle
        if made is None:
            tensor = self._constants[proto.constant.operation].attr["value"].tensor
            made = self.objects[number] = structures.constant(tensor)
        return convert(made)

    @cached_property
    def _constants(self) -> dict[str, Message]:
        return {node.name: node for node in self.meta.graph_def.node if node.op == "Const"}

    def own_gradient(self, node: Node, builder: Builder) -> Any:
        if GRADIENT_ATTR in node.attr and (name := self._gradients.get(node.attr[GRADIENT_ATTR].s)):
            return partial(self._custom_gradient, name, builder)
        return None

    def _custom_gradient(
        self,
        name: str,
        forward: Builder,
        call: Call,
        outputs: Sequence[Tensor],
        grads: Sequence[Any],
        wanted: Sequence[bool],
    ) -> list[Any]:
        """Calls the saved gradient function, which may use the tensors of the forward function."""
        from headrace.derivatives import sums

        saved = self.meta.object_graph_def.concrete_functions[name]
        inputs = [sums.or_zeros(grad, y) for grad, y in zip(grads, outputs, strict=True)]
        for number in saved.bound_inputs:
            if not (inner := self.protos[number].captured_tensor).name:
                inputs.append(self.captured(number))
            elif inner.concrete_function == forward.function:
                inputs.append(forward.tensor(parse_ref(inner.name)))
            else:
                raise NotFoundError(
                    f"The saved gradient {name} needs {inner.name} of an enclosing function, "
                    "which is not implemented."
                )
        with self.importing():
            graph = self.graph(name, [tensor.spec for tensor in inputs])
            specs = structures.decode(saved.output_signature)
        return nest.flatten(packed(specs, call_graph(graph, inputs)))


class _Trace(LoadedTrace):
    _library: Objects

    def __init__(self, objects: Objects, name: str) -> None:
        super().__init__(objects, _DECORATION.sub("", name))
        self._saved_name = name
        self._saved = objects.meta.object_graph_def.concrete_functions[name]
        self.spec: Message | None = None
        self.keywords: list[str] = []

    def _input_specs(self) -> Any:
        args, kwargs = structures.decode(self._saved.canonicalized_input_signature)
        return tuple(args), kwargs

    def _declared_parameters(self) -> inspect.Signature | None:
        return None if self.spec is None else structures.decode_parameters(self.spec)

    @cached_property
    def structured_outputs(self) -> Any:
        with self._library.importing():
            return structures.decode(self._saved.output_signature)

    @cached_property
    def flat_names(self) -> list[str]:
        places = saved_places(self._arguments)
        if len(self.keywords) != len(places) or len(set(places)) != len(places):
            return super().flat_names
        return [self.keywords[place] for place in places]

    def _fill(self, graph: FuncGraph, inputs: list[Any]) -> Any:
        objects = self._library
        inputs += [graph.capture(objects.captured(n, graph)) for n in self._saved.bound_inputs]
        return packed(self.structured_outputs, objects.inline(self._saved_name, graph, inputs))


def _variable(proto: Message) -> Variable:
    name = proto.name or "Variable"
    cell = Cell(Spec.of(decode_dtype(proto.dtype), TensorShape(proto.shape)), name)
    variable = Variable.from_handle(
        EagerTensor(boxed(cell), dtypes.resource), proto.trainable, name
    )
    variable._synchronization = VariableSynchronization(proto.synchronization)
    variable._aggregation = VariableAggregation(proto.aggregation)
    return variable
