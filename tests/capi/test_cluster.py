"""Server definitions, with real servers. See `make clusters`."""

import os
import subprocess

import pytest


@pytest.mark.cluster
def test_servers_and_a_client(isolated, library):
    pytest.importorskip("ray")
    env = os.environ | {"RAY_AUTH_TOKEN": "only-for-tests", "HEADRACE_START_TIMEOUT": "120"}
    command = [library.compile("cluster.c"), "22220", "22221", "22222"]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=600)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
