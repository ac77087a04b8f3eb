"""Names of devices, whole or in part, such as "/job:worker/device:GPU:1" or "cpu:0"."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Any, Self

FIELDS = ("job", "replica", "task", "device_type", "device_index")

_PART = re.compile(
    r"job:(?P<job>[^:]+)|replica:(?:(?P<replica>\d+)|\*)|task:(?:(?P<task>\d+)|\*)"
    r"|(?:device:(?P<device_type>\w+)|(?P<short>(?i:cpu|gpu|tpu|custom)))"
    r"(?::(?:(?P<device_index>\d+)|\*))?"
)


class DeviceSpec:
    """The fields of a device's name. Those that are None are left open."""

    __slots__ = ("_fields",)

    def __init__(
        self,
        job: str | None = None,
        replica: int | None = None,
        task: int | None = None,
        device_type: str | None = None,
        device_index: int | None = None,
    ) -> None:
        self._fields: tuple[Any, ...] = (
            None if job is None else str(job),
            None if replica is None else int(replica),
            None if task is None else int(task),
            device_type.upper() if device_type in ("cpu", "gpu") else device_type,
            None if device_index is None else int(device_index),
        )

    job = property(lambda self: self._fields[0])
    replica = property(lambda self: self._fields[1])
    task = property(lambda self: self._fields[2])
    device_type = property(lambda self: self._fields[3])
    device_index = property(lambda self: self._fields[4])

    @classmethod
    def from_string(cls, spec: str | None) -> Self:
        """Parses a name such as "/job:worker/task:1/device:CPU:0", in which any part may lack."""
        fields: dict[str, Any] = {}
        for part in filter(None, (spec or "").split("/")):
            if (match := _PART.fullmatch(part)) is None:
                raise ValueError(f"{spec!r} does not name a device: {part!r} is not understood.")
            found = {key: value for key, value in match.groupdict().items() if value}
            if "short" in found:
                found["device_type"] = found.pop("short").upper()
            if "device_type" in found and "device_type" in fields:
                raise ValueError(f"{spec!r} names two types of device.")
            fields |= found
        return cls(**fields)

    def parse_from_string(self, spec: str | None) -> Self:
        """The same as `from_string`."""
        return self.from_string(spec)

    def to_string(self) -> str:
        """The name in its canonical form."""
        *place, kind, index = self._fields
        pairs = zip(FIELDS, place, strict=False)
        name = "".join(f"/{key}:{value}" for key, value in pairs if value is not None)
        return name if kind is None else f"{name}/device:{kind}:{'*' if index is None else index}"

    def make_merged_spec(self, dev: DeviceSpec) -> Self:
        """A spec with the fields that `dev` sets, and otherwise with those of this one."""
        pairs = zip(self._fields, dev._fields, strict=True)
        return type(self)(*(mine if other is None else other for mine, other in pairs))

    def replace(self, **kwargs: Any) -> Self:
        """A spec in which the given fields differ."""
        return type(self)(**dict(zip(FIELDS, self._fields, strict=True)) | kwargs)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self.to_string() == other.to_string()

    def __hash__(self) -> int:
        return hash(self.to_string())

    def __repr__(self) -> str:
        pairs = zip(FIELDS, self._fields, strict=True)
        return f"<DeviceSpec({', '.join(f'{key}={value}' for key, value in pairs)})>"


def device_name_of(device: Any) -> str:
    """The text of a request that is a string, a DeviceSpec, a LogicalDevice or a Device."""
    if isinstance(device, DeviceSpec):
        return device.to_string()
    name = getattr(device, "name", device)
    if not isinstance(name, str):
        raise ValueError(f"A device is named by a string or a DeviceSpec, not by {device!r:.80}.")
    return name


@lru_cache(maxsize=1024)
def merged_device(outer: str, inner: str) -> str:
    """The canonical name of a request in which the fields of `inner` override those of `outer`."""
    return DeviceSpec.from_string(outer).make_merged_spec(DeviceSpec.from_string(inner)).to_string()
