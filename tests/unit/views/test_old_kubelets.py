"""What the views make of a pod that asks for nvidia.com/gpu, with the classes that the chart renders for 1.36."""

import pytest

from dra_driver.model.common.names import EXTENDED_CLASS, EXTENDED_RESOURCE, GPU_CLASS
from dra_driver.model.kube.cluster import OPTIONAL_GATES, Version
from dra_driver.planning.metrics.demand import requested
from dra_driver.views.defrag.scene import Scene
from dra_driver.views.doctor.checks import examine
from dra_driver.views.doctor.findings import Facts
from dra_driver.views.doctor.neighbours import of_kueue
from dra_driver.views.doctor.versions import of_extended_resource
from dra_driver.views.requests import claims_of, extended_resource_class
from dra_driver.views.why.case import Case
from dra_driver.views.why.diagnosis import diagnose
from tests.support import gpus, helm
from tests.support.manifests import DRIVER, claim, request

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
    case = Case(
        POD, claims_of(POD, {}, {}), (), Version(1, 36, 3), DRIVER, slices=slices, classes=classes, nodes=[node]
    )
    answer = diagnose(case)
    assert answer.cause == ("NotYetTried" if serves else "GateOff")
    assert (f"node: its kubelet is {kubelet}" in answer.details) != serves
    scene = Scene(DRIVER, [node], [], [], slices, classes, [], set(), [], ())
    assert scene.places["node"].takes(scene.demand_of_replacement(POD)) == serves
    facts = Facts("1.36.3", None, [], extended_class=extended_resource_class(classes))
    assert ["do not go to" in each.message for each in of_extended_resource(facts, node)] == [True] * (not serves)


def test_the_doctor_warns_where_nothing_keeps_such_pods_from_an_old_kubelet():
    facts = Facts("1.36.3", None, [], extended_class=extended_resource_class(rendered(extendedResourceOnAllNodes=True)))
    (finding,) = of_extended_resource(facts, node_with("1.35.6")[0])
    assert "start with no GPU" in finding.message


def test_the_schedulers_claim_is_demand_for_whole_gpus():
    (need,) = requested(claim("c", [request(deviceClassName=EXTENDED_CLASS)]), DRIVER)
    assert need.device_class == GPU_CLASS


@pytest.mark.parametrize(("arguments", "warnings"), [([], 2), (["--scheduler-version=1.37.0"], 0)])
def test_the_doctor_promises_only_the_layout_that_the_plugins_use(arguments, warnings):
    plugin = {"spec": {"nodeName": "node", "containers": [{"args": ["node", *arguments]}]}}
    facts = Facts("1.37.0", set(OPTIONAL_GATES), [], plugin_pods=[plugin], min_compatibility=Version(1, 36, 0))
    found = [each for each in examine(facts) if (each.topic, each.level) == ("Gates", "warn")]
    assert ["schedulerVersion" in each.remedy for each in found] == [True] * warnings


def test_the_doctor_wants_the_class_of_the_extended_resource_in_kueues_mappings():
    mapping = {"deviceClassNames": ["gpu.nvidia.com", "share.gpu.nvidia.com", "mig.nvidia.com"], "sources": [{}]}
    settings = {"resources": {"deviceClassMappings": [mapping]}}
    assert [each.level for each in of_kueue(settings, set())] == ["ok"]
    (finding,) = of_kueue(settings, {"extended-resource.gpu.nvidia.com"})
    assert finding.message == "it admits no job that asks for extended-resource.gpu.nvidia.com"
