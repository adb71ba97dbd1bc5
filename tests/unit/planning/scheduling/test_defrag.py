"""The search for moves against trying every set of them, and what keeps a pod in place."""

import random
from itertools import combinations, product

import pytest

from dra_driver.model.kube.pod import Pod
from dra_driver.planning.scheduling.eviction.obstacles import SAFE_TO_EVICT, EvictionRules, survives_an_eviction
from dra_driver.planning.scheduling.eviction.search import Search
from dra_driver.views.defrag import plan_for, why_stale
from tests.support.manifests import claim, share
from tests.support.snapshots import MadeUpCluster
from tests.support.taints import rule

ROOM = 22  # Gi of an L4


def cluster_of(tenants, waiting):
    """Each tenant is its GPU and its Gi."""
    cluster = MadeUpCluster().add_node("node", "l4:3")
    for number, (gpu, size) in enumerate(tenants):
        memory = f"{size}Gi"
        cluster.add_pod(f"p{number}", share(memory), node="node", device=f"gpu-{gpu}", consumed={"memory": memory})
    cluster.add_pod("waiting", share(f"{waiting}Gi"))
    return cluster


def search_in(cluster, most_moves=4):
    return Search(cluster.snapshot(), EvictionRules({"ReplicaSet", "Job"}), most_moves)


def frees_room(tenants, moved, waiting):
    (source,) = {tenants[each][0] for each in moved}
    for targets in product({0, 1, 2} - {source}, repeat=len(moved)):
        where = dict(zip(moved, targets, strict=True))
        loads = [sum(size for n, (gpu, size) in enumerate(tenants) if where.get(n, gpu) == it) for it in range(3)]
        if max(loads) <= ROOM and loads[source] + waiting <= ROOM:
            return True
    return False


def test_a_plan_has_the_fewest_moves_that_would_do():
    sizes = set()
    for seed in range(60):
        chance = random.Random(seed)
        tenants = [(gpu, chance.randint(2, 5)) for gpu in range(3) for _ in range(chance.randint(2, 4))]
        least = min(sum(size for gpu, size in tenants if gpu == it) for it in range(3))
        waiting = chance.randint(ROOM - least + 1, ROOM)
        on = [[number for number, (gpu, _) in enumerate(tenants) if gpu == it] for it in range(3)]
        sets = (moved for size in range(1, 5) for each in on for moved in combinations(each, size))
        fewest = next((len(moved) for moved in sets if frees_room(tenants, moved, waiting)), 0)
        search = search_in(cluster_of(tenants, waiting))
        plan = plan_for(search, None)
        assert len(plan.moves) == fewest, seed
        if plan.moves:
            assert frees_room(tenants, [int(move.name[1:]) for move in plan.moves], waiting), seed
            assert why_stale(search, plan, 0) is None
        sizes.add(fewest)
    assert sizes >= {1, 2, 3}


@pytest.mark.parametrize(
    ("kind", "annotations", "spec", "said"),
    [
        ("ReplicaSet", {}, {}, None),
        ("DaemonSet", {}, {}, "would make it again"),
        ("DaemonSet", {SAFE_TO_EVICT: "true"}, {}, "would make it again"),
        ("Job", {}, {}, "would lose its work"),
        ("Job", {SAFE_TO_EVICT: "true"}, {}, None),
        ("ReplicaSet", {SAFE_TO_EVICT: "false"}, {}, "forbids its eviction"),
        ("ReplicaSet", {}, {"priority": 2_000_001_000}, "system-critical"),
        ("ReplicaSet", {}, {"resourceClaims": [{"name": "gpu", "resourceClaimName": "c"}]}, "would outlive it"),
        ("ReplicaSet", {}, {"volumes": [{"emptyDir": {}}]}, "emptyDir would be lost"),
        ("ReplicaSet", {}, {"volumes": [{"emptyDir": {"medium": "Memory"}}]}, None),
    ],
)
def test_only_pods_that_come_back_are_moved(kind, annotations, spec, said):
    cluster = cluster_of([(0, 5), (1, 5), (2, 5)], ROOM)
    for pod in cluster.pods[:3]:
        pod["metadata"]["ownerReferences"][0] |= {"kind": kind, "uid": kind}
        pod["metadata"]["annotations"] = annotations
        pod["spec"] |= spec
    assert said in obstacles(cluster) if said else plan_for(search_in(cluster), None).moves


def obstacles(cluster):
    plan = plan_for(search_in(cluster), None)
    assert not plan.moves
    return " ".join(plan.obstacles)


def test_no_plan_frees_a_tainted_gpu_or_counts_on_one_even_for_a_pod_that_tolerates_it():
    cluster = cluster_of([(0, 5), (1, 5), (2, 5)], ROOM)
    cluster.rules = [rule(name, device=name) for name in ("gpu-1", "gpu-2")]
    for each in cluster.templates:
        each["spec"]["spec"]["devices"]["requests"][0]["exactly"]["tolerations"] = [{"operator": "Exists"}]
    assert "leaving out those with taints" in obstacles(cluster)


@pytest.mark.parametrize(("goal", "is_met"), [("gpu", False), ("node", False), ("1g.10gb", True)])
def test_a_gpu_of_which_part_is_tainted_is_not_a_free_gpu(goal, is_met):
    cluster = MadeUpCluster().add_node("node", "h100", modes=["Whole", "MIG"])
    cluster.rules = [rule(device="gpu-0")]
    assert ("as it is" in plan_for(search_in(cluster, 1), goal).summary) == is_met


def test_no_pod_is_moved_for_cpu_that_it_would_take_again():
    cluster = cluster_of([(0, 4)], 4)
    cluster.nodes[0]["status"]["allocatable"] = {"cpu": "3"}
    for each in cluster.pods:
        each["spec"]["containers"] = [{"resources": {"requests": {"cpu": "2"}}}]
    assert "could come back to its node" in obstacles(cluster)


@pytest.mark.parametrize(("asks", "said"), [(None, "template is gone"), ("20Gi", "no other GPU has room")])
def test_a_replacement_is_planned_by_its_template_as_that_is_now(asks, said):
    cluster = cluster_of([(0, 5), (1, 5), (2, 5)], ROOM)
    spec = {"spec": claim("c", [share(asks)])["spec"]}
    cluster.templates = [each | {"spec": spec} for each in cluster.templates if asks]
    assert said in obstacles(cluster)


def test_a_node_is_no_place_for_a_pod_once_it_has_its_fill_of_pods_or_one_that_shuns_it():
    cluster = cluster_of([(0, 5)], 5)
    term = {"labelSelector": {"matchLabels": {"app": "web"}}}
    cluster.pods[0]["spec"]["affinity"] = {
        "podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}
    }
    others = [Pod(app, "n", labels={"app": app}) for app in ("web", "batch")]
    assert [search_in(cluster).is_tied(each) for each in others] == [True, False]
    for most, takes in (("1", False), ("2", True)):
        cluster.nodes[0]["status"]["allocatable"] = {"pods": most}
        search = search_in(cluster)
        assert search.is_met(search.waiting()[0], search.snapshot.nodes["node"]) == takes


@pytest.mark.parametrize(
    ("limit", "failed", "action", "survives"),
    [(0, 0, None, False), (2, 1, None, True), (2, 2, None, False), (0, 0, "Ignore", True), (6, 0, "FailJob", False)],
)
def test_a_job_must_be_able_to_take_the_failure(limit, failed, action, survives):
    rules = [{"action": action, "onPodConditions": [{"type": "DisruptionTarget"}]}] if action else []
    job = {"spec": {"backoffLimit": limit, "podFailurePolicy": {"rules": rules}}, "status": {"failed": failed}}
    assert survives_an_eviction(job) == survives


@pytest.mark.parametrize("is_met", [True, False])
def test_a_label_selector_may_have_any_number_of_expressions(is_met):
    cluster = cluster_of([(0, 5), (1, 5), (2, 5)], ROOM)
    operator = "DoesNotExist" if is_met else "Exists"
    selector = {"matchExpressions": [{"key": f"k{number}", "operator": operator} for number in range(65)]}
    budget = {"metadata": {"namespace": "n", "name": "b"}, "spec": {"selector": selector}}
    search = Search(cluster.snapshot(), EvictionRules({"ReplicaSet"}, [budget]), 4)
    assert bool(plan_for(search, None).moves) != is_met
    terms = {"requiredDuringSchedulingIgnoredDuringExecution": [{"labelSelector": selector}]}
    cluster.pods[0]["spec"]["affinity"] = {"podAntiAffinity": terms}
    assert search_in(cluster).is_tied(Pod.of(cluster.pods[1])) == is_met
