"""NumPy's functions that describe, rearrange and pick from arrays."""

from __future__ import annotations

from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np

import headrace as tf
from headrace.api.experimental.numpy._types import array, as_shape, asarray, promoted, refuse, truth
from headrace.ops.sizes import sizes, static_rank

__all__ = [
    "append",
    "argsort",
    "atleast_1d",
    "atleast_2d",
    "atleast_3d",
    "broadcast_arrays",
    "broadcast_to",
    "compress",
    "concatenate",
    "diagonal",
    "dsplit",
    "dstack",
    "expand_dims",
    "flatten",
    "flip",
    "fliplr",
    "flipud",
    "hsplit",
    "hstack",
    "iscomplexobj",
    "isrealobj",
    "isscalar",
    "moveaxis",
    "ndim",
    "pad",
    "ravel",
    "repeat",
    "reshape",
    "roll",
    "rot90",
    "shape",
    "size",
    "sort",
    "split",
    "squeeze",
    "stack",
    "swapaxes",
    "take",
    "take_along_axis",
    "tile",
    "transpose",
    "vsplit",
    "vstack",
]


def _axis_in(axis: Any, rank: int) -> int:
    """The non-negative form of an axis."""
    if not -rank <= (axis := int(axis)) < rank:
        raise ValueError(f"An array of rank {rank} has no axis {axis}.")
    return axis % rank


def along(a: Any, axis: Any) -> tuple[Any, int]:
    """The array and the non-negative axis or, if that is None, the flattened array and 0."""
    a = asarray(a)
    return (ravel(a), 0) if axis is None else (a, _axis_in(axis, static_rank(a)))


def sliced(a: Any, axis: int, start: Any, stop: Any) -> Any:
    return a[(slice(None),) * axis + (slice(start, stop),)]


def _axes(axes: Any, rank: int) -> list[int]:
    return [_axis_in(axis, rank) for axis in np.atleast_1d(axes)]


def shape(a: Any) -> Any:
    """The static shape."""
    return asarray(a).shape


def ndim(a: Any) -> Any:
    """The number of axes."""
    a = asarray(a)
    return tf.rank(a) if a.shape.rank is None else a.shape.rank


def size(x: Any, axis: int | None = None) -> Any:
    """The number of elements, in all or along an axis."""
    x = asarray(x)
    if axis is not None:
        return sizes(x)[axis]
    return tf.size(x) if (count := x.shape.num_elements()) is None else np.int64(count)


def isscalar(num: Any) -> Any:
    """Whether the value has no axes."""
    return ndim(num) == 0


def iscomplexobj(x: Any) -> bool:
    """Whether the dtype is complex."""
    return asarray(x).dtype.is_complex


def isrealobj(x: Any) -> bool:
    """Whether the dtype is not complex."""
    return not iscomplexobj(x)


def reshape(a: Any, newshape: Any, order: str = "C") -> Any:
    """The same elements in another shape, read and placed by rows ("C") or by columns ("F")."""
    if order not in ("C", "F"):
        raise ValueError(f"order must be 'C' or 'F', but is {order!r}.")
    if order == "F":
        return tf.transpose(tf.reshape(transpose(a), as_shape(newshape)[::-1]))
    return tf.reshape(asarray(a), as_shape(newshape))


def ravel(a: Any) -> Any:
    """All elements in a vector."""
    return tf.reshape(asarray(a), [-1])


def flatten(a: Any, order: str = "C") -> Any:
    """All elements in a vector, by rows or by columns ("F")."""
    return reshape(a, -1, "C" if order in ("A", "K") else order)


def squeeze(a: Any, axis: Any = None) -> Any:
    """Removes axes of size 1."""
    return tf.squeeze(asarray(a), axis)


def expand_dims(a: Any, axis: Any) -> Any:
    """Inserts an axis of size 1."""
    return tf.expand_dims(asarray(a), axis)


def transpose(a: Any, axes: Any = None) -> Any:
    """Permutes the axes or, by default, reverses them."""
    return tf.transpose(asarray(a), axes)


def swapaxes(a: Any, axis1: int, axis2: int) -> Any:
    """Exchanges two axes."""
    order = list(range(static_rank(a := asarray(a))))
    first, second = _axes([axis1, axis2], len(order))
    order[first], order[second] = second, first
    return tf.transpose(a, order)


def moveaxis(a: Any, source: Any, destination: Any) -> Any:
    """Moves axes to new places. The others keep their order."""
    rank = static_rank(a := asarray(a))
    sources = _axes(source, rank)
    order = [axis for axis in range(rank) if axis not in sources]
    for place, axis in sorted(zip(_axes(destination, rank), sources, strict=True)):
        order.insert(place, axis)
    return tf.transpose(a, order)


def _one_or_all(arrays: list[Any]) -> Any:
    return arrays[0] if len(arrays) == 1 else arrays


def atleast_1d(*arys: Any) -> Any:
    """Each array with at least one axis."""
    return _one_or_all([array(a, ndmin=1) for a in arys])


def atleast_2d(*arys: Any) -> Any:
    """Each array with at least two axes, any new ones in front."""
    return _one_or_all([array(a, ndmin=2) for a in arys])


def atleast_3d(*arys: Any) -> Any:
    """Each array with at least three axes: as `atleast_2d`, and then with a new last axis."""
    return _one_or_all([a[..., None] if ndim(a) == 2 else a for a in map(atleast_2d, arys)])


def broadcast_to(array: Any, shape: Any) -> Any:
    """Repeats an array to fill a shape."""
    return tf.broadcast_to(asarray(array), as_shape(shape))


def broadcast_arrays(*args: Any, **kwargs: Any) -> list[Any]:
    """The arrays, each repeated to fill their common shape."""
    refuse(subok=kwargs.pop("subok", None) or None, **kwargs)
    arrays = list(map(asarray, args))
    common = reduce(tf.broadcast_dynamic_shape, map(tf.shape, arrays))
    return [tf.broadcast_to(a, common) for a in arrays]


def concatenate(arys: Any, axis: int | None = 0) -> Any:
    """Joins arrays along an axis that they have."""
    if not len(arys):
        raise ValueError("concatenate needs at least one array.")
    arrays = promoted(*arys)
    return tf.concat(list(map(ravel, arrays)), 0) if axis is None else tf.concat(arrays, axis)


def append(arr: Any, values: Any, axis: int | None = None) -> Any:
    """Joins two arrays along an axis or, by default, flattened."""
    return concatenate([asarray(arr), asarray(values)], axis)


def stack(arrays: Any, axis: int = 0) -> Any:
    """Joins arrays along a new axis."""
    if isinstance(arrays, tf.Tensor):
        return moveaxis(arrays, 0, axis)
    return tf.stack(promoted(*arrays), axis)


def hstack(tup: Any) -> Any:
    """Joins arrays along their second axis, or vectors end to end."""
    arrays = list(map(atleast_1d, tup))
    return concatenate(arrays, 0 if ndim(arrays[0]) == 1 else 1)


def vstack(tup: Any) -> Any:
    """Joins arrays along their first axis, with vectors as rows."""
    return concatenate(list(map(atleast_2d, tup)), 0)


def dstack(tup: Any) -> Any:
    """Joins arrays along their third axis."""
    return concatenate(list(map(atleast_3d, tup)), 2)


def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    """Cuts an array into a number of equal parts, or before each of several indices."""
    a, axis = along(ary, axis)
    if np.ndim(indices_or_sections) == 0:
        return tf.split(a, int(indices_or_sections), axis)
    return [sliced(a, axis, *ends) for ends in pairwise([0, *indices_or_sections, None])]


def hsplit(ary: Any, indices_or_sections: Any) -> list[Any]:
    """`split` along the second axis, or the only one."""
    return split(ary, indices_or_sections, 0 if ndim(ary) == 1 else 1)


def vsplit(ary: Any, indices_or_sections: Any) -> list[Any]:
    """`split` along the first axis."""
    return split(ary, indices_or_sections, 0)


def dsplit(ary: Any, indices_or_sections: Any) -> list[Any]:
    """`split` along the third axis."""
    return split(ary, indices_or_sections, 2)


def tile(a: Any, reps: Any) -> Any:
    """Repeats the whole array along each axis."""
    reps = tf.cast(as_shape(reps), tf.int32)
    a = array(a, ndmin=len(reps))
    return tf.tile(a, tf.pad(reps, [[ndim(a) - len(reps), 0]], constant_values=1))


def repeat(a: Any, repeats: Any, axis: int | None = None) -> Any:
    """Repeats each element, or each slice along an axis."""
    a, axis = along(atleast_1d(a), axis)
    return tf.repeat(a, asarray(repeats), axis)


def pad(array: Any, pad_width: Any, mode: str, **kwargs: Any) -> Any:
    """Pads in the mode "constant" (with `constant_values`), "reflect" or "symmetric"."""
    value = kwargs.pop("constant_values", 0)
    refuse(**kwargs)
    if mode not in ("constant", "reflect", "symmetric"):
        raise ValueError(f"The padding mode {mode!r} is not implemented.")
    a = asarray(array)
    widths = tf.broadcast_to(asarray(pad_width, tf.int32), [ndim(a), 2])
    return tf.pad(a, widths, mode.upper(), asarray(value, a.dtype) if mode == "constant" else 0)


def flip(m: Any, axis: Any = None) -> Any:
    """Reverses some axes or, by default, all."""
    rank = static_rank(m := asarray(m))
    return tf.reverse(m, list(range(rank)) if axis is None else _axes(axis, rank))


def flipud(m: Any) -> Any:
    """Reverses the first axis."""
    return flip(m, 0)


def fliplr(m: Any) -> Any:
    """Reverses the second axis."""
    return flip(m, 1)


def rot90(m: Any, k: int = 1, axes: tuple[int, int] = (0, 1)) -> Any:
    """Turns the plane of two axes by k right angles, from the first towards the second."""
    m = asarray(m)
    for _ in range(k % 4):
        m = swapaxes(flip(m, axes[1]), *axes)
    return m


def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    """Shifts cyclically along axes or, by default, as if flattened."""
    a = asarray(a)
    if axis is None:
        return tf.reshape(tf.roll(ravel(a), shift, 0), tf.shape(a))
    return tf.roll(a, *broadcast_arrays(shift, axis))


def from_start(indices: Any, count: Any) -> Any:
    """Indices as int64, with negative ones counted from the end."""
    indices = tf.cast(indices, tf.int64)
    return tf.where(indices < 0, indices + tf.cast(count, tf.int64), indices)


def take(
    a: Any, indices: Any, axis: int | None = None, out: None = None, mode: str = "clip"
) -> Any:
    """The slices at the indices. For those out of range, `mode` is "clip", "wrap" or "raise"."""
    refuse(out=out)
    (a, axis), indices = along(a, axis), asarray(indices, tf.int64)
    count = tf.cast(sizes(a)[axis], tf.int64)
    match mode:
        case "clip":
            indices = tf.clip_by_value(indices, 0, count - 1)
        case "wrap":
            indices %= count
        case "raise":
            indices = from_start(indices, count)
        case _:
            raise ValueError(f"mode must be 'clip', 'wrap' or 'raise', but is {mode!r}.")
    return tf.gather(a, indices, axis=axis)


def take_along_axis(arr: Any, indices: Any, axis: int | None) -> Any:
    """From each vector along an axis, the elements that the matching vector of indices names."""
    a, axis = along(arr, axis)
    a, indices = moveaxis(a, axis, -1), moveaxis(indices, axis, -1)
    outer = tf.broadcast_dynamic_shape(tf.shape(a)[:-1], tf.shape(indices)[:-1])
    a, indices = (tf.broadcast_to(x, tf.concat([outer, tf.shape(x)[-1:]], 0)) for x in (a, indices))
    taken = tf.gather(a, from_start(indices, sizes(a)[-1]), batch_dims=ndim(a) - 1, axis=-1)
    return moveaxis(taken, -1, axis)


def compress(condition: Any, a: Any, axis: int | None = None) -> Any:
    """The slices for which the condition, which may be shorter than the axis, holds."""
    a, axis = along(a, axis)
    return tf.gather(a, tf.where(truth(condition))[:, 0], axis=axis)


def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    """A diagonal of the plane of two axes, as a new last axis."""
    a = moveaxis(a, (axis1, axis2), (-2, -1))
    return tf.linalg.diag_part(a[..., max(-offset, 0) :, max(offset, 0) :])


def _sortable(a: Any, axis: int | None, kind: str, order: None) -> tuple[Any, int]:
    refuse(order=order)
    if kind not in ("quicksort", "stable"):
        raise ValueError(f"kind must be 'quicksort' or 'stable', but is {kind!r}.")
    return along(a, axis)


def sort(a: Any, axis: int | None = -1, kind: str = "quicksort", order: None = None) -> Any:
    """Sorts along an axis, smallest first."""
    return tf.sort(*_sortable(a, axis, kind, order))


def argsort(a: Any, axis: int | None = -1, kind: str = "quicksort", order: None = None) -> Any:
    """The indices that would sort along an axis, with equal elements kept in order."""
    return tf.cast(tf.argsort(*_sortable(atleast_1d(a), axis, kind, order), stable=True), tf.int64)
