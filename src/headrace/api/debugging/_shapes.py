"""Assertions about ranks, shapes and dtypes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import reduce
from operator import or_
from typing import Any

import numpy as np

from headrace.api.debugging._values import Assert, Check
from headrace.api.top.graphs import group
from headrace.composites.checks import scoped
from headrace.core import dtypes
from headrace.core.conversion import convert, is_tensor_like
from headrace.core.dtypes import DType, as_dtype
from headrace.core.registry import OPS
from headrace.core.tensor import Tensor
from headrace.ops.sizes import size_along


def _prefixed(message: Any, text: str) -> str:
    return f"{message}: {text}" if message else text


def _static(value: Any) -> Any:
    """A rank or size as an int if it is known, and else as a scalar tensor."""
    tensor = convert(value)
    if tensor.dtype is not dtypes.int32:
        raise TypeError(f"A rank or size must be int32, not {tensor.dtype.name}.")
    if tensor.shape.rank not in (0, None):
        raise ValueError(f"A rank or size must be a scalar, but has shape {tensor.shape}.")
    return tensor if (known := tensor.settled_spec.ints()) is None else known[0]


def _equal(a: Any, b: Any) -> Any:
    return a == b if isinstance(a, int) and isinstance(b, int) else OPS["Equal"](a, b)


def _rank(x: Tensor) -> Any:
    return OPS["Rank"](x) if x.shape.rank is None else x.shape.rank


def _require(
    holds: Any, x: Tensor, demand: str, message: Any, data: Any = None, summarize: Any = None
) -> Check:
    """Raises ValueError if the answer is known now, and otherwise adds an assertion."""
    text = _prefixed(message, f"The tensor must have {demand}, but has shape")
    if isinstance(holds, Tensor):
        return Assert(
            holds, data or [text, OPS["Shape"](x)], -1 if summarize is None else summarize
        )
    if not holds:
        raise ValueError(f"{text} {x.shape}.")
    return None


def _check_rank(x: Any, holds: Callable[[Any], Any], demand: str, message: Any, name: Any) -> Check:
    x = convert(x)
    return _together([_require(holds(_rank(x)), x, demand, message)], name)


def _together(checks: Iterable[Check], name: str | None) -> Check:
    return group(*filter(None, checks), name=name)


def assert_rank(x: Any, rank: Any, message: str | None = None, name: str | None = None) -> Check:
    """Asserts that x has this rank."""
    rank = _static(rank)
    return _check_rank(x, lambda own: _equal(own, rank), f"rank {rank}", message, name)


def assert_rank_at_least(
    x: Any, rank: Any, message: str | None = None, name: str | None = None
) -> Check:
    """Asserts that x has this rank or a higher one."""
    rank = _static(rank)
    return _check_rank(x, lambda own: own >= rank, f"rank {rank} or more", message, name)


def assert_rank_in(
    x: Any, ranks: Iterable[Any], message: str | None = None, name: str | None = None
) -> Check:
    """Asserts that x has one of these ranks."""
    allowed = [_static(rank) for rank in ranks]

    def holds(own: Any) -> Any:
        return reduce(or_, (_equal(own, rank) for rank in allowed), False)

    return _check_rank(x, holds, f"a rank in {allowed}", message, name)


@scoped
def assert_scalar(tensor: Any, message: str | None = None, name: str | None = None) -> Tensor:
    """Returns the tensor, or raises ValueError unless it is known to be a scalar."""
    tensor = convert(tensor)
    _require(tensor.shape.rank == 0, tensor, "rank 0", message)
    return tensor


def assert_shapes(
    shapes: Any,
    data: Any = None,
    summarize: int | None = None,
    message: str | None = None,
    name: str | None = None,
) -> Check:
    """Asserts the shapes in a list of pairs such as `(x, ("N", 3))`.

    A size is an integer, a name that must mean the same everywhere, or None or "." for any. A first
    entry of ... or "*" stands for any leading axes. A scalar counts as having shape (1,).
    """
    named: dict[Any, Any] = {}
    checks = []
    for x, shape in shapes.items() if isinstance(shapes, Mapping) else shapes:
        if shape is not None:
            x = convert(x)
            for holds, demand in _shape_demands(x, list(shape), named):
                checks.append(_require(holds, x, demand, message, data, summarize))
    return _together(checks, name)


def _shape_demands(x: Tensor, sizes: list[Any], named: dict[Any, Any]) -> Iterator[tuple[Any, str]]:
    wildcards = [size is ... or (isinstance(size, str) and size == "*") for size in sizes]
    if any(wildcards[1:]):
        raise ValueError(f"... or '*' can only come first in a shape, unlike in {sizes}.")
    sizes, rank = sizes[any(wildcards) :], _rank(x)
    if any(wildcards):
        yield rank >= len(sizes), f"rank {len(sizes)} or more"
    elif len(sizes) > 1:
        yield _equal(rank, len(sizes)), f"rank {len(sizes)}"
    else:
        yield rank <= 1, f"rank {len(sizes)}"
        x, sizes = x if x.shape.rank == 1 else OPS["Reshape"](x, [-1]), sizes or [1]
    for axis, size in enumerate(sizes, -len(sizes)):
        if size is None or (isinstance(size, str) and size == "."):
            continue
        own = size_along(x, axis)
        is_number = (
            is_tensor_like(size) or isinstance(size, int | np.integer) or str(size).isdigit()
        )
        wanted = (
            _static(size if is_tensor_like(size) else int(size))
            if is_number
            else named.setdefault(size, own)
        )
        if wanted is not own:
            label = f"{size} = {wanted}" if isinstance(wanted, int) and not is_number else size
            yield _equal(own, wanted), f"size {label} along axis {axis}"


@scoped
def assert_type(
    tensor: Any, tf_type: Any, message: str | None = None, name: str | None = None
) -> None:
    """Raises TypeError unless the tensor has this dtype."""
    dtype, wanted = _dtype(tensor), as_dtype(tf_type)
    if dtype is not wanted:
        raise TypeError(_prefixed(message, f"The tensor must be {wanted.name}, not {dtype.name}."))


@scoped
def assert_integer(x: Any, message: str | None = None, name: str | None = None) -> None:
    """Raises TypeError unless the tensor has an integer dtype."""
    if not (dtype := _dtype(x)).is_integer:
        raise TypeError(_prefixed(message, f"The tensor must hold integers, not {dtype.name}."))


def _dtype(value: Any) -> DType:
    own = getattr(value, "dtype", None)
    return own if isinstance(own, DType) else convert(value).dtype


def assert_same_float_dtype(tensors: Sequence[Any] | None = None, dtype: Any = None) -> DType:
    """The one float dtype that the tensors have, which must be `dtype` if given; else float32."""
    found = {_dtype(tensor) for tensor in tensors or () if tensor is not None}
    found |= set() if dtype is None else {as_dtype(dtype)}
    if len(found) > 1 or not found <= dtypes.FLOATS:
        raise ValueError(f"One float dtype is needed, not {sorted(each.name for each in found)}.")
    return found.pop() if found else dtypes.float32


def assert_proper_iterable(values: Any) -> None:
    """Raises TypeError unless this is an iterable other than a tensor, an array or a string."""
    if isinstance(values, Tensor | np.ndarray | str | bytes) or not isinstance(values, Iterable):
        raise TypeError(f"A list or the like is needed, not a {type(values).__name__}.")


def is_numeric_tensor(tensor: Any) -> bool:
    """Whether this is a tensor of integers, floats or complex numbers."""
    return isinstance(tensor, Tensor) and tensor.dtype.is_numeric
