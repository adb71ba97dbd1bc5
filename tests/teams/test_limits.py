"""Each way of asking is held to a team's limit, by the real scheduler, with the optional gates and without."""

import json

import pytest

from dra_driver.kube.api import RESOURCE_API, namespaced
from dra_driver.model.api.teams.admission import ADMISSION_ANNOTATION, COUNTED_LABEL
from tests.support import eventually
from tests.support.cluster import Sandbox, refusal
from tests.support.dialects import hami, ours, pod
from tests.support.manifests import claim, pool, request, share
from tests.support.quotas import resource_quota
from tests.support.teams import gpu_quota, job, running, set_quotas, set_up, status, tenant, told
from tests.support.views import gpu, gpu_json, scrape

PODS = namespaced("/api/v1", "a", "pods")
CLAIMS = namespaced(RESOURCE_API, "a", "resourceclaims")
POOLS = [
    pool(["Whole"], name="whole", gpus={"indices": [0, 1]}),
    pool(["Share"], name="shared", gpus={"indices": [2]}, share={"slots": 8}),
    pool(["MIG"], name="parts", gpus={"indices": [3]}, mig={"layout": {"1g.10gb": 7}}),
]


@pytest.fixture(scope="module", params=["all", "none"])
def sandbox(request, tmp_path_factory):
    with Sandbox(tmp_path_factory.mktemp("limits"), ["h100:3,h100+mig:1"], request.param) as sandbox:
        sandbox.set_pools(*POOLS)
        set_up(sandbox)
        yield sandbox


def by_hand(name, wanted, claim_name=None):
    user = job(name, wanted)[1]
    user["spec"]["resourceClaims"] = [{"name": "gpu", "resourceClaimName": claim_name or name}]
    return [claim(claim_name or name, [wanted]), user]


WAYS = {
    "a whole GPU": ("100Gi", lambda name: job(name, request())),
    "a share": ("15Gi", lambda name: job(name, share("9Gi"))),
    "a partition": ("15Gi", lambda name: job(name, request("1g.10gb"))),
    "a claim by hand": ("15Gi", lambda name: by_hand(name, share("9Gi"))),
    "annotations": ("15Gi", lambda name: [pod(annotations=ours(memory="9Gi"), name=name)]),
    "HAMi's resources": ("15Gi", lambda name: [pod(hami(gpu=1, gpumem=9000), name=name)]),
    "nvidia.com/gpu": ("100Gi", lambda name: [pod(hami(gpu=1), name=name)]),
}


@pytest.mark.parametrize("way", WAYS)
def test_a_pod_over_the_limit_waits_and_starts_by_priority_and_then_by_age(cluster, way):
    if cluster.gates == "none" and way == "nvidia.com/gpu":
        pytest.skip("needs DRAExtendedResource")
    limit, make = WAYS[way]
    set_quotas(cluster, gpu_quota("a", {"memory": limit}))
    cluster.apply(*make("first"), namespace="a")
    eventually(lambda: running(cluster) == {"first"})
    urgent = make("p3-urgent")
    urgent[-1]["spec"]["priorityClassName"] = "urgent"
    cluster.apply(*make("p1"), *make("p2"), *urgent, namespace="a")
    eventually(lambda: len(told(cluster, "GPUQuotaExceeded")) == 3)
    assert f"the limit of GPUQuota a, {limit} of memory" in told(cluster, "GPUQuotaExceeded")["p1"]
    for ending, next_in_line in (("first", "p3-urgent"), ("p3-urgent", "p1")):
        assert running(cluster) == {ending}
        cluster.kubectl("delete", "pod", ending, "-n", "a")
        assert eventually(lambda: running(cluster)) == {next_in_line}


def test_it_explains_itself(cluster):
    set_quotas(cluster, gpu_quota("a", {"compute": 100}, {"compute": 50}))
    cluster.apply(*job("p0", request()), *job("p1", request()), *job("p2", request(), "low"), namespace="a")
    eventually(lambda: status(cluster, "a")["waiting"]["pods"] == 2 and len(told(cluster, "GPUQuotaExceeded")) == 2)
    eventually(lambda: status(cluster, "a")["used"]["compute"] == 100)
    answer = gpu_json(cluster, "why p2 -n a")
    assert (answer["cause"], answer["summary"]) == ("Quota", "it waits for room in GPUQuota a")
    assert "number 2 of 2 in line" in answer["details"][1]
    rows = [line.split() for line in gpu(cluster, "quota").stdout.splitlines()]
    assert rows[2:] == [["a", "compute", "50", "100", "100", "50", "200"], ["a", "pods", "-", "-", "-", "-", "2"]]
    assert gpu_json(cluster, "quota -n b") == {"quotas": []}
    assert 'gpu_dra_quota_compute_gpus{kind="borrowed",quota="a"} 0.5' in scrape(cluster)


def test_a_common_claim_counts_once_and_nothing_else_is_held_up(cluster):
    set_quotas(cluster, gpu_quota("a", {"memory": "15Gi"}))
    common = [each for name in ("x", "y") for each in by_hand(name, share("9Gi"), "common")]
    cluster.apply(*job("never", request(), "urgent"), *common[1:], pod(name="cpu"), namespace="a")
    cluster.apply(*job("other", request()), namespace="b")
    eventually(lambda: running(cluster) == {"x", "y", "cpu", "other"})
    assert "is less than that" in eventually(lambda: told(cluster, "GPUQuotaExceeded"))["never"]
    assert eventually(lambda: status(cluster, "a")["used"]["memoryMiB"]) in (9216, 10130)
    for plain in (pod(name="cpu"), job("other", request())[1]):
        path = PODS if plain["metadata"]["name"] == "cpu" else namespaced("/api/v1", "b", "pods")
        made = cluster.api.request("POST", path, plain | {"metadata": {"name": "tried"}}, {"dryRun": "All"})
        assert "schedulingGates" not in made["spec"]


def test_a_quota_of_some_pools_counts_only_those_and_a_dry_run_only_counts(cluster):
    selector = {"matchExpressions": [{"key": "team", "operator": "In", "values": ["a", "b"]}]}
    set_quotas(
        cluster,
        gpu_quota("both", {"memory": "15Gi"}, namespaceSelector=selector, pools=["parts"]),
        gpu_quota("a", {"memory": "1Gi"}, dryRun=True),
    )
    cluster.apply(*job("whole", request()), *job("part", request("1g.10gb")), namespace="a")
    eventually(lambda: running(cluster) == {"whole", "part"})
    cluster.apply(*job("second", request("1g.10gb")), namespace="b")
    assert "GPUQuota both" in eventually(lambda: told(cluster, "GPUQuotaExceeded"))["second"]
    eventually(lambda: "holds no pod back. Its team is over the limit." in gpu(cluster, "quota a").stdout)


@pytest.mark.parametrize(
    ("hard", "fitting"),
    [
        ({"requests.gpu.dra-driver.dev/memory-quota": "25Gi"}, 2),
        ({"requests.nvidia.com/gpu": "2"}, 2),
        ({"limits.nvidia.com/gpumem": "25000"}, 2),
        ({"limits.nvidia.com/gpucores": "15"}, 1),
    ],
    ids=["memory-quota", "gpu", "gpumem", "gpucores"],
)
def test_a_resource_quota_counts_every_claim(cluster, hard, fitting):
    cluster.apply(resource_quota(hard), namespace="a")
    tried = job("tried", request())[1]
    eventually(lambda: "schedulingGates" in cluster.api.request("POST", PODS, tried, {"dryRun": "All"})["spec"])
    asking = [job("p0", request("1g.10gb")), [pod(hami(gpu=1, gpumem=9000, gpucores=10), name="p1")]]
    for number, manifests in enumerate([*asking, by_hand("p2", share("9Gi", 10))]):
        cluster.apply(*manifests, namespace="a")
        if number < fitting:
            eventually(lambda number=number: len(running(cluster)) == number + 1)
    eventually(lambda: len(told(cluster, "GPUQuotaExceeded")) == 3 - fitting)
    assert len(running(cluster)) == fitting
    (shown,) = gpu_json(cluster, "quota -n a")["quotas"]
    assert shown["waiting"] == {"pods": 3 - fitting}
    assert all(0 < shown["used"][name] <= most for name, most in shown["limit"].items())


def refused_allocation(cluster, name, namespace="a"):
    return cluster.unschedulable(name, namespace, None) if is_refused(cluster, name, namespace) else ""


def is_refused(cluster, name, namespace):
    conditions = cluster.api.get(namespaced("/api/v1", namespace, "pods", name))["status"].get("conditions", ())
    return any(each.get("reason") == "SchedulerError" for each in conditions)


def allocated(cluster):
    return sum("allocation" in each["status"] for each in cluster.api.get(CLAIMS)["items"])


def test_a_tenant_cannot_opt_out(cluster):
    set_quotas(cluster, gpu_quota("a", {"compute": 100}))
    api = tenant(cluster, "a")
    cluster.apply(*job("first", request()), namespace="a")
    eventually(lambda: running(cluster) == {"first"})
    copied = api.get(f"{PODS}/first")["metadata"]["annotations"][ADMISSION_ANNOTATION]
    manifests = by_hand("cheat", request())
    manifests[1]["metadata"]["annotations"] = {ADMISSION_ANNOTATION: copied.replace("first-gpu", "cheat")}
    bound = by_hand("bound", request())
    bound[1]["spec"]["nodeName"] = "node-0"
    for manifest in (*manifests, *bound):
        api.request("POST", PODS if manifest["kind"] == "Pod" else CLAIMS, manifest)
    eventually(lambda: told(cluster, "GPUQuotaExceeded"))

    uid = api.get(f"{PODS}/cheat")["metadata"]["uid"]
    charges = {"cheat": {"GPUQuota/a/compute": 10**6}}
    forged = {"annotations": {ADMISSION_ANNOTATION: json.dumps({"uid": uid, "state": "Admitted", "charges": charges})}}
    for path in (f"{PODS}/cheat", f"{PODS}/cheat/status"):
        assert "only the GPU driver's controller" in refusal(api, "PATCH", path, {"metadata": forged})
    api.request("PATCH", f"{PODS}/cheat", {"spec": {"schedulingGates": None}})
    assert "waits for its turn under GPUQuota a" in eventually(lambda: refused_allocation(cluster, "cheat"))
    api.request("PATCH", f"{CLAIMS}/cheat", {"metadata": {"labels": {COUNTED_LABEL: None}}})
    own = api.get(CLAIMS)["items"]
    allocation = next(each["status"]["allocation"] for each in own if "allocation" in each["status"])
    for name in ("cheat", "bound"):
        assert "GPUQuota a" in refusal(api, "PATCH", f"{CLAIMS}/{name}/status", {"status": {"allocation": allocation}})
    assert allocated(cluster) == 1

    cluster.kubectl("delete", "pod", "first", "-n", "a")
    assert eventually(lambda: running(cluster)) == {"cheat"}


def test_a_pool_is_kept_for_some_teams_whichever_way_a_pod_asks(cluster):
    kept = pool(["Whole"], name="whole", gpus={"indices": [0, 1]}, namespaceSelector={"matchLabels": {"team": "b"}})
    cluster.set_pools(kept)
    try:
        named = claim("c", [request(deviceClassName="whole.pool.gpu.nvidia.com")])
        eventually(
            lambda: "is kept for other" in (refusal(cluster.api, "POST", CLAIMS, named, {"dryRun": "All"}) or "")
        )
        written = by_hand("written", request())
        outsiders = [*written, *job("templated", request()), pod(annotations=ours(count=1), name="translated")]
        cluster.apply(*outsiders, *job("shared", share("9Gi")), namespace="a")
        cluster.apply(written[0], namespace="a")
        if cluster.gates == "all":
            cluster.apply(pod(hami(gpu=1), name="extended"), namespace="a")
            assert "GPUPool whole" in eventually(lambda: told(cluster, "GPUWaiting").get("extended"))
        for name in ("written", "templated", "translated"):
            cluster.unschedulable(name, "a")
        assert "GPUPool whole, which was kept for other" in gpu_json(cluster, "why templated -n a")["summary"]
        cluster.apply(*job("member", request()), namespace="b")
        eventually(lambda: running(cluster) == {"member", "shared"})
    finally:
        cluster.clear()
        cluster.set_pools(POOLS[0])


def test_the_limit_holds_while_no_controller_runs_and_other_namespaces_are_not_affected(cluster):
    kept = pool(["MIG"], name="parts", gpus={"indices": [3]}, mig=POOLS[2]["spec"]["mig"])
    kept["spec"]["namespaceSelector"] = {"matchLabels": {"team": "a"}}
    cluster.set_pools(kept)
    set_quotas(cluster, gpu_quota("by-label", {"compute": 100}, namespaceSelector={"matchLabels": {"team": "a"}}))
    cluster.apply(resource_quota({"requests.nvidia.com/gpu": "0"}), namespace="c")
    command = cluster.stop_controller()
    try:
        # The API server finds a new custom kind within 30 seconds.
        probe = cluster.api.request("POST", CLAIMS, claim("probe", [request()]))
        result = {"request": "gpu", "driver": "gpu.nvidia.com", "pool": "node-0/gpu.nvidia.com", "device": "gpu-0"}
        change = {"status": {"allocation": {"devices": {"results": [result]}}}}
        path = f"{CLAIMS}/{probe['metadata']['name']}/status"
        eventually(lambda: refusal(cluster.api, "PATCH", path, change, {"dryRun": "All"}))
        cluster.apply(*job("p0", request()), *job("p1", request()), namespace="a")
        cluster.apply(*job("free", request()), *job("outsider", request("1g.10gb")), namespace="b")
        cluster.apply(*job("counted", request()), namespace="c")
        for name, namespace, why in (
            ("p0", "a", "GPUQuota by-label"),
            ("counted", "c", "ResourceQuota q"),
            ("outsider", "b", "GPUPool parts"),
        ):
            assert why in eventually(lambda name=name, at=namespace: refused_allocation(cluster, name, at))
        assert eventually(lambda: running(cluster)) == {"free"}
        assert gpu_json(cluster, "why p0 -n a")["cause"] == "ControllerDown"
    finally:
        cluster.start_controller(command)
    assert eventually(lambda: running(cluster, "a"), 90) == {"p0"}
    assert "GPUQuota by-label" in eventually(lambda: told(cluster, "GPUQuotaExceeded").get("p1"))
    assert allocated(cluster) == 1
    cluster.set_pools(POOLS[2])
