"""What is done with whole GraphDefs: importing them, and cutting them down."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from headrace.core.conversion import convert
from headrace.formats.protos import Message
from headrace.formats.versions import GRAPH_DEF_VERSION
from headrace.graph.dataflow import Block, structured
from headrace.graph.defaults import default_graph
from headrace.graph.exporting import GraphDef
from headrace.graph.importing import Builder, Library, MalformedGraphError
from headrace.graph.nodes import CONTROL, Ref, check_inputs, in_order, parse_ref, read_nodes
from headrace.graph.operation import Operation


def as_graph_def(graph_def: Any) -> Message:
    """Accepts any library's class for the message."""
    if type(graph_def).__name__ != "GraphDef":
        raise TypeError(f"A GraphDef is needed, not {graph_def!r:.80}.")
    if isinstance(graph_def, GraphDef):
        return graph_def
    return GraphDef.FromString(graph_def.SerializeToString())


def check_version(graph_def: Message) -> None:
    if (needed := graph_def.versions.min_consumer) > GRAPH_DEF_VERSION:
        raise ValueError(
            f"The GraphDef needs a reader of version {needed}; this is {GRAPH_DEF_VERSION}."
        )


def import_graph(
    graph_def: Any,
    input_map: Mapping[str, Any],
    return_elements: Iterable[str] | None,
    scope: str,
    library: Library | None = None,
) -> list[Any] | None:
    graph_def, graph = as_graph_def(graph_def), default_graph()
    if not isinstance(input_map, Mapping) or not all(isinstance(key, str) for key in input_map):
        raise TypeError(f"input_map must map names to tensors, but is {input_map!r:.80}.")
    wanted = list(return_elements or ())
    if isinstance(return_elements, str) or not all(isinstance(name, str) for name in wanted):
        raise TypeError(f"return_elements must be a list of names, not {return_elements!r:.80}.")
    check_version(graph_def)
    nodes = read_nodes(graph_def)
    check_inputs(nodes)
    for name in (*input_map, *wanted):
        if parse_ref(name).node not in nodes:
            raise ValueError(f"{name!r} is asked for, but the GraphDef has no such node.")
    builder = Builder(graph, library or Library(graph_def), nodes)
    with graph.as_default(), graph.name_scope(scope or graph.scope) as builder.prefix:
        mapped = _apply_input_map(builder, input_map)
        try:
            named = map(parse_ref, (*input_map, *wanted))
            builder.block(Block(structured(in_order(nodes), named), []))
        except RecursionError:
            raise MalformedGraphError(
                "The GraphDef's functions or branches nest too deeply."
            ) from None
        for original in mapped:
            if original not in builder.values:
                raise ValueError(f"input_map names '{original}', but there is no such output.")
        elements = [_element(builder, name, mapped) for name in wanted]
    return None if return_elements is None else elements


def _apply_input_map(builder: Builder, input_map: Mapping[str, Any]) -> dict[Ref, Ref]:
    """Points the consumers of each mapped tensor at a new name, which it returns."""
    mapped = {}
    for name, value in input_map.items():
        original = parse_ref(name)
        ref = mapped[original] = Ref(f"{original.node}(mapped)", original.port)
        if ref.port == CONTROL:
            builder.values[ref] = value if isinstance(value, Operation) else value.op
        else:
            builder.values[ref] = convert(value)
    for node in builder.nodes.values() if mapped else ():
        node.inputs = [mapped.get(ref, ref) for ref in node.inputs]
    return mapped


def _element(builder: Builder, name: str, mapped: Mapping[Ref, Ref]) -> Any:
    ref = parse_ref(name) if ":" in name else Ref(name, CONTROL)
    if (ref := mapped.get(ref, ref)) not in builder.values:
        raise ValueError(
            f"{name!r} is asked for, but there is no such output outside all loops and branches."
        )
    return builder.values[ref] if ref.port == CONTROL else builder.tensor(ref)


def extract_sub_graph(graph_def: Any, dest_nodes: Sequence[str]) -> Message:
    """A copy of a GraphDef with only the named nodes and all that they depend on."""
    graph_def = as_graph_def(graph_def)
    if isinstance(dest_nodes, str):
        raise TypeError(f"dest_nodes must be a list of names, not {dest_nodes!r}.")
    nodes = read_nodes(graph_def)
    if missing := [name for name in dest_nodes if name not in nodes]:
        raise AssertionError(f"The GraphDef has no nodes named {missing}.")
    kept = {node.name for node in in_order(nodes, dest_nodes)}
    return GraphDef(
        node=[node for node in graph_def.node if node.name in kept],
        library=graph_def.library,
        versions=graph_def.versions,
    )
