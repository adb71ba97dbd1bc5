"""Each dialect through the real API server and scheduler, with the optional gates on."""

import json

import pytest

from dra_driver.kube.api import NODES, RESOURCE_API, namespaced
from dra_driver.model.common.names import MEMORY_QUOTA
from tests.support import REPOSITORY, dra_driver, eventually
from tests.support.cluster import Sandbox, refusal
from tests.support.dialects import MISPLACED, SAMPLES, container, deployment, hami, ours, pod, profile
from tests.support.grants import grants, results, run
from tests.support.manifests import pool
from tests.support.quotas import events, quota
from tests.support.views import gpu_json

PODS = namespaced("/api/v1", "default", "pods")


@pytest.fixture(scope="module")
def sandbox(tmp_path_factory):
    with Sandbox(tmp_path_factory.mktemp("dialects"), ["h100:4,h100+mig:1", "l4:1"]) as sandbox:
        sandbox.kubectl("cordon", "node-1")
        yield sandbox


def objects(cluster, kind):
    return cluster.api.get(f"{RESOURCE_API}/{kind}")["items"]


@pytest.mark.parametrize("way", ["webhook", "convert", "convert --cluster"])
def test_each_dialect_gets_what_it_asked_for(cluster, way):
    manifests = [it | {"metadata": it["metadata"] | {"name": name}} for name, (it, _) in SAMPLES.items()]
    text = json.dumps({"apiVersion": "v1", "kind": "List", "items": manifests})
    if way != "webhook":
        text = dra_driver("convert", "-", *["--kubeconfig", cluster.paths.kubeconfig] * ("-" in way), input=text).stdout
    run(cluster, text, len(SAMPLES))
    got = {each["metadata"]["name"]: grants(cluster, each) for each in cluster.pods()}
    # With no cluster to look at, a percentage leaves room for the largest reserve.
    offline = {"tflops": [(19778, 11)], "hami-percent": [(7911, 0)], "kai": [(15822, 0)], "shared": [(19778, 0)]}
    offline = offline if way == "convert" else {}
    assert got == {name: wanted for name, (_, wanted) in SAMPLES.items()} | offline
    assert all((MEMORY_QUOTA in json.dumps(each["spec"])) == (way == "webhook") for each in cluster.pods())
    cluster.kubectl("apply", "-f", "-", input=text)


@pytest.mark.parametrize("memory", ["1Gi", "10%"])
def test_three_gpus_are_three_different_ones(cluster, memory):
    cluster.apply(deployment(pod(annotations=ours(memory=memory, count=3)), replicas=4))
    cluster.running(4)
    assert [len({it["device"] for it in results(cluster, each)}) for each in cluster.pods()] == [3] * 4
    cluster.apply(pod(annotations=ours(memory=memory, count=5)))
    cluster.unschedulable("job")


def test_one_pod_fits_itself_to_each_model(cluster):
    cluster.kubectl("uncordon", "node-1")
    try:
        for node in ("node-0", "node-1"):
            selector = {"kubernetes.io/hostname": node}
            cluster.apply(pod(annotations=ours(memory="50%", tflops=60, qos="low"), name=node, nodeSelector=selector))
        cluster.running(2)
    finally:
        cluster.kubectl("cordon", "node-1")
    assert [grants(cluster, each) for each in cluster.pods()] == [[(40521, 7)], [(11281, 50)]]


def test_nothing_outlives_the_pods_and_a_dry_run_makes_nothing(cluster):
    manifest = pod(hami(gpumem=1024), name=None) | {"metadata": {"generateName": "job-"}}
    assert cluster.api.request("POST", PODS, manifest, {"dryRun": "All"})["spec"]["resourceClaims"]
    assert "Invalid value" in refusal(cluster.api, "POST", PODS, manifest | {"metadata": {"name": "-"}})
    first, *_ = (cluster.api.request("POST", PODS, manifest) for _ in range(3))
    cluster.running(3)
    assert (len(objects(cluster, "resourceclaimtemplates")), len(objects(cluster, "resourceclaims"))) == (1, 3)
    cluster.kubectl("delete", "pod", first["metadata"]["name"])
    cluster.api.request("POST", PODS, manifest)
    cluster.running(3)
    cluster.kubectl("delete", "pods", "--all")
    eventually(lambda: not objects(cluster, "resourceclaimtemplates") and not objects(cluster, "resourceclaims"))


def test_a_copy_of_a_translated_pod_gets_a_claim_of_its_own(cluster):
    cluster.apply(pod(hami(gpumem=1024)))
    cluster.running(1)
    stored = cluster.api.get(f"{PODS}/job")
    metadata = {key: stored["metadata"][key] for key in ("labels", "annotations")} | {"name": "copy"}
    cluster.api.request("POST", PODS, {"metadata": metadata, "spec": stored["spec"] | {"nodeName": None}})
    cluster.running(2)
    assert [grants(cluster, each) for each in cluster.pods()] == [[(1024, 0)]] * 2
    assert len(objects(cluster, "resourceclaims")) == 2


def test_init_containers_and_sidecars(cluster):
    inits = [container("side", hami(gpumem=1024), restartPolicy="Always"), container("warm", hami(gpumem=2048))]
    cluster.apply(pod(containers=[container("app", hami(gpumem=4096)), container("logs")], initContainers=inits))
    got = cluster.running(1)
    assert [len(got["job", name]["devices"]) for name in ("side", "warm", "app", "logs")] == [1, 1, 1, 0]
    assert sorted(grants(cluster, cluster.pods()[0])) == [(1024, 0), (4096, 0)]


def test_an_init_container_and_its_app_book_the_larger_of_their_requests(cluster):
    first = container("build", hami(gpu=2, gpumem=16000))
    cluster.apply(pod(hami(gpu=1, gpumem=10000), initContainers=[first]))
    got = cluster.running(1)
    assert [len(got["job", name]["devices"]) for name in ("build", "main")] == [2, 1]
    assert grants(cluster, cluster.pods()[0]) == [(16000, 0)] * 2


def test_shared_mig_names_share_a_partition_where_a_pool_does(cluster):
    manifest = pod({"nvidia.com/mig-3g.40gb.shared": "1"})
    assert "gets all of a partition" in cluster.apply(manifest).stderr
    cluster.running(1)
    cluster.clear()
    layout = {"layout": {"3g.40gb": 2}}
    cluster.set_pools(pool(["MIG", "Share"], name="parts", node="node-0", gpus={"indices": [4]}, mig=layout))
    eventually(
        lambda: (
            "all of a" not in cluster.kubectl("create", "--dry-run=server", "-f-", input=json.dumps(manifest)).stderr
        )
    )
    cluster.apply(deployment(manifest, replicas=5))
    cluster.running(5)
    booked = [each["consumedCapacity"]["memory"] for it in cluster.pods() for each in results(cluster, it)]
    assert (booked, [grants(cluster, each) for each in cluster.pods()]) == (["10112Mi"] * 5, [["3g.40gb"]] * 5)
    cluster.clear()
    cluster.kubectl("delete", "gpupool", "parts")
    eventually(lambda: any("7g" in name for name in cluster.offered("node-0")))


def test_a_template_is_there_before_its_pod_so_that_kubernetes_does_not_warn(cluster):
    made = [cluster.api.request("POST", PODS, pod(hami(gpumem=1000 + n), name=f"quiet-{n}")) for n in range(10)]
    versions = {
        it["metadata"]["name"]: it["metadata"]["resourceVersion"] for it in objects(cluster, "resourceclaimtemplates")
    }
    for each in made:
        (entry,) = each["spec"]["resourceClaims"]
        assert int(versions[entry["resourceClaimTemplateName"]]) < int(each["metadata"]["resourceVersion"])
    cluster.running(10)
    # A busy controller manager can still see a pod before its template.
    assert events(cluster, "FailedResourceClaimCreation", "quiet").count("not found") < 5


def test_a_pod_with_twenty_thousand_variables_is_translated(cluster):
    variables = [{"name": f"V{number}", "value": "1"} for number in range(20_000)]
    manifest = pod(containers=[container(limits=hami(gpumem=1024), env=variables)])
    # The API server itself needs seconds for such a pod, and kubectl waits for as long as it takes.
    made = cluster.kubectl("create", "--dry-run=server", "-o", "json", "-f", "-", input=json.dumps(manifest))
    assert json.loads(made.stdout)["spec"]["resourceClaims"]


def test_applying_warns_of_a_setting_in_the_wrong_place_and_of_no_other(cluster):
    def said(manifest):
        return cluster.kubectl("create", "--dry-run=server", "-f", "-", input=json.dumps(manifest)).stderr

    for manifest, _ in MISPLACED:
        assert "has no effect" in said(manifest), manifest
    right = deployment(pod(annotations=ours(memory="1Gi")))
    on_top = {"metadata": {"name": "app", "annotations": ours(memory="1Gi")}}
    assert "move it to the metadata of the pod template" in said(deployment(pod()) | on_top)
    assert [said(each) for each in (right, right | on_top, pod(hami(gpumem=1) | {"nvidia.com/hostdev": "1"}))] == [
        ""
    ] * 3


def test_a_profile_is_found_at_once_and_checked_when_it_is_applied(cluster):
    for number in range(5):
        name = f"p{number}"
        path = "/apis/gpu.dra-driver.dev/v1alpha1/namespaces/default/workloadprofiles"
        cluster.api.request("POST", path, profile(name, resources={"limits": {"vram": "1Gi", "tflops": 100}}))
        cluster.api.request("POST", PODS, pod(annotations=ours(profile=name), name=name))
    cluster.running(5)
    assert [grants(cluster, each) for each in cluster.pods()] == [[(1024, 11)]] * 5
    assert 'did you mean "4Gi"?' in cluster.apply(profile(resources={"limits": {"vram": "4GB"}}), check=False).stderr
    assert 'no WorkloadProfile "small"' in cluster.apply(pod(annotations=ours(profile="small")), check=False).stderr


def test_a_limit_holds_in_a_pool_that_lets_it_burst(cluster):
    cluster.set_pools(
        pool(["Share"], name="burst", node="node-0", gpus={"indices": [3]}, share={"burst": {"memory": 200}})
    )
    amounts = {"requests": {"vram": "1Gi"}, "limits": {"vram": "4Gi"}}
    cluster.apply(profile("bursting", resources=amounts, poolName="burst"))
    manifest = pod(annotations=ours(profile="bursting"))
    eventually(
        lambda: (
            "will wait"
            not in cluster.kubectl("create", "--dry-run=server", "-f", "-", input=json.dumps(manifest)).stderr
        )
    )
    cluster.apply(manifest)
    cluster.running(1)

    def tenants():
        return cluster.api.get("/apis/gpu.dra-driver.dev/v1alpha1/gpudevices/node-0-gpu-3")["status"].get("tenants")

    assert [(it["memoryMiB"], it["memoryLimitMiB"]) for it in eventually(tenants)] == [(2048, 4096)]
    cluster.clear()
    cluster.kubectl("delete", "gpupool", "burst")
    eventually(lambda: cluster.offered("node-0").get("gpu-3", {}).get("attributes", {}).get("pool") == {"string": ""})


def test_a_partition_chosen_by_size_is_no_larger_than_it_is_charged_for(cluster):
    cluster.apply(deployment(pod(annotations=ours(mig="auto", memory="40%")), replicas=3))
    cluster.running(2)
    running = [each for each in cluster.pods() if each["status"]["phase"] == "Running"]
    assert [each["spec"]["containers"][0]["resources"]["limits"][MEMORY_QUOTA] for each in running] == ["40448Mi"] * 2
    assert all(grants(cluster, each)[0].endswith("g.40gb") for each in running)


def test_a_deployments_pod_gets_an_event_for_each_thing_that_translation_dropped(cluster):
    annotations = {"gpu-memory": "1024", "runai/queue": "b"}
    cluster.apply(deployment(pod(None, annotations, {"kai.scheduler/queue": "a"}, schedulerName="kai-scheduler")))
    cluster.running(1)

    def told():
        selector = f"reason=GPUTranslationWarning,involvedObject.uid={cluster.pods()[0]['metadata']['uid']}"
        found = cluster.api.get("/api/v1/events", fieldSelector=selector)["items"]
        return sorted(each["message"].partition(":")[0] for each in found)

    eventually(lambda: told() == ['metadata.annotations["runai/queue"]', 'metadata.labels["kai.scheduler/queue"]'])


def test_a_template_that_cannot_be_made_is_told_of_and_tried_again(cluster):
    quota(cluster, {"count/resourceclaimtemplates.resource.k8s.io": "0"})
    cluster.apply(pod(hami(gpumem=1)))
    eventually(lambda: "exceeded quota" in events(cluster, "FailedGPUTemplateCreation"))
    assert gpu_json(cluster, "why job")["cause"] == "ClaimRefused"
    cluster.kubectl("delete", "resourcequota", "q")
    cluster.running(1)


def test_the_node_lists_the_quotas_resource_again_when_kubelet_zeroes_it(cluster):
    cluster.api.request("PATCH", f"{NODES}/node-0/status", {"status": {"allocatable": {MEMORY_QUOTA: "0"}}})
    cluster.apply(pod(hami(gpumem=1)))
    cluster.running(1)


def test_other_namespaces_and_plain_pods_are_left_alone(cluster):
    for namespace, manifest in [("kube-public", pod(hami(gpumem=1))), ("default", pod(hami(gpu=1)))]:
        stored = cluster.api.request("POST", namespaced("/api/v1", namespace, "pods"), manifest, {"dryRun": "All"})
        assert (
            stored["spec"]["containers"][0]["resources"]["limits"]
            == manifest["spec"]["containers"][0]["resources"]["limits"]
        )


def test_a_pod_that_needs_translating_is_refused_where_the_namespace_lacks_the_label(cluster):
    stored = cluster.api.request("POST", PODS, pod(hami(gpumem=1)), {"dryRun": "All"})
    copy = {
        "metadata": {key: stored["metadata"][key] for key in ("name", "labels", "annotations")},
        "spec": stored["spec"],
    }
    for manifest in (pod(annotations=ours(memory="1Gi")), pod(hami(gpu=1), ours(model="L4")), copy):
        said = refusal(cluster.api, "POST", namespaced("/api/v1", "kube-public", "pods"), manifest)
        assert "kubectl label namespace kube-public gpu.dra-driver.dev/translate=true" in said


def test_why_tells_of_a_namespace_that_lacks_the_label(cluster):
    cluster.apply(pod(hami(gpu=1, gpumem=1024)), namespace="kube-public")
    cluster.unschedulable("job", "kube-public")
    assert gpu_json(cluster, "why job -n kube-public")["cause"] == "NotTranslated"


def test_the_example_runs(cluster):
    cluster.kubectl("apply", "-f", REPOSITORY / "examples/translation")
    cluster.running(3)
    assert sorted(grants(cluster, each) for each in cluster.pods()) == [[(8192, 11)], [(8192, 11)], [(10240, 25)]]
