"""tf.distribute.Server, and how a client calls on one.

Ray cannot outlive its head, so the head belongs to the client, and any server may die. A server
waits at its address until a client that knows the token names its cluster. It then puts an actor
in that cluster, for as long as the client's connection lasts. All else goes through Ray.
"""

from __future__ import annotations

import contextlib
import json
import socket
import struct
import threading
from collections.abc import Iterator
from multiprocessing import AuthenticationError
from multiprocessing.connection import Connection, answer_challenge, deliver_challenge
from typing import Any

from headrace.cluster.remote import network, require_ray
from headrace.cluster.remote.keeper import Keeper
from headrace.cluster.remote.network import Address
from headrace.cluster.spec import ClusterSpec, Task, addresses_of, check_protocol, proto_class
from headrace.core.errors import (
    FailedPreconditionError,
    InvalidArgumentError,
    UnauthenticatedError,
    UnavailableError,
)


class Server:
    """Makes this process a task of a cluster, on which clients can place tensors and functions.

    Takes a ServerDef, or whatever ClusterSpec takes. The job and the task's number may be left out
    where there is only one. Each client gets a process of its own, which ends when either does.
    """

    def __init__(
        self,
        server_or_cluster_def: Any,
        job_name: str | None = None,
        task_index: int | None = None,
        protocol: str | None = None,
        config: Any = None,
        start: bool = True,
    ) -> None:
        require_ray()
        definition = _server_def(server_or_cluster_def, job_name, task_index, protocol, config)
        self._definition, self._task = definition, Task(definition.job_name, definition.task_index)
        if (given := addresses_of(ClusterSpec(definition.cluster)).get(self._task)) is None:
            raise InvalidArgumentError(f"The cluster has no task {self._task}.")
        address = network.resolve(given, self._task)
        self._host = given.removeprefix("grpc://").rpartition(":")[0]
        self._token = network.token([address.ip])
        self._listener = network.listen(
            Address(address.ip, definition.port or address.port), self._task
        )
        self._address = Address(*self._listener.getsockname())
        self._sessions: dict[socket.socket, threading.Thread] = {}
        self._lock, self._stopped = threading.Lock(), threading.Event()
        self._doorman = threading.Thread(target=self._accept, name=str(self._task), daemon=True)
        if start:
            self.start()

    @staticmethod
    def create_local_server(config: Any = None, start: bool = True) -> Server:
        """A server that is alone in its cluster, on a free port of this machine."""
        return Server({"localhost": ["localhost:0"]}, config=config, start=start)

    @property
    def server_def(self) -> Any:
        return self._definition

    @property
    def target(self) -> str:
        """The address, in the form that `tf.config.experimental_connect_to_host` takes."""
        return f"grpc://{self._host}:{self._address.port}"

    def start(self) -> None:
        """Begins to take clients."""
        with self._lock:
            if self._stopped.is_set():
                raise FailedPreconditionError("The server has been stopped. Make a new one.")
            if self._doorman.ident is None:
                self._doorman.start()

    def join(self) -> None:
        """Blocks until `stop` is called."""
        self._stopped.wait()

    def stop(self) -> None:
        """Frees the address, and all that clients keep here. They then get UnavailableError."""
        with self._lock:
            self._stopped.set()
            sessions = dict(self._sessions)
            for open_socket in (self._listener, *sessions):
                with contextlib.suppress(OSError):
                    open_socket.shutdown(socket.SHUT_RDWR)
            self._listener.close()
        for thread in sessions.values():
            thread.join()

    def _accept(self) -> None:
        while not self._stopped.is_set():
            try:
                client = self._listener.accept()[0]
            except OSError:
                self._stopped.wait(0.1)
                continue
            with self._lock:
                if not self._stopped.is_set():
                    thread = threading.Thread(target=self._host_client, args=(client,), daemon=True)
                    self._sessions[client] = thread
                    thread.start()

    def _host_client(self, client: socket.socket) -> None:
        with contextlib.suppress(OSError, EOFError, AuthenticationError), _framed(client) as line:
            deliver_challenge(line, self._token.encode())
            answer_challenge(line, self._token.encode())
            line.poll(network.start_timeout())
            self._serve(line, *json.loads(line.recv_bytes()))
        with self._lock:
            del self._sessions[client]
            client.close()

    def _serve(self, line: Connection, head: list[Any], namespace: str, name: str) -> None:
        threads = self._definition.default_session_config.intra_op_parallelism_threads
        arguments = Address(*head), self._address.ip, self._token, namespace, name, threads
        keeper = Keeper(self._token, "headrace.cluster.remote.worker:serve", *arguments)
        try:
            keeper.wait_until_ready(unless=line)
            line.send_bytes(b"")
            line.poll(None)
        except (UnavailableError, UnauthenticatedError) as error:
            line.send_bytes(str(error).encode())
        finally:
            keeper.stop()


class Invitation:
    """A client's connection to a server. The server keeps its actor until this is closed."""

    def __init__(self, address: Address, task: Task, token: str, patience: float) -> None:
        self._task, self._address = task, address
        with network.reach(address, task, patience) as connection:
            self.own_ip: str = connection.getsockname()[0]
            self._line = _framed(connection)
        with self._explaining():
            # A server that has been made but not started yet leaves its callers waiting.
            self._line.poll(patience)
            answer_challenge(self._line, token.encode())
            deliver_challenge(self._line, token.encode())

    def send(self, head: Address, namespace: str) -> None:
        with self._explaining():
            self._line.send_bytes(json.dumps([head, namespace, str(self._task)]).encode())

    def wait_until_accepted(self) -> None:
        with self._explaining():
            self._line.poll(network.start_timeout())
            if refusal := self._line.recv_bytes():
                raise UnavailableError(f"{self._task} could not join: {refusal.decode()}")

    def close(self) -> None:
        self._line.close()

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        where = f"{self._task} at {self._address}"
        try:
            yield
        except AuthenticationError:
            raise UnauthenticatedError(f"{where} has another token than this process.") from None
        except (OSError, EOFError, AssertionError) as error:
            raise UnavailableError(
                f"{where} has gone, or is not a tf.distribute.Server of Headrace: {error!r}"
            ) from None


def _framed(connection: socket.socket) -> Connection:
    """Messages on a copy of the socket. Reading fails if the other side is silent too long."""
    silence = int(network.silence_timeout())
    connection.setblocking(True)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", silence, 0))
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in ("TCP_KEEPIDLE", silence), ("TCP_KEEPINTVL", 1), ("TCP_KEEPCNT", 5):
        connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)
    return Connection(connection.dup().detach())


def _server_def(
    source: Any, job: str | None, number: int | None, protocol: str | None, config: Any
) -> Any:
    definition = proto_class("ServerDef")()
    if isinstance(source, type(definition)):
        definition.CopyFrom(source)
    else:
        cluster = ClusterSpec(source)
        job = _only(cluster.jobs, "job_name") if job is None else job
        number = _only(cluster.task_indices(job), "task_index") if number is None else number
        definition.cluster.CopyFrom(cluster.as_cluster_def())
    definition.job_name = definition.job_name if job is None else job
    definition.task_index = definition.task_index if number is None else number
    definition.protocol = protocol or definition.protocol or "grpc"
    if config is not None:
        definition.default_session_config.MergeFrom(config)
    check_protocol(definition.protocol)
    if definition.default_session_config.device_count.get("CPU", 1) != 1 or definition.replica:
        raise NotImplementedError("A server is replica 0 of its task, and has one CPU device.")
    return definition


def _only(options: list[Any], argument: str) -> Any:
    if len(options) != 1:
        raise ValueError(f"The server needs a {argument}, one of {options}.")
    return options[0]
