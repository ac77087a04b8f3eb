"""The hardware of this machine, and the logical devices that are made of it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from headrace.core.device import LOCALHOST
from headrace.core.device_spec import DeviceSpec
from headrace.devices import placement
from headrace.devices.table import table


class PhysicalDevice(NamedTuple):
    """A piece of hardware."""

    name: str
    device_type: str


class LogicalDevice(NamedTuple):
    """A device on which ops can be placed."""

    name: str
    device_type: str


class LogicalDeviceConfiguration(NamedTuple):
    """The settings of one logical device. Those of a CPU are all None."""

    memory_limit: float | None = None
    experimental_priority: int | None = None
    experimental_device_ordinal: int | None = None


_CPU = PhysicalDevice("/physical_device:CPU:0", "CPU")
_hidden: set[PhysicalDevice] = set()
_configurations: dict[PhysicalDevice, list[LogicalDeviceConfiguration]] = {}


def list_physical_devices(device_type: str | None = None) -> list[PhysicalDevice]:
    """The hardware of this type, or of all types. All cores together are one CPU."""
    return [_CPU] if device_type in (None, "CPU") else []


def list_logical_devices(device_type: str | None = None) -> list[LogicalDevice]:
    """The devices of this type, or of all types, on which ops can be placed."""
    listed = [
        LogicalDevice(name.removeprefix(LOCALHOST), DeviceSpec.from_string(name).device_type)
        for name in [device.name for device in table.devices() if not device.is_custom]
    ]
    return [device for device in listed if device_type in (None, device.device_type)]


def get_logical_device_configuration(
    device: PhysicalDevice,
) -> list[LogicalDeviceConfiguration] | None:
    """What `set_logical_device_configuration` was given for this hardware, if anything."""
    require_known(device)
    return _configurations.get(device)


def set_logical_device_configuration(
    device: PhysicalDevice, logical_devices: Sequence[LogicalDeviceConfiguration]
) -> None:
    """Divides hardware into logical devices, before any is listed or asked for by name."""
    require_known(device)
    settings = list(logical_devices)
    for setting in settings:
        if setting != LogicalDeviceConfiguration():
            raise ValueError(
                f"A logical CPU takes no limit, priority or ordinal: {setting!r:.200}."
            )
    if settings == _configurations.get(device):
        return
    if table.is_in_use:
        raise RuntimeError("The logical devices cannot change once they have been listed or used.")
    table.set_cpu_count(max(len(settings), 1))
    _configurations[device] = settings


def reset() -> None:
    """Goes back to one logical CPU, which may be divided anew. Keras' tests do this."""
    _configurations.clear()
    table.set_cpu_count(1)
    table.is_in_use = False


def get_soft_device_placement() -> bool:
    """Whether an op that asks for a device that its task lacks runs on that task's CPU."""
    return table.is_soft


def set_soft_device_placement(enabled: bool) -> None:
    """If False, an op that asks for a device that does not exist raises InvalidArgumentError."""
    table.set_soft(bool(enabled))
    placement.refresh()


def get_visible_devices(device_type: str | None = None) -> list[PhysicalDevice]:
    """The hardware that is in use."""
    return [device for device in list_physical_devices(device_type) if device not in _hidden]


def set_visible_devices(
    devices: PhysicalDevice | Sequence[PhysicalDevice], device_type: str | None = None
) -> None:
    """Uses only these among the devices of a type. Ops run on the CPU even if it is hidden."""
    chosen = [devices] if isinstance(devices, PhysicalDevice) else list(devices)
    for device in chosen:
        require_known(device)
    _hidden.update(list_physical_devices(device_type))
    _hidden.difference_update(chosen)


def require_known(device: PhysicalDevice) -> None:
    if device not in list_physical_devices():
        raise ValueError(f"{device!r:.80} is not among tf.config.list_physical_devices().")
