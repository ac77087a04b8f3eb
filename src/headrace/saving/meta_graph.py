"""Meta graphs: a tf.Graph together with its collections and its Saver's names."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

from google.protobuf import text_format
from google.protobuf.message import DecodeError

from headrace.core.variable import Variable
from headrace.formats import filesystem
from headrace.formats.filesystem import PathLike
from headrace.formats.protos import Message, message_class
from headrace.formats.versions import TENSORFLOW_VERSION
from headrace.graph.defaults import default_graph
from headrace.graph.graph import Graph, GraphKeys
from headrace.graph.graph_defs import as_graph_def, import_graph
from headrace.graph.importing import Library
from headrace.graph.operation import Operation, SymbolicTensor

MetaGraphDef = message_class("meta_graph", "MetaGraphDef")
SaverDef = message_class("meta_graph", "SaverDef")
VariableDef = message_class("meta_graph", "VariableDef")

_VARIABLE_KEYS = {
    GraphKeys.GLOBAL_STEP,
    GraphKeys.GLOBAL_VARIABLES,
    GraphKeys.LOCAL_VARIABLES,
    GraphKeys.METRIC_VARIABLES,
    GraphKeys.MODEL_VARIABLES,
    GraphKeys.MOVING_AVERAGE_VARIABLES,
    GraphKeys.TRAINABLE_VARIABLES,
}
# These describe Python objects of TensorFlow's that a graph can run without.
_DROPPED_KEYS = {"cond_context", "queue_runners", GraphKeys.SAVERS, "while_context"}
_FIELDS: dict[Any, str] = {
    (str, bytes): "bytes_list",
    numbers.Integral: "int64_list",
    numbers.Real: "float_list",
}


def export_meta_graph(
    filename: PathLike | None = None,
    meta_info_def: Any = None,
    graph_def: Any = None,
    saver_def: Any = None,
    collection_list: Iterable[str] | None = None,
    as_text: bool = False,
    graph: Graph | None = None,
    export_scope: str | None = None,
    clear_devices: bool = False,
    clear_extraneous_savers: bool = False,
    strip_default_attrs: bool = False,
    save_debug_info: bool = False,
) -> Message:
    """A MetaGraphDef, by default of the default graph, which is also written to `filename`.

    Stripping default attributes and other Savers only makes a file smaller, and is not done.
    """
    if export_scope or save_debug_info:
        raise NotImplementedError("export_scope and save_debug_info are not implemented.")
    graph, meta = graph or default_graph(), MetaGraphDef()
    meta.meta_info_def.tensorflow_version = TENSORFLOW_VERSION
    for target, given in (meta.meta_info_def, meta_info_def), (meta.saver_def, saver_def):
        if given is not None:
            target.MergeFromString(given.SerializeToString())
    whole = graph.as_graph_def(add_shapes=True) if graph_def is None else as_graph_def(graph_def)
    meta.graph_def.CopyFrom(whole)
    if clear_devices:
        _clear_devices(meta.graph_def)
    names = {node.name for node in meta.graph_def.node}
    for key in graph.get_all_collection_keys() if collection_list is None else collection_list:
        for item in graph.get_collection(key):
            if key in _VARIABLE_KEYS and isinstance(item, Variable):
                described = _variable_def(item, meta.graph_def, names)
                meta.collection_def[key].bytes_list.value.append(described.SerializeToString())
            else:
                _add_item(meta, key, item)
    if filename is not None:
        data = text_format.MessageToString(meta).encode() if as_text else meta.SerializeToString()
        filesystem.make_directories(filesystem.parent(filename))
        filesystem.write_bytes(filename, data)
    return meta


def _clear_devices(graph_def: Message) -> None:
    for node in graph_def.node:
        node.ClearField("device")


def _variable_def(variable: Variable, graph_def: Message, names: set[str]) -> Message:
    """Also adds the node through which TensorFlow expects to read the variable."""
    handle = variable.op.name
    if (reader := f"{handle}/Read/ReadVariableOp") not in names:
        names.add(reader)
        node = graph_def.node.add(name=reader, op="ReadVariableOp", input=[handle])
        node.attr["dtype"].type = variable.dtype.as_datatype_enum
    return VariableDef(
        variable_name=f"{handle}:0",
        initializer_name=variable.initializer.name,
        initial_value_name=getattr(variable._initial_value, "name", ""),
        snapshot_name=f"{reader}:0",
        is_resource=True,
        trainable=variable.trainable,
    )


def _add_item(meta: Message, key: str, item: Any) -> None:
    """Adds an item to a collection, unless it is a Python object that has no stored form."""
    item = item.handle if isinstance(item, Variable) else item
    if isinstance(item, Operation | SymbolicTensor):
        meta.collection_def[key].node_list.value.append(item.name)
    elif field := next((name for kind, name in _FIELDS.items() if isinstance(item, kind)), None):
        value = item.encode() if isinstance(item, str) else item
        getattr(meta.collection_def[key], field).value.append(value)


def as_meta_graph(source: Any) -> Message:
    """A new MetaGraphDef from any library's message, or from a binary or text file."""
    if hasattr(source, "SerializeToString"):
        return MetaGraphDef.FromString(source.SerializeToString())
    if not filesystem.exists(path := filesystem.as_path(source)):
        raise OSError(f"There is no meta graph at {path}.")
    data = filesystem.read_bytes(path)
    with suppress(DecodeError):
        return MetaGraphDef.FromString(data)
    try:
        return text_format.Parse(data, MetaGraphDef(), allow_unknown_field=True)
    except (text_format.ParseError, UnicodeDecodeError):
        raise OSError(f"{path} is damaged, or is not a meta graph.") from None


def add_to_graph(
    meta: Message,
    clear_devices: bool,
    scope: str | None,
    input_map: Mapping[str, Any],
    library: Library | None = None,
) -> str:
    """Adds the operations and collections to the default graph. Returns the names' prefix."""
    graph = default_graph()
    if clear_devices:
        _clear_devices(meta.graph_def)
    with graph.name_scope(scope or graph.scope) as prefix:
        import_graph(meta.graph_def, input_map, None, prefix, library)

    def find(name: str) -> Any:
        return graph.as_graph_element(prefix + name)

    variables: dict[bytes, Variable] = {}
    for key in sorted(meta.collection_def.keys() - _DROPPED_KEYS):
        kind = meta.collection_def[key].WhichOneof("kind")
        for item in getattr(meta.collection_def[key], kind).value if kind else ():
            if kind == "bytes_list" and key in _VARIABLE_KEYS:
                if item not in variables:
                    variables[item] = _variable(VariableDef.FromString(item), find)
                graph.add_to_collection(key, variables[item])
            elif kind == "bytes_list" and prefix:
                # TensorFlow takes any string for a name.
                graph.add_to_collection(key, prefix + item.decode(errors="surrogateescape"))
            elif kind != "node_list":
                graph.add_to_collection(key, item)
            # Nodes inside old loops and branches have become parts of functions.
            elif graph.has_operation(prefix + item.partition(":")[0]):
                graph.add_to_collection(key, find(item))
    # Old VariableDefs do not say whether they are trainable.
    for variable in graph.get_collection(GraphKeys.TRAINABLE_VARIABLES):
        variable._trainable = True
    return prefix


def _variable(proto: Message, find: Callable[[str], Any]) -> Variable:
    handle = find(proto.variable_name)
    variable = Variable.from_handle(handle, proto.trainable, handle.op.name)
    variable.initializer = find(proto.initializer_name)
    if proto.initial_value_name:
        variable._initial_value = find(proto.initial_value_name)
    return variable
