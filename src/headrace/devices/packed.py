"""One tensor that stands for a different one on each of several devices."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NoReturn

from headrace.core.device import LOCALHOST, Device
from headrace.core.errors import InvalidArgumentError
from headrace.core.tensor import DeviceTensor, Tensor
from headrace.devices.table import home_of


class _Composite(Device):
    """The home of packed tensors. It runs nothing: each op gets the component of its own device."""

    name = f"{LOCALHOST}/device:COMPOSITE:0"
    is_custom = False

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise InvalidArgumentError(
            "A packed tensor has no one value. Pass it to an op on the device of a component."
        )

    execute = copy_in = copy_out = _refuse


PACKED = _Composite()


def pack(components: Sequence[Tensor]) -> DeviceTensor:
    """Joins tensors of one dtype and shape, usually the handles of a variable's copies."""
    specs = [replace(tensor.spec, value=None) for tensor in components]
    if len({(spec.dtype, spec.dims) for spec in specs}) != 1:
        found = ", ".join(f"{spec.dtype.name} of shape {spec.shape}" for spec in specs) or "none"
        raise InvalidArgumentError(f"Packing needs one dtype and shape, but got {found}.")
    return DeviceTensor(PACKED, tuple(components), specs[0])


def component_on(device: Device, packed: Any) -> Tensor:
    for tensor in packed.payload:
        if home_of(tensor) is device:
            return tensor
    homes = ", ".join(tensor.device for tensor in packed.payload)
    raise InvalidArgumentError(f"A tensor packed from {homes} has no component on {device.name}.")
