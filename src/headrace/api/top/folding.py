"""Loops over the rows of tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from headrace.api.top.control_flow import require_callables, without_gradient
from headrace.composites import batches
from headrace.composites.tensor_array import TensorArray
from headrace.core import nest
from headrace.core.conversion import convert
from headrace.core.errors import OutOfRangeError
from headrace.core.registry import OPS
from headrace.core.shapes import TensorShape
from headrace.core.tensor import Tensor, executing_eagerly
from headrace.core.type_spec import TensorSpec, TypeSpec
from headrace.graph.loops import while_loop
from headrace.graph.scopes import name_scope
from headrace.tracing.autograph import converted

__all__ = ["foldl", "foldr", "map_fn", "scan"]


class _Rows:
    """A nest of tensors that have the same number of rows."""

    def __init__(self, elems: Any) -> None:
        self.layout = elems
        self.tensors = [x if batches.has_rows(x) else convert(x) for x in nest.flatten(elems)]
        shapes = [batches.outer_shape(tensor) for tensor in self.tensors]
        counts = {shape[0] for shape in shapes if shape.rank} - {None}
        if not shapes or len(counts) > 1 or any(shape.rank == 0 for shape in shapes):
            raise ValueError(
                "elems must be tensors with the same number of rows, but their shapes are "
                f"{', '.join(map(str, shapes))}."
            )
        self.count = counts.pop() if counts else batches.row_count(self.tensors[0])
        self.columns: Sequence[Any] = self.tensors
        if executing_eagerly() and self.count:
            # The gradient of each index would be as large as the whole tensor.
            self.columns = [
                x if batches.has_rows(x) else OPS["Unpack"](x, num=self.count) for x in self.tensors
            ]

    def __getitem__(self, index: Any) -> Any:
        if isinstance(self.count, int) and not self.count and isinstance(index, int):
            raise OutOfRangeError("elems has no rows, so an initializer is needed.")
        return nest.pack_sequence_as(self.layout, [batches.row(x, index) for x in self.columns])

    def position(self, step: Any, reverse: bool) -> Any:
        return self.count - 1 - step if reverse else step

    def fold(self, update: Callable[[Any, Any], Any], state: Any, first: int, reverse: bool) -> Any:
        """Replaces the state by `update(state, index)` for all but the first few rows."""
        return while_loop(
            lambda step, _: step < self.count,
            lambda step, state: (step + 1, update(state, self.position(step, reverse))),
            (first, state),
        )[1]

    def start(self, initializer: Any, reverse: bool) -> tuple[Any, int]:
        """An accumulator's first value, and the number of rows that this uses up."""
        if initializer is None:
            return self[self.position(0, reverse)], 1
        return nest.map_structure(convert, initializer), 0


def _traceable(fn: Any) -> Callable[..., Any]:
    require_callables(fn=fn)
    return fn if executing_eagerly() else converted(fn)


def _written(arrays: Sequence[TensorArray], index: Any, layout: Any, result: Any) -> list[Any]:
    nest.assert_same_structure(layout, result)
    return [array.write(index, x) for array, x in zip(arrays, nest.flatten(result), strict=True)]


def _stacked(layout: Any, arrays: Sequence[TensorArray], back_prop: bool) -> Any:
    result = nest.pack_sequence_as(layout, [array.stack() for array in arrays])
    return result if back_prop else without_gradient(result)


def map_fn(
    fn: Callable[[Any], Any],
    elems: Any,
    dtype: Any = None,
    parallel_iterations: int | None = None,
    back_prop: bool = True,
    swap_memory: bool = False,
    infer_shape: bool = True,
    name: str | None = None,
    fn_output_signature: Any = None,
) -> Any:
    """Stacks the results of `fn` on each row of `elems`, which may be a nest of tensors.

    If a result's structure or dtypes differ from a row's, give them as `fn_output_signature`.
    """
    fn, layout = _traceable(fn), dtype if fn_output_signature is None else fn_output_signature
    with name_scope(name or "map"):
        rows = _Rows(elems)
        if layout is None:
            kinds = [batches.row_spec(x) if batches.has_rows(x) else x.dtype for x in rows.tensors]
            layout = nest.pack_sequence_as(elems, kinds)
        specs = [
            s if isinstance(s, TypeSpec) else TensorSpec(None, s) for s in nest.flatten(layout)
        ]

        collectors = [_Collector(spec, rows.count, infer_shape) for spec in specs]

        def update(arrays: list[list[TensorArray]], index: Any) -> list[list[TensorArray]]:
            nest.assert_same_structure(layout, result := fn(rows[index]))
            leaves = zip(collectors, arrays, nest.flatten(result), strict=True)
            return [collector.write(own, index, value) for collector, own, value in leaves]

        arrays = rows.fold(update, [collector.empty for collector in collectors], 0, False)
        result = nest.pack_sequence_as(layout, list(map(_Collector.stack, collectors, arrays)))
        return result if back_prop else without_gradient(result)


class _Collector:
    """Stacks results in one array for a tensor, or in one for each piece of a composite tensor."""

    def __init__(self, spec: TypeSpec, size: Any, infer_shape: bool) -> None:
        self.spec = spec
        if isinstance(spec, TensorSpec):
            self.empty = [_array_of(spec, size, infer_shape)]
        else:
            self.pieces: Sequence[Any] = batches.piece_specs(spec)
            self.empty = [TensorArray(p.dtype, size, infer_shape=False) for p in self.pieces]

    def write(self, arrays: list[TensorArray], index: Any, value: Any) -> list[TensorArray]:
        if isinstance(self.spec, TensorSpec):
            return [arrays[0].write(index, value)]
        self.pieces = batches.pieces(self.spec, value)
        return [array.write(index, piece) for array, piece in zip(arrays, self.pieces, strict=True)]

    def stack(self, arrays: list[TensorArray]) -> Any:
        if isinstance(self.spec, TensorSpec):
            return arrays[0].stack()
        for array, piece in zip(arrays, self.pieces, strict=True):
            # Only the results show their inner sizes, which a batch of no rows needs too.
            unranked = piece.shape.rank is None and not isinstance(piece, Tensor)
            array._shape = TensorShape([None]) + ([] if unranked else piece.shape[1:])
        return batches.stacked(self.spec, (array.concat() for array in arrays))


def _array_of(spec: TensorSpec, size: Any, infer_shape: bool) -> TensorArray:
    shape = None if spec.shape.rank is None else spec.shape
    return TensorArray(spec.dtype, size, infer_shape=infer_shape, element_shape=shape)


def scan(
    fn: Callable[[Any, Any], Any],
    elems: Any,
    initializer: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    infer_shape: bool = True,
    reverse: bool = False,
    name: str | None = None,
) -> Any:
    """Like `foldl`, or with `reverse` like `foldr`, but stacks the accumulator after each row."""
    fn = _traceable(fn)
    with name_scope(name or "scan"):
        rows = _Rows(elems)
        initial, first = rows.start(initializer, reverse)
        specs = [
            TensorSpec(x.shape if infer_shape else None, x.dtype) for x in nest.flatten(initial)
        ]
        arrays = [_array_of(spec, rows.count, infer_shape) for spec in specs]
        if first:
            arrays = _written(arrays, rows.position(0, reverse), initial, initial)

        def update(state: tuple[Any, Any], index: Any) -> tuple[Any, Any]:
            value = fn(state[0], rows[index])
            return value, _written(state[1], index, initial, value)

        return _stacked(initial, rows.fold(update, (initial, arrays), first, reverse)[1], back_prop)


def _fold(fn: Any, elems: Any, initializer: Any, back_prop: bool, name: str, reverse: bool) -> Any:
    fn = _traceable(fn)
    with name_scope(name):
        rows = _Rows(elems)
        initial, first = rows.start(initializer, reverse)
        result = rows.fold(lambda value, index: fn(value, rows[index]), initial, first, reverse)
        return result if back_prop else without_gradient(result)


def foldl(
    fn: Callable[[Any, Any], Any],
    elems: Any,
    initializer: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    name: str | None = None,
) -> Any:
    """Applies `fn(accumulator, row)` from the first row to the last.

    Without an initializer, the accumulator starts as the first row.
    """
    return _fold(fn, elems, initializer, back_prop, name or "foldl", reverse=False)


def foldr(
    fn: Callable[[Any, Any], Any],
    elems: Any,
    initializer: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    name: str | None = None,
) -> Any:
    """Like `foldl`, from the last row to the first."""
    return _fold(fn, elems, initializer, back_prop, name or "foldr", reverse=True)
