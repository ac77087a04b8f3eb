"""tf.graph_util."""

from headrace.api.top.graphs import import_graph_def

__all__ = ["import_graph_def"]
