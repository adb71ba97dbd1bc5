"""Preemption, reclaiming and pod groups under the real scheduler, with the optional gates and without."""

import signal
from contextlib import contextmanager

import psutil
import pytest

from dra_driver.kube.api import RESOURCE_API, namespaced
from dra_driver.model.api.teams.admission import FIELD_MANAGER
from dra_driver.sandbox.processes import Processes
from tests.support import eventually
from tests.support.cluster import Sandbox
from tests.support.dialects import deployment, hami, ours, pod
from tests.support.manifests import ask, gpu_config, opaque, pool, request, share, time_slicing, workload
from tests.support.teams import (
    budget,
    gpu_quota,
    job,
    replicas,
    running,
    set_quotas,
    set_up,
    status,
    told,
    unschedulable,
)
from tests.support.views import gpu_json, scrape, values

AT_ONCE = {"enabled": True, "minRuntime": "0s"}
GROUP_LABEL = "scheduling.x-k8s.io/pod-group"


def pools(**preemption):
    preemption = AT_ONCE | preemption
    return [
        pool(["Whole"], name="whole", gpus={"indices": [0, 1, 2, 3]}, preemption=preemption),
        pool(["Share"], name="shared", gpus={"indices": [4]}, share={"slots": 7}, preemption=preemption),
        pool(["MIG"], name="parts", gpus={"indices": [5]}, mig={"layout": {"1g.10gb": 7}}, preemption=preemption),
    ]


@pytest.fixture(scope="module", params=["all", "none"])
def sandbox(request, tmp_path_factory):
    with Sandbox(tmp_path_factory.mktemp("preemption"), ["h100:5,h100+mig:1"], request.param) as sandbox:
        sandbox.set_pools(*pools())
        set_up(sandbox)
        sandbox.apply(pod_group_kind())
        sandbox.kubectl("wait", "--for=condition=Established", "crd", "--all")
        yield sandbox


def pod_group_kind():
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    metadata = {"name": "podgroups.scheduling.x-k8s.io"}
    spec = {
        "group": "scheduling.x-k8s.io",
        "scope": "Namespaced",
        "names": {"kind": "PodGroup", "plural": "podgroups"},
        "versions": [{"name": "v1alpha1", "served": True, "storage": True, "schema": schema}],
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": metadata,
        "spec": spec,
    }


def pod_group(name, size):
    metadata = {"name": name}
    return {
        "apiVersion": "scheduling.x-k8s.io/v1alpha1",
        "kind": "PodGroup",
        "metadata": metadata,
        "spec": {"minMember": size},
    }


def member(group, number, priority=None):
    return job(f"{group}{number}", request(), priority, {GROUP_LABEL: group})


def victims(cluster):
    return told(cluster, "GPUPreempted")


def urgent_share(memory):
    return pod(annotations=ours(memory=memory, pool="shared"), name="urgent", priorityClassName="urgent")


@contextmanager
def slow_to_end(cluster):
    """No pod starts or ends meanwhile."""
    kubelet = psutil.Process(Processes(cluster.paths).pid("node-0-kubelet"))
    kubelet.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        kubelet.send_signal(signal.SIGCONT)


def test_an_urgent_share_displaces_the_fewest_while_their_deployment_makes_replacements(cluster):
    cluster.apply(*replicas("web", share("10Gi", deviceClassName="shared.pool.gpu.nvidia.com"), 7), namespace="b")
    before = eventually(lambda: len(running(cluster)) == 7 and running(cluster))
    with slow_to_end(cluster):
        cluster.apply(urgent_share("40Gi"), namespace="a")
        eventually(lambda: len(victims(cluster)) == 4 and len(cluster.pods()) == 12)
        assert gpu_json(cluster, "why urgent -n a")["cause"] == "Reserved"
    eventually(lambda: "urgent" in running(cluster))
    eventually(lambda: len(cluster.pods()) == 8)
    uid = cluster.api.get(namespaced("/api/v1", "a", "pods", "urgent"))["metadata"]["uid"]
    assert all(f"UID {uid} has the higher priority 1000" in each for each in victims(cluster).values())
    assert running(cluster, "b") == before - victims(cluster).keys()
    assert len(running(cluster, "b")) == 3


@pytest.mark.parametrize("way", ["claim", "nvidia.com/gpu"])
def test_a_team_gets_its_guarantee_back_though_the_scheduler_would_take_the_borrowers_other_pods_first(cluster, way):
    if cluster.gates == "none" and way != "claim":
        pytest.skip("needs DRAExtendedResource")
    set_quotas(cluster, gpu_quota("a", guaranteed={"compute": 200}), gpu_quota("b", guaranteed={"compute": 200}))
    cluster.apply(*replicas("train", request(), 30, "high"), namespace="b")
    eventually(lambda: len(running(cluster)) == 4 and status(cluster, "b")["borrowed"]["compute"] == 200)
    eventually(lambda: not any("schedulingGates" in each["spec"] for each in cluster.pods()))
    own = deployment(pod(hami(gpu=1), priorityClassName="low"), 3, "own")
    cluster.apply(*(replicas("own", request(), 3, "low") if way == "claim" else [own]), namespace="a")
    eventually(lambda: len(running(cluster, "a")) == 2)
    (last,) = {it["metadata"]["name"] for it in cluster.pods() if it["metadata"]["namespace"] == "a"} - running(cluster)
    eventually(lambda: "same or a higher priority" in str(gpu_json(cluster, f"why {last} -n a")))
    assert eventually(lambda: [it for it in told(cluster, "GPUWaiting").values() if "team's guarantee" in it])
    assert (len(running(cluster, "b")), len(victims(cluster))) == (2, 2)
    assert all("GPUQuota a reclaims its guarantee" in each for each in victims(cluster).values())


def test_the_controller_allocates_as_the_scheduler_does(cluster):
    """The pod has no turn of its own, since its group's gate stays on until its claim is allocated."""
    selector = {
        "cel": {
            "expression": "device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].pool == 'shared'"
        }
    }
    spec = {"selectors": [selector], "config": [opaque(time_slicing("Long"))]}
    cluster.apply(
        {"apiVersion": "resource.k8s.io/v1", "kind": "DeviceClass", "metadata": {"name": "own"}, "spec": spec}
    )
    toleration = {"key": "example.com/any", "operator": "Exists"}
    ways = [ask("7g.none"), share("9Gi", 10, tolerations=[toleration])["exactly"] | {"deviceClassName": "own"}]
    if cluster.gates == "none":
        del ways[1]["capacity"]
    asked = {"name": "gpu", "firstAvailable": [it | {"name": name} for name, it in zip("xy", ways, strict=True)]}
    config = [opaque(time_slicing("Short"), "gpu/y"), opaque(gpu_config(kind="MigDeviceConfig"), "gpu/x")]

    def allocation(name):
        claims = cluster.api.get(namespaced(RESOURCE_API, "a", "resourceclaims"))["items"]
        (found,) = (each for each in claims if each["metadata"]["name"].startswith(name))
        devices = found["status"]["allocation"]["devices"]
        # 1.34 does not copy the tolerations yet.
        results = [
            {key: it for key, it in each.items() if key not in ("shareID", "device", "tolerations")}
            for each in devices["results"]
        ]
        configs = [(each["source"], each["opaque"]) for each in devices["config"]]
        managers = {each["manager"] for each in found["metadata"]["managedFields"]}
        return FIELD_MANAGER in managers, results, configs, found["status"]["allocation"]["nodeSelector"]

    cluster.apply(*workload("plain", asked, config=config), namespace="a")
    eventually(lambda: running(cluster))
    expected = allocation("plain")
    cluster.apply(*replicas("web", share("10Gi", deviceClassName="shared.pool.gpu.nvidia.com"), 7), namespace="b")
    cluster.kubectl("delete", "pod", "plain", "-n", "a")
    eventually(lambda: len(running(cluster, "b")) == 7)
    cluster.apply(pod_group("pair", 2), namespace="a")
    for name in ("one", "two"):
        made_of, urgent = workload(name, asked, config=config)
        urgent["metadata"]["labels"] = {GROUP_LABEL: "pair"}
        urgent["spec"]["priorityClassName"] = "urgent"
        cluster.apply(made_of, urgent, namespace="a")
    eventually(lambda: running(cluster, "a") == {"one", "two"})
    assert (expected[0], allocation("one")) == (False, (True, *expected[1:]))


def test_a_partition_displaces_those_in_its_place(cluster):
    cluster.apply(*replicas("small", request("1g.10gb"), 7), namespace="b")
    eventually(lambda: len(running(cluster)) == 7)
    profile, displaced = ("3g.40gb", 3) if cluster.gates == "all" else ("1g.10gb", 1)
    cluster.apply(*job("urgent", request(profile), "urgent"), namespace="a")
    eventually(lambda: "urgent" in running(cluster))
    assert len(victims(cluster)) == displaced


def test_several_gpus_are_taken_from_the_lowest_priorities_that_the_budgets_allow(cluster):
    held = {"kept": "low", "lowest": "low", "plain": None, "high": "high"}
    cluster.apply(*(it for name in held for it in job(name, request(), held[name], {"name": name})), namespace="b")
    cluster.apply(budget("kept", {"name": "kept"}, minAvailable=1), namespace="b")
    eventually(lambda: len(running(cluster)) == 4)
    asking = pod(hami(gpu=2)) if cluster.gates == "all" else pod(annotations=ours(count=2))
    asking["spec"]["priorityClassName"] = "urgent"
    cluster.apply(asking, namespace="a")
    eventually(lambda: running(cluster) == {"kept", "high", "job"})
    assert victims(cluster).keys() == {"lowest", "plain"}


def test_what_keeps_a_pod_from_preempting_is_named(cluster):
    cluster.apply(*replicas("web", request(), 4), budget("web", {"app": "web"}, maxUnavailable=1), namespace="b")
    eventually(lambda: len(running(cluster)) == 4)
    never = {"metadata": {"name": "patient"}, "value": 500, "preemptionPolicy": "Never"}
    cluster.apply({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"} | never)
    hungry = job("hungry", request(), "urgent")
    hungry[1]["spec"]["containers"][0]["resources"]["requests"] = {"cpu": "1000"}
    unbound = [{"name": "data", "persistentVolumeClaim": {"claimName": "missing"}}]
    waiting = {
        "two": (job("two", request(count=2), "urgent"), "PodDisruptionBudget"),
        "patient": (job("patient", request(), "patient"), "preemptionPolicy is Never"),
        "hungry": (hungry, "all of its requests and constraints"),
        "volume": (job("volume", request(), "urgent", volumes=unbound), "all of its requests and constraints"),
    }
    cluster.apply(*(each for manifests, _ in waiting.values() for each in manifests), namespace="a")
    for name, (_, why) in waiting.items():
        eventually(lambda name=name, why=why: why in told(cluster, "GPUWaiting").get(name, ""))
    assert not victims(cluster)


def test_a_dry_run_only_reports_and_a_pod_keeps_its_minimum_runtime(cluster):
    try:
        cluster.set_pools(*pools(minRuntime="1h"))
        cluster.apply(*replicas("web", request(), 4), namespace="b")
        eventually(lambda: len(running(cluster)) == 4)
        cluster.apply(*job("urgent", request(), "urgent"), namespace="a")
        eventually(lambda: "minRuntime" in told(cluster, "GPUWaiting").get("urgent", ""))
        cluster.set_pools(*pools(dryRun=True))
        eventually(lambda: "would preempt 1 pod on node-0" in told(cluster, "GPUWaiting")["urgent"])
        assert len(eventually(lambda: told(cluster, "GPUWouldBePreempted"))) == 1
        assert not victims(cluster)
    finally:
        cluster.set_pools(*pools())
    eventually(lambda: "urgent" in running(cluster))


def test_two_groups_never_each_hold_half_and_one_is_preempted_whole(cluster):
    cluster.apply(pod_group("x", 3), pod_group("y", 3), namespace="a")
    cluster.apply(*(it for number in (0, 1) for group in "xy" for it in member(group, number)), namespace="a")
    eventually(lambda: len(told(cluster, "GPUPodGroupWaiting")) == 4)
    assert "starts only with 3 pods" in gpu_json(cluster, "why x0 -n a")["summary"]
    assert not running(cluster)
    assert not unschedulable(cluster)
    cluster.apply(*member("x", 2), *member("y", 2), namespace="a")
    eventually(lambda: running(cluster) == {"x0", "x1", "x2"})
    eventually(lambda: "do not all fit" in told(cluster, "GPUPodGroupWaiting").get("y2", ""))
    eventually(lambda: unschedulable(cluster) == {"y0", "y1", "y2"})
    eventually(lambda: sum(values(scrape(cluster), "gpu_dra_pending_pods")) == 3)
    assert sum(values(scrape(cluster), "gpu_dra_pending_group_pods")) == 3
    assert gpu_json(cluster, "why y0 -n a")["cause"] == "PodGroup"

    cluster.apply(pod_group("z", 2), *member("z", 0, "urgent"), *member("z", 1, "urgent"), namespace="a")
    eventually(lambda: running(cluster) == {"z0", "z1"})
    assert victims(cluster).keys() == {"x0", "x1", "x2"}
    cluster.kubectl("delete", "pod", "z0", "z1", "-n", "a")
    eventually(lambda: running(cluster) == {"y0", "y1", "y2"})
    assert not unschedulable(cluster)
