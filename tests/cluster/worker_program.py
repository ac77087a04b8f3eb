"""What each worker of test_workers.py runs: `worker_program.py SCENARIO FOLDER`.

It leaves its result, or the error that stopped it, in FOLDER/<its index>.json.
"""

import json
import os
import pathlib
import signal
import subprocess
import sys
import time

import numpy as np

import headrace as tf

STEPS, BATCH = 6, 6
FOLDER = pathlib.Path(sys.argv[-1])


def train(strategy, die_at=None):
    """SGD with momentum, from the checkpoint if there is one. One weight is large."""
    task = strategy.cluster_resolver.task_id or 0
    x = np.random.default_rng(0).normal(size=(STEPS * BATCH - 4, 8)).astype("float32")
    own, state = np.random.default_rng(task), tf.Module()
    with strategy.scope():
        shapes = (8, 3000), (3000,), ()
        state.weights = [tf.Variable(own.normal(0, 0.1, s), dtype=tf.float32) for s in shapes]
        state.momenta = [tf.Variable(tf.zeros(shape)) for shape in shapes]
        state.seen = tf.Variable(0, synchronization=3, aggregation=tf.VariableAggregation.SUM)
    dataset = tf.data.Dataset.from_tensor_slices(x).batch(BATCH)
    state.batches = iter(strategy.experimental_distribute_dataset(dataset))
    checkpoint, prefix = tf.train.Checkpoint(state), FOLDER / f"state{task}"
    if prefix.with_suffix(".index").exists():
        checkpoint.read(str(prefix)).assert_consumed()

    def die(seen):
        if task == 1 and die_at is not None and seen >= die_at:
            os.kill(os.getpid(), signal.SIGKILL)

    def replica_step(x):
        w, v, b = state.weights
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum((tf.linalg.matvec(tf.tanh(x @ w), v) + b - x[:, 0]) ** 2) / BATCH
        tf.numpy_function(die, [state.seen], [])
        grads = tf.distribute.get_replica_context().all_reduce(
            "SUM", tape.gradient(loss, [w, v, b])
        )
        for weight, momentum, grad in zip(state.weights, state.momenta, grads, strict=True):
            weight.assign_sub(0.002 * momentum.assign(0.9 * momentum + grad))
        state.seen.assign_add(tf.shape(x)[0])

    step = tf.function(lambda x: strategy.run(replica_step, (x,)))
    for batch in state.batches:
        step(batch)
        checkpoint.write(str(prefix))
    w, v, b = (weight.numpy() for weight in state.weights)
    return [*w[:, -1].tolist(), *v[:5].tolist(), float(b), int(state.seen)]


def collectives(strategy):
    task, count = strategy.cluster_resolver.task_id, strategy.num_replicas_in_sync
    options = tf.distribute.experimental.CommunicationOptions(bytes_per_pack=8)
    mixed = [tf.constant([task, 1]), tf.constant(0.5 * task, tf.float16), tf.fill([2, 1], task)]
    pairs = [(value, value) for value in mixed]
    slices = tf.IndexedSlices(tf.ones([task + 1]), tf.range(task + 1), tf.constant([3]))
    uneven = strategy.distribute_datasets_from_function(
        lambda context: tf.data.Dataset.range(context.input_pipeline_id * 2).batch(2, True)
    )
    if task == 0:
        for number in range(count):
            (FOLDER / f"{number}.txt").write_text(f"{number}\n")
    strategy.reduce("SUM", 0, None)
    files = tf.data.TextLineDataset([str(FOLDER / f"{n}.txt") for n in range(count)]).batch(count)
    found = {
        "packs": strategy.extended.batch_reduce_to("SUM", pairs, options),
        "mean": strategy.reduce("MEAN", tf.range(task + 1.0), 0),
        "columns": strategy.gather(tf.fill([2, task], task), -1),
        "slices": tf.convert_to_tensor(strategy.reduce("SUM", slices, None)),
        "uneven": [strategy.gather(x, 0) for x in uneven],
        "files": [
            tf.strings.to_number(strategy.gather(x, 0))
            for x in strategy.experimental_distribute_dataset(files)
        ][:1],
    }
    found = tf.nest.map_structure(lambda x: x.numpy().tolist(), found)
    try:
        strategy.reduce("SUM", tf.ones(task), None)
    except tf.errors.InvalidArgumentError as error:
        found["mismatch"] = str(error)
    return found | {"trained": train(strategy)}


def lose(strategy, lost, end):
    strategy.reduce("SUM", 1, None)
    if strategy.cluster_resolver.task_id == lost:
        end()
    options = tf.distribute.experimental.CommunicationOptions(timeout_seconds=1)
    strategy.extended.reduce_to("SUM", 1, "CPU:0", options if end is stall else None)


def stall():
    while not (FOLDER / "0.json").exists():
        time.sleep(0.05)
    sys.exit()


def cut_link(strategy):
    large = tf.range(100_000) + strategy.cluster_resolver.task_id
    np.testing.assert_array_equal(strategy.reduce("SUM", large, None), 2 * np.arange(100_000) + 1)
    lose(strategy, 1, lambda: subprocess.run(["ip", "link", "set", "eth0", "down"], check=True))


def fit(strategy):
    keras, rng = tf.keras, np.random.default_rng(0)
    keras.utils.set_random_seed(0)
    x, y = rng.normal(size=(16, 3)), rng.normal(size=(16, 1))
    with strategy.scope():
        model = keras.Sequential([keras.Input([3]), keras.layers.Dense(1)])
        model.compile(keras.optimizers.Adam(0.1), "mse")
    losses = model.fit(x, y, 4, epochs=2, shuffle=False, verbose=0).history["loss"]
    return [*losses, model.evaluate(x, y, verbose=0), *model.predict(x, 4, 0).ravel().tolist()]


SCENARIOS = {
    "collectives": collectives,
    "train": train,
    "kill in a step": lambda strategy: train(strategy, die_at=BATCH),
    "raise": lambda strategy: lose(strategy, 1, lambda: 1 / 0),
    "kill the first": lambda s: lose(s, 0, lambda: os.kill(os.getpid(), signal.SIGKILL)),
    "stall": lambda strategy: lose(strategy, 1, stall),
    "cut a link": cut_link,
    "fit": fit,
}

if __name__ == "__main__":
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    try:
        report = SCENARIOS[sys.argv[1]](strategy)
    except tf.errors.OpError as error:
        report = f"{type(error).__name__}: {error}"
    (FOLDER / f"{strategy.cluster_resolver.task_id or 0}.json").write_text(json.dumps(report))
