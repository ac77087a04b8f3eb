"""The cluster that this process is the client of, and changes to it."""

from __future__ import annotations

import json
import threading
import uuid
from collections.abc import Mapping
from contextlib import ExitStack, closing
from typing import NamedTuple

import ray

from headrace.cluster.remote import network, runtime
from headrace.cluster.remote.device import RemoteDevice
from headrace.cluster.remote.network import Address
from headrace.cluster.remote.server import Invitation
from headrace.cluster.remote.worker import Worker
from headrace.cluster.resolvers import ON_RAY
from headrace.cluster.spec import ClusterSpec, Task, addresses_of
from headrace.core.errors import FailedPreconditionError, UnavailableError
from headrace.devices.table import table

# How many seconds a server that may have come back gets to answer.
_GLANCE = 2


class _Member(NamedTuple):
    address: str
    device: RemoteDevice
    invitation: Invitation | None


class Client:
    def __init__(self) -> None:
        self._members: dict[Task, _Member] = {}
        self._lock = threading.RLock()

    def connect(self, cluster: ClusterSpec, own: Task, patience: float | None = None) -> None:
        """Makes the cluster's tasks the remote devices of this process, which is the task `own`.

        A task that is alive at the same address as before keeps all that it holds.
        """
        wanted = addresses_of(cluster)
        own_address = wanted.pop(own, None)
        with self._lock:
            for task, member in list(self._members.items()):
                if wanted.get(task) != member.address or not member.device.answers():
                    self._remove(task)
            new = {task: address for task, address in wanted.items() if task not in self._members}
            self._add(_enlist(new, patience or network.start_timeout(), own, own_address))
            table.rename_task(str(own))

    def device(self, task: Task) -> RemoteDevice | None:
        """The task's present device, which may be lost; None if the cluster has no such task."""
        member = self._members.get(task)
        return member and member.device

    def tasks(self, job: str) -> list[Task]:
        return sorted(task for task in list(self._members) if task.job == job)

    def revive(self, device: RemoteDevice) -> None:
        """Replaces a lost device by a new, empty one at its address, or raises UnavailableError."""
        task = device.task
        if (member := self._members.get(task)) is None or member.device is not device:
            return
        _close(member)
        found = _enlist({task: member.address}, _GLANCE, task, None)
        with self._lock:
            if self._members.get(task) is member:
                self._add(found)
            else:
                _close(found[task])

    def _add(self, members: Mapping[Task, _Member]) -> None:
        for task, member in members.items():
            if task in self._members:
                self._remove(task)
            self._members[task] = member
            table.register(member.device)

    def _remove(self, task: Task) -> None:
        member = self._members.pop(task)
        table.unregister(member.device)
        _close(member)


def _close(member: _Member) -> None:
    member.device.close()
    if member.invitation is not None:
        member.invitation.close()


def _enlist(
    tasks: Mapping[Task, str], patience: float, own: Task, own_address: str | None
) -> dict[Task, _Member]:
    """Gets an actor for every one of the tasks, or for none. They start side by side."""
    placed = {task: address for task, address in tasks.items() if address.startswith(ON_RAY)}
    served = {task: address for task, address in tasks.items() if task not in placed}
    members = _place(placed) if placed else {}
    return members | (_invite(served, patience, own, own_address) if served else {})


def _place(tasks: Mapping[Task, str]) -> dict[Task, _Member]:
    runtime.use_existing()
    actors = {}
    for task, address in tasks.items():
        options = json.loads(address.removeprefix(ON_RAY))
        actors[task] = runtime.spawn(_new_namespace(), str(task), Worker, **options)
    for task, actor in actors.items():
        runtime.wait_until_placed(actor, task)
    return {task: _Member(tasks[task], RemoteDevice(task, actors[task]), None) for task in tasks}


def _invite(
    tasks: Mapping[Task, str], patience: float, own: Task, own_address: str | None
) -> dict[Task, _Member]:
    """A server has `patience` seconds to begin listening.

    The head starts at `own_address`, or else on the interface that leads to the servers.
    """
    targets = {task: network.resolve(address, task) for task, address in tasks.items()}
    token, namespace = network.token(target.ip for target in targets.values()), _new_namespace()
    with ExitStack() as undo:
        invitations = {
            task: undo.enter_context(closing(Invitation(target, task, token, patience)))
            for task, target in targets.items()
        }
        outward = Address(next(iter(invitations.values())).own_ip, 0)
        head = _head(
            network.resolve(own_address, own) if own_address else outward, own, targets, token
        )
        for invitation in invitations.values():
            invitation.send(head, namespace)
        members = {}
        for task, invitation in invitations.items():
            invitation.wait_until_accepted()
            device = RemoteDevice(task, _actor_in(namespace, task))
            members[task] = _Member(tasks[task], device, invitation)
        undo.pop_all()
    return members


def _new_namespace() -> str:
    """Ray may not have noticed yet that an earlier actor of the same name is dead."""
    return f"headrace-{uuid.uuid4().hex}"


def _head(address: Address, own: Task, served: dict[Task, Address], token: str) -> Address:
    """The head of this process's cluster, which is started at the address if there is none."""
    if runtime.Membership.head is None and ray.is_initialized():
        raise FailedPreconditionError(
            "This process has called ray.init, so it cannot start a cluster for servers to join. "
            "Place the tasks on that Ray cluster with a RayClusterResolver."
        )
    runtime.check_reachable({own: runtime.Membership.head or address, **served})
    return runtime.Membership.head or runtime.start(address, own, token)


def _actor_in(namespace: str, task: Task) -> object:
    try:
        return ray.get_actor(str(task), namespace)
    except ValueError:
        raise UnavailableError(f"{task} died as it joined.") from None


client = Client()
