"""TFE_Context: named functions, shared resources, and the settings under which its ops run.

Devices belong to the process, so a context only adds to them and chooses among them.
"""

from __future__ import annotations

import sys
import threading
import weakref
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from copy import deepcopy
from typing import Any, TypeVar

from headrace.capi import buffers
from headrace.capi.device_lists import CDeviceList
from headrace.capi.eager.attributes import is_seeded
from headrace.capi.eager.functions import Functions
from headrace.capi.eager.headers import EAGER, EAGER_EXPERIMENTAL
from headrace.capi.eager.resources import Resources, is_shared
from headrace.capi.functions import CFunction
from headrace.capi.handles import Handle, Raw, deleter
from headrace.capi.sessions import ConfigProto
from headrace.core import cancellation, dtypes
from headrace.core.device import Device, Local
from headrace.core.errors import InvalidArgumentError
from headrace.core.op import Call, dispatch
from headrace.core.signature import Attrs
from headrace.core.state import Interceptor, state, using_stack
from headrace.core.tensor import Tensor
from headrace.devices import placement
from headrace.devices.executor import Executor, set_executor
from headrace.devices.logical import LogicalCpu
from headrace.devices.packed import PACKED
from headrace.devices.table import home_of, table
from headrace.formats.protos import message_class
from headrace.graph.calls import call_graph
from headrace.graph.exporting import FunctionDef
from headrace.graph.func_graph import FuncGraph
from headrace.ops.streams import rewind_streams, with_new_stream

Result = TypeVar("Result")
RunMetadata = message_class("config", "RunMetadata")

EXPLICIT, WARN, SILENT, SILENT_FOR_INT32 = range(4)
_MOST_CPUS = 1 << 12

EAGER.declare(
    """
    typedef enum TFE_ContextDevicePlacementPolicy {
      TFE_DEVICE_PLACEMENT_EXPLICIT, TFE_DEVICE_PLACEMENT_WARN, TFE_DEVICE_PLACEMENT_SILENT,
      TFE_DEVICE_PLACEMENT_SILENT_FOR_INT32
    } TFE_ContextDevicePlacementPolicy;
    """,
    "What an op does with an input on another device: fail, copy it and say so on stderr, copy it "
    "(the default), or copy it only if it is of type int32.",
)


class CContextOptions(Handle, name="TFE_ContextOptions", header=EAGER):
    """The settings of a new context."""

    def __init__(self) -> None:
        self.config, self.is_async, self.policy = ConfigProto(), False, SILENT


class OpQueue(Executor):
    """A custom device is called at once, on the caller's thread. What it runs is queued in turn."""

    def submit(self, device: Device, call: Call) -> tuple[Tensor, ...]:
        if device.is_custom:
            return placement.run_placed(device, call)
        return super().submit(device, call)


class _PerThread(threading.local):
    def __init__(self, executor: Executor | None, policy: int) -> None:
        self.executor, self.policy = executor, policy
        self.tapes: list[Interceptor] = []
        # The device that C asked the running op to use, which a custom device may have overruled.
        self.requested = ""


class CContext(Handle, name="TFE_Context", header=EAGER):
    """Runs ops, and holds the functions that they may call. Threads may share it."""

    # What ops are traced into, instead of running.
    graph: FuncGraph | None = None
    # Not 0 once it has connected to a cluster.
    cluster_id = 0

    def __init__(self, options: CContextOptions) -> None:
        config = options.config
        self.is_soft, self.logs = config.allow_soft_placement, config.log_device_placement
        self.use_cpus(config.device_count.get("CPU", 1))
        self._resources = Resources()
        self.functions = Functions(self._resources)
        self.custom_devices: dict[str, Any] = {}
        executor = OpQueue() if options.is_async else None
        self.executors: weakref.WeakSet[Executor] = weakref.WeakSet([executor] if executor else [])
        self.thread = _PerThread(executor, options.policy)
        # Until some setting is used, an op needs nothing but dispatch.
        self.is_plain = not (options.is_async or self.logs or options.policy != SILENT)
        # By name, the functions that have been called while RunMetadata is gathered.
        self.called: dict[str, FuncGraph] = {}
        self.gathers = False
        # What deleting it must do, last first.
        self.cleanup = ExitStack()
        self._found: dict[str, Device] = {}
        # Equal calls of a seeded op continue one sequence, which is this context's own.
        self._seeded: dict[tuple[Any, ...], Attrs] = {}

    def use_cpus(self, count: int) -> None:
        if not 1 <= count <= _MOST_CPUS:
            raise InvalidArgumentError(f"A context has 1 to {_MOST_CPUS} CPUs, not {count}.")
        self._cpu_count = count
        if count > len(table.cpus):
            table.set_cpu_count(count)

    def has(self, device: Device | None) -> bool:
        """Another context may have made more CPUs than this one asked for."""
        if isinstance(device, LogicalCpu):
            return device.index < self._cpu_count
        return device is not None

    def device(self, name: str) -> Device:
        """The device of this name, whatever soft placement would make of it."""
        if (device := self._found.get(name)) is None or device is not table.resolve(name):
            if (device := table.find(name)) is None or not self.has(device):
                raise table.unknown(name)
            self._found[name] = device
        return device

    def within(self, device_name: str, action: Callable[..., Result], *arguments: Any) -> Result:
        """Does something whose ops follow the settings of this context and thread."""
        thread = self.thread
        if self.graph is not None:
            with using_stack(self.graph, *thread.tapes), self.graph.device(device_name):
                return action(*arguments)
        if device_name and not self.is_soft:
            self.device(device_name)
        saved = state.stack, state.device_name, state.executor
        state.stack, state.device_name = tuple(thread.tapes), device_name
        try:
            set_executor(thread.executor)
            return action(*arguments)
        finally:
            state.stack, state.device_name, state.executor = saved

    def run(self, call: Call) -> Sequence[Tensor]:
        """Makes a call, as an action of `within`."""
        if self.graph is not None:
            return dispatch(call)
        if self.logs or self.thread.policy != SILENT:
            self._review(call, placement.device_for(call, state.device_name))
        if (graph := call.function) is not None:
            if self.gathers:
                self.called[graph.name] = graph
            cancellation.check()
            return call_graph(graph, call.inputs)
        if is_seeded(attrs := call.attrs):
            key = call.op, *attrs.values(), *(tensor.dtype for tensor in call.inputs)
            attrs = self._seeded.get(key) or self._seeded.setdefault(key, with_new_stream(attrs))
            return dispatch(Call(call.op, call.inputs, attrs, call.name))
        if "shared_name" in call.attrs and is_shared(call.op, call.attrs["shared_name"]):
            device = table.resolve(state.device_name)
            if not device.is_custom:
                return self._resources.find(call, device, dispatch)
        return dispatch(call)

    def _review(self, call: Call, device: Device) -> None:
        """Unlike Python's, this policy holds between logical CPUs too."""
        if self.logs:
            print(f"{call.op.name} runs on {device.name}", file=sys.stderr)
        if (policy := self.thread.policy) == SILENT or device.is_custom or call.function:
            return
        for place, tensor in enumerate(call.inputs):
            if (home := home_of(tensor)) in (device, PACKED) or home.is_custom:
                continue
            message = f"{call.op.name} runs on {device.name}, but input {place} is on {home.name}."
            if policy == WARN:
                print(message, file=sys.stderr)
            elif policy == EXPLICIT or tensor.dtype is not dtypes.int32:
                raise InvalidArgumentError(f"{message} The placement policy forbids copying it.")

    def wait(self) -> None:
        """Waits for all executors and devices, and raises the first error."""
        with ExitStack() as waits:
            for device in table.devices():
                waits.callback(device.synchronize)
            for executor in list(self.executors):
                waits.callback(executor.clear_error)
                waits.callback(executor.wait)

    def release(self) -> None:
        super().release()
        with self.cleanup:
            for executor in list(self.executors):
                executor.drain()
            self._resources.clear()


deleter(EAGER, "void TFE_DeleteContextOptions(TFE_ContextOptions* options)")


@EAGER.function("TFE_ContextOptions* TFE_NewContextOptions(void)")
def new_options() -> CContextOptions:
    """The default settings."""
    return CContextOptions()


@EAGER.function(
    "void TFE_ContextOptionsSetConfig(TFE_ContextOptions* options, const void proto[proto_len], "
    "size_t proto_len, TF_Status* status)"
)
def set_config(options: CContextOptions, proto: bytes) -> None:
    """Takes the number of CPUs, soft placement and its logging from a serialised ConfigProto."""
    options.config = ConfigProto.FromString(proto)


@EAGER.function(
    "void TFE_ContextOptionsSetAsync(TFE_ContextOptions* options, unsigned char enable)"
)
def set_async(options: CContextOptions, enable: bool) -> None:
    """Sets whether ops are queued, in threads that have no executor of their own."""
    options.is_async = enable


@EAGER.function(
    "void TFE_ContextOptionsSetDevicePlacementPolicy(TFE_ContextOptions* options, "
    "TFE_ContextDevicePlacementPolicy policy)"
)
def set_policy(options: CContextOptions, policy: int) -> None:
    """Sets the policy of threads that have none of their own."""
    options.policy = policy


@EAGER.function("TFE_Context* TFE_NewContext(const TFE_ContextOptions* options, TF_Status* status)")
def new_context(options: CContextOptions) -> CContext:
    """A context with no functions."""
    return CContext(options)


@EAGER.function("void TFE_DeleteContext(TFE_Context* ctx)")
def delete_context(ctx: CContext | None) -> None:
    """Waits for queued ops, and deletes the context and its custom devices. NULL is allowed."""
    if ctx is not None:
        ctx.release()


@EAGER.function("TF_DeviceList* TFE_ContextListDevices(TFE_Context* ctx, TF_Status* status)")
def list_devices(ctx: CContext) -> CDeviceList:
    """The local and remote devices, without the custom ones."""
    return CDeviceList(
        [each.name for each in table.devices() if ctx.has(each) and not each.is_custom]
    )


@EAGER.function("void TFE_ContextClearCaches(TFE_Context* ctx)")
def clear_caches(ctx: CContext) -> None:
    """Starts the sequences of seeded random ops again."""
    for executor in list(ctx.executors):
        executor.drain()
    rewind_streams()


@EAGER.function(
    "void TFE_ContextSetThreadLocalDevicePlacementPolicy(TFE_Context* ctx, "
    "TFE_ContextDevicePlacementPolicy policy)"
)
def set_thread_policy(ctx: CContext, policy: int) -> None:
    """Sets the policy of this thread."""
    ctx.thread.policy, ctx.is_plain = policy, False


@EAGER.function(
    "TFE_ContextDevicePlacementPolicy TFE_ContextGetDevicePlacementPolicy(TFE_Context* ctx)"
)
def get_policy(ctx: CContext) -> int:
    """The policy of this thread."""
    return ctx.thread.policy


@EAGER.function(
    "void TFE_ContextAddFunctionDef(TFE_Context* ctx, const char function_def[size], size_t size, "
    "TF_Status* status)"
)
def add_function_def(ctx: CContext, function_def: bytes) -> None:
    """Adds a serialised FunctionDef. Its name can then be used as an op's."""
    ctx.functions.add([FunctionDef.FromString(function_def)])


@EAGER.function(
    "void TFE_ContextAddFunction(TFE_Context* ctx, TF_Function* function, TF_Status* status)"
)
def add_function(ctx: CContext, function: CFunction) -> None:
    """Adds a copy of the function. Its name can then be used as an op's."""
    ctx.functions.add([deepcopy(function.definition)])


@EAGER.function(
    "void TFE_ContextRemoveFunction(TFE_Context* ctx, const char* name, TF_Status* status)"
)
def remove_function(ctx: CContext, name: str) -> None:
    """Removes a function. Calls that are already queued still run."""
    ctx.functions.remove(name)


@EAGER.function("unsigned char TFE_ContextHasFunction(TFE_Context* ctx, const char* name)")
def has_function(ctx: CContext, name: str) -> bool:
    """Whether a function has this name."""
    return name in ctx.functions.definitions


@EAGER_EXPERIMENTAL.function(
    "void TFE_ContextGetFunctionDef(TFE_Context* ctx, const char* function_name, TF_Buffer* buf, "
    "TF_Status* status)"
)
def get_function_def(ctx: CContext, function_name: str, buf: Raw) -> None:
    """Fills the buffer with a function's FunctionDef."""
    buffers.fill(buf, buffers.serialised(ctx.functions.definition(function_name)))


@EAGER_EXPERIMENTAL.function(
    "TF_Function* TFE_ContextGetFunction(TFE_Context* ctx, const char* name, TF_Status* status)"
)
def get_function(ctx: CContext, name: str) -> CFunction:
    """A copy of a function, for the caller to delete."""
    return CFunction(deepcopy(ctx.functions.definition(name)))


@EAGER_EXPERIMENTAL.function("void TFE_ContextEnableGraphCollection(TFE_Context* ctx)")
@EAGER.function("void TFE_ContextEnableRunMetadata(TFE_Context* ctx)")
def start_gathering(ctx: CContext) -> None:
    """Starts to gather the graphs of the functions that are called."""
    ctx.gathers, ctx.is_plain = True, False


@EAGER_EXPERIMENTAL.function("void TFE_ContextDisableGraphCollection(TFE_Context* ctx)")
@EAGER.function("void TFE_ContextDisableRunMetadata(TFE_Context* ctx)")
def stop_gathering(ctx: CContext) -> None:
    """Stops gathering graphs, and forgets them."""
    ctx.gathers, ctx.called = False, {}


@EAGER.function(
    "void TFE_ContextExportRunMetadata(TFE_Context* ctx, TF_Buffer* buf, TF_Status* status)"
)
def export_metadata(ctx: CContext, buf: Raw) -> None:
    """Fills the buffer with a RunMetadata of the graphs so far, and forgets them."""
    if ctx.thread.executor is not None:
        ctx.thread.executor.wait()
    called, ctx.called, metadata = ctx.called, {}, RunMetadata()
    for graph in called.values():
        whole = graph.as_graph_def()
        metadata.function_graphs.add(
            partition_graphs=[whole], pre_optimization_graph=whole, post_optimization_graph=whole
        )
    buffers.fill(buf, buffers.serialised(metadata))


for _name in "TFE_ContextStartStep", "TFE_ContextEndStep":
    EAGER.native(
        f"void {_name}(TFE_Context* ctx)",
        "Has no effect, since a resource is freed with its last handle, and not with a step.",
        "",
    )


@EAGER_EXPERIMENTAL.function(
    "void TFE_ContextSetSoftDevicePlacement(TFE_Context* ctx, unsigned char enable, "
    "TF_Status* status)"
)
def set_soft(ctx: CContext, enable: bool) -> None:
    """Sets whether an op that asks for a missing device runs on the CPU, instead of failing."""
    ctx.is_soft = enable


@EAGER_EXPERIMENTAL.function(
    "void TFE_ContextSetLogDevicePlacement(TFE_Context* ctx, unsigned char enable, "
    "TF_Status* status)"
)
def set_logging(ctx: CContext, enable: bool) -> None:
    """Sets whether each op's device is written to stderr."""
    ctx.logs, ctx.is_plain = enable, False


@EAGER_EXPERIMENTAL.function(
    "void TFE_SetLogicalCpuDevices(TFE_Context* ctx, int num_cpus, const char* prefix, "
    "TF_Status* status)"
)
def set_cpus(ctx: CContext, num_cpus: int, prefix: str | None) -> None:
    """Sets the number of CPU devices. The prefix is NULL, empty, or the name of this task."""
    if prefix and prefix != Local.task:
        raise InvalidArgumentError(f"The CPUs are those of {Local.task}, and not of {prefix}.")
    ctx.use_cpus(num_cpus)


@EAGER_EXPERIMENTAL.function("void TFE_HostAddressSpace(TFE_Context* ctx, TF_Buffer* buf)")
def host_address_space(ctx: CContext, buf: Raw) -> None:
    """Fills the buffer with the name of this task."""
    buffers.fill(buf, Local.task.encode())


for _name in "TFE_ContextSetRunEagerOpAsFunction", "TFE_ContextSetJitCompileRewrite":
    EAGER_EXPERIMENTAL.native(
        f"void {_name}(TFE_Context* ctx, unsigned char enable, TF_Status* status)",
        "A hint about speed, which has no effect.",
        "TF_SetStatus(status, TF_OK, NULL);",
    )
EAGER_EXPERIMENTAL.native(
    "void TFE_ContextOptionsSetTfrt(TFE_ContextOptions* options, bool use_tfrt)",
    "A hint about speed, which has no effect.",
    "",
)
