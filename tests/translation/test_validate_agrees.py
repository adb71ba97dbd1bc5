"""`validate` and the real API server, with the webhook behind it, give one verdict on each spoilt manifest."""

import json
from copy import deepcopy

import pytest
from kubernetes import client
from typer.testing import CliRunner

from dra_driver.cli.main import app
from dra_driver.cli.manifests.schemas import NEWER_FIELDS
from dra_driver.kube.api import ApiError
from tests.support import dra_driver
from tests.support.cluster import Sandbox
from tests.support.dialects import container, deployment, hami, ours, pod, profile
from tests.support.manifests import DRIVER, ask, claim, mps, opaque, pool, request, share, template
from tests.support.quotas import quota, resource_quota

APP = container(limits=hami(gpu=1, gpumem=2000) | {"cpu": "500m"}, args=["a"], env=[{"name": "A", "value": "1"}])
OWN = {"containers": [container(resources={"claims": [{"name": "gpu"}]})]}
OWN["resourceClaims"] = [{"name": "gpu", "resourceClaimTemplateName": "t"}]
STORING = {
    "containers": [container("a", imagePullPolicy="Never", volumeMounts=[{"name": "v", "mountPath": "/v"}])],
    "initContainers": [container("7")],
    "volumes": [{"name": "v"}],
}
SUBREQUESTS = {"name": "other", "firstAvailable": [{"name": "a", **ask("1g.10gb")}]}
TIED = [{"matchAttribute": f"{DRIVER}/parentUUID", "requests": ["gpu"]}]
MANIFESTS = [
    ("/api/v1/namespaces/default/pods", pod(None, hami(use_gputype="H100"), {"app": "a"}, containers=[APP])),
    ("/api/v1/namespaces/default/pods", pod(annotations=ours(memory="10Gi", compute=25), nodeSelector={"a": "b"})),
    ("/apis/apps/v1/namespaces/default/deployments", deployment(pod(**OWN))),
    ("/apis/resource.k8s.io/v1/namespaces/default/resourceclaims", claim("c", [request(count=2), SUBREQUESTS])),
    (
        "/apis/resource.k8s.io/v1/namespaces/default/resourceclaimtemplates",
        template("t", [share("1Gi", 25)], [opaque(mps(threads=50), "gpu")]),
    ),
    ("/apis/gpu.dra-driver.dev/v1alpha1/gpupools", pool(["Share"], gpus={"indices": [0]}, share={"slots": 4})),
    (
        "/apis/gpu.dra-driver.dev/v1alpha1/namespaces/default/workloadprofiles",
        profile(resources={"limits": {"vram": "1Gi"}}, gpuCount=2),
    ),
    ("/api/v1/namespaces/default/pods", pod(**STORING) | {"metadata": {"generateName": "job-"}}),
    ("/api/v1/namespaces/default/resourcequotas", resource_quota({"requests.nvidia.com/gpu": "1"})),
]
MANIFESTS[3][1]["spec"]["devices"]["constraints"] = TIED
OTHER_VALUES = [None, 7, -1, 1.5, True, "7", "Not_A name", "", [], {}, ["a"], {"zz": 1}]


@pytest.fixture(scope="module")
def sandbox(tmp_path_factory):
    with Sandbox(tmp_path_factory.mktemp("validate"), ["h100:1"]) as sandbox:
        yield sandbox


def locations(value, location=()):
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, item in items:
        if (*location, key) not in (("apiVersion",), ("kind",)):
            yield *location, key
            yield from locations(item, (*location, key))


def spoilt(manifest):
    """With each field in turn removed, misspelt or given another value."""
    for *path, key in locations(manifest):
        for change in ("removed", "misspelt", *map(json.dumps, OTHER_VALUES)):
            holder = copy = deepcopy(manifest)
            for step in path:
                holder = holder[step]
            if change == "removed":
                del holder[key]
            elif change != "misspelt":
                holder[key] = json.loads(change)
            elif isinstance(key, str):
                holder[key + "x"] = holder.pop(key)
            yield f"{'.'.join(map(str, [*path, key]))} {change}", copy


@pytest.mark.parametrize(("path", "manifest"), MANIFESTS, ids=[each["kind"] for _, each in MANIFESTS])
def test_both_take_or_refuse_each_change(cluster, tmp_path, path, manifest):
    changes = [("as it is", manifest), *spoilt(manifest)]
    for number, (_, changed) in enumerate(changes):
        (tmp_path / f"{number}.json").write_text(json.dumps(changed))
    said = CliRunner().invoke(app, ["validate", "--gates=all", str(tmp_path)], catch_exceptions=False).stdout
    differences = []
    for number, (change, changed) in enumerate(changes):
        try:
            refusal = not cluster.api.request("POST", path, changed, {"dryRun": "All", "fieldValidation": "Strict"})
        except ApiError as error:
            refusal = str(error)[-200:]
        # The API server reads an amount that was left blank as 0, which its author cannot have meant.
        is_blank_amount = ".capacity.requests." in change and change.endswith(" null")
        if bool(refusal or is_blank_amount) == (f"/{number}.json: ok" in said):
            differences.append(f"{change}: {refusal or [it for it in said.splitlines() if f'/{number}.json' in it]}")
    assert "/0.json: ok" in said
    assert not differences, "\n".join(differences)


def test_the_fields_that_get_a_warning_are_those_that_the_oldest_kubernetes_lacks(cluster):
    schemas = {}
    for version in ("api/v1", "apis/apps/v1", "apis/batch/v1", "apis/resource.k8s.io/v1"):
        found = cluster.api.get(f"/openapi/v3/{version}")["components"]["schemas"]
        schemas |= {"V1" + name.rpartition(".")[2]: each.get("properties", {}) for name, each in found.items()}
    newer, seen = {}, set()
    waiting = ["V1CronJobSpec", "V1DeploymentSpec", "V1StatefulSetSpec", "V1DaemonSetSpec", "V1ResourceClaimSpec"]
    while waiting:
        seen.add(name := waiting.pop())
        model = getattr(client, name)
        known = {attribute: key in schemas[name] for attribute, key in model.attribute_map.items()}
        if lacking := sorted(model.attribute_map[attribute] for attribute in known if not known[attribute]):
            newer[name] = " ".join(lacking)
        inner = (kind.removeprefix("List[").removesuffix("]") for it, kind in model.openapi_types.items() if known[it])
        waiting += (kind for kind in inner if kind in schemas and kind not in seen and not kind.endswith("Status"))
    assert newer == NEWER_FIELDS


def test_with_a_cluster_it_has_the_clusters_own_verdict_and_stores_nothing(cluster):
    def validate(*manifests):
        text = "\n".join(map(json.dumps, manifests))
        return dra_driver("validate", "-", "--kubeconfig", cluster.paths.kubeconfig, input=text, check=False).stdout

    def in_namespace(name, manifest):
        return manifest | {"metadata": manifest["metadata"] | {"namespace": name}}

    asking = pod(annotations=ours(memory="10Gi"))
    cluster.apply(pod(hami(gpumem=1024), name="running"))
    cluster.running(1)
    assert validate(asking, pod(hami(gpumem=1024), name="running"), deployment(asking)) == "-: ok (3 objects)\n"
    assert (len(cluster.pods()), cluster.kubectl("get", "deployments", "-oname").stdout) == (1, "")
    assert "error: Pod/job: the cluster refuses it" in validate(in_namespace("kube-public", asking))
    assert "the cluster has no Thing in a.example.com/v1" in validate(
        asking | {"apiVersion": "a.example.com/v1", "kind": "Thing"}
    )
    assert 'no WorkloadProfile "small"' in validate(pod(annotations=ours(profile="small")))
    namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "new"}}
    together = validate(namespace, in_namespace("new", pod()), profile(), pod(annotations=ours(profile="small")))
    assert (together.count("could not try it"), together.endswith("ok (4 objects)\n")) == (2, True)
    quota(cluster, {"requests.gpu.dra-driver.dev/memory-quota": "5Gi"})
    assert "exceeded quota" in validate(asking)
