"""TensorInfo messages, to and from a graph's tensors."""

from __future__ import annotations

from typing import Any

from headrace.core.tensor import Tensor, executing_eagerly
from headrace.formats.protos import Message
from headrace.graph.defaults import default_graph
from headrace.graph.graph import Graph
from headrace.saving.models import signatures

__all__ = ["build_tensor_info", "get_tensor_from_tensor_info"]


def build_tensor_info(tensor: Any) -> Message:
    """The name, dtype and shape of a graph's tensor or composite tensor."""
    if executing_eagerly():
        raise RuntimeError("build_tensor_info describes a graph's tensors, so it needs a tf.Graph.")
    return signatures.tensor_info(tensor)


def get_tensor_from_tensor_info(
    tensor_info: Message, graph: Graph | None = None, import_scope: str | None = None
) -> Any:
    """The tensor or composite tensor that a TensorInfo names."""
    if tensor_info.WhichOneof("encoding") is None:
        raise ValueError("The TensorInfo names no tensor.")
    home, prefix = graph or default_graph(), f"{import_scope.rstrip('/')}/" if import_scope else ""

    def find(name: str) -> Tensor:
        return home.get_tensor_by_name(prefix + name)

    with home.as_default():
        return signatures.value_of(tensor_info, find)
