"""The public face of differentiation, run on Headrace and on TensorFlow."""

import itertools

import numpy as np
import pytest

import headrace
from parity import assert_same, assert_same_error

MATRIX = np.arange(6, dtype="f").reshape(3, 2) / 4 - 0.3
PROGRAMS, MISTAKES = [], []
SERIAL_NUMBERS = itertools.count()


def program(function):
    PROGRAMS.append(function)
    return function


def mistake(function):
    MISTAKES.append(function)
    return function


def recorded(tf, function, *values, **options):
    """A tape, the function's result, and the watched tensors."""
    xs = [tf.constant(value) for value in values]
    with tf.GradientTape(**options) as tape:
        tape.watch(xs)
        y = function(*xs)
    return tape, y, *xs


def gradient(tf, function, *values):
    tape, y, *xs = recorded(tf, function, *values)
    return tape.gradient(y, xs)


@program
def nests_seeds_and_unconnected_sources(tf):
    v, idle, count = tf.Variable(MATRIX), tf.Variable([1.0]), tf.Variable(2)
    tape, ys, x = recorded(tf, lambda x: {"a": x * v, "b": (x * x,)}, 3.0, persistent=True)
    sources = {"x": x, "rest": (v, idle, count, tf.constant(1.0))}
    return [
        tape.gradient(ys, sources),
        tape.gradient(ys, sources, unconnected_gradients="zero"),
        tape.gradient(ys, x, {"a": tf.constant(MATRIX), "b": (x,)}),
        tape.gradient([x, x], [x, x]),
        tape.gradient(ys, ys["b"]),
        tape.gradient(v, v),
    ]


@program
def which_variables_are_watched(tf):
    a, b, fixed = tf.Variable(2.0), tf.Variable(3.0), tf.Variable(4.0, trainable=False)
    with tf.GradientTape() as everything, tf.GradientTape(watch_accessed_variables=False) as chosen:
        chosen.watch([a, fixed])
        y = b * a * fixed
    grads = [tape.gradient(y, [a, b, fixed]) for tape in (everything, chosen)]
    return grads, everything.watched_variables(), chosen.watched_variables()


@program
def pausing_and_resetting(tf):
    v = tf.Variable(2.0)
    with tf.GradientTape(persistent=True) as tape:
        forgotten = v * v
        tape.reset()
        with tape.stop_recording():
            unseen = v * v
        y = forgotten * unseen * v
    with tape:
        z = y * y
    return tape.gradient(y, v), tape.gradient(z, v)


@program
def slices_stay_sparse_until_they_meet_a_tensor(tf):
    v = tf.Variable(MATRIX)
    with tf.GradientTape(persistent=True) as tape:
        one = tf.gather(v, [2, 0, 2])
        other = tf.gather(tf.identity(v), [[1]])
        whole = v * v
    total = tf.convert_to_tensor(tape.gradient([one, other, whole], v))
    return tape.gradient(one, v), type(tape.gradient([one, other], v)).__name__, total


@program
def indexed_slices_as_values(tf):
    slices = tf.IndexedSlices(tf.constant(MATRIX), tf.constant([1, 3, 1]), tf.constant([4, 2]))
    negated = tf.function(lambda s: -s)(slices)
    spec = tf.type_spec_from_value(slices)
    return negated, slices.shape, tf.convert_to_tensor(slices), repr(spec), str(slices)


@program
def a_variable_keeps_the_value_that_was_read(tf):
    v, calls = tf.Variable(3.0), tf.Variable(0)

    @tf.function
    def square_then_change(x):
        y = x * v * v
        v.assign_add(1.0)
        calls.assign_add(1)
        return y * v, tf.gather(tf.stack([x, x]), [0])

    tape, ys, x = recorded(tf, square_then_change, 2.0, persistent=True)
    v.assign(100.0)
    return tape.gradient(ys[0], [x, v]), tape.gradient(ys, x), calls


@program
def slices_through_a_call(tf):
    v = tf.Variable(MATRIX)
    with tf.GradientTape() as tape:
        y = tf.function(lambda: tf.gather(v, [1, 1]) ** 2)()
    return tape.gradient(y, v)


@program
def the_outer_tape_is_differentiated_by_the_inner(tf):
    results, x, labels = [], tf.constant(MATRIX), tf.constant([0, 1, 1])

    def loss(x):
        return tf.nn.sparse_softmax_cross_entropy_with_logits(labels, x @ x[:2]) ** 2

    for function in (loss, tf.function(loss)):
        with tf.GradientTape(persistent=True) as outer, tf.GradientTape() as inner:
            outer.watch(x)
            inner.watch(x)
            first = outer.gradient(function(x), x)
        results.append(inner.gradient(first, x))
    np.testing.assert_allclose(*results, 1e-5)
    return results[0]


@program
def custom_gradients(tf):
    v = tf.Variable(3.0)

    @tf.custom_gradient
    def scaled(x, y):
        def grad(dz, dw, variables):
            return (dz * 2 + dw, None), [tf.reduce_sum(dz * x) * 10]

        return (x * v, x + y), grad

    class Model:
        @tf.custom_gradient
        def clipped(self, x):
            return x * x, lambda dy: tf.clip_by_value(dy, 0, 0.5)

    results = []
    for wrap in (lambda f: f, tf.function):
        function = wrap(lambda x, y: Model().clipped(scaled(x, y)[0]))
        tape, z, x, _ = recorded(tf, function, MATRIX, MATRIX)
        results.append(tape.gradient(z, [x, v]))
    return results


@program
def custom_gradient_that_calls_itself(tf):
    @tf.custom_gradient
    def steep(x):
        return tf.exp(x), lambda dy: 2 * dy * steep(x)

    def slope(function):
        def derivative(x):
            with tf.GradientTape() as tape:
                tape.watch(x)
                y = function(x)
            return tape.gradient(y, x)

        return derivative

    x = tf.constant(0.5)
    return slope(slope(slope(steep)))(x), slope(tf.function(slope(steep)))(x)


@program
def recomputing_and_passing_through(tf):
    v, runs = tf.Variable(2.0), []

    def block(x, y, power=1):
        runs.append(power)
        return tf.sin(x * v) ** power * y

    tape, y, x = recorded(tf, lambda x: tf.recompute_grad(block)(x, x, power=2), MATRIX)
    rounded = gradient(tf, lambda x: tf.grad_pass_through(tf.round)(x) ** 2, MATRIX)
    return tape.gradient(y, [x, v]), runs, rounded


@program
def jacobians(tf):
    v, idle = tf.Variable(MATRIX.T), tf.Variable([1.0, 2.0])
    tape, y, x = recorded(tf, lambda x: tf.tanh(x @ tf.gather(v, [1, 0])), MATRIX, persistent=True)
    return [
        tape.jacobian(y, {"x": x, "v": v, "idle": idle}),
        tape.jacobian(y, idle, unconnected_gradients="zero"),
        tape.jacobian(y, x, experimental_use_pfor=False),
        tape.batch_jacobian(y, x),
        tape.batch_jacobian(y, tf.ones([3, 4])),
    ]


@program
def jacobian_with_open_sizes_is_differentiable(tf):
    @tf.function(input_signature=[tf.TensorSpec([None, 2])])
    def jacobian(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = tf.nn.softmax(x * x)
        return tape.batch_jacobian(y, x)

    shape = jacobian.get_concrete_function().structured_outputs.shape
    return shape, gradient(tf, lambda x: jacobian(x) ** 2, MATRIX)


@program
def forward_mode(tf):
    v, x = tf.Variable(MATRIX), tf.constant(2.0)
    with tf.autodiff.ForwardAccumulator([v, x], [tf.ones([3, 2]), tf.constant(0.5)]) as accumulator:
        ys = tf.function(lambda: (tf.gather(v, [2, 2]) * x, tf.stop_gradient(x)))()
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.sin(v * x))
        grad = tape.gradient(loss, v)
    idle = tf.constant([1.0])
    return accumulator.jvp([ys[0], grad, x, idle]), accumulator.jvp(idle, "zero")


@program
def tape_over_forward_mode(tf):
    def jvp(x):
        with tf.autodiff.ForwardAccumulator(x, x * x) as accumulator:
            y = tf.nn.softmax(tf.exp(x))
        return accumulator.jvp(y) ** 2

    return gradient(tf, jvp, MATRIX)


@program
def vectorized_structures_and_control_flow(tf):
    def function(row):
        x, count = row["x"], row["count"]
        doubled = tf.while_loop(lambda i, y: i < count, lambda i, y: (i + 1, y * 2), (0, x))[1]
        chosen = tf.cond(x[0] > 0, lambda: x * row["shared"], lambda: -x)
        return doubled, {"chosen": chosen, "constant": tf.constant(1), "row": x[count % 2]}

    elems = {"x": tf.constant(MATRIX), "count": tf.range(3), "shared": tf.constant([3.0])}
    return tf.vectorized_map(function, elems)


@program
def per_example_gradients(tf):
    v = tf.Variable(MATRIX.T)

    def example_gradient(x):
        with tf.GradientTape() as tape:
            loss = tf.nn.l2_loss(tf.tanh(x[None] @ v))
        return tape.gradient(loss, v)

    signature = [tf.TensorSpec([None, 2])]
    mapped = tf.function(lambda x: tf.vectorized_map(example_gradient, x), signature)
    tape, y, x = recorded(tf, mapped, MATRIX)
    return y, [tf.convert_to_tensor(grad) for grad in tape.gradient(y, [x, v])]


@program
def gradients_in_graphs(tf):
    v = tf.Variable(2.0)

    @tf.function
    def function(x):
        y = x * v
        z = tf.sin(y) * x
        first = tf.gradients(z, [x, y, v], grad_ys=x)
        return first, tf.gradients([z, y], x, stop_gradients=y), tf.hessians(z, x)

    return function(tf.constant([0.5, 1.5]))


@program
def loop_gradient_in_a_session(tf):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        x = tf.compat.v1.placeholder(tf.float32, [None])
        y = tf.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, tf.sin(y) * x), (0, x))[1]
        (first,) = tf.gradients(y, x)
        return session.run([y, first, tf.gradients(first, x)], {x: MATRIX[0]})


@program
def overridden_gradients(tf):
    name = f"Tripled{next(SERIAL_NUMBERS)}"

    @tf.RegisterGradient(name)
    def tripled(op, grad):
        return 3 * grad * op.inputs[0]

    with tf.Graph().as_default() as graph, tf.compat.v1.Session() as session:
        x = tf.constant(MATRIX)
        with graph.gradient_override_map({"Sin": name, "Round": "Identity"}):
            y = tf.sin(x) * tf.round(x)
        return session.run(tf.gradients(y + tf.sin(x), x))


@program
def checking_gradients(tf):
    arguments = [MATRIX.astype("d"), np.array([1 + 2j, 3j])]
    return tf.test.compute_gradient(lambda x, z: tf.cast(x * x, z.dtype) * z * z, arguments)


@mistake
def a_tape_is_used_twice(tf):
    tape, y, x = recorded(tf, tf.sin, 1.0)
    tape.gradient(y, x)
    tape.gradient(y, x)


@mistake
def a_tape_is_entered_twice(tf):
    with tf.GradientTape() as tape, tape:
        pass


@mistake
def a_number_is_watched(tf):
    with tf.GradientTape() as tape:
        tape.watch(1.0)


@mistake
def there_is_no_target(tf):
    tape, _, x = recorded(tf, tf.sin, 1.0)
    tape.gradient(None, x)


@mistake
def the_unconnected_mode_is_unknown(tf):
    tape, y, x = recorded(tf, tf.sin, 1.0)
    tape.gradient(y, x, unconnected_gradients="nothing")


@mistake
def an_op_has_no_gradient(tf):
    gradient(tf, lambda x: tf.raw_ops.Unique(x=x)[0], [1.0])


@mistake
def a_custom_gradient_ignores_variables(tf):
    v = tf.Variable(1.0)
    tf.custom_gradient(lambda x: (x * v, lambda dy: dy))(tf.constant(1.0))


@mistake
def a_custom_gradient_gives_too_few(tf):
    gradient(tf, tf.custom_gradient(lambda x, y: (x * y, lambda dz: dz)), 1.0, 2.0)


@mistake
def batch_jacobian_of_unequal_batches(tf):
    tape, y, x = recorded(tf, lambda x: x[:2], MATRIX)
    tape.batch_jacobian(y, x)


@mistake
def a_primal_is_given_twice(tf):
    x = tf.constant(1.0)
    tf.autodiff.ForwardAccumulator([x, x], [x, x])


@mistake
def graph_gradients_are_taken_eagerly(tf):
    tf.gradients(tf.constant(1.0), tf.constant(1.0))


@mistake
def a_gradient_is_registered_twice(tf):
    tf.RegisterGradient("Sin")(lambda op, grad: grad)


@mistake
def a_loop_is_needed_but_not_allowed(tf):
    tf.vectorized_map(lambda x: tf.unique(x)[1], tf.constant(MATRIX), fallback_to_while_loop=False)


@pytest.mark.parametrize("function", PROGRAMS)
def test_program(function):
    assert function(headrace) is not None
    assert_same(function)


@pytest.mark.parametrize("function", MISTAKES)
def test_mistake(function):
    assert_same_error(function)
