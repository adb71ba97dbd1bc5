"""A pool's evictAfter and resizePolicy, with the real scheduler and the webhook."""

from contextlib import ExitStack
from datetime import UTC, datetime

import pytest

from dra_driver.gpu.limiter.files import LimiterFiles
from dra_driver.kube.api import DEVICES, namespaced
from dra_driver.model.api.maintenance.idle import OPT_OUT_ANNOTATION
from dra_driver.model.common.names import TRANSLATE_LABEL
from dra_driver.sandbox.faults import NodeFaults
from dra_driver.sandbox.machine import Machine
from tests.support import eventually
from tests.support.cluster import Sandbox
from tests.support.dialects import ours, pod, profile
from tests.support.limiter import OUT_OF_MEMORY, Rig
from tests.support.maintenance import change_pool, evictions, placed, restart_controller, specs
from tests.support.manifests import pool, request, share
from tests.support.teams import budget, gpu_quota, job, running, set_quotas, told
from tests.support.views import device, gpu_json

NODE = "node-0"
GIB = 1024
BURST = {"burst": {"memory": 200, "maxQos": "high"}, "enforce": ["memory", "compute"]}


@pytest.fixture(scope="module")
def sandbox(tmp_path_factory):
    with Sandbox(tmp_path_factory.mktemp("idle"), ["h100:3"]) as sandbox:
        sandbox.kubectl("label", "namespace", "default", f"{TRANSLATE_LABEL}=true")
        yield sandbox


def test_idle_pods_of_every_mode_are_warned_and_then_evicted_and_no_other_is(cluster):
    modes = {"whole": ("Whole", [0]), "shares": ("Share", [1]), "mig": ("MIG", [2])}
    cluster.set_pools(*(pool([mode], name=name, gpus={"indices": it}) for name, (mode, it) in modes.items()))
    asks = {"whole": request(), "share": share("4Gi"), "partition": request("1g.10gb")}
    asks |= {name: share("4Gi") for name in ("busy", "exempt", "guarded")} | {"busy-partition": request("1g.10gb")}
    objects = {name: job(name, ask, labels={"app": name}) for name, ask in asks.items()}
    objects["exempt"][1]["metadata"]["annotations"] = {OPT_OUT_ANNOTATION: "true"}
    cluster.apply(
        budget("guard", {"app": "guarded"}, minAvailable=1), *(it for each in objects.values() for it in each)
    )
    cluster.running(len(asks))
    machine = Machine(cluster.paths.node(NODE).driver_root)
    uids = {each["metadata"]["name"]: each["metadata"]["uid"] for each in cluster.pods()}
    with ExitStack() as stack:
        for name in ("busy", "busy-partition"):
            index = device(cluster, placed(cluster)[name])["index"]
            start = eventually(lambda name=name: tenant_of(cluster, name)).get("start")
            with machine.locked() as state:
                starts = {it.start: number for number, it in enumerate(state.gpus[index].instances) if it.serial}
            stack.enter_context(
                machine.client(index, "workload", starts.get(start, -1), busy_percent=5, pod_uid=uids[name])
            )

        def set_rule(**more):
            for name in modes:
                change_pool(cluster, name, idle=[{"evictAfter": "8s", "allowOptOut": True} | more])

        def has_scraped():
            return gpu_json(cluster, "top pod")

        set_rule(dryRun=True)
        eventually(lambda: has_scraped() and told(cluster, "GPUIdleEviction").keys() >= {"whole", "share", "partition"})
        assert (running(cluster), told(cluster, "GPUIdle")) == (set(asks), {})

        set_rule()
        eventually(lambda: has_scraped() and running(cluster) == {"busy", "busy-partition", "exempt", "guarded"})
        warnings = told(cluster, "GPUIdle")
        assert warnings.keys() == {"whole", "share", "partition", "guarded"}
        assert "will be evicted in 2s unless it uses its GPU" in warnings["whole"]
        assert sorted(evictions(cluster)) == ["partition", "share", "whole"]


def tenant_of(cluster, name):
    gpus = (each["status"] for each in cluster.api.get(DEVICES)["items"])
    return next((each for gpu in gpus for each in gpu["tenants"] if name in each["pods"]), None)


class RunningShare(ExitStack):
    """The sandbox's one pod, and a process with its share."""

    def __init__(self, cluster, annotations):
        super().__init__()
        self.cluster = cluster
        cluster.apply(pod(annotations=annotations))
        cluster.running(1)
        paths = cluster.paths.node(NODE)
        self._files = LimiterFiles(paths.state)
        (self._name,) = self._files.names()
        rig = self.enter_context(Rig(paths.state, paths.driver_root / "usr/lib64", [], context_mib=0))
        self.client = rig.client(self._name, CUDA_VISIBLE_DEVICES=self._files.tenant(self._name).device)

    def annotate(self, **values):
        patch = {"metadata": {"annotations": ours(**values)}}
        self.cluster.api.request("PATCH", namespaced("/api/v1", "default", "pods", "job"), patch)

    def reaches(self, mib, compute=None, qos=None):
        def has_reached():
            bounds = self._files.tenant(self._name).bounds
            wanted = mib, compute or bounds.compute_limit, qos or bounds.qos
            return (bounds.memory_mib, bounds.compute_limit, bounds.qos) == wanted

        eventually(has_reached)
        assert self.client.memory()["total"] == mib

    def is_told(self, words):
        eventually(lambda: words in told(self.cluster, "GPUResizeLimited").get("job", ""))


def test_a_running_share_follows_its_annotations_within_its_pools_bounds_and_its_quota(cluster):
    cluster.set_pools(pool(["Share"], share=BURST))
    with RunningShare(cluster, ours(memory="4Gi", compute=20)) as tenant:
        tenant.annotate(memory="6Gi", compute=60, qos="high")
        assert tenant.client.take(5 * GIB) == OUT_OF_MEMORY
        change_pool(cluster, resizePolicy="InPlace")
        tenant.reaches(6 * GIB, 60, "high")
        assert tenant.client.write(5 * GIB) is None
        eventually(lambda: tenant_of(cluster, "job")["memoryLimitMiB"] == 6 * GIB)
        assert tenant_of(cluster, "job")["memoryMiB"] == 4 * GIB

        tenant.annotate(memory="20Gi", qos="critical")
        tenant.reaches(8 * GIB, 60, "high")
        tenant.is_told("its memory limit is 8192Mi, the most that its pool's share.burst.memory allows")
        set_quotas(cluster, gpu_quota("default", {"memory": "7Gi"}))
        tenant.reaches(7 * GIB)
        tenant.is_told("has no room for a memory limit of 8192Mi")
        tenant.annotate(memory="plenty")
        tenant.is_told("the pod's GPU limits stay as they are")
        set_quotas(cluster, gpu_quota("default", {"memory": "6Gi"}))
        tenant.reaches(6 * GIB)
        cluster.kubectl("delete", "gpuquotas", "--all")

        tenant.annotate(memory="2Gi")
        tenant.reaches(2 * GIB)
        assert (tenant.client.take(2), tenant.client.is_intact()) == (OUT_OF_MEMORY, True)
        eventually(lambda: NodeFaults(cluster.paths, NODE).process("node")).kill()
        restart_controller(cluster)
        tenant.reaches(2 * GIB)
        change_pool(cluster, resizePolicy="Initial")
        tenant.reaches(4 * GIB, 20, "medium")
        change_pool(cluster, resizePolicy="InPlace")
        tenant.reaches(2 * GIB)
    cluster.clear()
    eventually(lambda: not any(each.get("limits") for each in specs(cluster).values()))


def test_a_pod_with_its_own_claim_can_be_annotated_outside_a_namespace_that_translates(cluster):
    cluster.set_pools(pool(["Share"], share=BURST, resizePolicy="InPlace"))
    cluster.kubectl("create", "namespace", "plain")
    eventually(lambda: cluster.apply(*job("own", share("4Gi")), namespace="plain", check=False).returncode == 0)
    cluster.running(1)
    for change, mib in (("memory=6Gi", 6 * GIB), ("memory-", 4 * GIB)):
        cluster.kubectl("annotate", "pod", "own", "-n", "plain", f"gpu.dra-driver.dev/{change}")
        eventually(lambda mib=mib: (tenant_of(cluster, "own") or {}).get("memoryLimitMiB") == mib)


def test_a_running_share_follows_its_profile_and_the_profiles_cron_rules(cluster):
    def set_profile(limit, *rules):
        resources = {"requests": {"vram": "4Gi"}, "limits": {"vram": limit}}
        cluster.apply(profile(resources=resources, autoScalingConfig={"cronScalingRules": list(rules)}))

    def rule(begins_in, limit):
        start, end = (f"0 {(datetime.now(UTC).hour + begins_in + hours) % 24} * * *" for hours in (0, 3))
        return {
            "start": start,
            "end": end,
            "desiredResources": {"requests": {"vram": "4Gi"}, "limits": {"vram": limit}},
        }

    cluster.set_pools(pool(["Share"], share=BURST, resizePolicy="InPlace"))
    set_profile("5Gi")
    with RunningShare(cluster, ours(profile="small")) as tenant:
        tenant.reaches(5 * GIB)
        set_profile("6Gi", rule(6, "8Gi"))
        tenant.reaches(6 * GIB)
        set_profile("6Gi", rule(6, "8Gi"), rule(-1, "7Gi"))
        tenant.reaches(7 * GIB)
        set_profile("5Gi")
        tenant.reaches(5 * GIB)
    assert not told(cluster, "GPUResizeLimited")
