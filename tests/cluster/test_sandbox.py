"""The interface of the sandbox, on which scripts depend."""

import json
import os
import signal
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from dra_driver.sandbox.binaries import PROGRAMS, control_plane_binaries
from tests.support import dra_driver, eventually
from tests.support.cluster import Sandbox
from tests.support.manifests import mps, opaque, request, workload


def processes_in(directory):
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if Path(process.cwd()).is_relative_to(directory):
                found.append(process)
    return found


def test_a_sandbox_in_an_awkward_directory_beside_another(tmp_path, control_plane):
    directory = tmp_path / ("it's a long name " * 8).strip()
    with Sandbox(directory, ["h100:1,a100-40+mig:1", "l4"], "DRAPartitionableDevices") as sandbox:
        assert sandbox.kubectl("get", "nodes", "-o", "name").stdout.split() == ["node/node-0", "node/node-1"]
        assert "node/node-0" in control_plane.kubectl("get", "nodes", "-o", "name").stdout
        sandbox.apply(*workload("p", request("2g.10gb"), config=[opaque(mps("MigDeviceConfig"))]))
        sandbox.running(1)
        assert "runs no containers" in sandbox.pods()[0]["status"]["message"]

        gpus = json.loads(dra_driver("sandbox", "hardware", "--dir", directory, "-o", "json").stdout)
        assert [(gpu["node"], gpu["index"]) for gpu in gpus] == [("node-0", 0), ("node-0", 1), ("node-1", 0)]
        assert (gpus[1].pop("uuid")[:4], gpus[1]["partitions"][0].pop("uuid")[:4]) == ("GPU-", "MIG-")
        assert gpus[1] == {
            "node": "node-0",
            "index": 1,
            "model": "a100-40",
            "health": "ok",
            "migMode": True,
            "computeMode": "DEFAULT",
            "timeSlice": "Default",
            "mpsDaemons": 1,
            "partitions": [{"profile": "2g.10gb", "start": 4, "size": 2}],
        }
        assert len(list((directory / "nodes/node-0/var/run/cdi").iterdir())) == 1

        running = processes_in(directory)
        listening = [each for process in running for each in process.net_connections() if each.status == "LISTEN"]
        assert [each.laddr.ip for each in listening] == ["127.0.0.1"] * 2  # the API server and the webhook
        again = dra_driver("sandbox", "up", "--dir", directory, "--node=l4", check=False)
        assert (again.returncode, "already runs" in again.stderr) == (1, True)

        # A killed plugin comes back, and `down` finds what a killed kubelet leaves.
        for process in running:
            if "--node-name=node-1" in process.cmdline() or process.cmdline()[-1] == "node-0":
                os.kill(process.pid, signal.SIGKILL)
        sandbox.apply(*workload("q", request(), node="node-1"))
        sandbox.running(2)
    eventually(lambda: not processes_in(directory))
    dra_driver("sandbox", "down", "--dir", directory)

    with Sandbox(directory, ["t4"], "none") as sandbox:
        assert (sandbox.pods(), [gpu["model"] for gpu in sandbox.hardware()]) == ([], ["t4"])


def test_up_replaces_no_file_of_the_users(tmp_path):
    (tmp_path / "kubeconfig").write_text("mine")
    result = dra_driver("sandbox", "up", "--dir", tmp_path, "--node=l4", check=False)
    assert (result.returncode, "is not a sandbox's" in result.stderr) == (1, True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_failed_start_says_why_and_leaves_no_process(tmp_path):
    for name in PROGRAMS:
        (tmp_path / name).symlink_to(control_plane_binaries() / name)
    (tmp_path / "kube-apiserver").unlink()
    (tmp_path / "kube-apiserver").write_text("#!/bin/sh\necho out of luck\nexit 1\n")
    (tmp_path / "kube-apiserver").chmod(0o755)
    result = dra_driver("sandbox", "up", "--dir", tmp_path / "s", "--node=l4", "--binaries", tmp_path, check=False)
    assert result.returncode == 1
    assert "kube-apiserver ended while starting" in result.stderr
    assert "out of luck" in result.stderr
    assert not processes_in(tmp_path)


@pytest.mark.parametrize("command", ["down", "hardware", "pods"])
def test_commands_say_when_there_is_no_sandbox(tmp_path, command):
    result = dra_driver("sandbox", command, "--dir", tmp_path, check=False)
    assert (result.returncode, "there is no sandbox" in result.stderr) == (1, True)
