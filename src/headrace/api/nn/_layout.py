"""From the many ways to describe a window over images of any rank to the ops' attributes."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from headrace.core.tensor import Tensor
from headrace.ops import movement, sizes

_FORMATS = {1: ("NWC", "NCW", "NHWC", "NCHW"), 2: ("NHWC", "NCHW"), 3: ("NDHWC", "NCDHW")}


class Layout(NamedTuple):
    """How many spatial axes there are, and where the channels lie.

    There are no ops for sequences, which are treated as images of height one.
    """

    axes: int
    channels_first: bool

    @staticmethod
    def of(axes: int, data_format: str | None) -> Layout:
        if axes not in _FORMATS:
            raise ValueError(f"A window has 1, 2 or 3 spatial axes, but this would have {axes}.")
        if data_format is not None and data_format not in _FORMATS[axes]:
            raise ValueError(
                f"With {axes} spatial axes, data_format is {' or '.join(_FORMATS[axes][:2])}, "
                f"not {data_format!r}."
            )
        return Layout(axes, data_format is not None and data_format.startswith("NC"))

    @property
    def data_format(self) -> str:
        return _FORMATS[max(self.axes, 2)][self.channels_first]

    @property
    def first_spatial(self) -> int:
        return 2 if self.channels_first else 1

    def per_axis(self, value: Any, what: str) -> tuple[int, ...]:
        """An entry for each axis of the op's input, from one for all, each spatial or each axis."""
        listed = (
            value if isinstance(value, list | tuple) else np.ravel(1 if value is None else value)
        )
        values = tuple(map(operator.index, listed))
        if len(values) in (1, self.axes):
            spatial = values * (self.axes // len(values))
            values = (1, 1, *spatial) if self.channels_first else (1, *spatial, 1)
        elif len(values) != self.axes + 2:
            raise ValueError(
                f"{what} needs 1, {self.axes} or {self.axes + 2} elements, but is {value!r}."
            )
        return self.with_height(values, 1)

    def with_height(self, values: Sequence[Any], height: Any) -> tuple[Any, ...]:
        """Entries for the caller's axes, as entries for the op's."""
        start = self.first_spatial
        return (*values[:start], *[height] * (self.axes == 1), *values[start:])

    def attrs(self, strides: Any, padding: Any) -> dict[str, Any]:
        attrs = {"strides": self.per_axis(strides, "strides"), "data_format": self.data_format}
        if padding == "EXPLICIT":
            raise ValueError("For explicit padding, give a pair of amounts for each axis.")
        if not isinstance(padding, list | tuple):
            return attrs | {"padding": padding}
        if self.axes == 3 or np.shape(padding) != (self.axes + 2, 2):
            raise ValueError(
                f"padding is SAME, VALID or, below 3 spatial axes, a pair for each of the "
                f"{self.axes + 2} axes, but it is {padding!r}."
            )
        flat = tuple(np.ravel(self.with_height(padding, (0, 0))).tolist())
        return attrs | {"padding": "EXPLICIT", "explicit_paddings": flat}

    def apply(self, function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        """Calls a function of the op's images on the caller's."""
        if self.axes > 1:
            return function(x)
        y = function(movement.expand_dims(x, self.first_spatial))
        return movement.squeeze(y, squeeze_dims=(self.first_spatial,))

    def apply_batched(self, function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        """Like `apply`, for images that may have several batch axes."""
        inner = self.axes + 1
        if x.ndim is None or x.ndim <= inner + 1:
            return self.apply(function, x)
        dims = sizes.sizes(x)
        y = self.apply(function, movement.reshape(x, [-1, *dims[-inner:]]))
        return movement.reshape(y, [*dims[:-inner], *sizes.sizes(y)[1:]])


def spatial_axes(function: str, data_format: str | None, *ranks: int | None) -> int:
    """The number of spatial axes, from the first rank that is known or else from the format."""
    for rank in (*ranks, data_format and len(data_format)):
        if isinstance(rank, int):
            return rank - 2
    raise ValueError(f"{function} needs a data_format, or an input whose rank is known.")
