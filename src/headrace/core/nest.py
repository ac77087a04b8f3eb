"""Nests: trees of sequences, mappings, attrs classes and `__tf_flatten__` classes.

A mapping's values are visited in the order of its sorted keys, whatever its own order. With
`expand_composites`, a composite tensor or its spec is a node too, whose child is its components.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, MappingView, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from headrace.core.tensor import EagerTensor
from headrace.core.type_spec import CompositeTensor, TensorSpec, TypeSpec

Path = tuple[Any, ...]


class Kind(NamedTuple):
    """How to take one family of containers apart, and make another of the same layout."""

    children: Callable[[Any], Sequence[Any]]
    rebuild: Callable[[Any, list[Any]], Any]
    keys: Callable[[Any], Sequence[Any]] | None = None


def sorted_keys(mapping: Mapping[Any, Any]) -> list[Any]:
    try:
        return sorted(mapping)
    except TypeError:
        raise TypeError(f"The keys of a nest must be sortable, unlike {list(mapping)}.") from None


def _mapping_like(mapping: Any, children: list[Any]) -> Any:
    values = dict(zip(sorted_keys(mapping), children, strict=True))
    ordered = {key: values[key] for key in mapping}
    # A tracking wrapper gives the class of what it wraps as its __class__.
    cls = mapping.__class__
    if issubclass(cls, defaultdict):
        return cls(mapping.default_factory, ordered)
    return ordered if cls is dict else cls(ordered)


def _sequence_like(sequence: Any, children: list[Any]) -> Any:
    return children if isinstance(sequence, range | MappingView) else type(sequence)(children)


def _attribute_names(instance: Any) -> list[str]:
    return [attribute.name for attribute in type(instance).__attrs_attrs__]


def _custom_like(node: Any, children: list[Any]) -> Any:
    return node.__tf_unflatten__(node.__tf_flatten__()[0], tuple(children))


def _spec_of(node: Any) -> Any:
    return node if isinstance(node, TypeSpec) else node._type_spec


def _components(node: Any) -> list[Any]:
    if isinstance(node, TypeSpec):
        return [node._component_specs]
    return [node._type_spec._to_components(node)]


SEQUENCE = Kind(list, _sequence_like)
MAPPING = Kind(lambda node: [node[key] for key in sorted_keys(node)], _mapping_like, sorted_keys)
NAMEDTUPLE = Kind(list, lambda node, children: type(node)(*children), lambda node: node._fields)
ATTRS = Kind(
    lambda node: [getattr(node, name) for name in _attribute_names(node)],
    lambda node, children: type(node)(*children),
    _attribute_names,
)
CUSTOM = Kind(lambda node: node.__tf_flatten__()[1], _custom_like)
COMPOSITE = Kind(
    _components,
    lambda node, children: _spec_of(node)._from_components(children[0]),
    lambda node: [_spec_of(node).value_type.__name__],
)

_COMMON: dict[type, Kind | None] = {list: SEQUENCE, tuple: SEQUENCE, dict: MAPPING}
_COMMON |= dict.fromkeys([EagerTensor, TensorSpec, int, float, bool, str, bytes, type(None)])
_OTHERS: WeakKeyDictionary[type, Kind | None] = WeakKeyDictionary()


def _classify(cls: type) -> Kind | None:
    if issubclass(cls, Mapping):
        return MAPPING
    if hasattr(cls, "__attrs_attrs__"):
        return ATTRS
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return NAMEDTUPLE
    if issubclass(cls, CompositeTensor | TypeSpec) and not issubclass(cls, TensorSpec):
        return COMPOSITE
    if hasattr(cls, "__tf_flatten__") and hasattr(cls, "__tf_unflatten__"):
        return CUSTOM
    if issubclass(cls, Sequence | MappingView) and not issubclass(cls, str | bytes):
        return SEQUENCE
    return None


def kind_of(value: Any, expand_composites: bool = False) -> Kind | None:
    """What sort of node the value is; None for a leaf."""
    cls = type(value)
    if cls in _COMMON:
        return _COMMON[cls]
    try:
        kind = _OTHERS[cls]
    except KeyError:
        kind = _OTHERS[cls] = _classify(cls)
    return None if kind is COMPOSITE and not expand_composites else kind


def keys_of(node: Any, kind: Kind) -> Sequence[Any]:
    """The key, field name or index of each child."""
    return kind.keys(node) if kind.keys else range(len(kind.children(node)))


def is_nested(seq: Any) -> bool:
    """Whether the value is a container that the nest functions look into."""
    return kind_of(seq) is not None


def flatten(structure: Any, expand_composites: bool = False) -> list[Any]:
    """The leaves of a nest, in order. A leaf alone gives a list of one."""
    kind = kind_of(structure, expand_composites)
    if kind is None:
        return [structure]
    leaves = []
    for child in kind.children(structure):
        if _COMMON.get(type(child), True) is None:
            leaves.append(child)
        else:
            leaves += flatten(child, expand_composites)
    return leaves


def flatten_with_paths(structure: Any, expand_composites: bool = False) -> list[tuple[Path, Any]]:
    """Each leaf, after the keys that lead to it."""
    kind = kind_of(structure, expand_composites)
    if kind is None:
        return [((), structure)]
    return [
        ((key, *path), leaf)
        for key, child in zip(keys_of(structure, kind), kind.children(structure), strict=True)
        for path, leaf in flatten_with_paths(child, expand_composites)
    ]


def pack_sequence_as(structure: Any, flat_sequence: Any, expand_composites: bool = False) -> Any:
    """A nest laid out as `structure`, whose leaves are the items of `flat_sequence`."""
    if not is_nested(flat_sequence):
        raise TypeError(f"The leaves must come as a sequence, not as {flat_sequence!r:.80}.")
    leaves = iter(flat_sequence)
    try:
        packed = _pack(structure, leaves, expand_composites)
        if next(leaves, leaves) is leaves:
            return packed
    except StopIteration:
        pass
    raise ValueError(
        f"The structure {structure!r:.200} has {len(flatten(structure, expand_composites))} "
        f"leaves, but {len(flat_sequence)} were given."
    )


def _pack(structure: Any, leaves: Iterator[Any], expand: bool) -> Any:
    kind = kind_of(structure, expand)
    if kind is None:
        return next(leaves)
    children = [_pack(child, leaves, expand) for child in kind.children(structure)]
    return kind.rebuild(structure, children)


def map_structure(func: Callable[..., Any], *structure: Any, **kwargs: bool) -> Any:
    """Calls `func` on corresponding leaves of the nests, and lays the results out as the first.

    Takes the keywords `check_types` and `expand_composites`, as `assert_same_structure` does.
    """
    check_types, expand = kwargs.pop("check_types", True), kwargs.pop("expand_composites", False)
    if not callable(func):
        raise TypeError(f"map_structure needs a function, but was given {func!r:.80}.")
    if not structure:
        raise ValueError("map_structure needs at least one structure.")
    if kwargs:
        raise ValueError(f"map_structure does not take the keywords {', '.join(kwargs)}.")
    for other in structure[1:]:
        assert_same_structure(structure[0], other, check_types, expand)
    columns = [flatten(nest, expand) for nest in structure]
    return _pack(structure[0], iter([func(*row) for row in zip(*columns, strict=True)]), expand)


def assert_same_structure(
    nest1: Any, nest2: Any, check_types: bool = True, expand_composites: bool = False
) -> None:
    """Raises ValueError if the layouts differ, and TypeError if the containers' classes do."""
    for error, path, reason in _mismatches(nest1, nest2, check_types, expand_composites, ()):
        where = f" at {path_text(path)}" if path else ""
        raise error(
            f"The two structures differ{where}: {reason}.\n"
            f"  First: {nest1!r:.400}\n  Second: {nest2!r:.400}"
        )


def path_text(path: Iterable[Any]) -> str:
    return "".join(f"[{key!r}]" for key in path)


def _mismatches(
    a: Any, b: Any, check_types: bool, expand: bool, path: Path
) -> Iterator[tuple[type[Exception], Path, str]]:
    kind, other = kind_of(a, expand), kind_of(b, expand)
    if kind is None or other is None:
        if kind is not other:
            yield ValueError, path, f"only one of {a!r:.80} and {b!r:.80} is a nest"
        return
    if COMPOSITE in (kind, other):
        if kind is not other or _spec_of(a).most_specific_common_supertype([_spec_of(b)]) is None:
            yield ValueError, path, f"no one spec covers {a!r:.80} and {b!r:.80}"
    elif check_types and not _same_class(a, b, kind, other):
        yield TypeError, path, f"one is a {type(a).__name__} and the other a {type(b).__name__}"
    elif check_types and kind is MAPPING and a.keys() != b.keys():
        yield ValueError, path, f"one has the keys {list(a)} and the other {list(b)}"
    ours, theirs = kind.children(a), other.children(b)
    if len(ours) != len(theirs):
        yield ValueError, path, f"one has {len(ours)} items and the other {len(theirs)}"
    for key, left, right in zip(keys_of(a, kind), ours, theirs, strict=True):
        yield from _mismatches(left, right, check_types, expand, (*path, key))


def _same_class(a: Any, b: Any, kind: Kind, other: Kind) -> bool:
    if kind is other is NAMEDTUPLE:
        return (type(a).__name__, a._fields) == (type(b).__name__, b._fields)
    both_lists = isinstance(a, list) and isinstance(b, list)
    return type(a) is type(b) or both_lists or kind is other is MAPPING


def flatten_up_to(shallow: Any, structure: Any) -> list[Any]:
    """The parts of `structure` that lie where `shallow` has its leaves."""
    kind = kind_of(shallow)
    if kind is None:
        return [structure]
    other = kind_of(structure)
    if other is None or (kind is MAPPING) != (other is MAPPING):
        raise TypeError(f"{structure!r:.200} is not laid out as {shallow!r:.200}.")
    outer, inner = kind.children(shallow), other.children(structure)
    if len(outer) != len(inner) or (kind is MAPPING and shallow.keys() != structure.keys()):
        raise ValueError(f"{structure!r:.200} does not have the items of {shallow!r:.200}.")
    return [part for pair in zip(outer, inner, strict=True) for part in flatten_up_to(*pair)]
