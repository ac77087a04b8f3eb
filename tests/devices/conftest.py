"""Devices that note what they are asked to do."""

import runpy
from pathlib import Path

import pytest

from headrace import devices

EXAMPLE = Path(__file__).parents[2] / "examples" / "logging_device.py"
LoggingDevice = runpy.run_path(str(EXAMPLE))["LoggingDevice"]


class FarDevice(LoggingDevice):
    """Stands for hardware or a remote task: it refuses any resource that is not its own."""

    is_custom = False

    def execute(self, call):
        assert all(self.owns(x) for x in call.inputs if x.dtype.name == "resource")
        if call.function is not None:
            self.functions.append(call.function)
            self.log([op.type for op in call.function.needed_operations()])
        # A task runs all of what it is given, whatever the graph asks for.
        inputs = [x.payload if self.owns(x) else x for x in call.inputs]
        outputs = devices.table.DEFAULT_CPU.execute(devices.Call(call.op, inputs, call.attrs))
        return [devices.DeviceTensor(self, x, x.spec) for x in outputs]


@pytest.fixture
def new_device():
    """Makes and registers a logging device, or given a job a far one. `events` is its log."""
    made = []

    def make(job=None, **arguments):
        events = []
        device = (LoggingDevice if job is None else FarDevice)(log=events.append, **arguments)
        device.events, device.functions = events, []
        if job is not None:
            device.name = f"/job:{job}/replica:0/task:0/device:CPU:0"
        devices.register(device)
        made.append(device)
        return device

    yield make
    for device in made:
        devices.unregister(device)
