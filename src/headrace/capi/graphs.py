"""TF_Graph and TF_Operation.

A C program sees each node as it was written, TensorFlow 1's variables and loops included, and may
edit it. So the graph holds NodeDefs, and the part that is needed is imported to learn a shape, to
differentiate or to run.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from headrace.capi import op_defs
from headrace.capi.calling import CONVERSIONS, Conversion
from headrace.capi.handles import Handle, Raw, deleter, required
from headrace.capi.headers import C_API
from headrace.core import dtypes
from headrace.core.dtypes import DType
from headrace.core.errors import InvalidArgumentError, NotFoundError, OutOfRangeError
from headrace.core.registry import OPS
from headrace.core.spec import Spec
from headrace.core.state import using_stack
from headrace.formats.protos import Message
from headrace.formats.schemas.graph import REF_OFFSET
from headrace.formats.tensors import TensorProto
from headrace.formats.versions import GRAPH_DEF_VERSION
from headrace.graph.dataflow import Block, structured
from headrace.graph.exporting import GraphDef
from headrace.graph.graph import Graph
from headrace.graph.importing import Builder, Library
from headrace.graph.nodes import CONTROL, Node, Ref, by_name, in_order
from headrace.graph.resolving import known_dtype

_TYPES = TensorProto.DESCRIPTOR.fields_by_name["dtype"].enum_type.values_by_number


class CGraph(Handle, name="TF_Graph", header=C_API):
    """Operations and the functions that they may call. Several threads may use one graph."""

    def __init__(self) -> None:
        self.empty()
        # Counts the changes to existing operations, after which sessions start afresh.
        self.edits = 0
        self.lock = threading.RLock()
        # The program and each session. Pointers to operations last while there is any.
        self._holders = 1

    def empty(self) -> None:
        self.operations: list[COperation] = []
        self.named: dict[str, COperation] = {}
        self.library = Library(GraphDef(versions={"producer": GRAPH_DEF_VERSION}))

    def hold(self) -> None:
        with self.lock:
            self._holders += 1

    def let_go(self) -> None:
        with self.lock:
            self._holders -= 1
            for oper in () if self._holders else self.operations:
                oper.release()

    def release(self) -> None:
        super().release()
        self.let_go()

    def op_def(self, name: str) -> Message | None:
        function = self.library.definitions.get(name)
        return op_defs.find(name) if function is None else function.signature

    def existing_op_def(self, name: str) -> Message:
        if (op_def := self.op_def(name)) is None:
            raise NotFoundError(f"Headrace has no op, and the graph no function, named {name!r}.")
        return op_def

    def own(self, *opers: COperation) -> None:
        for oper in opers:
            if oper.graph is not self:
                raise InvalidArgumentError(f"The {oper} belongs to another graph.")

    def add(self, opers: Collection[COperation]) -> None:
        """Takes in all of these checked operations, or none."""
        for oper in opers:
            if oper.name in self.named:
                raise InvalidArgumentError(f"The graph already has a node named {oper.name!r}.")
        for oper in opers:
            oper.position, self.named[oper.name] = len(self.operations), oper
            self.operations.append(oper)
            for source in oper.sources():
                source.users[oper] = None

    @contextmanager
    def adding_functions(self, functions: Iterable[Message]) -> Iterator[None]:
        """Adds FunctionDefs, and takes them out again if the block fails."""
        known, added = self.library.definitions, []
        try:
            for function in functions:
                name = function.signature.name
                if name not in known and op_defs.find(name) is None:
                    known[name] = function
                    added.append(name)
                elif known.get(name) != function:
                    raise InvalidArgumentError(f"Another op or function is already named {name!r}.")
            yield
        except BaseException:
            for name in added:
                self.library.forget(name)
            raise

    def is_taken(self, name: str) -> bool:
        """Whether it is the name of an operation, or a scope that has some."""
        scope = f"{name}/"
        return name in self.named or any(other.startswith(scope) for other in self.named)

    def imported(
        self,
        opers: Iterable[COperation],
        given: Mapping[Output, Spec],
        fetches: Iterable[Output] | None = None,
    ) -> Builder:
        """A Python graph of these operations, which has a placeholder for each given tensor.

        Control inputs from other operations are left out. `Output.ref` finds the tensors. If only
        some `fetches` are needed, the others may change their dtypes.
        """
        kept = set(opers)
        nodes = by_name(
            Node(
                oper.name,
                oper.node.op,
                [source.ref(given) for source in oper.inputs]
                + [Ref(control.name, CONTROL) for control in oper.controls if control in kept],
                oper.node.attr,
            )
            for oper in sorted(kept, key=lambda oper: oper.position)
        )
        builder = Builder(Graph(), self.library, nodes)
        for output, spec in given.items():
            attrs, name = {"dtype": spec.dtype, "shape": spec.shape}, f"({output})"
            source = builder.graph.add_source(OPS["Placeholder"], attrs, spec, name)
            builder.values[output.ref(given)] = source
        wanted = None if fetches is None else [output.ref() for output in (*fetches, *given)]
        with using_stack():
            builder.block(Block(structured(in_order(nodes), wanted), []))
        return builder


class COperation(Handle, name="TF_Operation", header=C_API):
    """A node of a graph. It lasts as long as the graph, or any session of that, does."""

    position = -1
    # Of the outputs, once `shapes` has worked them out.
    specs: list[Spec] | None = None

    def __init__(self, graph: CGraph, node: Message) -> None:
        self.graph, self.node, self.name = graph, node, node.name
        # None for an op that Headrace lacks, which is an error only if it has to run.
        self.op_def = graph.op_def(node.op)
        self.inputs: list[Output] = []
        self.controls: list[COperation] = []
        self.users: dict[COperation, None] = {}
        # The outputs' DataType numbers.
        self.types: list[int] = []

    def __str__(self) -> str:
        return f"node {self.name!r} ({self.node.op})"

    def sources(self) -> list[COperation]:
        return [*(source.oper for source in self.inputs), *self.controls]

    def outputs(self) -> list[Output]:
        return [Output(self, port) for port in range(len(self.types))]

    def connect(self, inputs: Iterable[Output], controls: Iterable[COperation]) -> None:
        """Sets the edges, here and in the NodeDef."""
        for source in self.sources():
            source.users.pop(self, None)
        self.inputs, self.controls = list(inputs), list(dict.fromkeys(controls))
        self.node.input[:] = [
            *(str(source).removesuffix(":0") for source in self.inputs),
            *(f"^{control.name}" for control in self.controls),
        ]
        for source in self.sources() if self.position >= 0 else ():
            source.users[self] = None

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """For checks whose ValueError goes on from "the node is wrong, because"."""
        try:
            yield
        except ValueError as error:
            raise InvalidArgumentError(f"The {self} is not valid: {error}") from None

    def complete(self, given: Sequence[int]) -> None:
        """Fills in attributes from the inputs' types and the defaults, and sets `types`."""
        assert self.op_def is not None
        attr, start = self.node.attr, 0
        for arg in self.op_def.input_arg:
            count = op_defs.length(arg, attr)
            if arg.type_attr and arg.type_attr not in attr and given[start : start + count]:
                attr[arg.type_attr].type = given[start] % REF_OFFSET
            start += count
        for declared in self.op_def.attr:
            if declared.name not in attr and declared.HasField("default_value"):
                attr[declared.name].CopyFrom(declared.default_value)
        self.types = op_defs.types(self.op_def.output_arg, attr)

    def input_types(self) -> list[int]:
        if self.op_def is None:
            return [source.type for source in self.inputs]
        return op_defs.types(self.op_def.input_arg, self.node.attr)

    def check_inputs(self, inputs: Sequence[Output]) -> None:
        needed = self.input_types()
        if len(needed) != len(inputs):
            raise ValueError(f"it needs {len(needed)} inputs, but has {len(inputs)}.")
        for number, source in zip(needed, inputs, strict=True):
            fits = source.type in (number, number + REF_OFFSET)
            if not fits and source.oper.op_def is not None:
                raise ValueError(
                    f"it needs '{source}' to be {type_name(number)}, not {type_name(source.type)}."
                )


class Output(NamedTuple):
    """A TF_Output. A TF_Input is held in one too."""

    oper: COperation
    port: int

    def __str__(self) -> str:
        return f"{self.oper.name}:{self.port}"

    @property
    def type(self) -> int:
        return self.oper.types[self.port]

    @property
    def dtype(self) -> DType:
        return known_dtype(self.type) or dtypes.variant

    def ref(self, given: Collection[Output] = ()) -> Ref:
        return Ref(f"({self.oper.name})" if self in given else self.oper.name, self.port)

    def to_c(self) -> tuple[int, int]:
        return self.oper.pointer(), self.port


def type_name(number: int) -> str:
    return _TYPES[number].name if number in _TYPES else str(number)


def upstream(
    roots: Iterable[COperation],
    is_given: Callable[[Output], bool] = lambda _: False,
    is_done: Callable[[COperation], bool] = lambda _: False,
) -> set[COperation]:
    """The roots and all that they depend on, short of given tensors and of what has been done."""
    found, pending = set(), list(roots)
    while pending:
        if (oper := pending.pop()) not in found and not is_done(oper):
            found.add(oper)
            pending += (source.oper for source in oper.inputs if not is_given(source))
            pending += oper.controls
    return found


def unique(name: str, is_taken: Callable[[str], bool]) -> str:
    """The name, with a number appended if it is taken."""
    candidate, count = name, 0
    while is_taken(candidate):
        candidate = f"{name}_{(count := count + 1)}"
    return candidate


def output_from(value: Raw, name: str) -> Output:
    oper = COperation.at(value.oper, f"The operation in {name}")
    if not 0 <= value.index < len(oper.types):
        raise OutOfRangeError(f"The {oper} has no output {value.index}.")
    return Output(oper, value.index)


def _input_from(value: Raw, name: str) -> Output:
    oper = COperation.at(value.oper, f"The operation in {name}")
    if not 0 <= value.index < len(oper.inputs):
        raise OutOfRangeError(f"The {oper} has no input {value.index}.")
    return Output(oper, value.index)


C_API.declare(
    "typedef struct TF_Input { TF_Operation* oper; int index; } TF_Input;",
    "One of an operation's inputs.",
)
C_API.declare(
    "typedef struct TF_Output { TF_Operation* oper; int index; } TF_Output;",
    "One of an operation's outputs.",
)
CONVERSIONS["TF_Input"] = Conversion(_input_from, Output.to_c)
CONVERSIONS["TF_Output"] = Conversion(output_from, Output.to_c)


@C_API.function("TF_Graph* TF_NewGraph(void)")
def new_graph() -> CGraph:
    """An empty graph."""
    return CGraph()


deleter(C_API, "void TF_DeleteGraph(TF_Graph* graph)")


@C_API.function("TF_Operation* TF_GraphOperationByName(TF_Graph* graph, const char* oper_name)")
def operation_by_name(graph: CGraph, oper_name: str) -> COperation | None:
    """The operation of this name, or NULL."""
    return graph.named.get(oper_name)


@C_API.function("TF_Operation* TF_GraphNextOperation(TF_Graph* graph, size_t* pos)")
def next_operation(graph: CGraph, pos: Raw) -> COperation | None:
    """Each operation in turn, and then NULL. `*pos` starts at 0."""
    if required(pos, "pos")[0] >= len(graph.operations):
        return None
    pos[0] += 1
    return graph.operations[pos[0] - 1]
