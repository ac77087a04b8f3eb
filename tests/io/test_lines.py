"""Every reader of text gives the same for a file however it was saved, or says what is wrong."""

import gzip
import zlib

import pytest

import headrace as tf

WORDS = [b"cat", b"dog", "café".encode()]


def lines(path):
    return list(tf.data.TextLineDataset(path).as_numpy_iterator())


def column(path):
    return [word for (word,) in tf.data.experimental.CsvDataset(path, [""]).as_numpy_iterator()]


def vocabulary(path):
    numbers, words = tf.lookup.TextFileIndex.LINE_NUMBER, tf.lookup.TextFileIndex.WHOLE_LINE
    initializer = tf.lookup.TextFileInitializer(path, tf.int64, numbers, tf.string, words)
    table = tf.lookup.StaticHashTable(initializer, "")
    return table.lookup(tf.range(table.size())).numpy().tolist()


@pytest.fixture(params=[lines, column, vocabulary])
def read(request, tmp_path):
    def from_bytes(data):
        (tmp_path / "a").write_bytes(data)
        return request.param(str(tmp_path / "a"))

    return from_bytes


@pytest.mark.parametrize("ending", [b"\n", b"\r\n", b"\r"])
@pytest.mark.parametrize("mark", [b"", b"\xef\xbb\xbf"])
def test_line_endings_and_byte_order_marks(read, mark, ending):
    assert read(mark + ending.join(WORDS)) == read(mark + ending.join([*WORDS, b""])) == WORDS


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (gzip.compress(b"cat\n", mtime=0), "compressed with GZIP"),
        (zlib.compress(b"cat\n"), "compressed with ZLIB"),
        ("cat\n".encode("utf-16"), "UTF-16"),
    ],
)
def test_what_is_not_text_is_named(read, data, cause):
    with pytest.raises(tf.errors.OpError, match=cause):
        read(data)
