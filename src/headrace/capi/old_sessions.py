"""TF_DeprecatedSession, which has a graph of its own and knows tensors by their names."""

from __future__ import annotations

from headrace.capi import sessions
from headrace.capi.device_lists import CDeviceList
from headrace.capi.graph_defs import CImportOptions, import_into
from headrace.capi.graphs import CGraph, COperation, Output
from headrace.capi.handles import Handle, Raw, c, deleter, required
from headrace.capi.headers import C_API
from headrace.capi.sessions import CSession, CSessionOptions
from headrace.capi.tensors import CTensor
from headrace.graph.exporting import GraphDef
from headrace.graph.nodes import CONTROL


class COldSession(Handle, name="TF_DeprecatedSession", header=C_API):
    """A session whose graph is given as GraphDefs. New programs use TF_Session."""

    def __init__(self, options: CSessionOptions) -> None:
        self.inner = CSession(CGraph(), options)

    def release(self) -> None:
        super().release()
        self.inner.close()
        self.inner.graph.release()

    def named(
        self, inputs: list[str], outputs: list[str], targets: list[str]
    ) -> tuple[list[Output], list[Output], list[COperation]]:
        output, operation = self.inner.output_named, self.inner.operation_named
        return list(map(output, inputs)), list(map(output, outputs)), list(map(operation, targets))


@C_API.function(
    "TF_DeprecatedSession* TF_NewDeprecatedSession(const TF_SessionOptions* opts, "
    "TF_Status* status)"
)
def new_session(opts: CSessionOptions) -> COldSession:
    """A session with an empty graph."""
    return COldSession(opts)


@C_API.function("void TF_CloseDeprecatedSession(TF_DeprecatedSession* session, TF_Status* status)")
def close_session(session: COldSession) -> None:
    """Like TF_CloseSession."""
    session.inner.close()


deleter(C_API, "void TF_DeleteDeprecatedSession(TF_DeprecatedSession* session, TF_Status* status)")


@C_API.function(
    "TF_DeviceList* TF_DeprecatedSessionListDevices(TF_DeprecatedSession* session, "
    "TF_Status* status)"
)
def list_devices(session: COldSession) -> CDeviceList:
    """Like TF_SessionListDevices."""
    return sessions.list_devices(session.inner)


@C_API.function(
    "void TF_ExtendGraph(TF_DeprecatedSession* session, const void proto[proto_len], "
    "size_t proto_len, TF_Status* status)"
)
def extend_graph(session: COldSession, proto: bytes) -> None:
    """Adds a GraphDef's nodes, which may take inputs from those added before."""
    graph = session.inner.graph
    with graph.lock:
        present = (x for oper in graph.operations for x in (*oper.outputs(), Output(oper, CONTROL)))
        options = CImportOptions(mapped={x.ref(): x for x in present}, validate_colocation=False)
        import_into(graph, GraphDef.FromString(proto), options)


_STEP = (
    "const char* input_names[ninputs], TF_Tensor* inputs[ninputs], int ninputs, "
    "const char* output_names[noutputs], TF_Tensor** outputs, int noutputs, "
    "const char* target_names[ntargets], int ntargets"
)


@C_API.function(
    f"void TF_Run(TF_DeprecatedSession* session, const TF_Buffer* run_options, {_STEP}, "
    "TF_Buffer* run_metadata, TF_Status* status)"
)
def run(
    session: COldSession,
    run_options: bytes | None,
    input_names: list[str],
    inputs: list[CTensor],
    output_names: list[str],
    outputs: Raw,
    target_names: list[str],
    run_metadata: Raw,
) -> None:
    """Like TF_SessionRun."""
    sessions.clear(outputs, len(output_names))
    timeout_ms = sessions.check_run(run_options, run_metadata)
    plan = session.inner.plan(*session.named(input_names, output_names, target_names))
    sessions.hand_over(outputs, plan(inputs, timeout_ms))


@C_API.function(
    "void TF_PRunSetup(TF_DeprecatedSession* session, const char* input_names[ninputs], "
    "int ninputs, const char* output_names[noutputs], int noutputs, "
    "const char* target_names[ntargets], int ntargets, const char** handle, TF_Status* status)"
)
def set_up_partial_run(
    session: COldSession,
    input_names: list[str],
    output_names: list[str],
    target_names: list[str],
    handle: Raw,
) -> None:
    """Like TF_SessionPRunSetup."""
    required(handle, "handle")[0] = c.ffi.NULL
    handle[0] = session.inner.begin(*session.named(input_names, output_names, target_names))


@C_API.function(
    f"void TF_PRun(TF_DeprecatedSession* session, const char* handle, {_STEP}, TF_Status* status)"
)
def step_partial_run(
    session: COldSession,
    handle: str,
    input_names: list[str],
    inputs: list[CTensor],
    output_names: list[str],
    outputs: Raw,
    target_names: list[str],
) -> None:
    """Like TF_SessionPRun."""
    sessions.clear(outputs, len(output_names))
    feeds, fetches, targets = session.named(input_names, output_names, target_names)
    sessions.step_partial_run(session.inner, handle, feeds, inputs, fetches, outputs, targets)
