"""Collectives among the processes that mpiexec or Slurm has started."""

from __future__ import annotations

import atexit
import os
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
from mpi4py import MPI
from mpi4py.run import set_abort_status

from headrace.cluster.groups import Doing, WorkerGroup
from headrace.cluster.spec import Task
from headrace.compiler.allocation import allocate
from headrace.core.spec import Array

_OPERATIONS = {"Add": MPI.SUM, "Mul": MPI.PROD, "Min": MPI.MIN, "Max": MPI.MAX}
# What a process sends when it ends. Every other message is a tuple.
_FAREWELL = None
# A wait spins for this many seconds, and then sleeps for as long between looks.
_SPIN = 1e-3


def world() -> tuple[list[str], int]:
    """The host of each process of the job, and the rank of this one."""
    return MPI.COMM_WORLD.allgather(MPI.Get_processor_name()), MPI.COMM_WORLD.rank


class MpiGroup(WorkerGroup):
    """Members first send each other a message, so that a wait knows whom it is for.

    MPI's own collectives wait for ever, and are undefined if the members' arguments differ.
    """

    def __init__(self, tasks: Sequence[Task], rank: int) -> None:
        super().__init__(tasks, rank)
        if MPI.COMM_WORLD.size != self.size:
            raise ValueError(
                f"The cluster has {self.size} workers, but MPI has started {MPI.COMM_WORLD.size}."
            )
        self._comm = MPI.COMM_WORLD.Split(0, rank)
        self._others = [other for other in range(self.size) if other != self._comm.rank]
        if (ranks := self._comm.allgather(rank)) != list(range(self.size)):
            raise ValueError(f"Each process needs a task of its own, but theirs are {ranks}.")
        # MPI reads from the buffers of these until they have been received.
        self._sends: list[Any] = []
        atexit.register(self._leave, os.getpid())

    def _send_and_receive(self, item: Any, timeout: float) -> list[Any]:
        self._sends += [self._comm.isend((item,), other) for other in self._others]
        items, missing, start = {self.rank: item}, self._others, time.monotonic()
        while True:
            for other in missing:
                if (message := self._comm.improbe(other)) is not None:
                    if (received := message.recv()) is _FAREWELL:
                        raise self._lost([other])
                    items[other] = received[0]
            if not (missing := [other for other in missing if other not in items]):
                break
            if (waited := time.monotonic() - start) > timeout > 0:
                # The job is to be aborted when this process ends, or it would wait for the late.
                set_abort_status(1)
                raise self._late(missing, timeout)
            if waited > _SPIN:
                time.sleep(min(waited / 50, _SPIN))
            else:
                os.sched_yield()
        MPI.Request.waitall(self._sends)
        self._sends.clear()
        return [items[rank] for rank in range(self.size)]

    def _reduce(self, what: Doing, array: Array, merge: str, timeout: float) -> Array:
        self._agreed(what, None, timeout)
        array = np.asarray(array, order="C")
        result = allocate(array.shape, array.dtype)
        self._comm.Allreduce(array, result, _OPERATIONS[merge])
        return result

    def _leave(self, pid: int) -> None:
        """MPI_Finalize waits for all, so those that wait for this process have to be told."""
        if os.getpid() == pid and not MPI.Is_finalized():
            self._sends += [self._comm.isend(_FAREWELL, other) for other in self._others]
