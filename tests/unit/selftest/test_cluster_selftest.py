"""The outcomes of `kubectl gpu selftest` that the sandbox's kubelet cannot bring about."""

import json
from dataclasses import replace

import pytest

from dra_driver.model.api.device import DeviceStatus
from dra_driver.model.api.selftest_pods import PodSettings
from dra_driver.model.kube.request import ExactRequest
from dra_driver.planning.scheduling.snapshot import Snapshot
from dra_driver.selftest.cluster.claims import PlannedClaim, plan_claim, would_disturb
from dra_driver.selftest.cluster.objects import job
from dra_driver.selftest.cluster.results import Progress, node_check, outcome_of
from dra_driver.selftest.outcome import FailedError, SkippedError

GIB = 1 << 30
STATUS = {"nodeName": "n", "driver": "d", "name": "gpu-0", "uuid": "GPU-0", "index": 0, "model": "m"}
GPU = DeviceStatus.model_validate(STATUS)
SHARE = PlannedClaim("Share", GPU, ExactRequest("share.gpu.nvidia.com"), 2048, is_partition=False, is_limited=True)
WHOLE = replace(SHARE, mode="Whole", memory_mib=23000, is_limited=False)
REPORT = {"ok": True, "uuid": "GPU-0", "total_bytes": 2 * GIB, "free_bytes": GIB, "filled_bytes": GIB, "refused": True}


def in_state(**state):
    return {"containerStatuses": [{"name": "client", "state": state}]}


def reporting(**changes):
    return in_state(terminated={"exitCode": 0, "message": json.dumps(REPORT | changes)})


def unschedulable(message):
    return {"conditions": [{"type": "PodScheduled", "status": "False", "message": message}]}


@pytest.mark.parametrize(
    ("claim", "status", "expected", "words"),
    [
        (SHARE, reporting(), "passed", "refused beyond 2Gi"),
        (SHARE, reporting(uuid="GPU-1"), "failed", "GPU-1, which is not its device"),
        (replace(SHARE, is_partition=True), reporting(), "failed", "not its device"),
        (SHARE, reporting(refused=False), "failed", "does not hold it"),
        (SHARE, reporting(filled_bytes=GIB // 2), "failed", "refused after 512Mi"),
        (replace(SHARE, is_limited=False), reporting(total_bytes=20 * GIB, refused=False), "passed", "right result"),
        (WHOLE, reporting(), "failed", "2048Mi, and it booked 23000Mi"),
        (WHOLE, in_state(terminated={"exitCode": 139, "message": "Segfault"}), "failed", "status 139): Segfault"),
        (WHOLE, in_state(waiting={"reason": "ImagePullBackOff", "message": "401"}), "failed", "ImagePullBackOff: 401"),
        (WHOLE, {"phase": "Failed", "reason": "Evicted"}, "failed", "Evicted"),
        (WHOLE, unschedulable("0/1 nodes are available: 1 Insufficient cpu."), "skipped", "no room for a pod"),
    ],
)
def test_outcomes(claim, status, expected, words):
    outcome = outcome_of("check", claim, Progress({"status": status}, []))
    assert (outcome.status, words in outcome.detail) == (expected, True), outcome


@pytest.mark.parametrize(
    ("status", "obstacle"),
    [
        (in_state(running={}), "the client hangs"),
        (unschedulable("cannot allocate all claims"), "the scheduler says: cannot allocate all claims"),
        ({}, "its node has not started it"),
    ],
)
def test_what_a_pod_that_has_not_ended_waits_for(status, obstacle):
    progress = Progress({"status": status}, [{"reason": "FailedResourceClaimCreation", "message": "x not found"}])
    assert (outcome_of("check", WHOLE, progress), progress.obstacle) == (None, obstacle)


def test_a_node_that_is_not_ready_or_has_no_plugin_fails():
    def status(ready, gpus, has_slices):
        node = {"metadata": {"name": "n"}, "status": {"conditions": [{"type": "Ready", "status": ready}]}}
        return node_check(node, gpus, has_slices=has_slices).status

    assert status("True", [GPU], True) == "passed"
    assert {status("False", [GPU], True), status("True", [], True), status("True", [GPU], False)} == {"failed"}


def test_its_pods_tolerate_a_cordon_and_no_bad_condition():
    keys = ["dedicated", "node.kubernetes.io/unschedulable", "node.kubernetes.io/memory-pressure"]
    node = {"metadata": {"name": "n"}, "spec": {"taints": [{"key": key, "effect": "NoSchedule"} for key in keys]}}
    pod = job("j", WHOLE, node, PodSettings(image="i"), 60)["spec"]["template"]["spec"]
    assert [each["key"] for each in pod["tolerations"]] == keys[:2]


@pytest.mark.parametrize(
    ("gpu", "tenant", "expected"),
    [
        ({}, {}, False),
        ({"exclusive": False}, {}, True),
        ({"capacity": {"memoryMiB": 100}, "virtual": {"memoryMiB": 200}}, {}, True),
        ({}, {"memoryLimitMiB": 2}, True),
        ({"host": {"driverVersion": "550.1"}}, {"strategy": "MPS"}, True),
        ({"host": {"driverVersion": "580.1"}}, {"strategy": "MPS"}, False),
    ],
)
def test_it_joins_no_tenant_that_it_could_harm(gpu, tenant, expected):
    held = {"namespace": "n", "claim": "c", "claimUID": "u", "device": "gpu-0", "mode": "Share"}
    held |= {"memoryMiB": 1, "computePercent": 0} | tenant
    assert would_disturb(DeviceStatus.model_validate(STATUS | gpu | {"tenants": [held]})) == expected
    assert not would_disturb(DeviceStatus.model_validate(STATUS | gpu))


@pytest.mark.parametrize(
    ("status", "error", "message"),
    [
        ({"withheld": {"Share": {"reason": "Limiter", "message": "it crashes"}}}, FailedError, "it crashes"),
        ({"withheld": {"Share": {"reason": "Pool", "message": "no Share"}}}, SkippedError, "no Share"),
        ({"offers": ["Share"]}, FailedError, "share.gpu.nvidia.com is missing"),
    ],
)
def test_a_mode_that_cannot_be_tried_fails_unless_somebody_chose_that(status, error, message):
    with pytest.raises(error, match=message):
        plan_claim("Share", [DeviceStatus.model_validate(STATUS | status)], Snapshot("d"), {})
