"""SavedModels, through the program in examples/ and one that saves a checkpoint."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

import headrace as tf

EXAMPLE = Path(__file__).parents[2] / "examples/predict.c"
WEIGHTS = np.arange(6, dtype=np.float32).reshape(3, 2)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    (vocabulary := tmp_path_factory.mktemp("assets") / "words.txt").write_text("a\nb\nc\n")
    module = tf.Module()
    module.weights = tf.Variable(WEIGHTS)
    lines = tf.lookup.TextFileIndex
    module.table = tf.lookup.StaticHashTable(
        tf.lookup.TextFileInitializer(
            str(vocabulary), tf.string, lines.WHOLE_LINE, tf.int64, lines.LINE_NUMBER
        ),
        -1,
    )

    @tf.function(input_signature=[tf.TensorSpec([None, 3], name="x")])
    def serve(x):
        return x @ module.weights + tf.cast(module.table.lookup(tf.constant("c")), tf.float32)

    tf.saved_model.save(module, folder, signatures=serve)
    return folder


def run(binary, *arguments, **env):
    return subprocess.run(
        [binary, *arguments], env=env, capture_output=True, text=True, timeout=600
    )


def test_the_example_predicts(library, model):
    names = "serving_default_x", "StatefulPartitionedCall"
    printed = library.run(EXAMPLE, model, *names, "1", "2", "3")
    np.testing.assert_allclose(np.array(printed.split(), float), [1, 2, 3] @ WEIGHTS + 2)
    page = (EXAMPLE.parents[1] / "docs/c-api.md").read_text()
    assert EXAMPLE.read_text() in page


def test_a_model_writes_files_only_if_trusted(library, model, tmp_path):
    binary = library.compile("save_checkpoint.c")
    refused = run(binary, model, tmp_path / "copy")
    assert refused.stdout.split()[0] == str(tf.errors.PERMISSION_DENIED)
    assert "HEADRACE_TRUST_MODELS=1" in refused.stdout and not list(tmp_path.iterdir())
    assert run(binary, model, tmp_path / "copy", HEADRACE_TRUST_MODELS="1").stdout.strip() == "0"
    saved = tf.train.load_variable(str(tmp_path / "copy"), "weights/.ATTRIBUTES/VARIABLE_VALUE")
    np.testing.assert_array_equal(saved, WEIGHTS)
