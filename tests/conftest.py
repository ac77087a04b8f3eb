"""What every test shares: a private compiler cache, and real TensorFlow as the oracle."""

import os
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
