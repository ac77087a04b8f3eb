"""Everything that goes into a SavedModel: objects, traces, and what the traces capture."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from headrace.core import dtypes
from headrace.core.conversion import convert
from headrace.core.op import Call
from headrace.core.spec import Spec
from headrace.core.tensor import EagerTensor, Tensor
from headrace.core.trackable import Trackable
from headrace.core.type_spec import TensorSpec, type_spec_from_value
from headrace.core.variable import Variable
from headrace.derivatives import sums
from headrace.graph.calls import call_graph
from headrace.graph.exporting import with_callees
from headrace.graph.func_graph import FuncGraph, trace
from headrace.graph.operation import OWN_RULE, Operation, SymbolicTensor
from headrace.saving.models import serving, structures
from headrace.saving.models.functions import saved_places
from headrace.saving.models.options import SaveOptions
from headrace.saving.models.signatures import SignatureMap
from headrace.saving.object_graph import (
    ObjectGraph,
    has_values,
    saveable_name,
    trackable_children,
)
from headrace.saving.resources import Asset, TrackableResource
from headrace.tracing.concrete import ConcreteFunction
from headrace.tracing.function import Function, Options
from headrace.tracing.parameters import Arguments

_RESOURCE_METHODS = ("_create_resource", "_initialize", "_destroy_resource")


class Inner(NamedTuple):
    """A tensor of a function, which a custom gradient in that function uses."""

    tensor: SymbolicTensor


class Trace(NamedTuple):
    """A graph whose inputs are in the saved order, with the specs of its arguments and results."""

    graph: FuncGraph
    inputs: Any
    outputs: Any
    keywords: list[str]


class View:
    """A node's number is its place in `nodes`, which begins with the nodes of `objects`."""

    def __init__(self, root: Any, signatures: Any, options: SaveOptions) -> None:
        self._root, self._children = root, {}  # type: ignore[var-annotated]
        # A signature's function is traced first, since that may create variables.
        given = {} if signatures is None else serving.chosen(signatures, {})
        self._trace_functions()
        given = given or serving.chosen(signatures, self._children_of(root))
        self.signatures = {key: serving.wrapped(function) for key, function in given.items()}
        children = self._children_of(root)
        if not isinstance(children.setdefault("signatures", SignatureMap()), SignatureMap):
            raise ValueError(
                f"The attribute `signatures` of {root!r:.80} has the name under which a loaded "
                "model offers its signatures. Rename it."
            )
        children["signatures"] = SignatureMap(self.signatures)
        self.objects = ObjectGraph(root, self._children_of)
        self.nodes: list[Any] = list(self.objects.nodes)
        self.traces: dict[ConcreteFunction | FuncGraph, Trace] = {}
        # For a node's number: the name under which it is checkpointed, and its two functions.
        self.saveables: dict[int, tuple[str, int, int]] = {}
        self.gradients: dict[Operation, FuncGraph] = {}
        self._captured: dict[int, int] = {}
        for number, node in enumerate(self.objects.nodes):
            self._take(number, node)
        self.functions = with_callees(saved.graph for saved in self.traces.values())
        if options.experimental_custom_gradients:
            self._trace_gradients()
        self.bound = {key: self._bound_inputs(saved.graph) for key, saved in self.traces.items()}

    def _trace_functions(self) -> None:
        """Traces whatever has an input_signature, and forgets children, as that may add more."""
        for node in ObjectGraph(self._root, self._children_of).nodes:
            if isinstance(node, Function):
                node._list_all_concrete_functions()
        self._children.clear()

    def _children_of(self, node: Any) -> dict[str, Any]:
        if id(node) not in self._children:
            children = trackable_children(node, "savedmodel", cache={})
            children = {name: _unwrapped(child) for name, child in children.items()}
            if isinstance(node, TrackableResource):
                children |= {name: _traced(node, name) for name in _RESOURCE_METHODS}
            self._children[id(node)] = node, children
        return self._children[id(node)][1]

    def _take(self, number: int, node: Any) -> None:
        if isinstance(node, Variable):
            self._captured[id(node.handle)] = number
        elif isinstance(node, Asset):
            self._captured[id(node.asset_path)] = number
        elif isinstance(node, TrackableResource):
            self._captured[id(node.resource_handle)] = number
        elif isinstance(node, Function):
            for concrete in node._list_all_concrete_functions():
                # No call of the loaded function could have an argument that cannot be described.
                if _is_encodable(concrete.structured_input_signature):
                    self._keep(concrete)
        elif isinstance(node, ConcreteFunction):
            self._keep(node)
        if has_values(node) and not isinstance(node, Variable):
            functions = _checkpoint_functions(node, self.objects.values(number))
            self.saveables[number] = saveable_name(node), len(self.nodes), len(self.nodes) + 1
            self.nodes += functions
            for function in functions:
                self._keep(function)

    def _keep(self, concrete: ConcreteFunction) -> None:
        graph, keywords = concrete.graph, concrete.flat_names
        if concrete.input_type is None or concrete._parameters is None:
            inputs = tuple(map(TensorSpec.from_tensor, graph.arguments)), {}  # type: ignore[var-annotated]
        else:
            inputs, kind = concrete.structured_input_signature, concrete.input_type
            places = saved_places(Arguments(kind.keys, _values(kind.keys, inputs), kind.metadata))
            if places != list(range(len(places))):
                graph = _reordered(graph, places)
                keywords = [keywords[places.index(place)] for place in sorted(set(places))]
        outputs = serving.output_specs(concrete.graph.structured_outputs)
        self.traces[concrete] = Trace(graph, inputs, outputs, keywords)

    def _trace_gradients(self) -> None:
        # A gradient function may itself have custom gradients, without end. Those are not saved.
        for graph in self.functions:
            for operation in graph.operations:
                if OWN_RULE in operation.attrs:
                    self.gradients[operation] = gradient = _gradient_function(operation)
                    specs = tuple(map(type_spec_from_value, gradient.arguments))
                    outputs = serving.output_specs(gradient.structured_outputs)
                    self.traces[gradient] = Trace(gradient, ((None, *specs), {}), outputs, [])
        self.functions = with_callees([*self.functions, *self.gradients.values()])

    def _bound_inputs(self, graph: FuncGraph) -> list[int]:
        forward = next((op.graph for op, g in self.gradients.items() if g is graph), None)
        return [self._node_for(tensor, graph, forward) for tensor in graph.external_captures]

    def _node_for(self, tensor: Tensor, graph: FuncGraph, forward: Any) -> int:
        if forward is not None and isinstance(tensor, SymbolicTensor):
            own = {id(outer): inner for outer, inner in forward.captures}.get(id(tensor), tensor)
            if own.graph is forward:
                self.nodes.append(Inner(own))
                return len(self.nodes) - 1
        if id(tensor) not in self._captured:
            if not isinstance(tensor, EagerTensor) or tensor.dtype in _OPAQUE:
                raise AssertionError(_untracked(graph, tensor))
            self._captured[id(tensor)] = len(self.nodes)
            self.nodes.append(tensor)
        return self._captured[id(tensor)]


_OPAQUE = (dtypes.resource, dtypes.variant)


def _untracked(graph: FuncGraph, tensor: Tensor) -> str:
    users = [variable.name for variable in graph.variables if variable.handle is tensor]
    what = f"the variable {users[0]}" if users else f"a {tensor.dtype.name} tensor"
    return (
        f"{graph.name} uses {what}, which is untracked: the object being saved does not lead to "
        "it. Assign it, or whatever owns it, to an attribute of that object."
    )


def has_distributed_variables(root: Any) -> bool:
    """Whether the functions may have been traced for several copies of a variable."""
    nodes = map(_unwrapped, ObjectGraph(root).nodes)
    return any(isinstance(x, Variable) and hasattr(x, "distribute_strategy") for x in nodes)


def _unwrapped(child: Any) -> Any:
    """A Keras variable is saved as the tf.Variable that it holds."""
    is_wrapper = hasattr(type(child), "_write_object_proto") and not isinstance(child, Variable)
    inner = getattr(child, "value", None) if is_wrapper else None
    return inner if isinstance(inner, Variable) else child


def _function(body: Callable[..., Any], name: str) -> Function:
    body.__name__ = name
    return Function(body, Options(autograph=False))


def _traced(resource: Trackable, name: str) -> Function:
    def method() -> Any:
        result = getattr(resource, name)()
        return result if name == "_create_resource" else 1

    function = _function(method, name.strip("_"))
    function.get_concrete_function()
    return function


def _checkpoint_functions(node: Any, values: Mapping[str, Tensor]) -> list[ConcreteFunction]:
    """The functions that give and take an object's values, in the forms that `revived` has."""
    specs = {name: TensorSpec(None, value.dtype) for name, value in values.items()}

    def save() -> dict[str, Tensor]:
        items = node._serialize_to_tensors().items()
        return {name: convert(value() if callable(value) else value) for name, value in items}

    def restore(restored_tensors: dict[str, Tensor]) -> int:
        node._restore_from_tensors(restored_tensors)
        return 1

    def save_records(checkpoint_key: Tensor) -> list[dict[str, Any]]:
        items = save().items()
        return [{"name": checkpoint_key + name, "slice_spec": "", "tensor": t} for name, t in items]

    def restore_records(*tensors: Tensor) -> int:
        return restore(dict(zip(specs, tensors, strict=True)))

    forms: list[tuple[Any, ...]] = [(save,), (restore, specs)]
    if saveable_name(node):
        forms = [(save_records, TensorSpec([], dtypes.string)), (restore_records, *specs.values())]
    return [_function(f, f.__name__).get_concrete_function(*args) for f, *args in forms]


def _is_encodable(value: Any) -> bool:
    try:
        structures.encode(value)
    except structures.UnencodableError:
        return False
    return True


def _values(keys: tuple[str, ...], inputs: Any) -> tuple[Any, ...]:
    args, kwargs = inputs
    return (*args, *(kwargs[key] for key in keys[len(args) :]))


def _reordered(graph: FuncGraph, places: list[int]) -> FuncGraph:
    def call(*inputs: Tensor) -> list[Tensor]:
        return call_graph(graph, [*(inputs[place] for place in places), *graph.external_captures])

    specs = [graph.arguments[places.index(place)].spec for place in sorted(set(places))]
    return trace(graph.name, call, specs)


def _gradient_function(operation: Operation) -> FuncGraph:
    """The custom gradient of an IdentityN: from its outputs' gradients to its inputs'."""
    outputs, call = operation.outputs, Call(operation.definition, operation.inputs, operation.attrs)

    def gradient(*grads: Tensor) -> tuple[Any, ...]:
        given = [g if sums.differentiable(y) else None for g, y in zip(grads, outputs, strict=True)]
        return tuple(operation.attrs[OWN_RULE](call, outputs, given, [True] * len(outputs)))

    specs: list[Spec] = list(map(sums.gradient_spec, outputs))
    return trace("custom_gradient", gradient, specs)


def parameters_of(function: Function | ConcreteFunction) -> inspect.Signature | None:
    return None if function._parameters is None else function._parameters.signature
