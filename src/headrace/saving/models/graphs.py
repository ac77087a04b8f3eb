"""Loads a model that is one TensorFlow 1 graph, importing only the parts that are used."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from headrace.core import dtypes, nest
from headrace.core.conversion import convert
from headrace.core.registry import OPS
from headrace.core.shapes import TensorShape
from headrace.core.spec import Spec
from headrace.core.tensor import Tensor
from headrace.core.trackable import AutoTrackable, Trackable
from headrace.core.type_spec import TensorSpec
from headrace.core.variable import Variable
from headrace.formats.protos import Message, message_class
from headrace.graph.dataflow import Block, structured
from headrace.graph.func_graph import FuncGraph
from headrace.graph.graph import Graph, GraphKeys
from headrace.graph.importing import Builder
from headrace.graph.interpreter import replay
from headrace.graph.nodes import CONTROL, Ref, check_inputs, in_order, parse_ref, read_nodes
from headrace.graph.pruning import Pruner
from headrace.saving.models import layout, signatures
from headrace.saving.models.functions import LoadedTrace
from headrace.saving.models.library import ModelLibrary
from headrace.saving.models.options import LoadOptions
from headrace.saving.models.sandbox import Sandbox
from headrace.saving.resources import Asset, TrackableResource
from headrace.tracing.wrapping import WrappedFunction

VariableDef = message_class("meta_graph", "VariableDef")
_SPARSE_PARTS = ("indices", "values", "dense_shape")


class Cutter(ModelLibrary):
    """Makes functions of parts of the graph, which share its variables and tables."""

    def __init__(self, path: str, meta: Message, sandbox: Sandbox) -> None:
        super().__init__(path, meta, sandbox)
        self.handles: dict[tuple[str, str], Tensor] = {}
        self.variables: list[Variable] = []
        with self.importing():
            self.nodes = read_nodes(meta.graph_def)
            check_inputs(self.nodes)
            self.assets = {n: Asset(path) for n, path in self.asset_files()}

    def imported(self, names: Sequence[str] | None) -> Builder:
        """A new graph of these nodes or tensors, and all that they depend on."""
        builder = Builder(Graph(), self, self.nodes)
        refs = list(map(parse_ref, names or ()))
        roots = None if names is None else [ref.node for ref in refs]
        builder.block(Block(structured(in_order(self.nodes, roots), refs), []))
        return builder

    def tensors(self, builder: Builder, names: Sequence[str]) -> list[Any]:
        return builder.block(Block([], list(map(parse_ref, names))))

    def cut(
        self,
        function: FuncGraph,
        feeds: Mapping[str, Tensor],
        fetches: Sequence[str],
        targets: Sequence[str] = (),
    ) -> list[Tensor]:
        """Adds to a function what the fetches and targets need, and gives the fetches."""
        builder = self.imported([*fetches, *targets])
        given = {**{name: asset.asset_path for name, asset in self.assets.items()}, **feeds}
        given = {name: value for name, value in given.items() if parse_ref(name) in builder.values}
        fed = zip(self.tensors(builder, list(given)), given.values(), strict=True)
        operations = [builder.values[Ref(parse_ref(name).node, CONTROL)] for name in targets]
        pruner, wanted = Pruner(builder.graph, self.handles), self.tensors(builder, fetches)
        results = pruner.copy_into(function, [], wanted, operations, fed)
        captured = set(map(id, function.external_captures))
        for variable in self.variables:
            if id(variable.handle) in captured:
                function.variable_used(variable)
        return results

    def run_once(self, targets: Sequence[str], feeds: Mapping[str, Tensor]) -> None:
        """Runs ops, or adds them to the function being traced. Nothing would repay compiling."""
        with self.importing(), FuncGraph("initializer").as_default() as function:
            self.cut(function, feeds, [], targets)
        replay(function, function.external_captures)

    def collect_variables(self) -> None:
        """Makes a Variable of each that the graph lists and that has been given a value."""
        by_name = {name: handle for (_, name), handle in self.handles.items()}
        trainable = set(self._listed(GraphKeys.TRAINABLE_VARIABLES))
        listed = self._listed(GraphKeys.GLOBAL_VARIABLES) + self._listed(GraphKeys.LOCAL_VARIABLES)
        for name in dict.fromkeys([*listed, *by_name]):
            if name in by_name and by_name[name].spec.contents is not None:
                self.variables.append(Variable.from_handle(by_name[name], name in trainable, name))

    def _listed(self, key: str) -> list[str]:
        if key not in self.meta.collection_def:
            return []
        listed = self.meta.collection_def[key]
        names = [VariableDef.FromString(data).variable_name for data in listed.bytes_list.value]
        return [parse_ref(name).node for name in (*names, *listed.node_list.value)]


class _Signature(LoadedTrace):
    _library: Cutter

    def __init__(self, cutter: Cutter, name: str, proto: Message) -> None:
        super().__init__(cutter, name)
        self._outputs = proto.outputs
        self._feeds: dict[str, str] = {}
        for key, info in proto.inputs.items():
            parts = signatures.component_names(info)
            match info.WhichOneof("encoding"):
                case "coo_sparse":
                    keys = [f"{key}_{part}" for part in _SPARSE_PARTS]
                case "composite_tensor":
                    keys = [f"{key}_component_{number}" for number in range(len(parts))]
                case _:
                    keys = [key]
            self._feeds |= zip(keys, parts, strict=True)
        self._feeds = dict(sorted(self._feeds.items()))

    def _input_specs(self) -> Any:
        # Old writers left the shapes out of signatures, so they are taken from the graph.
        cutter, names = self._library, list(self._feeds.values())
        tensors = zip(self._feeds, cutter.tensors(cutter.imported(names), names), strict=True)
        return (), {key: TensorSpec(tensor.shape, tensor.dtype, key) for key, tensor in tensors}

    def _fill(self, graph: FuncGraph, inputs: list[Tensor]) -> Any:
        feeds = dict(zip(self._feeds.values(), inputs, strict=True))
        names = signatures.tensor_names(self._outputs)
        fetches = [name for name in names if ":" in name]
        results = self._library.cut(graph, feeds, fetches, [n for n in names if ":" not in n])
        found: dict[str, Any] = dict(zip(fetches, results, strict=True))
        return {k: signatures.value_of(self._outputs[k], found.get) for k in sorted(self._outputs)}


class _Table(TrackableResource):
    """One of the graph's tables, as an object, so that the model can be saved again."""

    def __init__(self, cutter: Cutter, name: str, handle: Tensor) -> None:
        self._cutter, self._name, self._resource_handle = cutter, name, handle

    def _create_resource(self) -> Tensor:
        with self._cutter.importing():
            builder = self._cutter.imported([self._name])
            (handle,) = self._cutter.tensors(builder, [self._name])
        inputs = [tensor.spec.constant for tensor in handle.op.inputs]
        return handle.op.definition(*inputs, **handle.op.attrs)


class _Initializer(TrackableResource):
    """The graph's init op, as an object. Its handle means nothing."""

    def __init__(self, cutter: Cutter, targets: Sequence[str]) -> None:
        self._cutter, self._targets = cutter, targets

    def _create_resource(self) -> Tensor:
        return OPS["VarHandleOp"](dtype=dtypes.bool, shape=TensorShape([]))

    def _initialize(self) -> None:
        self._cutter.run_once(self._targets, {})

    __call__ = _initialize


class GraphModel(AutoTrackable):
    """A loaded TensorFlow 1 model, with its `signatures`, `variables` and `asset_paths`."""

    def __init__(self, cutter: Cutter, options: LoadOptions) -> None:
        self._self_cutter, meta, folder = cutter, cutter.meta, cutter.sandbox.folder
        with cutter.sandbox.loading():
            restores = layout.has_variables(folder, meta)
        if restores and not options.experimental_skip_checkpoint:
            self.restore(layout.variables_prefix(folder))
        targets = layout.init_ops(meta) or layout.listed_nodes(meta, GraphKeys.TABLE_INITIALIZERS)
        self.initializer = _Initializer(cutter, targets)
        self.initializer()
        with cutter.importing():
            cutter.collect_variables()
            defined = layout.signatures_of(meta).items()
            functions = {name: _Signature(cutter, name, proto) for name, proto in defined}
        self.signatures = signatures.SignatureMap(functions)
        self.variables, self.asset_paths = list(cutter.variables), list(cutter.assets.values())

    def restore(self, path: Any) -> None:
        """Gives the variables the values in a checkpoint, by the graph's own saver."""
        saver = self._self_cutter.meta.saver_def
        feeds = {saver.filename_tensor_name: convert(path, dtypes.string)}
        self._self_cutter.run_once([saver.restore_op_name], feeds)

    def _trackable_children(self, save_type: str = "checkpoint", **kwargs: Any) -> dict[str, Any]:
        cutter = self._self_cutter
        node_of = {
            node.attr["shared_name"].s.decode() or name: name
            for name, node in cutter.nodes.items()
            if "shared_name" in node.attr
        }
        tables = [
            _Table(cutter, node_of.get(name, name), handle)
            for (_, name), handle in cutter.handles.items()
            if handle.spec.contents is None
        ]
        return {**Trackable._trackable_children(self), "_tables": tables}

    @cached_property
    def graph(self) -> Graph:
        """The whole graph, in which to find the tensors to `prune` between."""
        with self._self_cutter.importing():
            return self._self_cutter.imported(None).graph

    def prune(self, feeds: Any, fetches: Any, name: str | None = None) -> WrappedFunction:
        """A function from some of the graph's tensors to others. A fetched operation gives None.

        Both are nests of tensors or their names.
        """
        cutter = self._self_cutter
        fed, leaves = (
            [getattr(leaf, "name", leaf) for leaf in nest.flatten(part, expand_composites=True)]
            for part in (feeds, fetches)
        )
        for leaf in (*fed, *leaves):
            if parse_ref(leaf).node not in cutter.nodes:
                raise KeyError(f"The graph has no operation named {parse_ref(leaf).node!r}.")
        tensors = [leaf for leaf in leaves if ":" in leaf]
        with cutter.importing(), FuncGraph(name or "pruned").as_default() as function:
            slots = cutter.tensors(cutter.imported(fed), fed)
            inputs = [function.add_argument(Spec.of(t.dtype, t.shape), t.op.name) for t in slots]
            given = dict(zip(fed, inputs, strict=True))
            results = cutter.cut(function, given, tensors, [n for n in leaves if ":" not in n])
            found = dict(zip(tensors, results, strict=True))
            function.set_outputs(nest.pack_sequence_as(fetches, list(map(found.get, leaves)), True))
        return WrappedFunction(function)
