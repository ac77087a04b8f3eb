"""Ops on the diagonals of matrices.

Diagonal d holds the elements whose column less their row is d. A band, `k = (low, high)`, is
packed with the highest first, each padded to the length of the longest. `align` names the side
to which those above the main diagonal are pushed, and then the side for those below it.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.conversion import convert
from headrace.core.dtypes import ALL, INDEX, NUMBERS
from headrace.core.errors import InvalidArgumentError
from headrace.core.op import composite_op
from headrace.core.spec import (
    UNKNOWN,
    Array,
    Dim,
    Dims,
    Spec,
    differ,
    known,
    larger,
    merge_dims,
    smaller,
)
from headrace.core.tensor import Tensor
from headrace.ops import creation, elementwise, gather, movement, sizes
from headrace.ops.arguments import scalar_of, vector_of

_ALIGNMENTS = ("RIGHT_LEFT", "LEFT_RIGHT", "LEFT_LEFT", "RIGHT_RIGHT")


def _band(k: Spec, align: str) -> tuple[Dim, Dim]:
    """The lowest and the highest diagonal."""
    if align not in _ALIGNMENTS:
        raise InvalidArgumentError(f"align is one of {', '.join(_ALIGNMENTS)}, not {align!r}.")
    ends = vector_of(k, "The diagonal index k")
    if ends is None:
        return UNKNOWN, UNKNOWN
    if len(ends) not in (1, 2) or ends[0] > ends[-1]:
        raise InvalidArgumentError(f"k is one diagonal, or a lowest and a highest, not {ends}.")
    return ends[0], ends[-1]


def _static_band(k: Tensor) -> tuple[int, int]:
    ends = sizes.static_ints(k)
    return ends[0], ends[-1]


def _packed_dims(op_name: str, x: Spec, k: Spec, align: str) -> Dims | None:
    """The shape that a band of x has when it is packed."""
    dims, (low, high) = x.ranked_at_least(2, f"{op_name}'s input"), _band(k, align)
    if dims is None or not known(low, high):
        return None
    *batch, rows, columns = dims
    if (low < 0 and low <= -rows) or (high > 0 and high >= columns):
        raise InvalidArgumentError(
            f"{op_name} was asked for diagonals {low} to {high}, but the shape is {dims}."
        )
    length = smaller(rows + min(high, 0), columns - max(low, 0))
    return (*batch, length) if low == high else (*batch, high - low + 1, length)


def _grid(rows: Any, columns: Any) -> tuple[Tensor, Tensor]:
    """The row and the column of each element of a matrix."""
    return movement.expand_dims(creation.range_(0, rows, 1), 1), creation.range_(0, columns, 1)


def _length(low: Any, high: Any, rows: Any, columns: Any) -> Tensor:
    """The length of the longest diagonal in a band."""
    minimum, maximum = elementwise.minimum, elementwise.maximum
    return minimum(rows + minimum(high, 0), columns - maximum(low, 0))


def _indent(d: Tensor, spare: Tensor, align: str) -> Tensor:
    """Where diagonal d starts in its packed row, which has `spare` elements of padding."""
    above, below = (spare if side == "RIGHT" else 0 for side in align.split("_"))
    return elementwise.select(d > 0, above, below)


def _flattened(x: Tensor) -> Tensor:
    """x with its last two axes merged."""
    *batch, rows, columns = sizes.sizes(x)
    return movement.reshape(x, [*batch, rows * columns])


def _unpacked(band: Tensor, k: Tensor, rows: Any, columns: Any, rest: Tensor, align: str) -> Tensor:
    """Matrices with the packed band on their diagonals, and `rest` elsewhere."""
    (low, high), (row, column) = _static_band(k), _grid(rows, columns)
    d, place, length = column - row, elementwise.minimum(row, column), sizes.size_along(band, -1)
    if low != high:
        place += _indent(d, length - _length(d, d, rows, columns), align) + (high - d) * length
        band = _flattened(band)
    if band.shape[-1] == 0:
        band = creation.zeros([*sizes.sizes(band)[:-1], 1], band.dtype)
    inside = (d >= low) & (d <= high)
    placed = gather.gather(band, elementwise.select(inside, place, 0), -1)
    return elementwise.select(inside, placed, rest)


def _runs(k: Array, rows: int, columns: int, align: str) -> Iterator[tuple[slice, int, slice]]:
    """For each diagonal: where it is in a flattened matrix, its packed row, and where in that."""
    low, high = int(k.flat[0]), int(k.flat[-1])
    longest, (above, below) = min(rows + min(high, 0), columns - max(low, 0)), align.split("_")
    for d in range(low, high + 1):
        length, first = min(rows + min(d, 0), columns - max(d, 0)), max(d, -d * columns)
        indent = longest - length if (above if d > 0 else below) == "RIGHT" else 0
        in_matrix = slice(first, first + length * (columns + 1), columns + 1)
        yield in_matrix, high - d, slice(indent, indent + length)


def _filled(padding: Array, dims: Dims | None) -> Array:
    result = np.empty(dims or (), padding.dtype)
    result[...] = padding
    return result


def _written(x: Array, band: Array, k: Array, align: str) -> Array:
    """x, a new contiguous array, after the band has been written into it."""
    *batch, rows, columns = x.shape
    flat = x.reshape(*batch, rows * columns)
    band = band if band.ndim == x.ndim else band[..., None, :]
    for in_matrix, row, in_row in _runs(k, rows, columns, align):
        flat[..., in_matrix] = band[..., row, in_row]
    return x


def _specs(*arrays: Array) -> Iterator[Spec]:
    """Of arrays whose dtypes do not matter to a shape rule."""
    return (Spec(dtypes.int32, x.shape, x) for x in arrays)


@composite_op("MatrixDiagPartV3(input: T, k: int32, padding_value: T) -> diagonal: T", T=ALL)
def matrix_diag_part(x: Tensor, k: Tensor, padding: Tensor, *, align: str = "RIGHT_LEFT") -> Tensor:
    """A diagonal or a packed band of each matrix."""
    (low, high), (*_, rows, columns) = _static_band(k), sizes.sizes(x)
    length = _length(low, high, rows, columns)
    place = creation.range_(0, length, 1)
    if low == high:
        first = low if low >= 0 else -low * columns
        return gather.gather(_flattened(x), first + place * (columns + 1), -1)
    d = convert([[index] for index in range(high, low - 1, -1)])
    own_length = _length(d, d, rows, columns)
    place -= _indent(d, length - own_length, align)
    inside = (place >= 0) & (place < own_length)
    place = elementwise.select(d >= 0, d, -d * columns) + place * (columns + 1)
    picked = gather.gather(_flattened(x), elementwise.select(inside, place, 0), -1)
    return elementwise.select(inside, picked, padding)


@matrix_diag_part.kernel
def _matrix_diag_part_kernel(x: Array, k: Array, padding: Array, *, align: str) -> Array:
    *batch, rows, columns = x.shape
    result = _filled(padding, _matrix_diag_part_shape(*_specs(x, k, padding), align=align))
    flat = x.reshape(*batch, rows * columns)
    band = result if result.ndim == x.ndim else result[..., None, :]
    for in_matrix, row, in_row in _runs(k, rows, columns, align):
        band[..., row, in_row] = flat[..., in_matrix]
    return result


@matrix_diag_part.shape
def _matrix_diag_part_shape(x: Spec, k: Spec, padding: Spec, *, align: str) -> Dims | None:
    padding.ranked(0, "MatrixDiagPart's padding_value")
    return _packed_dims("MatrixDiagPart", x, k, align)


@matrix_diag_part.gradient("input")
def _matrix_diag_part_gradient(
    grad: Tensor, y: Tensor, x: Tensor, k: Tensor, padding: Tensor, *, align: str
) -> Tensor:
    return matrix_set_diag(creation.zeros_like(x), grad, k, align=align)


@composite_op("MatrixSetDiagV3(input: T, diagonal: T, k: int32) -> output: T", T=ALL)
def matrix_set_diag(x: Tensor, band: Tensor, k: Tensor, *, align: str = "RIGHT_LEFT") -> Tensor:
    """The matrices with a diagonal or a band replaced."""
    *_, rows, columns = sizes.sizes(x)
    return _unpacked(band, k, rows, columns, x, align)


matrix_set_diag.kernel(lambda x, band, k, align: _written(x.copy(), band, k, align))


@matrix_set_diag.shape
def _matrix_set_diag_shape(x: Spec, band: Spec, k: Spec, *, align: str) -> Dims | None:
    replaced = _packed_dims("MatrixSetDiag", x, k, align)
    merged = merge_dims(band.dims, replaced, "MatrixSetDiag's new and old diagonals")
    if x.dims is None or replaced is None or merged is None:
        return x.dims
    return (*merged[: len(x.dims) - 2], *x.dims[-2:])


@matrix_set_diag.gradient("input")
def _kept_gradient(
    grad: Tensor, y: Tensor, x: Tensor, band: Tensor, k: Tensor, align: str
) -> Tensor:
    return matrix_set_diag(grad, creation.zeros_like(band), k, align=align)


@matrix_set_diag.gradient("diagonal")
def _band_gradient(
    grad: Tensor, y: Tensor, x: Tensor, band: Tensor, k: Tensor, align: str
) -> Tensor:
    return matrix_diag_part(grad, k, 0, align=align)


@composite_op(
    "MatrixDiagV3(diagonal: T, k: int32, num_rows: int32, num_cols: int32, padding_value: T)"
    " -> output: T",
    T=ALL,
)
def matrix_diag(
    band: Tensor,
    k: Tensor,
    num_rows: Tensor,
    num_cols: Tensor,
    padding: Tensor,
    *,
    align: str = "RIGHT_LEFT",
) -> Tensor:
    """Matrices with this diagonal or band. A size of -1 is the least that fits; two, a square."""
    (low, high), length = _static_band(k), sizes.size_along(band, -1)
    rows, columns = length - min(high, 0), length + max(low, 0)
    square = (num_rows < 0) & (num_cols < 0)
    side, select = elementwise.maximum(rows, columns), elementwise.select
    rows = select(square, side, elementwise.maximum(num_rows, rows))
    columns = select(square, side, elementwise.maximum(num_cols, columns))
    return _unpacked(band, k, rows, columns, padding, align)


@matrix_diag.kernel
def _matrix_diag_kernel(band: Array, k: Array, *rest: Array, align: str) -> Array:
    dims = _matrix_diag_shape(*_specs(band, k, *rest), align=align)
    return _written(_filled(rest[-1], dims), band, k, align)


@matrix_diag.shape
def _matrix_diag_shape(
    band: Spec, k: Spec, num_rows: Spec, num_cols: Spec, padding: Spec, *, align: str
) -> Dims | None:
    padding.ranked(0, "MatrixDiag's padding_value")
    low, high = _band(k, align)
    asked = scalar_of(num_rows, "MatrixDiag's num_rows"), scalar_of(num_cols, "Its num_cols")
    packed = 2 if differ(low, high) else 1
    if (dims := band.ranked_at_least(packed, "MatrixDiag's diagonal")) is None or not known(
        low, high
    ):
        return None
    if packed == 2 and differ(dims[-2], high - low + 1):
        raise InvalidArgumentError(f"MatrixDiag has {dims[-2]} diagonals for k={(low, high)}.")
    least = dims[-1] - min(high, 0), dims[-1] + max(low, 0)
    if asked == (-1, -1):
        return (*dims[:-packed], larger(*least), larger(*least))
    rows, columns = (fits if size == -1 else size for size, fits in zip(asked, least, strict=True))
    if rows < least[0] or columns < least[1] or (rows > least[0] and columns > least[1]):
        raise InvalidArgumentError(
            f"MatrixDiag's diagonals of length {dims[-1]} do not span a {rows} by {columns} matrix."
        )
    return (*dims[:-packed], rows, columns)


@matrix_diag.gradient("diagonal")
def _matrix_diag_gradient(
    grad: Tensor, y: Tensor, x: Tensor, k: Tensor, *_: Any, align: str
) -> Tensor:
    return matrix_diag_part(grad, k, 0, align=align)


@composite_op("MatrixDiag(diagonal: T) -> output: T", T=ALL)
def diagonal_matrix(diagonal: Tensor) -> Tensor:
    return matrix_diag(diagonal, 0, -1, -1, creation.zero(diagonal.dtype))


@composite_op("MatrixDiagPart(input: T) -> diagonal: T", T=ALL)
def main_diagonal(x: Tensor) -> Tensor:
    return matrix_diag_part(x, 0, creation.zero(x.dtype))


@composite_op("MatrixSetDiag(input: T, diagonal: T) -> output: T", T=ALL)
def with_main_diagonal(x: Tensor, diagonal: Tensor) -> Tensor:
    return matrix_set_diag(x, diagonal, 0)


@composite_op(
    "MatrixBandPart(input: T, num_lower: Tindex, num_upper: Tindex) -> band: T", T=ALL, Tindex=INDEX
)
def matrix_band_part(x: Tensor, num_lower: Tensor, num_upper: Tensor) -> Tensor:
    """Zeroes all but so many diagonals on each side of the main one. A negative count keeps all."""
    row, column = _grid(sizes.size_along(x, -2), sizes.size_along(x, -1))
    (lower,), (upper,) = sizes.static_ints(num_lower), sizes.static_ints(num_upper)
    inside: Any = True if lower < 0 else row - lower <= column
    if upper >= 0:
        inside = inside & (column <= row + upper)
    return elementwise.select(inside, x, creation.zero(x.dtype))


@matrix_band_part.kernel
def _matrix_band_part_kernel(x: Array, num_lower: Array, num_upper: Array) -> Array:
    rows, columns = x.shape[-2:]
    lower, upper = (rows + columns if count < 0 else int(count) for count in (num_lower, num_upper))
    d = np.arange(columns) - np.arange(rows)[:, None]
    return np.where((d >= -lower) & (d <= upper), x, creation.zeros_array((), x.dtype))


@matrix_band_part.shape
def _matrix_band_part_shape(x: Spec, num_lower: Spec, num_upper: Spec) -> Dims | None:
    lower = scalar_of(num_lower, "MatrixBandPart's num_lower")
    upper = scalar_of(num_upper, "MatrixBandPart's num_upper")
    dims = x.ranked_at_least(2, "MatrixBandPart's input")
    if dims is not None and (lower > dims[-2] or upper > dims[-1]):
        raise InvalidArgumentError(
            f"MatrixBandPart cannot keep {lower} lower and {upper} upper diagonals of shape {dims}."
        )
    return dims


matrix_band_part.gradient("input")(lambda grad, y, x, *counts: matrix_band_part(grad, *counts))


@composite_op("Diag(diagonal: T) -> output: T", T=NUMBERS)
def diag(diagonal: Tensor) -> Tensor:
    """A tensor of twice the rank, with element [i..., i...] equal to diagonal[i...]."""
    shape = sizes.shape_of(diagonal)
    matrix = diagonal_matrix(movement.reshape(diagonal, [-1]))
    return movement.reshape(matrix, movement.concat([shape, shape], 0))


@diag.shape
def _diag_shape(diagonal: Spec) -> Dims | None:
    dims = diagonal.ranked_at_least(1, "Diag's diagonal")
    return dims and dims + dims


@composite_op("DiagPart(input: T) -> diagonal: T", T=NUMBERS)
def diag_part(x: Tensor) -> Tensor:
    """Undoes Diag."""
    shape = sizes.sizes(x)[: sizes.static_rank(x) // 2]
    return movement.reshape(main_diagonal(movement.reshape(x, [math.prod(shape)] * 2)), shape)


@diag_part.shape
def _diag_part_shape(x: Spec) -> Dims | None:
    if (dims := x.ranked_at_least(2, "DiagPart's input")) is None:
        return None
    half = len(dims) // 2
    return merge_dims(dims[:half], dims[half:], "The two halves of DiagPart's axes")


diag.kernel(lambda x: np.diag(x.ravel()).reshape(x.shape * 2))


@diag_part.kernel
def _diag_part_kernel(x: Array) -> Array:
    shape = x.shape[: x.ndim // 2]
    return x.reshape([math.prod(shape)] * 2).diagonal().reshape(shape).copy()
