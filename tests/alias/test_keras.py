"""Keras binds to one `tensorflow` for good, so it runs in other processes than the parity tests."""

import os
import pathlib
import subprocess
import sys
import types
from importlib.util import find_spec

import pytest

import headrace
from headrace import alias

HERE = pathlib.Path(__file__).parent
needs_keras = pytest.mark.skipif(not find_spec("keras"), reason="Keras is not installed")


def python(*arguments, path=()):
    folders = map(str, [*path, pathlib.Path(headrace.__file__).parents[1]])
    settings = {"PYTHONPATH": os.pathsep.join(folders), "KERAS_BACKEND": "tensorflow"}
    command = [sys.executable, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | settings)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout.strip()


@needs_keras
def test_keras_runs_on_headrace():
    python("-m", "pytest", "-q", HERE / "cases.py", path=[alias.FOLDER, HERE])


@needs_keras
def test_tf_keras_after_a_plain_import():
    code = (
        "import headrace as tf; model = tf.keras.Sequential([tf.keras.layers.ReLU()]);"
        "print(model.predict(tf.data.Dataset.from_tensors([[-1., 2.]]), verbose=0))"
    )
    assert python("-c", code) == "[[0. 2.]]"


def test_importing_tensorflow_loads_nothing_for_keras():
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
