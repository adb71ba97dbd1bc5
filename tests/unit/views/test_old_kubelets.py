"""What the views make of a pod that asks for nvidia.com/gpu, with the classes that the chart renders for 1.36."""

import pytest

from dra_driver.model.common.names import EXTENDED_CLASS, EXTENDED_RESOURCE, GPU_CLASS
from dra_driver.model.kube.claim import ResourceClaim
from dra_driver.model.kube.cluster import OPTIONAL_GATES, Version
from dra_driver.model.kube.pod import Pod
from dra_driver.model.kube.request import requests_of
from dra_driver.planning.metrics.demand import pending_requests
from dra_driver.planning.scheduling.eviction.obstacles import EvictionRules
from dra_driver.planning.scheduling.eviction.search import Goal, Search
from dra_driver.planning.scheduling.snapshot import Snapshot
from dra_driver.views.doctor.checks import examine
from dra_driver.views.doctor.findings import ClusterState
from dra_driver.views.doctor.neighbours import of_kueue
from dra_driver.views.doctor.versions import of_extended_resource
from dra_driver.views.why.diagnosis import diagnose
from dra_driver.views.why.pod_state import PodState
from tests.support import gpus, helm
from tests.support.manifests import DRIVER, claim, request
from tests.support.snapshots import MadeUpCluster, parsed

POD = {
    "metadata": {"namespace": "n", "name": "p", "uid": "p"},
    "spec": {"containers": [{"name": "c", "resources": {"limits": {EXTENDED_RESOURCE: "1"}}}]},
}


def rendered(**values):
    objects = helm.objects({"deviceClasses": values}, "--kube-version=1.36.3")
    return [each for (kind, _), each in objects.items() if kind == "DeviceClass"]


@pytest.fixture(scope="module")
def classes():
    return rendered()


def node_with(kubelet):
    """And its slices."""
    slices = gpus.slices("l4")
    gpus.devices(slices)["gpu-0"]["attributes"]["kubeletVersion"] = {"version": kubelet}
    return {"metadata": {"name": "node"}, "spec": {}, "status": {"nodeInfo": {"kubeletVersion": kubelet}}}, slices


@pytest.mark.parametrize(("kubelet", "serves"), [("1.35.6", False), ("1.36.0", True)])
def test_no_view_counts_on_a_kubelet_that_the_class_leaves_out(classes, kubelet, serves):
    node, slices = node_with(kubelet)
    snapshot = Snapshot(DRIVER, [node], parsed(slices), classes)
    answer = diagnose(PodState(POD, (), Version(1, 36, 3), snapshot))
    assert answer.cause == ("NotYetTried" if serves else "GateOff")
    assert (f"node: its kubelet is {kubelet}" in answer.details) != serves
    goal = Goal(snapshot.requests_of(Pod.of(POD)))
    assert Search(snapshot, EvictionRules(set()), 1).is_met(goal, snapshot.nodes["node"]) == serves
    state = ClusterState("1.36.3", None, [], snapshot)
    assert ["do not go to" in each.message for each in of_extended_resource(state, node)] == [True] * (not serves)


@pytest.mark.parametrize(("count", "cause"), [(1, "TooLarge"), (2, "NotYetTried")])
def test_why_counts_a_sidecars_gpu_beside_a_containers(count, cause):
    sidecar = POD["spec"]["containers"][0] | {"restartPolicy": "Always"}
    pod = POD | {"spec": POD["spec"] | {"initContainers": [sidecar]}}
    snapshot = MadeUpCluster().add_node("node", f"l4:{count}").snapshot()
    assert diagnose(PodState(pod, (), Version(1, 36, 3), snapshot)).cause == cause


def test_the_doctor_warns_where_nothing_keeps_such_pods_from_an_old_kubelet():
    snapshot = Snapshot(DRIVER, classes=rendered(extendedResourceOnAllNodes=True))
    state = ClusterState("1.36.3", None, [], snapshot)
    (finding,) = of_extended_resource(state, node_with("1.35.6")[0])
    assert "start with no GPU" in finding.message


def test_the_schedulers_claim_is_demand_for_whole_gpus():
    requests = requests_of(claim("c", [request(deviceClassName=EXTENDED_CLASS)])["spec"])
    (pending,) = pending_requests(ResourceClaim("c", "n", "c", requests), DRIVER)
    assert pending.device_class == GPU_CLASS


@pytest.mark.parametrize(("arguments", "warnings"), [([], 2), (["--scheduler-version=1.37.0"], 0)])
def test_the_doctor_promises_only_the_layout_that_the_plugins_use(arguments, warnings):
    plugin = {"spec": {"nodeName": "node", "containers": [{"args": ["node", *arguments]}]}}
    state = ClusterState(
        "1.37.0", set(OPTIONAL_GATES), [], Snapshot(DRIVER), plugin_pods=[plugin], min_compatibility=Version(1, 36, 0)
    )
    found = [each for each in examine(state) if (each.topic, each.level) == ("Gates", "warn")]
    assert ["schedulerVersion" in each.remedy for each in found] == [True] * warnings


def test_the_doctor_wants_the_class_of_the_extended_resource_in_kueues_mappings():
    mapping = {"deviceClassNames": ["gpu.nvidia.com", "share.gpu.nvidia.com", "mig.nvidia.com"], "sources": [{}]}
    settings = {"resources": {"deviceClassMappings": [mapping]}}
    assert [each.level for each in of_kueue(settings, set())] == ["ok"]
    (finding,) = of_kueue(settings, {"extended-resource.gpu.nvidia.com"})
    assert finding.message == "it admits no job that asks for extended-resource.gpu.nvidia.com"
