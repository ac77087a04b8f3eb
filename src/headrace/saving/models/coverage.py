"""Which ops a graph needs, and which of those Headrace lacks. Nothing is imported to find out."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress

from headrace.formats.protos import Message
from headrace.graph import resolving
from headrace.graph.nodes import Node
from headrace.ops import cudnn
from headrace.saving.models import layout, signatures

# The importer turns these into If, While and Identity.
_REWRITTEN = {"ControlTrigger", "Enter", "Exit", "LoopCond", "Merge", "NextIteration"}
_REWRITTEN |= {"RefIdentity", "Switch"}


def missing_from_model(meta: Message) -> list[str]:
    """The ops that loading the model or calling any of its functions would need, and not find."""
    roots = [meta.saver_def.restore_op_name, *layout.init_ops(meta)]
    found: set[str] = set()
    for signature in layout.signatures_of(meta).values():
        fed = signatures.tensor_names(signature.inputs)
        found.update(missing(meta.graph_def, signatures.tensor_names(signature.outputs), fed))
    functions = [
        name for n in meta.object_graph_def.nodes for name in n.function.concrete_functions
    ]
    return sorted(found.union(missing(meta.graph_def, roots, (), functions)))


def missing(
    graph_def: Message,
    roots: Iterable[str],
    fed: Iterable[str] = (),
    functions: Iterable[str] = (),
) -> list[str]:
    """The ops that Headrace lacks, of those that these nodes and functions depend on."""
    library = {function.signature.name: function for function in graph_def.library.function}
    pending, seen, found = list(functions), set(), set()

    def visit(nodes: Iterable[Message]) -> None:
        for node in nodes:
            plain = Node(node.name, node.op, [], node.attr)
            if node.op in library:
                pending.append(node.op)
            elif node.op in cudnn.NAMES or (
                plain.kind not in _REWRITTEN and resolving.find_op(plain) is None
            ):
                found.add(node.op)
            for value in node.attr.values():
                pending.extend(named.name for named in (value.func, *value.list.func))

    visit(reached(graph_def.node, roots, fed))
    while pending:
        if (name := pending.pop()) in library and name not in seen:
            seen.add(name)
            function = library[name]
            ends = [*function.ret.values(), *function.control_ret.values()]
            visit(reached(function.node_def, ends, ()))
    return sorted(found)


def reached(
    nodes: Iterable[Message], roots: Iterable[str], fed: Iterable[str] = ()
) -> Iterator[Message]:
    unseen, given = {node.name: node for node in nodes}, {name.removesuffix(":0") for name in fed}
    pending = list(roots)
    while pending:
        if (name := pending.pop().removesuffix(":0")) not in given:
            with suppress(KeyError):
                yield (node := unseen.pop(name.lstrip("^").partition(":")[0]))
                pending += node.input
