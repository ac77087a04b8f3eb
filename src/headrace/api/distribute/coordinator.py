"""tf.distribute.coordinator: scheduling functions on the workers of a ParameterServerStrategy."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from functools import partial, reduce
from typing import Any

from headrace.cluster.parameter_server import ParameterServerStrategy
from headrace.cluster.remote import per_worker
from headrace.core import dtypes, nest
from headrace.core.conversion import convert
from headrace.core.registry import OPS
from headrace.core.shapes import TensorShape
from headrace.core.spec import Spec
from headrace.core.tensor import EagerTensor, Tensor
from headrace.core.variable import variable_creator_scope
from headrace.graph.func_graph import FuncGraph
from headrace.graph.scopes import inside_function
from headrace.tracing.concrete import GraphCallable
from headrace.tracing.function import Function, Options

__all__ = [
    "ClusterCoordinator",
    "PerWorkerValue",
    "RemoteValue",
    "experimental_get_current_worker_index",
]


class RemoteValue:
    """The result of a scheduled call, which may not have run yet."""

    def __init__(self, future: Future[Any]) -> None:
        self._future = future

    def get(self) -> Any:
        """Waits for the call, and gives its result as tensors or raises its error."""
        return self._future.result()

    def fetch(self) -> Any:
        """Like `get`, with NumPy values in place of tensors."""
        return nest.map_structure(lambda x: x.numpy() if hasattr(x, "numpy") else x, self.get())


class PerWorkerValue:
    """A value for each worker, by task number. A scheduled call gets that of its own worker."""

    def __init__(self, values: Sequence[Any]) -> None:
        self._values = [x.get() if isinstance(x, RemoteValue) else x for x in values]

    def _stand_ins(self) -> Any:
        def joined(*leaves: Any) -> Tensor:
            parts = [convert(leaf) for leaf in leaves]
            shape = reduce(TensorShape.most_specific_compatible_shape, [x.shape for x in parts])
            return per_worker.stand_in(Spec.of(parts[0].dtype, shape), partial(_own_part, parts))

        return nest.map_structure(joined, *self._values, expand_composites=True)


def _own_part(parts: list[Tensor], worker: Any) -> Tensor:
    if worker.task.number >= len(parts):
        raise ValueError(f"The PerWorkerValue has {len(parts)} values, so none for {worker.task}.")
    return parts[worker.task.number]


class _PerWorkerDataset:
    """A dataset on each worker. An iterator over it is an argument for scheduled functions."""

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset

    @property
    def element_spec(self) -> Any:
        return self._dataset.element_spec

    def __iter__(self) -> Any:
        return _on_each_worker(lambda dataset: iter(dataset), self._dataset)


class ClusterCoordinator:
    """Runs functions on whichever worker is free, and again on another if that one is lost.

    A call may therefore update variables more than once. A strategy has one coordinator.
    """

    def __new__(cls, strategy: ParameterServerStrategy) -> ClusterCoordinator:
        if not isinstance(strategy, ParameterServerStrategy):
            raise ValueError(
                f"A coordinator needs a ParameterServerStrategy, not {strategy!r:.80}."
            )
        return vars(strategy).setdefault("_coordinator", super().__new__(cls))

    def __init__(self, strategy: ParameterServerStrategy) -> None:
        from headrace.cluster.remote.scheduler import scheduler

        self._strategy, self._scheduler = strategy, scheduler

    @property
    def strategy(self) -> ParameterServerStrategy:
        return self._strategy

    def schedule(
        self, fn: Any, args: Sequence[Any] | None = None, kwargs: Mapping[str, Any] | None = None
    ) -> RemoteValue:
        """Queues a call of a tf.function, and returns at once.

        If an earlier call has failed, this raises its error, and those queued are cancelled.
        """
        if not isinstance(fn, GraphCallable):
            raise TypeError(f"Only a tf.function can be scheduled, and not {fn!r:.80}.")
        args, kwargs = nest.map_structure(_as_argument, (tuple(args or ()), dict(kwargs or {})))
        with self._strategy.scope():
            graph, inputs = _traced(fn, args, kwargs)
        return RemoteValue(self._scheduler.submit(partial(_run_and_fetch, graph, inputs)))

    def join(self) -> None:
        """Waits for all scheduled calls, or raises the first error since the last one raised."""
        self._scheduler.join()

    def done(self) -> bool:
        """Whether all scheduled calls have run. Raises as `join` does."""
        return self._scheduler.done()

    def create_per_worker_dataset(self, dataset_fn: Any) -> _PerWorkerDataset:
        """Has each worker make its own dataset, from a function of no arguments or as a copy.

        A worker that is replaced begins its iterators again.
        """
        make = dataset_fn if callable(dataset_fn) else lambda: dataset_fn
        with self._strategy.scope(), variable_creator_scope(_refuse_variable):
            dataset = _on_each_worker(make)
        if not hasattr(dataset, "element_spec"):
            raise TypeError(f"dataset_fn must return a dataset, not {dataset!r:.80}.")
        return _PerWorkerDataset(dataset)

    def fetch(self, val: Any) -> Any:
        """The nest with each RemoteValue replaced by its NumPy values."""
        return nest.map_structure(lambda x: x.fetch() if isinstance(x, RemoteValue) else x, val)


def experimental_get_current_worker_index() -> Tensor:
    """In a scheduled function or a `dataset_fn`, the task number of the worker that runs it."""
    if not inside_function():
        raise RuntimeError("The worker's index exists only within a scheduled tf.function.")
    index = per_worker.stand_in(Spec(dtypes.int64, ()), _index_of)
    return OPS["Identity"](index)


def _index_of(worker: Any) -> Tensor:
    return convert(worker.task.number, dtypes.int64)


def _as_argument(leaf: Any) -> Any:
    if isinstance(leaf, RemoteValue):
        raise ValueError("A RemoteValue cannot be an argument. Pass what its get() returns.")
    if isinstance(leaf, _PerWorkerDataset):
        return leaf._dataset
    return leaf._stand_ins() if isinstance(leaf, PerWorkerValue) else leaf


def _refuse_variable(create: Any, **arguments: Any) -> Any:
    raise ValueError("dataset_fn runs on every worker, so it cannot make a variable.")


def _traced(fn: GraphCallable, args: Any, kwargs: Any) -> tuple[FuncGraph, list[Tensor]]:
    concrete, inputs = fn._match(args, kwargs)
    return concrete.graph, inputs + concrete.graph.external_captures


def _on_each_worker(fn: Callable[..., Any], *args: Any) -> Any:
    graph, inputs = _traced(Function(fn, Options()), args, {})
    return graph.pack_outputs(per_worker.run_on_each(graph, inputs))


def _run_and_fetch(graph: FuncGraph, inputs: list[Tensor], worker: Any) -> Any:
    """The results are copied here, so that they outlive the worker."""
    outputs = per_worker.run_on(worker, graph, inputs)
    return graph.pack_outputs([EagerTensor(tensor._array, tensor.dtype) for tensor in outputs])
