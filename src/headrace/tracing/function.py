"""tf.function: a Python function, and the traces made of it so far."""

from __future__ import annotations

import functools
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import MethodType
from typing import Any, NamedTuple

from headrace.core import nest
from headrace.core.profiling import timed
from headrace.core.state import EXPORTING, state
from headrace.core.tensor import Tensor
from headrace.core.type_spec import CompositeTensor, TypeSpec
from headrace.graph.func_graph import FuncGraph
from headrace.graph.graph import Graph, outermost_graph
from headrace.ops import movement
from headrace.tracing import placeholders, trace_type
from headrace.tracing.autograph import converted
from headrace.tracing.concrete import ConcreteFunction, GraphCallable
from headrace.tracing.lifting import Lifter
from headrace.tracing.parameters import Arguments, Parameters
from headrace.tracing.trace_type import Constant, Node

# A function is reported when it is traced this often within this many calls, and only so often.
_MANY_TRACES, _FEW_CALLS, _MOST_WARNINGS = 5, 10, 2


class _Context(NamedTuple):
    """Who may share a trace: callers in one tf.Graph or in none, and in one replica or in none."""

    graph: Graph | None
    standpoint: Any


@dataclass(frozen=True)
class Options:
    input_signature: tuple[Any, ...] | None = None
    autograph: bool = True
    autograph_options: Any = None
    reduce_retracing: bool = False

    def __post_init__(self) -> None:
        for leaf in nest.flatten(self.input_signature or ()):
            if not isinstance(leaf, TypeSpec):
                raise TypeError(f"input_signature must hold only specs, but holds {leaf!r:.80}.")


class Function(GraphCallable):
    """Runs a Python function as a graph, tracing it once for each kind of arguments.

    As a method it has separate traces for each instance. `instance.method` is a short-lived
    Function that shares the `__dict__` of a lasting one, and is alone in holding the instance.
    """

    __slots__ = ("_instance",)
    _parameters: Parameters

    def __init__(
        self, function: Callable[..., Any], options: Options, instance: Any = None
    ) -> None:
        if not callable(function):
            raise TypeError(f"tf.function needs something callable, not {function!r:.80}.")
        super().__init__()
        functools.update_wrapper(self, function, updated=())
        self._function, self._options, self._instance = function, options, instance
        self.__name__: str = getattr(function, "__name__", "function")
        self._parameters = Parameters(self.python_function, self.__name__)
        self._lock = threading.RLock()
        self._traces: dict[tuple[_Context, Node], ConcreteFunction] = {}
        self._watchers: dict[Any, list[weakref.ref[Any]]] = {}
        self._methods: dict[int, tuple[weakref.ref[Any], dict[str, Any]]] = {}
        self._trace_count = 0
        # The number of the call that made each of the latest traces.
        self._traced_at: deque[int] = deque(maxlen=_MANY_TRACES)
        self._latest_type: Node | None = None
        self._warnings = 0

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None or self._instance is not None:
            return self
        if (entry := self._methods.get(id(instance))) is None:
            if isinstance(instance, CompositeTensor) or not type(instance).__weakrefoffset__:
                return MethodType(self, instance)
            methods, key = self._methods, id(instance)
            watcher = weakref.ref(instance, lambda _: methods.pop(key, None))
            lasting = vars(Function(self._function, self._options, instance))
            entry = methods.setdefault(key, (watcher, lasting))
        method = object.__new__(Function)
        method.__dict__, method._instance = entry[1], instance
        return method

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Function) and self._lock is other._lock

    def __hash__(self) -> int:
        return id(self._lock)

    def __reduce__(self) -> Any:
        """A copy starts with no traces. A decorated function is pickled by its name."""
        if self._instance is not None:
            return getattr, (self._instance, self.__name__)
        if _lookup(self.__module__, getattr(self, "__qualname__", "")) is self:
            return self.__qualname__
        return Function, (self._function, self._options)

    @property
    def name(self) -> str:
        return self.__name__

    @property
    def python_function(self) -> Callable[..., Any]:
        """The function as it was written."""
        if self._instance is None:
            return self._function
        return MethodType(self._function, self._instance)

    @property
    def __signature__(self) -> Any:
        return self._parameters.signature

    @property
    def input_signature(self) -> tuple[Any, ...] | None:
        return self._options.input_signature

    def experimental_get_tracing_count(self) -> int:
        """How many times the function has been traced."""
        return self._trace_count

    def _list_all_concrete_functions(self) -> list[ConcreteFunction]:
        if self.input_signature is not None:
            self.get_concrete_function()
        if state.standpoint is not EXPORTING:
            return [t for key, t in self._traces.items() if key[0].standpoint is not EXPORTING]
        for (_, input_type), trace in self._traces.items():
            if not any(getattr(leaf, "is_weak", False) for leaf in trace_type.leaves([input_type])):
                args, kwargs = trace.structured_input_signature
                self.get_concrete_function(*args, **kwargs)
        return [t for key, t in self._traces.items() if key[0].standpoint is EXPORTING]

    def _trackable_children(self, save_type: str = "checkpoint", **kwargs: Any) -> dict[str, Any]:
        traces = [] if save_type == "checkpoint" else self._list_all_concrete_functions()
        return {f"trace_{number}": trace for number, trace in enumerate(traces)}

    def pretty_printed_concrete_signatures(self, verbose: bool = True) -> str:
        """The signature of each trace."""
        traces = self._list_all_concrete_functions()
        return ("\n\n" if verbose else "\n").join(
            t.pretty_printed_signature(verbose) for t in traces
        )

    def get_concrete_function(self, /, *args: Any, **kwargs: Any) -> ConcreteFunction:
        """The trace for these arguments, in which a TypeSpec may stand for a tensor."""
        if self.input_signature is None:
            return self._trace_for(self._parameters.bind(args, kwargs), None)
        declared = self._declared_arguments()
        expected = dict(zip(declared.names, declared.trace_type().children, strict=True))
        for name, value in self._parameters.bind_given(args, kwargs).items():
            if not any(isinstance(leaf, TypeSpec) for leaf in nest.flatten(value)):
                trace_type.tensors_of(expected.get(name), value, f"{self.name}'s argument {name}")
            elif not trace_type.fits(trace_type.type_of(value, {}), expected.get(name)):
                raise TypeError(f"{name}={value} does not fit {self.name}'s input_signature.")
        return self._trace_for(declared, None)

    def _call_python(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        return self.python_function(*args, **kwargs)

    def _match(
        self, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[ConcreteFunction, list[Tensor]]:
        given = self._parameters.bind(args, kwargs)
        template = given if self.input_signature is None else self._declared_arguments()
        if given.names != template.names:
            raise TypeError(
                f"{self.name} has an input_signature for ({', '.join(template.names)}), "
                f"but was given ({', '.join(given.names)})."
            )
        inputs = []
        expected = template.trace_type().children
        for name, part, value in zip(given.names, expected, given.values, strict=True):
            inputs += trace_type.tensors_of(part, value, f"{self.name}'s argument {name}")
        return self._trace_for(template, inputs), inputs

    def check_input_signature(self) -> None:
        """Raises unless the specs suit the parameters, of which a first named `self` takes none."""
        if self.input_signature is not None:
            is_method = [*self._parameters.signature.parameters][:1] == ["self"]
            self._declared_arguments(*[None] * is_method)

    def _declared_arguments(self, *leading: Any) -> Arguments:
        try:
            return self._parameters.bind((*leading, *(self.input_signature or ())), {})
        except TypeError as error:
            raise TypeError(f"The input_signature does not suit {error}") from None

    def _trace_for(self, arguments: Arguments, inputs: list[Tensor] | None) -> ConcreteFunction:
        wanted, context = arguments.trace_type(), _Context(outermost_graph(), state.standpoint)
        with self._lock:
            if (exact := self._traces.get((context, wanted))) is not None:
                return exact
            known = {key[1]: trace for key, trace in self._traces.items() if key[0] == context}
            best = None
            for candidate in filter(wanted.is_subtype_of, known):
                best = candidate if best is None or candidate.is_subtype_of(best) else best
            if best is not None:
                return known[best]
            if self._options.reduce_retracing:
                for other in known:
                    wanted = wanted.most_specific_common_supertype([other]) or wanted
            with timed("tracing", self.name):
                concrete = self._trace(wanted, arguments, inputs, may_create=not self._traced_at)
            self._keep((context, wanted), concrete)
            self._watch_for_retracing(wanted, called=inputs is not None)
            return concrete

    def _trace(
        self, input_type: Node, arguments: Arguments, inputs: list[Tensor] | None, may_create: bool
    ) -> ConcreteFunction:
        graph, lifter = FuncGraph(self.name), Lifter(self.name, may_create)
        graph.structured_input_signature = placeholders.described(input_type, arguments).split()
        with graph.as_default(), lifter.active():
            stand_ins = placeholders.stand_ins(graph, input_type, arguments)
            if inputs is not None:
                lifter.feed(graph.arguments, inputs)
            args, kwargs = stand_ins.split()
            with placeholders.unchanged(stand_ins, self.name):
                graph.set_outputs(self._traceable()(*args, **kwargs))
            # Programs that export a graph find its outputs by the names Identity, Identity_1...
            graph.set_outputs(graph.pack_outputs(map(movement.identity, graph.outputs)))
        self._trace_count += 1
        if lifter.created:
            # Only a second trace shows what the function does once its variables exist.
            return self._trace(input_type, arguments, inputs, may_create=False)
        return ConcreteFunction(graph, self._parameters, input_type)

    def _traceable(self) -> Callable[..., Any]:
        if not self._options.autograph:
            return self.python_function
        return converted(self.python_function, self._options.autograph_options, requested=True)

    def _keep(self, key: tuple[_Context, Node], concrete: ConcreteFunction) -> None:
        """Stores a trace until one of the objects that it was made for is gone."""
        shared = vars(self)

        def forget(_: Any) -> None:
            # This can run between any two steps of a look-up, so the tables are replaced whole.
            shared["_traces"] = {k: t for k, t in shared["_traces"].items() if k is not key}
            shared["_shortcuts"], shared["_direct"] = {}, {}
            shared["_watchers"].pop(id(key), None)

        weak = [x for x in trace_type.leaves([key[1]]) if isinstance(x, Constant) and x.is_weak]
        self._watchers[id(key)] = [type(x.held)(x.value, forget) for x in weak]
        self._traces = {**self._traces, key: concrete}

    def _watch_for_retracing(self, input_type: Node, called: bool) -> None:
        previous, self._latest_type = self._latest_type, input_type
        recent = self._traced_at
        recent.append(self._calls)
        calls = recent[-1] - recent[0] + 1
        frequent = len(recent) == _MANY_TRACES and _MANY_TRACES <= calls <= _FEW_CALLS
        if called and frequent and self._warnings < _MOST_WARNINGS:
            import logging

            self._warnings += 1
            logging.getLogger("tensorflow").warning(
                "%s has been traced on %d of its last %d calls, and retracing is slow. "
                "This time %s.",
                self.name,
                _MANY_TRACES,
                calls,
                "; ".join(trace_type.changes(previous, input_type, "")) or "the graph differed",
            )

    def __repr__(self) -> str:
        return f"<tf.function {self.name} at {id(self):#x}>"


def _lookup(module: str, qualified_name: str) -> Any:
    found = sys.modules.get(module)
    for name in qualified_name.split("."):
        found = getattr(found, name, None)
    return found


def run_functions_eagerly(run_eagerly: bool) -> None:
    """Makes every tf.function run as plain Python, or as a graph again. It is for debugging."""
    Function._bypass = bool(run_eagerly)


def functions_run_eagerly() -> bool:
    """Whether `run_functions_eagerly` is in force."""
    return Function._bypass
