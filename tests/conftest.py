"""What every test shares: a private compiler cache, and real TensorFlow as the oracle."""

import os
import socket
import struct
import sys
import tempfile

import pytest

import headrace


def pytest_configure(config: pytest.Config) -> None:
    cache = tempfile.TemporaryDirectory(prefix="headrace-cache-")
    config.add_cleanup(cache.cleanup)
    os.environ["HEADRACE_CACHE_DIR"] = cache.name


@pytest.fixture(autouse=True)
def _no_state_left_behind():
    """Global seeds, and the variable scope that TensorFlow leaves half changed after an error."""
    yield
    headrace.random.set_seed(None)
    if tf := sys.modules.get("tensorflow"):
        tf.compat.v1.reset_default_graph()
        if tf.compat.v1.get_seed(None) != (None, None):
            tf.random.set_seed(None)


@pytest.fixture(scope="session")
def reference():
    """Real TensorFlow. The test is skipped where it is not installed."""
    from parity import tensorflow

    return tensorflow()


@pytest.fixture
def logical_cpus():
    """Gives Headrace as many logical CPUs as real TensorFlow has in these tests."""
    from headrace.devices.table import table
    from parity import LOGICAL_CPUS

    table.set_cpu_count(LOGICAL_CPUS)
    yield
    table.set_cpu_count(1)


def interfaces_that_are_up() -> list[str]:
    fcntl = pytest.importorskip("fcntl")
    get_flags, is_up = 0x8913, 1
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:

        def flags(name: str) -> int:
            reply = fcntl.ioctl(probe, get_flags, struct.pack("40s", name.encode()))
            return struct.unpack_from("H", reply, 16)[0]

        return [name for _, name in socket.if_nameindex() if flags(name) & is_up]


@pytest.fixture(scope="session")
def isolated():
    """Cloud clients and Ray contact metadata services by default, so they get no way out."""
    if sys.platform != "linux" or interfaces_that_are_up() != ["lo"]:
        pytest.skip("loopback must be the only interface that is up; see the Makefile")
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.upper().endswith("_PROXY") or name.startswith(("AWS_", "GOOGLE_")):
                patch.delenv(name)
        yield patch
