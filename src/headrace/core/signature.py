"""An op's inputs, outputs and attributes, read from one line and its function's keywords.

    ConcatV2(values: N*T, axis: Tidx) -> output: T
    Split(split_dim: int32, value: T) -> output: num_split*T
    IdentityN(input: *T) -> output: *T

A type is a dtype or an attribute that holds one. `N*T` is a list of N tensors of type T, and `*T`
a list whose types are the tuple T. Attributes that describe inputs are inferred from them. Every
other attribute is a keyword-only parameter of the function that defines the op.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from headrace.core import dtypes
from headrace.core.conversion import as_array, constant, convert, convert_together, is_tensor_like
from headrace.core.dtypes import DType
from headrace.core.errors import InvalidArgumentError
from headrace.core.picking import picker
from headrace.core.tensor import Tensor

Attrs = Mapping[str, Any]
_FIXED = {dtype.name: dtype for dtype in dtypes.ALL}


@dataclass(frozen=True, slots=True)
class Arg:
    """An input or output. `count` is None for one tensor, "" for a list of mixed types."""

    name: str
    type: str
    count: str | None

    @property
    def fixed(self) -> DType | None:
        return _FIXED.get(self.type)

    def length(self, attrs: Attrs) -> int:
        if self.count is None:
            return 1
        return attrs[self.count] if self.count else len(attrs[self.type])


def _parse(text: str) -> tuple[Arg, ...]:
    args = []
    for item in filter(None, text.split(", ")):
        name, written = item.split(": ")
        count, star, type_name = written.rpartition("*")
        args.append(Arg(name, type_name, count if star else None))
    return tuple(args)


class Signature:
    def __init__(
        self, text: str, function: Callable[..., Any], allowed: Mapping[str, frozenset[DType]]
    ) -> None:
        head, _, outputs = text.partition(" -> ")
        self.name, _, inputs = head.removesuffix(")").partition("(")
        self.inputs, self.outputs, self.allowed = _parse(inputs), _parse(outputs), allowed
        code = getattr(function, "__code__", None)
        keywords = code.co_varnames[code.co_argcount :][: code.co_kwonlyargcount] if code else ()
        # The declared attributes, each with its annotation as text, such as "tuple[int, ...]".
        self.declared: dict[str, str] = {key: function.__annotations__[key] for key in keywords}
        self.defaults: dict[str, Any] = getattr(function, "__kwdefaults__", None) or {}
        self.takes_lists = any(arg.count is not None for arg in self.inputs)
        self.single = len(self.outputs) == 1 and self.outputs[0].count is None
        self.typed_by = [
            name
            for arg in (*self.inputs, *self.outputs)
            for name in (arg.type, arg.count)
            if name and (name in self.declared or arg.count is not None) and self._is_attr(name)
        ]
        # How many tensors a call has, unless that depends on the call.
        self.arity = None if self.takes_lists else len(self.inputs)
        self.typing_attrs = picker(self.typed_by)
        # For each input, the first other one of its type; and with none, the dtype that suits it.
        self._peers = [
            next(
                (
                    n
                    for n, other in enumerate(self.inputs)
                    if other.type == arg.type and other is not arg
                ),
                -1,
            )
            for arg in self.inputs
        ]
        self._alone: list[Any] = [
            peer < 0 and arg.type not in self.declared and (arg.fixed or self._usual(arg.type))
            for arg, peer in zip(self.inputs, self._peers, strict=True)
        ]
        self._checked: dict[tuple[Any, ...], tuple[DType, ...]] = {}

    @cached_property
    def is_opaque(self) -> bool:
        """Whether nothing may be cached by its calls, as when an attribute is a graph or array."""
        return re.search("FuncGraph|Array", str(self.declared.values())) is not None

    def _is_attr(self, name: str) -> bool:
        """Whether a Call's attrs hold this name: it is declared, or gives a list's length."""
        lengths = (arg.count or arg.type for arg in self.inputs if arg.count is not None)
        return name in self.declared or name in lengths

    def complete(self, attrs: dict[str, Any]) -> dict[str, Any]:
        """The caller's attributes, with defaults for the rest."""
        merged = self.defaults | attrs
        if len(merged) != len(self.declared) or not attrs.keys() <= self.declared.keys():
            wrong = ", ".join(merged.keys() ^ self.declared.keys())
            raise TypeError(
                f"{self.name} has the attributes ({', '.join(self.declared)}), "
                f"so {wrong} is missing or unexpected."
            )
        return merged

    def bind(self, values: Sequence[Any], attrs: Attrs) -> tuple[tuple[Tensor, ...], Attrs]:
        """Converts the arguments, and flattens lists, whose lengths join the attributes."""
        if len(values) != len(self.inputs):
            raise TypeError(f"{self.name} takes {len(self.inputs)} inputs, not {len(values)}.")
        if not self.takes_lists and (tensors := self._with_numbers(values)) is not None:
            return tensors, attrs
        flat: list[Any] = []
        sharing: dict[str, list[int]] = {}
        for arg, value in zip(self.inputs, values, strict=True):
            items = [value] if arg.count is None else list(value)
            if arg.count == "":
                items = [convert(item) for item in items]
                attrs = {arg.type: tuple(item.dtype for item in items), **attrs}
            else:
                sharing.setdefault(arg.type, []).extend(range(len(flat), len(flat) + len(items)))
                attrs = {arg.count: len(items), **attrs} if arg.count else attrs
            if arg.length(attrs) != len(items):
                raise ValueError(
                    f"{self.name} needs {arg.length(attrs)} tensors in {arg.name}, "
                    f"but was given {len(items)}."
                )
            flat += items
        for type_name, positions in sharing.items():
            group = [flat[position] for position in positions]
            if not all(isinstance(item, Tensor) for item in group):
                hint = _FIXED.get(type_name) or attrs.get(type_name) or self._usual(type_name)
                for position, tensor in zip(positions, convert_together(group, hint), strict=True):
                    flat[position] = tensor
        return tuple(flat), attrs

    def _with_numbers(self, values: Sequence[Any]) -> tuple[Tensor, ...] | None:
        """A short cut for when each plain value has a type to itself, or shares a tensor's."""
        tensors = list(values)
        for place, value in enumerate(values):
            if isinstance(value, Tensor):
                continue
            if is_tensor_like(value):
                tensors[place] = convert(value)
            elif (hint := self._alone[place]) is not False:
                tensors[place] = convert(value, None, hint)
            elif (
                type(value) in (float, int)
                and (peer := self._peers[place]) >= 0
                and isinstance(values[peer], Tensor)
            ):
                tensors[place] = constant(*as_array(value, values[peer].dtype))
            else:
                return None
        return tuple(tensors)

    def _usual(self, type_name: str) -> DType | None:
        """The dtype for plain values where only integers will do, so that [] is an index too."""
        allowed = self.allowed.get(type_name, dtypes.ALL)
        return dtypes.int32 if dtypes.int32 in allowed and allowed <= dtypes.INTEGERS else None

    def output_dtypes(self, inputs: Iterable[Any], attrs: Attrs) -> tuple[DType, ...]:
        """Checks the dtypes of the inputs, which are tensors or Specs, and gives the outputs'."""
        key = given = tuple([tensor.dtype for tensor in inputs])
        if self.typed_by:
            key += (*self.typing_attrs(attrs),)
        try:
            return self._checked[key]
        except KeyError:
            types = {**_FIXED, **attrs, **self.type_attrs(given, attrs)}
            result = self._checked[key] = tuple(
                types[arg.type][index] if arg.count == "" else types[arg.type]
                for arg in self.outputs
                for index in range(arg.length(attrs))
            )
            return result

    def type_attrs(self, given: Sequence[DType], attrs: Attrs) -> dict[str, DType]:
        """The dtype that each type attribute has in a call with inputs of these dtypes."""
        types = {name: attrs[name] for name in self.allowed if isinstance(attrs.get(name), DType)}
        each = (arg for arg in self.inputs for _ in range(arg.length(attrs)))
        for arg, dtype in zip(each, given, strict=True):
            if arg.count == "":
                continue
            needed = arg.fixed or types.setdefault(arg.type, attrs.get(arg.type) or dtype)
            if dtype is not needed:
                raise InvalidArgumentError(
                    f"{self.name} needs {arg.name} to be {needed.name}, but it is {dtype.name}. "
                    "Use tf.cast to change it."
                )
        for arg in self.inputs:
            if arg.count and not (arg.fixed or arg.type in types or arg.type in attrs):
                raise InvalidArgumentError(f"{self.name} needs at least one tensor in {arg.name}.")
        for name, dtype in types.items():
            if dtype not in (allowed := self.allowed.get(name, dtypes.ALL)):
                listed = ", ".join(sorted(option.name for option in allowed))
                raise InvalidArgumentError(
                    f"{self.name} is not defined for {name}={dtype.name}. It takes {listed}."
                )
        return types

    def group_inputs(self, flat: Sequence[Any], attrs: Attrs) -> Sequence[Any]:
        """One item for each input of the signature, a list where it has a list."""
        return _group(self.inputs, flat, attrs) if self.takes_lists else flat

    def group_outputs(self, flat: Sequence[Any], attrs: Attrs) -> Any:
        """The outputs as a caller gets them: the only one, a tuple of several, or None."""
        grouped = _group(self.outputs, flat, attrs)
        return tuple(grouped) if len(grouped) > 1 else grouped[0] if grouped else None

    def flatten_outputs(self, result: Any) -> list[Any]:
        """Undoes `group_outputs`."""
        if self.single:
            return [result]
        parts = [result] if len(self.outputs) == 1 else result if self.outputs else ()
        return [
            item
            for arg, part in zip(self.outputs, parts, strict=True)
            for item in ([part] if arg.count is None else part)
        ]

    def keywords(self, attrs: Attrs) -> Attrs:
        """The attributes that the op's own functions take."""
        if len(attrs) == len(self.declared):
            return attrs
        return {name: attrs[name] for name in self.declared}


def _group(args: Sequence[Arg], flat: Sequence[Any], attrs: Attrs) -> list[Any]:
    grouped, start = [], 0
    for arg in args:
        end = start + arg.length(attrs)
        grouped.append(flat[start] if arg.count is None else list(flat[start:end]))
        start = end
    return grouped
