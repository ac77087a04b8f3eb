"""tf.function."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from headrace.tracing.function import Function, Options

__all__ = ["function"]


def function(
    func: Callable[..., Any] | None = None,
    input_signature: Sequence[Any] | None = None,
    autograph: bool = True,
    jit_compile: bool | None = None,
    reduce_retracing: bool = False,
    experimental_implements: Any = None,
    experimental_autograph_options: Any = None,
    experimental_attributes: Any = None,
    experimental_relax_shapes: bool | None = None,
    experimental_compile: bool | None = None,
    experimental_follow_type_hints: bool | None = None,
) -> Any:
    """Makes a Python function run as a compiled graph. Without `func`, returns the decorator.

    The function is traced once for each combination of its tensors' dtypes and shapes and its
    other arguments' values. `input_signature` fixes one trace for all calls, and `reduce_retracing`
    leaves open the sizes that are seen to vary. It is compiled whatever `jit_compile` says.
    """
    if experimental_implements is not None or experimental_attributes:
        raise NotImplementedError(
            "experimental_implements and experimental_attributes are not implemented."
        )
    if input_signature is not None and not isinstance(input_signature, list | tuple):
        raise TypeError(f"input_signature must be a list or tuple, not {input_signature!r:.80}.")
    options = Options(
        None if input_signature is None else tuple(input_signature),
        autograph,
        experimental_autograph_options,
        reduce_retracing or bool(experimental_relax_shapes),
    )

    def decorate(python_function: Callable[..., Any]) -> Function:
        made = Function(python_function, options)
        made.check_input_signature()
        return made

    return decorate if func is None else decorate(func)
