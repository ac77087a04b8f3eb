"""Index arithmetic against Python's integers, and how often changing shapes compile."""

import itertools
import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import headrace as tf
from headrace.compiler.index import Range, Symbol, bounds, flatten, least, substitute, unflatten

N = Symbol(0)
LOOPS = Range(4), Range(N.index), Range(6)
LEAVES = st.integers(-9, 9) | st.sampled_from([N, *LOOPS])
DIVISORS = st.sampled_from([2, 3, 4, 6, 8, 12, N, (operator.add, N, 1), (operator.mul, N, 4)])
TREES = st.recursive(
    LEAVES,
    lambda trees: (
        st.tuples(st.sampled_from([operator.add, operator.sub, least]), trees, trees)
        | st.tuples(
            st.sampled_from([operator.mul, operator.floordiv, operator.mod]), trees, DIVISORS
        )
    ),
    max_leaves=6,
)


def evaluate(tree, leaf):
    if isinstance(tree, tuple):
        return tree[0](*(evaluate(branch, leaf) for branch in tree[1:]))
    return tree if isinstance(tree, int) else leaf(tree)


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(tree=TREES, size=st.integers(2, 5))
def test_simplification_and_bounds_keep_the_value(tree, size):
    index = evaluate(tree, lambda atom: atom.index)
    limits = bounds(index)
    for position in itertools.product(range(4), range(size), range(0, 6, 5)):
        values = dict(zip((N, *LOOPS), (size, *position), strict=True))
        expected = evaluate(tree, values.get)
        assert substitute(index, values) == expected
        assert not limits or substitute(limits[0], values) <= expected <= substitute(
            limits[1], values
        )


def test_a_reshape_and_its_inverse_cancel():
    dims = (N.index, 3, N.index + 1, 8)
    offset = Range(N.index * 24 * (N.index + 1)).index
    assert flatten(unflatten(offset, dims), dims) == offset
    position = tuple(Range(size).index for size in dims)
    assert unflatten(flatten(position, dims), dims) == position


def test_two_hundred_lengths_compile_twice(regions):
    rng = np.random.default_rng(0)
    w = rng.normal(0, 0.1, (64, 64)).astype("f")

    @tf.function(input_signature=[tf.TensorSpec([None, 64])])
    def attend(x):
        return tf.reduce_mean(tf.nn.softmax(tf.matmul(tf.tanh(x @ w), x, transpose_b=True)) @ x, 0)

    for length in range(1, 201):
        x = rng.normal(size=(length, 64)).astype("f")
        scores = np.exp(np.tanh(x @ w).astype(float) @ x.T)
        expected = (scores / scores.sum(1, keepdims=True) @ x).mean(0)
        np.testing.assert_allclose(attend(x), expected, atol=1e-5)
    assert len(regions) == 2


def test_sizes_that_stop_being_equal_or_become_one_are_noticed():
    add = tf.function(tf.add, input_signature=[tf.TensorSpec([None, None])] * 2)
    for a, b in [
        ((2, 3), (2, 3)),
        ((4, 5), (4, 5)),
        ((6, 6), (6, 6)),
        ((7, 1), (1, 9)),
        ((0, 4), (1, 4)),
    ]:
        x, y = (np.arange(np.prod(shape), dtype="f").reshape(shape) for shape in (a, b))
        np.testing.assert_array_equal(add(x, y), x + y)
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"\(4, 5\) and \(5, 5\)"):
        add(np.ones((4, 5), "f"), np.ones((5, 5), "f"))


def test_a_value_that_decides_a_shape_becomes_a_size(regions):
    ramp = tf.function(lambda n: tf.cast(tf.range(2 * n), tf.float32) + tf.ones([n * 2]))
    for n in range(2, 30):
        np.testing.assert_array_equal(ramp(tf.constant(n)), np.arange(2 * n) + 1)
    assert len(regions) == 2


def test_large_eager_ops_do_not_compile_for_each_shape(regions):
    for rows in range(300, 330):
        x = np.arange(rows * 200, dtype=np.int16).reshape(rows, 200)
        np.testing.assert_array_equal(tf.reduce_max(x, 1), x.max(1))
    assert 1 <= len(regions) <= 4
