"""Keras binds to one `tensorflow` for good, so it runs in other processes than the parity tests."""

import os
import pathlib
import site
import subprocess
import sys
import types
from importlib.util import find_spec

import pytest

import headrace
from headrace import alias

HERE = pathlib.Path(__file__).parent
needs_keras = pytest.mark.skipif(not find_spec("keras"), reason="Keras is not installed")


def run(*arguments, path=()):
    folders = map(str, [*path, pathlib.Path(headrace.__file__).parents[1]])
    settings = {"PYTHONPATH": os.pathsep.join(folders), "KERAS_BACKEND": "tensorflow"}
    command = [sys.executable, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | settings)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout.strip()


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """Runs an interpreter that has all of this one's packages but TensorFlow."""
    packages = tmp_path_factory.mktemp("packages")
    for folder in filter(os.path.isdir, site.getsitepackages()):
        for entry in pathlib.Path(folder).iterdir():
            if not entry.name.startswith("tensorflow") and not (packages / entry.name).exists():
                (packages / entry.name).symlink_to(entry)
    return lambda *arguments, path=(): run("-S", *arguments, path=[*path, packages])


@needs_keras
def test_keras_runs_on_headrace(python):
    python("-m", "pytest", "-q", HERE / "cases.py", path=[alias.FOLDER, HERE])


@needs_keras
@pytest.mark.parametrize(
    ("imports", "path"),
    [
        ("import headrace as tf; keras = tf.keras", []),
        ("import headrace as tf; import keras", []),
        ("from tensorflow import keras; import tensorflow as tf", [alias.FOLDER]),
    ],
)
def test_orders_of_import(python, imports, path):
    """cases.py has the remaining one, in which Keras comes first."""
    code = (
        "model = keras.Sequential([tf.keras.layers.ReLU()]);"
        "print(model.predict(tf.data.Dataset.from_tensors([[-1., 2.]]), verbose=0), tf.__name__)"
    )
    assert python("-c", f"{imports}; {code}", path=path) == "[[0. 2.]] headrace"


def test_only_keras_gets_headrace_for_a_missing_tensorflow(python):
    code = "import headrace, importlib.util; print(importlib.util.find_spec('tensorflow'))"
    assert python("-c", code) == "None"


@needs_keras
@pytest.mark.skipif(not find_spec("tensorflow"), reason="TensorFlow is not installed")
def test_files_move_between_headrace_and_tensorflow(python, tmp_path):
    script = HERE / "files.py"
    python(script, tmp_path, "write:ours", path=[alias.FOLDER])
    run(script, tmp_path, "read:ours", "write:theirs")
    python(script, tmp_path, "read:theirs", path=[alias.FOLDER])


def test_the_example_predicts_from_a_saved_model(python):
    example = HERE.parents[1] / "examples" / "saved_model.py"
    assert python(example, path=[alias.FOLDER]).splitlines() == [
        "a fine, gripping film: good",
        "Dull and far too long: bad",
    ]


def test_importing_tensorflow_loads_nothing_for_keras(python):
    code = "import sys, tensorflow; print({'keras', 'headrace.api.data'} & set(sys.modules))"
    assert python("-c", code, path=[alias.FOLDER]) == "set()"


def test_tf_keras_refuses_real_tensorflow(monkeypatch):
    monkeypatch.delitem(sys.modules, "keras", raising=False)
    monkeypatch.setitem(sys.modules, "tensorflow", types.ModuleType("tensorflow"))
    with pytest.raises(ImportError, match="real TensorFlow is already imported"):
        _ = headrace.keras


def test_tf_keras_refuses_another_backend(monkeypatch):
    backend = types.SimpleNamespace(backend=lambda: "jax")
    monkeypatch.setitem(sys.modules, "keras", types.SimpleNamespace(backend=backend))
    with pytest.raises(ImportError, match="loaded with 'jax'"):
        _ = headrace.keras
