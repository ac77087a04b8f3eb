"""Seeded values against TensorFlow's, and the other samplers against their distributions."""

import numpy as np
import pytest
from scipy import stats

import headrace
from headrace.compiler.program import Program
from headrace.graph.func_graph import trace
from parity import assert_close, assert_same_error, assert_same_result

LOGITS = np.log(np.float32([[1, 2, 7], [5, 4, 1]]))
SEED = [11, 12]

STATEFUL = {
    "uniform": lambda tf, **seed: tf.random.uniform([2, 21], -1, 3, **seed),
    "double": lambda tf, **seed: tf.random.uniform([5], dtype=tf.float64, **seed),
    "half": lambda tf, **seed: tf.random.uniform([5], dtype=tf.float16, **seed),
    "int32": lambda tf, **seed: tf.random.uniform([9], -3, 100, tf.int32, **seed),
    "int64": lambda tf, **seed: tf.random.uniform([], 0, 2**40, tf.int64, **seed),
    "normal": lambda tf, **seed: tf.random.normal([7], [1.0], 2.0, **seed),
    "truncated": lambda tf, **seed: tf.random.truncated_normal([101], stddev=0.5, **seed),
    "shuffle": lambda tf, **seed: tf.random.shuffle(tf.range(14), **seed),
    "categorical": lambda tf, **seed: tf.random.categorical(LOGITS, 5, **seed),
    "categorical64": lambda tf, **seed: tf.random.categorical(np.float64(LOGITS), 5, **seed),
    "candidates": lambda tf, **seed: [
        *tf.random.uniform_candidate_sampler([[1, 4]], 2, 5, False, 7, **seed),
        *tf.random.log_uniform_candidate_sampler([[1], [4]], 1, 6, True, 9, **seed),
    ],
    "dropout": lambda tf, **seed: tf.nn.dropout(tf.ones([3, 8]), 0.25, [None, 1], **seed),
}


@pytest.mark.parametrize("draw", STATEFUL.values(), ids=STATEFUL)
@pytest.mark.parametrize("global_seed", [0, None])
def test_eager_streams(draw, global_seed):
    def program(tf):
        tf.random.set_seed(global_seed)
        seeds = [0, 5, 0, 5] if global_seed is None else [None, 5, None, 5, 0]
        return [draw(tf, seed=seed) for seed in seeds]

    assert_same_result(program)


@pytest.mark.parametrize("kind", ["normal", "int64", "truncated", "shuffle", "dropout"])
def test_each_node_of_a_function_has_its_own_stream(kind):
    draw = STATEFUL[kind]

    def program(tf):
        tf.random.set_seed(2**40)
        traced = tf.function(
            lambda: [draw(tf, seed=s) for s in (None, None, 5, 5)], autograph=False
        )
        results = [traced(), traced(), draw(tf)]
        tf.random.set_seed(2**40)
        return [*results, traced()]

    assert_same_result(program)


def test_each_session_starts_the_streams_afresh():
    def program(tf):
        results = []
        with tf.Graph().as_default():
            tf.random.set_seed(3)
            x = tf.random.normal([3], seed=4)
            for _ in range(2):
                with tf.compat.v1.Session() as session:
                    results += [session.run(x), session.run([x, x + 1])]
        return results

    assert_same_result(program)


def test_unseeded_values_differ_between_calls_and_nodes():
    draw = headrace.function(lambda: [headrace.random.uniform([8]) for _ in range(2)])
    values = [*draw(), *draw(), headrace.random.uniform([8]), headrace.random.uniform([8])]
    assert len({x.numpy().tobytes() for x in values}) == 6


def test_a_long_draw():
    assert_same_result(lambda tf: tf.random.stateless_normal([100_003], SEED))
    assert_same_result(lambda tf: tf.random.stateless_truncated_normal([40_003], SEED))


def test_a_step_with_dropout_is_one_native_call():
    generator = headrace.random.Generator.from_seed(1)

    def step(x):
        x = headrace.nn.dropout(x + headrace.random.normal([64]), 0.5)
        return headrace.nn.experimental.stateless_dropout(x, 0.5, generator.make_seeds()[:, 0])

    graph = trace("step", step, [headrace.TensorSpec([64])])
    program = Program(graph)
    arrays = [np.ones(64, "f"), *(x._array for x in graph.external_captures)]
    assert not np.array_equal(program(arrays)[0], program(arrays)[0])
    assert program.is_one_region


def test_stateless_values():
    def program(tf):
        random, x = tf.random, tf.ones([4, 5])
        return [
            random.stateless_uniform([5], SEED, 2.0, [4.0], alg="philox"),
            random.stateless_uniform([5], SEED, 2, 9, tf.int64),
            random.stateless_uniform([5], SEED, None, None, tf.uint32),
            random.stateless_normal([5], SEED, 1.0, 3.0, tf.float64),
            random.stateless_truncated_normal([50], SEED, dtype=tf.float64),
            random.stateless_categorical(LOGITS, 4, SEED, tf.int32),
            random.experimental.stateless_shuffle([b"a", b"b", b"c", b"d"], SEED),
            random.create_rng_state([12, 34], "threefry"),
            random.create_rng_state(tf.constant([5, 6], tf.int64), "philox"),
            random.split(SEED, 3),
            random.fold_in(SEED, 8),
            tf.nn.experimental.stateless_dropout(x, tf.constant(0.5), SEED),
            tf.nn.experimental.general_dropout(x, 0.3, random.Generator.from_seed(1).uniform),
        ]

    assert_same_result(program)


@pytest.mark.parametrize(
    ("seed", "traced"),
    [(1, False), (2**130 + 7, False), ([4], False), (2**64 - 300, False), (2**64 - 300, True)],
)
def test_generator(seed, traced):
    def program(tf):
        generator = tf.random.Generator.from_seed(seed)

        def draw():
            return [
                generator.normal([2, 3], 1.0),
                generator.uniform([3], 0, 9, tf.int32),
                generator.uniform([]),
                generator.truncated_normal([9]),
                generator.uniform_full_int([2]),
                generator.make_seeds(2),
                generator.skip(3),
            ]

        draw = tf.function(draw, autograph=False) if traced else draw
        results = [draw(), draw(), [child.state for child in generator.split(2)], generator.key]
        copy = tf.random.Generator(generator)
        generator.reset_from_key_counter(2**63 + 1, [2, 3])
        return results, copy.normal([2]), generator.normal([2]), generator.algorithm

    assert_same_result(program)


@pytest.mark.parametrize(
    "program",
    [
        lambda tf: tf.random.uniform([2], dtype=tf.int32),
        lambda tf: tf.random.uniform([2], 5, 5, tf.int32),
        lambda tf: tf.random.uniform([2], 0, 5, tf.int8),
        lambda tf: tf.random.uniform([-2]),
        lambda tf: tf.random.normal(3),
        lambda tf: tf.random.categorical(LOGITS, 1, tf.float32),
        lambda tf: tf.random.stateless_uniform([2], 1),
        lambda tf: tf.random.stateless_uniform([2], SEED, alg="lcg"),
        lambda tf: tf.random.stateless_gamma([2], SEED, [1.0, 2.0, 3.0]),
        lambda tf: tf.random.Generator.from_state([1, 2], "philox"),
        lambda tf: tf.nn.dropout([1.0], 1.0),
        lambda tf: tf.nn.dropout([1], 0.5),
        lambda tf: tf.nn.dropout([1.0], tf.constant([0.5])),
    ],
)
def test_bad_input(program):
    assert_same_error(program)


COUNT = 4000


@pytest.mark.parametrize(
    ("draw", "law"),
    [
        (lambda r: r.gamma([COUNT], 0.7, 2.0, seed=1), stats.gamma(0.7, scale=0.5)),
        (lambda r: r.stateless_gamma([COUNT], SEED, 5.0), stats.gamma(5)),
        (lambda r: r.poisson([COUNT], 3.0, seed=1), stats.poisson(3)),
        (lambda r: r.stateless_poisson([COUNT], SEED, 40.0), stats.poisson(40)),
        (lambda r: r.stateless_binomial([COUNT], SEED, 20.0, 0.3), stats.binom(20, 0.3)),
        (lambda r: r.Generator.from_seed(1).binomial([COUNT], 5.0, 0.5), stats.binom(5, 0.5)),
        (
            lambda r: r.stateless_parameterized_truncated_normal(
                [COUNT], SEED, 1.0, 2.0, 9.0, 15.0
            ),
            stats.truncnorm(4, 7, 1, 2),
        ),
    ],
)
def test_distribution(draw, law):
    headrace.random.set_seed(0)
    values = np.sort(draw(headrace.random).numpy())
    observed = np.searchsorted(values, values, "right") / COUNT
    # Kolmogorov's bound at the 0.1% level.
    assert np.abs(observed - law.cdf(values)).max() < 1.95 / np.sqrt(COUNT)


def test_the_mean_of_gamma_values_grows_with_alpha():
    alpha = headrace.constant([0.5, 4.0])
    with headrace.GradientTape() as tape:
        tape.watch(alpha)
        mean = headrace.reduce_mean(headrace.random.gamma([COUNT], alpha, 2.0, seed=1), 0)
    assert_close(tape.gradient(mean, alpha), np.float32([0.5, 0.5]), 0.03)
