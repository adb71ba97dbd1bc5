"""Controller processes under the chart's account, called by the real API server at the chart's Service."""

import json
import re
import shutil
import socket
import ssl
from base64 import b64encode
from datetime import UTC, datetime, timedelta

import pytest
import urllib3

from dra_driver.kube.api import CLASSES, NODES, POOLS, RESOURCE_API, SLICES, WEBHOOKS, Api, namespaced
from dra_driver.model.common.names import MEMORY_QUOTA, TRANSLATE_LABEL
from dra_driver.planning.webhooks.claim_review import QUOTA_CHECKED
from dra_driver.planning.webhooks.validation import check_manifest
from dra_driver.sandbox.binaries import KUBERNETES_VERSION
from dra_driver.sandbox.control_plane import free_port
from dra_driver.system.serving.certificates import Credentials, issue
from tests.support import dra_driver, eventually, helm
from tests.support.chart_controller import SECRET, TWO_ERRORS, allocating
from tests.support.cluster import refusal
from tests.support.dialects import SAMPLES, hami, pod
from tests.support.helm import NAME, NAMESPACE
from tests.support.manifests import DRIVER, ask, claim, mps, opaque, pool, request, share, template
from tests.support.quotas import devices_of, resource_quota

HOST = f"{NAME}-webhook.{NAMESPACE}.svc"
BAD_CLAIM = claim("bad", [request()], TWO_ERRORS)
VFIO = {"deviceClassName": "vfio.gpu.nvidia.com"}


def device_class(config):
    return {
        "apiVersion": "resource.k8s.io/v1",
        "kind": "DeviceClass",
        "metadata": {"name": "c"},
        "spec": {"config": config},
    }


def test_refuses_and_warns_in_the_words_of_validate(release):
    cases = [
        (BAD_CLAIM, 2, 0),
        (template("bad", [request()], TWO_ERRORS), 2, 0),
        (device_class(TWO_ERRORS), 2, 0),
        (claim("vfio", [request(**VFIO)]), 1, 0),
        (template("vfio", [{"name": "gpu", "firstAvailable": [{"name": "a", **ask(**VFIO)}]}]), 1, 0),
        (template("t", [request()], [opaque(mps())]), 0, 1),
        (claim("c", [request()], [opaque(mps(), driver="nvidia.com")]), 0, 1),
        (claim("c", [request()], [opaque(mps())]), 0, 0),
        (claim("c", [request()], [opaque({"any": "thing"}, driver="nic.example.com")]), 0, 0),
    ]
    with release.controller():
        eventually(release.refuses)
        for manifest, errors, warnings in cases:
            result, problems = release.create(manifest), check_manifest(manifest, DRIVER)
            assert (result.returncode, result.stderr.count("Warning: ")) == (int(errors > 0), warnings)
            assert len(problems) == errors + warnings
            assert all(str(problem) in result.stderr for problem in problems), result.stderr


def test_fails_open_and_never_traps_what_got_in_meanwhile(release):
    cluster = release.cluster
    cluster.apply(BAD_CLAIM, device_class(TWO_ERRORS))
    with release.controller():
        eventually(lambda: release.create(device_class(TWO_ERRORS) | {"metadata": {"name": "d"}}).returncode)
        cluster.kubectl("label", "resourceclaim/bad", "deviceclass/c", "seen=yes")
        assert "did you mean" in cluster.apply(device_class(TWO_ERRORS[:1]), check=False).stderr
        cluster.kubectl("delete", "resourceclaim/bad", "deviceclass/c")


def test_translation_fails_closed_only_for_pods_that_ask_for_gpus(release):
    cluster, whole = release.cluster, pod(hami(gpu=1))
    cluster.kubectl("label", "namespace", "default", f"{TRANSLATE_LABEL}=true")
    with release.controller():
        eventually(lambda: cluster.apply(pod(hami(gpumem=1)), check=False).returncode == 0)
        eventually(lambda: cluster.kubectl("get", "resourceclaims", "-oname").stdout)
    for manifest, _ in SAMPLES.values():
        assert "failed calling webhook" in release.create(manifest).stderr
    assert [release.create(it | {"metadata": {"name": "new"}}).returncode for it in (pod(), whole)] == [0, 0]
    cluster.kubectl("label", "pod", "job", "seen=yes")
    cluster.kubectl("delete", "pod", "job")
    values = {"translate": {"dialects": {"plain": True}}}
    helm.install(cluster, release.values | values)
    eventually(lambda: "failed calling webhook" in release.create(whole).stderr)
    with release.controller(values=values):
        assert eventually(lambda: cluster.apply(whole, check=False).returncode == 0)
    assert cluster.pods()[0]["spec"]["resourceClaims"]
    cluster.kubectl("delete", "pod", "job")
    cluster.kubectl("label", "namespace", "default", f"{TRANSLATE_LABEL}-")
    helm.install(cluster, release.values)


def test_a_controller_that_is_down_holds_up_only_the_claims_that_could_do_harm(release):
    cluster = release.cluster
    templated = claim("c", [share("1Gi")])
    templated["metadata"]["annotations"] = {"resource.kubernetes.io/pod-claim-name": "gpu"}
    forged = claim("c", [request()])
    forged["metadata"]["annotations"] = {QUOTA_CHECKED: "true"}
    nic = claim("c", [share("1Gi", deviceClassName="nic.example.com")])
    assert [release.create(each).returncode for each in (claim("c", [request()]), templated, nic)] == [0, 0, 0]
    for manifest in (template("t", [share("1Gi")]), forged):
        assert "failed calling webhook" in release.create(manifest).stderr
    cluster.apply(resource_quota({"requests.nvidia.com/gpu": "0", devices_of("mig.nvidia.com"): "1"}))
    eventually(lambda: "has not checked this claim against ResourceQuota q" in release.create(templated).stderr)
    eventually(lambda: [release.create(each).returncode for each in (claim("c", [request("1g.10gb")]), nic)] == [0, 0])
    assert release.create(claim("empty", [])).returncode == 0
    cluster.kubectl("delete", "resourcequota", "q")
    eventually(lambda: release.create(templated).returncode == 0)


def test_two_replicas_share_one_certificate_and_renew_it_without_a_gap(release):
    release.store(Credentials(b"", b"", b""))
    with release.controller() as first, release.controller(free_port()) as second:

        def agreed(unlike=None):
            served = {release.served(first), release.served(second)}
            return len(served) == 1 and unlike not in served and served.pop()

        original = eventually(agreed)
        assert release.trusted() == original

        # It grows old in the Secret. No replica may serve its successor before the API server trusts that.
        role = f"/apis/rbac.authorization.k8s.io/v1/clusterroles/{NAME}-controller"
        rules = release.cluster.api.get(role)["rules"]
        release.cluster.api.request("PATCH", role, {"rules": [*rules[:-1], rules[-1] | {"verbs": ["list", "watch"]}]})
        api = Api(release.kubeconfig)
        eventually(lambda: refusal(api, "PATCH", f"{WEBHOOKS}/{NAME}-webhook", {}, {"dryRun": "All"}))
        aged = issue([HOST], datetime.now(UTC) - timedelta(days=300))
        release.store(aged)
        eventually(lambda: release.log.read_text().count("cannot patch") == 2)
        assert agreed() == original

        release.cluster.api.request("PATCH", role, {"rules": rules})
        renewed = eventually(lambda: agreed(unlike=original))
        assert release.trusted() == renewed + aged.certificate.decode()
        eventually(release.refuses)


def test_a_deleted_secret_is_made_again_with_the_same_certificate_and_helm_still_owns_it(release, tmp_path):
    cluster = release.cluster
    with release.controller():
        eventually(release.refuses)
        before = cluster.api.get(SECRET)
        cluster.api.request("DELETE", SECRET)
        eventually(lambda: (cluster.api.find(SECRET) or {}).get("data") == before["data"])
        assert release.refuses()
    cluster.api.request("DELETE", SECRET)
    with release.controller():
        eventually(release.refuses)
    issued = cluster.api.get(SECRET)["data"]
    chart = shutil.copytree(helm.CHART, tmp_path / "next")
    (chart / "Chart.yaml").write_text(re.sub("appVersion: .*", 'appVersion: "9"', (chart / "Chart.yaml").read_text()))
    helm.install(cluster, release.values, chart=chart)
    assert cluster.api.get(SECRET)["metadata"]["labels"]["app.kubernetes.io/version"] == "9"
    helm.install(cluster, release.values)
    assert cluster.api.get(SECRET)["data"] == issued


def test_renamed_resources_reach_the_webhook_the_quota_policy_and_convert(release):
    cluster = release.cluster
    values = {"translate": {"resourceNames": {"example.com/vram": "nvidia.com/gpumem"}, "replicas": 2}}
    renamed = pod({"example.com/vram": "3000"}, name="renamed")
    cluster.kubectl("label", "namespace", "default", f"{TRANSLATE_LABEL}=true")
    cluster.apply(claim("earlier", [request()]))
    helm.install(cluster, release.values | values)
    eventually(lambda: "failed calling webhook" in release.create(renamed).stderr)
    with release.controller(values=values):
        eventually(lambda: release.create(renamed).returncode == 0)
        stored = cluster.api.request("POST", namespaced("/api/v1", "default", "pods"), renamed, {"dryRun": "All"})
        assert stored["spec"]["containers"][0]["resources"]["limits"] == {MEMORY_QUOTA: "3000Mi"}
        cluster.apply(resource_quota({"requests.example.com/vram": "1"}))
        pods = namespaced("/api/v1", "default", "pods")
        eventually(lambda: "schedulingGates" in cluster.api.request("POST", pods, renamed, {"dryRun": "All"})["spec"])
    assert "has not yet admitted the pod under ResourceQuota q" in refusal(cluster.api, *allocating("earlier"))
    cluster.kubectl("delete", "resourceclaim", "earlier")
    converted = dra_driver("convert", "-", "--kubeconfig", cluster.paths.kubeconfig, input=json.dumps(renamed))
    assert "memory: 3000Mi" in converted.stdout
    cluster.kubectl("delete", "resourcequota", "q")
    cluster.kubectl("label", "namespace", "default", f"{TRANSLATE_LABEL}-")
    helm.install(cluster, release.values)


@pytest.mark.parametrize("tool", ["helm", "helm 3", "kubectl", "server-side"])
def test_applying_the_chart_again_changes_nothing(release, tool):
    cluster, version = release.cluster, f"--kube-version={KUBERNETES_VERSION}"
    rendering = helm.render(release.values, version)
    without_hooks = helm.render(release.values, version, "--no-hooks")

    def apply():
        if tool.startswith("helm"):
            helm.install(cluster, release.values, major=3 if tool == "helm 3" else 4)
        else:
            cluster.kubectl("apply", *(["--server-side"] if tool == "server-side" else []), "-f", "-", input=rendering)

    def state():
        found = json.loads(cluster.kubectl("get", "-ojson", "-f", "-", input=without_hooks).stdout)["items"]
        kept = ("uid", "generation")
        return [each | {"status": None, "metadata": [each["metadata"].get(key) for key in kept]} for each in found]

    if tool in ("kubectl", "server-side"):
        apply()  # kubectl notes in an annotation what it applied
    if not release.trusted():
        with release.controller():
            eventually(release.refuses)
    before = state()
    apply()
    assert state() == before
    assert "BEGIN CERTIFICATE" in release.trusted()


def test_answers_nonsense_with_400_and_carries_on(release):
    with release.controller() as port:
        eventually(release.refuses)
        context = ssl.create_default_context(cadata=release.trusted())
        client = urllib3.HTTPSConnectionPool(release.address, port, ssl_context=context, server_hostname=HOST)
        with socket.create_connection((release.address, port)):  # a client that says nothing holds up no other
            for body in (b"", b"\xff", b"[]", b'{"request": {"uid": 1}}', b"[" * 100_000):
                assert client.request("POST", "/validate", body=body).status == 400
        assert release.refuses()


def test_a_capacity_that_no_device_has_is_refused(release):
    misspelt = share(capacity={"requests": {"mem": "1Gi"}})
    with release.controller():
        eventually(release.refuses)
        for asked in (misspelt, {"name": "gpu", "firstAvailable": [{"name": "one", **misspelt["exactly"]}]}):
            assert "capacity.requests.mem: no device has this capacity" in release.create(claim("c", [asked])).stderr
        assert release.create(claim("c", [share("1Gi")])).returncode == 0


def test_the_pools_of_the_values_are_made_changed_and_removed_with_their_classes(release):
    def specs():
        return {each["metadata"]["name"]: each["spec"] for each in release.cluster.api.get(POOLS)["items"]}

    def classes():
        names = (each["metadata"]["name"] for each in release.cluster.api.get(CLASSES)["items"])
        return {name.removesuffix(f".pool.{DRIVER}") for name in names if ".pool." in name}

    mine = {"modes": ["Whole"]}
    release.cluster.apply(pool(name="mine", **mine))
    first = {"a": {"modes": ["Share"], "share": {"slots": 4, "consumableShares": 8}}, "b": {}}
    without_webhook = {"webhook": {"enabled": False}}
    helm.install(release.cluster, release.values | {"pools": first | {"mine": {}}})
    with release.controller(values=without_webhook):
        eventually(lambda: (specs(), classes()) == (first | {"mine": mine}, {"a", "b", "mine"}))
        assert eventually(lambda: release.cluster.conditions("a"))["Ready"]["reason"] == "NoGPUs"
        assert "gpupools/mine is someone else's" in release.log.read_text()
        helm.install(release.cluster, release.values | {"pools": {"a": {"modes": ["MIG"]}}})
        eventually(lambda: (specs(), classes()) == ({"a": {"modes": ["MIG"]}, "mine": mine}, {"a", "mine"}))
        helm.install(release.cluster, release.values)
        release.cluster.kubectl("delete", "gpupool", "mine")
        eventually(lambda: not specs() and not classes())


def test_serves_and_follows_a_certificate_that_someone_else_issues(release):
    first, second = (issue([HOST], datetime.now(UTC)) for _ in range(2))
    bundle = b64encode(first.certificate + second.certificate).decode()
    tls = {"mode": "secret", "secret": {"name": "mine", "caBundle": bundle}}
    values = {"webhook": release.values["webhook"] | {"tls": tls}}
    helm.helm("uninstall", NAME, "--no-hooks", cluster=release.cluster)
    release.install()
    with release.controller():
        eventually(release.refuses)
    helm.install(release.cluster, values, "--force-conflicts")  # helm 4 takes the bundle back from the controller
    with release.controller(values=values) as port:
        release.cluster.kubectl("create", "secret", "generic", "mine", "-n", NAMESPACE)
        for credentials in (first, Credentials(b"junk", b"junk", b""), second):
            release.store(credentials, SECRET.replace(f"{NAME}-tls", "mine"))
            expected = (second if credentials == second else first).certificate.decode()
            eventually(lambda expected=expected: release.served(port) == expected)
            eventually(release.refuses)
    helm.install(release.cluster, release.values)
    with release.controller():
        eventually(release.refuses)


@pytest.mark.parametrize("major", [4, 3])
def test_an_uninstall_is_refused_while_pods_hold_gpus(release, major):
    cluster, claims = release.cluster, namespaced(RESOURCE_API, "default", "resourceclaims")

    def run(*words):
        return helm.helm(*words, cluster=cluster, major=major, check=False)

    def hold(name, pool_name):
        result = {"request": "gpu", "driver": DRIVER, "pool": pool_name, "device": "gpu-0"}
        status = {"allocation": {"devices": {"results": [result]}}}
        status["reservedFor"] = [{"resource": "jobs", "apiGroup": "batch", "name": name, "uid": name}]
        cluster.api.request("POST", claims, claim(name, [request()]))
        cluster.api.request("PATCH", f"{claims}/{name}/status", {"status": status})

    hold("trainer", f"node/{DRIVER}")
    hold("nvidias", "node")
    hold("inherited", "gone")
    owner = {
        "apiVersion": "v1",
        "kind": "Node",
        "name": "node",
        "uid": cluster.api.get(f"{NODES}/node")["metadata"]["uid"],
    }
    spec = {"driver": DRIVER, "nodeName": "node", "pool": {"name": "node", "generation": 1, "resourceSliceCount": 1}}
    cluster.api.request(
        "POST", SLICES, {"metadata": {"generateName": "node-", "ownerReferences": [owner]}, "spec": spec}
    )
    revision = json.loads(run("status", NAME, "-ojson").stdout)["version"]
    assert "force-with-no-hooks" in run("uninstall", NAME).stderr
    with release.controller():
        eventually(release.refuses)
        said = eventually(lambda: "pods that hold GPUs: 2." in (said := run("uninstall", NAME).stderr) and said)
        assert "trainer" not in said  # any pod can call a webhook
        assert "--no-hooks" in said
        assert cluster.kubectl("get", "daemonset", "-n", NAMESPACE, f"{NAME}-plugin", check=False).returncode == 0
        assert run("rollback", NAME, str(revision)).returncode == 0
        assert json.loads(run("status", NAME, "-ojson").stdout)["info"]["status"] == "deployed"
        cluster.kubectl("delete", "resourceclaim", "trainer", "inherited")
        eventually(lambda: run("uninstall", NAME).returncode == 0)
    cluster.kubectl("delete", "resourceclaims,resourceslices", "--all")
    release.install()
