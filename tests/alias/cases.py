"""Keras on Headrace. test_keras.py runs this file with pytest, in a process that has the alias."""

import gc
import json
import pathlib
import pickle
import subprocess
import sys

import keras
import numpy as np
import programs
import pytest
import tensorflow as tf
from keras import layers

from headrace.compiler.program import Program

RECORDED = json.loads(pathlib.Path(programs.__file__).with_suffix(".json").read_text())
X = np.random.default_rng(0).normal(size=(24, 3)).astype(np.float32)
Y = X.sum(1, keepdims=True)


def linear(**options):
    model = keras.Sequential([keras.Input((3,)), layers.Dense(1, kernel_initializer="zeros")])
    model.compile(keras.optimizers.SGD(0.1), "mse", **options)
    return model


@pytest.mark.parametrize("name", programs.MODELS)
def test_training_matches_tensorflow_in_one_native_call_a_step(name, monkeypatch):
    steps, prepare = [], Program.__init__

    def record(program, graph):
        prepare(program, graph)
        if graph.name.startswith("one_step_on_data"):
            steps.append(program)

    monkeypatch.setattr(Program, "__init__", record)
    np.testing.assert_allclose(programs.trained(name), RECORDED[name], rtol=1e-3, atol=1e-5)
    assert [step.is_one_region for step in steps] == [True, True]


def batches():
    return ((X[start : start + 8], Y[start : start + 8]) for start in range(0, len(X), 8))


@pytest.mark.parametrize("steps_per_execution", [1, 2])
@pytest.mark.parametrize("source", ["arrays", "tensors", "dataset", "generator"])
def test_every_source_gives_plain_gradient_descent(source, steps_per_execution):
    model = linear(steps_per_execution=steps_per_execution)
    data = {
        "arrays": {"x": X, "y": Y, "batch_size": 8},
        "tensors": {"x": tf.constant(X), "y": tf.constant(Y), "batch_size": 8},
        "dataset": {"x": tf.data.Dataset.from_tensor_slices((X, Y)).batch(8)},
        "generator": {"x": batches(), "steps_per_epoch": 3},
    }[source]
    model.fit(**data, shuffle=False, verbose=0)
    kernel, bias = np.zeros((3, 1)), 0
    for x, y in batches():
        slope = 2 * (x @ kernel + bias - y) / len(x)
        kernel, bias = kernel - 0.1 * x.T @ slope, bias - 0.1 * slope.sum()
    expected = X @ kernel + bias
    np.testing.assert_allclose(model.predict(X, verbose=0), expected, atol=1e-5)
    assert model.evaluate(X, Y, verbose=0) == pytest.approx(np.mean((expected - Y) ** 2), 1e-4)


def test_calls_in_a_loop_leave_nothing_behind():
    model, counts = linear(), []
    for _ in range(3):
        for _ in range(5):
            model.fit(X, Y, verbose=0)
            model.predict(X, verbose=0)
        gc.collect()
        counts.append(len(gc.get_objects()))
    assert counts[2] - counts[1] < 50


def test_mixed_precision_casts_symbolic_inputs():
    inputs = keras.Input((3,))
    layer = layers.Dense(1, kernel_initializer="ones", dtype="mixed_float16")
    result = keras.Model(inputs, layer(inputs))(X)
    assert result.dtype == tf.float16
    np.testing.assert_allclose(result, Y, atol=1e-2)


def test_saving_and_exporting_with_a_lookup_table(tmp_path):
    lookup = layers.StringLookup()
    lookup.adapt(tf.data.Dataset.from_tensor_slices(["b", "a", "b"]).batch(2))
    model = keras.Sequential([keras.Input((1,), dtype="string"), lookup, layers.Embedding(3, 2)])
    words = tf.constant([["a"], ["z"], ["b"]])
    expected = model.get_weights()[-1][[[2], [0], [1]]]
    model.save(tmp_path / "model.keras")
    model.export(tmp_path / "exported", verbose=False)
    np.testing.assert_array_equal(
        keras.saving.load_model(tmp_path / "model.keras")(words), expected
    )
    np.testing.assert_array_equal(tf.saved_model.load(tmp_path / "exported").serve(words), expected)


def test_an_error_in_a_layer_has_the_context_and_the_cause():
    class Square(layers.Layer):
        def call(self, x):
            return tf.matmul(x, x)

    with pytest.raises(tf.errors.InvalidArgumentError, match=r"(?s)Square\.call.*MatMul.*24, 3"):
        Square()(X)


def test_slice_update_moves_a_block_back_to_fit():
    expected = np.zeros((3, 4))
    expected[1:, 1:3] = 1
    for update in keras.ops.slice_update, tf.function(keras.ops.slice_update):
        result = update(tf.zeros((3, 4)), tf.constant([2, 1]), tf.ones((2, 2)))
        np.testing.assert_array_equal(result, expected)


def test_product_of_sparse_matrices():
    a = np.maximum(X, 0)
    result = keras.ops.matmul(tf.sparse.from_dense(a), tf.sparse.from_dense(a.T))
    np.testing.assert_allclose(tf.sparse.to_dense(result), a @ a.T, rtol=1e-5)


def test_tf_keras_is_one_module_however_it_is_reached():
    import tensorflow.keras.layers
    from tensorflow import keras as imported
    from tensorflow.keras.optimizers import Adam

    assert imported is tf.keras is keras._tf_keras.keras
    assert tensorflow.keras.layers.Dense is layers.Dense
    assert Adam is tf.optimizers.Adam is keras.optimizers.Adam


def test_private_paths_hide_nothing_of_ours_and_explain_their_gaps():
    assert tf.compiler is sys.modules["headrace.compiler"]
    with pytest.raises(ImportError, match="not implemented"):
        import tensorflow.python.absent  # noqa: F401


def test_pickles_of_renamed_classes_load_without_the_alias():
    values = [tf.ragged.constant([[1], []]), tf.sparse.eye(2), tf.TensorSpec([2]), tf.Variable(3)]
    data = pickle.dumps(values)
    assert b"tensorflow" not in data
    code = (
        "import pickle, sys; r, s, spec, v = pickle.load(sys.stdin.buffer);"
        "print(r.to_list(), s.shape, spec.shape, int(v), 'tensorflow' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", code], input=data)
    assert printed.strip() == b"[[1], []] (2, 2) (2,) 3 False"
