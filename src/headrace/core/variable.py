"""Variables, and the stack of creators through which they are made."""

from __future__ import annotations

import enum
import inspect
import itertools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any, NoReturn

from headrace.core import dtypes
from headrace.core.cell import Cell
from headrace.core.conversion import convert
from headrace.core.dtypes import DType, as_dtype
from headrace.core.errors import OpError
from headrace.core.op import Call, dispatch
from headrace.core.operators import Operators
from headrace.core.registry import HOOKS, OPS
from headrace.core.shapes import TensorShape
from headrace.core.spec import Array, Spec
from headrace.core.state import INHERITED, announce, current_tracer, finish_queued, state
from headrace.core.tensor import EagerTensor, Tensor, TensorLike, boxed
from headrace.core.trackable import Trackable
from headrace.core.type_spec import SPEC_MAKERS, TensorSpec, TypeSpec


class VariableSynchronization(enum.Enum):
    """When the replicas of a distributed variable are brought into agreement."""

    AUTO = 0
    NONE = 1
    ON_WRITE = 2
    ON_READ = 3


class VariableAggregation(enum.Enum):
    """How the replicas' updates to a distributed variable are combined."""

    NONE = 0
    SUM = 1
    MEAN = 2
    ONLY_FIRST_REPLICA = 3


class _Creation(threading.local):
    # Each is called as `creator(next_creator, **arguments)`, the last one first.
    creators: tuple[Callable[..., Any], ...] = ()
    # Set while a tf.function is traced: maps a new variable's initial value and dtype to a tensor
    # that exists outside the function, or refuses the variable.
    lift: Callable[[Any, DType | None], Any] | None = None


creation = _Creation()
INHERITED.append(creation)
_serial_numbers = itertools.count(1)


@contextmanager
def variable_creator_scope(variable_creator: Callable[..., Any]) -> Iterator[None]:
    """Within the block, `tf.Variable(...)` calls `variable_creator(next_creator, **arguments)`."""
    saved = creation.creators
    creation.creators = (*saved, variable_creator)
    try:
        yield
    finally:
        creation.creators = saved


class _ThroughCreators(type):
    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        create: Callable[..., Any] = super().__call__
        if cls is not Variable or not creation.creators:
            return create(*args, **kwargs)
        bound = inspect.signature(Variable.__init__).bind(None, *args, **kwargs)
        bound.apply_defaults()
        del bound.arguments["self"]
        for creator in creation.creators:
            create = partial(creator, create)
        return create(**bound.arguments)


def _scatter(op_name: str, verb: str) -> Callable[..., Variable]:
    def method(
        self: Variable, sparse_delta: Any, use_locking: bool = False, name: str | None = None
    ) -> Variable:
        indices, values = _parts_of(sparse_delta)
        return self._update(op_name, indices, convert(values, self.dtype), name=name)

    method.__doc__ = f"{verb} the rows that an IndexedSlices names, and returns the variable."
    return method


def _scatter_nd(op_name: str, verb: str) -> Callable[..., Variable]:
    def method(self: Variable, indices: Any, updates: Any, name: str | None = None) -> Variable:
        return self._update(op_name, indices, convert(updates, self.dtype), name=name)

    method.__doc__ = f"{verb} the slices at these index vectors, and returns the variable."
    return method


def _parts_of(slices: Any) -> tuple[Tensor, Any]:
    if not isinstance(slices, HOOKS["indexed_slices"]):
        raise TypeError(f"sparse_delta must be a tf.IndexedSlices, not {slices!r:.80}.")
    return convert(slices.indices, hint=dtypes.int32), slices.values


class Variable(Operators, TensorLike, Trackable, metaclass=_ThroughCreators):
    """A tensor whose value can be changed, and that lasts between calls of a function.

    Its dtype is fixed, and so is its shape unless `shape` leaves sizes open. `initial_value` may be
    a function of no arguments. Every update is atomic, whatever `use_locking` says.
    """

    # Under a tf.Graph: the tensor that the variable starts from, and the operation that assigns it.
    _initial_value: Tensor | None = None
    initializer: Any = None

    def __init__(
        self,
        initial_value: Any = None,
        trainable: bool | None = None,
        validate_shape: bool = True,
        caching_device: Any = None,
        name: str | None = None,
        variable_def: Any = None,
        dtype: Any = None,
        import_scope: str | None = None,
        constraint: Callable[[Tensor], Tensor] | None = None,
        synchronization: VariableSynchronization = VariableSynchronization.AUTO,
        aggregation: VariableAggregation = VariableAggregation.NONE,
        shape: Any = None,
        experimental_enable_variable_lifting: bool = True,
    ) -> None:
        if variable_def is not None or import_scope is not None:
            raise NotImplementedError("Making a Variable from a VariableDef is not implemented.")
        if experimental_enable_variable_lifting is False:
            raise NotImplementedError("Variables that are local to a call are not implemented.")
        if initial_value is None:
            raise ValueError("A Variable needs an initial_value.")
        if constraint is not None and not callable(constraint):
            raise ValueError(f"constraint must be a function or None, not {constraint!r:.80}.")
        self._constraint = constraint
        self._synchronization = VariableSynchronization(synchronization or 0)
        self._aggregation = VariableAggregation(aggregation or 0)
        on_read = self._synchronization is VariableSynchronization.ON_READ
        self._trainable = not on_read if trainable is None else trainable
        dtype = None if dtype is None else as_dtype(dtype)
        if creation.lift is not None:
            initial_value = creation.lift(initial_value, dtype)
        with HOOKS["init_scope"]() if state.stack else nullcontext():
            value = convert(initial_value() if callable(initial_value) else initial_value, dtype)
            shape = value.shape if shape is None else TensorShape(shape)
            if not shape.is_compatible_with(value.shape):
                raise ValueError(
                    f"The initial value has shape {value.shape}, which does not fit {shape}."
                )
            self._create(value, shape, name or "Variable", validate_shape)

    def _create(self, value: Tensor, shape: TensorShape, name: str, validate_shape: bool) -> None:
        graph: Any = current_tracer()
        if graph is None:
            name = state.name_scope + name if not name.endswith("/") else name[:-1]
            if state.stack:
                handle = OPS["VarHandleOp"](dtype=value.dtype, shape=shape, debug_name=name)
                self._attach(handle, name)
                OPS["AssignVariableOp"](handle, value)
                return
            cell = Cell(Spec.of(value.dtype, shape), name)
            cell.write(value._array)
            self._attach(EagerTensor(boxed(cell), dtypes.resource), name)
            return
        if validate_shape and not value.shape.is_fully_defined() and shape == value.shape:
            raise ValueError(f"The shape of the initial value {value!r} must be fully known.")
        with graph.name_scope(name) as scope:
            name = scope[:-1]
            handle = OPS["VarHandleOp"](
                dtype=value.dtype, shape=shape, shared_name=name, name=scope
            )
            self._attach(handle, name)
            OPS["AssignVariableOp"](handle, value, name="Assign")
        self._initial_value, self.initializer = value, graph.operations[-1]
        graph.variable_created(self)

    def _attach(self, handle: Tensor, name: str) -> None:
        contents = handle.spec.contents
        assert contents is not None
        self._handle, self._dtype, self._shape = handle, contents.dtype, contents.shape
        # The storage, for short cuts, if it is on the default CPU.
        self._cell: Cell | None = handle._array.item() if type(handle) is EagerTensor else None
        self._serial_number = next(_serial_numbers)
        self._shared_name, self._unique_id = name, f"{name}_{self._serial_number}"

    @staticmethod
    def from_handle(handle: Tensor, trainable: bool = True, name: str = "Variable") -> Variable:
        """A variable over storage that exists already, such as a function's argument."""
        variable = object.__new__(Variable)
        variable._trainable, variable._constraint = trainable, None
        variable._synchronization = VariableSynchronization.AUTO
        variable._aggregation = VariableAggregation.NONE
        variable._attach(handle, name)
        return variable

    @property
    def handle(self) -> Tensor:
        """The resource tensor through which ops reach the value."""
        return self._handle

    @property
    def dtype(self) -> DType:
        return self._dtype

    @property
    def shape(self) -> TensorShape:
        return self._shape

    @property
    def name(self) -> str:
        return f"{self._shared_name}:0"

    @property
    def device(self) -> str:
        return self._handle.device

    @property
    def trainable(self) -> bool:
        """Whether tapes watch the variable without being asked."""
        return self._trainable

    @property
    def constraint(self) -> Callable[[Tensor], Tensor] | None:
        """The projection that optimisers apply after each step."""
        return self._constraint

    @property
    def synchronization(self) -> VariableSynchronization:
        return self._synchronization

    @property
    def aggregation(self) -> VariableAggregation:
        return self._aggregation

    @property
    def op(self) -> Any:
        """Under a tf.Graph, the operation that gives the handle."""
        return self._handle.op  # type: ignore[attr-defined]

    @property
    def graph(self) -> Any:
        return self.op.graph

    @property
    def initial_value(self) -> Tensor:
        if self._initial_value is None:
            raise RuntimeError("Only a variable of a tf.Graph keeps its initial value.")
        return self._initial_value

    def get_shape(self) -> TensorShape:
        return self._shape

    def set_shape(self, shape: Any) -> None:
        self._shape = self._shape.merge_with(shape)

    def _announced_handle(self) -> Tensor:
        announce(self)
        return self._handle

    def value(self) -> Tensor:
        """The value now, on the variable's device. Later updates do not change the tensor."""
        if not state.stack and self._cell is not None:
            return EagerTensor(self._cell.read(), self._dtype)
        inputs = (self._announced_handle(),)
        return dispatch(Call(OPS["ReadVariableOp"], inputs, {"dtype": self._dtype}))[0]

    def read_value(self) -> Tensor:
        """The value now, on the device of the caller's scope."""
        value = self.value()
        is_placed = type(value) is not EagerTensor or (state.stack and state.device_name)
        return OPS["Identity"](value) if is_placed and isinstance(value, EagerTensor) else value

    def __tf_tensor__(self, dtype: DType | None = None, name: str | None = None) -> Tensor:
        return self.value()

    def numpy(self) -> Any:
        """A copy of the value: an array, or for rank 0 a scalar."""
        if not self._has_value:
            raise NotImplementedError(f"{self.name} has no NumPy value while a graph is built.")
        return self._unwatched_value().numpy()

    @property
    def _has_value(self) -> bool:
        return isinstance(self._handle, EagerTensor) and current_tracer() is None

    def _unwatched_value(self) -> EagerTensor:
        finish_queued()
        if self._cell is not None:
            return EagerTensor(self._cell.read(), self._dtype)
        return HOOKS["unobserved"](lambda: OPS["ReadVariableOp"](self._handle, dtype=self._dtype))

    def eval(self, session: Any = None) -> Any:
        """Under a tf.Graph, the value in the given session or the default one."""
        if isinstance(self._handle, EagerTensor):
            raise RuntimeError("eval() is for variables of a tf.Graph. Use numpy().")
        return HOOKS["run_in_session"](self, None, session)

    def is_initialized(self, name: str | None = None) -> Tensor:
        return OPS["VarIsInitializedOp"](self._handle, name=name)

    def sparse_read(self, indices: Any, name: str | None = None) -> Tensor:
        """The rows at these indices. The gradient is an IndexedSlices."""
        return OPS["ResourceGather"](self._announced_handle(), indices, dtype=self.dtype, name=name)

    def gather_nd(self, indices: Any, name: str | None = None) -> Tensor:
        """The slices at these index vectors."""
        handle = self._announced_handle()
        return OPS["ResourceGatherNd"](handle, indices, dtype=self._dtype, name=name)

    def assign(
        self, value: Any, use_locking: Any = None, name: str | None = None, read_value: bool = True
    ) -> Any:
        """Replaces the value, and returns the variable."""
        tensor = convert(value, self._dtype)
        if not state.stack and self._cell is not None and tensor._array.shape == self._shape._dims:
            self._cell.write(tensor._array)
            return self if read_value else None
        if not self._shape.is_compatible_with(tensor.shape):
            raise ValueError(
                f"Cannot assign a value of shape {tensor.shape} to {self.name}, "
                f"whose shape is {self._shape}."
            )
        return self._update("AssignVariableOp", tensor, name=name, read_value=read_value)

    def assign_add(
        self, delta: Any, use_locking: Any = None, name: str | None = None, read_value: bool = True
    ) -> Any:
        """Adds a value of the same shape, and returns the variable."""
        return self._accumulate("AssignAddVariableOp", delta, name, read_value)

    def assign_sub(
        self, delta: Any, use_locking: Any = None, name: str | None = None, read_value: bool = True
    ) -> Any:
        """Subtracts a value of the same shape, and returns the variable."""
        return self._accumulate("AssignSubVariableOp", delta, name, read_value)

    def _accumulate(self, op_name: str, delta: Any, name: str | None, read_value: bool) -> Any:
        tensor, dims = convert(delta, self._dtype), self._shape._dims
        is_plain = not state.stack and self._cell is not None
        if not is_plain or tensor._array.shape != dims or self._dtype not in dtypes.NUMBERS:
            return self._update(op_name, tensor, name=name, read_value=read_value)
        kernel: Any = OPS[op_name].numpy_kernel
        state.quietly(kernel, self._handle._array, tensor._array)
        return self if read_value else None

    def _update(self, op_name: str, *inputs: Any, read_value: bool = True, **attrs: Any) -> Any:
        OPS[op_name](self._announced_handle(), *inputs, **attrs)
        operations = getattr(current_tracer(), "operations", None)
        if operations is None:
            return self if read_value else None
        return UpdatedVariable(self, operations[-1]) if read_value else operations[-1]

    scatter_update = _scatter("ResourceScatterUpdate", "Replaces")
    scatter_add = _scatter("ResourceScatterAdd", "Adds to")
    scatter_sub = _scatter("ResourceScatterSub", "Subtracts from")
    scatter_mul = _scatter("ResourceScatterMul", "Multiplies")
    scatter_div = _scatter("ResourceScatterDiv", "Divides")
    scatter_min = _scatter("ResourceScatterMin", "Caps")
    scatter_max = _scatter("ResourceScatterMax", "Puts a floor under")
    scatter_nd_update = _scatter_nd("ResourceScatterNdUpdate", "Replaces")
    scatter_nd_add = _scatter_nd("ResourceScatterNdAdd", "Adds to")
    scatter_nd_sub = _scatter_nd("ResourceScatterNdSub", "Subtracts from")
    scatter_nd_min = _scatter_nd("ResourceScatterNdMin", "Caps")
    scatter_nd_max = _scatter_nd("ResourceScatterNdMax", "Puts a floor under")

    def batch_scatter_update(
        self, sparse_delta: Any, use_locking: bool = False, name: str | None = None
    ) -> Variable:
        """Like `scatter_update`, where all axes of the indices but the last are batch axes."""
        indices, values = _parts_of(sparse_delta)
        return self.scatter_nd_update(HOOKS["batch_index_vectors"](indices), values, name)

    def __getitem__(self, key: Any) -> Tensor:
        """A part of the value. For a slice, its `assign` method writes back to the variable."""
        part = HOOKS["getitem"](self.value(), key)
        part.assign = partial(self._assign_slice, key)
        return part

    def _assign_slice(self, key: Any, value: Any, name: str | None = None) -> Variable:
        bounds, masks = HOOKS["slice_arguments"](key)
        tensor = convert(value, self._dtype)
        return self._update("ResourceStridedSliceAssign", *bounds, tensor, name=name, **masks)

    def _refuse_in_place(self, other: Any) -> NoReturn:
        raise RuntimeError(
            "An operator such as += would replace the variable with a tensor. Use assign_add(), "
            "assign_sub() or assign() to change it, or write `x = v + y` for a new tensor."
        )

    __iadd__ = __isub__ = __imul__ = __itruediv__ = __ipow__ = _refuse_in_place

    # The variables of a tf.Graph are used as keys, so they compare by identity.
    def __eq__(self, other: object) -> Any:
        return super().__eq__(other) if self.initializer is None else self is other

    def __ne__(self, other: object) -> Any:
        return super().__ne__(other) if self.initializer is None else self is not other

    def __hash__(self) -> int:
        return super().__hash__() if self.initializer is None else id(self)

    def __iter__(self) -> Iterator[Tensor]:
        return iter(self.read_value())

    def __bool__(self) -> bool:
        return bool(self.read_value())

    def __int__(self) -> int:
        return int(self.numpy())

    def __float__(self) -> float:
        return float(self.numpy())

    def __complex__(self) -> complex:
        return complex(self.numpy())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("A variable changes, so NumPy can only have a copy of its value.")
        return self.value().__array__(dtype, copy=True)

    def _serialize_to_tensors(self) -> dict[str, Any]:
        return {"VARIABLE_VALUE": self.read_value}

    def _restore_from_tensors(self, restored_tensors: dict[str, Any]) -> Any:
        value = restored_tensors["VARIABLE_VALUE"]
        if value.dtype is not self._dtype:
            raise ValueError(f"{self.name} is {self._dtype.name}, not {value.dtype.name}.")
        return self.assign(value, read_value=False)

    def __copy__(self) -> Variable:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        settings = {
            "trainable": self._trainable,
            "name": f"{self._shared_name}/",
            "constraint": self._constraint,
            "synchronization": self._synchronization,
            "aggregation": self._aggregation,
            "shape": self._shape,
        }
        return _rebuilt, (type(self), convert(self.numpy(), self._dtype), settings)

    def __repr__(self) -> str:
        head = f"<tf.Variable '{self.name}' shape={self._shape} dtype={self._dtype.name}"
        try:
            text = repr(self._unwatched_value()) if self._has_value else ""
        except OpError:
            text = ""
        _, mark, value = text.partition(", numpy=")
        return f"{head}{mark}{value or '>'}"


def _rebuilt(cls: type[Variable], value: Tensor, settings: dict[str, Any]) -> Variable:
    variable = object.__new__(cls)
    Variable.__init__(variable, value, **settings)
    return variable


class UpdatedVariable(Variable):
    """What an update returns in a graph: the same variable, read after the operation `op`."""

    def __init__(self, variable: Variable, operation: Any) -> None:
        vars(self).update(vars(variable))
        self._original: Variable = getattr(variable, "_original", variable)
        self._after = (*getattr(variable, "_after", ()), operation)

    @property
    def op(self) -> Any:
        return self._after[-1]

    def _announced_handle(self) -> Tensor:
        handle = self._original._announced_handle()
        graph = self.op.graph
        # A function runs its effects in program order, but a session runs only what is needed.
        if graph.is_prunable and current_tracer() is graph:
            handle = OPS["Identity"](handle)
            handle.op.control_inputs = [*handle.op.control_inputs, *self._after]
        return handle


class VariableSpec(TypeSpec):
    """Describes variables. Among one call's arguments, equal `alias_id`s mean one variable."""

    __slots__ = ("alias_id", "dtype", "shape", "trainable")

    def __init__(
        self, shape: Any, dtype: Any, trainable: bool = True, alias_id: int | None = None
    ) -> None:
        self.shape, self.dtype = TensorShape(shape), as_dtype(dtype)
        self.trainable, self.alias_id = trainable, alias_id

    @property
    def value_type(self) -> type:
        return Variable

    @property
    def _component_specs(self) -> TensorSpec:
        return TensorSpec([], dtypes.resource)

    def _serialize(self) -> tuple[Any, ...]:
        return self.shape, self.dtype, self.trainable, self.alias_id

    def __repr__(self) -> str:
        return (
            f"VariableSpec(shape={self.shape}, dtype={self.dtype!r}, "
            f"trainable={self.trainable}, alias_id={self.alias_id})"
        )


SPEC_MAKERS.append((Variable, lambda v: VariableSpec(v.shape, v.dtype, v.trainable)))
