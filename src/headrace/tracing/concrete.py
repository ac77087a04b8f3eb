"""One trace of a function, and the short path by which a repeated call reaches it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from headrace.core import nest
from headrace.core.errors import InvalidArgumentError
from headrace.core.registry import HOOKS
from headrace.core.spec import Array
from headrace.core.state import announce, state
from headrace.core.tensor import EagerTensor, Tensor
from headrace.core.trackable import Trackable
from headrace.core.type_spec import TensorSpec
from headrace.core.variable import Variable, VariableSpec
from headrace.graph.calls import call_graph
from headrace.graph.func_graph import FuncGraph
from headrace.graph.graph import outermost_graph
from headrace.tracing.parameters import Parameters
from headrace.tracing.trace_type import (
    Aliases,
    Constant,
    Node,
    fingerprint,
    leaves,
    tensors_of,
    type_of,
)

# One trace with open sizes can serve any number of shapes, so the shortcuts to it need a limit.
_MOST_SHORTCUTS = 4096


class GraphCallable(Trackable):
    """Remembers which trace served each kind of call, so that the next one skips all matching."""

    _parameters: Parameters | None
    # Set on Function by tf.config.run_functions_eagerly.
    _bypass = False
    _is_traced = True

    def __init__(self) -> None:
        self._shortcuts: dict[Hashable, ConcreteFunction] = {}
        # The same for calls on plain tensors alone, when nothing observes them.
        self._direct: dict[Hashable, Callable[[list[Array]], Any]] = {}
        self._calls = 0

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._bypass:
            return self._call_python(args, kwargs)
        self._calls += 1
        if kwargs or state.stack:
            return self._call(args, kwargs, None)
        arrays, parts = [], []
        for value in args:
            if type(value) is not EagerTensor:
                return self._call(args, kwargs, None)
            arrays.append(array := value._array)
            parts.append(array.shape)
            parts.append(value.dtype)
        direct = self._direct.get(key := tuple(parts))
        return self._call(args, kwargs, key) if direct is None else direct(arrays)

    def _call(self, args: Sequence[Any], kwargs: Mapping[str, Any], plain: Hashable) -> Any:
        """`plain` is the call's key among the direct ones, if it can be one."""
        tensors: list[Tensor] = []
        aliases: Aliases = {}
        parts: list[Any] = []
        try:
            for value in args:
                if type(value) is EagerTensor:
                    tensors.append(value)
                    parts.append((value._array.shape, value.dtype))
                else:
                    parts.append(fingerprint(value, tensors, aliases))
            if kwargs:
                for name in self._parameters.in_order(kwargs) if self._parameters else kwargs:
                    parts += name, fingerprint(kwargs[name], tensors, aliases)
        except TypeError:
            # Matching will either convert the argument to fit a signature, or say what is wrong.
            concrete, tensors = self._match(args, kwargs)
            return concrete.call_flat(tensors)
        if state.stack:
            for _, variable in aliases.values():
                announce(variable)
            parts.append(outermost_graph())
        key = state.standpoint, *parts
        try:
            concrete = self._shortcuts[key]
        except KeyError:
            pass
        else:
            if plain is not None and (direct := concrete.direct(tensors)):
                self._direct[plain] = direct
            return concrete.call_flat(tensors)
        concrete, inputs = self._match(args, kwargs)
        if _described(inputs) == _described(tensors) and self._keeps_order(concrete, args, kwargs):
            if len(self._shortcuts) >= _MOST_SHORTCUTS:
                self._shortcuts, self._direct = {}, {}
            self._shortcuts[key] = concrete
        return concrete.call_flat(inputs)

    def _match(
        self, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[ConcreteFunction, list[Tensor]]:
        """The trace for this call, and its inputs."""
        raise NotImplementedError

    def _keeps_order(
        self, concrete: ConcreteFunction, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> bool:
        """Whether the trace takes this call's tensors in the order of its parameters."""
        return True

    def _call_python(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        raise NotImplementedError


def _described(tensors: Sequence[Tensor]) -> list[Any]:
    return [(tensor.dtype, tensor.shape) for tensor in tensors]


class ConcreteFunction(GraphCallable):
    """A graph that can be called like the Python function from which it was traced.

    It also takes its tensors flat, by position or by the names of the graph's inputs.
    """

    def __init__(
        self, graph: FuncGraph, parameters: Parameters | None = None, input_type: Node | None = None
    ) -> None:
        super().__init__()
        self.graph, self._parameters, self.input_type = graph, parameters, input_type

    @cached_property
    def _output_dtypes(self) -> list[Any]:
        return [tensor.dtype for tensor in self.graph.outputs]

    @cached_property
    def _pack(self) -> Callable[[Iterator[Tensor]], Any]:
        return _packer(self.graph.structured_outputs)

    @cached_property
    def flat_names(self) -> list[str]:
        """The keyword for each tensor, when they are passed flat."""
        return [tensor.op.name for tensor in self.graph.arguments]

    def call_flat(self, inputs: list[Tensor]) -> Any:
        """Calls the graph on tensors that are known to fit its arguments."""
        if not state.stack and (captured := self._captured_arrays) is not None:
            arrays = [tensor._array for tensor in inputs if type(tensor) is EagerTensor]
            if len(arrays) == len(inputs):
                results = self.graph.run(arrays + captured)
                return self._pack(map(EagerTensor, results, self._output_dtypes))
        return self._pack(iter(call_graph(self.graph, inputs + self.graph.external_captures)))

    def direct(self, inputs: list[Tensor]) -> Callable[[list[Array]], Any] | None:
        """The quickest call on the values of plain tensors that have the shapes of these."""
        if (captured := self._captured_arrays) is None:
            return None
        run = HOOKS["cpu"].narrowed(self.graph.run, [x._array for x in inputs] + captured)
        pack, types = self._pack, self._output_dtypes
        if pack is next:
            return lambda arrays: EagerTensor(run(arrays + captured)[0], types[0])
        return lambda arrays: pack(map(EagerTensor, run(arrays + captured), types))

    @cached_property
    def _captured_arrays(self) -> list[Array] | None:
        """None if calls have to be placed."""
        captures = self.graph.external_captures
        if self.graph.asks_for_devices or any(
            type(tensor) is not EagerTensor for tensor in captures
        ):
            return None
        return [tensor._array for tensor in captures]

    def _match(
        self, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[ConcreteFunction, list[Tensor]]:
        if self._parameters is None:
            return self, self._flat_inputs(args, kwargs)
        try:
            return self, self.structured_inputs(self._parameters.bind_given(args, kwargs))
        except TypeError as error:
            try:
                return self, self._flat_inputs(args, kwargs)
            except TypeError:
                raise error from None
            except InvalidArgumentError as wrong_dtype:
                raise wrong_dtype from None

    def _keeps_order(
        self, concrete: ConcreteFunction, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> bool:
        names = self._parameters.in_order(kwargs) if self._parameters else list(kwargs)
        places = [self.flat_names.index(name) for name in names if name in self.flat_names]
        return places == sorted(places)

    def structured_inputs(self, given: Mapping[str, Any]) -> list[Tensor]:
        """The inputs for these arguments. Those that were frozen into the trace may be left out."""
        expected = self.input_type
        assert expected is not None
        if extra := given.keys() - expected.keys:
            raise TypeError(f"{self.graph.name} was not traced with {', '.join(sorted(extra))}.")
        inputs = []
        for name, part in zip(expected.keys, expected.children, strict=True):
            if name in given:
                inputs += tensors_of(part, given[name], f"{self.graph.name}'s argument {name}")
            elif not all(isinstance(leaf, Constant) for leaf in leaves([part])):
                raise TypeError(f"{self.graph.name} is missing its argument {name}.")
        self._check_aliases(inputs)
        return inputs

    def _check_aliases(self, inputs: Sequence[Tensor]) -> None:
        """Two arguments that were traced as one variable have to be one again."""
        assert self.input_type is not None
        specs = [leaf for leaf in leaves([self.input_type]) if isinstance(leaf, VariableSpec)]
        slots = zip(self.graph.arguments, inputs, strict=True)
        handles = [tensor for slot, tensor in slots if slot.spec.contents is not None]
        first: dict[Any, Tensor] = {}
        for spec, handle in zip(specs, handles, strict=True):
            if spec.alias_id is not None and first.setdefault(spec.alias_id, handle) is not handle:
                raise TypeError(f"{self.graph.name} was traced with one variable in two arguments.")

    def _flat_inputs(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Tensor]:
        slots, names = self.graph.arguments, self.flat_names
        if len(args) > len(slots) or kwargs.keys() != set(names[len(args) :]):
            raise TypeError(
                f"{self.graph.name} takes the tensors ({', '.join(names)}), but was given "
                f"{len(args)} by position and ({', '.join(kwargs)}) by keyword."
            )
        inputs = []
        values = [*args, *(kwargs[name] for name in names[len(args) :])]
        for slot, name, value in zip(slots, names, values, strict=True):
            if not isinstance(value, Tensor | Variable):
                raise TypeError(f"{self.graph.name} needs a tensor for {name}, not {value!r:.80}.")
            if isinstance(value, Variable) and slot.spec.contents is not None:
                value = value.handle
            if value.dtype is not slot.dtype:
                raise InvalidArgumentError(
                    f"{self.graph.name} was traced for {name} of dtype {slot.dtype.name}, "
                    f"but was given {value.dtype.name}."
                )
            spec = TensorSpec(slot.shape, slot.dtype)
            inputs += tensors_of(spec, value, f"{self.graph.name}'s argument {name}")
        return inputs

    @property
    def name(self) -> bytes:
        """The name of the graph's FunctionDef."""
        return self.graph.function_name.encode()

    @property
    def inputs(self) -> list[Any]:
        """The graph's inputs: the arguments, and then the captures."""
        return self.graph.inputs

    @property
    def outputs(self) -> list[Any]:
        return self.graph.outputs

    @property
    def captured_inputs(self) -> list[Tensor]:
        """The outer tensors that each call passes after the arguments."""
        return list(self.graph.external_captures)

    @property
    def structured_input_signature(self) -> Any:
        """`(args, kwargs)` as traced, with a spec in place of each tensor."""
        return self.graph.structured_input_signature

    @property
    def structured_outputs(self) -> Any:
        return self.graph.structured_outputs

    @property
    def output_shapes(self) -> Any:
        return nest.map_structure(lambda x: getattr(x, "shape", None), self.structured_outputs)

    @property
    def output_dtypes(self) -> Any:
        return nest.map_structure(lambda x: getattr(x, "dtype", None), self.structured_outputs)

    @property
    def variables(self) -> tuple[Variable, ...]:
        return self.graph.variables

    @property
    def trainable_variables(self) -> tuple[Variable, ...]:
        return self.graph.trainable_variables

    @property
    def function_def(self) -> Any:
        """The graph as a FunctionDef."""
        from headrace.graph import exporting

        return exporting.function_def(self.graph)

    @property
    def function_type(self) -> inspect.Signature:
        """A signature whose annotations are the trace types of the arguments and the result."""
        if (root := self.input_type) is None:
            named = {t.op.name: TensorSpec.from_tensor(t) for t in self.graph.arguments}
        else:
            named = dict(zip(root.keys, root.children, strict=True))
        positional = len(named) if root is None else root.metadata
        kinds = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY
        parameters = [
            inspect.Parameter(_identifier(name), kinds[place >= positional], annotation=part)
            for place, (name, part) in enumerate(named.items())
        ]
        return inspect.Signature(parameters, return_annotation=type_of(self.structured_outputs, {}))

    def pretty_printed_signature(self, verbose: bool = True) -> str:
        """The types of the arguments, the result and the captures, one to a line."""
        signature = self.function_type
        if not verbose:
            return str(signature)
        parameters = signature.parameters.values()
        sections = {
            "Input Parameters": [f"{p.name} ({p.kind.name}): {p.annotation}" for p in parameters],
            "Output Type": [signature.return_annotation],
            "Captures": [f"{id(t)}: {type_of(t, {})}" for t in self.captured_inputs],
        }
        return "\n".join(
            f"{title}:" + "".join(f"\n  {line}" for line in lines or [None])
            for title, lines in sections.items()
        )

    def __str__(self) -> str:
        return f"ConcreteFunction {self.pretty_printed_signature()}"

    def __repr__(self) -> str:
        return f"<ConcreteFunction {self.function_type} at {id(self):#x}>"


def _identifier(name: str) -> str:
    cleaned = "".join(letter if letter.isalnum() else "_" for letter in name)
    return cleaned if cleaned.isidentifier() else f"arg_{cleaned}"


def _packer(structure: Any) -> Callable[[Iterator[Tensor]], Any]:
    """A function from a call's flat results to the structure that the traced function returned."""
    if type(structure) in (tuple, list) and all(isinstance(x, Tensor) for x in structure):
        return type(structure)
    return _part_packer(structure)


def _part_packer(structure: Any) -> Callable[[Iterator[Tensor]], Any]:
    kind = nest.kind_of(structure, expand_composites=True)
    if kind is None:
        return next if structure is not None else lambda results: None
    parts = [_part_packer(child) for child in kind.children(structure)]
    if type(structure) is dict:
        named = list(zip(nest.sorted_keys(structure), parts, strict=True))
        return lambda results: structure | {key: pack(results) for key, pack in named}
    return lambda results: kind.rebuild(structure, [pack(results) for pack in parts])
