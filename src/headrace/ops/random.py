"""Random ops whose values are TensorFlow's for the same seeds.

A stateless op is told where in Philox's sequences to read. Its stateful twin asks a `Stream`.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.conversion import convert
from headrace.core.dtypes import ALL, FLOATS, INDEX, REALS, DType
from headrace.core.errors import InvalidArgumentError, UnimplementedError
from headrace.core.op import Kind, Op, composite_op, host_op
from headrace.core.registry import OPS
from headrace.core.spec import UNKNOWN, Array, Dims, Spec, as_shape, differ
from headrace.core.tensor import Tensor
from headrace.ops import elementwise, movement, philox, reductions, variables
from headrace.ops.arguments import scalar_of, vector_of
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
    dims = vector_of(shape, f"{name}'s shape")
    dims = None if dims is None else as_shape(dims, name)
    if bounds:
        low, high = (scalar_of(bound, f"Each bound of {name}") for bound in bounds)
        if low >= high and not (dims and 0 in dims):
            raise InvalidArgumentError(f"{name} needs minval < maxval, but has {low} and {high}.")
    return dims


def _draw_array(
    distribution: Distribution, position: Position, shape: Array, dtype: DType, *bounds: Array
) -> Array:
    dims = shape.tolist()
    if distribution is philox.truncated_normal:
        return distribution(position, math.prod(dims), dtype).reshape(dims)
    return distribution(ArraySource(position.words, math.prod(dims)), dtype, *bounds).reshape(dims)


def _count(shape: Tensor) -> Tensor:
    return reductions.reduce_prod(elementwise.cast_to(shape, dtypes.int64))


def _draw(
    distribution: Distribution, key: Tensor, counter: Tensor, shape: Tensor, *how: Any
) -> Tensor:
    source = TensorSource(key[0], counter[0], counter[1], _count(shape))
    if len(how) > 1:
        how = how[0], how[1], _above(*how[1:])
    return movement.reshape(distribution(source, *how), shape)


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


def _stateless(
    name: str, distribution: Distribution, allowed: frozenset[DType], default: DType | None
) -> Op:
    """Defines the op that takes a key and a counter, and the older one that takes a seed.

    With no default dtype, it takes two bounds, which have the dtype of the result.
    """
    bounds = "" if default else ", minval: dtype, maxval: dtype"

    def kernel(
        shape: Array, key: Array, counter: Array, alg: Array, *ends: Array, **attrs: Any
    ) -> Array:
        dtype = attrs["dtype"] if default else dtypes.as_dtype(ends[0].dtype)
        return _draw_array(distribution, Position.of(key, counter), shape, dtype, *ends)

    def body(
        shape: Tensor, key: Tensor, counter: Tensor, alg: Tensor, *ends: Tensor, **attrs: Any
    ) -> Tensor:
        return _draw(distribution, key, counter, shape, attrs.get("dtype") or ends[0].dtype, *ends)

    def from_seed(shape: Tensor, seed: Tensor, *ends: Tensor, **attrs: Any) -> Tensor:
        return keyed(shape, *stateless_random_get_key_counter(seed), PHILOX, *ends, **attrs)

    def typed(*, dtype: DType = default) -> None:  # type: ignore[assignment]
        """Values that depend on nothing but the inputs."""

    def define(signature: str, kind: Kind, places: int, **types: Any) -> Op:
        op = Op(
            kind,
            f"{signature}{bounds}) -> output: dtype",
            typed if default else body,
            dtype=allowed,
            **types,
        )

        @op.without_gradient().shape
        def _(shape: Spec, *rest: Spec, **attrs: Any) -> Dims | None:
            check_position(op.name, *rest[:places])
            return drawn_dims(op.name, shape, *rest[places:])

        return op

    fuses = distribution is not philox.truncated_normal
    keyed = define(
        f"{name}V2(shape: Tshape, {_KEYED}", Kind.COMPOSITE if fuses else Kind.HOST, 3, Tshape=INDEX
    )
    keyed.body, keyed.numpy_kernel = body if fuses else None, kernel
    define(
        f"{name}(shape: T, seed: Tseed", Kind.COMPOSITE, 1, T=INDEX, Tseed=WORDS
    ).body = from_seed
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
    signature: str, attributes: Callable[..., None], distribution: Distribution, **types: Any
) -> Op:
    def source(shape: Any, ends: tuple[Any, ...], attrs: dict[str, Any]) -> tuple[Stream, DType]:
        dtype = attrs.get("dtype") or dtypes.as_dtype(ends[0].dtype)
        kind = op.name, dtype, dtypes.as_dtype(shape.dtype)
        return stream_of(attrs["_stream"], attrs["seed"], attrs["seed2"], *kind), dtype

    def kernel(shape: Array, *ends: Array, **attrs: Any) -> Array:
        stream, dtype = source(shape, ends, attrs)
        position = stream.take(math.prod(shape.tolist()) * RESERVED)
        return _draw_array(distribution, position, shape, dtype, *ends)

    def body(shape: Tensor, *ends: Tensor, **attrs: Any) -> Tensor:
        stream, dtype = source(shape, ends, attrs)
        state = advance(stream.handle, dtypes.uint64, _count(shape))
        return _draw(distribution, state[2:], state, shape, dtype, *ends)

    fuses = distribution is not philox.truncated_normal
    kind = Kind.COMPOSITE if fuses else Kind.HOST
    op = RandomOp(kind, signature, attributes, stateful=True, T=INDEX, **types)
    op.body, op.numpy_kernel = body if fuses else None, kernel
    op.without_gradient().shape(lambda *specs, **attrs: drawn_dims(op.name, *specs))
    return op


_FLOATS = "(shape: T) -> output: dtype"
random_uniform = _stateful(f"RandomUniform{_FLOATS}", _of_floats, philox.uniform, dtype=FLOATS)
random_standard_normal = _stateful(
    f"RandomStandardNormal{_FLOATS}", _of_floats, philox.normal, dtype=FLOATS
)
truncated_normal = _stateful(
    f"TruncatedNormal{_FLOATS}", _of_floats, philox.truncated_normal, dtype=FLOATS
)
random_uniform_int = _stateful(
    "RandomUniformInt(shape: T, minval: Tout, maxval: Tout) -> output: Tout",
    _of_integers,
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
    return x[philox.permutation(position((len(x) + 2) // 4), len(x))]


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
