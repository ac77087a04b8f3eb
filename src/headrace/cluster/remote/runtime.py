"""This process's membership of a Ray cluster, the actors of its tasks, and waiting for them."""

from __future__ import annotations

import atexit
import hashlib
import logging
import os
import signal
import threading
import time
from typing import Any, ClassVar

import ray
from ray._private import auto_init_hook, ray_constants
from ray._private.authentication.authentication_utils import is_token_auth_enabled
from ray._private.worker import global_worker
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from headrace.cluster.remote import network
from headrace.cluster.remote.keeper import Keeper, ray_environment
from headrace.cluster.remote.network import Address
from headrace.cluster.spec import ClusterSpec, Task, addresses_of
from headrace.core.errors import (
    FailedPreconditionError,
    InvalidArgumentError,
    UnauthenticatedError,
    UnavailableError,
)

_NODE = "headrace.cluster.remote.node"
# Held while this process leaves its cluster. A background thread takes it to call Ray safely.
LEAVING = threading.Lock()


class Membership:
    # The head of the cluster that this process is in, if Headrace started that cluster.
    head: ClassVar[Address | None] = None


class Peers:
    """The actors of tasks that all run one program. Each task makes its own, and finds the others'.

    The first of the tasks starts Ray at its address, and the others join it there. A process that
    has called `ray.init` stays in the cluster that it is in.
    """

    def __init__(self, cluster: ClusterSpec, tasks: list[Task], own: Task) -> None:
        self._own = own
        self._namespace = f"headrace-{hashlib.sha256(repr(cluster).encode()).hexdigest()[:16]}"
        if ray.is_initialized():
            use_existing()
            return
        given = addresses_of(cluster)
        addresses = {task: network.resolve(given[task], task) for task in tasks}
        check_reachable(addresses)
        head, ip = addresses[tasks[0]], addresses[own].ip
        token = network.token(address.ip for address in addresses.values())
        if own == tasks[0]:
            start(head, own, token)
            return
        network.reach(head, tasks[0], network.start_timeout()).close()
        keeper = None if ip == head.ip else Keeper(token, f"{_NODE}:start_node", ip, head)
        _enter(head, ip, token, keeper)

    def spawn(self, role: str, cls: type, *arguments: Any, **options: Any) -> Any:
        """This task's actor for a role. It lives as long as the handle, and dies with the task."""
        return spawn_here(self._namespace, f"{self._own}/{role}", cls, *arguments, **options)

    def find(self, task: Task, role: str) -> Any:
        """Another task's actor, as soon as it has made one."""
        deadline = time.monotonic() + network.start_timeout()
        while time.monotonic() < deadline:
            _check_head(task)
            try:
                return ray.get_actor(f"{task}/{role}", self._namespace)
            except ValueError:
                time.sleep(0.05)
        raise UnavailableError(f"{task} did not join within {network.start_timeout():g} s.")


def use_existing() -> None:
    """Checks the cluster that the program has entered by itself."""
    if not ray.is_initialized():
        raise FailedPreconditionError("Call ray.init first, to choose the Ray cluster.")
    hosts = {node["NodeManagerAddress"] for node in ray.nodes()}
    if hosts != {network.LOOPBACK} and not is_token_auth_enabled():
        raise UnauthenticatedError(
            "Whoever can connect to this Ray cluster can run code on it. Start it, and this "
            "program, with RAY_AUTH_MODE=token."
        )


def check_reachable(addresses: dict[Task, Address]) -> None:
    """Refuses a cluster in which some tasks have no address that the others can reach."""
    inside = [task for task, address in addresses.items() if address.ip == network.LOOPBACK]
    if 0 < len(inside) < len(addresses):
        raise InvalidArgumentError(
            f"The address of {inside[0]} is on loopback, where tasks on other hosts cannot reach "
            "it. Give an address on the network that they share."
        )


def start(head: Address, task: Task, token: str) -> Address:
    """Starts a cluster that lasts as long as this process, and enters it. Port 0 is any port."""
    with network.listen(head, task) as trial:
        head = Address(*trial.getsockname())
    _enter(head, head.ip, token, Keeper(token, f"{_NODE}:start_head", head))
    return head


def _enter(head: Address, ip: str, token: str, keeper: Keeper | None) -> None:
    if keeper is not None:
        keeper.wait_until_ready()
    attach(head, ip, token, keeper.folder if keeper else None)
    # Ray's own exit would come too late, when the node has gone, and sleeps for half a second.
    atexit.unregister(ray.shutdown)
    atexit.register(_leave, os.getpid(), keeper)


def _leave(pid: int, keeper: Keeper | None) -> None:
    if os.getpid() == pid:
        with LEAVING:
            # Otherwise a late call from another thread would start a whole new Ray.
            auto_init_hook.enable_auto_connect = False
            ray.shutdown()
        if keeper is not None:
            keeper.stop()


def attach(head: Address, ip: str, token: str, folder: str | None) -> None:
    """Makes this process a driver, on the node with this folder or else on the head's node."""
    os.environ.update(ray_environment(token))
    # Ray read that environment for this setting when it was imported.
    ray_constants.ENABLE_RAY_CLUSTER = False
    logging.getLogger("ray").setLevel(logging.ERROR)
    on_sigterm, open_before = signal.getsignal(signal.SIGTERM), network.open_ports(os.getpid())
    try:
        ray.init(
            str(head),
            _node_ip_address=ip,
            _temp_dir=folder,
            log_to_driver=False,
            logging_level=logging.ERROR,
        )
    except ray.exceptions.AuthenticationError:
        raise UnauthenticatedError(f"The cluster at {head} has another token.") from None
    except ConnectionError as error:
        raise UnavailableError(f"The cluster at {head} cannot be joined: {error}") from None
    finally:
        if threading.current_thread() is threading.main_thread() and on_sigterm is not None:
            signal.signal(signal.SIGTERM, on_sigterm)
    network.confine(os.getpid(), ip, open_before)
    Membership.head = head
    # Ray prints each death of a process, and the program gets an exception for it anyway.
    global_worker.threads_stopped.set()
    global_worker.gcs_error_subscriber.close()


def spawn(namespace: str, name: str, cls: type, *arguments: Any, **options: Any) -> Any:
    """A named actor, which dies with this process. `options` are those of `ray.remote`."""
    return ray.remote(cls).options(name=name, namespace=namespace, **options).remote(*arguments)


def spawn_here(namespace: str, name: str, cls: type, *arguments: Any, **options: Any) -> Any:
    """A named actor on this process's node."""
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    actor = spawn(namespace, name, cls, *arguments, num_cpus=0, scheduling_strategy=here, **options)
    if Membership.head is not None:
        actor.__ray_call__.remote(_confine_actor, global_worker.node_ip_address)
    return actor


def _confine_actor(actor: Any, ip: str) -> None:
    network.confine(os.getpid(), ip)


def wait_until_placed(actor: Any, task: Task) -> None:
    ready, patience = actor.__ray_ready__.remote(), network.start_timeout()
    if not ray.wait([ready], timeout=patience)[0]:
        raise UnavailableError(f"Ray found no room for {task} within {patience:g} s.")
    result(ready, task)


def result(reference: Any, task: Task) -> Any:
    """Waits for a call of a task's actor, or for an object of that task.

    Raises what the call raised, or UnavailableError if the task is dead or out of reach.
    """
    while True:
        try:
            return ray.get(reference, timeout=network.silence_timeout() / 2)
        except ray.exceptions.RayTaskError as error:
            if not isinstance(error.cause, ray.exceptions.RayError):
                raise error.cause from None
            raise _lost(task) from error
        except ray.exceptions.GetTimeoutError:
            _check_head(task)
        except (ray.exceptions.RayError, OSError) as error:
            raise _lost(task) from error


def _lost(task: Task) -> UnavailableError:
    return UnavailableError(f"{task} has died, or cannot be reached.")


def _check_head(task: Task) -> None:
    """Only the head tells of deaths, so without it a wait might never end."""
    try:
        global_worker.gcs_client.check_alive([], timeout=network.silence_timeout() / 2)
    except ray.exceptions.RayError as error:
        head = ray.get_runtime_context().gcs_address
        raise UnavailableError(
            f"{task} cannot be reached, since the head of the cluster at {head} does not answer."
        ) from error
