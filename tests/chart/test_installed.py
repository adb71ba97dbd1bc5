"""What the installed chart's accounts may do, by the tokens that their pods would have."""

import json
import shutil
import uuid
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import yaml

from dra_driver.kube.api import (
    CLASSES,
    DEVICES,
    MUTATING_WEBHOOKS,
    NODES,
    POOLS,
    RESOURCE_API,
    SLICES,
    WEBHOOKS,
    ApiError,
    namespaced,
)
from dra_driver.model.api.teams.admission import ADMISSION_GATE
from dra_driver.model.common.names import API_VERSION, IN_USE_LABEL, MEMORY_QUOTA, STARTUP_TAINT, TRANSLATE_LABEL
from dra_driver.model.kube.cluster import Features, Version
from dra_driver.model.kube.pod import Pod
from dra_driver.node.status.writer import ClaimStatuses
from dra_driver.planning.gpu.layout import layout_for
from dra_driver.planning.scheduling.scoring import gate
from dra_driver.planning.slices.resource_slices import fitted, resource_slices
from dra_driver.planning.status.claim_status import ClaimSetup
from dra_driver.planning.status.pool_objects import pool_class, pools_of_values
from tests.support import eventually, helm
from tests.support.cluster import refusal
from tests.support.dialects import ours, pod
from tests.support.helm import NAME, NAMESPACE
from tests.support.manifests import DRIVER, claim, opaque, pool, request, template
from tests.support.spelling import HERE, SPELLINGS, spelt

PODS = namespaced("/api/v1", NAMESPACE, "pods")
LONG = ".".join(["n" * 60] * 4)


@pytest.fixture(scope="module")
def nodes(cluster):
    """The API as each node's plugin sees it."""
    helm.install(cluster, {"controller": {"priorityClassName": ""}})
    for name in ("one", "two", LONG):
        cluster.api.request("POST", NODES, {"metadata": {"name": name}, "status": {"capacity": {"cpu": "1"}}})
    apis = {name: cluster.api_as(helm.pod_token(cluster, "plugin", name)) for name in ("one", "two", LONG)}
    eventually(lambda: refusal(apis["one"], "POST", SLICES, slice_of("two"), {"dryRun": "All"}))
    return apis


def slice_of(node, **spec):
    (found,) = resource_slices([], layout_for(Features(Version(1, 34, 3), frozenset())), driver=DRIVER, node=node)
    return found | {"spec": found["spec"] | spec}


def test_a_node_writes_only_its_own_slices(cluster, nodes):
    stored = {name: api.request("POST", SLICES, slice_of(name)) for name, api in nodes.items()}
    path = f"{SLICES}/{stored['two']['metadata']['name']}"
    for attempt in [
        ("POST", SLICES, slice_of("three")),
        ("PUT", path, stored["two"]),
        ("DELETE", path),
        ("POST", SLICES, slice_of("one", driver="nic.example.com")),
        ("POST", SLICES, slice_of("one", nodeName=None, allNodes=True)),
    ]:
        assert "may write only the slices of that node" in refusal(nodes["one"], *attempt)
    for forged in (slice_of("one", pool=stored["two"]["spec"]["pool"]), slice_of("one") | {"metadata": {"name": "x"}}):
        assert "must name its slices and pool after that node" in refusal(nodes["one"], "POST", SLICES, forged)
    unbound = cluster.kubectl("create", "token", "-n", NAMESPACE, f"{NAME}-plugin").stdout
    assert "must be that of a pod on a node" in refusal(cluster.api_as(unbound), "DELETE", path)
    nodes["two"].request("PUT", path, stored["two"])
    nodes["two"].request("DELETE", path)


def test_a_node_writes_only_its_own_events_and_deletes_only_its_own_supervisor(cluster, nodes):
    def event(kind, name, **fields):
        involved = {"kind": kind, "name": name, "namespace": "default"}
        body = {"metadata": {"generateName": "e"}, "involvedObject": involved, **fields}
        return refusal(nodes["one"], "POST", namespaced("/api/v1", "default", "events"), body)

    assert event("Node", "one") is None
    assert "only about that node" in event("Node", "two")
    assert "only about that node" in event("Pod", "one")
    for reason in ("GPUApplicationError", "GPUMemoryOverrun", "GPUShareTooSmall", "GPUUnhealthy"):
        assert event("Pod", "tenant", reason=reason, source={"host": "one"}) is None
    assert "only about that node" in event("Pod", "tenant", reason="GPUApplicationError", source={"host": "two"})
    assert "only about that node" in event("Pod", "tenant", reason="Evicted", source={"host": "one"})

    def delete(component, node):
        return refusal(nodes["one"], "DELETE", f"{PODS}/{helm.bound_pod(cluster, component, node)}")

    assert delete("mps-supervisor", "one") is None
    assert "only the MPS supervisor of that node" in delete("mps-supervisor", "two")
    assert "only the MPS supervisor of that node" in delete("controller", "one")

    def change(component, node, patch):
        return refusal(nodes["one"], "PATCH", f"{PODS}/{helm.bound_pod(cluster, component, node)}", patch)

    updated = {"metadata": {"labels": {"controller-revision-hash": "new"}}}
    assert change("mps-supervisor", "one", updated) is None
    assert "only the MPS supervisor of that node" in change("mps-supervisor", "two", updated)
    assert "only the MPS supervisor of that node" in change("controller", "one", updated)
    for other in ({"metadata": {"labels": {"app": "x"}}}, {"spec": {"activeDeadlineSeconds": 1}}):
        assert "only the label controller-revision-hash" in change("mps-supervisor", "one", other)


def test_a_node_writes_only_its_own_gpu_devices(nodes):
    def device(node, name=None, **fields):
        status = {"nodeName": node, "driver": DRIVER, "name": "gpu-0", "uuid": "u", "index": 0, "model": "m"} | fields
        metadata = {"name": name or fitted(node, "-gpu-0")}
        return {"apiVersion": API_VERSION, "kind": "GPUDevice", "metadata": metadata, "status": status}

    stored = {name: api.request("POST", DEVICES, device(name)) for name, api in nodes.items()}
    for attempt in [
        ("POST", DEVICES, device("three")),
        ("POST", DEVICES, device("one", "three-gpu-0")),
        ("POST", DEVICES, device("one", "one-gpu-0", driver="other")),
        ("PUT", f"{DEVICES}/one-gpu-0", stored["one"] | {"status": stored["two"]["status"]}),
        ("PUT", f"{DEVICES}/two-gpu-0", stored["two"] | {"status": stored["one"]["status"]}),
        ("DELETE", f"{DEVICES}/two-gpu-0"),
    ]:
        assert "only the GPUDevices of that node" in refusal(nodes["one"], *attempt)
    nodes["two"].request("DELETE", f"{DEVICES}/two-gpu-0")


def test_a_node_writes_only_the_status_of_its_own_devices_in_a_claim(cluster, nodes):
    claims = namespaced(RESOURCE_API, "default", "resourceclaims")
    ours, theirs = ({"driver": DRIVER, "pool": f"{node}/{DRIVER}", "device": "gpu-0"} for node in ("one", "two"))
    nic = ours | {"driver": "nic.example.com"}
    allocation = {"devices": {"results": [each | {"request": "gpu"} for each in (ours, theirs, nic)]}}
    for name in ("held", "free"):
        cluster.api.request("POST", claims, claim(name, [request()]))
    cluster.api.request("PATCH", f"{claims}/held/status", {"status": {"allocation": allocation, "devices": [nic]}})

    def write(name, **status):
        stored = cluster.api.get(f"{claims}/{name}")
        stored["status"] |= status
        return refusal(nodes["one"], "PUT", f"{claims}/{name}/status", stored, {"dryRun": "All"})

    assert write("held", devices=[nic, ours | {"data": {"a": 1}}]) is None
    for said in [
        write("held", devices=[ours]),
        write("held", devices=[nic, theirs]),
        write("held", devices=[nic | {"data": {"a": 1}}]),
        write("held", allocation=None, devices=None),
        write("held", reservedFor=[{"resource": "pods", "name": "p", "uid": "u"}]),
        write("free", allocation=allocation),
    ]:
        assert "only the status of devices of that node" in said


@pytest.mark.parametrize("raw", SPELLINGS.values(), ids=SPELLINGS)
def test_a_node_writes_a_claims_status_however_it_is_spelt_and_changes_no_other_byte(cluster, nodes, raw):
    claims = namespaced(RESOURCE_API, "default", "resourceclaims")
    name = str(uuid.uuid4())
    ours = {"driver": DRIVER, "pool": f"one/{DRIVER}", "device": "gpu-0"}
    nic = ours | {"driver": "nic.example.com"}
    results = [each | {"request": "gpu"} for each in (ours, nic)]
    allocation = {"devices": {"results": results, "config": [opaque(HERE) | {"source": "FromClaim"}]}}
    status = {"allocation": allocation, "devices": [nic | {"data": HERE}]}
    with spelt(raw):
        made = cluster.api.request("POST", claims, claim(name, [request()], [opaque(HERE)]))
        cluster.api.request("PUT", f"{claims}/{name}/status", made | {"status": status})

    statuses = ClaimStatuses(SimpleNamespace(driver=DRIVER, pool_names=[ours["pool"]]), nodes["one"])
    statuses.update({made["metadata"]["uid"]: ClaimSetup("default", name, {"gpu-0": {"mode": "Whole"}})})
    assert cluster.api.get(f"{claims}/{name}")["status"]["devices"][1]["data"] == {"mode": "Whole"}
    statuses.update({})
    assert len(cluster.api.get(f"{claims}/{name}")["status"]["devices"]) == 1
    assert cluster.api.request_protobuf("GET", f"{claims}/{name}").count(raw) == 3


def test_a_refusal_in_protobuf_is_readable(nodes):
    with pytest.raises(ApiError, match=r'secrets/x: secrets "x" is forbidden'):
        nodes["one"].request_protobuf("GET", namespaced("/api/v1", "default", "secrets", "x"))


def test_a_node_changes_only_its_own_quota_resource_label_and_condition(nodes):
    def patch(node, change):
        return refusal(nodes["one"], "PATCH", f"{NODES}/{node}/status", change, {"dryRun": "All"})

    listed = {"status": {part: {MEMORY_QUOTA: "1Pi"} for part in ("capacity", "allocatable")}}
    reboot = {"status": {"conditions": [{"type": "GPURebootRequired", "status": "True"}]}}
    assert patch("one", listed) is patch("one", reboot) is None
    assert patch("one", {"metadata": {"labels": {IN_USE_LABEL: "true"}}}) is None
    for node, change in [
        ("two", listed),
        ("two", reboot),
        ("one", {"status": {"allocatable": {"cpu": "1000"}}}),
        ("one", {"status": {"conditions": [{"type": "Ready", "status": "True"}]}}),
        ("one", {"metadata": {"labels": {"trusted": "yes"}}}),
    ]:
        assert "only its own resource, label, condition and taint on that node" in patch(node, change)


def test_a_node_removes_only_its_own_startup_taint_and_only_where_that_is_on(cluster, nodes):
    def patch(node, **spec):
        return refusal(nodes["one"], "PATCH", f"{NODES}/{node}", {"spec": spec}, {"dryRun": "All"})

    ours, other = ({"key": key, "effect": "NoSchedule"} for key in (STARTUP_TAINT, "other"))
    for node in ("one", "two"):
        cluster.api.request("PATCH", f"{NODES}/{node}", {"spec": {"taints": [ours, other]}})
    assert "cannot patch" in patch("one", taints=[other])
    helm.install(cluster, {"startupTaint": {"remove": True}})
    eventually(lambda: patch("one", taints=[other]) is None)
    evicting = patch("one", taints=[ours | {"effect": "NoExecute"}, other])
    for said in (patch("two", taints=[other]), patch("one", taints=None), patch("one", unschedulable=True), evicting):
        assert "only its own resource, label, condition and taint on that node" in said
    helm.install(cluster, {"startupTaint": {"remove": False}})
    eventually(lambda: patch("one", taints=[other]))


def test_the_controller_makes_only_templates_for_the_drivers_classes(cluster, nodes):
    api = cluster.api_as(helm.pod_token(cluster, "controller", "one"))
    labels = {TRANSLATE_LABEL: "true", "resource.kubernetes.io/admin-access": "true"}
    cluster.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "team", "labels": labels}})

    def make(namespace="team", name="translated-gpu-0", **fields):
        path = namespaced(RESOURCE_API, namespace, "resourceclaimtemplates")
        return refusal(api, "POST", path, template(name, [request(**fields)]))

    for said in (make("default"), make(name="x"), make(adminAccess=True), make(deviceClassName="nic.example.com")):
        assert "only the templates of translated pods" in said
    assert make() is None
    assert make(name="translated-gpu-1", deviceClassName=f"fast.pool.{DRIVER}") is None


def test_with_translation_off_a_pod_with_our_annotations_is_refused(cluster, nodes):
    def said():
        manifest = {"metadata": {"name": "p", "annotations": ours(memory="1Gi")}, "spec": pod()["spec"]}
        return refusal(cluster.api, "POST", PODS, manifest, {"dryRun": "All"}) or ""

    assert f"kubectl label namespace {NAMESPACE}" in said()
    helm.install(cluster, {"translate": {"enabled": False}})
    eventually(lambda: "translate.enabled" in said())
    helm.install(cluster, {"translate": {"enabled": True}})


def test_the_controller_only_takes_its_own_gates_off_and_chooses_among_nodes(cluster, nodes):
    api, pods = cluster.api_as(helm.pod_token(cluster, "controller", "one")), namespaced("/api/v1", NAMESPACE, "pods")

    def patch(change, *gates):
        spec = {"containers": [{"name": "c", "image": "none"}], "schedulingGates": [{"name": it} for it in gates]}
        spec["automountServiceAccountToken"] = False
        pod = cluster.api.request("POST", pods, {"metadata": {"generateName": "gated-"}, "spec": spec})
        release = gate.release(Pod.of(pod), pod["metadata"]["resourceVersion"], ["one", "two"])
        return refusal(api, "PATCH", f"{pods}/{pod['metadata']['name']}", change or release)

    assert patch(None, gate.GATE) is None
    assert patch(None, gate.GATE, "example.com/other") is None
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["one"]}]}
    required = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}}
    assert patch({"spec": {"schedulingGates": None, "affinity": required}}, ADMISSION_GATE) is None
    for said in [
        patch(None, "example.com/other"),
        patch({"spec": {"schedulingGates": None}}, gate.GATE, "example.com/other"),
        patch({"spec": {"containers": [{"name": "c", "image": "other"}]}}, gate.GATE),
        patch({"spec": {"affinity": required}}, "example.com/other"),
    ]:
        assert "may only take its own gates off" in said


def test_no_account_has_a_right_beyond_these(cluster, nodes):
    def rights(account):
        review = {
            "apiVersion": "authorization.k8s.io/v1",
            "kind": "SelfSubjectRulesReview",
            "spec": {"namespace": NAMESPACE},
        }
        user = f"--as=system:serviceaccount:{NAMESPACE}:{account}"
        answer = cluster.kubectl("create", user, "--validate=false", "-ojson", "-f", "-", input=json.dumps(review))
        rules = json.loads(answer.stdout)["status"]["resourceRules"]
        return {" ".join([*rule["resources"], *rule.get("resourceNames", ()), *rule["verbs"]]) for rule in rules}

    everyone, scc = rights("nobody"), "securitycontextconstraints privileged use"
    assert rights(f"{NAME}-mps-supervisor") - everyone == {scc}
    reviews = {"tokenreviews create", "subjectaccessreviews create"}
    assert rights(f"{NAME}-usage-reader") == rights(f"{NAME}-selftest") == everyone
    assert rights(f"{NAME}-plugin") - everyone == reviews | {
        *("resourceslices list watch create update delete", "resourceclaims get list", "nodes list watch"),
        *("gpupools list watch", "events create", "pods list watch", "pods patch delete", scc),
        "controllerrevisions list",
        *("gpudevices list watch create update delete", "resourceclaims/status update", "nodes/status patch"),
        f"resourceclaims/driver {DRIVER} associated-node:update",
    }
    assert rights(f"{NAME}-controller") - everyone == reviews | {
        f"serviceaccounts/token {NAME}-usage-reader create",
        f"leases {NAME}-controller get create update",
        f"configmaps {' '.join(f'{NAME}-billing-{number}' for number in range(14))} get create patch",
        *("gpupools list watch create update delete", "gpupools/status patch"),
        "resourceslices devicetaintrules list watch",
        *("deviceclasses list watch create update delete", f"configmaps {NAME}-pools list watch"),
        *("replicasets statefulsets list", "jobs list", "resourceclaims/status resourceclaims/binding patch"),
        *("gpudevices list watch patch", f"secrets {NAME}-tls list watch create patch"),
        *(
            "resourceclaimtemplates list watch create delete",
            "resourceslices create",
            "events create",
            "limitranges list watch",
            "resourcequotas namespaces list watch",
        ),
        *("gpuquotas list watch", "gpuquotas/status patch", "resourceclaims deviceclasses patch"),
        *("resourceclaimtemplates list", "persistentvolumeclaims persistentvolumes list", "storageclasses list"),
        *("poddisruptionbudgets list", "podgroups list", "workloads list"),
        *("workloadprofiles get list watch", "pods list watch", "resourceclaims list watch"),
        *(
            "pods patch",
            "pods/status patch",
            "nodes list watch",
            "workloadprofiles/status update",
            f"configmaps {NAME}-history get patch",
        ),
        f"validatingwebhookconfigurations mutatingwebhookconfigurations {NAME}-webhook list watch patch",
    }


@pytest.mark.parametrize("kind", [WEBHOOKS, MUTATING_WEBHOOKS])
def test_the_controller_cannot_widen_or_redirect_its_webhook(cluster, nodes, kind):
    api, path = cluster.api_as(helm.pod_token(cluster, "controller", "one")), f"{kind}/{NAME}-webhook"
    webhook, *others = cluster.api.get(path)["webhooks"]
    secrets = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["secrets"]}
    for change in (
        {"rules": [secrets]},
        {"failurePolicy": "Fail" if kind == WEBHOOKS else "Ignore"},
        {"clientConfig": {"url": "https://127.0.0.1:1"}},
        {"namespaceSelector": {"matchLabels": {"any": "other"}}},
        {"matchConditions": []},
    ):
        said = refusal(api, "PATCH", path, {"webhooks": [webhook | change, *others]}, {"dryRun": "All"})
        assert "may not change what its webhook is sent" in said


def test_the_controller_changes_only_the_pools_and_classes_that_it_made(cluster, nodes):
    api, dry = cluster.api_as(helm.pod_token(cluster, "controller", "one")), {"dryRun": "All"}
    theirs = cluster.api.request("POST", POOLS, pool(name="theirs"))
    its_class, (its_pool,) = pool_class(theirs, DRIVER), pools_of_values({"theirs": "{}"}, DRIVER)
    assert refusal(api, "POST", CLASSES, its_class, dry) is None
    for attempt in [
        ("DELETE", f"{CLASSES}/gpu.nvidia.com", None),
        ("DELETE", f"{POOLS}/theirs", None),
        ("PUT", f"{POOLS}/theirs", theirs | {"metadata": theirs["metadata"] | its_pool["metadata"]}),
    ]:
        assert "only the pools and classes that it made" in refusal(api, *attempt, dry)
    for change in ({"metadata": its_class["metadata"] | {"name": "nic"}}, {"spec": {"extendedResourceName": "a.io/b"}}):
        assert "only the classes of pools" in refusal(api, "POST", CLASSES, its_class | change, dry)
    cluster.api.request("DELETE", f"{POOLS}/theirs")


def test_the_controller_makes_no_slice_and_no_token_and_deletes_no_tenants_template(cluster, nodes):
    api = cluster.api_as(helm.pod_token(cluster, "controller", "one"))
    spec = {"driver": DRIVER, "nodeName": "one", "pool": {"name": "p", "generation": 0, "resourceSliceCount": 1}}
    made = {"metadata": {"name": "s"}, "spec": spec}
    assert refusal(api, "POST", SLICES, made, {"dryRun": "All"}) is None
    assert "only try making a ResourceSlice" in refusal(api, "POST", SLICES, made)

    secrets = namespaced("/api/v1", NAMESPACE, "secrets")
    metadata = {"name": f"{NAME}-tls", "annotations": {"kubernetes.io/service-account.name": f"{NAME}-plugin"}}
    token = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "type": "kubernetes.io/service-account-token"}
    kept = cluster.api.get(f"{secrets}/{NAME}-tls")
    cluster.api.request("DELETE", f"{secrets}/{NAME}-tls")
    with pytest.raises(ApiError, match="only an Opaque Secret"):
        api.apply(f"{secrets}/{NAME}-tls", token)
    cluster.api.request("POST", secrets, kept | {"metadata": kept["metadata"] | {"resourceVersion": None}})
    with pytest.raises(ApiError, match="is forbidden"):
        api.apply(f"{secrets}/other", {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "other"}})

    cluster.api.request(
        "POST", namespaced(RESOURCE_API, "default", "resourceclaimtemplates"), template("t", [request()])
    )
    path = namespaced(RESOURCE_API, "default", "resourceclaimtemplates", "t")
    assert "only the templates of translated pods" in refusal(api, "DELETE", path)
    cluster.api.request("DELETE", path)


def test_the_controllers_pod_meets_the_restricted_standard(cluster, nodes):
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    cluster.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "strict", "labels": labels}})
    cluster.kubectl("create", "serviceaccount", "-n", "strict", f"{NAME}-controller")
    spec = helm.objects()["Deployment", "controller"]["spec"]["template"]["spec"]
    path = namespaced("/api/v1", "strict", "pods")
    assert refusal(cluster.api, "POST", path, {"metadata": {"name": "p"}, "spec": spec}, {"dryRun": "All"}) is None
    assert "PodSecurity" in refusal(
        cluster.api, "POST", path, {"metadata": {"name": "p"}, "spec": spec | {"hostPID": True}}
    )


@pytest.mark.parametrize(("major", "phase"), [(3, "Failed"), (4, "Failed"), (4, "Succeeded")])
def test_helm_test_has_its_rights_only_while_it_runs_and_ends_as_its_pod_does(cluster, nodes, major, phase):
    def bindings():
        found = cluster.kubectl("get", "-n", NAMESPACE, "rolebindings,clusterrolebindings", "-oname").stdout
        return found.count(f"/{NAME}-selftest")

    path = f"{PODS}/{NAME}-selftest"
    with ThreadPoolExecutor() as threads:
        test = threads.submit(helm.helm, "test", NAME, "--timeout=30s", cluster=cluster, major=major, check=False)
        eventually(lambda: not refusal(cluster.api, "GET", path))
        assert (bindings(), cluster.api.get(path)["spec"]["preemptionPolicy"]) == (2, "Never")
        cluster.api.request("PATCH", f"{path}/status", {"status": {"phase": phase}})
    assert (test.result().returncode == 0, bindings()) == (phase == "Succeeded", 0)
    cluster.api.request("DELETE", path)


def test_an_upgrade_brings_the_new_crd_and_an_uninstall_keeps_the_pools_and_the_history(cluster, nodes, tmp_path):
    crd = shutil.copytree(helm.CHART, tmp_path / "next") / "files/gpupool-crd.yaml"
    definition = yaml.safe_load(crd.read_text())
    fields = definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]
    fields["novelty"] = {"type": "string"}
    crd.write_text(yaml.safe_dump(definition))
    assert cluster.apply(pool(novelty="x"), check=False).returncode == 1
    helm.install(cluster, chart=tmp_path / "next")
    eventually(lambda: cluster.apply(pool(novelty="x"), check=False).returncode == 0)
    history = namespaced("/api/v1", NAMESPACE, "configmaps", f"{NAME}-history")
    stored = cluster.api.request("PATCH", history, {"binaryData": {"any": "dXNl"}})["binaryData"]
    helm.helm("uninstall", NAME, "--no-hooks", cluster=cluster)
    assert [each["spec"] for each in cluster.api.get(POOLS)["items"]] == [{"novelty": "x"}]
    for major in (3, 4):
        helm.install(cluster, major=major)
        assert cluster.api.get(history)["binaryData"] == stored
        helm.helm("uninstall", NAME, "--no-hooks", cluster=cluster, major=major)
