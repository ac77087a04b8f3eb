"""Derivatives of calls, branches, loops and lists, against the same programs run op by op."""

import numpy as np
import pytest

import headrace as tf
from parity import assert_close

rng = np.random.default_rng(0)
X, W = tf.constant(rng.normal(size=(4, 3))), tf.constant(rng.normal(size=(3, 3)))
TABLE = tf.Variable(rng.normal(size=(5, 3)))
F64 = tf.float64


def loop(count, step, *initial, **options):
    def body(i, *values):
        return i + 1, *step(i, *values)

    return tf.while_loop(lambda i, *_: i < count, body, (0, *initial), **options)[1:]


def recurrence(x, w):
    return loop(4, lambda i, h: [tf.tanh(h @ w + x[i])], x[:1])[0]


def no_passes(x, w):
    return loop(0, lambda i, h: [tf.sin(h @ w)], x)[0]


def swapping(x, w):
    return loop(3, lambda i, a, b, c: [tf.sin(b), a * c, c + 1], x, x @ w, tf.ones_like(x))[0]


def overwritten(x, w):
    return loop(2, lambda i, a, b: [tf.sin(b @ w), a + b], x, x * x)[0]


def columns(x, w):
    def step(i, h):
        pieces = x[:, i] * tf.gather(x, 2 - i, axis=1) + x[::-1, -1 - i]
        corner = tf.slice(w, [i, 0], [1, 2])[0, 1] + tf.gather_nd(w, [i, i]) + w[None, ..., i][0, 0]
        return [tf.sin(h * pieces + corner)]

    return loop(3, step, x[:, 0])[0]


def embedding(x, w):
    def step(i, h):
        return [tf.tanh(h @ w * tf.gather(TABLE, [i, i, 0, 4]) + TABLE[i] + tf.gather(x, i))]

    return loop(3, step, x)[0]


def arrays(x, w):
    rows = tf.TensorArray(F64, 4, clear_after_read=False).unstack(x)

    def step(i, h, out):
        h = tf.tanh(tf.linalg.matvec(w, h) + rows.read(i))
        return h, out.write(i, h)

    _, out = loop(4, step, x[0], tf.TensorArray(F64, 4, element_shape=[3]))
    return out.stack() * rows.read(1) + rows.gather([0, 0, 2, 1])


def growing_array(x, w):
    def step(i, out):
        return [out.write(i + 1, tf.sin(out.read(i) @ w))]

    start = tf.TensorArray(F64, 0, dynamic_size=True, clear_after_read=False).write(0, x)
    return loop(2, step, start)[0].concat()


def split_and_scattered(x, w):
    pieces = tf.TensorArray(F64, 2, infer_shape=False).split(x * x, [1, 3])
    rows = tf.TensorArray(F64, 3).scatter([2, 0, 1], tf.sin(w))
    return pieces.read(1) * rows.stack()


def growing_tensor(x, w):
    def step(i, h):
        return [tf.concat([h, tf.sin(tf.reduce_mean(h, 0, keepdims=True) @ w)], 0)]

    shapes = tf.TensorShape([]), tf.TensorShape([None, 3])
    return loop(3, step, x, shape_invariants=shapes)[0]


def nested_loops(x, w):
    def outer(i, h):
        return [loop(i + 1, lambda j, g: [tf.sin(g @ w + x[j])], h)[0] * x[i]]

    return loop(2, outer, x[:1])[0]


def branch_in_loop(x, w):
    def step(i, h):
        return [tf.cond(i % 2 == 0, lambda: tf.sin(h @ w) * x[i], lambda: h * h + TABLE[i])]

    return loop(3, step, x[:1])[0]


def loop_in_branch(x, w):
    return tf.cond(x[0, 0] < 9, lambda: recurrence(x, w), lambda: x[:1])


def branch_with_effects(x, w):
    return tf.cond(x[0, 0] > 9, lambda: x, lambda: tf.sin(tf.gather(TABLE, [0, 1, 1, 2]) * x) @ w)


def cases(x, w):
    index = tf.cast(x[0, 0] < 9, tf.int32)
    return tf.switch_case(index, [lambda: x, lambda: tf.exp(x @ w), lambda: x @ w])


@tf.custom_gradient
def sine(x):
    slope = tf.cos(x)
    return tf.stop_gradient(tf.sin(x)), lambda grad: grad * slope


def custom_in_loop(x, w):
    return loop(2, lambda i, h: [sine(h @ w)], x)[0]


def custom_with_outer_closure(x, w):
    scale = tf.stop_gradient(tf.cos(x))
    damped = tf.custom_gradient(lambda h: (h * 1, lambda grad: grad * scale))
    return loop(2, lambda i, h: [damped(tf.sin(h @ w))], x)[0]


def call_in_loop(x, w):
    cell = tf.function(lambda h, i: tf.tanh(h @ w + x[i]), autograph=False)
    return loop(2, lambda i, h: [cell(h, tf.convert_to_tensor(i))], x)[0]


PROGRAMS = [
    *(recurrence, no_passes, swapping, overwritten, columns, embedding, arrays, growing_array),
    *(split_and_scattered, growing_tensor, nested_loops, branch_in_loop, loop_in_branch),
    *(branch_with_effects, cases, custom_in_loop, custom_with_outer_closure, call_in_loop),
]


def traced(function, sizes="static"):
    specs = [tf.TensorSpec([None if sizes == "open" else 4, 3], F64), tf.TensorSpec([3, 3], F64)]
    return tf.function(function, input_signature=specs, autograph=False)


def dense(grads):
    return [tf.convert_to_tensor(grad) for grad in grads]


def gradient_of(program):
    def gradient(x, w):
        with tf.GradientTape() as tape:
            tape.watch([x, w])
            loss = tf.reduce_sum(tf.sin(program(x, w)))
        return dense(tape.gradient(loss, [x, w, TABLE], unconnected_gradients="zero"))

    return gradient


def second_gradient_of(program):
    return gradient_of(lambda x, w: tf.concat(gradient_of(program)(x, w), 0))


def second_by_one_tape(program):
    def gradient(x, w):
        with tf.GradientTape(persistent=True) as tape:
            tape.watch([x, w])
            first = tape.gradient(tf.sin(program(x, w)), [x, w], unconnected_gradients="zero")
            loss = tf.sin(tf.concat(dense(first), 0))
        return dense(tape.gradient(loss, [x, w, TABLE], unconnected_gradients="zero"))

    return gradient


def tangent_of(program):
    def tangent(x, w):
        with tf.autodiff.ForwardAccumulator([x, w, TABLE], [x * x, -w, TABLE + 1]) as accumulator:
            y = program(x, w)
        return [accumulator.jvp(y)]

    return tangent


def hessian_product_of(program):
    return tangent_of(lambda x, w: tf.concat(gradient_of(program)(x, w), 0))


def jacobian_of(program):
    def jacobian(x, w):
        with tf.GradientTape() as tape:
            tape.watch([x, w])
            y = tf.reduce_sum(program(x, w), 0)
        return tape.jacobian(y, [x, w], unconnected_gradients="zero")

    return jacobian


def assert_all_close(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        assert_close(ours, theirs, 1e-9)


@pytest.mark.usefixtures("compiler")
@pytest.mark.parametrize("program", [columns, arrays, split_and_scattered, nested_loops, cases])
def test_compiled_gradient(program):
    assert_all_close(traced(gradient_of(program), "open")(X, W), gradient_of(program)(X, W))


@pytest.mark.parametrize("program", [arrays, nested_loops, branch_in_loop])
@pytest.mark.parametrize("derivative", [second_by_one_tape, hessian_product_of, jacobian_of])
def test_higher_derivative_inside_a_function(program, derivative):
    assert_all_close(traced(derivative(program), "open")(X, W), derivative(program)(X, W))


@pytest.mark.parametrize("program", PROGRAMS)
class TestEveryProgram:
    def test_gradient_inside_a_function(self, program):
        assert_all_close(traced(gradient_of(program), "open")(X, W), gradient_of(program)(X, W))

    @pytest.mark.parametrize(
        "derivative",
        [second_gradient_of, second_by_one_tape, hessian_product_of, jacobian_of],
    )
    def test_derivative_of_a_call(self, program, derivative):
        assert_all_close(derivative(traced(program))(X, W), derivative(program)(X, W))

    def test_gradients_of_finished_operations(self, program):
        def gradient(x, w):
            loss = tf.sin(program(x, w))
            return dense(tf.gradients(loss, [x, w, TABLE], unconnected_gradients="zero"))

        assert_all_close(traced(gradient)(X, W), gradient_of(program)(X, W))
