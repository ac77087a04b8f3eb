"""Datasets give the elements, specs, cardinalities and errors that TensorFlow's do."""

import collections
import gzip
from typing import Any

import numpy as np
import pytest

import headrace
from parity import assert_same_error, assert_same_result

Pair = collections.namedtuple("Pair", "left right")


def plain(tf: Any, value: Any) -> Any:
    def leaf(x: Any) -> Any:
        if isinstance(x, tf.data.Dataset):
            return [plain(tf, element) for element in x]
        return (x.to_list(), x.shape) if isinstance(x, tf.RaggedTensor) else x

    return tf.nest.map_structure(leaf, value)


def observed(tf: Any, dataset: Any) -> Any:
    passes = [plain(tf, dataset.take(40)) for _ in range(2)]
    return repr(dataset.element_spec), dataset.cardinality(), passes


def ragged(tf: Any) -> Any:
    return tf.ragged.constant([[[1, 2], []], [], [[3]], [[4], [5, 6, 7]]])


def sparse(tf: Any) -> Any:
    return tf.SparseTensor([[0, 1], [2, 0], [2, 2]], [1.0, 2.0, 3.0], [3, 4])


def growing(tf: Any) -> Any:
    return tf.data.Dataset.range(7).map(lambda n: tf.fill([n % 4], n))


def countdown(start):
    for n in range(start, 0, -1):
        yield {"n": n, "text": "é" * n}, [0.5] * n


PIPELINES = {
    "range": lambda tf, D: D.range(10, -3, -4, output_type=tf.float32),
    "counter": lambda tf, D: D.counter(5, -2, tf.int32).enumerate(3),
    "nests": lambda tf, D: D.from_tensor_slices(
        {"b": Pair([1, 2], ["x", "y"]), "a": ([[1.0], [2]],)}
    ),
    "none": lambda tf, D: D.range(5).map(lambda x: [x, None]).batch(2),
    "shuffled slices": lambda tf, D: D.range(30).shuffle(7, seed=3).batch(4),
    "shuffled stream": lambda tf, D: D.range(30).filter(lambda x: x != 4).shuffle(7, seed=0),
    "shuffled once": lambda tf, D: D.range(9).shuffle(50, 1, False).repeat(2),
    "shuffled repeats": lambda tf, D: D.range(9).shuffle(4, seed=2).repeat(3).batch(5),
    "shuffled wholly": lambda tf, D: D.range(9).shuffle(tf.data.UNKNOWN_CARDINALITY, seed=2),
    "shuffled zip": lambda tf, D: D.zip(D.range(9), D.range(20, 40)).shuffle(5, 8).batch(3, True),
    "random": lambda tf, D: D.random(4, rerandomize_each_iteration=True),
    "random again": lambda tf, D: D.random(4).batch(3),
    "seeded map": lambda tf, D: D.range(3).map(lambda _: tf.random.uniform([], seed=5)).repeat(2),
    "sampled": lambda tf, D: D.sample_from_datasets([D.range(9), D.range(20, 25)], [0.3, 0.7], 5),
    "sampled evenly": lambda tf, D: D.sample_from_datasets([D.range(9), D.range(5)], None, 1, True),
    "chosen": lambda tf, D: D.choose_from_datasets(
        [D.range(2), D.range(5, 9)], D.range(2).repeat(9)
    ),
    "resampled": lambda tf, D: D.range(60).rejection_resample(
        lambda x: x % 4 // 3, [0.5, 0.5], seed=1
    ),
    "picked": lambda tf, D: D.range(900).skip(300).shard(7, 2).take(9).concatenate(D.range(2)),
    "nothing": lambda tf, D: D.range(0).repeat().concatenate(D.range(4).skip(-1)),
    "interleaved": lambda tf, D: D.range(6).interleave(lambda n: D.range(n), 3, 2),
    "in parallel": lambda tf, D: D.range(6).interleave(lambda n: D.range(n), 3, 2, 2),
    "flat": lambda tf, D: D.range(5).flat_map(D.range).batch(3),
    "windows": lambda tf, D: D.range(9).map(lambda x: (x, {"a": -x})).window(3, 2, 2),
    "far windows": lambda tf, D: D.range(11).window(2, 4, drop_remainder=True),
    "batched windows": lambda tf, D: D.range(6).window(2).batch(2).unbatch(),
    "nested": lambda tf, D: D.from_tensor_slices([D.range(2), D.range(3)]).flat_map(lambda d: d),
    "grouped": lambda tf, D: D.range(11).group_by_window(
        lambda x: x % 3, lambda _, w: w.batch(3), 3
    ),
    "buckets": lambda tf, D: growing(tf).bucket_by_sequence_length(
        tf.size, [2, 5], [2, 3, 1], padding_values=np.int64(-1), pad_to_bucket_boundary=True
    ),
    "reduced groups": lambda tf, D: D.range(9).apply(
        tf.data.experimental.group_by_reducer(
            lambda x: x % 2, tf.data.experimental.Reducer(lambda k: k, tf.add, tf.negative)
        )
    ),
    "padded": lambda tf, D: D.zip(growing(tf), D.range(7)).padded_batch(3, ([5], []), np.int64(9)),
    "padded text": lambda tf, D: (
        growing(tf).map(tf.strings.as_string).padded_batch(3, None, None, True)
    ),
    "ragged batches": lambda tf, D: growing(tf).map(lambda x: (x, x[None], 1)).ragged_batch(3),
    "sparse batches": lambda tf, D: growing(tf).sparse_batch(3, [5]),
    "ragged rows": lambda tf, D: D.from_tensor_slices(ragged(tf)).map(lambda r: r + 1).batch(3),
    "ragged twice": lambda tf, D: D.from_tensor_slices(ragged(tf)).batch(2).batch(2),
    "dense rows": lambda tf, D: D.from_tensor_slices(ragged(tf)).unbatch(),
    "sparse rows": lambda tf, D: D.from_tensor_slices(sparse(tf)).batch(2).unbatch().batch(3, True),
    "rebatched": lambda tf, D: D.range(11).batch(4).rebatch([2, 3]),
    "rebatched evenly": lambda tf, D: D.range(11).batch(4, True).rebatch(2),
    "unbatched": lambda tf, D: D.from_tensors([[1, 2], [3, 4]]).repeat(2).unbatch(),
    "growing state": lambda tf, D: D.range(4).scan(
        tf.zeros([0], tf.int64), lambda seen, x: (tf.concat([seen, [x]], 0), seen)
    ),
    "unique": lambda tf, D: (
        D.range(20).map(lambda x: x * x % 7).unique().take_while(lambda x: x != 2)
    ),
    "ignored": lambda tf, D: D.range(9).map(lambda x: 6 // (x % 4)).ignore_errors().batch(2),
    "cached": lambda tf, D: D.range(6).shuffle(6, seed=1).cache().prefetch(2).map(tf.square, 3),
    "listed": lambda tf, D: tf.data.experimental.from_list([(1, [2.0]), (3, [4.0])]),
    "filled up": lambda tf, D: D.from_tensor_slices({"a": [[1], [2]]}).apply(
        tf.data.experimental.pad_to_cardinality(3)
    ),
    "generated": lambda tf, D: D.from_generator(
        countdown, ({"n": tf.int32, "text": tf.string}, tf.float32), args=[3]
    ),
    "generated ragged": lambda tf, D: D.from_generator(
        lambda: [ragged(tf)] * 2, output_signature=tf.RaggedTensorSpec([4, None, None], tf.int32)
    ),
}


@pytest.mark.parametrize("name", PIPELINES)
def test_pipeline(name: str) -> None:
    assert_same_result(lambda tf: observed(tf, PIPELINES[name](tf, tf.data.Dataset)))


MISTAKES = {
    "uneven slices": lambda tf, D: D.from_tensor_slices(([1, 2], [3])),
    "scalar slices": lambda tf, D: D.from_tensor_slices(1),
    "no step": lambda tf, D: D.range(1, 5, 0),
    "empty batches": lambda tf, D: D.range(3).batch(0),
    "no buffer": lambda tf, D: D.range(3).shuffle(0),
    "no such shard": lambda tf, D: D.range(3).shard(2, 2),
    "uneven batch": lambda tf, D: list(growing(tf).batch(2)),
    "padding cuts": lambda tf, D: list(growing(tf).padded_batch(4, [2])),
    "padding rank": lambda tf, D: growing(tf).padded_batch(4, [2, 2]),
    "padding dtype": lambda tf, D: growing(tf).padded_batch(4, padding_values="a"),
    "other dtype": lambda tf, D: D.range(3).concatenate(D.from_tensors(1.0)),
    "not a predicate": lambda tf, D: D.range(3).filter(lambda x: x),
    "zip of a list": lambda tf, D: D.zip([D.range(3), D.range(3)]),
    "state changes": lambda tf, D: D.range(3).reduce(0, lambda _, x: x),
    "endless length": lambda tf, D: len(D.range(3).repeat()),
    "two elements": lambda tf, D: D.range(2).get_single_element(),
    "past the end": lambda tf, D: iter(D.range(0)).get_next(),
    "no value": lambda tf, D: iter(D.range(0)).get_next_as_optional().get_value(),
    "miscounted": lambda tf, D: list(D.range(2).apply(tf.data.experimental.assert_cardinality(3))),
    "no files": lambda tf, D: D.list_files("/no/such/*"),
    "no file": lambda tf, D: list(tf.data.TextLineDataset("/no/such/file")),
    "wrong yield": lambda tf, D: list(D.from_generator(lambda: [[1]], tf.int32, [])),
    "generator fails": lambda tf, D: list(D.from_generator(lambda: {}["key"], tf.int32)),
    "unknown option": lambda tf, D: setattr(tf.data.Options(), "speed", 1),
    "frozen option": lambda tf, D: setattr(D.range(1).options(), "deterministic", True),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_mistake(name: str) -> None:
    assert_same_error(lambda tf: MISTAKES[name](tf, tf.data.Dataset))


def test_global_seed_decides_shuffles() -> None:
    def program(tf):
        tf.random.set_seed(11)
        orders = [observed(tf, tf.data.Dataset.range(8).shuffle(8)) for _ in range(2)]
        tf.random.set_seed(None)
        return orders

    assert_same_result(program)


def test_datasets_and_iterators_pass_through_functions() -> None:
    def program(tf):
        @tf.function
        def total(elements, limit):
            result = tf.constant(0, tf.int64)
            for x in elements:
                if x > limit:
                    break
                result += x
            return result

        @tf.function
        def made_inside(n):
            squares = tf.data.Dataset.range(n).map(lambda x: x * n).batch(2)
            count = 0
            for index, batch in enumerate(squares):
                count += tf.cast(index, tf.int32) * tf.size(batch)
            return squares, count, squares.reduce(n, lambda s, b: s + tf.reduce_sum(b))

        @tf.function
        def step(iterator):
            maybe = iterator.get_next_as_optional()
            return tf.cond(maybe.has_value(), maybe.get_value, lambda: np.int64(-1)), maybe

        iterator, limit = iter(tf.data.Dataset.range(7)), tf.constant(3, tf.int64)
        sums = [total(tf.data.Dataset.range(n), limit) for n in (3, 9)] + [total(iterator, limit)]
        steps = [(x, maybe.has_value()) for x, maybe in (step(iterator) for _ in range(3))]
        traces = total.experimental_get_tracing_count()
        return sums, steps, traces, plain(tf, made_inside(limit + 2))

    assert_same_result(program)


def test_functions_see_variables_and_may_make_them() -> None:
    def program(tf):
        scale, made = tf.Variable(2, dtype=tf.int64), []

        def shifted(x):
            made.append(tf.Variable(np.int64(5))) if not made else None
            return x * scale + made[0] if x > 0 else x

        dataset = tf.data.Dataset.range(4).map(shifted).batch(3)
        before = list(dataset)
        scale.assign(10)
        return before, list(dataset)

    assert_same_result(program)


def test_iterators_in_sessions() -> None:
    def program(tf):
        v1 = tf.compat.v1
        with tf.Graph().as_default(), v1.Session() as session:
            count, handle = v1.placeholder(tf.int64, []), v1.placeholder(tf.string, [])
            fed = v1.data.make_initializable_iterator(v1.data.Dataset.range(count).batch(2))
            once = v1.data.make_one_shot_iterator(v1.data.Dataset.range(10, 20).batch(3))
            either = v1.data.Iterator.from_string_handle(handle, tf.int64, [None]).get_next()
            session.run(fed.initializer, {count: 5})
            first = session.run([fed.get_next(), once.get_next()])
            names = session.run([fed.string_handle(), once.string_handle()])
            later = [session.run(either, {handle: name}) for name in names * 2]
            return first, later, v1.data.get_output_shapes(fed), v1.data.get_output_types(once)

    assert_same_result(program)


def test_graph_defs_go_both_ways(reference) -> None:
    def result(writer, reader):
        with writer.Graph().as_default() as graph:
            Dataset = writer.data.Dataset
            rows = Dataset.from_tensor_slices(ragged(writer)).map(writer.reduce_sum)
            pairs = Dataset.zip(Dataset.range(9).shuffle(4, seed=1), rows.repeat()).cache()
            dataset = pairs.map(lambda n, m: n + writer.cast(m, n.dtype), 2).flat_map(Dataset.range)
            batches = dataset.with_options(writer.data.Options()).padded_batch(30).prefetch(1)
            total = batches.reduce(np.int64(0), lambda s, x: s * 2 + writer.reduce_sum(x))
        data = graph.as_graph_def().SerializeToString()
        with reader.Graph().as_default(), reader.compat.v1.Session() as session:
            reader.import_graph_def(reader.compat.v1.GraphDef.FromString(data), name="")
            return session.run(total.name)

    assert result(headrace, reference) == result(reference, headrace) > 0


def test_optionals_go_round_loops() -> None:
    def program(tf):
        @tf.function(autograph=False)
        def last_of_three(iterator):
            def step(count, last):
                item = iterator.get_next_as_optional()
                return count + 1, tf.cond(item.has_value(), lambda: item, lambda: last)

            nothing = tf.experimental.Optional.empty(iterator.element_spec)
            return tf.while_loop(lambda count, _: count < 3, step, [0, nothing])[1].get_value()

        iterator = iter(tf.data.Dataset.range(5).map(lambda x: {"x": x, "y": (x / 2,)}))
        return last_of_three(iterator), last_of_three(iterator)

    assert_same_result(program)


def test_sparse_tensors_as_strings() -> None:
    def program(tf):
        rows = tf.io.serialize_many_sparse(sparse(tf))
        return tf.io.serialize_sparse(sparse(tf)), tf.io.deserialize_many_sparse(rows, tf.float32)

    assert_same_result(program)


def test_options_merge_along_a_pipeline() -> None:
    def program(tf):
        first, second = tf.data.Options(), tf.data.Options()
        first.experimental_deterministic, first.threading.private_threadpool_size = False, 2
        second.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
        found = tf.data.Dataset.range(3).with_options(first).batch(2).with_options(second).options()
        policy = int(found.experimental_distribute.auto_shard_policy)
        return found.deterministic, found.threading.private_threadpool_size, policy

    assert_same_result(program)


def test_files(tmp_path) -> None:
    (tmp_path / "a.txt").write_bytes(b"one\n\ntwo\r\nthree")
    (tmp_path / "b.txt").write_bytes(b"four\nfive\n")
    (tmp_path / "c.gz").write_bytes(gzip.compress(b"HHaaabbbcccF"))
    (tmp_path / "d.csv").write_bytes(b'id,name,size\n1,"a,""b""\nc",2.5\n2,,\n3000000000,z,1e3\n')

    def program(tf):
        texts, table = [str(tmp_path / "a.txt"), tmp_path / "b.txt"], str(tmp_path / "d.csv")
        more = tf.data.experimental
        datasets = [
            tf.data.TextLineDataset(texts).batch(4),
            tf.data.TextLineDataset(texts, num_parallel_reads=2),
            tf.data.Dataset.list_files(str(tmp_path / "*.*"), seed=3),
            tf.data.FixedLengthRecordDataset(str(tmp_path / "c.gz"), 3, 2, 1, None, "GZIP"),
            more.CsvDataset(table, [tf.int64, "?", [0.5]], header=True),
            more.CsvDataset(
                table, [tf.int32, "?"], header=True, select_cols=[0, 1]
            ).ignore_errors(),
            more.make_csv_dataset(table, 2, label_name="size", shuffle_seed=1, num_epochs=3),
            more.make_csv_dataset(table, 2, select_columns=["name"], num_epochs=1, shuffle=False),
        ]
        return [observed(tf, dataset) for dataset in datasets]

    assert_same_result(program)


def test_saved_datasets_go_both_ways(tmp_path, reference) -> None:
    for writer, reader in (headrace, reference), (reference, headrace):
        path = str(tmp_path / writer.__name__)
        dataset = writer.data.Dataset.range(5).map(lambda x: {"x": x, "pair": ([0.5], "text")})
        dataset.save(path, "GZIP")
        loaded = reader.data.Dataset.load(path, compression="GZIP")
        found = [(x["x"], x["pair"][1]) for x in loaded.as_numpy_iterator()]
        assert found == [(number, b"text") for number in range(5)]
        assert loaded.element_spec["pair"][0].shape == [1] and len(loaded) == 5


def test_saved_functions_of_datasets_go_both_ways(tmp_path, reference) -> None:
    def result(writer, reader):
        def total(dataset):
            return dataset.map(writer.square).batch(2, True).reduce(np.zeros(2, int), writer.add)

        model, path = writer.Module(), str(tmp_path / writer.__name__)
        spec = writer.data.DatasetSpec(writer.TensorSpec([], writer.int64))
        model.total = writer.function(total, input_signature=[spec])
        writer.saved_model.save(model, path, signatures={})
        return reader.saved_model.load(path).total(reader.data.Dataset.range(4)).numpy().tolist()

    assert result(headrace, reference) == result(reference, headrace) == [4, 10]


def test_queues() -> None:
    def program(tf):
        named = tf.queue.FIFOQueue(5, [tf.int32, tf.string], [[2], []], ["x", "y"])
        named.enqueue_many({"x": [[1, 2], [3, 4], [5, 6]], "y": ["a", "b", "c"]})
        padding = tf.queue.PaddingFIFOQueue(5, tf.float32, [[None]])
        ranked = tf.queue.PriorityQueue(5, [tf.string], [[]])
        shuffled = tf.queue.RandomShuffleQueue(9, 2, tf.int32, [[]], seed=4)
        for n in (2, 0, 3):
            padding.enqueue([tf.ones([n])])
            ranked.enqueue([n, str(n)])
        shuffled.enqueue_many([tf.range(8)])
        early = [named.dequeue(), named.size(), shuffled.dequeue_many(6), ranked.dequeue_many(3)]
        for queue in (named, shuffled):
            queue.close()
        late = [named.dequeue_up_to(4), shuffled.dequeue_many(2), named.is_closed()]
        return early, late, tf.function(padding.dequeue_many)(3)

    assert_same_result(program)


@pytest.mark.parametrize("method, args", [("enqueue", [1]), ("dequeue_many", [2])])
def test_closed_queue(method: str, args: list[int]) -> None:
    def program(tf):
        queue = tf.queue.FIFOQueue(3, tf.int32, [[]])
        queue.enqueue(1)
        queue.close()
        getattr(queue, method)(*args)

    assert_same_error(program)
