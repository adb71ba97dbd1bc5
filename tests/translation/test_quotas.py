"""Each way of asking for GPUs under each kind of ResourceQuota, through the real API server and its controllers."""

import pytest

from dra_driver.kube.api import RESOURCE_API, namespaced
from dra_driver.model.common.names import GPU_CLASS, MEMORY_QUOTA, MIG_CLASS, SHARE_CLASS
from dra_driver.planning.webhooks.claim_review import QUOTA_CHECKED
from tests.support import eventually
from tests.support.cluster import Sandbox, refusal
from tests.support.dialects import container, deployment, hami, limit_range, ours, pod
from tests.support.grants import grants
from tests.support.manifests import DRIVER, claim, pool, request, share, template, workload
from tests.support.quotas import devices_of, events, quota, used
from tests.support.views import findings, gpu_json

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


def test_another_systems_quota_refuses_all_that_it_cannot_count_until_a_class_has_one(cluster):
    resource = "requests.volcano.sh/vgpu-memory"
    cluster.apply(
        {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "old"}, "spec": {"hard": {resource: "0"}}}
    )
    forged = claim("c", [request()])
    forged["metadata"]["annotations"] = {QUOTA_CHECKED: "true", "resource.kubernetes.io/pod-claim-name": "gpu"}
    assert f"ResourceQuota old limits {resource}" in eventually(lambda: verdict(cluster, forged))
    assert "cannot be charged" in cluster.apply(*workload("written", share("60Gi"))).stderr
    eventually(lambda: "cannot be charged" in events(cluster, "FailedResourceClaimCreation"))
    assert gpu_json(cluster, "why written")["cause"] == "ClaimRefused"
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


def test_a_tenants_own_template_cannot_stand_in_for_the_one_that_its_pod_was_charged_for(cluster):
    quota(cluster, {MEMORY: "10Gi"})
    manifest = pod(annotations=ours(memory="3Gi"), name="cheap")
    (entry,) = cluster.api.request("POST", PODS, manifest, {"dryRun": "All"})["spec"]["resourceClaims"]
    cluster.apply(template(entry["resourceClaimTemplateName"], [share("60Gi")]), manifest)
    assert "it needs 60Gi of memory" in eventually(lambda: events(cluster, "GPUQuotaExceeded", "cheap"))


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


@pytest.fixture
def limited(cluster):
    yield cluster
    cluster.kubectl("delete", "limitranges", "--all")


@pytest.mark.parametrize("entry", [{"default": hami(gpu=0)}, {}, {"min": hami(gpu=0)}], ids=["none", "one", "min"])
def test_a_limit_range_keeps_its_maximum_and_refuses_no_pod_within_it(limited, entry):
    """With no default of its own, a LimitRange gives each container its max."""
    within = [
        pod(hami(gpu=1, gpumem=2000), name="a", initContainers=[container("first", hami(gpu=0))]),
        pod(annotations=ours(memory="2Gi"), name="b", containers=[container(), container("logs")]),
        pod(annotations={"gpu-memory": "1000"}, name="c"),
        pod({"nvidia.com/mig-1g.10gb": "2"}, name="d"),
    ]
    limited.apply(limit_range(max=hami(gpu=1), **entry), *within)
    limited.running(4)
    assert [grants(limited, each) for each in limited.pods()] == [
        [(2000, 0)],
        [(2048, 0)],
        [(1000, 0)],
        ["1g.10gb"] * 2,
    ]
    limited.apply(*within)
    for manifest in (pod(hami(gpu=2, gpumem=2000)), pod(annotations=ours(memory="1Gi", count=2))):
        assert 'LimitRange "gpus" allows a Container at most 1 of nvidia.com/gpu' in verdict(limited, manifest)


def test_a_default_is_told_from_what_was_written_also_beside_other_limit_ranges(limited):
    """Each overwrites the annotation in which the last named its defaults, in an order that varies."""
    others = ("memory", "ephemeral-storage")
    beside = [limit_range(defaultRequest={name: "1M"}) | {"metadata": {"name": name}} for name in others]
    limited.apply(limit_range(max=hami(gpu=2)), *beside)

    def charge(manifest):
        stored = limited.api.request("POST", "/api/v1/namespaces/default/pods", manifest, {"dryRun": "All"})
        return stored["spec"]["containers"][0]["resources"]["limits"][MEMORY_QUOTA]

    assert {charge(pod(annotations=ours(memory="1Gi"))) for _ in range(20)} == {"1Gi"}
    assert charge(pod(hami(gpu=2), annotations=ours(memory="1Gi"))) == "2Gi"
    mixed = [container("a", {"nvidia.com/mig-1g.10gb": "1"}), container("b", hami(gpu=1, gpumem=1024))]
    assert charge(pod(containers=mixed)) == "11Gi"


def test_a_limit_ranges_default_memory_holds_and_its_minimum_is_named(limited):
    limited.apply(limit_range(max=hami(gpumem=4000), default=hami(gpumem=1500)), pod(hami(gpu=1)))
    limited.running(1)
    assert grants(limited, limited.pods()[0]) == [(1500, 0)]
    assert "at most 4000 of nvidia.com/gpumem" in verdict(limited, pod(annotations=ours(memory="5Gi"), name="b"))
    limited.apply(limit_range(min=hami(gpu=1), max=hami(gpu=2)))
    eventually(lambda: "has a min for nvidia.com/gpu" in verdict(limited, pod(hami(gpu=1, gpumem=1), name="b")))
    assert any("LimitRange default/gpus refuses every translated pod" in each for each in findings(limited, "Quotas"))
