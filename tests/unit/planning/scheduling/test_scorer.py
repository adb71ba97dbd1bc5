"""The nodes that steering prefers."""

import random
from dataclasses import replace

import pytest

from dra_driver.model.kube.claim import ResourceClaim
from dra_driver.model.kube.pod import Pod
from dra_driver.planning.scheduling import allocator
from dra_driver.planning.scheduling.scoring.scorer import PolicyCache, Scorer
from dra_driver.planning.scheduling.snapshot import SnapshotCache
from tests.support.manifests import DRIVER, ask, request, share
from tests.support.snapshots import MadeUpCluster, parsed, selects
from tests.support.taints import rule

LARGE = "gpu-0-mig-3g40gb-9-4"
OF_LARGE = ask("3g.40gb")["selectors"]


def two_nodes(models, modes, **pool):
    return MadeUpCluster().add_node("a", models, modes=modes, **pool).add_node("b", models, modes=modes, **pool)


def preferred(cluster, placement, *requests, **spec):
    pod = cluster.add_pod("new", *requests, **spec)
    return Scorer(cluster.snapshot(), {"pool": placement}, PolicyCache()).best_nodes(Pod.of(pod))


def selecting(expression):
    return [{"cel": {"expression": expression.replace("$", f"device.attributes['{DRIVER}']")}}]


def test_a_share_of_a_partition_costs_only_its_part():
    cluster = two_nodes("h100+mig", ["MIG", "Share"])
    cluster.add_pod("part", share("5Gi", selectors=OF_LARGE), node="a", device=LARGE, consumed={"memory": "5Gi"})
    cluster.add_pod("small", request("1g.10gb"), node="b", device="gpu-0-mig-1g10gb-19-0")
    assert preferred(cluster, "LowLoadFirst", request("1g.10gb")) == ["a", "b"]


def test_a_share_with_a_profile_selector_joins_a_partition_that_has_room():
    cluster = two_nodes("h100+mig", ["MIG", "Share"])
    cluster.add_pod("part", share("5Gi", selectors=OF_LARGE), node="b", device=LARGE, consumed={"memory": "5Gi"})
    cluster.add_pod("rest", request("4g.40gb"), node="b", device="gpu-0-mig-4g40gb-5-0")
    assert preferred(cluster, "CompactFirst", share("5Gi", selectors=OF_LARGE)) == ["b", "a"]


def test_a_gpu_with_its_fill_of_tenants_draws_no_pod():
    cluster = two_nodes("l4", ["Share"], share={"maxTenants": 2})
    for name in ("first", "second"):
        cluster.add_pod(name, share("1Gi"), node="a", device="gpu-0", consumed={"memory": "1Gi"})
    assert preferred(cluster, "CompactFirst", share("1Gi")) == ["b"]


def test_a_sidecar_takes_cpu_beside_a_later_init_container():
    cluster = two_nodes("l4", ["Whole"])
    cluster.nodes[0]["status"]["allocatable"]["cpu"] = "5"
    init = {"name": "init", "resources": {"requests": {"cpu": "3"}}}
    assert preferred(cluster, "CompactFirst", request(), initContainers=[init | {"restartPolicy": "Always"}, init]) == [
        "b"
    ]


def test_free_memory_in_the_wrong_slices_draws_no_partition():
    cluster = two_nodes("h100+mig", ["MIG"])
    cluster.add_pod("small", request("1g.10gb"), node="a", device="gpu-0-mig-1g10gb-19-0")
    assert preferred(cluster, "CompactFirst", request("4g.40gb")) == ["b"]


@pytest.mark.parametrize(
    ("expression", "nodes"),
    [("$.uuid.startsWith('GPU-b')", ["b"]), ("$.index == 1", []), ("unknown($)", []), ("quantity('x') == 1", [])],
)
def test_a_pod_is_sent_only_where_its_selector_matches(expression, nodes):
    assert preferred(two_nodes("l4", ["Whole"]), "CompactFirst", request(selectors=selecting(expression))) == nodes


def test_a_gpu_that_a_rule_taints_draws_no_pod():
    cluster = two_nodes("l4", ["Whole"])
    cluster.rules = [rule(node="a")]
    assert preferred(cluster, "CompactFirst", request()) == ["b"]


def test_a_pod_on_its_way_to_a_node_holds_devices_there():
    cluster = two_nodes("l4", ["Whole"])
    cluster.add_pod("sent", request(), node="a")
    assert preferred(cluster, "CompactFirst", request()) == ["b"]


def test_a_pod_without_gpus_is_steered_only_if_no_other_node_has_room():
    cluster = two_nodes("l4", ["Whole"])
    cluster.nodes.append({"metadata": {"name": "plain"}, "spec": {}, "status": {"allocatable": {"cpu": "2"}}})
    for cpu, nodes in (("2", []), ("3", ["a", "b"])):
        containers = [{"name": "main", "resources": {"requests": {"cpu": cpu}}}]
        assert preferred(cluster, "CompactFirst", resourceClaims=[], containers=containers) == nodes


def test_nodes_with_the_same_gpus_share_their_devices_and_keep_their_own_uuids():
    slices = parsed(two_nodes("h100+mig", ["MIG"]).slices)
    first, second = (next(each for each in slices if each.node == name and each.devices) for name in "ab")
    assert [*map(id, first.devices)] == [*map(id, second.devices)]
    assert set(first.identifiers).isdisjoint(second.identifiers)


@pytest.mark.parametrize(("attribute", "nodes"), [("productName", []), ("parentUUID", ["a", "b"])])
def test_a_constraint_that_nothing_meets_is_given_up_soon(monkeypatch, attribute, nodes):
    cluster = two_nodes("h100+mig:8", ["MIG"])
    pod = cluster.add_pod("new", *(request(name=name, deviceClassName="mig.nvidia.com") for name in "xy"))
    cluster.claims[-1]["spec"]["devices"]["constraints"] = [{"distinctAttribute": f"{DRIVER}/{attribute}"}]
    tried = []
    meets = allocator._meets_constraints
    monkeypatch.setattr(allocator, "_meets_constraints", lambda *given: tried.append(1) or meets(*given))
    assert Scorer(cluster.snapshot(), {"pool": "CompactFirst"}, PolicyCache()).best_nodes(Pod.of(pod)) == nodes
    assert len(tried) < 5000


def test_a_selector_can_read_an_attribute_that_is_a_list():
    device = {"attributes": {"numaNodes": {"ints": [0, 1]}}}
    assert [selects(f"{it} in device.attributes['{DRIVER}'].numaNodes", device) for it in (1, 2)] == [True, False]


@pytest.mark.parametrize("placement", ["LeastFragmentation", "LowLoadFirst"])
def test_what_earlier_snapshots_left_in_the_caches_changes_no_choice(placement):
    chance = random.Random(1)
    cluster = two_nodes("l4:2", ["Share"]).add_node("c", "l4:2", modes=["Share"])
    base = cluster.snapshot()
    kept = PolicyCache()
    forgetful = PolicyCache()
    forgetful.costs = lambda _shape: {}
    running = []
    for number in range(60):
        size = chance.choice(["1Gi", "6Gi"])
        place = {"node": chance.choice("abc"), "device": f"gpu-{chance.randrange(2)}", "consumed": {"memory": size}}
        cluster.add_pod(f"p{number}", share(size), **place)
        running = [each for each in running if chance.random() < 0.85]
        running.append((ResourceClaim.of(cluster.claims[-1]), Pod.of(cluster.pods[-1])))
        new = Pod.of(cluster.add_pod(f"new{number}", share(chance.choice(["1Gi", "6Gi"]))))
        claims, pods = zip(*running, (ResourceClaim.of(cluster.claims[-1]), new), strict=True)
        cached = replace(base, claims=claims, pods=pods)
        fresh = replace(cached, cache=SnapshotCache())
        found, expected = (Scorer(it, {"pool": placement}, cache) for it, cache in ((cached, kept), (fresh, forgetful)))
        assert found.best_nodes(new) == expected.best_nodes(new)
        assert all(cached.nodes[name].allocated == it.allocated for name, it in fresh.nodes.items())
