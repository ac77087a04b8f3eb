"""Writes one LLVM function as text.

It merges equal instructions and places each in the outermost scope that has its operands. That is
all the optimisation that our loops need, so no pass of LLVM's runs before code generation.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple


class Value(NamedTuple):
    """An SSA value: `lanes` elements of type `element`, or with 0 lanes a scalar."""

    name: str
    element: str
    lanes: int = 0
    depth: int = 0

    @property
    def type(self) -> str:
        return type_name(self.element, self.lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


def type_name(element: str, lanes: int) -> str:
    return f"<{lanes} x {element}>" if lanes else element


def integer(value: int, element: str = "i64") -> Value:
    return Value(str(value), element)


def vector_of(values: Sequence[int], element: str) -> Value:
    return Value(f"<{', '.join(f'{element} {value}' for value in values)}>", element, len(values))


def as_constant(value: Value) -> int | None:
    return int(value.name) if value.name.lstrip("-").isdigit() else None


@dataclass
class _Scope:
    label: str
    lines: list[str] = field(default_factory=list)
    computed: dict[str, Value] = field(default_factory=dict)
    loaded: dict[str, Value] = field(default_factory=dict)


Body = Callable[..., Sequence[Value] | None]


class Builder:
    def __init__(self) -> None:
        self._scopes = [_Scope("entry")]
        self._count = 0
        self._declarations: dict[str, None] = {}
        # Loads stay at this depth or below: further out, memory or validity may differ.
        self.load_floor = 0

    @property
    def depth(self) -> int:
        return len(self._scopes) - 1

    def _fresh(self, prefix: str) -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def _define(self, text: str, element: str, lanes: int, depth: int) -> Value:
        value = Value(self._fresh("%v"), element, lanes, depth)
        self._scopes[depth].lines.append(f"  {value.name} = {text}")
        return value

    def pure(self, text: str, element: str, lanes: int, *operands: Value) -> Value:
        """An instruction that cannot fail and depends on its operands alone."""
        depth = max([operand.depth for operand in operands], default=0)
        computed = self._scopes[depth].computed
        if text not in computed:
            computed[text] = self._define(text, element, lanes, depth)
        return computed[text]

    def read(self, text: str, element: str, lanes: int, *operands: Value) -> Value:
        """An instruction that reads memory which nothing has written since `forget_loads`."""
        depth = max(self.load_floor, *[operand.depth for operand in operands])
        loaded = self._scopes[depth].loaded
        if text not in loaded:
            loaded[text] = self._define(text, element, lanes, depth)
        return loaded[text]

    def forget_loads(self) -> None:
        self.load_floor = self.depth
        self._scopes[-1].loaded.clear()

    def here(self, text: str, element: str, lanes: int = 0) -> Value:
        """An instruction that stays where it is."""
        return self._define(text, element, lanes, self.depth)

    def do(self, text: str) -> None:
        self._scopes[-1].lines.append(f"  {text}")

    def leave(self, result: Value) -> None:
        self.do(f"ret {result}")
        self._begin(self._fresh("dead"))

    def splat(self, value: Value, lanes: int) -> Value:
        if value.lanes == lanes:
            return value
        if not value.name.startswith("%"):
            return Value(f"splat ({value})", value.element, lanes)
        kind = type_name(value.element, lanes)
        first = self.pure(
            f"insertelement {kind} poison, {value}, i32 0", value.element, lanes, value
        )
        return self.shuffle(first, first, [0] * lanes)

    def shuffle(self, a: Value, b: Value, order: Sequence[int]) -> Value:
        text = f"shufflevector {a}, {b}, {vector_of(order, 'i32')}"
        return self.pure(text, a.element, len(order), a, b)

    def alike(self, *values: Value) -> list[Value]:
        """The values, all as vectors if any is one."""
        lanes = max(value.lanes for value in values)
        return [self.splat(value, lanes) for value in values]

    def binary(self, instruction: str, a: Value, b: Value) -> Value:
        a, b = self.alike(a, b)
        element = "i1" if "cmp" in instruction else a.element
        return self.pure(f"{instruction} {a}, {b.name}", element, a.lanes, a, b)

    def select(self, condition: Value, a: Value, b: Value) -> Value:
        _, a, b = self.alike(condition, a, b)
        return self.pure(f"select {condition}, {a}, {b}", a.element, a.lanes, condition, a, b)

    def convert(self, instruction: str, value: Value, element: str) -> Value:
        text = f"{instruction} {value} to {type_name(element, value.lanes)}"
        return self.pure(text, element, value.lanes, value)

    def offset(self, pointer: Value, index: Value, element: str = "i8") -> Value:
        if index.name == "0":
            return pointer
        text = f"getelementptr {element}, {pointer}, {index}"
        return self.pure(text, "ptr", max(pointer.lanes, index.lanes), pointer, index)

    def external(self, name: str) -> Value:
        """The address of data that is imported under this name."""
        self._declarations[f"@{name} = external global i8"] = None
        return Value(f"@{name}", "ptr")

    def call(self, function: str, result: str, *arguments: Value) -> str:
        """Declares the function and returns the text of a call to it."""
        types = ", ".join(argument.type for argument in arguments)
        self._declarations[f"declare {result} @{function}({types})"] = None
        return f"call {result} @{function}({', '.join(map(str, arguments))})"

    def intrinsic(self, name: str, *arguments: Value) -> Value:
        """One of LLVM's elementwise functions."""
        first, *_ = values = self.alike(*arguments)
        text = self.call(f"llvm.{name}.{mangled(first)}", first.type, *values)
        return self.pure(text, first.element, first.lanes, *values)

    def any(self, mask: Value) -> Value:
        if not mask.lanes:
            return mask
        bits = self.pure(f"bitcast {mask} to i{mask.lanes}", f"i{mask.lanes}", 0, mask)
        return self.binary("icmp ne", bits, integer(0, bits.element))

    def _begin(self, label: str) -> None:
        self._scopes[-1].lines.append(f"{label}:")
        self._scopes[-1].label = label

    def _nested(
        self, label: str, body: Callable[[], Sequence[Value] | None]
    ) -> tuple[_Scope, list[Value]]:
        floor, scope = self.load_floor, _Scope(label, [f"{label}:"])
        self._scopes.append(scope)
        results = list(body() or ())
        self._scopes.pop()
        self.load_floor = floor
        return scope, results

    def _merge(self, label: str, *sources: tuple[str, Sequence[Value]]) -> list[Value]:
        self._begin(label)
        merged = []
        for values in zip(*(values for _, values in sources), strict=True):
            pairs = (f"[{v.name}, %{s[0]}]" for v, s in zip(values, sources, strict=True))
            first = values[0]
            merged.append(
                self.here(f"phi {first.type} {', '.join(pairs)}", first.element, first.lanes)
            )
        return merged

    def branch(self, condition: Value, then: Body, otherwise: Body = lambda: None) -> list[Value]:
        """Runs one of two bodies, and returns its results, whose types must agree."""
        labels, end = [self._fresh("then"), self._fresh("else")], self._fresh("join")

        def guarded(body: Body) -> Sequence[Value] | None:
            self.forget_loads()
            return body()

        arms = [
            self._nested(label, lambda body=body: guarded(body))  # type: ignore[misc]
            for label, body in zip(labels, (then, otherwise), strict=True)
        ]
        self.do(f"br {condition}, label %{labels[0]}, label %{labels[1]}")
        for scope, _ in arms:
            self._scopes[-1].lines += [*scope.lines, f"  br label %{end}"]
        return self._merge(end, *((scope.label, results) for scope, results in arms))

    def repeat(self, enter: Value | None, initial: Sequence[Value], body: Body) -> list[Value]:
        """Runs `body(*carried)`, which returns whether to go again and then the new values.

        It runs at least once, unless `enter` is false.
        """
        head, end, depth = self._fresh("loop"), self._fresh("done"), self.depth + 1
        carried = [value._replace(name=self._fresh("%v"), depth=depth) for value in initial]
        scope, (again, *updated) = self._nested(head, lambda: body(*carried))
        before = self._scopes[-1].label
        for value, old, new in zip(carried, initial, updated, strict=True):
            sources = f"[{old.name}, %{before}], [{new.name}, %{scope.label}]"
            scope.lines.insert(1, f"  {value.name} = phi {value.type} {sources}")
        self.do(f"br {enter}, label %{head}, label %{end}" if enter else f"br label %{head}")
        self._scopes[-1].lines += [*scope.lines, f"  br {again}, label %{head}, label %{end}"]
        return self._merge(end, (scope.label, updated), *([(before, initial)] if enter else []))

    def loop(
        self, start: Value, stop: Value, step: int, body: Body, initial: Sequence[Value] = ()
    ) -> list[Value]:
        """Runs `body(i, *carried)` for i in range(start, stop, step)."""
        first, last = as_constant(start), as_constant(stop)
        enter = None
        if first is None or last is None:
            enter = self.binary("icmp slt", start, stop)
        elif last - first <= step:
            return list((body(start, *initial) or ()) if first < last else initial)

        def turn(i: Value, *carried: Value) -> list[Value]:
            results = body(i, *carried) or ()
            following = self.binary("add nsw", i, integer(step))
            return [self.binary("icmp slt", following, stop), following, *results]

        return self.repeat(enter, [start, *initial], turn)[1:]

    def module(self, header: str, last: str) -> str:
        """The text of a module that holds the function, given its first and last line."""
        lines = [f"{header} nounwind {{", "entry:", *self._scopes[0].lines, f"  {last}", "}"]
        return "\n".join([*lines, *self._declarations, ""])


def mangled(value: Value) -> str:
    """How the names of intrinsics spell a type."""
    element = {"float": "f32", "double": "f64", "ptr": "p0"}.get(value.element, value.element)
    return f"v{value.lanes}{element}" if value.lanes else element
