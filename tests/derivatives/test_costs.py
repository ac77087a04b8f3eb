"""What differentiation keeps in memory, runs twice, or puts in a graph."""

import gc
import weakref

import numpy as np
import pytest

import headrace as tf
from parity import assert_close


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


def chain(x, length=3):
    """The end of a chain of ops, and a weak reference to a link of it."""
    link = y = tf.sin(x)
    for _ in range(length):
        y = tf.sin(y)
    return y, weakref.ref(link)


@pytest.mark.usefixtures("no_collector")
class TestFreeing:
    @pytest.mark.parametrize("last", [tf.sin, tf.unstack, tf.function(tf.sin)])
    def test_a_dropped_branch_is_freed_at_once_under_nested_tapes(self, last):
        x = tf.Variable([1.0, 2.0])
        with tf.GradientTape(), tf.GradientTape():
            y, link = chain(x)
            y = last(y)
            assert link() is not None
            del y
            assert link() is None

    def test_a_dropped_tape_frees_what_leads_to_a_kept_result(self):
        with tf.GradientTape(persistent=True) as tape:
            y, link = chain(tf.Variable(1.0))
        del tape
        assert link() is None and y is not None

    def test_later_ops_are_freed_before_earlier_ones_are_differentiated(self):
        x, seen = tf.Variable(1.0), []

        @tf.custom_gradient
        def probe(x):
            return x, lambda grad: seen.append(link()) or grad

        with tf.GradientTape() as tape:
            y, link = chain(probe(x))
        tape.gradient(y, x)
        assert seen == [None]

    def test_recompute_grad_keeps_nothing(self):
        x, links = tf.Variable(1.0), []

        def block(x):
            y, link = chain(x)
            links.append(link)
            return y

        with tf.GradientTape() as tape:
            y = tf.recompute_grad(block)(x)
        assert links[0]() is None and tape.gradient(y, x) is not None

    def test_a_tangent_goes_with_its_tensor(self):
        x = tf.constant(1.0)
        with tf.autodiff.ForwardAccumulator(x, x) as accumulator:
            y = tf.sin(x)
        tangent = weakref.ref(accumulator.jvp(y))
        del y
        assert tangent() is None


def test_depth_is_not_limited_by_recursion():
    def deep(x):
        for _ in range(3000):
            x = -x
        return x

    x = tf.Variable(1.0)
    with tf.GradientTape() as tape:
        deep(x)
        y = deep(x)
    assert tape.gradient(y, x) == 1


def test_only_gradients_that_lead_to_a_source_are_computed():
    a, b = tf.Variable([1.0]), tf.Variable([2.0])
    for wrap in (lambda function: function, tf.function):
        with tf.GradientTape() as tape:
            y = wrap(lambda: a * tf.raw_ops.Unique(x=b)[0])()
        assert tape.gradient(y, a) == 2


def test_a_missing_derivative_is_an_error_only_when_asked_for():
    x = tf.constant([1.0])
    with tf.autodiff.ForwardAccumulator(x, x) as accumulator:
        fine, lacking = tf.function(lambda: (x * x, tf.sin(tf.raw_ops.Unique(x=x)[0])))()
    assert accumulator.jvp(fine) == 2
    with pytest.raises(LookupError, match="Unique"):
        accumulator.jvp(lacking)


def in_call(function, x):
    return tf.function(function, autograph=False)(x)


def in_branch(function, x):
    return tf.cond(x[0] > 0, lambda: function(x), lambda: x)


def in_loop(function, x):
    return tf.while_loop(lambda i, x: i < 1, lambda i, x: (i + 1, function(x)), (0, x))[1]


@pytest.mark.parametrize("within", [in_call, in_branch, in_loop])
@pytest.mark.parametrize("by_tape", [True, False])
def test_effects_happen_once_and_gradients_use_their_results(within, by_tape):
    v = tf.Variable(2.0)

    def step(x):
        y = x * v
        v.assign_add(1.0)
        return y * tf.random.uniform([4])

    @tf.function(autograph=False)
    def function(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = within(step, x)
        return y, tape.gradient(y, x) if by_tape else tf.gradients(y, x)[0]

    y, grad = function(tf.ones(4))
    assert_close(grad, y)
    assert v == 3


def test_each_vectorized_example_draws_its_own_numbers():
    draws = tf.vectorized_map(lambda x: tf.random.uniform([2]), tf.range(5))
    assert len(np.unique(draws)) == 10


def test_a_vectorized_function_may_branch_in_python_and_return_slices():
    def function(x):
        if x > 0:
            x = x * x
        return tf.IndexedSlices(x[None], tf.constant([1]), tf.constant([2]))

    assert tf.vectorized_map(function, tf.constant([-1, 3])).numpy().tolist() == [[0, -1], [0, 9]]


def test_a_vectorized_function_keeps_its_custom_gradient():
    v, x = tf.Variable(2.0), tf.constant([1.0, 2.0, 3.0])

    @tf.custom_gradient
    def scaled(x):
        return x * v, lambda grad, variables: (grad * x * 5, [grad * x * x])

    with tf.GradientTape() as tape:
        tape.watch(x)
        y = tf.vectorized_map(scaled, x)
    of_x, of_v = tape.gradient(y, [x, v])
    assert_close(of_x, 5 * x)
    assert of_v == 14


W, TABLE = tf.Variable(np.eye(3, dtype="f") / 2), tf.Variable(np.ones((7, 3), "f"))


def recurrent_gradient(xs, data):
    def step(i, h):
        return i + 1, tf.tanh(h @ W + xs[:, i] + data[:, i] + tf.gather(TABLE, [i]))

    with tf.GradientTape() as tape:
        tape.watch([xs, data])
        _, h = tf.while_loop(lambda i, h: i < 5, step, (0, tf.zeros([2, 3])))
    return tape.gradient(h, [xs, W, TABLE])


def recurrent_graph():
    spec = tf.TensorSpec([2, 5, 3])
    return tf.function(recurrent_gradient, autograph=False).get_concrete_function(spec, spec).graph


def test_a_loop_saves_little_and_scatters_the_gradients_of_its_pieces():
    loops = [op for op in recurrent_graph().operations if op.type.endswith("While")]
    forward, backward = (op.attrs["body"].needed_operations() for op in loops)
    pushed = [op.inputs[1].shape.as_list() for op in forward if op.type == "TensorListPushBack"]
    assert sorted(pushed) == [[], [2, 3], [2, 3]]
    whole = [op.type for op in backward if op.outputs[0].shape in ([2, 5, 3], [7, 3])]
    assert whole == ["TensorScatterAdd", "TensorScatterAdd"]


def test_a_backward_loop_reads_a_list_before_it_overwrites_it():
    @tf.function(autograph=False)
    def gradient(x):
        start = 0, tf.TensorArray(tf.float32, 3)
        _, out = tf.while_loop(lambda i, _: i < 3, lambda i, out: (i + 1, out.write(i, x)), start)
        return tf.gradients(out.stack(), x)

    *_, backward = (op for op in gradient.get_concrete_function(W[0]).graph.operations if op.called)
    types = [op.type for op in backward.attrs["body"].operations]
    assert types.index("TensorListGetItem") < types.index("TensorListSetItem")


def test_tensorflow_runs_an_exported_loop_gradient(reference):
    def gradient(x):
        def step(i, h, out):
            h = tf.cond(i > 0, lambda: tf.sin(h * x[i]), lambda: h * h)
            return i + 1, h, out.write(i, h)

        with tf.GradientTape() as outer, tf.GradientTape() as inner:
            outer.watch(x)
            inner.watch(x)
            start = 0, x[0], tf.TensorArray(tf.float32, 3)
            first = inner.gradient(tf.while_loop(lambda i, *_: i < 3, step, start)[2].stack(), x)
        return first, outer.gradient(first, x)

    value = np.linspace(0, 1, 6, dtype="f").reshape(3, 2)
    with tf.Graph().as_default() as graph:
        names = [y.name for y in gradient(tf.compat.v1.placeholder(tf.float32, [3, None], "x"))]
    definition = reference.compat.v1.GraphDef.FromString(graph.as_graph_def().SerializeToString())
    with reference.Graph().as_default(), reference.compat.v1.Session() as session:
        reference.import_graph_def(definition, name="")
        results = session.run(names, {"x:0": value})
    for theirs, ours in zip(results, gradient(tf.constant(value)), strict=True):
        assert_close(theirs, ours)
