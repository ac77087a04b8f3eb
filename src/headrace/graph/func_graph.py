"""Graphs that are called like functions, and the tracing of Python functions into them."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from headrace.core import dtypes, nest
from headrace.core.borrowed import is_borrowed
from headrace.core.conversion import convert
from headrace.core.device import CPU_NAME, Runner
from headrace.core.device_spec import merged_device
from headrace.core.registry import HOOKS, OPS
from headrace.core.spec import Array, Spec
from headrace.core.tensor import EagerTensor, Tensor
from headrace.core.type_spec import TensorSpec, TypeSpec
from headrace.graph.graph import Graph, current_graph, outermost_graph
from headrace.graph.operation import OWN_RULE, Operation, SymbolicTensor

# The value of a captured tensor is known while tracing if it has at most this many elements.
_SMALL = 128
_DEFAULT_CPU_NAMES = frozenset({CPU_NAME, "/device:CPU:0", "/device:CPU:*"})
_serial_numbers = itertools.count(1)


def _is_settled(value: Array) -> bool:
    """Whether a captured value may be built into the graph."""
    return value.size <= _SMALL and not is_borrowed(value)


class InaccessibleTensorError(TypeError, ValueError):
    """A tensor of a branch, loop body or inner function was used by the code around it."""


class FuncGraph(Graph):
    """A graph that is called: its inputs are Placeholders, the arguments and then the captures.

    A tensor from outside is captured directly, however far out it was made. The graphs in between
    capture it in turn when the op that calls this one is added to them.
    """

    building_function = True
    is_prunable = False

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name
        self.outer_graph = current_graph()
        self.compares_elements = outermost_graph() is None
        self.inputs: list[SymbolicTensor] = []
        self.outputs: list[SymbolicTensor] = []
        self.external_captures: list[Tensor] = []
        # Operations of outer graphs that have to run before this one is called.
        self.control_captures: list[Operation] = []
        self.structured_input_signature: Any = None
        self.structured_outputs: Any = None
        # Graphs made from this one, such as its gradients, which last as long as it does.
        self.derived: dict[Any, Any] = {}
        # Each entry holds the outer tensor too, so that its id is not reused.
        self._captured: dict[int, tuple[Tensor, SymbolicTensor]] = {}
        self._variables: dict[int, Any] = {}
        if self.outer_graph is not None:
            self.seed, self.collections = self.outer_graph.seed, self.outer_graph.collections

    @cached_property
    def function_name(self) -> str:
        """The name of its FunctionDef, which no other graph has."""
        return f"__inference_{re.sub(r'[^A-Za-z0-9_]', '_', self.name)}_{next(_serial_numbers)}"

    @property
    def arguments(self) -> list[SymbolicTensor]:
        return self.inputs[: len(self.inputs) - len(self.external_captures)]

    @property
    def internal_captures(self) -> list[SymbolicTensor]:
        return self.inputs[len(self.inputs) - len(self.external_captures) :]

    @property
    def captures(self) -> list[tuple[Tensor, SymbolicTensor]]:
        """Pairs of an outer tensor and the input that stands for it."""
        return list(zip(self.external_captures, self.internal_captures, strict=True))

    @property
    def variables(self) -> tuple[Any, ...]:
        """The variables that the graph uses, in order of first use."""
        return tuple(self._variables.values())

    @property
    def trainable_variables(self) -> tuple[Any, ...]:
        return tuple(variable for variable in self.variables if variable.trainable)

    def variable_used(self, variable: Any) -> None:
        # A variable that is an argument exists only in here, and the caller announces the real one.
        if getattr(variable.handle, "graph", None) is not self:
            self._variables[id(variable)] = variable

    def add_argument(self, spec: Spec, name: str | None = None) -> SymbolicTensor:
        """Adds an input after the other arguments and before the captures."""
        tensor = self._placeholder(spec, name or "Placeholder")
        self.inputs.insert(len(self.inputs) - len(self.external_captures), tensor)
        return tensor

    def add_capture(self, tensor: Tensor) -> SymbolicTensor:
        """Adds a last input, for which callers pass this outer tensor."""
        spec = tensor.spec
        if spec.value is not None and not _is_settled(spec.value):
            spec = replace(spec, value=None)
        inner = self._placeholder(spec, "capture")
        self.inputs.append(inner)
        self.external_captures.append(tensor)
        self._captured.setdefault(id(tensor), (tensor, inner))
        return inner

    def _placeholder(self, spec: Spec, name: str) -> SymbolicTensor:
        attrs = {"dtype": spec.dtype, "shape": spec.shape}
        return self.add_source(OPS["Placeholder"], attrs, spec, name)

    def _capture_foreign(self, tensor: Tensor) -> SymbolicTensor:
        if (entry := self._captured.get(id(tensor))) is not None:
            return entry[1]
        if isinstance(tensor, SymbolicTensor) and self._encloses(tensor.graph):
            raise InaccessibleTensorError(tensor.out_of_scope())
        # No gradient reaches these, so no tape needs to see them among a call's inputs.
        inert = tensor.dtype.kind in "biu" or tensor.dtype is dtypes.string
        if inert and type(tensor) is EagerTensor and _is_settled(tensor._array):
            return self._captured.setdefault(id(tensor), (tensor, self._embed(tensor)))[1]
        return self.add_capture(tensor)

    def _encloses(self, graph: Graph | None) -> bool:
        while isinstance(graph, FuncGraph) and graph is not self:
            graph = graph.outer_graph
        return graph is self

    def _own_controls(self, controls: Iterable[Operation]) -> list[Operation]:
        unique = dict.fromkeys(controls)
        self.control_captures += [
            control
            for control in unique
            if control.graph is not self and control not in self.control_captures
        ]
        return [control for control in unique if control.graph is self]

    def set_outputs(self, result: Any) -> None:
        """Makes the leaves of a structure the outputs. None, and an Operation, give no output."""
        with self.as_default():
            leaves = [self._as_output(leaf) for leaf in nest.flatten(result, True)]
            self.structured_outputs = nest.pack_sequence_as(result, leaves, True)
        self.outputs = [leaf for leaf in leaves if leaf is not None]

    def _as_output(self, leaf: Any) -> SymbolicTensor | None:
        if leaf is None or isinstance(leaf, Operation):
            return None
        try:
            tensor = convert(leaf)
        except (TypeError, ValueError) as error:
            raise TypeError(
                f"{self.name} returned {leaf!r:.80}, of type {type(leaf).__name__}. A traced "
                "function can return only tensors, values that convert to them, and None."
            ) from error
        return self.capture(tensor)

    def pack_outputs(self, tensors: Iterable[Any]) -> Any:
        """A call's flat results, in the structure that the traced function returned."""
        results = iter(tensors)
        slots = nest.flatten(self.structured_outputs, True)
        leaves = [None if slot is None else next(results) for slot in slots]
        return nest.pack_sequence_as(self.structured_outputs, leaves, True)

    def own_operations(self) -> list[Operation]:
        """The needed operations or, as a custom gradient may use any, all but the inputs."""
        if not any(OWN_RULE in operation.attrs for operation in self.operations):
            return self.needed_operations()
        given = {tensor.op for tensor in self.inputs}
        return [operation for operation in self.operations if operation not in given]

    def needed_operations(self) -> list[Operation]:
        """In order, the operations that have effects or lead to an output, without the inputs."""
        needed = {tensor.op for tensor in self.outputs}
        given = {tensor.op for tensor in self.inputs}
        kept = []
        for operation in reversed(self.operations):
            if operation not in given and (operation in needed or operation.stateful):
                needed.update([tensor.op for tensor in operation.inputs], operation.control_inputs)
                kept.append(operation)
        return kept[::-1]

    @cached_property
    def requested_devices(self) -> tuple[str, ...]:
        """What the finished graph's operations ask for, and those of the graphs that they call."""
        names = {
            merged_device(operation.device, inner)
            for operation in self.operations
            if operation.device or operation.called
            for inner in ("", *(name for f in operation.called for name in f.requested_devices))
        }
        return tuple(names - {""})

    @cached_property
    def asks_for_devices(self) -> bool:
        """Whether even a call outside all scopes, on plain inputs, has to be placed."""
        return not _DEFAULT_CPU_NAMES.issuperset(self.requested_devices)

    @cached_property
    def run(self) -> Runner:
        """Runs the finished graph on the default device."""
        return HOOKS["cpu"].prepare(self)

    def __str__(self) -> str:
        return f"FuncGraph(name={self.name})"

    __repr__ = __str__


def trace(
    name: str,
    python_function: Callable[..., Any],
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
) -> FuncGraph:
    """Records a call. Each TypeSpec or Spec among the arguments becomes inputs of the graph."""
    graph = FuncGraph(name)
    graph.structured_input_signature = signature = (tuple(args), dict(kwargs or {}))
    with graph.as_default():
        args, keywords = with_placeholders(graph, signature)
        graph.set_outputs(python_function(*args, **keywords))
    return graph


def with_placeholders(graph: FuncGraph, structure: Any) -> Any:
    """The structure with new arguments of the graph in place of its TypeSpecs and Specs."""

    def stand_in(leaf: Any) -> Any:
        if isinstance(leaf, Spec):
            return graph.add_argument(leaf)
        if isinstance(leaf, TensorSpec):
            return graph.add_argument(Spec.of(leaf.dtype, leaf.shape), leaf.name)
        if isinstance(leaf, TypeSpec):
            return nest.map_structure(stand_in, leaf, expand_composites=True)
        return leaf

    return nest.map_structure(stand_in, structure)
