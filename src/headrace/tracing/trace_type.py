"""What a trace assumes about its arguments.

An argument's trace type is a tree. Containers are `Node`s, and each leaf is a TypeSpec, a
`Constant`, or the TraceType that an object chose for itself.
"""

from __future__ import annotations

import inspect
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from headrace.core import nest
from headrace.core.conversion import convert, is_tensor_like
from headrace.core.tensor import DeviceTensor, EagerTensor, Tensor
from headrace.core.type_spec import CompositeTensor, TensorSpec, TypeSpec, type_spec_from_value
from headrace.core.variable import UpdatedVariable, Variable, VariableSpec

# The variables among a call's arguments, by the id of the handle, each with its alias id.
Aliases = dict[int, tuple[int, Variable]]

_EXACT = frozenset({bool, int, str, bytes, type(None)})
# The classes found so far whose instances are plain objects, such as models.
_OPAQUE: weakref.WeakSet[type] = weakref.WeakSet()
# Composite classes that are nothing but their `values`, and so need no spec for a fingerprint.
BUNDLES: set[type] = set()


class TraceType:
    """What `__tf_tracing_type__(context)` returns, to say which objects may share a trace.

    Subclasses also define `__eq__` and `__hash__`.
    """

    def is_subtype_of(self, other: Any) -> bool:
        """Whether a trace made for the other type serves this one."""
        raise NotImplementedError(f"{type(self).__name__} must define is_subtype_of.")

    def most_specific_common_supertype(self, others: Sequence[Any]) -> Any:
        """The tightest type that serves this one and all the others, or None."""
        raise NotImplementedError(f"{type(self).__name__} must define this for reduce_retracing.")

    def placeholder_value(self, placeholder_context: Any) -> Any:
        """What the function receives while it is traced."""
        raise NotImplementedError(f"{type(self).__name__} must define placeholder_value.")

    def to_tensors(self, value: Any) -> list[Tensor]:
        """The value's tensors, in the order in which `placeholder_value` makes their stand-ins."""
        return []


@dataclass(frozen=True)
class Constant(TraceType):
    """A Python value that is frozen into the trace. An object is held weakly where it can be."""

    key: Any
    held: Any = field(compare=False)
    is_weak: bool = field(compare=False, default=False)

    @staticmethod
    def of(value: Any) -> Constant:
        # 1, 1.0 and True are equal but trace differently. So do 0.0 and -0.0, and NaN is not equal.
        if isinstance(value, float | complex):
            return Constant((type(value), repr(value)), value)
        try:
            hash(value)
        except TypeError:
            raise TypeError(
                f"A tf.function cannot tell whether it has seen {value!r:.80} before, because "
                f"{type(value).__name__} is unhashable. Define __hash__ or __tf_tracing_type__."
            ) from None
        try:
            reference = (weakref.WeakMethod if inspect.ismethod(value) else weakref.ref)(value)
        except TypeError:
            return Constant((type(value), value), value)
        return Constant((type(value), reference), reference, is_weak=True)

    @property
    def value(self) -> Any:
        return self.held() if self.is_weak else self.held

    def is_subtype_of(self, other: Any) -> bool:
        return self == other

    def most_specific_common_supertype(self, others: Sequence[Any]) -> Constant | None:
        return self if all(self == other for other in others) else None

    def __repr__(self) -> str:
        return f"{'Object' if self.is_weak else 'Literal'}[{self.value!r:.80}]"


@dataclass(frozen=True)
class Node(TraceType):
    """A container: its class, its keys, and the types of what it holds."""

    container: Any
    keys: tuple[Any, ...]
    children: tuple[Any, ...]
    # What __tf_flatten__ gives beside the children. It need not be hashable.
    metadata: Any = field(default=None, hash=False)

    @property
    def layout(self) -> tuple[Any, ...]:
        return self.container, self.keys, self.metadata

    def _is_laid_out_as(self, other: Any) -> bool:
        return isinstance(other, Node) and self.layout == other.layout

    def is_subtype_of(self, other: Any) -> bool:
        return self._is_laid_out_as(other) and all(
            type(ours) is type(theirs) and ours.is_subtype_of(theirs)
            for ours, theirs in zip(self.children, other.children, strict=True)
        )

    def most_specific_common_supertype(self, others: Sequence[Any]) -> Node | None:
        if not all(map(self._is_laid_out_as, others)):
            return None
        children = []
        for ours, *theirs in zip(self.children, *(o.children for o in others), strict=True):
            if any(type(other) is not type(ours) for other in theirs):
                return None
            if (common := ours.most_specific_common_supertype(theirs)) is None:
                return None
            children.append(common)
        return Node(self.container, self.keys, tuple(children), self.metadata)

    def __repr__(self) -> str:
        keyed = [[key, child] for key, child in zip(self.keys, self.children, strict=True)]
        items = self.children if self.container in (list, tuple) else keyed
        return f"{self.container.__name__.title()}[{', '.join(map(repr, items))}]"


def container_kind(value: Any) -> nest.Kind | None:
    """As in a nest, except that the only sequences are lists and tuples: a range is a leaf."""
    kind = nest.kind_of(value)
    if hasattr(type(value), "__tf_tracing_type__"):
        return None
    return None if kind is nest.SEQUENCE and not isinstance(value, list | tuple) else kind


def _layout(value: Any, kind: nest.Kind) -> tuple[Any, tuple[Any, ...], Any]:
    container = list if isinstance(value, list) else value.__class__
    metadata = value.__tf_flatten__()[0] if kind is nest.CUSTOM else None
    return container, tuple(nest.keys_of(value, kind)), metadata


def _becomes_tensor(value: Any) -> bool:
    return is_tensor_like(value) or hasattr(type(value), "__array__")


def _alias_id(variable: Variable, aliases: Aliases) -> int:
    original = variable._original if type(variable) is UpdatedVariable else variable
    return aliases.setdefault(id(variable._handle), (len(aliases), original))[0]


def type_of(value: Any, aliases: Aliases) -> Any:
    """The trace type of an argument. A TypeSpec stands for the values that it describes."""
    if isinstance(value, TypeSpec):
        return value
    if hasattr(type(value), "__tf_tracing_type__"):
        return value.__tf_tracing_type__(aliases)
    if isinstance(value, Variable):
        return VariableSpec(value.shape, value.dtype, value.trainable, _alias_id(value, aliases))
    if isinstance(value, CompositeTensor) or _becomes_tensor(value):
        return type_spec_from_value(value)
    if (kind := container_kind(value)) is None:
        return Constant.of(value)
    container, keys, metadata = _layout(value, kind)
    children = tuple([type_of(child, aliases) for child in kind.children(value)])
    return Node(container, keys, children, metadata)


def fingerprint(value: Any, tensors: list[Tensor], aliases: Aliases) -> Any:
    """A key that is as telling as the trace type and much cheaper. Collects the value's tensors."""
    cls = type(value)
    if cls is EagerTensor:
        tensors.append(value)
        return value._array.shape, value.dtype
    if cls in _EXACT:
        return cls, value
    if cls is tuple or cls is list:
        return cls, *[fingerprint(item, tensors, aliases) for item in value]
    if cls is Variable:
        tensors.append(value._handle)
        return value._shape._dims, value._dtype, value._trainable, _alias_id(value, aliases)
    if cls is float:
        return cls, value.hex()
    if cls is np.ndarray:
        return fingerprint(convert(value), tensors, aliases)
    if cls is dict:
        names = nest.sorted_keys(value)
        return cls, *names, *[fingerprint(value[name], tensors, aliases) for name in names]
    if isinstance(value, DeviceTensor):
        tensors.append(value)
        return value.shape._dims, value.dtype
    if cls in BUNDLES and all(isinstance(part, Tensor) for part in value.values):
        return cls, *[fingerprint(part, tensors, aliases) for part in value.values]
    if cls in _OPAQUE:
        return cls, weakref.ref(value)
    if (kind := container_kind(value)) is not None:
        container, keys, metadata = _layout(value, kind)
        children = tuple([fingerprint(child, tensors, aliases) for child in kind.children(value)])
        return Node(container, keys, children, metadata)
    trace_type = type_of(value, aliases)
    if type(trace_type) is Constant:
        is_plain = not inspect.ismethod(value) and not hasattr(cls, "__tf_tracing_type__")
        if trace_type.is_weak and is_plain:
            _OPAQUE.add(cls)
        return trace_type.key
    tensors += tensors_of(trace_type, value, "An argument")
    return trace_type


def tensors_of(expected: Any, value: Any, name: str) -> list[Tensor]:
    """A call's inputs for one argument. Plain values are converted where tensors are expected.

    Raises TypeError if the argument does not have the expected type.
    """
    if isinstance(expected, Node):
        return _tensors_within(expected, value, name)
    if isinstance(value, TypeSpec):
        raise TypeError(f"{name} is {value}. Only get_concrete_function takes specs for values.")
    if type(expected) is TensorSpec:
        try:
            value = convert(value, None if isinstance(value, Tensor) else expected.dtype)
        except (TypeError, ValueError) as error:
            raise TypeError(f"{name} must fit {expected}. {error}") from None
    if not fits(actual := type_of(value, {}), expected):
        raise TypeError(f"{name} must fit {expected}, but is {actual}.")
    if isinstance(expected, VariableSpec):
        return [value.handle]
    if isinstance(expected, TypeSpec):
        return nest.flatten(expected._to_components(value), expand_composites=True)
    return list(expected.to_tensors(value))


def fits(actual: Any, expected: Any) -> bool:
    """Whether a leaf may be passed to a given trace. An open size is left to the running graph."""
    if type(actual) is not type(expected):
        return False
    if isinstance(expected, VariableSpec):
        return actual.dtype is expected.dtype and actual.shape.is_subtype_of(expected.shape)
    if isinstance(expected, TypeSpec):
        return expected.is_compatible_with(actual)
    return actual.is_subtype_of(expected)


def _tensors_within(expected: Node, value: Any, name: str) -> list[Tensor]:
    kind = container_kind(value)
    if kind is None or _layout(value, kind)[1:] != expected.layout[1:]:
        raise TypeError(f"{name} must be laid out as {expected}, but is {value!r:.200}.")
    parts = zip(expected.keys, expected.children, kind.children(value), strict=True)
    return [t for key, part, item in parts for t in tensors_of(part, item, f"{name}[{key!r}]")]


def map_leaves(
    function: Callable[[Any, Any, nest.Path], Any], trace_type: Any, value: Any, path: nest.Path
) -> Any:
    """A value of the same layout, with `function(leaf_type, leaf, path)` for each leaf."""
    if not isinstance(trace_type, Node):
        return function(trace_type, value, path)
    kind = container_kind(value)
    assert kind is not None
    parts = zip(trace_type.keys, trace_type.children, kind.children(value), strict=True)
    children = [map_leaves(function, part, item, (*path, key)) for key, part, item in parts]
    return kind.rebuild(value, children)


def leaves(trace_types: Iterable[Any]) -> Iterator[Any]:
    for trace_type in trace_types:
        yield from leaves(trace_type.children) if isinstance(trace_type, Node) else [trace_type]


def changes(old: Any, new: Any, name: str) -> Iterator[str]:
    """A phrase for each place where an argument's type differs from an earlier one."""
    if isinstance(old, Node) and isinstance(new, Node) and old.layout == new.layout:
        for key, before, after in zip(old.keys, old.children, new.children, strict=True):
            yield from changes(before, after, f"{name}[{key!r}]" if name else key)
    elif type(old) is type(new) is TensorSpec and old.dtype is new.dtype:
        if old.shape != new.shape:
            yield (
                f"the shape of {name} changed from {old.shape} to {new.shape} "
                "(use reduce_retracing=True or an input_signature)"
            )
    elif type(old) is not type(new) or old != new:
        is_number = isinstance(new, Constant) and type(new.value) in (int, float)
        advice = " (pass it as a tensor)" if is_number else ""
        yield f"{name or 'the arguments'} changed from {old} to {new}{advice}"
