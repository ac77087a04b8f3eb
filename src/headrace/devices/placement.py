"""Decides where an eager call runs, and sends it there.

Calls arrive in two ways. Dispatch hands over any whose inputs are not all plain. And while a scope,
an executor or logging concerns plain ones too, an interceptor lies at the bottom of the stack. That
also turns off the short cuts that an empty stack allows.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

from headrace.core import dtypes
from headrace.core.device import Device
from headrace.core.device_spec import device_name_of, merged_device
from headrace.core.errors import InvalidArgumentError
from headrace.core.op import Call, dispatch
from headrace.core.registry import HOOKS
from headrace.core.state import Interceptor, remove, state, using_stack
from headrace.core.tensor import DeviceTensor, Tensor
from headrace.devices.table import DEFAULT_CPU, table

Result = TypeVar("Result")


class DeviceScope:
    """A block whose eager ops ask for a device. Its fields override those of the scopes around it.

    None clears the request, and "" keeps it.
    """

    def __init__(self, device: Any) -> None:
        self._name = None if device is None else merged_device("", device_name_of(device))
        self._outer: list[str] = []

    def __enter__(self) -> None:
        self._outer.append(outer := state.device_name)
        state.device_name = "" if self._name is None else merged_device(outer, self._name)
        refresh()

    def __exit__(self, *exception: Any) -> None:
        state.device_name = self._outer.pop()
        refresh()


class Placer(Interceptor):
    # Whether each call's device is written to stderr.
    logs: ClassVar[bool] = False

    def intercept(self, call: Call) -> tuple[Tensor, ...]:
        if not state.stack:
            return place(call)
        with using_stack(self, *state.stack):
            return dispatch(call)


_PLACER = Placer()


def refresh() -> None:
    """Puts the interceptor on this thread's stack, or takes it off if plain calls need none."""
    try:
        is_needed = Placer.logs or table.resolve(state.device_name) is not DEFAULT_CPU
    except InvalidArgumentError:
        is_needed = True  # The first op in the scope raises the error.
    if not is_needed:
        remove(_PLACER)
    elif _PLACER not in state.stack:
        state.stack = (_PLACER, *state.stack)


def place(call: Call) -> tuple[Tensor, ...]:
    """Runs a call where this thread's scopes and the call's inputs send it."""
    return forward(call, state.device_name)


def forward(call: Call, device_name: str = "") -> tuple[Tensor, ...]:
    """Runs a call at once, as under `tf.device(device_name)` alone."""
    device = device_for(call, device_name)
    if Placer.logs:
        print(f"{call.op.name} runs on {device.name}", file=sys.stderr)
    return tuple(unobserved(device.execute, call))


def device_for(call: Call, device_name: str) -> Device:
    """Where a call runs. The first of these that exists decides:

    1. the custom device of a resource among the inputs;
    2. the custom device that is asked for or, if nothing is, that of any input;
    3. the device of a resource among the inputs, unless the call is of a function;
    4. the device that is asked for, or else the default CPU.
    """
    custom: Device | None = None
    pinned: Device | None = None
    for tensor in call.inputs:
        home = home_of(tensor)
        if tensor.dtype is dtypes.resource and (pinned is None or home.is_custom):
            pinned = home
        if home.is_custom:
            if custom is not None and custom is not home:
                raise InvalidArgumentError(
                    f"{call.op.name} has inputs on two custom devices, {custom.name} and "
                    f"{home.name}. Copy them to one first."
                )
            custom = home
    if pinned is not None and pinned.is_custom:
        return pinned
    asked = table.resolve(device_name)
    if asked.is_custom:
        return asked
    if custom is not None and not device_name:
        return custom
    return asked if pinned is None or call.function is not None else pinned


def home_of(tensor: Tensor) -> Device:
    return tensor.home if isinstance(tensor, DeviceTensor) else DEFAULT_CPU


def copy_to(tensor: Tensor, device: Device) -> Tensor:
    """The tensor if it lives on the device, and otherwise a copy there that no tape sees."""
    if isinstance(tensor, DeviceTensor) and tensor.home is not device and tensor.home.is_custom:
        tensor = unobserved(tensor.home.copy_out, tensor)
    return tensor if home_of(tensor) is device else unobserved(device.copy_in, tensor)


def copy_to_scope(tensor: Tensor) -> Tensor:
    """Moves a new constant to the device that this thread's scopes ask for."""
    return copy_to(tensor, table.resolve(state.device_name))


def unobserved(method: Callable[..., Result], *arguments: Any) -> Result:
    """Calls a device's method outside all interceptors and scopes."""
    stack, device_name = state.stack, state.device_name
    state.stack, state.device_name = (), ""
    try:
        return method(*arguments)
    finally:
        state.stack, state.device_name = stack, device_name


HOOKS.update(
    place=place, device_scope=DeviceScope, copy_to_scope=copy_to_scope, unobserved=unobserved
)
