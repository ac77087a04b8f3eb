"""Iterators over datasets, and the optional values that they can give."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any, Self

import numpy as np

from headrace.composites.ragged import RaggedTensorSpec
from headrace.composites.sparse import SparseTensor, SparseTensorSpec, SparseTensorValue
from headrace.core import dtypes, nest
from headrace.core.conversion import convert
from headrace.core.errors import OutOfRangeError
from headrace.core.registry import HOOKS
from headrace.core.state import finish_queued, state
from headrace.core.tensor import DeviceTensor, EagerTensor, Tensor, executing_eagerly
from headrace.core.trackable import Trackable
from headrace.core.type_spec import CompositeTensor, TensorSpec, TypeSpec
from headrace.graph.scopes import inside_function
from headrace.ops import optionals
from headrace.pipeline import iterators, structure
from headrace.tracing.autograph.iteration import SOURCE_MAKERS, Source

_ANSWERS = [EagerTensor(np.array(answer), dtypes.bool) for answer in (False, True)]


class HandleSpec(TypeSpec):
    """Describes values that are one scalar handle, and have elements."""

    def __init__(self, element_spec: Any) -> None:
        self._element_spec = element_spec

    @classmethod
    def from_value(cls, value: Any) -> Self:
        """The spec of such a value."""
        return cls(value.element_spec)

    def _serialize(self) -> tuple[Any, ...]:
        return (self._element_spec,)


class OptionalSpec(HandleSpec):
    """Describes optionals whose value, if they have one, fits `element_spec`."""

    value_type = property(lambda self: Optional)
    _component_specs = (TensorSpec((), dtypes.variant),)

    def _to_components(self, value: Optional) -> tuple[Tensor]:
        return (value._variant_tensor,)

    def _from_components(self, components: Any) -> Optional:
        return Optional(components[0], self._element_spec)


class Optional(CompositeTensor):
    """A value that may be absent, where only running the graph will tell."""

    def __init__(self, variant_tensor: Tensor, element_spec: Any, types: Any = None) -> None:
        self._variant_tensor, self._element_spec = variant_tensor, element_spec
        # The flat dtypes, if an eager iterator made it. It can then be opened without any op.
        self._types = types

    @staticmethod
    def empty(element_spec: Any) -> Optional:
        """An optional without a value."""
        return Optional(optionals.optional_none(), element_spec)

    @staticmethod
    def from_value(value: Any) -> Optional:
        """An optional that has this value."""
        value = structure.normalized(value)
        spec = structure.spec_of(value)
        return Optional(optionals.optional_from_value(structure.encode(spec, value)), spec)

    @property
    def element_spec(self) -> Any:
        """The specs of the value."""
        return self._element_spec

    @property
    def _type_spec(self) -> OptionalSpec:
        return OptionalSpec(self._element_spec)

    def has_value(self, name: str | None = None) -> Tensor:
        """A scalar that says whether there is a value."""
        if self._types is not None and executing_eagerly():
            return _ANSWERS[self._variant_tensor._array[()] is not None]
        return optionals.optional_has_value(self._variant_tensor, name=name)

    def get_value(self, name: str | None = None) -> Any:
        """The value. Raises InvalidArgumentError if there is none."""
        spec, variant = self._element_spec, self._variant_tensor
        if self._types is not None and executing_eagerly():
            arrays = optionals.value_in(variant._array)
            return structure.decode(spec, map(EagerTensor, arrays, self._types))
        flat = optionals.optional_get_value(variant, name=name, **structure.described(spec))
        return structure.decode(spec, iter(flat))


class IteratorSpec(HandleSpec):
    """Describes iterators whose elements fit `element_spec`."""

    value_type = property(lambda self: Iterator)
    _component_specs = (TensorSpec((), dtypes.resource),)

    def _to_components(self, value: Iterator) -> tuple[Tensor]:
        return (value._iterator_resource,)

    def _from_components(self, components: Any) -> Iterator:
        return Iterator(components[0], self._element_spec)


class Iterator(Trackable, CompositeTensor):
    """A pass over a dataset. It can be given to a tf.function, and saved in a checkpoint."""

    def __init__(self, handle: Tensor, element_spec: Any) -> None:
        self._iterator_resource, self._element_spec = handle, element_spec
        self._attrs = structure.described(element_spec)
        self._types = self._attrs["output_types"]

    @staticmethod
    def _over(dataset: Any) -> Iterator:
        if not executing_eagerly() and not inside_function():
            raise RuntimeError(
                "A dataset can be iterated over only eagerly or in a tf.function. "
                "In a tf.Graph, use tf.compat.v1.data.make_initializable_iterator."
            )
        variant = dataset._variant_tensor
        is_placed = executing_eagerly() and (state.device_name or type(variant) is not EagerTensor)
        # An iterator lives with its dataset, whatever device is asked for.
        with HOOKS["device_scope"](variant.device) if is_placed else nullcontext():
            handle = iterators.anonymous_iterator(**structure.described(dataset.element_spec))
            iterators.make_iterator(variant, handle)
        return Iterator(handle, dataset.element_spec)

    @property
    def element_spec(self) -> Any:
        """The specs of an element."""
        return self._element_spec

    @property
    def _type_spec(self) -> IteratorSpec:
        return IteratorSpec(self._element_spec)

    @property
    def _pass(self) -> iterators.Pass:
        finish_queued()
        return iterators.pass_in(self._iterator_resource._array)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if not executing_eagerly():
            return self.get_next()
        if type(handle := self._iterator_resource) is not EagerTensor:
            if isinstance(handle, DeviceTensor) and handle.home.is_custom and not state.executor:
                # Such a device need not let Python read whether an optional has a value.
                try:
                    return self.get_next()
                except OutOfRangeError:
                    raise StopIteration from None
            if not (optional := self.get_next_as_optional()).has_value():
                raise StopIteration
            return optional.get_value()
        if (element := self._pass.next()) is None:
            raise StopIteration
        return structure.decode(self._element_spec, map(EagerTensor, element, self._types))

    next = __next__

    def get_next(self, name: str | None = None) -> Any:
        """The next element. Raises OutOfRangeError at the end."""
        flat = iterators.get_next(self._iterator_resource, name=name, **self._attrs)
        return structure.decode(self._element_spec, iter(flat))

    def get_next_as_optional(self) -> Optional:
        """The next element, or at the end an empty optional."""
        if executing_eagerly() and type(self._iterator_resource) is EagerTensor:
            variant = EagerTensor(self._pass.next_as_optional(), dtypes.variant)
            return Optional(variant, self._element_spec, self._types)
        flat = iterators.get_next_as_optional(self._iterator_resource, **self._attrs)
        return Optional(flat, self._element_spec)

    _saveable_name = "ITERATOR"

    def _serialize_to_tensors(self) -> dict[str, Tensor]:
        return {"_STATE": convert(self._pass.save())}

    def _restore_from_tensors(self, restored_tensors: Mapping[str, Any]) -> None:
        self._pass.restore(convert(restored_tensors["_STATE"], dtypes.string)._array.item())


class NumpyIterator(Trackable):
    """A pass over a dataset that gives NumPy values."""

    def __init__(self, dataset: Any) -> None:
        if not executing_eagerly():
            raise RuntimeError("as_numpy_iterator works only eagerly.")
        kinds = TensorSpec | RaggedTensorSpec | SparseTensorSpec | structure.NoneTensorSpec
        for spec in nest.flatten(dataset.element_spec):
            if not isinstance(spec, kinds):
                raise TypeError(f"NumPy has no values for a component of {spec}.")
        self._iterator = iter(dataset)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        return nest.map_structure(_as_numpy, next(self._iterator))

    next = __next__

    def save(self) -> Tensor:
        """The position, as a string tensor."""
        return self._serialize_to_tensors()["_STATE"]

    def restore(self, state: Any) -> None:
        """Goes to a position that `save` gave."""
        self._restore_from_tensors({"_STATE": state})

    _saveable_name = "ITERATOR"

    def _serialize_to_tensors(self) -> dict[str, Tensor]:
        return self._iterator._serialize_to_tensors()

    def _restore_from_tensors(self, restored_tensors: Mapping[str, Any]) -> None:
        self._iterator._restore_from_tensors(restored_tensors)


def _as_numpy(leaf: Any) -> Any:
    if isinstance(leaf, SparseTensor):
        return SparseTensorValue(*map(_as_numpy, leaf._parts))
    return None if leaf is None else leaf.numpy()


class Elements(Source):
    """What a `for` loop in a graph runs over. Its position is the next element, if any."""

    consumes = True

    def __init__(self, iterable: Any) -> None:
        self.iterable = iterable

    def start(self) -> Optional:
        self.iterator = iter(self.iterable)
        return self.iterator.get_next_as_optional()

    def has_item(self, position: Optional) -> Tensor:
        return position.has_value()

    def item(self, position: Optional) -> Any:
        return position.get_value()

    def advance(self, position: Optional) -> Optional:
        return self.iterator.get_next_as_optional()


SOURCE_MAKERS.append((Iterator, Elements))
