"""A pool's placement, through the real webhook, controller, plugins and scheduler."""

import json
import multiprocessing
import threading
from collections import Counter
from unittest.mock import patch
from xml.etree import ElementTree as ET

import pytest

from dra_driver.controller.cache.cluster import ClusterCache
from dra_driver.controller.cache.inventory import Inventory
from dra_driver.controller.reconcilers.steering import Steering
from dra_driver.kube.api import DEVICES, POOLS, Api
from dra_driver.model.common.names import STEER_LABEL
from dra_driver.model.kube.scheduling_gates import gates_of
from dra_driver.planning.scheduling.scoring.gate import GATE, preferred_node
from dra_driver.system.concurrency.workers import supervise
from tests.support import dra_driver, eventually
from tests.support.clock import FakeClock
from tests.support.cluster import Sandbox
from tests.support.grants import results
from tests.support.manifests import DRIVER, pool, request, share, workload
from tests.support.taints import rule, ruled
from tests.support.views import scrape, values


@pytest.fixture(scope="module")
def sandbox(tmp_path_factory):
    with Sandbox(tmp_path_factory.mktemp("steering"), ["l4:2"] * 3) as sandbox:
        sandbox.kubectl("label", "namespace", "default", f"{STEER_LABEL}=true")
        yield sandbox


def steer(cluster, placement):
    cluster.set_pools(pool(["Whole", "Share"], placement=placement))


def named(cluster, name):
    return cluster.api.get(f"/api/v1/namespaces/default/pods/{name}")


def place(cluster, name, asked, **options):
    """Its node and GPU, once the node has told of it."""
    cluster.apply(*workload(name, asked, **options))
    eventually(
        lambda: any(
            name in it["pods"] for each in cluster.api.get(DEVICES)["items"] for it in each["status"]["tenants"]
        )
    )
    return named(cluster, name)["spec"]["nodeName"], results(cluster, named(cluster, name))[0]["device"]


@pytest.mark.parametrize(("placement", "tenants"), [("CompactFirst", [2, 4]), ("LowLoadFirst", [1] * 6)])
def test_shares_are_packed_or_spread(cluster, placement, tenants):
    steer(cluster, placement)
    found = []
    for number in range(6):
        node, gpu = place(cluster, f"p{number}", share("5Gi"))
        found.append((node, gpu))
        assert preferred_node(named(cluster, f"p{number}")) == node
        if placement == "LowLoadFirst" and number < 3:
            eventually(lambda node=node, gpu=gpu: next(iter(cluster.offered(node))) != gpu)
    assert sorted(Counter(found).values()) == tenants


def test_least_fragmentation_keeps_gpus_whole_where_pods_ask_for_those(cluster):
    steer(cluster, "LeastFragmentation")
    place(cluster, "whole", request())
    assert len({place(cluster, f"p{number}", share("5Gi")) for number in range(4)}) == 1


def test_within_a_node_the_fullest_gpu_comes_first(cluster):
    steer(cluster, "CompactFirst")
    last = list(cluster.offered("node-1"))[-1]
    selectors = [{"cel": {"expression": f"device.attributes['{DRIVER}'].index == {last[-1]}"}}]
    place(cluster, "pinned", share("5Gi", selectors=selectors), node="node-1")
    eventually(lambda: next(iter(cluster.offered("node-1"))) == last)
    versions = [each["metadata"]["resourceVersion"] for each in cluster.slices("node-1")]
    assert place(cluster, "next", share("5Gi"), node="node-1") == ("node-1", last)
    assert [each["metadata"]["resourceVersion"] for each in cluster.slices("node-1")] == versions


def test_a_burst_fills_node_after_node(cluster):
    steer(cluster, "CompactFirst")
    cluster.apply(*(each for number in range(4) for each in workload(f"p{number}", request())))
    cluster.running(4)
    assert sorted(Counter(each["spec"]["nodeName"] for each in cluster.pods()).values()) == [2, 2]


@pytest.mark.parametrize(("expression", "preferred"), [("{} == {}", "node-2"), ("[{}].all(it, it == {})", "node-0")])
def test_a_selector_with_a_loop_is_left_to_the_scheduler_and_costs_only_packing(cluster, expression, preferred):
    steer(cluster, "CompactFirst")
    uuid = cluster.offered("node-2")["gpu-1"]["attributes"]["uuid"]["string"]
    selectors = [{"cel": {"expression": expression.format(f"device.attributes['{DRIVER}'].uuid", repr(uuid))}}]
    assert place(cluster, "choosy", request(selectors=selectors)) == ("node-2", "gpu-1")
    assert preferred_node(named(cluster, "choosy")) == preferred


def test_gpus_that_a_rule_taints_leave_the_pools_figures_and_draw_no_pod(cluster):
    def status():
        return cluster.api.get(f"{POOLS}/pool")["status"]

    steer(cluster, "CompactFirst")
    eventually(lambda: status()["available"] == status()["virtual"] and status()["gpus"]["healthy"] == 6)
    second = [{"cel": {"expression": f"device.attributes['{DRIVER}'].index == 1"}}]
    rules = rule("a", "node-0"), rule("b", "node-2", selectors=second), rule("c", "node-1", device="gpu-0-slot-0-of-2")
    with ruled(cluster, *rules):
        eventually(lambda: status()["gpus"] == {"total": 6, "healthy": 3})
        assert (status()["phase"], status()["nodes"]["ready"]) == ("Degraded", 2)
        assert status()["available"]["memoryMiB"] * 2 == status()["virtual"]["memoryMiB"]
        states = ("healthy", "tainted", "unhealthy")
        eventually(lambda: [values(scrape(cluster), "gpu_dra_pool_gpus", state=it) for it in states] == [[3], [3], [0]])
        assert place(cluster, "p", share("5Gi")) == ("node-2", "gpu-0")
        assert preferred_node(named(cluster, "p")) == "node-2"
    eventually(lambda: status()["phase"] == "Running")


def test_no_pod_stays_gated_when_the_controller_has_been_away(cluster):
    steer(cluster, "CompactFirst")
    command = cluster.stop_controller()
    try:
        template, stranded = workload("stranded", request())
        stranded["spec"]["schedulingGates"] = [{"name": GATE}]
        _, orphan = workload("orphan")
        orphan["spec"]["schedulingGates"] = [{"name": GATE}]
        cluster.apply(template, stranded, orphan, *workload("meanwhile", request()))
        assert list(cluster.running(1)) == [("meanwhile", "main")]
    finally:
        cluster.start_controller(command)
    cluster.running(2)
    eventually(lambda: {"name": GATE} not in gates_of(named(cluster, "orphan")))  # whose claim never comes


def test_nothing_is_gated_without_a_placement(cluster):
    cluster.set_pools(pool(["Whole", "Share"]))
    cluster.apply(*workload("plain", request()))
    cluster.running(1)
    assert "affinity" not in named(cluster, "plain")["spec"]


def test_a_live_cluster_is_replayed_and_drawn(cluster, tmp_path):
    cluster.set_pools(pool(["Whole", "Share"]))
    command = ["simulate", "--live", "--kubeconfig", cluster.paths.kubeconfig, "--load=200", "-o", "json"]
    assert "no pod of the cluster asks for GPUs" in dra_driver(*command, check=False).stderr
    place(cluster, "large", share(f"{22563 * 6 // 10}Mi"))
    reports = json.loads(dra_driver(*command, "--plot", tmp_path / "plot.svg").stdout)
    assert [each["allocation"] for each in reports] == pytest.approx([60] * len(reports))
    labels = " ".join(ET.parse(tmp_path / "plot.svg").getroot().itertext())
    assert all(each["policy"] in labels for each in reports)


def test_steering_gates_nothing_while_it_fails_or_its_informers_are_stale(cluster):
    steer(cluster, "CompactFirst")
    # A watch lasts as long as its process, and would log into the output of later tests.
    controller = multiprocessing.get_context("fork").Process(target=fail_and_recover, args=[cluster])
    controller.start()
    controller.join()
    assert controller.exitcode == 0


def fail_and_recover(cluster):
    cluster.api = Api(cluster.paths.kubeconfig)  # the parent keeps its connections
    clock = FakeClock()
    inventory = Inventory(Api(cluster.paths.kubeconfig, clock=clock), DRIVER)
    steering = Steering(cluster.api, inventory, ClusterCache(cluster.api, inventory))
    failures = []

    def fail(_gated):
        failures.append(steering.is_ready())
        raise RuntimeError

    inventory.start()
    supervise("steering", steering.run, threading.Event())
    eventually(steering.is_ready)
    with patch.object(steering, "_release_due", fail):
        place(cluster, "waker", share("1Gi"))
        eventually(lambda: len(failures) >= 2)
        assert (failures[:2], steering.is_ready()) == ([True, False], False)
    eventually(steering.is_ready)
    clock.advance(120)  # the inventory's watches are overdue
    assert not steering.is_ready()


def annotated(name, asked, annotations):
    template, pod = workload(name, asked)
    pod["metadata"]["annotations"] = annotations
    return template, pod


def places(cluster):
    return Counter((each["spec"]["nodeName"], results(cluster, each)[0]["device"]) for each in cluster.pods())


@pytest.mark.parametrize("placement", [{}, {"placement": "CompactFirst"}])
def test_a_burst_packs_nodes_and_spreads_over_their_gpus_as_its_annotations_say(cluster, placement):
    cluster.set_pools(pool(["Whole", "Share"], **placement))
    annotations = {"hami.io/node-scheduler-policy": "binpack", "hami.io/gpu-scheduler-policy": "spread"}
    cluster.apply(*(each for number in range(4) for each in annotated(f"p{number}", share("2Gi"), annotations)))
    cluster.running(4)
    assert places(cluster) == {("node-0", "gpu-0"): 2, ("node-0", "gpu-1"): 2}


def test_a_pod_spreads_over_nodes_in_a_pool_that_packs(cluster):
    steer(cluster, "CompactFirst")
    annotations = {"placement.gpu.dra-driver.dev/node": "LowLoadFirst"}
    cluster.apply(*(each for number in range(3) for each in annotated(f"p{number}", share("2Gi"), annotations)))
    cluster.running(3)
    assert len({node for node, _ in places(cluster)}) == 3


def test_a_misspelt_placement_gets_a_warning(cluster):
    _, pod = annotated("misspelt", share("2Gi"), {"placement.gpu.dra-driver.dev/gpu": "Compact First"})
    said = cluster.kubectl("create", "--dry-run=server", "-f", "-", input=json.dumps(pod)).stderr
    assert 'did you mean "CompactFirst"' in said
