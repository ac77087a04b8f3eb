"""cond, while_loop, TensorArray and their kin, eagerly and traced, against TensorFlow."""

# ruff: noqa: E501

import collections

import numpy as np
import pytest

import headrace
from parity import assert_same

Pair = collections.namedtuple("Pair", "a b")

BOTH = """
tf.cond(yes, lambda: x * 2, lambda: x + 1)
tf.cond(no, lambda: {"a": x, "b": [n, None]}, lambda: {"a": x[:1], "b": [n + 1, None]})
tf.cond(yes, lambda: [x], lambda: [-x])
tf.cond(no, lambda: array(3).write(0, x), lambda: array(3).write(1, -x)).read(1) + x
tf.cond(yes, lambda: x, None)
tf.case([(no, lambda: x), (yes, lambda: [2 * x][0]), (yes, lambda: 3 * x)], lambda: -x)
tf.case([(no, lambda: [x])], lambda: [-x])
tf.case([(no, lambda: [x])], lambda: [-x], strict=True)
tf.case([(yes, lambda: x), (yes, lambda: -x)], lambda: x, exclusive=True)
tf.case([(no, lambda: x), (no, lambda: -x)])
tf.case([yes], lambda: x)
tf.switch_case(n - 2, [lambda: x, lambda: 2 * x, lambda: 3 * x])
tf.switch_case(-n, {1: lambda: x, 0: lambda: 2 * x})
tf.switch_case(n, [(0, lambda: x)], default=lambda: -x)
tf.switch_case(n, {0: lambda: x, 2: lambda: x})
tf.switch_case(n, [])
tf.while_loop(lambda i: i < n, lambda i: i + 1, [0])
tf.while_loop(lambda i, p: i < n, lambda i, p: (i + 1, Pair(p.b, p.a + p.b)), (0, Pair(x, x)))
tf.while_loop(lambda v: yes, lambda v: [v * 2], [x], maximum_iterations=n)
tf.while_loop(lambda v: no, lambda v: [v * 2], [x])
tf.while_loop(lambda v: tf.size(v) < 9, lambda v: [tf.concat([v, x], 0)], [x], [tf.TensorShape([None])])
tf.while_loop(lambda i: i < n, lambda i: [i + 1, i], [0])
tf.while_loop(lambda i, a: i < n, lambda i, a: (i + 1, a.write(i, m[i])), (0, array(4)))[1].stack()
array(2).write(0, x).write(1, -x).read(1)
array(2).write(0, x).read(1)
array(0, dynamic_size=True).write(2, x).stack()
array(0, dynamic_size=True).write(2, x).size()
array(0, element_shape=[2]).stack()
array(2).write(2, x).stack()
array(2).write(0, x).write(1, m).stack()
array(2).write(0, n).stack()
array(2, infer_shape=False).write(0, m).write(1, m[:1]).concat()
array(3).unstack(m).gather([2, 0])
array(3).scatter([2, 0], m[:2]).stack()
array(2, infer_shape=False).split(m, [1, 2]).read(1)
array(3).unstack(m).identity().read(0)
tf.TensorArray(tf.string, 2).write(1, "b").stack()
tf.map_fn(lambda r: r * 2, m)
tf.map_fn(lambda r: r[0] * r[1], (m, x[:1] * m), fn_output_signature=tf.float32)
tf.map_fn(lambda r: {"s": tf.size(r), "r": r}, m, fn_output_signature={"s": tf.int32, "r": tf.TensorSpec([2])})
tf.map_fn(lambda r: r, n)
tf.map_fn(lambda r: r[0], (m, x), fn_output_signature=tf.float32)
tf.map_fn(lambda r: tf.size(r), m)
tf.map_fn(lambda k: k * k, tf.range(n))
tf.scan(lambda a, r: a + r, m)
tf.scan(lambda a, r: a * 2 + r, m, reverse=True)
tf.scan(lambda a, r: (a[1], a[0] + r), m, (x, x), reverse=True)
tf.scan(lambda a, r: a + r, m[:0], x)
tf.foldl(lambda a, r: a * 2 + r, m)
tf.foldr(lambda a, r: a * 2 + r, m, x)
tf.foldl(lambda a, r: a + r[0] * r[1], (m, m), x)
gradient(lambda m: tf.map_fn(lambda r: r * r[0], m), m)
gradient(lambda m: tf.scan(lambda a, r: tf.sin(a) * r, m), m)
gradient(lambda m: tf.foldr(lambda a, r: a * r, m), m)
gradient(lambda m: array(3).unstack(m * m).gather([2, 0]), m)
"""

EAGER = """
[a := array(1).write(0, x), a.read(0), a.read(0)][2]
[a := array(1, clear_after_read=False), a.write(0, x), a.read(0), a.read(0)][3]
array(1).read(-1)
array(1).unstack(m)
tf.foldl(lambda a, r: a, m[:0])
tf.TensorArraySpec.from_value(array(1).write(0, x)) == tf.TensorArraySpec([2])
tf.while_loop(lambda i: i < n, lambda i: [i + 1], [0], maximum_iterations=[1])
"""

TRACED = """
tf.cond(yes, lambda: x, lambda: n)
tf.cond(yes, lambda: (x, x), lambda: [x, x])
tf.cond(yes, lambda: None, lambda: x)
tf.while_loop(lambda i: i < n, lambda i: [1.5], [0])
tf.while_loop(lambda v: no, lambda v: [v[1:]], [x])
"""


def run(tf, line, mode):
    def gradient(function, source):
        with tf.GradientTape() as tape:
            tape.watch(source)
            target = function(source)
        return tf.convert_to_tensor(tape.gradient(target, source))

    def program(**tensors):
        helpers = {"tf": tf, "Pair": Pair, "gradient": gradient}
        helpers["array"] = lambda size, **options: tf.TensorArray(tf.float32, size, **options)
        return eval(line, helpers | tensors)

    values = {"yes": True, "no": False, "n": 3, "x": [1.0, 2.0], "m": [[1.0, 2], [3, 4], [5, 6]]}
    tensors = {name: tf.constant(value) for name, value in values.items()}
    if mode == "eager":
        return program(**tensors)
    concrete = tf.function(program, autograph=False).get_concrete_function(**tensors)
    return concrete(**tensors), [output.shape for output in concrete.outputs]


def cases(mode, *tables):
    return [(line, mode) for table in tables for line in table.strip().splitlines()]


@pytest.mark.parametrize(
    ("line", "mode"), cases("eager", BOTH, EAGER) + cases("traced", BOTH, TRACED)
)
def test_matches_tensorflow(line, mode):
    assert_same(lambda tf: run(tf, line, mode))


def test_a_loop_variable_must_start_within_its_invariant():
    line = "tf.while_loop(lambda v: no, lambda v: [v], [x], [tf.TensorShape([3])])"
    with pytest.raises(ValueError, match=r"loop_vars\[0\].*breaks its invariant"):
        run(headrace, line, "traced")


def test_an_eager_tensor_array_passes_through_a_function():
    line = "tf.function(lambda a: a.write(1, x))(array(2).write(0, -x)).stack()"
    assert run(headrace, line, "eager").numpy().tolist() == [[-1, -2], [1, 2]]


def test_map_fn_converts_its_function():
    def program(tf):
        traced = tf.function(lambda x: tf.map_fn(lambda v: v if v > 0 else -v, x), autograph=False)
        return traced(tf.constant([1, -2]))

    assert program(headrace).numpy().tolist() == [1, 2]


def test_while_has_loop_variables_then_untouched_captures():
    tf = headrace

    @tf.function
    def power(x, n):
        return tf.while_loop(lambda i, y: i < n, lambda i, y: (i + 1, y * x), (0, 1.0))

    graph = power.get_concrete_function(tf.constant(2.0), tf.constant(3)).graph
    (loop,) = (op for op in graph.operations if op.type == "StatelessWhile")
    body = loop.attrs["body"]
    assert len(loop.inputs) == 4
    assert [a is b for a, b in zip(body.inputs, body.outputs, strict=True)] == [0, 0, 1, 1]


def test_effects_happen_only_on_the_path_taken():
    def program(tf):
        count = tf.Variable(0)

        @tf.function
        def step(n):
            def body(i):
                tf.cond(i % 2 == 0, lambda: count.assign_add(10), lambda: count.assign_sub(1))
                return [i + 1]

            tf.while_loop(lambda i: i < n, body, [0])

        step(tf.constant(5))
        return np.array(count.numpy())

    assert_same(program)
