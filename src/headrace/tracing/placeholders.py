"""The stand-ins that a function receives while it is traced, and the specs that describe them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from headrace.core import dtypes, nest
from headrace.core.operators import Reference
from headrace.core.spec import Spec
from headrace.core.tensor import Tensor
from headrace.core.type_spec import TensorSpec, TypeSpec
from headrace.core.variable import Variable, VariableSpec
from headrace.graph.func_graph import FuncGraph
from headrace.tracing.parameters import Arguments
from headrace.tracing.trace_type import Constant, Node, container_kind, map_leaves


def stand_ins(graph: FuncGraph, input_type: Node, arguments: Arguments) -> Arguments:
    """The arguments, with new inputs of the graph in place of their tensors."""
    variables: dict[int, Variable] = {}

    def stand_in(leaf_type: Any, value: Any, path: nest.Path) -> Any:
        if isinstance(leaf_type, Constant):
            return value
        if not isinstance(leaf_type, VariableSpec):
            return leaf_type.placeholder_value(PlaceholderContext(graph, path[0]))
        contents = Spec.of(leaf_type.dtype, leaf_type.shape)
        handle = graph.add_argument(Spec(dtypes.resource, (), contents=contents), path[0])
        name = value._shared_name if isinstance(value, Variable) else path[0]
        variable = Variable.from_handle(handle, leaf_type.trainable, name)
        alias = leaf_type.alias_id
        return variable if alias is None else variables.setdefault(alias, variable)

    return _mapped(stand_in, input_type, arguments)


class PlaceholderContext:
    """What a trace type's `placeholder_value` is given, and hands on to the specs within it."""

    def __init__(self, graph: FuncGraph, name: str) -> None:
        self._graph, self._name = graph, name

    def placeholder(self, spec: TensorSpec) -> Tensor:
        return self._graph.add_argument(Spec.of(spec.dtype, spec.shape), spec.name or self._name)

    def placeholders(self, spec: TypeSpec) -> Any:
        return nest.map_structure(self.placeholder, spec, expand_composites=True)


@contextmanager
def unchanged(arguments: Arguments, function_name: str) -> Iterator[None]:
    """Refuses changes to the containers among the stand-ins, which no caller would ever see."""
    before = list(map(_contents, arguments.values))
    yield
    for name, value, old in zip(arguments.names, arguments.values, before, strict=True):
        if _contents(value) != old:
            raise ValueError(
                f"{function_name} modifies its argument {name}, which a traced function cannot do "
                "for its caller. Modify a copy, and return that."
            )


def _contents(value: Any) -> Any:
    if (kind := container_kind(value)) is None:
        return Reference(value)
    # These may build their children anew each time that they are asked for them.
    if kind is nest.CUSTOM:
        return None
    return list(nest.keys_of(value, kind)), list(map(_contents, kind.children(value)))


def described(input_type: Node, arguments: Arguments) -> Arguments:
    """The arguments, with a spec for each tensor. It keeps no object alive."""

    def describe(leaf_type: Any, value: Any, path: nest.Path) -> Any:
        if isinstance(leaf_type, TensorSpec) and not leaf_type.name:
            return TensorSpec.from_spec(leaf_type, "_".join(map(str, path)))
        return value if isinstance(leaf_type, Constant) and not leaf_type.is_weak else leaf_type

    return _mapped(describe, input_type, arguments)


def _mapped(function: Any, input_type: Node, arguments: Arguments) -> Arguments:
    parts = zip(arguments.names, input_type.children, arguments.values, strict=True)
    values = [map_leaves(function, part, value, (name,)) for name, part, value in parts]
    return arguments._replace(values=tuple(values))
