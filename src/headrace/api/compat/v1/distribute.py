"""tf.compat.v1.distribute, whose strategies need no axis to reduce."""

from __future__ import annotations

from typing import Any

from headrace.api import distribute as _current
from headrace.api.compat.v1._inheriting import inherit

__getattr__ = inherit(__name__, {})


class _AxisIsOptional(_current.Strategy):
    def reduce(self, reduce_op: Any, value: Any, axis: Any = None) -> Any:
        """The sum or mean over the replicas and, if one is given, over an axis too."""
        return super().reduce(reduce_op, value, axis)


class MirroredStrategy(_AxisIsOptional, _current.MirroredStrategy):
    """A replica on each device, with mirrored variables."""


class OneDeviceStrategy(_AxisIsOptional, _current.OneDeviceStrategy):
    """One replica and plain variables, all on one device."""
