"""What servers, strategies and partitioners check before any cluster starts."""

import importlib.util

import pytest

import headrace
from headrace.cluster.remote import network
from parity import assert_same, assert_same_error

needs_ray = pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="needs the extra `ray`")
JOBS = {"worker": ["localhost:0", "localhost:0"], "ps": ["localhost:0"]}


@pytest.mark.parametrize("size", [0, 1, 25, 50, 119, 120, 500])
@pytest.mark.parametrize("kind", ["MinSizePartitioner", "MaxSizePartitioner"])
def test_partitioners(kind, size):
    def program(tf):
        module, shape = tf.distribute.experimental.partitioners, tf.TensorShape([10, 3])
        rules = [getattr(module, kind)(size, most) for most in (3, 20)]
        rules.append(module.FixedShardsPartitioner(4))
        dtypes = tf.float32, tf.string
        return [rule(shape, dtype, axis) for rule in rules for dtype in dtypes for axis in (0, 1)]

    assert_same(program)


@pytest.mark.parametrize("jobs", [{}, {"ps": ["a:1"]}, {"worker": ["a:1"]}, JOBS | {"x": ["a:1"]}])
def test_a_cluster_unfit_for_parameter_servers(jobs):
    def program(tf):
        resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(tf.train.ClusterSpec(jobs))
        tf.distribute.ParameterServerStrategy(resolver)

    assert_same_error(program)


@needs_ray
@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ((3,), TypeError),
        ((JOBS,), ValueError),
        ((JOBS, "worker"), ValueError),
        ((JOBS, "worker", 5), headrace.errors.InvalidArgumentError),
        ((JOBS, "ps", 0, "smoke signals"), headrace.errors.NotFoundError),
        (({"a": ["no port"]},), headrace.errors.InvalidArgumentError),
        (({"a": ["0.0.0.0:2222"]},), headrace.errors.InvalidArgumentError),
    ],
)
def test_a_server_that_cannot_be(arguments, error):
    with pytest.raises(error):
        headrace.distribute.Server(*arguments)


def test_a_token_is_made_only_for_loopback(tmp_path, monkeypatch):
    monkeypatch.delenv("RAY_AUTH_TOKEN", raising=False)
    monkeypatch.setenv("RAY_AUTH_TOKEN_PATH", str(path := tmp_path / "ray" / "token"))
    with pytest.raises(headrace.errors.UnauthenticatedError, match="RAY_AUTH_TOKEN"):
        network.token(["192.0.2.1"])
    made = network.token([network.LOOPBACK])
    assert len(made) == 64
    assert path.stat().st_mode & 0o077 == 0
    assert network.token(["192.0.2.1"]) == made
