"""Expressions and builtins that cannot work on a tensor without a value, in terms of ops."""

from __future__ import annotations

import builtins
import sys
from collections.abc import Callable
from functools import reduce
from typing import Any

from headrace.composites.tensor_array import TensorArray
from headrace.core import dtypes
from headrace.core.conversion import convert, convert_together, is_tensor_like
from headrace.core.dtypes import DType
from headrace.core.registry import OPS
from headrace.core.tensor import EagerTensor, executing_eagerly
from headrace.graph.branches import cond
from headrace.graph.carried import here
from headrace.ops.elementwise import cast_to
from headrace.ops.sizes import size_along
from headrace.tracing.autograph.iteration import Counter, Zipped, source_of
from headrace.tracing.autograph.rewrite import FRAME, RUNTIME
from headrace.tracing.autograph.staging import as_condition, is_staged
from headrace.tracing.callbacks import call_numpy

Thunk = Callable[[], Any]


def and_(first: Any, *rest: Thunk) -> Any:
    if not rest:
        return first
    if is_staged(first):
        return cond(first, lambda: and_(rest[0](), *rest[1:]), lambda: first)
    return first and and_(rest[0](), *rest[1:])


def or_(first: Any, *rest: Thunk) -> Any:
    if not rest:
        return first
    if is_staged(first):
        return cond(first, lambda: first, lambda: or_(rest[0](), *rest[1:]))
    return first or or_(rest[0](), *rest[1:])


def not_(value: Any) -> Any:
    return OPS["LogicalNot"](value) if is_staged(value) else not value


def equal(a: Any, b: Any) -> Any:
    return OPS["Equal"](a, b) if is_staged(a) or is_staged(b) else a == b


def not_equal(a: Any, b: Any) -> Any:
    return OPS["NotEqual"](a, b) if is_staged(a) or is_staged(b) else a != b


def choose(test: Any, if_true: Thunk, if_false: Thunk) -> Any:
    if is_staged(test):
        return cond(as_condition(test, "if"), if_true, if_false)
    return if_true() if test else if_false()


def chain(left: Any, compare: Callable[[Any, Any], Any], operand: Thunk, *rest: Any) -> Any:
    """A chain of comparisons such as `a < b < c`, which evaluates each operand once."""
    right = operand()
    return and_(compare(left, right), *([lambda: chain(right, *rest)] if rest else []))


def assert_(test: Any, message: Thunk = lambda: "An assert statement failed.") -> Any:
    """What Python should assert. For a tensor, the check goes into the graph instead."""
    if not _lacks_value(test):
        return test
    OPS["Assert"](as_condition(test, "assert"), [_text_or_tensor(message())])
    return True


def _text_or_tensor(value: Any) -> Any:
    return value if is_tensor_like(value) else str(value)


def _lacks_value(value: Any) -> bool:
    return is_staged(value) and not isinstance(value, EagerTensor)


def _number(builtin: Callable[..., Any], dtype: DType) -> Callable[..., Any]:
    def overload(*args: Any, **kwargs: Any) -> Any:
        if len(args) != 1 or kwargs or not is_staged(args[0]):
            return builtin(*args, **kwargs)
        return cast_to(convert(args[0]), dtype)

    return overload


def _len(sized: Any, /) -> Any:
    if isinstance(sized, TensorArray):
        return sized.size()
    if not is_staged(sized):
        return len(sized)
    if sized.shape.rank == 0:
        raise ValueError(f"The scalar {sized!r} has no length.")
    return size_along(convert(sized), 0)


def _range(*args: Any) -> Any:
    if not any(map(is_staged, args)) or len(args) > 3:
        return range(*args)
    start, limit, *step = convert_together([0, *args] if len(args) == 1 else args)
    delta = step[0] if step else convert(1, start.dtype)
    # Python's ranges may be empty, whereas the op refuses a limit on the wrong side of the start.
    upper, lower = OPS["Maximum"](start, limit), OPS["Minimum"](start, limit)
    return OPS["Range"](start, OPS["SelectV2"](delta > 0, upper, lower) if step else upper, delta)


def _extreme(builtin: Callable[..., Any], pairwise: str, reduction: str) -> Callable[..., Any]:
    def overload(*args: Any, **kwargs: Any) -> Any:
        items = args[0] if len(args) == 1 and isinstance(args[0], list | tuple) else args
        if not any(map(is_staged, items)) or kwargs:
            return builtin(*args, **kwargs)
        tensors = convert_together(items)
        rank = 1 if items is args and len(args) == 1 else 0
        if any(tensor.shape.rank not in (rank, None) for tensor in tensors):
            shapes = ", ".join(str(tensor.shape) for tensor in tensors)
            raise ValueError(f"{builtin.__name__} takes one vector or some scalars, not {shapes}.")
        return OPS[reduction](tensors[0], 0) if rank else reduce(OPS[pairwise], tensors)

    return overload


def _truth(builtin: Callable[..., Any], reduction: str) -> Callable[..., Any]:
    def overload(iterable: Any, /) -> Any:
        is_vector = _lacks_value(iterable) and iterable.shape.rank == 1
        return OPS[reduction](iterable, 0) if is_vector else builtin(iterable)

    return overload


def _sorted(iterable: Any, /, *, key: Any = None, reverse: bool = False) -> Any:
    if not is_staged(iterable):
        return sorted(iterable, key=key, reverse=reverse)
    if key is not None:
        raise NotImplementedError("sorted() of a tensor with a key is not implemented.")
    if iterable.shape.rank not in (1, None):
        raise ValueError(f"sorted() takes a vector, but this has shape {iterable.shape}.")
    descending, _ = OPS["TopKV2"](iterable, size_along(convert(iterable), 0))
    return descending if reverse else descending[::-1]


def _needs_graph_loop(iterable: Any) -> bool:
    """Python can enumerate or zip a tensor of known length, and then the loop is unrolled."""
    if is_tensor_like(iterable) and (iterable.shape.rank == 0 or iterable.shape[0] is not None):
        return False
    return source_of(iterable) is not None


def _enumerate(iterable: Any, start: Any = 0) -> Any:
    if not _needs_graph_loop(iterable):
        return enumerate(iterable, start)
    first = convert(start)
    return _zip(
        Counter(first, convert(first.dtype.max, first.dtype), convert(1, first.dtype)), iterable
    )


def _zip(*iterables: Any, strict: bool = False) -> Any:
    if not strict and any(map(_needs_graph_loop, iterables)):
        sources = [source for source in map(source_of, iterables) if source is not None]
        if len(sources) == len(iterables):
            return Zipped(sources)
    return zip(*iterables, strict=strict)


def _locals() -> dict[str, Any]:
    variables = sys._getframe(1).f_locals
    return {name: value for name, value in variables.items() if name not in (FRAME, RUNTIME)}


def print_(*objects: Any, **options: Any) -> None:
    """Prints when the graph runs, if there is a tensor to print."""
    places = [place for place, item in enumerate(objects) if is_staged(item)]
    if not places:
        return builtins.print(*objects, **options)

    def show(*arrays: Any) -> None:
        values = (a.decode() if isinstance(a, bytes) else a for a in arrays)
        given = dict(zip(places, values, strict=True))
        print(*(given.get(i, item) for i, item in enumerate(objects)), **options)

    call_numpy(show, [convert(objects[place]) for place in places], ())
    return None


def set_loop_options(
    parallel_iterations: int = 10,
    swap_memory: bool = False,
    maximum_iterations: Any = None,
    shape_invariants: Any = (),
) -> None:
    """As the first statement of a loop, gives it the options of tf.while_loop.

    `shape_invariants` is a list of pairs of a loop variable and its shape. A loop that Python runs
    has no use for any of them.
    """


def _misplaced_loop_options(*args: Any, **kwargs: Any) -> None:
    if not executing_eagerly():
        raise ValueError(
            f"set_loop_options must be the first statement of a loop, under that name.{here()}"
        )


OVERLOADS: dict[Any, Callable[..., Any]] = {
    all: _truth(all, "All"),
    any: _truth(any, "Any"),
    enumerate: _enumerate,
    float: _number(float, dtypes.float32),
    int: _number(int, dtypes.int32),
    len: _len,
    locals: _locals,
    max: _extreme(max, "Maximum", "Max"),
    min: _extreme(min, "Minimum", "Min"),
    range: _range,
    set_loop_options: _misplaced_loop_options,
    sorted: _sorted,
    zip: _zip,
}
