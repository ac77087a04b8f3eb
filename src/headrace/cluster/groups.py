"""The one interface to collectives on arrays, whether its members are threads or processes."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import reduce
from typing import Any, ClassVar

import numpy as np

from headrace.core.errors import (
    DeadlineExceededError,
    InvalidArgumentError,
    OpError,
    UnavailableError,
)
from headrace.core.spec import Array

MERGES = {"Add": np.add, "Mul": np.multiply, "Min": np.minimum, "Max": np.maximum}
# The kind of a collective, and the dtype and shape that it is applied to.
Doing = tuple[str, Any, tuple[int, ...]]
# Up to this size of all members' arrays together, the number of rounds matters most.
_SMALL_BYTES = 1 << 17


class Group(ABC):
    """Members that all call the same collectives in the same order, and get the same bits.

    A subclass needs only `_exchange`. A timeout is in seconds, and 0 means none.
    """

    def __init__(self, members: Sequence[Any], rank: int) -> None:
        self.members, self.rank, self.size = members, rank, len(members)

    @abstractmethod
    def _exchange(self, item: Any, timeout: float) -> list[Any]:
        """The item of each member, in order."""

    def _agreed(self, what: Doing, item: Any, timeout: float) -> list[Any]:
        """The items, provided that all members are doing the same thing."""
        doings, items = zip(*self._exchange((what, item), timeout), strict=True)
        for member, other in zip(self.members, doings, strict=True):
            if other != doings[0]:
                raise InvalidArgumentError(
                    f"All must take part in the same collective, but {self.members[0]} is at "
                    f"{_described(doings[0])} and {member} at {_described(other)}."
                )
        return list(items)

    def all_reduce(self, array: Array, merge: str = "Add", timeout: float = 0) -> Array:
        """The members' arrays, combined by one of MERGES."""
        what = f"a reduction by {merge}", array.dtype, array.shape
        is_half = array.itemsize == 2 and array.dtype.kind not in "iu"
        wide = array.astype(np.float32) if is_half else array
        if wide.nbytes * self.size <= _SMALL_BYTES:
            return np.asarray(Group._reduce(self, what, wide, merge, timeout), array.dtype)
        return np.asarray(self._reduce(what, wide, merge, timeout), array.dtype)

    def _reduce(self, what: Doing, array: Array, merge: str, timeout: float) -> Array:
        """Sends each array to every member. A subclass may have a better way for large ones."""
        return reduce(MERGES[merge], self._agreed(what, array, timeout))

    def all_gather(self, array: Array, timeout: float = 0) -> Array:
        """The members' arrays, joined along the first axis."""
        what = "a gathering of rows", array.dtype, array.shape[1:]
        return np.concatenate(self._agreed(what, array, timeout))

    def broadcast(
        self, array: Array | None, dtype: Any, shape: Sequence[int], timeout: float = 0
    ) -> Array:
        """The array of the one member that has one."""
        items = self._agreed(("a broadcast", dtype, tuple(shape)), array, timeout)
        if len(sent := [item for item in items if item is not None]) != 1:
            raise InvalidArgumentError(f"A broadcast needs one sender, but has {len(sent)}.")
        return sent[0]

    def any(self, answer: bool) -> bool:
        """Whether any member says yes."""
        return any(self._agreed(("a vote on the end of a dataset", None, ()), answer, 0))


def _described(doing: Doing) -> str:
    kind, dtype, shape = doing
    return kind if dtype is None else f"{kind} of {dtype}{list(shape)}"


class WorkerGroup(Group):
    """Processes. Once an exchange has failed they are out of step, so every later one fails too."""

    # The group that this process has joined, if any.
    joined: ClassVar[WorkerGroup | None] = None

    def __init__(self, members: Sequence[Any], rank: int) -> None:
        super().__init__(members, rank)
        self._lock, self._failure = threading.Lock(), ""

    @abstractmethod
    def _send_and_receive(self, item: Any, timeout: float) -> list[Any]:
        """`_exchange`, one call at a time."""

    def _exchange(self, item: Any, timeout: float) -> list[Any]:
        with self._lock:
            if self._failure:
                raise UnavailableError(f"{self._failure} Restart all workers from a checkpoint.")
            try:
                return self._send_and_receive(item, timeout)
            except BaseException as error:
                is_ours = isinstance(error, OpError)
                self._failure = str(error) if is_ours else "A collective was interrupted."
                raise

    def _lost(self, ranks: Sequence[int]) -> OpError:
        return UnavailableError(f"{self._names(ranks)} has ended, or cannot be reached.")

    def _late(self, ranks: Sequence[int], timeout: float) -> OpError:
        return DeadlineExceededError(
            f"{self._names(ranks)} did not come to a collective within {timeout:g} s."
        )

    def _names(self, ranks: Sequence[int]) -> str:
        return ", ".join(str(self.members[rank]) for rank in ranks)
