"""Where ops and graphs run. The names here are what a custom device needs."""

from headrace.core.device import Device
from headrace.core.op import Call
from headrace.core.spec import Spec
from headrace.core.tensor import DeviceTensor
from headrace.devices.placement import copy_to, forward
from headrace.devices.table import table as _table

__all__ = [
    "Call",
    "Device",
    "DeviceTensor",
    "Spec",
    "copy_to",
    "forward",
    "register",
    "unregister",
    "unused_name",
]

register, unregister, unused_name = _table.register, _table.unregister, _table.unused_name
