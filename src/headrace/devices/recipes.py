"""Runs small eager composite ops as flat lists of NumPy kernels.

Most of the time of a body on small tensors goes to conversions, dispatch and shape arithmetic. Once
the same shapes have come a few times, the body is traced and only its kernels are kept. They are
the kernels that the body would have run, so the results have the same bits.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import numpy as np

from headrace.core.borrowed import lasting
from headrace.core.errors import NotStaticError, OpError
from headrace.core.inference import fold, infer
from headrace.core.op import Call, Kind, dispatch, evaluate
from headrace.core.spec import MOST_SIZES, Array, Spec
from headrace.core.state import Tracer, state, using_stack
from headrace.core.tensor import AbstractTensor, EagerTensor, Tensor

_CALLS_BEFORE_TRACING, _MOST_KEYS = 3, 4096

# For each kind of call: how often it has come, then its recipe, or None if it can have none.
_known: dict[Hashable, int | Recipe | None] = {}


def run_body(call: Call, attrs: Hashable) -> tuple[Tensor, ...]:
    """Does what `evaluate` does. `attrs` stands for the call's attributes."""
    key = call.op, attrs, *[_described(tensor) for tensor in call.inputs]
    entry = _known.get(key, 0)
    if isinstance(entry, Recipe):
        try:
            return entry.run(call)
        except (OpError, ValueError, IndexError, TypeError, MemoryError):
            pass  # The body will raise it again, in its own words.
    outputs = evaluate(call)
    if isinstance(entry, int):
        if len(_known) >= _MOST_KEYS:
            _known.clear()
        _known[key] = entry + 1 if entry < _CALLS_BEFORE_TRACING else _traced(call)
    return outputs


def _is_structural(tensor: Tensor) -> bool:
    return tensor.dtype.kind == "i" and tensor._array.size <= MOST_SIZES


def _described(tensor: Tensor) -> Hashable:
    array = tensor._array
    return tensor.dtype, array.shape, _is_structural(tensor) and array.tobytes()


def _traced(call: Call) -> Recipe | None:
    try:
        return Recipe(call)
    except (NotStaticError, OpError):
        return None


class Recipe(Tracer):
    def __init__(self, call: Call) -> None:
        # A place for each input, constant and result, and how to fill those of the results.
        self._slots: list[Array | None] = []
        self._steps: list[tuple[Callable[..., Any], list[int], int, Any, bool]] = []
        self._places: dict[int, tuple[int, Tensor]] = {}
        specs = (
            Spec(x.dtype, x._array.shape, lasting(x._array) if _is_structural(x) else None)
            for x in call.inputs
        )
        outputs = self._expand(Call(call.op, list(map(self._new, specs)), call.attrs))
        self._outputs = [(self._place(tensor), tensor.dtype) for tensor in outputs]
        self._places.clear()

    def run(self, call: Call) -> tuple[Tensor, ...]:
        slots: list[Any] = self._slots.copy()
        slots[: len(call.inputs)] = [tensor._array for tensor in call.inputs]
        quietly = state.quietly
        for kernel, sources, target, dtype, is_bare in self._steps:
            if is_bare:
                slots[target] = np.asarray(quietly(kernel, *[slots[n] for n in sources]), dtype)
            else:
                results = kernel([slots[n] for n in sources])
                slots[target : target + len(results)] = results
        return tuple([EagerTensor(slots[place], dtype) for place, dtype in self._outputs])

    def _new(self, spec: Spec) -> Tensor:
        tensor = AbstractTensor(spec)
        self._places[id(tensor)] = len(self._slots), tensor
        self._slots.append(spec.constant)
        return tensor

    def _place(self, tensor: Tensor) -> int:
        if isinstance(tensor, EagerTensor):
            self._slots.append(tensor._array)
            return len(self._slots) - 1
        return self._places[id(tensor)][0]

    def _expand(self, call: Call) -> tuple[Tensor, ...]:
        assert call.op.body is not None
        with using_stack(self):
            return tuple(call.op.apply(call.op.body, call.inputs, call.attrs))

    def intercept(self, call: Call) -> tuple[Tensor, ...]:
        op, given = call.op, [tensor.spec for tensor in call.inputs]
        if op.stateful:
            raise NotStaticError
        specs = infer(op, given, call.attrs)
        counts = [spec.shape.num_elements() for spec in (*given, *specs)]
        largest = max((np.inf if count is None else count for count in counts), default=0)
        if op.foldable and largest <= MOST_SIZES:
            specs = fold(op, given, call.attrs) or specs
        if all(spec.constant is not None for spec in specs):
            return tuple(map(self._new, specs))
        is_small = largest < op.compiled_from
        if is_small and op.numpy_kernel is None:
            return self._expand(call)
        sources, signature = list(map(self._place, call.inputs)), op.signature
        is_bare = (
            is_small and op.kind is Kind.CORE and signature.single and not signature.takes_lists
        )
        if is_bare and op.numpy_kernel is not None:
            kernel: Callable[..., Any] = partial(op.numpy_kernel, **call.attrs)
        else:
            kernel = partial(_dispatched, op, call.attrs, [spec.dtype for spec in given])
        self._steps.append((kernel, sources, len(self._slots), specs[0].dtype.numpy, is_bare))
        return tuple(map(self._new, specs))


def _dispatched(op: Any, attrs: Any, dtypes: list[Any], arrays: list[Array]) -> list[Array]:
    return [y._array for y in dispatch(Call(op, list(map(EagerTensor, arrays, dtypes)), attrs))]
