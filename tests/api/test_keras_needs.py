"""Corners of the public API on which Keras depends."""

import numpy as np
import pytest

import headrace
from headrace.compiler.segment import Segment
from parity import assert_same


def test_what_counts_as_a_tensor(reference):
    class Convertible:
        def __tf_tensor__(self, dtype=None, name=None):
            raise AssertionError

    def program(tf):
        dataset, rows = tf.data.Dataset.range(1), tf.ragged.constant([[1]])
        slices = tf.IndexedSlices(tf.ones(1), tf.constant([0]))
        values = dataset, iter(dataset), rows, slices, tf.sparse.eye(1), tf.Variable(1)
        return [bool(tf.is_tensor(x)) for x in (*values, Convertible())]

    assert program(headrace) == program(reference)


def test_a_list_of_tensors_takes_the_dtype_asked_for(reference):
    assert_same(lambda tf: tf.convert_to_tensor([tf.constant(1), 2], tf.int64))
    assert_same(lambda tf: tf.convert_to_tensor([[tf.constant(1)], [2]], tf.float32))


@pytest.mark.parametrize("name", ["float8_e4m3fn", "float8_e5m2"])
def test_casts_through_float8(reference, name):
    def program(tf):
        dtype = getattr(tf.dtypes.experimental, name)
        rounded = tf.function(lambda x: tf.cast(tf.cast(x * 2, dtype), tf.float32) + 1)
        return rounded(tf.constant(np.linspace(-9, 9, 50), tf.float32)), float(dtype.max)

    assert_same(program)


def test_a_ctc_label_may_be_the_blanks_class(reference):
    logits = np.random.default_rng(0).normal(size=(5, 2, 3)).astype(np.float32)
    assert_same(lambda tf: tf.nn.ctc_loss([[1, 0, 2], [0, 0, 1]], logits, [3, 3], [5, 5]))


def test_reshape_casts_sizes_that_are_float_tensors(reference):
    assert_same(lambda tf: tf.reshape(tf.range(6), (tf.constant(3.0), tf.constant(2.0), 1)))


def test_a_size_that_is_known_while_tracing_is_an_int():
    @headrace.function(autograph=False)
    def last_axis(x):
        return int(headrace.rank(x) - 1)

    assert last_axis(headrace.ones([2, 3])) == 1


def test_slices_stay_sparse_through_cond(reference):
    def program(tf):
        @tf.function
        def rows(flag):
            def taking(*indices):
                return lambda: tf.IndexedSlices(tf.ones([len(indices), 2]), tf.constant(indices))

            chosen = tf.cond(flag, taking(1), taking(0, 2))
            return chosen.indices, chosen.values

        return rows(tf.constant(True)), rows(tf.constant(False))

    assert_same(program)


@pytest.mark.parametrize("exclusive", [False, True])
@pytest.mark.parametrize("reverse", [False, True])
def test_compiled_running_totals_of_any_length(exclusive, reverse):
    def totals(x):
        return headrace.cumsum(x, -1, exclusive, reverse)

    compiled, rng = headrace.function(totals, reduce_retracing=True), np.random.default_rng(0)
    for length in 5, 7, 8, 9, 1, 0:
        x = rng.integers(-9, 9, (3, length))
        np.testing.assert_array_equal(compiled(x), totals(x))


@pytest.mark.parametrize("exclusive", [False, True])
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("axis", [0, 1])
def test_running_totals_of_a_histogram_are_compiled_and_never_decrease(exclusive, reverse, axis):
    rng = np.random.default_rng(0)
    totals = headrace.function(lambda x: headrace.cumsum(x, axis, exclusive, reverse))
    x = (10 ** rng.uniform(-6, 3, (5, 200)) * rng.integers(2, size=(5, 200))).astype(np.float32)
    result = totals(x).numpy()
    expected = headrace.cumsum(x.astype(np.float64), axis, exclusive, reverse)
    np.testing.assert_allclose(result, expected, rtol=1e-6)
    assert (np.diff(result, axis=axis) * (-1 if reverse else 1) >= 0).all()
    assert totals.get_concrete_function(x).graph.run.is_one_region


def test_a_crop_at_any_offset_compiles_what_follows_once(monkeypatch):
    @headrace.function
    def cropped(x, fractions):
        top, left = headrace.unstack(headrace.cast(fractions * 4, headrace.int32))
        return x[top : top + 3, left : left + 3] * 2

    x = np.arange(36.0).reshape(6, 6)
    cropped(x, np.zeros(2))
    monkeypatch.delattr(Segment, "_compile")
    for top, left in np.ndindex(4, 4):
        result = cropped(x, np.array([top, left]) / 4)
        np.testing.assert_array_equal(result, x[top : top + 3, left : left + 3] * 2)
