"""What is particular to filesystem plugins. They also pass the suite in test_filesystem.py."""

import ctypes
import gc
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import headrace as tf
from headrace.formats import stores

gfile, errors = tf.io.gfile, tf.errors
register = tf.experimental.register_filesystem_plugin


def test_models_checkpoints_and_datasets(posix):
    module = tf.Module()
    module.weight = tf.Variable(3.0)
    module.scale = tf.function(lambda x: module.weight * x, [tf.TensorSpec([])])
    tf.saved_model.save(module, f"{posix}/model")
    assert tf.saved_model.load(f"{posix}/model").scale(2.0) == 6
    path = tf.train.Checkpoint(module).save(f"{posix}/checkpoints/step")
    assert tf.train.latest_checkpoint(f"{posix}/checkpoints") == path
    module.weight.assign(0)
    tf.train.Checkpoint(module).restore(path).assert_consumed()
    assert module.weight == 3
    tf.io.write_file(f"{posix}/lines", "a\nb\n")
    lines = tf.data.Dataset.list_files(f"{posix}/l*").flat_map(tf.data.TextLineDataset)
    assert list(lines.as_numpy_iterator()) == [b"a", b"b"]


def test_threads_close_every_file_once(plugin, lean):
    open_files = ctypes.c_int.in_dll(ctypes.CDLL(plugin), "open_files")
    gc.collect()
    before = open_files.value
    for name in "abcd":
        tf.io.write_file(f"{lean}/{name}", name)
    with gfile.GFile(f"{lean}/a") as file:
        assert (file.read(), open_files.value) == ("a", before + 1)
    assert open_files.value == before
    with ThreadPoolExecutor(4) as pool:
        sizes = pool.map(lambda name: gfile.exists(f"{lean}/{name}"), "abcdx" * 50)
    assert list(sizes) == [True, True, True, True, False] * 50


def test_a_link_is_removed_and_not_followed(lean, tmp_path):
    tf.io.write_file(f"{lean}/kept/a", "a")
    (tmp_path / "doomed").mkdir()
    (tmp_path / "doomed/link").symlink_to(tmp_path / "kept")
    gfile.rmtree(f"{lean}/doomed")
    assert (gfile.listdir(lean), gfile.listdir(f"{lean}/kept")) == (["kept"], ["a"])


def test_a_plugin_with_few_functions(plugin, tmp_path):
    path = f"bare://any-host{tmp_path}/./a"
    for text in b"first", b"second":
        tf.io.write_file(path, text)
        assert tf.io.read_file(path).numpy() == (tmp_path / "a").read_bytes() == text
    gfile.copy(path, path, overwrite=True)
    assert gfile.stat(path).length == 6
    assert {"bare", "lean", "posix"} <= set(gfile.get_registered_schemes())
    with pytest.raises(errors.UnimplementedError, match="bare:// lacks delete_file"):
        gfile.remove(path)


@pytest.mark.parametrize(
    ("fault", "error", "words"),
    [
        ("info->ops[2].filesystem_ops_abi = 1", errors.FailedPreconditionError, "ABI version 1"),
        ("full->init = 0", errors.FailedPreconditionError, "must provide init"),
        ("info->ops[2].writable_file_ops = 0", errors.FailedPreconditionError, "no table"),
        ("info->plugin_memory_free = 0", errors.FailedPreconditionError, "plugin_memory_free"),
        ("info->ops[2].scheme = 0", errors.InvalidArgumentError, "name each"),
        ('strcpy(info->ops[2].scheme, "ram")', errors.AlreadyExistsError, "'ram'"),
        ("void TF_Absent(void); TF_Absent()", errors.NotFoundError, "undefined symbol: TF_Absent"),
    ],
)
def test_a_faulty_plugin_registers_nothing(build_plugin, monkeypatch, fault, error, words):
    monkeypatch.setattr(stores, "PLUGINS", {})
    with pytest.raises(error, match=words):
        register(build_plugin(f"-DFAULT={fault}"))
    assert "bare" not in gfile.get_registered_schemes()


def test_what_is_no_new_plugin(plugin, build_plugin):
    with pytest.raises(FileNotFoundError):
        register("absent.so")
    with pytest.raises(errors.NotFoundError, match="Cannot load"):
        register(__file__)
    with pytest.raises(errors.NotFoundError, match="lacks TF_InitPlugin"):
        register(build_plugin("-DTF_InitPlugin=other"))
    with pytest.raises(errors.AlreadyExistsError):
        register(plugin)


def test_a_plugin_built_for_tensorflow(build_plugin, reference, tmp_path):
    """It has TensorFlow's header and asks for TensorFlow's library, which is not to be found."""
    home = os.path.dirname(reference.__file__)
    linked = f"-L{home}", "-l:libtensorflow_framework.so.2"
    path = build_plugin(*linked, language=("-xc++", f"-I{home}/include"))
    code = f"""
import headrace as tf
tf.experimental.register_filesystem_plugin({path!r})
tf.io.write_file("posix://{tmp_path}/d/a", "text")
assert not tf.io.gfile.exists("posix://{tmp_path}/d/b")
assert tf.io.gfile.stat("posix://{tmp_path}/d/a").length == 4
"""
    subprocess.run([sys.executable, "-c", code], check=True)
    assert (tmp_path / "d/a").read_text() == "text"
