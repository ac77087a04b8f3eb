"""What the tests of real clusters share. Those are marked `cluster`: see `make clusters`."""

import pytest


@pytest.fixture(scope="session")
def ray_allowed(isolated):
    """Ray is installed, there is no network but loopback, and the token is not the user's."""
    pytest.importorskip("ray")
    isolated.setenv("RAY_AUTH_TOKEN", "only-for-tests")
    isolated.setenv("HEADRACE_START_TIMEOUT", "120")
