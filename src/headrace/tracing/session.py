"""Sessions: each combination of feeds and fetches becomes a function, compiled as any other is."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple, Self

import numpy as np

from headrace.composites.indexed_slices import IndexedSlices
from headrace.core import dtypes, nest
from headrace.core.cancellation import Cancellation
from headrace.core.cell import Cell
from headrace.core.conversion import as_array
from headrace.core.device import CPU_NAME
from headrace.core.registry import HOOKS, OPS
from headrace.core.spec import Array
from headrace.core.state import using_stack
from headrace.core.tensor import EagerTensor, Tensor, boxed
from headrace.core.type_spec import CompositeTensor
from headrace.core.variable import UpdatedVariable
from headrace.graph.defaults import default_graph
from headrace.graph.func_graph import FuncGraph
from headrace.graph.graph import Graph
from headrace.graph.operation import Operation, SymbolicTensor
from headrace.graph.pruning import Pruner


class IndexedSlicesValue(NamedTuple):
    """What fetching an IndexedSlices gives."""

    values: Any
    indices: Any
    dense_shape: Any


class _Defaults(threading.local):
    def __init__(self) -> None:
        self.sessions: list[Session] = []


_defaults = _Defaults()


class Session:
    """Runs parts of a graph, and holds the values of its variables.

    In a `with` block it is the default session, its graph is the default graph, and it is closed
    at the end. The threading, memory and optimiser settings of `config` are hints.
    """

    def __init__(self, target: str = "", graph: Graph | None = None, config: Any = None) -> None:
        if target:
            raise NotImplementedError(f"A session on a server ({target!r}) is not implemented.")
        if graph is not None and not isinstance(graph, Graph):
            raise TypeError(f"graph must be a tf.Graph, not {graph!r:.80}.")
        if config is not None and type(config).__name__ != "ConfigProto":
            raise TypeError(f"config must be a ConfigProto, not {config!r:.80}.")
        self._config, self._cancellation = config, Cancellation()
        self.graph, self.sess_str = graph or default_graph(), target
        self._logs_placement = config is not None and config.log_device_placement
        self._pruner: Pruner | None = Pruner(self.graph)
        self._functions: dict[tuple[Any, ...], FuncGraph] = {}
        self._lock = threading.Lock()
        self._entered = ExitStack()

    @property
    def graph_def(self) -> Any:
        return self.graph.as_graph_def()

    def run(
        self,
        fetches: Any,
        feed_dict: Mapping[Any, Any] | None = None,
        options: Any = None,
        run_metadata: Any = None,
    ) -> Any:
        """Computes a nest of tensors, variables, operations or their names. Operations give None.

        Only what they depend on is run. `feed_dict` replaces the values of any tensors.
        """
        timeout_ms = timeout_of(self._config, options)
        pruner = self._pruner
        if pruner is None:
            raise RuntimeError("The session has been closed.")
        if not self.graph.operations:
            raise RuntimeError("The session's graph is empty. Add operations to it first.")
        if any(leaf is None for leaf in nest.flatten(fetches)):
            raise TypeError("None cannot be fetched: a fetch is a tensor, operation or name.")
        fetches = nest.map_structure(_taken_apart, fetches)
        leaves = nest.flatten(fetches, expand_composites=True)
        elements = [None if leaf is None else self._fetched(leaf) for leaf in leaves]
        tensors = [item for item in elements if isinstance(item, SymbolicTensor)]
        targets = [item for item in elements if isinstance(item, Operation)]
        targets += (op for leaf in leaves if type(leaf) is UpdatedVariable for op in leaf._after)
        feeds, arrays = self._feeds(feed_dict or {})
        with using_stack():
            function = self._function(pruner, feeds, tensors, targets)
            arrays += [tensor._array for tensor in function.external_captures]
            results = self._cancellation.run(timeout_ms, function.run, arrays)
        values = map(_as_numpy, results, function.outputs)
        flat = [next(values) if isinstance(item, SymbolicTensor) else None for item in elements]
        return nest.pack_sequence_as(fetches, flat, expand_composites=True)

    def make_callable(
        self, fetches: Any, feed_list: Sequence[Any] | None = None
    ) -> Callable[..., Any]:
        """A function from the values of `feed_list` to those of `fetches`."""
        return lambda *values: self.run(fetches, dict(zip(feed_list or (), values, strict=True)))

    def _fetched(self, fetch: Any) -> SymbolicTensor | Operation:
        try:
            return self.graph.as_graph_element(fetch)
        except KeyError as error:
            raise ValueError(f"Cannot fetch {fetch!r}. {error.args[0]}") from None

    def _feeds(self, feed_dict: Mapping[Any, Any]) -> tuple[list[SymbolicTensor], list[Array]]:
        feeds, arrays = [], []
        for keys, values in feed_dict.items():
            pairs = zip(nest.flatten(keys), nest.flatten_up_to(keys, values), strict=True)
            for key, value in (part for pair in pairs for part in _fed_parts(*pair)):
                try:
                    feeds.append(self.graph.as_graph_element(key, allow_operation=False))
                except (KeyError, ValueError) as error:
                    raise TypeError(f"Cannot feed {key!r}. {error.args[0]}") from None
                if not self.graph.is_feedable(feeds[-1]):
                    raise ValueError(
                        f"Cannot feed {feeds[-1]!r}, since the graph was built from its value. "
                        "Make it with placeholder_with_default."
                    )
                arrays.append(_fed_array(feeds[-1], value))
        return feeds, arrays

    def _function(
        self,
        pruner: Pruner,
        feeds: list[SymbolicTensor],
        fetches: list[SymbolicTensor],
        targets: list[Operation],
    ) -> FuncGraph:
        key = tuple(map(id, feeds)), tuple(map(id, fetches)), *targets
        with self._lock:
            if key not in self._functions:
                with FuncGraph("session_run").as_default() as function:
                    results = pruner.copy_into(function, feeds, fetches, targets)
                    function.set_outputs([_read_if_variable(result) for result in results])
                self._functions[key] = function
                for operation in function.needed_operations() if self._logs_placement else ():
                    print(f"{operation.name}: ({operation.type}): {CPU_NAME}", file=sys.stderr)
            return self._functions[key]

    @contextmanager
    def as_default(self) -> Iterator[Self]:
        """Within the block, `Tensor.eval` and `Operation.run` use this session."""
        _defaults.sessions.append(self)
        try:
            yield self
        finally:
            _defaults.sessions.remove(self)

    def close(self) -> None:
        """Frees the variables and compiled functions, and cancels the runs of other threads."""
        self._cancellation.cancel()
        self._pruner = None
        self._functions.clear()

    def __enter__(self) -> Self:
        self._entered.enter_context(self.graph.as_default())
        return self._entered.enter_context(self.as_default())

    def __exit__(self, *exception: object) -> None:
        self._entered.close()
        self.close()


class InteractiveSession(Session):
    """A session that is the default one from the moment it is made until it is closed."""

    def __init__(self, target: str = "", graph: Graph | None = None, config: Any = None) -> None:
        super().__init__(target, graph, config)
        if graph is not None:
            self._entered.enter_context(graph.as_default())
        self._entered.enter_context(self.as_default())

    def close(self) -> None:
        self._entered.close()
        super().close()


def default_session() -> Session | None:
    """The innermost session that is the default on this thread, or None."""
    return _defaults.sessions[-1] if _defaults.sessions else None


def run_in_session(fetch: Any, feed_dict: Any, session: Session | None) -> Any:
    if (session := session or default_session()) is None:
        raise ValueError(
            f"{fetch!r} needs a session to run in. Pass one, or enter `with session.as_default()`."
        )
    return session.run(fetch, feed_dict)


def timeout_of(config: Any, options: Any) -> int:
    """A run's milliseconds, or 0 for no limit, by a ConfigProto and RunOptions. Either may be None.

    It refuses the options that are not implemented.
    """
    if options is not None:
        for name in "trace_level", "output_partition_graphs":
            if getattr(options, name):
                raise NotImplementedError(f"The session option {name} is not implemented.")
        if options.timeout_in_ms > 0:
            return options.timeout_in_ms
    return 0 if config is None else config.operation_timeout_in_ms


def _taken_apart(fetch: Any) -> Any:
    if isinstance(fetch, IndexedSlices):
        return IndexedSlicesValue(fetch.values, fetch.indices, fetch.dense_shape)
    return fetch


def _fed_parts(key: Any, value: Any) -> Iterator[tuple[Any, Any]]:
    """Pairs each tensor of a sparse or ragged key with its part of the value."""
    if hasattr(value, "nested_row_splits"):
        value = value.flat_values, *value.nested_row_splits
    parts = value if isinstance(key, CompositeTensor) else [value]
    return zip(nest.flatten(key, expand_composites=True), parts, strict=True)


def _read_if_variable(tensor: Tensor) -> Tensor:
    if tensor.dtype is dtypes.resource and (contents := tensor.spec.contents) is not None:
        return OPS["ReadVariableOp"](tensor, dtype=contents.dtype)
    return tensor


def _as_numpy(array: Array, output: SymbolicTensor) -> Any:
    return EagerTensor(array, output.dtype).numpy()


def _fed_array(tensor: SymbolicTensor, value: Any) -> Array:
    """A private copy of the value, cast as NumPy casts. A variable is fed a temporary stand-in."""
    if isinstance(value, Tensor):
        raise TypeError(f"{tensor!r} must be fed an array or Python value, not a tf.Tensor.")
    spec = tensor.spec.contents or tensor.spec
    if spec.dtype.kind == "O":
        array = as_array(value, spec.dtype)[0]
    else:
        try:
            array = np.array(value, spec.dtype.numpy, order="C")
        except OverflowError as error:
            raise TypeError(f"Cannot feed {tensor!r}: {error}.") from None
    if not spec.shape.is_compatible_with(array.shape):
        raise ValueError(f"Cannot feed a value of shape {array.shape} to {tensor!r}.")
    if tensor.dtype is not dtypes.resource:
        return array
    cell = Cell(spec, tensor.op.name)
    cell.write(array)
    return boxed(cell)


HOOKS["run_in_session"] = run_in_session
