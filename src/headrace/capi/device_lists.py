"""TF_DeviceList."""

from __future__ import annotations

import os
import secrets
from collections.abc import Iterable
from functools import cache

from headrace.capi.handles import Handle, deleter
from headrace.capi.headers import C_API
from headrace.core.device import Local
from headrace.core.device_spec import DeviceSpec
from headrace.core.errors import InvalidArgumentError


class CDeviceList(Handle, name="TF_DeviceList", header=C_API):
    """Some devices, as they were when the list was made."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names = list(names)

    @classmethod
    def of_cpus(cls, count: int) -> CDeviceList:
        return cls(f"{Local.task}/device:CPU:{index}" for index in range(count))


deleter(C_API, "void TF_DeleteDeviceList(TF_DeviceList* list)")


@C_API.function("int TF_DeviceListCount(const TF_DeviceList* list)")
def count(devices: CDeviceList, /) -> int:
    """How many devices it has."""
    return len(devices.names)


_ONE = "(const TF_DeviceList* list, int index, TF_Status* status)"


@C_API.function(f"const char* TF_DeviceListName{_ONE}")
def name(devices: CDeviceList, /, index: int) -> str:
    """A device's full name."""
    if not 0 <= index < len(devices.names):
        raise InvalidArgumentError(f"The list has {len(devices.names)} devices, so no {index}.")
    return devices.names[index]


@C_API.function(f"const char* TF_DeviceListType{_ONE}")
def device_type(devices: CDeviceList, /, index: int) -> str | None:
    """A device's type, such as "CPU"."""
    return DeviceSpec.from_string(name(devices, index)).device_type


@C_API.function(f"int64_t TF_DeviceListMemoryBytes{_ONE}", failed=-1)
def memory_bytes(devices: CDeviceList, /, index: int) -> int:
    """The size of this machine's memory for one of its CPUs, and otherwise 0."""
    is_here = name(devices, index).startswith(f"{Local.task}/device:CPU:")
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if is_here else 0


@C_API.function(f"uint64_t TF_DeviceListIncarnation{_ONE}")
def incarnation(devices: CDeviceList, /, index: int) -> int:
    """A number other than 0 that the device has for as long as this process runs."""
    return _incarnation(name(devices, index))


@cache
def _incarnation(device_name: str) -> int:
    return secrets.randbits(64) | 1
