"""One suite that every filesystem must pass, then what is particular to the local one."""

import os
import subprocess
import sys

import fsspec
import numpy as np
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import headrace as tf
from headrace.formats import filesystem, stores
from parity import assert_same

gfile, errors = tf.io.gfile, tf.errors


def put(path, data=b"old"):
    tf.io.write_file(path, data)
    return path


def get(path):
    return tf.io.read_file(path).numpy()


def test_writing_appending_and_ranged_reading(root):
    path = f"{root}/a b#c?.txt"
    with gfile.GFile(path, "a") as file:
        file.write("één\n")
    with gfile.GFile(path, "ab") as file:
        assert file.tell() == 6
        file.write(b"two\nthree")
    with gfile.GFile(path) as file:
        assert (file.read(1), file.readline(), file.tell(), file.size()) == ("é", "én\n", 6, 15)
        assert list(file) == ["two\n", "three"]
        file.seek(-4, os.SEEK_END)
        assert (file.read(2), file.read(10**15), file.read()) == ("hr", "ee", "")
        file.seek(99)
        assert file.read(1) == ""
    assert gfile.listdir(root) == ["a b#c?.txt"]


def test_a_reader_follows_a_writer(root):
    path = put(f"{root}/log")
    with gfile.GFile(path, "w") as writer, gfile.GFile(path) as reader:
        for line in "one\n", "two\n", "three\n":
            writer.write(line)
            writer.flush()
            assert (reader.readline(), reader.readline()) == (line, "")


def test_readers_are_independent(root):
    first, second = (gfile.GFile(put(f"{root}/a", b"abcd"), "rb") for _ in range(2))
    assert [first.read(2), second.read(1), first.read(2)] == [b"ab", b"a", b"cd"]


def test_empty_and_large_files(root, monkeypatch):
    monkeypatch.setattr(stores, "_SPOOL_BYTES", 1 << 20)
    data = np.random.default_rng(0).bytes(6 << 20)
    assert get(put(f"{root}/empty", b"")) == b""
    assert not gfile.isdir(f"{root}/empty")
    assert get(put(f"{root}/large", data)) == data
    with filesystem.open_read(f"{root}/large") as file:
        assert file.read_at(5 << 20, 9) == data[5 << 20 :][:9]


def test_stat(root):
    found = gfile.stat(put(f"{root}/d/a"))
    assert (found.length, found.is_directory) == (3, False)
    assert found.mtime_nsec > 1.7e18
    assert gfile.stat(f"{root}/d").is_directory
    assert gfile.stat(f"{root}/d/").is_directory


def test_directories(root):
    gfile.makedirs(f"{root}/a/empty")
    gfile.makedirs(f"{root}/a/empty/")
    gfile.mkdir(f"{root}/b")
    for name in "a/1", "b/2", "b2":
        put(f"{root}/{name}")
    assert gfile.listdir(f"{root}/a/empty") == []
    tree = [
        (root, ["a", "b"], ["b2"]),
        (f"{root}/a", ["empty"], ["1"]),
        (f"{root}/a/empty", [], []),
        (f"{root}/b", [], ["2"]),
    ]
    assert list(gfile.walk(root)) == tree
    assert list(gfile.walk(root, topdown=False)) == [tree[i] for i in (2, 1, 3, 0)]
    gfile.rmtree(f"{root}/b")
    gfile.remove(f"{root}/a/1")
    assert (gfile.listdir(root), gfile.listdir(f"{root}/a")) == (["a", "b2"], ["empty"])


def test_glob(root):
    for name in "a/x1", "a/x2", "a/.y", "b/x1", "b/c/x1", "x[1]":
        put(f"{root}/{name}")
    for pattern, expected in {
        "*/x1": "a/x1 b/x1",
        "a/*": "a/.y a/x1 a/x2",
        "?/x[^1]": "a/x2",
        "b/**/x[0-9]": "b/c/x1",
        r"x\[1\]": "x[1]",
        "absent/*": "",
    }.items():
        found = gfile.glob(f"{filesystem.escape(root)}/{pattern}")
        assert found == [f"{root}/{name}" for name in expected.split()]


def test_copy_and_rename(root, tmp_path):
    a, b = put(f"{root}/d/a", b"first"), put(f"{root}/d/b", b"second")
    for move in gfile.copy, gfile.rename:
        with pytest.raises(errors.AlreadyExistsError):
            move(a, b)
        with pytest.raises(errors.NotFoundError):
            move(f"{root}/absent", b, overwrite=True)
        move(a, a, overwrite=True)
        assert (get(a), get(b)) == (b"first", b"second")
    gfile.copy(a, tmp_path / "out")
    gfile.rename(tmp_path / "out", b, overwrite=True)
    gfile.makedirs(f"{root}/d/empty")
    gfile.rename(f"{root}/d", f"{root}/e")
    assert (gfile.listdir(root), gfile.listdir(f"{root}/e")) == (["e"], ["a", "b", "empty"])
    assert (get(f"{root}/e/b"), (tmp_path / "out").exists()) == (b"first", False)
    with pytest.raises(errors.InvalidArgumentError):
        gfile.rename(f"{root}/e", f"{root}/e/inside")


@pytest.mark.parametrize(
    "act", [get, gfile.stat, gfile.listdir, gfile.remove, gfile.rmtree], ids=lambda f: f.__name__
)
def test_a_missing_path_is_named(root, act):
    with pytest.raises(errors.NotFoundError, match="absent"):
        act(f"{root}/absent")


def test_a_directory_is_not_a_file(root):
    inside = put(f"{root}/d/a")
    for act in get, put, gfile.remove, lambda path: gfile.copy(inside, path, overwrite=True):
        with pytest.raises(errors.FailedPreconditionError):
            act(f"{root}/d")
    with pytest.raises(errors.FailedPreconditionError):
        gfile.makedirs(f"{inside}/deeper")
    assert get(inside) == b"old"


@pytest.mark.parametrize(
    "opener", [filesystem.replacing, tf.io.TFRecordWriter, lambda path: gfile.GFile(path, "wb")]
)
def test_an_interrupted_write_leaves_the_old_file(root, opener):
    path = put(f"{root}/a")
    with pytest.raises(ZeroDivisionError), opener(path) as file:
        file.write(b"new")
        raise ZeroDivisionError
    assert (get(path), gfile.listdir(root)) == (b"old", ["a"])


def test_records_and_summaries(root):
    with tf.io.TFRecordWriter(f"{root}/records", "GZIP") as writer:
        writer.write(b"one")
    assert list(tf.compat.v1.io.tf_record_iterator(f"{root}/records", "GZIP")) == [b"one"]
    with tf.summary.create_file_writer(f"{root}/logs").as_default():
        tf.summary.scalar("loss", 1, 7)
    (name,) = gfile.listdir(f"{root}/logs")
    assert [e.step for e in tf.compat.v1.train.summary_iterator(f"{root}/logs/{name}")] == [0, 7]


def test_a_scheme_registered_with_fsspec():
    class Mine(MemoryFileSystem):
        protocol = "mine"

        @classmethod
        def _strip_protocol(cls, path):
            return super()._strip_protocol(path.removeprefix("mine://"))

    fsspec.register_implementation("mine", Mine, clobber=True)
    assert get(put("mine://folder/a")) == Mine().cat_file("/folder/a") == b"old"
    assert "mine" in gfile.get_registered_schemes()
    with pytest.raises(errors.UnimplementedError, match="unheard"):
        gfile.exists("unheard://of")


@pytest.mark.emulated
@pytest.mark.parametrize(("scheme", "extra"), [("gs", "gcs"), ("s3", "s3")])
def test_a_missing_extra_is_named(isolated, monkeypatch, scheme, extra):
    def missing(scheme):
        raise ImportError

    monkeypatch.setattr(fsspec, "get_filesystem_class", missing)
    with pytest.raises(errors.UnimplementedError, match=rf"pip install 'headrace\[{extra}]'"):
        gfile.exists(f"{scheme}://bucket/a")


@pytest.mark.emulated
@pytest.mark.parametrize("scheme", ["gs", "s3"])
def test_a_bucket_is_never_created(scheme, request):
    absent = request.getfixturevalue(scheme) + "-absent"
    for make in gfile.mkdir, gfile.makedirs, put:
        with pytest.raises(errors.NotFoundError):
            make(f"{absent}/a")
    assert not gfile.exists(absent)


def run_python(code, folder):
    script = f"import headrace as tf\n{code}"
    return subprocess.run(
        [sys.executable, "-c", script], cwd=folder, capture_output=True, check=True
    )


def test_a_write_that_runs_out_of_room_leaves_the_old_file(tmp_path):
    pytest.importorskip("resource")
    put(str(tmp_path / "a")), put(str(tmp_path / "large"), bytes(10**5))
    code = """
import contextlib, resource, sys
sys.dont_write_bytecode = True
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
for size in 2000, 10**5:
    file = tf.io.gfile.GFile("a", "wb")
    for act in (
        lambda: (file.write(bytes(size)), file.close()),
        lambda: tf.io.write_file("a", bytes(size)),
        lambda: tf.io.gfile.copy("large", "a", overwrite=True),
    ):
        try:
            act()
        except tf.errors.OpError:
            print("failed")
    file.close()
"""
    assert run_python(code, tmp_path).stdout.split() == [b"failed"] * 6
    assert (get(str(tmp_path / "a")), gfile.listdir(tmp_path)) == (b"old", ["a", "large"])


def test_files_left_open_are_finished_at_exit(tmp_path):
    put(str(tmp_path / "text")), put(str(tmp_path / "records"))
    code = """
import sys
files = [tf.io.gfile.GFile("text", "w"), tf.io.TFRecordWriter("records", "GZIP")]
for file in files:
    file.write("new")
files.append(files)
print("fsspec" in sys.modules)
"""
    result = run_python(code, tmp_path)
    assert (result.stdout.strip(), result.stderr) == (b"False", b"")
    assert (tmp_path / "text").read_text() == "new"
    assert list(tf.compat.v1.io.tf_record_iterator(tmp_path / "records", "GZIP")) == [b"new"]


def test_replacing_keeps_links_and_permissions(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    real.write_bytes(b"old")
    real.chmod(0o640)
    link.symlink_to(real)
    put(str(link), b"new")
    assert (link.is_symlink(), real.read_bytes(), real.stat().st_mode & 0o777) == (
        True,
        b"new",
        0o640,
    )


def test_reads_and_writes_in_a_function_keep_their_order(tmp_path):
    @tf.function
    def rewrite(path):
        found = []
        for text in "one", "two":
            tf.io.write_file(path, text)
            found.append(tf.io.read_file(path))
        return found

    assert [x.numpy() for x in rewrite(tf.constant(str(tmp_path / "a")))] == [b"one", b"two"]


def test_text_as_windows_saves_it(tmp_path):
    path = put(str(tmp_path / "a"), "\ufeffcat\r\ndog".encode())
    assert gfile.GFile(path).readlines() == ["cat\n", "dog"]
    assert gfile.GFile(path).read().splitlines() == ["cat", "dog"]
    assert gfile.GFile(path, "rb").readline() == b"\xef\xbb\xbfcat\r\n"


@pytest.mark.parametrize(
    "act",
    [
        lambda gfile: sorted(gfile.glob("*")),
        lambda gfile: [gfile.glob(p) for p in ("file", "d/*", "./f*", "*/inner", "d/", "", "no")],
        lambda gfile: gfile.mkdir("absent/child"),
        lambda gfile: gfile.mkdir("d"),
        lambda gfile: gfile.makedirs(""),
        lambda gfile: gfile.listdir("file"),
        lambda gfile: gfile.rmtree("file"),
        lambda gfile: gfile.remove("d"),
        lambda gfile: gfile.copy("d", "e"),
        lambda gfile: gfile.copy("file", "absent/file"),
        lambda gfile: gfile.rename("file", "d", overwrite=True),
        lambda gfile: [gfile.exists(path) for path in ("", "file/below", b"file", "d/")],
        lambda gfile: list(gfile.walk("absent")),
        lambda gfile: gfile.GFile("d").read(),
        lambda gfile: gfile.GFile("absent/file", "w").write("a"),
        lambda gfile: gfile.GFile("new", "w").read(),
        lambda gfile: gfile.GFile("file", "wt"),
        lambda gfile: gfile.GFile("file").seek(-1),
        lambda gfile: [gfile.join("a", "/b"), gfile.join("ram://a/", "b", "c")],
    ],
)
def test_corners_match_tensorflow(act, tmp_path, monkeypatch):
    def program(tf):
        (tmp_path / tf.__name__ / "d").mkdir(parents=True)
        monkeypatch.chdir(tmp_path / tf.__name__)
        put("file"), put("d/inner")
        return act(tf.io.gfile)

    assert_same(program)
