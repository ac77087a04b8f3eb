"""Collectives on Ray. Small values pass through an actor, and large ones through the store."""

from __future__ import annotations

import asyncio
import atexit
import contextlib
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import ray

from headrace.cluster.groups import MERGES, Doing, WorkerGroup
from headrace.cluster.remote import network, runtime
from headrace.cluster.spec import ClusterSpec, Task
from headrace.compiler.allocation import allocate
from headrace.core.spec import Array


class _Hub:
    """The actor at which workers meet. It belongs to the first of them."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._items: dict[int, Any] = {}
        self._gone: list[int] = []
        self._changed = asyncio.Condition()

    async def _until(self, is_over: Callable[[], Any], timeout: float) -> None:
        async with self._changed:
            self._changed.notify_all()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(timeout or None):
                    await self._changed.wait_for(is_over)

    async def exchange(self, rank: int, boxed: list[Any], timeout: float) -> tuple[Any, list[int]]:
        """The items that have come by the end of the wait, and the workers that are gone.

        An item comes in a list, since Ray would replace a bare reference with its object.
        """
        items = self._items
        items[rank] = boxed[0]
        if len(items) == self._size:
            self._items = {}
        await self._until(lambda: len(items) == self._size or self._gone, timeout)
        return items, self._gone

    async def forever(self) -> None:
        await asyncio.Event().wait()

    async def watch(self, rank: int, owned: list[Any]) -> None:
        """Ray fails an object whose owner has died, and nothing else ever completes this one."""
        with contextlib.suppress(ray.exceptions.RayError):
            await owned[0]
        await self.leave(rank, 0)

    async def leave(self, rank: int, patience: float) -> None:
        """Notes that a worker has gone, and waits at most so long for all to have."""
        if rank not in self._gone:
            self._gone.append(rank)
        await self._until(lambda: not patience or len(self._gone) == self._size, patience)


class RayGroup(WorkerGroup):
    def __init__(self, cluster: ClusterSpec, tasks: Sequence[Task], rank: int) -> None:
        super().__init__(tasks, rank)
        peers = runtime.Peers(cluster, list(tasks), tasks[rank])
        if rank == 0:
            self._hub = peers.spawn("collectives", _Hub, self.size, max_concurrency=4 * self.size)
        else:
            self._hub = peers.find(tasks[0], "collectives")
        self._sign_of_life = self._hub.forever.remote()
        self._hub.watch.remote(rank, [self._sign_of_life])
        atexit.register(self._leave, os.getpid())
        items, gone = self._meet(None, network.start_timeout())
        if len(items) < self.size:
            raise self._lost(gone or self._absent(items))

    def _meet(self, item: Any, timeout: float) -> tuple[dict[int, Any], list[int]]:
        return runtime.result(
            self._hub.exchange.remote(self.rank, [item], timeout), self.members[0]
        )

    def _absent(self, items: dict[int, Any]) -> list[int]:
        return [rank for rank in range(self.size) if rank not in items]

    def _send_and_receive(self, item: Any, timeout: float) -> list[Any]:
        items, gone = self._meet(item, timeout)
        if len(items) < self.size:
            # Those that went later may only have given up because of the first.
            raise self._lost(gone[:1]) if gone else self._late(self._absent(items), timeout)
        return [items[rank] for rank in range(self.size)]

    def _reduce(self, what: Doing, array: Array, merge: str, timeout: float) -> Array:
        """Each worker combines one share of the elements, so its traffic is twice the array."""
        result, own = allocate(array.shape, array.dtype), self.rank
        given, shares = (np.array_split(x.reshape(-1), self.size) for x in (array, result))
        offered = [None if rank == own else ray.put(part) for rank, part in enumerate(given)]
        first, *rest = self._fetched([x[own] for x in self._agreed(what, offered, timeout)], given)
        for part in rest:
            first = MERGES[merge](first, part, out=shares[own])
        combined = self._fetched(self._exchange(ray.put(first), timeout), shares)
        for rank, part in enumerate(combined):
            if rank != own:
                shares[rank][:] = part
        # An object dies with its owner, so none may end until all have read.
        self._exchange(None, timeout)
        return result

    def _fetched(self, references: Sequence[Any], parts: Sequence[Array]) -> list[Array]:
        """Each other worker's object, and in this one's place its own among the parts."""
        ray.wait([x for x in references if x is not None], timeout=0)
        return [
            parts[rank] if rank == self.rank else runtime.result(reference, self.members[rank])
            for rank, reference in enumerate(references)
        ]

    def _leave(self, pid: int) -> None:
        """The first worker takes the hub and Ray with it, so it lets the others finish first."""
        if os.getpid() == pid and ray.is_initialized():
            limit = network.silence_timeout()
            patience = limit if self.rank == 0 else 0
            with contextlib.suppress(ray.exceptions.RayError):
                ray.get(self._hub.leave.remote(self.rank, patience), timeout=patience + 1)
