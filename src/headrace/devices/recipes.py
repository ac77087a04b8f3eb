"""Runs small eager computations as flat lists of NumPy kernels.

Most of the time of a composite op's body, or of a backward pass, on small tensors goes to
conversions, dispatch and shape arithmetic. Once the same shapes have come a few times, the function
is traced and only its kernels are kept. They are the kernels that it would have run, so the results
have the same bits.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from headrace.core.borrowed import lasting
from headrace.core.errors import NotStaticError, OpError
from headrace.core.inference import fold, infer
from headrace.core.op import Call, dispatch
from headrace.core.picking import picker
from headrace.core.spec import MOST_SIZES, Array, Spec
from headrace.core.state import Tracer, state, using_stack
from headrace.core.tensor import AbstractTensor, EagerTensor, Tensor

# It has no effects, and returns tensors or None.
Function: TypeAlias = Callable[[Sequence[Tensor]], Sequence[Any]]

_CALLS_BEFORE_TRACING, _MOST_KEYS, _MOST_FOLDED = 4, 4096, 256

# For each kind of call: how often it has come, then its recipe, or None if it can have none.
_known: dict[Hashable, int | Recipe | None] = {}


def replayed(
    name: Hashable, function: Function, inputs: Sequence[Tensor], most_sizes: int = MOST_SIZES
) -> Sequence[Any] | None:
    """The function's results, or None if the caller has to work them out this time.

    Functions of one `name` are alike. They may depend on the shapes of their inputs, and on the
    values of integer ones with up to `most_sizes` elements.
    """
    parts, arrays = [name], []
    for tensor in inputs:
        arrays.append(array := tensor._array)
        parts += tensor.dtype, array.shape
        if tensor.dtype.kind == "i" and array.size <= most_sizes:
            parts.append(array.tobytes())
    try:
        entry = _known.get(key := tuple(parts), 0)
    except TypeError:  # An attribute was given as a list.
        return None
    if type(entry) is int:
        if len(_known) >= _MOST_KEYS:
            _known.clear()
        is_due = entry >= _CALLS_BEFORE_TRACING
        entry = _known[key] = _traced(function, inputs, most_sizes) if is_due else entry + 1
    if not isinstance(entry, Recipe):
        return None
    try:
        return entry.run(arrays)
    except (OpError, ValueError, IndexError, TypeError, MemoryError):
        return None  # The function will raise it again, in its own words.


def _traced(function: Function, inputs: Sequence[Tensor], most_sizes: int) -> Recipe | None:
    specs = []
    for x in inputs:
        is_sizes = x.dtype.kind == "i" and x._array.size <= most_sizes
        specs.append(replace(x.spec, value=lasting(x._array) if is_sizes else None))
    try:
        return Recipe(function, specs)
    except Exception:
        return None  # It needs values, or is at fault. Either will show when it is run.


class Recipe(Tracer):
    def __init__(self, function: Function, specs: Sequence[Spec]) -> None:
        # A place for each input, constant and result, and how to fill those of the results.
        self._slots: list[Any] = []
        self._steps: list[tuple[Callable[..., Any], Callable[..., Any], int, Any]] = []
        self._places: dict[int, tuple[int, Tensor]] = {}
        with using_stack(self):
            outputs = function([*map(self._new, specs)])
        self._outputs = [None if y is None else (self._place(y), y.dtype) for y in outputs]
        self._places.clear()

    def run(self, arrays: list[Array]) -> list[Tensor | None]:
        slots, quietly = arrays + self._slots[len(arrays) :], state.quietly
        for kernel, operands, target, dtype in self._steps:
            if dtype is not None:
                slots[target] = quietly(np.asarray, quietly(kernel, *operands(slots)), dtype)
            else:
                results = kernel(operands(slots))
                slots[target : target + len(results)] = results
        return [each and EagerTensor(slots[each[0]], each[1]) for each in self._outputs]

    def _new(self, spec: Spec) -> Tensor:
        tensor = AbstractTensor(spec)
        self._places[id(tensor)] = len(self._slots), tensor
        self._slots.append(spec.constant)
        return tensor

    def _place(self, tensor: Tensor) -> int:
        if type(tensor) is EagerTensor:
            self._slots.append(tensor._array)
            return len(self._slots) - 1
        return self._places[id(tensor)][0]

    def intercept(self, call: Call) -> tuple[Tensor, ...]:
        op, given = call.op, [tensor.spec for tensor in call.inputs]
        if op.stateful:
            raise NotStaticError
        specs = infer(op, given, call.attrs)
        counts = [spec.shape.num_elements() for spec in (*given, *specs)]
        largest = max((np.inf if count is None else count for count in counts), default=0)
        if op.foldable and largest <= _MOST_FOLDED:
            specs = fold(op, given, call.attrs) or specs
        if all(spec.constant is not None for spec in specs):
            return tuple(map(self._new, specs))
        is_small = largest < op.compiled_from
        if is_small and op.numpy_kernel is None:
            assert op.body is not None
            with using_stack(self):
                return tuple(op.apply(op.body, call.inputs, call.attrs))
        operands, signature = picker([*map(self._place, call.inputs)]), op.signature
        is_bare = is_small and signature.single and not signature.takes_lists
        if is_bare and op.numpy_kernel and op.runs_unchecked:
            kernel, dtype = partial(op.numpy_kernel, **call.attrs), specs[0].dtype.numpy
        else:
            kernel, dtype = partial(_dispatched, op, call.attrs, [x.dtype for x in given]), None
        self._steps.append((kernel, operands, len(self._slots), dtype))
        return tuple(map(self._new, specs))


def _dispatched(op: Any, attrs: Any, dtypes: list[Any], arrays: Sequence[Array]) -> list[Array]:
    return [y._array for y in dispatch(Call(op, list(map(EagerTensor, arrays, dtypes)), attrs))]
