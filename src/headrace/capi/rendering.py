"""The declarations as C99 headers, and as a table for the docs."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable
from itertools import groupby

from headrace.capi.declaring import Function, Header

_WIDTH = 100


def header_text(header: Header) -> str:
    # Bindings such as cppflow test TensorFlow's guards to learn which headers exist.
    guard = re.sub(r"\W", "_", header.path).upper() + "_"
    includes = (name if name.startswith("<") else f'"{name}"' for name in header.includes)
    types = [f"{_comment(about)}\n{text}" for text, about in header.opaque_types + header.types]
    functions = [_declaration(function) for function in header.functions]
    scope = f"namespace {header.namespace}" if header.namespace else 'extern "C"'
    parts = [
        f"{_comment(f'{header.summary} Made by Headrace.')}\n#ifndef {guard}\n#define {guard}",
        "\n".join(f"#include {name}" for name in includes),
        f"#ifdef __cplusplus\n{scope} {{\n#endif",
        *types,
        *functions,
        "#ifdef __cplusplus\n}\n#endif\n#endif\n",
    ]
    return "\n\n".join(parts)


def _comment(text: str) -> str:
    return textwrap.fill(f"/* {text} */", _WIDTH, subsequent_indent="   ", break_on_hyphens=False)


def _declaration(function: Function) -> str:
    first, *rest = f"TF_CAPI_EXPORT {function.prototype};".replace(", ", ",\n").split("\n")
    lines = [first]
    for piece in rest:
        if len(lines[-1]) + len(piece) < _WIDTH:
            lines[-1] += f" {piece}"
        else:
            lines.append(f"    {piece}")
    return "\n".join([_comment(function.summary), *lines])


def table(headers: Iterable[Header]) -> str:
    """Markdown with a row for each function. Neighbours with the same summary share theirs."""
    sections = []
    for header in headers:
        rows = [
            f"| {', '.join(f'`{function.name}`' for function in group)} | {summary} |"
            for summary, group in groupby(header.functions, lambda function: function.summary)
        ]
        if rows:
            title = f"### {header.path}\n\n| Function | Description |\n|---|---|"
            sections.append("\n".join([title, *rows]))
    return "\n\n".join(sections) + "\n"
