"""tf.compat.v1.graph_util: changes to GraphDefs."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from headrace.api.top.graphs import import_graph_def
from headrace.graph.freezing import VARIABLE_OPS, freeze
from headrace.graph.graph_defs import extract_sub_graph

__all__ = ["convert_variables_to_constants", "extract_sub_graph", "import_graph_def"]


def convert_variables_to_constants(
    sess: Any,
    input_graph_def: Any,
    output_node_names: Sequence[str],
    variable_names_whitelist: Collection[str] | None = None,
    variable_names_blacklist: Collection[str] | None = None,
) -> Any:
    """The part of a GraphDef that the outputs need, with the session's values for its variables."""
    graph_def = extract_sub_graph(input_graph_def, output_node_names)
    fetches = {
        node.name: f"{node.name}:0"
        for node in graph_def.node
        if node.op in VARIABLE_OPS
        and (variable_names_whitelist is None or node.name in variable_names_whitelist)
        and node.name not in (variable_names_blacklist or ())
    }
    freeze(graph_def, {name: np.asarray(value) for name, value in sess.run(fetches).items()})
    return graph_def
