"""The graph that TensorFlow 1's functions use where no other has been entered."""

from __future__ import annotations

from headrace.core.state import State, state
from headrace.graph.graph import Graph, current_graph

_global_graph = Graph()


def default_graph() -> Graph:
    """The innermost graph that has been entered, or else the global one."""
    return current_graph() or _global_graph


def reset_default_graph() -> None:
    """Replaces the global graph with an empty one."""
    global _global_graph
    if current_graph() not in (None, _global_graph):
        raise AssertionError("The default graph cannot be reset inside another graph's block.")
    _global_graph = Graph()
    use_global_graph(bool(State.base))


def use_global_graph(enabled: bool) -> None:
    """Sets whether ops outside all graphs go into the global one, here and in new threads."""
    above = tuple(item for item in state.stack if item not in State.base)
    State.base = (_global_graph,) if enabled else ()
    state.stack = State.base + above
