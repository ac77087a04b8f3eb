"""Random networks with their gradients, at sizes where contractions share kernels.

The oracle is the interpreter in float64.
"""

import os

import numpy as np
import pytest

import headrace as tf
from headrace.compiler.program import Program
from headrace.core.registry import HOOKS
from headrace.graph.func_graph import trace
from headrace.graph.interpreter import interpret


class Network:
    """Makes the same choices each time that it is called."""

    def __init__(self, seed, dtype):
        self.seed, self.dtype, self.weights = seed, dtype, []
        rng = np.random.default_rng(seed)
        self.is_convolutional = seed % 2 == 0
        batch, length, width = rng.choice([1, 2, 5, 16, 19]), *rng.integers(6, 30, 2)
        sides = (length, width) if self.is_convolutional else (2 * length,)
        self.input = rng.normal(size=(batch, *sides, rng.choice([3, 32, 40]))).astype(dtype)
        self(self.input)

    def weight(self, *shape):
        value = self.rng.normal(size=shape) / np.sqrt(np.prod(shape[:-1]))
        if self.count == len(self.weights):
            self.weights.append(tf.Variable(value.astype(self.dtype)))
        self.count += 1
        return self.weights[self.count - 1]

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def dense(self, x, width=None):
        width = width or self.pick(10, 32, 64, 83)
        return x @ self.weight(self.width, width) + self.weight(width), width

    def residual(self, x):
        return x + tf.tanh(self.dense(x, self.width)[0]), self.width

    def softmax(self, x):
        return 4 * tf.nn.softmax(x), self.width

    def attention(self, x):
        keys = self.dense(x, self.width)[0]
        return tf.nn.softmax(tf.matmul(x, keys, transpose_b=True) / 8) @ x, self.width

    def convolution(self, x):
        taps, width = self.pick((3, 3), (3, 3), (1, 3), (5, 5), (2, 3)), self.pick(32, 48, 70)
        weight, stride = self.weight(*taps, self.width, width), self.pick(1, 1, 1, 2)
        padding = self.pick("SAME", [[0, 0], [2, 3], [4, 0], [0, 0]])
        return tf.tanh(tf.nn.conv2d(x, weight, stride, padding)), width

    def depthwise(self, x):
        weight, stride = self.weight(3, 3, self.width, 1), self.pick(1, 2)
        return tf.nn.depthwise_conv2d(x, 4 * weight, [1, stride, stride, 1], "SAME"), self.width

    def __call__(self, x):
        self.rng, self.count = np.random.default_rng(self.seed), 0
        self.width = self.input.shape[-1]
        layers = [self.dense, self.residual, self.softmax]
        spatial = [self.convolution, self.convolution, self.convolution, self.depthwise]
        for _ in range(3):
            x, self.width = self.pick(
                *layers, *(spatial if self.is_convolutional else [self.attention])
            )(x)
        return x

    def graph(self):
        def step(x):
            with tf.GradientTape() as tape:
                y = self(x)
                loss = tf.reduce_sum(tf.sin(y))
            return [y, *(tape.gradient(loss, self.weights) if self.seed % 3 else [])]

        sizes = [None] * (self.input.ndim - 1) + [self.input.shape[-1]]
        graph = trace("network", step, [tf.TensorSpec(sizes, self.dtype)])
        return graph, [tensor._array for tensor in graph.external_captures]


@pytest.mark.parametrize("seed", range(int(os.environ.get("HEADRACE_FUZZ", "10"))))
def test_compiled_matches_interpreter(seed, monkeypatch):
    monkeypatch.setattr(HOOKS["cpu"], "compiles", False)
    single, double = Network(seed, np.float32), Network(seed, np.float64)
    (graph, held), (exact, exact_held) = single.graph(), double.graph()
    program = Program(graph)
    # The second call has run-time sizes.
    cuts = [np.s_[:], np.s_[1:, 1:] if len(single.input) > 2 else np.s_[:, 1:]]
    for cut in cuts[: 1 + (seed % 4 < 2)]:
        results = program([single.input[cut], *held])
        for ours, true in zip(
            results, interpret(exact, [double.input[cut], *exact_held]), strict=True
        ):
            np.testing.assert_allclose(ours, true, 0, 5e-5 * max(np.abs(true).max(), 1))
    assert program.is_one_region
