"""Stages that stack elements into batches, or take batches apart."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Any

import numpy as np

from headrace.core.errors import DataLossError, InvalidArgumentError
from headrace.core.spec import Array
from headrace.pipeline.plan import (
    UNKNOWN,
    Cursor,
    Element,
    Gathering,
    Outcome,
    Plan,
    Run,
    dataset_op,
    deliver,
    require,
)
from headrace.pipeline.variants import variants_of


def joined(runs: Sequence[Run]) -> Run:
    if len(runs) == 1:
        return runs[0]
    for number, parts in enumerate(zip(*runs, strict=True)):
        if len(shapes := dict.fromkeys(part.shape[1:] for part in parts)) > 1:
            first, second, *_ = shapes
            raise InvalidArgumentError(
                f"The elements of a batch must have one shape, but component {number} has {first} "
                f"and then {second}. Use padded_batch or ragged_batch."
            )
    return [np.concatenate(parts) for parts in zip(*runs, strict=True)]


def padded(arrays: Sequence[Array], shape: Sequence[int], fill: Any) -> Array:
    """The arrays in one batch of elements of this shape, where -1 is the size of the largest."""
    for array in arrays:
        if array.ndim != len(shape):
            raise InvalidArgumentError(f"Shape {array.shape} cannot be padded to {tuple(shape)}.")
    largest = [max(sizes) for sizes in zip(*(array.shape for array in arrays), strict=True)]
    sizes = [most if size < 0 else size for size, most in zip(shape, largest, strict=True)]
    if any(map(int.__gt__, largest, sizes)):
        raise DataLossError(f"Padding to shape {tuple(sizes)} would cut sizes of {tuple(largest)}.")
    batch = np.full((len(arrays), *sizes), fill, arrays[0].dtype)
    for row, array in enumerate(arrays):
        corner: Any = (row, *map(slice, array.shape), ...)
        batch[corner] = array
    return batch


class _Batched(Plan):
    input: Plan
    batch_size: int
    drop_remainder: bool

    def __post_init__(self) -> None:
        require(self.batch_size > 0, f"batch_size must be positive, but is {self.batch_size}.")

    def cardinality(self) -> int:
        if (length := self.input.cardinality()) < 0:
            return length
        return length // self.batch_size if self.drop_remainder else -(-length // self.batch_size)

    def open(self) -> Cursor:
        return _Collecting(self, self.input.open_ahead())

    def combine(self, parts: list[Element]) -> Element:
        raise NotImplementedError


class _Collecting(Cursor):
    """An error loses the batch's elements so far, but those before corrupt data are delivered."""

    def __init__(self, plan: _Batched, cursor: Cursor) -> None:
        self.plan, self.input = plan, cursor
        self.waiting: deque[Outcome] = deque()

    def read(self, most: int) -> tuple[Element | None, int]:
        """The next part of a batch, and how many elements it holds."""
        return self.input.next(), 1

    def next(self) -> Element | None:
        if self.waiting:
            return deliver(self.waiting)
        plan, parts, missing = self.plan, [], self.plan.batch_size
        try:
            while missing:
                part, count = self.read(missing)
                if part is None:
                    break
                parts.append(part)
                missing -= count
        except DataLossError as error:
            if not parts or plan.drop_remainder:
                raise
            self.waiting.append(error.with_traceback(None))
        return None if not parts or (missing and plan.drop_remainder) else plan.combine(parts)


class _CollectingRuns(_Collecting):
    def read(self, most: int) -> tuple[Run | None, int]:
        run = self.input.run(most)
        return run, len(run[0]) if run else 0


@dataset_op("BatchDatasetV2(input_dataset: variant, batch_size: int64, drop_remainder: bool)")
class Batch(_Batched):
    """Consecutive elements, stacked."""

    input: Plan
    batch_size: int
    drop_remainder: bool
    _: KW_ONLY
    parallel_copy: bool = False

    def open(self) -> Cursor:
        return _CollectingRuns(self, Gathering(self.input))

    def combine(self, parts: list[Run]) -> Element:
        return joined(parts)


@dataset_op(
    "PaddedBatchDatasetV2(input_dataset: variant, batch_size: int64, padded_shapes: N*int64, "
    "padding_values: *Toutput_types, drop_remainder: bool)",
    lacks=["output_types"],
)
class PaddedBatch(_Batched):
    """Consecutive elements, padded to one shape and stacked."""

    input: Plan
    batch_size: int
    padded_shapes: list[Array]
    padding_values: list[Array]
    drop_remainder: bool
    _: KW_ONLY
    parallel_copy: bool = False

    def combine(self, parts: list[Element]) -> Element:
        each = zip(zip(*parts, strict=True), self.padded_shapes, self.padding_values, strict=True)
        return [padded(arrays, shape.tolist(), fill) for arrays, shape, fill in each]


@dataset_op(
    "DenseToSparseBatchDataset(input_dataset: variant, batch_size: int64, row_shape: int64)",
    lacks=["metadata"],
)
class SparseBatch(_Batched):
    """Consecutive elements, as the rows of a sparse tensor."""

    input: Plan
    batch_size: int
    row_shape: Array

    drop_remainder = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            self.row_shape.ndim == 1 and (self.row_shape >= -1).all(),
            f"row_shape must be a vector of sizes, with -1 for any, but is {self.row_shape}.",
        )

    def combine(self, parts: list[Element]) -> Element:
        masks = [np.ones(array.shape, bool) for (array,) in parts]
        present = padded(masks, self.row_shape.tolist(), False)
        values = np.concatenate([array.ravel() for (array,) in parts])
        return [variants_of([np.argwhere(present), values, np.array(present.shape, np.int64)])]


class _Splitting(Cursor):
    """Gives the rows of its input's elements."""

    def __init__(self, plan: Plan) -> None:
        self.input = plan.open()
        self.rest: Run | None = None

    def run(self, most: int) -> Run | None:
        while self.rest is None or not len(self.rest[0]):
            if (element := self.input.next()) is None:
                return None
            shapes = [array.shape for array in element]
            if not all(shapes) or len({shape[0] for shape in shapes}) > 1:
                raise InvalidArgumentError(
                    f"The components of a batch need one number of rows, but have shapes {shapes}."
                )
            self.rest = element
        run, self.rest = [a[:most] for a in self.rest], [a[most:] for a in self.rest]
        return run


@dataset_op("UnbatchDataset(input_dataset: variant)")
class Unbatch(Plan):
    """The rows of each element."""

    input: Plan

    gives_runs = True

    def open(self) -> Cursor:
        return _Splitting(self.input)

    def cardinality(self) -> int:
        length, sizes = self.input.cardinality(), (s[0] for s in self.input.shapes if s.rank)
        if length <= 0:
            return length
        return next((length * size for size in sizes if size is not None), UNKNOWN)


@dataset_op(
    "RebatchDatasetV2(input_dataset: variant, batch_sizes: int64, drop_remainder: bool)",
    lacks=["metadata"],
)
class Rebatch(Plan):
    """The rows of the input's batches, in batches that have each of these sizes in turn."""

    input: Plan
    batch_sizes: Array
    drop_remainder: bool

    def __post_init__(self) -> None:
        sizes = self.batch_sizes
        require(
            sizes.ndim < 2 and sizes.any() and (sizes >= 0).all(),
            f"rebatch needs a positive size or a vector of sizes, but was given {sizes}.",
        )

    def open(self) -> Cursor:
        return _Rebatching(self)


class _Rebatching(Cursor):
    def __init__(self, plan: Rebatch) -> None:
        self.plan, self.input, self.turn = plan, _Splitting(plan.input), 0

    def next(self) -> Element | None:
        sizes = self.plan.batch_sizes
        missing, runs = int(sizes.flat[self.turn]), []
        self.turn = (self.turn + 1) % sizes.size
        while (run := self.input.run(missing)) is not None:
            runs.append(run)
            if not (missing := missing - len(run[0])):
                break
        return None if not runs or (missing and self.plan.drop_remainder) else joined(runs)
