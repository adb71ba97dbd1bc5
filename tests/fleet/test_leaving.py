"""Retiring a node, and the GPU Operator's pause. The tests set the labels that the Operator's own code sets."""

import os
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from dra_driver.kube.api import DEVICES, NODES
from dra_driver.model.common.errors import DriverError
from dra_driver.model.common.names import IN_USE_LABEL, MEMORY_QUOTA, SERVE_LABEL
from dra_driver.sandbox.faults import NodeFaults
from tests.support import dra_driver, eventually
from tests.support.cluster import Sandbox
from tests.support.gpus import devices
from tests.support.manifests import mps, opaque, pool, request, time_slicing, workload
from tests.support.node import listening
from tests.support.views import findings, gpu_json

NODE = "node-0"
CLIENT = "nvidia.com/gpu.deploy.client"


@pytest.fixture(scope="module")
def sandbox(tmp_path_factory):
    with Sandbox(tmp_path_factory.mktemp("leaving"), ["h100:3"]) as sandbox:
        sandbox.set_pools(pool(["Whole", "MIG"]))
        yield sandbox


def label(cluster, node=NODE, **labels):
    cluster.api.request("PATCH", f"{NODES}/{node}", {"metadata": {"labels": labels}})


def node_of(cluster, node=NODE):
    return cluster.api.get(f"{NODES}/{node}")


def offers(cluster, node=NODE):
    return {name: device["attributes"] for name, device in devices(cluster.slices(node)).items()}


def holds_the_driver(pid, root):
    """Whether anything of the driver root is mapped or open, which would keep it from being unmounted."""
    files = []
    for each in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(FileNotFoundError):  # closed meanwhile
            files.append(os.readlink(each))
    return str(root) in Path(f"/proc/{pid}/maps").read_text() + " ".join(files)


def unloads(machine):
    """During an exec, /proc stops showing a process's files before the kernel has closed them."""
    with suppress(DriverError):
        machine.unload()
        return True
    return False


def run_one_of_each(cluster):
    cluster.apply(
        *workload("mps", request(), config=[opaque(mps())]),
        *workload("sliced", request(), config=[opaque(time_slicing("Long"))]),
        *workload("mig", request("1g.10gb")),
    )
    cluster.running(3)


def fault(cluster, *words):
    return dra_driver("sandbox", "fault", "--dir", cluster.paths.root, NODE, *words, check=False)


def test_a_driver_upgrade(cluster):
    node, before = NodeFaults(cluster.paths, NODE), cluster.hardware()
    label(cluster, **{CLIENT: "true"})
    run_one_of_each(cluster)
    plugin = node.process("node").pid
    assert findings(cluster, "Operator") == [f"ok the plugin follows its pause labels {NODE}"]

    label(cluster, **{CLIENT: "paused-for-driver-upgrade"})
    eventually(lambda: not offers(cluster))
    assert "is in use" in fault(cluster, "unload").stderr
    eventually(lambda: "claims remain: default/mig-gpu" in findings(cluster, "Operator")[0])
    eventually(lambda: "drain the node if pods stay" in cluster.kubectl("get", "events", "--output=json").stdout)
    cluster.kubectl("delete", "pod", "mps", "mig")
    assert "a process has NVML open" in fault(cluster, "unload").stderr
    assert holds_the_driver(plugin, node.node.driver_root)
    cluster.kubectl("delete", "pod", "sliced")
    eventually(lambda: not holds_the_driver(plugin, node.node.driver_root))
    assert (cluster.hardware(), cluster.leftovers()) == (before, [])
    eventually(lambda: fault(cluster, "unload").returncode == 0)

    # The Operator restores its labels before the new module is loaded.
    cluster.apply(*workload("next", request()))
    label(cluster, **{CLIENT: "true"})
    eventually(lambda: any("Driver Not Loaded" in each for each in findings(cluster, "Driver root")))
    assert fault(cluster, "load", "590.44.01").returncode == 0
    got = cluster.running(1)["next", "main"]
    assert offers(cluster)["gpu-0"]["driverVersion"] == {"version": "590.44.1"}
    assert any(mount["hostPath"].endswith("libcuda.so.590.44.01") for mount in got["mounts"].values())
    assert node.process("node").pid == plugin
    label(cluster, **{CLIENT: None})


def test_a_node_is_retired_and_handed_back(cluster):
    node, before = NodeFaults(cluster.paths, NODE), cluster.hardware()
    label(cluster, **{SERVE_LABEL: "true"})
    eventually(lambda: IN_USE_LABEL in node_of(cluster)["metadata"]["labels"])
    run_one_of_each(cluster)

    label(cluster, **{SERVE_LABEL: "false"})
    eventually(lambda: not offers(cluster))
    cluster.apply(*workload("waiting", request()))
    cluster.unschedulable("waiting")
    eventually(lambda: "is retired" in str(gpu_json(cluster, "why waiting")["details"]))
    assert len(cluster.running(3)) == 3
    assert IN_USE_LABEL in node_of(cluster)["metadata"]["labels"]
    assert "claims remain" in findings(cluster, "Handover")[0]

    cluster.kubectl("delete", "pod", "mps", "mig", "sliced")
    eventually(lambda: IN_USE_LABEL not in node_of(cluster)["metadata"]["labels"])
    assert not holds_the_driver(node.process("node").pid, node.node.driver_root)
    assert (cluster.hardware(), cluster.leftovers(), cluster.slices(NODE)) == (before, [], [])
    assert MEMORY_QUOTA not in node_of(cluster)["status"]["allocatable"]
    eventually(lambda: not cluster.api.get(DEVICES)["items"])
    assert findings(cluster, "Handover")[0].startswith("ok the node is retired")

    label(cluster, **{SERVE_LABEL: "true"})
    cluster.running(1)


def is_idle(node):
    return not holds_the_driver(node.plugin.pid, node.paths.driver_root) and not node.sandbox.slices(node.name)


def test_one_label_takes_a_node_from_a_device_plugin(make_node):
    node = make_node("l4:1", start=False)
    with listening(node.paths.plugins.parent / "device-plugins/nvidia-gpu.sock"):
        node.start("--only-labelled", "--poll-seconds=0.2")
        label(node.sandbox, node.name, **{SERVE_LABEL: "true"})
        eventually(lambda: node.reported("GPUDriverStandingBy"))
        assert is_idle(node)
    eventually(lambda: offers(node.sandbox, node.name))
    label(node.sandbox, node.name, **{SERVE_LABEL: None})
    eventually(lambda: node.events("letting go of NVIDIA's driver") and is_idle(node))


def test_a_retirement_waits_for_a_claim_that_kubelet_has_yet_to_bring(make_node):
    node = make_node("l4:1")
    label(node.sandbox, node.name, **{SERVE_LABEL: "true"})
    eventually(lambda: IN_USE_LABEL in node_of(node.sandbox, node.name)["metadata"]["labels"])
    claim = node.allocate("gpu-0")
    label(node.sandbox, node.name, **{SERVE_LABEL: "no"})
    eventually(lambda: "waits for a claim that has gpu-0" in str(node.reported("GPUDriverLeaving")))
    node.restart()
    node.prepare(claim)
    node.unprepare(claim)
    node.delete(claim)
    eventually(lambda: is_idle(node))


def test_a_pause_takes_no_new_claim_and_outlasts_a_restart(make_node):
    node = make_node("l4:2")
    old, new = node.allocate("gpu-0", config=[time_slicing("Long")]), node.allocate("gpu-1")
    node.prepare(old)
    label(node.sandbox, node.name, **{"nvidia.com/gpu.deploy.dcgm": "paused-for-mig-change"})
    (said, *_) = eventually(lambda: node.reported("GPUDriverLeaving"))
    assert ("waits for a claim that has gpu-0" in said, old.name in said) == (True, False)
    node.restart()
    assert "paused its GPU clients for a mig change" in node.refuse(new)
    node.prepare(old)
    node.unprepare(old)
    eventually(lambda: is_idle(node))
    assert node.hardware()[0]["timeSlice"] == "Default"
    eventually(lambda: unloads(node.machine))


def test_unprepare_works_with_no_driver_loaded(make_node):
    node = make_node("h100+mig:1,l4:1")
    node.start_supervisor()
    claims = [node.allocate("gpu-0-mig-1g10gb-19-6"), node.allocate("gpu-1", config=[mps()])]
    for claim in claims:
        node.prepare(claim)
    with pytest.raises(DriverError, match="NVML open"):
        node.machine.unload()
    node.kill()
    node.machine.unload()
    node.start()
    node.unprepare(*claims)
    assert [gpu["mpsDaemons"] for gpu in node.hardware()] == [0, 0]
    node.machine.load("580.95.05")
    eventually(lambda: offers(node.sandbox, node.name) and not node.leftovers())


def test_where_the_mig_manager_rules_its_layout_is_offered_and_never_changed(cluster):
    smi = cluster.paths.node(NODE).driver_root / "usr/bin/nvidia-smi"
    label(cluster, **{"nvidia.com/mig.config": "custom", "nvidia.com/gpu.deploy.mig-manager": "true"})
    eventually(lambda: set(offers(cluster)) == {"gpu-0", "gpu-1", "gpu-2"})
    for words in ("-i 0 -mig 1", "mig -i 0 -cgi 3g.40gb -C"):
        subprocess.run([smi, *words.split()], check=True)
    eventually(lambda: sum("-mig-" in name for name in offers(cluster)) == 1)
    made = cluster.hardware()
    cluster.apply(*workload("theirs", request("3g.40gb")), *workload("ours", request("1g.10gb")))
    cluster.running(1)
    cluster.unschedulable("ours")
    assert "its MIG manager owns the layout" in findings(cluster, "Operator")[0]
    cluster.kubectl("delete", "pod", "theirs")
    assert cluster.hardware() == made

    label(cluster, **{"nvidia.com/gpu.deploy.mig-manager": "false"})
    cluster.running(1)
