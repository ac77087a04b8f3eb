"""Ragged tensors against TensorFlow's, eagerly and traced with open sizes."""

import random
import sys

import numpy as np
import pytest

import headrace
from parity import assert_close, assert_same_error, assert_same_result, tensorflow

ROWS = [[1.0, 2.0, 3.0], [], [4.0], [5.0, -6.0]]
NESTED = [[[1.0, 2.0], [3.0]], [], [[4.0], [], [5.0, 6.0, 7.0]]]
VECTORS = [[[1.0, 2.0], [3.0, 4.0]], [[5.0, 7.0]], []]


def operands(tf):
    constant = tf.ragged.constant
    return {"r": constant(ROWS), "n": constant(NESTED), "v": constant(VECTORS, ragged_rank=1)}


def evaluate(source, tf, values):
    names = {"tf": tf, "np": np, "R": tf.RaggedTensor, "c": tf.ragged.constant}
    return eval(source, names | values)


def lines(text):
    return [line.strip() for line in text.strip().splitlines()]


EAGER_ONLY = lines("""
    r.to_list(), n.to_list(), v.to_list(), repr(r), [row for row in r], list(n)
    r.numpy().shape, r.numpy()[0], v.numpy()[1], c([[1, 2], [3, 4]]).numpy(), c([[], []]).numpy()
    c([]), c([[]]), c([1, 2]), c(3), c([np.arange(2), np.arange(1)]), c([["a"], []])
    c([[], []], tf.int32, ragged_rank=1, inner_shape=(2,))
    c([[[1]], []], row_splits_dtype=tf.int32)
    repr(c([[0.1, 1e-9], []])), repr(c([["a"], []])), repr(tf.ragged.range([2000, 1]))
    repr(n), repr(v), repr(c([[1, 2], [3, 4]])), repr(c([[], []])), repr(tf.ragged.range([40, 3]))
    c([range(2), range(1)]), repr(tf.broadcast_dynamic_shape(tf.shape(r), tf.shape(r)))
    r == None, r != None, r == n[0], r != c([[1.0]] * 4)
    repr(tf.type_spec_from_value(n)), tf.nest.flatten(n, expand_composites=True)
    tf.shape(n).static_lengths(), tf.shape(v)[:2].static_lengths(), repr(tf.shape(v))
    tf.experimental.DynamicRaggedShape.from_lengths([2, (2, 1), 3]).static_lengths()
    tf.ragged.cross([c([["a"], ["b", "c"]]), tf.constant([[1], [2]]), c([["x", "y"], []])])
    tf.ragged.cross_hashed([c([["a"], ["b", "c"]]), c([[1, 5], [2]])], 1000, 3)
    tf.experimental.RowPartition.from_value_rowids([0, 0, 2], 4).row_splits()
    repr(tf.experimental.RowPartition.from_uniform_row_length(2, 6))
    tf.debugging.assert_equal(r, r), tf.debugging.assert_less(r, 10.0)
""")

EXPRESSIONS = lines("""
    n.nested_row_lengths(), n.nested_value_rowids(), n.nrows(), n.row_starts(), n.row_limits()
    n.row_lengths(2), v.row_lengths(2), n.row_lengths(0), n.bounding_shape()
    v.bounding_shape([2, 0])
    n.to_tensor(), v.to_tensor([8.0, 9.0]), r.to_tensor(-1.0, shape=[2, 5]), n.to_sparse()
    v.to_tensor(7.0, shape=[4, None, 2]), n.to_tensor(shape=tf.constant([-1, 1, 2])), v.to_sparse()
    n.merge_dims(0, 1), n.merge_dims(1, 2), n.merge_dims(0, -1), v.merge_dims(1, 2)
    v.merge_dims(0, 2)
    R.from_tensor(v.to_tensor(), padding=[0.0, 0.0]), R.from_tensor(r.to_tensor(), r.row_lengths())
    R.from_tensor(n.to_tensor(), n.nested_row_lengths()), R.from_sparse(r.to_sparse())
    R.from_tensor(n.to_tensor(), padding=0.0, ragged_rank=2), R.from_tensor(v.to_tensor())
    R.from_value_rowids(r, [0, 0, 2, 2], 4), R.from_uniform_row_length(r, 2)
    R.from_row_starts(r, [0, 3])
    R.from_nested_row_splits(n.flat_values, n.nested_row_splits), n.with_row_splits_dtype(tf.int32)
    r[0], r[-1], r[1:], r[::-2], r[-3:3], r[3:1], r[0, 1], n[2, 2, :2], n[2], v[:, :, 1], v[..., :1]
    r[:, :2], r[:, -2:], r[:, ::-1], r[:, 2:0:-1], n[:, 1:, :1], n[::2, ::2], r[:, tf.constant(1):]
    r[None], r[:, None], r[..., None], n[:, :, None], R.from_uniform_row_length(r, 2)[:, 1]
    r + r, r * 2, 1 - r, r / r, -r, abs(r), r**2, r > 2, r == r, (r > 2) & ~(r > 4), r // 2, r % 2
    r + tf.constant([[1.0], [2], [3], [4]]), tf.constant([1.0, 2.0]) * v, v + np.float32(2)
    r + tf.ones([2, 1, 1]), n + tf.reduce_sum(n, 2, keepdims=True), v * v[:, :, :1]
    r[2:3] + [[1.0], [2.0]]
    tf.add(r, 1), tf.maximum(2.0, r), tf.nn.relu(r), tf.math.xlogy(r, r * r), tf.round(r)
    tf.nn.gelu(n)
    tf.cast(r, tf.int32), tf.clip_by_value(r, 0, 2), tf.zeros_like(n), tf.ones_like(r, tf.int32)
    tf.add_n([r, r])
    tf.where(r > 2, r, -r), tf.where(r > 2, 1.0, 0.0), tf.where(n > 2)
    [f(r, axis) for f in (tf.reduce_prod, tf.reduce_max, tf.reduce_mean) for axis in (None, 0, 1)]
    [tf.reduce_sum(n, a, k) for a in (0, 1, -1, [0, 1], [1, 2], [0, 2]) for k in (False, True)]
    [tf.reduce_min(v, axis) for axis in (0, 1, 2)], tf.reduce_all(r > 0, 1), tf.reduce_any(n > 4, 1)
    tf.math.reduce_variance(r, 1), tf.math.reduce_std(n, 0), tf.reduce_mean(tf.cast(r, tf.int32), 0)
    tf.nn.softmax(r), tf.nn.softmax(v), tf.nn.softmax(n), tf.cumsum(r, 1), tf.cumsum(v, 2, True)
    tf.cumsum(n, 0)
    tf.concat([r, r], 0), tf.concat([r, r[::-1]], 1), tf.concat([n, n], 2), tf.concat([v, v], -1)
    tf.concat([n, n], 1)
    tf.concat([tf.zeros([4, 1]), r, [[7.0]] * 4], 1), tf.concat([v, n], 0)
    tf.stack([r, r[:2]]), tf.stack([r, r], 1), tf.stack([r, r], 2), tf.stack([v, v], 3)
    tf.ragged.stack([r[0], r[2]]), tf.ragged.stack([tf.ones([2, 2]), tf.ones([1, 3])])
    tf.ragged.stack([r[0]] * 2, 1)
    tf.tile(r, [2, 3]), tf.tile(n, [1, 2, 2]), tf.tile(v, [1, 1, 2]), tf.reverse(n, [0, 2])
    tf.expand_dims(r, 0), tf.expand_dims(n, 2), tf.expand_dims(r, -1)
    tf.squeeze(r[None, :, None], [0, 2])
    tf.gather(r, [3, 0, 0]), tf.gather(n, 2), tf.gather(r, [[0], [2]])
    tf.gather(r[0], c([[2], [0, 1]]))
    tf.gather(r, c([[1], [3, 0]])), tf.gather(r, c([[2, 0], [], [0], [1]]), batch_dims=1)
    tf.gather(v, [1], axis=2)
    tf.gather(r[::3], [1, 0], axis=1), tf.gather(r[::3], [1, 0], batch_dims=1)
    tf.gather_nd(n, [[0, 1], [2, 2]]), tf.gather_nd(v, [[0, 1, 0]]), tf.gather_nd(r, [[3], [0]])
    tf.ragged.boolean_mask(r, r > 2), tf.ragged.boolean_mask(n, n > 2)
    tf.ragged.boolean_mask(n, [True, False, True])
    tf.ragged.boolean_mask(r.to_tensor(), r.to_tensor() > 1)
    tf.ragged.boolean_mask(v, v[..., 0] > 2)
    tf.one_hot(tf.cast(r, tf.int32), 3), tf.size(n), tf.rank(v), tf.shape(v)[0], tf.shape(v)[-1]
    tf.zeros(tf.shape(n)), tf.fill(tf.shape(v), 3), tf.reshape(tf.range(6), tf.shape(r))
    tf.broadcast_to(2, tf.shape(n))
    tf.split(r, 2), tf.split(n, [1, 2]), tf.split(v, 2, 2), tf.dynamic_partition(r, [1, 0, 1, 1], 2)
    tf.ragged.stack_dynamic_partitions(r, tf.cast(r > 2, tf.int32), 3)
    tf.ragged.range(r.row_lengths())
    tf.ragged.range([0.0, 2], 3, 0.5), tf.ragged.map_flat_values(tf.multiply, r, y=r)
    tf.math.unsorted_segment_sum(r, [1, 0, 1, -1], 3)
    tf.math.unsorted_segment_mean(n, [0, 0, 0], 1)
    tf.matmul(v, tf.ones([3, 2, 3])), tf.matmul(v, v, transpose_b=True)
    tf.matmul(v, v, transpose_a=True)
    tf.nn.embedding_lookup(tf.eye(7), tf.cast(abs(r), tf.int32)), tf.nn.dropout(r, 0.0)
    tf.identity(n)
    tf.math.bincount(tf.cast(abs(r), tf.int32), axis=-1)
    tf.math.bincount(tf.cast(abs(r), tf.int32), r, maxlength=4)
    tf.map_fn(lambda row: row * 2, r), tf.map_fn(tf.reduce_sum, n, fn_output_signature=tf.float32)
    tf.map_fn(lambda x: x + 1, n)
    tf.map_fn(tf.range, r.row_lengths(), fn_output_signature=tf.RaggedTensorSpec([None], tf.int64))
    tf.reduce_logsumexp(r * 100, 1), tf.reduce_logsumexp(n), tf.image.adjust_gamma(abs(r), 2)
    tf.image.resize(tf.ragged.stack([v.to_tensor(), tf.ones([1, 3, 2])]), [2, 2])
    tf.cond(tf.size(r) > 2, lambda: r + 1, lambda: r[:, :1])
    tf.while_loop(lambda i, x: i < 2, lambda i, x: (i + 1, tf.concat([x, x], 1)), (0, r))[1]
""")

MISTAKES = lines("""
    R.from_row_splits([1, 2], [0, 1])
    R.from_row_splits([1, 2], [1, 2])
    R.from_row_splits([1, 2], [0, 3, 2])
    R.from_row_splits([1, 2], [])
    R.from_row_splits([1, 2], [[0, 2]])
    R.from_row_lengths([1, 2], [3, -1])
    R.from_value_rowids([1, 2], [1, 0])
    R.from_value_rowids([1, 2], [0, 3], 2)
    R.from_value_rowids([1, 2], [0])
    R.from_uniform_row_length([1, 2, 3], 2)
    R.from_sparse(tf.SparseTensor([[0, 1]], [1], [1, 2]))
    R.from_tensor([1, 2])
    c([[1], 2])
    c([[1]], ragged_rank=2)
    r[4]
    r[:, 0]
    r[0.5]
    r + r[::-1]
    r + tf.ones([4, 3])
    r + r.with_row_splits_dtype(tf.int32)
    tf.concat([r, r[:2]], 1)
    tf.concat([r, n], 0)
    tf.gather(r, [4])
    tf.matmul(n, n)
    tf.reduce_sum(r, 2)
    tf.squeeze(r, [1])
    tf.convert_to_tensor(r)
    tf.ragged.map_flat_values(lambda x: x[:2], r)
    tf.debugging.assert_equal(r, r + 1)
    bool(r)
    hash(r)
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
        name: tf.RaggedTensorSpec([None, *x.shape[1:]], x.dtype, x.ragged_rank)
        for name, x in values.items()
    }
    traced = tf.function(lambda given: evaluate(source, tf, given), [specs], autograph=False)
    results = (tf.nest.flatten(x, True) for x in (traced(values), evaluate(source, tf, values)))
    for actual, expected in zip(*results, strict=True):
        assert_close(actual, expected)


@pytest.mark.parametrize(
    "source",
    lines("""
        tf.reduce_max(n, 1).to_tensor() * tf.reduce_mean(r)
        tf.nn.softmax(r) * r[:, ::-1] + tf.reduce_sum(r, 1, keepdims=True)
        tf.gather(tf.concat([v, v * v], 1), [1, 0, 0]).to_tensor()
        tf.map_fn(lambda x: x * x[::-1], r, fn_output_signature=tf.RaggedTensorSpec([None]))
    """),
)
@pytest.mark.parametrize("traced", [False, True])
def test_gradients_match_tensorflow(source, traced):
    def program(tf):
        def loss(values):
            return tf.reduce_sum(evaluate(source, tf, values) ** 2)

        with tf.GradientTape() as tape:
            tape.watch(values := operands(tf))
            total = (tf.function(loss, autograph=False) if traced else loss)(values)
        grads = tape.gradient(total, [x.flat_values for x in values.values()], None, "zero")
        return [tf.convert_to_tensor(grad) for grad in grads]

    assert_same_result(program, 1e-4)


def test_slices_match_python_lists():
    generator, rows = random.Random(0), [list(range(count)) for count in (4, 0, 1, 6, 2)]
    ragged = headrace.ragged.constant(rows)
    ends, steps = [None, *range(-7, 8)], [None, 1, 2, -1, -3]
    for _ in range(100):
        outer, inner = (slice(*generator.choices(ends, k=2), generator.choice(steps)) for _ in "ab")
        assert ragged[outer, inner].to_list() == [row[inner] for row in rows[outer]]


def test_log_softmax_is_over_each_row():
    """TensorFlow takes it over the values of all rows together."""
    result = headrace.nn.log_softmax(headrace.ragged.constant(ROWS))
    for row, values in zip(result, ROWS, strict=True):
        np.testing.assert_allclose(row, values - np.log(np.exp(values).sum() or 1), atol=1e-5)


def test_boolean_mask_merges_the_masked_axes():
    ragged = headrace.ragged.constant(NESTED)
    assert headrace.boolean_mask(ragged, ragged > 4).numpy().tolist() == [5, 6, 7]
    assert headrace.boolean_mask(ragged, [True, False, False]).to_list() == NESTED[:1]


def test_gather_refuses_a_column_that_some_row_lacks():
    """TensorFlow reads from the next row instead."""
    with pytest.raises(headrace.errors.InvalidArgumentError, match="outside its ragged row"):
        headrace.gather(headrace.ragged.constant(ROWS), [0], axis=1)


def test_values_of_unknown_rank():
    tf = headrace

    @tf.function(input_signature=[tf.RaggedTensorSpec(None, tf.float32, 1)])
    def run(x):
        return tf.reduce_sum(x * x + tf.constant(1.0), 1), x[1:, :1]

    totals, heads = run(tf.ragged.constant(ROWS))
    assert totals.numpy().tolist() == [17, 0, 17, 63]
    assert heads.to_list() == [[], [4], [5]]


def test_autograph_loops_over_rows_and_lets_their_number_grow():
    tf = headrace

    @tf.function(input_signature=[tf.RaggedTensorSpec([None, None])])
    def sums(x):
        result = tf.ragged.constant([[0.0]])
        for row in x:
            tf.autograph.experimental.set_loop_options(
                shape_invariants=[(result, tf.TensorShape([None, None]))]
            )
            result = tf.concat([result, tf.cumsum(row)[None]], 0)
        return result

    assert sums(tf.ragged.constant(ROWS)).to_list() == [[0], [1, 3, 6], [], [4], [5, -1]]


def test_tensorflow_runs_an_exported_graph_and_the_other_way_round():
    def exported(tf):
        def program(values, lengths):
            rows = tf.RaggedTensor.from_row_lengths(values, lengths)
            rows = tf.gather(tf.concat([rows, rows[:, :1] * 2], 1), [2, 0])
            summed = tf.sparse.reduce_sum(rows.to_sparse(), 0)
            return tf.reduce_sum(rows, 1)[:, None] * summed + rows.to_tensor()

        specs = tf.TensorSpec([None], name="values"), tf.TensorSpec([None], tf.int64, "lengths")
        traced = tf.function(program, autograph=False).get_concrete_function(*specs)
        return traced.graph.as_graph_def().SerializeToString(), traced.outputs[0].name

    def run(tf, serialized, output):
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            tf.import_graph_def(tf.compat.v1.GraphDef.FromString(serialized), name="")
            return session.run(output, {"values:0": [1, 2, 3, 4], "lengths:0": [3, 0, 1]})

    theirs = exported(reference := tensorflow())
    expected = run(reference, *theirs)
    assert_close(run(reference, *exported(headrace)), expected)
    assert_close(run(headrace, *theirs), expected)


def test_printing_matches_tensorflow(capfd):
    def program(tf):
        values = tf.ragged.range([9, 0, 2]), tf.ragged.constant([["a"], []]), operands(tf)["v"]
        tf.print(*values, tf.sparse.eye(2), output_stream=sys.stdout)
        return capfd.readouterr().out

    assert_same_result(program)


def test_map_fn_over_no_rows():
    empty = headrace.ragged.constant(ROWS)[:0]
    double = headrace.function(lambda x: headrace.map_fn(lambda row: row * 2, x))
    assert double(empty).to_list() == double.python_function(empty).to_list() == []


def test_bad_rows_are_refused_when_a_graph_runs():
    tf = headrace
    cut = tf.function(lambda lengths: tf.RaggedTensor.from_row_lengths([1, 2, 3], lengths))
    assert cut(tf.constant([1, 2])).to_list() == [[1], [2, 3]]
    with pytest.raises(tf.errors.InvalidArgumentError, match="number of values"):
        cut(tf.constant([2, 2]))


def test_a_v1_module_keeps_pythons_range():
    assert headrace.compat.v1.ragged.range is headrace.ragged.range
    with headrace.Graph().as_default():
        assert headrace.compat.v1.ragged.placeholder(headrace.int32, 2).ragged_rank == 2


def test_sessions_feed_and_fetch_composites():
    def program(tf):
        v1 = tf.compat.v1
        with tf.Graph().as_default(), v1.Session() as session:
            ragged = v1.ragged.placeholder(tf.float32, 1, [])
            sparse = v1.sparse_placeholder(tf.int32, [None, 3])
            feeds = {
                ragged: v1.ragged.constant_value(ROWS),
                sparse: v1.SparseTensorValue([[1, 2]], [5], [2, 3]),
            }
            doubled, moved = session.run([ragged * 2, v1.sparse_transpose(sparse)], feeds)
        return doubled.to_list(), tuple(moved), sparse.shape

    assert_same_result(program)
