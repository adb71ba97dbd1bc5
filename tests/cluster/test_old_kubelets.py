"""The classes that the chart makes for Kubernetes 1.37, on a real scheduler, with nodes that report older kubelets."""

import pytest

from dra_driver.kube.api import CLASSES, NODES
from dra_driver.model.common.names import EXTENDED_CLASS, EXTENDED_RESOURCE, GPU_CLASS
from tests.support import eventually, helm
from tests.support.cluster import Sandbox, refusal
from tests.support.dialects import pod
from tests.support.manifests import claim, request, workload
from tests.support.quotas import devices_of, quota, used

OLD, NEW = "node-0", "node-1"
CLAIMS = "/apis/resource.k8s.io/v1/namespaces/default/resourceclaims"


def report_kubelet(cluster, node, version):
    cluster.api.request("PATCH", f"{NODES}/{node}/status", {"status": {"nodeInfo": {"kubeletVersion": version}}})
    wanted = {"version": version.removeprefix("v").partition("-")[0]}
    eventually(lambda: all(it["attributes"].get("kubeletVersion") == wanted for it in cluster.offered(node).values()))


def asking(name, **spec):
    return pod({EXTENDED_RESOURCE: "1"}, name=name, **spec)


def nodes_of(cluster, count):
    return {name: each["node"] for (name, _), each in cluster.running(count).items() if each["devices"]}


@pytest.fixture(scope="module")
def sandbox(tmp_path_factory):
    with Sandbox(tmp_path_factory.mktemp("old-kubelets"), ["l4:2", "l4:2"]) as sandbox:
        rendered = helm.objects({}, "--kube-version=1.37.0")
        sandbox.api.request("DELETE", f"{CLASSES}/{GPU_CLASS}")
        sandbox.apply(rendered["DeviceClass", GPU_CLASS], rendered["DeviceClass", EXTENDED_CLASS])
        report_kubelet(sandbox, NEW, "v1.36.0-eks-1234")
        yield sandbox


def delete_pods(cluster):
    """1.34 never frees the scheduler's claim if that is deleted before its pod."""
    cluster.kubectl("delete", "pods", "--all")


def test_the_pod_gets_a_new_kubelet_or_waits_and_quota_holds_with_or_without_the_controller(cluster):
    cluster.apply(asking("unknown", nodeSelector={"kubernetes.io/hostname": OLD}))
    assert "cannot allocate all claims" in cluster.unschedulable("unknown")
    delete_pods(cluster)
    report_kubelet(cluster, OLD, "v1.35.9")
    command = cluster.stop_controller()
    try:
        cluster.apply(asking("a"), asking("b"))
        assert nodes_of(cluster, 2) == {"a": NEW, "b": NEW}
        cluster.apply(asking("c"), *workload("claimed", request()))
        assert "cannot allocate all claims" in cluster.unschedulable("c")
        assert nodes_of(cluster, 3)["claimed"] == OLD
        report_kubelet(cluster, OLD, "v1.37.1")
        cluster.kubectl("label", "node", OLD, "upgraded=true")  # the 1.34.3 scheduler can miss new offers
        assert nodes_of(cluster, 4)["c"] == OLD
        delete_pods(cluster)

        quota(cluster, {devices_of(GPU_CLASS): "1"})
        unchecked = ("POST", CLAIMS, claim("c", [request(deviceClassName=EXTENDED_CLASS)]), {"dryRun": "All"})
        eventually(lambda: "has not checked this claim" in (refusal(cluster.api, *unchecked) or ""))
    finally:
        cluster.start_controller(command)
    eventually(lambda: "cannot be charged" in refusal(cluster.api, *unchecked))

    cluster.apply(asking("within"))
    assert list(nodes_of(cluster, 1)) == ["within"]
    eventually(lambda: used(cluster) == {devices_of(GPU_CLASS): "1"})
    cluster.apply(asking("beyond"))
    assert "exceeded quota" in cluster.unschedulable("beyond", reason=None)
    delete_pods(cluster)
