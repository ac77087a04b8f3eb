"""tf.lookup's tables, eagerly, in functions and in sessions."""

import numpy as np
import pytest

import headrace
from parity import assert_same_error, assert_same_result


def static(tf, keys=("a", "b"), values=(1, 2), default=-1, **options):
    initializer = tf.lookup.KeyValueTensorInitializer(keys, values)
    return tf.lookup.StaticHashTable(initializer, default, **options)


def from_file(tf, path, text, key=("string", -2), value=("int64", -1), **options):
    path.write_bytes(text)
    columns = tf.as_dtype(key[0]), key[1], tf.as_dtype(value[0]), value[1]
    initializer = tf.lookup.TextFileInitializer(str(path), *columns, **options)
    return tf.lookup.StaticHashTable(initializer, "" if value[0] == "string" else -1)


def entries(table):
    return sorted(zip(*(part.numpy().tolist() for part in table.export()), strict=True))


@pytest.mark.parametrize("anonymous", [False, True])
def test_static_table(anonymous):
    def program(tf):
        table = static(tf, experimental_is_anonymous=anonymous)
        sparse = table.lookup(tf.SparseTensor([[0], [2]], ["b", "z"], [3]))
        ragged = table.lookup(tf.ragged.constant([["a", "z"], []])).to_list()
        dense = table[tf.constant([["b"], ["z"]])], table[tf.constant("a")]
        return sparse, ragged, dense, table.size(), entries(table), table.default_value

    assert_same_result(program)


@pytest.mark.parametrize("keys", [["a", "b", "c", "d"], np.arange(4)])
def test_vocabulary_table(keys):
    def program(tf):
        initializer = tf.lookup.KeyValueTensorInitializer(keys[:2], np.arange(2))
        table = tf.lookup.StaticVocabularyTable(initializer, 5)
        buckets = tf.lookup.StaticVocabularyTable(None, 5)
        return table.lookup(tf.constant(keys)), table.size(), buckets[tf.constant(["a"])]

    assert_same_result(program)


@pytest.mark.parametrize("anonymous", [False, True])
@pytest.mark.parametrize("default", [-1.0, [0.0, 0.5]])
def test_mutable_table(default, anonymous):
    def program(tf):
        table = tf.lookup.experimental.MutableHashTable(
            tf.string, tf.float32, default, experimental_is_anonymous=anonymous
        )
        empty, keys = table.export(), tf.constant(["a", "b", "a"])
        values = np.add.outer([1, 2, 3], default).astype(np.float32)
        table.insert(keys, values)
        table.remove(tf.constant(["b", "z"]))
        return empty, table[keys], table.lookup(keys, tf.constant(-values)), entries(table)

    assert_same_result(program)


@pytest.mark.parametrize("anonymous", [False, True])
@pytest.mark.parametrize(
    "keys", [np.arange(-2, 40, 6), np.array(list("abcdefg")), np.arange(14).reshape(7, 2)]
)
def test_dense_table_exports_the_buckets_of_tensorflow(keys, anonymous):
    def program(tf):
        every = tf.constant(keys)
        arguments = every.dtype, tf.int64, -1, every[0], every[1], 4
        table, copy = (
            tf.lookup.experimental.DenseHashTable(*arguments, experimental_is_anonymous=anonymous)
            for _ in range(2)
        )
        table.insert_or_assign(every[2:], np.arange(5))
        buckets = {key: part.numpy() for key, part in table._serialize_to_tensors().items()}
        copy._restore_from_tensors({key: tf.constant(part) for key, part in buckets.items()})
        copy.erase(every[2:4])
        return buckets, copy.lookup(every[2:]), copy.size(), copy.export()[0].shape

    assert_same_result(program)


@pytest.mark.parametrize("ours_writes", [False, True])
def test_checkpoints_pass_between_the_two(ours_writes, reference, tmp_path):
    def checkpoint(tf):
        tables = tf.lookup.experimental
        return tf.train.Checkpoint(
            fixed=static(tf),
            plain=tables.MutableHashTable(tf.string, tf.int64, 0),
            dense=tables.DenseHashTable(tf.string, tf.int64, 0, "", "-", 4),
        )

    words, path = list("abcdefghij"), str(tmp_path / "tables")
    writer, reader = map(checkpoint, (reference, headrace)[:: -1 if ours_writes else 1])
    for table in writer.plain, writer.dense:
        table.insert(words, np.arange(10))
    reader.read(writer.write(path)).assert_consumed()
    for table in reader.plain, reader.dense:
        assert table.lookup(words).numpy().tolist() == list(range(10))


def test_a_saver_saves_the_tables_that_ask_for_it(tmp_path):
    def program(tf):
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            for name, checkpoint in ("a", True), ("b", False):
                table = tf.lookup.experimental.MutableHashTable(
                    tf.int64, tf.int64, 0, name, checkpoint
                )
                session.run(table.insert([1], [2]))
            return tf.train.list_variables(
                tf.compat.v1.train.Saver().save(session, f"{tmp_path}/c")
            )

    assert_same_result(program)


def test_tables_in_functions():
    def program(tf):
        table = static(tf)
        counts = tf.lookup.experimental.MutableHashTable(tf.int32, tf.int32, 0)

        @tf.function(input_signature=[tf.TensorSpec([None], tf.string)])
        def count(words):
            ids = table.lookup(words) * static(tf, [1], [2]).lookup(tf.constant(1))
            for place in tf.range(tf.size(ids)):
                counts.insert(ids[place], counts.lookup(ids[place]) + 1)
            return counts.lookup(ids), counts.size()

        shapes = [x.shape for x in count.get_concrete_function().structured_outputs]
        return shapes[1], count(["a", "z", "a"]), count(["b", "a"])

    assert_same_result(program)


def test_each_session_has_its_own_tables():
    def program(tf):
        v1, results = tf.compat.v1, []
        with tf.Graph().as_default():
            initializer = tf.lookup.KeyValueTensorInitializer(["a", "b"], np.arange(2))
            found = tf.lookup.StaticVocabularyTable(initializer, 9)[tf.constant(["b", "z"])]
            dense = tf.lookup.experimental.DenseHashTable(tf.int64, tf.int64, 0, -1, -2)
            insert = dense.insert([1], [2])
            for _ in range(2):
                with v1.Session() as session:
                    with pytest.raises(tf.errors.FailedPreconditionError):
                        session.run(found)
                    results.append(session.run(dense.size()))
                    session.run([v1.tables_initializer(), insert])
                    results += session.run([found, dense.size()])
        return results

    assert_same_result(program)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"vocab_size": 2, "value_index_offset": 3},
        {"key": ("string", 0), "value": ("float32", 1), "delimiter": ","},
        {"key": ("int64", -1), "value": ("string", -2)},
    ],
)
def test_text_file(options, tmp_path):
    text = b"a,1.5\nb c,2\nd,3\n"
    assert_same_result(lambda tf: entries(from_file(tf, tmp_path / "words", text, **options)))


@pytest.mark.parametrize("text", [b"a\r\nb\r\n", b"\xef\xbb\xbfa\nb\n", b"a\nb"])
def test_text_file_reads_the_same_however_it_was_saved(text, tmp_path):
    assert entries(from_file(headrace, tmp_path / "words", text)) == [(b"a", 0), (b"b", 1)]


@pytest.mark.parametrize(
    "program",
    [
        lambda tf, path: from_file(tf, path, b"a\n\nb"),
        lambda tf, path: from_file(tf, path, b"a\na"),
        lambda tf, path: from_file(tf, path, b""),
        lambda tf, path: from_file(tf, path, b"a", vocab_size=2),
        lambda tf, path: from_file(tf, path, b"a\t1\nb", ("string", 0), ("int64", 1)),
        lambda tf, path: from_file(tf, path, b"a\tx", ("string", 0), ("int64", 1)),
        lambda tf, path: from_file(tf, path, b"a", value=("int32", -1)),
        lambda tf, path: tf.lookup.StaticHashTable(
            tf.lookup.TextFileInitializer(str(path), tf.string, -2, tf.int64, -1), 0
        ),
        lambda tf, _: static(tf, ["a", "a"]),
        lambda tf, _: static(tf, ["a"]),
        lambda tf, _: static(tf, default=[1, 2]),
        lambda tf, _: static(tf).lookup(tf.constant([1])),
        lambda tf, _: tf.lookup.StaticVocabularyTable(None, 0),
        lambda tf, _: tf.lookup.experimental.DenseHashTable(tf.int64, tf.int64, 0, 1, 1),
        lambda tf, _: tf.lookup.experimental.DenseHashTable(tf.int64, tf.int64, 0, 1, 2, 5),
        lambda tf, _: tf.lookup.experimental.DenseHashTable(tf.int64, tf.int64, 0, 1, 2)[[1]],
    ],
)
def test_bad_input(program, tmp_path):
    assert_same_error(lambda tf: program(tf, tmp_path / "words"))
