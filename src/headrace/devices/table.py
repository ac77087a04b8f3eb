"""The devices of this process, and which of them a name means."""

from __future__ import annotations

import threading

from headrace.core.device import LOCALHOST, Device, Local
from headrace.core.device_spec import FIELDS, DeviceSpec
from headrace.core.errors import AlreadyExistsError, InvalidArgumentError
from headrace.core.tensor import DeviceTensor, Tensor
from headrace.devices.logical import LogicalCpu

DEFAULT_CPU = LogicalCpu(0)


def home_of(tensor: Tensor) -> Device:
    return tensor.home if isinstance(tensor, DeviceTensor) else DEFAULT_CPU


class DeviceTable:
    def __init__(self) -> None:
        self.cpus = [DEFAULT_CPU]
        # Whether a request for a device that a task lacks is served by that task's CPU.
        self.is_soft = True
        # Whether a program has seen the logical CPUs, which tf.config then refuses to change.
        self.is_in_use = False
        self._registered: dict[str, Device] = {}
        self._resolved: dict[str, Device] = {}
        self._lock = threading.RLock()

    def devices(self) -> list[Device]:
        """All of them: the logical CPUs, and then the others in the order of registration."""
        with self._lock:
            self.is_in_use = True
            return [*self.cpus, *self._registered.values()]

    def register(self, device: Device) -> None:
        """Makes a device known under its name, which has to be complete and not yet taken."""
        if not isinstance(device, Device):
            raise TypeError(f"A Device is needed, not {device!r:.80}.")
        spec = DeviceSpec.from_string(device.name)
        if None in spec._fields or spec.to_string() != device.name:
            raise InvalidArgumentError(
                f"A device needs a full name, such as {Local.task}/device:CUSTOM:0, "
                f"and not {device.name!r}."
            )
        with self._lock:
            if device.name in self._registered or device.name in [cpu.name for cpu in self.cpus]:
                raise AlreadyExistsError(f"There is already a device named {device.name}.")
            self._registered[device.name] = device
            self._resolved.clear()

    def unregister(self, device: Device) -> None:
        """Frees the device's name. Its tensors keep it alive, and can still be used."""
        with self._lock:
            if self._registered.get(device.name) is device:
                del self._registered[device.name]
                self._resolved.clear()

    def unused_name(self, device_type: str = "CUSTOM") -> str:
        """A full name in this task, with the lowest index that no device has."""
        taken = {device.name for device in self.devices()}
        names = (f"{Local.task}/device:{device_type}:{index}" for index in range(len(taken) + 1))
        return next(name for name in names if name not in taken)

    def set_cpu_count(self, count: int) -> None:
        with self._lock:
            self.cpus = [*self.cpus[:count], *map(LogicalCpu, range(len(self.cpus), count))]
            self._resolved.clear()

    def set_soft(self, is_soft: bool) -> None:
        with self._lock:
            self.is_soft = is_soft
            self._resolved.clear()

    def rename_task(self, task: str = LOCALHOST) -> None:
        """Puts the local CPUs in a task such as "/job:worker/replica:0/task:1"."""
        with self._lock:
            Local.task = task
            self._resolved.clear()

    def find(self, name: str) -> Device | None:
        """The first device that fits a whole or partial name, which is a local one if any fits."""
        wanted = DeviceSpec.from_string(name)
        requests = [wanted.replace(device_type=wanted.device_type or "CPU")]
        if wanted.job == "localhost" and not wanted.task and not wanted.replica:
            requests.append(DeviceSpec.from_string(Local.task).replace(**_hardware(requests[0])))
        devices = self.devices()
        return next((each for spec in requests for each in devices if _fits(each, spec)), None)

    def resolve(self, name: str) -> Device:
        """The device that serves a request, under soft placement if that is on."""
        if not name:
            return DEFAULT_CPU
        if (device := self._resolved.get(name)) is not None:
            return device
        with self._lock:
            device = self.find(name)
            if device is None and self.is_soft:
                task = DeviceSpec.from_string(name).replace(device_type=None, device_index=None)
                device = self.find(task.to_string())
            if device is None:
                raise self.unknown(name)
            self._resolved[name] = device
            return device

    def unknown(self, name: str) -> InvalidArgumentError:
        """The error for a name that no device fits."""
        listed = ", ".join(device.name for device in self.devices())
        return InvalidArgumentError(f"There is no device {name}. The devices are {listed}.")


def _hardware(spec: DeviceSpec) -> dict[str, object]:
    return {field: getattr(spec, field) for field in FIELDS[3:]}


def _fits(device: Device, wanted: DeviceSpec) -> bool:
    spec = DeviceSpec.from_string(device.name)
    return spec.make_merged_spec(wanted) == spec


table = DeviceTable()
