"""Datasets that come from tensors, ranges and generators."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass

import numpy as np

from headrace.core.dtypes import DType
from headrace.core.errors import FailedPreconditionError, OutOfRangeError
from headrace.core.spec import Array
from headrace.graph.func_graph import FuncGraph
from headrace.pipeline.plan import INFINITE, Cursor, Element, Plan, Run, State, dataset_op, require

_LARGEST = 2**63 - 1


@dataclass(frozen=True, eq=False)
class Listed(Plan):
    """Elements that are already in memory, such as those of a window."""

    elements: list[Element]

    def open(self) -> Cursor:
        return _Listing(self)

    def cardinality(self) -> int:
        return len(self.elements)


class _Listing(Cursor):
    def __init__(self, plan: Listed) -> None:
        self.plan, self.position = plan, 0

    def next(self) -> Element | None:
        if self.position == len(self.plan.elements):
            return None
        self.position += 1
        return self.plan.elements[self.position - 1]


@dataset_op("TensorDataset(components: *Toutput_types)", stateful=True, lacks=["output_types"])
class Tensors(Plan):
    """One element."""

    components: list[Array]

    def open(self) -> Cursor:
        return Listed([self.components]).open()

    def cardinality(self) -> int:
        return 1


class _Indexed(Plan):
    """A source that can give any stretch of its elements at once."""

    gives_runs = is_indexed = True

    def length(self) -> int:
        raise NotImplementedError

    def stretch(self, start: int, stop: int) -> Run:
        return self.rows(np.arange(start, stop))

    def cardinality(self) -> int:
        return self.length()

    def open(self) -> Cursor:
        return _Stepping(self)


class _Stepping(Cursor):
    def __init__(self, plan: _Indexed) -> None:
        self.plan, self.position, self._length = plan, 0, plan.length()

    def run(self, most: int) -> Run | None:
        start, self.position = self.position, min(self.position + most, self._length)
        return self.plan.stretch(start, self.position) if start < self.position else None


@dataset_op("TensorSliceDataset(components: *Toutput_types)", stateful=True, lacks=["output_types"])
class Slices(_Indexed):
    """The rows of some tensors."""

    components: list[Array]
    _: KW_ONLY
    is_files: bool = False
    replicate_on_split: bool = False

    def __post_init__(self) -> None:
        shapes = [array.shape for array in self.components]
        require(
            all(shapes) and len({shape[0] for shape in shapes}) == 1,
            f"from_tensor_slices needs tensors with one number of rows, not shapes {shapes}.",
        )

    def length(self) -> int:
        return len(self.components[0])

    def stretch(self, start: int, stop: int) -> Run:
        return [array[start:stop] for array in self.components]

    def rows(self, indices: Array) -> Run:
        return [array[indices] for array in self.components]


@dataset_op("RangeDataset(start: int64, stop: int64, step: int64)", stateful=True)
class Range(_Indexed):
    """Evenly spaced integers, in the one type that `output_types` gives."""

    start: int
    stop: int
    step: int
    _: KW_ONLY
    output_types: tuple[DType, ...]
    replicate_on_split: bool = False

    def __post_init__(self) -> None:
        require(self.step, "The step of a range cannot be 0.")

    @property
    def is_indexed(self) -> bool:  # type: ignore[override]
        return self.cardinality() != INFINITE

    def length(self) -> int:
        return max(0, -((self.start - self.stop) // self.step))

    def cardinality(self) -> int:
        endless = self.stop >= _LARGEST if self.step > 0 else self.stop < -_LARGEST
        return INFINITE if endless else self.length()

    def rows(self, indices: Array) -> Run:
        return [(indices * self.step + self.start).astype(self.output_types[0].numpy, copy=False)]


@dataset_op(
    "GeneratorDataset(init_func_other_args: *Tinit_func_args, "
    "next_func_other_args: *Tnext_func_args, finalize_func_other_args: *Tfinalize_func_args)",
    stateful=True,
)
class Generator(Plan):
    """What `next_func` gives for the result of `init_func`, until it raises OutOfRangeError."""

    init_captures: list[Array]
    next_captures: list[Array]
    finalize_captures: list[Array]
    _: KW_ONLY
    init_func: FuncGraph
    next_func: FuncGraph
    finalize_func: FuncGraph

    def open(self) -> Cursor:
        return _Generating(self)


class _Generating(Cursor):
    def __init__(self, plan: Generator) -> None:
        self.plan, self._ended = plan, False
        self._handle: Element | None = None

    def next(self) -> Element | None:
        plan = self.plan
        if self._ended:
            return None
        if self._handle is None:
            self._handle = plan.init_func.run(plan.init_captures)
        try:
            return plan.next_func.run([*self._handle, *plan.next_captures])
        except OutOfRangeError:
            self._ended = True
        plan.finalize_func.run([*self._handle, *plan.finalize_captures])
        return None

    def save(self) -> State:
        raise FailedPreconditionError("The position of a Python generator cannot be saved.")


@dataset_op("ListDataset(tensors: *Tinput_types)", stateful=True)
class Elements(Plan):
    """Elements whose components are all given, one element after another."""

    tensors: list[Array]
    _: KW_ONLY
    output_types: tuple[DType, ...]

    def open(self) -> Cursor:
        width, starts = len(self.output_types), range(self.cardinality())
        return Listed([self.tensors[n * width : (n + 1) * width] for n in starts]).open()

    def cardinality(self) -> int:
        return len(self.tensors) // len(self.output_types)
