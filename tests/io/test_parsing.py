"""tf.io's parsers of Examples against TensorFlow's, and the batched walk against protobuf."""

import numpy as np
import pytest

import headrace as tf
from headrace.formats import examples
from headrace.pipeline import parsing
from parity import assert_same, assert_same_error, assert_same_result

KINDS = {"x": "float_list", "n": "int64_list", "t": "bytes_list"}


def feature(key, values):
    """A key's first letter gives its kind. None is a feature that has no kind."""
    return {} if values is None else {KINDS[key[0]]: {"value": values}}


def features(values):
    return {"feature": {key: feature(key, items) for key, items in values.items()}}


def example(**values):
    return tf.train.Example(features=features(values)).SerializeToString()


def sequence(context, **lists):
    steps = {key: {"feature": [feature(key, step) for step in each]} for key, each in lists.items()}
    return tf.train.SequenceExample(
        context=features(context), feature_lists={"feature_list": steps}
    ).SerializeToString()


def plain(module, results):
    """Ragged results as their lists and dtypes, which the comparison understands."""

    def leaf(x):
        if isinstance(x, module.RaggedTensor):
            return x.to_list(), x.dtype, x.row_splits.dtype, x.ragged_rank
        return x

    return module.nest.map_structure(leaf, results)


def random_records(seed, count=40):
    rng = np.random.default_rng(seed)
    makers = {
        "x": lambda n: rng.normal(size=n).tolist(),
        "n": lambda n: (rng.integers(-(2**63), 2**63, n) >> rng.integers(0, 64, n)).tolist(),
        "t": lambda n: [rng.bytes(rng.choice([0, 3, 200, 20000])) for _ in range(n)],
    }

    def values(key):
        return None if rng.random() < 0.1 else makers[key[0]](rng.choice([0, 1, 2, 40]))

    keys = ["x", "n", "t", "x1", "n1", "n2", "t" * 200]
    return [example(**{k: values(k) for k in keys if rng.random() < 0.7}) for _ in range(count)]


WANTED = [(b"x", tf.float32), (b"n", tf.int64), (b"n2", tf.int64), (b"n0", tf.int64)]
WANTED += [(b"t", tf.string), (b"t" * 200, tf.string)]


def by_protobuf(records):
    maps = [tf.train.Example.FromString(record).features.feature for record in records]
    return examples._columns_of_maps(maps, WANTED)


def assert_columns_equal(ours, expected):
    for column, other in zip(ours, expected, strict=True):
        for part, theirs in zip(column, other, strict=True):
            np.testing.assert_array_equal(part, theirs, strict=True)


@pytest.mark.parametrize("seed", range(4))
def test_the_walk_agrees_with_protobuf(seed):
    records = [*random_records(seed), b"", example()]
    assert_columns_equal(examples._Batch(records).columns(WANTED), by_protobuf(records))


def test_records_of_one_length_need_not_be_alike():
    usual = [example(x=[i, 0.5], n=[i, 200 + i], t=[b"%02d" % i, b""]) for i in range(30)]
    other_key = example(x=[1, 2], n=[1, 200], t=[b"ab", b""]).replace(b"\x01x", b"\x01y")
    other_split = example(x=[1, 2], n=[1, 2, 3], t=[b"a", b"b"])
    assert len(set(map(len, [*usual, other_key, other_split]))) == 1
    for records in usual, [*usual, other_key], [other_split, *usual], [other_key] * 30, usual:
        assert_columns_equal(examples.columns(records, WANTED), by_protobuf(records))
    assert examples._columns_if_alike(usual, WANTED) is not None


def test_a_damaged_record_is_refused_or_read_as_protobuf_reads_it():
    from google.protobuf.message import DecodeError

    rng, sound = np.random.default_rng(0), example(x=[1.5, 2.0], n=[300, -1], t=[b"ab", b""])
    refused = 0
    for _ in range(300):
        damaged = bytearray(sound[: rng.integers(1, len(sound))] if rng.random() < 0.2 else sound)
        damaged[rng.integers(len(damaged))] = rng.integers(128)
        records = [sound] * 30
        records[rng.choice([0, 29])] = bytes(damaged)
        try:
            ours = examples.columns(records, WANTED)
        except tf.errors.InvalidArgumentError:
            refused += 1
            with pytest.raises((DecodeError, tf.errors.InvalidArgumentError)):
                by_protobuf(records)
        else:
            assert_columns_equal(ours, by_protobuf(records))
    assert 50 < refused < 250


UNPACKED = b"\n\x0d\n\x0b\n\x01n\x12\x06\x1a\x04\x08\x01\x08\x02"


@pytest.mark.parametrize(
    "records",
    [random_records(9), [UNPACKED] * 30, [example(n=[1]) + example(t=[b"a"])] * 30, [b""] * 30],
    ids=["random", "unpacked", "joined", "blank"],
)
def test_features_of_any_length(records):
    def program(tf):
        spec = {
            "x": tf.io.FixedLenSequenceFeature([], tf.float32, True, -1.0),
            "n": tf.io.VarLenFeature(tf.int64),
            "n1": tf.io.RaggedFeature(tf.int64, row_splits_dtype=tf.int64),
            "t": tf.io.FixedLenSequenceFeature([1], tf.string, allow_missing=True),
            "other": tf.io.RaggedFeature(tf.float32, "x1"),
        }
        parsed = tf.io.parse_example(records, spec), tf.io.parse_single_example(records[1], spec)
        return plain(tf, parsed)

    assert_same_result(program)


@pytest.mark.parametrize("copies", [None, 1, 30])
@pytest.mark.parametrize("values", [[1, 2], [1], [], None, "absent", "wrong kind"], ids=str)
@pytest.mark.parametrize("default", [None, [7, 8]])
def test_fixed_length(copies, values, default):
    record = example(n=values) if not isinstance(values, str) else example(x=[1.0, 2.0])
    records = record if copies is None else [record] * copies
    key = "x" if values == "wrong kind" else "n"
    assert_same(
        lambda tf: tf.io.parse_example(
            records, {key: tf.io.FixedLenFeature([2, 1], tf.int64, default)}
        )
    )


@pytest.mark.parametrize(
    "spec",
    [
        lambda tf: {},
        lambda tf: {"n": 3},
        lambda tf: {"n": tf.io.FixedLenFeature([None], tf.int64)},
        lambda tf: {"n": tf.io.FixedLenFeature(None, tf.int64)},
        lambda tf: {"n": tf.io.FixedLenFeature([], tf.int32)},
        lambda tf: {"n": tf.io.FixedLenSequenceFeature([], tf.int64)},
        lambda tf: {"n": tf.io.FixedLenSequenceFeature([2], tf.int64, True)},
        lambda tf: {"n": tf.io.RaggedFeature(tf.int32)},
        lambda tf: {"n": tf.io.RaggedFeature(tf.int64, partitions=["n"])},
        lambda tf: {"s": tf.io.SparseFeature("n", "n", tf.float32, 3)},
    ],
)
def test_bad_descriptions(spec):
    assert_same_error(lambda tf: tf.io.parse_example([example(n=[1])], spec(tf)))


def test_errors_name_the_record_and_the_feature():
    spec = {"n": tf.io.FixedLenFeature([2], tf.int64)}
    records = [example(n=[1, 2]), example(n=[1])]
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"'n' of record second.* has 1"):
        tf.io.parse_example(records, spec, example_names=["first", "second"])


def test_sparse_features():
    records = [example(n0=[3, 1], n1=[0, 2], x=[0.5, 1.5]), b"", example(n0=[2], n1=[1], x=[4.0])]

    def program(tf):
        spec = {
            "a": tf.io.SparseFeature("n0", "x", tf.float32, 5),
            "b": tf.io.SparseFeature(["n1", "n0"], "x", tf.float32, [3, 4], already_sorted=True),
        }
        return tf.io.parse_example(records, spec), tf.io.parse_single_example(records[0], spec)

    assert_same_result(program)


ROWS = {"RowSplits": "n0", "RowLengths": "n1", "RowStarts": "n2", "RowLimits": "n3"}
ROWS |= {"ValueRowIds": "n4", "UniformRowLength": 2}
DIVIDED = [
    {"n": [*range(8)], "n0": [0, 3, 3, 4], "n1": [3, 0, 1], "n2": [0, 3, 3], "n3": [3, 3, 4]},
    {"n": [], "n0": [0], "n1": [], "n2": [], "n3": [], "n4": []},
    {"n": [1, 2, 3, 4], "n0": [0, 2], "n1": [2], "n2": [0], "n3": [2], "n4": [0, 0]},
]
DIVIDED[0]["n4"] = [0, 0, 0, 2]


@pytest.mark.parametrize("kind", ROWS)
def test_ragged_partitions(kind):
    records = [example(**values) for values in DIVIDED]
    steps = sequence({}, **{key: [values[key] for values in DIVIDED] for key in DIVIDED[0]})

    def program(tf):
        ragged = tf.io.RaggedFeature
        partitions = [getattr(ragged, kind)(ROWS[kind]), ragged.UniformRowLength(2)]
        spec = {"r": ragged(tf.int64, "n", partitions, validate=True)}
        results = (
            tf.io.parse_example(records, spec),
            tf.function(lambda batch: tf.io.parse_example(batch, spec))(tf.constant(records)),
            tf.io.parse_single_example(records[0], spec),
            tf.io.parse_sequence_example([steps, steps], None, spec),
            tf.io.parse_single_sequence_example(steps, None, spec),
        )
        return plain(tf, results)

    assert_same_result(program)


SEQUENCES = [
    sequence(
        {"x": [1.0], "n": [1, 2]}, x=[[1.0, 2.0], [3.0, 4.0]], n=[[1], [], [2, 3]], t=[[b"a"]]
    ),
    sequence({"t": [b"b"]}, x=[[5.0, 6.0]], t=[[], [b"c", b"d"]]),
    sequence({}),
]


def parse_sequences(tf, records, allow_missing=True):
    shared = {"n": tf.io.VarLenFeature(tf.int64), "t": tf.io.RaggedFeature(tf.string)}
    context = {"x": tf.io.FixedLenFeature([], tf.float32, -1.0), **shared}
    lists = {"x": tf.io.FixedLenSequenceFeature([2], tf.float32, allow_missing), **shared}
    return tf.io.parse_sequence_example(records, context, lists)


@pytest.mark.parametrize("records", [SEQUENCES, *SEQUENCES], ids=["batch", "0", "1", "2"])
@pytest.mark.parametrize("allow_missing", [False, True])
def test_sequence_examples(records, allow_missing):
    assert_same(lambda tf: plain(tf, parse_sequences(tf, records, allow_missing)))


def test_the_walk_of_sequences_agrees_with_protobuf():
    rng = np.random.default_rng(0)

    def steps(make):
        return [
            make(rng.integers(3)) if rng.random() < 0.9 else None for _ in range(rng.integers(5))
        ]

    records = [b"", *SEQUENCES]
    for _ in range(40):
        lists = {"n": steps(lambda n: [2**40] * n), "t": steps(lambda n: [rng.bytes(200)] * n)}
        records.append(sequence({"t": [b"a"]} if rng.random() < 0.5 else {}, **lists))
    *ours, our_lengths = examples._Batch(records).sequence_columns(WANTED, WANTED)
    *expected, lengths = examples._parsed_sequence_columns(records, WANTED, WANTED)
    for columns, others in zip(ours, expected, strict=True):
        assert_columns_equal(columns, others)
    np.testing.assert_array_equal(our_lengths, lengths)
    assert_same_result(lambda tf: plain(tf, parse_sequences(tf, SEQUENCES * 10)))


@pytest.mark.parametrize("shape", [[], [3], [None]], ids=str)
def test_static_shapes(shape):
    def program(tf):
        shapes = []

        def parse(records):
            spec = {
                "x": tf.io.FixedLenFeature([2], tf.float32),
                "n": tf.io.VarLenFeature(tf.int64),
                "t": tf.io.FixedLenSequenceFeature([3], tf.string, True),
                "n1": tf.io.RaggedFeature(tf.int64),
            }
            results = tf.io.parse_example(records, spec), parse_sequences(tf, records)
            shapes.extend(x.shape for x in tf.nest.flatten(results))

        tf.function(parse).get_concrete_function(tf.TensorSpec(shape, tf.string))
        return shapes

    assert_same_result(program)


def test_a_vectorised_parse_runs_once_for_the_batch(monkeypatch):
    sizes, columns = [], examples.columns
    monkeypatch.setattr(examples, "columns", lambda r, w: sizes.append(len(r)) or columns(r, w))
    spec = {"n": tf.io.FixedLenFeature([], tf.int64)}
    records = tf.constant([example(n=[i]) for i in range(50)])
    parsed = tf.vectorized_map(lambda record: tf.io.parse_single_example(record, spec), records)
    assert (parsed["n"].numpy().tolist(), sizes) == (list(range(50)), [50])


@pytest.mark.parametrize(
    "line", ["1,a", "1,a\n", "1,a\r\n", "1,a\r", "\ufeff1,a", '\ufeff"1","a"\r']
)
def test_csv_records_as_windows_saves_them(line):
    assert [x.numpy() for x in tf.io.decode_csv(line, [0, ""])] == [1, b"a"]


@pytest.mark.parametrize("select_cols", [[0, 2], [2, 0], [-1, 0], [1]], ids=str)
def test_csv_selection(select_cols):
    assert_same(lambda tf: tf.io.decode_csv(["1,x,2"], [[0], 0.0], select_cols=select_cols))


def test_sparse_tensors_as_strings():
    def program(tf):
        x = tf.SparseTensor([[0, 1], [2, 0], [2, 3]], [1.5, 2.5, 3.5], [3, 4])
        rows = tf.io.serialize_many_sparse(x)
        return tf.io.serialize_sparse(x), rows, tf.io.deserialize_many_sparse(rows, tf.float32, 2)

    assert_same_result(program)


def every_kind(tf):
    return {
        "x": tf.io.FixedLenSequenceFeature([], tf.float32, True),
        "n": tf.io.VarLenFeature(tf.int64),
        "n0": tf.io.FixedLenFeature([2], tf.int64, [4, 5]),
        "t0": tf.io.FixedLenFeature([], tf.string, b"none\0"),
        "t": tf.io.RaggedFeature(tf.string),
        "n1": tf.io.RaggedFeature(tf.int64, row_splits_dtype=tf.int64),
    }


def test_a_mapped_function_parses_many_records_at_once(monkeypatch):
    records, sizes, parse_each = random_records(3, 70), [], parsing.parse_each

    def counting(records, *args, **kwargs):
        sizes.append(len(records))
        return parse_each(records, *args, **kwargs)

    def program(tf, records=records):
        def parse(number, record):
            found = tf.io.parse_single_example(record, every_kind(tf))
            return number, found, tf.sparse.to_dense(found["n"]) // 2

        dataset = tf.data.Dataset.from_tensor_slices(records).enumerate()
        return list(dataset.map(parse, num_parallel_calls=2).ignore_errors())

    monkeypatch.setattr(parsing, "parse_each", counting)
    assert_same_result(program)
    assert sum(sizes) == 70 and len(sizes) < 5
    assert_same_result(lambda tf: program(tf, [*records[:40], b"\xff", example(n0=[1]), *records]))


def test_a_saved_position_keeps_the_records_parsed_ahead(tmp_path):
    def parse(record):
        return tf.io.parse_single_example(record, every_kind(tf))["n"].values

    dataset = tf.data.Dataset.from_tensor_slices([example(n=[n] * (n % 3)) for n in range(99)])
    first, second = (iter(dataset.map(parse)) for _ in range(2))
    for _ in range(9):
        next(first)
    tf.train.Checkpoint(data=second).read(tf.train.Checkpoint(data=first).write(f"{tmp_path}/a"))
    assert [x.numpy().tolist() for x in second] == [[n] * (n % 3) for n in range(9, 99)]


def test_tensorflows_dataset_of_parsed_examples_runs_here(reference, tmp_path):
    def parsed(tf):
        batches = tf.data.Dataset.from_tensor_slices(random_records(4, 7)).batch(4)
        return batches.apply(tf.data.experimental.parse_example_dataset(every_kind(tf), 2))

    def last_batch():
        *_, last = (iterator.get_next() for iterator in [iter(parsed(reference))] * 2)
        return last

    function = reference.function(last_batch, input_signature=[], autograph=False)
    assert "ParseExampleDatasetV2" in str(function.get_concrete_function().graph.as_graph_def())
    module = reference.Module()
    module.last_batch = function
    reference.saved_model.save(module, str(tmp_path))
    assert_same_result(lambda tf: tf.saved_model.load(str(tmp_path)).last_batch())
