"""A pod's own placement, and the best connected GPUs."""

from dataclasses import replace

import pytest

from dra_driver.model.api.teams.admission import Admission
from dra_driver.model.kube.pod import Pod
from dra_driver.planning.queueing.queue import plan_queue
from dra_driver.planning.scheduling.scoring.gate import GATE
from dra_driver.planning.scheduling.scoring.pod_placement import (
    GPU_ANNOTATION,
    HAMI_GPU_ANNOTATION,
    HAMI_NODE_ANNOTATION,
    NODE_ANNOTATION,
    placement_of,
    placement_warnings,
)
from dra_driver.planning.scheduling.scoring.scorer import PolicyCache, Scorer
from tests.support import gpus
from tests.support.manifests import request, share
from tests.support.queueing import GROUP_LABEL, QueuedCluster
from tests.support.snapshots import MadeUpCluster
from tests.support.teams import gpu_quota

SPREAD = {GPU_ANNOTATION: "LowLoadFirst"}


@pytest.mark.parametrize(
    ("annotations", "expected"),
    [
        ({}, None),
        ({NODE_ANNOTATION: "fast"}, None),
        ({NODE_ANNOTATION: " lowloadfirst "}, ("LowLoadFirst", None)),
        ({HAMI_NODE_ANNOTATION: "binpack", HAMI_GPU_ANNOTATION: "spread"}, ("CompactFirst", "LowLoadFirst")),
        ({HAMI_GPU_ANNOTATION: "numa, binpack"}, (None, "CompactFirst")),
        ({HAMI_GPU_ANNOTATION: "topology-aware"}, (None, None)),
        ({HAMI_GPU_ANNOTATION: "binpack"} | SPREAD, (None, "LowLoadFirst")),
    ],
)
def test_annotations_are_read(annotations, expected):
    assert placement_of(annotations) == expected


@pytest.mark.parametrize(
    ("annotations", "is_steered", "said"),
    [
        ({GPU_ANNOTATION: "CompactFrist"}, True, 'did you mean "CompactFirst"'),
        ({GPU_ANNOTATION + "s": "CompactFirst"}, True, "unknown annotation"),
        ({HAMI_NODE_ANNOTATION: "spread"}, False, "lacks the label gpu.dra-driver.dev/steer=true"),
    ],
)
def test_an_annotation_without_effect_gets_a_warning(annotations, is_steered, said):
    (warning,) = placement_warnings(annotations | {"other": "x"}, is_steered=is_steered)
    assert said in str(warning)


@pytest.mark.parametrize("placements", [{}, {"pool": "CompactFirst"}, {"pool": "LowLoadFirst"}])
@pytest.mark.parametrize(("own", "nodes"), [("binpack", ["b", "a"]), ("spread", ["a", "b"])])
def test_a_pods_own_choice_of_node_goes_before_its_pools(placements, own, nodes):
    cluster = MadeUpCluster().add_node("a", "l4", modes=["Share"]).add_node("b", "l4", modes=["Share"])
    cluster.add_pod("old", share("5Gi"), node="b", device="gpu-0", consumed={"memory": "5Gi"})
    pod = cluster.add_pod("new", share("5Gi"))
    pod["metadata"]["annotations"] = {HAMI_NODE_ANNOTATION: own}
    assert Scorer(cluster.snapshot(), placements, PolicyCache()).best_nodes(Pod.of(pod)) == nodes


def steered(cluster, name, asked, annotations=None, **fields):
    pod = cluster.add(name, asked, **fields).pods[name]
    pod["metadata"]["annotations"] = dict(annotations or {})
    pod["spec"]["schedulingGates"].append({"name": GATE})
    cluster.changed(name)
    return cluster


def devices(cluster, *names):
    cluster.settle()
    results = (it for name in names for it in cluster.claims[name]["status"]["allocation"]["devices"]["results"])
    return [each["device"] for each in results]


def linked(*groups, numa=(0, 0, 0, 0)):
    states = gpus.states("h100:4")
    places = zip(states, groups, numa, strict=True)
    return [
        replace(it, gpu=replace(it.gpu, nvlink_group=group, numa_node=node, pcie_root=None))
        for it, group, node in places
    ]


def node_of(states, modes=("Whole",)):
    return QueuedCluster().add_node("a", states, list(modes), placement="CompactFirst")


@pytest.mark.parametrize("quotas", [[], [gpu_quota("a", {"memory": "1Ti"})]])
def test_a_burst_that_spreads_gets_a_gpu_each(quotas):
    cluster = QueuedCluster(*quotas).add_node("a", "l4:3", ["Share"])
    for name in "xyz":
        steered(cluster, name, share("1Gi"), SPREAD).step()
    assert sorted(devices(cluster, *"xyz")) == ["gpu-0", "gpu-1", "gpu-2"]
    assert cluster.running == set("xyz")


def test_a_burst_that_packs_fills_the_fullest_gpu_that_fits():
    cluster = QueuedCluster().add_node("a", "l4:3", ["Share"])
    steered(cluster, "small", share("1Gi"), SPREAD).settle()
    steered(cluster, "large", share("12Gi"), SPREAD).settle()
    for name in "xyz":
        steered(cluster, name, share("4Gi"), {HAMI_GPU_ANNOTATION: "binpack"})
    assert devices(cluster, *"xyz") == ["gpu-1", "gpu-1", "gpu-0"]


def test_a_pod_that_is_not_steered_chooses_no_gpu():
    cluster = QueuedCluster().add_node("a", "l4:2", ["Share"]).start("old", share("1Gi")).add("new", share("1Gi"))
    cluster.pods["new"]["metadata"]["annotations"] = dict(SPREAD)
    cluster.changed("new")
    assert devices(cluster, "new") == ["gpu-0"]


@pytest.mark.parametrize("states", [linked(0, 0, 2, 2), linked(0, 1, 2, 3, numa=(0, 0, 1, 1))], ids=["NVLink", "NUMA"])
def test_a_pair_passes_over_a_gpu_whose_neighbour_is_taken(states):
    cluster = node_of(states).start("one", request())
    assert devices(steered(cluster, "pair", request(count=2)), "one", "pair") == ["gpu-0", "gpu-2", "gpu-3"]


def test_a_pair_prefers_a_node_on_which_it_is_linked():
    cluster = node_of(linked(0, 1, 2, 3)).add_node("b", linked(0, 0, 2, 2), ["Whole"], placement="CompactFirst")
    steered(cluster, "pair", request(count=2)).settle()
    assert cluster.pods["pair"]["spec"]["nodeName"] == "b"


def test_gpus_that_are_all_linked_alike_are_left_to_the_scheduler():
    cluster = steered(node_of(linked(0, 0, 0, 0)), "pair", request(count=2))
    cluster.step()
    assert not cluster.pods["pair"]["spec"]["schedulingGates"]


def test_a_claim_for_more_than_are_linked_still_gets_its_gpus():
    assert len(devices(steered(node_of(linked(0, 0, 2, 2)), "three", request(count=3)), "three")) == 3


@pytest.mark.parametrize("version", ["1.34.3", "1.36.3"])
def test_linked_gpus_are_neighbours_in_a_slice(version):
    assert list(gpus.devices(gpus.slices(linked(0, 1, 0, 1), version, modes=["Whole"]))) == [f"gpu-{n}" for n in "0213"]


def test_mutex_needs_no_steering():
    assert not [*placement_warnings({HAMI_GPU_ANNOTATION: "mutex"}, is_steered=False)]


def reserving(plan):
    return {each.pending.pod.name for each in plan.decisions if each.admission and each.admission.gpus}


def handed_over(node):
    """The reservation that stays for a moment after a steered pod has got its GPU."""
    return [Admission(uid="earlier", state="Reserved", node=node, gpus=("gpu-0",), allocates=True)]


@pytest.mark.parametrize("priority", [-1, 1])
def test_a_stream_of_steered_pods_keeps_no_other_off_their_gpu(priority):
    cluster = QueuedCluster().add_node("a", "l4", ["Share"], preemption=None)
    state = cluster.add("plain", share("1Gi"), team="b", priority=priority).state(reservations=handed_over("a"))
    cluster.apply(plan_queue(state), state)
    assert "reserved for another pod" in cluster.said("plain")
    steered(cluster, "next", share("1Gi"), SPREAD)
    assert not reserving(plan_queue(cluster.state(reservations=handed_over("a"))))
    plan = plan_queue(cluster.state())
    assert {each.pending.pod.name for each in plan.decisions if each.ungates} == {"plain", "next"}


@pytest.mark.parametrize(
    ("fields", "reserved"),
    [
        ({}, {"pod"}),
        ({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "unbound"}}]}, set()),
        ({"labels": {GROUP_LABEL: "job"}}, set()),
        ({"schedulerName": "other"}, set()),
        ({"team": "unlabelled"}, set()),
    ],
)
def test_gpus_are_reserved_only_for_a_pod_that_may_have_them_and_could_start(fields, reserved):
    cluster = QueuedCluster().add_node("a", "l4:2", ["Share"])
    cluster.lookups.are_volumes_bound = False
    cluster.namespaces["unlabelled"] = {}
    steered(cluster, "pod", share("1Gi"), SPREAD, **fields)
    assert reserving(plan_queue(cluster.state(holds_groups=False))) == reserved


def test_a_reservation_elsewhere_does_not_end_steering():
    cluster = QueuedCluster(gpu_quota("a", {"memory": "1Ti"})).add_node("a", "l4", ["Share"]).start("old", share("5Gi"))
    cluster.add_node("b", "l4", ["Share"]).add_node("c", "l4", ["Share"])
    steered(cluster, "new", share("1Gi"), {NODE_ANNOTATION: "LowLoadFirst"})
    (decision,) = plan_queue(cluster.state(reservations=handed_over("c"))).decisions
    assert decision.node == "b"


def test_a_pod_that_is_allocated_and_not_yet_bound_takes_its_cpu():
    cluster = QueuedCluster().add_node("a", "l4", ["Share"]).add_node("b", "l4", ["Share"])
    packing = {GPU_ANNOTATION: "CompactFirst"}
    steered(cluster, "first", share("1Gi"), packing, cpu=40).settle(schedules=False)
    steered(cluster, "second", share("1Gi"), packing, cpu=40).settle(schedules=False)
    cluster.settle()
    assert cluster.running == {"first", "second"}
