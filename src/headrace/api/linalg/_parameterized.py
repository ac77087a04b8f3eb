"""What the built-in linear operators share: each is a function of its constructor's arguments."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from headrace.api.linalg._operator import Hint, LinearOperator
from headrace.core import dtypes, nest
from headrace.core.conversion import convert
from headrace.core.dtypes import DType
from headrace.core.errors import InvalidArgumentError
from headrace.core.operators import Operators, Reference
from headrace.core.shapes import TensorShape
from headrace.core.spec import Spec, broadcast_dims, dims_of
from headrace.core.tensor import Tensor
from headrace.core.type_spec import CompositeTensor, TypeSpec, type_spec_from_value
from headrace.core.variable import Variable
from headrace.ops import movement

HINTS = ("is_non_singular", "is_self_adjoint", "is_positive_definite", "is_square")


class Parameterized(LinearOperator, CompositeTensor):
    """An operator that can be rebuilt from its arguments, and so pass through graphs."""

    def __init__(self, dtype: DType, arguments: Mapping[str, Any], **implied: Hint) -> None:
        """Takes the `locals()` of a subclass's constructor, and the hints its structure implies."""
        code = arguments["__class__"].__init__.__code__
        parameters = {key: arguments[key] for key in code.co_varnames[1 : code.co_argcount]}
        hints = {key: parameters[key] for key in HINTS}
        for key, value in implied.items():
            if value is not None and hints[key] not in (None, value):
                raise ValueError(f"For this {type(self).__name__}, {key} can only be {value}.")
            hints[key] = hints[key] if value is None else value
        super().__init__(dtype, name=parameters["name"], parameters=parameters, **hints)

    def _hints(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in HINTS}

    def _shape_tensor(self) -> Tensor:
        # This is reached only in a graph, where the compiler keeps nothing but the sizes.
        return movement.shape(self._to_dense())

    @property
    def _type_spec(self) -> OperatorSpec:
        specs, constants = {}, {}
        for key, value in self._parameters.items():
            leaves = nest.flatten(value)
            if leaves and all(isinstance(leaf, Tensor | CompositeTensor) for leaf in leaves):
                specs[key] = nest.map_structure(type_spec_from_value, value)
            else:
                constants[key] = nest.map_structure(_by_identity, value)
        return OperatorSpec(type(self), specs, constants)


def _by_identity(value: Any) -> Any:
    return value.ref() if isinstance(value, Operators) else value


def _dereferenced(value: Any) -> Any:
    return value.deref() if isinstance(value, Reference) else value


class OperatorSpec(TypeSpec):
    """An operator's class, the specs of the arguments that hold tensors, and the others' values.

    A variable counts as a value, by its identity.
    """

    def __init__(self, kind: type, specs: dict[str, Any], constants: dict[str, Any]) -> None:
        self._kind, self._specs, self._constants = kind, specs, constants

    @property
    def value_type(self) -> type:
        return self._kind

    @property
    def _component_specs(self) -> dict[str, Any]:
        return self._specs

    def _serialize(self) -> tuple[Any, ...]:
        return self._kind, self._specs, self._constants

    def _to_components(self, value: LinearOperator) -> dict[str, Any]:
        return {key: value.parameters[key] for key in self._specs}

    def _from_components(self, components: Any) -> LinearOperator:
        return self._kind(**components, **nest.map_structure(_dereferenced, self._constants))


def held(value: Any, rank: int = 0, hint: DType | None = None) -> Any:
    """A parameter of at least this rank. A variable stays one, and is read at each use."""
    value = value if isinstance(value, Variable) else convert(value, hint=hint)
    value.shape.with_rank_at_least(rank)
    return value


def inexact(value: Any, rank: int) -> Any:
    value = held(value, rank)
    if value.dtype not in dtypes.INEXACT:
        raise TypeError(f"This operator needs floats or complex numbers, not {value.dtype.name}.")
    return value


def matrix_shape(batches: Iterable[TensorShape], rows: Any, columns: Any) -> TensorShape:
    """The shape of matrices whose batch shape is the broadcast of these."""
    try:
        batch = broadcast_dims("A linear operator", *map(dims_of, batches))
    except InvalidArgumentError as error:
        raise ValueError(error.message) from None
    return Spec(dtypes.float32, batch).shape.concatenate([rows, columns])
