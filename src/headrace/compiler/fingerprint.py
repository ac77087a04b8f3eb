"""Digests the structure of a piece of loop IR, so that equal pieces share their code."""

from __future__ import annotations

import dataclasses
import hashlib
from functools import cache
from typing import Any

from headrace.compiler.index import Atom, Compound, Polynomial, Range, Symbol
from headrace.compiler.ir import Buffer, Check, Store


class Fingerprint:
    """Names play no part: each object is known by the order in which it was first met.

    Bases and sources count only if the thing `is_whole`: a kernel's code depends on neither.
    """

    def __init__(self, *things: Any, is_whole: bool) -> None:
        self.met: list[Any] = []
        self._numbers: dict[int, int] = {}
        self._words: list[Any] = []
        self._is_whole = is_whole
        self._visit(things)
        self.digest = hashlib.sha256(repr(self._words).encode()).hexdigest()

    def number(self, thing: Buffer | Atom) -> int:
        return self._numbers[id(thing)]

    def _visit(self, thing: Any) -> None:
        kind, words = type(thing), self._words
        if kind is Polynomial:
            thing, kind = thing.terms, dict
        if kind in (tuple, list, dict):
            words.append(("(", len(thing)))
            for item in thing.items() if kind is dict else thing:
                self._visit(item)
        elif id(thing) in self._numbers:
            words.append(("=", self._numbers[id(thing)]))
        elif (parts := self._parts(thing)) is None:
            words.append(thing)
        else:
            self._numbers[id(thing)] = len(self.met)
            self.met.append(thing)
            words.append(kind)
            for part in parts:
                self._visit(part)

    def _parts(self, thing: Any) -> tuple[Any, ...] | None:
        """None for a plain value, whose repr says all."""
        match thing:
            case Buffer():
                return thing.dtype, thing.dims, thing.base if self._is_whole else None
            case Store() if not self._is_whole:
                return thing.buffer, thing.position, thing.ranges, thing.value, thing.combine
            case Range():
                return (thing.extent,)
            case Symbol():
                return (thing.number,)
            case Compound():
                return thing.source, thing.parts
            case Check():
                return thing.witness, thing.restarts
        kind: type = type(thing)
        names = _fields(kind)
        return tuple([getattr(thing, name) for name in names]) if names else None


@cache
def _fields(kind: type) -> list[str]:
    return (
        [field.name for field in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    )
