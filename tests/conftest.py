"""What every test shares: a private compiler cache, and real TensorFlow as the oracle."""

import os
import tempfile

import pytest


def pytest_configure(config: pytest.Config) -> None:
    cache = tempfile.TemporaryDirectory(prefix="headrace-cache-")
    config.add_cleanup(cache.cleanup)
    os.environ["HEADRACE_CACHE_DIR"] = cache.name


@pytest.fixture(scope="session")
def reference():
    """Real TensorFlow. The test is skipped where it is not installed."""
    from parity import tensorflow

    return tensorflow()
