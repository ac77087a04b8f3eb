"""Time a data-parallel training step in Headrace and in TensorFlow, and print the ratios.

    python benchmarks/replicas.py [ROW ...]

TF_PYTHON names an interpreter with TensorFlow. The rows with workers need the extras `mpi` and
`ray`. All run in a network namespace that has only loopback.
"""

import json
import os
import socket
import statistics
import subprocess
import sys
import time
from itertools import pairwise
from pathlib import Path

import numpy as np

BATCH = 64
# The widths of the layers: 38 kB and 25 MB of weights.
SMALL, LARGE = (64, 128, 10), (1024, 2048, 2048, 10)
# The kind of step, the model, and the steps in each of five timed windows.
ROWS = {
    "mirrored": ("mirrored", SMALL, 200),
    "mirrored_eager": ("mirrored_eager", SMALL, 20),
    "mirrored_25mb": ("mirrored", LARGE, 5),
    "parallel_device": ("parallel", SMALL, 40),
    "parallel_device_function": ("parallel_function", SMALL, 40),
    "workers_mpi": ("mpi", SMALL, 100),
    "workers_mpi_25mb": ("mpi", LARGE, 5),
    "workers_ray": ("ray", SMALL, 100),
    "workers_ray_25mb": ("ray", LARGE, 5),
}


def initial_weights(widths):
    rng = np.random.default_rng(0)
    shapes = pairwise(widths)
    return [rng.normal(0, rows**-0.5, (rows, columns)).astype("f") for rows, columns in shapes]


def half_batch(tf, widths, replica):
    rng = np.random.default_rng(replica + 1)
    x = rng.normal(size=(BATCH // 2, widths[0])).astype("f")
    return tf.constant(x), tf.constant(rng.integers(0, widths[-1], BATCH // 2))


def loss_and_gradients(tf, weights, x, labels):
    with tf.GradientTape() as tape:
        for weight in weights[:-1]:
            x = tf.nn.relu(tf.matmul(x, weight))
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, tf.matmul(x, weights[-1]))
        loss = tf.reduce_sum(losses) / BATCH
    return loss, tape.gradient(loss, weights)


def strategy_step(tf, strategy, widths, traced):
    with strategy.scope():
        weights = [tf.Variable(value) for value in initial_weights(widths)]
    batch = strategy.experimental_distribute_values_from_function(
        lambda context: half_batch(tf, widths, context.replica_id_in_sync_group)
    )

    def replica_step(x, labels):
        loss, grads = loss_and_gradients(tf, weights, x, labels)
        grads = tf.distribute.get_replica_context().all_reduce("SUM", grads)
        for weight, grad in zip(weights, grads, strict=True):
            weight.assign_sub(0.001 * grad)
        return loss

    def step(batch):
        return strategy.reduce("SUM", strategy.run(replica_step, batch), axis=None)

    step = tf.function(step) if traced else step
    return lambda: step(batch)


def parallel_step(tf, widths, traced):
    from tensorflow.python.distribute.parallel_device import parallel_device

    device = parallel_device.ParallelDevice(["/job:localhost/device:CPU:0", "CPU:1"])
    batch = device.pack([half_batch(tf, widths, replica) for replica in range(2)])
    with device:
        weights = [tf.Variable(value) for value in initial_weights(widths)]
    group = {"group_size": 2, "group_key": 1, "subdiv_offsets": [0]}

    def replica_step(x, labels):
        loss, grads = loss_and_gradients(tf, weights, x, labels)
        for key, (weight, grad) in enumerate(zip(weights, grads, strict=True), 1):
            total = tf.raw_ops.CollectiveReduce(
                input=grad, instance_key=key, merge_op="Add", final_op="Id", **group
            )
            weight.assign_sub(0.001 * total)
        return loss

    replica_step = tf.function(replica_step) if traced else replica_step

    def step():
        with device:
            loss = replica_step(*batch)
        return device.unpack(loss)[0]

    return step


def measure(row):
    """Workers have to take the same number of steps, so a window is a count and not a time."""
    import tensorflow as tf

    kind, widths, count = ROWS[row]
    if kind in ("mpi", "ray"):
        step = strategy_step(tf, tf.distribute.MultiWorkerMirroredStrategy(), widths, traced=True)
    else:
        halves = [tf.config.LogicalDeviceConfiguration()] * 2
        tf.config.set_logical_device_configuration(
            tf.config.list_physical_devices("CPU")[0], halves
        )
        if kind.startswith("mirrored"):
            step = strategy_step(tf, tf.distribute.MirroredStrategy(), widths, kind == "mirrored")
        else:
            step = parallel_step(tf, widths, traced=kind == "parallel_function")
    windows = []
    for _ in range(7):
        start = time.perf_counter()
        losses = [float(step()) for _ in range(count)]
        windows.append((time.perf_counter() - start) / count)
    os.write(1, json.dumps([statistics.median(windows[2:]) * 1e3, losses[-1]]).encode() + b"\n")


def run(row, on_headrace):
    """The milliseconds of a step, and the last loss."""
    ours = [sys.executable, "-m", "headrace", "run"]
    python = ours if on_headrace else [os.environ.get("TF_PYTHON", sys.executable)]
    command, kind = [*python, __file__, "--measure", row], ROWS[row][0]
    starts = [(command, {})]
    if kind == "mpi" and on_headrace:
        starts = [([Path(sys.executable).with_name("mpiexec"), "-n", "2", *command], {})]
    elif kind in ("mpi", "ray"):
        with (
            socket.create_server(("127.0.0.1", 0)) as a,
            socket.create_server(("127.0.0.1", 0)) as b,
        ):
            cluster = {"worker": [f"127.0.0.1:{each.getsockname()[1]}" for each in (a, b)]}
        tasks = [{"cluster": cluster, "task": {"type": "worker", "index": n}} for n in range(2)]
        starts = [(command, {"TF_CONFIG": json.dumps(task)}) for task in tasks]
    pipes = {"stdout": subprocess.PIPE, "stderr": None if on_headrace else subprocess.DEVNULL}
    processes = [subprocess.Popen(line, env=os.environ | extra, **pipes) for line, extra in starts]
    try:
        outputs = [process.communicate(timeout=300)[0] for process in processes]
    finally:
        for process in processes:
            process.terminate()
    return json.loads(outputs[0].splitlines()[-1])


def compare(rows):
    print("| Step | Headrace, ms | TensorFlow, ms | Speed-up |\n|---|--:|--:|--:|")
    for row in rows:
        (ours, our_loss), (theirs, their_loss) = run(row, True), run(row, False)
        np.testing.assert_allclose(our_loss, their_loss, rtol=1e-3, err_msg=row)
        print(f"| {row} | {ours:.3g} | {theirs:.3g} | {theirs / ours:.1f} |", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        measure(sys.argv[2])
    elif sys.argv[1:2] == ["--isolated"]:
        compare(sys.argv[2:] or ROWS)
    else:
        isolate = ["unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && "$@"']
        os.execvp(
            "unshare", [*isolate, "sh", sys.executable, __file__, "--isolated", *sys.argv[1:]]
        )
