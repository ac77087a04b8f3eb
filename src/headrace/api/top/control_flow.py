"""Branches and loops that work both eagerly and in graphs."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from headrace.composites.tensor_array import TensorArray, TensorArraySpec
from headrace.core import dtypes, nest
from headrace.core.conversion import convert
from headrace.core.registry import OPS
from headrace.core.tensor import Tensor, executing_eagerly
from headrace.graph import branches, loops
from headrace.graph.scopes import name_scope

__all__ = ["TensorArray", "TensorArraySpec", "case", "cond", "switch_case", "while_loop"]

Thunk = Callable[[], Any]


def require_callables(**functions: Any) -> None:
    for name, function in functions.items():
        if not callable(function):
            raise TypeError(f"{name} must be callable, but is {function!r:.80}.")


def cond(pred: Any, true_fn: Any = None, false_fn: Any = None, name: str | None = None) -> Any:
    """Returns `true_fn()` if the scalar `pred` is true, and `false_fn()` otherwise."""
    require_callables(true_fn=true_fn, false_fn=false_fn)
    return branches.cond(pred, true_fn, false_fn, name)


def case(
    pred_fn_pairs: Any,
    default: Thunk | None = None,
    exclusive: bool = False,
    strict: bool = False,
    name: str | None = "case",
) -> Any:
    """Calls the function of the first true predicate, or else `default`, or else the last one.

    With `exclusive`, two true predicates are an error. Unless `strict`, an eager result that is a
    list or tuple of one item is unwrapped.
    """
    pairs = list(pred_fn_pairs.items()) if isinstance(pred_fn_pairs, Mapping) else pred_fn_pairs
    if not isinstance(pairs, list | tuple) or not all(map(_is_predicate_pair, pairs)):
        raise TypeError(f"tf.case needs pairs of a bool tensor and a function, not {pairs!r:.200}.")
    if not pairs and default is None:
        raise ValueError("tf.case needs at least one pair, or a default.")
    with name_scope(name or "case"):
        predicates = [branches.scalar_condition(pred, "A predicate") for pred, _ in pairs]
        functions = [function for _, function in pairs] + ([] if default is None else [default])
        require_callables(default=functions[-1])
        index = convert(len(pairs))
        for number, predicate in reversed(list(enumerate(predicates))):
            index = OPS["SelectV2"](predicate, number, index)
        if pairs and (exclusive or default is None):
            _check_count(predicates, at_most_one=exclusive, at_least_one=default is None)
        result = branches.switch(index, functions)
    is_single = isinstance(result, list | tuple) and len(result) == 1
    return result[0] if is_single and not strict and executing_eagerly() else result


def _is_predicate_pair(pair: Any) -> bool:
    if not isinstance(pair, tuple) or len(pair) != 2:
        return False
    return getattr(pair[0], "dtype", None) == dtypes.bool and callable(pair[1])


def _check_count(predicates: Sequence[Tensor], at_most_one: bool, at_least_one: bool) -> None:
    flags = OPS["Pack"](predicates)
    count = OPS["Sum"](OPS["Cast"](flags, DstT=dtypes.int32), 0)
    if at_most_one:
        OPS["Assert"](count <= 1, ["tf.case is exclusive, but the predicates are", flags])
    if at_least_one:
        OPS["Assert"](count >= 1, ["tf.case has no default, but the predicates are", flags])


def switch_case(
    branch_index: Any,
    branch_fns: Any,
    default: Thunk | None = None,
    name: str | None = "switch_case",
) -> Any:
    """Calls the function at an index. For any other index, calls `default` or else the last one.

    `branch_fns` is a list of functions, or a dict or list of pairs whose keys count up from 0.
    """
    if not isinstance(branch_index, Tensor) or not branch_index.dtype.is_integer:
        raise TypeError(f"branch_index must be an integer tensor, but is {branch_index!r:.80}.")
    if not isinstance(branch_fns, list | tuple | Mapping):
        raise TypeError(f"branch_fns must be a list, tuple or dict, but is {branch_fns!r:.80}.")
    if not branch_fns:
        raise ValueError("tf.switch_case needs at least one branch.")
    pairs = list(branch_fns.items() if isinstance(branch_fns, Mapping) else branch_fns)
    pairs = list(enumerate(pairs)) if all(map(callable, pairs)) else pairs
    for pair in pairs:
        if not (isinstance(pair, tuple) and isinstance(pair[0], int) and callable(pair[-1])):
            raise TypeError(f"A branch is a function, or an integer and one, but not {pair!r:.80}.")
    if (keys := sorted(key for key, _ in pairs)) != list(range(len(pairs))):
        raise ValueError(f"The branches must be numbered from 0 to {len(pairs) - 1}, not {keys}.")
    functions = [*map(dict(pairs).__getitem__, keys), *([] if default is None else [default])]
    require_callables(default=functions[-1])
    if branch_index.dtype is not dtypes.int32 and not executing_eagerly():
        raise TypeError(f"In a graph, branch_index must be int32, not {branch_index.dtype.name}.")
    return branches.switch(branch_index, functions, name)


def while_loop(
    cond: Callable[..., Any],
    body: Callable[..., Any],
    loop_vars: Any,
    shape_invariants: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    maximum_iterations: Any = None,
    name: str | None = None,
) -> Any:
    """Replaces `loop_vars` by `body(*loop_vars)` for as long as `cond(*loop_vars)` is true.

    In a graph each variable keeps its dtype, and its shape unless `shape_invariants` loosens that.
    """
    require_callables(cond=cond, body=body)
    if parallel_iterations < 1:
        raise TypeError(f"parallel_iterations must be positive, but is {parallel_iterations}.")
    if not isinstance(loop_vars, Sequence):
        raise TypeError(f"loop_vars must be a list or tuple, but is {loop_vars!r:.80}.")
    results = loops.while_loop(
        cond, body, loop_vars, shape_invariants, maximum_iterations, name, parallel_iterations
    )
    return results if back_prop else without_gradient(results)


def without_gradient(structure: Any) -> Any:
    def stop(leaf: Any) -> Any:
        return OPS["StopGradient"](leaf) if isinstance(leaf, Tensor) else leaf

    return nest.map_structure(stop, structure, expand_composites=True)
