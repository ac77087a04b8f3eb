"""GraphDefs, into and out of a TF_Graph."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from headrace.capi import buffers, shapes
from headrace.capi.graphs import CGraph, COperation, Output, unique
from headrace.capi.handles import Handle, Raw, c, deleter, required, write_array
from headrace.capi.headers import C_API
from headrace.core.errors import InvalidArgumentError
from headrace.formats.protos import Message
from headrace.formats.versions import GRAPH_DEF_VERSION
from headrace.graph import resolving
from headrace.graph.exporting import GraphDef
from headrace.graph.graph_defs import check_version
from headrace.graph.importing import LAST_WITHOUT_SCALAR_PLACEHOLDERS
from headrace.graph.nodes import CONTROL, Node, Ref, check_inputs, in_order, read_nodes


@dataclass
class CImportOptions(Handle, name="TF_ImportGraphDefOptions", header=C_API):
    """How a GraphDef is joined to a graph, and which of its parts are wanted."""

    prefix: str = ""
    default_device: str = ""
    uniquify_names: bool = False
    uniquify_prefix: bool = False
    # Whether each node that a colocation attribute names has to be in the GraphDef.
    validate_colocation: bool = True
    # The graph's tensors and operations that stand in for the GraphDef's.
    mapped: dict[Ref, Output] = field(default_factory=dict)
    controls: list[COperation] = field(default_factory=list)
    return_outputs: list[Ref] = field(default_factory=list)
    return_operations: list[str] = field(default_factory=list)
    error: Exception | None = None

    def defer(self, error: Exception) -> None:
        self.error = self.error or error


@dataclass
class CImportResults(Handle, name="TF_ImportGraphDefResults", header=C_API):
    """What the options asked for. The arrays that it gives last as long as it does."""

    outputs: list[Output]
    operations: list[COperation]
    unused: list[Ref]
    _arrays: dict[str, Raw] = field(default_factory=dict)

    def lend(self, to: Raw, c_type: str, items: list[Any]) -> None:
        array = self._arrays.setdefault(c_type, c.ffi.new(f"{c_type}[]", items))
        write_array(to, [array])


class _Import:
    """New operations, which are checked before the graph gets any."""

    def __init__(self, graph: CGraph, graph_def: Message, options: CImportOptions) -> None:
        self.graph, self.options, self.nodes = graph, options, read_nodes(graph_def)
        self.is_old = graph_def.versions.producer <= LAST_WITHOUT_SCALAR_PLACEHOLDERS
        graph.own(*options.controls, *(output.oper for output in options.mapped.values()))
        check_inputs(self.nodes, [ref.node for ref in options.mapped])
        self.names, self.frame_prefix = self._names()
        self.opers: dict[str, COperation] = {}
        for node_def in graph_def.node:
            original, node_def.name = node_def.name, self.names[node_def.name]
            self.opers[original] = COperation(graph, node_def)
        ordered = in_order(self.nodes)
        for step in self._complete, self._connect:
            for node in ordered:
                with self.opers[node.name].blamed():
                    step(node, self.opers[node.name])

    def _names(self) -> tuple[dict[str, str], str]:
        """The nodes' new names, and a prefix that keeps their loops apart from the graph's."""
        graph, options = self.graph, self.options
        if scope := options.prefix.removesuffix("/"):
            if not re.fullmatch(r"[A-Za-z0-9.][A-Za-z0-9_./>-]*", scope):
                raise InvalidArgumentError(f"{scope!r} is not a valid prefix for names.")
            scope = unique(scope, graph.is_taken) if options.uniquify_prefix else scope
            return {name: f"{scope}/{name}" for name in self.nodes}, f"{scope}/"
        names = {name: name for name in self.nodes}
        if not options.uniquify_names or not (clashing := sorted(names.keys() & graph.named)):
            return names, ""
        taken = {*names, *graph.named}
        for name in clashing:
            names[name] = unique(name, taken.__contains__)
            taken.add(names[name])
        return names, f"{names[clashing[0]]}/"

    def output(self, ref: Ref) -> Output:
        if ref in self.options.mapped:
            return self.options.mapped[ref]
        if (oper := self.opers.get(ref.node)) is None:
            raise ValueError(f"the GraphDef has no node {ref.node!r}.")
        if oper.op_def is None and ref.port < resolving.MOST_TENSORS:
            # Only its consumers show how many outputs an unknown op has.
            oper.types += oper.types[:1] * (ref.port + 1 - len(oper.types))
        if not CONTROL <= ref.port < len(oper.types):
            raise ValueError(f"the {oper} has no output {ref.port}.")
        return Output(oper, ref.port)

    def _complete(self, node: Node, oper: COperation) -> None:
        attr = oper.node.attr
        if oper.op_def is None:
            oper.types = [resolving.usual_dtype(node).as_datatype_enum]
        else:
            # The edge that closes a loop comes from a node that has not had its turn.
            oper.complete([] if node.kind == "Merge" else [self.output(x).type for x in node.data])
        oper.node.device = oper.node.device or self.options.default_device
        if self.is_old and node.op == "Placeholder" and not attr["shape"].shape.dim:
            attr["shape"].shape.unknown_rank = True
        if node.kind == "Enter" and "frame_name" in attr:
            attr["frame_name"].s = self.frame_prefix.encode() + attr["frame_name"].s
        if "_class" in attr:
            attr["_class"].list.s[:] = map(self._colocation, attr["_class"].list.s[:])

    def _colocation(self, group: bytes) -> bytes:
        name = group.decode(errors="replace").removeprefix("loc:@")
        if name in self.names:
            return f"loc:@{self.names[name]}".encode()
        if self.options.validate_colocation and group.startswith(b"loc:@"):
            raise ValueError(f"it is to be placed with {name!r}, but there is no such node.")
        return group

    def _connect(self, node: Node, oper: COperation) -> None:
        controls = [self.output(ref).oper for ref in node.controls]
        if all(ref in self.options.mapped for ref in node.inputs):
            controls += self.options.controls
        oper.connect(map(self.output, node.data), controls)
        oper.check_inputs(oper.inputs)

    def results(self) -> CImportResults:
        options = self.options
        used = {ref for node in self.nodes.values() for ref in node.inputs}
        for ref in options.mapped.keys() - used:
            oper = self.opers.get(ref.node)
            if oper is not None and ref.port < len(oper.types):
                used.add(ref)
        try:
            outputs = list(map(self.output, options.return_outputs))
            operations = [self._operation(name) for name in options.return_operations]
        except ValueError as error:
            raise InvalidArgumentError(f"Cannot return what was asked for: {error}") from None
        return CImportResults(outputs, operations, [x for x in options.mapped if x not in used])

    def _operation(self, name: str) -> COperation:
        if name not in self.opers:
            raise ValueError(f"the GraphDef has no node {name!r}.")
        return self.opers[name]


def import_into(
    graph: CGraph, graph_def: Message, options: CImportOptions, *, check_shapes: bool = True
) -> CImportResults:
    """Adds all of a GraphDef, which it takes over, or nothing."""
    if options.error is not None:
        raise options.error
    check_version(graph_def)
    with graph.lock, graph.adding_functions(graph_def.library.function):
        for pair in graph_def.library.gradient:
            graph.library.set_gradient(pair.function_name, pair.gradient_func)
        made = _Import(graph, graph_def, options)
        results = made.results()
        if check_shapes:
            shapes.infer(made.opers.values())
        graph.add(made.opers.values())
    return results


def graph_def_of(graph: CGraph) -> Message:
    with graph.lock:
        gradients: list[Mapping[str, str]] = [
            {"function_name": name, "gradient_func": gradient}
            for name, gradient in graph.library.gradients.items()
        ]
        return GraphDef(
            node=[oper.node for oper in graph.operations],
            library={"function": graph.library.definitions.values(), "gradient": gradients},
            versions={"producer": GRAPH_DEF_VERSION},
        )


@C_API.function("void TF_GraphToGraphDef(TF_Graph* graph, TF_Buffer* graph_def, TF_Status* status)")
def to_graph_def(graph: CGraph, graph_def: Raw) -> None:
    """Writes the GraphDef, with the graph's functions."""
    buffers.fill(graph_def, buffers.serialised(graph_def_of(graph)))


@C_API.function("void TF_GraphVersions(TF_Graph* graph, TF_Buffer* version_def, TF_Status* status)")
def versions(graph: CGraph, version_def: Raw) -> None:
    """Writes the VersionDef. What is imported is brought up to this version."""
    buffers.fill(version_def, buffers.serialised(graph_def_of(CGraph()).versions))


@C_API.function("TF_ImportGraphDefOptions* TF_NewImportGraphDefOptions(void)")
def new_options() -> CImportOptions:
    """Options that import each node under its own name."""
    return CImportOptions()


deleter(C_API, "void TF_DeleteImportGraphDefOptions(TF_ImportGraphDefOptions* opts)")


def _option(name: str, parameters: str) -> Any:
    return C_API.function(f"void {name}(TF_ImportGraphDefOptions* opts, {parameters})")


@_option("TF_ImportGraphDefOptionsSetPrefix", "const char* prefix")
def set_prefix(opts: CImportOptions, prefix: str) -> None:
    """Puts the nodes in a scope."""
    opts.prefix = prefix


@_option("TF_ImportGraphDefOptionsSetDefaultDevice", "const char* device")
def set_default_device(opts: CImportOptions, device: str) -> None:
    """Requests a device for the nodes that request none."""
    opts.default_device = device


@_option("TF_ImportGraphDefOptionsSetUniquifyNames", "unsigned char uniquify_names")
def set_uniquify_names(opts: CImportOptions, uniquify_names: bool) -> None:
    """Appends a number to a name that the graph has already, if there is no prefix."""
    opts.uniquify_names = uniquify_names


@_option("TF_ImportGraphDefOptionsSetUniquifyPrefix", "unsigned char uniquify_prefix")
def set_uniquify_prefix(opts: CImportOptions, uniquify_prefix: bool) -> None:
    """Appends a number to the prefix if the graph has it already."""
    opts.uniquify_prefix = uniquify_prefix


@_option(
    "TF_ImportGraphDefOptionsAddInputMapping", "const char* src_name, int src_index, TF_Output dst"
)
def add_input_mapping(opts: CImportOptions, src_name: str, src_index: int, dst: Output) -> None:
    """Gives the consumers of one of the GraphDef's tensors one of the graph's."""
    opts.mapped[Ref(src_name, src_index)] = dst


@_option(
    "TF_ImportGraphDefOptionsRemapControlDependency", "const char* src_name, TF_Operation* dst"
)
def remap_control(opts: CImportOptions, src_name: str, dst: COperation) -> None:
    """Makes the nodes that wait for one of the GraphDef's wait for one of the graph's."""
    opts.mapped[Ref(src_name, CONTROL)] = Output(dst, CONTROL)


@_option("TF_ImportGraphDefOptionsAddControlDependency", "TF_Operation* oper")
def add_control(opts: CImportOptions, oper: COperation) -> None:
    """Makes all the nodes run after one of the graph's."""
    opts.controls.append(oper)


@_option("TF_ImportGraphDefOptionsAddReturnOutput", "const char* oper_name, int index")
def add_return_output(opts: CImportOptions, oper_name: str, index: int) -> None:
    """Asks for a part of the GraphDef, by its name there."""
    opts.return_outputs.append(Ref(oper_name, index))


@_option("TF_ImportGraphDefOptionsAddReturnOperation", "const char* oper_name")
def add_return_operation(opts: CImportOptions, oper_name: str) -> None:
    """Asks for a part of the GraphDef, by its name there."""
    opts.return_operations.append(oper_name)


@C_API.function(
    "int TF_ImportGraphDefOptionsNumReturnOutputs(const TF_ImportGraphDefOptions* opts)"
)
def num_return_outputs(opts: CImportOptions) -> int:
    """How many have been asked for."""
    return len(opts.return_outputs)


@C_API.function(
    "int TF_ImportGraphDefOptionsNumReturnOperations(const TF_ImportGraphDefOptions* opts)"
)
def num_return_operations(opts: CImportOptions) -> int:
    """How many have been asked for."""
    return len(opts.return_operations)


_IMPORT = "TF_Graph* graph, const TF_Buffer* graph_def, const TF_ImportGraphDefOptions* options"


@C_API.function(f"void TF_GraphImportGraphDef({_IMPORT}, TF_Status* status)")
def import_graph_def(graph: CGraph, graph_def: bytes, options: CImportOptions) -> None:
    """Adds a GraphDef's nodes and functions. If that fails, the graph stays as it was."""
    import_with_results(graph, graph_def, options)


@C_API.function(
    f"TF_ImportGraphDefResults* TF_GraphImportGraphDefWithResults({_IMPORT}, TF_Status* status)"
)
def import_with_results(graph: CGraph, graph_def: bytes, options: CImportOptions) -> CImportResults:
    """Imports a GraphDef, and gives what the options ask for."""
    return import_into(graph, GraphDef.FromString(graph_def), options)


@C_API.function(
    f"void TF_GraphImportGraphDefWithReturnOutputs({_IMPORT}, TF_Output* outputs, int num_outputs, "
    "TF_Status* status)"
)
def import_with_outputs(
    graph: CGraph, graph_def: bytes, options: CImportOptions, outputs: Raw, num_outputs: int
) -> None:
    """Imports a GraphDef, and gives what the options ask for."""
    if num_outputs != len(options.return_outputs):
        raise InvalidArgumentError(
            f"The options ask for {len(options.return_outputs)} outputs, not {num_outputs}."
        )
    if num_outputs:
        required(outputs, "outputs")
    results = import_with_results(graph, graph_def, options)
    write_array(outputs, [output.to_c() for output in results.outputs])


C_API.out_of_scope(
    "It takes a C++ object.",
    "TF_ImportGraphDefResults* TF_GraphImportGraphDefWithResultsNoSerialization("
    f"{_IMPORT}, TF_Status* status)",
)


@C_API.function(
    "void TF_ImportGraphDefResultsReturnOutputs(TF_ImportGraphDefResults* results, int* count, "
    "TF_Output** outputs)"
)
def result_outputs(results: CImportResults, count: Raw, outputs: Raw) -> None:
    """Points at those that were asked for, in order."""
    write_array(count, [len(results.outputs)])
    results.lend(outputs, "TF_Output", [output.to_c() for output in results.outputs])


@C_API.function(
    "void TF_ImportGraphDefResultsReturnOperations(TF_ImportGraphDefResults* results, int* count, "
    "TF_Operation*** opers)"
)
def result_operations(results: CImportResults, count: Raw, opers: Raw) -> None:
    """Points at those that were asked for, in order."""
    write_array(count, [len(results.operations)])
    results.lend(opers, "uintptr_t", [oper.pointer() for oper in results.operations])


@C_API.function(
    "void TF_ImportGraphDefResultsMissingUnusedInputMappings(TF_ImportGraphDefResults* results, "
    "int* count, const char*** src_names, int** src_indexes)"
)
def unused_mappings(results: CImportResults, count: Raw, src_names: Raw, src_indexes: Raw) -> None:
    """Points at the mapped tensors that the GraphDef neither has nor uses."""
    write_array(count, [len(results.unused)])
    results.lend(src_names, "char*", [results.keep(ref.node) for ref in results.unused])
    results.lend(src_indexes, "int", [ref.port for ref in results.unused])


deleter(C_API, "void TF_DeleteImportGraphDefResults(TF_ImportGraphDefResults* results)")
