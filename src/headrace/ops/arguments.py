"""How shape rules and kernels read the inputs that hold axes, counts and shapes."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from headrace.core.errors import InvalidArgumentError
from headrace.core.spec import (
    UNKNOWN,
    Array,
    Dim,
    Dims,
    Spec,
    as_axis,
    differ,
    known,
    merge_dims,
    unknown_dims,
)


def check_choice(value: object, choices: Collection[object], what: str) -> None:
    """Checks an attribute that has a few possible values; `what` names it, as "Op's mode"."""
    if value not in choices:
        raise InvalidArgumentError(f"{what} must be one of {tuple(choices)}, but is {value!r}.")


def scalar_of(spec: Spec, what: str) -> Dim:
    """The value of an integer scalar, or UNKNOWN; `what` names it, as "OneHot's depth"."""
    spec.ranked(0, what)
    return UNKNOWN if spec.value is None else spec.value.item()


def vector_of(spec: Spec, what: str) -> Dims | None:
    """The elements of an integer vector; None if their count is open. A scalar counts as one."""
    if spec.rank != 0:
        spec.ranked(1, what)
    return spec.sizes()


def elements(vector: Array) -> list[Dim]:
    """What `vector_of` gives, for a kernel."""
    if vector.ndim > 1:
        raise ValueError(f"A vector is needed, not shape {vector.shape}.")
    return vector.tolist() if vector.ndim else [vector.item()]


def axis_of(spec: Spec, rank: int, op_name: str) -> int | None:
    """The non-negative value of an input that holds one axis; None if it is open."""
    if spec.size is not UNKNOWN and spec.size != 1:
        raise InvalidArgumentError(f"{op_name} needs one axis, but was given shape {spec.dims}.")
    ints = spec.ints()
    return None if ints is None else as_axis(ints[0], rank, op_name)


def spliced(dims: Sequence[Dim], axis: int, *sizes: Dim) -> Dims:
    """The sizes with that of one axis replaced by any number of others."""
    return (*dims[:axis], *sizes, *dims[axis + 1 :])


def inserted(dims: Sequence[Dim], axis: int, size: Dim) -> Dims:
    return (*dims[:axis], size, *dims[axis:])


def borders_of(paddings: Spec, rank: int | None, op_name: str) -> list[Dims] | None:
    """The sizes before and after each of `rank` axes; None if the rank is open."""
    rows, columns = paddings.ranked(2, f"{op_name}'s paddings")
    if differ(columns, 2) or (rank is not None and differ(rows, rank)):
        raise InvalidArgumentError(
            f"{op_name} needs paddings of shape ({rank}, 2), but they have shape {paddings.dims}."
        )
    if rank is None and not known(rows):
        return None
    flat = paddings.sizes() or unknown_dims(2 * (rows if rank is None else rank))
    borders: list[Dims] = list(zip(flat[::2], flat[1::2], strict=True))
    if any(size < 0 for size in flat):
        raise InvalidArgumentError(f"{op_name} needs paddings of 0 or more, but has {borders}.")
    return borders


def slice_dims(data: Spec, ids: Spec, op_name: str) -> Dims | None:
    """The shape of the slices of `data`, of which there must be one for each id."""
    if data.dims is None or ids.dims is None:
        return None
    rank = len(ids.dims)
    merge_dims(data.dims[:rank], ids.dims, f"{op_name}'s leading axes of data and its indices")
    return data.dims[rank:]
