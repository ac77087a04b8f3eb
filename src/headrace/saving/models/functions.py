"""The functions of a loaded model. Each gets its graph when that is first needed."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from headrace.core import dtypes, nest
from headrace.core.spec import Spec
from headrace.core.tensor import Tensor
from headrace.core.type_spec import TensorSpec, TypeSpec
from headrace.core.variable import VariableSpec
from headrace.graph.func_graph import FuncGraph
from headrace.ops import movement
from headrace.saving.models.library import ModelLibrary
from headrace.saving.models.structures import flat_specs
from headrace.tracing.concrete import ConcreteFunction, GraphCallable
from headrace.tracing.function import Function, Options
from headrace.tracing.parameters import Arguments, Parameters
from headrace.tracing.trace_type import Node


def saved_places(arguments: Arguments) -> list[int]:
    """For each input of a trace of these specs, its place among the inputs of the FunctionDef.

    A FunctionDef takes keyword arguments in sorted order, and each variable only once.
    """
    specs = dict(zip(arguments.names, map(flat_specs, arguments.values), strict=True))
    count = arguments.positional
    places: dict[Any, int] = {}
    of_argument = {}
    for name in (*arguments.names[:count], *sorted(arguments.names[count:])):
        keys = [getattr(spec, "alias_id", None) for spec in specs[name]]
        of_argument[name] = [
            places.setdefault(object() if key is None else key, len(places)) for key in keys
        ]
    return [place for name in arguments.names for place in of_argument[name]]


def _with_signature(function: Any, signature: inspect.Signature | None) -> Any:
    function.__signature__ = signature
    return function


class LoadedTrace(ConcreteFunction):
    """A concrete function of a loaded model. Subclasses say what it takes, and fill its graph."""

    def __init__(self, library: ModelLibrary, name: str) -> None:
        GraphCallable.__init__(self)
        self._library, self._name = library, name

    def _input_specs(self) -> tuple[Sequence[Any], Mapping[str, Any]]:
        """The arguments and keyword arguments, with a spec for each tensor."""
        raise NotImplementedError

    def _declared_parameters(self) -> inspect.Signature | None:
        return None

    def _fill(self, graph: FuncGraph, inputs: list[Tensor]) -> Any:
        """Adds the ops to the current graph, and gives the structure of results."""
        raise NotImplementedError

    @cached_property
    def structured_input_signature(self) -> Any:
        with self._library.importing():
            return self._input_specs()

    @cached_property
    def _parameters(self) -> Parameters:  # type: ignore[override]
        with self._library.importing():
            declared = _with_signature(lambda *args, **kwargs: None, self._declared_parameters())
        with suppress(TypeError):
            parameters = Parameters(declared, self._name)
            parameters.bind(*self.structured_input_signature)
            return parameters
        return Parameters(lambda *args, **kwargs: None, self._name)

    @cached_property
    def _arguments(self) -> Arguments:
        return self._parameters.bind(*self.structured_input_signature)

    @cached_property
    def input_type(self) -> Node:  # type: ignore[override]
        return self._arguments.trace_type()

    @cached_property
    def graph(self) -> FuncGraph:  # type: ignore[override]
        with self._library.importing():
            # Another thread may have built it meanwhile.
            return vars(self).get("graph") or vars(self).setdefault("graph", self._built())

    def _built(self) -> FuncGraph:
        graph, arguments = FuncGraph(self._name), self._arguments
        graph.structured_input_signature = self.structured_input_signature
        for name, value in zip(arguments.names, arguments.values, strict=True):
            for spec in flat_specs(value):
                contents = Spec.of(spec.dtype, spec.shape)
                if isinstance(spec, VariableSpec):
                    graph.add_argument(Spec(dtypes.resource, (), contents=contents), name)
                else:
                    graph.add_argument(contents, spec.name or name)
        slots = dict(zip(saved_places(arguments), graph.arguments, strict=True))
        with graph.as_default():
            graph.set_outputs(self._fill(graph, [slots[place] for place in sorted(slots)]))
            graph.set_outputs(graph.pack_outputs(map(movement.identity, graph.outputs)))
        return graph


def packed(specs: Any, tensors: Sequence[Tensor]) -> Any:
    """The tensors in a structure of specs, whose other leaves stand for no tensor."""
    specs = nest.map_structure(lambda leaf: leaf if isinstance(leaf, TypeSpec) else None, specs)
    leaves = nest.flatten(specs, expand_composites=True)
    slots = [leaf for leaf in leaves if isinstance(leaf, TensorSpec)]
    for slot, tensor in zip(slots, tensors, strict=True):
        if slot.dtype is not dtypes.resource and slot.shape.is_compatible_with(tensor.shape):
            tensor.set_shape(slot.shape)
    remaining = iter(tensors)
    return nest.pack_sequence_as(specs, [leaf and next(remaining) for leaf in leaves], True)


class LoadedFunction(Function):
    """A tf.function whose Python is gone, so that it serves only calls that fit a saved trace."""

    def __init__(
        self,
        name: str,
        traces: Sequence[ConcreteFunction],
        signature: inspect.Signature | None,
        input_signature: tuple[Any, ...] | None,
    ) -> None:
        def restored(*args: Any, **kwargs: Any) -> Any:
            trace, inputs = self._match(args, kwargs)
            return trace.call_flat(inputs)

        restored.__name__ = restored.__qualname__ = name
        function: Callable[..., Any] = _with_signature(restored, signature)
        super().__init__(function, Options(input_signature, autograph=False))
        self.concrete_functions = list(traces)

    def _list_all_concrete_functions(self) -> list[ConcreteFunction]:
        return list(self.concrete_functions)

    def _match(
        self, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[ConcreteFunction, list[Tensor]]:
        if not self.concrete_functions:
            raise ValueError(
                f"{self.name} has zero restored functions, because it was never traced before the "
                "model was saved. Call it before saving, or give it an input_signature."
            )
        given = self._parameters.bind(args, kwargs)
        values = dict(zip(given.names, given.values, strict=True))
        fitting, refusals = [], []
        for trace in self.concrete_functions:
            try:
                fitting.append((trace, trace.structured_inputs(values)))
            except TypeError as error:
                refusals.append(f"\n  {error}")
        if not fitting:
            raise (ValueError if self.input_signature is None else TypeError)(
                f"{self.name} was saved with {len(refusals)} traces, and a loaded function cannot "
                f"be traced again. None of them fits these arguments.{''.join(refusals)}"
            )
        if len(fitting) > 1:
            # One that needs no conversion is better, and then one that fixes more sizes.
            wanted = given.trace_type()
            fitting = [p for p in fitting if wanted.is_subtype_of(p[0].input_type)] or fitting
        best = fitting[0]
        for other in fitting[1:]:
            assert other[0].input_type is not None
            best = other if other[0].input_type.is_subtype_of(best[0].input_type) else best
        return best
