"""Variables in collections, their initialisation, and updates written as functions."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import headrace as tf
from headrace.composites.indexed_slices import IndexedSlices
from headrace.core import variable as core
from headrace.core.conversion import convert
from headrace.core.tensor import Tensor
from headrace.graph.defaults import default_graph
from headrace.graph.graph import GraphKeys, current_graph
from headrace.graph.operation import Operation

__all__ = [
    "Variable",
    "assign",
    "assign_add",
    "assign_sub",
    "global_variables",
    "global_variables_initializer",
    "initialize_all_variables",
    "initialize_local_variables",
    "initialize_variables",
    "is_variable_initialized",
    "local_variables",
    "local_variables_initializer",
    "model_variables",
    "moving_average_variables",
    "report_uninitialized_variables",
    "scatter_add",
    "scatter_div",
    "scatter_max",
    "scatter_min",
    "scatter_mul",
    "scatter_nd_add",
    "scatter_nd_sub",
    "scatter_nd_update",
    "scatter_sub",
    "scatter_update",
    "tables_initializer",
    "trainable_variables",
    "variables_initializer",
]


class _AnyVariable(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, core.Variable)


class Variable(metaclass=_AnyVariable):
    """Makes a tf.Variable, and under a graph puts it in `collections`, by default the global ones.

    Every variable is a resource variable, whatever `use_resource` says.
    """

    def __new__(
        cls,
        initial_value: Any = None,
        trainable: bool | None = None,
        collections: Iterable[Any] | None = None,
        validate_shape: bool = True,
        caching_device: Any = None,
        name: str | None = None,
        variable_def: Any = None,
        dtype: Any = None,
        expected_shape: Any = None,
        import_scope: str | None = None,
        constraint: Any = None,
        use_resource: bool | None = None,
        synchronization: Any = core.VariableSynchronization.AUTO,
        aggregation: Any = core.VariableAggregation.NONE,
        shape: Any = None,
    ) -> Any:
        if not isinstance(collections, list | tuple | set | None):
            raise ValueError(f"collections must be a list of keys, not {collections!r:.80}.")
        settings = caching_device, name, variable_def, dtype, import_scope, constraint
        variable = core.Variable(
            initial_value, trainable, validate_shape, *settings, synchronization, aggregation, shape
        )
        variable.shape.assert_is_compatible_with(expected_shape)
        if collections is not None and (graph := current_graph()) is not None:
            for key in (GraphKeys.GLOBAL_VARIABLES, *collections):
                members = graph.get_collection_ref(key)
                if members and members[-1] is variable:
                    members.pop()
            graph.add_to_collections(collections, variable)
        return variable


def _collection(key: str, description: str) -> Callable[..., list[Any]]:
    def members(scope: str | None = None) -> list[Any]:
        return default_graph().get_collection(key, scope)

    members.__doc__ = f"The default graph's {description}; with `scope`, those named under it."
    return members


global_variables = _collection(GraphKeys.GLOBAL_VARIABLES, "shared variables")
local_variables = _collection(GraphKeys.LOCAL_VARIABLES, "temporary variables")
model_variables = _collection(GraphKeys.MODEL_VARIABLES, "variables for inference")
moving_average_variables = _collection(GraphKeys.MOVING_AVERAGE_VARIABLES, "averaged variables")
trainable_variables = _collection(GraphKeys.TRAINABLE_VARIABLES, "trainable variables")


def variables_initializer(var_list: Iterable[Any], name: str = "init") -> Operation | None:
    """An operation that gives these variables their initial values."""
    return tf.group([variable.initializer for variable in var_list], name=name)


def global_variables_initializer() -> Operation | None:
    """An operation that initialises the global variables."""
    return variables_initializer(global_variables())


def local_variables_initializer() -> Operation | None:
    """An operation that initialises the local variables."""
    return variables_initializer(local_variables())


initialize_variables = variables_initializer
initialize_all_variables = global_variables_initializer
initialize_local_variables = local_variables_initializer


def tables_initializer(name: str = "init_all_tables") -> Operation | None:
    """An operation that fills the default graph's lookup tables."""
    return tf.group(default_graph().get_collection(GraphKeys.TABLE_INITIALIZERS), name=name)


def is_variable_initialized(variable: core.Variable) -> Tensor:
    """Whether the variable has a value."""
    return variable.is_initialized()


def report_uninitialized_variables(
    var_list: Iterable[Any] | None = None, name: str = "report_uninitialized_variables"
) -> Tensor:
    """The names of those variables, by default the global and local ones, that have no value."""
    variables = global_variables() + local_variables() if var_list is None else list(var_list)
    with tf.name_scope(name):
        names = convert([variable.name.removesuffix(":0") for variable in variables], tf.string)
        ready = convert([variable.is_initialized() for variable in variables], tf.bool)
        return tf.boolean_mask(names, ~ready)


def assign(
    ref: Any, value: Any, validate_shape: Any = None, use_locking: Any = None, name: Any = None
) -> Any:
    """Replaces a variable's value, which must fit its declared shape, and gives the new value."""
    return ref.assign(value, name=name)


def assign_add(ref: Any, value: Any, use_locking: Any = None, name: str | None = None) -> Any:
    """Adds to a variable, and gives the new value."""
    return ref.assign_add(value, name=name)


def assign_sub(ref: Any, value: Any, use_locking: Any = None, name: str | None = None) -> Any:
    """Subtracts from a variable, and gives the new value."""
    return ref.assign_sub(value, name=name)


def _scatter(method: str, locks: bool = False) -> Callable[..., Any]:
    def scatter(
        ref: Any, indices: Any, updates: Any, use_locking: bool = locks, name: str | None = None
    ) -> Any:
        if "_nd_" in method:
            return getattr(ref, method)(indices, updates, name=name)
        return getattr(ref, method)(IndexedSlices(updates, indices), name=name)

    scatter.__name__, scatter.__doc__ = method, f"Calls the variable's {method}."
    return scatter


scatter_add = _scatter("scatter_add")
scatter_div = _scatter("scatter_div")
scatter_max = _scatter("scatter_max")
scatter_min = _scatter("scatter_min")
scatter_mul = _scatter("scatter_mul")
scatter_sub = _scatter("scatter_sub")
scatter_update = _scatter("scatter_update", locks=True)
scatter_nd_add = _scatter("scatter_nd_add")
scatter_nd_sub = _scatter("scatter_nd_sub")
scatter_nd_update = _scatter("scatter_nd_update", locks=True)
