"""NVLink, PCIe roots, encoders and the NVSwitch fabric."""

import subprocess
import sys

import pytest

from dra_driver.kube.api import CLASSES, NODES, RESOURCE_API, SLICES
from dra_driver.model.common.names import STARTUP_TAINT
from dra_driver.model.kube.claim import results_of
from tests.support import REPOSITORY, dra_driver, eventually
from tests.support.cluster import Sandbox
from tests.support.grants import results
from tests.support.manifests import DRIVER, request, workload
from tests.support.views import findings, gpu_json

PAIRS, SWITCHED = "node-0", "node-1"
ROOT = "resource.kubernetes.io/pcieRoot"


@pytest.fixture(scope="module")
def sandbox(tmp_path_factory):
    with Sandbox(tmp_path_factory.mktemp("topology"), ["h100+nvlink:4,l4:1", "h100+nvswitch:2"]) as sandbox:
        yield sandbox


def selecting(expression):
    return {"selectors": [{"cel": {"expression": f"device.attributes['{DRIVER}'].{expression}"}}]}


def devices_of(cluster, name):
    (pod,) = (each for each in cluster.pods() if each["metadata"]["name"] == name)
    return sorted(result["device"] for result in results(cluster, pod))


def groups(offered):
    return [device["attributes"]["nvlinkGroup"]["int"] for _, device in sorted(offered.items())]


def test_with_gpu_0_busy_a_claim_for_two_gets_an_intact_pair(cluster):
    assert groups(cluster.offered(PAIRS)) == [0, 0, 2, 2, 4]
    cluster.kubectl("cordon", SWITCHED)
    cluster.apply(*workload("busy", request(**selecting("index == 0"))))
    cluster.running(1)
    cluster.kubectl("apply", "-f", REPOSITORY / "examples/topology")
    cluster.running(2)
    assert devices_of(cluster, "linked-pair") == ["gpu-2", "gpu-3"]
    cluster.apply(*workload("another", request(count=2), constraints=[{"matchAttribute": f"{DRIVER}/nvlinkGroup"}]))
    cluster.unschedulable("another")
    assert gpu_json(cluster, "why another")["cause"] == "Constraint"
    assert f"ok PCIe roots and NUMA nodes are known; 3 NVLink groups {PAIRS}" in findings(cluster, "Topology")
    cluster.kubectl("uncordon", SWITCHED)


def test_a_claim_can_ask_for_a_video_encoder(cluster):
    cluster.apply(*workload("video", request(**selecting("videoEncoder"))))
    cluster.running(1)
    assert devices_of(cluster, "video") == ["gpu-4"]


def test_a_gpu_is_matched_to_another_drivers_nic(cluster):
    root = cluster.offered(PAIRS)["gpu-2"]["attributes"][ROOT]
    spec = {"driver": "nic.example.com", "nodeName": PAIRS, "devices": [{"name": "nic", "attributes": {ROOT: root}}]}
    spec["pool"] = {"name": "nics", "generation": 1, "resourceSliceCount": 1}
    cluster.api.request("POST", SLICES, {"metadata": {"name": "nics"}, "spec": spec})
    selectors = [{"cel": {"expression": "device.driver == 'nic.example.com'"}}]
    cluster.api.request("POST", CLASSES, {"metadata": {"name": "nic"}, "spec": {"selectors": selectors}})
    both = request(), request(name="nic", deviceClassName="nic")
    cluster.apply(*workload("rdma", *both, constraints=[{"matchAttribute": ROOT}]))
    claims = f"{RESOURCE_API}/resourceclaims"
    allocated = eventually(lambda: [it for claim in cluster.api.get(claims)["items"] for it in results_of(claim)])
    assert [each["device"] for each in allocated] == ["gpu-2", "nic"]
    cluster.api.request("DELETE", f"{SLICES}/nics")


def test_after_a_reboot_a_pod_waits_for_the_fabric(cluster):
    def fault(*words):
        dra_driver("sandbox", "fault", "--dir", cluster.paths.root, SWITCHED, *words)

    cluster.apply(*workload("old", request(), node=SWITCHED))
    cluster.running(1)
    fault("fabric", "pending")
    fault("reboot")
    assert "error 802" in cluster.refusal("old", saying="fabric")
    cluster.apply(*workload("new", request(), node=SWITCHED))
    cluster.unschedulable("new")
    eventually(lambda: "fabric is not ready" in str(gpu_json(cluster, "why new")["details"]))
    assert findings(cluster, "Fabric")[0].startswith("fail the NVSwitch fabric is not ready")
    fault("fabric", "ready")
    eventually(lambda: len(cluster.running(2)) == 2)
    eventually(lambda: groups(cluster.offered(SWITCHED)) == [0, 0])


def cuda_init(node):
    program = "import ctypes, sys; print(ctypes.CDLL(sys.argv[1]).cuInit(0))"
    return int(
        subprocess.check_output([sys.executable, "-c", program, node.paths.driver_root / "usr/lib64/libcuda.so.1"])
    )


@pytest.mark.parametrize(
    ("model", "state", "said"),
    [("h100", "pending", "is not ready"), ("h100", "failed", "could not join"), ("a100-80", "pending", "is not ready")],
)
def test_a_fresh_node_offers_nothing_and_keeps_its_taint_until_cuda_would_start(make_node, model, state, said):
    node = make_node(f"{model}+nvswitch:2", start=False)
    taints = [{"key": key, "effect": "NoSchedule"} for key in (STARTUP_TAINT, "other")]
    node.api.request("PATCH", f"{NODES}/{node.name}", {"spec": {"taints": taints}})
    node.machine.set_fabric(state)
    node.start(f"--startup-taint={STARTUP_TAINT}", f"--kubeconfig={node.sandbox.paths.kubeconfig}")

    def taint_keys():
        return [each["key"] for each in node.api.get(f"{NODES}/{node.name}")["spec"]["taints"]]

    assert said in eventually(lambda: node.reported("GPUFabricNotReady"))[0]
    assert (list(node.offered()), cuda_init(node), taint_keys()) == ([], 802, [STARTUP_TAINT, "other"])
    node.machine.set_fabric("ready")
    eventually(lambda: taint_keys() == ["other"])
    assert (groups(node.offered()), cuda_init(node)) == ([0, 0], 0)


def test_in_mig_mode_only_a_gpu_before_hopper_waits_for_the_fabric(make_node):
    node = make_node("h100+mig+nvswitch:1,a100-80+mig+nvswitch:1", start=False)
    node.smi("mig -i 1 -cgi 1g.10gb -C")
    node.machine.set_fabric("pending")
    node.start()
    assert {name.partition("-mig-")[0] for name in node.offered()} == {"gpu-0"}


def test_the_fabric_can_be_ignored(make_node):
    node = make_node("h100+nvswitch:1", start=False)
    node.machine.set_fabric("pending")
    node.start("--no-wait-for-fabric")
    assert list(node.offered()) == ["gpu-0"]
