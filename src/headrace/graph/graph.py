"""Graphs of op calls. A graph is the tracer that records them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

from headrace.core import dtypes, nest
from headrace.core.borrowed import lasting
from headrace.core.conversion import is_tensor_like
from headrace.core.device_spec import device_name_of, merged_device
from headrace.core.errors import InvalidArgumentError
from headrace.core.inference import infer
from headrace.core.op import Call, Op
from headrace.core.registry import HOOKS, OPS
from headrace.core.signature import Attrs
from headrace.core.spec import Spec
from headrace.core.state import Tracer, current_tracer, state, using_stack
from headrace.core.tensor import EagerTensor, Tensor, spec_of
from headrace.graph.operation import Operation, SymbolicTensor

_TOP_NAME = re.compile(r"[A-Za-z0-9.][A-Za-z0-9_.\\/>-]*")
_INNER_NAME = re.compile(r"[A-Za-z0-9_.\\/>-]*")


class GraphKeys:
    """The names of the collections that TensorFlow 1's functions fill and read."""

    ACTIVATIONS = "activations"
    ASSET_FILEPATHS = "asset_filepaths"
    BIASES = "biases"
    GLOBAL_STEP = "global_step"
    GLOBAL_VARIABLES = VARIABLES = "variables"
    INIT_OP = "init_op"
    LOCAL_VARIABLES = "local_variables"
    LOSSES = "losses"
    METRIC_VARIABLES = "metric_variables"
    MODEL_VARIABLES = "model_variables"
    MOVING_AVERAGE_VARIABLES = "moving_average_variables"
    REGULARIZATION_LOSSES = "regularization_losses"
    SAVEABLE_OBJECTS = "saveable_objects"
    SAVERS = "savers"
    SUMMARIES = "summaries"
    TABLE_INITIALIZERS = "table_initializer"
    TRAINABLE_VARIABLES = "trainable_variables"
    TRAIN_OP = "train_op"
    UPDATE_OPS = "update_ops"
    WEIGHTS = "weights"


class Graph(Tracer):
    """Operations in an order in which they can run, stateful ones in program order."""

    building_function = False
    # Whether == on this graph's tensors is an op, as opposed to a test of identity.
    compares_elements = False
    # Whether parts of it may be run alone, so that only edges, and not their order, bind its ops.
    is_prunable = True

    def __init__(self) -> None:
        self.operations: list[Operation] = []
        self.stateful = False
        self.finalized = False
        self.seed: int | None = None
        # What new operations get: a prefix that is empty or ends in "/", a device, control inputs.
        self.scope = ""
        self.current_device = ""
        self.current_controls: tuple[Operation, ...] = ()
        self.collections: dict[Any, list[Any]] = {}
        self._by_name: dict[str, Operation] = {}
        self._name_counts: dict[str, int] = {}
        self._consumers: dict[int, list[Operation]] = {}
        self._consumers_seen = 0
        self._unfeedable: set[int] = set()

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

    def prevent_feeding(self, tensor: SymbolicTensor) -> None:
        """Makes sessions refuse a value for the tensor, since other ops were built from its own."""
        self._unfeedable.add(id(tensor))

    def is_feedable(self, tensor: SymbolicTensor) -> bool:
        """Whether a session accepts a value for the tensor."""
        return id(tensor) not in self._unfeedable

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
        attrs = {"value": (array := lasting(tensor._array)), "dtype": tensor.dtype}
        return self.add_source(OPS["Const"], attrs, spec_of(array, tensor.dtype), "Const")

    def _own_controls(self, controls: Iterable[Operation]) -> list[Operation]:
        """Checks control inputs, and gives those that are this graph's."""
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
        if not (_INNER_NAME if self.scope else _TOP_NAME).fullmatch(_as_name(name)):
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

    @contextmanager
    def control_dependencies(self, control_inputs: Iterable[Any] | None) -> Iterator[None]:
        """Operations made in the block run only after these. None clears the dependencies."""
        saved = self.current_controls
        if control_inputs is None:
            self.current_controls = ()
        else:
            operations = map(_operation_of, nest.flatten(list(control_inputs), True))
            self.current_controls += tuple(self._own_controls(filter(None, operations)))
        try:
            yield
        finally:
            self.current_controls = saved

    @contextmanager
    def device(self, device_name: Any) -> Iterator[None]:
        """New operations ask for this device, merged with those of outer blocks. None clears it."""
        if callable(device_name):
            raise NotImplementedError("Placing ops by a device function is not implemented.")
        saved = self.current_device
        self.current_device = (
            "" if device_name is None else merged_device(saved, device_name_of(device_name))
        )
        try:
            yield
        finally:
            self.current_device = saved

    def has_operation(self, name: str) -> bool:
        return name in self._by_name

    def as_graph_element(
        self, obj: Any, allow_tensor: bool = True, allow_operation: bool = True
    ) -> Any:
        """The tensor or operation of this graph that is given or named, or a variable's handle."""
        element = self._named(obj) if isinstance(obj, str) else obj
        if not isinstance(element, Operation | SymbolicTensor):
            element = getattr(element, "handle", None)
            if not isinstance(element, SymbolicTensor):
                raise TypeError(f"{obj!r:.80} is not a tensor, operation or variable of a graph.")
        if not (allow_operation if isinstance(element, Operation) else allow_tensor):
            raise ValueError(
                f"{obj!r} is {element!r}, which cannot be used here. An operation's name has no "
                'colon, and a tensor\'s is "<operation>:<index of the output>".'
            )
        if element.graph is not self:
            raise ValueError(f"{element!r} belongs to another graph.")
        return element

    def _named(self, name: str) -> Operation | SymbolicTensor:
        op_name, colon, index = name.partition(":")
        if colon and not index.isdecimal():
            raise ValueError(f'{name!r} is not of the form "<operation>:<index of the output>".')
        if (operation := self._by_name.get(op_name)) is None:
            raise KeyError(f"The graph has no operation named {op_name!r}.")
        if colon and int(index) >= len(operation.outputs):
            raise KeyError(f"There is no {name}: {op_name} has {len(operation.outputs)} outputs.")
        return operation.outputs[int(index)] if colon else operation

    def get_operation_by_name(self, name: str) -> Operation:
        return self.as_graph_element(_as_name(name), allow_tensor=False)

    def get_tensor_by_name(self, name: str) -> SymbolicTensor:
        return self.as_graph_element(_as_name(name), allow_operation=False)

    @property
    def version(self) -> int:
        """A number that grows as operations are added."""
        return len(self.operations)

    def as_graph_def(self, from_version: int | None = None, add_shapes: bool = False) -> Any:
        """A GraphDef of the whole graph. `add_shapes` records the outputs' static shapes."""
        from headrace.graph import exporting

        return exporting.graph_def(self, add_shapes)

    def add_to_collection(self, name: Any, value: Any) -> None:
        if self.finalized:
            raise RuntimeError("The graph is finalized, so its collections cannot change.")
        self.get_collection_ref(name).append(value)

    def add_to_collections(self, names: Any, value: Any) -> None:
        for name in [names] if isinstance(names, str) else dict.fromkeys(names):
            self.add_to_collection(name, value)

    def variable_created(self, variable: Any) -> None:
        self.add_to_collection(GraphKeys.GLOBAL_VARIABLES, variable)
        if variable.trainable:
            self.add_to_collection(GraphKeys.TRAINABLE_VARIABLES, variable)

    def get_collection_ref(self, name: Any) -> list[Any]:
        """The collection itself, to be changed in place."""
        return self.collections.setdefault(name, [])

    def get_collection(self, name: Any, scope: str | None = None) -> list[Any]:
        """A copy of a collection; with `scope`, the items whose names begin with that pattern."""
        items = self.collections.get(name, [])
        if scope is None:
            return list(items)
        return [item for item in items if hasattr(item, "name") and re.match(scope, item.name)]

    def get_all_collection_keys(self) -> list[str]:
        return [name for name in self.collections if isinstance(name, str)]

    def clear_collection(self, name: Any) -> None:
        self.collections.pop(name, None)

    def get_operations(self) -> list[Operation]:
        return list(self.operations)

    def consumers_of(self, tensor: SymbolicTensor) -> list[Operation]:
        # The index is brought up to date on demand, so that tracing does not pay for it.
        for operation in self.operations[self._consumers_seen :]:
            for source in operation.inputs:
                self._consumers.setdefault(id(source), []).append(operation)
        self._consumers_seen = len(self.operations)
        return list(self._consumers.get(id(tensor), ()))

    def forget_consumers(self) -> None:
        """To be called after operations have been inserted or given other inputs."""
        self._consumers, self._consumers_seen = {}, 0

    @contextmanager
    def gradient_override_map(self, op_type_map: dict[str, str]) -> Iterator[None]:
        """Ops of these types that the block adds get the gradients registered under these names."""
        with using_stack(*state.stack, HOOKS["gradient_overrides"](self, op_type_map)):
            yield

    def finalize(self) -> None:
        """Makes the graph read-only."""
        self.finalized = True

    def __str__(self) -> str:
        return "a tf.Graph"


def _as_name(name: Any) -> str:
    if not isinstance(name, str):
        raise TypeError(f"A name is a string, not {name!r:.80}.")
    return name


def _operation_of(control: Any) -> Operation | None:
    """What a control dependency waits for; None for a value that exists already."""
    if isinstance(control, Operation):
        return control
    if control is not None and not is_tensor_like(control):
        raise TypeError(f"A control input is a tensor or an operation, not {control!r:.80}.")
    return getattr(control, "op", None)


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
