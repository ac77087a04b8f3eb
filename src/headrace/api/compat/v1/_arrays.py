"""The array and control-flow functions whose behaviour, and not only signature, has changed."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import headrace as tf
from headrace.core import dtypes, nest
from headrace.core.conversion import convert_together
from headrace.core.dtypes import DType
from headrace.core.registry import OPS
from headrace.core.shapes import Dimension
from headrace.core.tensor import Tensor

__all__ = [
    "Dimension",
    "Print",
    "batch_to_space",
    "cond",
    "constant",
    "div",
    "space_to_batch",
    "to_double",
    "to_float",
    "to_int32",
    "to_int64",
    "where",
    "while_loop",
]


def constant(
    value: Any,
    dtype: Any = None,
    shape: Any = None,
    name: str = "Const",
    verify_shape: bool = False,
) -> Tensor:
    """A constant. If `shape` needs more values than are given, the last fills the rest."""
    if shape is not None:
        value = tf.make_ndarray(tf.make_tensor_proto(value, dtype, shape, verify_shape))
    return tf.constant(value, dtype, name=name)


def where(condition: Any, x: Any = None, y: Any = None, name: str | None = None) -> Tensor:
    """Like tf.where, but nothing broadcasts, and a vector condition chooses whole rows."""
    if x is None or y is None:
        return tf.where(condition, x, y, name)
    return OPS["Select"](condition, x, y, name=name)


def div(x: Any, y: Any, name: str | None = None) -> Tensor:
    """Floor division of integers, and true division of other numbers."""
    x, y = convert_together([x, y])
    return OPS["FloorDiv" if x.dtype.is_integer else "RealDiv"](x, y, name=name)


def _caster(dtype: DType, default_name: str) -> Callable[..., Tensor]:
    def cast(x: Any, name: str = default_name) -> Tensor:
        return tf.cast(x, dtype, name)

    cast.__doc__ = f"Casts to {dtype.name}."
    return cast


to_float = _caster(dtypes.float32, "ToFloat")
to_double = _caster(dtypes.float64, "ToDouble")
to_int32 = _caster(dtypes.int32, "ToInt32")
to_int64 = _caster(dtypes.int64, "ToInt64")


def batch_to_space(
    input: Any, crops: Any, block_size: Any, name: str | None = None, block_shape: Any = None
) -> Tensor:
    """Moves square blocks of pixels from the batch axis into a batch of images."""
    return tf.batch_to_space(input, [block_size or block_shape] * 2, crops, name)


def space_to_batch(
    input: Any,
    paddings: Any,
    block_size: Any = None,
    name: str | None = None,
    block_shape: Any = None,
) -> Tensor:
    """Moves square blocks of pixels from a batch of images into the batch axis."""
    return tf.space_to_batch(input, [block_size or block_shape] * 2, paddings, name)


def _unwrapped(result: Any) -> Any:
    return result[0] if type(result) in (list, tuple) and len(result) == 1 else result


def cond(
    pred: Any,
    true_fn: Any = None,
    false_fn: Any = None,
    strict: bool = False,
    name: str | None = None,
    fn1: Any = None,
    fn2: Any = None,
) -> Any:
    """Like tf.cond, but unless `strict`, a result that is a list of one loses the list."""
    if (true_fn and fn1) or (false_fn and fn2):
        raise TypeError("fn1 and fn2 are synonyms of true_fn and false_fn: give only one of each.")
    result = tf.cond(pred, true_fn or fn1, false_fn or fn2, name)
    return result if strict else _unwrapped(result)


def while_loop(
    cond: Any,
    body: Any,
    loop_vars: Any,
    shape_invariants: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    name: str | None = None,
    maximum_iterations: Any = None,
    return_same_structure: bool = False,
) -> Any:
    """Like tf.while_loop, but unless `return_same_structure`, one variable is returned bare."""
    options = parallel_iterations, back_prop, swap_memory, maximum_iterations, name
    result = tf.while_loop(cond, body, loop_vars, shape_invariants, *options)
    leaves = nest.flatten(result)
    return leaves[0] if len(leaves) == 1 and not return_same_structure else result


def Print(
    input_: Any,
    data: Any,
    message: str | None = None,
    first_n: int | None = None,
    summarize: int | None = None,
    name: str | None = None,
) -> Tensor:
    """Returns `input_`, and writes the message and `data` to stderr whenever that is computed."""
    given = {"message": message, "first_n": first_n, "summarize": summarize}
    attrs: dict[str, Any] = {key: value for key, value in given.items() if value is not None}
    return OPS["Print"](input_, data, name=name, **attrs)
