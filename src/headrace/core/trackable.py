"""The graph of named dependencies between objects, which checkpoints follow.

The underscored names are TensorFlow's protocol, which Keras and other libraries use.
"""

from __future__ import annotations

import copy
import functools
import warnings
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, MutableMapping
from contextlib import suppress
from typing import Any

# The attribute that holds the children. Keras saves the layers in a dict of any other name.
DEPENDENCIES = "_self_unconditional_dependency_names"


class Trackable:
    """An object with named children. Subclasses need not call `__init__`."""

    def _track_trackable(self, trackable: Any, name: str, overwrite: bool = False) -> Any:
        """Makes `trackable` the child of this name, and returns it."""
        if not isinstance(trackable, Trackable):
            raise TypeError(f"Only a Trackable can be a dependency, not {trackable!r:.80}.")
        declared = vars(self).setdefault(DEPENDENCIES, {})
        if not overwrite and declared.get(name, trackable) is not trackable:
            raise ValueError(f"{name!r} already names another dependency. Pass overwrite=True.")
        declared[name] = trackable
        self._handle_deferred_dependencies(name, trackable)
        return trackable

    def _trackable_children(self, save_type: str = "checkpoint", **kwargs: Any) -> dict[str, Any]:
        return dict(vars(self).get(DEPENDENCIES, ()))

    def _lookup_dependency(self, name: str, cached_dependencies: Any = None) -> Any:
        known = self._trackable_children() if cached_dependencies is None else cached_dependencies
        return known.get(name)

    def _serialize_to_tensors(self) -> dict[str, Any]:
        """The object's own values by name, each a tensor or a function that gives one."""
        return {}

    def _restore_from_tensors(self, restored_tensors: dict[str, Any]) -> Any:
        """Takes those values back. Under a tf.Graph, returns the operation that does."""
        raise NotImplementedError(f"{type(self).__name__} has no _restore_from_tensors method.")

    def _await_dependency(self, name: Hashable, restore: Callable[[Any], None]) -> None:
        """Has `restore` called with the child of this name, when there comes to be one.

        The name None stands for every child that is added.
        """
        vars(self).setdefault("_self_awaited", _Awaited()).waiting[name] = restore

    def _handle_deferred_dependencies(self, name: Hashable, trackable: Any) -> None:
        awaited = vars(self).get("_self_awaited")
        if awaited is not None and name in awaited.waiting:
            awaited.waiting.pop(name)(trackable)
        elif awaited is not None and None in awaited.waiting:
            awaited.waiting[None](trackable)


class _Awaited:
    """Restorations that wait for children. They hold open files, so a copy has none."""

    def __init__(self) -> None:
        self.waiting: dict[Hashable, Callable[[Any], None]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _Awaited, ()


def _offer(container: Trackable) -> None:
    """Shows a container's children to the restorations that wait for any."""
    awaited = vars(container).get("_self_awaited")
    if awaited is not None and awaited.waiting:
        for name, child in container._trackable_children().items():
            container._handle_deferred_dependencies(name, child)


class AutoTrackable(Trackable):
    """An object whose children are its trackable attributes, lists, tuples and dicts included."""

    _self_setattr_tracking = True

    def __setattr__(self, name: str, value: Any) -> None:
        if self._self_setattr_tracking and not name.startswith("_self_"):
            value = wrap(value)
            if (child := as_trackable(value)) is not None:
                self._track_trackable(child, name, overwrite=True)
            else:
                self._untrack(name)
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        self._untrack(name)
        super().__delattr__(name)

    def _trackable_children(self, save_type: str = "checkpoint", **kwargs: Any) -> dict[str, Any]:
        """A SavedModel also holds the tf.functions that are methods, or that properties give."""
        functions = _traced_attributes(self) if save_type == "savedmodel" else {}
        for function in functions.values():
            # Tracing may create variables, which are children too.
            if getattr(function, "input_signature", None) is not None:
                function._list_all_concrete_functions()
        return super()._trackable_children(save_type, **kwargs) | functions

    def _untrack(self, name: str) -> None:
        vars(self).get(DEPENDENCIES, {}).pop(name, None)


def _traced_attributes(owner: Any) -> dict[str, Any]:
    found = {}
    with warnings.catch_warnings(action="ignore"):
        for name in dir(owner):
            # A property may raise anything, as those of a layer that is not yet built do.
            with suppress(Exception):
                if getattr(type(value := getattr(owner, name)), "_is_traced", False):
                    found[name] = value
    return found


def no_automatic_dependency_tracking(method: Callable[..., Any]) -> Callable[..., Any]:
    """Decorates a method whose assignments to attributes should make no dependencies."""

    @functools.wraps(method)
    def untracked(self: Any, *args: Any, **kwargs: Any) -> Any:
        previous = getattr(self, "_self_setattr_tracking", True)
        self._self_setattr_tracking = False
        try:
            return method(self, *args, **kwargs)
        finally:
            self._self_setattr_tracking = previous

    return untracked


def wrap(value: Any) -> Any:
    """A plain list or dict in a wrapper that is trackable; anything else as it is."""
    if type(value) is list:
        return ListWrapper(value)
    if type(value) in (dict, OrderedDict, defaultdict):
        return DictWrapper(value)
    return value


def as_trackable(value: Any) -> Trackable | None:
    """The node of the object graph that stands for a value, if any does."""
    value = wrap(value)
    if isinstance(value, tuple):
        node = TupleNode(value)
        return node if node._trackable_children() else None
    return value if isinstance(value, Trackable) else None


def _children(items: Iterable[tuple[Any, Any]]) -> dict[str, Any]:
    nodes = ((str(key), as_trackable(value)) for key, value in items)
    return {name: node for name, node in nodes if node is not None}


class TupleNode(Trackable):
    """A tuple cannot change, so its owner keeps the tuple itself and only the graph has this."""

    def __init__(self, items: tuple[Any, ...]) -> None:
        fields = zip(getattr(items, "_fields", ()), items, strict=False)
        vars(self)[DEPENDENCIES] = _children([*fields, *enumerate(items)])


def _forwarding(*names: str) -> Callable[[type], Any]:
    """Gives a wrapper these methods of the container that it wraps."""

    def forward(name: str) -> Callable[..., Any]:
        def method(self: Any, *args: Any, **kwargs: Any) -> Any:
            plain = [arg._storage if type(arg) is type(self) else arg for arg in args]
            return getattr(self._storage, name)(*plain, **kwargs)

        return method

    def decorate(cls: type) -> type:
        for name in names:
            setattr(cls, name, forward(name))
        return cls

    return decorate


_SHARED = ("__contains__", "__eq__", "__ne__", "__reversed__", "clear", "copy", "pop")


@_forwarding(*_SHARED, "__getitem__", "__delitem__", "__iter__", "__len__", "__add__", "__mul__")
@_forwarding("__rmul__", "__lt__", "__le__", "__gt__", "__ge__")
@_forwarding("count", "index", "remove", "reverse", "sort")
class ListWrapper(Trackable, list[Any]):
    """A list whose items are children. It shares them with the list that it was made from."""

    def __init__(self, values: Iterable[Any] = ()) -> None:
        self._storage = values if type(values) is list else list(values)
        self._storage[:] = map(wrap, self._storage)

    def _trackable_children(self, save_type: str = "checkpoint", **kwargs: Any) -> dict[str, Any]:
        return _children(enumerate(self._storage))

    def __setitem__(self, key: Any, value: Any) -> None:
        self._storage[key] = map(wrap, value) if isinstance(key, slice) else wrap(value)
        _offer(self)

    def insert(self, index: Any, value: Any) -> None:
        self._storage.insert(index, wrap(value))
        _offer(self)

    def append(self, value: Any) -> None:
        self._storage.append(wrap(value))
        _offer(self)

    def extend(self, values: Iterable[Any]) -> None:
        self._storage.extend([wrap(value) for value in values])
        _offer(self)

    def __iadd__(self, values: Iterable[Any]) -> ListWrapper:  # type: ignore[misc]
        self.extend(values)
        return self

    def __imul__(self, count: Any) -> ListWrapper:  # type: ignore[misc]
        self._storage *= count
        return self

    def __radd__(self, other: Any) -> Any:
        return other + self._storage

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return ListWrapper, (), None, iter(self._storage)

    def __repr__(self) -> str:
        return f"ListWrapper({self._storage!r})"


@_forwarding(*_SHARED, "__or__", "__ror__", "get", "items", "keys", "popitem", "values")
class DictWrapper(Trackable, MutableMapping[Any, Any]):
    """A dict whose values are children. It shares them with the dict that it was made from.

    It passes for that dict's class without deriving from it, because C code reads a dict
    subclass's own table, and would find it empty.
    """

    def __init__(self, values: Any = ()) -> None:
        self._storage: Any = values if isinstance(values, MutableMapping) else dict(values)
        self._storage.update({key: wrap(value) for key, value in self._storage.items()})

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._storage)

    def _trackable_children(self, save_type: str = "checkpoint", **kwargs: Any) -> dict[str, Any]:
        return _children(self._storage.items())

    def __getattr__(self, name: str) -> Any:
        return getattr(self._storage, name)

    def __getitem__(self, key: Any) -> Any:
        return self._storage[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        self._storage[key] = wrap(value)
        _offer(self)

    def __delitem__(self, key: Any) -> None:
        del self._storage[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._storage)

    def __len__(self) -> int:
        return len(self._storage)

    def setdefault(self, key: Any, default: Any = None) -> Any:
        if key not in self._storage:
            self[key] = default
        return self._storage[key]

    def __ior__(self, other: Any) -> DictWrapper:
        self.update(other)
        return self

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        empty = copy.copy(self._storage)
        empty.clear()
        return DictWrapper, (empty,), None, None, iter(self._storage.items())

    def __repr__(self) -> str:
        return f"DictWrapper({self._storage!r})"
