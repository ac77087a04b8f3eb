"""TF_Session and its options."""

from __future__ import annotations

import itertools
import struct
import weakref
from collections.abc import Sequence
from typing import Any

from headrace.capi import buffers, shapes
from headrace.capi.device_lists import CDeviceList
from headrace.capi.graphs import CGraph, COperation, Output, output_from, upstream
from headrace.capi.handles import (
    Handle,
    Raw,
    c,
    decode,
    deleter,
    encode,
    read_array,
    required,
    write_array,
)
from headrace.capi.headers import C_API
from headrace.capi.running import PartialRun, Plan, Runtime, needed
from headrace.capi.tensors import CTensor
from headrace.core.errors import CancelledError, InvalidArgumentError, NotFoundError
from headrace.formats.protos import message_class
from headrace.graph.nodes import parse_ref
from headrace.tracing.session import timeout_of

ConfigProto = message_class("config", "ConfigProto")
RunOptions = message_class("config", "RunOptions")

_OUTPUT = struct.Struct("Pi0P")
_partial_runs: dict[str, PartialRun] = {}
_serial_numbers = itertools.count()
_sessions: weakref.WeakValueDictionary[int, CSession] = weakref.WeakValueDictionary()


class CSessionOptions(Handle, name="TF_SessionOptions", header=C_API):
    """What a session is made with."""

    def __init__(self) -> None:
        self.target, self.config = "", ConfigProto()

    def check_target(self) -> None:
        if self.target.startswith("grpc://"):
            raise NotImplementedError(f"A session on a server ({self.target}) is not implemented.")
        if self.target:
            raise NotFoundError(f"No kind of session has the target {self.target!r}.")


class CSession(Handle, name="TF_Session", header=C_API):
    """Runs parts of a graph, and holds its variables. Several threads may run it at once."""

    def __init__(self, graph: CGraph, options: CSessionOptions) -> None:
        options.check_target()
        self.graph, self.config = graph, options.config
        self._runtime: Runtime | None = Runtime(graph, self.config)
        # By the pointers and indices that C passes. They hold for this many edits of the graph.
        self.plans: dict[Any, Plan] = {}
        self.edits = graph.edits
        _sessions[id(self)] = self

    def pointer(self) -> int:
        if not self.address:
            self.graph.hold()
        return super().pointer()

    def release(self) -> None:
        super().release()
        self.close()
        self.graph.let_go()

    def close(self) -> None:
        runtime, self._runtime, self.plans = self._runtime, None, {}
        if runtime is not None:
            runtime.cancellation.cancel()

    @property
    def runtime(self) -> Runtime:
        if self._runtime is None:
            raise CancelledError("The session has been closed.")
        return self._runtime

    def plan(
        self, feeds: Sequence[Output], fetches: Sequence[Output], targets: Sequence[COperation]
    ) -> Plan:
        runtime = self.runtime
        if not fetches and not targets:
            raise InvalidArgumentError("A run needs something to fetch, or a target.")
        with self.graph.lock:
            if self.edits != self.graph.edits:
                self.plans, self.edits = {}, self.graph.edits
            key = (
                tuple(map(Output.to_c, feeds)),
                tuple(map(Output.to_c, fetches)),
                tuple(map(COperation.pointer, targets)),
            )
            if (plan := self.plans.get(key)) is None:
                plan = self.plans[key] = Plan(
                    runtime, needed(feeds, fetches, targets), feeds, fetches
                )
            return plan

    def operation_named(self, name: str) -> COperation:
        if (oper := self.graph.named.get(parse_ref(name).node)) is None:
            raise NotFoundError(f"The graph has no node for {name!r}.")
        return oper

    def output_named(self, name: str) -> Output:
        oper, port = self.operation_named(name), parse_ref(name).port
        if not 0 <= port < len(oper.types):
            raise InvalidArgumentError(f"The {oper} has no output for {name!r}.")
        return Output(oper, port)

    def begin(
        self, feeds: Sequence[Output], fetches: Sequence[Output], targets: Sequence[COperation]
    ) -> Raw:
        """A new partial run's name, as a C string that TF_DeletePRunHandle frees."""
        name = f"partial run {next(_serial_numbers)}"
        _partial_runs[name] = PartialRun(self.runtime, feeds, fetches, targets)
        return c.lib.strdup(encode(name))

    def partial_run(self, name: str) -> PartialRun:
        run = _partial_runs.get(name)
        if run is None or run.runtime is not self.runtime:
            raise InvalidArgumentError(f"The session has no partial run named {name!r}.")
        return run


def check_run(run_options: bytes | None, run_metadata: Raw) -> int:
    """Gives the timeout that the options ask for, or 0."""
    if run_metadata and run_metadata.data:
        raise InvalidArgumentError("run_metadata must be empty, as TF_NewBuffer's is.")
    return timeout_of(None, RunOptions.FromString(run_options or b""))


def clear(results: Raw, count: int) -> None:
    """A run that fails leaves NULL for each of its results."""
    write_array(results, [0] * count, "The array for the results")


def hand_over(results: Raw, tensors: list[CTensor]) -> None:
    for index, tensor in enumerate(tensors):
        results[index] = tensor.pointer()


def _pairs(pointer: Raw, count: int, name: str) -> tuple[tuple[int, int], ...]:
    """Some TF_Outputs as `Output.to_c` gives them, with no object made for any."""
    if count > 0 and pointer:
        return tuple(_OUTPUT.iter_unpack(c.ffi.buffer(pointer, count * _OUTPUT.size)))
    return tuple(read_array(pointer, count, name))


def _outputs(pointer: Raw, count: int, name: str) -> list[Output]:
    return [output_from(item, name) for item in read_array(pointer, count, name)]


@C_API.function("TF_SessionOptions* TF_NewSessionOptions(void)")
def new_options() -> CSessionOptions:
    """The default options."""
    return CSessionOptions()


@C_API.function("void TF_SetTarget(TF_SessionOptions* options, const char* target)")
def set_target(options: CSessionOptions, target: str) -> None:
    """Names where the session runs. Only "", which is this process, is implemented."""
    options.target = target


@C_API.function(
    "void TF_SetConfig(TF_SessionOptions* options, const void proto[proto_len], size_t proto_len, "
    "TF_Status* status)"
)
def set_config(options: CSessionOptions, proto: bytes) -> None:
    """Sets a serialised ConfigProto, whose threading, memory and optimiser settings are hints."""
    options.config = ConfigProto.FromString(proto)


deleter(C_API, "void TF_DeleteSessionOptions(TF_SessionOptions* options)")


@C_API.function(
    "TF_Session* TF_NewSession(TF_Graph* graph, const TF_SessionOptions* opts, TF_Status* status)"
)
def new_session(graph: CGraph, opts: CSessionOptions) -> CSession:
    """A session of the graph, which may still grow, and may be deleted first."""
    return CSession(graph, opts)


@C_API.function("void TF_ExtendSession(TF_Session* session, TF_Status* status)")
def extend_session(session: CSession) -> None:
    """Is never needed, since each run sees the graph as it is then."""


@C_API.function("void TF_CloseSession(TF_Session* session, TF_Status* status)")
def close_session(session: CSession) -> None:
    """Frees the variables and the compiled code. Present and later runs get TF_CANCELLED."""
    session.close()


@C_API.function(
    "void TF_Reset(const TF_SessionOptions* opt, const char** containers, int ncontainers, "
    "TF_Status* status)"
)
def reset(opt: CSessionOptions) -> None:
    """Closes every session of the process, which frees the resources of all containers."""
    opt.check_target()
    for reference in _sessions.valuerefs():
        if (session := reference()) is not None:
            session.close()


deleter(C_API, "void TF_DeleteSession(TF_Session* session, TF_Status* status)")


@C_API.function("TF_DeviceList* TF_SessionListDevices(TF_Session* session, TF_Status* status)")
def list_devices(session: CSession) -> CDeviceList:
    """A new list of the session's devices."""
    return CDeviceList.of_cpus(session.config.device_count.get("CPU", 1))


@C_API.function(
    "void TF_SessionRun(TF_Session* session, const TF_Buffer* run_options, "
    "const TF_Output* inputs, TF_Tensor* const* input_values, int ninputs, "
    "const TF_Output* outputs, TF_Tensor** output_values, int noutputs, "
    "const TF_Operation* const* target_opers, int ntargets, "
    "TF_Buffer* run_metadata, TF_Status* status)"
)
def run(
    session: Raw,
    run_options: Raw,
    inputs: Raw,
    input_values: Raw,
    ninputs: int,
    outputs: Raw,
    output_values: Raw,
    noutputs: int,
    target_opers: Raw,
    ntargets: int,
    run_metadata: Raw,
) -> None:
    """Computes the outputs and runs the targets, given values for the inputs. The caller deletes
    the new tensors, which are NULL after a failure. The two buffers may be NULL.
    """
    clear(output_values, noutputs)
    own = CSession.at(session, "session")
    timeout_ms = 0
    if run_options or run_metadata:
        timeout_ms = check_run(buffers.read(run_options) if run_options else None, run_metadata)
    targets = tuple(read_array(target_opers, ntargets, "target_opers")) if ntargets else ()
    key = _pairs(inputs, ninputs, "inputs"), _pairs(outputs, noutputs, "outputs"), targets
    if (plan := own.plans.get(key)) is None or own.edits != own.graph.edits:
        feeds, fetches = _outputs(inputs, ninputs, "inputs"), _outputs(outputs, noutputs, "outputs")
        plan = own.plan(feeds, fetches, [COperation.at(each, "A target") for each in targets])
    values = map(CTensor.at, read_array(input_values, ninputs, "input_values"))
    hand_over(output_values, plan(list(values), timeout_ms))


@C_API.function(
    "void TF_SessionPRunSetup(TF_Session* session, const TF_Output inputs[ninputs], int ninputs, "
    "const TF_Output outputs[noutputs], int noutputs, const TF_Operation* const targets[ntargets], "
    "int ntargets, const char** handle, TF_Status* status)"
)
def set_up_partial_run(
    session: CSession,
    inputs: list[Output],
    outputs: list[Output],
    targets: list[COperation],
    handle: Raw,
) -> None:
    """Begins a run whose inputs are given, and whose outputs are fetched, in several steps."""
    required(handle, "handle")[0] = c.ffi.NULL
    handle[0] = session.begin(inputs, outputs, targets)


@C_API.function(
    "void TF_SessionPRun(TF_Session* session, const char* handle, const TF_Output inputs[ninputs], "
    "TF_Tensor* const input_values[ninputs], int ninputs, const TF_Output outputs[noutputs], "
    "TF_Tensor** output_values, int noutputs, const TF_Operation* const targets[ntargets], "
    "int ntargets, TF_Status* status)"
)
def step_partial_run(
    session: CSession,
    handle: str,
    inputs: list[Output],
    input_values: list[CTensor],
    outputs: list[Output],
    output_values: Raw,
    targets: list[COperation],
) -> None:
    """Takes a step of a partial run. No operation runs twice in one."""
    clear(output_values, len(outputs))
    hand_over(
        output_values, session.partial_run(handle).step(inputs, input_values, outputs, targets)
    )


@C_API.function("void TF_DeletePRunHandle(const char* handle)")
def delete_partial_run(handle: Raw) -> None:
    """Ends a partial run. NULL is allowed."""
    if handle and _partial_runs.pop(decode(handle), None):
        c.lib.free(handle)


@C_API.function(
    "unsigned char TF_TryEvaluateConstant(TF_Graph* graph, TF_Output output, TF_Tensor** result, "
    "TF_Status* status)"
)
def try_evaluate_constant(graph: CGraph, output: Output, result: Raw) -> bool:
    """Whether the value depends on no input and no state. If so, it writes a new tensor of it."""
    clear(result, 1)
    graph.own(output.oper)
    if (value := shapes.spec_of(output).constant) is not None:
        hand_over(result, [CTensor.of(value, output.dtype)])
        return True
    opers = upstream([output.oper])
    for oper in opers:
        if not oper.op_def or oper.op_def.is_stateful or oper.node.op.startswith("Placeholder"):
            return False
    hand_over(result, Plan(Runtime(graph), opers, [], [output])([]))
    return True
