"""Initialisers that carry their own dtype."""

from __future__ import annotations

import inspect
import math
from dataclasses import dataclass
from typing import Any, Self

import headrace as tf
from headrace.api.compat.v1._arrays import constant
from headrace.core.dtypes import as_dtype, float32
from headrace.core.shapes import TensorShape
from headrace.core.tensor import Tensor

__all__ = [
    "constant_initializer",
    "glorot_normal_initializer",
    "glorot_uniform_initializer",
    "ones_initializer",
    "random_normal_initializer",
    "random_uniform_initializer",
    "truncated_normal_initializer",
    "variance_scaling_initializer",
    "zeros_initializer",
]

# The standard deviation of a unit normal that is cut off at two deviations.
_TRUNCATED_DEVIATION = 0.87962566103423978


@dataclass(eq=False)
class _Initializer:
    def __call__(self, shape: Any, dtype: Any = None, partition_info: Any = None) -> Tensor:
        if partition_info is not None:
            raise NotImplementedError("Partitioned variables are not implemented.")
        return self._value(shape, as_dtype(dtype or vars(self)["dtype"]))

    def _value(self, shape: Any, dtype: Any) -> Tensor:
        raise NotImplementedError

    def get_config(self) -> dict[str, Any]:
        names = inspect.signature(type(self)).parameters
        config = {name: getattr(self, name) for name in names}
        return config | {"dtype": as_dtype(config["dtype"]).name}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**config)


@dataclass(eq=False)
class zeros_initializer(_Initializer):
    """Makes zeros."""

    dtype: Any = float32

    def _value(self, shape: Any, dtype: Any) -> Tensor:
        return tf.zeros(shape, dtype)


@dataclass(eq=False)
class ones_initializer(_Initializer):
    """Makes ones."""

    dtype: Any = float32

    def _value(self, shape: Any, dtype: Any) -> Tensor:
        return tf.ones(shape, dtype)


@dataclass(eq=False)
class constant_initializer(_Initializer):
    """Arranges the given values, of which the last fills the rest."""

    value: Any = 0
    dtype: Any = float32
    verify_shape: bool = False

    def _value(self, shape: Any, dtype: Any) -> Tensor:
        return constant(self.value, dtype, shape, verify_shape=self.verify_shape)


@dataclass(eq=False)
class random_uniform_initializer(_Initializer):
    """Draws from a uniform distribution."""

    minval: Any = 0.0
    maxval: Any = None
    seed: int | None = None
    dtype: Any = float32

    def _value(self, shape: Any, dtype: Any) -> Tensor:
        return tf.random.uniform(shape, self.minval, self.maxval, dtype, self.seed)


@dataclass(eq=False)
class random_normal_initializer(_Initializer):
    """Draws from a normal distribution."""

    mean: Any = 0.0
    stddev: Any = 1.0
    seed: int | None = None
    dtype: Any = float32

    def _value(self, shape: Any, dtype: Any) -> Tensor:
        return tf.random.normal(shape, self.mean, self.stddev, dtype, self.seed)


class truncated_normal_initializer(random_normal_initializer):
    """Draws from a normal distribution that is cut off at two deviations."""

    def _value(self, shape: Any, dtype: Any) -> Tensor:
        return tf.random.truncated_normal(shape, self.mean, self.stddev, dtype, self.seed)


@dataclass(eq=False)
class variance_scaling_initializer(_Initializer):
    """Draws with the variance `scale` / n, where `mode` says which of a layer's sizes n is."""

    scale: float = 1.0
    mode: str = "fan_in"
    distribution: str = "truncated_normal"
    seed: int | None = None
    dtype: Any = float32

    def __post_init__(self) -> None:
        if self.scale <= 0:
            raise ValueError(f"scale must be positive, not {self.scale}.")
        if self.mode not in ("fan_in", "fan_out", "fan_avg"):
            raise ValueError(f"mode must be fan_in, fan_out or fan_avg, not {self.mode!r}.")
        known = "normal", "truncated_normal", "uniform", "untruncated_normal"
        if self.distribution not in known:
            raise ValueError(f"distribution must be one of {known}, not {self.distribution!r}.")

    def _value(self, shape: Any, dtype: Any) -> Tensor:
        sizes = TensorShape(shape).as_list() or [1]
        field = math.prod(sizes[:-2])
        fans = {"fan_in": sizes[-2:][0] * field, "fan_out": sizes[-1] * field}
        variance = self.scale / max(1.0, fans.get(self.mode, sum(fans.values()) / 2))
        if self.distribution == "uniform":
            limit = math.sqrt(3 * variance)
            return tf.random.uniform(shape, -limit, limit, dtype, self.seed)
        if self.distribution == "untruncated_normal":
            return tf.random.normal(shape, 0.0, math.sqrt(variance), dtype, self.seed)
        deviation = math.sqrt(variance) / _TRUNCATED_DEVIATION
        return tf.random.truncated_normal(shape, 0.0, deviation, dtype, self.seed)


class glorot_uniform_initializer(variance_scaling_initializer):
    """Draws uniformly, with a variance of 2 / (inputs + outputs)."""

    def __init__(self, seed: int | None = None, dtype: Any = float32) -> None:
        super().__init__(1.0, "fan_avg", "uniform", seed, dtype)


class glorot_normal_initializer(variance_scaling_initializer):
    """Draws from a truncated normal distribution, with a variance of 2 / (inputs + outputs)."""

    def __init__(self, seed: int | None = None, dtype: Any = float32) -> None:
        super().__init__(1.0, "fan_avg", "truncated_normal", seed, dtype)
