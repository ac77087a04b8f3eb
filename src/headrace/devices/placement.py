"""Decides where an eager call runs, and sends it there.

Calls arrive in two ways. Dispatch hands over any whose inputs are not all plain. And while a scope,
an executor or logging concerns plain ones too, an interceptor lies at the bottom of the stack. That
also turns off the short cuts that an empty stack allows.
"""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from headrace.core import dtypes
from headrace.core.device import Device
from headrace.core.device_spec import device_name_of, merged_device
from headrace.core.errors import InternalError, InvalidArgumentError
from headrace.core.op import Call, Kind, dispatch
from headrace.core.registry import HOOKS
from headrace.core.state import Interceptor, remove, state, using_stack
from headrace.core.tensor import DeviceTensor, EagerTensor, Tensor
from headrace.devices.logical import LogicalCpu
from headrace.devices.packed import PACKED, component_on
from headrace.devices.pending import settled
from headrace.devices.table import DEFAULT_CPU, home_of, table

if TYPE_CHECKING:
    from headrace.graph.func_graph import FuncGraph

Result = TypeVar("Result")
COPY_POLICIES = ("silent", "silent_for_int32", "warn", "explicit")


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
    copy_policy: ClassVar[str] = "silent"

    def intercept(self, call: Call) -> tuple[Tensor, ...]:
        if state.stack:
            # Another interceptor has since been put at the very bottom.
            return dispatch_placed(call)
        if state.executor is None:
            return place(call)
        return state.executor.submit(device_for(call, state.device_name), call)


_PLACER = Placer()


def refresh() -> None:
    """Puts the interceptor on this thread's stack, or takes it off if plain calls need none."""
    try:
        is_elsewhere = table.resolve(state.device_name) is not DEFAULT_CPU
    except InvalidArgumentError:
        is_elsewhere = True  # The first op in the scope raises the error.
    if not (is_elsewhere or state.executor or Placer.logs):
        remove(_PLACER)
    elif _PLACER not in state.stack:
        state.stack = (_PLACER, *state.stack)


def dispatch_placed(call: Call) -> tuple[Tensor, ...]:
    """Dispatches a call that has to be placed whatever its inputs and the scopes are."""
    with using_stack(_PLACER, *(other for other in state.stack if other is not _PLACER)):
        return dispatch(call)


def place(call: Call) -> tuple[Tensor, ...]:
    """Runs a call where this thread's scopes and the call's inputs send it."""
    # Most small ops need none of the rules. A host op may call Python, which must see no scope.
    cpu = None if call.op.kind is Kind.HOST else _quiet_cpu()
    if cpu is not None and (plain := cpu.at_hand(call.inputs)) is not None:
        return cpu.run(call, plain)
    return forward(call, state.device_name)


def call_at_hand(graph: FuncGraph, inputs: Sequence[Tensor]) -> list[Tensor] | None:
    """Calls a graph, if it needs only the scope's logical CPU and nothing has to see the call."""
    if state.stack not in ((), (_PLACER,)) or state.executor or graph.requested_devices:
        return None
    if (cpu := _quiet_cpu()) is None or (plain := cpu.at_hand(inputs)) is None:
        return None
    results = unobserved(graph.run, [tensor._array for tensor in plain])
    return [cpu.tensor_of(a, slot.dtype) for a, slot in zip(results, graph.outputs, strict=True)]


def _quiet_cpu() -> LogicalCpu | None:
    """The scope's device, if that is a logical CPU and calls are not logged."""
    device = table.resolve(state.device_name)
    return device if type(device) is LogicalCpu and not Placer.logs else None


def forward(call: Call, device_name: str = "") -> tuple[Tensor, ...]:
    """Runs a call at once, as under `tf.device(device_name)` alone."""
    return run_placed(device_for(call, device_name), call)


def run_placed(device: Device, call: Call) -> tuple[Tensor, ...]:
    """Runs a call whose device has been chosen."""
    call = Call(call.op, [*map(settled, call.inputs)], call.attrs, call.name)
    if device.is_custom or call.function is None:
        if Placer.copy_policy != "silent" and not device.is_custom:
            _check_copies(device, call)
        return tuple(unobserved(_execute, device, call))
    from headrace.devices.spanning import call_function

    return tuple(unobserved(call_function, _execute, device, call))


def _execute(device: Device, call: Call) -> Sequence[Tensor]:
    if Placer.logs:
        print(f"{call.op.name} runs on {device.name}", file=sys.stderr)
    if not device.is_custom and any(map(PACKED.owns, call.inputs)):
        inputs = [component_on(device, x) if PACKED.owns(x) else x for x in call.inputs]
        call = Call(call.op, inputs, call.attrs, call.name)
    outputs = device.execute(call)
    if device.is_custom:
        _check_outputs(device, call, outputs)
    return outputs


def _check_outputs(device: Device, call: Call, outputs: object) -> None:
    needed = call.op.signature.output_dtypes(call.inputs, call.attrs)
    given = outputs if isinstance(outputs, list | tuple) else [None]
    if tuple([isinstance(tensor, EagerTensor) and tensor.dtype for tensor in given]) != needed:
        raise InternalError(
            f"For {call.op.name}, {device.name} has to return a list of tensors with the dtypes "
            f"({', '.join(dtype.name for dtype in needed)})."
        )


def _check_copies(device: Device, call: Call) -> None:
    """Applies the policy to inputs that have to move. Between logical CPUs, nothing does."""
    for tensor in call.inputs:
        home = home_of(tensor)
        stays = home in (device, PACKED) or type(home) is LogicalCpu is type(device)
        is_exempt = Placer.copy_policy == "silent_for_int32" and tensor.dtype is dtypes.int32
        if stays or is_exempt or call.op.name == "Identity":
            continue
        message = f"{call.op.name} runs on {device.name}, but has an input on {home.name}."
        if Placer.copy_policy != "warn":
            raise InvalidArgumentError(f"{message} Copy it with tf.identity first.")
        warnings.warn(message, stacklevel=2)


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
        is_pinning = tensor.dtype is dtypes.resource and home is not PACKED
        if is_pinning and (pinned is None or home.is_custom):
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


def copy_to(tensor: Tensor, device: Device) -> Tensor:
    """The tensor if it lives on the device, and otherwise a copy there that no tape sees."""
    tensor = settled(tensor)
    if isinstance(tensor, DeviceTensor) and tensor.home is not device and tensor.home.is_custom:
        return copy_to(unobserved(tensor.home.copy_out, tensor), device)
    return tensor if home_of(tensor) is device else unobserved(device.copy_in, tensor)


def copy_to_scope(tensor: Tensor) -> Tensor:
    """Moves a new constant to the device that this thread's scopes ask for."""
    return copy_to(tensor, table.resolve(state.device_name))


def unobserved(method: Callable[..., Result], *arguments: Any) -> Result:
    """Calls a device's method outside all interceptors, scopes and queues."""
    saved = state.stack, state.device_name, state.executor
    state.stack, state.device_name, state.executor = (), "", None
    try:
        return method(*arguments)
    finally:
        state.stack, state.device_name, state.executor = saved


HOOKS.update(
    place=place,
    call_at_hand=call_at_hand,
    dispatch_placed=dispatch_placed,
    device_scope=DeviceScope,
    copy_to_scope=copy_to_scope,
    unobserved=unobserved,
)
