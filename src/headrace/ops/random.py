"""Random ops whose values are TensorFlow's for the same seeds.

A stateless op is told where in Philox's sequences to read. Its stateful twin asks a `Stream`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.conversion import constant, convert
from headrace.core.dtypes import ALL, FLOATS, INDEX, REALS, DType
from headrace.core.errors import InvalidArgumentError, UnimplementedError
from headrace.core.op import LARGE, Kind, Op, composite_op, host_op
from headrace.core.registry import OPS
from headrace.core.spec import UNKNOWN, Array, Dims, Spec, as_shape, differ
from headrace.core.tensor import EagerTensor, Tensor, executing_eagerly
from headrace.ops import elementwise, movement, philox, reductions, sizes, variables
from headrace.ops.arguments import scalar_of
from headrace.ops.philox import ArraySource, Position, TensorSource
from headrace.ops.streams import RESERVED, RandomOp, Stream, advance, random_op, stream_of, take

PHILOX, THREEFRY, AUTO_SELECT = 1, 2, 3
WORDS = INDEX | {dtypes.uint32, dtypes.uint64}
_KEYED = "key: uint64, counter: uint64, alg: int32"

# Takes (source, dtype, *bounds), and gives a flat vector.
Distribution = Callable[..., Any]


def check_algorithm(name: str, alg: Spec) -> None:
    number = scalar_of(alg, f"{name}'s alg")
    if number == THREEFRY:
        raise UnimplementedError(f"{name} is implemented for Philox, and not for ThreeFry.")
    if number not in (PHILOX, AUTO_SELECT, UNKNOWN):
        raise InvalidArgumentError(f"{name} knows no random algorithm with the number {number}.")


def check_position(name: str, *place: Spec) -> None:
    """Checks a seed, or a key, a counter and an algorithm."""
    if len(place) == 1:
        if differ(place[0].ranked(1, f"{name}'s seed")[0], 2):
            raise InvalidArgumentError(f"{name} needs a seed of shape (2,), not {place[0].dims}.")
        return
    key, counter, alg = place
    check_algorithm(name, alg)
    if (
        differ(key.ranked(1, f"{name}'s key")[0], 1)
        or counter.ranked(1, f"{name}'s counter")[0] < 2
    ):
        raise InvalidArgumentError(
            f"{name} needs a key of shape (1,) and a counter of shape (2,), "
            f"not {key.dims} and {counter.dims}."
        )


def drawn_dims(name: str, shape: Spec, *bounds: Spec) -> Dims | None:
    """Checks the shape that is asked for and, for integers, the two bounds."""
    shape.ranked(1, f"{name}'s shape")
    dims = shape.sizes()
    dims = None if dims is None else as_shape(dims, name)
    if bounds:
        low, high = (scalar_of(bound, f"Each bound of {name}") for bound in bounds)
        if low >= high and not (dims and 0 in dims):
            raise InvalidArgumentError(f"{name} needs minval < maxval, but has {low} and {high}.")
    return dims


def _count(shape: Tensor) -> Tensor:
    return reductions.reduce_prod(elementwise.cast_to(shape, dtypes.int64))


def _above(low: Tensor, high: Tensor) -> Tensor:
    """`high`, through an index that is out of range unless it exceeds `low`."""
    return OPS["GatherV2"](high[None], elementwise.cast_to(high <= low, dtypes.int32), 0)


@composite_op(
    "StatelessRandomGetKeyCounter(seed: Tseed) -> key: uint64, counter: uint64", Tseed=INDEX
)
def stateless_random_get_key_counter(seed: Tensor) -> tuple[Tensor, Tensor]:
    seed = elementwise.cast_to(seed, dtypes.uint64)
    mixer = convert(philox.SEED_KEY, dtypes.uint64)
    a, b, c, d = philox.block(mixer, seed[0], seed[1], elementwise.right_shift)
    return movement.pack([b * 2**32 + a]), movement.pack([0, d * 2**32 + c])


@stateless_random_get_key_counter.kernel
def _key_counter_kernel(seed: Array) -> tuple[Array, Array]:
    position = Position.scrambled(seed)
    return np.array([position.key], np.uint64), np.array(position.halves(), np.uint64)


@stateless_random_get_key_counter.without_gradient().shape
def _key_counter_shape(seed: Spec) -> tuple[Dims, Dims]:
    check_position("StatelessRandomGetKeyCounter", seed)
    return (1,), (2,)


def _attributes(default: DType | None) -> Callable[..., None]:
    """A function whose keywords are those of a stateless op with this default dtype."""

    def typed(*, dtype: DType = default) -> None:  # type: ignore[assignment]
        """Values that depend on nothing but the inputs."""

    def bounded() -> None:
        """Integers from `minval` up to but not including `maxval`, which the inputs decide."""

    return typed if default else bounded


def _stateless_shape(name: str, places: int, shape: Spec, *rest: Spec, **attrs: Any) -> Dims | None:
    check_position(name, *rest[:places])
    return drawn_dims(name, shape, *rest[places:])


def _kernel(
    distribution: Distribution,
    shape: Array,
    key: Array,
    counter: Array,
    alg: Array,
    *bounds: Array,
    **attrs: Any,
) -> Array:
    dtype = attrs.get("dtype") or dtypes.as_dtype(bounds[0].dtype)
    return _drawn(distribution, Position.of(key, counter), shape.tolist(), dtype, *bounds)


def _drawn(
    distribution: Distribution,
    position: Position,
    dims: Sequence[int],
    dtype: DType,
    *bounds: Array,
) -> Array:
    count = math.prod(dims)
    if distribution is philox.truncated_normal:
        return distribution(position, count, dtype).reshape(dims)
    return distribution(ArraySource(position.words, count), dtype, *bounds).reshape(dims)


def _body(
    distribution: Distribution,
    shape: Tensor,
    key: Tensor,
    counter: Tensor,
    alg: Tensor,
    *bounds: Tensor,
    **attrs: Any,
) -> Tensor:
    # Only the shape rule checks the algorithm, so compiled code has to know it.
    sizes.static_ints(alg)
    source = TensorSource(key[0], counter[0], counter[1], _count(shape))
    dtype = attrs.get("dtype") or bounds[0].dtype
    bounds = (bounds[0], _above(*bounds)) if bounds else ()
    return movement.reshape(distribution(source, dtype, *bounds), shape)


def _stateless(
    name: str, distribution: Distribution, allowed: frozenset[DType], default: DType | None
) -> Op:
    """Defines the op that takes a key and a counter, and the older one that takes a seed.

    With no default dtype, they take two bounds, which have the dtype of the result.
    """
    end = ("" if default else ", minval: dtype, maxval: dtype") + ") -> output: dtype"
    kind = Kind.HOST if distribution is philox.truncated_normal else Kind.COMPOSITE
    signature = f"{name}V2(shape: Tshape, {_KEYED}{end}"
    keyed = Op(kind, signature, _attributes(default), dtype=allowed, Tshape=INDEX)
    keyed.without_gradient().shape(partial(_stateless_shape, keyed.name, 3))
    keyed.kernel(partial(_kernel, distribution))
    if kind is Kind.COMPOSITE:
        keyed.body, keyed.compiled_from = partial(_body, distribution), 0
        keyed.repays_compiling = lambda shape, *_: math.prod(shape.ravel().tolist()) >= LARGE

    signature = f"{name}(shape: T, seed: Tseed{end}"
    seeded = Op(
        Kind.COMPOSITE, signature, _attributes(default), dtype=allowed, T=INDEX, Tseed=WORDS
    )
    seeded.without_gradient().shape(partial(_stateless_shape, name, 1))
    seeded.body = lambda shape, seed, *bounds, **attrs: keyed(
        shape, *stateless_random_get_key_counter(seed), PHILOX, *bounds, **attrs
    )
    return keyed


stateless_random_uniform = _stateless(
    "StatelessRandomUniform", philox.uniform, FLOATS, dtypes.float32
)
stateless_random_normal = _stateless("StatelessRandomNormal", philox.normal, FLOATS, dtypes.float32)
stateless_truncated_normal = _stateless(
    "StatelessTruncatedNormal", philox.truncated_normal, FLOATS, dtypes.float32
)
stateless_random_uniform_int = _stateless(
    "StatelessRandomUniformInt", philox.integer_between, WORDS, None
)
stateless_random_uniform_full_int = _stateless(
    "StatelessRandomUniformFullInt", philox.any_integer, WORDS, dtypes.uint64
)


def _of_floats(
    *, dtype: DType, seed: int = 0, seed2: int = 0, _stream: Stream | None = None
) -> None:
    """New floats at each call."""


def _of_integers(*, seed: int = 0, seed2: int = 0, _stream: Stream | None = None) -> None:
    """New integers at each call, from `minval` up to but not including `maxval`."""


def _stateful(
    signature: str,
    attributes: Callable[..., None],
    stateless: Op,
    distribution: Distribution,
    **types: Any,
) -> Op:
    def body(
        shape: Tensor, *bounds: Tensor, seed: int, seed2: int, _stream: Stream | None, **attrs: Any
    ) -> Tensor:
        dtype = attrs.get("dtype") or bounds[0].dtype
        stream = stream_of(_stream, seed, seed2, op.name, shape.dtype, dtype)
        if executing_eagerly():
            count = math.prod(dims := sizes.static_ints(shape))
            state = take(stream.cell, count * RESERVED)
            if count < LARGE:
                # For a few values, a second op would take most of the time.
                position, limits = Position.of(state[2:], state), (x._array for x in bounds)
                values = _drawn(distribution, position, dims, dtype, *limits)
                return EagerTensor(values.astype(dtype.numpy, copy=False), dtype)
            place = [constant(part, dtypes.uint64) for part in (state[2:], state[:2])]
        else:
            words = advance(stream.handle, dtypes.uint64, _count(shape))
            place = [words[2:], words[:2]]
        return stateless(shape, *place, PHILOX, *bounds, **attrs)

    op = RandomOp(Kind.COMPOSITE, signature, attributes, stateful=True, T=INDEX, **types)
    op.body = body
    op.without_gradient().shape(lambda *specs, **attrs: drawn_dims(op.name, *specs))
    return op


_FLOATS = "(shape: T) -> output: dtype"
random_uniform = _stateful(
    f"RandomUniform{_FLOATS}", _of_floats, stateless_random_uniform, philox.uniform, dtype=FLOATS
)
random_standard_normal = _stateful(
    f"RandomStandardNormal{_FLOATS}",
    _of_floats,
    stateless_random_normal,
    philox.normal,
    dtype=FLOATS,
)
truncated_normal = _stateful(
    f"TruncatedNormal{_FLOATS}",
    _of_floats,
    stateless_truncated_normal,
    philox.truncated_normal,
    dtype=FLOATS,
)
random_uniform_int = _stateful(
    "RandomUniformInt(shape: T, minval: Tout, maxval: Tout) -> output: Tout",
    _of_integers,
    stateless_random_uniform_int,
    philox.integer_between,
    Tout=INDEX,
)


@composite_op(
    "RngReadAndSkip(resource: resource, alg: int32, delta: uint64) -> value: int64", stateful=True
)
def rng_read_and_skip(handle: Tensor, alg: Tensor, delta: Tensor) -> Tensor:
    """A generator's state, which then moves past `delta` elements."""
    return advance(handle, dtypes.int64, delta)


@rng_read_and_skip.kernel
def _read_and_skip_kernel(handle: Array, alg: Array, delta: Array) -> Array:
    return take(variables.cell_of(handle), int(delta) * RESERVED)


@rng_read_and_skip.without_gradient().shape
def _read_and_skip_shape(handle: Spec, alg: Spec, delta: Spec) -> Dims:
    check_algorithm("RngReadAndSkip", alg)
    delta.ranked(0, "RngReadAndSkip's delta")
    state = variables.contents_of(handle, dtypes.int64, "RngReadAndSkip")
    if differ(state.ranked(1, "A generator's state")[0], 3):
        raise InvalidArgumentError(f"Philox has a state of shape (3,), not {state.dims}.")
    return (3,)


def _shuffled(x: Array, position: Callable[[int], Position]) -> Array:
    if x.size <= 1 or len(x) <= 1:
        return x
    return x.take(philox.permutation(position((len(x) + 2) // 4), len(x)), 0)


@random_op("RandomShuffle(value: T) -> output: T", T=ALL)
def random_shuffle(
    x: Array, *, seed: int = 0, seed2: int = 0, _stream: Stream | None = None
) -> Array:
    """The rows in a new order at each call."""
    return _shuffled(x, stream_of(_stream, seed, seed2, "RandomShuffle", x.dtype).take)


@host_op(f"StatelessShuffle(value: T, {_KEYED}) -> output: T", T=ALL)
def stateless_shuffle(x: Array, key: Array, counter: Array, alg: Array) -> Array:
    return _shuffled(x, lambda blocks: Position.of(key, counter))


random_shuffle.shape(lambda x, **attrs: x.dims)


@stateless_shuffle.shape
def _stateless_shuffle_shape(x: Spec, *place: Spec) -> Dims | None:
    check_position("StatelessShuffle", *place)
    return x.dims


@random_op(
    "Multinomial(logits: T, num_samples: int32) -> output: output_dtype",
    T=REALS,
    output_dtype=INDEX,
)
def multinomial(
    logits: Array,
    samples: Array,
    *,
    seed: int = 0,
    seed2: int = 0,
    output_dtype: DType = dtypes.int64,
    _stream: Stream | None = None,
) -> Array:
    """Classes drawn for each row of unnormalised log-probabilities."""
    stream = stream_of(_stream, seed, seed2, "Multinomial", logits.dtype, output_dtype)
    each = (int(samples) + 3) // 4 * 8
    return philox.categorical(stream.take(len(logits) * each * RESERVED), logits, int(samples))


@host_op(
    "StatelessMultinomial(logits: T, num_samples: int32, seed: Tseed) -> output: output_dtype",
    T=REALS,
    Tseed=INDEX,
    output_dtype=INDEX,
)
def stateless_multinomial(
    logits: Array, samples: Array, seed: Array, *, output_dtype: DType = dtypes.int64
) -> Array:
    return philox.categorical(Position.scrambled(seed), logits, int(samples))


@multinomial.without_gradient().shape
@stateless_multinomial.without_gradient().shape
def _multinomial_shape(logits: Spec, samples: Spec, *place: Spec, **attrs: Any) -> Dims:
    if place:
        check_position("StatelessMultinomial", *place)
    rows, classes = logits.ranked(2, "Multinomial's logits")
    if classes < 1:
        raise InvalidArgumentError(f"Multinomial has no class in logits of shape {logits.dims}.")
    return as_shape((rows, scalar_of(samples, "Multinomial's num_samples")), "Multinomial")
