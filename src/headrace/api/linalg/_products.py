"""Products of vectors, matrices and tensors."""

from __future__ import annotations

import itertools
import re
import sys
from functools import lru_cache
from typing import Any

import numpy as np

from headrace.api.linalg._dispatch import is_operator
from headrace.core import dtypes
from headrace.core.conversion import convert, convert_together
from headrace.core.dtypes import as_dtype
from headrace.core.shapes import TensorShape
from headrace.core.tensor import Tensor
from headrace.ops import einsum as contractions
from headrace.ops import elementwise, movement, operators, sizes
from headrace.ops import matmul as products

_TERM = re.compile(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*")
# What an open size counts as when the order of products is chosen.
_GUESSED_SIZE = 32


def matmul(
    a: Any,
    b: Any,
    transpose_a: bool = False,
    transpose_b: bool = False,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
    a_is_sparse: bool = False,
    b_is_sparse: bool = False,
    output_type: Any = None,
    grad_a: bool = False,
    grad_b: bool = False,
    name: str | None = None,
) -> Tensor:
    """The product of the matrices in the last two axes. The other axes broadcast.

    With `output_type`, the operands are cast to that dtype first. The `_is_sparse` and `grad_`
    arguments are hints about speed.
    """
    if (transpose_a and adjoint_a) or (transpose_b and adjoint_b):
        raise ValueError("matmul takes the transpose or the adjoint of an operand, but not both.")
    if not isinstance(a, Tensor) and is_operator(a):
        if transpose_a or transpose_b or output_type is not None:
            raise ValueError("The product of an operator takes adjoint_a and adjoint_b alone.")
        return a.matmul(b, adjoint_a, adjoint_b)
    a, b = operators.operands(a, b)
    if output_type is not None:
        a, b = (elementwise.cast_to(x, as_dtype(output_type)) for x in (a, b))
    return products.matmul(a, b, transpose_a, transpose_b, adjoint_a, adjoint_b, name)


def matvec(
    a: Any,
    b: Any,
    transpose_a: bool = False,
    adjoint_a: bool = False,
    a_is_sparse: bool = False,
    b_is_sparse: bool = False,
    name: str | None = None,
) -> Tensor:
    """The matrices in a's last two axes times the vectors in b's last. Other axes broadcast."""
    a, b = operators.operands(a, b)
    column = matmul(a, movement.expand_dims(b, -1), transpose_a=transpose_a, adjoint_a=adjoint_a)
    return movement.squeeze(column, squeeze_dims=(-1,), name=name)


def tensordot(a: Any, b: Any, axes: Any, name: str | None = None) -> Tensor:
    """Sums products over pairs of axes: a's last n and b's first n, or those in two lists."""
    a, b = operators.operands(a, b)
    rank_a, rank_b = sizes.static_rank(a), sizes.static_rank(b)
    if isinstance(axes, int | np.integer):
        if not 0 <= axes <= min(rank_a, rank_b):
            raise ValueError(
                f"tensordot cannot pair {axes} axes of shapes {a.shape} and {b.shape}."
            )
        axes = list(range(-axes, 0)), list(range(axes))
    if len(axes) != 2:
        raise ValueError(f"tensordot's axes are a number or a pair, not {axes}.")
    of_a, of_b = (sizes.static_ints(convert(side, hint=dtypes.int32)) for side in axes)
    if len(of_a) != len(of_b):
        raise ValueError(f"tensordot needs as many axes of a as of b, but has {of_a} and {of_b}.")
    left, right = list(range(rank_a)), list(range(rank_a, rank_a + rank_b))
    for axis_a, axis_b in zip(of_a, of_b, strict=True):
        right[axis_b] = left[axis_a]
    free = tuple(label for label in left + right if (label in left) != (label in right))
    return _named(contractions.contract([a, b], [tuple(left), tuple(right)], free), name)


def einsum(equation: str, *inputs: Any, **kwargs: Any) -> Tensor:
    """Multiplies tensors whose axes are labelled with letters, and sums over unwanted labels.

    Takes the keywords `name` and `optimize`, which is "greedy", "optimal" or the like, and chooses
    the order of the products.
    """
    name, optimize = kwargs.pop("name", None), kwargs.pop("optimize", "greedy")
    if kwargs:
        raise TypeError(f"einsum takes no keyword {min(kwargs)}.")
    tensors = convert_together(inputs)
    terms, result = _parsed(equation, tuple(x.ndim for x in tensors))
    if len(tensors) > 2:
        shapes = tuple(x.shape for x in tensors)
        *steps, (_, last) = _steps(terms, result, shapes, optimize != "greedy")
        for places, step in steps:
            pair = [tensors.pop(place) for place in places]
            tensors.append(contractions.einsum(pair, equation=step))
        return contractions.einsum(tensors[::-1], equation=last, name=name)
    return contractions.einsum(tensors, equation=f"{','.join(terms)}->{result}", name=name)


@lru_cache(maxsize=512)
def _parsed(equation: str, ranks: tuple[int | None, ...]) -> tuple[tuple[str, ...], str]:
    """The terms of the inputs, and that of the output, which an equation may leave implicit."""
    left, arrow, result = "".join(equation.split()).partition("->")
    terms = tuple(left.split(","))
    if not all(_TERM.fullmatch(term) for term in (*terms, result)):
        raise ValueError(f"einsum cannot read the equation {equation!r}.")
    if len(terms) != len(ranks):
        raise ValueError(f"{equation!r} has {len(terms)} inputs, but {len(ranks)} were given.")
    if not arrow:
        once = sorted(label for label in left if label.isalpha() and left.count(label) == 1)
        result = "..." * ("..." in left) + "".join(once)
    if any(result.count(label) > 1 for label in result.replace("...", "")):
        raise ValueError(f"The output of {equation!r} has a label more than once.")
    return terms, result


@lru_cache(maxsize=512)
def _steps(
    terms: tuple[str, ...], result: str, shapes: tuple[TensorShape, ...], exhaustive: bool
) -> list[tuple[list[int], str]]:
    """Which two operands to take off the list at each step, and the equation for their product."""
    letters = [term.replace("...", "") for term in (*terms, result)]
    size = dict.fromkeys("".join(letters), _GUESSED_SIZE)
    for term, shape in zip(terms, shapes, strict=True):
        before, _, after = term.partition("...")
        dims = shape.as_list() if shape else []
        labelled = (*zip(before, dims, strict=False), *zip(after[::-1], dims[::-1], strict=False))
        size |= {label: count for label, count in labelled if count}
    sized = [np.broadcast_to(0, [size[label] for label in term]) for term in letters[:-1]]
    strategy = "optimal" if exhaustive and len(terms) < 8 else "greedy"
    equation = f"{','.join(letters[:-1])}->{letters[-1]}"
    path, _ = np.einsum_path(equation, *sized, optimize=(strategy, sys.maxsize))
    pairs = itertools.takewhile(lambda places: len(places) == 2, path[1:])
    pending, steps = list(terms), []
    while len(pending) > 1:
        places = sorted(next(pairs, (0, 1)), reverse=True)
        taken = [pending.pop(place) for place in places]
        needed, offered = "".join(pending) + result, "".join(taken)
        kept = [label for label in dict.fromkeys(offered) if label in needed and label != "."]
        pending.append("..." * ("..." in offered) + "".join(kept) if pending else result)
        steps.append((places, f"{','.join(taken)}->{pending[-1]}"))
    return steps


def _named(x: Tensor, name: str | None) -> Tensor:
    return x if name is None else movement.identity(x, name=name)


def cross(a: Any, b: Any, name: str | None = None) -> Tensor:
    """The cross product of the vectors in the last axis, which have three elements."""
    return products.cross(a, b, name=name)
