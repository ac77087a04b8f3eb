"""The top-level array functions against TensorFlow's, eagerly and traced."""

import inspect
from pathlib import Path

import numpy as np
import pytest

import headrace
from headrace.api import _loading
from parity import assert_close, assert_same, assert_same_error

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4) % 7 - 3
NAMES = {"np": np, "X": X}

# Expressions in `tf`, the array X, and `x`, which is X as a tensor.
GOOD = """
tf.constant(1), tf.constant(2**40), tf.constant([1, 2.5]), tf.constant("é"), tf.constant([])
tf.constant(3, tf.float16, [2, 2]), tf.constant([1, 2, 3, 4], shape=[2, 2]), tf.constant(X[0, 0])
tf.constant(np.array([1.5, -2.5]), tf.int32), tf.constant([], tf.int64, [0, 2]), tf.constant(1j)
tf.constant(np.int64([0, 2]), tf.bool)
tf.convert_to_tensor([x, x]), tf.convert_to_tensor([[x[0, 0, 0], 1], [2, 3]])
tf.convert_to_tensor(1, dtype_hint=tf.float64), tf.convert_to_tensor(1.5, dtype_hint=tf.int32)
tf.convert_to_tensor(tf.TensorShape([2, 3])), tf.convert_to_tensor(range(3), name="named")
tf.zeros([2, 0]), tf.zeros(3, tf.string), tf.zeros((), tf.bool), tf.zeros(tf.shape(x)[1:], "int8")
tf.ones([tf.shape(x)[0], 2], tf.complex64), tf.ones(tf.TensorShape([2]), tf.bool), tf.ones(X.shape)
tf.zeros_like(x), tf.zeros_like(x, tf.int32), tf.zeros_like(["a"]), tf.ones_like([1], tf.float64)
tf.zeros(np.array([2.0])), tf.ones(np.array([])), tf.zeros(tf.TensorShape([]))
tf.fill([2, 1], "a"), tf.fill(tf.shape(x, tf.int64), 2), tf.fill([], x[0, 0, 1])
tf.range(4), tf.range(1, 2, 0.25), tf.range(5, 0, -2, tf.float64), tf.range(tf.size(x, tf.int64))
tf.range(np.int64(3), dtype=tf.int32), tf.range(tf.rank(x), dtype=tf.float32)
tf.range(2**31, 2**31 + 2)
tf.range(0, 100, 0.1)
tf.linspace(0.0, 1.0, 5), tf.linspace(0, 10, 4), tf.linspace(1.0, 2.0, 1), tf.linspace(1.0, 2.0, 0)
tf.linspace(x[0, 0], 5.0, 3, axis=-1), tf.linspace(x[0], x[1], 3, axis=1), tf.linspace(x[0], 1.0, 2)
tf.eye(2), tf.eye(2, 3, [2], tf.int32), tf.eye(tf.shape(x)[1], dtype=tf.bool), tf.eye(0)
tf.one_hot([0, 2, -1], 3), tf.one_hot([[1], [0]], 2, 5, -5, 0), tf.one_hot(1, 2, dtype=tf.int64)
tf.one_hot([1], 2, "y", "n"), tf.one_hot([1], 2, True, False), tf.one_hot([1], 2, off_value=0.1)
tf.one_hot([1], 2, 3, dtype=tf.float64)
tf.sequence_mask([1, 3, 0]), tf.sequence_mask([[1], [5]], 2, tf.float32), tf.sequence_mask([-1])
tf.sequence_mask(np.int64([2, 1])), tf.sequence_mask(2, np.int64(3))
tf.shape(x), tf.size(x), tf.rank(x), tf.size(1, tf.int64), tf.shape_n([x, x[0]])
tf.identity(x), tf.identity([1]), tf.identity_n([x, 1])
tf.stop_gradient(x), tf.ensure_shape(x, [2, None, 4])
tf.reshape(x, [-1, 2]), tf.reshape(x, [tf.shape(x)[0], -1])
tf.reshape([7], []), tf.reshape(x, X.shape[::-1])
tf.expand_dims(x, -1), tf.expand_dims(1, 0)
tf.squeeze(x[:1, :1], 0), tf.squeeze(x[:1, :1], [0, -2])
tf.transpose(x), tf.transpose(x, (0, 2, 1))
tf.transpose([[1j, 2]], conjugate=True), tf.transpose(1)
tf.broadcast_to(x[0, 0], [2, 4]), tf.broadcast_dynamic_shape(tf.shape(x), [5, 1, 1, 1])
tf.concat([x, x[:, :1]], 1), tf.concat([tf.shape(x), [1]], 0), tf.concat(x, 0)
tf.stack([x, x], -1), tf.stack([1, 2]), tf.stack([])
tf.stack([1, tf.size(x)]), tf.stack([[1], [2]], 1)
tf.stack([np.ones(2), np.zeros(2)]), tf.stack([[1, 2], [3.5, 4]]), tf.stack([X, X], 2)
tf.unstack(x, axis=-1), tf.unstack(x[0], 3), tf.unstack(tf.zeros([0, 2]))
tf.split(x, 2, -1), tf.split(x, [1, -1], 1)
tf.split(x, [tf.shape(x)[0] - 1, 1]), tf.split(x, np.int64(1))
tf.slice(x, [0, 1, 0], [-1, 2, 1]), tf.strided_slice(x, [0, 1], [1, 3])
tf.strided_slice(x, [1], [0], [-1], end_mask=1)
tf.tile(x, [1, 2, 1]), tf.tile(["a"], [tf.shape(x)[0]]), tf.reverse(x, [0, 2])
tf.pad(x[0], [[1, 0], [0, 2]]), tf.pad(x[0, 0], [[1, 1]], constant_values=-1.5)
tf.pad(["a"], [[1, 0]])
tf.pad(x[0], [[2, 1], [0, 3]], "reflect"), tf.pad(x[0], [[3, 0], [1, 1]], "SYMMETRIC")
tf.where(x > 0), tf.where(x > 0, x, 0)
tf.where([True, False], 1, [[2], [3]]), tf.where(False, "a", "b")
tf.where(x > 0, 1.0, x), tf.where([True, False], 1.0, 0), tf.where([0.0, 2.0])
tf.boolean_mask(x, [True, False]), tf.boolean_mask(x, x[0] > 0, 1)
tf.boolean_mask(x, [0, 1, 1], axis=1)
tf.gather(x, [1, 1]), tf.gather(x, 2, axis=-1)
tf.gather(x, [[0], [2]], batch_dims=1), tf.gather(["a", "b"], 1)
tf.gather(x, [[0], [3]], axis=2, batch_dims=1), tf.gather(x[0], [[0], [2], [1]], batch_dims=-1)
tf.gather(x, tf.zeros([2, 3, 2], tf.int64), batch_dims=-1)
tf.gather_nd(x, [[1, 2]]), tf.gather_nd(x, [[1], [2]], 1)
tf.gather_nd(x, np.ones((2, 3, 5, 1), int), 2)
tf.gather_nd(x, [[2, 0], [1, 1]], bad_indices_policy="IGNORE")
tf.scatter_nd([[1], [1]], x[0, :2], [3, 4]), tf.scatter_nd(np.int64([[1]]), [True], [2])
tf.tensor_scatter_nd_update(x, [[1, 0, 0]], [9]), tf.tensor_scatter_nd_update(["a"], [[0]], ["b"])
tf.tensor_scatter_nd_add(x, [[0]], x[1:]), tf.tensor_scatter_nd_sub(x, [[0]], x[1:])
tf.tensor_scatter_nd_min(x, [[0]], x[1:]), tf.tensor_scatter_nd_max(x, [[0], [2]], x, "IGNORE")
tf.repeat(x, 2), tf.repeat(x, [2], 1), tf.repeat(x, [0, 3, 1], -2)
tf.repeat(3, 2), tf.repeat(["a", "b"], [1, 2])
tf.repeat(x, tf.shape(x)[0], 2)
tf.repeat(tf.zeros([0]), tf.zeros([0], tf.int64))
tf.meshgrid([1, 2], [3, 4, 5], [6]), tf.meshgrid(x[0, 0], x[1, 1, :2], indexing="ij")
tf.meshgrid([1, 2])
tf.roll(x, 5, -1), tf.roll(x, [1, -1], [0, 1]), tf.reverse_sequence(x, [2, 3], 1, 0)
tf.sort(x), tf.sort(x, 1, "DESCENDING")
tf.sort(np.uint8([3, 0, 255])), tf.sort([0, -(2**31), 2**31 - 1])
tf.argsort(x, 0, stable=True), tf.argsort(x, direction="DESCENDING"), tf.argsort(tf.zeros([2, 0]))
tf.math.top_k(x, 2), tf.nn.top_k(x, index_type=tf.int64).indices
tf.unique([2, 1, 2]), tf.unique_with_counts(["a", "a"], tf.int64), tf.unique(tf.zeros([0]))
tf.searchsorted([0, 2, 2], [2, 3]), tf.searchsorted(tf.sort(x), x[..., :2], "right", tf.int64)
tf.dynamic_partition(x[0], [1, 0, 1], 3), tf.dynamic_stitch([[1], [0, 2]], [x[0, :1], x[1, :2]])
tf.nn.space_to_depth(tf.reshape(x, [1, 2, 4, 3]), 2), tf.nn.depth_to_space(x[None], 2)
tf.space_to_batch(x, [2], [[0, 1]])
tf.batch_to_space(tf.reshape(x, [4, 3, 2, 1]), 2, [[0, 1], [1, 0]])
tf.required_space_to_batch_paddings([5, 4], [3, 2])
tf.required_space_to_batch_paddings([5], [4], [[1, 1]])
tf.histogram_fixed_width(x, [-2.0, 2.0], 4), tf.histogram_fixed_width_bins(x, [-2.0, 2.0], 4)
tf.unravel_index([5, 7], [3, 3]), tf.unravel_index(4, [2, 3])
x[1], x[-1, 2, 3], x[:, ::-1], x[..., None, 1:-1]
x[None, 0, ..., ::-3], x[5:], x[()], x[np.int64(1)]
x[tf.rank(x) - 2], x[:, : tf.shape(x)[0]], x[tf.size(x, tf.int64) - 24, 1:], x[[1, 2]], x[: 2**40]
x[x > 0], x[x[..., 0] > 0], x[np.array([False, True])], x[tf.constant(1, tf.int16)]
tf.raw_ops.Sum(input=x, axis=[0], keep_dims=True), tf.raw_ops.Squeeze(input=x[:1], axis=[0])
tf.raw_ops.Shape(input=x, out_type=np.int64), tf.raw_ops.UniqueV2(x=x, axis=[1]).idx
tf.raw_ops.MirrorPad(input=[1, 2], paddings=[[1, 0]], mode=b"REFLECT", name="mirror")
tf.zeros_initializer()([2]), tf.ones_initializer()([1], tf.int32), tf.constant_initializer(2)([2])
tf.constant_initializer(X)([4, 6], tf.float64), tf.ones_initializer()([4], partition_shape=[2])
tf.random_normal_initializer(1.0, 2.0, 3)([4])
tf.random_uniform_initializer(0, 9, 1)([4], tf.int32)
"""

# TensorFlow refuses these in a graph, or knows more of their shapes.
EAGER = """
tf.sequence_mask([1.0, 2.0])
tf.size(x, tf.float32), tf.concat([[1], [], [2]], 0), tf.repeat(x, 0, 0)
tf.constant([True], tf.float32)
"""

BAD = """
tf.constant([1, 0], tf.bool)
tf.constant([[1], [2, 3]])
tf.constant(1.5, tf.int32)
tf.constant([1, 2, 3], shape=[2, 2])
tf.constant(None)
tf.constant(x, tf.int32)
tf.convert_to_tensor(x, tf.float64)
tf.zeros([-1])
tf.zeros([2, None])
tf.zeros([[1]])
tf.ones([2], tf.string)
tf.fill([2], [1, 2])
tf.range(0, 1, 0)
tf.range([1, 2])
tf.range(0.5, dtype=tf.int32)
tf.range(-1)
tf.linspace(0.0, 1.0, -1)
tf.eye(-1)
tf.eye(2.0)
tf.one_hot([0], 2, 1, 0.0)
tf.one_hot([0.0], 2)
tf.one_hot([0], 2, "a")
tf.sequence_mask([1], [2])
tf.ensure_shape(x, [2, 3])
tf.reshape(x, [5, -1])
tf.reshape(x, -1)
tf.reshape(x, [2.0, 12.0])
tf.expand_dims(x, 4)
tf.expand_dims(x, None)
tf.squeeze(x, 0)
tf.transpose(x, [0, 1])
tf.broadcast_to(x, [4])
tf.broadcast_dynamic_shape([2], [3])
tf.broadcast_static_shape(tf.TensorShape([2]), tf.TensorShape([3]))
tf.concat([x, x[0]], 0)
tf.concat([x, tf.cast(x, tf.int32)], 0)
tf.concat([1, 2], 0)
tf.concat([], 0)
tf.stack([x, x[0]])
tf.stack([x, x], 4)
tf.unstack(x, axis=3)
tf.unstack(x, 3)
tf.split(x, 3)
tf.split(x, 0)
tf.split(x, [1, 2])
tf.split(x, tf.constant(2))
tf.slice(x, [0, 0, 0], [3, 1, 1])
tf.tile(x, [2])
tf.reverse(x, 0)
tf.pad(x, [[1, 1]])
tf.pad(x[0, 0], [[1, 1]], "WRAP")
tf.pad(x[0, 0], [[4, 0]], "REFLECT")
tf.where(x > 0, x)
tf.where(x, x, x)
tf.boolean_mask(x, True)
tf.boolean_mask(x, [True])
tf.gather(x, [0.0])
tf.gather(x, -1)
tf.gather(x, np.int64([2**32]))
tf.zeros([2.5])
tf.gather(1, 0)
tf.gather_nd(x, [[0, 3]])
tf.gather_nd(x, [[0]], batch_dims=1)
tf.scatter_nd([[3]], [1], [3])
tf.tensor_scatter_nd_update(x, [[0]], [1.0])
tf.repeat(x, [1, 2], 1)
tf.repeat(x, 2, 3)
tf.repeat(x, -1)
tf.repeat(x, [[1]], 0)
tf.meshgrid([1], indexing="yx")
tf.roll(x, 1, 3)
tf.sort(x, direction="UP")
tf.sort(x, 3)
tf.math.top_k(x, 5)
tf.unique(x)
tf.searchsorted([1], [1], "middle")
tf.dynamic_partition(x, [0, 2], 2)
x[2]
x[0, 0, 0, 0]
x[::0]
x[..., ...]
x[1.0]
x[1.0:]
x["a"]
x[True]
x[tf.constant([0, 1])]
x[np.array([0, 1])]
x[0, 0, 0][0]
x[2**40]
tf.raw_ops.Neg(x)
tf.raw_ops.Neg(y=x)
tf.raw_ops.Pack(values=[x], axis="0")
tf.raw_ops.NoSuchOp
tf.constant_initializer(x)
tf.constant_initializer([1, 2])([3])
tf.zeros_initializer()([1], tf.string)
tf.random_normal_initializer()([1], tf.int32)
tf.compat.as_bytes(1)
"""


def each(lines):
    return pytest.mark.parametrize("line", lines.strip().splitlines(), ids=lambda line: line[:40])


def evaluated(line, tf, x):
    return eval(line, {**NAMES, "tf": tf, "x": x})


@each(GOOD + EAGER.lstrip())
def test_eager_values(line, reference):
    evaluated(line, reference, reference.constant(X))
    assert_same(lambda tf: evaluated(line, tf, tf.constant(X)))


@each(GOOD)
def test_traced_values_and_static_shapes(line, reference):
    """With an open batch size, results are the eager ones, and shapes as known as TensorFlow's."""

    def traced(tf):
        function = tf.function(lambda x: evaluated(line, tf, x), autograph=False)
        return function.get_concrete_function(tf.TensorSpec([None, 3, 4]))

    ours = traced(headrace)
    eager = headrace.nest.flatten(evaluated(line, headrace, headrace.constant(X)))
    for actual, expected in zip(
        headrace.nest.flatten(ours(headrace.constant(X))), eager, strict=True
    ):
        assert_close(actual, expected)
    for output, theirs in zip(ours.outputs, traced(reference).outputs, strict=True):
        assert output.shape.is_subtype_of(headrace.TensorShape(theirs.shape.as_proto()))


@each(BAD)
def test_bad_input(line):
    assert_same_error(lambda tf: evaluated(line, tf, tf.constant(X)))


@each("""
tf.gather(x, [[1, 0], [1, 1]])
tf.gather_nd(x, [[1], [1]])
tf.gather(x, [[0], [3]], axis=-1, batch_dims=1)
tf.boolean_mask(x, x > 0) * 2
tf.repeat(x, [2, 0, 1], 1)
tf.sort(x + tf.reshape(tf.range(24.0), X.shape) / 99, 1)
tf.linspace(x[0], x[1], 4)
tf.concat(tf.split(x, [1, 3], 2)[::-1], -1)
tf.unstack(x, axis=1)[1]
tf.meshgrid(x[0, 0], x[1, 1])[1]
""")
def test_gradients(line):
    def program(tf):
        x = tf.constant(X)
        with tf.GradientTape() as tape:
            tape.watch(x)
            loss = tf.reduce_sum(tf.square(evaluated(line, tf, x)))
        grad = tape.gradient(loss, x)
        return type(grad).__name__, tf.convert_to_tensor(grad)

    assert_same(program)


@each("""
tf.gather(x, [1, 1], axis=-1)
tf.gather(x, [[1], [1]])
tf.tile(x, [1, 2, 1])
tf.concat([x, x * x], -1)
tf.transpose(x)
tf.pad(x, [[1, 0], [0, 0], [0, 2]])
tf.slice(x, [0, 1, 1], [1, -1, 2])
tf.squeeze(tf.expand_dims(x, 0), 0)[..., 1]
tf.broadcast_to(x, [2, 2, 3, 4])
tf.math.top_k(x, 2).values
""")
def test_gradients_need_no_static_rank(line):
    def program(tf):
        @tf.function(input_signature=[tf.TensorSpec(None)], autograph=False)
        def gradient(x):
            with tf.GradientTape() as tape:
                tape.watch(x)
                loss = tf.reduce_sum(tf.square(evaluated(line, tf, x)))
            return tf.convert_to_tensor(tape.gradient(loss, x))

        return gradient(X)

    assert_same(program)


@each("""
tf.reshape(x, [n, 12]) * 2
tf.broadcast_to(x, [n, 3, 4]) * 2
tf.broadcast_dynamic_shape([n], [2])
""")
def test_a_size_from_data_is_checked_although_it_could_be_deduced(line):
    def function(x, n):
        return eval(line, {"tf": headrace, "x": x, "n": n})

    traced = headrace.function(function, autograph=False)
    assert_close(traced(X, headrace.constant(2)), function(X, 2))
    with pytest.raises(headrace.errors.InvalidArgumentError):
        traced(X, headrace.constant(3))


def test_static_values():
    def program(tf):
        found = []

        def probe(x):
            floats = tf.cast(tf.stack([tf.constant(1.5), 2.0]), tf.float64)
            tensors = tf.shape(x), tf.size(x), tf.rank(x), x, floats, tf.range(99)
            values = [tf.get_static_value(tensor) for tensor in tensors]
            found.extend(value if value is None else value.tolist() for value in values)
            partial = tf.get_static_value(tf.stack([tf.size(x), 2]), partial=True)
            found.append((partial[0], int(partial[1])))
            found.append(tf.is_symbolic_tensor(x))

        tf.function(probe, autograph=False).get_concrete_function(tf.TensorSpec([None, 3]))
        return found, tf.get_static_value(tf.constant([1])), tf.get_static_value(3)

    assert_same(program)


def test_names_reach_the_graph():
    def program(tf):
        with tf.Graph().as_default():
            x = tf.constant(X)
            made = [
                tf.constant(1, name="a"),
                tf.convert_to_tensor([1], name="b"),
                tf.reshape(x, [-1], name="c"),
                tf.stack([x, x]),
                tf.concat([x, x], 0),
                tf.zeros([2]),
                tf.identity(x),
                tf.transpose(x),
                tf.gather(x, 0),
                x[0],
                tf.no_op(name="d"),
            ]
            return [item.name for item in made]

    assert_same(program)


def test_what_counts_as_a_tensor():
    def program(tf):
        slices = tf.IndexedSlices(tf.ones([1]), tf.constant([0]), tf.constant([2]))
        values = tf.constant(1), tf.Variable(1), slices, X, 1, [tf.constant(1)]
        return [tf.is_tensor(value) for value in values], tf.identity(slices), tf.no_op()

    assert_same(program)


def test_conversion_functions_are_tried_by_priority():
    def program(tf):
        class Metres:
            pass

        tf.register_tensor_conversion_function(Metres, lambda *_, **__: tf.constant(1.0))
        tf.register_tensor_conversion_function(Metres, lambda *_, **__: tf.constant(2.0), 50)
        tf.register_tensor_conversion_function(Metres, lambda *_, **__: NotImplemented, 0)
        return tf.convert_to_tensor(Metres())

    assert_same(program)


def test_helpers_that_make_no_tensors():
    def program(tf):
        shape, compat = tf.TensorShape, tf.compat
        initializer = tf.random_uniform_initializer(1, 2, seed=3)
        return (
            tf.broadcast_static_shape(shape([None, 1, None]), shape([3, 4, 1])),
            tf.broadcast_static_shape(shape(None), shape([1])),
            type(initializer).from_config(initializer.get_config()).get_config(),
            (compat.as_bytes("é"), compat.as_text(b"a"), compat.as_str_any(1)),
            compat.path_to_str(Path("a")),
            compat.dimension_value(compat.dimension_at_index(shape([2, 3]), 1)),
            (tf.version.VERSION.split(".")[:2], tf.version.GRAPH_DEF_VERSION),
        )

    assert_same(program)


@pytest.mark.parametrize("op", ["SpaceToDepth", "DepthToSpace"])
def test_channels_first_is_the_transpose_of_channels_last(op):
    function = getattr(headrace.raw_ops, op)
    x = np.arange(2 * 4 * 6 * 8).reshape(2, 4, 6, 8)
    first = function(input=x.transpose(0, 3, 1, 2), block_size=2, data_format="NCHW")
    assert_close(first, function(input=x, block_size=2).numpy().transpose(0, 3, 1, 2))


def test_tensors_do_not_share_memory_with_their_source():
    source = np.zeros(3)
    tensors = headrace.constant(source), headrace.convert_to_tensor(source, name="named")
    source[0] = 1
    assert [float(tensor[0]) for tensor in tensors] == [0, 0]


def test_a_trace_cannot_freeze_a_variable_or_an_argument():
    variable = headrace.Variable(1.0)
    for function in (lambda x: headrace.constant([variable]), headrace.constant):
        with pytest.raises(TypeError, match="not constant"):
            headrace.function(function, autograph=False)(headrace.constant(1.0))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_nan_is_the_largest_for_top_k(dtype):
    x = headrace.constant([1.0, np.nan, np.inf, *[0.0] * 20], dtype)
    assert headrace.math.top_k(x, 2).indices.numpy().tolist() == [1, 2]


def test_signatures(reference):
    families = ("tensors", "creation", "shaping", "indexing", "sorting", "rearranging")
    homes = _loading.top_names()
    for name in (name for name in homes if homes[name].endswith(families) and name != "meshgrid"):
        ours, theirs = (
            [(p.name, repr(p.default)) for p in inspect.signature(f).parameters.values()]
            for f in (getattr(headrace, name), getattr(reference, name))
        )
        assert ours == theirs, name


def test_raw_ops_take_tensorflows_keywords(reference):
    for name in dir(headrace.raw_ops):
        if hasattr(reference.raw_ops, name):
            ours, theirs = (
                inspect.signature(getattr(tf.raw_ops, name)) for tf in (headrace, reference)
            )
            assert ours.parameters.keys() == theirs.parameters.keys(), name
