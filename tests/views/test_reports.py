"""What a node reports when things go wrong, and what the doctor makes of it."""

import select
import socket

import pytest

from dra_driver.kube.api import DEVICES, NODES, RESOURCE_API, SLICES, namespaced
from dra_driver.model.common.names import API_VERSION
from dra_driver.planning.slices.publishing import owned_by
from tests.support import eventually
from tests.support.limiter import Rig
from tests.support.manifests import DRIVER, mps
from tests.support.node import booked, listening
from tests.support.views import device, gpu, gpu_json, scrape, values

QUICK = "--poll-seconds=0.2"
READY = {"conditions": [{"type": "Ready", "status": "True"}]}


def devices(node):
    return [each["status"] for each in node.api.get(DEVICES, fieldSelector=f"status.nodeName={node.name}")["items"]]


def findings(node, runtime="containerd://2.1.4"):
    status = READY | {"nodeInfo": {"containerRuntimeVersion": runtime}}
    node.api.request("PATCH", f"{NODES}/{node.name}/status", {"status": status})
    found = gpu_json(node.sandbox, f"doctor -l kubernetes.io/hostname={node.name}")["findings"]
    return {each["topic"]: (each["level"], f"{each['message']} {each['remedy']}") for each in found if each["nodes"]}


def test_a_claims_status_keeps_other_drivers_entries_and_is_cleared_at_its_end(make_node):
    node = make_node("l4:1")
    claim = node.allocate(booked("gpu-0", memory="1Gi"), booked("gpu-0", memory="2Gi"))
    path = namespaced(RESOURCE_API, "default", "resourceclaims", claim.name)
    stored, nic = node.api.get(path), {"driver": "nic.example.com", "pool": "p", "device": "eth0"}
    stored["status"]["allocation"]["devices"]["results"].append(nic | {"request": "r0"})
    node.api.request("PATCH", f"{path}/status", {"status": {"allocation": None}})
    node.api.request("PATCH", f"{path}/status", {"status": stored["status"] | {"devices": [nic]}})
    theirs = node.api.get(path)["status"]["devices"]
    node.prepare(claim)
    told = eventually(lambda: len((it := node.api.get(path))["status"]["devices"]) == 3 and it)
    assert [each["data"]["limits"] for each in told["status"]["devices"][1:]] == [{"memory": "3Gi"}] * 2
    address = devices(node)[0]["host"]["usageAddress"]
    node.restart()
    eventually(lambda: devices(node)[0]["host"]["usageAddress"] != address)
    assert node.api.get(path) == told
    node.unprepare(claim)
    eventually(lambda: node.api.get(path)["status"]["devices"] == theirs)


def test_the_controller_does_not_call_the_address_of_a_plugin_that_has_gone(control_plane):
    api = control_plane.api
    with socket.create_server(("127.0.0.1", 0)) as gone, socket.create_server(("127.0.0.1", 0)) as running:
        for name, server in (("gone", gone), ("running", running)):
            status = {"nodeName": name, "driver": DRIVER, "name": "gpu-0", "uuid": name, "index": 0, "model": "L4"}
            status["host"] = {"usageAddress": f"127.0.0.1:{server.getsockname()[1]}"}
            found = {"apiVersion": API_VERSION, "kind": "GPUDevice", "metadata": {"name": name}, "status": status}
            api.request("POST", DEVICES, found)
        node = api.request("POST", NODES, {"metadata": {"name": "running"}})["metadata"]
        pool = {"name": "running", "generation": 1, "resourceSliceCount": 1}
        offers = {"driver": DRIVER, "nodeName": "running", "pool": pool}
        api.request("POST", SLICES, {"metadata": {"name": "running"} | owned_by(node), "spec": offers})
        try:
            assert select.select([running], [], [], 60)[0]
            assert not select.select([gone], [], [], 1)[0]
        finally:
            for path in (f"{DEVICES}/gone", f"{DEVICES}/running", f"{SLICES}/running", f"{NODES}/running"):
                api.request("DELETE", path)


def test_a_shares_memory_comes_from_its_ledger_where_nvml_names_no_process(make_node, request):
    node = make_node("l4:1")
    claim = node.allocate(booked("gpu-0", memory="4Gi"))
    node.prepare(claim)
    rig = Rig(node.paths.state, node.paths.driver_root / "usr/lib64", [], context_mib=320)
    request.addfinalizer(rig.close)
    assert rig.client(f"{claim.uid}-gpu-0").take(1024) is None
    eventually(lambda: devices(node))
    eventually(lambda: values(scrape(node.sandbox, node.name), "gpu_dra_claim_memory_used_bytes") == [1344 << 20])


def test_failures_are_counted_under_nvidias_names(make_node):
    node = make_node("l4:1")
    node.refuse(node.allocate("gpu-0", config=[mps(threads=150)]))
    eventually(lambda: devices(node))
    page = scrape(node.sandbox, node.name)
    assert values(page, "nvidia_dra_node_prepare_errors_total", error_type="prepare_devices") == [1]
    assert (values(page, "nvidia_dra_requests_total"), values(page, "nvidia_dra_requests_inflight")) == ([0, 0], [0, 0])


def test_a_deleted_gpu_device_comes_back_and_a_lost_gpu_keeps_its_own(make_node):
    node = make_node("l4:2")
    eventually(lambda: len(devices(node)) == 2)
    node.api.request("DELETE", f"{DEVICES}/{node.name}-gpu-0")
    eventually(lambda: len(devices(node)) == 2)
    node.machine.lose(1)
    eventually(lambda: device(node.sandbox, f"{node.name}-gpu-1")["state"] == "Unhealthy")
    page = scrape(node.sandbox, node.name)
    assert (values(page, "gpu_dra_gpu_healthy"), values(page, "gpu_dra_gpu_memory_used_bytes")) == ([1, 0], [0])
    node.restart()
    eventually(lambda: "has not answered" in devices(node)[1]["message"])
    assert (devices(node)[1]["available"]["memoryMiB"], findings(node)["GPUs"][0]) == (0, "fail")
    node.machine.recover(1)
    eventually(lambda: [each["state"] for each in devices(node)] == ["Healthy"] * 2)


def test_a_gpu_whose_record_cannot_be_read_does_not_look_free(make_node):
    node = make_node("l4:1", modes=["Whole"])
    with node.locked_gpus():
        (node.paths.state / f"gpus/{node.hardware()[0]['uuid']}.json").write_text('{"format": 99}')
    (status,) = eventually(lambda: [each for each in devices(node) if each["state"] == "Unhealthy"])
    assert (status["pool"], status["booked"], status["available"]["memoryMiB"]) == (node.name, {}, 0)
    assert "its record cannot be read" in gpu(node.sandbox, f"top node -d {node.name}").stdout


def test_the_gpus_of_a_plugin_that_has_stopped_do_not_look_healthy(make_node):
    def shown():
        (found,) = gpu_json(node.sandbox, f"top node {node.name}")["nodes"]
        return [each["state"] for each in found["gpus"]], found["totals"]["healthy"]

    node = make_node("l4:2")
    eventually(lambda: devices(node) and shown() == (["Healthy"] * 2, 2))
    node.kill()
    node.api.request("DELETE", SLICES, query={"fieldSelector": f"spec.nodeName={node.name}"})  # as kubelet does
    assert shown() == (["Unknown"] * 2, 0)
    assert "its plugin has stopped" in gpu(node.sandbox, f"top node -d {node.name}").stdout


def test_the_doctor_finds_a_rival(make_node):
    node = make_node("l4:1", start=False)
    node.start(QUICK)
    eventually(lambda: devices(node))
    assert {level for level, _ in findings(node).values()} <= {"ok", "warn"}
    with listening(node.paths.plugins.parent / "device-plugins/nvidia-gpu.sock"):
        eventually(lambda: not devices(node) and node.reported("GPUDriverStandingBy"))
        level, said = findings(node)["Conflicts"]
        assert (level, "device plugin" in said) == ("warn", True)
    eventually(lambda: findings(node).get("Conflicts", "?")[0] == "ok")


def test_the_doctor_finds_a_driver_root_that_is_empty(make_node):
    node = make_node("l4:1")
    eventually(lambda: devices(node))
    node.kill()
    (node.paths.driver_root / "usr/lib64").rename(node.paths.driver_root / "away")
    node.launch(QUICK)
    eventually(lambda: devices(node)[0]["state"] == "StandingBy" and node.reported("GPUDriverStandingBy"))
    level, said = findings(node)["Driver root"]
    assert (level, "nvidiaDriverRoot" in said) == ("fail", True)
    assert gpu(node.sandbox, f"doctor -l kubernetes.io/hostname={node.name}").exit_code == 1


@pytest.mark.parametrize("enabled", [True, False])
def test_the_doctor_reads_containerds_setting_for_cdi(make_node, workspace, enabled):
    config = workspace / "host/etc/containerd"
    (config / "conf.d").mkdir(parents=True)
    setting = '[plugins."io.containerd.grpc.v1.cri"]\nenable_cdi = {}\n'
    (config / "config.toml").write_text(
        'imports = ["/etc/containerd/conf.d/*.toml"]\n' + setting.format(str(not enabled).lower())
    )
    (config / "conf.d/nvidia.toml").write_text(setting.format(str(enabled).lower()))
    node = make_node("l4:1", start=False)
    node.start(f"--host-root={workspace / 'host'}")
    eventually(lambda: devices(node))
    assert findings(node, "containerd://1.7.27")["Runtime"][0] == ("ok" if enabled else "fail")
    assert "too old" in findings(node, "containerd://1.6.20")["Runtime"][1]


def test_the_doctor_finds_a_gpu_node_with_no_plugin(make_node):
    node = make_node("l4:1", start=False)
    node.api.request("PATCH", f"{NODES}/{node.name}", {"metadata": {"labels": {"nvidia.com/gpu.present": "true"}}})
    level, said = findings(node)["Plugins"]
    assert (level, "tolerations" in said) == ("fail", True)
