"""The search for moves against trying every set of them, and what keeps a pod in place."""

import random
from itertools import combinations, product

import pytest
import yaml

from dra_driver.planning.scheduling.taints import taint_rules
from dra_driver.views.defrag.pins import SAFE_TO_EVICT, survives_an_eviction, why_pinned
from dra_driver.views.defrag.scene import Scene
from dra_driver.views.defrag.search import Search
from tests.support import gpus
from tests.support.helm import CHART
from tests.support.manifests import DRIVER, claim, share
from tests.support.taints import rule

CLASSES = list(yaml.safe_load_all((CHART / "files/deviceclasses.yaml").read_text()))
ROOM = 22  # Gi of an L4


def pod(name, kind="ReplicaSet", annotations=None, **spec):
    owners = [{"kind": kind, "uid": kind, "controller": True}]
    metadata = {"namespace": "n", "name": name, "uid": name, "creationTimestamp": "", "ownerReferences": owners}
    return {
        "metadata": metadata | {"annotations": annotations or {}},
        "spec": {"containers": [{}], "resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": name}]} | spec,
        "status": {"resourceClaimStatuses": [{"name": "gpu", "resourceClaimName": name}]},
    }


def scene_of(tenants, waiting):
    """Each tenant is its GPU and its Gi."""
    slices, pods, claims = gpus.slices("l4:3"), [], []
    node, pool = slices[0]["spec"]["nodeName"], slices[0]["spec"]["pool"]["name"]
    for number, (gpu, size) in enumerate([*tenants, (None, waiting)]):
        name = f"p{number}"
        pods.append(pod(name, nodeName=None if gpu is None else node))
        claims.append(claim(name, [share(f"{size}Gi")]) | {"metadata": pods[-1]["metadata"], "status": {}})
        if gpu is None:
            pods[-1]["status"]["conditions"] = [{"reason": "Unschedulable"}]
        else:
            took = {"memory": f"{size}Gi", "compute": "0", "shares": "1"}
            result = {"driver": DRIVER, "pool": pool, "device": f"gpu-{gpu}", "consumedCapacity": took, "shareID": name}
            claims[-1]["status"] = {"allocation": {"devices": {"results": [result]}}, "reservedFor": [{"uid": name}]}
    nodes = [{"metadata": {"name": node}, "spec": {}, "status": {"conditions": [{"type": "Ready", "status": "True"}]}}]
    templates = [{"metadata": each["metadata"], "spec": {"spec": each["spec"]}} for each in claims]
    return Scene(DRIVER, nodes, pods, claims, slices, CLASSES, [], {"ReplicaSet"}, templates, ())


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
        search = Search(scene_of(tenants, waiting), most_moves=4)
        plan = search.plan(None)
        assert len(plan.moves) == fewest, seed
        if plan.moves:
            assert frees_room(tenants, [int(move.name[1:]) for move in plan.moves], waiting), seed
            assert search.why_stale(plan, 0) is None
        sizes.add(fewest)
    assert sizes >= {1, 2, 3}


@pytest.mark.parametrize(
    ("it", "said"),
    [
        (pod("p"), None),
        (pod("p", "DaemonSet"), "would make it again"),
        (pod("p", "DaemonSet", {SAFE_TO_EVICT: "true"}), "would make it again"),
        (pod("p", "Job"), "would lose its work"),
        (pod("p", "Job", {SAFE_TO_EVICT: "true"}), None),
        (pod("p", annotations={SAFE_TO_EVICT: "false"}), "forbids its eviction"),
        (pod("p", priority=2_000_001_000), "system-critical"),
        (pod("p", resourceClaims=[{"name": "gpu", "resourceClaimName": "c"}]), "would outlive it"),
        (pod("p", volumes=[{"emptyDir": {}}]), "emptyDir would be lost"),
        (pod("p", volumes=[{"emptyDir": {"medium": "Memory"}}]), None),
    ],
)
def test_only_pods_that_come_back_are_moved(it, said):
    reason = why_pinned(it, {"ReplicaSet", "Job"})
    assert said in reason if said else reason is None


def obstacles(scene):
    plan = Search(scene, most_moves=4).plan(None)
    assert not plan.moves
    return " ".join(plan.obstacles)


def test_no_plan_frees_a_tainted_gpu_or_counts_on_one_even_for_a_pod_that_tolerates_it():
    scene = scene_of([(0, 5), (1, 5), (2, 5)], ROOM)
    scene.rules = taint_rules([rule(name, device=name) for name in ("gpu-1", "gpu-2")], (), DRIVER)
    for each in scene.templates:
        each["spec"]["spec"]["devices"]["requests"][0]["exactly"]["tolerations"] = [{"operator": "Exists"}]
    assert "leaving out those with taints" in obstacles(scene)


@pytest.mark.parametrize(("goal", "is_met"), [("gpu", False), ("node", False), ("1g.10gb", True)])
def test_a_gpu_of_which_part_is_tainted_is_not_a_free_gpu(goal, is_met):
    scene = scene_of([], 1)
    scene.slices = gpus.slices("h100", modes=["Whole", "MIG"])
    scene.rules = taint_rules([rule(device="gpu-0")], (), DRIVER)
    assert ("as it is" in Search(scene, most_moves=1).plan(goal).summary) == is_met


def test_no_pod_is_moved_for_cpu_that_it_would_take_again():
    scene = scene_of([(0, 4)], 4)
    scene.nodes[0]["status"]["allocatable"] = {"cpu": "3"}
    for each in scene.pods:
        each["spec"]["containers"] = [{"resources": {"requests": {"cpu": "2"}}}]
    assert "could come back to its node" in obstacles(scene)


@pytest.mark.parametrize(("asks", "said"), [(None, "template is gone"), ("20Gi", "no other GPU has room")])
def test_a_replacement_is_planned_by_its_template_as_that_is_now(asks, said):
    scene = scene_of([(0, 5), (1, 5), (2, 5)], ROOM)
    spec = {"spec": claim("c", [share(asks)])["spec"]}
    scene.templates = [each | {"spec": spec} for each in scene.templates if asks]
    assert said in obstacles(scene)


def test_a_node_is_no_place_for_a_pod_once_it_has_its_fill_of_pods_or_one_that_shuns_it():
    scene = scene_of([(0, 5)], 5)
    term = {"labelSelector": {"matchLabels": {"app": "web"}}}
    scene.pods[0]["spec"]["affinity"] = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    others = [pod(app) | {"metadata": {"labels": {"app": app}}} for app in ("web", "batch")]
    assert [scene.is_tied(each) for each in others] == [True, False]
    for most, takes in (("1", False), ("2", True)):
        scene.nodes[0]["status"]["allocatable"] = {"pods": most}
        assert scene.places["node"].takes(scene.demand_of(scene.pods[1])) == takes


@pytest.mark.parametrize(
    ("limit", "failed", "action", "survives"),
    [(0, 0, None, False), (2, 1, None, True), (2, 2, None, False), (0, 0, "Ignore", True), (6, 0, "FailJob", False)],
)
def test_a_job_must_be_able_to_take_the_failure(limit, failed, action, survives):
    rules = [{"action": action, "onPodConditions": [{"type": "DisruptionTarget"}]}] if action else []
    job = {"spec": {"backoffLimit": limit, "podFailurePolicy": {"rules": rules}}, "status": {"failed": failed}}
    assert survives_an_eviction(job) == survives
