"""Indices that come from data: their shapes, and the checks that keep them in range."""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace.core.errors import InvalidArgumentError
from headrace.core.spec import UNKNOWN, Array, Dims, Spec


def check_indices(indices: Array, size: int, op_name: str) -> None:
    """Refuses positions outside an axis. NumPy would count negative ones from its end."""
    if indices.size and (indices.min() < 0 or indices.max() >= size):
        place = _first((indices < 0) | (indices >= size))
        raise InvalidArgumentError(
            f"{op_name} needs indices in [0, {size}), but indices{list(place) or ''} "
            f"is {indices[place]}."
        )


def valid_coordinates(indices: Array, dims: Dims, policy: str, op_name: str) -> Array | None:
    """Which rows of coordinates lie within the shape: None if all do, as they must by default."""
    ignoring = ignores_bad_indices(policy, op_name)
    inside = (indices >= 0) & (indices < dims[: indices.shape[-1]])
    if inside.all():
        return None
    valid = np.asarray(inside.all(axis=-1))
    if ignoring:
        return valid
    place = _first(~valid)
    raise InvalidArgumentError(
        f"{op_name} needs indices within shape {dims}, but indices{list(place) or ''} "
        f"is {indices[place].tolist()}."
    )


def ignores_bad_indices(policy: str, op_name: str) -> bool:
    if policy not in ("", "DEFAULT", "ERROR", "IGNORE"):
        raise InvalidArgumentError(
            f"{op_name}'s bad_indices_policy is DEFAULT, ERROR or IGNORE, not {policy!r}."
        )
    return policy == "IGNORE"


def as_numpy_key(indices: Array) -> tuple[Any, ...]:
    return tuple(indices[..., axis] for axis in range(indices.shape[-1]))


def addressed_dims(dims: Dims | None, indices: Spec, op_name: str) -> Dims | None:
    """The shape of what rows of coordinates pick from a tensor of shape `dims`."""
    rows = indices.ranked_at_least(1, f"{op_name}'s indices")
    if dims is None or rows is None or rows[-1] is UNKNOWN:
        return None
    if rows[-1] > len(dims):
        raise InvalidArgumentError(
            f"{op_name} cannot index shape {dims} by rows of {rows[-1]} coordinates."
        )
    return (*rows[:-1], *dims[rows[-1] :])


def _first(mask: Array) -> tuple[int, ...]:
    return tuple(np.argwhere(mask)[0].tolist())
