"""Callables that make a variable's first value from its shape and dtype."""

from __future__ import annotations

from typing import Any, Self

import numpy as np

from headrace.api import random
from headrace.api.top import creation, tensors
from headrace.core import dtypes
from headrace.core.dtypes import DType, as_dtype
from headrace.core.tensor import Tensor

__all__ = [
    "constant_initializer",
    "ones_initializer",
    "random_normal_initializer",
    "random_uniform_initializer",
    "zeros_initializer",
]


class Initializer:
    """Its attributes are its constructor's arguments, and so its configuration."""

    def __call__(
        self,
        shape: Any,
        dtype: Any = dtypes.float32,
        *,
        partition_shape: Any = None,
        partition_offset: Any = None,
    ) -> Tensor:
        """A value of the shape or, for one shard of a variable, of `partition_shape`."""
        return self._value(shape if partition_shape is None else partition_shape, as_dtype(dtype))

    def _value(self, shape: Any, dtype: DType) -> Tensor:
        raise NotImplementedError

    def get_config(self) -> dict[str, Any]:
        return dict(vars(self))

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**{key: value for key, value in config.items() if key != "dtype"})


def _checked(dtype: DType, allowed: frozenset[DType]) -> DType:
    if dtype not in allowed:
        raise ValueError(f"This initializer cannot make values of dtype {dtype.name}.")
    return dtype


class zeros_initializer(Initializer):
    """Makes zeros."""

    def _value(self, shape: Any, dtype: DType) -> Tensor:
        return creation.zeros(shape, _checked(dtype, dtypes.NUMBERS | dtypes.BOOL))


class ones_initializer(Initializer):
    """Makes ones."""

    def _value(self, shape: Any, dtype: DType) -> Tensor:
        return creation.ones(shape, _checked(dtype, dtypes.NUMBERS | dtypes.BOOL))


class constant_initializer(Initializer):
    """Repeats a scalar, or arranges a list of as many elements as the shape has."""

    def __init__(self, value: Any = 0, support_partition: bool = False) -> None:
        if not (np.isscalar(value) or isinstance(value, list | tuple | np.ndarray)):
            raise TypeError(f"The value must be a scalar, a list or an array, not {value!r:.80}.")
        self.value, self.support_partition = value, support_partition

    def __call__(self, shape: Any, dtype: Any = None, **partition: Any) -> Tensor:
        """A value of the shape, by default in the dtype that `tf.constant` would give it."""
        if partition and not self.support_partition:
            raise ValueError(f"Only with support_partition=True can {list(partition)} be given.")
        return super().__call__(shape, dtype or tensors.constant(self.value).dtype, **partition)

    def _value(self, shape: Any, dtype: DType) -> Tensor:
        return tensors.constant(self.value, dtype, shape)

    def get_config(self) -> dict[str, Any]:
        return {"value": self.value}


class random_normal_initializer(Initializer):
    """Draws from a normal distribution. With a seed, every call gives the same values."""

    def __init__(self, mean: Any = 0.0, stddev: Any = 0.05, seed: int | None = None) -> None:
        self.mean, self.stddev, self.seed = mean, stddev, seed

    def _value(self, shape: Any, dtype: DType) -> Tensor:
        arguments = self.mean, self.stddev, _checked(dtype, dtypes.FLOATS)
        if self.seed is None:
            return random.normal(shape, *arguments)
        return random.stateless_normal(shape, [self.seed, 0], *arguments)


class random_uniform_initializer(Initializer):
    """Draws from a uniform distribution. With a seed, every call gives the same values."""

    def __init__(self, minval: Any = -0.05, maxval: Any = 0.05, seed: int | None = None) -> None:
        self.minval, self.maxval, self.seed = minval, maxval, seed

    def _value(self, shape: Any, dtype: DType) -> Tensor:
        arguments = self.minval, self.maxval, _checked(dtype, dtypes.REALS)
        if self.seed is None:
            return random.uniform(shape, *arguments)
        return random.stateless_uniform(shape, [self.seed, 0], *arguments)
