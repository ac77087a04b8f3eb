"""How batches are shared among the replicas of one process."""

import pytest

import headrace
from headrace.pipeline.dealing import sharded_by_file
from headrace.pipeline.plan import plan_in
from parity import assert_same_result

pytestmark = pytest.mark.usefixtures("logical_cpus")


def three(tf):
    devices = ["CPU:0", "CPU:1", "CPU:2"]
    return tf.distribute.MirroredStrategy(devices, tf.distribute.ReductionToOneDevice())


DATASETS = {
    "short last batch": lambda tf: tf.data.Dataset.range(8).batch(7),
    "static": lambda tf: tf.data.Dataset.range(25).batch(6, drop_remainder=True),
    "static and uneven": lambda tf: tf.data.Dataset.range(17).batch(4, drop_remainder=True),
    "nested": lambda tf: tf.data.Dataset.range(9).map(lambda x: (x, {"y": [x, -x]})).batch(2),
}


@pytest.mark.parametrize("name", DATASETS)
@pytest.mark.parametrize("from_function", [False, True])
def test_elements(name, from_function):
    def program(tf):
        strategy, dataset = three(tf), DATASETS[name](tf)
        if from_function:
            distributed = strategy.distribute_datasets_from_function(lambda context: dataset)
        else:
            distributed = strategy.experimental_distribute_dataset(dataset)
        specs = [leaf._value_specs[0].shape for leaf in tf.nest.flatten(distributed.element_spec)]
        elements = [strategy.experimental_local_results(x) for x in distributed]
        assert tf is not headrace or distributed.cardinality == len(elements)
        return elements, specs

    assert_same_result(program)


def test_ragged_and_sparse_batches():
    tf, strategy = headrace, three(headrace)
    rows = tf.ragged.constant([[1], [], [2, 3], [4]])
    dataset = tf.data.Dataset.from_tensor_slices((rows, rows.to_sparse())).batch(2)

    def listed(distributed):
        elements = map(strategy.experimental_local_results, distributed)
        return [[(r.to_list(), list(s.values.numpy())) for r, s in parts] for parts in elements]

    nothing = [], []
    assert listed(strategy.experimental_distribute_dataset(dataset)) == [
        [([[1]], [1]), ([[]], []), nothing],
        [([[2, 3]], [2, 3]), ([[4]], [4]), nothing],
    ]
    assert listed(strategy.distribute_datasets_from_function(lambda context: dataset)) == [
        [([[1], []], [1]), ([[2, 3], [4]], [2, 3, 4]), nothing]
    ]


def test_a_dataset_for_each_replica():
    def program(tf):
        d, strategy = tf.distribute, three(tf)
        options = d.InputOptions(experimental_replication_mode=d.InputReplicationMode.PER_REPLICA)

        def make(context):
            numbers = tf.data.Dataset.range(8)
            share = numbers.shard(context.num_input_pipelines, context.input_pipeline_id)
            return share.batch(context.get_per_replica_batch_size(6))

        distributed = strategy.distribute_datasets_from_function(make, options)
        return [strategy.experimental_local_results(x) for x in distributed]

    assert_same_result(program)


def test_reading_in_functions():
    def program(tf):
        strategy = three(tf)
        distributed = strategy.experimental_distribute_dataset(tf.data.Dataset.range(11).batch(4))

        def total(x):
            return strategy.reduce("SUM", strategy.run(tf.square, (x,)), 0)

        @tf.function
        def loop(batches):
            result = tf.constant(0, tf.int64)
            for x in batches:
                result += total(x)
            return result

        iterator = iter(distributed)
        first = tf.function(lambda iterator: total(next(iterator)))(iterator)
        second = total(iterator.get_next_as_optional().get_value())
        kinds = tf.distribute.DistributedDataset, tf.distribute.DistributedIterator
        is_kind = list(map(isinstance, (distributed, iterator), kinds))
        return first, second, loop(iterator), loop(distributed), is_kind

    assert_same_result(program)


def test_an_iterator_resumes_from_a_checkpoint(tmp_path):
    tf, strategy = headrace, three(headrace)
    distributed = strategy.experimental_distribute_dataset(tf.data.Dataset.range(9).batch(3))
    first, second = iter(distributed), iter(distributed)
    next(first)
    path = tf.train.Checkpoint(batches=first).write(str(tmp_path / "ckpt"))
    tf.train.Checkpoint(batches=second).read(path).assert_consumed()
    assert [strategy.gather(x, 0).numpy().tolist() for x in second] == [[3, 4, 5], [6, 7, 8]]


@pytest.mark.parametrize("listed", [False, True])
def test_workers_get_different_files(tmp_path, listed):
    tf, paths = headrace, [tmp_path / f"{number}.txt" for number in range(3)]
    for path in paths:
        path.write_text(f"{path.stem}a\n{path.stem}b\n")
    names = tf.data.Dataset.list_files(str(tmp_path / "*")) if listed else list(map(str, paths))
    plan = plan_in(tf.data.TextLineDataset(names).shuffle(4)._variant_tensor._array)
    shares = [sorted(x.item() for (x,) in sharded_by_file(plan, 2, n).open()) for n in range(2)]
    assert shares == [[b"0a", b"0b", b"2a", b"2b"], [b"1a", b"1b"]]
    assert sharded_by_file(plan, 4, 0) is None
