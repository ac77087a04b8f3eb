"""The private paths of TensorFlow that Keras imports, and those by which it recognises classes."""

from __future__ import annotations

import copyreg
from functools import cache, partial
from importlib import import_module
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

from headrace.api._loading import not_implemented

_OWN = "headrace.alias._for_keras.internals:"
_CONFIG = "headrace.api.config.experimental:"
_CSR = "python.ops.linalg.sparse.sparse_csr_matrix_ops"

# Keras tells these by their names and modules, or writes those into files. So they take them on.
_RENAMED = {
    "python.data.ops.dataset_ops.DatasetV2": "headrace.api.data._dataset:DatasetV2",
    "python.framework.sparse_tensor.SparseTensor": "headrace.composites.sparse:SparseTensor",
    "python.framework.tensor.TensorSpec": "headrace.core.type_spec:TensorSpec",
    "python.ops.ragged.ragged_tensor.RaggedTensor": "headrace.composites.ragged:RaggedTensor",
    "python.types.core.Tensor": "headrace.core.tensor:TensorLike",
}
# A .keras file names an activation by `__name__`, which is then its key in `custom_objects`.
_ACTIVATIONS = {"log_softmax": "log_softmax_v2", "silu": "swish", "softmax": "softmax_v2"}
_NAMES = _RENAMED | {
    "compiler.tf2xla.python.xla.dynamic_update_slice": f"{_OWN}dynamic_update_slice",
    "core.util.event_pb2.Event": "headrace.formats.events:Event",
    "python.distribute.parallel_device.parallel_device.ParallelDevice": (
        "headrace.cluster.parallel:ParallelDevice"
    ),
    "python.eager.context._reset_context": "headrace.api.config._devices:reset",
    "python.eager.context.async_wait": f"{_OWN}async_wait",
    "python.eager.context.context": f"{_OWN}Context",
    "python.framework.config.disable_op_determinism": f"{_OWN}disable_op_determinism",
    "python.framework.config.enable_op_determinism": f"{_CONFIG}enable_op_determinism",
    "python.framework.config.is_op_determinism_enabled": f"{_OWN}is_op_determinism_enabled",
    "python.framework.type_spec_registry.get_name": f"{_OWN}spec_name",
    "python.framework.type_spec_registry.lookup": f"{_OWN}spec_class",
    f"{_CSR}.csr_sparse_matrix_to_sparse_tensor": f"{_OWN}from_sparse_matrix",
    f"{_CSR}.sparse_matrix_sparse_mat_mul": f"{_OWN}sparse_product",
    f"{_CSR}.sparse_tensor_to_csr_sparse_matrix": "headrace.composites.sparse:SparseTensor",
    "python.lib.io.tf_record.tf_record_iterator": "headrace.api.compat.v1.io:tf_record_iterator",
    "python.ops.math_ops.is_nan": "headrace.api.math:is_nan",
    "python.trackable.data_structures.ListWrapper": "headrace.core.trackable:ListWrapper",
    "python.trackable.data_structures._DictWrapper": "headrace.core.trackable:DictWrapper",
}


@cache
def module(path: str) -> ModuleType:
    """The module `tensorflow.<path>`, whose names load on first use."""
    if path in ("compiler", "core"):
        # Python binds a submodule in its parent, where any other module would hide our own room.
        return import_module(f"headrace.{path}")
    if not any(name.startswith(f"{path}.") for name in _NAMES):
        raise not_implemented(f"tensorflow.{path}")
    made = ModuleType(f"tensorflow.{path}")
    vars(made).update(__path__=[], __getattr__=partial(_member, path))
    return made


def _member(path: str, name: str) -> Any:
    path = f"{path}.{name}"
    return resolve_name(_NAMES[path]) if path in _NAMES else module(path)


@cache
def take_tensorflows_names() -> None:
    for ours, theirs in _ACTIVATIONS.items():
        resolve_name(f"headrace.api.nn:{ours}").__name__ = theirs
    for path, home in _RENAMED.items():
        cls = resolve_name(home)
        cls.__module__, _, cls.__name__ = f"tensorflow.{path}".rpartition(".")
        cls.__qualname__ = cls.__name__
        copyreg.pickle(cls, partial(_reduced, home))


def _reduced(home: str, value: Any) -> tuple[Any, ...]:
    """Pickles a value under Headrace's name for its class, so that it loads without the alias."""
    if hasattr(value, "_serialize"):
        return _spec, (home, value._serialize())
    return _blank, (home,), value.__getstate__()


def _spec(home: str, serialization: tuple[Any, ...]) -> Any:
    return resolve_name(home)._deserialize(serialization)


def _blank(home: str) -> Any:
    return object.__new__(resolve_name(home))
