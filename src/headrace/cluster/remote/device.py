"""A task as a device.

A call returns before it has run, and its tensors block when read. So tasks work side by side, and
a chain of ops costs one round trip. A call that fails poisons its outputs, and its error is also
raised once by the calling thread's next wait for that task.
"""

from __future__ import annotations

import itertools
import os
import queue
import sys
import threading
import time
import weakref
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import ray

from headrace.cluster.remote import runtime, wire
from headrace.cluster.remote.wire import Answer, Forwarded, Held, Request
from headrace.cluster.spec import Task
from headrace.core import dtypes
from headrace.core.device import Device
from headrace.core.errors import InvalidArgumentError, UnavailableError
from headrace.core.inference import infer
from headrace.core.op import Call, Kind, Op
from headrace.core.signature import Attrs
from headrace.core.spec import Spec
from headrace.core.tensor import DeviceTensor, EagerTensor, Tensor
from headrace.graph.func_graph import FuncGraph
from headrace.ops.streams import Stream

# A thread that is this many calls ahead of a task waits for it.
_MOST_PENDING = 64
_keys = itertools.count()


class _Reply:
    """The answer to one call, which any thread may wait for."""

    def __init__(self, device: RemoteDevice, reference: Any) -> None:
        self._device, self._reference, self._lock = device, reference, threading.Lock()
        self.answer: Answer | None = None

    def wait(self) -> Answer:
        with self._lock:
            if self.answer is None:
                try:
                    self.answer = self._device.result(self._reference)
                except UnavailableError as error:
                    self.answer = Answer([], error)
                self._reference = None
                for text, file in zip(self.answer.printed, (sys.stdout, sys.stderr), strict=True):
                    file.write(text)
            return self.answer


class _Pending(threading.local):
    def __init__(self) -> None:
        self.replies: deque[_Reply] = deque()


class RemoteTensor(DeviceTensor):
    """Its payload is the key under which the task holds the value, until this object is dropped."""

    __slots__ = ("_place", "_reply")
    home: RemoteDevice

    def __init__(self, home: RemoteDevice, key: int, spec: Spec, reply: _Reply, place: int) -> None:
        super().__init__(home, key, spec)
        self._reply, self._place = reply, place

    @property
    def spec(self) -> Spec:  # type: ignore[override]
        known = self._spec
        is_described = known.dtype is not dtypes.variant and known.shape.is_fully_defined()
        return known if is_described else self.wait()

    def wait(self) -> Spec:
        """Blocks until the value exists, or raises why it does not. A small one is in the Spec."""
        self.home.catch_up(self._reply)
        answer = self._reply.wait()
        if answer.error is not None:
            raise answer.error
        return answer.specs[self._place]

    def __del__(self) -> None:
        self.home.release(self.payload)


class RemoteDevice(Device):
    is_custom = False

    def __init__(self, task: Task, actor: Any) -> None:
        self.name, self.task, self._actor = task.device, task, actor
        # Why the task can no longer be used, once that is so.
        self.lost: str | None = None
        self._pid, self._pending = os.getpid(), _Pending()
        self._sent: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self._sending = threading.Lock()
        self._dropped = _dropped_keys()

    def execute(self, call: Call) -> Sequence[Tensor]:
        known = [x._spec if type(x) is RemoteTensor else x.spec for x in call.inputs]
        outputs = self._submit(call.op, call.attrs, call.inputs, infer(call.op, known, call.attrs))
        # Programs catch the end of an iterator, and read a file that has just been written.
        if _acts_on_host(call.op, call.attrs):
            self.synchronize()
        return outputs

    def copy_in(self, tensor: Tensor) -> Tensor:
        spec = tensor.spec
        return self._submit(None, {}, [tensor], [Spec(spec.dtype, spec.dims)])[0]

    def copy_out(self, tensor: DeviceTensor) -> Tensor:
        assert isinstance(tensor, RemoteTensor)
        _check_movable(tensor, "this process")
        packed = tensor.wait().value
        if packed is None:
            (packed,) = self.result(self._call("fetch", [tensor.payload]))
        return EagerTensor(wire.unpack(packed), tensor.dtype)

    def synchronize(self) -> None:
        self._settle(len(self._pending.replies))

    def clear_error(self) -> None:
        with suppress(Exception):
            self.synchronize()

    def catch_up(self, reply: _Reply) -> None:
        """Waits for this thread's calls up to the given one."""
        if reply in (replies := self._pending.replies):
            self._settle(replies.index(reply) + 1)

    def _settle(self, count: int) -> None:
        replies = self._pending.replies
        answers = [replies.popleft().wait() for _ in range(count)]
        if self.lost is not None:
            replies.clear()
        for answer in answers:
            if answer.error is not None and not answer.is_inherited:
                raise answer.error

    def _submit(
        self, op: Op | None, attrs: Attrs, inputs: Sequence[Tensor], specs: Sequence[Spec]
    ) -> list[Tensor]:
        self._settle(max(len(self._pending.replies) - _MOST_PENDING, 0))
        keys, sources = [next(_keys) for _ in specs], self._sources(inputs)
        # A graph has to arrive before any other thread's call that takes it for sent.
        with self._sending:
            new = {thing: next(_keys) for thing in _lasting(attrs) if thing not in self._sent}
            definitions = {key: wire.dumps(thing) for thing, key in new.items()}
            named = {name: self._by_key(value, new) for name, value in attrs.items()}
            given = [tensor.dtype for tensor in inputs]
            op_name = None if op is None else op.name
            request = Request(op_name, wire.dumps(named), definitions, sources, given, keys)
            reply = _Reply(self, self._call("run", request))
            for thing, key in new.items():
                self._sent[thing] = key
                weakref.finalize(thing, self.release, key).atexit = False
        self._pending.replies.append(reply)
        return [RemoteTensor(self, keys[n], spec, reply, n) for n, spec in enumerate(specs)]

    def _by_key(self, value: Any, new: dict[Any, int]) -> Any:
        if type(value) in (tuple, list):
            return tuple(self._by_key(item, new) for item in value)
        if isinstance(value, FuncGraph | Stream):
            return Held(new[value] if value in new else self._sent[value])
        return value

    def _sources(self, inputs: Sequence[Tensor]) -> list[Any]:
        """How the task gets each input. Large values of other tasks go to it directly.

        The caller waits until those exist, so that one slow or dead task never holds up another.
        """
        sources: list[Any] = [None] * len(inputs)
        elsewhere: dict[RemoteDevice, dict[int, int]] = defaultdict(dict)
        for place, tensor in enumerate(inputs):
            if not isinstance(tensor, RemoteTensor):
                _check_movable(tensor, self.name)
                sources[place] = wire.pack(tensor._array)
            elif tensor.home is self:
                if tensor._reply.answer is not None:
                    tensor.wait()
                sources[place] = Held(tensor.payload)
            else:
                tensor.home.check_alive()
                _check_movable(tensor, self.name)
                if (value := tensor.wait().value) is None:
                    elsewhere[tensor.home][place] = tensor.payload
                sources[place] = value
        for home, keys in elsewhere.items():
            reference = home._call("fetch", list(keys.values()))
            for number, place in enumerate(keys):
                sources[place] = Forwarded(home.task, reference, number)
        return sources

    def _call(self, method: str, *arguments: Any) -> Any:
        self.check_alive()
        return getattr(self._actor, method).remote(*arguments)

    def check_alive(self) -> None:
        """Raises if the task is known to be lost."""
        if self.lost is not None:
            raise UnavailableError(self.lost)
        if os.getpid() != self._pid or not ray.is_initialized():
            raise UnavailableError(
                f"{self.task} cannot be used after a fork, or once this process has left Ray."
            )

    def result(self, reference: Any) -> Any:
        self.check_alive()
        try:
            return runtime.result(reference, self.task)
        except UnavailableError as error:
            # Nobody knows which of its calls have run, so it is not used again even if it returns.
            self.lost = self.lost or error.message
            raise

    def count_held(self) -> int:
        """Asks the task how many values and graphs it has."""
        return self.result(self._call("drop", []))

    def answers(self) -> bool:
        with suppress(UnavailableError):
            self.count_held()
        return self.lost is None

    def release(self, key: int) -> None:
        """Safe in a finaliser, which may interrupt a call of Ray."""
        self._dropped.put((self, key))

    def close(self) -> None:
        self.lost = self.lost or f"{self.task} has been removed from the cluster, or replaced."
        with runtime.LEAVING:
            if ray.is_initialized():
                ray.kill(self._actor)


def _check_movable(tensor: Tensor, destination: str) -> None:
    if tensor.dtype is dtypes.resource:
        raise InvalidArgumentError(
            f"A variable or other resource of {tensor.device} cannot be used on {destination}."
        )


def _lasting(attrs: Attrs) -> Iterator[FuncGraph | Stream]:
    """The attributes that a task keeps between calls: graphs stay compiled, and streams move on."""
    for value in attrs.values():
        for item in value if type(value) in (tuple, list) else (value,):
            if isinstance(item, FuncGraph | Stream):
                yield item


def _acts_on_host(op: Op, attrs: Attrs) -> bool:
    """Whether a call has effects other than those on variables and random streams."""
    if not op.stateful or "_stream" in attrs:
        return False
    if graphs := [item for item in _lasting(attrs) if isinstance(item, FuncGraph)]:
        return any(map(_graph_acts_on_host, graphs))
    return op.kind is Kind.HOST


def _graph_acts_on_host(graph: FuncGraph) -> bool:
    if _acts_on_host not in graph.derived:
        found = any(_acts_on_host(each.definition, each.attrs) for each in graph.operations)
        graph.derived[_acts_on_host] = found
    return graph.derived[_acts_on_host]


@cache
def _dropped_keys() -> queue.SimpleQueue[tuple[RemoteDevice, int]]:
    """A queue whose keys a thread tells their tasks to drop, many at a time."""
    dropped: queue.SimpleQueue[tuple[RemoteDevice, int]] = queue.SimpleQueue()

    def drop_some() -> None:
        keys = defaultdict(list)
        first = dropped.get()
        time.sleep(0.01)
        for device, key in [first, *(dropped.get() for _ in range(dropped.qsize()))]:
            keys[device].append(key)
        for device in keys:
            with runtime.LEAVING:
                if device.lost is None and ray.is_initialized():
                    device._actor.drop.remote(keys[device])

    def keep_dropping() -> None:
        while True:
            drop_some()

    threading.Thread(target=keep_dropping, name="headrace-release", daemon=True).start()
    return dropped
