"""Faulty GPUs under real Deployments, with nobody's help."""

import pytest

from dra_driver.kube.api import NODES
from dra_driver.sandbox.faults import NodeFaults
from tests.support import eventually, nvidia
from tests.support.cluster import Sandbox
from tests.support.maintenance import (
    change_pool,
    cordons,
    evictions,
    history,
    killing_at_each_step,
    offered_gpus,
    placed,
    pool_status,
    settled,
    specs,
)
from tests.support.manifests import pool, request, share
from tests.support.teams import budget, replicas, told
from tests.support.views import device, findings, gpu, gpu_json, scrape, values

NODE = "node-0"
ALL = {"gpu-0", "gpu-1", "gpu-2"}
ON = {"enabled": True, "reset": True}
PRICE = [{"requests": {"perGBOfVRAMPerHour": "0.01"}}]


@pytest.fixture(scope="module")
def sandbox(tmp_path_factory):
    with Sandbox(tmp_path_factory.mktemp("remediation"), ["l4:2,h100+mig:1"]) as sandbox:
        yield sandbox


@pytest.fixture
def faults(cluster):
    found = NodeFaults(cluster.paths, NODE)
    yield found
    for index in range(3):
        found.machine.recover(index)


def name_of(index):
    return f"{NODE}-gpu-{index}"


def start(cluster, count=2, **spec):
    """Gives the pods of a Deployment, which are all on the first GPU."""
    cluster.set_pools(pool(**spec))
    cluster.apply(*replicas("app", share("4Gi"), count))
    before = settled(cluster, count)
    assert set(before.values()) == {name_of(0)}
    return before


def is_repaired(cluster, index, times=1):
    return history(cluster, name_of(index)) == ["Repaired"] * times and offered_gpus(cluster, NODE) == ALL


def waits_for(cluster, index):
    return cordons(cluster).get(name_of(index), {}).get("Remediation", {}).get("message", "")


def reboot_condition(cluster):
    conditions = cluster.api.get(f"{NODES}/{NODE}")["status"]["conditions"]
    return next((each["message"] for each in conditions if each["type"] == "GPURebootRequired"), None)


def resets(faults, index):
    with faults.machine.locked() as machine:
        return machine.gpus[index].resets


def test_tenants_are_told_and_not_billed_and_a_dry_run_evicts_none(cluster, faults):
    before = start(cluster, pricing=PRICE, remediation=ON | {"dryRun": True})
    assert gpu_json(cluster, "cost")["totals"]["dollarsPerHour"] > 0
    faults.xid("0", 119)
    eventually(lambda: told(cluster, "GPUUnhealthy").keys() >= before.keys())
    eventually(lambda: told(cluster, "GPURemediationEviction").keys() == before.keys())
    name = next(iter(before))
    assert "reported XID 119" in told(cluster, "GPUUnhealthy")[name]
    assert "but for dryRun" in told(cluster, "GPURemediationEviction")[name]
    assert gpu_json(cluster, f"why {name}")["cause"] == "Unhealthy"
    assert gpu(cluster, "top pod").stdout.count(",Unhealthy") == 2
    assert gpu_json(cluster, "cost")["totals"]["dollarsPerHour"] == 0
    assert values(scrape(cluster, NODE), "gpu_dra_claim_gpus") == [0, 0]
    assert (placed(cluster), cordons(cluster), reboot_condition(cluster)) == (before, {}, None)

    faults.recover("0")
    eventually(lambda: gpu_json(cluster, "cost")["totals"]["dollarsPerHour"] > 0)


def test_a_fatal_xid_ends_with_the_pods_elsewhere_and_the_gpu_back_in_service(cluster, faults):
    root = faults.node.driver_root
    nvidia.smi(root, "-i 0 -pm 1")
    before = start(cluster, remediation=ON)
    cluster.apply(budget("app", {"app": "app"}, maxUnavailable=0))
    done = resets(faults, 0), len(evictions(cluster))
    faults.xid("0", 119)
    eventually(lambda: "waits for the PodDisruptionBudget app" in waits_for(cluster, 0))
    assert placed(cluster) == before
    cluster.apply(budget("app", {"app": "app"}, maxUnavailable=1))

    eventually(lambda: is_repaired(cluster, 0))
    assert set(settled(cluster, 2).values()) == {name_of(1)}
    assert (resets(faults, 0), sorted(evictions(cluster)[done[1] :])) == (done[0] + 1, sorted(before))
    assert (device(cluster, name_of(0))["state"], cordons(cluster)) == ("Healthy", {})
    assert "passed the self-test" in told(cluster, "GPUReset")[NODE]
    assert nvidia.smi(root, "-i 0 --query-gpu=persistence_mode --format=csv,noheader").stdout == "Enabled\n"
    assert values(
        scrape(cluster), "gpu_dra_maintenance_evictions_total", reason="GPURemediationEviction", dry_run="false"
    ) == [2]


def test_the_same_with_the_controller_and_the_plugin_killed_at_each_step(cluster, faults):
    before = start(cluster, remediation=ON)
    done = len(evictions(cluster))
    with killing_at_each_step(cluster, NODE) as steps:
        faults.xid("0", 119)
        eventually(lambda: is_repaired(cluster, 0), 180)
    assert len(steps) >= 4, steps
    assert set(settled(cluster, 2).values()) == {name_of(1)}
    evicted = evictions(cluster)[done:]
    assert (len(set(evicted)), set(evicted) - before.keys(), cordons(cluster)) == (len(evicted), set(), {})


def test_a_faulty_partition_loses_its_pod_alone_and_a_reset_keeps_mig_mode(cluster, faults):
    cluster.set_pools(pool(remediation=ON))
    cluster.apply(*replicas("app", request("3g.40gb"), 2))
    before = settled(cluster, 2)
    eventually(lambda: sum(len(each["pods"]) for each in device(cluster, name_of(2))["tenants"]) == 2)
    hit, spared = device(cluster, name_of(2))["tenants"]
    done = resets(faults, 2)
    faults.xid("2", 119, hit["gpuInstanceID"])
    eventually(lambda: is_repaired(cluster, 2))
    assert (before.keys() & settled(cluster, 2).keys(), resets(faults, 2)) == (set(spared["pods"]), done)

    faults.xid("2", 119)
    eventually(lambda: is_repaired(cluster, 2, times=2))
    assert (before.keys() & settled(cluster, 2).keys(), resets(faults, 2)) == (set(), done + 1)
    assert faults.machine.report()[2]["migMode"]


def test_a_false_alarm_takes_few_gpus_and_one_that_fails_its_self_test_stays_out(cluster, faults):
    cluster.set_pools(pool(remediation=ON))
    cluster.apply(*replicas("app", request(), 2))
    before = settled(cluster, 2)
    faults.machine.miscompute(0)
    faults.xid("0", 119)
    eventually(lambda: waits_for(cluster, 0))
    faults.xid("1", 119)

    reason = eventually(lambda: cordons(cluster).get(name_of(0), {}).get("Failing"))["reason"]
    assert "the kernel gave a wrong result" in reason
    eventually(lambda: pool_status(cluster)["remediation"] == {"underRepair": 0, "waiting": 1, "failing": 1})
    assert placed(cluster) == {name: place for name, place in before.items() if place == name_of(1)}
    assert any("faulty GPUs wait for their repair" in each for each in findings(cluster, "Pools"))

    gpu(cluster, f"cordon {NODE}/gpu-0")
    eventually(lambda: history(cluster, name_of(1)) == ["Repaired"])
    assert "gpu-0" not in offered_gpus(cluster, NODE)
    gpu(cluster, f"uncordon {NODE}/gpu-0")
    eventually(lambda: offered_gpus(cluster, NODE) == ALL)
    assert history(cluster, name_of(0)) == ["GaveUp", "Uncordoned"]


def test_a_lost_gpu_waits_for_a_reboot_and_one_that_keeps_failing_stays_cordoned(cluster, faults):
    start(cluster, remediation=ON | {"maxRepairs": 1})
    sentinel = faults.node.cdi.parent / "gpu-dra-driver/gpu.nvidia.com/reboot-required"
    faults.lose("0")
    eventually(lambda: waits_for(cluster, 0) == "waits for a reboot of its node")
    assert set(settled(cluster, 2).values()) == {name_of(1)}
    assert ("GPU is lost" in eventually(lambda: reboot_condition(cluster)), sentinel.exists()) == (True, True)
    faults.reboot()
    eventually(lambda: is_repaired(cluster, 0) and not reboot_condition(cluster))

    faults.xid("0", 79)
    eventually(lambda: history(cluster, name_of(0)) == ["Repaired", "GaveUp"] and not reboot_condition(cluster))
    assert "failed 2 times in a day" in specs(cluster)[name_of(0)]["cordons"]["Failing"]["reason"]
    eventually(lambda: not sentinel.exists())


def test_a_gpu_that_cannot_be_reset_asks_for_one_reboot(cluster, faults):
    cluster.set_pools(pool(remediation=ON))
    with faults.machine.client(1, "monitor"):
        faults.xid("1", 119)
        assert "In use by another client" in eventually(lambda: reboot_condition(cluster))
        eventually(lambda: waits_for(cluster, 1) == "waits for a reboot of its node")
        done = resets(faults, 1)
        faults.reboot()
    eventually(lambda: is_repaired(cluster, 1) and not reboot_condition(cluster))
    assert resets(faults, 1) == done


def test_turning_it_off_lifts_its_cordons(cluster, faults):
    cluster.set_pools(pool(remediation={"enabled": True}))
    faults.xid("1", 119)
    eventually(lambda: "remediation.reset is off" in waits_for(cluster, 1))
    change_pool(cluster, remediation=None)
    eventually(lambda: not cordons(cluster) and "remediation" not in pool_status(cluster))
