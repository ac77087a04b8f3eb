"""The strategies whose replicas are the devices of one process."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from headrace.cluster import lockstep
from headrace.cluster.collectives import CrossDeviceOps, ReductionToOneDevice, parts_of, sent_to
from headrace.cluster.context import (
    InputContext,
    InputOptions,
    InputReplicationMode,
    Standpoint,
    ValueContext,
    on_device,
)
from headrace.cluster.groups import Group
from headrace.cluster.replica import ReplicaContext
from headrace.cluster.strategy import Strategy, StrategyExtended, get_strategy
from headrace.cluster.values import DistributedValues, Mirrored, ReduceOp, regroup, select
from headrace.cluster.variables import (
    AggregatingVariable,
    MirroredVariable,
    SyncOnReadVariable,
)
from headrace.core.conversion import is_tensor_like
from headrace.core.device import Local
from headrace.core.device_spec import merged_device
from headrace.core.registry import HOOKS
from headrace.core.state import standing, state
from headrace.core.tensor import executing_eagerly
from headrace.core.variable import (
    Variable,
    VariableAggregation,
    VariableSynchronization,
    variable_creator_scope,
)
from headrace.devices.table import table
from headrace.graph.scopes import init_scope
from headrace.tracing.function import Function

Creator = Callable[..., Variable]


class ReplicatedExtended(StrategyExtended):
    """A replica on each of some devices, each with a copy of every variable."""

    def __init__(
        self,
        strategy: Strategy,
        devices: Sequence[Any],
        collectives: CrossDeviceOps | None = None,
        group: Group | None = None,
    ) -> None:
        """group: the workers, if there are others, which have as many replicas each."""
        super().__init__(strategy)
        names = tuple(merged_device(Local.cpu_name(), getattr(x, "name", x)) for x in devices)
        if len(set(names)) < len(names):
            raise AssertionError(f"Each replica needs a device of its own, unlike in {names}.")
        for name in names:
            table.resolve(name)
        self._devices, self._collectives = names, collectives or ReductionToOneDevice()
        self._group = group
        if group is not None:
            self._worker_count, self._first_replica = group.size, group.rank * len(names)

    @property
    def worker_devices(self) -> tuple[str, ...]:
        """The device of each replica of this process."""
        return self._devices

    @cached_property
    def _replicas(self) -> list[Standpoint]:
        strategy, first = self._strategy, self._first_replica
        numbers = range(len(self._devices))
        return [Standpoint(strategy, ReplicaContext(strategy, first + n), n) for n in numbers]

    @contextmanager
    def _scope(self) -> Iterator[None]:
        with standing(Standpoint(self._strategy)), variable_creator_scope(self._new_variable):
            yield

    def _new_variable(self, create: Creator, **arguments: Any) -> Variable:
        with standing(Standpoint(self._strategy)):
            variable = self._create_variable(create, **arguments)
        variable._distribute_strategy = self._strategy  # type: ignore[attr-defined]
        return variable

    def _create_variable(self, create: Creator, **arguments: Any) -> Variable:
        """What `tf.Variable(**arguments)` gives in the scope. `create` makes a plain one."""
        synchronization = VariableSynchronization(arguments["synchronization"] or 0)
        if synchronization is VariableSynchronization.NONE:
            raise ValueError("A variable with copies needs a synchronization other than NONE.")
        on_read = synchronization is VariableSynchronization.ON_READ
        if not on_read:
            arguments["synchronization"] = VariableSynchronization.ON_WRITE
        with on_device(self._devices[0]):
            first = create(**arguments)
        if first.aggregation is VariableAggregation.MEAN and first.dtype.is_integer:
            raise ValueError(f"{first.name} is {first.dtype.name}, so it cannot hold a MEAN.")
        copies = [first]
        with init_scope():
            if self._group is not None:
                first.assign(self._collectives.broadcast(first, first))
            start = first.value() if executing_eagerly() else first.initial_value
            for number, device in enumerate(self._devices[1:], 1):
                name = f"{first._shared_name}/replica_{number}/"
                with on_device(device):
                    copies.append(create(**arguments | {"initial_value": start, "name": name}))
        kind = SyncOnReadVariable if on_read else MirroredVariable
        return kind(self._strategy, copies, first.aggregation)

    def _run(self, fn: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if isinstance(fn, Function) and not fn.input_signature and len(self._devices) > 1:
            return _over_replicas(fn)(self._strategy, fn._instance, args, kwargs)
        shared: dict[Any, list[Variable]] = defaultdict(list)

        def work(here: Standpoint) -> Any:
            own_args, own_kwargs = select(here.copy or 0, (args, kwargs))
            sharing = variable_creator_scope(partial(_shared_variable, shared, Counter()))
            with standing(here), on_device(self._devices[here.copy or 0]), sharing:
                return fn(*own_args, **own_kwargs)

        with self._strategy.scope():
            if len(self._devices) == 1:
                return work(self._replicas[0])
            return regroup(lockstep.run_in_turns([partial(work, x) for x in self._replicas]))

    def _meet(self, merge: lockstep.Merge, value: Any) -> Any:
        meet = super()._meet if len(self._devices) == 1 else lockstep.meet
        return meet(merge, value)

    def _reduce(self, reduce_op: ReduceOp, pairs: list[tuple[Any, Any]], options: Any) -> list[Any]:
        chosen = [pair for pair in pairs if self._varies(pair[0])]
        reduced = iter(self._collectives.batch_reduce(reduce_op, chosen, options))
        return [
            next(reduced) if self._varies(value) else sent_to(to, self._alike(reduce_op, value))
            for value, to in pairs
        ]

    def _varies(self, value: Any) -> bool:
        return isinstance(value, DistributedValues) or self._in_multi_worker_mode()

    def _alike(self, reduce_op: ReduceOp, value: Any) -> Any:
        """The reduction of a value that is not distributed."""
        is_zero = not is_tensor_like(value) and np.all(value == 0)
        if reduce_op is ReduceOp.SUM and len(self._devices) > 1 and not is_zero:
            raise ValueError(
                f"{value!r:.80} has no part for each replica, so it is unclear what their SUM is. "
                "Have each replica return a tensor of its own, such as tf.identity(value)."
            )
        return value

    def _gather(self, value: Any, axis: int, options: Any = None) -> Any:
        if not self._varies(value):
            return value
        return self._collectives._gather(parts_of(value), axis, options)

    def _update(self, var: Any, fn: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if get_strategy() is self._strategy and (replica := state.standpoint.replica) is not None:
            return replica.merge_call(lambda _, v, *x: self._update(v, fn, *x), (var, args, kwargs))
        results = []
        for number, copy in enumerate(parts_of(var)):
            own_args, own_kwargs = select(number, (args, kwargs))
            with standing(Standpoint(self._strategy, None, number)), on_device(copy.device):
                results.append(fn(copy, *own_args, **own_kwargs))
        return regroup(results, Mirrored)

    def _distribute_dataset(self, dataset: Any, options: InputOptions) -> Any:
        if options.experimental_replication_mode is InputReplicationMode.PER_REPLICA:
            raise NotImplementedError("PER_REPLICA is for distribute_datasets_from_function only.")
        return HOOKS["split_dataset"](dataset, len(self._devices), self._group)

    def _datasets_from(self, make: Callable[[InputContext], Any], options: InputOptions) -> Any:
        local, total = len(self._devices), self._strategy.num_replicas_in_sync
        if options.experimental_replication_mode is InputReplicationMode.PER_REPLICA:
            contexts = [InputContext(total, self._first_replica + n, total) for n in range(local)]
        else:
            contexts = [InputContext(self._worker_count, self._first_replica // local, total)]
        return HOOKS["deal_datasets"](list(map(make, contexts)), local, self._group)

    def _values_from(self, value_fn: Callable[[ValueContext], Any]) -> Any:
        total, numbers = self._strategy.num_replicas_in_sync, range(len(self._devices))
        values = [value_fn(ValueContext(self._first_replica + n, total)) for n in numbers]
        return regroup(values, always=total > 1)


def _shared_variable(
    shared: dict[Any, list[Variable]], counts: Counter[Any], create: Creator, **arguments: Any
) -> Variable:
    """A replica's nth variable of some name. The first replica to ask for it makes it for all."""
    # Keras numbers the layers that it names, so each replica's have other numbers.
    name = "".join(letter for letter in arguments["name"] or "" if letter.isalpha())
    if counts[name] == len(shared[name]):
        shared[name].append(create(**arguments))
    counts[name] += 1
    return shared[name][counts[name] - 1]


def _over_replicas(fn: Function) -> Function:
    """A tf.function of all the replicas of one. They could not meet in graphs of their own."""
    function, options = fn._function, fn._options

    def over_replicas(strategy: Strategy, instance: Any, args: Any, kwargs: Any) -> Any:
        body = Function(function, options, instance)._traceable()
        return strategy.extended._run(body, args, kwargs)

    if "_over_replicas" not in vars(fn):
        vars(fn)["_over_replicas"] = Function(over_replicas, replace(options, autograph=False))
    return vars(fn)["_over_replicas"]


def local_devices() -> list[str]:
    """This process's GPUs or, lacking any, its logical CPUs."""
    names = [device.name for device in table.devices() if device.name.startswith(f"{Local.task}/")]
    return [name for name in names if ":GPU:" in name] or [cpu.name for cpu in table.cpus]


class MirroredStrategy(Strategy):
    """A replica on each device, by default on every logical CPU, with mirrored variables."""

    def __init__(self, devices: Any = None, cross_device_ops: CrossDeviceOps | None = None) -> None:
        super().__init__(ReplicatedExtended(self, devices or local_devices(), cross_device_ops))


class _OneDeviceExtended(ReplicatedExtended):
    def _create_variable(self, create: Creator, **arguments: Any) -> Variable:
        with on_device(self._devices[0]):
            return create(**arguments)


class OneDeviceStrategy(Strategy):
    """One replica and plain variables, all on one device."""

    def __init__(self, device: str) -> None:
        super().__init__(_OneDeviceExtended(self, [device]))


class _CentralExtended(ReplicatedExtended):
    def __init__(self, strategy: Strategy, devices: Sequence[Any], store: str) -> None:
        super().__init__(strategy, devices)
        self._store = store

    @property
    def parameter_devices(self) -> tuple[str, ...]:
        """The device that holds variables."""
        return (self._store,)

    def _create_variable(self, create: Creator, **arguments: Any) -> Variable:
        with on_device(self._store):
            variable = create(**arguments)
        if len(self._devices) == 1:
            return variable
        return AggregatingVariable(self._strategy, [variable], variable.aggregation)


class CentralStorageStrategy(Strategy):
    """A replica on each of `compute_devices`. They share one copy of each variable."""

    def __init__(self, compute_devices: Any = None, parameter_device: str | None = None) -> None:
        devices = compute_devices or local_devices()
        super().__init__(_CentralExtended(self, devices, parameter_device or "/device:CPU:0"))
