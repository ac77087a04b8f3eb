"""Sparse tensors, sets and sparse embeddings against TensorFlow's."""

import numpy as np
import pytest
from composites.test_ragged import lines

import headrace
from parity import assert_close, assert_same_error, assert_same_result, tensorflow

A = [[1.0, 0, -2, 0], [0, 0, 0, 0], [0, 3, 4, 0]]
B = [[-1.0, 5, 0, 0], [0, 0, 6, 0], [0, 0, 1, 0]]
IDS = [[1, 0, 3], [0, 0, 0], [2, -1, 0], [0, 0, 0]]


def operands(tf):
    cube = np.arange(12.0, dtype="f").reshape(2, 3, 2) % 3
    tensors = {"a": A, "b": B, "ids": IDS, "cube": cube}
    return {name: tf.sparse.from_dense(value) for name, value in tensors.items()}


def evaluate(source, tf, values):
    table = tf.reshape(tf.range(8.0), [4, 2])
    return eval(source, {"tf": tf, "np": np, "s": tf.sparse, "table": table} | values)


EAGER_ONLY = lines("""
    a.shape, a.dtype, repr(tf.type_spec_from_value(a)), tf.is_tensor(a), s.from_dense(["", "a"])
    s.cross([ids, tf.constant([["x"], ["y"], ["z"], ["w"]])], separator="+")
    s.cross_hashed([ids, ids], 50)
    s.bincount([[1, 1, 5], [2, 9, 2]], axis=-1)
    s.bincount(np.array([3, 1, 3]), [0.5, 1, 2], maxlength=3)
    s.bincount(tf.abs(ids), axis=-1, minlength=6, binary_output=True)
    s.bincount(tf.ragged.constant([[1], [1, 4]]))
    tf.io.serialize_sparse(a)
    tf.io.deserialize_many_sparse(tf.io.serialize_many_sparse(a), a.dtype)
    s.mask(tf.IndexedSlices(table, tf.constant([4, 1, 7, 2])), tf.constant([1, 2]))
""")

EXPRESSIONS = lines("""
    s.to_dense(a), s.to_dense(cube, 7.0), s.to_indicator(tf.abs(ids), 5), s.eye(2, 3)
    s.from_dense(table)
    a * 2.0, a / [1.0, 2, 4, 8], a * tf.constant([[1.0], [2], [3]]), tf.abs(a), tf.square(a)
    tf.cast(a, tf.int32)
    tf.shape(a), tf.size(cube), tf.rank(cube), tf.identity(a), a.with_values([1, 2, 3, 4])
    s.add(a, b), s.add(a, b, 0.5), s.add(a, s.to_dense(b)), s.add(s.to_dense(b), a), s.maximum(a, b)
    s.minimum(a, b)
    s.map_values(tf.add, a, a), s.softmax(a), s.softmax(cube)
    [s.reduce_sum(cube, axis, keep) for axis in (None, -1, [0, 2]) for keep in (False, True)]
    s.reduce_max(cube), s.reduce_max(a, 1)
    s.reduce_sum(cube, 1, output_is_sparse=True), s.reduce_max(a, 0, True, True)
    s.sparse_dense_matmul(a, table), s.sparse_dense_matmul(table, a, True, True)
    s.sparse_dense_matmul(table[:3], a, True)
    s.reshape(a, [2, -1]), s.transpose(a), s.transpose(cube, [1, 2, 0]), s.expand_dims(a, 1)
    s.expand_dims(a)
    s.concat(0, [a, b]), s.concat(-1, [a, b, a]), s.concat(1, [a, tf.cast(ids, tf.float32)], True)
    s.slice(a, [0, 1], [3, 2]), s.split(a, 2, 0), s.split(cube, 2, -1), s.retain(a, a.values > 1)
    s.reset_shape(a), s.reset_shape(a, [5, 5]), s.fill_empty_rows(ids, 9)
    s.reorder(tf.SparseTensor(a.indices[::-1], a.values, a.dense_shape))
    s.segment_sum(table, [3, 0, 1], [0, 0, 2]), s.segment_mean(table, [3, 0], [1, 1], 3)
    s.segment_sqrt_n(table, [1, 2], [0, 0])
    [f(ids, other) for f in (tf.sets.union, tf.sets.difference) for other in (tf.abs(ids),)]
    tf.sets.size(ids)
    tf.sets.intersection(s.to_dense(ids), tf.abs(ids))
    tf.sets.difference([[1, 2, 2]], [[2, 3]], False)
    tf.edit_distance(a, b), tf.edit_distance(b, a), tf.edit_distance(cube, cube * 2.0, False)
    [tf.nn.embedding_lookup_sparse(table, tf.abs(ids), ids, c) for c in ("sum", None, "sqrtn")]
    [tf.nn.safe_embedding_lookup_sparse(table, ids, None, "sqrtn", d, 5.0) for d in (None, 2)]
    tf.nn.safe_embedding_lookup_sparse(table, ids, tf.cast(ids, tf.float32))
    tf.nn.safe_embedding_lookup_sparse(table, tf.cast(cube, tf.int64))
    tf.math.bincount(tf.abs(ids), axis=-1)
    tf.nn.embedding_lookup_sparse(table, tf.ragged.constant([[1, 2], [], [3]]), None)
    tf.nn.ctc_greedy_decoder(s.to_dense(cube), [2, 2, 1], blank_index=0)
    tf.nn.ctc_beam_search_decoder(tf.sin(table)[:, None], [4], top_paths=2)
    tf.compat.v1.nn.ctc_beam_search_decoder(tf.sin(table)[:, None], [4])
    tf.nn.ctc_loss(s.from_dense([[1, 2], [3, 0]]), tf.ones([4, 2, 5]), None, [4, 3], blank_index=0)
    tf.compat.v1.nn.ctc_loss(s.from_dense([[1, 2], [3, 0]]), tf.ones([4, 2, 5]), [4, 3])
    tf.map_fn(lambda row: row * 2.0, cube)
    tf.map_fn(s.reduce_sum, a, fn_output_signature=tf.float32)
    tf.cond(tf.size(a) > 2, lambda: s.add(a, b), lambda: a)
    tf.while_loop(lambda i, x: i < 2, lambda i, x: (i + 1, s.add(x, b)), (0, a))[1]
""")

MISTAKES = lines("""
    tf.SparseTensor([0, 1], [1, 2], [2])
    tf.SparseTensor([[0], [1]], [1], [2])
    tf.SparseTensor([[0, 0]], [1], [2])
    s.to_dense(tf.SparseTensor([[1], [0]], [1, 2], [2]))
    s.to_dense(tf.SparseTensor([[2]], [1], [2]))
    s.to_dense(table)
    s.reshape(a, [5, 2])
    s.add(a, table)
    s.add(table, table)
    s.concat(0, [a, s.transpose(a)])
    s.sparse_dense_matmul(a, table[:3])
    s.reduce_sum(a, 2)
    s.reset_shape(a, [2, 2])
    s.segment_sum(table, [4], [0])
    s.segment_sum(table, [0, 1], [1, 0])
    s.bincount([-1])
    a * table
    tf.sets.union(a, b)
    tf.sets.union([[1]], [[1], [2]])
    tf.nn.embedding_lookup_sparse(table, ids, None)
    tf.convert_to_tensor(a)
""")


@pytest.mark.parametrize("source", EAGER_ONLY + EXPRESSIONS)
def test_matches_tensorflow(source):
    assert_same_result(lambda tf: evaluate(source, tf, operands(tf)))


@pytest.mark.parametrize("source", MISTAKES)
def test_mistakes_raise_as_in_tensorflow(source):
    assert_same_error(lambda tf: evaluate(source, tf, operands(tf)))


@pytest.mark.parametrize("source", EXPRESSIONS)
def test_traced_with_open_sizes_matches_eager(source):
    tf, values = headrace, operands(headrace)
    specs = {
        name: tf.SparseTensorSpec([None] * x.shape.rank, x.dtype) for name, x in values.items()
    }
    traced = tf.function(lambda given: evaluate(source, tf, given), [specs], autograph=False)
    results = (tf.nest.flatten(x, True) for x in (traced(values), evaluate(source, tf, values)))
    for actual, expected in zip(*results, strict=True):
        assert_close(actual, expected)


def test_static_shapes_say_at_least_as_much_as_tensorflows():
    def program(tf):
        shapes = []

        @tf.function(input_signature=[tf.SparseTensorSpec([None, 4])], autograph=False)
        def inspect(x):
            s = tf.sparse
            results = s.to_dense(x), s.transpose(x), s.reshape(x, [-1, 2]), s.reorder(x), x * 2.0
            shapes.extend(y.shape for y in (*results, s.sparse_dense_matmul(x, tf.ones([4, 3]))))

        inspect.get_concrete_function()
        return shapes

    for ours, theirs in zip(program(headrace), program(tensorflow()), strict=True):
        assert ours.is_subtype_of(headrace.TensorShape(theirs.as_list()))


def test_embedding_gradients_touch_only_the_rows_used():
    def program(tf):
        table, values = tf.Variable(tf.ones([9, 2])), operands(tf)
        with tf.GradientTape() as tape:
            tape.watch((weights := tf.cast(values["ids"], tf.float32)).values)
            loss = tf.nn.safe_embedding_lookup_sparse(table, values["ids"], weights, "sqrtn") ** 2
        rows, by_weight = tape.gradient(loss, [table, weights.values])
        return type(rows).__name__, tf.convert_to_tensor(rows), by_weight

    assert_same_result(program)
