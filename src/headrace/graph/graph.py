"""Graphs of op calls. A graph is the tracer that records them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

from headrace.core import dtypes
from headrace.core.errors import InvalidArgumentError
from headrace.core.inference import infer
from headrace.core.op import Call, Op
from headrace.core.registry import OPS
from headrace.core.signature import Attrs
from headrace.core.spec import Spec
from headrace.core.state import Tracer, current_tracer, state, using_stack
from headrace.core.tensor import EagerTensor, Tensor
from headrace.graph.operation import Operation, SymbolicTensor

_TOP_NAME = re.compile(r"[A-Za-z0-9.][A-Za-z0-9_.\\/>-]*")
_INNER_NAME = re.compile(r"[A-Za-z0-9_.\\/>-]*")


class Graph(Tracer):
    """Operations in an order in which they can run, stateful ones in program order."""

    building_function = False
    # Whether == on this graph's tensors is an op, as opposed to a test of identity.
    compares_elements = False

    def __init__(self) -> None:
        self.operations: list[Operation] = []
        self.stateful = False
        self.finalized = False
        self.seed: int | None = None
        # What new operations get: a prefix that is empty or ends in "/", a device, control inputs.
        self.scope = ""
        self.current_device = ""
        self.current_controls: tuple[Operation, ...] = ()
        self._by_name: dict[str, Operation] = {}
        self._name_counts: dict[str, int] = {}
        self._consumers: dict[int, list[Operation]] = {}
        self._consumers_seen = 0

    @contextmanager
    def as_default(self) -> Iterator[Self]:
        """Within the block, ops are added to this graph."""
        with using_stack(*state.stack, *(() if current_tracer() is self else (self,))):
            yield self

    def intercept(self, call: Call) -> tuple[Tensor, ...]:
        return tuple(self.add(call).outputs)

    def add(self, call: Call, specs: Sequence[Spec] | None = None) -> Operation:
        """Appends an operation. Its outputs are inferred unless `specs` gives them."""
        op = call.op
        inputs = [self.capture(tensor) for tensor in call.inputs]
        attrs, called = _normalised(call.attrs) if call.attrs else (call.attrs, ())
        try:
            op.signature.output_dtypes(inputs, attrs)
        except InvalidArgumentError as error:
            raise TypeError(error.message) from None
        try:
            if specs is None:
                specs = infer(op, [tensor.spec for tensor in inputs], attrs)
        except InvalidArgumentError as error:
            raise ValueError(error.message) from None
        name = self._operation_name(call.name) if call.name else self.unique_name(op.name)
        operation = self.append(Operation(self, name, op, inputs, attrs, specs, called))
        if self.current_controls or called:
            inner = (control for graph in called for control in graph.control_captures)
            operation.control_inputs = self._own_controls((*self.current_controls, *inner))
        if self.current_device:
            operation.device = self.current_device
        return operation

    def append(self, operation: Operation) -> Operation:
        """Takes in an operation as it is: its name is unique and its inputs are this graph's."""
        if self.finalized:
            raise RuntimeError(f"The graph is finalized, so {operation.name} cannot be added.")
        self.operations.append(operation)
        self._by_name[operation.name] = operation
        self.stateful |= operation.stateful
        return operation

    def add_source(self, op: Op, attrs: Attrs, spec: Spec, name: str) -> SymbolicTensor:
        """Adds a Const or Placeholder that stands outside all scopes."""
        scope, self.scope = self.scope, ""
        name, self.scope = self.unique_name(name), scope
        return self.append(Operation(self, name, op, (), attrs, [spec])).outputs[0]

    def capture(self, tensor: Tensor) -> SymbolicTensor:
        """The tensor of this graph that stands for the given one."""
        if type(tensor) is SymbolicTensor and tensor.op.graph is self:
            return tensor
        return self._capture_foreign(tensor)

    def _capture_foreign(self, tensor: Tensor) -> SymbolicTensor:
        if isinstance(tensor, SymbolicTensor) and tensor.graph.building_function:
            raise TypeError(tensor.out_of_scope())
        if not isinstance(tensor, EagerTensor):
            raise ValueError(f"{tensor!r} belongs to another graph than the one being built.")
        if tensor.dtype in (dtypes.resource, dtypes.variant):
            raise RuntimeError(
                "A variable or resource that was made eagerly cannot be used in a tf.Graph. "
                "Create it inside the graph, or use tf.function."
            )
        return self._embed(tensor)

    def _embed(self, tensor: EagerTensor) -> SymbolicTensor:
        attrs = {"value": tensor._array, "dtype": tensor.dtype}
        return self.add_source(OPS["Const"], attrs, tensor.spec, "Const")

    def _own_controls(self, controls: Iterable[Operation]) -> list[Operation]:
        unique = list(dict.fromkeys(controls))
        for control in unique:
            if control.graph is not self:
                raise ValueError(f"The control input {control!r} belongs to another graph.")
        return unique

    def unique_name(self, name: str, mark_as_used: bool = True) -> str:
        """The name within the current scope, with a number appended if it is taken."""
        base = name = self.scope + name
        counts, key = self._name_counts, name.lower()
        count = counts.get(key, 0)
        if count:
            while (name := f"{base}_{count}").lower() in counts:
                count += 1
        if mark_as_used:
            counts[name.lower()] = 1
            counts[key] = count + 1
        return name

    def _operation_name(self, name: str) -> str:
        """A name that ends in "/" is a scope, which the operation takes as its whole name."""
        self._check_name(name)
        if not name.endswith("/"):
            return self.unique_name(name)
        if (name := name[:-1]) in self._by_name:
            raise ValueError(f"The graph already has an operation named {name!r}.")
        self._name_counts.setdefault(name.lower(), 1)
        return name

    def _check_name(self, name: str) -> None:
        if not isinstance(name, str):
            raise TypeError(f"A name is a string, not {name!r}.")
        if not (_INNER_NAME if self.scope else _TOP_NAME).fullmatch(name):
            raise ValueError(
                f"{name!r} is not a valid name in a graph: use letters, digits and _ . / > -, "
                "and begin with a letter, digit or dot."
            )

    @contextmanager
    def name_scope(self, name: str | None) -> Iterator[str]:
        """Prefixes new operations' names. A name ending in "/" is used as it is; None resets."""
        if name:
            self._check_name(name)
            name = name if name.endswith("/") else self.unique_name(name) + "/"
        saved, self.scope = self.scope, name or ""
        try:
            yield self.scope
        finally:
            self.scope = saved

    def get_name_scope(self) -> str:
        return self.scope.removesuffix("/")

    def get_operations(self) -> list[Operation]:
        return list(self.operations)

    def consumers_of(self, tensor: SymbolicTensor) -> list[Operation]:
        # The index is brought up to date on demand, so that tracing does not pay for it.
        for operation in self.operations[self._consumers_seen :]:
            for source in operation.inputs:
                self._consumers.setdefault(id(source), []).append(operation)
        self._consumers_seen = len(self.operations)
        return list(self._consumers.get(id(tensor), ()))

    def finalize(self) -> None:
        """Makes the graph read-only."""
        self.finalized = True

    def __str__(self) -> str:
        return "a tf.Graph"


def _normalised(attrs: Attrs) -> tuple[Attrs, Sequence[Any]]:
    """The attributes with tuples for lists, and the graphs among them."""
    called: list[Graph] = []
    for name, value in attrs.items():
        if isinstance(value, list):
            attrs = {**attrs, name: (value := tuple(value))}
        if isinstance(value, Graph):
            called.append(value)
        elif type(value) is tuple and value and isinstance(value[0], Graph):
            called += value
    return attrs, called or ()


def current_graph() -> Graph | None:
    """The graph that ops are being added to, if any."""
    tracer = current_tracer()
    return tracer if isinstance(tracer, Graph) else None


def outermost_graph() -> Graph | None:
    """The graph beneath all functions that are being traced; None if ops run eagerly there."""
    graphs = (item for item in reversed(state.stack) if isinstance(item, Graph))
    return next((graph for graph in graphs if not graph.building_function), None)


def newest_operation() -> Operation | None:
    """What stands for the op just called, if that has no outputs; None outside a graph."""
    tracer = current_tracer()
    return tracer.operations[-1] if isinstance(tracer, Graph) else None
