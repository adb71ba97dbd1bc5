"""Each way of asking for GPUs under each kind of ResourceQuota, through the real API server and its controllers."""

import pytest

from dra_driver.kube.api import RESOURCE_API, namespaced
from dra_driver.model.common.names import GPU_CLASS, MEMORY_QUOTA, MIG_CLASS, SHARE_CLASS
from dra_driver.planning.webhooks.claim_review import QUOTA_CHECKED
from tests.support import eventually
from tests.support.cluster import Sandbox, refusal
from tests.support.dialects import container, deployment, hami, ours, pod
from tests.support.grants import grants
from tests.support.manifests import DRIVER, claim, pool, request, share, template, workload
from tests.support.quotas import devices_of, events, quota, used
from tests.support.views import gpu_json

PODS = namespaced("/api/v1", "default", "pods")
CLAIMS = namespaced(RESOURCE_API, "default", "resourceclaims")
MEMORY = f"requests.{MEMORY_QUOTA}"
POOL_CLASS = f"fast.pool.{DRIVER}"


@pytest.fixture(scope="module")
def sandbox(tmp_path_factory):
    with Sandbox(tmp_path_factory.mktemp("quotas"), ["h100:3,h100+mig:1"]) as sandbox:
        sandbox.set_pools(pool(name="fast", gpus={"indices": [2]}))
        yield sandbox


def verdict(cluster, manifest):
    """Empty if it would be admitted."""
    path = PODS if manifest["kind"] == "Pod" else CLAIMS
    return refusal(cluster.api, "POST", path, manifest, {"dryRun": "All"}) or ""


@pytest.mark.parametrize("resource", ["requests.nvidia.com/gpu", "limits.nvidia.com/gpumem"])
def test_another_systems_quota_refuses_all_that_it_cannot_count_until_a_class_has_one(cluster, resource):
    cluster.apply(
        {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "old"}, "spec": {"hard": {resource: "0"}}}
    )
    ways = {
        GPU_CLASS: [pod(annotations=ours(count=1)), claim("c", [request()])],
        SHARE_CLASS: [pod(hami(gpu=2, gpumem=20000)), claim("c", [share("60Gi")])],
        MIG_CLASS: [pod({"nvidia.com/mig-1g.10gb": "1"}), claim("c", [request("1g.10gb")])],
    }
    for device_class, manifests in ways.items():
        for said in (verdict(cluster, each) for each in manifests):
            assert f"ResourceQuota old limits {resource}" in said
            assert devices_of(device_class) in said
    quota(cluster, {devices_of(SHARE_CLASS): "2"})
    assert [bool(verdict(cluster, it)) for each in ways.values() for it in each] == [
        True,
        True,
        False,
        False,
        True,
        True,
    ]


def test_a_pod_that_kubernetes_charges_for_its_extended_resource_still_runs(cluster):
    quota(cluster, {"requests.nvidia.com/gpu": "1"})
    cluster.apply(pod(hami(gpu=1)))
    assert [len(each["devices"]) for each in cluster.running(1).values()] == [1]
    assert "exceeded quota" in verdict(cluster, pod(hami(gpu=1), name="second"))
    cluster.kubectl("delete", "pod", "job")  # 1.34 never frees such a claim if it is deleted before its pod


def test_a_memory_quota_refuses_what_is_not_charged_to_it(cluster):
    quota(cluster, {MEMORY: "10Gi"})
    forged = claim("c", [share("60Gi")])
    forged["metadata"]["annotations"] = {QUOTA_CHECKED: "true", "resource.kubernetes.io/pod-claim-name": "gpu"}
    for manifest in (claim("c", [share("60Gi")]), forged, pod(hami(gpu=1))):
        assert f"ResourceQuota q limits {MEMORY}" in verdict(cluster, manifest)
    assert "cannot be charged" in cluster.apply(*workload("written", share("60Gi"))).stderr
    eventually(lambda: "cannot be charged" in events(cluster, "FailedResourceClaimCreation"))
    assert gpu_json(cluster, "why written")["cause"] == "ClaimRefused"
    quota(cluster, {devices_of(SHARE_CLASS): "1"}, "new")
    cluster.running(1)


def test_a_tenants_own_template_cannot_stand_in_for_the_one_that_its_pod_was_charged_for(cluster):
    quota(cluster, {MEMORY: "10Gi"})
    manifest = pod(annotations=ours(memory="3Gi"), name="cheap")
    (entry,) = cluster.api.request("POST", PODS, manifest, {"dryRun": "All"})["spec"]["resourceClaims"]
    cluster.apply(template(entry["resourceClaimTemplateName"], [share("60Gi")]), manifest)
    eventually(lambda: MEMORY in events(cluster, "FailedResourceClaimCreation", "cheap"))
    assert cluster.api.get(CLAIMS)["items"] == []


def test_the_pool_annotation_is_charged_to_the_pools_class(cluster):
    quota(cluster, {devices_of(POOL_CLASS): "2"})
    cluster.apply(deployment(pod(annotations=ours(memory="1Gi", pool="fast")), replicas=3))
    cluster.running(2)
    eventually(lambda: f"requested: {devices_of(POOL_CLASS)}" in events(cluster, "FailedResourceClaimCreation"))
    running = [each for each in cluster.pods() if each["status"]["phase"] == "Running"]
    assert [grants(cluster, each) for each in running] == [[(1024, 0)]] * 2
    assert used(cluster) == {devices_of(POOL_CLASS): "2"}
    for manifest in (pod(annotations=ours(memory="1Gi")), claim("c", [share("1Gi")])):
        assert f"limits {devices_of(POOL_CLASS)}" in verdict(cluster, manifest)


def test_a_quota_holds_gpu_memory(cluster):
    quota(cluster, {f"requests.{MEMORY_QUOTA}": "14Gi"})
    steps = [container(name, hami(gpumem=10240)) for name in "abc"]
    cluster.apply(pod(hami(gpu=2, gpumem=2048), name="two"), pod(initContainers=steps, name="steps"))
    cluster.running(2)
    assert "exceeded quota" in cluster.apply(pod(hami(gpumem=1)), check=False).stderr
    cluster.kubectl("delete", "pod", "two")
    eventually(lambda: cluster.apply(pod(hami(gpumem=4096)), check=False).returncode == 0)
    cluster.running(2)


def test_a_quota_holds_devices_by_class(cluster):
    quota(cluster, {"share.gpu.nvidia.com.deviceclass.resource.k8s.io/devices": "2"})
    cluster.apply(deployment(pod(annotations=ours(memory="5%")), replicas=3))
    cluster.running(2)
    eventually(lambda: "exceeded quota" in events(cluster, "FailedResourceClaimCreation"))
