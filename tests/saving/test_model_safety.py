"""What a loaded model may not do, and what damaged files and interrupted saves leave."""

import contextlib
import os
import random
import shutil
from collections.abc import Mapping

import fsspec
import numpy as np
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import headrace as tf
from headrace.formats import stores
from headrace.saving.models import layout

TRUSTED = tf.saved_model.LoadOptions(trusted=True)
TEXT = tf.TensorSpec([], tf.string)


def saved(folder, function, spec=TEXT, **attributes):
    model = tf.Module()
    model.run = tf.function(lambda x: function(x), input_signature=[spec])
    for name, value in attributes.items():
        setattr(model, name, value)
    tf.saved_model.save(model, folder)
    return folder


@contextlib.contextmanager
def edited(folder):
    """The meta graph, which is written back afterwards."""
    model = layout.read(str(folder))[1]
    yield model.meta_graphs[0]
    (folder / "saved_model.pb").write_bytes(model.SerializeToString())
    (folder / "fingerprint.pb").unlink()


def refused(op):
    return pytest.raises(tf.errors.PermissionDeniedError, match=rf"{op}.*trusted=True")


def after(_, result=1):
    return tf.constant(result)


@pytest.mark.parametrize(
    ("op", "write"),
    [
        ("WriteFile", lambda path, _: tf.io.write_file(path, "x")),
        ("PrintV2", lambda _, path: tf.print("x", output_stream=f"file://{path}")),
        (
            "SaveV2",
            lambda path, _: tf.raw_ops.SaveV2(
                prefix=path, tensor_names=["a"], shape_and_slices=[""], tensors=[1.0]
            ),
        ),
    ],
)
def test_writing_needs_trust_however_the_model_is_called(tmp_path, op, write):
    target = str(tmp_path / "model" / "written")
    folder = saved(tmp_path / "model", lambda path: after(write(path, target)))
    loaded = tf.saved_model.load(folder)
    for call in loaded.run, tf.function(lambda path: loaded.run(path)):
        with refused(op):
            call(tf.constant(target))
    with tf.compat.v1.Session(graph=tf.Graph()) as session, refused(op):
        signature = tf.compat.v1.saved_model.load(session, ["serve"], folder).signature_def
        serve = signature["serving_default"]
        session.run(serve.outputs["output_0"].name, {serve.inputs["x"].name: target})
    assert not list(folder.glob("written*"))
    tf.saved_model.load(folder, options=TRUSTED).run(target)
    assert list(folder.glob("written*"))


def test_reading_stays_inside_the_folder(tmp_path):
    (secret := tmp_path / "model-secret").write_text("secret")
    folder = saved(tmp_path / "model", tf.io.read_file)
    (folder / "own").write_text("own")
    (folder / "link").symlink_to(secret)
    read = tf.saved_model.load(folder).run
    assert read(str(folder / "own")) == b"own"
    for path in secret, folder / "link", folder / ".." / secret.name, f"file://{secret}":
        with refused("ReadFile"):
            read(str(path))
    assert tf.io.read_file(str(secret)) == b"secret"
    assert tf.saved_model.load(folder, options=TRUSTED).run(str(secret)) == b"secret"


def test_datasets_are_checked_before_they_start(tmp_path):
    def count(dataset):
        return dataset.prefetch(1).reduce(0, lambda total, _: total + 1)

    lines = saved(tmp_path / "lines", lambda path: count(tf.data.TextLineDataset(path)))
    for folder in tmp_path, lines:
        (folder / "text").write_text("a\nb\n")
    assert tf.saved_model.load(lines).run(str(lines / "text")) == 2
    with refused("TextLineDataset"):
        tf.saved_model.load(lines).run(str(tmp_path / "text"))
    cached = saved(tmp_path / "cached", lambda path: count(tf.data.Dataset.range(3).cache(path)))
    assert tf.saved_model.load(cached).run("") == 3
    with refused("CacheDataset"):
        tf.saved_model.load(cached).run(str(cached / "cache"))


def test_listing_stays_inside_the_folder(tmp_path):
    match = tf.saved_model.load(saved(tmp_path / "model", tf.io.matching_files)).run
    assert len(match(str(tmp_path / "model" / "*.pb"))) == 2
    with refused("MatchingFiles"):
        match(str(tmp_path / "*"))


@pytest.mark.parametrize("how", ["absolute", "relative", "link", "variables"])
def test_a_models_own_files_stay_inside_the_folder(tmp_path, how):
    (outside := tmp_path / "words").write_text("a")
    parts = {"file": tf.saved_model.Asset(outside), "v": tf.Variable(1.0)}
    folder = saved(tmp_path / "model", tf.identity, **parts)
    if how == "link":
        (folder / "assets" / "words").unlink()
        (folder / "assets" / "words").symlink_to(outside)
    elif how == "variables":
        (folder / "variables").symlink_to((folder / "variables").rename(tmp_path / "variables"))
    else:
        with edited(folder) as meta:
            meta.asset_file_def[0].filename = str(outside) if how == "absolute" else "../../words"
    with refused("Loading"):
        tf.saved_model.load(folder)
    assert tf.io.read_file(tf.saved_model.load(folder, options=TRUSTED).file) == b"a"


def test_other_filesystems_are_not_even_opened(tmp_path):
    opened = []

    class MadeUp(MemoryFileSystem):
        protocol, cachable = "madeup", False
        store, pseudo_dirs = {}, [""]

        def __init__(self, *args, **kwargs):
            opened.append(True)
            super().__init__(*args, **kwargs)

        @classmethod
        def _strip_protocol(cls, path):
            return super()._strip_protocol(path.removeprefix("madeup://"))

    fsspec.register_implementation("madeup", MadeUp, clobber=True)
    with refused("ReadFile"):
        tf.saved_model.load(saved(tmp_path, tf.io.read_file)).run("madeup://bucket/file")
    assert not opened
    tf.io.gfile.makedirs("madeup://bucket")
    tf.io.write_file("madeup://bucket/file", "remote")
    remote = tf.saved_model.load(saved("madeup://bucket/model", tf.io.read_file, v=tf.Variable(2)))
    assert remote.v.numpy() == 2
    for path in (
        "madeup://bucket/file",
        "madeup://bucket/model/../file",
        tmp_path / "fingerprint.pb",
    ):
        with refused("ReadFile"):
            remote.run(str(path))


@pytest.mark.parametrize(
    ("op", "wrap"), [("PyFunc", "numpy_function"), ("EagerPyFunc", "py_function")]
)
def test_python_is_not_called(tmp_path, op, wrap):
    calls = []
    saved(tmp_path, lambda x: after(getattr(tf, wrap)(calls.append, [x], [])))
    with refused(op):
        tf.saved_model.load(tmp_path).run("x")
    assert not calls


def test_missing_ops_are_listed_together_and_harm_only_their_users(tmp_path):
    spec = tf.TensorSpec([])
    others = {"fine": tf.function(lambda x: x + 1), "other": tf.function(lambda x: tf.tan(x))}
    for function in others.values():
        function.get_concrete_function(spec)
    with edited(saved(tmp_path, lambda x: tf.sin(tf.cos(x)), spec, **others)) as meta:
        meta.graph_def.node.add(name="idle", op="Unreached")
        for function in meta.graph_def.library.function:
            for node in function.node_def:
                node.op = f"Future{node.op}" if node.op in ("Sin", "Cos", "Tan") else node.op
    loaded = tf.saved_model.load(tmp_path)
    assert loaded.fine(1.0) == 2.0
    with pytest.raises(tf.errors.NotFoundError, match=r": FutureCos, FutureSin, FutureTan\."):
        loaded.run(1.0)


def scaling(folder, factor):
    """A model whose graph, variable and asset must all come from one save to agree."""
    (source := folder.parent / "factor").write_text(str(factor))
    v, file = tf.Variable(factor), tf.saved_model.Asset(source)

    def run(x):
        return x * tf.stack([factor, v, tf.strings.to_number(tf.io.read_file(file))])

    return saved(folder, run, tf.TensorSpec([]), v=v, file=file)


@pytest.mark.parametrize(
    "name",
    ["saved_model.pb", "variables/variables.index", "variables/variables.data-00000-of-00001"],
)
def test_a_damaged_file_is_named(tmp_path, name):
    path, rng = scaling(tmp_path / "model", 2.0) / name, random.Random(0)
    whole = path.read_bytes()
    # An index ends in a footer whose padding nothing reads.
    for place in rng.sample(range(len(whole) - 48), 10):
        for damaged in (
            whole[:place],
            whole[:place] + bytes([whole[place] ^ 4]) + whole[place + 1 :],
        ):
            path.write_bytes(damaged)
            with pytest.raises(tf.errors.DataLossError, match=os.path.basename(name)):
                tf.saved_model.load(tmp_path / "model")


def test_nonsense_without_a_fingerprint_gives_a_clear_error(tmp_path):
    path, rng = scaling(tmp_path / "model", 2.0) / "saved_model.pb", random.Random(1)
    (path.parent / "fingerprint.pb").unlink()
    whole, failures = path.read_bytes(), 0
    for _ in range(150):
        damaged = bytearray(whole)
        damaged[rng.randrange(len(whole))] ^= 1 << rng.randrange(8)
        path.write_bytes(damaged)
        try:
            signatures = getattr(tf.saved_model.load(path.parent), "signatures", None)
            if isinstance(signatures, Mapping):
                assert all(function.graph.outputs for function in signatures.values())
        except (tf.errors.OpError, AssertionError) as error:
            failures += 1
            assert str(path.parent) in str(error)
    assert failures


def test_an_interrupted_save_leaves_the_old_model_or_the_new(tmp_path, monkeypatch):
    folder, moments = scaling(tmp_path / "model", 2.0), []

    def photographing(method):
        def photographed(*args):
            moments.append(shutil.copytree(folder, tmp_path / f"moment{len(moments)}"))
            return method(*args)

        return photographed

    with monkeypatch.context() as patch:
        for name in "writer", "copy", "move", "remove", "remove_tree":
            patch.setattr(stores.LocalStore, name, photographing(getattr(stores.LocalStore, name)))
        scaling(folder, 3.0)
    found = [np.unique(tf.saved_model.load(moment).run(1.0)).item() for moment in moments]
    assert found == sorted(found) and set(found) == {2.0, 3.0}
    halfway = scaling(moments[found.index(3.0) + 1], 4.0)
    np.testing.assert_array_equal(tf.saved_model.load(halfway).run(1.0), [4.0] * 3)
    assert not list(halfway.glob("*.saving"))
