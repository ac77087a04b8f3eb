"""tf.config.experimental."""

from __future__ import annotations

from typing import Any, NoReturn

from headrace.api.config._devices import (
    LogicalDeviceConfiguration,
    PhysicalDevice,
    get_logical_device_configuration,
    get_visible_devices,
    list_logical_devices,
    list_physical_devices,
    require_known,
    set_logical_device_configuration,
    set_visible_devices,
)
from headrace.api.config._memory import get_memory_info, get_memory_usage, reset_memory_stats
from headrace.core.state import State, state
from headrace.devices.placement import COPY_POLICIES, Placer

__all__ = [
    "VirtualDeviceConfiguration",
    "disable_mlir_bridge",
    "enable_op_determinism",
    "enable_tensor_float_32_execution",
    "get_device_details",
    "get_device_policy",
    "get_memory_growth",
    "get_memory_info",
    "get_memory_usage",
    "get_synchronous_execution",
    "get_virtual_device_configuration",
    "get_visible_devices",
    "list_logical_devices",
    "list_physical_devices",
    "reset_memory_stats",
    "set_device_policy",
    "set_memory_growth",
    "set_synchronous_execution",
    "set_virtual_device_configuration",
    "set_visible_devices",
    "tensor_float_32_execution_enabled",
]

VirtualDeviceConfiguration = LogicalDeviceConfiguration
get_virtual_device_configuration = get_logical_device_configuration
set_virtual_device_configuration = set_logical_device_configuration

_allows_tensor_float_32 = True


def enable_op_determinism() -> None:
    """Makes random ops refuse to run without a seed. All other ops are deterministic already."""
    State.deterministic = True


def get_synchronous_execution() -> bool:
    """Whether this thread's ops have run by the time they return."""
    return state.executor is None


def set_synchronous_execution(enable: bool | None) -> None:
    """If False, this thread's ops are queued. Turning that off waits, and raises their error."""
    from headrace.devices.executor import Executor, set_executor

    executor = state.executor
    if enable is not None and not enable:
        set_executor(executor or Executor())
    elif executor is not None:
        set_executor(None)
        executor.wait()


def get_device_policy() -> str:
    """What happens to an input that is not on its op's device."""
    return Placer.copy_policy


def set_device_policy(device_policy: str | None) -> None:
    """Whether an input is copied to its op's device: "silent", "warn", or refused as "explicit".

    "silent_for_int32" refuses all but int32 tensors.
    """
    if device_policy not in (None, *COPY_POLICIES):
        raise ValueError(f"The policy is one of {COPY_POLICIES}, not {device_policy!r:.80}.")
    Placer.copy_policy = device_policy or "silent"


def tensor_float_32_execution_enabled() -> bool:
    """Whether hardware that has TensorFloat-32 may use it for products. A CPU has none."""
    return _allows_tensor_float_32


def enable_tensor_float_32_execution(enabled: bool) -> None:
    """Sets what `tensor_float_32_execution_enabled` says."""
    global _allows_tensor_float_32
    _allows_tensor_float_32 = bool(enabled)


def disable_mlir_bridge() -> None:
    """Leaves MLIR unused, as it always is."""


def get_device_details(device: PhysicalDevice) -> dict[str, Any]:
    """Facts about a piece of hardware. There are none for the CPU."""
    require_known(device)
    return {}


def get_memory_growth(device: PhysicalDevice) -> NoReturn:
    """Whether a GPU takes memory only as it needs it. For the CPU it raises KeyError."""
    require_known(device)
    raise KeyError(f"{device.name} is not a GPU, so it has no setting for memory growth.")


def set_memory_growth(device: PhysicalDevice, enable: bool) -> NoReturn:
    """Makes a GPU take memory only as it needs it. For the CPU it raises ValueError."""
    require_known(device)
    raise ValueError(f"{device.name} is not a GPU, so it has no setting for memory growth.")
