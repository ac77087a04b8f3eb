"""Graphs, the scopes that shape them, and their serialised forms."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from headrace.core.conversion import as_array, convert
from headrace.core.device_spec import DeviceSpec
from headrace.core.dtypes import as_dtype
from headrace.core.op import Call
from headrace.core.registry import OPS
from headrace.core.shapes import TensorShape
from headrace.core.spec import Array
from headrace.core.tensor import Tensor, executing_eagerly
from headrace.devices.placement import DeviceScope
from headrace.graph import scopes
from headrace.graph.graph import Graph, current_graph
from headrace.graph.operation import Operation
from headrace.graph.scopes import init_scope, inside_function

__all__ = [
    "DeviceSpec",
    "Graph",
    "Operation",
    "control_dependencies",
    "device",
    "executing_eagerly",
    "get_current_name_scope",
    "group",
    "import_graph_def",
    "init_scope",
    "inside_function",
    "make_ndarray",
    "make_tensor_proto",
    "name_scope",
    "no_op",
    "tuple",
]


class name_scope:
    """A block in which the names of ops and variables get a prefix. Entering gives the prefix."""

    def __init__(self, name: str) -> None:
        if not isinstance(name, str):
            raise ValueError(f"A name scope's name must be a string, not {name!r:.80}.")
        self._name = name
        self._entered: list[AbstractContextManager[str]] = []

    @property
    def name(self) -> str:
        return self._name

    def __enter__(self) -> str:
        scope = scopes.name_scope(self._name)
        prefix = scope.__enter__()
        self._entered.append(scope)
        return prefix

    def __exit__(self, *exception: Any) -> None:
        self._entered.pop().__exit__(None, None, None)


def get_current_name_scope() -> str:
    """The prefix that names get here, without its last slash."""
    return scopes.current_scope().removesuffix("/")


def control_dependencies(control_inputs: Iterable[Any] | None) -> AbstractContextManager[None]:
    """A block whose ops run only after these ops or tensors. Eagerly, callables are called."""
    if (graph := current_graph()) is not None:
        return graph.control_dependencies(control_inputs)
    for control in control_inputs or ():
        if callable(control):
            control()
    return nullcontext()


def device(device_name: Any) -> AbstractContextManager[None]:
    """A block whose ops run on a device, named in whole or in part. None undoes outer blocks."""
    if callable(device_name):
        raise RuntimeError("tf.device takes the name of a device, not a function.")
    if (graph := current_graph()) is not None:
        return graph.device(device_name)
    return DeviceScope(device_name)


def no_op(name: str | None = None) -> Operation | None:
    """An operation that does nothing, to hang control dependencies on. Eagerly, None."""
    graph = current_graph()
    return None if graph is None else graph.add(Call(OPS["NoOp"], (), {}, name))


def group(*inputs: Any, name: str | None = None) -> Operation | None:
    """An operation that finishes when all of these have. Eagerly, None."""
    if executing_eagerly():
        return None
    with control_dependencies(inputs):
        return no_op(name or "group_deps")


def tuple(
    tensors: Sequence[Any], control_inputs: Iterable[Any] | None = None, name: str | None = None
) -> Sequence[Any]:
    """The same tensors, each available only once all of them and the control inputs are done."""
    if executing_eagerly():
        return tensors
    with scopes.name_scope(name or "tuple"):
        items = [x if x is None or isinstance(x, Operation) else convert(x) for x in tensors]
        with control_dependencies([group(items, list(control_inputs or ()))]):
            return [OPS["Identity"](x) if isinstance(x, Tensor) else x and group(x) for x in items]


def import_graph_def(
    graph_def: Any,
    input_map: Mapping[str, Any] | None = None,
    return_elements: Sequence[str] | None = None,
    name: str | None = None,
    op_dict: Any = None,
    producer_op_list: Any = None,
) -> list[Any] | None:
    """Adds a GraphDef's nodes to the default graph, under the scope `name` ("import" by default).

    `input_map` replaces tensors, by name. Gives the tensors and operations in `return_elements`.
    A node whose op is not implemented raises NotFoundError only if it is run.
    """
    from headrace.graph.graph_defs import import_graph

    if producer_op_list is not None:
        raise NotImplementedError("import_graph_def's producer_op_list is not implemented.")
    scope = "import" if name is None else name
    return import_graph(graph_def, input_map or {}, return_elements, scope)


def make_tensor_proto(
    values: Any,
    dtype: Any = None,
    shape: Any = None,
    verify_shape: bool = False,
    allow_broadcast: bool = False,
) -> Any:
    """A TensorProto of the values. If `shape` needs more of them, the last fills the rest."""
    from headrace.formats.tensors import encode_tensor

    if verify_shape and allow_broadcast:
        raise ValueError("verify_shape and allow_broadcast exclude each other.")
    if type(values).__name__ == "TensorProto":
        return values
    array, dtype = as_array(values, None if dtype is None else as_dtype(dtype))
    shape = TensorShape(array.shape if shape is None else shape)
    shape.assert_is_fully_defined()
    count = shape.num_elements()
    if shape != array.shape if verify_shape else allow_broadcast and array.size not in (1, count):
        raise TypeError(f"The values have shape {array.shape}, but {shape} is needed.")
    if array.size > count:
        raise ValueError(f"{array.size} values are too many for a tensor of shape {shape}.")
    return encode_tensor(array, dtype, shape)


def make_ndarray(tensor: Any) -> Array:
    """The NumPy array of a TensorProto."""
    from headrace.formats.tensors import decode_tensor

    return decode_tensor(tensor)
