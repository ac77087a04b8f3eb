"""Random generators whose state is a variable, and so can be saved and restored."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from headrace.api.random._common import Algorithm, algorithm_number, rescaled, shape_tensor
from headrace.api.random._stateless import stateless_binomial, uniform_at
from headrace.core import dtypes
from headrace.core.conversion import convert, is_tensor_like
from headrace.core.dtypes import as_dtype
from headrace.core.spec import Spec
from headrace.core.state import announce
from headrace.core.state import state as thread_state
from headrace.core.tensor import Tensor
from headrace.core.trackable import AutoTrackable
from headrace.core.variable import Variable
from headrace.graph.scopes import init_scope, name_scope
from headrace.ops import creation, elementwise, movement, reductions
from headrace.ops import random as ops

# The two halves of the counter, and the key.
_STATE_SIZE = 3


def _checked(alg: Any) -> int:
    number = int(algorithm_number(Algorithm.PHILOX if alg is None else alg))
    ops.check_algorithm("Generator", Spec.holding(dtypes.int32, number))
    return number


def _as_words(values: Any) -> Any:
    """Python integers as int64, wrapped around if need be. Tensors are left as they are."""
    if is_tensor_like(values):
        return values
    if isinstance(values, list | tuple):
        return [_as_words(value) for value in values]
    return (np.asarray(values, object) + 2**63) % 2**64 - 2**63


def create_rng_state(seed: Any, alg: Any) -> Tensor:
    """A generator's state, from one integer of any size or a list of 64-bit ones."""
    size = 2 if algorithm_number(alg) == ops.THREEFRY else _STATE_SIZE
    if is_tensor_like(seed):
        given = movement.reshape(convert(seed, dtypes.int64), [-1])[:size]
        return movement.concat([creation.zeros([size - len(given)], dtypes.int64), given], 0)
    if isinstance(seed, int | np.integer):
        seed = [int(seed) >> 64 * place for place in range(size)]
    if np.ndim(seed) != 1:
        raise ValueError(f"A seed is an integer or a list of them, not {seed!r}.")
    words = [int(word) for word in seed][:size]
    # A short seed fills the key before the counter, or else sequences would overlap.
    return convert(_as_words([0] * (size - len(words)) + words), dtypes.int64)


def _joined(key: Any, counter: Any) -> Tensor:
    key, counter = (convert(_as_words(part), dtypes.int64) for part in (key, counter))
    key.shape.assert_is_compatible_with([])
    counter.shape.assert_is_compatible_with([_STATE_SIZE - 1])
    return movement.concat([counter, key[None]], 0)


class Generator(AutoTrackable):
    """A sequence of random numbers of its own. Make one with `from_seed` or its like."""

    def __init__(
        self, copy_from: Generator | None = None, state: Any = None, alg: Any = None
    ) -> None:
        if (copy_from is None) == (state is None):
            raise ValueError("A Generator needs either copy_from or a state.")
        if copy_from is not None:
            state, alg = convert(copy_from.state), copy_from.algorithm
        self._alg = _checked(alg)
        if not isinstance(state, Variable):
            state = Variable(_as_words(state), trainable=False, dtype=dtypes.int64, name="StateVar")
        state.shape.assert_is_compatible_with([_STATE_SIZE])
        self._state_var = state

    @classmethod
    def from_state(cls, state: Any, alg: Any) -> Generator:
        return cls(state=state, alg=alg)

    @classmethod
    def from_seed(cls, seed: Any, alg: Any = None) -> Generator:
        return cls(state=create_rng_state(seed, _checked(alg)), alg=alg)

    @classmethod
    def from_non_deterministic_state(cls, alg: Any = None) -> Generator:
        return cls(state=np.frombuffer(os.urandom(8 * _STATE_SIZE), np.int64), alg=alg)

    @classmethod
    def from_key_counter(cls, key: Any, counter: Any, alg: Any) -> Generator:
        return cls(state=_joined(key, counter), alg=alg)

    @property
    def state(self) -> Variable:
        return self._state_var

    @property
    def algorithm(self) -> int:
        return self._alg

    @property
    def key(self) -> Tensor:
        """The part of the state that drawing does not change."""
        return self._state_var[-1]

    def reset(self, state: Any) -> None:
        self._state_var.assign(convert(_as_words(state), dtypes.int64))

    def reset_from_seed(self, seed: Any) -> None:
        self.reset(create_rng_state(seed, self._alg))

    def reset_from_key_counter(self, key: Any, counter: Any) -> None:
        self.reset(_joined(key, counter))

    def skip(self, delta: Any) -> Tensor:
        """Moves on as if `delta` values had been drawn, and returns the state from before."""
        delta = elementwise.cast_to(convert(delta), dtypes.uint64)
        copies = getattr(self._state_var, "_copies_meant", [self._state_var])
        for copy in copies:
            announce(copy)
        states = [ops.rng_read_and_skip(copy.handle, self._alg, delta) for copy in copies]
        return states[0]

    def _place(self, shape: Tensor) -> tuple[Any, ...]:
        state = elementwise.bitcast(self.skip(reductions.reduce_prod(shape)), type=dtypes.uint64)
        key, replica = state[2:], getattr(thread_state.standpoint, "replica", None)
        if replica is not None and hasattr(self._state_var, "distribute_strategy"):
            # The replicas have equal states, and each derives a key of its own.
            counter = convert([replica._replica_id, 0], dtypes.uint64)
            key = ops.stateless_random_uniform_full_int(
                [1], key, counter, self._alg, dtype=key.dtype
            )
        return key, state[:2], self._alg

    def normal(
        self,
        shape: Any,
        mean: Any = 0.0,
        stddev: Any = 1.0,
        dtype: Any = dtypes.float32,
        name: str | None = None,
    ) -> Tensor:
        """Normally distributed values."""
        with name_scope(name or "stateful_normal"):
            shape = shape_tensor(shape)
            values = ops.stateless_random_normal(shape, *self._place(shape), dtype=as_dtype(dtype))
            return rescaled(values, mean, stddev)

    def truncated_normal(
        self,
        shape: Any,
        mean: Any = 0.0,
        stddev: Any = 1.0,
        dtype: Any = dtypes.float32,
        name: str | None = None,
    ) -> Tensor:
        """Normally distributed values that lie within two `stddev` of the mean."""
        with name_scope(name or "truncated_normal"):
            shape = shape_tensor(shape)
            values = ops.stateless_truncated_normal(
                shape, *self._place(shape), dtype=as_dtype(dtype)
            )
            return rescaled(values, mean, stddev)

    def uniform(
        self,
        shape: Any,
        minval: Any = 0,
        maxval: Any = None,
        dtype: Any = dtypes.float32,
        name: str | None = None,
    ) -> Tensor:
        """Values spread evenly over [minval, maxval). With both None, any integer of the dtype."""
        with name_scope(name or "stateful_uniform"):
            shape = shape_tensor(shape)
            return uniform_at(shape, self._place(shape), minval, maxval, dtype)

    def uniform_full_int(
        self, shape: Any, dtype: Any = dtypes.uint64, name: str | None = None
    ) -> Tensor:
        """Integers spread evenly over all that the dtype holds."""
        return self.uniform(shape, None, None, dtype, name)

    def binomial(
        self,
        shape: Any,
        counts: Any,
        probs: Any,
        dtype: Any = dtypes.int32,
        name: str | None = None,
    ) -> Tensor:
        """Numbers of successes in `counts` trials. The parameters broadcast to `shape`."""
        seed = self.uniform_full_int([2], dtypes.int64)
        return stateless_binomial(shape, seed, counts, probs, dtype, name)

    def make_seeds(self, count: Any = 1) -> Tensor:
        """Seeds for the stateless samplers, as the columns of a matrix."""
        keys = self.uniform_full_int([count], dtypes.int64)
        return movement.pack([keys, creation.zeros_like(keys)])

    def split(self, count: int = 1) -> list[Generator]:
        """New generators, which are independent of this one and of each other."""
        keys = self.uniform_full_int([count], dtypes.int64)
        return [Generator.from_key_counter(key, [0, 0], self._alg) for key in keys]


_global_generator: Generator | None = None


def get_global_generator() -> Generator:
    """The generator that the whole program shares. It is made, unseeded, at the first call."""
    global _global_generator
    if _global_generator is None:
        with init_scope():
            _global_generator = Generator.from_non_deterministic_state()
    return _global_generator


def set_global_generator(generator: Generator) -> None:
    """Replaces the shared generator. Functions that were traced keep the one that they saw."""
    global _global_generator
    _global_generator = generator
