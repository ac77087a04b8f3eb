"""Blocks that change where ops go, and what they are named."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce

from headrace.core.device_spec import merged_device
from headrace.core.registry import HOOKS
from headrace.core.state import state, using_stack
from headrace.graph.graph import Graph, current_graph, outermost_graph


def current_scope() -> str:
    """The prefix of new names: empty, or ending in "/"."""
    graph = current_graph()
    return state.name_scope if graph is None else graph.scope


@contextmanager
def name_scope(name: str | None) -> Iterator[str]:
    """Prefixes names, and gives the prefix. A name ending in "/" is used as it is; None resets.

    In a graph each entry makes a new scope, with a number appended if need be. Eagerly it does not.
    """
    if (graph := current_graph()) is not None:
        with graph.name_scope(name) as scope:
            yield scope
        return
    saved = state.name_scope
    state.name_scope = "" if not name else name if name.endswith("/") else f"{saved}{name}/"
    try:
        yield state.name_scope
    finally:
        state.name_scope = saved


def requested_device() -> str:
    """What all the tf.device scopes around this point ask for, inside and outside graphs."""
    names = (graph.current_device for graph in state.stack if isinstance(graph, Graph))
    return reduce(merged_device, names, state.device_name)


@contextmanager
def init_scope() -> Iterator[None]:
    """Leaves all functions being traced, pauses tapes and clears control dependencies.

    Ops in the block run eagerly or, under a tf.Graph, go into it. Names and devices are kept.
    """
    scope, graph = current_scope(), outermost_graph()
    if graph is None:
        device = HOOKS["device_scope"](requested_device())
        with using_stack(), name_scope(scope), device:
            yield
        return
    saved, graph.current_controls = graph.current_controls, ()
    try:
        with using_stack(graph), graph.name_scope(scope):
            yield
    finally:
        graph.current_controls = saved


def inside_function() -> bool:
    """Whether a tf.function is being traced."""
    graph = current_graph()
    return graph is not None and graph.building_function


HOOKS.update(init_scope=init_scope, name_scope=name_scope)
