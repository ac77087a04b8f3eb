"""Addresses, time limits, and who may connect: the token, and the interfaces that listen."""

from __future__ import annotations

import contextlib
import ctypes
import ipaddress
import os
import secrets
import socket
import tempfile
import time
import warnings
from collections.abc import Container, Iterable
from pathlib import Path
from typing import NamedTuple

from headrace.cluster.spec import Task
from headrace.core.errors import InvalidArgumentError, UnauthenticatedError, UnavailableError

# The only address for which Ray itself does not listen on every interface.
LOOPBACK = "127.0.0.1"
_PIDFD_GETFD = 438


def start_timeout() -> float:
    """How many seconds a task may take to appear."""
    return _seconds("HEADRACE_START_TIMEOUT", 300)


def silence_timeout() -> float:
    """After about this many seconds without a sign of life, a task counts as dead."""
    return _seconds("HEADRACE_SILENCE_TIMEOUT", 30)


def _seconds(variable: str, default: int) -> float:
    text = os.environ.get(variable) or str(default)
    if not text.isdecimal() or not int(text):
        raise ValueError(f"{variable} is a whole number of seconds above 0, not {text!r}.")
    return float(text)


class Address(NamedTuple):
    ip: str
    port: int

    def __str__(self) -> str:
        return f"{self.ip}:{self.port}"


def resolve(address: str, task: Task) -> Address:
    """The IPv4 address for a "host:port". Every name for this machine's loopback gives the same."""
    host, _, port = address.removeprefix("grpc://").rpartition(":")
    if not host or not port.isdecimal() or int(port) > 65535:
        raise InvalidArgumentError(f'The address of {task} is {address!r}, not a "host:port".')
    try:
        ip = ipaddress.ip_address(socket.gethostbyname(host))
    except (OSError, UnicodeError) as error:
        raise UnavailableError(f"The host {host!r} of {task} is not found: {error}") from None
    if ip.is_unspecified:
        raise InvalidArgumentError(f"The address of {task} must name one host, unlike {host}.")
    return Address(LOOPBACK if ip.is_loopback else str(ip), int(port))


def listen(address: Address, task: Task) -> socket.socket:
    try:
        return socket.create_server(address)
    except OSError as error:
        raise UnavailableError(f"{task} cannot listen on {address}: {error.strerror}") from None


def reach(address: Address, task: Task, patience: float) -> socket.socket:
    """A connection to the task, which may take `patience` seconds to begin listening."""
    deadline = time.monotonic() + patience
    while True:
        try:
            return socket.create_connection(address, min(patience, silence_timeout()))
        except OSError as error:
            if time.monotonic() > deadline:
                raise UnavailableError(
                    f"{task} did not answer at {address} within {patience:g} s: {error}"
                ) from None
        time.sleep(0.1)


def token(ips: Iterable[str]) -> str:
    """Ray's token, from where Ray looks for it. A cluster on loopback makes one if none exists."""
    if given := os.environ.get("RAY_AUTH_TOKEN", "").strip():
        return given
    path = Path(os.environ.get("RAY_AUTH_TOKEN_PATH") or "~/.ray/auth_token").expanduser()
    if not path.exists() and set(ips) <= {LOOPBACK}:
        path.parent.mkdir(parents=True, exist_ok=True)
        # Tasks start together: each has to read the whole of the one token that wins.
        with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft:
            print(secrets.token_hex(32), file=draft, flush=True)
            with contextlib.suppress(FileExistsError):
                os.link(draft.name, path)
    if path.exists() and (found := path.read_text().strip()):
        return found
    raise UnauthenticatedError(
        "Whoever can connect to a cluster can run code on it, so its hosts need a shared secret. "
        f"Give all of them the same random text, in RAY_AUTH_TOKEN or in the file {path}."
    )


def open_ports(pid: int) -> dict[int, int]:
    """The ports on which a process listens on every interface, each with its file descriptor."""
    import psutil

    return {
        item.laddr.port: item.fd
        for item in psutil.Process(pid).net_connections("tcp")
        if item.status == psutil.CONN_LISTEN and ipaddress.ip_address(item.laddr.ip).is_unspecified
    }


def confine(pid: int, ip: str, spared: Container[int] = ()) -> None:
    """Ties the open ports of this process, or of a child of it, to the interface that has `ip`.

    Off loopback, Ray listens on every interface and has no setting against that.
    """
    import psutil

    for port, number in open_ports(pid).items():
        if port in spared:
            continue
        interfaces = psutil.net_if_addrs().items()
        name = next(name for name, found in interfaces if ip in [item.address for item in found])
        try:
            with socket.socket(fileno=_descriptor(pid, number)) as listener:
                listener.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, name.encode())
        except OSError as error:
            warnings.warn(
                f"Ray's port {port} is open on every interface, guarded only by the token, "
                f"because the system refused to tie it to {name}: {error}",
                stacklevel=1,
            )


def _descriptor(pid: int, number: int) -> int:
    """A copy of a process's file descriptor."""
    if pid == os.getpid():
        return os.dup(number)
    with open(os.pidfd_open(pid), "rb") as process:
        copy = ctypes.CDLL(None, use_errno=True).syscall(_PIDFD_GETFD, process.fileno(), number, 0)
    if copy < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return copy
