"""Server definitions: making this process a server, or the client of a cluster.

Ray is imported only once a definition has been accepted.
"""

from __future__ import annotations

import secrets
from typing import Any

from google.protobuf import text_format

from headrace.capi import buffers
from headrace.capi.eager.contexts import CContext
from headrace.capi.eager.headers import EAGER, EAGER_EXPERIMENTAL, EXPERIMENTAL
from headrace.capi.handles import Handle
from headrace.capi.headers import C_API
from headrace.cluster.remote import require_ray
from headrace.cluster.spec import ClusterSpec, Task, addresses_of, check_protocol, proto_class
from headrace.core.device_spec import DeviceSpec
from headrace.core.errors import InvalidArgumentError

_DEFINITION = "TFE_Context* ctx, int keep_alive_secs, const void proto[proto_len], size_t proto_len"
_TIMED = f"{_DEFINITION}, int64_t init_timeout_in_ms"


def _client() -> Any:
    require_ray()
    from headrace.cluster.remote.client import client

    return client


@EAGER_EXPERIMENTAL.function(
    f"void TFE_ContextSetServerDefWithTimeoutAndRetries({_TIMED}, int retries, TF_Status* status, "
    "bool clear_existing_contexts)"
)
@EAGER_EXPERIMENTAL.function(
    f"void TFE_ContextSetServerDefWithTimeout({_TIMED}, TF_Status* status, "
    "bool clear_existing_contexts)"
)
@EAGER.function(f"void TFE_ContextSetServerDef({_DEFINITION}, TF_Status* status)")
def connect(ctx: CContext, proto: bytes, *, init_timeout_in_ms: int = 0, retries: int = 0) -> None:
    """Makes the process the task that a serialised ServerDef names, and the others its devices,
    until the context is deleted. Servers keep nothing of a client that has gone.
    """
    definition = proto_class("ServerDef").FromString(proto)
    check_protocol(definition.protocol)
    cluster, own = ClusterSpec(definition.cluster), Task(definition.job_name, definition.task_index)
    if own not in addresses_of(cluster):
        raise InvalidArgumentError(f"The cluster has no task {own}.")
    patience = init_timeout_in_ms / 1000 * (max(retries, 0) + 1) if init_timeout_in_ms > 0 else None
    _client().connect(cluster, own, patience)
    if not ctx.cluster_id:
        ctx.cluster_id = secrets.randbits(64) | 1
        ctx.cleanup.callback(_client().connect, ClusterSpec({}), Task("localhost", 0))


@EAGER_EXPERIMENTAL.function(
    f"void TFE_ContextUpdateServerDefWithTimeout({_TIMED}, TF_Status* status)"
)
@EAGER_EXPERIMENTAL.function(f"void TFE_ContextUpdateServerDef({_DEFINITION}, TF_Status* status)")
def update(ctx: CContext, proto: bytes, *, init_timeout_in_ms: int = 0) -> None:
    """Adds, removes or replaces tasks. Those that stay keep their tensors."""
    _check_connected(ctx)
    connect(ctx, proto, init_timeout_in_ms=init_timeout_in_ms)


def _check_connected(ctx: CContext) -> None:
    if not ctx.cluster_id:
        raise InvalidArgumentError(
            "The context has no cluster. Call TFE_ContextSetServerDef first."
        )


@EAGER_EXPERIMENTAL.function(
    "bool TFE_ContextCheckAlive(TFE_Context* ctx, const char* worker_name, TF_Status* status)"
)
def check_alive(ctx: CContext, worker_name: str) -> bool:
    """Whether a remote task, such as "/job:worker/replica:0/task:1", answers."""
    _check_connected(ctx)
    spec = DeviceSpec.from_string(worker_name)
    if (device := _client().device(Task(spec.job or "", spec.task or 0))) is None:
        raise InvalidArgumentError(f"The cluster has no remote task {worker_name}.")
    return device.answers()


@EAGER_EXPERIMENTAL.function("uint64_t TFE_GetContextId(TFE_Context* ctx)")
def context_id(ctx: CContext) -> int:
    """0, or a random number once the context has a cluster."""
    return ctx.cluster_id


@EXPERIMENTAL.function("TF_Buffer* TFE_GetServerDef(const char* text_proto, TF_Status* status)")
def server_def(text_proto: str) -> bytes:
    """A new buffer with a serialised ServerDef, from its text form."""
    try:
        return buffers.serialised(text_format.Parse(text_proto, proto_class("ServerDef")()))
    except text_format.ParseError as error:
        raise InvalidArgumentError(f"The text is not a ServerDef: {error}") from None


class CServer(Handle, name="TF_Server", header=C_API):
    """A task of a cluster, for clients that run on Headrace too."""

    def __init__(self, definition: Any) -> None:
        require_ray()
        from headrace.cluster.remote.server import Server

        self.server = Server(definition, start=False)


@C_API.function(
    "TF_Server* TF_NewServer(const void proto[proto_len], size_t proto_len, TF_Status* status)"
)
def new_server(proto: bytes) -> CServer:
    """A server at the address that a serialised ServerDef gives it."""
    return CServer(proto_class("ServerDef").FromString(proto))


@C_API.function("void TF_ServerStart(TF_Server* server, TF_Status* status)")
def start(server: CServer) -> None:
    """Begins to take clients."""
    server.server.start()


@C_API.function("void TF_ServerStop(TF_Server* server, TF_Status* status)")
def stop(server: CServer) -> None:
    """Frees the address, and all that clients keep there."""
    server.server.stop()


@C_API.function("void TF_ServerJoin(TF_Server* server, TF_Status* status)")
def join(server: CServer) -> None:
    """Waits until the server is stopped."""
    server.server.join()


@C_API.function("const char* TF_ServerTarget(TF_Server* server)")
def target(server: CServer) -> str:
    """The address, as "grpc://host:port"."""
    return server.server.target


@C_API.function("void TF_DeleteServer(TF_Server* server)")
def delete_server(server: CServer | None) -> None:
    """Stops and deletes the server. NULL is allowed."""
    if server is not None:
        server.release()
        server.server.stop()
