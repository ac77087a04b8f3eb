"""What communication costs between processes of this machine, and a model of up to 64 workers.

    unshare --net --map-root-user sh -c 'ip link set lo up && python benchmarks/communication.py'

It needs the extras `ray` and `mpi`. The model's assumptions are arguments: see --help.
"""

import argparse
import json
import math
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import headrace as tf

SMALL, LARGE = 4, 25_000_000
WORKERS = (2, 4, 8, 16, 32, 64)


def best(action: Callable[[], object], repeats: int, windows: int = 5) -> float:
    """Seconds for a call. The count is fixed, so that all workers make the same collectives."""
    action()
    times = []
    for _ in range(windows):
        start = time.perf_counter()
        for _ in range(repeats):
            action()
        times.append((time.perf_counter() - start) / repeats)
    return min(times)


def floats(size: int) -> np.ndarray:
    return np.ones(size // 4, np.float32)


def measure_tasks() -> dict[str, float]:
    servers = [tf.distribute.Server.create_local_server() for _ in range(2)]
    cluster = tf.train.ClusterSpec({"worker": [servers[0].target], "ps": [servers[1].target]})
    strategy = tf.distribute.ParameterServerStrategy(
        tf.distribute.cluster_resolver.SimpleClusterResolver(cluster)
    )
    coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)
    with strategy.scope():
        small, large = tf.Variable(floats(SMALL)), tf.Variable(floats(LARGE))
    x, local, double = tf.constant(1.0), tf.constant(floats(LARGE)), tf.function(lambda x: x * 2)
    update = tf.function(lambda w: w.assign_sub(w * 1e-9, read_value=False))

    def chain() -> None:
        y = x
        for _ in range(50):
            y = y + x
        y.numpy()

    def steps(w: tf.Variable, count: int) -> None:
        for _ in range(count):
            coordinator.schedule(update, (w,))
        coordinator.join()

    with tf.device("/job:worker"):
        found = {
            "An op, and reading its result": best(lambda: (x + x).numpy(), 50),
            "An op in a chain": best(chain, 1) / 50,
            "A function, and reading its result": best(lambda: double(x).numpy(), 50),
            "25 MB from the client to a task": best(lambda: tf.identity(local)[0].numpy(), 2),
            "25 MB from task to task": best(lambda: tf.identity(large)[0].numpy(), 2),
        }
    found["25 MB from a task to the client"] = best(large.numpy, 2)
    found["A parameter server step of 4 bytes"] = best(lambda: steps(small, 20), 1) / 20
    start = time.process_time()
    steps(small, 100)
    found["The coordinator's processor time for it"] = (time.process_time() - start) / 100
    found["A parameter server step of 25 MB"] = best(lambda: steps(large, 2), 1) / 2
    return found


def measure_collectives() -> list[float]:
    strategy = tf.distribute.MultiWorkerMirroredStrategy()

    def all_reduce(x: tf.Tensor) -> tf.Tensor:
        return tf.distribute.get_replica_context().all_reduce("SUM", x)

    step = tf.function(lambda x: strategy.run(all_reduce, (x,)))
    small, large = tf.constant(floats(SMALL)), tf.constant(floats(LARGE))
    return [best(lambda: step(small), 50), best(lambda: step(large), 2)]


def measured_in(part: str, prefix: list[str], environments: list[dict[str, str]]):
    command = [*prefix, sys.executable, __file__, "--part", part]
    processes = [
        subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | environment)
        for environment in environments
    ]
    outputs = [process.communicate()[0] for process in processes]
    return json.loads(outputs[0].splitlines()[0])


def tf_configs() -> list[dict[str, str]]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    cluster = {"worker": [f"localhost:{port + number}" for number in range(2)]}
    tasks = [{"type": "worker", "index": number} for number in range(2)]
    return [{"TF_CONFIG": json.dumps({"cluster": cluster, "task": task})} for task in tasks]


def efficiencies(costs: dict[str, float], workers: int, given: argparse.Namespace) -> list[float]:
    """The share of their time in which workers compute: with MPI, Ray and parameter servers."""
    compute, latency = given.compute_ms / 1e3, given.latency_us / 1e6
    scale, on_link = given.model_mb * 1e6 / LARGE, given.model_mb * 8e-3 / given.link_gbit

    def all_reduce(engine: str, rounds: float) -> float:
        small, large = (costs[f"All-reduce of {size} on {engine}"] for size in ("4 bytes", "25 MB"))
        volume = 2 * (workers - 1) / workers
        return rounds * (small + latency) + volume * (scale * (large - small) + on_link)

    # MPI takes two rounds for each doubling. On Ray, one actor hears from every worker three times.
    mpi, ray = all_reduce("MPI", 2 * math.log2(workers)), all_reduce("Ray", 3 * workers / 2)
    small, large = (costs[f"A parameter server step of {size}"] for size in ("4 bytes", "25 MB"))
    copying, servers = scale * (large - small), given.servers
    steps_per_second = min(
        workers / (compute + servers * (small + 6 * latency) + copying + 2 * on_link),
        # The coordinator starts a read and an update on each server, and the worker's part.
        3 / ((2 * servers + 1) * costs["The coordinator's processor time for it"]),
        servers / max(on_link, copying / 2),
    )
    return [
        compute / (compute + mpi),
        compute / (compute + ray),
        steps_per_second * compute / workers,
    ]


def main() -> None:
    parser = argparse.ArgumentParser(formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--compute-ms", type=float, default=200, help="a worker's step alone")
    parser.add_argument("--model-mb", type=float, default=25, help="the size of the gradients")
    parser.add_argument("--link-gbit", type=float, default=25, help="each host's link, each way")
    parser.add_argument("--latency-us", type=float, default=50, help="between two hosts")
    parser.add_argument("--servers", type=int, default=4, help="parameter servers")
    parser.add_argument("--part", choices=["tasks", "collectives"], help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.part:
        found = measure_tasks() if given.part == "tasks" else measure_collectives()
        sys.stdout.write(json.dumps(found) + "\n")
        return

    costs = measured_in("tasks", [], [{}])
    mpiexec = [str(Path(sys.executable).with_name("mpiexec")), "-n", "2"]
    for engine, prefix, environments in ("MPI", mpiexec, [{}]), ("Ray", [], tf_configs()):
        small, large = measured_in("collectives", prefix, environments)
        costs[f"All-reduce of 4 bytes on {engine}"] = small
        costs[f"All-reduce of 25 MB on {engine}"] = large
    print("| Measured, on one machine | ms |\n|---|--:|")
    for name, seconds in costs.items():
        print(f"| {name} | {seconds * 1e3:.3g} |")
    print("\n| Workers (a model) | MPI | Ray | Parameter servers |\n|--:|--:|--:|--:|")
    for workers in WORKERS:
        shares = " | ".join(f"{share:.0%}" for share in efficiencies(costs, workers, given))
        print(f"| {workers} | {shares} |")


if __name__ == "__main__":
    main()
