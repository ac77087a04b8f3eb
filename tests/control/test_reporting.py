"""Printing, assertions, Python callbacks and tf.test."""

# ruff: noqa: E501

import collections
import gc
import io
import os
import sys
import unittest
import weakref

import numpy as np
import pytest
from cases import parity_table

import headrace as tf
from parity import assert_same


def setup(tf):
    def traced(function, *args, shape=None):
        """Calls a function on tensors of which nothing but the dtype is known while tracing."""
        tensors = [tf.constant(arg) for arg in args]
        specs = [tf.TensorSpec(shape, tensor.dtype) for tensor in tensors]
        return tf.function(function, input_signature=specs, autograph=False)(*tensors)

    def check(function, *args):
        return traced(lambda *tensors: [function(*tensors), None][1], *args)

    def derivative(function):
        def differentiated(x):
            with tf.GradientTape() as tape:
                tape.watch(x)
                y = function(x)
            return tape.gradient(y, x)

        return differentiated

    def text(value, **options):
        return tf.raw_ops.StringFormat(inputs=[value], **options)

    names = {"np": np, "d": tf.debugging, "c": tf.constant, "m": tf.ones([2, 3])}
    names["cube"] = lambda x: tf.py_function(lambda v: v**3, [x], tf.float32)
    return names | {f.__name__: f for f in (traced, check, derivative, text)}


test_matches_tensorflow = parity_table(
    r"""
    text(c([1e-5, 1e10, 123456789.0, 0.1, 1 / 3, np.nan, -np.inf]), summarize=-1)
    text(c([1 / 3, 1e20, 0.1], tf.float64)), text(c([1 / 3], tf.float16)), text(c(0.3, tf.bfloat16))
    text(c([True, False])), text(c(["a\n\"é\1", "b"])), text(c("a")), text(tf.zeros([0]))
    text(tf.reshape(tf.range(112), [2, 7, 8])), text(tf.range(6)), text(tf.range(9), summarize=1)
    text(m, template="no gap")
    tf.Assert(True, [1])
    tf.Assert(False, ["text", m])
    check(lambda p: tf.Assert(p, [p]), False)
    d.assert_equal(m, 1.0), d.assert_less([1, 2], 3), d.assert_none_equal("a", ["b"])
    d.assert_greater_equal(m, m), d.assert_less_equal([], [1.0]), d.assert_greater(2, 1)
    d.assert_equal([1, 2], [1, 3])
    d.assert_greater(m, m)
    d.assert_equal(c(1), c(1.0))
    check(d.assert_less, [1, 2], 3)
    check(d.assert_less, [1, 3], 3)
    tf.function(lambda: [d.assert_equal(1, 2), None][1], autograph=False).get_concrete_function()
    d.assert_positive(m), d.assert_non_negative(0), d.assert_non_positive(0.0), d.assert_negative(-1)
    d.assert_positive([1, 0])
    check(d.assert_negative, 0.0)
    d.assert_near(1.0, 1.0000001), d.assert_near(m, 1.05, rtol=0.1), d.assert_near(1j, 1j)
    d.assert_near(1.0, 1.001)
    d.assert_near(1, 1)
    d.assert_rank(m, 2), d.assert_rank_at_least(m, 1), d.assert_rank_in(m, [0, 2])
    d.assert_rank(m, 1)
    d.assert_rank_in(m, [0, 1])
    d.assert_rank(m, [2])
    check(lambda x: d.assert_rank_in(x, [0, 1]), [1])
    check(lambda x: d.assert_rank_at_least(x, 2), [1])
    d.assert_shapes([(m, ("N", 3)), (m[0], (..., "M")), (m, ("N", "M")), (1.0, (1,)), (m, (None, "."))])
    d.assert_shapes([(m, ("N", "N"))])
    d.assert_shapes([(m, ("N",))])
    d.assert_shapes([(m, ("N", ...))])
    check(lambda x, y: d.assert_shapes([(x, ("N", 1)), (y, ("N",))]), [[1], [2]], [1, 2])
    check(lambda x, y: d.assert_shapes([(x, ("N", 1)), (y, ("N",))]), [[1], [2]], [1])
    d.assert_scalar([1])
    d.assert_type(m, tf.int32)
    d.assert_integer(m)
    d.assert_same_float_dtype([m, None]), d.assert_same_float_dtype(), d.is_numeric_tensor(m)
    d.assert_same_float_dtype([m], tf.float64)
    d.assert_proper_iterable(m)
    d.check_numerics(m, "fine"), d.assert_all_finite(m, "fine")
    d.check_numerics(m / 0, "bad")
    check(lambda x: d.assert_all_finite(x, "bad"), np.nan)
    derivative(lambda x: d.check_numerics(x, "x") ** 0.5)(c(0.0))
    cube(2.0), traced(cube, 2.0), tf.py_function(lambda: None, [], [])
    traced(lambda x: tf.py_function(lambda v: (v.numpy() + 1, "a"), [x], [tf.int32, tf.string]), 1)
    tf.py_function(Tout=tf.float32)(lambda a, b: a * b)(m, 2.0)
    tf.py_function(lambda: 1 / 0, [], tf.float32)
    traced(lambda: tf.py_function(lambda: int("a"), [], tf.float32))
    tf.py_function(lambda: m, [], tf.int32)
    tf.py_function(lambda: [1, 2], [], [tf.int32] * 3)
    derivative(cube)(c(2.0)), traced(derivative(cube), 2.0), derivative(lambda x: traced(cube, x))(c(2.0))
    tf.numpy_function(np.sinh, [m], tf.float32), traced(lambda x: tf.numpy_function(np.sinh, [x], [tf.float32]), 1.0)
    traced(lambda x: tf.numpy_function(lambda s: s.upper(), [x], tf.string, stateful=False), "a")
    traced(lambda: tf.numpy_function(lambda: np.ones(2), [], tf.float32))
    traced(lambda: tf.numpy_function(lambda: next(iter([])), [], tf.float32))
    derivative(lambda x: tf.numpy_function(np.sinh, [x], tf.float32))(m)
    """,
    setup,
)


def test_print_matches_tensorflow(tmp_path):
    def program(tf):
        path = tmp_path / tf.__name__
        pair = collections.namedtuple("Pair", "b a")(tf.constant(1), tf.constant("s"))
        options = {"output_stream": f"file://{path}"}
        tf.print("a {}", 1.5, None, {"z": tf.range(9), "y": [pair]}, np.arange(2), **options)
        tf.print(tf.constant("raw"), end="!", **options)
        tf.print(
            tf.Variable([[1.0, 2], [3, 4]]), [tf.constant(k) for k in range(20)], sep="|", **options
        )
        return path.read_text()

    assert_same(program)


def test_print_runs_with_the_graph_in_order(capsys):
    @tf.function
    def count(n):
        for i in tf.range(n):
            tf.print("i:", i, output_stream=sys.stdout)
        tf.print("done")

    count(tf.constant(2))
    count(tf.constant(1))
    assert capsys.readouterr() == ("i: 0\ni: 1\ni: 0\n", "done\ndone\n")


def test_v1_print_passes_its_input_on(capsys):
    assert int(tf.compat.v1.Print(7, [tf.range(4), 0.5], "seen ")) == 7
    assert capsys.readouterr().err == "seen [0 1 2 ...][0.5]\n"


def test_assertion_shows_message_and_values():
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"sizes.*x = \[1 2\] y = \[1 3\]"):
        tf.debugging.assert_equal([1, 2], [1, 3], message="sizes")


def test_check_numerics_finds_the_first_bad_op():
    @tf.function
    def hides_it(x):
        for _ in tf.range(2):
            if x < 5:
                x = tf.minimum(tf.math.log(x), 0.0)
        return tf.exp(x)

    tf.debugging.enable_check_numerics()
    try:
        assert float(hides_it(tf.constant(6.0))) == pytest.approx(np.exp(6))
        with pytest.raises(tf.errors.InvalidArgumentError, match=r"Log.*Inf(.|\n)*tf.math.log"):
            hides_it(tf.constant(1.0))
    finally:
        tf.debugging.disable_check_numerics()
    assert float(hides_it(tf.constant(1.0))) == 0


def test_py_function_gradients_in_loops_and_to_second_order():
    @tf.function
    def power(x):
        for _ in tf.range(2):
            x = tf.reshape(tf.py_function(lambda a, b: a * b, [x, x], tf.float32), [])
        return x

    x = tf.Variable(2.0)
    with tf.GradientTape() as outer:
        with tf.GradientTape() as inner:
            y = power(x + 0)
        slope = inner.gradient(y, x)
    assert [float(value) for value in (y, slope, outer.gradient(slope, x))] == [16, 32, 48]


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function])
def test_py_function_lets_go_of_its_callable(wrap):
    def call_once():
        def double(x):
            return 2 * x

        assert float(wrap(lambda: tf.py_function(double, [4.0], tf.float32))()) == 8
        return weakref.ref(double)

    reference = call_once()
    gc.collect()
    assert reference() is None


def test_a_graph_from_a_file_cannot_call_python():
    function = tf.function(lambda: tf.numpy_function(lambda: 1, [], tf.int32))
    graph_def = function.get_concrete_function().graph.as_graph_def()
    load = tf.function(lambda: tf.import_graph_def(graph_def, return_elements=["Identity:0"]))
    with pytest.raises(tf.errors.InvalidArgumentError, match="not part of a saved graph"):
        load()


def assertions(tf):
    return {"t": tf.test.TestCase("run"), "np": np, "m": tf.constant([[1.0, 2], [3, np.nan]])}


def passes(line, tf):
    try:
        eval(line, {"tf": tf, **assertions(tf)})
    except AssertionError:
        return False
    return True


@pytest.mark.parametrize(
    "line",
    """
    t.assertAllClose(m, [[1, 2], [3 + 1e-7, np.nan]])
    t.assertAllClose(m[0], [1, 2.01])
    t.assertAllClose(m[0], [1, 2.01], atol=0.1)
    t.assertAllClose(m[0], [[1, 2]])
    t.assertAllClose({"a": [m, m[0]]}, {"a": [m, [1, 2]]})
    t.assertAllClose({"a": [m, m[0]]}, {"a": [m, [1, 3]]})
    t.assertAllClose({"a": 1}, {"b": 1})
    t.assertNotAllClose(m[0], m[0])
    t.assertAllCloseAccordingToType(tf.constant(1, tf.float16), 1.001)
    t.assertAllCloseAccordingToType(tf.constant(1.0), 1.001)
    t.assertAllEqual(m, m)
    t.assertAllEqual(tf.Variable([1, 2]), [1, 3])
    t.assertAllEqual(tf.constant(["a"]), ["a"])
    t.assertAllEqual(m.shape, [2, 2])
    t.assertNotAllEqual(m[0], [1, 3])
    t.assertAllGreater(m[0], 1)
    t.assertAllLessEqual(m[0], 2)
    t.assertAllInRange(m[0], 1, 2)
    t.assertAllInRange(m[0], 1, 2, open_upper_bound=True)
    t.assertAllInSet(m[0], {1, 3})
    t.assertNear(1.0, 1.2, 0.1)
    t.assertArrayNear([1, 2], [1, 2.05], 0.1)
    t.assertNDArrayNear(np.ones(4), np.zeros(4), 1.5)
    t.assertShapeEqual(np.ones([2, 2]), m)
    t.assertDTypeEqual(m, np.float64)
    t.assertLen([1], 2)
    t.assertBetween(2, 1, 2)
    t.assertSameElements([1, 1, 2], [2, 1])
    t.assertAllEqual(t.evaluate({"a": m[0]})["a"], [1, 2])
    """.strip().splitlines(),
    ids=str.strip,
)
def test_test_case_judges_like_tensorflows(line):
    assert_same(lambda tf: passes(line.strip(), tf))


def test_test_case_runs_under_unittest():
    folders = []

    class Example(tf.test.TestCase):
        def test_graph(self):
            with tf.Graph().as_default():
                variable = tf.Variable([1.0])
                self.evaluate(variable.initializer)
                with self.cached_session():
                    self.assertAllEqual((variable + 1).eval(), [2])

        def test_errors_and_output(self):
            folders.append(self.get_temp_dir())
            with self.assertRaisesOpError("oops"), self.session() as session:
                session.run(tf.Assert(False, ["oops"]))
            with self.captureWritesToStream(sys.stderr) as printed:
                tf.print(tf.range(2))
            self.assertEqual(printed.contents(), "[0 1]\n")

    suite = unittest.defaultTestLoader.loadTestsFromTestCase(Example)
    result = unittest.TextTestRunner(io.StringIO()).run(suite)
    tf.random.set_seed(None)
    assert (result.testsRun, result.errors, result.failures) == (2, [], [])
    assert not os.path.exists(folders[0])
