"""A backward pass that is replayed gives the bits of one that is walked."""

import numpy as np
import pytest

import headrace as tf
from headrace.devices import recipes

RNG = np.random.default_rng(0)
W, B = tf.Variable(RNG.normal(size=(6, 4))), tf.Variable(RNG.normal(size=4))
LOSSES = {
    "classifier": lambda x, n: tf.reduce_mean(
        tf.nn.sparse_softmax_cross_entropy_with_logits(
            (tf.range(12) + n) % 4, tf.nn.relu(x @ W + B)
        )
    ),
    "shared parts": lambda x, n: sum(part * part for part in tf.split(tf.nn.gelu(x @ W), 2)),
    "changing axis": lambda x, n: tf.reduce_max(tf.exp(x[:4] @ W), n % 2) * B,
    "changing wiring": lambda x, n: (lambda a, b: a / b if n % 2 else b / a)(x @ W, tf.exp(x @ W)),
    "sparse": lambda x, n: tf.gather(W, [n % 2, 3]) * B,
}


def gradients(loss, x, n):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = loss(x, n)
    found = tape.gradient(y, [x, W, B])
    return [(type(g), g if g is None else tf.convert_to_tensor(g).numpy().tobytes()) for g in found]


@pytest.mark.parametrize("name", LOSSES)
def test_same_bits(name, compiler, monkeypatch):
    inputs = [tf.constant(RNG.normal(size=(12, 6))) for _ in range(16)]
    monkeypatch.setattr(recipes, "_known", {})
    replayed = [gradients(LOSSES[name], x, n) for n, x in enumerate(inputs)]
    passes = [entry for key, entry in recipes._known.items() if len(key[0]) > 2]
    assert any(isinstance(entry, recipes.Recipe) for entry in passes) == (name != "sparse")
    monkeypatch.setattr(recipes, "_known", {})
    monkeypatch.setattr(recipes, "_CALLS_BEFORE_TRACING", 1000)
    assert replayed == [gradients(LOSSES[name], x, n) for n, x in enumerate(inputs)]


def test_a_custom_gradient_runs_on_every_pass(compiler):
    scales = iter(range(12))

    @tf.custom_gradient
    def scaled(x):
        return x + 0, lambda dy: dy * float(next(scales))

    x, found = tf.Variable(1.0), []
    for _ in range(12):
        with tf.GradientTape() as tape:
            y = scaled(x * 2)
        found.append(float(tape.gradient(y, x)))
    assert found == list(range(0, 24, 2))
