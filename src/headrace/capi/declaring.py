"""Each function of the C API is declared once, on a Header, beside the Python that implements it.

    @C_API.function("int TF_Example(TF_Graph* graph, const int64_t dims[rank], int rank, "
                    "TF_Status* status)", failed=-1)
    def example(graph: CGraph, dims: list[int]) -> int: ...

The headers, the cffi binding and the table in the docs all derive from these declarations.
`T name[count]` is a pointer in C, and tells `calling` how many elements to read. The first
paragraph of the docstring becomes the comment in the header.
"""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from headrace.core.errors import UnimplementedError

Implementation = TypeVar("Implementation", bound=Callable[..., Any])

HEADERS: list[Header] = []
# The types that the binding needs, in an order in which C can read them.
BINDING_TYPES: list[str] = []

_PROTOTYPE = re.compile(r"(.*?) ?(\w+)\((.*)\)")
_PARAMETER = re.compile(r"(.*?) ?(\w+)(?:\[(\w+)\])?")
_OUTER_COMMA = re.compile(r", (?![^(]*\))")


@dataclass(frozen=True)
class Parameter:
    """`type` has no `const`. For an array it is the elements', and `count` names their number."""

    text: str
    type: str
    name: str
    count: str | None = None


def without_const(text: str) -> str:
    return re.sub(r" const\b|\bconst ", "", text)


def _parameter(text: str) -> Parameter:
    if callback := re.search(r"\(\*(\w+)\)", text):
        return Parameter(text, "function*", callback[1])
    parts = _PARAMETER.fullmatch(text)
    if parts is None or not parts[1]:
        raise ValueError(f"The parameter {text!r} needs a type and a name.")
    written, name, count = parts.groups()
    return Parameter(f"{written}* {name}" if count else text, without_const(written), name, count)


@dataclass
class Function:
    """An exported function, which has either a Python `implementation` or a C `body`."""

    result: str
    name: str
    parameters: list[Parameter]
    summary: str
    implementation: Callable[..., Any] | None = None
    body: str | None = None
    failed: Any = None
    mangled: str | None = None
    in_scope: bool = True

    @classmethod
    def parse(cls, prototype: str, summary: str, **fields: Any) -> Function:
        parts = _PROTOTYPE.fullmatch(" ".join(prototype.split()))
        if parts is None:
            raise ValueError(f"{prototype!r} is not a C prototype.")
        listed = [] if parts[3] == "void" else _OUTER_COMMA.split(parts[3])
        return cls(parts[1], parts[2], [_parameter(text) for text in listed], summary, **fields)

    @property
    def prototype(self) -> str:
        listed = ", ".join(parameter.text for parameter in self.parameters)
        return f"{self.result} {self.name}({listed or 'void'})"


def summary_of(documented: Any) -> str:
    return " ".join(inspect.cleandoc(documented.__doc__).partition("\n\n")[0].split())


@dataclass
class Header:
    """A file under include/. With a `namespace`, C++ finds the functions there, and C outside."""

    path: str
    summary: str
    includes: tuple[str, ...] = ()
    namespace: str | None = None
    # Each of these is C text and its comment.
    opaque_types: list[tuple[str, str]] = field(default_factory=list)
    types: list[tuple[str, str]] = field(default_factory=list)
    functions: list[Function] = field(default_factory=list)

    def __post_init__(self) -> None:
        HEADERS.append(self)

    def declare(self, text: str, summary: str) -> None:
        """Adds a struct, enum, typedef or integer macro to the header and to the binding.

        A member may be followed by `TF_DEFAULT(value)`, which is its initialiser in C++.
        """
        self.verbatim(text, summary)
        self.private(text)

    def verbatim(self, text: str, summary: str) -> None:
        """Adds text to the header alone."""
        self.types.append((inspect.cleandoc(text), summary))

    def private(self, text: str) -> None:
        """Adds a type to the binding alone."""
        BINDING_TYPES.append(re.sub(r" TF_DEFAULT\(\w+\)", "", inspect.cleandoc(text)))

    def function(
        self, prototype: str, *, failed: Any = None, mangled: str | None = None
    ) -> Callable[[Implementation], Implementation]:
        """Exports the decorated function. `calling` says how its arguments are converted.

        failed: what C gets if it raises, in place of zero.
        mangled: a C++ symbol under which it is exported too.
        """

        def export(implementation: Implementation) -> Implementation:
            fields = {"implementation": implementation, "failed": failed, "mangled": mangled}
            self.functions.append(Function.parse(prototype, summary_of(implementation), **fields))
            return implementation

        return export

    def native(self, prototype: str, summary: str, body: str) -> None:
        """Exports a function written in C, for what is too small to be worth entering Python."""
        self.functions.append(Function.parse(prototype, summary, body=inspect.cleandoc(body)))

    def out_of_scope(self, reason: str, *prototypes: str) -> None:
        """Exports functions that only report TF_UNIMPLEMENTED, with the reason as a sentence."""

        def refuse() -> None:
            raise UnimplementedError(f"This function is not implemented. {reason}")

        summary = f"Not implemented. {reason}"
        for prototype in prototypes:
            function = Function.parse(prototype, summary, implementation=refuse, in_scope=False)
            self.functions.append(function)
