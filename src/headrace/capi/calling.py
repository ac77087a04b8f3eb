"""The crossing from C into Python: converts arguments and results, and lets no exception back.

An implementation names the C parameters that it wants (positional-only ones go by position), and
usually leaves out the counts of arrays and the status. C may lack its keyword-only ones. They are
converted by their C types:

    TF_Graph*, and any other Handle     the object
    const char*                         str
    T name[count]                       a list of converted elements; bytes for void and char
    unsigned char                       bool
    a key of CONVERSIONS                what that gives
    any other                           as cffi has it

With the annotation `Raw` nothing is converted, and NULL is let through. With `X | None`, NULL or a
negative count gives None. Otherwise those are errors. Results are converted the other way, and a
returned `str` lasts as long as the first argument.

A `TF_Status*` that the implementation does not name is cleared, or set from its exception. Where
there is no status, the exception goes to `defer` of the first argument.

Calls are on the hot path, so each function gets straight-line code of its own.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

from headrace.capi import handles, status
from headrace.capi.declaring import Function, Parameter, without_const
from headrace.capi.handles import HANDLE_TYPES, Handle, Raw, c


class Conversion(NamedTuple):
    """`to_python` also takes the parameter's name, for its errors."""

    to_python: Callable[[Raw, str], Any]
    to_c: Callable[[Any], Raw]


CONVERSIONS: dict[str, Conversion] = {}

# Keeps the strings returned by functions that take no handle.
_FOREVER = Handle()


def entry(function: Function) -> Callable[..., Any]:
    """What cffi calls."""
    implementation, parameters = function.implementation, function.parameters
    assert implementation is not None
    signature = inspect.signature(implementation)
    by_name = {parameter.name: parameter for parameter in parameters}
    arguments = []
    for place, wanted in enumerate(signature.parameters.values()):
        if wanted.kind is wanted.KEYWORD_ONLY and wanted.name not in by_name:
            continue
        positional = wanted.kind is wanted.POSITIONAL_ONLY
        parameter = parameters[place] if positional else by_name[wanted.name]
        del by_name[parameter.name]
        keyword = f"{wanted.name}=" if wanted.kind is wanted.KEYWORD_ONLY else ""
        arguments.append(keyword + _argument(parameter, wanted.annotation))
    statuses = [f"{p.name}_" for p in by_name.values() if p.type == "TF_Status*"]
    first = _FIRST.format(parameters[0]) if parameters and _is_handle(parameters[0]) else "FOREVER"
    source = _TEMPLATE.format(
        name=function.name,
        parameters=", ".join(f"{parameter.name}_" for parameter in parameters),
        arguments=", ".join(arguments),
        result=_result(without_const(function.result), signature.return_annotation, first),
        report=f"report({statuses[0]}, " if statuses else f"{first}.defer(named(",
        close="" if statuses else ")",
        clear=_CLEAR.format(statuses[0]) if statuses else "",
    )
    scope = _scope() | {"implementation": implementation, "failed": _failed(function)}
    exec(compile(source, f"{__file__}:{function.name}", "exec"), scope)
    return scope[function.name]


_TEMPLATE = """
def {name}({parameters}):
    try:
        result = implementation({arguments})
        result = {result}
    except BaseException as error:
        {report}error, "{name}"){close}
        return failed
    {clear}
    return result
"""
_CLEAR = "if {0} and {0}.code: clear({0})"
_FIRST = "types[{0.type!r}].live.get({0.name}_, FOREVER)"


def _scope() -> dict[str, Any]:
    return {
        "types": {f"{name}*": kind for name, kind in HANDLE_TYPES.items()},
        **{f"live_{name}": kind.live.get for name, kind in HANDLE_TYPES.items()},
        "conversions": CONVERSIONS,
        "FOREVER": _FOREVER,
        "NULL": c.ffi.NULL,
        "clear": status.clear,
        "report": status.report,
        "named": status.as_op_error,
        "decode": handles.decode,
        "read_array": handles.read_array,
        "read_bytes": handles.read_bytes,
    }


def _is_handle(parameter: Parameter) -> bool:
    return parameter.count is None and parameter.type[:-1] in HANDLE_TYPES


def _argument(parameter: Parameter, annotation: str) -> str:
    value, name = f"{parameter.name}_", parameter.name
    if annotation == "Raw":
        return value
    if parameter.count is None:
        converted, present = _converted(parameter.type, value, name), value
    else:
        count = f"{parameter.count}_"
        present = f"{count} >= 0 and ({value} or not {count})"
        if parameter.type in ("void", "char"):
            converted = f"read_bytes({value}, {count}, {name!r})"
        else:
            converted = f"read_array({value}, {count}, {name!r})"
            if (item := _converted(parameter.type, "item", name)) != "item":
                converted = f"[{item} for item in {converted}]"
    return f"({converted} if {present} else None)" if annotation.endswith("| None") else converted


def _converted(c_type: str, value: str, name: str) -> str:
    if c_type[:-1] in HANDLE_TYPES:
        return f"(live_{c_type[:-1]}({value}) or types[{c_type!r}].at({value}, {name!r}))"
    if c_type in CONVERSIONS:
        return f"conversions[{c_type!r}].to_python({value}, {name!r})"
    return {"char*": f"decode({value}, {name!r})", "unsigned char": f"{value} != 0"}.get(
        c_type, value
    )


def _result(c_type: str, annotation: str, first: str) -> str:
    if annotation == "Raw":
        return "result"
    if c_type[:-1] in HANDLE_TYPES:
        return "0 if result is None else result.pointer()"
    if c_type in CONVERSIONS:
        return f"failed if result is None else conversions[{c_type!r}].to_c(result)"
    if c_type == "char*":
        return f"NULL if result is None else {first}.keep(result)"
    return "result"


def _failed(function: Function) -> Raw:
    c_type = without_const(function.result)
    if function.failed is not None or c_type == "void":
        return function.failed
    return 0 if c_type[:-1] in HANDLE_TYPES else c.ffi.new(f"{c_type}*")[0]
