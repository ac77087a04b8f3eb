"""Operators, tf.math and tf.bitwise against TensorFlow, and the values that it gets wrong."""

import numpy as np
import pytest
from cases import parity_table

import headrace as tf


def values(tf):
    def gradient(function, x):
        x = tf.convert_to_tensor(x)
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = function(x)
        return tape.gradient(y, x)

    def traced(function, shape, x):
        """The static shape and the value, when only this much of the input's shape is known."""
        concrete = tf.function(function, autograph=False).get_concrete_function(
            tf.TensorSpec(shape, x.dtype)
        )
        return concrete.outputs[0].shape, concrete(x)

    return {
        "np": np,
        "gradient": gradient,
        "traced": traced,
        "i": tf.constant([-7, 2]),
        "u": tf.constant([200, 3], tf.uint8),
        "f": tf.constant([1.5, -2.0]),
        "d": tf.constant([1.5, -2.0], tf.float64),
        "z": tf.constant([1 + 2j, -3j], tf.complex64),
        "b": tf.constant([True, False]),
        "s": tf.constant(["a", ""]),
        "m": tf.constant([[1.0, 0.0, 3.0], [4.0, -5.0, 6.0]]),
        "v": tf.Variable([3.0, 4.0]),
        "rows": tf.IndexedSlices(tf.constant([[3.0, 4.0]]), tf.constant([1]), tf.constant([3, 2])),
    }


test_operators = parity_table(
    """
    f + f, f - 1, 0.9 * f, f / 2, 2 / f, f // 2, f % 2, f**2, 2**f, -f, abs(f), abs(z)
    i + 1, 3 - i, i * i, i / 2, i // 2, i % 3, i**2, u / u, u + u, d * 0.1, z * 2, f[0] + f[1]
    f < 0, f <= 1.5, 0 > i, i >= i, f == 1.5, i != 2, s == "a", f == None, f != None
    i == [1, 2, 3], i != [1, 2, 3]
    b & b, b | False, b ^ True, ~b, i & 3, i | 1, i ^ i, ~i, s + "b", "b" + s
    v + 1, 1 - v, v * f, f / v, v > 3, -v, m @ tf.transpose(m), np.ones((1, 2)) @ m
    f + np.ones(2), np.ones(2) * f, f * np.float64(2), f + [1, 2], f + True, f * 1e300
    tf.constant([2**31 - 1]) + 1, tf.constant(1, tf.int64) * 2**40, f / 0
    i + 0.5
    0.5 + i
    i * 0.5
    i / 2.0
    i < 0.5
    i == 0.5
    i + f
    f * d
    f / d
    i // 0
    i ** -1
    f + tf.ones(3)
    f + None
    b + b
    ~f
    -u
    """,
    values,
)

test_elementwise = parity_table(
    """
    tf.add(1, 2), tf.add(1.0, 2), tf.add(s, s), tf.add(u, [300]), tf.subtract(f, 1)
    tf.multiply(2, f), tf.pow(f, 2)
    tf.divide(1, 2), tf.truediv(i, i), tf.realdiv(f, 2), tf.math.floordiv(i, 2), tf.math.mod(i, 3)
    tf.truncatediv(i, 2), tf.truncatemod(i, 2), tf.math.divide_no_nan(i, 0), tf.round(i)
    tf.math.reciprocal_no_nan(m), tf.math.multiply_no_nan(np.inf, m), tf.atan2(f, 1), tf.sign(z)
    tf.math.logical_xor(b, True), tf.maximum(i, 0), tf.abs(-3), tf.abs(v), tf.math.log_sigmoid(f)
    tf.add_n([f, f, v]), tf.add_n([f]), tf.add_n([rows, rows]), tf.math.accumulate_n([f, f], [2])
    tf.math.polyval([1.0, 2.0, 3.0], f), tf.math.polyval([], f), tf.scalar_mul(2, rows)
    tf.complex(f, 1.0), tf.math.real(z), tf.math.imag(z), tf.math.imag(f), tf.math.conj(z)
    tf.math.angle(z), tf.math.angle(f), tf.math.conj(i), tf.math.squared_difference(z, 1)
    tf.math.erfcinv(0.3), tf.math.lbeta(abs(f)), tf.math.special.dawsn(f), tf.math.bessel_i0(f)
    tf.math.igamma([0.0, -1, 1, 1], [1.0, 1, 0, -1]), tf.math.igammac([0.0, 1, 1], [1.0, 0, -1])
    tf.math.polygamma([0.0, 1.5, 2], -0.5), tf.math.zeta([1.0, 0.5, 2], 2.0)
    tf.math.betainc([0.0, 1, 1, 1], 2.0, [0.5, 0, 1, 2]), tf.math.nextafter(1.0, 2.0)
    tf.bitwise.left_shift(u, 1), tf.bitwise.invert(u), tf.bitwise.bitwise_xor(i, 1)
    gradient(lambda x: tf.math.igamma(x, 2.0), abs(d) * 3)
    tf.add_n([])
    tf.add_n([f, tf.ones(3)])
    tf.equal(i, [1, 2, 3])
    tf.exp(i)
    tf.maximum(i, 0.5)
    tf.complex(i, i)
    tf.math.conj(s)
    tf.scalar_mul(f, f)
    """,
    values,
)

test_casts_and_clipping = parity_table(
    """
    tf.cast(f, tf.int32), tf.cast(b, "float32"), tf.cast(v, tf.float64), tf.cast(rows, tf.int32)
    tf.cast(z, tf.float32), tf.cast(0.1, tf.float64), tf.cast(np.float64(0.1), tf.float64)
    tf.bitcast(f, tf.uint8), tf.saturate_cast([-1.0, 300.0], tf.uint8), tf.saturate_cast(u, tf.int8)
    tf.saturate_cast([1e20, -1e20], tf.int32), tf.saturate_cast(d * 1e300, tf.float32)
    tf.saturate_cast(i, tf.uint32), tf.saturate_cast(i, tf.float32), tf.saturate_cast(f, tf.int64)
    tf.saturate_cast(tf.constant([1e300 + 1j]), tf.complex64), tf.saturate_cast(i * 99999, tf.half)
    tf.clip_by_value(m, 0, 3), tf.clip_by_value(rows, 0, 3.5), tf.clip_by_value(f, 3, 2)
    tf.clip_by_norm(m, 2), tf.clip_by_norm(m, 5, [1]), tf.clip_by_norm(rows, 1)
    gradient(lambda x: tf.clip_by_norm(x, 1.0), [0.0, 0.0])
    gradient(lambda x: tf.clip_by_norm(x, 1.0), f)
    tf.clip_by_global_norm([f, None, rows], 1.0), tf.clip_by_global_norm((f,), 9.0)
    tf.clip_by_global_norm([f, f * np.inf], 1.0), tf.clip_by_global_norm([f], 1.0, use_norm=f[0])
    tf.clip_by_global_norm([f * 0], 1.0), tf.linalg.global_norm([m, v, None])
    tf.clip_by_value(f, m[:, :2], 9)
    tf.linalg.global_norm(f)
    tf.cast(s, tf.float32)
    """,
    values,
)

test_reductions = parity_table(
    """
    tf.reduce_sum(m), tf.reduce_sum(m, 0), tf.reduce_mean(m, [-1], True), tf.reduce_prod(m, ())
    tf.reduce_max(m, tf.constant(1, tf.int64)), tf.reduce_min(v), tf.reduce_sum([f, f], np.int64(1))
    tf.reduce_all(b), tf.reduce_any([b, b], 0), tf.reduce_sum(3), tf.reduce_sum(m, range(2))
    tf.argmax(m), tf.argmin(m, 1, tf.int32), tf.argmax(b), tf.cumsum(m, 1, reverse=True)
    tf.math.reduce_variance(m, 1), tf.math.reduce_std(z), tf.math.reduce_euclidean_norm(i)
    tf.reduce_logsumexp(m * 500, 1), tf.reduce_logsumexp([-np.inf])
    tf.reduce_logsumexp(m, None, True)
    tf.math.count_nonzero(m, 0), tf.math.count_nonzero(s)
    tf.math.count_nonzero(b, dtype=tf.float32)
    tf.math.zero_fraction(m), tf.math.zero_fraction([]), tf.math.l2_normalize(m, 1)
    tf.math.l2_normalize(z)
    traced(tf.reduce_sum, None, m), traced(lambda x: tf.reduce_mean(x, -1), None, m)
    traced(lambda x: tf.reduce_logsumexp(x, 1), [None, 3], m), traced(tf.reduce_logsumexp, None, m)
    traced(lambda x: gradient(tf.reduce_mean, x), None, m)
    traced(lambda x: gradient(tf.reduce_prod, x), None, m)[1]
    traced(lambda x: gradient(lambda y: tf.reduce_prod(y, -2), x), None, m)[1]
    tf.reduce_sum(m, 2)
    tf.reduce_sum(b)
    tf.argmax(m, [0])
    tf.math.reduce_std(i)
    """,
    values,
)

test_grouping = parity_table(
    """
    tf.math.unsorted_segment_mean(m, [2, 2], 3), tf.math.unsorted_segment_sqrt_n(m, [0, 0], 2)
    tf.math.unsorted_segment_mean(i, [0, 0], 1), tf.math.segment_mean(i, [1, 1])
    tf.math.bincount([1, 1, 3]), tf.math.bincount([1, 1, 3], [0.5, 1, 2]), tf.math.bincount([])
    tf.math.bincount([1], minlength=4, dtype=tf.float32), tf.math.bincount([1, 5], maxlength=3)
    tf.math.bincount([[1, 1], [0, 2]], axis=-1), tf.math.bincount([[1, 1]], binary_output=True)
    tf.math.confusion_matrix([1, 2, 1], [2, 2, 2])
    tf.math.confusion_matrix([0, 1], [1, 1], 3, f, tf.float32)
    tf.math.is_non_decreasing([1, 1, 2]), tf.math.is_strictly_increasing([1, 1])
    tf.math.is_non_decreasing([])
    tf.math.invert_permutation([2, 0, 1]), tf.math.softmax(f), tuple(tf.math.top_k(f))
    tf.function(lambda: tuple(tf.math.approx_min_k(m, 1, 0)), jit_compile=True, autograph=False)()
    tf.math.bincount([-1])
    tf.math.bincount([1], [1.0], binary_output=True)
    tf.math.confusion_matrix([3], [0], 2)
    tf.math.confusion_matrix([-1], [0])
    """,
    values,
)


def derivative(function):
    def slope(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = function(x)
        return tape.gradient(y, x)

    return slope


def test_a_polynomial_is_smooth_at_zero():
    def polynomial(x):
        return tf.reduce_sum([3.0, 5.0, 7.0, 2.0] * x ** tf.constant([0.0, 1.0, 2.0, 3.0]))

    slopes, function = [], polynomial
    for _ in range(4):
        function = derivative(function)
        slopes.append(float(function(tf.constant(0.0))))
    assert slopes == [5, 14, 12, 0]


@pytest.mark.parametrize("count", [3_000, 70_000])
def test_half_precision_accumulates_in_single(count):
    x = tf.constant(np.full(count, 0.25, np.float16))
    assert float(tf.reduce_mean(x)) == 0.25
    assert float(tf.cumsum(x)[-1]) == float(tf.reduce_sum(x)) == np.float16(count / 4)


def test_long_sums_are_accurate_across_rows():
    total = tf.reduce_sum(tf.fill([16_000, 2], 0.1), 0)
    np.testing.assert_allclose(total, 16_000 * float(np.float32(0.1)), rtol=1e-6)


def test_an_array_is_not_truncated_to_suit_an_integer_tensor():
    with pytest.raises(TypeError, match="lose part"):
        tf.constant([1]) + np.array([0.5])


def test_shape_arithmetic_keeps_what_is_known():
    @tf.function(input_signature=[tf.TensorSpec([None, 6])], autograph=False)
    def function(x):
        sizes = tf.cast(tf.shape(x), tf.int64)
        return tf.zeros(tf.maximum(-(sizes % 4 - sizes * 2) // 2, 1) + tf.reduce_prod(sizes[1:]))

    assert function.get_concrete_function().outputs[0].shape == [None, 11]


def test_equality_of_shapes_that_do_not_broadcast_is_false_in_a_function():
    vector = tf.TensorSpec([None])
    function = tf.function(lambda x, y: (x == y, x != y), [vector, vector], autograph=False)
    assert [bool(answer) for answer in function(tf.ones(2), tf.ones(3))] == [False, True]
    assert function(tf.ones(2), tf.ones(2))[0].numpy().tolist() == [True, True]


def test_a_weighted_count_has_a_gradient():
    slope = derivative(lambda w: tf.math.bincount([2, 0, 5], w, maxlength=3) * [1.0, 2.0, 3.0])
    assert slope(tf.ones(3)).numpy().tolist() == [3, 1, 0]


def test_names_reach_the_graph():
    @tf.function(autograph=False)
    def function(x):
        return tf.reduce_sum(tf.multiply(tf.exp(x, name="a"), 2.0, name="b"), name="c")

    graph = function.get_concrete_function(tf.TensorSpec([2])).graph
    assert {"a", "b", "c"} <= {operation.name for operation in graph.get_operations()}
