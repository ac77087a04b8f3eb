"""The tensors that the compiler computes with: exact shapes, and buffers of the loop IR."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from headrace.compiler import ir
from headrace.compiler.index import Index, flatten
from headrace.compiler.ir import Buffer, Expr
from headrace.compiler.sizes import as_index, as_indices
from headrace.core import dtypes
from headrace.core.spec import Spec, known
from headrace.core.tensor import Tensor

NATIVE_DTYPES = dtypes.REALS | dtypes.BOOL


class UnsupportedError(Exception):
    """This op, with these dtypes or shapes, has to run outside compiled code."""


class NeedsInputError(Exception):
    """An op needs the value of one of these inputs of the region, the first for choice."""

    def __init__(self, inputs: Sequence[int]) -> None:
        super().__init__("a shape depends on data")
        self.inputs = inputs


class InterpretError(Exception):
    """A region has stopped before any effect, and the interpreter has to take its place."""


def is_settled(spec: Spec) -> bool:
    """Whether the whole value is known, be it in terms of run-time sizes."""
    return spec.constant is not None or (spec.value is not None and known(*spec.value.flat))


class Value(Tensor):
    """A tensor in a region. `make` provides its buffer when one is first needed.

    `origins` are the region's small integer inputs on which it depends, in case it turns out to
    decide a shape. `source` is the input that it is, if any.
    """

    def __init__(
        self,
        spec: Spec,
        make: Callable[[], Buffer],
        origins: tuple[int, ...] = (),
        source: int | None = None,
    ) -> None:
        assert spec.dims is not None
        self.spec, self.dtype, self.sizes = spec, spec.dtype, spec.dims
        self.dims = as_indices(spec.dims)
        self.made: Buffer | None = None
        self._make, self.origins, self.source = make, origins, source

    @staticmethod
    def held_in(buffer: Buffer, sizes: Sequence[Any]) -> Value:
        return Value(Spec(buffer.dtype, tuple(sizes)), lambda: buffer)

    @property
    def buffer(self) -> Buffer:
        if self.dtype not in NATIVE_DTYPES:
            raise UnsupportedError(f"it works on {self.dtype.name}")
        if self.made is None:
            self.made = self._make()
        return self.made

    @property
    def empty(self) -> bool:
        return 0 in self.dims

    def at(self, position: Sequence[Index]) -> Expr:
        if self.dtype in NATIVE_DTYPES:
            if self.empty:
                return ir.Const(self.dtype, 0)
            if is_settled(self.spec) and (element := self._known_at(position)) is not None:
                return element
        return self.buffer[position]

    def broadcast(self, position: Sequence[Index]) -> Expr:
        """The element at a position in a shape to which this broadcasts."""
        own = position[len(position) - len(self.dims) :]
        return self.at([0 if size == 1 else i for i, size in zip(own, self.dims, strict=True)])

    def _known_at(self, position: Sequence[Index]) -> Expr | None:
        value = self.spec.value
        assert value is not None
        offset = flatten(position, self.dims)
        if value.dtype != object:
            return ir.Const(self.dtype, value.flat[0].item()) if self._uniform else None
        choices = [ir.position_of(as_index(size), self.dtype) for size in value.flat]
        chosen = choices[-1]
        for number, choice in enumerate(choices[:-1]):
            chosen = ir.within([(offset - number, 1)], choice, chosen)
        return chosen

    @cached_property
    def _uniform(self) -> bool:
        """Whether all elements have the same bits."""
        value = np.asarray(self.spec.value)
        bits = value.view(f"u{value.itemsize}")
        return bool(bits.flat[0] == bits.flat[-1] and bits.min() == bits.max())

    def __repr__(self) -> str:
        return f"{self.dtype.name}{list(self.dims)}"


class Variable:
    """A cell that a region uses: that of an input, or one that an op's body holds."""

    def __init__(self, source: int, contents: Spec, initial: Value | None) -> None:
        self.source, self.contents, self.initial = source, contents, initial


class Handle(Tensor):
    def __init__(self, variable: Variable) -> None:
        self.variable, self.dtype = variable, dtypes.resource
        self.spec = Spec(dtypes.resource, (), contents=variable.contents)

    def __repr__(self) -> str:
        return "variable"
