"""The real plugin's check of the limiter, and what follows from it."""

import json
from pathlib import Path

import pytest

from dra_driver.kube.api import DEVICES, NODES, RESOURCE_API, namespaced
from dra_driver.model.common.names import GPU_CLASS, SERVE_LABEL
from dra_driver.planning.prepare.cdi import LIMITER_DIRECTORY
from tests.support import eventually
from tests.support.faulty_cuda import FaultyCuda
from tests.support.limiter import Rig
from tests.support.manifests import share, workload
from tests.support.node import booked
from tests.support.views import gpu_json


@pytest.fixture
def make_checked(make_node):
    def make(gpus, *faults, **spec):
        node = make_node(gpus, start=False, **spec)
        node.checks_limiter = True
        node.cuda = FaultyCuda(node.paths.driver_root)
        node.cuda.plant(*faults)
        return node

    return make


def status(node, index=0):
    found = node.api.get(DEVICES, fieldSelector=f"status.nodeName={node.name}")["items"]
    return next((each["status"] for each in found if each["status"]["index"] == index), {})


def check(node, result, saying="", index=0):
    def published():
        found = status(node, index).get("limiterCheck", {})
        return found.get("result") == result and saying in found.get("message", "") and found

    return eventually(published)


def doctor(node):
    ready = {"conditions": [{"type": "Ready", "status": "True"}]}
    node.api.request("PATCH", f"{NODES}/{node.name}/status", {"status": ready})
    found = gpu_json(node.sandbox, f"doctor -l kubernetes.io/hostname={node.name}")["findings"]
    return [f"{each['level']} {each['message']}" for each in found if each["topic"] == "Limiter"]


def shareable(node):
    return {name: it["attributes"]["shareable"]["bool"] for name, it in node.offered().items() if "gpu" in name}


def share_name(container):
    return next(
        path.name for path in map(Path, container["mounts"]) if path.parent == Path(LIMITER_DIRECTORY, "shares")
    )


def give_pod(node, claim, **status):
    pod = {"metadata": {"name": claim.name}, "spec": {"containers": [{"name": "main", "image": "none"}]}}
    pod["spec"] |= {"nodeName": node.name, "terminationGracePeriodSeconds": 0}
    uid = node.api.request("POST", namespaced("/api/v1", "default", "pods"), pod)["metadata"]["uid"]
    container = {"name": "main", "image": "none", "imageID": "", "ready": False, "restartCount": 0} | status
    changes = {"status": {"containerStatuses": [container]}}
    node.api.request("PATCH", namespaced("/api/v1", "default", "pods", claim.name) + "/status", changes)
    changes = {"status": {"reservedFor": [{"resource": "pods", "name": claim.name, "uid": uid}]}}
    node.api.request("PATCH", namespaced(RESOURCE_API, "default", "resourceclaims", claim.name) + "/status", changes)


@pytest.fixture(autouse=True)
def _no_pods_stay(control_plane):
    yield
    control_plane.api.request("DELETE", namespaced("/api/v1", "default", "pods"), query={"gracePeriodSeconds": "0"})


def test_each_model_is_checked_once_and_again_under_another_limiter(make_checked):
    node = make_checked("l4:2,h100:1")
    node.start()
    measured = check(node, "Passed")["contextMiB"]
    check(node, "Passed", index=2)
    assert (status(node, 1)["contextMiB"], node.cuda.runs()) == (measured, ["plain", "limited"] * 2)
    assert f"ok it works on NVIDIA L4, and a context takes {measured}Mi" in doctor(node)

    node.kill()
    path = node.paths.state / "limiter-checks.json"
    stored = json.loads(path.read_text())
    stored["models"]["NVIDIA L4"]["limiter"] = "an earlier build"
    path.write_text(json.dumps(stored))
    node.start()
    eventually(lambda: len(node.events("checked the limiter")) == 3)
    assert (node.events("checked the limiter")[2]["model"], len(node.cuda.runs())) == ("NVIDIA L4", 6)


def test_a_fully_booked_gpu_holds_all_its_shares(make_checked):
    node = make_checked("l4:1")
    node.machine.set_context_size(0, 530)
    node.start()
    context = check(node, "Passed")["contextMiB"]
    size = status(node)["virtual"]["memoryMiB"] // 4
    with Rig(node.paths.state, node.paths.driver_root / "usr/lib64", [], context_mib=None) as rig:
        claims = [node.allocate(booked("gpu-0", memory=f"{size}Mi", usableMemory=f"{size}Mi")) for _ in range(4)]
        clients = [rig.client(share_name(node.prepare(claim))) for claim in claims]
        free = [client.memory()["free"] for client in clients]
        assert [client.take(mib - mib % 2) for client, mib in zip(clients, free, strict=True)] == [None] * 4
    assert (context, free) == (544, [size - 544] * 4)


def test_a_share_too_small_for_a_context_starts_and_is_told(make_checked):
    node = make_checked("l4:1", share={"contextMiB": 600})
    node.start()
    check(node, "Passed")
    claims = [node.allocate(booked("gpu-0", memory=size)) for size in ("1Gi", "512Mi")]
    for claim in claims:
        give_pod(node, claim)
        node.prepare(claim)
    names = {claim.name for claim in claims}

    def told():
        events = node.api.get("/api/v1/events", fieldSelector="reason=GPUShareTooSmall")["items"]
        return [each for each in events if each["involvedObject"]["name"] in names]

    (event,) = eventually(told)
    assert event["involvedObject"]["name"] == claims[1].name
    assert "has 512Mi, but each CUDA process needs 600Mi" in event["message"]

    def warning(size):
        objects = json.dumps({"apiVersion": "v1", "kind": "List", "items": workload("small", share(size))})
        return node.sandbox.kubectl("apply", "--dry-run=server", "-f", "-", input=objects).stderr

    eventually(lambda: "is too little for CUDA" in warning("100Mi"))
    assert not warning("1Gi")


def test_a_model_on_which_the_limiter_fails_takes_no_new_shares_until_it_works(make_checked):
    node = make_checked("l4:2", "plain-hangs", "limited-crashes")
    node.start("--poll-seconds=0.2")
    running = node.allocate(booked("gpu-0", memory="4Gi"))
    give_pod(node, running, containerID="containerd://1")
    before = node.prepare(running)
    late = node.allocate(booked("gpu-0", memory="4Gi"))
    give_pod(node, late)
    node.cuda.plant("limited-crashes")

    assert check(node, "Failed")["message"] == "it was ended by signal 6 (Aborted)"
    eventually(lambda: shareable(node) == {"gpu-1": False})
    eventually(lambda: all(status(node, index)["withheld"]["Share"]["reason"] == "Limiter" for index in (0, 1)))
    assert "signal 6" in eventually(lambda: node.reported("GPULimiterFailed"))[0]
    assert doctor(node)[0].startswith("fail NVIDIA L4 takes no new enforced shares")
    assert "takes no new enforced shares" in node.refuse(late)
    assert node.prepare(running) == before

    node.api.request("PATCH", f"{NODES}/{node.name}", {"spec": {"taints": None}})
    asks = {f"{node.name}-share": share("4Gi"), f"{node.name}-gpu": share("4Gi", 25, deviceClassName=GPU_CLASS)}
    node.sandbox.apply(*(each for name, ask in asks.items() for each in workload(name, ask, node=node.name)))
    for name in asks:
        node.sandbox.unschedulable(name)
        answer = gpu_json(node.sandbox, f"why {name}")
        assert "because the limiter fails" in answer["summary"]
        assert "signal 6" in " ".join(answer["details"])
    node.sandbox.kubectl("delete", "--wait=false", "pods,resourceclaimtemplates", *asks)

    node.prepare(whole := node.allocate("gpu-1"))
    node.reboot()
    assert "takes no new enforced shares" in node.try_prepare(late).error
    assert "/etc/ld.so.preload" in node.prepare(running)["mounts"]
    node.cuda.plant()
    for claim in (running, whole, late):
        node.unprepare(claim)
        node.delete(claim)
    eventually(lambda: shareable(node) == {"gpu-0": True, "gpu-1": True})
    eventually(lambda: node.reported("GPULimiterRecovered"))


def test_a_check_that_cannot_run_changes_nothing(make_checked):
    node = make_checked("l4:1,h100+mig:1", "plain-crashes")
    with node.machine.client(0, "workload"):
        node.start()
        check(node, "NotRun", "no GPU of this model is idle")
        assert not node.cuda.runs()
    check(node, "NotRun", "CUDA fails even without the limiter")
    assert (shareable(node)["gpu-0"], status(node)["contextMiB"]) == (True, 320)
    assert doctor(node)[0].startswith("warn the check has not run on NVIDIA L4: CUDA fails even without the limiter")
    assert not (node.paths.state / "limiter-checks.json").exists()


def test_a_gpu_in_mig_mode_is_checked_on_a_partition_that_exists(make_checked):
    node = make_checked("h100+mig:1", modes=["Share", "MIG"])
    node.start()
    check(node, "NotRun", "or with a MIG partition")
    node.smi("mig -cgi 19 -C")
    assert check(node, "Passed")["profile"] == "1g.10gb"


def test_the_check_gives_way_and_ends_with_the_plugin(make_checked):
    node = make_checked("h100:2", "plain-hangs", modes=["Whole", "Share", "MIG"])

    def check_runs(but=()):
        return eventually(lambda: [pid for pid in node.cuda.living() if pid not in but])

    first, _ = node.start_instance("old", "--poll-seconds=0.2")
    pids = check_runs()
    _, node.kubelet = node.start_instance("new", "--poll-seconds=0.2")
    node.prepare(node.allocate("gpu-0-mig-3g40gb-9-4"))
    assert not set(pids) & set(node.cuda.living()), "the other plugin's check outlived a switch of MIG mode"

    pids = check_runs(but=pids)
    node.prepare(claim := node.allocate("gpu-1"))
    eventually(lambda: not node.cuda.living(), seconds=5)
    node.unprepare(claim)

    pids = check_runs(but=pids)
    first.kill()
    eventually(lambda: not set(pids) & set(node.cuda.living()), seconds=5)

    check_runs(but=pids)
    node.api.request("PATCH", f"{NODES}/{node.name}", {"metadata": {"labels": {SERVE_LABEL: "false"}}})
    eventually(lambda: not node.cuda.living(), seconds=5)
    assert not node.events("checked the limiter")
