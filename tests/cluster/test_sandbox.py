"""The interface of the sandbox, on which scripts depend."""

import json
import os
import re
import signal
import socket
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from dra_driver.kube.api import Api
from dra_driver.model.common.errors import DriverError
from dra_driver.model.kube.cluster import parse_gates, parse_version
from dra_driver.sandbox.binaries import PROGRAMS, control_plane_binaries
from dra_driver.sandbox.control_plane import free_port
from dra_driver.sandbox.faults import NodeFaults
from dra_driver.sandbox.feature_gates import gate_flags
from dra_driver.sandbox.machine import BOOT_ID
from dra_driver.sandbox.processes import Processes
from dra_driver.sandbox.reports import containers, mps_daemons
from tests.support import dra_driver, eventually
from tests.support.cluster import Sandbox
from tests.support.manifests import mps, opaque, request, workload
from tests.support.nvidia import smi


def processes_in(directory):
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if Path(process.cwd()).is_relative_to(directory):
                found.append(process)
    return found


def fault(sandbox, words, **options):
    return dra_driver("sandbox", "fault", "--dir", sandbox.paths.root, *words.split(), **options)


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
        assert [each.laddr.ip for each in listening] == [
            "127.0.0.1"
        ] * 5  # the API server, the webhook and three for metrics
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
    assert "is not running" in fault(sandbox, "node-0 reboot", check=False).stderr

    with Sandbox(directory, ["t4"], "none") as sandbox:
        assert (sandbox.pods(), [gpu["model"] for gpu in sandbox.hardware()]) == ([], ["t4"])


def test_a_free_port_is_not_given_twice_before_its_server_starts(monkeypatch):
    port = free_port()
    monkeypatch.setattr("dra_driver.sandbox.control_plane._PORTS", [port] * 100)
    with pytest.raises(DriverError, match="cannot listen on any port"):
        free_port()
    socket.create_server(("127.0.0.1", port)).close()


def test_up_replaces_no_file_of_the_users(tmp_path):
    (tmp_path / "kubeconfig").write_text("mine")
    result = dra_driver("sandbox", "up", "--dir", tmp_path, "--node=l4", check=False)
    assert (result.returncode, "is not a sandbox's" in result.stderr) == (1, True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize(
    ("version", "gates", "expected", "rules_api"),
    [
        ("1.34.3", "all", "Partitionable Capacity Taints Extended", "v1alpha3"),
        ("1.34.3", "none", "-Partitionable -Capacity -Taints -Extended", None),
        ("1.35.6", "all", "Partitionable Capacity Taints Extended Rules", "v1alpha3"),
        ("1.36.3", "all", "Partitionable Capacity Taints Extended Rules", "v1beta2"),
        ("1.36.3", "none", "-Partitionable -Capacity -Taints -Extended -Rules", None),
        ("1.37.0", "all", "Partitionable Capacity Taints Rules", None),
        ("1.37.0", "none", "-Partitionable -Capacity -Taints -Rules -Fractional", None),
    ],
)
def test_each_version_gets_the_gates_and_apis_that_it_has(version, gates, expected, rules_api):
    names = {
        "Partitionable": "DRAPartitionableDevices",
        "Capacity": "DRAConsumableCapacity",
        "Taints": "DRADeviceTaints",
        "Extended": "DRAExtendedResource",
        "Rules": "DRADeviceTaintRules",
        "Fractional": "DRAFractionalCapacityRange",
    }
    flags = gate_flags(parse_version(version), parse_gates(gates))
    listed = ",".join(f"{names[it.lstrip('-')]}={'false' if it[0] == '-' else 'true'}" for it in expected.split())
    assert flags.common == (f"--feature-gates={listed}",)
    assert flags.api_server == ((f"--runtime-config=resource.k8s.io/{rules_api}=true",) if rules_api else ())
    assert flags.locked_on == (("DRAExtendedResource",) if (version, gates) == ("1.37.0", "none") else ())


def test_the_plugin_has_the_right_that_claim_status_needs_from_1_36(control_plane):
    asked = {"group": "resource.k8s.io", "resource": "resourceclaims", "subresource": "driver", "namespace": "default"}

    def may_write(driver):
        review = {"spec": {"resourceAttributes": asked | {"name": driver, "verb": "arbitrary-node:update"}}}
        path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
        return Api(control_plane.paths.plugin_kubeconfig).request("POST", path, review)["status"]["allowed"]

    assert [may_write("gpu.nvidia.com"), may_write("nic.example.com")] == [True, False]


def test_a_failed_start_says_why_and_leaves_no_process(tmp_path):
    for name in PROGRAMS:
        (tmp_path / name).symlink_to(control_plane_binaries() / name)
    (tmp_path / "kube-apiserver").unlink()
    (tmp_path / "kube-apiserver").write_text(
        '#!/bin/sh\n[ "$1" = --version ] && exec echo Kubernetes v1.34.3\necho out of luck\nexit 1\n'
    )
    (tmp_path / "kube-apiserver").chmod(0o755)
    result = dra_driver("sandbox", "up", "--dir", tmp_path / "s", "--node=l4", "--binaries", tmp_path, check=False)
    assert result.returncode == 1
    assert "kube-apiserver ended while starting" in result.stderr
    assert "out of luck" in result.stderr
    assert not processes_in(tmp_path)


@pytest.mark.parametrize("command", ["down", "hardware", "pods", "fault node-0 reboot"])
def test_commands_say_when_there_is_no_sandbox(tmp_path, command):
    result = dra_driver("sandbox", *command.split(), "--dir", tmp_path, check=False)
    assert (result.returncode, "there is no sandbox" in result.stderr) == (1, True)


@pytest.fixture(scope="module")
def sandbox(tmp_path_factory):
    """Pods go to node-0, and GPUs fall sick on node-1."""
    with Sandbox(tmp_path_factory.mktemp("sandbox"), ["h100+mig:1,l4:2", "h100+mig:1,l4:1"]) as sandbox:
        yield sandbox


def plugin(sandbox, node):
    return NodeFaults(sandbox.paths, node).process("node")


def test_kill_driver_kills_that_plugin_alone_and_it_comes_back(cluster):
    killed, spared = plugin(cluster, "node-0"), plugin(cluster, "node-1")
    supervisor = NodeFaults(cluster.paths, "node-0").process("mps-supervisor")
    assert fault(cluster, "node-0 kill-driver").stdout == f"Killed the plugin of node-0, process {killed.pid}.\n"
    cluster.apply(*workload("p", request(), node="node-0"))
    cluster.running(1)
    assert [each.is_running() for each in (killed, spared, supervisor)] == [False, True, True]


def test_a_reboot_prepares_surviving_pods_again_and_unprepares_vanished_ones(cluster):
    node, processes = cluster.paths.node("node-0"), Processes(cluster.paths)
    cluster.apply(*workload("stays", request("2g.20gb"), config=[opaque(mps("MigDeviceConfig"))], node=node.name))
    cluster.apply(*workload("goes", request(), config=[opaque(mps())], node=node.name))
    cluster.running(2)
    (node.run / "lost").touch()
    (node.state / "kept").touch()
    boot, daemons, spared = (node.driver_root / BOOT_ID).read_text(), mps_daemons(node), plugin(cluster, "node-1")
    slices = {each["metadata"]["uid"] for each in cluster.slices(node.name)}
    os.kill(processes.pid(node.kubelet), signal.SIGKILL)
    cluster.kubectl("delete", "pod", "goes", "--force")

    assert fault(cluster, "node-0 reboot").stdout == "Rebooted node-0.\n"
    renewed = {each["metadata"]["uid"] for each in cluster.slices(node.name)}
    assert (len(renewed), renewed & slices) == (len(slices), set())
    assert (node.driver_root / BOOT_ID).read_text() != boot
    assert ((node.run / "lost").exists(), (node.state / "kept").exists(), spared.is_running()) == (False, True, True)
    assert [each["pod"] for each in eventually(lambda: containers(cluster.paths))] == ["stays"]
    eventually(lambda: len(list(node.checkpoint.iterdir())) == 1)
    assert [(len(gpu["partitions"]), gpu["mpsDaemons"]) for gpu in cluster.hardware()[:3]] == [(1, 1), (0, 0), (0, 0)]
    assert (len(daemons), daemons.keys() & mps_daemons(node).keys()) == (2, set())


def test_a_gpu_falls_sick_and_recovers(cluster):
    def strike(words, health):
        said = fault(cluster, f"node-1 {words}").stdout.strip()
        assert [gpu["health"] for gpu in cluster.hardware()] == ["ok"] * 4 + [health]
        return said

    def taints():
        offered = cluster.offered("node-1").items()
        return {(name, each["key"].partition("/")[2]) for name, device in offered for each in device.get("taints", ())}

    root, uuid = cluster.paths.node("node-1").driver_root, cluster.hardware()[-1]["uuid"]
    assert strike("xid gpu-1 48", "GPU_RESET") == "Raised XID 48 on GPU 1 of node-1. The GPU's health is GPU_RESET."
    eventually(lambda: taints() == {("gpu-1", "xid"), ("gpu-1", "recovery-action")})
    assert strike(f"lose {uuid}", "lost") == "GPU 1 of node-1 is lost."
    eventually(lambda: ("gpu-1", "gpu-lost") in taints())
    assert strike("recover 1", "ok") == "GPU 1 of node-1 has recovered."
    eventually(lambda: not taints())

    smi(root, "mig -i 0 -cgi 19:0 -C")
    assert strike("xid 0 48 --instance 7", "ok").startswith("Raised XID 48 on GPU instance 7 of GPU 0 of node-1.")
    eventually(lambda: ("gpu-0-mig-1g10gb-19-0", "xid") in taints())
    for command in ("-dci", "-dgi"):
        smi(root, f"mig -i 0 {command}")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("node-2 reboot", "node-2.; the sandbox has node-0, node-1"),
        ("node-1 melt 0", "there is no fault .melt"),
        ("node-1 reboot 0", "reboot takes no arguments"),
        ("node-1 xid 0", "xid takes GPU N"),
        ("node-1 xid 0 fatal", "an XID is a number"),
        ("node-1 lose 2", "node-1 has no GPU .2"),
        ("node-1 lose 0 --instance 7", "only for xid"),
        ("node-1 xid 1 48 --instance 7", "no GPU instance 7; it has none"),
    ],
)
def test_a_bad_fault_names_the_cause_and_changes_nothing(sandbox, words, cause):
    faults = NodeFaults(sandbox.paths, "node-1")
    before = faults.machine.path.read_bytes(), faults.process("node")
    result = fault(sandbox, words, check=False)
    assert (result.returncode, result.stdout) == (1, "")
    assert re.search(cause, result.stderr), result.stderr
    assert (faults.machine.path.read_bytes(), faults.process("node")) == before
