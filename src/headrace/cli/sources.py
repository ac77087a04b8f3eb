"""What a path on the command line stands for."""

from __future__ import annotations

import os
from collections.abc import Sequence

from headrace.cli.commands import UsageError
from headrace.formats import filesystem
from headrace.formats.protos import Message, message_class
from headrace.graph.importing import LAST_WITHOUT_SCALAR_PLACEHOLDERS
from headrace.graph.nodes import parse_ref
from headrace.saving.models import coverage, layout, names

_GRAPH_SUFFIXES = (".pb", ".pbtxt")
_NO_RESULT = ("Assert", "Const", "NoOp", "Placeholder", "Save")


def model_folder(path: str) -> str | None:
    """The folder of the SavedModel, given it or its graph file; None for anything else."""
    if os.path.basename(path) in (names.SAVED_MODEL_FILENAME_PB, names.SAVED_MODEL_FILENAME_PBTXT):
        return filesystem.parent(path) or "."
    return path if layout.contains_saved_model(path) else None


def is_graph_def(path: str) -> bool:
    return path.endswith(_GRAPH_SUFFIXES) and not filesystem.is_directory(path)


def graph_as_model(path: str, fetches: Sequence[str] | None = None) -> Message:
    """A GraphDef as a meta graph, with a signature from placeholders to the fetches.

    Those are by default the nodes that nothing uses.
    """
    meta = message_class("meta_graph", "MetaGraphDef")()
    data, graph = filesystem.read_bytes(path), meta.graph_def
    with layout.blaming(path):
        graph.CopyFrom(layout.parse(type(graph), data, as_text=path.endswith(".pbtxt")))
        if not graph.node:
            raise ValueError("it has no nodes.")
    nodes = {node.name: node for node in graph.node}
    used = {parse_ref(name).node for node in graph.node for name in node.input}
    ends = [
        name for name, n in nodes.items() if name not in used and not n.op.startswith(_NO_RESULT)
    ]
    signature = meta.signature_def[names.DEFAULT_SERVING_SIGNATURE_DEF_KEY]
    for name in fetches or ends:
        if (ref := parse_ref(name)).node not in nodes:
            raise UsageError(f"{path} has no node {ref.node!r}.")
        signature.outputs[name].name = str(ref)
    old = graph.versions.producer <= LAST_WITHOUT_SCALAR_PLACEHOLDERS
    for node in coverage.reached(graph.node, fetches or ends):
        if node.op == "Placeholder":
            info = signature.inputs[node.name]
            info.name, info.dtype = f"{node.name}:0", node.attr["dtype"].type
            if "shape" in node.attr and (node.attr["shape"].shape.dim or not old):
                info.tensor_shape.CopyFrom(node.attr["shape"].shape)
    return meta
