"""What travels between a client and a task, and how graphs and opaque values become bytes."""

from __future__ import annotations

import io
import pickle
from typing import Any, NamedTuple

from ray.cloudpickle import CloudPickler

from headrace.cluster.spec import Task
from headrace.core.cell import Cell
from headrace.core.dtypes import DType
from headrace.core.errors import InvalidArgumentError, NotFoundError
from headrace.core.op import Op
from headrace.core.registry import OPS
from headrace.core.spec import Array, Spec
from headrace.core.state import using_stack
from headrace.core.tensor import AbstractTensor, DeviceTensor
from headrace.core.variable import Variable
from headrace.graph.func_graph import FuncGraph
from headrace.graph.operation import OWN_RULE, Operation
from headrace.ops.streams import Stream

# A result of at most so many bytes comes with the answer to its call, which saves a round trip.
SMALL = 1 << 14


class Held(NamedTuple):
    """Something that the task has already: a value, a graph or a stream of random numbers."""

    key: int


class Forwarded(NamedTuple):
    """Item `place` of a list of values, which another task is sending through Ray."""

    task: Task
    reference: Any
    place: int


class Request(NamedTuple):
    """A call whose outputs the task keeps under `keys`. Without an op, they are the inputs."""

    op: str | None
    # Pickled, with a Held for each graph and stream. `definitions` has those that are new.
    attrs: bytes
    definitions: dict[int, bytes]
    inputs: list[Held | Forwarded | Array | bytes]
    dtypes: list[DType]
    keys: list[int]


class Answer(NamedTuple):
    specs: list[Spec]
    error: Exception | None = None
    # Whether the error is that of an earlier call, which made one of the inputs.
    is_inherited: bool = False
    # What the call wrote to stdout and to stderr.
    printed: tuple[str, str] = ("", "")


def pack(array: Array) -> Array | bytes:
    """Ray sends numbers without pickling them. Other values may hold graphs."""
    return dumps(array) if array.dtype == object else array


def unpack(packed: Array | bytes) -> Array:
    """Copies, because memory of Ray's object store would stay pinned for as long as the tensor."""
    return pickle.loads(packed) if isinstance(packed, bytes) else packed.copy()


def dumps(thing: Any) -> bytes:
    file = io.BytesIO()
    try:
        _Pickler(file).dump(thing)
    except (pickle.PicklingError, TypeError) as error:
        raise InvalidArgumentError(f"A value cannot be sent to another task: {error}") from None
    return file.getvalue()


class _Pickler(CloudPickler):
    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, FuncGraph):
            return _graph, _parts_of(thing)
        if isinstance(thing, Op):
            return op_named, (thing.name,)
        if isinstance(thing, Stream):
            # Starting afresh gives each task its own numbers if there is no seed.
            return Stream, thing.seeds
        if isinstance(thing, Cell | Variable | DeviceTensor):
            raise TypeError("it refers to a variable or to a tensor of another device.")
        return super().reducer_override(thing)


def op_named(name: str) -> Op:
    try:
        return OPS[name]
    except KeyError:
        raise NotFoundError(
            f"The op {name} is not defined in the task that has to run it."
        ) from None


def _parts_of(graph: FuncGraph) -> tuple[Any, ...]:
    """The graph as flat lists, since pickle would recurse along its edges. Devices are left out."""
    operations = [*(tensor.op for tensor in graph.inputs), *graph.needed_operations()]
    tensors = (tensor for operation in operations for tensor in operation.outputs)
    numbers = {id(tensor): number for number, tensor in enumerate(tensors)}
    rows = [
        (
            operation.name,
            operation.definition,
            [numbers[id(tensor)] for tensor in operation.inputs],
            {name: value for name, value in operation.attrs.items() if name != OWN_RULE},
            [tensor.spec for tensor in operation.outputs],
            operation.called,
            operation.place,
        )
        for operation in operations
    ]
    outputs = [numbers[id(tensor)] for tensor in graph.outputs]
    return graph.name, rows, len(graph.arguments), len(graph.inputs), outputs


def _graph(
    name: str, rows: list[Any], arguments: int, inputs: int, outputs: list[int]
) -> FuncGraph:
    with using_stack():
        graph = FuncGraph(name)
    tensors: list[Any] = []
    for label, op, sources, attrs, specs, called, place in rows:
        operation = Operation(graph, label, op, [tensors[n] for n in sources], attrs, specs, called)
        operation.place = place
        tensors += graph.append(operation).outputs
    graph.inputs, graph.outputs = tensors[:inputs], [tensors[number] for number in outputs]
    graph.external_captures = [AbstractTensor(tensor.spec) for tensor in tensors[arguments:inputs]]
    graph.structured_outputs = graph.outputs
    return graph
