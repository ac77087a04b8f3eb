"""Winograd's method against NumPy's direct convolution in float64."""

from unittest import mock

import numpy as np
import pytest

import headrace as tf
from headrace.compiler.lowering.winograd import Winograd
from headrace.core.registry import HOOKS


def convolve(x, w, dy):
    with tf.GradientTape() as tape:
        tape.watch([x, w])
        y = tf.nn.conv2d(x, w, 1, "SAME")
    return [y, *tape.gradient(y, [x, w], dy)]


def operands(image, taps, outputs):
    rng = np.random.default_rng(0)
    shapes = image, (*taps, image[-1], outputs), (*image[:-1], outputs)
    return [rng.normal(size=shape).astype(np.float32) for shape in shapes]


def direct(*arrays):
    with mock.patch.object(HOOKS["cpu"], "compiles", False):
        return [y.numpy() for y in convolve(*(tf.constant(a, tf.float64) for a in arrays))]


@pytest.mark.parametrize(
    ("image", "taps", "outputs", "points"),
    [
        ((5, 14, 15, 32), (3, 3), 40, 36),
        ((1, 14, 14, 256), (3, 3), 256, 16),
        ((2, 20, 21, 64), (5, 5), 64, 36),
        ((4, 1, 300, 128), (1, 3), 128, 6),
    ],
)
def test_error_is_under_1e_5_of_a_typical_result(image, taps, outputs, points):
    assert Winograd.suiting(taps, image[0], image[1:3], image[3], outputs).points == points
    arrays = operands(image, taps, outputs)
    for ours, true in zip(tf.function(convolve)(*arrays), direct(*arrays), strict=True):
        assert np.abs(ours - true).max() < 1e-5 * true.std()


@pytest.mark.parametrize("run", [convolve, tf.function(convolve)], ids=["eager", "function"])
@pytest.mark.parametrize("operand", range(3))
@pytest.mark.parametrize("value", [np.inf, np.nan])
def test_a_value_that_is_not_finite_reaches_only_its_windows(run, operand, value):
    arrays = operands((5, 14, 15, 32), (3, 3), 40)
    arrays[operand][-1, -1, 1, 7] = value
    for ours, true in zip(run(*map(tf.constant, arrays)), direct(*arrays), strict=True):
        np.testing.assert_allclose(ours, true, 0, 2e-3)
