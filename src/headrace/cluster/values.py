"""What strategies hand out, and how they combine it."""

from __future__ import annotations

import enum


class ReduceOp(enum.Enum):
    """How the values of the replicas become one."""

    SUM = "SUM"
    MEAN = "MEAN"


def as_reduce_op(value: ReduceOp | str) -> ReduceOp:
    return ReduceOp(value.upper() if isinstance(value, str) else value)


class DistributedValues:
    """The base of values with a part for each replica. The default strategy makes none."""


class DistributedDataset:
    """The base of datasets that are split among replicas. The default strategy makes none."""


class DistributedIterator:
    """The base of iterators over distributed datasets."""
