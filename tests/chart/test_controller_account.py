"""What the controller can do under the chart's account, and what that account is refused."""

from contextlib import ExitStack

import pytest

from dra_driver.controller.cache.cluster import trimmed_pod
from dra_driver.kube.api import CLAIMS, CLASSES, DEVICES, NODES, RESOURCE_API, Api, namespaced
from dra_driver.model.api.pool import REPORT_ANNOTATION
from dra_driver.model.api.teams.admission import (
    ADMISSION_ANNOTATION,
    ADMISSION_GATE,
    COUNTED_LABEL,
    POD_GROUP,
    Admission,
)
from dra_driver.planning.queueing.gate import status_patch_for
from dra_driver.planning.queueing.pending import PendingPod
from dra_driver.planning.slices.publishing import owned_by
from dra_driver.planning.slices.withholding import OfferedModes
from dra_driver.planning.status.device_objects import NodeFacts, device_status, plan_device_writes
from dra_driver.sandbox.binaries import KUBERNETES_VERSION
from dra_driver.sandbox.preview import idle_views
from tests.support import eventually, gpus, helm
from tests.support.chart_controller import allocating
from tests.support.cluster import refusal
from tests.support.dialects import pod
from tests.support.helm import NAME, NAMESPACE
from tests.support.manifests import DRIVER, claim, pool, request
from tests.support.teams import gpu_quota, job, status, told, unschedulable


@pytest.mark.parametrize("verb", ["list", "watch"])
def test_the_controller_may_follow_device_taint_rules(release, verb):
    asked = release.cluster.kubectl("auth", "can-i", verb, "devicetaintrules", f"--kubeconfig={release.kubeconfig}")
    assert asked.stdout.strip() == "yes"


def test_two_replicas_elect_one_leader_with_rights_to_no_other_lease(release):
    api, leases = release.cluster.api, namespaced("/apis/coordination.k8s.io/v1", NAMESPACE, "leases")
    lease, values = f"{leases}/{NAME}-controller", {"webhook": {"enabled": False}}

    def elections():
        return release.log.read_text().count("became the leader")

    release.cluster.kubectl("delete", "leases", "--all", "-n", NAMESPACE)
    release.log.write_text("")
    release.cluster.apply(pool(name="evicting", overrunPolicy="Evict"))
    with ExitStack() as first:
        first.enter_context(release.controller(values=values))
        holder = eventually(lambda: api.find(lease))["spec"]["holderIdentity"]
        with release.controller(values=values):
            renewals = set()
            eventually(lambda: renewals.add(api.get(lease)["spec"]["renewTime"]) or len(renewals) > 3)
            assert (api.get(lease)["spec"]["holderIdentity"], elections()) == (holder, 1)
            first.close()
            api.request("PATCH", lease, {"spec": {"leaseDurationSeconds": 1}})
            eventually(lambda: api.get(lease)["spec"]["holderIdentity"] != holder and elections() == 2)
            release.cluster.kubectl("delete", "gpupool", "evicting")
            eventually(lambda: "evicting" not in str(api.get(CLASSES)))
    controller, other = Api(release.kubeconfig), {"metadata": {"name": "other"}}
    for attempt in [("POST", leases, other), ("PUT", f"{leases}/other", other), ("DELETE", lease), ("GET", leases)]:
        assert "forbidden" in refusal(controller, *attempt)


def test_the_charts_account_can_admit_preempt_and_hand_over_and_the_lead_passes_on_at_once(release):
    """The node has slices and GPUDevices, and no kubelet."""
    cluster, api = release.cluster, release.cluster.api
    pods = namespaced("/api/v1", "default", "pods")
    lease = namespaced("/apis/coordination.k8s.io/v1", NAMESPACE, "leases", f"{NAME}-controller")
    values = {"controller": {"mayEvict": True}}
    helm.install(cluster, release.values | values)
    size = {"cpu": "8", "memory": "8Gi", "pods": "99"}
    node = api.request("PATCH", f"{NODES}/node/status", {"status": {"allocatable": size}})
    api.request("PATCH", f"{NODES}/node", {"spec": {"taints": None}})
    (view,) = idle_views(gpus.states("l4:1"), {}, gpus.pools(["Whole"]))
    device = device_status(view, (), OfferedModes(view.policy), NodeFacts("node", DRIVER), {}, None)
    for write in plan_device_writes([device], [], node["metadata"]).requests(DEVICES):
        api.request(*write)
    high = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "high"}, "value": 9}
    preempting = pool(["Whole"], preemption={"enabled": True, "minRuntime": "0s"})
    published = gpus.slices("l4:1", KUBERNETES_VERSION, "none", ["Whole"])
    cluster.apply(high, preempting, gpu_quota("default", {"compute": 900}), *published)
    cluster.kubectl("delete", "leases", "--all", "-n", NAMESPACE)
    cluster.apply(*job("first", request()))
    with release.controller(values=values):
        eventually(lambda: "nodeName" in api.get(f"{pods}/first")["spec"])
        cluster.apply(*job("urgent", request(), "high", {"scheduling.x-k8s.io/pod-group": "alone"}))
        eventually(lambda: told(cluster, "GPUPreempted"))
        eventually(
            lambda: any(
                it["metadata"].get("labels", {}).get(COUNTED_LABEL, "").isdigit() for it in api.get(CLAIMS)["items"]
            )
        )
        cluster.kubectl("delete", "pod", "first", "--force", "--ignore-not-found")
        eventually(lambda: "nodeName" in api.get(f"{pods}/urgent")["spec"])
        assert eventually(lambda: status(cluster, "default")["used"]["compute"]) == 100
    assert api.get(lease)["spec"]["leaseDurationSeconds"] == 5
    assert "forbidden" not in release.log.read_text().rpartition("became the leader")[2]

    controller, (held,) = Api(release.kubeconfig), api.get(CLAIMS)["items"]
    cluster.kubectl("delete", "gpuquota", "default")
    cluster.apply(claim("free", [request()]))
    path = namespaced(RESOURCE_API, "default", "resourceclaims", held["metadata"]["name"])
    touch = {"metadata": {"annotations": {"gpu.dra-driver.dev/requeued-at": "now"}}}
    eventually(lambda: not refusal(controller, *allocating("free")))
    assert not refusal(controller, "PATCH", f"{CLASSES}/{DRIVER}", touch, {"dryRun": "All"})
    for attempt in (
        allocating("free", "nic.example.com"),
        ("PATCH", f"{path}/status", {"status": {"reservedFor": None}}),
        ("PATCH", path, {"metadata": {"finalizers": None}}),
        ("PATCH", f"{CLASSES}/{DRIVER}", touch | {"spec": {"selectors": None}}),
    ):
        assert "the controller may" in refusal(controller, *attempt)
    cluster.kubectl("delete", "pods,resourceclaimtemplates,resourceslices,gpudevices,gpupools", "--all", "--force")
    cluster.kubectl("delete", "resourceclaims", "--all")
    helm.install(cluster, release.values)


def test_the_charts_account_can_repair_a_gpu_and_cannot_touch_an_administrators_cordon(release):
    """The node has a GPUDevice and a plugin's report, and no kubelet."""
    cluster, api = release.cluster, release.cluster.api
    values = {"controller": {"mayEvict": True}}
    helm.install(cluster, release.values | values)
    node = api.request("PATCH", f"{NODES}/node/status", {"status": {"allocatable": {"cpu": "8", "pods": "99"}}})
    api.request("PATCH", f"{NODES}/node", {"spec": {"taints": None}})
    (view,) = idle_views(gpus.states("l4:1"), {}, gpus.pools(["Whole"]))
    device = device_status(view, (), OfferedModes(view.policy), NodeFacts("node", DRIVER), {}, None)
    for write in plan_device_writes([device], [], node["metadata"]).requests(DEVICES):
        api.request(*write)
    published = gpus.slices("l4:1", KUBERNETES_VERSION, "none", ["Whole"])
    published[0]["metadata"] |= {"annotations": {REPORT_ANNOTATION: "{}"}} | owned_by(node["metadata"])
    cluster.apply(pool(["Whole"], remediation={"enabled": True}), *published)
    cluster.kubectl("delete", "leases", "--all", "-n", NAMESPACE)
    cluster.apply(*job("hit", request()))
    path = f"{DEVICES}/node-gpu-0"
    with release.controller(values=values):
        eventually(lambda: "nodeName" in cluster.pods()[0]["spec"])
        published[0]["spec"]["devices"] = []
        cluster.apply(*published)
        api.request("PATCH", path, {"status": {"faults": [{"message": "it has failed", "remedy": "Reset"}]}})
        assert "it has failed" in eventually(lambda: told(cluster, "GPURemediationEviction"))["hit"]
    assert "forbidden" not in release.log.read_text().rpartition("became the leader")[2]

    api.request("PATCH", path, {"spec": {"cordons": {"Administrator": {"reason": "mine"}}}})
    controller = Api(release.kubeconfig)
    assert not refusal(controller, "PATCH", path, {"spec": {"cordons": {"Remediation": None}}})
    for patch in ({"spec": {"cordons": {"Administrator": None}}}, {"spec": None}, {"status": {"faults": None}}):
        assert "nor an administrator's cordon" in refusal(controller, "PATCH", path, patch)
    cluster.kubectl("delete", "pods,resourceclaimtemplates,resourceslices,gpudevices,gpupools", "--all", "--force")
    cluster.kubectl("delete", "resourceclaims", "--all")
    helm.install(cluster, release.values)


def test_the_controller_can_say_only_why_a_pod_with_its_gate_is_not_scheduled(release):
    cluster, controller = release.cluster, Api(release.kubeconfig)
    for name, gate in (("ours", ADMISSION_GATE), ("theirs", "example.com/gate")):
        cluster.apply(pod(name=name, schedulingGates=[{"name": gate}]))
    path = namespaced("/api/v1", "default", "pods")

    def as_sent(name):
        cached = trimmed_pod(cluster.api.get(f"{path}/{name}"))
        annotations = {ADMISSION_ANNOTATION: Admission(uid=cached.pod.uid, state=POD_GROUP, since=1).text}
        return status_patch_for(PendingPod(cached.pod._replace(annotations=annotations), ()), cached.conditions)

    assert not refusal(controller, "PATCH", f"{path}/ours/status", as_sent("ours"))
    assert unschedulable(cluster) & {"ours", "theirs"} == {"ours"}
    for name, patch in (
        ("theirs", as_sent("theirs")),
        ("ours", {"status": {"phase": "Failed"}}),
        ("ours", {"status": {"podIP": "127.0.0.1"}}),
        ("ours", {"status": {"conditions": [{"type": "PodScheduled", "status": "True"}]}}),
        ("ours", {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}),
    ):
        assert "the controller may only say why" in refusal(controller, "PATCH", f"{path}/{name}/status", patch)
    cluster.kubectl("delete", "pods", "ours", "theirs")
