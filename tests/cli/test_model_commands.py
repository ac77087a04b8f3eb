"""`headrace show` and `headrace predict`."""

import io
import json
import subprocess
import sys

import numpy as np
import pytest

import headrace as tf
from headrace.cli.main import main

X = np.array([[1, 2], [3, 4]], np.float32)
NAME = "[red]y\x1b[2J"


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Runs the command in a folder that has a model, a graph and a checkpoint."""
    monkeypatch.chdir(tmp_path)
    model = tf.Module()
    model.w = tf.Variable([2.0, 3.0])
    scale = tf.function(lambda x: {NAME: x * model.w}, input_signature=[tf.TensorSpec([None, 2])])
    text = tf.TensorSpec([], tf.string)
    join = tf.function(lambda a, b: {"both": a + b, "n": np.nan}, input_signature=[text, text])
    read = tf.function(lambda path: tf.io.read_file(path), input_signature=[text])
    tf.saved_model.save(model, "model", {"serving_default": scale, "join": join, "read": read})
    tf.train.Checkpoint(model=model).save("checkpoints/step")
    with tf.Graph().as_default() as graph:
        tf.negative(tf.compat.v1.placeholder(tf.float32, [None, 2], "x"), name="minus")
    (tmp_path / "graph.pbtxt").write_text(str(graph.as_graph_def()))
    np.save("x.npy", X)

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main(arguments)
        return stop.value.code, *capsys.readouterr()

    return run


def test_show(command, tmp_path):
    report = json.loads(command("show", "model", "--json")[1])
    (graph,), (variable,) = report["graphs"], report["variables"]
    inputs = graph["signatures"]["serving_default"]["inputs"]
    assert inputs == {"x": {"dtype": "float32", "shape": [None, 2]}}
    assert (graph["tags"], graph["missing_ops"], variable["bytes"]) == (["serve"], [], 8)
    status, text, _ = command("show", "model")
    assert status == 0 and r"[red]y\x1b[2J" in text and "\x1b" not in text
    assert "model/w" in command("show", "checkpoints")[1]
    path = tmp_path / "graph.pbtxt"
    path.write_text(path.read_text().replace('"Neg"', '"Future"'))
    assert "lacks ops that it needs: Future" in command("show", "graph.pbtxt")[1]


def test_predict(command, monkeypatch):
    np.savez("inputs.npz", x=X)
    monkeypatch.setattr(sys, "stdin", io.StringIO(json.dumps({"x": X.tolist()})))
    for source in "x.npy", "x=x.npy", "inputs.npz", "-", f"x={X.tolist()}":
        status, text, _ = command("predict", "model", source, "--json")
        assert (status, json.loads(text)) == (0, {NAME: [[2, 6], [6, 12]]})
    assert command("predict", "graph.pbtxt", "x.npy", "-o", "y.npy") == (0, "", "")
    np.testing.assert_array_equal(np.load("y.npy"), -X)
    joined = command("predict", "model", "-s", "join", 'a="x"', 'b="y"', "-o", "y.npz", "--json")
    assert json.loads(joined[1]) == {"both": "xy", "n": "NaN"}
    assert np.load("y.npz")["both"] == b"xy"
    assert "12." in command("predict", "model", "x.npy")[1]


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("show nowhere", 1, "nowhere"),
        ("predict nowhere x.npy", 1, "nowhere"),
        ("predict model absent.npy", 1, "absent.npy"),
        ("predict model pickled.npy", 1, "pickled data"),
        ('predict model -s read path="x.npy"', 1, "--trusted"),
        ("predict model", 2, "['x']"),
        ("predict model x=[1]", 2, "shape"),
        ("predict model x.npy -s absent", 2, "serving_default"),
        ("predict model x.npy -o y.txt", 2, ".npz"),
    ],
)
def test_failures(command, arguments, status, words):
    np.save("pickled.npy", np.array([{}], object))
    code, out, error = command(*arguments.split())
    assert (code, out) == (status, "") and words in error


def test_the_entry_point_imports_nothing_for_models():
    code = "import sys, headrace.cli.main; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"rich", "argparse", "google.protobuf", "headrace.saving"} & set(modules)
