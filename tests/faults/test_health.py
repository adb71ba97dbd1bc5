"""Sick GPUs, as the scheduler, kubelet and an administrator get to see them."""

import json
import re
from contextlib import contextmanager

import grpc
import pynvml
import pytest

from dra_driver.kube.api import NODES, RESOURCE_API, namespaced
from dra_driver.model.state.health import CLEAR_ANNOTATION
from dra_driver.node.protocol import health_pb2
from tests.support import eventually
from tests.support.cluster import Sandbox
from tests.support.manifests import mps, time_slicing
from tests.support.node import Node, booked

SMALL, LARGE = "gpu-0-mig-1g10gb-19-6", "gpu-0-mig-4g40gb-5-0"
SMALL_ID = 7  # of the first instance that is made in that slot
XID, ACTION = "gpu.nvidia.com/xid", "gpu.nvidia.com/recovery-action"


def usable(node):
    return {name for name, device in node.offered().items() if not device.get("taints")}


def settle(node, healthy_gpu):
    """Returns once the plugin has acted on all earlier events, and published the outcome."""
    node.machine.lose(healthy_gpu)
    eventually(lambda: f"gpu-{healthy_gpu}" not in usable(node))
    node.machine.recover(healthy_gpu)
    eventually(lambda: f"gpu-{healthy_gpu}" in usable(node))


@contextmanager
def watching(node, version="v1alpha1"):
    """Gives a function that waits for a report in which exactly the given devices are unhealthy."""
    with grpc.insecure_channel(f"unix:{node.paths.state}/dra.sock", [("grpc.default_authority", "localhost")]) as to:
        decode = health_pb2.NodeWatchResourcesResponse.FromString
        stream = to.unary_stream(f"/{version}.DRAResourceHealth/NodeWatchResources", None, decode)(b"", timeout=60)

        def until(*sick):
            for report in stream:
                devices = {each.device.device_name: each for each in report.devices}
                if devices and {name for name, each in devices.items() if each.health != health_pb2.HEALTHY} == {*sick}:
                    return devices
            pytest.fail("the stream ended")

        yield until


def test_a_fatal_xid_outlasts_a_harmless_one_and_a_restart_and_lifts_on_recovery(make_node):
    node = make_node("l4:2")
    node.offered()
    node.machine.xid(0, 119)
    sick = {"gpu-0": {XID: "119", ACTION: "gpu-reset"}}
    eventually(lambda: node.taints() == sick)
    assert {taint["effect"] for taint in node.offered()["gpu-0"]["taints"]} == {"NoSchedule"}
    eventually(lambda: "XID 119" in str(node.reported("GPUUnhealthy")))

    node.machine.xid(0, 43)
    settle(node, 1)
    node.restart()
    settle(node, 1)
    assert node.taints() == sick

    node.machine.recover(0)
    eventually(lambda: not node.taints())
    eventually(lambda: any("gpu-0" in message for message in node.reported("GPURecovered")))
    assert not list(node.paths.state.glob("faults/*"))


def test_what_an_application_can_cause_taints_nothing(make_node):
    node = make_node("l4:2", start=False)
    node.start("--ignore-xids=95")
    node.offered()
    for number in (13, 31, 32, 43, 45, 63, 68, 69, 92, 94, 109, 121, 154):
        node.machine.xid(0, number)
    node.machine.xid(0, 95, action="NONE")
    node.machine.ecc_error(0, double=False)
    settle(node, 1)
    assert not node.taints()
    eventually(lambda: len(node.reported("GPUMemoryError")) == 3)
    assert [re.search(r"XID (\d+)", each)[1] for each in node.reported("GPUMemoryError")] == ["63", "92", "94"]
    node.machine.ecc_error(0)
    eventually(lambda: node.taints() == {"gpu-0": {"gpu.nvidia.com/ecc": None, ACTION: "gpu-reset"}})


def tenant(node, device):
    """The UID of a pod for which a prepared claim is reserved."""
    claim = node.allocate(device)
    spec = {"nodeName": node.name, "containers": [{"name": "c", "image": "none"}]}
    pod = {"metadata": {"name": claim.name}, "spec": spec}
    uid = node.api.request("POST", namespaced("/api/v1", "default", "pods"), pod)["metadata"]["uid"]
    status = {"reservedFor": [{"resource": "pods", "name": claim.name, "uid": uid}]}
    path = namespaced(RESOURCE_API, "default", "resourceclaims", claim.name)
    node.api.request("PATCH", f"{path}/status", {"status": status})
    node.prepare(claim)
    return uid


def told(node, pod_uid):
    events = node.api.get("/api/v1/events", fieldSelector=f"involvedObject.uid={pod_uid}")["items"]
    assert {(each["reason"], each["type"]) for each in events} <= {("GPUApplicationError", "Warning")}
    return sorted(each["message"] for each in events)


def test_a_tenants_bug_is_told_to_its_pod_once_and_keeps_nobody_off_the_gpu(make_node):
    node = make_node("l4:2")
    faulty, neighbour = (tenant(node, booked("gpu-0", memory="1Gi")) for _ in range(2))
    node.offered()
    for _ in range(3):
        node.machine.xid(0, 31, pod_uid=faulty)
        eventually(lambda: told(node, faulty))
    settle(node, 1)
    (message,) = told(node, faulty)
    assert "XID 31, and ended the GPU work of a process of this pod" in message
    assert (told(node, neighbour), node.taints()) == ([], {})
    tenant(node, booked("gpu-0", memory="1Gi"))


def test_an_xid_that_names_no_process_is_told_to_the_pods_on_that_device(make_node):
    node = make_node("h100+mig:1,l4:1")
    small, large = tenant(node, SMALL), tenant(node, LARGE)
    node.offered()
    node.machine.xid(0, 13, instance=SMALL_ID)
    (message,) = eventually(lambda: told(node, small))
    assert message.startswith(f"{SMALL} of gpu-0")
    assert "may be another pod's" in message
    settle(node, 1)
    assert not told(node, large)


def test_a_stored_fault_for_an_xid_that_is_harmless_is_dropped(make_node):
    node = make_node("l4:1", start=False)
    with node.machine.locked() as machine:
        machine.gpus[0].has_recovery_action = False
    boot_id = (node.paths.driver_root / "proc/sys/kernel/random/boot_id").read_text().strip()
    stored = {"format": 1, "boot_id": boot_id, "faults": [{"xid": xid, "seen": 1.0} for xid in (63, 119)]}
    (node.paths.state / "faults").mkdir(parents=True)
    (node.paths.state / f"faults/{node.hardware()[0]['uuid']}.json").write_text(json.dumps(stored))
    node.start()
    assert node.taints() == {"gpu-0": {XID: "119"}}


def test_a_fault_of_the_gpu_taints_all_its_devices_and_that_of_an_instance_only_itself(make_node):
    node = make_node("h100+mig:2")
    claims = [node.allocate(name) for name in (SMALL, LARGE)]
    containers = [node.prepare(claim) for claim in claims]
    before = node.partitions()
    node.offered()
    node.machine.xid(0, 48, instance=SMALL_ID)
    assert eventually(node.taints) == {SMALL: {XID: "48"}}

    node.machine.xid(0, 95)
    own = {name for name in node.offered() if name.startswith("gpu-0")}
    eventually(lambda: set(node.taints()) == own)
    assert len(own) > 10
    assert ([node.prepare(claim) for claim in claims], node.partitions()) == (containers, before)

    node.machine.recover(0)
    node.unprepare(*claims)
    eventually(lambda: not node.taints())


def test_the_fault_of_an_instance_goes_with_it(make_node):
    node = make_node("h100+mig:1")
    with node.machine.locked() as machine:
        machine.gpus[0].has_recovery_action = False
    claim = node.allocate(SMALL)
    node.prepare(claim)
    node.offered()
    node.machine.xid(0, 48, instance=SMALL_ID)
    eventually(node.taints)
    node.unprepare(claim)
    eventually(lambda: not node.taints())


@pytest.mark.parametrize("remedy", ["annotation", "reboot"])
def test_under_a_driver_that_cannot_report_recovery_a_fault_stands_until_it_is_dismissed(make_node, remedy):
    node = make_node("l4:2", start=False)
    with node.machine.locked() as machine:
        machine.gpus[0].has_recovery_action = False
    node.start("--poll-seconds=0.1")
    node.offered()
    for attempt in "12":
        node.machine.xid(0, 119)
        eventually(node.taints)
        node.machine.recover(0)
        settle(node, 1)
        assert node.taints() == {"gpu-0": {XID: "119"}}
        if remedy == "reboot":
            node.reboot()
        else:
            node.api.request(
                "PATCH", f"{NODES}/{node.name}", {"metadata": {"annotations": {CLEAR_ANNOTATION: attempt}}}
            )
        eventually(lambda: not node.taints())


@pytest.mark.parametrize("when", ["before the start", "later"])
def test_one_lost_gpu_of_four_leaves_the_others_usable_and_comes_back(make_node, when):
    node = make_node("l4:4", start=False)
    if when == "later":
        node.start()
        node.offered()
    node.machine.lose(1)
    if when != "later":
        node.start()
    eventually(lambda: usable(node) == {"gpu-0", "gpu-2", "gpu-3"})
    assert "GPU is lost" in eventually(lambda: node.reported("GPUUnhealthy"))[0]
    lost = node.allocate("gpu-1")
    assert "check it with nvidia-smi" in node.refuse(lost)
    node.prepare(node.allocate("gpu-0", "gpu-2", "gpu-3"))

    node.machine.recover(1)
    eventually(lambda: len(node.offered()) == 4 and not node.taints())
    node.prepare(lost)
    node.machine.xid(1, 119)
    assert set(eventually(node.taints)) == {"gpu-1"}


@pytest.mark.parametrize("is_noticed", [True, False])
def test_the_time_slice_can_be_set_beside_a_lost_gpu(make_node, tools, is_noticed):
    node = make_node("l4:3", tools=tools, start=False)
    node.smi("compute-policy -i 2 --set-timeslice 2")
    node.start(f"--poll-seconds={1 if is_noticed else 60}")
    node.offered()
    node.machine.lose(1)
    eventually(lambda: not is_noticed or node.taints())
    claim = node.allocate("gpu-2", config=[time_slicing("Long")])
    node.prepare(claim)
    assert [gpu["timeSlice"] for gpu in node.hardware()] == ["Default", "Default", "Long"]
    node.unprepare(claim)
    assert [gpu["timeSlice"] for gpu in node.hardware()] == ["Default", "Default", "Medium"]


def test_a_partition_that_went_just_before_its_gpu_is_not_taken_for_an_administrators(make_node):
    node = make_node("h100+mig:1", start=False)
    claim = node.allocate(SMALL)
    node.start()
    offered = set(node.offered())
    node.prepare(claim)
    node.machine.xid(0, 48, instance=SMALL_ID)
    eventually(node.taints)
    node.unprepare(claim)
    node.machine.lose(0)
    eventually(lambda: LARGE in node.taints())
    assert set(node.offered()) == offered


@pytest.mark.parametrize("code", [None, pynvml.NVML_ERROR_UNKNOWN, pynvml.NVML_ERROR_RESET_REQUIRED])
def test_a_pod_on_a_lost_gpu_can_end_and_the_gpu_is_put_right_when_it_is_back(make_node, code):
    node = make_node("l4:1")
    node.start_supervisor()
    before = node.hardware()
    claim = node.allocate("gpu-0", config=[mps()])
    node.prepare(claim)
    node.machine.inject("nvmlDeviceGetComputeMode", code=code, times=1000) if code else node.machine.lose(0)
    node.unprepare(claim)
    assert [(gpu["mpsDaemons"], gpu["computeMode"]) for gpu in node.hardware()] == [(0, "EXCLUSIVE_PROCESS")]
    node.machine.recover(0)
    with node.machine.locked() as machine:
        machine.faults[0].times = 0
    eventually(lambda: node.hardware() == before and not node.leftovers())


@pytest.mark.parametrize("version", ["v1alpha1", "v1"])
def test_kubelet_hears_of_each_change(make_node, version):
    node = make_node("h100+mig:1,l4:1")
    node.prepare(node.allocate(SMALL, LARGE))
    with watching(node, version) as until:
        assert {SMALL, LARGE, "gpu-1"} <= until().keys()
        node.machine.xid(0, 48, instance=SMALL_ID)
        sick = until(SMALL)[SMALL]
        assert (sick.device.pool_name, sick.health) == (f"{node.name}/{node.driver}", health_pb2.UNHEALTHY)
        assert "XID 48" in sick.message
        node.machine.lose(1)
        until(SMALL, "gpu-1")
        node.machine.recover(1)
        until(SMALL)
        node.plugin.terminate()
        assert node.plugin.wait() == 0


@pytest.mark.parametrize("gates", ["none", "DRAPartitionableDevices"])
def test_without_taints_what_is_sick_is_withdrawn(workspace, gates):
    with (
        Sandbox(workspace / "sandbox", ["l4:1"], gates) as sandbox,
        Node(sandbox, workspace, "h100+mig:1,l4:2") as node,
    ):
        node.smi("mig -i 0 -cgi 4g.40gb:0,1g.10gb:6 -C")
        node.start()
        whole = node.offered()
        node.machine.xid(1, 119)
        eventually(lambda: node.offered().keys() == whole.keys() - {"gpu-1"})
        node.machine.recover(1)
        eventually(lambda: node.offered() == whole)

        node.machine.xid(0, 48, instance=SMALL_ID)
        eventually(lambda: SMALL not in node.offered())
        assert {LARGE, "gpu-1", "gpu-2"} <= node.offered().keys()
        assert not any(name.endswith("-6") for name in node.offered())
        assert "taints" not in json.dumps(node.offered())
