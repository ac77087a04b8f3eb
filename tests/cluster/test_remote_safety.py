"""What listens, what is left when a program ends, and what a cut link does."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from cluster import scenarios
from cluster.scenarios import eventually, is_running

pytestmark = [pytest.mark.cluster, pytest.mark.usefixtures("ray_allowed")]


def run(name, *prefix, **environment):
    command = [*prefix, sys.executable, scenarios.__file__, name]
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=600, env=os.environ | environment
    )
    assert done.returncode == 0, done.stderr
    return done


def family(process):
    import psutil

    return psutil.Process(process.pid).children(recursive=True)


def test_only_loopback_listens_and_nothing_outlives_a_killed_program(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(folder := tmp_path_factory.mktemp("t")))
    with scenarios.start("server", "localhost:0") as server:
        target = server.stdout.readline().strip()
        for victim in "client", "server":
            with scenarios.start("client", target) as client:
                assert client.stdout.readline() == "42\n"
                hosts = {address.rpartition(":")[0] for address in scenarios.listeners()}
                assert hosts <= {"127.0.0.1", "[::ffff:127.0.0.1]"}
                helpers = family(client) + family(server)
                # The dashboard's processes are those that would report usage.
                programs = [Path(word).name for each in helpers for word in each.cmdline()]
                assert {"raylet", "gcs_server"} <= set(programs)
                assert not {"dashboard.py", "agent.py", "monitor.py"} & set(programs)
                (client if victim == "client" else server).kill()
            eventually(lambda helpers=helpers: not any(map(is_running, helpers)))
            eventually(lambda: not list(folder.iterdir()))
    assert client.returncode == 0


def test_tasks_on_an_existing_ray_cluster():
    run("on_existing_ray")


def test_hosts_in_separate_namespaces_and_a_cut_link():
    done = run("three_hosts", "unshare", "--net", HEADRACE_SILENCE_TIMEOUT="12")
    found = json.loads(done.stdout)
    for interface in "switch", "eth0":
        assert len(found[interface]) >= 4
        for address in found[interface]:
            assert re.fullmatch(rf"(\*%{interface}|10\.0\.0\.[23]):\d+", address)
    assert done.stderr == ""
