"""Whole programs for test_remote_safety.py: `scenarios.py NAME ARGUMENT...` runs one function."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time

import numpy as np
import pytest

import headrace as tf


def start(*arguments, prefix=()):
    command = [*prefix, sys.executable, __file__, *map(str, arguments)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def listeners(*prefix):
    """The local address of every socket that waits for connections or datagrams."""
    lines = subprocess.check_output([*prefix, "ss", "-Hltun"], text=True).splitlines()
    return [line.split()[4] for line in lines]


def is_running(process):
    import psutil

    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def eventually(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


def server(address):
    made = tf.distribute.Server({"worker": [address]})
    print(made.target, flush=True)
    sys.stdin.read()


def client(address):
    tf.config.experimental_connect_to_host(address)
    with tf.device("/job:worker"):
        print(int(tf.constant(20) + 22), flush=True)
    sys.stdin.read()


def on_existing_ray():
    import ray

    from headrace.cluster.remote import node
    from headrace.cluster.remote.network import Address

    # Unlike `ray start`, this asks no metadata address about the machine.
    os.environ["RAY_AUTH_MODE"] = "token"
    with tempfile.TemporaryDirectory() as folder:
        (head,) = node.start_head(folder, Address("127.0.0.1", 0))
        ray.init(head.gcs_address, _node_ip_address="127.0.0.1")
        resolvers = tf.distribute.cluster_resolver
        strategy = tf.distribute.ParameterServerStrategy(
            resolvers.RayClusterResolver({"worker": 1, "ps": 1}, num_cpus=0)
        )
        coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)
        with strategy.scope():
            count = tf.Variable(0)
        step = tf.function(lambda: count.assign_add(1))
        assert coordinator.schedule(step).fetch() == 1

        with tf.device("/job:worker"), pytest.raises(tf.errors.UnavailableError):
            tf.function(lambda: tf.numpy_function(os._exit, [1], []))()
        assert coordinator.schedule(step).fetch() == 2

        os.environ["HEADRACE_START_TIMEOUT"] = "1"
        with pytest.raises(tf.errors.UnavailableError, match="no room for /job:big"):
            tf.config.experimental_connect_to_cluster(resolvers.RayClusterResolver({"big": 1}))
        ray.shutdown()
        head.kill_all_processes(check_alive=False, wait=True)


def ip(command, prefix=()):
    subprocess.run([*prefix, "ip", *command.split()], check=True)


def host(number):
    """A network namespace on this one's bridge. Returns the command prefix that enters it."""
    holder = subprocess.Popen(
        ["unshare", "--net", "sh", "-c", "echo; cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )
    holder.stdout.readline()
    inside = ["nsenter", f"--net=/proc/{holder.pid}/ns/net"]
    ip(f"link add name link{number} type veth peer name eth0 netns {holder.pid}")
    ip(f"link set link{number} master switch up")
    for command in "link set lo up", f"addr add 10.0.0.{number}/24 dev eth0", "link set eth0 up":
        ip(command, inside)
    return holder, inside


def two_more_hosts():
    ip("link set lo up")
    ip("link add name switch type bridge")
    ip("addr add 10.0.0.1/24 dev switch")
    ip("link set switch up")
    return {number: host(number) for number in (2, 3)}


def workers_on_two_hosts(*command):
    """Runs in a namespace of its own, and starts a worker on each of two others."""
    hosts, workers = two_more_hosts(), []
    cluster = {"worker": [f"10.0.0.{number}:2222" for number in hosts]}
    for index, (_, inside) in enumerate(hosts.values()):
        task = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
        limited = [*inside, "timeout", "170", *command]
        workers.append(subprocess.Popen(limited, env=os.environ | {"TF_CONFIG": task}))
    sys.exit(max(abs(worker.wait()) for worker in workers))


def three_hosts():
    """Runs in a namespace of its own, as the client's host."""
    hosts = two_more_hosts()
    addresses = [f"10.0.0.{number}:2222" for number in hosts]
    servers = [start("server", f"10.0.0.{n}:2222", prefix=hosts[n][1]) for n in hosts]
    cluster = tf.train.ClusterSpec({"chief": ["10.0.0.1:2222"], "worker": addresses})
    tf.config.experimental_connect_to_cluster(cluster, "chief")

    value = np.random.default_rng(0).normal(size=(500, 500))
    with tf.device("/job:worker/task:0"):
        near = tf.Variable(value)
    with tf.device("/job:worker/task:1"):
        far = tf.Variable(near * 2)
    np.testing.assert_array_equal(far.numpy(), value * 2)
    found = {"switch": listeners(), "eth0": listeners(*hosts[2][1]) + listeners(*hosts[3][1])}
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", 2222))

    ip("link set link3 down")
    with pytest.raises(tf.errors.UnavailableError, match="/job:worker/replica:0/task:1"):
        far.numpy()
    np.testing.assert_array_equal(near.assign_add(value).numpy(), value * 2)

    ip("link set link3 up")
    tf.config.experimental_connect_to_cluster(cluster, "chief")
    with tf.device("/job:worker/task:1"):
        np.testing.assert_array_equal((near + 0).numpy(), value * 2)
    for process in servers:
        process.communicate()
    print(json.dumps(found))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
