"""ClusterSpec and the resolvers, which need no network."""

import json
import os
import pickle

import pytest

import headrace
from parity import assert_same, assert_same_error, assert_same_result

JOBS = {"worker": {3: "a:1", 1: "b:2"}, "ps": ("c:3", "d:4"), "spare": []}
SLURM = {
    "SLURM_PROCID": "3",
    "SLURM_STEP_NUM_TASKS": "5",
    "SLURM_STEP_NODELIST": "n[08-09],m1",
    "SLURM_STEP_TASKS_PER_NODE": "2(x2),1",
    "CUDA_VISIBLE_DEVICES": "",
}


def described(resolver):
    cluster = resolver.cluster_spec()
    return cluster.as_dict(), resolver.task_type, resolver.task_id, resolver.rpc_layer


def test_cluster_spec():
    def program(tf):
        spec = tf.train.ClusterSpec(JOBS)
        again = tf.train.ClusterSpec(spec.as_cluster_def())
        return (
            (repr(spec), spec.as_dict(), spec.jobs, tf.train.ClusterSpec(spec).jobs),
            (spec.job_tasks("worker"), spec.task_indices("worker"), spec.num_tasks("worker")),
            spec.as_cluster_def().SerializeToString(deterministic=True),
            (again == spec, spec == JOBS, bool(tf.train.ClusterSpec({}))),
            pickle.loads(pickle.dumps(spec)).task_address("ps", 1),
        )

    assert_same_result(program)


@pytest.mark.parametrize("cluster", [3, {"a": 3}, {"a": "h:1"}, {1: ["h:1"]}, {"a": [1]}])
def test_malformed_cluster(cluster):
    assert_same_error(lambda tf: tf.train.ClusterSpec(cluster))


def test_missing_job_or_task():
    assert_same_error(lambda tf: tf.train.ClusterSpec(JOBS).num_tasks("chief"))
    assert_same_error(lambda tf: tf.train.ClusterSpec(JOBS).task_address("worker", 0))


@pytest.mark.parametrize("other", [JOBS, {"ps": ["z:1"], "worker": ["q:1"], "chief": ["c:9"]}])
def test_simple_and_union(other):
    def program(tf):
        resolvers = tf.distribute.cluster_resolver
        first = resolvers.SimpleClusterResolver(
            tf.train.ClusterSpec(JOBS), "m", "ps", 1, rpc_layer="grpc"
        )
        second = resolvers.SimpleClusterResolver(tf.train.ClusterSpec(other))
        union = resolvers.UnionResolver(first, second)
        masters = first.master(), first.master("worker", 1, "x"), union.master("ps", 2)
        return described(first), described(union), masters, union.master(), union.environment

    assert_same(program)


@pytest.mark.parametrize(
    "config",
    [
        {},
        {
            "cluster": {"w": ["a:1", "b:1"]},
            "task": {"type": "w", "index": "1"},
            "rpc_layer": "grpc",
        },
        {"cluster": {"w": ["a:1"]}, "task": {"type": "w", "index": 0}},
        {"cluster": {"w": ["a:1", "b:1"]}, "session_master": "elsewhere"},
        {"cluster": {"w": ["a:1", "b:1"]}},
    ],
)
def test_tf_config(config, monkeypatch):
    monkeypatch.setenv("TF_CONFIG", json.dumps(config))

    def program(tf):
        resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
        return described(resolver), resolver.master()

    assert_same(program)


@pytest.mark.parametrize("text", ["{'cluster': {}}", "[]", '{"task": 0}'])
def test_malformed_tf_config_is_named(text, monkeypatch):
    monkeypatch.setenv("TF_CONFIG", text)
    with pytest.raises(ValueError, match="TF_CONFIG"):
        headrace.distribute.cluster_resolver.TFConfigClusterResolver().cluster_spec()


@pytest.mark.parametrize(
    "options",
    [
        {"gpus_per_node": 4, "jobs": {"worker": 4, "ps": 1}, "port_base": 100},
        {"gpus_per_node": 6, "gpus_per_task": 2, "tasks_per_node": {"a": 2, "b": 3}},
        {"gpus_per_node": 2, "jobs": {"worker": 2}},
        {"gpus_per_node": 1, "gpus_per_task": 1},
    ],
)
def test_slurm(options, monkeypatch):
    def program(tf):
        for name, value in SLURM.items():
            monkeypatch.setenv(name, value)
        resolver = tf.distribute.cluster_resolver.SlurmClusterResolver(**options)
        place = described(resolver), resolver.master(), resolver.get_task_info()
        return place, resolver.num_accelerators(), os.environ["CUDA_VISIBLE_DEVICES"]

    assert_same(program)


def test_slurm_without_gpus(monkeypatch):
    for name, value in (SLURM | {"SLURM_STEP_NODELIST": "r[1-3]n[007]"}).items():
        monkeypatch.setenv(name, value)
    cluster = headrace.distribute.cluster_resolver.SlurmClusterResolver().cluster_spec()
    hosts = ["r1n007:8888", "r1n007:8889", "r2n007:8888", "r2n007:8889", "r3n007:8888"]
    assert cluster.as_dict() == {"worker": hosts}
