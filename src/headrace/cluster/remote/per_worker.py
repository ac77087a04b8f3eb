"""Tensors that stand for a value which each worker makes for itself, and again when replaced."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import NoReturn

from headrace.core.device import Device
from headrace.core.spec import Spec
from headrace.core.tensor import DeviceTensor, Tensor
from headrace.devices.placement import DeviceScope
from headrace.graph.calls import call_graph
from headrace.graph.func_graph import FuncGraph


class _EachWorker(Device):
    name = "/job:worker"

    def _refuse(self, _: object) -> NoReturn:
        raise NotImplementedError(
            "This value exists only on the workers. Use it in a tf.function that is given to "
            "ClusterCoordinator.schedule."
        )

    execute = copy_in = copy_out = _refuse  # type: ignore[assignment]


_EACH_WORKER = _EachWorker()


def stand_in(spec: Spec, value_on: Callable[[Device], Tensor]) -> Tensor:
    return DeviceTensor(_EACH_WORKER, value_on, spec)


def run_on(worker: Device, graph: FuncGraph, inputs: Sequence[Tensor]) -> list[Tensor]:
    """Calls a graph on a worker, with that worker's own values in place of the stand-ins."""
    own = [x.payload(worker) if _EACH_WORKER.owns(x) else x for x in inputs]  # type: ignore[attr-defined]
    with DeviceScope(worker.name):
        return call_graph(graph, own)


def run_on_each(graph: FuncGraph, inputs: Sequence[Tensor]) -> list[Tensor]:
    """Stand-ins for the results of a call, which each worker makes when it first needs them."""
    made: dict[str, tuple[Device, list[Tensor]]] = {}

    def result(place: int, worker: Device) -> Tensor:
        if worker.name not in made or made[worker.name][0] is not worker:
            made[worker.name] = worker, run_on(worker, graph, inputs)
        return made[worker.name][1][place]

    return [stand_in(x.spec, partial(result, place)) for place, x in enumerate(graph.outputs)]
