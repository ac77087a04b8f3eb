"""Inputs at which a plausible implementation gives a wrong result, and says nothing."""

import numpy as np
import pytest

import headrace as tf
from parity import assert_close, assert_same_error, assert_same_result


def eagerly(function, *arguments):
    return function(*map(tf.constant, arguments))


def with_open_sizes(function, *arguments):
    tensors = [tf.constant(argument) for argument in arguments]
    specs = [tf.TensorSpec([None] * x.ndim, x.dtype) for x in tensors]
    return tf.function(function, input_signature=specs)(*tensors)


both_ways = pytest.mark.parametrize("run", [eagerly, with_open_sizes])


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize(
    ("name", "slots", "scalars"),
    [
        ("Momentum", "accum", "lr momentum"),
        ("KerasMomentum", "accum", "lr momentum"),
        ("Adagrad", "accum", "lr"),
        ("AdagradV2", "accum", "lr epsilon"),
        ("Adadelta", "accum accum_update", "lr rho epsilon"),
        ("RMSProp", "ms mom", "lr rho momentum epsilon"),
    ],
)
def test_a_sparse_update_is_applied_for_each_mention_of_a_row(name, slots, scalars, traced):
    def program(tf):
        held = {slot: tf.Variable(np.ones((3, 2), "f")) for slot in ["var", *slots.split()]}

        def update(grad):
            held["var"].assign_add(grad[:3])
            getattr(tf.raw_ops, f"ResourceSparseApply{name}")(
                **{slot: variable.handle for slot, variable in held.items()},
                **dict.fromkeys(scalars.split(), 0.5),
                grad=grad,
                indices=[2, 0, 2, 2],
            )
            return held["var"] * 2

        grad = tf.reshape(tf.range(8.0), [4, 2])
        return (tf.function(update) if traced else update)(grad), held

    assert_same_result(program)


@pytest.mark.parametrize("fed", ["constant", "ancestor"])
def test_a_constant_from_which_the_graph_was_built_cannot_be_fed(fed):
    def program(tf):
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            ancestor = tf.constant(3)
            size = tf.cast(ancestor, tf.int64)
            zeros = tf.zeros([int(tf.get_static_value(size))])
            return session.run(zeros, {size if fed == "constant" else ancestor: 5})

    assert_same_error(program)


def test_an_axis_that_was_read_while_tracing_cannot_be_fed():
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        axis, other = tf.constant(0), tf.constant(2)
        result = tf.sort([[4, 3], [2, 1]], axis) * tf.range(other)
        assert session.run(result, {other: 1}).tolist() == [[0, 0], [0, 0]]
        with pytest.raises(ValueError, match="built from its value"):
            session.run(result, {axis: 1})


@both_ways
@pytest.mark.parametrize("kind", ["sum", "max", "min", "prod"])
def test_no_segments(run, kind):
    reduce = getattr(tf.math, f"unsorted_segment_{kind}")
    assert run(reduce, np.ones((2, 3)), [-1, -2], 0).shape == (0, 3)
    with pytest.raises(tf.errors.InvalidArgumentError):
        run(reduce, np.ones((2, 3)), [-1, 0], 0)


@both_ways
def test_the_gradient_through_no_segments_is_zero(run):
    def gradient(x, count):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = tf.math.unsorted_segment_sum(x, [-1, -1], count)
        return tape.gradient(y, x)

    assert_close(run(gradient, np.ones((2, 3)), 0), np.zeros((2, 3)))


@pytest.mark.parametrize("shape", [(1,), (2,), (4,), (2, 3), (1, 2)])
def test_a_mask_is_checked_against_open_sizes(shape):
    x = np.arange(6).reshape(3, 2)
    assert_close(with_open_sizes(tf.boolean_mask, x, x > 2), x[x > 2])
    with pytest.raises(tf.errors.InvalidArgumentError):
        with_open_sizes(tf.boolean_mask, x, np.zeros(shape, bool))


@both_ways
def test_nan_sorts_as_the_largest(run):
    """TensorFlow leaves the numbers on either side of a NaN out of order."""
    x = np.float32([[3, np.nan, 1, 3, np.inf, np.nan], [1, 1, -np.inf, 1, 0, 0]])
    assert_close(run(tf.sort, x), np.sort(x))
    assert_close(run(tf.argsort, x), np.int32(np.argsort(x, kind="stable")))
    assert_close(run(lambda x: tf.sort(x, direction="DESCENDING"), x), np.sort(x)[:, ::-1])


@pytest.mark.parametrize("in_session", [False, True])
def test_imported_random_nodes_with_equal_seeds_each_have_a_stream(in_session):
    def program(tf):
        with tf.Graph().as_default() as graph:
            for name in "ab":
                tf.raw_ops.RandomUniform(shape=[3], dtype=tf.float32, seed=1, seed2=2, name=name)

        def imported():
            return tf.import_graph_def(graph.as_graph_def(), return_elements=["a:0", "b:0"])

        if not in_session:
            function = tf.compat.v1.wrap_function(imported, [])
            return function(), function()
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            draws = imported()
            return session.run(draws), session.run(draws)

    assert_same_result(program)


@pytest.mark.parametrize(
    "call",
    [
        lambda z: tf.raw_ops.Real(input=z),
        lambda z: tf.raw_ops.Imag(input=z),
        lambda z: tf.raw_ops.Angle(input=z),
        lambda z: tf.raw_ops.ComplexAbs(x=z),
        lambda z: tf.raw_ops.Complex(real=tf.math.real(z), imag=tf.math.imag(z)),
    ],
)
def test_complex_ops_do_not_change_precision(call):
    with pytest.raises(tf.errors.InvalidArgumentError, match="Tout"):
        eagerly(call, [1j])
    with pytest.raises(ValueError, match="Tout"):
        with_open_sizes(call, [1j])


@pytest.mark.parametrize("options", [{}, {"partition_strategy": "div"}])
def test_tensorflow_1_deals_ids_to_shards_in_turn(options):
    def program(tf):
        shards = [tf.constant([[1.0], [2], [3]]), tf.constant([[4.0], [5]])]
        return tf.compat.v1.nn.embedding_lookup(shards, [0, 1, 4, 3], **options)

    assert_same_result(program)


def test_an_index_shuffle_up_to_a_power_of_two_is_a_permutation():
    """TensorFlow's block is then a bit too short, so that two indices collide."""
    shuffled = tf.random.experimental.index_shuffle(tf.range(2**16 + 1), [1, 2], 2**16)
    assert_close(np.sort(shuffled), np.arange(2**16 + 1, dtype=np.int32))
