"""The list of devices, which holds the one CPU."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple


class PhysicalDevice(NamedTuple):
    """A piece of hardware."""

    name: str
    device_type: str


class LogicalDevice(NamedTuple):
    """A device on which ops can be placed."""

    name: str
    device_type: str


_CPU = PhysicalDevice("/physical_device:CPU:0", "CPU")


def list_physical_devices(device_type: str | None = None) -> list[PhysicalDevice]:
    """The hardware of this type, or of all types. All cores together are one CPU."""
    return [_CPU] if device_type in (None, "CPU") else []


def list_logical_devices(device_type: str | None = None) -> list[LogicalDevice]:
    """The devices of this type, or of all types, on which ops can be placed."""
    return [
        LogicalDevice(name.replace("physical_", ""), kind)
        for name, kind in get_visible_devices(device_type)
    ]


def get_visible_devices(device_type: str | None = None) -> list[PhysicalDevice]:
    """The hardware that is in use."""
    return list_physical_devices(device_type)


def set_visible_devices(
    devices: PhysicalDevice | Sequence[PhysicalDevice], device_type: str | None = None
) -> None:
    """Uses only these among the devices of a type. The CPU cannot be hidden."""
    chosen = [devices] if isinstance(devices, PhysicalDevice) else list(devices)
    for device in chosen:
        require_known(device)
    if device_type in (None, "CPU") and _CPU not in chosen:
        raise NotImplementedError("Hiding the CPU is not implemented: it is the only device.")


def require_known(device: PhysicalDevice) -> None:
    if device not in list_physical_devices():
        raise ValueError(f"{device!r:.80} is not among tf.config.list_physical_devices().")
