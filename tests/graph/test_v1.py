"""TensorFlow 1 programs, run on both libraries."""

import subprocess
import sys

import numpy as np
import pytest

import headrace
from parity import assert_same, assert_same_error

X = np.array([[0.5, -1.0], [0.25, 2.0], [1.5, 0.75]], np.float32)


def in_session(program):
    """Runs `program(v1, session)` in a graph of its own."""

    def run(tf):
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            return program(tf.compat.v1, session)

    return run


def test_feeds_and_fetches():
    def program(v1, session):
        x, text = v1.placeholder(v1.float32, [None, 2]), v1.placeholder(v1.string)
        sizes, flag = v1.constant([2, 3]), v1.placeholder_with_default(True, [])
        y = v1.reshape(x, sizes) * v1.cond(flag, lambda: 1.0, lambda: -1.0)
        slices = v1.gradients(v1.gather(x, [2, 0]), x)[0]
        with v1.control_dependencies([x]):
            done = v1.no_op()
        return [
            session.run({"y": y, "more": (x.name, done, [text])}, {x: X, text: [b"a", b"b"]}),
            session.run(y, {(x, flag): (X.astype(int), False)}),
            list(session.run(slices, {x: X})),
            y.eval({x: X}),
            session.make_callable(y, [x])(X),
            done.run({x: X}),
        ]

    assert_same(in_session(program))


def test_a_fed_constant_changes_the_shapes_that_follow():
    def program(v1, session):
        sizes = v1.constant([2, 3])
        return session.run(v1.shape(v1.reshape(X, sizes)), {sizes: [6, 1]})

    with headrace.Graph().as_default(), headrace.compat.v1.Session() as session:
        assert program(headrace.compat.v1, session).tolist() == [6, 1]


def test_only_what_is_fetched_runs_and_sessions_share_nothing():
    def program(v1, session):
        v = v1.Variable(1.0)
        twin = v1.Variable(v.initial_value * 5, collections=[v1.GraphKeys.LOCAL_VARIABLES])
        add, reset = v1.assign_add(v, 2.0), v.assign(0.0, read_value=False)
        with v1.control_dependencies([add]):
            after = v * 10
        maybe = v1.cond(v > 4, lambda: v1.group(v.assign(100.0)), v1.no_op)
        missing = v1.report_uninitialized_variables()
        seen = [session.run(missing)]
        session.run([v1.global_variables_initializer(), v1.local_variables_initializer()])
        seen += [session.run(fetch) for fetch in (v, maybe, add, after, maybe, v, reset, v, twin)]
        with v1.Session() as other:
            seen.append(other.run(v1.is_variable_initialized(v)))
        return seen, [item.name for item in v1.global_variables() + v1.local_variables()]

    assert_same(in_session(program))


def test_fetched_and_fed_arrays_are_copies():
    def program(v1, session):
        x, v, fed = v1.placeholder(v1.float32), v1.Variable(X), X.copy()
        session.run(v.assign(x), {x: fed})[:] = fed[:] = 0
        return session.run(v)

    assert np.array_equal(in_session(program)(headrace), X)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda v1, session, x: session.run(x + 1),
        lambda v1, session, x: session.run(x, {x: [1, 2, 3]}),
        lambda v1, session, x: session.run(x, {x: v1.constant([1, 2])}),
        lambda v1, session, x: session.run(x, {"nothing:0": 1}),
        lambda v1, session, x: session.run(3),
        lambda v1, session, x: session.run(v1.Variable(1.0) + 1),
        lambda v1, session, x: session.run(v1.gather([1, 2], x), {x: [0, 5]}),
        lambda v1, session, x: v1.Session(graph=v1.Graph()).run(x),
        lambda v1, session, x: [v1.get_variable("v", []) for _ in range(2)],
        lambda v1, session, x: v1.get_variable("v"),
        lambda v1, session, x: v1.get_variable("v", [2], initializer=[1.0, 2.0]),
        lambda v1, session, x: (v1.get_variable_scope().reuse_variables(), v1.get_variable("v")),
        lambda v1, session, x: v1.reduce_sum(x, axis=0, reduction_indices=0),
        lambda v1, session, x: v1.train.AdamOptimizer().minimize(v1.to_float(x)),
    ],
)
def test_mistakes(mistake):
    assert_same_error(in_session(lambda v1, s: mistake(v1, s, v1.placeholder(v1.int32, [2]))))


def test_each_session_restarts_a_seeded_op():
    def program(v1, session):
        draw = v1.random_uniform([2], seed=3)
        other = draw + 0
        return session.run(draw), session.run(other), v1.Session().run(draw)

    assert_same(in_session(program))


def test_variable_scopes():
    def program(v1, session):
        def layer():
            with v1.variable_scope(None, "layer", initializer=v1.constant_initializer([1, 2])):
                return v1.get_variable("w", [3], regularizer=v1.nn.l2_loss), v1.constant(
                    0, name="c"
                )

        with v1.variable_scope("net") as net:
            made = [*layer(), *layer(), v1.get_variable("n", initializer=3, trainable=False)]
        with v1.name_scope("tower"), v1.variable_scope(net, reuse=True):
            made += layer()
        with v1.variable_scope("net", reuse=v1.AUTO_REUSE, dtype=v1.int64):
            made += [v1.get_variable("new", [2]), v1.get_variable("n", dtype=v1.int32)]
        double = v1.make_template("double", lambda: v1.get_variable("k", initializer=2.0))
        made += [double(), double()]
        session.run(v1.global_variables_initializer())
        return [
            [item.name for item in made + v1.trainable_variables("net")],
            session.run([made, v1.losses.get_regularization_loss()]),
        ]

    assert_same(in_session(program))


OPTIMIZERS = {
    "sgd": lambda train, rate: train.GradientDescentOptimizer(rate),
    "nesterov": lambda train, rate: train.MomentumOptimizer(rate, 0.9, use_nesterov=True),
    "adagrad": lambda train, rate: train.AdagradOptimizer(rate),
    "adadelta": lambda train, rate: train.AdadeltaOptimizer(rate, epsilon=0.1),
    "rmsprop": lambda train, rate: train.RMSPropOptimizer(rate, momentum=0.5),
    "centered": lambda train, rate: train.RMSPropOptimizer(rate, centered=True),
    "adam": lambda train, rate: train.AdamOptimizer(rate),
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_optimizers(name):
    def program(v1, session):
        w = v1.Variable(X[:2], name="w", constraint=lambda w: v1.minimum(w, 1.9))
        table, rows = v1.Variable(X, name="table"), v1.placeholder(v1.int32, [3])
        step = v1.train.get_or_create_global_step()
        optimizer = OPTIMIZERS[name](v1.train, v1.train.exponential_decay(0.1, step, 1, 0.5))
        train = optimizer.minimize(v1.reduce_sum(v1.tanh(X @ w) * v1.gather(table, rows)), step)
        session.run(v1.global_variables_initializer())
        for indices in [2, 0, 2], [1, 1, 0], [2, 2, 2]:
            session.run(train, {rows: indices})
        names = sorted(variable.name for variable in optimizer.variables())
        return session.run([w, table, step]), optimizer.get_slot_names(), names

    assert_same(in_session(program))


def test_an_optimizer_works_eagerly_and_in_functions():
    def program(tf):
        w, optimizer = tf.Variable(X), tf.compat.v1.train.AdamOptimizer(0.1)

        def step():
            optimizer.minimize(lambda: tf.reduce_sum(w * w))

        for run in tf.function(step), step, step:
            run()
        return w

    assert_same(program)


def test_schedules():
    def program(v1, session):
        step, train = v1.placeholder(v1.int64, []), v1.train
        rates = [
            train.natural_exp_decay(0.5, step, 4, 0.3, staircase=True),
            train.inverse_time_decay(0.5, step, 4, 0.3),
            train.polynomial_decay(0.5, step, 4, 0.1, power=2.0),
            train.polynomial_decay(0.5, step, 4, cycle=True),
            train.cosine_decay(0.5, step, 6, alpha=0.1),
            train.piecewise_constant(step, [3, 5], [1.0, 0.5, 0.1]),
        ]
        return [session.run(rates, {step: count}) for count in (0, 3, 5, 9)]

    assert_same(in_session(program))


def test_losses():
    def program(v1, session):
        losses, labels, weights = v1.losses, np.float32(X > 0.6), [[1.0], [0.0], [2.0]]
        reductions = "NONE", "SUM", "MEAN", "SUM_OVER_BATCH_SIZE", "SUM_BY_NONZERO_WEIGHTS"
        x = v1.constant(X)
        results = [
            losses.mean_squared_error(labels, x, weights, None, None, getattr(losses.Reduction, r))
            for r in reductions
        ]
        losses.absolute_difference(labels, x)
        losses.huber_loss(labels, x, weights, delta=0.5)
        losses.log_loss(labels, v1.sigmoid(x))
        losses.sigmoid_cross_entropy(labels, x, label_smoothing=0.2)
        losses.softmax_cross_entropy(labels, x, label_smoothing=0.2)
        losses.sparse_softmax_cross_entropy([[0], [1], [1]], x, weights)
        return session.run([results, losses.get_losses(), losses.get_total_loss()])

    assert_same(in_session(program))


def test_metrics():
    def program(v1, session):
        guesses = v1.placeholder(v1.int64, [None])
        value, update = v1.metrics.accuracy([[1], [0], [1]], guesses, [1.0, 2.0, 4.0])
        session.run(v1.local_variables_initializer())
        seen = [session.run(update, {guesses: batch}) for batch in ([1, 1, 1], [0, 0, 1])]
        return seen, session.run(value), [variable.name for variable in v1.local_variables()]

    assert_same(in_session(program))


def test_functions_that_changed():
    def program(tf):
        v1, images = tf.compat.v1, np.arange(16, dtype="f").reshape(1, 4, 4, 1)
        return [
            v1.reduce_sum(X, reduction_indices=1, keep_dims=True),
            v1.argmax(X, dimension=1),
            v1.where([True, False, True], X, -X),
            v1.div(-7, 2),
            v1.log(v1.to_double(2)),
            v1.cond(True, lambda: [v1.constant(1)], lambda: [v1.constant(2)]),
            v1.while_loop(lambda i: i < 3, lambda i: i + 1, [v1.constant(0)]),
            v1.nn.conv2d(images, filter=images[0, :2, :2, :, None], strides=1, padding="SAME"),
            v1.nn.max_pool(value=images, ksize=2, strides=2, padding="VALID"),
            v1.nn.in_top_k(X, [0, 0, 0], 1),
            v1.nn.xw_plus_b(X, X[:2], X[0]),
            v1.nn.softmax_cross_entropy_with_logits(labels=abs(X), logits=X),
            v1.space_to_batch(images, [[0, 0], [0, 0]], 2),
        ]

    assert_same(program)


def test_wrap_function():
    def program(tf):
        v1, made = tf.compat.v1, {}

        def f(x):
            v = v1.get_variable("v", initializer=5.0)
            made.update(hidden=x * v, x=x)
            with tf.control_dependencies([made["hidden"]]):
                made["add"] = v.assign_add(x, read_value=False)
            with tf.control_dependencies([made["add"]]):
                return v.read_value()

        wrapped, two = v1.wrap_function(f, [tf.TensorSpec([])]), tf.constant(2.0)
        pure, add = (wrapped.prune(made["x"], made[name]) for name in ("hidden", "add"))
        with tf.GradientTape() as tape:
            y = pure(two)
        slope = tape.gradient(y, wrapped.variables[0])
        return y, slope, wrapped(two), add(two), pure(two), wrapped.variables[0].name

    assert_same(program)


def test_disabling_eager_execution():
    script = """if True:
        import threading
        import headrace.compat.v1 as tf
        tf.disable_v2_behavior()
        tf.constant(0)
        tf.reset_default_graph()
        made = []
        thread = threading.Thread(target=lambda: made.append(tf.constant(2)))
        thread.start(), thread.join()
        session = tf.InteractiveSession()
        print(made[0].name, (made[0] * 3).eval(), tf.executing_eagerly())
    """
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("Const:0 6 False\n", "")


def test_a_timeout_ends_a_wait_and_leaves_the_session_usable():
    def program(v1, session):
        queue = v1.queue.FIFOQueue(1, v1.int32)
        with pytest.raises(v1.errors.DeadlineExceededError):
            session.run(queue.dequeue(), options=v1.RunOptions(timeout_in_ms=20))
        session.run(queue.enqueue(3))
        return session.run(queue.dequeue())

    assert_same(in_session(program))
