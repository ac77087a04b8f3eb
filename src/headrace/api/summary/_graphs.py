"""Summaries of graphs."""

from __future__ import annotations

import warnings
from typing import Any

from headrace.api.profiler import experimental as profiling
from headrace.api.summary._writers import recorded, summary_scope, write
from headrace.core import state
from headrace.core.op import Call, dispatch
from headrace.core.profiling import Profile
from headrace.core.tensor import Tensor, executing_eagerly
from headrace.formats.events import plugin_metadata
from headrace.formats.protos import message_class
from headrace.graph.func_graph import FuncGraph
from headrace.graph.graph import Graph
from headrace.ops import summaries


def graph(graph_data: Any) -> Tensor:
    """Writes a Graph or a GraphDef for the Graphs dashboard, and says whether it did."""
    if not executing_eagerly():
        raise ValueError("tf.summary.graph works only eagerly, outside tf.function.")
    if isinstance(graph_data, Graph):
        graph_data = graph_data.as_graph_def(add_shapes=True)
    if not isinstance(graph_data, message_class("graph", "GraphDef")):
        raise ValueError(f"A Graph or a GraphDef is needed, not {graph_data!r:.80}.")
    return recorded(
        0, lambda *at: summaries.write_graph_summary(*at, graph_data.SerializeToString())
    )


class _Trace(state.Interceptor):
    """Notes the graph of each function that is called."""

    def __init__(self, wants_graphs: bool, profiles: bool) -> None:
        self.wants_graphs, self.profiles = wants_graphs, profiles
        self.graphs: dict[FuncGraph, None] = {}

    def intercept(self, call: Call) -> tuple[Tensor, ...]:
        if isinstance(called := call.attrs.get("f"), FuncGraph):
            self.graphs[called] = None
        return dispatch(call)


def _current_trace() -> _Trace | None:
    return next((each for each in state.state.stack if isinstance(each, _Trace)), None)


def trace_on(graph: bool = True, profiler: bool = False, profiler_outdir: Any = None) -> None:
    """Starts to note which tf.functions this thread calls, for `trace_export`, and to profile."""
    if not executing_eagerly():
        warnings.warn("tf.summary.trace_on has no effect inside a graph.", stacklevel=2)
    elif _current_trace() is None:
        if profiler and profiler_outdir is None:
            warnings.warn("tf.summary.trace_on profiles only with a profiler_outdir.", stacklevel=2)
        elif profiler:
            profiling.start(profiler_outdir)
        trace = _Trace(graph, profiler and profiler_outdir is not None)
        state.state.stack = (trace, *state.state.stack)


def trace_off() -> None:
    """Ends the trace, and drops the graphs that it has noted. A profile is still written."""
    if (trace := _current_trace()) is not None:
        state.remove(trace)
        if trace.profiles and Profile.running:
            profiling.stop()


def trace_export(name: str, step: Any = None, profiler_outdir: Any = None) -> None:
    """Ends the trace, and writes the graphs of the functions that were called."""
    if not executing_eagerly():
        warnings.warn("tf.summary.trace_export has no effect inside a graph.", stacklevel=2)
        return
    if (trace := _current_trace()) is None:
        raise ValueError("There is no trace to export. Start one with tf.summary.trace_on.")
    if profiler_outdir is not None and not trace.profiles:
        warnings.warn("Nothing was profiled: give profiler_outdir to trace_on.", stacklevel=2)
    if trace.wants_graphs:
        graphs = [{"pre_optimization_graph": each.as_graph_def()} for each in trace.graphs]
        run = message_class("config", "RunMetadata")(function_graphs=graphs)
        metadata = plugin_metadata("graph_run_metadata_graph", content=b"1")
        with summary_scope(name, "graph_run_metadata_graph_summary") as (tag, _):
            write(tag, run.SerializeToString(), step, metadata)
    trace_off()
