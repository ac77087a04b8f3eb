"""The part of a SavedModel that a session runs: TensorFlow Serving and the C API use only this."""

from __future__ import annotations

import re
from typing import Any

from headrace.core import dtypes
from headrace.core.conversion import convert
from headrace.core.registry import OPS
from headrace.core.shapes import TensorShape
from headrace.core.tensor import EagerTensor, Tensor
from headrace.core.variable import Variable
from headrace.formats.protos import Message
from headrace.graph.calls import call_graph
from headrace.graph.graph import Graph
from headrace.graph.interpreter import replay
from headrace.graph.operation import Operation
from headrace.saving.models import names, signatures
from headrace.saving.models.view import View
from headrace.saving.object_graph import GRAPH_KEY
from headrace.saving.resources import Asset, TrackableResource
from headrace.tracing.concrete import ConcreteFunction


class SessionGraph:
    """Makes a tensor for each object that can be captured, and calls functions on those."""

    def __init__(self, view: View, meta: Message) -> None:
        self.graph, self._view, self._meta = Graph(), view, meta
        self._tensors: dict[int, Any] = {}
        self._asset_setters: list[Operation] = []
        # By a node's number, the operation that is a constant, or that an asset's path is fed to.
        self.sources: dict[int, Operation] = {}
        with self.graph.as_default():
            for number, node in enumerate(view.nodes):
                if isinstance(node, Variable | Asset | TrackableResource | EagerTensor):
                    self._tensor(number)
            for key, function in view.signatures.items():
                self._add_signature(key, function)
            self._add_init_op()

    def _tensor(self, number: int) -> Tensor:
        if number not in self._tensors:
            self._tensors[number] = self._made(number, self._view.nodes[number])
        tensor = self._tensors[number]
        if isinstance(self._view.nodes[number], Asset):
            return OPS["ReadVariableOp"](tensor, dtype=dtypes.string)
        return tensor

    def _made(self, number: int, node: Any) -> Tensor:
        if isinstance(node, Variable):
            return self._handle(node._shared_name, node.dtype, node.shape)
        if isinstance(node, TrackableResource):
            # Inlined, because a session keeps only the resources that its own graph makes.
            creator = self._method(number, "_create_resource")
            return replay(self._view.traces[creator].graph, self._captures(creator))[0]
        if isinstance(node, Asset):
            # A loader feeds the paths only to the init op, so a variable keeps them for later.
            path = self._placeholder("asset_path", dtypes.string, TensorShape([]))
            handle = self._handle("asset", dtypes.string, path.shape)
            OPS["AssignVariableOp"](handle, path)
            self._asset_setters.append(self.graph.operations[-1])
            self.sources[number] = path.op
            return handle
        constant = self.graph.capture(node)
        self.sources[number] = constant.op
        return constant

    def _scope(self, name: str) -> str:
        return self.graph.unique_name(valid_name(name)) + "/"

    def _handle(self, name: str, dtype: dtypes.DType, shape: TensorShape) -> Tensor:
        scope = self._scope(name)
        return OPS["VarHandleOp"](dtype=dtype, shape=shape, shared_name=scope[:-1], name=scope)

    def _placeholder(self, name: str, dtype: dtypes.DType, shape: TensorShape) -> Any:
        return OPS["Placeholder"](dtype=dtype, shape=shape, name=self._scope(name))

    def _method(self, number: int, name: str) -> ConcreteFunction:
        objects = self._view.objects
        return objects.nodes[objects.children[number][name]]._list_all_concrete_functions()[0]

    def _captures(self, function: ConcreteFunction) -> list[Tensor]:
        return list(map(self._tensor, self._view.bound[function]))

    def _call(self, function: ConcreteFunction, inputs: list[Tensor]) -> Any:
        graph = self._view.traces[function].graph
        return function.graph.pack_outputs(call_graph(graph, inputs + self._captures(function)))

    def _after(self, operations: list[Operation], name: str) -> Operation:
        with self.graph.control_dependencies(operations):
            OPS["NoOp"](name=name)
        return self.graph.operations[-1]

    def _add_signature(self, key: str, function: ConcreteFunction) -> None:
        specs = function.structured_input_signature[1]
        inputs = {n: self._placeholder(f"{key}_{n}", s.dtype, s.shape) for n, s in specs.items()}
        signature = self._meta.signature_def[key]
        signature.method_name = names.PREDICT_METHOD_NAME
        outputs = self._call(function, [inputs[name] for name in sorted(inputs)])
        for infos, values in (signature.inputs, inputs), (signature.outputs, outputs):
            for name, value in values.items():
                infos[name].CopyFrom(signatures.tensor_info(value))

    def _add_init_op(self) -> None:
        steps = list(self._asset_setters)
        for number, node in enumerate(self._view.nodes):
            if isinstance(node, TrackableResource):
                with self.graph.control_dependencies(steps[-1:] + self._asset_setters):
                    steps.append(self._call(self._method(number, "_initialize"), []).op)
        init, key = self._after(steps, "init"), names.INIT_OP_SIGNATURE_KEY
        self._meta.collection_def[names.MAIN_OP_KEY].node_list.value.append(init.name)
        info = self._meta.signature_def[key].outputs[key]
        info.name, info.tensor_shape.unknown_rank = init.name, True

    def add_saver(self, checkpoint: dict[str, Tensor]) -> None:
        """Adds the ops that write and read a checkpoint that has these tensors."""
        owned = list(map(self._own_keys, range(len(self._view.objects.nodes))))
        with self.graph.as_default():
            prefix = self._placeholder("saver_filename", dtypes.string, TensorShape([]))
            values: dict[str, Tensor] = {GRAPH_KEY: checkpoint[GRAPH_KEY]}
            keys = [key for key in checkpoint if key != GRAPH_KEY]
            restored, steps = {}, []
            if keys:
                types = tuple(checkpoint[key].dtype for key in keys)
                tensors = OPS["RestoreV2"](prefix, keys, [""] * len(keys), dtypes=types)
                restored = dict(zip(keys, tensors, strict=True))
            for number, own in enumerate(owned):
                if own:
                    values |= zip(own, self._read(number), strict=True)
                    self._write(number, [restored[key] for key in own])
                    steps.append(self.graph.operations[-1])
            restore = self._after(steps, "restore_all")
            OPS["SaveV2"](prefix, list(values), [""] * len(values), list(values.values()))
            with self.graph.control_dependencies(self.graph.operations[-1:]):
                saved = OPS["Identity"](prefix, name="saved")
        saver = self._meta.saver_def
        saver.filename_tensor_name, saver.save_tensor_name = prefix.name, saved.name
        saver.restore_op_name, saver.version = restore.name, saver.V2

    def _own_keys(self, number: int) -> list[str]:
        """A node's checkpoint keys, in the order in which its functions deal with the values."""
        objects = self._view.objects
        own = list(objects.nodes[number]._serialize_to_tensors())
        if len(own) > 1 and isinstance(node := self._view.nodes[number], Variable):
            raise ValueError(
                f"{node.name} has a value on each component of a parallel device, which a "
                "SavedModel cannot hold. Restore a checkpoint of it outside the device first."
            )
        stem = self._view.saveables.get(number, ("",))[0]
        return [objects.key(number, name) for name in (own if stem else sorted(own))]

    def _read(self, number: int) -> list[Tensor]:
        if isinstance(node := self._view.nodes[number], Variable):
            return [OPS["ReadVariableOp"](self._tensor(number), dtype=node.dtype)]
        stem, save, _ = self._view.saveables[number]
        values = self._call(self._view.nodes[save], [convert("")] if stem else [])
        return [item["tensor"] for item in values] if stem else [values[k] for k in sorted(values)]

    def _write(self, number: int, values: list[Tensor]) -> None:
        if isinstance(self._view.nodes[number], Variable):
            OPS["AssignVariableOp"](self._tensor(number), *values)
        else:
            self._call(self._view.nodes[self._view.saveables[number][2]], values)


def valid_name(name: str) -> str:
    """The name with only such characters as a node's name may have."""
    return re.sub(r"[^\w./-]|^[^A-Za-z0-9.]|/$", ".", name, flags=re.ASCII) or "unnamed"
