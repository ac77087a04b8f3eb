"""Graphs as objects: names, captures, scopes and what can be asked of an operation."""

import numpy as np
import pytest

import headrace as tf
from headrace.graph.func_graph import trace
from parity import assert_same, assert_same_error


def in_graph(program):
    def run(tf):
        with tf.Graph().as_default():
            return program(tf)

    return run


def test_names_are_unique_and_scoped():
    def program(tf):
        x = tf.constant(1.0, name="x")
        made = [x, tf.constant(1.0, name="X"), tf.identity(x, "x_2"), tf.identity(x, "x")]
        for _ in range(2):
            with tf.name_scope("a") as outer, tf.name_scope("b"):
                made += [tf.identity(x, "y"), tf.Variable(1.0, name="v")]
                with tf.compat.v1.name_scope(None), tf.name_scope(outer):
                    made.append(tf.identity(x, "again"))
        return [item.name for item in made], outer, repr(x), str(x), repr(x.op)

    assert_same(in_graph(program))


def test_eager_scopes_name_variables_and_survive_init_scope():
    def program(tf):
        names = []

        @tf.function
        def inside():
            with tf.name_scope("f"), tf.init_scope():
                names.append((tf.get_current_name_scope(), tf.executing_eagerly()))
            names.append(tf.inside_function())

        for _ in range(2):
            with tf.name_scope("a"), tf.name_scope("b") as scope:
                names.append((scope, tf.Variable(1.0, name="v").name))
        inside()
        return names

    assert_same(program)


def test_an_operation_describes_itself():
    def program(tf):
        x = tf.compat.v1.placeholder(tf.float32, [None, 4, 4, 1], name="x")
        first = tf.no_op("first")
        with tf.control_dependencies([first]), tf.device("/job:a/cpu:0"), tf.device("GPU:1"):
            y = tf.nn.max_pool2d(x, 2, 2, "SAME", name="y")
            with tf.control_dependencies(None):
                free = tf.identity(x, "free")
        x.set_shape([3, None, None, None])
        op = tf.compat.v1.get_default_graph().get_operation_by_name("y")
        return [
            [op.get_attr(name) for name in ("T", "ksize", "padding", "explicit_paddings")],
            [dim.size for dim in x.op.get_attr("shape").dim],
            [op.type, op.device, list(op.node_def.input), op.op_def.input_arg[0].type_attr],
            [[control.name for control in t.op.control_inputs] for t in (y, free)],
            sorted(consumer.name for consumer in x.consumers()),
            sorted(control.name for control in tf.group(x, [first], name="g").control_inputs),
            [x.shape, {x: 1}[x], x == free],
        ]

    assert_same(in_graph(program))


@pytest.mark.parametrize(
    "mistake",
    [
        lambda tf, g, x: g.get_tensor_by_name("x"),
        lambda tf, g, x: g.get_tensor_by_name("x:1"),
        lambda tf, g, x: g.get_tensor_by_name("y:0"),
        lambda tf, g, x: g.get_operation_by_name("x:0"),
        lambda tf, g, x: g.get_operation_by_name(x),
        lambda tf, g, x: x.op.get_attr("colour"),
        lambda tf, g, x: x.set_shape([2]),
        lambda tf, g, x: tf.identity(x, name="a b"),
        lambda tf, g, x: tf.device("/nonsense:0:1").__enter__(),
        lambda tf, g, x: tf.control_dependencies([1]).__enter__(),
        lambda tf, g, x: (g.finalize(), tf.identity(x)),
        lambda tf, g, x: tf.Graph().as_graph_element(x),
        lambda tf, g, x: tf.compat.v1.reset_default_graph(),
    ],
)
def test_mistakes(mistake):
    def program(tf):
        mistake(tf, tf.compat.v1.get_default_graph(), tf.constant(1.0, name="x"))

    assert_same_error(in_graph(program))


def test_tapes_see_a_capture_through_any_nesting():
    x = tf.constant(3.0)
    inner = tf.function(lambda: tf.cond(x > 0, lambda: x * x, lambda: x))
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = tf.function(lambda: tf.function(inner)() * x)()
    assert tape.gradient(y, x) == 27


def test_captures_keep_small_values_and_embed_integers():
    small, large, index = tf.constant([1.0]), tf.ones([1000]), tf.constant(2)
    graph = trace("f", lambda: (small, large, index, small))
    assert list(map(id, graph.external_captures)) == [id(small), id(large)]
    assert [tf.get_static_value(t) is None for t in graph.outputs] == [False, True, False, False]


def test_a_leaked_tensor_says_where_it_was_made():
    leaked = []

    def leak(x):
        leaked.append(x + 1)
        return x

    tf.function(leak)(tf.constant(1))
    with pytest.raises(TypeError, match=r"(?s)out of scope.*leaked.append\(x \+ 1\)"):
        leaked[0] + 1
    with pytest.raises(TypeError, match="out of scope"):
        tf.function(lambda: leaked[0] + 1)()

    def branch(x):
        tf.cond(x > 0, lambda: leak(x), lambda: x)
        return leaked[-1]

    with pytest.raises(ValueError, match="out of scope"):
        tf.function(branch)(tf.constant(1))


def test_init_scope_pauses_tapes():
    x = tf.Variable(1.0)
    with tf.GradientTape() as tape, tf.init_scope():
        y = x * 2
    assert tape.gradient(y, x) is None


def test_depth_meets_no_recursion_limit():
    with tf.Graph().as_default() as graph:
        y = tf.compat.v1.placeholder(tf.float32, [2], name="x")
        for _ in range(5000):
            y = tf.identity(y)
    graph_def = graph.as_graph_def()
    graph_def.node.reverse()
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(graph_def, name="")
        np.testing.assert_array_equal(session.run(y.name, {"x:0": [1, 2]}), [1, 2])
