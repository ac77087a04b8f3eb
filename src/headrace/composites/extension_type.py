"""ExtensionType: immutable classes of the user's whose tensors pass through graphs."""

from __future__ import annotations

import abc
import inspect
import typing
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Any, ClassVar

from headrace.composites.extension_fields import check_annotation, fitted
from headrace.core import nest
from headrace.core.registry import OPS
from headrace.core.tensor import Tensor
from headrace.core.type_spec import CompositeTensor, TypeSpec, type_spec_from_value
from headrace.ops.reductions import reduce_all
from headrace.ops.sizes import shape_of

_FROZEN = "_tf_extension_type_frozen"


class _Constructing(abc.ABCMeta):
    """Once the outermost `__init__` is done, converts and checks the fields, and freezes them."""

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        instance = super().__call__(*args, **kwargs)
        is_spec = isinstance(instance, TypeSpec)
        owner, values = instance._owner(), vars(instance)
        for name, annotation in fields_of(owner).items():
            if name not in values and name not in owner._defaults:
                raise ValueError(f"The constructor of {cls.__qualname__} did not set {name}.")
            value = values.get(name, owner._defaults.get(name))
            values[name] = fitted(value, annotation, f"{cls.__qualname__}.{name}", is_spec)
        values[_FROZEN] = True
        instance.__validate__()
        return instance


class _Record(metaclass=_Constructing):
    """What values and their specs share: fields that only the constructor may set."""

    @classmethod
    def _owner(cls) -> Any:
        """The class that declares the fields."""
        return cls

    @classmethod
    def _of(cls, fields: Mapping[str, Any]) -> Any:
        """An instance with these fields, which bypasses the user's constructor."""
        instance = object.__new__(cls)
        vars(instance).update(fields, **{_FROZEN: True})
        return instance

    @property
    def _fields(self) -> dict[str, Any]:
        return {name: vars(self)[name] for name in fields_of(self._owner())}

    def __validate__(self) -> None:
        """Called once the fields are set. Override it to raise on values that are inconsistent."""

    def __setattr__(self, name: str, value: Any) -> None:
        if _FROZEN in vars(self) or name not in fields_of(self._owner()):
            raise AttributeError(
                f"Cannot set {name}: a {type(self).__qualname__} has only its declared fields, "
                "which only its constructor may set."
            )
        vars(self)[name] = value

    def __delattr__(self, name: str) -> None:
        raise AttributeError(f"Cannot delete {name}: a {type(self).__qualname__} is immutable.")

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in self._fields.items())
        return f"{type(self).__qualname__}({fields})"


@cache
def fields_of(cls: Any) -> dict[str, Any]:
    """Each field's annotation. They are resolved on first use, as they may name later classes."""
    hints = typing.get_type_hints(cls, localns={base.__name__: base for base in cls.__mro__})
    fields = {name: hint for name, hint in hints.items() if typing.get_origin(hint) is not ClassVar}
    for name, hint in fields.items():
        check_annotation(hint, name)
    return fields


def _constructor(names: Iterable[str], defaults: Mapping[str, Any]) -> Callable[..., None]:
    """Takes the fields in order. Those after one with a default are passed by keyword."""
    parameter = inspect.Parameter
    parameters, kind = (
        [parameter("self", parameter.POSITIONAL_ONLY)],
        parameter.POSITIONAL_OR_KEYWORD,
    )
    for name in names:
        if name not in defaults and parameters[-1].default is not parameter.empty:
            kind = parameter.KEYWORD_ONLY  # type: ignore[assignment]
        parameters.append(parameter(name, kind, default=defaults.get(name, parameter.empty)))
    signature = inspect.Signature(parameters)

    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        vars(self).update(list(signature.bind(self, *args, **kwargs).arguments.items())[1:])

    vars(__init__)["__signature__"] = signature
    return __init__


def _is_component(leaf: Any) -> bool:
    return isinstance(leaf, Tensor | CompositeTensor)


class ExtensionTypeSpec(_Record, TypeSpec):
    """Describes an ExtensionType's values: it has the same fields, with specs for tensors."""

    value_type: ClassVar[Any]

    @classmethod
    def _owner(cls) -> Any:
        return cls.value_type

    @classmethod
    def from_value(cls, value: ExtensionType) -> Any:
        """The spec of a value."""

        def describe(leaf: Any) -> Any:
            return type_spec_from_value(leaf) if _is_component(leaf) else leaf

        return cls._of(nest.map_structure(describe, value._fields))

    def _serialize(self) -> tuple[Any, ...]:
        return tuple(self._fields.items())

    @classmethod
    def _deserialize(cls, serialization: Iterable[Any]) -> Any:
        return cls._of(dict(serialization))

    def _replacing_specs(self, components: Iterable[Any]) -> dict[str, Any]:
        remaining = iter(components)
        leaves = list(self._fields.values())
        leaves = nest.map_structure(
            lambda x: next(remaining) if isinstance(x, TypeSpec) else x, leaves
        )
        return dict(zip(self._fields, leaves, strict=True))

    @property
    def _component_specs(self) -> tuple[TypeSpec, ...]:
        return tuple(x for x in nest.flatten([*self._fields.values()]) if isinstance(x, TypeSpec))

    def _to_components(self, value: ExtensionType) -> tuple[Any, ...]:
        return tuple(filter(_is_component, nest.flatten([*value._fields.values()])))

    def _from_components(self, components: Iterable[Any]) -> Any:
        return self.value_type._of(self._replacing_specs(components))


class ExtensionTypeBatchEncoder:
    """Says how the spec of a BatchableExtensionType changes with its number of batch axes.

    A class whose other fields depend on that number, such as a shape, sets `__batch_encoder__`.
    """

    def batch(self, spec: Any, batch_size: int | None) -> Any:
        """The spec of a batch of such values."""
        return spec._of(spec._replacing_specs(s._batch(batch_size) for s in spec._component_specs))

    def unbatch(self, spec: Any) -> Any:
        """The spec of one row of such a value."""
        return spec._of(spec._replacing_specs(s._unbatch() for s in spec._component_specs))


class BatchableExtensionTypeSpec(ExtensionTypeSpec):
    """Describes a BatchableExtensionType's values."""

    def _batch(self, batch_size: int | None) -> Any:
        return self.value_type.__batch_encoder__.batch(self, batch_size)

    def _unbatch(self) -> Any:
        return self.value_type.__batch_encoder__.unbatch(self)


class ExtensionType(_Record, CompositeTensor):
    """The base of immutable classes that functions, branches, loops and tapes can look into.

    Annotate the fields, as for a dataclass. Those that hold no tensor are part of the value's type,
    which the nested class `Spec` describes; define that class to add to it.
    """

    Spec: ClassVar[Any] = ExtensionTypeSpec
    _spec_base: ClassVar[Any] = ExtensionTypeSpec
    _defaults: ClassVar[dict[str, Any]] = {}
    _names: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        declared = inspect.get_annotations(cls)
        own = {name: hint for name, hint in declared.items() if "ClassVar" not in str(hint)}
        for name, hint in own.items():
            if (
                name in dir(ExtensionType)
                or name == "self"
                or name.startswith("_tf_extension_type")
            ):
                raise ValueError(f"An ExtensionType cannot have a field named {name}.")
            check_annotation(hint, name)
        bases = [base for base in reversed(cls.__mro__) if issubclass(base, ExtensionType)]
        cls._names = tuple(dict.fromkeys([*(name for base in bases for name in base._names), *own]))
        cls._defaults = {name: getattr(cls, name) for name in cls._names if hasattr(cls, name)}
        if "__init__" not in vars(cls):
            cls.__init__ = _constructor(cls._names, cls._defaults)  # type: ignore[method-assign]
        cls.Spec = _spec_class(cls, vars(cls).get("Spec"))

    @property
    def _type_spec(self) -> Any:
        return self.Spec.from_value(self)

    def __eq__(self, other: object) -> Any:
        """False for values of different types, and otherwise a scalar tensor."""
        if type(other) is not type(self) or not self._type_spec.is_compatible_with(other):
            return False
        result: Any = True
        for a, b in zip(nest.flatten(self, True), nest.flatten(other, True), strict=True):
            for pair in ((shape_of(a), shape_of(b)), (a, b)):
                result = reduce_all(OPS["Equal"](*pair, incompatible_shape_error=False)) & result
        return result

    def __ne__(self, other: object) -> Any:
        equal = self == other
        return not equal if isinstance(equal, bool) else ~equal


def _spec_class(cls: Any, written: type | None) -> type:
    """The class of an extension type's specs, with the members that it or its bases wrote."""
    inherited = super(cls, cls).Spec
    bases = [inherited] if issubclass(inherited, cls._spec_base) else [cls._spec_base]
    members = {"value_type": cls, "__module__": cls.__module__}
    members["__qualname__"] = f"{cls.__qualname__}.Spec"
    if written is None or "__init__" not in vars(written):
        members["__init__"] = _constructor(cls._names, {})
    return _Constructing("Spec", (*([written] if written else []), *bases), members)


class BatchableExtensionType(ExtensionType):
    """An ExtensionType whose tensors share a first axis, so that it can be batched and mapped."""

    _spec_base: ClassVar[Any] = BatchableExtensionTypeSpec
    __batch_encoder__: ClassVar[Any] = ExtensionTypeBatchEncoder()


def as_dict(value: ExtensionType) -> dict[str, Any]:
    """The fields of an extension type's value, by name."""
    return value._fields
