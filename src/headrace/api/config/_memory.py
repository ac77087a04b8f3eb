"""How much memory a device uses. For a CPU, that is the resident set of this process."""

from __future__ import annotations

from pathlib import Path

from headrace.core.device_spec import DeviceSpec
from headrace.devices.logical import LogicalCpu
from headrace.devices.table import table

_PROCESS = Path("/proc/self")


def get_memory_info(device: str) -> dict[str, int]:
    """The bytes in use now, as "current", and at most so far, as "peak"."""
    _require_cpu(device)
    lines = (_PROCESS / "status").read_text().splitlines()
    kibibytes = {name: rest.split()[:1] for name, _, rest in (x.partition(":") for x in lines)}
    return {"current": int(*kibibytes["VmRSS"]) << 10, "peak": int(*kibibytes["VmHWM"]) << 10}


def get_memory_usage(device: str) -> int:
    """The bytes in use now."""
    return get_memory_info(device)["current"]


def reset_memory_stats(device: str) -> None:
    """Makes the peak start again from the bytes in use now."""
    _require_cpu(device)
    (_PROCESS / "clear_refs").write_text("5")


def _require_cpu(name: str) -> None:
    spec = DeviceSpec.from_string(name)
    if spec.device_type is None or spec.device_index is None:
        raise ValueError(f"A device's type and index are needed, as in 'CPU:0', not {name!r}.")
    if (device := table.find(name)) is None:
        raise ValueError(table.unknown(name).message)
    if type(device) is not LogicalCpu or not _PROCESS.exists():
        raise ValueError(f"{device.name} keeps no account of its memory.")
