"""Optimised plans behave as plain ones, positions can be saved, and nothing is left running."""

import gc
import itertools
import os
import random
import threading
import tracemalloc
from collections.abc import Iterator
from typing import Any

import numpy as np
import pytest

import headrace as tf
from headrace.core.registry import OPS
from headrace.pipeline.plan import Debugging

Dataset = tf.data.Dataset


def fails_on_sevens(x):
    return x + 0 * (1 // (x % 7))


# Each keeps the elements int64 scalars. `n` is a number from 1 to 6.
STAGES = [
    lambda d, n: d.map(lambda x: x * 3 + 1),
    lambda d, n: d.map(fails_on_sevens),
    lambda d, n: d.map(fails_on_sevens, num_parallel_calls=n),
    lambda d, n: d.shuffle(n * 3, seed=n),
    lambda d, n: d.shuffle(n, seed=n).repeat(2),
    lambda d, n: d.skip(n),
    lambda d, n: d.take(n * 15),
    lambda d, n: d.prefetch(n),
    lambda d, n: d.batch(n).unbatch(),
    lambda d, n: d.concatenate(Dataset.range(n)),
    lambda d, n: d.filter(lambda x: x % 5 > 0),
    lambda d, n: Dataset.zip(d, Dataset.range(70)).shuffle(n, seed=1).map(tf.add),
    lambda d, n: d.flat_map(lambda x: Dataset.range(x, x + x % 3)),
    lambda d, n: d.interleave(lambda x: Dataset.from_tensors(x).repeat(2), n, 1),
    lambda d, n: d.window(n).flat_map(lambda window: window),
    lambda d, n: d.group_by_window(lambda x: x % 3, lambda _, window: window, n),
    lambda d, n: d.scan(np.int64(0), lambda total, x: (total + x, total)),
    lambda d, n: d.shard(2, n % 2).unique(),
    lambda d, n: d.cache(),
    lambda d, n: Dataset.sample_from_datasets([d, Dataset.range(n)], seed=n),
]


def random_pipeline(seed: int) -> Any:
    rng = random.Random(seed)
    dataset = rng.choice([Dataset.range, lambda n: Dataset.from_tensor_slices(np.arange(n))])(80)
    for stage in [STAGES[seed % len(STAGES)], *rng.choices(STAGES[:12], k=2)][
        :: rng.choice([1, -1])
    ]:
        dataset = stage(dataset, rng.randint(1, 6))
    return dataset.batch(rng.randint(1, 9), drop_remainder=rng.random() < 0.3)


def outcomes(iterator: Iterator[Any]) -> Iterator[Any]:
    """The elements, with the class of each error in its place."""
    while True:
        try:
            yield np.asarray(next(iterator)).tolist()
        except StopIteration:
            return
        except tf.errors.OpError as error:
            yield type(error)


@pytest.mark.parametrize("seed", range(2 * len(STAGES)))
def test_optimised_plan_gives_what_the_plain_one_does(seed: int, monkeypatch) -> None:
    optimised, plain = random_pipeline(seed), random_pipeline(seed)
    found = [list(outcomes(iter(optimised))) for _ in range(2)]
    monkeypatch.setattr(Debugging, "on", True)
    assert found == [list(outcomes(iter(plain))) for _ in range(2)]


@pytest.mark.parametrize("seed", range(len(STAGES)))
def test_restored_iterator_goes_on_where_the_saved_one_was(seed: int) -> None:
    saved = random_pipeline(seed).repeat(2).as_numpy_iterator()
    assert list(itertools.islice(outcomes(saved), 1 + seed % 7))
    restored = random_pipeline(seed).repeat(2).as_numpy_iterator()
    restored.restore(saved.save())
    assert list(outcomes(restored)) == list(outcomes(saved))


def test_a_position_in_another_pipeline_is_refused() -> None:
    state = Dataset.range(5).batch(2).as_numpy_iterator().save()
    with pytest.raises(tf.errors.InvalidArgumentError, match="Range, Batch"):
        Dataset.range(5).as_numpy_iterator().restore(state)


def write_examples(path: Any, count: int) -> str:
    with tf.io.TFRecordWriter(str(path)) as writer:
        for number in range(count):
            example = tf.train.Example()
            example.features.feature["n"].int64_list.value.append(number)
            example.features.feature["filler"].bytes_list.value.append(b"." * 200)
            writer.write(example.SerializeToString())
    return str(path)


def numbers(path: Any) -> Any:
    schema = {"n": tf.io.FixedLenFeature([], tf.int64)}
    return tf.data.TFRecordDataset(path).map(lambda r: tf.io.parse_single_example(r, schema)["n"])


def test_checkpoint_keeps_a_position_in_files(tmp_path) -> None:
    paths = [write_examples(tmp_path / name, 300) for name in "ab"]
    first, second = (iter(numbers(paths).shuffle(20).batch(70).prefetch(2)) for _ in range(2))
    assert len(list(itertools.islice(first, 5))) == 5
    prefix = tf.train.Checkpoint(data=first).write(str(tmp_path / "state"))
    tf.train.Checkpoint(data=second).read(prefix).assert_consumed()
    assert list(outcomes(second)) == list(outcomes(first)) != []


def test_examples_are_parsed_a_batch_at_a_time(tmp_path, monkeypatch) -> None:
    op, sizes = OPS["ParseExampleV2"], []
    kernel = op.numpy_kernel

    def counting(records, *args, **kwargs):
        sizes.append(records.size)
        return kernel(records, *args, **kwargs)

    monkeypatch.setattr(op, "numpy_kernel", counting)
    batches = numbers(write_examples(tmp_path / "a", 100)).batch(40)
    assert np.concatenate(list(batches)).tolist() == list(range(100))
    assert sizes == [40, 40, 20]


def test_records_before_a_corrupt_one_are_delivered(tmp_path) -> None:
    write_examples(path := tmp_path / "a", 10)
    data = bytearray(path.read_bytes())
    data[len(data) * 15 // 20] ^= 1
    path.write_bytes(data)
    dataset, lost = numbers([path, write_examples(tmp_path / "b", 2)]), tf.errors.DataLossError
    assert list(outcomes(iter(dataset))) == [*range(7), lost, 0, 1]
    assert list(outcomes(iter(dataset.batch(4)))) == [[0, 1, 2, 3], [4, 5, 6], lost, [0, 1]]


def test_streaming_takes_no_more_memory_for_more_records(tmp_path) -> None:
    def peak(dataset: Any) -> int:
        tracemalloc.start()
        try:
            assert sum(1 for _ in dataset)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    write_examples(path := tmp_path / "short", 3000)
    (tmp_path / "long").write_bytes(path.read_bytes() * 10)
    short, long = (tf.data.TFRecordDataset(tmp_path / n).batch(64) for n in ("short", "long"))
    assert peak(long) < 1.5 * peak(short)


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="It counts open files in /proc.")
@pytest.mark.parametrize("fails", [False, True])
def test_abandoned_iterator_releases_threads_and_files(tmp_path, fails: bool) -> None:
    def in_python(n):
        return tf.numpy_function(lambda x: 1 // int(x != 2) if fails else x, [n], tf.int64)

    dataset = numbers(write_examples(tmp_path / "a", 50)).map(in_python, 2).prefetch(2)
    gc.collect()
    gc.disable()
    try:
        threads, files = set(threading.enumerate()), len(os.listdir("/proc/self/fd"))
        iterator = iter(dataset)
        assert len(list(itertools.islice(outcomes(iterator), 4))) == 4
        started = set(threading.enumerate()) - threads
        assert len(started) == 3 and len(os.listdir("/proc/self/fd")) == files + 1
        del iterator
        for thread in started:
            thread.join(10)
        assert not any(thread.is_alive() for thread in started)
        assert len(os.listdir("/proc/self/fd")) == files
    finally:
        gc.enable()


def test_parallel_calls_overlap() -> None:
    meeting = threading.Barrier(3, timeout=10)

    def meet(x):
        meeting.wait()
        return x

    dataset = Dataset.range(6).map(lambda x: tf.numpy_function(meet, [x], tf.int64), 3)
    assert list(dataset.as_numpy_iterator()) == list(range(6))


CLEAN = 'id,name\n1,"a,b"\n2,é\n'.encode()


@pytest.mark.parametrize(
    "data", [CLEAN.replace(b"\n", b"\r\n"), b"\xef\xbb\xbf" + CLEAN, CLEAN.rstrip()]
)
def test_text_as_windows_saves_it(tmp_path, data: bytes) -> None:
    (path := tmp_path / "table.csv").write_bytes(data)
    assert list(tf.data.TextLineDataset(path).as_numpy_iterator()) == CLEAN.splitlines()
    (batch,) = tf.data.experimental.make_csv_dataset(str(path), 9, num_epochs=1, shuffle=False)
    columns = {name: column.numpy().tolist() for name, column in batch.items()}
    assert columns == {"id": [1, 2], "name": [b"a,b", "é".encode()]}


def test_a_bad_csv_row_is_named(tmp_path) -> None:
    (path := tmp_path / "table.csv").write_text("1,2\n3,x\n\n5,6\n")
    rows = iter(tf.data.experimental.CsvDataset(path, [0, 0]))
    assert next(outcomes(rows)) == [1, 2]
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"Row 2 of .*table\.csv"):
        next(rows)
    assert list(outcomes(rows)) == [[5, 6]]


@pytest.mark.parametrize("kept", ["cache", "snapshot"])
def test_elements_kept_in_files_are_computed_once(tmp_path, kept: str) -> None:
    calls = []

    def noted(x):
        calls.append(x)
        return x * 2

    def pipeline() -> Any:
        doubled = Dataset.range(3).map(lambda x: tf.numpy_function(noted, [x], tf.int64))
        return getattr(doubled, kept)(str(tmp_path / "kept"))

    assert [list(pipeline().as_numpy_iterator()) for _ in range(2)] == [[0, 2, 4]] * 2
    assert calls == [0, 1, 2]


def test_an_unfinished_pass_leaves_no_cache(tmp_path) -> None:
    dataset = Dataset.range(5).cache(str(tmp_path / "kept"))
    assert list(dataset.take(2).as_numpy_iterator()) == [0, 1]
    assert not os.listdir(tmp_path)


def test_fingerprint_follows_what_is_computed() -> None:
    prints = [int(Dataset.range(3).map(lambda x, n=n: x + n).fingerprint()) for n in (1, 1, 2)]
    assert prints[0] == prints[1] != prints[2]


def test_debug_mode_runs_functions_eagerly(monkeypatch) -> None:
    monkeypatch.setattr(Debugging, "on", False)
    tf.data.experimental.enable_debug_mode()
    seen = []
    assert len(list(Dataset.range(2).map(lambda x: seen.append(x) or x))) == 2
    assert [x.numpy() for x in seen[1:]] == [0, 1]


def test_queue_hands_elements_between_threads() -> None:
    queue = tf.queue.FIFOQueue(2, tf.int32, [[]])
    writer = threading.Thread(target=lambda: (queue.enqueue_many([tf.range(7)]), queue.close()))
    writer.start()
    batches = [queue.dequeue_up_to(5).numpy().tolist() for _ in range(2)]
    writer.join()
    assert batches == [[0, 1, 2, 3, 4], [5, 6]]
