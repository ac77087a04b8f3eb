"""Requests for devices, such as "/job:worker/device:GPU:1" or "cpu:0"."""

from __future__ import annotations

import re

_PART = re.compile(
    r"job:(?P<job>\w+)|replica:(?P<replica>\d+)|task:(?P<task>\d+)"
    r"|(?:device:(?P<type>\w+)|(?P<short>(?i:cpu|gpu|tpu)))(?::(?:(?P<index>\d+)|\*))?"
)


def merged_device(outer: str, inner: str) -> str:
    """The canonical name of a request in which the fields of `inner` override those of `outer`."""
    fields = _fields(outer) | _fields(inner)
    name = "".join(f"/{key}:{fields[key]}" for key in ("job", "replica", "task") if key in fields)
    return (
        f"{name}/device:{fields['type']}:{fields.get('index', '*')}" if "type" in fields else name
    )


def _fields(name: str) -> dict[str, str]:
    if callable(name):
        raise NotImplementedError("Placing ops by a device function is not implemented.")
    if not isinstance(name, str):
        raise ValueError(f"A device is named by a string, not by {name!r:.80}.")
    fields: dict[str, str] = {}
    for part in filter(None, name.split("/")):
        if (match := _PART.fullmatch(part)) is None:
            raise ValueError(f"{name!r} does not name a device: {part!r} is not understood.")
        fields |= {key: value for key, value in match.groupdict().items() if value}
    if "short" in fields:
        fields["type"] = fields.pop("short").upper()
    return fields
