"""Python functions as ops."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace.core import nest
from headrace.core.conversion import convert
from headrace.core.dtypes import as_dtype
from headrace.core.tensor import Tensor, executing_eagerly
from headrace.core.type_spec import TensorSpec, TypeSpec
from headrace.graph.carried import as_carried, carried_spec, components, rebuild
from headrace.graph.graph import newest_operation
from headrace.tracing.autograph.conversion import EXEMPT
from headrace.tracing.callbacks import call_eagerly, call_numpy

__all__ = ["numpy_function", "py_function"]


def py_function(
    func: Any = None, inp: Any = None, Tout: Any = None, name: str | None = None
) -> Any:
    """Calls `func(*inp)` on eager tensors, even from within a graph. Gradients pass through it.

    `Tout` is a dtype or spec, or a list of them. Without `inp`, this is a decorator.
    """
    if func is None or inp is None:
        return _decorating(py_function, func, inp, Tout=Tout, name=name)
    specs = [s if isinstance(s, TypeSpec) else TensorSpec(None, s) for s in _outputs(func, Tout)]
    values = [as_carried(value, "An input of tf.py_function") for value in inp]
    given = list(map(carried_spec, values))

    def on_components(*tensors: Tensor) -> Any:
        result = func(*rebuild(given, tensors))
        is_composite = any(not isinstance(spec, TensorSpec) for spec in specs)
        return components(result) if is_composite else result

    dtypes = [spec.dtype for spec in components(specs)]
    results = rebuild(specs, call_eagerly(on_components, components(values), dtypes, name))
    return _as_declared(results, Tout)


def numpy_function(
    func: Any = None,
    inp: Any = None,
    Tout: Any = None,
    stateful: bool = True,
    name: str | None = None,
) -> Any:
    """Calls `func(*inp)` on NumPy arrays, even from within a graph. It has no gradient.

    `Tout` is a dtype or a list of them. Without `inp`, this is a decorator.
    """
    if func is None or inp is None:
        return _decorating(numpy_function, func, inp, Tout=Tout, stateful=stateful, name=name)
    dtypes = [as_dtype(dtype) for dtype in _outputs(func, Tout)]
    if not executing_eagerly():
        return _as_declared(call_numpy(func, inp, dtypes, stateful, name), Tout)
    values = nest.flatten(func(*map(np.array, inp)))
    results = [None if value is None else convert(value) for value in values]
    return results[0] if len(results) == 1 else results


def _outputs(func: Any, declared: Any) -> Sequence[Any]:
    if not callable(func):
        raise ValueError(f"func must be callable, but is {func!r:.80}.")
    if declared is None:
        raise TypeError("Tout is needed: the dtype of each result.")
    return declared if isinstance(declared, list | tuple) else [declared]


def _as_declared(results: list[Any], declared: Any) -> Any:
    if not results and not executing_eagerly():
        return newest_operation()
    return results if isinstance(declared, list | tuple) else results[0]


def _decorating(caller: Callable[..., Any], func: Any, inp: Any, **options: Any) -> Any:
    if inp is not None or options["Tout"] is None:
        raise TypeError(f"As a decorator, tf.{caller.__name__} needs Tout and takes no inp.")

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def wrapper(*args: Any) -> Any:
            return caller(function, args, **options)

        setattr(wrapper, EXEMPT, True)
        return wrapper

    return decorate if func is None else decorate(func)
