"""Contractions that are described by giving each axis a label."""

from __future__ import annotations

import math
import re
from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from headrace.core.dtypes import NUMBERS
from headrace.core.errors import InvalidArgumentError, NotStaticError
from headrace.core.op import composite_op
from headrace.core.spec import UNKNOWN, Array, Dim, Dims, Spec, broadcast_dims, differ
from headrace.core.tensor import Tensor
from headrace.ops import creation, elementwise, matmul, movement, numerics, reductions, sizes
from headrace.ops.broadcasting import conjugate

# A letter of an equation. The axes that an ellipsis stands for are -n, ..., -1, so that they line
# up from the right, as in broadcasting.
Labels = tuple[Hashable, ...]

_WORTH_PLANNING = 1 << 17
_TERM = re.compile(r"[^.,>\-]*(\.\.\.)?[^.,>\-]*")


@lru_cache(maxsize=512)
def _labels(equation: str, ranks: tuple[int | None, ...]) -> tuple[list[Labels], Labels]:
    """The labels of each input's axes, and of the output's."""
    left, arrow, result = equation.partition("->")
    terms = left.split(",")
    if not arrow or not all(map(_TERM.fullmatch, (*terms, result))):
        raise InvalidArgumentError(f"Einsum cannot read the equation {equation!r}.")
    if len(terms) != len(ranks) or len(ranks) > 2:
        raise InvalidArgumentError(
            f"Einsum needs one or two inputs, each with a term in {equation!r}, not {len(ranks)}."
        )
    counts = []
    for term, rank in zip(terms, ranks, strict=True):
        if rank is None and "..." in term:
            raise NotStaticError(f"The ranks of the inputs to {equation!r} must be known.")
        counts.append(0 if rank is None else rank - len(term.replace("...", "")))
        if counts[-1] < 0 or (counts[-1] and "..." not in term):
            raise InvalidArgumentError(f"Einsum's term {term!r} does not fit rank {rank}.")
    if max(counts) and "..." not in result:
        raise InvalidArgumentError(f"The output of {equation!r} needs an ellipsis too.")
    if unknown := set(result) - {*left, "."}:
        raise InvalidArgumentError(f"No input of {equation!r} has the label {min(unknown)!r}.")
    return list(map(_expanded, terms, counts)), _expanded(result, max(counts))


def _expanded(term: str, count: int) -> Labels:
    before, _, after = term.partition("...")
    return (*before, *range(-count, 0), *after)


@composite_op("Einsum(inputs: N*T) -> output: T", T=NUMBERS, compiled_from=4096)
def einsum(inputs: Sequence[Tensor], *, equation: str) -> Tensor:
    """Sums over the labels that the output lacks. A repeated label means a diagonal."""
    terms, result = _labels(equation, tuple(x.ndim for x in inputs))
    return _spread(contract(inputs, terms, _distinct(result)), result)


@einsum.kernel
def _einsum_kernel(inputs: Sequence[Array], *, equation: str) -> Array:
    terms, result = _labels(equation, tuple([x.ndim for x in inputs]))
    numbers = {label: number for number, label in enumerate(_distinct(sum(terms, ())))}
    arguments: list[Any] = []
    for x, term in zip(inputs, terms, strict=True):
        arguments += numerics.widened(x), [numbers[label] for label in term]
    # Planning a BLAS call costs more than a small product does without one.
    is_large = math.prod([x.size for x in inputs]) > _WORTH_PLANNING
    values = np.einsum(
        *arguments, [numbers[label] for label in _distinct(result)], optimize=is_large
    )
    if values.ndim == len(result):
        return values
    spread = np.zeros(
        [values.shape[_distinct(result).index(label)] for label in result], values.dtype
    )
    positions = np.indices(values.shape, sparse=True)
    spread[tuple(positions[_distinct(result).index(label)] for label in result)] = values
    return spread


@einsum.shape
def _einsum_shape(inputs: Sequence[Spec], *, equation: str) -> Dims:
    terms, result = _labels(equation, tuple(x.rank for x in inputs))
    found: dict[Hashable, Dim] = {}
    for x, labels in zip(inputs, terms, strict=True):
        for label, size in zip(labels, x.ranked(len(labels), "Einsum's input"), strict=True):
            earlier = found.setdefault(label, size)
            if isinstance(label, int):
                (found[label],) = broadcast_dims("Einsum", (earlier,), (size,)) or ()
            elif differ(earlier, size):
                raise InvalidArgumentError(
                    f"In Einsum's {equation!r}, {label} has both size {earlier} and size {size}."
                )
            elif earlier is UNKNOWN:
                found[label] = size
    return tuple(found[label] for label in result)


@einsum.gradients
def _einsum_gradients(call: Any, outputs: Any, grads: Any, wanted: Any) -> list[Tensor | None]:
    """An input's gradient is the contraction of the output's gradient with the other input."""
    terms, result = _labels(call.attrs["equation"], tuple(x.ndim for x in call.inputs))

    def gradient(index: int) -> Tensor:
        x, own = call.inputs[index], terms[index]
        others = [conjugate(y) for place, y in enumerate(call.inputs) if place != index]
        labels = [result, *terms[:index], *terms[index + 1 :]]
        reached = {label for term in labels for label in term}
        grad = contract([*grads, *others], labels, _among(_distinct(own), reached))
        for axis, label in enumerate(_distinct(own)):
            if label not in reached:
                grad = movement.expand_dims(grad, axis)
        if not reached.issuperset(own):
            grad = grad + _contracted(creation.zeros_like(x), own, _distinct(own))
        grad = _spread(grad, own)
        return sizes.unbroadcast(grad, x) if -1 in own else grad

    return [gradient(index) if needed else None for index, needed in enumerate(wanted)]


def contract(inputs: Sequence[Tensor], terms: Sequence[Labels], result: Labels) -> Tensor:
    """The product of one or two labelled tensors, summed down to the distinct labels `result`."""
    if len(inputs) == 1:
        return _contracted(inputs[0], terms[0], result)
    left, right = map(_distinct, terms)
    batch = _among(result, {*left} & {*right})
    inner = _among(left, {*right} - {*result})
    rows, columns = _among(result, {*left} - {*right}), _among(result, {*right} - {*left})
    a, row_sizes = _as_matrices(inputs[0], terms[0], batch, rows, inner)
    b, column_sizes = _as_matrices(inputs[1], terms[1], batch, inner, columns)
    product = matmul.matmul(a, b) if inner else a * b
    if (len(rows), len(columns)) != (1, 1):
        batch_sizes = [sizes.size_along(product, axis) for axis in range(len(batch))]
        shape = [*batch_sizes, *row_sizes[: len(rows)], *column_sizes[len(inner) :]]
        product = movement.reshape(product, shape)
    return _transposed(product, batch + rows + columns, result)


def _as_matrices(
    x: Tensor, labels: Labels, batch: Labels, rows: Labels, columns: Labels
) -> tuple[Tensor, list[Any]]:
    """x with each of two groups of axes merged into one, and the sizes of the axes in them."""
    x = _contracted(x, labels, batch + rows + columns)
    each = [sizes.size_along(x, axis) for axis in range(len(batch + rows + columns))]
    outer, merged = each[: len(batch)], each[len(batch) :]
    if (len(rows), len(columns)) != (1, 1):
        height, width = math.prod(merged[: len(rows)]), math.prod(merged[len(rows) :])
        x = movement.reshape(x, [*outer, height, width])
    return x, merged


def _contracted(x: Tensor, labels: Labels, result: Labels) -> Tensor:
    """Takes the diagonals of repeated labels, sums over those not in `result`, and reorders."""
    summed = []
    for axis, label in enumerate(labels):
        if (first := labels.index(label)) != axis:
            x = _on_diagonal(x, len(labels), first, axis)
        if first != axis or label not in result:
            summed.append(axis)
    if summed:
        x = reductions.reduce_sum(x, summed)
    return _transposed(x, _among(_distinct(labels), {*result}), result)


def _spread(x: Tensor, labels: Labels) -> Tensor:
    """Puts x, which has an axis for each distinct label, on the diagonals of the repeated ones."""
    rank = len(_distinct(labels))
    for axis, label in enumerate(labels):
        if (first := labels.index(label)) != axis:
            rank += 1
            x = _on_diagonal(movement.expand_dims(x, axis), rank, first, axis)
    return x


def _on_diagonal(x: Tensor, rank: int, first: int, second: int) -> Tensor:
    """x where the positions along two axes agree, and 0 elsewhere."""
    positions = creation.range_(0, sizes.size_along(x, first), 1)
    a, b = (movement.reshape(positions, [-1, *[1] * (rank - 1 - axis)]) for axis in (first, second))
    return elementwise.select(elementwise.equal(a, b), x, 0)


def _transposed(x: Tensor, labels: Labels, result: Labels) -> Tensor:
    return x if labels == result else movement.transpose(x, list(map(labels.index, result)))


def _distinct(labels: Labels) -> Labels:
    return tuple(dict.fromkeys(labels))


def _among(labels: Labels, kept: set[Hashable]) -> Labels:
    return tuple(label for label in labels if label in kept)
