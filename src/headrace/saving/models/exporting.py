"""tf.saved_model.save."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from headrace.core.state import EXPORTING, standing, using_stack
from headrace.core.tensor import EagerTensor, Tensor
from headrace.core.trackable import DictWrapper, ListWrapper, Trackable, TupleNode
from headrace.core.variable import Variable
from headrace.formats import bundle, commits, filesystem
from headrace.formats.checkpoints import Item
from headrace.formats.filesystem import join
from headrace.formats.protos import Message, message_class
from headrace.formats.tensors import encode_shape
from headrace.formats.versions import TENSORFLOW_VERSION
from headrace.graph import exporting
from headrace.graph.func_graph import FuncGraph
from headrace.graph.graph import outermost_graph
from headrace.graph.scopes import inside_function
from headrace.saving.models import fingerprints, layout, loops, names, structures
from headrace.saving.models.objects import GRADIENT_ATTR
from headrace.saving.models.options import SaveOptions, VariablePolicy
from headrace.saving.models.session_graph import SessionGraph
from headrace.saving.models.signatures import SignatureMap
from headrace.saving.models.view import Inner, View, has_distributed_variables, parameters_of
from headrace.saving.resources import Asset, TrackableResource
from headrace.tracing.concrete import ConcreteFunction
from headrace.tracing.function import Function

_IDENTIFIERS = {
    DictWrapper: names.DICT_OBJECT,
    ListWrapper: names.LIST_OBJECT,
    TupleNode: names.TUPLE_OBJECT,
    SignatureMap: names.SIGNATURE_MAP_OBJECT,
}


def save(obj: Any, export_dir: Any, signatures: Any, options: SaveOptions) -> None:
    if inside_function():
        raise AssertionError("tf.saved_model.save cannot be called inside a tf.function.")
    if outermost_graph() is not None:
        raise NotImplementedError(
            "tf.saved_model.save under a tf.Graph is not implemented. Call it eagerly, or use "
            "tf.compat.v1.saved_model.Builder."
        )
    if not isinstance(obj, Trackable):
        raise ValueError(
            f"Only a trackable object, such as a tf.Module, can be saved: {obj!r:.80}."
        )
    folder = filesystem.as_path(export_dir)
    with using_stack(), standing(EXPORTING if has_distributed_variables(obj) else None):
        view = View(obj, signatures, options)
        with standing(None):
            checkpoint = view.objects.serialize()
        model = layout.SavedModel(saved_model_schema_version=names.SAVED_MODEL_SCHEMA_VERSION)
        writer = _Writer(view, model.meta_graphs.add(), options)
        writer.describe(checkpoint)
    data = model.SerializeToString(deterministic=True)
    items = [Item(key, value._array, value.dtype, None) for key, value in checkpoint.items()]
    with commits.replacing(layout.anchor(folder)) as staging:
        bundle.write(prefix := layout.variables_prefix(staging), items)
        layout.copy_assets(writer.assets, staging)
        index = filesystem.read_bytes(bundle.index_path(prefix))
        files = {
            names.SAVED_MODEL_FILENAME_PB: data,
            names.FINGERPRINT_FILENAME: fingerprints.of(data, writer.meta, index),
        }
        if options.save_debug_info:
            filesystem.make_directory(join(staging, names.DEBUG_DIRECTORY))
            files[join(names.DEBUG_DIRECTORY, names.DEBUG_INFO_FILENAME_PB)] = _debug_info(view)
        for name, contents in files.items():
            filesystem.write_bytes(join(staging, name), contents, durable=False)


class _Writer:
    """Fills a MetaGraphDef."""

    def __init__(self, view: View, meta: Message, options: SaveOptions) -> None:
        self._view, self.meta, self._options = view, meta, options
        # The path of each file to copy, by its name among the assets.
        self.assets: dict[str, str] = {}
        self._session = SessionGraph(view, meta)
        self._definitions: dict[FuncGraph, Message] = {}

    def describe(self, checkpoint: dict[str, Tensor]) -> None:
        view, meta, info = self._view, self.meta, self.meta.meta_info_def
        if not self._options.experimental_skip_saver:
            self._session.add_saver(checkpoint)
        meta.graph_def.CopyFrom(exporting.graph_def(self._session.graph, functions=view.functions))
        by_name = {f.signature.name: f for f in meta.graph_def.library.function}
        self._definitions = {graph: by_name[graph.function_name] for graph in view.functions}
        self._register_gradients()
        if self._options.experimental_debug_stripper:
            _strip_checks(meta.graph_def)
        info.tags.extend([names.SERVING, *(self._options.extra_tags or ())])
        info.tensorflow_version, info.tensorflow_git_version = TENSORFLOW_VERSION, names.WRITER
        for alias, functions in (self._options.function_aliases or {}).items():
            info.function_aliases.update(dict.fromkeys(self._names_of(functions), alias))
        for number, node in enumerate(view.nodes):
            self._describe_node(number, node, meta.object_graph_def.nodes.add())
        for key, saved in view.traces.items():
            proto = meta.object_graph_def.concrete_functions[saved.graph.function_name]
            proto.bound_inputs[:] = view.bound[key]
            proto.canonicalized_input_signature.CopyFrom(structures.encode(saved.inputs))
            proto.output_signature.CopyFrom(structures.encode(saved.outputs))
        loops.add_counters(meta.graph_def.library)

    def _names_of(self, functions: Any) -> Iterator[str]:
        """The names of the FunctionDefs of a function, or of a list of concrete functions."""
        if isinstance(functions, Function):
            functions = functions._list_all_concrete_functions()
        for concrete in functions if isinstance(functions, list) else [functions]:
            if not isinstance(concrete, ConcreteFunction):
                raise TypeError(f"An alias must be of a traced function, not of {concrete!r:.80}.")
            if concrete in self._view.traces:
                yield self._view.traces[concrete].graph.function_name

    def _register_gradients(self) -> None:
        for operation, gradient in self._view.gradients.items():
            label = f"CustomGradient-{gradient.function_name.rpartition('_')[2]}"
            self.meta.graph_def.library.registered_gradients.add(
                gradient_func=gradient.function_name, registered_op_type=label
            )
            assert isinstance(operation.graph, FuncGraph)
            for node in self._definitions[operation.graph].node_def:
                if node.name == operation.name:
                    node.attr[GRADIENT_ATTR].s = label.encode()

    def _describe_node(self, number: int, node: Any, proto: Message) -> None:
        view = self._view
        if number < len(view.objects.nodes):
            view.objects.add_edges(number, proto)
        if number in view.saveables:
            name, *functions = view.saveables[number]
            saveable = proto.saveable_objects[name]
            saveable.save_function, saveable.restore_function = functions
        match node:
            case Variable():
                self._describe_variable(node, proto.variable)
            case Asset():
                proto.asset.asset_file_def_index = len(self.meta.asset_file_def)
                name = layout.asset_name(
                    filesystem.as_path(node.asset_path._array.item()), self.assets
                )
                fed = self._session.sources[number].outputs[0].name
                self.meta.asset_file_def.add(filename=name, tensor_info={"name": fed})
            case TrackableResource():
                proto.resource.SetInParent()
                creator = view.objects.children[number]["_create_resource"]
                proto.dependencies.add(node_id=creator, local_name="_create_resource")
            case Function():
                proto.function.concrete_functions[:] = self._names_of(node)
                spec = structures.encode_parameters(node.__signature__, node.input_signature)
                proto.function.function_spec.CopyFrom(spec)
            case ConcreteFunction():
                self._describe_concrete(node, proto.bare_concrete_function)
            case EagerTensor():
                proto.constant.operation = self._session.sources[number].name
            case Inner(tensor):
                graph = tensor.graph
                assert isinstance(graph, FuncGraph)
                arguments = zip(
                    graph.inputs, self._definitions[graph].signature.input_arg, strict=True
                )
                index = tensor.value_index + loops.ADDED * (tensor.op.type in loops.WHILE_OPS)
                renamed = (f"{arg.name}:0" for slot, arg in arguments if slot is tensor)
                proto.captured_tensor.name = next(renamed, f"{tensor.op.name}:{index}")
                proto.captured_tensor.concrete_function = graph.function_name
            case _:
                proto.user_object.identifier = _IDENTIFIERS.get(type(node), names.GENERIC_OBJECT)
                proto.user_object.version.producer = proto.user_object.version.min_consumer = 1

    def _describe_variable(self, variable: Variable, proto: Message) -> None:
        proto.name, proto.dtype = variable._shared_name, variable.dtype.as_datatype_enum
        proto.shape.CopyFrom(encode_shape(variable.shape))
        proto.trainable = bool(variable.trainable)
        proto.synchronization = variable.synchronization.value
        proto.aggregation = variable.aggregation.value
        if self._options.experimental_variable_policy is VariablePolicy.SAVE_VARIABLE_DEVICES:
            proto.device = variable.device

    def _describe_concrete(self, concrete: ConcreteFunction, proto: Message) -> None:
        saved = self._view.traces[concrete]
        proto.concrete_function_name = saved.graph.function_name
        proto.argument_keywords[:] = saved.keywords
        # The inputs of a signature have no order, so only a sole one may be passed by position.
        is_signature = any(concrete is other for other in self._view.signatures.values())
        count = len(saved.keywords)
        proto.allowed_positional_arguments = count if count == 1 or not is_signature else 0
        if (parameters := parameters_of(concrete)) is not None:
            proto.function_spec.CopyFrom(structures.encode_parameters(parameters))


def _strip_checks(graph_def: Message) -> None:
    for nodes in graph_def.node, *(function.node_def for function in graph_def.library.function):
        for node in nodes:
            if node.op == "Assert":
                node.op, node.input[:] = "NoOp", [text for text in node.input if text[0] == "^"]
                node.attr.clear()
            elif node.op == "CheckNumerics":
                node.op = "Identity"
                del node.attr["message"]


def _debug_info(view: View) -> bytes:
    info = message_class("graph", "GraphDebugInfo")()
    files: dict[str, int] = {}
    for graph in view.functions:
        for operation in graph.own_operations():
            if (place := operation.place) is not None:
                info.traces[f"{operation.name}@{graph.function_name}"].file_line_cols.add(
                    file_index=files.setdefault(place.filename, len(files)),
                    line=place.line,
                    func=place.function,
                )
    info.files.extend(files)
    return info.SerializeToString(deterministic=True)
