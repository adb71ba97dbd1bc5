"""A GPU keeps its applied config for as long as any claim has it, prepared or not."""

from dra_driver.kube.api import Api, namespaced
from dra_driver.kube.claims import allocations_near
from tests.support import eventually
from tests.support.manifests import workload
from tests.support.node import booked

OVERSOLD = {"oversubscription": {"memory": 200}}


def kinds(node):
    """The types of the devices that each GPU offers."""
    found = {}
    for name, device in node.offered().items():
        found.setdefault(name[:5], set()).add(device["attributes"]["type"]["string"])
    return found


def test_each_gpu_changes_as_it_falls_idle_even_across_a_restart(make_node):
    node = make_node("h100:3", modes=["Share"], share=OVERSOLD)
    old = node.offered()
    running = node.allocate(booked("gpu-0", memory="60Gi"))
    node.prepare(running)
    unprepared = [node.allocate(booked("gpu-1", memory="60Gi")) for _ in range(2)]

    node.set_pool(["MIG"])
    waiting = {"gpu-0": {"share"}, "gpu-1": {"share"}, "gpu-2": {"mig"}}
    eventually(lambda: kinds(node) == waiting)
    node.restart()
    eventually(lambda: "gpu-1" not in kinds(node))
    eventually(lambda: kinds(node) == waiting)
    assert all(node.offered()[name] == old[name] for name in ("gpu-0", "gpu-1"))

    # Only the old config has room for both.
    for claim in unprepared:
        node.prepare(claim)
    for claim in unprepared:
        node.unprepare(claim)
        node.delete(claim)
    eventually(lambda: kinds(node) == waiting | {"gpu-1": {"mig"}})
    node.unprepare(running)
    node.delete(running)
    eventually(lambda: kinds(node) == {gpu: {"mig"} for gpu in waiting})


def test_a_claim_that_is_allocated_while_the_offers_are_withdrawn_brings_them_back(make_node):
    node = make_node("h100:1", start=False)
    node.start("--poll-seconds=3")
    old = node.offered()
    node.set_pool(["MIG"])
    eventually(lambda: not node.offered())
    claim = node.allocate(booked("gpu-0", memory="1Gi"))
    assert eventually(node.offered) == old
    node.prepare(claim)


def test_a_lost_applied_config_still_lets_nothing_be_booked_on_top_of_a_running_claim(make_node):
    node = make_node("h100:2")
    claim = node.allocate(booked("gpu-0", memory="1Gi"))
    node.offered()
    node.prepare(claim)
    node.kill()
    for path in node.paths.state.glob("terms/*"):
        path.write_text("{")
    node.set_pool(["MIG"])
    node.start()
    eventually(lambda: kinds(node) == {"gpu-1": {"mig"}})
    node.unprepare(claim)
    eventually(lambda: kinds(node) == {"gpu-0": {"mig"}, "gpu-1": {"mig"}})


def test_in_a_large_cluster_the_nodes_claims_are_found_through_its_pods(make_node):
    node = make_node("l4:1", start=False)
    claims = sorted((node.allocate(f"gpu-{number}") for number in range(3)), key=lambda claim: claim.name)
    _, pod = workload(node.name)
    pod["spec"] |= {"nodeName": node.name}
    pod["spec"]["resourceClaims"] = [
        {"name": "gpu", "resourceClaimName": claims[-1].name},
        {"name": "gone", "resourceClaimName": "gone"},
    ]
    plugin = Api(node.sandbox.paths.plugin_kubeconfig)

    def found(**page):
        return {each.device for each in allocations_near(plugin, node.name, **page) if node.name in each.pool}

    assert len(found()) == 3
    on_the_first_page = found(page=1)
    node.api.request("POST", namespaced("/api/v1", "default", "pods"), pod)
    assert len(found(page=1) - on_the_first_page) == 1
    node.api.request("DELETE", namespaced("/api/v1", "default", "pods", node.name), {"gracePeriodSeconds": 0})
