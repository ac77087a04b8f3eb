"""Variables that are shared by name: get_variable, variable_scope and templates."""

from __future__ import annotations

import enum
import inspect
import itertools
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from headrace.api.compat.v1 import _graphs
from headrace.api.compat.v1._initializers import glorot_uniform_initializer, zeros_initializer
from headrace.api.compat.v1._variables import Variable
from headrace.core import dtypes
from headrace.core.dtypes import as_dtype
from headrace.core.shapes import TensorShape
from headrace.core.tensor import executing_eagerly
from headrace.core.variable import VariableAggregation, VariableSynchronization
from headrace.graph import scopes
from headrace.graph.defaults import default_graph
from headrace.graph.graph import GraphKeys

__all__ = [
    "AUTO_REUSE",
    "VariableScope",
    "get_variable",
    "get_variable_scope",
    "make_template",
    "variable_scope",
]


class _Reuse(enum.Enum):
    AUTO_REUSE = 1


AUTO_REUSE = _Reuse.AUTO_REUSE


@dataclass(eq=False)
class VariableScope:
    """A prefix for the names that get_variable is given, and the defaults of its arguments."""

    reuse: Any
    name: str = ""
    initializer: Any = None
    regularizer: Any = None
    custom_getter: Any = None
    original_name_scope: str = ""
    dtype: Any = dtypes.float32
    constraint: Any = None

    def reuse_variables(self) -> None:
        self.reuse = True

    def set_initializer(self, initializer: Any) -> None:
        self.initializer = initializer

    def set_regularizer(self, regularizer: Any) -> None:
        self.regularizer = regularizer

    def get_collection(self, name: Any) -> list[Any]:
        """The items of a collection that are named under this scope."""
        return default_graph().get_collection(name, f"{self.name}/")

    def global_variables(self) -> list[Any]:
        return self.get_collection(GraphKeys.GLOBAL_VARIABLES)

    def trainable_variables(self) -> list[Any]:
        return self.get_collection(GraphKeys.TRAINABLE_VARIABLES)

    def _inner_name(self, name: str) -> str:
        return f"{self.name}/{name}" if self.name else name


@dataclass
class _Store:
    """What a graph remembers. It is kept in a collection, so that functions share their graph's."""

    current: VariableScope = field(default_factory=lambda: VariableScope(False))
    variables: dict[str, Any] = field(default_factory=dict)
    # The scopes entered so far within those that are open, which default names must avoid.
    entered: set[str] = field(default_factory=set)


def _store() -> _Store:
    held = default_graph().get_collection_ref(_Store)
    if not held:
        held.append(_Store())
    return held[0]


def get_variable_scope() -> VariableScope:
    """The innermost variable scope."""
    return _store().current


def _refuse_partitioner(partitioner: Any) -> None:
    if partitioner is not None:
        raise NotImplementedError("Partitioned variables are not implemented.")


@contextmanager
def variable_scope(
    name_or_scope: str | VariableScope | None,
    default_name: str | None = None,
    values: Any = None,
    initializer: Any = None,
    regularizer: Any = None,
    caching_device: Any = None,
    partitioner: Any = None,
    custom_getter: Any = None,
    reuse: Any = None,
    dtype: Any = None,
    use_resource: bool | None = None,
    constraint: Any = None,
    auxiliary_name_scope: bool = True,
) -> Iterator[VariableScope]:
    """A block within which get_variable prefixes names, and creates variables or reuses them.

    With `reuse=True` it only reuses, and with AUTO_REUSE it creates those that do not exist.
    """
    _refuse_partitioner(partitioner)
    with _graphs.name_scope(scopes.current_scope(), values=values), ExitStack() as stack:
        store = _store()
        outer, entered = store.current, set(store.entered)
        if isinstance(name_or_scope, VariableScope):
            base, name = name_or_scope, name_or_scope.name
            label = name.rpartition("/")[2]
        else:
            label = _label(store, name_or_scope, default_name, reuse)
            base, name = outer, outer._inner_name(label)
        if auxiliary_name_scope and label:
            stack.enter_context(scopes.name_scope(label))
        if custom_getter is not None and base.custom_getter is not None:
            custom_getter = partial(_nested_getter, custom_getter, base.custom_getter)
        given = {
            "reuse": reuse or None,
            "initializer": initializer,
            "regularizer": regularizer,
            "custom_getter": custom_getter,
            "dtype": dtype,
            "constraint": constraint,
            "original_name_scope": scopes.current_scope() if base is outer else None,
        }
        changes = {key: value for key, value in given.items() if value is not None}
        store.current = replace(base, name=name, **changes)
        store.entered.add(name)
        try:
            yield store.current
        finally:
            store.current = outer
            store.entered = (
                entered if isinstance(name_or_scope, VariableScope) else entered | {name}
            )


def _label(store: _Store, name: Any, default_name: str | None, reuse: Any) -> str:
    if name is not None:
        if not isinstance(name, str):
            raise TypeError(f"A variable scope is given by a name or a scope, not {name!r:.80}.")
        return name
    if default_name is None:
        raise TypeError("variable_scope needs name_or_scope or default_name.")
    if reuse:
        raise ValueError("A scope with a default name is new, so it has nothing to reuse.")
    labels = (f"{default_name}_{count}" if count else default_name for count in itertools.count())
    return next(label for label in labels if store.current._inner_name(label) not in store.entered)


def _nested_getter(inner: Any, outer: Any, getter: Any, *args: Any, **kwargs: Any) -> Any:
    return inner(partial(outer, getter), *args, **kwargs)


def get_variable(
    name: str,
    shape: Any = None,
    dtype: Any = None,
    initializer: Any = None,
    regularizer: Any = None,
    trainable: bool | None = None,
    collections: Any = None,
    caching_device: Any = None,
    partitioner: Any = None,
    validate_shape: bool = True,
    use_resource: bool | None = None,
    custom_getter: Any = None,
    constraint: Any = None,
    synchronization: Any = VariableSynchronization.AUTO,
    aggregation: Any = VariableAggregation.NONE,
) -> Any:
    """The variable of this name in the current scope, created or reused as the scope says.

    Eagerly, each call creates a new one, except within a template.
    """
    _refuse_partitioner(partitioner)
    scope = get_variable_scope()
    is_value = initializer is not None and not callable(initializer)
    getter = custom_getter or scope.custom_getter
    return (partial(getter, _get_or_create) if getter else _get_or_create)(
        scope._inner_name(name),
        shape=shape,
        dtype=dtype if dtype or is_value else scope.dtype,
        initializer=scope.initializer if initializer is None else initializer,
        regularizer=regularizer or scope.regularizer,
        reuse=scope.reuse,
        trainable=trainable,
        collections=collections,
        validate_shape=validate_shape,
        constraint=constraint or scope.constraint,
        synchronization=synchronization,
        aggregation=aggregation,
    )


def _get_or_create(
    name: str,
    shape: Any = None,
    dtype: Any = dtypes.float32,
    initializer: Any = None,
    regularizer: Any = None,
    reuse: Any = None,
    **settings: Any,
) -> Any:
    known = {} if executing_eagerly() and not _in_template() else _store().variables
    if name in known:
        return _reused(known[name], name, TensorShape(shape), dtype, reuse)
    if reuse is True and not executing_eagerly():
        raise ValueError(f"There is no variable {name} to reuse. Did you mean reuse=AUTO_REUSE?")
    initial_value = _initial_value(name, shape, dtype, initializer)
    with scopes.name_scope(None):
        variable = known[name] = Variable(initial_value, name=name, dtype=dtype, **settings)
        if regularizer is not None and not executing_eagerly():
            with scopes.name_scope(f"{name}/Regularizer/"):
                if (loss := regularizer(variable)) is not None:
                    default_graph().add_to_collection(GraphKeys.REGULARIZATION_LOSSES, loss)
    return variable


def _reused(variable: Any, name: str, shape: TensorShape, dtype: Any, reuse: Any) -> Any:
    if not reuse:
        raise ValueError(f"The variable {name} exists. Did you mean reuse=True or AUTO_REUSE?")
    if not shape.is_compatible_with(variable.shape) or (dtype and variable.dtype != dtype):
        raise ValueError(f"{variable!r} cannot be reused with shape {shape} and dtype {dtype!r}.")
    return variable


def _initial_value(name: str, shape: Any, dtype: Any, initializer: Any) -> Any:
    if initializer is not None and not callable(initializer):
        if shape is not None:
            raise ValueError(f"The initializer of {name} is a value, so it takes no shape.")
        return initializer
    if initializer is None:
        floating = as_dtype(dtype).is_floating
        initializer = glorot_uniform_initializer if floating else zeros_initializer
    function = initializer() if isinstance(initializer, type) else initializer
    if TensorShape(shape).is_fully_defined():
        return partial(function, TensorShape(shape).as_list(), dtype=dtype)
    if "shape" in inspect.signature(function).parameters:
        raise ValueError(f"The new variable {name} needs a full shape, not {TensorShape(shape)}.")
    return function


def _in_template() -> bool:
    return bool(default_graph().get_collection(Template))


class Template:
    """A function that creates its variables on the first call, and reuses them on later ones."""

    def __init__(
        self, name: str, func: Callable[..., Any], scope_arguments: dict[str, Any]
    ) -> None:
        self.name, self.func, self._scope_arguments = name, func, scope_arguments
        self.variable_scope: VariableScope | None = None
        self._variables: dict[str, Any] | None = None

    @contextmanager
    def _scope(self) -> Iterator[None]:
        first = self._scope_arguments if self.variable_scope is None else None
        again = {"name_or_scope": self.variable_scope, "reuse": self._variables is not None}
        with variable_scope(**(first or again)) as scope:
            self.variable_scope = self.variable_scope or scope
            yield

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        active, known = default_graph().get_collection_ref(Template), _store().variables
        known |= self._variables or {}
        before = set(known)
        active.append(self)
        try:
            with self._scope():
                result = self.func(*args, **kwargs)
        finally:
            active.pop()
        if self._variables is None:
            self._variables = {name: known[name] for name in known if name not in before}
        return result

    @property
    def variables(self) -> list[Any]:
        return list((self._variables or {}).values())

    @property
    def trainable_variables(self) -> list[Any]:
        return [variable for variable in self.variables if variable.trainable]


def make_template(
    name_: str,
    func_: Callable[..., Any],
    create_scope_now_: bool = False,
    unique_name_: str | None = None,
    custom_getter_: Any = None,
    **kwargs: Any,
) -> Template:
    """Wraps a function so that all its calls share the variables that get_variable makes in it."""
    if name_ is None:
        raise ValueError("A template needs a name.")
    scope = {"name_or_scope": unique_name_, "default_name": name_, "custom_getter": custom_getter_}
    template = Template(name_, partial(func_, **kwargs), scope)
    if create_scope_now_:
        with template._scope():
            pass
    return template
