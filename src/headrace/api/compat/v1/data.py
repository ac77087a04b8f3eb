"""tf.compat.v1.data: iterators that a Session runs, and the old descriptions of elements."""

from __future__ import annotations

from typing import Any

from headrace.api import data
from headrace.api.compat.v1._inheriting import inherit
from headrace.api.data._sources import legacy_spec
from headrace.core import nest
from headrace.core.registry import OPS
from headrace.core.tensor import Tensor, executing_eagerly
from headrace.graph.graph import current_graph, newest_operation
from headrace.graph.operation import Operation
from headrace.pipeline import iterators, structure

__all__ = [
    "Dataset",
    "Iterator",
    "get_output_classes",
    "get_output_shapes",
    "get_output_types",
    "make_initializable_iterator",
    "make_one_shot_iterator",
]
__getattr__ = inherit(__name__, {})

Dataset = data.Dataset


def get_output_types(dataset_or_iterator: Any) -> Any:
    """The dtype of each component."""
    return structure.legacy_view(dataset_or_iterator.element_spec, "dtype")


def get_output_shapes(dataset_or_iterator: Any) -> Any:
    """The shape of each component."""
    return structure.legacy_view(dataset_or_iterator.element_spec, "shape")


def get_output_classes(dataset_or_iterator: Any) -> Any:
    """The class of each component."""
    return structure.legacy_view(dataset_or_iterator.element_spec, "value_type")


class Iterator(data.Iterator):
    """An iterator in a graph, which keeps its position from one run of a session to the next."""

    _initializer: Operation | None = None

    @staticmethod
    def _of(spec: Any, shared_name: str | None) -> Iterator:
        attrs = {"shared_name": shared_name or "", "container": "", **structure.described(spec)}
        return Iterator(iterators.iterator(**attrs), spec)

    @staticmethod
    def from_structure(
        output_types: Any,
        output_shapes: Any = None,
        shared_name: str | None = None,
        output_classes: Any = None,
    ) -> Iterator:
        """An iterator that `make_initializer` can point at any dataset of such elements."""
        return Iterator._of(_dense_spec(output_types, output_shapes, output_classes), shared_name)

    @staticmethod
    def from_string_handle(
        string_handle: Any, output_types: Any, output_shapes: Any = None, output_classes: Any = None
    ) -> Iterator:
        """Whichever iterator has the `string_handle` that is fed."""
        spec = _dense_spec(output_types, output_shapes, output_classes)
        return Iterator(iterators.from_string_handle(string_handle), spec)

    output_types = property(get_output_types)
    output_shapes = property(get_output_shapes)
    output_classes = property(get_output_classes)

    @property
    def initializer(self) -> Operation:
        """The op that starts a pass."""
        if self._initializer is None:
            raise ValueError("This iterator has no initializer.")
        return self._initializer

    def make_initializer(self, dataset: Any, name: str | None = None) -> Operation | None:
        """An op that starts a pass over this dataset."""
        structure.common_spec(
            self.element_spec, dataset.element_spec, "An iterator and its dataset"
        )
        iterators.make_iterator(dataset._variant_tensor, self._iterator_resource, name=name)
        return newest_operation()

    def string_handle(self, name: str | None = None) -> Tensor:
        """A string that stands for this iterator in `from_string_handle`."""
        return iterators.to_string_handle(self._iterator_resource, name=name)


def _dense_spec(types: Any, shapes: Any, classes: Any) -> Any:
    if any(kind not in (None, Tensor) for kind in nest.flatten(classes)):
        raise NotImplementedError("output_classes other than tf.Tensor are not implemented.")
    return legacy_spec(types, shapes)


def make_initializable_iterator(dataset: Any, shared_name: str | None = None) -> Iterator:
    """An iterator whose `initializer` must be run, and may be fed, before each pass."""
    if executing_eagerly():
        raise RuntimeError("make_initializable_iterator is for graphs. Eagerly, use iter(dataset).")
    iterator = Iterator._of(dataset.element_spec, shared_name)
    iterator._initializer = iterator.make_initializer(dataset)
    return iterator


def make_one_shot_iterator(dataset: Any) -> data.Iterator:
    """An iterator that makes one pass, and needs no initializer."""
    if (graph := current_graph()) is None or graph.building_function:
        return iter(dataset)
    handle = Iterator._of(dataset.element_spec, None)._iterator_resource
    iterators.make_iterator(dataset._variant_tensor, handle, _once=True)
    with graph.control_dependencies([newest_operation()]):
        return Iterator(OPS["Identity"](handle), dataset.element_spec)
