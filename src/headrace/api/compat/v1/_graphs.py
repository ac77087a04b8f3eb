"""The default graph, its placeholders and collections, sessions, and the switches between modes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any, Self

import headrace as tf
from headrace.api.random._seeds import get_seed
from headrace.core import device_spec
from headrace.core.conversion import convert
from headrace.core.dtypes import as_dtype
from headrace.core.registry import OPS
from headrace.core.shapes import TensorShape
from headrace.core.tensor import Tensor, executing_eagerly
from headrace.graph import scopes
from headrace.graph.defaults import default_graph as get_default_graph
from headrace.graph.defaults import reset_default_graph, use_global_graph
from headrace.graph.graph import GraphKeys, outermost_graph
from headrace.tracing.session import InteractiveSession, Session
from headrace.tracing.session import default_session as get_default_session
from headrace.tracing.wrapping import wrap_function

__all__ = [
    "DeviceSpec",
    "GraphKeys",
    "InteractiveSession",
    "Session",
    "add_to_collection",
    "add_to_collections",
    "control_flow_v2_enabled",
    "device",
    "disable_eager_execution",
    "disable_v2_behavior",
    "enable_control_flow_v2",
    "enable_eager_execution",
    "enable_resource_variables",
    "enable_tensor_equality",
    "enable_v2_behavior",
    "enable_v2_tensorshape",
    "executing_eagerly_outside_functions",
    "get_collection",
    "get_collection_ref",
    "get_default_graph",
    "get_default_session",
    "get_seed",
    "name_scope",
    "placeholder",
    "placeholder_with_default",
    "reset_default_graph",
    "resource_variables_enabled",
    "set_random_seed",
    "wrap_function",
]


def placeholder(dtype: Any, shape: Any = None, name: str | None = None) -> Tensor:
    """A tensor whose value is fed when the graph is run."""
    if executing_eagerly():
        raise RuntimeError(
            "A placeholder needs a graph. Enter one, or call disable_eager_execution() first."
        )
    return OPS["Placeholder"](dtype=as_dtype(dtype), shape=TensorShape(shape), name=name)


def placeholder_with_default(input: Any, shape: Any, name: str | None = None) -> Tensor:
    """A tensor of this shape that may be fed, and is `input` otherwise."""
    return OPS["PlaceholderWithDefault"](convert(input), shape=TensorShape(shape), name=name)


@contextmanager
def name_scope(
    name: str | None, default_name: str | None = None, values: Any = None
) -> Iterator[str]:
    """A name scope, in the graph of `values` if they have one."""
    graphs = [value.graph for value in values or () if hasattr(value, "graph")]
    with ExitStack() as entered:
        if graphs and not scopes.inside_function():
            entered.enter_context(graphs[0].as_default())
        yield entered.enter_context(scopes.name_scope(default_name if name is None else name))


def _settable(field: str) -> property:
    def assign(self: DeviceSpec, value: Any) -> None:
        self._fields = self.replace(**{field: value})._fields

    return getattr(device_spec.DeviceSpec, field).setter(assign)


class DeviceSpec(device_spec.DeviceSpec):
    """The fields of a device's name, which in TensorFlow 1 can be changed."""

    __slots__ = ()
    job, replica, task, device_type, device_index = map(_settable, device_spec.FIELDS)

    def parse_from_string(self, spec: str | None) -> Self:
        """Replaces all fields by those of the name, and returns this spec."""
        self._fields = self.from_string(spec)._fields
        return self

    def merge_from(self, dev: device_spec.DeviceSpec) -> None:
        """Takes over the fields that `dev` sets."""
        self._fields = self.make_merged_spec(dev)._fields


def device(device_name_or_function: Any) -> AbstractContextManager[None]:
    """A block whose ops run on a device, named in whole or in part."""
    if executing_eagerly():
        return tf.device(device_name_or_function)
    return get_default_graph().device(device_name_or_function)


def set_random_seed(seed: int | None) -> None:
    """Sets the seed from which random ops derive theirs."""
    tf.random.set_seed(seed)


def add_to_collection(name: Any, value: Any) -> None:
    """Appends to a collection of the default graph."""
    get_default_graph().add_to_collection(name, value)


def add_to_collections(names: Iterable[Any], value: Any) -> None:
    """Appends to several collections of the default graph."""
    get_default_graph().add_to_collections(names, value)


def get_collection(key: Any, scope: str | None = None) -> list[Any]:
    """A copy of a collection; with `scope`, the items whose names begin with that pattern."""
    return get_default_graph().get_collection(key, scope)


def get_collection_ref(key: Any) -> list[Any]:
    """A collection of the default graph, to be changed in place."""
    return get_default_graph().get_collection_ref(key)


def disable_eager_execution() -> None:
    """From now on, ops outside any graph are added to the default graph."""
    use_global_graph(True)


def enable_eager_execution(
    config: Any = None, device_policy: Any = None, execution_mode: Any = None
) -> None:
    """From now on, ops outside any graph run at once. The arguments are hints."""
    use_global_graph(False)


def disable_v2_behavior() -> None:
    """Disables eager execution. Variables, control flow and shapes stay TensorFlow 2's."""
    use_global_graph(True)


def enable_v2_behavior() -> None:
    """Enables eager execution."""
    use_global_graph(False)


def executing_eagerly_outside_functions() -> bool:
    """Whether ops run at once outside the functions that are being traced."""
    return outermost_graph() is None


def _keep_enabled() -> None:
    """Asks for behaviour of TensorFlow 2 that Headrace always has."""


def _always_enabled() -> bool:
    """True: Headrace always has this behaviour of TensorFlow 2."""
    return True


enable_control_flow_v2 = enable_resource_variables = _keep_enabled
enable_tensor_equality = enable_v2_tensorshape = _keep_enabled
control_flow_v2_enabled = resource_variables_enabled = _always_enabled
