"""The actor of a task. It keeps values under the keys that its client chooses, and runs ops."""

from __future__ import annotations

import io
import os
import pickle
import sys
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import replace
from typing import Any

import psutil
import ray

from headrace.cluster.remote import node, runtime, wire
from headrace.cluster.remote.network import Address
from headrace.cluster.remote.wire import Answer, Forwarded, Held, Request
from headrace.core.op import Call, dispatch
from headrace.core.spec import Array, Spec
from headrace.core.tensor import EagerTensor, Tensor


class Worker:
    def __init__(self) -> None:
        # In place of each output of a call that failed, there is its error.
        self._held: dict[int, Any] = {}

    def settle(self, environment: dict[str, str], folder: str, path: list[str]) -> int:
        """Takes on the surroundings of the program that serves the task. Returns the process id."""
        of_ray = {name: value for name, value in os.environ.items() if name.startswith("RAY_")}
        os.environ.clear()
        os.environ.update(environment | of_ray)
        os.chdir(folder)
        sys.path[:0] = path
        return os.getpid()

    def run(self, request: Request) -> Answer:
        out, err = io.StringIO(), io.StringIO()
        try:
            with redirect_stdout(out), redirect_stderr(err):
                answer = self._run(request)
        except Exception as error:
            answer = Answer([], error.with_traceback(None))
        if answer.error is not None:
            self._held |= dict.fromkeys(request.keys, answer.error)
        return answer._replace(printed=(out.getvalue(), err.getvalue()))

    def _run(self, request: Request) -> Answer:
        attrs = self._attrs(request)
        values = self._values(request.inputs)
        if errors := [value for value in values if isinstance(value, Exception)]:
            return Answer([], errors[0], is_inherited=True)
        tensors: Any = list(map(EagerTensor, values, request.dtypes))
        if request.op is not None:
            tensors = dispatch(Call(wire.op_named(request.op), tensors, attrs))
        self._held.update(zip(request.keys, [tensor._array for tensor in tensors], strict=True))
        return Answer([_described(tensor) for tensor in tensors])

    def _attrs(self, request: Request) -> dict[str, Any]:
        for key, data in request.definitions.items():
            try:
                self._held[key] = pickle.loads(data)
            except Exception as error:
                self._held[key] = error

        def resolved(value: Any) -> Any:
            if type(value) is tuple:
                return tuple(map(resolved, value))
            if isinstance(value, Held) and isinstance(value := self._held[value.key], Exception):
                raise value
            return value

        return {name: resolved(value) for name, value in pickle.loads(request.attrs).items()}

    def _values(self, inputs: list[Any]) -> list[Any]:
        senders = {item.reference: item.task for item in inputs if isinstance(item, Forwarded)}
        sent = {reference: runtime.result(reference, task) for reference, task in senders.items()}
        return [
            self._held[item.key]
            if isinstance(item, Held)
            else wire.unpack(sent[item.reference][item.place] if type(item) is Forwarded else item)
            for item in inputs
        ]

    def fetch(self, keys: list[int]) -> list[Array | bytes]:
        return [wire.pack(self._held[key]) for key in keys]

    def drop(self, keys: list[int]) -> int:
        """Returns how many things are still held."""
        for key in keys:
            self._held.pop(key, None)
        return len(self._held)


def _described(tensor: Tensor) -> Spec:
    array = tensor._array
    is_small = array.dtype != object and array.nbytes <= wire.SMALL
    return tensor.spec if is_small else replace(tensor.spec, value=None)


def serve(
    folder: str, head: Address, ip: str, token: str, namespace: str, name: str, threads: int
) -> list[Any]:
    """In a Server's keeper: joins a client's cluster, and makes the task's actor there."""
    if threads > 0:
        os.environ["HEADRACE_THREADS"] = str(threads)
    own_node = [] if ip == head.ip else node.start_node(folder, ip, head)
    runtime.attach(head, ip, token, folder if own_node else None)
    actor = runtime.spawn_here(namespace, name, Worker)
    pid = ray.get(actor.settle.remote(dict(os.environ), os.getcwd(), sys.path))
    return [*own_node, actor, psutil.Process(pid)]
