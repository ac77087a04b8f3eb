"""The lazy `headrace` namespace, the `tensorflow` alias, and the command."""

import importlib
import os
import pathlib
import re
import subprocess
import sys

import pytest

import headrace
from headrace.api import _loading


def python(*arguments, cwd=None):
    source = str(pathlib.Path(headrace.__file__).parents[1])
    environment = {**os.environ, "PYTHONPATH": source}
    command = [sys.executable, *arguments]
    return subprocess.run(command, capture_output=True, text=True, env=environment, cwd=cwd)


def test_every_top_level_name_has_one_home():
    folder = pathlib.Path(_loading.__file__).with_name("top")
    for path in folder.glob("[!_]*.py"):
        module = importlib.import_module(f"headrace.api.top.{path.stem}")
        for name in module.__all__:
            assert _loading.top_names().get(name) == module.__name__, name
            assert getattr(headrace, name) is getattr(module, name)


def test_type_checkers_see_every_name():
    source = pathlib.Path(headrace.__file__).read_text()
    assert set(re.findall(r"from (\S+) import \*", source)) == set(_loading.top_names().values())
    assert set(re.findall(r"headrace.api import (\w+) as", source)) == set(_loading.namespaces())


def test_a_namespace_is_one_module_however_it_is_reached():
    import headrace.compat.v1 as v1
    from headrace.nn import relu

    assert v1 is headrace.compat.v1 is importlib.import_module("headrace.api.compat.v1")
    assert relu is headrace.nn.relu
    assert {"nn", "constant"} <= set(dir(headrace))


def test_a_missing_name_says_so():
    for owner, path in (headrace, "tf.absent"), (headrace.math, "tf.math.absent"):
        with pytest.raises(AttributeError, match=f"{path} is not implemented"):
            _ = owner.absent
    with pytest.raises(ModuleNotFoundError, match="not implemented"):
        importlib.import_module("headrace.math.absent")


def test_a_first_op_imports_nothing_heavy_and_prints_nothing():
    result = python(
        "-c",
        "import sys, headrace as tf; tf.constant(1) + 1;"
        "heavy = 'scipy google.protobuf ml_dtypes llvmlite unittest headrace.tracing.function';"
        "sys.exit(' '.join(set(heavy.split()) & set(sys.modules)) or 0)",
    )
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


SCRIPT = """
import subprocess, sys
import tensorflow.compat.v1
import tensorflow as tf
from tensorflow.nn import relu
child = [sys.executable, "-c", "import tensorflow; print(tensorflow.__name__)"]
print(__name__, sys.argv[1:], relu is tf.nn.relu, subprocess.check_output(child, text=True))
sys.exit(3)
"""


@pytest.mark.parametrize("target", [["program.py"], ["-m", "program"]])
def test_run(target, tmp_path):
    (tmp_path / "program.py").write_text(SCRIPT)
    result = python("-m", "headrace", "run", *target, "--help", "a b", cwd=tmp_path)
    assert (result.returncode, result.stderr) == (3, "")
    assert result.stdout.strip() == "__main__ ['--help', 'a b'] True headrace"


def test_run_shows_only_the_programs_traceback(tmp_path):
    (tmp_path / "program.py").write_text("1 / 0")
    ours = python("-m", "headrace", "run", "program.py", cwd=tmp_path)
    assert (ours.returncode, ours.stderr) == (1, python("program.py", cwd=tmp_path).stderr)


def test_run_needs_a_program():
    result = python("-m", "headrace", "run")
    assert result.returncode == 2
    assert "name a script" in result.stderr


def test_replace_tensorflow():
    code = "import headrace; headrace.replace_tensorflow(); import tensorflow as tf; print(tf.int8)"
    assert python("-c", code).stdout == "<dtype: 'int8'>\n"


def test_replace_tensorflow_refuses_once_the_real_one_is_loaded(reference):
    with pytest.raises(RuntimeError, match="already imported"):
        headrace.replace_tensorflow()
