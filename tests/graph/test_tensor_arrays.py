"""TensorFlow 1's TensorArrays, in graphs that TensorFlow builds of Switch and Merge."""

import numpy as np
import pytest

import headrace
from headrace.compiler.program import Program
from parity import assert_close

FEEDS = [np.random.default_rng(n).normal(size=(n, 2)).astype(np.float32) for n in (3, 5, 40)]


def counted(tf, count, body, *values):
    step = lambda i, *values: (i + 1, *body(i, *values))  # noqa: E731
    return tf.while_loop(lambda i, *_: i < count, step, (0, *values))[1:]


def recurrent(tf, x):
    def step(t, state, outputs):
        state = tf.tanh(tf.concat([state, inputs.read(t)[None]], 1) @ tf.constant(FEEDS[1][:4]))
        return state, outputs.write(t, state)

    count = tf.shape(x)[0]
    inputs, outputs = tf.TensorArray(x.dtype, count).unstack(x), tf.TensorArray(x.dtype, count)
    state, outputs = counted(tf, count, step, tf.zeros([1, 2]), outputs)
    return outputs.stack() + state


class Cell:
    state_size = output_size = 2

    def __init__(self, tf):
        self.tf = tf

    def zero_state(self, count, dtype):
        return self.tf.zeros([count, 2], dtype)

    def __call__(self, x, state):
        state = self.tf.tanh(x + state @ FEEDS[0][:2])
        return state * x, state


def dynamic_rnn(tf, x):
    batch, lengths = tf.stack([x, -x]), [2, tf.shape(x)[0]]
    outputs, state = tf.compat.v1.nn.dynamic_rnn(Cell(tf), batch, lengths, dtype=x.dtype)
    return outputs + state[:, None]


def mapped(tf, x):
    return tf.map_fn(lambda row: tf.map_fn(tf.sin, row) * row, x)


def scanned(tf, x):
    return tf.scan(lambda total, row: tf.tanh(total + row), x, reverse=True)


def read_back(tf, x):
    first = tf.TensorArray(x.dtype, 6, clear_after_read=False).write(0, x[0])
    (terms,) = counted(tf, 5, lambda i, a: [a.write(i + 1, tf.sin(a.read(i)) + x[1])], first)
    return terms.gather([5, 0, 2, 5])


def written_in_a_branch(tf, x):
    def step(i, kept):
        return [tf.cond(x[i, 0] > 0, lambda: kept.write(i, x[i] * x[i]), lambda: kept)]

    count = tf.shape(x)[0]
    return counted(tf, count, step, tf.TensorArray(x.dtype, count, element_shape=[2]))[0].stack()


def growing(tf, x):
    first = tf.TensorArray(x.dtype, 0, dynamic_size=True).unstack(x)
    (rows,) = counted(tf, tf.shape(x)[0], lambda i, a: [a.write(a.size(), x[i] * x[0])], first)
    return rows.stack()


def uneven(tf, x):
    pieces = tf.TensorArray(x.dtype, 3, infer_shape=False)
    return counted(tf, 3, lambda i, a: [a.write(i, x[: i + 1])], pieces)[0].concat()


def scattered(tf, x):
    blank = [tf.TensorArray(x.dtype, 4, element_shape=[2]) for _ in range(2)]
    return blank[0].scatter([3, 1], x[:2]).stack() * blank[1].unstack(x[:3]).stack()


def strings(tf, x):
    return tf.strings.to_number(tf.map_fn(tf.strings.strip, tf.as_string(x)))


def empty(tf, x):
    return tf.map_fn(tf.sin, x[:0])


def forked(tf, x):
    array = tf.TensorArray(x.dtype, 2)
    with tf.control_dependencies([array.write(0, x[0]).flow]):
        return array.write(1, x[1]).stack()


def read_by_an_old_flow(tf, x):
    array = tf.TensorArray(x.dtype, 1, element_shape=[2])
    return array.read(array.write(0, x[0]).size() - 1)


def written_as_an_effect(tf, x):
    def step(i):
        with tf.control_dependencies([array.write(i, x[i]).flow]):
            return i + 1

    array = tf.TensorArray(x.dtype, 3)
    return array.gather(tf.range(tf.while_loop(lambda i: i < 3, step, [0])[0]))


def flow_as_a_number(tf, x):
    array = tf.TensorArray(x.dtype, 1).write(0, x[0])
    return array.read(0) + tf.raw_ops.ZerosLike(x=array.flow)


@pytest.fixture
def build(reference):
    """Makes the GraphDef of a program from x to y."""

    def graph_def(program):
        with reference.Graph().as_default() as graph:
            x = reference.compat.v1.placeholder("float32", [None, 2], name="x")
            reference.identity(program(reference, x), "y")
        assert "TensorArrayV3" in {operation.type for operation in graph.get_operations()}
        return graph.as_graph_def()

    reference.compat.v1.disable_control_flow_v2()
    yield graph_def
    reference.compat.v1.enable_control_flow_v2()


def served(tf, graph_def, feeds=FEEDS):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(graph_def, name="")
        return [session.run("y:0", {"x:0": x}) for x in feeds]


def imported(graph_def):
    return headrace.function(
        lambda x: headrace.import_graph_def(graph_def, {"x": x}, ["y:0"])[0], autograph=False
    ).get_concrete_function(headrace.TensorSpec([None, 2]))


def has_arrays(graph_def):
    return "TensorArrayV3" in {op.type for op in imported(graph_def).graph.get_operations()}


def assert_all_close(ours, theirs):
    for actual, expected in zip(ours, theirs, strict=True):
        assert_close(actual, expected, 1e-4)


@pytest.mark.parametrize(
    "program", [recurrent, dynamic_rnn, mapped, scanned, read_back, written_in_a_branch]
)
def test_a_loop_is_one_native_call(program, build, reference):
    graph_def = build(program)
    compiled = Program(imported(graph_def).graph)
    assert_all_close([compiled([x])[0] for x in FEEDS], served(reference, graph_def))
    assert compiled.is_one_region


@pytest.mark.parametrize("program", [growing, uneven, scattered, strings, empty])
def test_other_arrays_that_become_lists(program, build, reference):
    graph_def = build(program)
    assert not has_arrays(graph_def)
    assert_all_close(served(headrace, graph_def), served(reference, graph_def))


@pytest.mark.parametrize(
    "program", [forked, read_by_an_old_flow, written_as_an_effect, flow_as_a_number]
)
def test_an_array_stays_unless_its_flow_is_threaded(program, build, reference):
    graph_def = build(program)
    assert has_arrays(graph_def)
    assert_all_close(served(headrace, graph_def), served(reference, graph_def))


def test_a_flow_that_is_asked_for_stays_a_number(build):
    graph_def = build(lambda tf, x: tf.TensorArray(x.dtype, 1).write(0, x).flow)
    assert imported(graph_def)(FEEDS[0]).dtype == headrace.float32


@pytest.mark.parametrize("program", [recurrent, scanned, read_back])
def test_gradients_from_before_and_after_the_import(program, build, reference):
    graph_def = build(lambda tf, x: tf.gradients(tf.square(program(tf, x)), x)[0])
    expected, x = served(reference, graph_def, FEEDS[:1]), headrace.constant(FEEDS[0])
    assert has_arrays(graph_def)
    assert_all_close(served(headrace, graph_def, FEEDS[:1]), expected)
    with headrace.GradientTape() as tape:
        tape.watch(x)
        y = headrace.square(imported(build(program))(x))
    assert_all_close([headrace.convert_to_tensor(tape.gradient(y, x))], expected)


def test_tensorflow_runs_the_graph_as_we_export_it(build, reference):
    with headrace.Graph().as_default() as graph:
        headrace.import_graph_def(graph_def := build(recurrent), name="")
    again = reference.compat.v1.GraphDef.FromString(graph.as_graph_def().SerializeToString())
    assert_all_close(served(reference, again), served(reference, graph_def))


@pytest.mark.parametrize(
    "misuse",
    [
        lambda tf, a, x: a.unstack(x).stack(),
        lambda tf, a, x: a.scatter([0, 2], x[:2]).stack(),
        lambda tf, a, x: a.scatter([0, -1], x[:2]).stack(),
        lambda tf, a, x: a.scatter(tf.range(tf.shape(x)[0] - 2), x[:2]).stack(),
        lambda tf, a, x: a.write(2, x[0]).stack(),
        lambda tf, a, x: a.unstack(x[:2]).read(2),
        lambda tf, a, x: a.unstack(x[:2]).gather([0, 2]),
        lambda tf, a, x: a.read(0),
    ],
)
def test_misuse_fails_when_it_runs(misuse, build, reference):
    graph_def = build(lambda tf, x: misuse(tf, tf.TensorArray(x.dtype, 2), x))
    assert not has_arrays(graph_def)
    for tf in reference, headrace:
        with pytest.raises(tf.errors.InvalidArgumentError):
            served(tf, graph_def, FEEDS[:1])
