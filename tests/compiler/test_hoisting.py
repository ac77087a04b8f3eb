"""What a region works out ahead from its variables is never stale."""

import numpy as np
import pytest

import headrace as tf
from headrace.compiler import hoisting

RNG = np.random.default_rng(0)
X, W = (RNG.normal(size=shape).astype(np.float32) for shape in [(30, 300), (300, 100)])


def predict(x, w):
    return x @ tf.tanh(w)


def restore(w, folder):
    other = tf.train.Checkpoint(w=tf.Variable(W * 3))
    tf.train.Checkpoint(w=w).restore(other.save(str(folder / "c")))


@pytest.mark.parametrize(
    "change",
    [
        lambda w, _: w.assign(W * 2),
        lambda w, _: w.assign_add(W),
        lambda w, _: w[3].assign(np.zeros(100, "f")),
        lambda w, _: w.scatter_nd_add([[1, 2]], [5.0]),
        lambda w, _: tf.function(lambda: w.assign(w * 2))(),
        restore,
    ],
)
def test_every_kind_of_update_is_seen(change, regions, tmp_path):
    w = tf.Variable(W)
    staged = tf.function(lambda x: predict(x, w))
    for _ in range(3):
        staged(X)
    region, prepared = regions[0], regions[0].prepared
    staged(X)
    assert region.prepared is prepared and prepared.memory.size >= W.nbytes
    change(w, tmp_path)
    assert not np.array_equal(w, W)
    np.testing.assert_allclose(staged(X), X @ np.tanh(w.numpy()), atol=1e-3)


def test_variables_that_take_turns_as_an_argument():
    staged, variables = tf.function(predict), [tf.Variable(W), tf.Variable(-W)]
    for w in variables * 3:
        np.testing.assert_allclose(staged(X, w), X @ np.tanh(w.numpy()), atol=1e-3)


def test_a_variable_that_a_loop_assigns_is_packed_on_each_turn():
    w = tf.Variable(W)

    @tf.function
    def train(x):
        total = tf.zeros((30, 100))
        for _ in tf.range(3):
            total += x @ w
            w.assign(w * 2)
        return total

    np.testing.assert_allclose(train(X), 7 * X @ W, atol=1e-2)


def test_nothing_is_kept_beyond_the_limit(regions, monkeypatch):
    monkeypatch.setattr(hoisting, "MOST_PREPARED_BYTES", 1000)
    monkeypatch.setenv("HEADRACE_DEBUG", "loops")
    w = tf.Variable(W)
    np.testing.assert_allclose(tf.function(predict)(X, w), X @ np.tanh(W), atol=1e-3)
    assert regions[0].native.prepared_bytes == 0
